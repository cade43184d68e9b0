//! A target's task: from an assignment to a permit, through the change, to a report.

use std::sync::Arc;

use ballast_core::{
    findings::Purpose,
    id::PermitId,
    link::{Assignment, Goal, Report},
    member::{
        approval::Approval,
        health::{self, after},
        interruption::{Interruption, Recheck},
        journal::{Change, Journal, Start},
        permit::{self, Need},
        preflight::{Preflight, QUIET, Verdict},
        reporter::Reporter,
    },
    outcome::{Aftermath, FailureReason, Outcome, Wait, WaitReason},
    plan::{plan, risks},
};
use jiff::{SignedDuration, Timestamp};

use super::{
    api::Api,
    inspect::{Aim, Inspection, inspect},
    run::{self, Executor, Run},
};
use crate::{bugs::Bug, site::Pause};

pub struct Target {
    api: Api,
    assignment: Option<Arc<Assignment>>,
    journal: Journal,
    answered: Option<PermitId>,
    preflight: Option<Preflight<Inspection>>,
    inspecting: Pacing,
    progress: Progress,
    obstacle: Option<Wait>,
    pacing: Pacing,
}

#[derive(Default)]
struct Progress {
    run: Option<Run>,
    wait: Option<Wait>,
    pacing: Pacing,
    erring_since: Option<Timestamp>,
}

/// Backs off in fewer and longer steps than the agent, or most of a run would go on asking again after a refusal.
#[derive(Default)]
struct Pacing(u32);

impl Pacing {
    fn after(&mut self, interruption: &Interruption, now: Timestamp) -> Option<Timestamp> {
        let (first, longest) = match interruption {
            Interruption::Wait(_, Recheck::OnChange) => return None,
            Interruption::Wait(_, Recheck::At(time)) => return Some(*time),
            Interruption::Fail(_) => (5000, 400_000),
            Interruption::Wait(_, Recheck::Backoff) => (80, 60_000),
            Interruption::Transient(_) | Interruption::Conflict(_) => (80, 2000),
        };
        self.0 = (self.0 * 5).clamp(first, longest);
        Some(now + SignedDuration::from_millis(self.0.into()))
    }
}

impl Target {
    pub fn new(api: Api) -> Self {
        let stored = api.site().journal.clone();
        let journal = stored.unwrap_or_else(|| Journal::new(api.site().workload.clone()));
        let target = Self {
            api,
            assignment: None,
            answered: journal.permit,
            journal,
            preflight: None,
            inspecting: Pacing::default(),
            progress: Progress::default(),
            obstacle: None,
            pacing: Pacing::default(),
        };
        if target.is_saved() {
            target.publish();
        }
        target
    }

    fn is_saved(&self) -> bool {
        self.api.site().journal.is_some()
    }

    pub async fn live(mut self) {
        loop {
            self.api.site().memory.rung = false;
            self.assignment = self.api.site().memory.assignment.clone();
            let mut alarm = None;
            if self.assignment.is_none() && !self.is_saved() {
                self.api.site().memory.report = None;
                self = Self::new(self.api);
            } else {
                alarm = self.work().await;
                self.publish();
            }
            self.api.pause(Pause::Asleep(alarm)).await;
        }
    }

    async fn work(&mut self) -> Option<Timestamp> {
        let leaving = self.assignment.as_ref().is_some_and(|assignment| assignment.goal == Goal::Orphan);
        if leaving {
            (self.progress, self.preflight) = (Progress::default(), None);
        }
        if self.progress.run.is_none() {
            let tidied = self.tidy(leaving).await;
            self.obstacle = tidied.as_ref().err().map(Interruption::as_wait);
            match tidied {
                Ok(()) => self.pacing = Pacing::default(),
                Err(interruption) => return self.pacing.after(&interruption, self.api.now()),
            }
        }
        let mut alarm = None;
        if let Some(assignment) = self.assignment.clone() {
            if !leaving {
                alarm = self.prepare(&assignment).await;
            }
            self.answered = self.answered.max(permit::unanswered(&assignment, self.answered));
        }
        alarm.into_iter().chain(self.drive().await).min()
    }

