//! From an assignment to a permit: inspecting, asking, and taking or declining what the hub grants.

use std::sync::Arc;

use ballast_core::{
    findings::{Findings, Purpose},
    link::Assignment,
    member::{
        journal::{self, Journal},
        permit::{self, Need},
        snag::Snag,
    },
    outcome::{Aftermath, Outcome, WaitReason},
};
use ballast_telemetry::trace;
use jiff::{SignedDuration, Timestamp};
use tracing::{Instrument, Span};

use super::{
    Target,
    pacing::{Pacing, as_wait},
};
use crate::inspect::{Aim, Inspection, Request, inspect};

/// A burst of changes, the agent's own included, is inspected once.
const QUIET: SignedDuration = SignedDuration::from_secs(1);
/// Findings older than this are not acted on: webhooks and quotas change, and no watch shows it.
const SHELF_LIFE: SignedDuration = SignedDuration::from_secs(30);
/// Drift that is back this often within the window is another manager's doing, and is left for the rest of it.
const REPAIRS: usize = 3;
const REPAIR_WINDOW: SignedDuration = SignedDuration::from_mins(10);

pub struct Preflight {
    assignment: Arc<Assignment>,
    verdict: Verdict,
    made: Timestamp,
    /// When to inspect again.
    due: Option<Timestamp>,
    pacing: Pacing,
}

enum Verdict {
    Converged,
    Asking(Box<Inspection>),
    Stopped(Snag),
}

impl Preflight {
    /// For a change that has just settled.
    pub fn converged(assignment: Arc<Assignment>) -> Self {
        let made = Timestamp::now();
        Self { assignment, verdict: Verdict::Converged, made, due: Some(made + QUIET), pacing: Pacing::default() }
    }

    pub fn findings(&self) -> Option<Arc<Findings>> {
        match &self.verdict {
            Verdict::Asking(inspection) => Some(inspection.findings.clone()),
            Verdict::Converged | Verdict::Stopped(_) => None,
        }
    }

    /// None where it is for the pods to say.
    pub fn outcome(&self) -> Option<Outcome> {
        match &self.verdict {
            Verdict::Converged => None,
            Verdict::Asking(_) => Some(Outcome::Waiting(WaitReason::Permit.because("preflight has passed"))),
            Verdict::Stopped(Snag::Fail(refusal)) => Some(Outcome::Failed(refusal.clone(), Aftermath::Untouched)),
            Verdict::Stopped(snag) => Some(Outcome::Waiting(as_wait(snag))),
        }
    }

    fn is_for(&self, assignment: &Assignment) -> bool {
        let own = &self.assignment;
        (&own.attempt, &own.goal, &own.policy) == (&assignment.attempt, &assignment.goal, &assignment.policy)
    }
}

impl Target {
    /// Gives the time at which to inspect again.
    pub(super) async fn prepare(&mut self, assignment: &Arc<Assignment>) -> Option<Timestamp> {
        let (moved, now) = (self.bell.take_moved(), Timestamp::now());
        let journal = &self.journal.value;
        if journal.change.as_ref().is_some_and(|change| change.attempt == assignment.attempt) {
            self.preflight = None;
            return None;
        }
        // A set that is half recreated, or a pod that is draining, is seen through first.
        if !journal.recreations.is_empty() || !journal.drains.is_empty() {
            let wait = WaitReason::Progressing.because("the last revision's step in hand is being finished");
            let verdict = Verdict::Stopped(wait.until_change());
            self.preflight = Some(Preflight { verdict, due: Some(now), ..Preflight::converged(assignment.clone()) });
            return Some(now + QUIET);
        }

        let offered = permit::unanswered(assignment, self.answered).is_some();
        let mut preflight = self.preflight.take().filter(|preflight| preflight.is_for(assignment));
        if let Some(preflight) = &mut preflight
            && (moved || self.has_outgrown(preflight))
        {
            preflight.due = preflight.due.into_iter().chain([now + QUIET]).min();
        }
        let mut preflight = match preflight {
            Some(it)
                if it.due.is_none_or(|due| now < due)
                    && !(offered && (it.due.is_some() || now > it.made + SHELF_LIFE)) =>
            {
                it
            }
            outdated => self.inspect(assignment, outdated.map(|it| it.pacing).unwrap_or_default()).await,
        };
        if offered {
            preflight = self.answer(assignment, preflight).await?;
        }
        self.preflight.insert(preflight).due
    }

    /// Whether pods have come up or gone down since, which changes the order of the steps.
    fn has_outgrown(&self, preflight: &Preflight) -> bool {
        let Verdict::Asking(inspection) = &preflight.verdict else { return false };
        inspection.findings.sets.iter().any(|set| {
            self.agent
                .cache
                .running(&self.workload, &set.name)
                .is_some_and(|running| running.is_available() == set.unready)
        })
    }

