//! The hub's decisions, about who may change and when.
//!
//! [`Fleet`] is one synchronous state machine. The controller tells it what happened, calls [`Fleet::decide`], and
//! carries out the [`Effect`]s. A grant appears among them only after [`Fleet::ledger_stored`] has confirmed a ledger
//! that holds it.
//!
//! It only passes each call on to the parts that own the state, whose fields are private.
//!
//! - `ledger` owns what is stored. It alone says when a write is due, and it withholds a permit until that is done.
//! - `revisions` owns specs, Secrets and revisions, and renders each cluster's bundle.
//! - `scheduler` owns clusters, targets, budgets and the queue. It is lent the other two, which do not know of it.
//! - `actions` carries out what operators ask, through the methods of those three.
//! - `explain`, `status`, `view`: all that, in words. They only read.

mod actions;
mod effect;
mod explain;
mod ledger;
mod revisions;
mod scheduler;
mod status;
mod view;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::Value;

pub use self::{
    actions::ActionInput,
    effect::Effect,
    explain::Standing,
    ledger::Ledger,
    revisions::{
        Content, HubSecret, HubSecrets, Inputs, Obstacle, Origin, Proposal, Proposer, RenderJob, RenderResult,
        Snapshot, Source, Sources, Tokens, derive_override,
    },
    scheduler::{ClusterInput, Transition, WorkloadInput},
    status::{Conclusion, conditions},
    view::{BudgetView, ClusterPreview, ClusterView, DomainView, FleetView, TargetView, Totals, WorkloadView},
};
use self::{
    actions::Actions,
    ledger::LedgerState,
    revisions::RevisionStore,
    scheduler::{Scheduler, Survey},
};
use crate::{
    id::{ClusterName, Revision, Uid, WorkloadKey},
    link::Report,
    outcome::Failure,
    spec::{WorkloadSpec, WorkloadStatus},
};

/// How long a new leader waits for agents to say what they are doing, before it goes on without some.
pub const WARM_UP: Duration = Duration::from_secs(20);
/// How long a revision waits for a cluster's preflight.
pub const PREFLIGHT_TIMEOUT: Duration = Duration::from_secs(30);
/// No permit is granted while the ledger has this many permits and failures, which keeps it well within etcd's limit.
pub const MAX_LEDGER_ENTRIES: usize = 20_000;
/// How many revisions a workload keeps, besides older ones that are in use.
pub const HISTORY: usize = 10;

/// What the ledger, the revision store and the scheduler all call a workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct WorkloadId(u32);

/// What outlasts a leader's term.
struct Stores {
    ledger: LedgerState,
    revisions: RevisionStore,
}

/// What one leader knows, for the length of its term.
pub struct Fleet {
    stores: Stores,
    scheduler: Scheduler,
    actions: Actions,
}

/// Deciding.
impl Fleet {
    /// Takes over from a stored ledger, if there is one. Tell it of every cluster, then of everything else that the
    /// hub has, before the first `decide`.
    pub fn new(stored: Option<Ledger>, now: Timestamp) -> Self {
        let (ledger, records) = LedgerState::open(stored, now);
        let mut stores = Stores { ledger, revisions: RevisionStore::default() };
        let mut scheduler = Scheduler::new(now);
        for (key, record) in records {
            scheduler.inherit(&mut stores, &key, record);
        }
        Self { stores, scheduler, actions: Actions::default() }
    }

    /// Draws the consequences of all that it has been told.
    pub fn decide(&mut self, now: Timestamp) -> Vec<Effect> {
        let Self { stores, scheduler, actions } = self;
        scheduler.set_time(stores, now);
        stores.revisions.begin_decision();
        let mut evaluated = BTreeSet::new();
        loop {
            scheduler.catch_up(stores, &mut evaluated);
            // An action goes before any grant that it may forbid.
            let acted = actions.decide_next(scheduler, stores);
            if !acted && !scheduler.is_behind(stores) && !scheduler.serve(stores) {
                break;
            }
        }
        let mut effects = scheduler.take_effects(stores);
        let survey = self.survey();
        for workload in evaluated.into_iter().filter(|id| survey.remembers(*id)).map(|id| survey.workload(id)) {
            effects.push(Effect::Status { workload: workload.key.clone(), conclusion: workload.conclusion() });
        }
        effects
    }