    async fn tidy(&mut self, leaving: bool) -> Result<(), Interruption> {
        let onward = self.journal.active().is_some_and(|change| !change.paused) && !leaving;
        run::finish_recreation(&self.api, &mut self.journal, onward).await?;
        if leaving && (!self.journal.inventory.is_empty() || self.api.cached().is_some()) {
            run::release(&self.api).await?;
        }
        if leaving || self.journal.is_blank() {
            self.remove_journal().await;
        }
        Ok(())
    }

    async fn edit(&mut self, edit: impl FnOnce(&mut Journal)) {
        let before = self.journal.clone();
        edit(&mut self.journal);
        if self.journal != before || self.api.env.has(Bug::RewriteAtRest) {
            self.api.store(Some(&self.journal)).await;
        }
    }

    async fn remove_journal(&mut self) {
        if self.is_saved() {
            self.api.store(None).await;
        }
        self.journal = Journal::new(self.journal.workload.clone());
    }

    fn start(&self) -> Start {
        Start { now: self.api.now(), pods: self.api.cached_pods().values().map(|pod| pod.uid.clone()).collect() }
    }

    async fn prepare(&mut self, assignment: &Arc<Assignment>) -> Option<Timestamp> {
        let moved = std::mem::take(&mut self.api.site().memory.moved);
        let now = self.api.now();
        if self.journal.change_for(&assignment.attempt).is_some() {
            self.preflight = None;
            return None;
        }
        if let Some(preflight) = Preflight::put_off(&self.journal, assignment, now) {
            self.preflight = Some(preflight);
            return Some(now + QUIET);
        }
        let offered = permit::unanswered(assignment, self.answered).is_some();
        let mut preflight = self.preflight.take().filter(|preflight| preflight.is_for(assignment));
        match &mut preflight {
            Some(preflight) => preflight.notice(moved, |_| self.api.cached(), now),
            None => self.inspecting = Pacing::default(),
        }
        let mut preflight = match preflight.filter(|preflight| preflight.holds(offered, now)) {
            Some(preflight) => preflight,
            None => {
                let verdict = self.judge(assignment).await.unwrap_or_else(Verdict::Stopped);
                Preflight::new(assignment.clone(), verdict, now, |interruption| {
                    self.inspecting.after(interruption, self.api.now())
                })
            }
        };
        if offered
            && let Verdict::Asking(findings, inspection) = &mut preflight.verdict
            && let Some(plan) = permit::accept(
                assignment,
                findings,
                &Approval { risks: risks(findings, &assignment.policy), ..Approval::default() },
            )
        {
            let (start, it) = (self.start(), std::mem::take(&mut **inspection));
            let begin = |journal: &mut Journal| {
                journal.begin(assignment, it.bundle.clone(), &it.findings, &it.found, start);
                journal.approve(Approval { risks: risks(&it.findings, &assignment.policy), ..Approval::default() });
            };
            self.edit(begin).await;
            self.progress = Progress { run: Some(Run::new(plan, it)), ..Progress::default() };
            return None;
        }
        self.preflight.insert(preflight).due
    }

    async fn judge(&mut self, assignment: &Assignment) -> Result<Verdict<Inspection>, Interruption> {
        let aim = if let Goal::Run(bundle) = &assignment.goal { Aim::Run(bundle) } else { Aim::Remove };
        let inspection = inspect(&self.api, &self.journal, &assignment.attempt, aim).await?;
        match permit::need(&self.journal, assignment, &inspection.bundle, &inspection.findings) {
            Need::Nothing if inspection.findings.purpose == Purpose::Removal => self.remove_journal().await,
            Need::Nothing => self.edit(|journal| journal.confirm(assignment, inspection.bundle)).await,
            Need::Wait(wait) => return Err(wait.until_change()),
            Need::Permit => return Ok(Verdict::Asking(inspection.findings.clone(), inspection.into())),
        }
        Ok(Verdict::Converged)
    }

