//! Seeing a journalled change through: forwards, back, or again from the top if the cluster has moved.

use std::{collections::HashSet, sync::Arc};

use ballast_core::{
    findings::{Purpose, SetChange},
    id::ObjectId,
    link::Assignment,
    member::{
        health::{self, after},
        interruption::Interruption,
        journal::{Change, Journal, set_names},
        overdue::Stopwatch,
    },
    outcome::{Failure, Wait, WaitReason},
    plan::{Plan, Risk, plan},
};
use ballast_telemetry::trace;
use jiff::{SignedDuration, Timestamp};
use tracing::{Instrument, Span};

use super::{Target, pacing::Pacing, preflight::Preflight};
use crate::{
    inspect::{Aim, Inspection, Request, inspect},
    run::{Executor, Run},
};

/// After another manager has undone a write, the write must stand this long before a pod stops.
const CONTESTED_FOR: SignedDuration = SignedDuration::from_secs(20);

/// Of one change in one direction.
#[derive(Default)]
pub struct Progress {
    run: Option<Box<Run>>,
    /// The assignment that the journal has last been brought into line with.
    followed: Option<Arc<Assignment>>,
    span: Option<Span>,
    pub wait: Option<Wait>,
    stopwatch: Stopwatch,
    pacing: Pacing,
    erring_since: Option<Timestamp>,
    /// The sets that earlier runs had written, before the cluster moved.
    written: HashSet<String>,
    contested_until: Option<(Timestamp, Wait)>,
}

impl Progress {
    pub fn is_running(&self) -> bool {
        self.run.is_some()
    }

    fn span(&mut self, journal: &Journal) -> Span {
        let open = || {
            let Some(change) = &journal.change else { return Span::none() };
            let name = if change.is_rolling_back() { "rollback" } else { "execute" };
            let (workload, revision) = (&journal.workload, change.attempt.revision.0);
            let span = tracing::debug_span!(parent: None, "change", otel.name = name, %workload, revision);
            trace::set_parent(&span, &change.traceparent);
            span
        };
        self.span.get_or_insert_with(open).clone()
    }
}

impl Target {
    pub(super) fn begin(&mut self, plan: Arc<Plan>, inspection: Inspection) {
        self.progress = Progress::default();
        self.progress.run = Some(Run::new(plan, inspection, self.progress.span(&self.journal.value)).into());
    }

    /// Gives the time at which to look again.
    pub(super) async fn drive(&mut self) -> Option<Timestamp> {
        self.journal.value.active()?;
        let span = self.progress.span(&self.journal.value);
        let mut alarm = None;
        let ended = match self.advance(&mut alarm).instrument(span).await.map_err(Interruption::in_mid_change) {
            Ok(()) => self.finish().await,
            Err(Interruption::Fail(failure)) => self.fail(failure).await,
            Err(Interruption::Transient(failure)) if self.has_erred_too_long() => self.fail(failure).await,
            Err(interruption) => Err(interruption),
        };
        // What comes next begins with tidying up, so it is left to the next round.
        let Err(interruption) = ended else { return Some(Timestamp::MIN) };

        let (wait, overdue) =
            self.progress.stopwatch.report(&interruption, self.journal.value.change.as_ref()?, Timestamp::now());
        match &interruption {
            Interruption::Wait(..) => self.progress.erring_since = None,
            Interruption::Conflict(_) => self
                .progress
                .written
                .extend(self.progress.run.take().iter().flat_map(|run| run.written().map(String::from))),
            Interruption::Fail(error) | Interruption::Transient(error) => {
                tracing::info!(workload = %self.workload, %error, "trying again")
            }
        }
        if matches!(interruption, Interruption::Wait(..)) && self.progress.wait.as_ref() != Some(&wait) {
            tracing::debug!(workload = %self.workload, %wait, "waiting");
            self.progress.pacing.reset();
        }
        self.progress.wait = Some(wait);
        alarm.into_iter().chain(overdue).chain(self.progress.pacing.after(&interruption)).min()
    }

    fn has_erred_too_long(&mut self) -> bool {
        let (now, since) = (Timestamp::now(), *self.progress.erring_since.get_or_insert_with(Timestamp::now));
        self.journal.value.active().is_some_and(|change| now >= after(since, change.policy.pod_timeout))
    }

