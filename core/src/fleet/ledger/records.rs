//! A workload's record, from its first sight to its last: whose it is, what it accepts, and what is paused.

use std::mem;

use super::{LedgerState, Record};
use crate::{
    fleet::WorkloadId,
    id::{ClusterName, Revision, Uid, WorkloadKey},
    selector::Labels,
    spec::WorkloadStatus,
};

/// How many earlier workloads of the same name are remembered.
const MOST_ACCEPTED: usize = 8;

impl LedgerState {
    pub fn record(&self, id: WorkloadId) -> &Record {
        self.contents.record(id).expect("each workload has a record")
    }

    pub fn add_workload(&mut self, id: WorkloadId, key: WorkloadKey, record: Record) {
        self.contents.insert_derived(id, key, record);
    }

    /// A deleted workload takes its revisions with it, and then only its record says which ones this hub made. So that
    /// is stored first, with all that was derived from them, and the departure comes back from `finish_write`.
    pub fn record_departure(&mut self, id: WorkloadId, key: WorkloadKey) {
        let uid = self.contents.edit(id).uid.clone();
        self.unwritten.departures.push((key, uid));
    }

    pub fn forget_workload(&mut self, id: WorkloadId) {
        self.contents.remove(id);
    }

    /// Gives the record to a new object of the same name, whose status stands in for what the ledger does not know.
    pub fn replace_workload(&mut self, id: WorkloadId, uid: Uid, status: &WorkloadStatus) {
        let record = self.contents.edit_derived(id);
        // What the last workload of this name was doing in a cluster still needs its permit.
        let Record { uid: last_uid, mut permits, released, accepted, progress, .. } = mem::take(record);
        for permit in permits.values_mut() {
            permit.revision = None;
        }
        let completed = status.completed_revision.map(Revision).into_iter().collect();
        *record = Record { uid, permits, released, completed, accepted, ..Record::default() };
        if let Some(revision) = progress.revision {
            self.accept(id, last_uid, revision);
        }
        self.restore_pauses(id, status);
    }

    /// Members may run the revisions of the workload with this UID, up to this one.
    pub fn accept(&mut self, id: WorkloadId, uid: Uid, revision: Revision) {
        let accepted = &mut self.contents.edit(id).accepted;
        let earlier = accepted.extract_if(.., |(known, _)| *known == uid).next();
        accepted.push((uid, earlier.map_or(revision, |(_, it)| it.max(revision))));
        accepted.drain(..accepted.len().saturating_sub(MOST_ACCEPTED));
    }

    pub fn set_labels(&mut self, id: WorkloadId, labels: Labels) {
        self.contents.edit_derived(id).labels = labels;
    }

    /// A ledger that is lost, or older than the status, must not end a pause.
    pub fn restore_pauses(&mut self, id: WorkloadId, status: &WorkloadStatus) {
        if status.paused {
            self.pause(id, &[]);
        }
        for name in &status.paused_in {
            self.pause(id, &[name.as_str().into()]);
        }
    }

    /// No clusters means the whole workload.
    pub fn pause(&mut self, id: WorkloadId, clusters: &[ClusterName]) {
        let record = self.contents.edit(id);
        record.paused |= clusters.is_empty();
        record.paused_in.extend(clusters.iter().cloned());
    }

    /// No clusters means the whole workload, and every cluster that was paused by name.
    pub fn resume(&mut self, id: WorkloadId, clusters: &[ClusterName]) {
        let record = self.contents.edit(id);
        if clusters.is_empty() {
            record.paused = false;
            record.paused_in.clear();
        } else {
            record.paused_in.retain(|name| !clusters.contains(name));
        }
    }

    /// Forgets what operators said of a cluster. Its failures stay, since they say something of the revision.
    pub fn forget_cluster(&mut self, name: &ClusterName) {
        let names_it = |record: &Record| {
            record.released.contains(name)
                || record.paused_in.contains(name)
                || record.progress.approved_risks.contains_key(name)
                || record.progress.expedited_in.contains(name)
        };
        for id in self.workloads_where(names_it) {
            let record = self.contents.edit(id);
            record.released.remove(name);
            record.paused_in.remove(name);
            record.progress.approved_risks.remove(name);
            record.progress.expedited_in.remove(name);
        }
    }
}
