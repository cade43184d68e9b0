//! What is stored, as it is held in memory. Every way to change it is in this file, and makes a write due, unless
//! its name says that the change is `derived`: the next leader would make it again from the hub's objects alone. Such a
//! change goes with the next write, so that a rollout costs one write for each hand-over and no more.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use super::{Ledger, Record};
use crate::{
    fleet::WorkloadId,
    id::{ClusterName, PermitId, Uid, WorkloadKey},
    spec::ActionStatus,
};

/// The part that belongs to no workload. [`Ledger`] explains the fields.
pub struct FleetWide {
    pub last_permit: PermitId,
    pub unverified_clusters: BTreeSet<ClusterName>,
    pub ledger_lost: bool,
    pub verdicts: BTreeMap<Uid, ActionStatus>,
}

pub struct Contents {
    fleet_wide: FleetWide,
    records: BTreeMap<WorkloadId, (WorkloadKey, Record)>,
    due: bool,
    edited: BTreeSet<WorkloadId>,
}

impl Contents {
    pub fn new(fleet_wide: FleetWide) -> Self {
        Self { fleet_wide, records: BTreeMap::new(), due: true, edited: BTreeSet::new() }
    }

    pub fn fleet_wide(&self) -> &FleetWide {
        &self.fleet_wide
    }

    pub fn record(&self, id: WorkloadId) -> Option<&Record> {
        self.records.get(&id).map(|(_, record)| record)
    }

    pub fn records(&self) -> impl Iterator<Item = (WorkloadId, &Record)> {
        self.records.iter().map(|(id, (_, record))| (*id, record))
    }

    pub fn edit_fleet_wide(&mut self) -> &mut FleetWide {
        self.due = true;
        &mut self.fleet_wide
    }

    pub fn edit(&mut self, id: WorkloadId) -> &mut Record {
        self.due = true;
        self.edit_derived(id)
    }

    pub fn remove(&mut self, id: WorkloadId) {
        self.due = true;
        self.records.remove(&id);
    }

    pub fn edit_derived(&mut self, id: WorkloadId) -> &mut Record {
        self.edited.insert(id);
        let (_, record) = self.records.get_mut(&id).expect("each workload has a record");
        record
    }

    pub fn insert_derived(&mut self, id: WorkloadId, key: WorkloadKey, record: Record) {
        self.edited.insert(id);
        self.records.insert(id, (key, record));
    }

    pub fn retain_verdicts_derived(&mut self, keep: impl Fn(&Uid) -> bool) {
        self.fleet_wide.verdicts.retain(|action, _| keep(action));
    }

    pub fn take_edited(&mut self) -> BTreeSet<WorkloadId> {
        mem::take(&mut self.edited)
    }

    pub fn is_due(&self) -> bool {
        self.due
    }

    pub fn take_for_writing(&mut self) -> Ledger {
        self.due = false;
        let FleetWide { last_permit, unverified_clusters, ledger_lost, verdicts } = &self.fleet_wide;
        Ledger {
            epoch: last_permit.epoch,
            serial: Some(last_permit.serial),
            records: self.records.values().cloned().collect(),
            unverified_clusters: unverified_clusters.clone(),
            ledger_lost: *ledger_lost,
            verdicts: verdicts.clone(),
        }
    }
}
