//! What the hub's API server has.

use std::sync::Arc;

use serde_json::Value;

use super::{
    Cluster, Fleet, HubSecret,
    budget::{Budget, domain_refs},
    gates::Gate,
    ledger::Record,
    workload::{Departure, Life, Wanted, WorkloadId},
};
use crate::{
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
    pub deleting: bool,
    pub spec: Result<WorkloadSpec, Failure>,
    /// Stands in for the ledger, if that has lost the workload.
    pub status: WorkloadStatus,
}

impl Fleet {
    pub fn set_workload(&mut self, input: WorkloadInput) {
        let (id, ledger_lost) = (self.intern(&input.key), self.ledger_state.ledger_lost);
        let workload = self.workload_mut(id);
        if workload.record.uid != input.uid {
            // What the last workload of this name was doing in a cluster still needs its permit.
            let Record { uid, mut permits, released, accepted, progress, .. } = std::mem::take(&mut workload.record);
            permits.values_mut().for_each(|permit| permit.revision = Revision(0));
            let completed = input.status.completed_revision.map(Revision).into_iter().collect();
            workload.record = Record { uid: input.uid, permits, released, completed, accepted, ..Record::default() };
            if progress.revision > Revision(0) {
                workload.record.accept(uid, progress.revision);
            }
            workload.restore_pauses(&input.status);
            workload.shed();
        }
        if workload.life == Life::Gone {
            workload.departure = Departure::default();
            workload.has_past = input.status.revision > 0;
            if ledger_lost {
                workload.restore_pauses(&input.status);
            }
        }
        workload.life = if input.deleting { Life::Deleting } else { Life::Live };
        workload.highest_seen = workload.highest_seen.max(workload.revision()).max(Revision(input.status.revision));
        (workload.generation, workload.labels, workload.revise) = (input.generation, input.labels, true);
        match input.spec.and_then(|spec| Ok((Wanted::of(&spec, &input.key.namespace)?, spec))) {
            Ok((wanted, spec)) => {
                (workload.wanted, workload.invalid) = (Some(wanted), None);
                let policy = spec.policy();
                if !policy.plans_like(&workload.policy) {
                    // A grant that is still on its way goes bare, and is declined.
                    workload.targets.values_mut().for_each(|target| target.plan = None);
                }
                (workload.policy, workload.rollout) = (Arc::new(policy), spec.rollout);
            }
            Err(failure) => workload.invalid = Some(failure),
        }
    }

    /// Its clusters keep it running, and are told to let go of it.
    pub fn remove_workload(&mut self, key: &WorkloadKey) {
        if let Some(&id) = self.ids.get(key) {
            let workload = self.workload_mut(id);
            workload.life = Life::Gone;
            workload.shed();
            self.needs_rebuild.insert(id);
        }
    }

    pub fn set_cluster(&mut self, name: &ClusterName, mut input: ClusterInput) {
        input.labels.insert(CLUSTER_LABEL.into(), name.to_string());
        if self.clusters.get(name).is_some_and(|cluster| cluster.input == input) {
            return;
        }
        self.workloads_in(name).into_iter().for_each(|id| self.withdraw(id, name));
        let domain_refs = domain_refs(&mut self.budgets, &input.labels);
        let blank =
            || Cluster { input: input.clone(), link: None, domain_refs: Vec::new(), workloads: [].into(), working: 0 };
        let cluster = self.clusters.entry(name.clone()).or_insert_with(blank);
        (cluster.input, cluster.domain_refs) = (input, domain_refs);
        if cluster.input.joined && !cluster.is_synced() {
            self.silent.insert(name.clone());
        }
        for id in self.workloads.keys().copied().filter(|id| !self.needs_rebuild.contains(id)).collect::<Vec<_>>() {
            self.place(id, name);
            self.reconsider_secrets(id);
        }
    }

