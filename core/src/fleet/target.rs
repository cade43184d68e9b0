//! One workload in one cluster: what it is told, what it has said, and what that adds to the running totals.

use std::{collections::VecDeque, sync::Arc};

use jiff::Timestamp;

use super::{
    Cluster, Obstacle,
    approvals::Risks,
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
    pub risks: Option<Box<Risks>>,
    /// It runs a revision that this hub did not make, and not what the hub asks for.
    pub diverged: bool,
    /// The bundle of such a revision, if that was seen to be what the hub asked for.
    pub matched: Option<Digest>,
    /// The last permit that its agent was seen to take, while it has one.
    pub taken: Option<PermitId>,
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
    pub contribution: Totals<bool>,
    pub timeline: VecDeque<Transition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transition {
    pub at: Timestamp,
    pub revision: Revision,
    pub state: TargetState,
    pub reason: &'static str,
}

macro_rules! totals {
    ($($(#[$doc:meta])* $field:ident,)*) => {
        /// Counts of targets. One target's share has only ones and zeros.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub(super) struct Totals<T = usize> {
            $($(#[$doc])* pub $field: T,)*
        }

        impl Totals {
            pub fn exchange(&mut self, old: Totals<bool>, new: Totals<bool>) {
                $(self.$field = self.$field + usize::from(new.$field) - usize::from(old.$field);)*
            }
        }
    };
}

totals! {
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
    /// The hub and the agent cannot account between them for what runs there, so the workload starts nothing.
    unaccounted,
    /// Holds a permit, or may.
    busy,
    /// Takes up some of its agent's capacity.
    working,
    /// Counts against `maxUnavailable`.
    down,
    /// Has a permit or a failure in the ledger.
    stored,
}

impl From<Totals> for Counts {
    fn from(Totals { selected, ready, rolling, waiting, failed, unreachable, .. }: Totals) -> Self {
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
    Diverged,
    JournalLost,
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
            Self::Diverged => WaitReason::Diverged.as_str(),
            Self::JournalLost => WaitReason::JournalLost.as_str(),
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
        self.report.as_ref().is_some_and(|report| matches!(report.hold, Some(Hold::Degraded | Hold::JournalLost)))
    }

    pub fn has_lost_journal(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.hold == Some(Hold::JournalLost))
    }

    /// Why its agent cannot read its journal.
    pub fn damage(&self) -> Option<&Wait> {
        match &self.report.as_ref()?.outcome {
            Outcome::Waiting(wait) if wait.reason == WaitReason::JournalLost => Some(wait),
            Outcome::Waiting(_) | Outcome::Done | Outcome::Failed(..) => None,
        }
    }

    /// Whether its agent has inspected the present attempt, and would write nothing.
    pub fn needs_no_change(&self) -> bool {
        let findings = self.report.as_ref().and_then(|report| report.findings.as_ref());
        self.outcome().is_some() && findings.is_some_and(|findings| findings.first_change().is_none())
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
    pub unverified: bool,
}

impl<'a> Situation<'a> {
    pub fn permit(self) -> Option<&'a Permit> {
        self.workload.record.permits.get(self.name)
    }

    pub fn is_busy(self) -> bool {
        self.permit().is_some()
            || self.unverified && !self.workload.record.released.contains(self.name)
            || self.target.selected && self.target.damage().is_some() && !self.is_excused()
    }

    fn is_excused(self) -> bool {
        self.workload.record.progress.excused.contains(self.name)
    }

    /// Its agent lost its journal in the middle of this revision, which may have been failing. It goes on once its pods
    /// are all Ready on it, or someone says so.
    fn awaits_retry(self) -> bool {
        let target = self.target;
        target.has_lost_journal()
            && matches!(target.goal, Some(Goal::Run(_)))
            && self.permit().is_some_and(|permit| permit.revision == target.attempt.revision && !permit.resumed)
            && !(target.needs_no_change() && target.availability() == Some(Availability::Available))
    }

    pub fn is_expedited(self) -> bool {
        self.workload.record.progress.expedited_in.contains(self.name)
    }

    /// Whether the newest revision is for it to take.
    pub fn is_admitted(self) -> bool {
        let Self { workload, target, .. } = self;
        self.is_expedited() || workload.is_reached(target.stage) && workload.is_approved(target.stage)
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

    fn has_unapproved_risks(self) -> bool {
        self.target.risks.as_ref().is_some_and(|risks| {
            self.workload.record.progress.approved_risks.get(self.name) != Some(&risks.digest)
                && self.permit().is_none_or(|permit| permit.unspent != Some(risks.digest))
        })
    }

    /// It has nothing yet, and there is a proven revision to give it.
    pub fn is_newcomer(self) -> bool {
        self.target.is_empty() && !self.workload.is_complete() && self.workload.last_completed().is_some()
    }

    /// The newest revision, unless that is not yet for this cluster and it cannot just wait: because it has nothing,
    /// or because it is halfway through a change, under a permit that the earlier stages may need.
    pub fn due_revision(self) -> Revision {
        let Self { workload, target, .. } = self;
        let admitted = self.is_admitted();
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
            (None, _, _) if target.diverged && self.cluster.is_synced() => Why::Diverged,
            (Some(Obstacle::Refused(failure)), _, _)
            | (None, Some(Outcome::Failed(failure, _)), _)
            | (_, _, Some(failure)) => return (TargetState::Failed, Why::Failure(failure)),
            _ if !self.cluster.is_synced() => return (TargetState::Unreachable, Why::Unreachable),
            (Some(Obstacle::Waiting(wait)), _, None) => Why::Wait(wait),
            (None, None, None) => Why::Plain(WaitReason::Preflight),
            (None, Some(Outcome::Waiting(wait)), None) if target.damage().is_some() => Why::Wait(wait),
            _ if self.awaits_retry() => Why::JournalLost,
            _ if self.permit().is_some_and(|it| !target.has_answered(it.id)) => Why::Plain(WaitReason::Progressing),
            _ if target.asks && self.has_unapproved_risks() => Why::Risks,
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

    pub fn contribution(self) -> Totals<bool> {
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
        let excused = self.is_excused();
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
        Totals {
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
            unaccounted: target.selected
                && !excused
                && (target.diverged || target.damage().is_some() || self.awaits_retry()),
            busy: self.is_busy(),
            working: self.permit().is_some()
                && target.report.as_ref().is_none_or(|report| matches!(report.hold, None | Some(Hold::Changing))),
            down: self.is_busy() || ours && unwell,
            stored: self.permit().is_some() || stored_failure,
        }
    }
}
