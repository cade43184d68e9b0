//! Every workload that is remembered, and which of them must be evaluated.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    gates::Gates,
    target::Target,
    workload::{Targets, Workload, WorkloadState},
};
use crate::{
    fleet::{Stores, WorkloadId, ledger::Record},
    id::{ClusterName, WorkloadKey},
};

/// An id has a state here, a record in the ledger and a history in the revision store, or none of the three.
#[derive(Default)]
pub struct Workloads {
    states: BTreeMap<WorkloadId, WorkloadState>,
    by_key: BTreeMap<WorkloadKey, WorkloadId>,
    needs_evaluation: BTreeSet<WorkloadId>,
}

impl Workloads {
    /// It starts out as gone, until the hub is seen to have it.
    pub fn add(&mut self, stores: &mut Stores, key: &WorkloadKey, record: Record) -> WorkloadId {
        let fresh = self.states.last_key_value().map_or(WorkloadId(0), |(last, _)| WorkloadId(last.0 + 1));
        let id = *self.by_key.entry(key.clone()).or_insert(fresh);
        self.states.insert(id, WorkloadState::new(key.clone(), record.labels.clone()));
        stores.ledger.add_workload(id, key.clone(), record);
        stores.revisions.add_workload(id, key.clone());
        id
    }

    pub fn forget(&mut self, stores: &mut Stores, id: WorkloadId) {
        if let Some(state) = self.states.remove(&id) {
            self.by_key.remove(&state.key);
            stores.ledger.forget_workload(id);
            stores.revisions.forget_workload(id);
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = WorkloadId> {
        self.states.keys().copied()
    }

    pub fn ids_where(&self, matches: impl Fn(&WorkloadState) -> bool) -> Vec<WorkloadId> {
        self.states.iter().filter(|(_, state)| matches(state)).map(|(id, _)| *id).collect()
    }

    pub fn by_key(&self) -> &BTreeMap<WorkloadKey, WorkloadId> {
        &self.by_key
    }

    pub fn contains(&self, id: WorkloadId) -> bool {
        self.states.contains_key(&id)
    }

    pub fn state(&self, id: WorkloadId) -> &WorkloadState {
        &self.states[&id]
    }

    pub fn get<'a>(&'a self, stores: &'a Stores, id: WorkloadId) -> Workload<'a> {
        Workload { id, state: self.state(id), record: stores.ledger.record(id), history: stores.revisions.history(id) }
    }

    /// The only way to change a workload's state, so that every change is evaluated.
    pub fn edit(&mut self, id: WorkloadId) -> &mut WorkloadState {
        self.evaluate_soon(id);
        self.states.get_mut(&id).expect("an id is dropped together with its workload")
    }

    /// This asks for no evaluation, since gates read the totals and never a target.
    pub fn targets_mut(&mut self, id: WorkloadId) -> &mut Targets {
        &mut self.states.get_mut(&id).expect("an id is dropped together with its workload").targets
    }

    pub fn target_mut(&mut self, id: WorkloadId, cluster: &ClusterName) -> Option<&mut Target> {
        self.targets_mut(id).get_mut(cluster).map(Box::as_mut)
    }

    /// For what changes with no edit, as time does.
    pub fn evaluate_soon(&mut self, id: WorkloadId) {
        self.needs_evaluation.insert(id);
    }

    pub fn evaluate_where(&mut self, matches: impl Fn(&WorkloadState) -> bool) {
        self.needs_evaluation.extend(self.ids_where(matches));
    }

    /// It stays the next until it has been `evaluated`.
    pub fn next_to_evaluate(&mut self, stores: &mut Stores) -> Option<WorkloadId> {
        self.gather_edits(stores);
        while self.needs_evaluation.first().is_some_and(|id| !self.contains(*id)) {
            self.needs_evaluation.pop_first();
        }
        self.needs_evaluation.first().copied()
    }

    /// Passes all edits so far on to the workload's gates. Nothing else takes it off the list.
    pub fn evaluated(&mut self, stores: &mut Stores, id: WorkloadId, gates: &mut Gates) {
        self.gather_edits(stores);
        self.needs_evaluation.remove(&id);
        gates.workload_changed(self.get(stores, id));
    }

    fn gather_edits(&mut self, stores: &mut Stores) {
        self.needs_evaluation.extend(stores.ledger.take_edited());
        self.needs_evaluation.extend(stores.revisions.take_edited());
    }
}
