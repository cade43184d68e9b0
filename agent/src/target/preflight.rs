//! From an assignment to a permit: inspecting, asking, and taking or declining what the hub grants.

use std::sync::Arc;

use ballast_core::{
    findings::Purpose,
    link::Assignment,
    member::{
        interruption::Interruption,
        journal::{self, Journal},
        permit::{self, Need},
        preflight::{self, QUIET, Verdict},
    },
    outcome::WaitReason,
};
use ballast_telemetry::trace;
use jiff::{SignedDuration, Timestamp};
use tracing::{Instrument, Span};

use super::Target;
use crate::inspect::{Inspection, Request, inspect};

/// Drift that is back this often within the window is another manager's doing, and is left for the rest of it.
const REPAIRS: usize = 3;
const REPAIR_WINDOW: SignedDuration = SignedDuration::from_mins(10);

pub type Preflight = preflight::Preflight<Inspection>;

impl Target {
    /// Gives the time at which to inspect again.
    pub(super) async fn prepare(&mut self, assignment: &Arc<Assignment>) -> Option<Timestamp> {
        let (changed, now) = (self.notifier.take_changed(), Timestamp::now());
        if self.journal.value.change_for(&assignment.attempt).is_some() {
            self.preflight = None;
            return None;
        }
        if let Some(preflight) = Preflight::put_off(&self.journal.value, assignment, now) {
            self.preflight = Some(preflight);
            self.inspecting.reset();
            return Some(now + QUIET);
        }

        let offered = permit::unanswered(assignment, self.answered).is_some();
        let mut preflight = self.preflight.take().filter(|preflight| preflight.is_for(assignment));
        match &mut preflight {
            Some(preflight) => preflight.notice(changed, |set| self.agent.cache.running(&self.workload, set), now),
            None => self.inspecting.reset(),
        }
        let mut preflight = match preflight.filter(|preflight| preflight.holds(offered, now)) {
            Some(preflight) => preflight,
            None => self.inspect(assignment).await,
        };
        if offered {
            preflight = self.answer(assignment, preflight).await?;
        }
        self.preflight.insert(preflight).due
    }

    async fn inspect(&mut self, assignment: &Arc<Assignment>) -> Preflight {
        let made = Timestamp::now();
        // Looking for drift is no part of the rollout that made the revision, and is not traced.
        let first = self.inspecting.is_fresh() && self.journal.value.settled(&assignment.attempt).is_none();
        let span = if first {
            tracing::debug_span!(parent: None, "preflight", workload = %self.workload)
        } else {
            Span::none()
        };
        trace::set_parent(&span, &assignment.traceparent);
        let verdict = self.judge(assignment).instrument(span.clone()).await.unwrap_or_else(Verdict::Stopped);
        if let Verdict::Stopped(Interruption::Fail(refusal)) = &verdict {
            trace::fail(&span, refusal.reason.as_str(), &refusal.to_string());
        }
        let preflight =
            Preflight::new(assignment.clone(), verdict, made, |interruption| self.inspecting.after(interruption));
        if preflight.due.is_none() && !matches!(preflight.verdict, Verdict::Stopped(_)) {
            self.inspecting.reset();
        }
        preflight
    }

    async fn judge(&mut self, assignment: &Assignment) -> Result<Verdict<Inspection>, Interruption> {
        let mut inspection = inspect(&self.agent, Request::of(assignment, &self.journal.value)).await?;
        self.notes.clone_from(&inspection.notes);
        inspection.differences = Vec::new();
        let purpose = inspection.findings.purpose;
        match permit::need(&self.journal.value, assignment, &inspection.bundle, &inspection.findings) {
            Need::Nothing if purpose == Purpose::Removal => {
                self.remove_journal().await?;
                Ok(Verdict::Converged)
            }
            Need::Nothing => {
                let settle = |journal: &mut Journal| journal.confirm(assignment, inspection.bundle);
                self.agent.store.edit(&mut self.journal, settle).await?;
                inspection.outage.map_or(Ok(Verdict::Converged), |wait| Err(wait.until_change()))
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
                    Some(_) | None => Ok(Verdict::Asking(inspection.findings.clone(), inspection.into())),
                }
            }
        }
    }

    /// Takes the permit if its plan still fits, by journalling the intent. Gives the preflight back otherwise.
    async fn answer(&mut self, assignment: &Assignment, mut preflight: Preflight) -> Option<Preflight> {
        let Verdict::Asking(findings, inspection) = &mut preflight.verdict else { return Some(preflight) };
        if let Some(wait) = permit::unsupported(assignment) {
            preflight.verdict = Verdict::Stopped(wait.until_change());
            return Some(preflight);
        }
        let Some(plan) = permit::accept(assignment, findings, &inspection.at_risk) else { return Some(preflight) };
        if !self.slot.take(&self.agent.slots) && self.journal.value.hold().is_none() {
            return Some(preflight);
        }

        let start = self.start(journal::set_names(&inspection.bundle));
        let (began, mut next) = (start.now, self.journal.value.clone());
        next.last_good_lost |= self.journal_lost;
        next.begin(assignment, inspection.bundle.clone(), &inspection.findings, &inspection.found, start);
        next.note_configuration(inspection.bodies.values());
        next.approve(inspection.at_risk.clone());
        if let Err(interruption) = self.agent.store.save(&mut self.journal, next).await {
            preflight.due = self.inspecting.after(&interruption);
            preflight.verdict = Verdict::Stopped(interruption);
            return Some(preflight);
        }
        tracing::info!(workload = %self.workload, revision = assignment.attempt.revision.0, purpose = ?inspection.findings.purpose, "began a change");
        if inspection.findings.purpose == Purpose::Repair {
            self.repairs.push(began);
        }
        self.journal_lost = false;
        self.begin(plan, std::mem::take(inspection));
        None
    }
}
