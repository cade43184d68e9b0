//! The scheduler and the stores together, to be read.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Cluster, Gate, Life, Scheduler, Situation, Workload, gates::Gates};
use crate::{
    fleet::{Stores, WorkloadId},
    id::{ClusterName, WorkloadKey},
    selector::Labels,
};

#[derive(Clone, Copy)]
pub struct Survey<'a> {
    scheduler: &'a Scheduler,
    stores: &'a Stores,
}

impl Scheduler {
    pub fn survey<'a>(&'a self, stores: &'a Stores) -> Survey<'a> {
        Survey { scheduler: self, stores }
    }
}

impl<'a> Survey<'a> {
    pub fn now(self) -> Timestamp {
        self.gates().now()
    }

    pub fn gates(self) -> &'a Gates {
        &self.scheduler.gates
    }

    pub fn clusters(self) -> &'a BTreeMap<ClusterName, Cluster> {
        &self.scheduler.clusters
    }

    pub fn cluster_labels(self) -> impl Iterator<Item = (&'a ClusterName, &'a Labels)> {
        self.clusters().iter().map(|(name, cluster)| (name, &cluster.input.labels))
    }

    /// Of every workload that is remembered, in order.
    pub fn keys(self) -> impl Iterator<Item = &'a WorkloadKey> {
        self.scheduler.workloads.by_key().keys()
    }

    pub fn workloads(self) -> impl Iterator<Item = Workload<'a>> {
        self.scheduler.workloads.ids().map(move |id| self.workload(id))
    }

    pub fn workload(self, id: WorkloadId) -> Workload<'a> {
        self.scheduler.workloads.get(self.stores, id)
    }

    pub fn remembers(self, id: WorkloadId) -> bool {
        self.scheduler.workloads.contains(id)
    }

    /// Also one that is gone, while it is remembered.
    pub fn find(self, key: &WorkloadKey) -> Option<Workload<'a>> {
        self.scheduler.workloads.by_key().get(key).map(|id| self.workload(*id))
    }

    /// Only one that the hub has.
    pub fn find_existing(self, key: &WorkloadKey) -> Option<Workload<'a>> {
        self.find(key).filter(|workload| workload.life != Life::Gone)
    }

    pub fn situation(self, id: WorkloadId, name: &'a ClusterName) -> Situation<'a> {
        let workload = self.workload(id);
        let unverified = self.stores.ledger.is_unverified(name);
        Situation { workload, name, cluster: &self.clusters()[name], target: &workload.state.targets[name], unverified }
    }

    pub fn first_closed(self, gates: &[Gate]) -> Option<&Gate> {
        self.gates().first_closed(gates, &|id| self.workload(id))
    }
}