    /// When `decide` must be called, though nothing else happens.
    pub fn next_wake(&self) -> Option<Timestamp> {
        self.scheduler.next_wake().into_iter().chain(self.actions.next_wake(self.survey().now())).min()
    }

    pub fn is_warming_up(&self) -> bool {
        self.scheduler.is_warming_up()
    }
}

/// Storing the ledger.
impl Fleet {
    pub fn ledger_is_due(&self) -> bool {
        self.stores.ledger.is_due()
    }

    /// The ledger to store. Keep trying until it is, and take no other meanwhile.
    pub fn take_ledger(&mut self) -> Ledger {
        self.stores.ledger.begin_write()
    }

    /// The ledger that was last taken is stored.
    pub fn ledger_stored(&mut self) {
        let stored = self.stores.ledger.finish_write();
        self.scheduler.grants_stored(stored.grants);
        self.scheduler.emit(stored.verdicts.into_iter().map(|(uid, status)| Effect::ActionDecided(uid, status)));
        self.scheduler.emit(stored.departures.into_iter().map(|(workload, uid)| Effect::Left { workload, uid }));
    }
}

/// What the hub's API server has.
impl Fleet {
    pub fn set_workload(&mut self, input: WorkloadInput) {
        self.scheduler.set_workload(&mut self.stores, input);
    }

    /// Its clusters keep it running, and are told to let go of it.
    pub fn remove_workload(&mut self, key: &WorkloadKey) {
        self.scheduler.remove_workload(&mut self.stores, key);
    }

    pub fn set_cluster(&mut self, name: &ClusterName, input: ClusterInput) {
        self.scheduler.set_cluster(&mut self.stores, name, input);
    }

    /// Frees its permits, and its share of every budget. Its failures stay, since they say something of the revision.
    pub fn remove_cluster(&mut self, name: &ClusterName) {
        self.scheduler.remove_cluster(&mut self.stores, name);
    }

    /// Replaces all budgets, each given by its name and its spec as written. This does go through every target.
    pub fn set_budgets(&mut self, budgets: impl IntoIterator<Item = (String, Result<Value, Failure>)>) {
        self.scheduler.set_budgets(budgets);
    }

    pub fn set_secret(&mut self, namespace: &str, name: &str, secret: Option<Arc<HubSecret>>) {
        self.scheduler.set_secret(&mut self.stores, namespace, name, secret);
    }

    /// While the controller cannot watch the hub, a budget may have changed unseen, so nothing new starts.
    pub fn set_blind(&mut self, blind: bool) {
        self.scheduler.set_blind(blind);
    }

    /// Takes in an action that has no status yet. It is harmless to do so twice.
    pub fn act(&mut self, action: ActionInput, now: Timestamp) {
        self.scheduler.emit(self.actions.add(&mut self.stores.ledger, action, now));
    }

    /// Forgets the actions that now have a status, or are gone.
    pub fn retain_actions(&mut self, undecided: impl Fn(&Uid) -> bool) {
        self.stores.ledger.retain_verdicts(&undecided);
        self.actions.retain(undecided);
    }
}

/// What has become of a revision. Each is ignored if the workload has gone since.
impl Fleet {
    /// Takes in a stored revision. Tell of the workload first.
    pub fn add_revision(&mut self, key: &WorkloadKey, uid: &Uid, snapshot: Snapshot) {
        let Some(id) = self.find(key, uid) else { return };
        self.stores.revisions.edit(id).add(snapshot);
        // Until the agents have reported, any revision may be in use.
        if !self.is_warming_up() {
            let in_use = self.survey().workload(id).revisions_in_use();
            self.scheduler.emit(self.stores.revisions.edit(id).prune(uid, &in_use));
        }
        self.scheduler.rebuild_soon(id);
    }

    /// The hub has refused to store the revision, which the status must say.
    pub fn revision_refused(&mut self, key: &WorkloadKey, uid: &Uid, error: &str) {
        if let Some(id) = self.find(key, uid) {
            self.stores.revisions.edit(id).refused(error);
        }
    }

