//! What each target should run, and which gets the next permit.
//!
//! Work follows what changed. A target is *refreshed* after anything that concerns it alone, and a workload is *rebuilt*,
//! target by target, after anything that may concern them all. A workload is *evaluated* as a whole after any edit of
//! its state, its record or its history: nobody has to ask for that.
//!
//! - `workloads`, `workload`, `target`: the state. `situation`: a target with all that surrounds it.
//! - `inputs`, `links`: what the hub has, and what agents say. `lineage`: whether what they run came from this hub.
//! - `refresh` keeps running totals, so that no decision has to look at the whole fleet. `stages` moves a rollout on.
//! - `gates` says what stands in a target's way and who is next, `grants` gives the permit, and `assignments` sends it.
//! - `survey`: how others read all this.

mod assignments;
mod gates;
mod grants;
mod inputs;
mod lineage;
mod links;
mod refresh;
mod situation;
mod stages;
mod survey;
mod target;
mod workload;
mod workloads;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use jiff::Timestamp;

use self::{gates::Gates, links::Link, workloads::Workloads};
pub use self::{
    gates::{DomainRef, Gate},
    inputs::{ClusterInput, WorkloadInput},
    situation::{Situation, Why},
    survey::Survey,
    target::{Totals, Transition},
    workload::{Life, Workload},
};
use super::{Effect, Stores, WorkloadId};
use crate::id::ClusterName;

pub struct Cluster {
    pub input: ClusterInput,
    pub link: Option<Link>,
    /// Those that have a target in it.
    workloads: BTreeSet<WorkloadId>,
}

impl Cluster {
    pub fn is_synced(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.synced)
    }
}

pub struct Scheduler {
    workloads: Workloads,
    clusters: BTreeMap<ClusterName, Cluster>,
    /// Clusters that have joined, and whose agents have not said what they are doing.
    silent: BTreeSet<ClusterName>,
    gates: Gates,

    needs_rebuild: BTreeSet<WorkloadId>,
    /// When workloads must be evaluated, though nothing else happens.
    alarms: BTreeSet<(Timestamp, WorkloadId)>,
    /// Targets whose assignments may have changed.
    unsent: BTreeSet<(WorkloadId, ClusterName)>,
    effects: Vec<Effect>,
}

impl Scheduler {
    pub fn new(now: Timestamp) -> Self {
        Self {
            workloads: Workloads::default(),
            clusters: BTreeMap::new(),
            silent: BTreeSet::new(),
            gates: Gates::new(now),
            needs_rebuild: BTreeSet::new(),
            alarms: BTreeSet::new(),
            unsent: BTreeSet::new(),
            effects: Vec::new(),
        }
    }

    pub fn is_warming_up(&self) -> bool {
        self.gates.warm_up_ends().is_some()
    }

    pub fn next_wake(&self) -> Option<Timestamp> {
        let alarm = self.alarms.first().map(|(at, _)| *at);
        alarm.into_iter().chain(self.gates.next_change()).min()
    }

    pub fn set_time(&mut self, stores: &mut Stores, now: Timestamp) {
        if self.gates.set_time(now) {
            // Their statuses say which window they wait for.
            self.workloads.evaluate_where(|workload| workload.totals.waiting > 0);
        }
        if self.gates.warm_up_ends().is_some_and(|end| end <= now || self.silent.is_empty()) {
            self.end_warm_up(stores);
        }
        while let Some((_, id)) = self.alarms.first().copied().filter(|(at, _)| *at <= now) {
            self.alarms.pop_first();
            self.workloads.evaluate_soon(id);
        }
    }

    fn end_warm_up(&mut self, stores: &mut Stores) {
        self.gates.end_warm_up();
        if stores.ledger.end_warm_up(&self.silent, stores.revisions.has_past()) {
            self.needs_rebuild.extend(self.workloads.ids());
        }
        self.workloads.evaluate_where(|_| true);
    }

    /// After a change that may concern any of the workload's targets.
    pub fn rebuild_soon(&mut self, id: WorkloadId) {
        self.needs_rebuild.insert(id);
    }

    /// Rebuilds and evaluates whatever has changed, and adds those workloads to `evaluated`.
    pub fn catch_up(&mut self, stores: &mut Stores, evaluated: &mut BTreeSet<WorkloadId>) {
        while let Some(id) = self.needs_rebuild.pop_first() {
            self.rebuild(stores, id);
        }
        while let Some(id) = self.workloads.next_to_evaluate(stores) {
            self.evaluate(stores, id);
            evaluated.insert(id);
        }
        self.gates.review_yielding_domains();
    }

    /// Whether anything has changed since `catch_up`.
    pub fn is_behind(&mut self, stores: &mut Stores) -> bool {
        !self.needs_rebuild.is_empty() || self.workloads.next_to_evaluate(stores).is_some()
    }

    pub fn emit(&mut self, effects: impl IntoIterator<Item = Effect>) {
        self.effects.extend(effects);
    }

    /// Ends a decision.
    pub fn take_effects(&mut self, stores: &Stores) -> Vec<Effect> {
        for (id, cluster) in mem::take(&mut self.unsent) {
            self.send(stores, id, &cluster);
        }
        mem::take(&mut self.effects)
    }
}
