//! One workload's state, and the questions about it that running totals can answer at once.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::{Arc, Weak},
};

use jiff::Timestamp;

use super::target::{Target, Totals};
use crate::{
    fleet::{
        Obstacle, Origin, WorkloadId,
        ledger::{Progress, Record},
        revisions::History,
    },
    id::{ClusterName, Revision, WorkloadKey},
    link::{DeletionPolicy, Policy},
    plan::Plan,
    selector::Labels,
    spec::{Limit, Rollout, Stage},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Live,
    Deleting,
    Gone,
}

/// Boxed, since a tree that is filled in order leaves half of each node empty.
pub type Targets = BTreeMap<ClusterName, Box<Target>>;

/// The scheduler's part of a workload. None of it is stored.
pub struct WorkloadState {
    pub key: WorkloadKey,
    pub life: Life,
    pub deleted: Option<Timestamp>,
    pub generation: i64,
    pub labels: Labels,

    /// From the last valid spec that this leader has seen.
    pub rollout: Rollout,
    pub policy: Arc<Policy>,
    /// Of the last grant. An install has the same plan everywhere, and one copy will do.
    pub last_plan: Weak<Plan>,

    pub targets: Targets,
    pub totals: Totals,
    /// By stage, with the implicit last one.
    pub stage_totals: Vec<Totals>,
    /// Whether each budget covers it.
    pub covered: Vec<bool>,
    /// Targets that count against `maxUnavailable`.
    pub down: BTreeSet<ClusterName>,
    /// Targets whose revision depends on whether their stage is open, and what that last depended on.
    pub latecomers: BTreeSet<ClusterName>,
    pub outlook: (usize, bool),

    /// The first stage that is not complete.
    pub frontier: usize,
    /// When preflight goes on without the clusters that have not answered.
    pub preflight_ends: Option<Timestamp>,
    pub departure: Departure,
}

#[derive(Default)]
pub struct Departure {
    /// Clusters that have let go of it.
    pub done: BTreeSet<ClusterName>,
    /// When a removal goes on without the clusters that are unreachable.
    pub patience_ends: Option<Timestamp>,
    pub announced: bool,
    /// Once it is gone: the clusters that may still have it, and have not reported.
    pub unheard: Option<BTreeSet<ClusterName>>,
}

impl WorkloadState {
    pub fn new(key: WorkloadKey, labels: Labels) -> Self {
        Self {
            key,
            life: Life::Gone,
            deleted: None,
            generation: 0,
            labels,
            rollout: Rollout::default(),
            policy: Arc::default(),
            last_plan: Weak::new(),
            targets: BTreeMap::new(),
            totals: Totals::default(),
            stage_totals: Vec::new(),
            covered: Vec::new(),
            down: BTreeSet::new(),
            latecomers: BTreeSet::new(),
            outlook: (0, false),
            frontier: 0,
            preflight_ends: None,
            departure: Departure::default(),
        }
    }

    pub fn set_policy(&mut self, policy: Policy) {
        if !policy.plans_like(&self.policy) {
            // A grant that is still on its way goes bare, and is declined.
            for target in self.targets.values_mut() {
                target.plan = None;
            }
        }
        self.policy = Arc::new(policy);
    }

    /// The hub has no more to do with the workload in this cluster.
    pub fn note_departure(&mut self, cluster: &ClusterName, is_away: bool) {
        // Its agent may not have let go yet, and can be told again only while the workload is remembered.
        if is_away && let Some(unheard) = &mut self.departure.unheard {
            unheard.insert(cluster.clone());
        }
        if self.life != Life::Live {
            self.departure.done.insert(cluster.clone());
        }
    }

    /// Whether it is gone, and no cluster can still have it.
    pub fn has_departed(&self) -> bool {
        self.targets.is_empty() && self.departure.unheard.as_ref().is_some_and(BTreeSet::is_empty)
    }
}

/// A workload as the scheduler, the ledger and the revision store know it between them, to be read.
#[derive(Clone, Copy)]
pub struct Workload<'a> {
    pub id: WorkloadId,
    pub state: &'a WorkloadState,
    pub record: &'a Record,
    pub history: &'a History,
}

impl Deref for Workload<'_> {
    type Target = WorkloadState;

    fn deref(&self) -> &WorkloadState {
        self.state
    }
}

impl<'a> Workload<'a> {
    pub fn revision(self) -> Revision {
        self.record.revision()
    }