    async fn inspect(&mut self, assignment: &Arc<Assignment>, mut pacing: Pacing) -> Preflight {
        let made = Timestamp::now();
        // Looking for drift is no part of the rollout that made the revision, and is not traced.
        let settled = self
            .journal
            .value
            .last_good
            .as_ref()
            .is_some_and(|good| good.attempt.as_ref() == Some(&assignment.attempt));
        let first = pacing.is_fresh() && !settled;
        let span = if first {
            tracing::debug_span!(parent: None, "preflight", workload = %self.workload)
        } else {
            Span::none()
        };
        trace::set_parent(&span, &assignment.traceparent);
        let verdict = self.judge(assignment).instrument(span.clone()).await.unwrap_or_else(Verdict::Stopped);
        let due = match &verdict {
            // No watch shows the pods of a set that is not Ballast's yet, and the hub counts it as unavailable.
            Verdict::Asking(inspection) if inspection.findings.sets.iter().any(|set| set.adopt && set.unready) => {
                pacing.after(&WaitReason::PeerUnready.because("a pod is not Ready").with_backoff())
            }
            Verdict::Converged | Verdict::Asking(_) => {
                pacing.reset();
                None
            }
            Verdict::Stopped(snag) => pacing.after(snag),
        };
        if let Verdict::Stopped(Snag::Fail(refusal)) = &verdict {
            trace::fail(&span, refusal.reason.as_str(), &refusal.to_string());
        }
        Preflight { assignment: assignment.clone(), verdict, made, due, pacing }
    }

    async fn judge(&mut self, assignment: &Assignment) -> Result<Verdict, Snag> {
        let aim = Aim::of(&assignment.goal);
        let request =
            Request { journal: &self.journal.value, attempt: &assignment.attempt, aim, policy: &assignment.policy };
        let mut inspection = inspect(&self.agent, request).await?;
        self.notes.clone_from(&inspection.notes);
        inspection.differences = Vec::new();
        let purpose = inspection.findings.purpose;
        match permit::need(&self.journal.value, assignment, &inspection.bundle, &inspection.findings) {
            Need::Nothing if purpose == Purpose::Removal => {
                self.agent.store.remove(&mut self.journal, Journal::new(self.workload.clone())).await?;
                Ok(Verdict::Converged)
            }
            Need::Nothing => {
                let settle = |journal: &mut Journal| journal.settle(assignment.attempt.clone(), inspection.bundle);
                self.agent.store.edit(&mut self.journal, settle).await?;
                Ok(Verdict::Converged)
            }
            Need::Wait(wait) => Err(wait.until_change()),
            Need::Permit => {
                let now = Timestamp::now();
                self.repairs.retain(|repair| now < *repair + REPAIR_WINDOW);
                match inspection.findings.first_change() {
                    Some(object) if purpose == Purpose::Repair && self.repairs.len() >= REPAIRS => {
                        let rival = inspection.rivals.get(&object).map_or("another manager", String::as_str);
                        let wait = WaitReason::Contested.because(format!("{rival} keeps changing it back")).on(object);
                        Err(wait.until(self.repairs[0] + REPAIR_WINDOW))
                    }
                    Some(_) | None => Ok(Verdict::Asking(inspection.into())),
                }
            }
        }
    }

    /// Takes the permit if its plan still fits, by journalling the intent. Gives the preflight back otherwise.
    async fn answer(&mut self, assignment: &Assignment, mut preflight: Preflight) -> Option<Preflight> {
        let Verdict::Asking(inspection) = &mut preflight.verdict else { return Some(preflight) };
        let Some(plan) = permit::accept(assignment, &inspection.findings) else { return Some(preflight) };
        self.slot = self.slot.take().or_else(|| self.agent.slots.clone().try_acquire_owned().ok());
        if self.slot.is_none() && self.journal.value.hold().is_none() {
            return Some(preflight);
        }

        let start = self.start(journal::set_names(&inspection.bundle));
        let (began, mut next) = (start.now, self.journal.value.clone());
        next.begin(assignment, inspection.bundle.clone(), &inspection.findings, &inspection.found, start);
        if let Err(snag) = self.agent.store.save(&mut self.journal, next).await {
            preflight.due = preflight.pacing.after(&snag);
            return Some(Preflight { verdict: Verdict::Stopped(snag), ..preflight });
        }
        tracing::info!(workload = %self.workload, revision = assignment.attempt.revision.0, purpose = ?inspection.findings.purpose, "began a change");
        self.repairs.extend((inspection.findings.purpose == Purpose::Repair).then_some(began));
        self.begin(plan, std::mem::take(inspection));
        None
    }
}
