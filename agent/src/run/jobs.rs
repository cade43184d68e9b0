//! The steps that start Jobs, and wait for them.

use ballast_core::{
    findings::JobFinding,
    id::ObjectId,
    member::{
        health::after, interruption::Interruption, jobs, journal::Journal, json::Object, labels, typed::Job,
        view::binding,
    },
    outcome::{FailureReason, WaitReason},
};
use serde_json::{Value, json};

use super::Executor;
use crate::cluster::{Propagation, Write};

/// A Job that removed itself the moment it ended could never be seen to have passed.
const SHORTEST_TTL: u32 = 300;

impl Executor<'_> {
    /// Gives the Job of this attempt, once it exists.
    pub(super) async fn start_job(&mut self, name: &str) -> Result<Value, Interruption> {
        let id = ObjectId::job(name);
        let mut job = self.body(&id)?;
        let inspected = self.run.inspection.versions.get(&id).map(|known| known.binding.uid.clone());
        let making_way = || WaitReason::Terminating.because("its last run is being deleted").on(&id).with_backoff();
        let live = match self.namespace().get(&id).await? {
            Some(live) if live.annotation(labels::RUN) == job.annotation(labels::RUN) => live,
            // A Job cannot be changed, so the last revision's makes way.
            Some(live) if Some(binding(&live).uid) == inspected => {
                self.namespace().delete(&id, (&binding(&live).uid, None), Propagation::Foreground, Write::Real).await?;
                self.run.inspection.versions.remove(&id);
                return Err(making_way());
            }
            Some(live) if live.is_terminating() => return Err(making_way()),
            Some(_) => return Err(Interruption::Conflict(id)),
            // To run it again might run it twice.
            None if self.run.jobs_started.contains(name) => {
                let message = "it was deleted before its result was seen";
                return Err(FailureReason::HookFailed.because(message).on(id).into());
            }
            None => {
                self.check_pods_can_start(&id, &job).await?;
                job.put(Job::TTL, Job(&job).ttl_seconds().map(|seconds| seconds.max(SHORTEST_TTL)));
                self.create(&id, job).await?
            }
        };
        self.run.jobs_started.insert(name.into());
        Ok(live)
    }

    pub(super) async fn run_job(&mut self, lane: usize, name: &str) -> Result<(), Interruption> {
        let Some(finding) = self.unfinished_jobs().find(|job| job.name == name).cloned() else { return Ok(()) };
        let job = self.start_job(name).await?;
        if self.has_passed(&job).await? {
            return Ok(());
        }
        let limit = self.change.policy.pod_timeout.max(Job(&job).active_deadline().unwrap_or_default());
        // One that started early may have had to wait for the pods.
        let began = job.created().filter(|_| !finding.early);
        let deadline = after(began.unwrap_or(self.since(lane)), limit);
        if self.now >= deadline {
            let message = format!("it did not finish within {limit:?}");
            return Err(FailureReason::HookFailed.because(message).on(finding.id()).into());
        }
        Err(WaitReason::Progressing.because("it is running").on(finding.id()).until(deadline))
    }

    /// Those that run beside the pods may end long before their turn to be waited for.
    pub(super) async fn watch_over_early_jobs(&mut self) -> Result<(), Interruption> {
        for name in self.running_jobs(|job| job.early) {
            let job = self.start_job(&name).await?;
            self.has_passed(&job).await?;
        }
        Ok(())
    }

    /// No Job of a change that has failed runs on, against whatever the rollback restores.
    pub(super) async fn suspend_jobs(&mut self) -> Result<(), Interruption> {
        for id in self.running_jobs(|_| true).iter().map(|name| ObjectId::job(name)) {
            let Some(job) = self.namespace().get(&id).await? else { continue };
            let mut patch = json!({"metadata": {"uid": binding(&job).uid}});
            match jobs::is_complete(&job) {
                Ok(false) => patch.put("/spec/suspend", true),
                // Not at once: the failure must be in the journal first, or the Job would run again after a crash.
                Err(_) if jobs::is_deleted_after(&job, false) => patch.put(Job::TTL, SHORTEST_TTL),
                Ok(true) | Err(_) => continue,
            }
            match self.namespace().patch(&id, &patch, Write::Real).await.map_err(Interruption::from) {
                // The failure that led here is the one to report.
                Ok(_) | Err(Interruption::Fail(_)) => {}
                Err(interruption) => return Err(interruption),
            }
        }
        Ok(())
    }

    pub(super) fn unfinished_jobs(&self) -> impl Iterator<Item = &JobFinding> {
        let is_done = |name| self.journal.value.change.as_ref().is_some_and(|change| change.jobs_done.contains(name));
        self.run.inspection.findings.jobs.iter().filter(move |job| !is_done(&job.name))
    }

    fn running_jobs(&self, chosen: impl Fn(&JobFinding) -> bool) -> Vec<String> {
        let running = self.unfinished_jobs().filter(|job| chosen(job) && self.run.jobs_started.contains(&job.name));
        running.map(|job| job.name.clone()).collect()
    }

    /// If it has, that is journalled.
    async fn has_passed(&mut self, job: &Value) -> Result<bool, Interruption> {
        if !jobs::is_complete(job)? {
            return Ok(false);
        }
        let done = |journal: &mut Journal| {
            if let Some(change) = &mut journal.change {
                change.jobs_done.insert(job.name().into());
            }
        };
        self.agent.store.edit(self.journal, done).await?;
        if jobs::is_deleted_after(job, true) {
            let id = ObjectId::job(job.name());
            self.namespace().delete(&id, (&binding(job).uid, None), Propagation::Background, Write::Real).await?;
        }
        Ok(true)
    }
}
