//! How a target stands, as the hub is told.

use crate::{
    id::{Attempt, PermitId},
    link::{Assignment, Availability, Goal, Hold, Report, Withheld, agent_lacks},
    member::{
        health,
        journal::{self, Change, Journal, State},
        preflight::Preflight,
        view::SetWithPods,
    },
    outcome::{Outcome, Wait, WaitReason},
};

/// Gives the workload's set of this name, as the watches show it.
pub type Sight<'a> = &'a dyn Fn(&str) -> Option<SetWithPods>;

pub struct Reporter<'a, I> {
    pub journal: &'a Journal,
    pub assignment: Option<&'a Assignment>,
    pub answered: Option<PermitId>,
    /// Its journal was lost, perhaps in mid-change.
    pub journal_lost: bool,
    /// It has none of the agent's slots.
    pub parked: bool,
    pub preflight: Option<&'a Preflight<I>>,
    /// What the change in hand last waited for.
    pub wait: Option<&'a Wait>,
    /// What keeps the target from tidying up, or from leaving.
    pub obstacle: Option<&'a Wait>,
    /// None while the agent cannot watch its cluster.
    pub sight: Option<Sight<'a>>,
    pub notes: &'a [String],
}

impl<I> Reporter<'_, I> {
    pub fn report(&self) -> Report {
        let journal = self.journal;
        let last_good = journal.last_good.as_ref().and_then(|good| good.attempt.as_ref());
        let assigned = self.assignment.map(|assignment| &assignment.attempt);
        let begun = journal.change.as_ref().map(|change| &change.attempt);
        let attempt = assigned.or(begun).or(last_good).cloned().unwrap_or_default();
        let outcome = self.outcome(&attempt);
        let asking = matches!(&outcome, Outcome::Waiting(wait) if wait.reason == WaitReason::Permit);
        Report {
            workload: journal.workload.clone(),
            findings: self.preflight.filter(|_| asking).and_then(Preflight::findings).cloned(),
            attempt,
            outcome,
            answered: self.answered,
            hold: match journal.hold() {
                Some(Hold::Changing) if self.parked => Some(Hold::Parked),
                None if self.journal_lost => Some(Hold::JournalLost),
                hold => hold,
            },
            last_good: last_good.map(|attempt| attempt.revision),
            deployed: journal.deployed().map(Box::new),
            availability: self.availability(),
            notes: self.notes.into(),
        }
    }

    fn outcome(&self, attempt: &Attempt) -> Outcome {
        let change = self.journal.change_for(attempt);
        if let Some(State::Failed(failure, aftermath)) = change.map(|change| &change.state) {
            return Outcome::Failed(failure.clone(), *aftermath);
        }
        let Some(sight) = self.sight else {
            return unobserved();
        };
        if let Some(wait) = self.obstacle.cloned().or_else(|| change.map(|change| self.wait_in(change))) {
            return Outcome::Waiting(wait);
        }
        let leaving = self.assignment.is_some_and(|it| matches!(it.goal, Goal::Orphan | Goal::Delete));
        match (self.preflight.and_then(Preflight::outcome), self.journal.settled(attempt)) {
            (Some(outcome), _) => outcome,
            (None, Some(good)) => {
                let sets = journal::set_names(&good.bundle).map(|name| (name, sight(name)));
                health::at_rest(sets).map_or(Outcome::Done, Outcome::Waiting)
            }
            (None, None) if leaving && (self.journal.is_blank() || self.journal.left_down.is_some()) => Outcome::Done,
            (None, None) => Outcome::Waiting(WaitReason::Preflight.because("the revision has not been inspected yet")),
        }
    }

    fn wait_in(&self, change: &Change) -> Wait {
        let wait = self.wait.cloned().unwrap_or_else(|| WaitReason::Progressing.because("the change has begun"));
        match &change.state {
            State::RollingBack(cause) => {
                let message = format!("after {}: {} (now {wait})", cause.reason, cause.message);
                WaitReason::RollingBack.because(message).on(&cause.object)
            }
            State::Forward | State::Failed(..) => wait,
        }
    }

    fn availability(&self) -> Availability {
        let unreadable = self.obstacle.is_some_and(|wait| wait.reason == WaitReason::JournalLost);
        let Some(sight) = self.sight.filter(|_| !unreadable) else { return Availability::Unknown };
        let Journal { last_good, change, .. } = self.journal;
        // No watch shows a set that is not Ballast's, or is no longer. It may be running all the same.
        let found = self.preflight.and_then(Preflight::findings).into_iter().flat_map(|it| &it.sets);
        let found = found.filter(|set| set.live.is_some());
        let is_available = |name: &str| match sight(name) {
            Some(running) => running.is_available(),
            None => found.clone().any(|set| set.name == name && set.adopt && !set.unready),
        };
        let unready = match last_good.as_ref().map(|good| &good.bundle).or(change.as_ref().map(|it| &it.bundle)) {
            Some(bundle) => Some(!journal::set_names(bundle).all(is_available)),
            None => found.clone().map(|set| set.unready).max(),
        };
        match unready {
            None if self.journal_lost => Availability::Unknown,
            None => Availability::Absent,
            Some(true) => Availability::Unavailable,
            Some(false) => Availability::Available,
        }
    }
}

/// What is left of a report once the agent has lost sight of its cluster.
pub fn without_sight(report: Report) -> Report {
    let outcome = if matches!(report.outcome, Outcome::Failed(..)) { report.outcome } else { unobserved() };
    Report { outcome, findings: None, availability: Availability::Unknown, ..report }
}

/// Makes a report, of whatever the target has in hand, the answer to an assignment that was withheld.
pub fn answering(withheld: &Withheld, report: Report) -> Report {
    let is_damaged = matches!(&report.outcome, Outcome::Waiting(wait) if wait.reason == WaitReason::JournalLost);
    let stands = is_damaged || (report.attempt == withheld.attempt && report.outcome.holds_others_back());
    let outcome = if stands { report.outcome } else { Outcome::Waiting(agent_lacks(&withheld.needs)) };
    Report { attempt: withheld.attempt.clone(), outcome, findings: None, ..report }
}

fn unobserved() -> Outcome {
    Outcome::Waiting(WaitReason::Unobserved.because("the agent cannot watch its cluster"))
}
