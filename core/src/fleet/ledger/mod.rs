//! What the hub stores: only what safety needs. Agents report the rest again when they connect.
//!
//! Anyone may read a [`Record`], and only the methods of [`LedgerState`] change one. `contents` takes each edit for a
//! change and makes a write due, so a method that may have nothing to change looks before it edits.
//!
//! - `format`: the stored form.
//! - `records`, `permits`, `progress`: the changes to a workload's record, to its permits and to its rollout.

mod contents;
mod format;
mod permits;
mod progress;
mod records;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use jiff::Timestamp;

use self::contents::{Contents, FleetWide};
pub use self::{
    format::{Ledger, Permit, Progress, Record},
    permits::Terms,
};
use super::WorkloadId;
use crate::{
    id::{ClusterName, PermitId, Uid, WorkloadKey},
    spec::ActionStatus,
};

/// The ledger in memory, and how that stands to what is stored.
pub struct LedgerState {
    contents: Contents,
    /// The last permit that the ledger which was found can know of.
    inherited: PermitId,
    /// What waits for the next write, and for the one under way.
    unwritten: Withheld,
    writing: Withheld,
}

#[derive(Default)]
struct Withheld {
    grants: BTreeMap<PermitId, (WorkloadId, ClusterName)>,
    verdicts: Vec<Uid>,
    departures: Vec<(WorkloadKey, Uid)>,
}

/// What may be let out, now that it is stored.
pub struct Stored {
    pub grants: Vec<(WorkloadId, ClusterName)>,
    pub verdicts: Vec<(Uid, ActionStatus)>,
    pub departures: Vec<(WorkloadKey, Uid)>,
}

impl LedgerState {
    /// Begins a new epoch. The records come back, to be added under their workloads' ids.
    pub fn open(stored: Option<Ledger>, now: Timestamp) -> (Self, Vec<(WorkloadKey, Record)>) {
        let stored = stored.unwrap_or(Ledger { ledger_lost: true, ..Ledger::default() });
        let Ledger { epoch, serial, records, unverified_clusters, ledger_lost, verdicts } = stored;
        let inherited = PermitId { epoch, serial: serial.unwrap_or(u64::MAX) };
        // The clock keeps epochs rising when the ledger is lost.
        let last_permit = PermitId { epoch: (epoch + 1).max(now.as_second().unsigned_abs()), serial: 0 };
        let contents = Contents::new(FleetWide { last_permit, unverified_clusters, ledger_lost, verdicts });
        (Self { contents, inherited, unwritten: Withheld::default(), writing: Withheld::default() }, records)
    }

    pub fn is_due(&self) -> bool {
        self.contents.is_due()
    }

    pub fn begin_write(&mut self) -> Ledger {
        self.writing.grants.append(&mut self.unwritten.grants);
        self.writing.verdicts.append(&mut self.unwritten.verdicts);
        self.writing.departures.append(&mut self.unwritten.departures);
        self.contents.take_for_writing()
    }

    pub fn finish_write(&mut self) -> Stored {
        let Withheld { grants, verdicts, departures } = mem::take(&mut self.writing);
        let still_stands = |(permit, (id, cluster)): &(PermitId, (WorkloadId, ClusterName))| {
            self.contents.record(*id).and_then(|record| record.permits.get(cluster)).is_some_and(|it| it.id == *permit)
        };
        let known = &self.contents.fleet_wide().verdicts;
        Stored {
            grants: grants.into_iter().filter(still_stands).map(|(_, target)| target).collect(),
            verdicts: verdicts.into_iter().filter_map(|uid| Some((uid.clone(), known.get(&uid)?.clone()))).collect(),
            departures,
        }
    }

    /// The workloads whose records have changed since the last call.
    pub fn take_edited(&mut self) -> BTreeSet<WorkloadId> {
        self.contents.take_edited()
    }

    /// Goes on to an epoch above one that an agent has seen.
    pub fn surpass_epoch(&mut self, epoch: u64) {
        if epoch > self.contents.fleet_wide().last_permit.epoch {
            self.contents.edit_fleet_wide().last_permit = PermitId { epoch: epoch.saturating_add(1), serial: 0 };
        }
    }

    /// None was found, or an agent knows of a later one. This lasts until `end_warm_up`.
    pub fn is_lost(&self) -> bool {
        self.contents.fleet_wide().ledger_lost
    }

    /// An agent that has seen a leader which the ledger has not shows that it is an old backup.
    pub fn check_against_epoch(&mut self, epoch: u64) {
        if epoch > self.inherited.epoch && epoch != self.contents.fleet_wide().last_permit.epoch {
            self.mark_lost();
        }
    }

    /// So does an agent that has answered a permit which the ledger does not know.
    pub fn check_against_answer(&mut self, answered: Option<PermitId>) {
        if answered > Some(self.inherited) {
            self.mark_lost();
        }
    }

    fn mark_lost(&mut self) {
        if !self.is_lost() {
            self.contents.edit_fleet_wide().ledger_lost = true;
        }
    }

    /// Settles which clusters are unverified. Says whether a ledger that mattered was lost, which concerns every target.
    pub fn end_warm_up(&mut self, silent: &BTreeSet<ClusterName>, fleet_has_past: bool) -> bool {
        let was_lost = self.is_lost();
        if was_lost || !self.contents.fleet_wide().unverified_clusters.is_subset(silent) {
            let fleet_wide = self.contents.edit_fleet_wide();
            fleet_wide.unverified_clusters.retain(|cluster| silent.contains(cluster));
            fleet_wide.ledger_lost = false;
        }
        if !(was_lost && fleet_has_past) {
            return false;
        }
        // Without a true ledger, any cluster that has not spoken may be in the middle of a change.
        self.contents.edit_fleet_wide().unverified_clusters.clone_from(silent);
        // They may have been spent since.
        for id in self.workloads_where(|record| !record.progress.approved_risks.is_empty()) {
            self.contents.edit(id).progress.approved_risks.clear();
        }
        true
    }

    pub fn is_unverified(&self, cluster: &ClusterName) -> bool {
        self.contents.fleet_wide().unverified_clusters.contains(cluster)
    }

    pub fn verify(&mut self, cluster: &ClusterName) {
        if self.is_unverified(cluster) {
            self.contents.edit_fleet_wide().unverified_clusters.remove(cluster);
        }
    }

    pub fn verdict(&self, action: &Uid) -> Option<&ActionStatus> {
        self.contents.fleet_wide().verdicts.get(action)
    }

    /// It comes back from `finish_write`, once it is stored together with the action's effect.
    pub fn record_verdict(&mut self, action: Uid, verdict: ActionStatus) {
        self.contents.edit_fleet_wide().verdicts.insert(action.clone(), verdict);
        self.unwritten.verdicts.push(action);
    }

    pub fn retain_verdicts(&mut self, keep: impl Fn(&Uid) -> bool) {
        self.contents.retain_verdicts_derived(keep);
    }

    fn workloads_where(&self, matches: impl Fn(&Record) -> bool) -> Vec<WorkloadId> {
        self.contents.records().filter(|(_, record)| matches(record)).map(|(id, _)| id).collect()
    }
}
