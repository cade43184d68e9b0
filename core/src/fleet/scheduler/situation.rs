//! A target with all that surrounds it: which revision is due there, how it stands, and why.

use super::{Cluster, Gate, Life, Totals, Workload, gates::LineKey, target::Target};
use crate::{
    fleet::{Obstacle, ledger::Permit},
    id::{ClusterName, Revision},
    link::{Availability, Goal, Hold},
    outcome::{Aftermath, Failure, Outcome, Wait, WaitReason},
    spec::TargetState,
};

/// Why a target is in its state. Finding this out allocates nothing.
#[derive(Clone, Copy)]
pub enum Why<'a> {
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

#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub workload: Workload<'a>,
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

    /// Its permit was never granted. It is taken to hold one since its journal was lost while a pod was down or stale.
    pub fn is_presumed_busy(self) -> bool {
        self.permit().is_some_and(|permit| permit.reported) && self.target.has_lost_journal()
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
            && self.permit().is_some_and(|permit| permit.is_for(target.attempt.revision) && !permit.resumed)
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

    fn has_unanswered_permit(self) -> bool {
        self.permit().is_some_and(|permit| self.target.report.as_ref().is_none_or(|it| !permit.is_answered_by(it)))
    }

    /// The line in which it waits for these gates. An urgent one undoes a revision that it runs, or tries again.
    pub fn line(self, gates: Vec<Gate>) -> LineKey {
        let Self { workload, target, .. } = self;
        let undone = Revision(workload.revision().0.saturating_sub(1));
        let undoes = workload.is_rollback() && target.report.as_ref().is_some_and(|it| it.last_good == Some(undone));
        let urgent = undoes || workload.record.progress.retries.contains_key(self.name);
        LineKey { workload: workload.id, urgent, gates }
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
            Some(permit) if permit.fallback => permit.revision.filter(|_| !admitted || workload.is_halted()),
            Some(permit) => permit.revision.filter(|_| !(admitted || target.is_degraded() || workload.is_rollback())),
            None => workload.last_completed().filter(|_| self.is_newcomer() && (!admitted || workload.is_halted())),
        };
        older.filter(|revision| workload.history.get(*revision).is_some()).unwrap_or(workload.revision())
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
            _ if self.has_unanswered_permit() => Why::Plain(WaitReason::Progressing),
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
        // A cluster that began with nothing is given an older revision while the rollout is halted. If anything about
        // the newest could halt the rollout there, it would swing between the two, and no decision would ever end.
        let falls_back = self.is_newcomer() || self.permit().is_some_and(|permit| permit.fallback);
        let votes = counts && self.is_on_newest() && !falls_back;
        let refused = match target.obstacle.as_deref() {
            Some(obstacle) => counts && !falls_back && matches!(obstacle, Obstacle::Refused(_)),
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
        let ours = target.selected || workload.life == Life::Live && workload.history.wanted().is_none();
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
            rolling_back: !excused
                && !stored_failure
                && !falls_back
                && self.is_on_newest()
                && waits_for(WaitReason::RollingBack),
            risky: matches!(why, Why::Risks),
            unaccounted: target.selected
                && !excused
                && (target.diverged || target.damage().is_some() || self.awaits_retry()),
            busy: self.is_busy(),
            presumed: self.is_presumed_busy(),
            working: self.permit().is_some()
                && target.report.as_ref().is_none_or(|report| matches!(report.hold, None | Some(Hold::Changing))),
            down: self.is_busy() || ours && unwell,
            stored: self.permit().is_some() || stored_failure,
        }
    }
}
