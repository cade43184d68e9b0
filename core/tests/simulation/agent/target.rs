//! A target's task: from an assignment to a permit, through the change, to a report.

use std::sync::Arc;

use ballast_core::{
    findings::{Findings, Purpose},
    id::{Attempt, PermitId},
    link::{Assignment, Availability, Goal, Report},
    member::{
        health::{self, after},
        journal::{Change, Journal, Start, State},
        permit::{self, Need},
        snag::{Recheck, Snag},
    },
    outcome::{Aftermath, FailureReason, Outcome, Wait, WaitReason},
    plan::plan,
};
use jiff::{SignedDuration, Timestamp};

use super::{
    api::{Api, db},
    inspect::{Aim, Inspection, inspect},
    run::{self, Executor, Run},
};
use crate::{bugs::Bug, site::Pause};

const QUIET: SignedDuration = SignedDuration::from_secs(1);
const SHELF_LIFE: SignedDuration = SignedDuration::from_secs(30);

pub struct Target {
    api: Api,
    assignment: Option<Arc<Assignment>>,
    journal: Journal,
    answered: Option<PermitId>,
    preflight: Option<Preflight>,
    progress: Progress,
    obstacle: Option<Wait>,
    pacing: Pacing,
}

struct Preflight {
    assignment: Arc<Assignment>,
    verdict: Verdict,
    made: Timestamp,
    due: Option<Timestamp>,
    pacing: Pacing,
}

enum Verdict {
    Converged,
    Asking(Box<Inspection>),
    Stopped(Snag),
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
    fn after(&mut self, snag: &Snag, now: Timestamp) -> Option<Timestamp> {
        let (first, longest) = match snag {
            Snag::Wait(_, Recheck::OnChange) => return None,
            Snag::Wait(_, Recheck::At(time)) => return Some(*time),
            Snag::Fail(_) => (5000, 400_000),
            Snag::Wait(_, Recheck::Backoff) => (80, 60_000),
            Snag::Transient(_) | Snag::Moved(_) => (80, 2000),
        };
        self.0 = (self.0 * 5).clamp(first, longest);
        Some(now + SignedDuration::from_millis(self.0.into()))
    }
}

fn as_wait(snag: &Snag) -> Wait {
    match snag {
        Snag::Wait(wait, _) => wait.clone(),
        Snag::Fail(_) | Snag::Transient(_) => WaitReason::Unobserved.because("trying again"),
        Snag::Moved(object) => WaitReason::Progressing.because("it is inspected again").on(object),
    }
}

impl Preflight {
    fn converged(assignment: Arc<Assignment>, made: Timestamp) -> Self {
        Self { assignment, verdict: Verdict::Converged, made, due: Some(made + QUIET), pacing: Pacing::default() }
    }

    fn findings(&self) -> Option<&Arc<Findings>> {
        if let Verdict::Asking(inspection) = &self.verdict { Some(&inspection.findings) } else { None }
    }

    fn is_for(&self, assignment: &Assignment) -> bool {
        let own = &self.assignment;
        (&own.attempt, &own.goal, &own.policy) == (&assignment.attempt, &assignment.goal, &assignment.policy)
    }
}

