//! One workload's state, and the questions about it that running totals can answer at once.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
};

use jiff::Timestamp;

use super::{
    Content, Obstacle, Origin, Snapshot,
    ledger::{Progress, Record},
    renderer::Renderer,
    target::{Target, Totals},
};
use crate::{
    id::{ClusterName, Digest, Revision, WorkloadKey},
    link::{DeletionPolicy, Policy},
    outcome::Failure,
    plan::Plan,
    selector::{Labels, Selector},
    spec::{Limit, Rollout, Stage, WorkloadSpec},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct WorkloadId(pub u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Life {
    Live,
    Deleting,
    #[default]
    Gone,
}

/// What a valid spec says is deployed, and where.
pub(super) struct Wanted {
    pub clusters: Selector,
    pub content: Content,
    pub digest: Digest,
}

impl Wanted {
    pub fn of(spec: &WorkloadSpec, namespace: &str) -> Result<Self, Failure> {
        let content = Content::of(spec, namespace)?;
        Ok(Self { clusters: spec.clusters.clone(), digest: content.digest(), content })
    }
}

pub(super) struct Workload {
    pub key: WorkloadKey,
    pub life: Life,
    pub generation: i64,
    pub labels: Labels,
    pub record: Record,
    /// It had a revision before this leader's term.
    pub has_past: bool,

    /// From the last valid spec that this leader has seen.
    pub wanted: Option<Wanted>,
    pub rollout: Rollout,
    pub policy: Arc<Policy>,
    /// Of the last grant. An install has the same plan everywhere, and one copy will do.
    pub last_plan: Weak<Plan>,
    /// Why the spec as it stands cannot be used.
    pub invalid: Option<Failure>,

    pub revisions: BTreeMap<Revision, Renderer>,
    /// No new revision may have this number or a lower one, even if the stored ones are lost.
    pub highest_seen: Revision,
    /// The spec, the Secrets or the clusters have changed since a new revision was last considered.
    pub revise: bool,
    /// The revision that is being stored.
    pub storing: Option<Revision>,
    /// A job is rendering some of its clusters' bundles.
    pub rendering: bool,
    /// Why the spec has no revision.
    pub obstacle: Option<Obstacle>,

    /// Boxed, since a tree that is filled in order leaves half of each node empty.
    pub targets: BTreeMap<ClusterName, Box<Target>>,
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
pub(super) struct Departure {
    /// Clusters that have let go of it.
    pub done: BTreeSet<ClusterName>,
    /// When a removal goes on without the clusters that are unreachable.
    pub patience_ends: Option<Timestamp>,
    pub announced: bool,
    /// Once it is gone: the clusters that may still have it, and have not reported.
    pub unheard: Option<BTreeSet<ClusterName>>,
}

impl Workload {
    pub fn new(key: WorkloadKey) -> Self {
        Self {
            key,
            life: Life::Gone,
            generation: 0,
            labels: Labels::new(),
            record: Record::default(),
            has_past: false,
            wanted: None,
            rollout: Rollout::default(),
            policy: Arc::default(),
            invalid: None,
            revisions: BTreeMap::new(),
            highest_seen: Revision(0),
            revise: false,
            storing: None,
            rendering: false,
            last_plan: Weak::new(),
            obstacle: None,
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

    pub fn newest(&self) -> Option<&Arc<Snapshot>> {
        self.revisions.last_key_value().map(|(_, renderer)| renderer.snapshot())
    }

    pub fn revision(&self) -> Revision {
        self.record.progress.revision
    }

    pub fn is_rollback(&self) -> bool {
        self.record.progress.proven || self.newest().is_some_and(|it| matches!(it.origin, Origin::Rollback(_)))
    }

    /// The completed revision that a rollback brought back, if this revision is that rollback or still has its manifests.
    pub fn returns_to(&self, revision: Revision) -> Option<Revision> {
        let snapshots = self.revisions.range(..=revision).rev().map(|(_, renderer)| renderer.snapshot());
        let manifests = &self.revisions.get(&revision)?.snapshot().content.manifests;
        let since_the_spec = snapshots.take_while(|it| it.origin != Origin::Spec);
        since_the_spec.take_while(|it| it.content.manifests == *manifests).find_map(|it| match it.origin {
            Origin::Rollback(to) => Some(to).filter(|to| self.record.completed.contains(to)),
            _ => None,
        })
    }

    /// Whether the newest revision is that of the spec as it stands, and has been rendered.
    pub fn is_current(&self) -> bool {
        self.invalid.is_none()
            && self.obstacle.is_none()
            && self.storing.is_none()
            && !self.rendering
            && self.newest().is_some()
    }

    pub fn is_complete(&self) -> bool {
        self.life == Life::Live && self.record.completed.contains(&self.revision())
    }

    /// Whether its objects are being deleted, as opposed to left running. A spec that cannot be read deletes nothing.
    pub fn is_removing(&self) -> bool {
        self.life == Life::Deleting && self.invalid.is_none() && self.policy.deletion_policy == DeletionPolicy::Delete
    }

    /// The newest revision that completed, before the one that is being rolled out.
    pub fn last_completed(&self) -> Option<Revision> {
        self.record.completed.range(..self.revision()).rev().copied().find(|it| self.revisions.contains_key(it))
    }

    pub fn stage(&self, stage: usize) -> Option<&Stage> {
        self.rollout.stages.get(stage)
    }

    pub fn totals_of(&self, stage: usize) -> Totals {
        self.stage_totals.get(stage).copied().unwrap_or_default()
    }

    pub fn tolerated_failures(&self) -> usize {
        self.rollout.max_failed_clusters.map_or(0, |limit| limit.of(self.totals.selected))
    }

    /// Refusals count only until the first permit.
    pub fn failures(&self) -> usize {
        let progress = &self.record.progress;
        progress.failures.len() + if progress.started || self.is_complete() { 0 } else { self.totals.refused }
    }

    pub fn has_failed(&self) -> bool {
        self.failures() > self.tolerated_failures()
    }

    /// A cluster that is rolling back stops the rollout before it has reported its failure.
    pub fn is_halted(&self) -> bool {
        self.failures() + self.totals.rolling_back > self.tolerated_failures()
    }

    pub fn is_reached(&self, stage: usize) -> bool {
        self.is_complete() || stage <= self.frontier
    }

    pub fn is_approved(&self, stage: usize) -> bool {
        let Progress { approvals, proven, .. } = &self.record.progress;
        *proven
            || self.is_complete()
            || self.stage(stage).is_none_or(|it| !it.approval || approvals.contains_key(&it.name))
    }

    pub fn concurrency(&self, stage: usize) -> usize {
        match self.stage(stage).and_then(|it| it.max_concurrent_clusters) {
            Some(limit) => limit.at_least_one_of(self.totals_of(stage).selected),
            None => {
                self.rollout.max_concurrent_clusters.unwrap_or(Limit::Count(1)).at_least_one_of(self.totals.selected)
            }
        }
    }

    /// A straggler from an earlier stage keeps to that stage's limit, and fits in beside the stage that is rolling.
    pub fn has_room(&self, stage: usize) -> bool {
        let own = self.concurrency(stage);
        let rolling = if self.frontier > self.rollout.stages.len() { own } else { self.concurrency(self.frontier) };
        self.totals_of(stage).busy < own && self.totals.busy < own.max(rolling)
    }

    pub fn soak_ends(&self) -> Option<Timestamp> {
        let (_, since) = self.record.progress.soak.as_ref()?;
        since.checked_add(self.stage(self.frontier)?.soak.0).ok()
    }

    pub fn is_ready(&self) -> bool {
        self.life == Life::Live
            && self.is_current()
            && self.totals.selected > 0
            && self.totals.ready == self.totals.selected
    }

    /// Whether it has failed, or has no more to do than clusters that have.
    pub fn is_stalled(&self) -> bool {
        let Totals { failed, rolling, waiting, .. } = self.totals;
        let refused = self.invalid.is_some() || matches!(self.obstacle, Some(Obstacle::Refused(_)));
        let settled = self.is_current() || self.is_removing();
        refused || settled && (self.has_failed() || failed > 0 && rolling + waiting == 0)
    }
}
