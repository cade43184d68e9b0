//! The steps that wait for other controllers: Jobs and Deployments.

use std::time::Duration;

use ballast_core::{
    id::ObjectId,
    member::{
        health::{self, after},
        jobs,
        journal::Journal,
        json::Object,
        marks,
        snag::Snag,
        view::binding,
    },
    outcome::{FailureReason, WaitReason},
};
use serde_json::json;

use super::Executor;
use crate::cluster::{Propagation, Write};

impl Executor<'_> {
    pub(super) async fn run_job(&mut self, lane: usize, name: &str) -> Result<(), Snag> {
        let id = ObjectId::new("batch/v1", "Job", name);
        let job = self.body(&id)?;
        let waiting = |message| WaitReason::Progressing.because(message).on(&id);
        let inspected = self.run.inspection.versions.get(&id).map(|known| known.binding.uid.clone());
        match self.home().get(&id).await? {
            Some(live) if live.annotation(marks::RUN) == job.annotation(marks::RUN) => {
                if !jobs::is_complete(&live)? {
                    let own_limit = job.at("/spec/activeDeadlineSeconds").as_u64().map(Duration::from_secs);
                    let began = live.text("/metadata/creationTimestamp").and_then(|time| time.parse().ok());
                    let limit = self.change.policy.pod_timeout.max(own_limit.unwrap_or_default());
                    let deadline = after(began.unwrap_or(self.since(lane)), limit);
                    if self.now >= deadline {
                        // It must not run on against whatever the rollback restores.
                        let suspension = json!({"metadata": {"uid": binding(&live).uid}, "spec": {"suspend": true}});
                        self.home().patch(&id, &suspension, Write::Real).await?;
                        return Err(FailureReason::HookFailed
                            .because(format!("it did not finish within {limit:?}"))
                            .on(id)
                            .into());
                    }
                    return Err(waiting("it is running").until(deadline));
                }
            }
            // A Job cannot be changed, so the last revision's makes way.
            Some(live) if Some(binding(&live).uid) == inspected => {
                self.home().delete(&id, (&binding(&live).uid, None), Propagation::Foreground, Write::Real).await?;
                self.run.inspection.versions.remove(&id);
                return Err(WaitReason::Terminating.because("its last run is being deleted").on(id).with_backoff());
            }
            Some(live) if live.is_terminating() => {
                return Err(WaitReason::Terminating.because("its last run is being deleted").on(id).with_backoff());
            }
            Some(_) => return Err(Snag::Moved(id)),
            // To run it again might run it twice.
            None if self.run.jobs_started.contains(name) => {
                let message = "it was deleted before its result was seen";
                return Err(FailureReason::HookFailed.because(message).on(id).into());
            }
            None => {
                self.before_writing(&id, &job).await?;
                let mut job = job;
                keep_result(&mut job);
                let created = self.home().apply_new(&id, job, Write::Real).await;
                self.created(&id, created)?;
                self.run.jobs_started.insert(name.into());
                return Err(waiting("it is running").until(self.change.trial(self.now).deadline(self.now)));
            }
        }
        let done = |journal: &mut Journal| {
            journal.change.iter_mut().for_each(|change| change.jobs_done.extend([name.into()]));
        };
        self.agent.store.edit(self.journal, done).await
    }

    pub(super) async fn await_deployment(&mut self, lane: usize, name: &str) -> Result<(), Snag> {
        let id = ObjectId::new("apps/v1", "Deployment", name);
        let live = self.home().get(&id).await?.ok_or_else(|| Snag::Moved(id.clone()))?;
        if jobs::is_rolled_out(&live) {
            return Ok(());
        }
        let trial = self.change.trial(self.now);
        let deadline = trial.deadline(self.since(lane));
        if self.now >= deadline {
            return Err(health::timed_out("its pods were not all current and available", trial).on(id).into());
        }
        Err(WaitReason::Progressing.because("its pods are rolling").on(id).until(deadline))
    }
}

/// A Job that removed itself the moment it ended could never be seen to have passed.
fn keep_result(job: &mut serde_json::Value) {
    const TTL: &str = "/spec/ttlSecondsAfterFinished";
    const SHORTEST_TTL: u32 = 300;
    job.put(TTL, job.count(TTL).map(|seconds| seconds.max(SHORTEST_TTL)));
}