    /// Frees its permits, and its share of every budget. Its failures stay, since they say something of the revision.
    pub fn remove_cluster(&mut self, name: &ClusterName) {
        for id in self.workloads_in(name) {
            self.drop_target(id, name);
            self.reconsider_secrets(id);
        }
        for workload in self.workloads.values_mut() {
            workload.record.released.remove(name);
            workload.record.paused_in.remove(name);
            workload.record.progress.approved_risks.remove(name);
            workload.record.progress.expedited_in.remove(name);
        }
        self.heard_from(name);
        self.clusters.remove(name);
    }

    /// Replaces all budgets, each given by its name and its spec as written. This does go through every target.
    pub fn set_budgets(&mut self, budgets: impl IntoIterator<Item = (String, Result<Value, Failure>)>) {
        for name in self.clusters.keys().cloned().collect::<Vec<_>>() {
            self.workloads_in(&name).into_iter().for_each(|id| self.withdraw(id, &name));
        }
        self.budgets = budgets.into_iter().map(|(name, spec)| Budget::new(name, spec, self.now)).collect();
        self.queue = super::Queue::default();
        for cluster in self.clusters.values_mut() {
            cluster.domain_refs = domain_refs(&mut self.budgets, &cluster.input.labels);
        }
        self.needs_rebuild.extend(self.workloads.keys());
    }

    pub fn set_secret(&mut self, namespace: &str, name: &str, secret: Option<Arc<HubSecret>>) {
        let secrets = self.secrets.entry(namespace.into()).or_default();
        let before = match &secret {
            Some(secret) => secrets.insert(name.into(), secret.clone()),
            None => secrets.remove(name),
        };
        if before == secret {
            return;
        }
        let neighbours =
            self.ids.range(WorkloadKey::new(namespace, "")..).take_while(|(key, _)| *key.namespace == *namespace);
        for (_, id) in neighbours {
            if let Some(workload) = self.workloads.get_mut(id).filter(|workload| workload.may_use(name)) {
                workload.revise = true;
                self.needs_rebuild.insert(*id);
            }
        }
    }

    /// While the controller cannot watch the hub, a budget may have changed unseen, so nothing new starts.
    pub fn set_blind(&mut self, blind: bool) {
        self.blind = blind;
        self.queue.wake(Gate::Hub);
    }

    pub(super) fn workloads_in(&self, cluster: &ClusterName) -> Vec<WorkloadId> {
        self.clusters.get(cluster).into_iter().flat_map(|cluster| cluster.workloads.iter().copied()).collect()
    }

    fn reconsider_secrets(&mut self, id: WorkloadId) {
        let workload = self.workload_mut(id);
        if workload.wanted.as_ref().is_some_and(|wanted| wanted.content.secrets_vary()) {
            workload.revise = true;
            self.needs_evaluation.insert(id);
        }
    }
}

impl super::Workload {
    /// Forgets what belonged to an object that no longer exists.
    fn shed(&mut self) {
        (self.wanted, self.invalid, self.obstacle, self.storing) = (None, None, None, None);
        (self.highest_seen, self.departure) = (Revision(0), Departure::default());
        self.revisions.clear();
        self.rendering = false;
        self.targets.values_mut().for_each(|target| target.goal = None);
    }

    /// A ledger that is lost, or older than the status, must not end a pause.
    fn restore_pauses(&mut self, status: &WorkloadStatus) {
        self.record.paused |= status.paused;
        self.record.paused_in.extend(status.paused_in.iter().map(|name| ClusterName::from(name.as_str())));
    }

    fn may_use(&self, secret: &str) -> bool {
        let mut snapshots = self.revisions.values().map(|renderer| renderer.snapshot());
        let known = snapshots.any(|it| it.sources.contains_key(secret) || it.copies().any(|copy| copy == secret));
        known || self.obstacle.is_some() || self.newest().is_none_or(|it| it.answers.sources.contains_key(secret))
    }
}