    /// The hub no longer has a revision that it had, so it may have gone back to a backup under this leader. The spec
    /// is then no edit, and must be held against the revisions that are left.
    pub fn revision_lost(&mut self, key: &WorkloadKey, uid: &Uid, number: Revision) {
        if let Some(id) = self.find(key, uid) {
            self.stores.revisions.edit(id).lose(number);
            self.scheduler.rebuild_soon(id);
        }
    }

    /// Starts over after a failed write, from the spec as it is now: an edit may have mended what the hub refused.
    pub fn revise_again(&mut self, key: &WorkloadKey, uid: &Uid) {
        if let Some(id) = self.find(key, uid) {
            self.stores.revisions.edit(id).stop_storing();
        }
    }

    pub fn rendered(&mut self, key: &WorkloadKey, uid: &Uid, result: RenderResult) {
        if let Some(id) = self.find(key, uid) {
            self.stores.revisions.edit(id).finish_job(result);
            self.scheduler.rebuild_soon(id);
        }
    }

    fn find(&self, key: &WorkloadKey, uid: &Uid) -> Option<WorkloadId> {
        self.survey().find_existing(key).filter(|workload| workload.record.uid == *uid).map(|workload| workload.id)
    }
}

/// What agents say.
impl Fleet {
    /// Takes note of the highest epoch that an agent has seen. If that is above this leader's, a ledger with a higher
    /// one falls due, and the agent must come again once it is stored.
    pub fn observe_epoch(&mut self, epoch: u64) {
        if self.is_warming_up() {
            self.stores.ledger.check_against_epoch(epoch);
        }
        self.stores.ledger.surpass_epoch(epoch);
    }

    /// Replaces any earlier link. Assignments are sent again once the agent has synced.
    pub fn connect(&mut self, name: &ClusterName, capacity: usize, version: String) {
        self.scheduler.connect(&mut self.stores, name, capacity, version);
    }

    /// Frees nothing.
    pub fn disconnect(&mut self, name: &ClusterName) {
        self.scheduler.disconnect(&mut self.stores, name);
    }

    pub fn synced(&mut self, name: &ClusterName) {
        self.scheduler.synced(&mut self.stores, name);
    }

    /// A report of a workload that the hub knows nothing about is dropped: absence asks for nothing. But if it has never
    /// run there, the agent is told to forget it, or would go on inspecting what an earlier leader assigned.
    pub fn report(&mut self, name: &ClusterName, report: Report) {
        self.scheduler.report(&mut self.stores, name, report);
    }
}

/// Reading.
impl Fleet {
    /// None for a workload that does not exist. `previous` supplies the times of conditions that have not changed.
    pub fn status(&self, key: &WorkloadKey, previous: &WorkloadStatus) -> Option<WorkloadStatus> {
        self.survey().status(key, previous)
    }

    /// Only the workloads that are `visible` are shown, also among the holders of budgets. Their targets, which are
    /// most of the work, are shown only if asked for.
    pub fn view(&self, visible: impl Fn(&WorkloadKey) -> bool, with_targets: bool) -> FleetView {
        self.survey().view(visible, with_targets)
    }

    /// Each namespace that has a workload.
    pub fn namespaces(&self) -> BTreeSet<Arc<str>> {
        self.survey().keys().map(|key| key.namespace.clone()).collect()
    }

    pub fn totals(&self) -> Totals {
        self.survey().totals()
    }

    /// Gathers what it takes to render a spec that is not stored, and changes nothing. `brought` stand in for the hub's
    /// Secrets of their names.
    pub fn propose(&self, key: &WorkloadKey, spec: &WorkloadSpec, brought: HubSecrets) -> Result<Proposer, Failure> {
        let survey = self.survey();
        let existing = survey.find_existing(key).map(|workload| (workload.history, &workload.record.uid));
        self.stores.revisions.propose(key, existing, spec, brought, survey.cluster_labels())
    }

    fn survey(&self) -> Survey<'_> {
        self.scheduler.survey(&self.stores)
    }
}

#[cfg(test)]
mod tests;