impl Target {
    pub fn new(api: Api) -> Self {
        let stored = api.site().journal.clone();
        let journal = stored.unwrap_or_else(|| Journal::new(api.site().workload.clone()));
        let (answered, progress, pacing) = (journal.permit, Progress::default(), Pacing::default());
        let target =
            Self { api, assignment: None, answered, journal, preflight: None, progress, obstacle: None, pacing };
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
            self.obstacle = tidied.as_ref().err().map(as_wait);
            match tidied {
                Ok(()) => self.pacing = Pacing::default(),
                Err(snag) => return self.pacing.after(&snag, self.api.now()),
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

    async fn tidy(&mut self, leaving: bool) -> Result<(), Snag> {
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
        if self.journal.change.as_ref().is_some_and(|change| change.attempt == assignment.attempt) {
            self.preflight = None;
            return None;
        }
        if !self.journal.recreations.is_empty() {
            let verdict = Verdict::Stopped(WaitReason::Progressing.because("finishing a step").until_change());
            self.preflight =
                Some(Preflight { verdict, due: Some(now), ..Preflight::converged(assignment.clone(), now) });
            return Some(now + QUIET);
        }
        let offered = permit::unanswered(assignment, self.answered).is_some();
        let mut preflight = self.preflight.take().filter(|preflight| preflight.is_for(assignment));
        if let Some(preflight) = preflight.as_mut().filter(|preflight| moved || self.has_outgrown(preflight)) {
            preflight.due = preflight.due.into_iter().chain([now + QUIET]).min();
        }
        let doubtful = |it: &Preflight| offered && (it.due.is_some() || now > it.made + SHELF_LIFE);
        let mut preflight = match preflight {
            Some(it) if it.due.is_none_or(|due| now < due) && !doubtful(&it) => it,
            outdated => self.inspect(assignment, outdated.map(|it| it.pacing).unwrap_or_default()).await,
        };
        if offered
            && let Verdict::Asking(inspection) = &mut preflight.verdict
            && let Some(plan) = permit::accept(assignment, &inspection.findings)
        {
            let (start, it) = (self.start(), std::mem::take(&mut **inspection));
            self.edit(|journal| journal.begin(assignment, it.bundle.clone(), &it.findings, &it.found, start)).await;
            self.progress = Progress { run: Some(Run::new(plan, it)), ..Progress::default() };
            return None;
        }
        self.preflight.insert(preflight).due
    }

    fn has_outgrown(&self, preflight: &Preflight) -> bool {
        let set = preflight.findings().and_then(|findings| findings.sets.first());
        set.is_some_and(|set| self.api.cached().is_some_and(|running| running.is_available() == set.unready))
    }

    async fn inspect(&mut self, assignment: &Arc<Assignment>, mut pacing: Pacing) -> Preflight {
        let made = self.api.now();
        let verdict = self.judge(assignment).await.unwrap_or_else(Verdict::Stopped);
        let due = match &verdict {
            Verdict::Asking(it) if it.findings.sets.iter().any(|set| set.adopt && set.unready) => {
                pacing.after(&WaitReason::PeerUnready.because("a pod is not Ready").with_backoff(), made)
            }
            Verdict::Converged | Verdict::Asking(_) => None,
            Verdict::Stopped(snag) => pacing.after(snag, self.api.now()),
        };
        Preflight { assignment: assignment.clone(), verdict, made, due, pacing }
    }

    async fn judge(&mut self, assignment: &Assignment) -> Result<Verdict, Snag> {
        let aim = if let Goal::Run(bundle) = &assignment.goal { Aim::Run(bundle) } else { Aim::Remove };
        let inspection = inspect(&self.api, &self.journal, &assignment.attempt, aim).await?;
        match permit::need(&self.journal, assignment, &inspection.bundle, &inspection.findings) {
            Need::Nothing if inspection.findings.purpose == Purpose::Removal => self.remove_journal().await,
            Need::Nothing => self.edit(|journal| journal.settle(assignment.attempt.clone(), inspection.bundle)).await,
            Need::Wait(wait) => return Err(wait.until_change()),
            Need::Permit => return Ok(Verdict::Asking(inspection.into())),
        }
        Ok(Verdict::Converged)
    }

    async fn drive(&mut self) -> Option<Timestamp> {
        let pod_timeout = self.journal.active()?.policy.pod_timeout;
        let mut alarm = None;
        let (result, now) = (self.advance(&mut alarm).await, self.api.now());
        let failure = match result {
            Ok(()) => None,
            Err(Snag::Fail(failure)) => Some(failure),
            Err(Snag::Transient(failure))
                if now >= after(*self.progress.erring_since.get_or_insert(now), pod_timeout) =>
            {
                Some(failure)
            }
            Err(Snag::Wait(wait, _))
                if wait.reason == WaitReason::PeerUnready && self.api.env.has(Bug::WaitTakenForFailure) =>
            {
                Some(FailureReason::ReadyTimeout.because(wait.message).on(wait.object))
            }
            Err(snag) => return alarm.into_iter().chain(self.wait_out(&snag)).min(),
        };
        self.progress = Progress::default();
        if let Some(failure) = failure {
            let start = self.start();
            self.edit(|journal| journal.fail(failure, start)).await;
        } else {
            self.edit(Journal::finish).await;
            let settled = self.journal.last_good.as_ref().and_then(|good| good.attempt.as_ref());
            let reached = self.assignment.clone().filter(|assignment| Some(&assignment.attempt) == settled);
            self.preflight = reached.map(|assignment| Preflight::converged(assignment, self.api.now()));
        }
        Some(now)
    }

    fn wait_out(&mut self, snag: &Snag) -> Option<Timestamp> {
        let (progress, wait) = (&mut self.progress, Some(as_wait(snag)));
        match snag {
            Snag::Wait(..) if progress.wait != wait => (progress.erring_since, progress.pacing) = Default::default(),
            Snag::Wait(..) => progress.erring_since = None,
            Snag::Moved(_) => progress.run = None,
            Snag::Fail(_) | Snag::Transient(_) => {}
        }
        progress.wait = wait;
        progress.pacing.after(snag, self.api.now())
    }

    async fn advance(&mut self, alarm: &mut Option<Timestamp>) -> Result<(), Snag> {
        if let Some(assignment) = self.assignment.clone() {
            self.edit(|journal| journal.follow(&assignment)).await;
        }
        let Some(change) = self.journal.active().cloned() else { return Ok(()) };
        let run = match self.progress.run.take() {
            Some(run) => run,
            None => self.plan_the_rest(&change).await?,
        };
        let paused = change.paused && !change.is_rolling_back();
        let mut executor = Executor {
            api: &self.api,
            journal: &mut self.journal,
            change: &change,
            run: self.progress.run.insert(run),
            brake: paused.then(|| WaitReason::Paused.because("no next pod stops")),
            now: self.api.now(),
            alarm: None,
        };
        let result = executor.advance().await;
        *alarm = executor.alarm;
        result
    }

    async fn plan_the_rest(&self, change: &Change) -> Result<Run, Snag> {
        let aim = match &self.journal.last_good {
            Some(good) if change.is_rolling_back() => Aim::RollBackTo(&good.bundle),
            _ if change.purpose == Purpose::Removal => Aim::Remove,
            _ => Aim::Run(&change.bundle),
        };
        let inspection = inspect(&self.api, &self.journal, &change.attempt, aim).await;
        if matches!(inspection, Err(Snag::Wait(..)))
            && !change.is_rolling_back()
            && let Some(running) = self.api.cached()
        {
            health::judge(&running, change.trial(self.api.now()))?;
        }
        let inspection = inspection?;
        let plan = plan(&inspection.findings, &change.policy);
        if !plan.risks.is_empty() && !change.approved {
            return Err(WaitReason::Approval.because(plan.risks.join("; ")).until_change());
        }
        Ok(Run::new(plan.into(), inspection))
    }

    fn publish(&self) {
        let journal = &self.journal;
        let last_good = journal.last_good.as_ref().and_then(|good| good.attempt.as_ref());
        let attempt = self.assignment.as_ref().map(|assignment| &assignment.attempt);
        let attempt =
            attempt.or(journal.change.as_ref().map(|it| &it.attempt)).or(last_good).cloned().unwrap_or_default();
        let outcome = self.outcome(&attempt);
        let asking = matches!(&outcome, Outcome::Waiting(wait) if wait.reason == WaitReason::Permit);
        let report = Report {
            workload: journal.workload.clone(),
            findings: self.preflight.as_ref().filter(|_| asking).and_then(Preflight::findings).cloned(),
            attempt,
            outcome,
            answered: self.answered,
            hold: journal.hold(),
            last_good: last_good.map(|attempt| attempt.revision),
            availability: self.availability(),
            notes: Vec::new(),
        };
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

    fn outcome(&self, attempt: &Attempt) -> Outcome {
        let journal = &self.journal;
        let change = journal.change.as_ref().filter(|change| change.attempt == *attempt);
        let wait = match (change.map(|change| &change.state), &self.obstacle) {
            (Some(State::Failed(..)), _) if self.api.env.has(Bug::FailureReportedAsWait) => None,
            (Some(State::Failed(failure, aftermath)), _) => return Outcome::Failed(failure.clone(), *aftermath),
            (_, Some(obstacle)) => Some(obstacle.clone()),
            (Some(State::RollingBack(_)), None) => Some(WaitReason::RollingBack.because("after a failure").on(db())),
            (Some(State::Forward), None) => self.progress.wait.clone(),
            (None, None) => return self.outcome_at_rest(attempt),
        };
        Outcome::Waiting(wait.unwrap_or_else(|| WaitReason::Progressing.because("the change has begun")))
    }

    fn outcome_at_rest(&self, attempt: &Attempt) -> Outcome {
        let settled = self.journal.last_good.as_ref().is_some_and(|good| good.attempt.as_ref() == Some(attempt));
        let leaving = self.assignment.as_ref().is_some_and(|it| matches!(it.goal, Goal::Orphan | Goal::Delete));
        match self.preflight.as_ref().map(|preflight| &preflight.verdict) {
            Some(Verdict::Asking(_)) => Outcome::Waiting(WaitReason::Permit.because("preflight has passed")),
            Some(Verdict::Stopped(Snag::Fail(refusal))) => Outcome::Failed(refusal.clone(), Aftermath::Untouched),
            Some(Verdict::Stopped(snag)) => Outcome::Waiting(as_wait(snag)),
            _ if settled => health::at_rest([("db", self.api.cached())]).map_or(Outcome::Done, Outcome::Waiting),
            _ if leaving && self.journal.is_blank() => Outcome::Done,
            _ => Outcome::Waiting(WaitReason::Preflight.because("the revision has not been inspected yet")),
        }
    }

    fn availability(&self) -> Availability {
        let unready = if self.journal.is_blank() {
            let found = self.preflight.as_ref().and_then(Preflight::findings).and_then(|it| it.sets.first());
            found.filter(|set| set.live.is_some()).map(|set| set.unready)
        } else {
            Some(!self.api.cached().is_some_and(|running| running.is_available()))
        };
        unready.map_or(Availability::Absent, |it| if it { Availability::Unavailable } else { Availability::Available })
    }
}
