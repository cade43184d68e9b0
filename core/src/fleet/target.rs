//! One workload in one cluster: what it is told, what it has said, and what that adds to the running totals.

use std::{collections::VecDeque, sync::Arc};

use jiff::Timestamp;

use super::{
    Cluster, Obstacle,
    ledger::Permit,
    queue::Ticket,
    workload::{Life, Workload},
};
use crate::{
    id::{Attempt, ClusterName, Digest, PermitId, Revision},
    link::{Assignment, Availability, Goal, Hold, Report},
    outcome::{Aftermath, Failure, Outcome, Wait, WaitReason},
    plan::Plan,
    spec::{Counts, TargetState},
};

const TIMELINE: usize = 8;

#[derive(Default)]
pub(super) struct Target {
    pub selected: bool,
    pub stage: usize,

    pub attempt: Attempt,
    pub goal: Option<Goal>,
    /// The revision that was last rendered for it; none if that must be done again.
    pub rendered: Option<Revision>,
    pub digest: Digest,
    /// Why that gave no bundle. The goal from before stays.
    pub obstacle: Option<Box<Obstacle>>,
    pub sent: Option<Box<Assignment>>,

    pub report: Option<Box<Report>>,
    /// The report has findings that no grant has answered.
    pub asks: bool,
    pub risks: Vec<String>,
    /// Its agent has found the workload there. Of sets that it has yet to adopt, it does not say so every time.
    pub occupied: bool,

    /// Goes with its permit, until the agent answers that.
    pub plan: Option<Arc<Plan>>,
    /// A permit that is not in the stored ledger yet, and so must not be sent.
    pub unstored: Option<PermitId>,
    /// How many grants this attempt has had. One that keeps asking goes behind the others.
    pub grants: u32,
    pub ticket: Option<Ticket>,

    /// What it adds to the totals at present.
    pub share: Sums<bool>,
    pub timeline: VecDeque<Transition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transition {
    pub at: Timestamp,
    pub revision: Revision,
    pub state: TargetState,
    pub reason: &'static str,
}

macro_rules! sums {
    ($($(#[$doc:meta])* $field:ident,)*) => {
        /// Counts of targets. One target's share has only ones and zeros.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub(super) struct Sums<T = usize> {
            $($(#[$doc])* pub $field: T,)*
        }

        impl Sums {
            pub fn exchange(&mut self, old: Sums<bool>, new: Sums<bool>) {
                $(self.$field = self.$field + usize::from(new.$field) - usize::from(old.$field);)*
            }
        }
    };
}

sums! {
    selected,
    ready,
    rolling,
    waiting,
    failed,
    unreachable,
    /// Counts towards its stage, and is Ready or is not.
    passing,
    lagging,
    /// Connected, and has not finished its preflight.
    inspecting,
    refused,
    rolling_back,
    /// Waits for its risks to volumes to be approved.
    risky,
    /// Holds a permit, or may.
    busy,
    /// Takes up some of its agent's capacity.
    working,
    /// Counts against `maxUnavailable`.
    down,
    /// Has a permit or a failure in the ledger.
    stored,
}

impl From<Sums> for Counts {
    fn from(Sums { selected, ready, rolling, waiting, failed, unreachable, .. }: Sums) -> Self {
        Self { selected, ready, rolling, waiting, failed, unreachable }
    }
}

/// Why a target is in its state. Finding this out allocates nothing.
#[derive(Clone, Copy)]
pub(super) enum Why<'a> {
    Ready,
    Unreachable,
    Failure(&'a Failure),
    Wait(&'a Wait),
    Plain(WaitReason),
    Risks,
    /// It is in the queue, and the first closed gate says more.
    Queued,
}

impl Why<'_> {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Ready => "Ready",
            Self::Unreachable => "Unreachable",
            Self::Failure(failure) => failure.reason.as_str(),
            Self::Wait(wait) => wait.reason.as_str(),
            Self::Plain(reason) => reason.as_str(),
            Self::Risks => WaitReason::Approval.as_str(),
            Self::Queued => WaitReason::Permit.as_str(),
        }
    }
}

impl Target {
    /// What the agent says of the present attempt. What it says of any other is ignored.
    pub fn outcome(&self) -> Option<&Outcome> {
        self.report.as_ref().filter(|it| self.goal.is_some() && it.attempt == self.attempt).map(|it| &it.outcome)
    }

    pub fn availability(&self) -> Option<Availability> {
        self.report.as_ref().map(|report| report.availability)
    }

    pub fn is_degraded(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.hold == Some(Hold::Degraded))
    }

    pub fn has_answered(&self, permit: PermitId) -> bool {
        self.report.as_ref().is_some_and(|report| report.answered >= Some(permit))
    }

    pub fn is_empty(&self) -> bool {
        !self.occupied && self.availability() == Some(Availability::Absent)
    }

    pub fn note(&mut self, transition: Transition) {
        if self.timeline.back().is_none_or(|last| Transition { at: transition.at, ..*last } != transition) {
            self.timeline.drain(..self.timeline.len().saturating_sub(TIMELINE - 1));
            self.timeline.push_back(transition);
        }
    }
}

/// A target with all that surrounds it.
#[derive(Clone, Copy)]
pub(super) struct Situation<'a> {
    pub workload: &'a Workload,
    pub name: &'a ClusterName,
    pub cluster: &'a Cluster,
    pub target: &'a Target,
    /// Its cluster has not reported since a ledger was lost.
    pub suspect: bool,
}