    async fn advance(&mut self, alarm: &mut Option<Timestamp>) -> Result<(), Interruption> {
        // An edit copies the journal, which most wake-ups have no need of.
        let followed = self.progress.followed.as_ref().filter(|_| self.progress.is_running());
        let news = self.assignment().filter(|it| followed.is_none_or(|old| !Arc::ptr_eq(old, it)));
        if let Some(assignment) = news.cloned() {
            let policy = |journal: &Journal| journal.active().map(|change| change.policy.clone());
            let before = policy(&self.journal.value);
            self.agent.store.edit(&mut self.journal, |journal| journal.update_from(&assignment)).await?;
            self.progress.followed = Some(assignment);
            if self.progress.is_running()
                && before.zip(policy(&self.journal.value)).is_some_and(|(old, new)| !old.plans_like(&new))
            {
                return Err(Interruption::Conflict(ObjectId::new(
                    "ballast.dev/v1alpha1",
                    "FleetWorkload",
                    &self.workload.name,
                )));
            }
        }
        let Some(change) = self.journal.value.active().cloned() else { return Ok(()) };
        let mut run = match self.progress.run.take() {
            Some(run) => run,
            None => self.plan_the_rest(&change).await?.into(),
        };

        let now = Timestamp::now();
        let contested_until = self.progress.contested_until.clone().filter(|(until, _)| now < *until);
        let mut executor = Executor {
            agent: &self.agent,
            workload: &self.workload,
            notifier: &self.notifier,
            journal: &mut self.journal,
            change: &change,
            run: &mut run,
            pause: change.pause().or_else(|| self.slot.pause().filter(|_| !change.is_rolling_back())),
            alarm: contested_until.as_ref().map(|(until, _)| *until),
            contested_until: contested_until.map(|(_, wait)| wait),
            now,
        };
        let result = executor.advance().await;
        *alarm = executor.alarm;
        self.progress.run = Some(run);
        result
    }

    /// After a crash, a failure or a surprise, what is left is whatever an inspection now finds.
    async fn plan_the_rest(&mut self, change: &Change) -> Result<Run, Interruption> {
        let now = Timestamp::now();
        if let Some((until, wait)) = self.progress.contested_until.clone().filter(|(until, _)| now < *until) {
            return Err(wait.until(until));
        }
        let journal = &self.journal.value;
        let aim = match &journal.last_good {
            Some(good) if change.is_rolling_back() => Aim::RollBackTo(&good.bundle),
            _ if change.purpose == Purpose::Removal => Aim::Remove,
            _ => Aim::Run(&change.bundle),
        };
        let inspection = inspect(
            &self.agent,
            Request { journal, attempt: &change.attempt, aim, policy: &change.policy, returns_to: None },
        )
        .await;
        // A pod that the change has broken must not go unnoticed while the inspection waits for something else.
        if inspection.as_ref().is_err_and(health::judges_during) && !change.is_rolling_back() {
            for running in set_names(&change.bundle).filter_map(|name| self.agent.cache.running(&self.workload, name)) {
                health::judge(&running, change.health_context(now))?;
            }
        }
        let inspection = inspection?;
        let at_risk = inspection.at_risk.clone();
        if change.approved && change.purpose != Purpose::Repair {
            self.agent.store.edit(&mut self.journal, |journal| journal.approve(at_risk)).await?;
        } else if !change.approval.covers(&at_risk) {
            let risks: Vec<_> = at_risk.risks.iter().map(Risk::to_string).collect();
            return Err(WaitReason::Approval.because(risks.join("; ")).until_change());
        }

        let mut sets = inspection.findings.sets.iter();
        if let Some(undone) =
            sets.find(|set| set.change != SetChange::None && self.progress.written.contains(&set.name))
        {
            let object = ObjectId::stateful_set(&undone.name);
            let rival = inspection.rivals.get(&object).map_or("another manager", String::as_str);
            self.progress.contested_until = Some((
                now + CONTESTED_FOR,
                WaitReason::Contested.because(format!("{rival} changed it back")).on(object),
            ));
        }
        if !change.is_rolling_back() {
            self.agent.store.edit(&mut self.journal, |journal| journal.note_sizes(&inspection.findings)).await?;
        }
        let plan = plan(&inspection.findings, &change.policy);
        Ok(Run::new(plan.into(), inspection, self.progress.span(&self.journal.value)))
    }

    async fn finish(&mut self) -> Result<(), Interruption> {
        let inspection = self.progress.run.as_ref().map(|run| &run.inspection);
        let finish = |journal: &mut Journal| {
            journal.note_left(inspection.map_or(&[], |it| &it.left));
            journal.finish();
        };
        self.agent.store.edit(&mut self.journal, finish).await?;
        // Such a Deployment may be down still, which only an inspection can say.
        let is_whole = inspection.is_none_or(|it| it.outage.is_none());
        let settled = self.journal.value.last_good.as_ref().and_then(|good| good.attempt.as_ref());
        tracing::info!(workload = %self.workload, revision = settled.map(|attempt| attempt.revision.0), "settled");
        self.progress = Progress::default();
        self.inspecting.reset();
        let assignment = self.assignment().filter(|_| is_whole);
        self.preflight = assignment.and_then(|it| Preflight::after_change(&self.journal.value, it, Timestamp::now()));
        Ok(())
    }

    async fn fail(&mut self, failure: Failure) -> Result<(), Interruption> {
        let start = self.start(self.journal.value.sets().into_iter());
        self.agent.store.edit(&mut self.journal, |journal| journal.fail(failure.clone(), start)).await?;
        tracing::error!(workload = %self.workload, reason = %failure.reason, %failure, "the change failed");
        self.agent.metrics.failures.get_or_create(&[("reason", failure.reason.as_str())]).inc();
        if let Some(span) = &self.progress.span {
            trace::fail(span, failure.reason.as_str(), &failure.to_string());
        }
        self.progress = Progress::default();
        Ok(())
    }
}
