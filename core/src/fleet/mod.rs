//! The hub's decisions, about who may change and when.
//!
//! [`Fleet`] is one synchronous state machine. The controller tells it what happened, calls [`Fleet::decide`], and
//! carries out the [`Effect`]s. A grant appears among them only after [`Fleet::ledger_stored`] has confirmed a ledger
//! that holds it.
//!
//! - `revision`, `revise`, `render`, `merge`, `renderer`, `cost`: from a spec to each cluster's bundle.
//! - `inputs`, `links`, `actions`, `approvals`: what the controller tells the fleet.
//! - `lineage`: whether what a member runs came from this hub.
//! - `workload`, `target`, `budget`, `ledger`: the state, and the part of it that is stored.
//! - `refresh` keeps running totals, so that no decision has to look at the whole fleet.
//! - `stages` moves a rollout on, `gates` says what stands in a target's way, and `queue` who is next.
//! - `explain`, `status`, `view`: all that, in words.

mod actions;
mod approvals;
mod budget;
mod cost;
mod explain;
mod gates;
mod inputs;
mod ledger;
mod lineage;
mod links;
mod merge;
mod queue;
mod refresh;
mod render;
mod renderer;
mod revise;
mod revision;
mod stages;
mod status;
mod target;
mod view;
mod workload;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::Arc,
    time::Duration,
};

pub use explain::Standing;
pub use inputs::{ClusterInput, WorkloadInput};
use jiff::Timestamp;
pub use ledger::Ledger;
pub use render::{HubSecret, HubSecrets, Obstacle, derive_override};
pub use renderer::{RenderJob, RenderResult};
pub use revise::{Proposal, Proposer};
pub use revision::{Content, Inputs, Origin, Snapshot, Source, Sources, Tokens};
pub use status::{Conclusion, conditions};
pub use target::Transition;
pub use view::{BudgetView, ClusterPreview, ClusterView, DomainView, FleetView, TargetView, Totals, WorkloadView};

use self::{
    budget::{Budget, DomainRef},
    gates::Gate,
    queue::Queue,
    workload::{Workload, WorkloadId},
};
use crate::{
    id::{Attempt, ClusterName, PermitId, Revision, Uid, WorkloadKey},
    link::Assignment,
    spec::ActionStatus,
};

/// How long a new leader waits for agents to say what they are doing, before it goes on without some.
pub const WARM_UP: Duration = Duration::from_secs(20);
/// How long a revision waits for a cluster's preflight.
pub const PREFLIGHT_TIMEOUT: Duration = Duration::from_secs(30);
/// No permit is granted while the ledger has this many permits and failures, which keeps it well within etcd's limit.
pub const MAX_LEDGER_ENTRIES: usize = 20_000;
/// How many revisions a workload keeps, besides older ones that are in use.
pub const HISTORY: usize = 10;

/// Something for the controller to do.
#[derive(Clone, Debug)]
pub enum Effect {
    Assign(ClusterName, Box<Assignment>),
    /// The cluster has no assignment for this workload any more.
    Forget(ClusterName, WorkloadKey),
    /// For traces and metrics. The grant itself comes later, in an assignment.
    Granted {
        workload: WorkloadKey,
        cluster: ClusterName,
        attempt: Attempt,
        permit: PermitId,
        steps: usize,
    },
    /// Store the copies and then the revision, and tell [`Fleet::add_revision`] of what is stored under that number.
    StoreRevision {
        workload: WorkloadKey,
        uid: Uid,
        snapshot: Arc<Snapshot>,
        copies: HubSecrets,
        /// The revision before it. If the hub no longer has that, store nothing and tell [`Fleet::revision_lost`].
        after: Option<Revision>,
    },
    /// Run the job on another thread, and tell [`Fleet::rendered`].
    Render {
        workload: WorkloadKey,
        uid: Uid,
        job: RenderJob,
    },
    Prune {
        workload: WorkloadKey,
        uid: Uid,
        revisions: Vec<Revision>,
        copies: Vec<String>,
    },
    /// [`Fleet::status`] may have changed. Someone may be waiting to hear of a conclusion.
    Status {
        workload: WorkloadKey,
        conclusion: Option<Conclusion>,
    },
    /// A deleted workload needs its finalizer no longer.
    Left {
        workload: WorkloadKey,
        uid: Uid,
    },
    ActionDecided(Uid, ActionStatus),
}

struct Cluster {
    input: ClusterInput,
    link: Option<links::Link>,
    /// Its domain in each budget that selects it.
    domain_refs: Vec<DomainRef>,
    workloads: BTreeSet<WorkloadId>,
    /// How many permits count against its agent's capacity.
    working: usize,
}

impl Cluster {
    fn is_synced(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.synced)
    }
}

/// What one leader knows, for the length of its term.
pub struct Fleet {
    now: Timestamp,
    workloads: BTreeMap<WorkloadId, Workload>,
    ids: BTreeMap<WorkloadKey, WorkloadId>,
    clusters: BTreeMap<ClusterName, Cluster>,
    budgets: Vec<Budget>,
    secrets: HashMap<Arc<str>, HubSecrets>,
    queue: Queue,
    actions: actions::Actions,
    ledger_state: ledger::LedgerState,

    /// Set until every agent has reported, or this time has come.
    warm_up_ends: Option<Timestamp>,
    /// Clusters that have joined, and whose agents have not said what they are doing.
    silent: BTreeSet<ClusterName>,
    /// The controller cannot see the hub's objects change.
    blind: bool,
    /// How many more bytes of manifests this decision may make.
    render_effort: usize,