    pub fn selects(self, cluster: &ClusterName, labels: &Labels) -> bool {
        self.life != Life::Gone
            && self.history.wanted().is_some_and(|wanted| wanted.clusters.matches(labels))
            && !self.departure.done.contains(cluster)
    }

    /// Those that a member runs or may go back to, and the last that completed.
    pub fn revisions_in_use(self) -> BTreeSet<Revision> {
        let last_good = self.targets.values().filter_map(|target| target.report.as_ref()?.last_good);
        let begun = self.targets.values().filter_map(|target| Some(target.deployed()?.revision));
        let granted = self.record.permits.values().filter_map(|permit| permit.revision);
        last_good.chain(begun).chain(granted).chain(self.record.completed.last().copied()).collect()
    }

    pub fn is_rollback(self) -> bool {
        self.record.progress.proven || self.history.newest().is_some_and(|it| matches!(it.origin, Origin::Rollback(_)))
    }

    pub fn is_complete(self) -> bool {
        self.life == Life::Live && self.record.completed.contains(&self.revision())
    }

    /// Whether its objects are being deleted, as opposed to left running. A spec that cannot be read deletes nothing.
    pub fn is_removing(self) -> bool {
        self.life == Life::Deleting
            && self.history.invalid().is_none()
            && self.policy.deletion_policy == DeletionPolicy::Delete
    }

    /// The newest revision that completed, before the one that is being rolled out.
    pub fn last_completed(self) -> Option<Revision> {
        self.record.completed.range(..self.revision()).rev().copied().find(|it| self.history.get(*it).is_some())
    }

    pub fn stage(self, stage: usize) -> Option<&'a Stage> {
        self.state.rollout.stages.get(stage)
    }

    pub fn totals_of(self, stage: usize) -> Totals {
        self.stage_totals.get(stage).copied().unwrap_or_default()
    }

    pub fn tolerated_failures(self) -> usize {
        self.rollout.max_failed_clusters.map_or(0, |limit| limit.of(self.totals.selected))
    }

    /// Refusals count only until the first permit.
    pub fn failures(self) -> usize {
        let progress = &self.record.progress;
        progress.failures.len() + if progress.started || self.is_complete() { 0 } else { self.totals.refused }
    }

    pub fn has_failed(self) -> bool {
        self.failures() > self.tolerated_failures()
    }

    /// A cluster that is rolling back stops the rollout before it has reported its failure.
    pub fn is_halted(self) -> bool {
        self.failures() + self.totals.rolling_back > self.tolerated_failures()
    }

    pub fn is_reached(self, stage: usize) -> bool {
        self.is_complete() || stage <= self.frontier
    }

    pub fn is_approved(self, stage: usize) -> bool {
        let Progress { approvals, proven, .. } = &self.record.progress;
        *proven
            || self.is_complete()
            || self.stage(stage).is_none_or(|it| !it.approval || approvals.contains_key(&it.name))
    }

    pub fn concurrency(self, stage: usize) -> usize {
        match self.stage(stage).and_then(|it| it.max_concurrent_clusters) {
            Some(limit) => limit.at_least_one_of(self.totals_of(stage).selected),
            None => {
                self.rollout.max_concurrent_clusters.unwrap_or(Limit::Count(1)).at_least_one_of(self.totals.selected)
            }
        }
    }

    /// A straggler from an earlier stage keeps to that stage's limit, and fits in beside the stage that is rolling.
    pub fn has_room(self, stage: usize, busy: impl Fn(Totals) -> usize) -> bool {
        let own = self.concurrency(stage);
        let rolling = if self.frontier > self.rollout.stages.len() { own } else { self.concurrency(self.frontier) };
        busy(self.totals_of(stage)) < own && busy(self.totals) < own.max(rolling)
    }

    pub fn soak_ends(self) -> Option<Timestamp> {
        let (_, since) = self.record.progress.soak.as_ref()?;
        since.checked_add(self.stage(self.frontier)?.soak.0).ok()
    }

    pub fn is_ready(self) -> bool {
        self.life == Life::Live
            && self.history.is_current()
            && self.totals.selected > 0
            && self.totals.ready == self.totals.selected
    }

    /// Whether it has failed, or has no more to do than clusters that have.
    pub fn is_stalled(self) -> bool {
        let Totals { failed, rolling, waiting, .. } = self.totals;
        let refused = self.history.invalid().is_some() || matches!(self.history.obstacle(), Some(Obstacle::Refused(_)));
        let settled = self.history.is_current() || self.is_removing();
        refused || settled && (self.has_failed() || failed > 0 && rolling + waiting == 0)
    }
}
