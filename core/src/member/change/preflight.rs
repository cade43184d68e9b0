//! What the last inspection of an assignment came to, and when it must be made again.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use crate::{
    findings::Findings,
    link::Assignment,
    member::{interruption::Interruption, journal::Journal, view::SetWithPods},
    outcome::{Aftermath, Outcome, WaitReason},
};

/// A burst of changes, the agent's own included, is inspected once.
pub const QUIET: SignedDuration = SignedDuration::from_secs(1);
/// Findings older than this are not acted on: webhooks and quotas change, and no watch shows it.
const SHELF_LIFE: SignedDuration = SignedDuration::from_secs(30);

/// `I` is whatever else the agent keeps of an inspection, to carry out its plan with.
pub struct Preflight<I> {
    assignment: Arc<Assignment>,
    pub verdict: Verdict<I>,
    made: Timestamp,
    /// When to inspect again.
    pub due: Option<Timestamp>,
}

pub enum Verdict<I> {
    Converged,
    Asking(Arc<Findings>, Box<I>),
    Stopped(Interruption),
}

impl<I> Preflight<I> {
    /// `pace` says when to look again at what only another inspection can show the end of.
    pub fn new(
        assignment: Arc<Assignment>,
        mut verdict: Verdict<I>,
        made: Timestamp,
        pace: impl FnOnce(&Interruption) -> Option<Timestamp>,
    ) -> Self {
        if let Verdict::Asking(findings, _) = &mut verdict {
            Arc::make_mut(findings).set_basis();
        }
        let due = match &verdict {
            // No watch shows a set that is not Ballast's yet, and the hub must know whether it is available.
            Verdict::Asking(findings, _) if findings.sets.iter().any(|set| set.adopt && set.unready) => {
                pace(&WaitReason::PeerUnready.because("a pod is not Ready").with_backoff())
            }
            Verdict::Asking(findings, _) if findings.sets.iter().any(|set| set.adopt) => Some(made + SHELF_LIFE),
            Verdict::Converged | Verdict::Asking(..) => None,
            Verdict::Stopped(interruption) => pace(interruption),
        };
        Self { assignment, verdict, made, due }
    }

    /// For a change that has just ended, if it reached what the hub asks for now.
    pub fn after_change(journal: &Journal, assignment: &Arc<Assignment>, now: Timestamp) -> Option<Self> {
        journal.settled(&assignment.attempt)?;
        Some(Self { assignment: assignment.clone(), verdict: Verdict::Converged, made: now, due: Some(now + QUIET) })
    }

    /// A set that is half recreated, or a pod that is draining, is seen through before anything is inspected.
    pub fn put_off(journal: &Journal, assignment: &Arc<Assignment>, now: Timestamp) -> Option<Self> {
        (!journal.recreations.is_empty() || !journal.drains.is_empty()).then(|| {
            let wait = WaitReason::Progressing.because("the last revision's step in hand is being finished");
            Self::new(assignment.clone(), Verdict::Stopped(wait.until_change()), now, |_| Some(now))
        })
    }

    pub fn is_for(&self, assignment: &Assignment) -> bool {
        let own = &self.assignment;
        (&own.attempt, &own.goal, &own.policy) == (&assignment.attempt, &assignment.goal, &assignment.policy)
    }

    /// Brings the next inspection forward if an object has `changed`; or if pods have come up or gone down, which changes
    /// the order of the steps.
    pub fn notice(&mut self, changed: bool, running: impl Fn(&str) -> Option<SetWithPods>, now: Timestamp) {
        let mut sets = self.findings().into_iter().flat_map(|findings| &findings.sets);
        if changed || sets.any(|set| running(&set.name).is_some_and(|running| running.is_available() == set.unready)) {
            self.due = self.due.into_iter().chain([now + QUIET]).min();
        }
    }

    /// Whether it still stands. When a permit is `offered`, any doubt counts.
    pub fn holds(&self, offered: bool, now: Timestamp) -> bool {
        match self.due {
            Some(due) => !offered && now < due,
            None => !offered || (now <= self.made + SHELF_LIFE && !self.adds_volume()),
        }
    }

    /// That needs every pod Ready, and the change in hand may have stopped one since.
    fn adds_volume(&self) -> bool {
        self.findings().is_some_and(|findings| findings.sets.iter().any(|set| set.pods_lack_volumes))
    }

    pub fn findings(&self) -> Option<&Arc<Findings>> {
        match &self.verdict {
            Verdict::Asking(findings, _) => Some(findings),
            Verdict::Converged | Verdict::Stopped(_) => None,
        }
    }

    /// None where it is for the pods to say.
    pub fn outcome(&self) -> Option<Outcome> {
        match &self.verdict {
            Verdict::Converged => None,
            Verdict::Asking(..) => Some(Outcome::Waiting(WaitReason::Permit.because("preflight has passed"))),
            Verdict::Stopped(Interruption::Fail(refusal)) => {
                Some(Outcome::Failed(refusal.clone(), Aftermath::Untouched))
            }
            Verdict::Stopped(interruption) => Some(Outcome::Waiting(interruption.as_wait())),
        }
    }
}