    async fn drive(&mut self) -> Option<Timestamp> {
        let pod_timeout = self.journal.active()?.policy.pod_timeout;
        let mut alarm = None;
        let (result, now) = (self.advance(&mut alarm).await, self.api.now());
        let failure = match result {
            Ok(()) => None,
            Err(Interruption::Fail(failure)) => Some(failure),
            Err(Interruption::Transient(failure))
                if now >= after(*self.progress.erring_since.get_or_insert(now), pod_timeout) =>
            {
                Some(failure)
            }
            Err(Interruption::Wait(wait, _))
                if wait.reason == WaitReason::PeerUnready && self.api.env.has(Bug::WaitTakenForFailure) =>
            {
                Some(FailureReason::ReadyTimeout.because(wait.message).on(wait.object))
            }
            Err(interruption) => return alarm.into_iter().chain(self.wait_out(&interruption)).min(),
        };
        self.progress = Progress::default();
        if let Some(failure) = failure {
            let start = self.start();
            self.edit(|journal| journal.fail(failure, start)).await;
        } else {
            self.edit(Journal::finish).await;
            self.preflight =
                self.assignment.as_ref().and_then(|it| Preflight::after_change(&self.journal, it, self.api.now()));
        }
        Some(now)
    }

    fn wait_out(&mut self, interruption: &Interruption) -> Option<Timestamp> {
        let (progress, wait) = (&mut self.progress, Some(interruption.as_wait()));
        match interruption {
            Interruption::Wait(..) if progress.wait != wait => {
                (progress.erring_since, progress.pacing) = Default::default()
            }
            Interruption::Wait(..) => progress.erring_since = None,
            Interruption::Conflict(_) => progress.run = None,
            Interruption::Fail(_) | Interruption::Transient(_) => {}
        }
        progress.wait = wait;
        progress.pacing.after(interruption, self.api.now())
    }

    async fn advance(&mut self, alarm: &mut Option<Timestamp>) -> Result<(), Interruption> {
        if let Some(assignment) = self.assignment.clone() {
            self.edit(|journal| journal.update_from(&assignment)).await;
        }
        let Some(change) = self.journal.active().cloned() else { return Ok(()) };
        let run = match self.progress.run.take() {
            Some(run) => run,
            None => self.plan_the_rest(&change).await?,
        };
        let mut executor = Executor {
            api: &self.api,
            journal: &mut self.journal,
            change: &change,
            run: self.progress.run.insert(run),
            pause: change.pause(),
            now: self.api.now(),
            alarm: None,
        };
        let result = executor.advance().await;
        *alarm = executor.alarm;
        result
    }

    async fn plan_the_rest(&self, change: &Change) -> Result<Run, Interruption> {
        let aim = match &self.journal.last_good {
            Some(good) if change.is_rolling_back() => Aim::RollBackTo(&good.bundle),
            _ if change.purpose == Purpose::Removal => Aim::Remove,
            _ => Aim::Run(&change.bundle),
        };
        let inspection = inspect(&self.api, &self.journal, &change.attempt, aim).await;
        if inspection.as_ref().is_err_and(health::judges_during)
            && !change.is_rolling_back()
            && let Some(running) = self.api.cached()
        {
            health::judge(&running, change.health_context(self.api.now()))?;
        }
        let inspection = inspection?;
        let plan = plan(&inspection.findings, &change.policy);
        if !change
            .approval
            .covers(&Approval { risks: risks(&inspection.findings, &change.policy), ..Approval::default() })
        {
            return Err(WaitReason::Approval.because("it has new risks").until_change());
        }
        Ok(Run::new(plan.into(), inspection))
    }

    fn publish(&self) {
        let reporter = Reporter {
            journal: &self.journal,
            assignment: self.assignment.as_deref(),
            answered: self.answered,
            journal_lost: false,
            parked: false,
            preflight: self.preflight.as_ref(),
            wait: self.progress.wait.as_ref(),
            obstacle: self.obstacle.as_ref(),
            sight: Some(&|_| self.api.cached()),
            notes: &[],
        };
        let mut report = reporter.report();
        if matches!(report.outcome, Outcome::Failed(_, aftermath) if aftermath != Aftermath::Untouched)
            && self.api.env.has(Bug::FailureReportedAsWait)
        {
            report.outcome = Outcome::Waiting(WaitReason::Progressing.because("the change has begun"));
        }
        let site = &mut *self.api.site();
        if site.memory.report.as_ref() != Some(&report) {
            let Report { attempt, outcome, hold, availability, .. } = &report;
            let revision = attempt.revision;
            self.api
                .env
                .note(&site.name, format_args!("    reports {revision}: {outcome:?}, {hold:?}, {availability:?}"));
            (site.memory.report, site.memory.unsent) = (Some(report), true);
        }
    }
}
