//! The steps that only wait: for an object to roll its own pods, and for every pod to stay Ready.

use std::collections::{BTreeSet, HashMap};

use ballast_core::{
    id::{Digest, ObjectId},
    member::{
        configuration::Configuration,
        exposure,
        health::{self, after},
        interruption::Interruption,
        kind::Kind,
        labels, roll,
        view::SetWithPods,
    },
    outcome::WaitReason,
};
use jiff::Timestamp;
use serde_json::json;

use super::Executor;

pub struct Settling {
    /// When every pod was first Ready, and since when they all have been.
    first: Timestamp,
    since: Timestamp,
    /// Of each pod and its last turn to Ready, so that a blip between two looks is not missed.
    readiness: Digest,
}

impl Executor<'_> {
    pub(super) async fn await_rollout(&mut self, lane: usize, id: &ObjectId) -> Result<(), Interruption> {
        let live = self.namespace().get(id).await?.ok_or_else(|| Interruption::Conflict(id.clone()))?;
        if Kind::of(id).rollout(&live).is_done {
            return Ok(());
        }
        let context = self.change.health_context(self.now);
        let deadline = context.deadline(self.since(lane));
        if self.now >= deadline {
            return Err(health::timed_out("its pods were not all current and available", context).on(id).into());
        }
        Err(WaitReason::Progressing.because("its pods are rolling").on(id).until(deadline))
    }

    pub(super) async fn settle(&mut self, lane: usize) -> Result<(), Interruption> {
        let names: Vec<String> = self.run.inspection.findings.sets.iter().map(|set| set.name.clone()).collect();
        let sets = self.observe(&names).await?;
        let (settle, steady_since) = (self.change.policy.settle, self.steady_since(&sets)?);
        if !self.run.has_reviewed {
            self.outdate_exposed_pods(&sets).await?;
            self.check_late_claims().await?;
            self.run.has_reviewed = true;
        }
        let until = after(steady_since, settle);
        if self.now < until {
            return Err(WaitReason::Settling.because(format!("every pod must stay Ready for {settle:?}")).until(until));
        }
        // A watch that has just spoken is current. One that has been silent all this while may be dead.
        if !settle.is_zero() {
            let sets = self.refresh(sets).await?;
            let since = self.steady_since(&sets)?;
            if self.now < after(since, settle) {
                return Err(WaitReason::Settling.because("a pod was unready for a moment").with_backoff());
            }
            let findings = self.run.inspection.findings.clone();
            for id in findings.objects.iter().map(|it| &it.object).filter(|id| Kind::of(id).rolls_itself()) {
                self.await_rollout(lane, id).await?;
            }
        }
        self.run.settling = None;
        Ok(())
    }

    /// A pod that may have read the configuration of an unsettled change is made stale, and so is replaced.
    async fn outdate_exposed_pods(&self, sets: &[SetWithPods]) -> Result<(), Interruption> {
        let exposure = &self.journal.value.exposure;
        if exposure.is_empty() {
            return Ok(());
        }
        let (end, mut result) = (Configuration::of(&self.run.inspection.bundle, &HashMap::new()), Ok(()));
        for running in sets.iter().filter(|running| !running.set.manual) {
            if !exposure.concerns(&self.body(&running.set.id())?, &end) {
                continue;
            }
            let found = running.members().filter(|pod| self.change.before.contains(&pod.uid));
            for pod in found.filter(|pod| !running.set.is_stale(pod) && !exposure.spares(pod)) {
                self.namespace().label(&pod.name, &pod.uid, json!({labels::POD_REVISION: exposure::REVISION})).await?;
                let wait = WaitReason::Progressing.because("it may have read configuration that was taken back");
                result = Err(wait.on(pod.id()).until_change());
            }
        }
        result
    }

    fn steady_since(&mut self, sets: &[SetWithPods]) -> Result<Timestamp, Interruption> {
        if let Some(stale) = sets.iter().find(|running| running.set.observed && running.has_stale_pods()) {
            return Err(Interruption::Conflict(stale.set.id()));
        }
        if let Err(wait) = roll::steady(sets, self.rules(&BTreeSet::new())) {
            if let Some(settling) = &mut self.run.settling {
                settling.readiness = Digest::default();
            }
            return Err(wait);
        }
        let pods = || sets.iter().flat_map(SetWithPods::members);
        let readiness = Digest::of_json(&pods().map(|pod| (&pod.uid, pod.since)).collect::<Vec<_>>());
        let settling = self.run.settling.get_or_insert(Settling { first: self.now, since: self.now, readiness });
        if settling.readiness != readiness {
            settling.since = self.now;
            settling.readiness = readiness;
            let context = self.change.health_context(self.now);
            if let Some(pod) =
                pods().find(|pod| !context.before.contains(&pod.uid) && pod.since > context.deadline(settling.first))
            {
                return Err(health::timed_out("the pod did not stay Ready", context).on(pod.id()).into());
            }
        }
        Ok(settling.since)
    }
}
