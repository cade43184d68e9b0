//! What the hub's API server has.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;

use jiff::Timestamp;

use super::{Cluster, Life, Scheduler, workload::Departure};
use crate::{
    fleet::{HubSecret, Stores, WorkloadId, ledger::Record, revisions::Wanted},
    id::{ClusterName, Revision, Uid, WorkloadKey},
    outcome::Failure,
    selector::Labels,
    spec::{CLUSTER_LABEL, WorkloadSpec, WorkloadStatus},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterInput {
    pub labels: Labels,
    pub paused: bool,
    /// An agent has been given its identity.
    pub joined: bool,
}

#[derive(Clone, Debug)]
pub struct WorkloadInput {
    pub key: WorkloadKey,
    pub uid: Uid,
    pub generation: i64,
    pub labels: Labels,
    /// When it was deleted, by the hub's API server's clock.
    pub deleted: Option<Timestamp>,
    pub spec: Result<WorkloadSpec, Failure>,
    /// Stands in for the ledger, if that has lost the workload.
    pub status: WorkloadStatus,
}

impl Scheduler {
    /// Takes in a workload that so far only the ledger knows.
    pub fn inherit(&mut self, stores: &mut Stores, key: &WorkloadKey, record: Record) {
        let id = self.workloads.add(stores, key, record);
        self.rebuild_soon(id);
    }

    pub fn set_workload(&mut self, stores: &mut Stores, input: WorkloadInput) {
        let WorkloadInput { key, uid, generation, labels, deleted, spec, status } = input;
        let known = self.workloads.by_key().get(&key).copied();
        let id = known.unwrap_or_else(|| self.workloads.add(stores, &key, Record::default()));
        if stores.ledger.record(id).uid != uid {
            stores.ledger.replace_workload(id, uid, &status);
            self.shed(stores, id);
        }
        let (state, history) = (self.workloads.edit(id), stores.revisions.edit(id));
        let shown = Revision(status.revision).known();
        if state.life == Life::Gone {
            state.departure = Departure::default();
            history.set_has_past(shown.is_some());
            if stores.ledger.is_lost() {
                stores.ledger.restore_pauses(id, &status);
            }
        }
        state.life = if deleted.is_some() { Life::Deleting } else { Life::Live };
        state.deleted = deleted;
        state.generation = generation;
        state.labels = labels;

        let seen = stores.ledger.record(id).progress.revision.max(shown);
        match spec.and_then(|spec| Ok((Wanted::of(&spec, &key.namespace)?, spec))) {
            Ok((wanted, spec)) => {
                history.set_spec(Ok(wanted), seen);
                state.set_policy(spec.policy());
                state.rollout = spec.rollout;
            }
            Err(failure) => history.set_spec(Err(failure), seen),
        }
        self.rebuild_soon(id);
    }

    pub fn remove_workload(&mut self, stores: &mut Stores, key: &WorkloadKey) {
        if let Some(&id) = self.workloads.by_key().get(key) {
            self.workloads.edit(id).life = Life::Gone;
            self.shed(stores, id);
            self.rebuild_soon(id);
        }
    }

    /// Forgets what belonged to an object that no longer exists.
    fn shed(&mut self, stores: &mut Stores, id: WorkloadId) {
        stores.revisions.edit(id).clear();
        let state = self.workloads.edit(id);
        state.departure = Departure::default();
        for target in state.targets.values_mut() {
            target.goal = None;
        }
    }

    pub fn set_cluster(&mut self, stores: &mut Stores, name: &ClusterName, mut input: ClusterInput) {
        input.labels.insert(CLUSTER_LABEL.into(), name.to_string());
        if self.clusters.get(name).is_some_and(|cluster| cluster.input == input) {
            return;
        }
        for id in self.workloads_in(name) {
            self.withdraw(id, name);
        }
        self.gates.set_cluster(name, &input.labels);
        let blank = || Cluster { input: ClusterInput::default(), link: None, workloads: BTreeSet::new() };
        let cluster = self.clusters.entry(name.clone()).or_insert_with(blank);
        cluster.input = input;
        if cluster.input.joined && !cluster.is_synced() {
            self.silent.insert(name.clone());
        }
        for id in self.workloads.ids().filter(|id| !self.needs_rebuild.contains(id)).collect::<Vec<_>>() {
            self.place(stores, id, name);
            stores.revisions.clusters_changed(id);
        }
    }

    pub fn remove_cluster(&mut self, stores: &mut Stores, name: &ClusterName) {
        for id in self.workloads_in(name) {
            self.drop_target(stores, id, name);
            stores.revisions.clusters_changed(id);
        }
        stores.ledger.forget_cluster(name);
        self.heard_from(stores, name);
        self.clusters.remove(name);
        self.gates.remove_cluster(name);
    }

    pub fn set_budgets(&mut self, budgets: impl IntoIterator<Item = (String, Result<Value, Failure>)>) {
        for name in self.clusters.keys().cloned().collect::<Vec<_>>() {
            for id in self.workloads_in(&name) {
                self.withdraw(id, &name);
            }
        }
        self.gates.set_budgets(budgets, self.clusters.iter().map(|(name, it)| (name, &it.input.labels)));
        self.needs_rebuild.extend(self.workloads.ids());
    }

    pub fn set_secret(&mut self, stores: &mut Stores, namespace: &str, name: &str, secret: Option<Arc<HubSecret>>) {
        let from_here = self.workloads.by_key().range(WorkloadKey::new(namespace, "")..);
        let neighbours = from_here.take_while(|(key, _)| *key.namespace == *namespace).map(|(_, id)| *id);
        self.needs_rebuild.extend(stores.revisions.set_secret(namespace, name, secret, neighbours));
    }

    pub fn set_blind(&mut self, blind: bool) {
        self.gates.set_blind(blind);
    }

    pub(super) fn workloads_in(&self, cluster: &ClusterName) -> Vec<WorkloadId> {
        self.clusters.get(cluster).into_iter().flat_map(|cluster| cluster.workloads.iter().copied()).collect()
    }
}