    /// Workloads to go through target by target, to look at as a whole, and to look at again later.
    needs_rebuild: BTreeSet<WorkloadId>,
    needs_evaluation: BTreeSet<WorkloadId>,
    alarms: BTreeSet<(Timestamp, WorkloadId)>,
    unsent: BTreeSet<(WorkloadId, ClusterName)>,
    effects: Vec<Effect>,
}

impl Fleet {
    /// Takes over from a stored ledger, if there is one. Tell it of every cluster, then of everything else that the
    /// hub has, before the first `decide`.
    pub fn new(stored: Option<Ledger>, now: Timestamp) -> Self {
        let (ledger_state, records) = ledger::LedgerState::open(stored, now);
        let mut fleet = Self {
            now,
            workloads: BTreeMap::new(),
            ids: BTreeMap::new(),
            clusters: BTreeMap::new(),
            budgets: Vec::new(),
            secrets: HashMap::new(),
            queue: Queue::default(),
            actions: actions::Actions::default(),
            ledger_state,
            warm_up_ends: Some(now + WARM_UP),
            silent: BTreeSet::new(),
            blind: false,
            render_effort: 0,
            needs_rebuild: BTreeSet::new(),
            needs_evaluation: BTreeSet::new(),
            alarms: BTreeSet::new(),
            unsent: BTreeSet::new(),
            effects: Vec::new(),
        };
        for (key, record) in records {
            let id = fleet.intern(&key);
            let workload = fleet.workload_mut(id);
            (workload.labels, workload.record) = (record.labels.clone(), record);
        }
        fleet
    }

    /// Draws the consequences of all that it has been told.
    pub fn decide(&mut self, now: Timestamp) -> Vec<Effect> {
        self.advance(now);
        self.render_effort = renderer::BYTES_PER_DECISION;
        let mut touched = BTreeSet::new();
        loop {
            while let Some(id) = self.needs_rebuild.pop_first() {
                self.rebuild(id);
            }
            while let Some(id) = self.needs_evaluation.pop_first() {
                self.evaluate(id);
                touched.insert(id);
            }
            self.wake_yielding_domains();
            // An action goes before any grant that it may forbid.
            if self.needs_rebuild.is_empty() && !self.take_action() && !self.serve() {
                break;
            }
        }
        for (id, cluster) in mem::take(&mut self.unsent) {
            self.send(id, &cluster);
        }
        for workload in touched.iter().filter_map(|id| self.workloads.get(id)) {
            self.effects.push(Effect::Status { workload: workload.key.clone(), conclusion: workload.conclusion() });
        }
        mem::take(&mut self.effects)
    }

    /// When `decide` must be called, though nothing else happens.
    pub fn next_wake(&self) -> Option<Timestamp> {
        let windows = self.budgets.iter().filter_map(|budget| budget.next_change);
        let alarm = self.alarms.first().map(|(at, _)| *at);
        windows.chain(alarm).chain(self.warm_up_ends).chain(self.actions.next_wake(self.now)).min()
    }

    pub fn is_warming_up(&self) -> bool {
        self.warm_up_ends.is_some()
    }

    fn advance(&mut self, now: Timestamp) {
        self.now = now;
        if self.warm_up_ends.is_some_and(|end| end <= now || self.silent.is_empty()) {
            self.end_warm_up();
        }
        while let Some((_, id)) = self.alarms.first().copied().filter(|(at, _)| *at <= now) {
            self.alarms.pop_first();
            self.needs_evaluation.insert(id);
        }
        for (place, budget) in self.budgets.iter_mut().enumerate() {
            if budget.next_change.is_some_and(|at| at <= now) {
                budget.read_clock(now);
                self.queue.wake(Gate::Window(place));
                // Their statuses say what they wait for.
                self.needs_evaluation
                    .extend(self.workloads.iter().filter(|(_, it)| it.totals.waiting > 0).map(|(id, _)| id));
            }
        }
    }

    fn end_warm_up(&mut self) {
        self.warm_up_ends = None;
        self.ledger_state.unverified_clusters.retain(|cluster| self.silent.contains(cluster));
        // Without a true ledger, any cluster that has not spoken may be in the middle of a change.
        let ledger_lost = mem::take(&mut self.ledger_state.ledger_lost);
        self.ledger_state.changed |= ledger_lost;
        if ledger_lost && self.workloads.values().any(|workload| workload.has_past) {
            self.ledger_state.unverified_clusters.clone_from(&self.silent);
            // They may have been spent since.
            self.workloads.values_mut().for_each(|workload| workload.record.progress.approved_risks.clear());
            self.needs_rebuild.extend(self.workloads.keys());
        }
        self.needs_evaluation.extend(self.workloads.keys());
        self.queue.wake(Gate::Hub);
    }

    /// A workload that the hub has not been seen to have starts out as gone.
    fn intern(&mut self, key: &WorkloadKey) -> WorkloadId {
        let fresh = self.workloads.last_key_value().map_or(WorkloadId(0), |(last, _)| WorkloadId(last.0 + 1));
        let id = *self.ids.entry(key.clone()).or_insert(fresh);
        self.workloads.entry(id).or_insert_with(|| Workload::new(key.clone()));
        self.needs_rebuild.insert(id);
        id
    }

    fn workload_mut(&mut self, id: WorkloadId) -> &mut Workload {
        self.workloads.get_mut(&id).expect("an id is dropped together with its workload")
    }
}

#[cfg(test)]
mod tests;