impl<'a> Situation<'a> {
    pub fn permit(self) -> Option<&'a Permit> {
        self.workload.record.permits.get(self.name)
    }

    pub fn is_busy(self) -> bool {
        self.permit().is_some() || self.suspect && !self.workload.record.released.contains(self.name)
    }

    fn is_paused_alone(self) -> bool {
        self.cluster.input.paused || self.workload.record.paused_in.contains(self.name)
    }

    pub fn is_paused(self) -> bool {
        self.is_paused_alone() || self.workload.record.paused
    }

    pub fn is_on_newest(self) -> bool {
        self.target.attempt.revision == self.workload.revision()
    }

    pub fn is_approved(self) -> bool {
        if self.is_on_newest() {
            return self.workload.record.progress.volumes_approved;
        }
        self.permit().is_some_and(|permit| permit.approved && permit.revision == self.target.attempt.revision)
    }

    /// It has nothing yet, and there is a proven revision to give it.
    pub fn is_newcomer(self) -> bool {
        self.target.is_empty() && !self.workload.is_complete() && self.workload.last_completed().is_some()
    }

    /// The newest revision, unless that is not yet for this cluster and it cannot just wait: because it has nothing,
    /// or because it is halfway through a change, under a permit that the earlier stages may need.
    pub fn due_revision(self) -> Revision {
        let Self { workload, target, .. } = self;
        let admitted = workload.is_reached(target.stage) && workload.is_approved(target.stage);
        let older = match self.permit() {
            Some(permit) if permit.fallback => Some(permit.revision).filter(|_| !admitted || workload.is_halted()),
            Some(permit) => {
                Some(permit.revision).filter(|_| !(admitted || target.is_degraded() || workload.is_rollback()))
            }
            None => workload.last_completed().filter(|_| self.is_newcomer() && (!admitted || workload.is_halted())),
        };
        older.filter(|revision| workload.revisions.contains_key(revision)).unwrap_or(workload.revision())
    }

    pub fn state(self) -> (TargetState, Why<'a>) {
        let Self { workload, target, .. } = self;
        let stored = workload.record.progress.failures.get(self.name);
        let active = if self.permit().is_some() { TargetState::Rolling } else { TargetState::Waiting };
        let why = match (target.obstacle.as_deref(), target.outcome(), stored) {
            (Some(Obstacle::Refused(failure)), _, _)
            | (None, Some(Outcome::Failed(failure, _)), _)
            | (_, _, Some(failure)) => return (TargetState::Failed, Why::Failure(failure)),
            _ if !self.cluster.is_synced() => return (TargetState::Unreachable, Why::Unreachable),
            (Some(Obstacle::Waiting(wait)), _, None) => Why::Wait(wait),
            (None, None, None) => Why::Plain(WaitReason::Preflight),
            _ if self.permit().is_some_and(|it| !target.has_answered(it.id)) => Why::Plain(WaitReason::Progressing),
            _ if target.asks && !target.risks.is_empty() && !self.is_approved() => Why::Risks,
            _ if target.asks && self.is_paused() => Why::Plain(WaitReason::Paused),
            _ if target.asks => Why::Queued,
            (None, Some(Outcome::Waiting(wait)), None) => Why::Wait(wait),
            (None, Some(Outcome::Done), None) => match target.availability() {
                _ if self.permit().is_some() || !self.is_on_newest() => Why::Plain(WaitReason::Progressing),
                Some(Availability::Unavailable) => Why::Plain(WaitReason::PeerUnready),
                Some(Availability::Unknown) | None => Why::Plain(WaitReason::Unobserved),
                Some(Availability::Available | Availability::Absent) => return (TargetState::Ready, Why::Ready),
            },
        };
        (active, why)
    }

    pub fn share(self) -> Sums<bool> {
        let Self { workload, target, cluster, .. } = self;
        let (state, why) = self.state();
        let progress = &workload.record.progress;
        let stored_failure = progress.failures.contains_key(self.name);
        let aftermath = match target.outcome() {
            Some(Outcome::Failed(_, aftermath)) => Some(*aftermath),
            Some(Outcome::Done | Outcome::Waiting(_)) | None => None,
        };
        let waits_for = |reason| matches!(target.outcome(), Some(Outcome::Waiting(wait)) if wait.reason == reason);
        let ignored = aftermath == Some(Aftermath::Ignored);
        let excused = progress.excused.contains(self.name);
        let counts = target.selected && !(self.is_paused_alone() || excused || ignored);
        // A newcomer's answer must not decide which revision it is asked about.
        let votes = counts && self.is_on_newest() && !self.is_newcomer();
        let refused = match target.obstacle.as_deref() {
            Some(obstacle) => counts && matches!(obstacle, Obstacle::Refused(_)),
            None => votes && aftermath == Some(Aftermath::Untouched),
        };
        let inspects_again = self.permit().is_none()
            && target.availability() != Some(Availability::Unknown)
            && (waits_for(WaitReason::Unobserved) || waits_for(WaitReason::Progressing));
        let unanswered =
            target.outcome().is_none() || waits_for(WaitReason::Preflight) || inspects_again || !cluster.is_synced();

        let unwell = match target.availability().filter(|_| cluster.is_synced()) {
            Some(Availability::Absent | Availability::Available) => false,
            Some(Availability::Unavailable | Availability::Unknown) => !ignored,
            None => cluster.input.joined && (!cluster.is_synced() || target.goal.is_some()),
        };
        let ours = target.selected || workload.life == Life::Live && workload.wanted.is_none();
        let is = |wanted| target.selected && state == wanted;
        Sums {
            selected: target.selected,
            ready: is(TargetState::Ready),
            rolling: is(TargetState::Rolling),
            waiting: is(TargetState::Waiting),
            failed: is(TargetState::Failed),
            unreachable: is(TargetState::Unreachable),
            passing: counts && state == TargetState::Ready,
            lagging: counts && state != TargetState::Ready,
            inspecting: votes && cluster.link.is_some() && target.obstacle.is_none() && unanswered,
            refused: refused && !stored_failure,
            rolling_back: !excused && !stored_failure && self.is_on_newest() && waits_for(WaitReason::RollingBack),
            risky: matches!(why, Why::Risks),
            busy: self.is_busy(),
            working: self.permit().is_some() && !target.is_degraded(),
            down: self.is_busy() || ours && unwell,
            stored: self.permit().is_some() || stored_failure,
        }
    }
}
