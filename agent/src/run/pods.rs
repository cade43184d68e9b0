//! The steps that stop pods. [`roll`] decides, and decides again from fresh facts; this file acts.

use std::collections::BTreeSet;

use ballast_core::{
    id::{ObjectId, Uid},
    member::{
        interruption::Interruption,
        json::Object,
        labels,
        roll::{self, Move, Rules},
        typed::StatefulSet,
        view::{Pod, SetWithPods},
    },
    outcome::WaitReason,
    selector::Labels,
};
use serde_json::json;

use super::{Executor, objects::Update, pre_stop::outdated};
use crate::cluster::{Propagation, Write};

type Decision<'a> = &'a (dyn Fn(&[SetWithPods], &SetWithPods, Rules) -> Result<Move, Interruption> + Sync);

impl Executor<'_> {
    pub(super) fn rules<'r>(&'r self, due: &'r BTreeSet<Uid>) -> Rules<'r> {
        let pause = self.pause.as_ref().or(self.contested_until.as_ref());
        let (proven, probation) = (&self.run.checks.proven, &self.run.probation);
        Rules { due, proven, probation, ..Rules::new(&self.journal.value, self.change, pause, self.now) }
    }

    /// The next move for the set `name`, which is one of `shard`.
    async fn decide(
        &mut self,
        shard: &[String],
        name: &str,
        due: &BTreeSet<Uid>,
        decision: Decision<'_>,
    ) -> Result<Move, Interruption> {
        let result = self.propose_and_confirm(shard, name, due, decision).await;
        if let Err(Interruption::Wait(..)) = result {
            // A pod is not kept out of its Services while it may not stop.
            self.call_off_drains(shard).await?;
        }
        result
    }

    /// Decides from the cache. Unless that leaves nothing to do, decides again from what the API server says now.
    async fn propose_and_confirm(
        &mut self,
        shard: &[String],
        name: &str,
        due: &BTreeSet<Uid>,
        decision: Decision<'_>,
    ) -> Result<Move, Interruption> {
        let decide = |this: &Self, sets: &[SetWithPods]| {
            let sets = &this.run.checks.as_if_serving(sets);
            let target = sets.iter().find(|running| running.set.name == name);
            decision(sets, target.ok_or_else(|| Interruption::Conflict(ObjectId::stateful_set(name)))?, this.rules(due))
        };
        self.prefetch(shard, name).await?;
        let cached = self.observe(shard).await?;
        self.relabel_current_pods(&cached).await?;
        let proposed = decide(self, &cached)?;
        let prefetched = self.run.prefetched.remove(name);

        // A pod that is down may be of another set of the shard.
        let (checked_set, pod_returns) = match &proposed {
            Move::Done => return Ok(proposed),
            // The watch has yet to show the stop, and another look would only say so.
            Move::Evict(pod) | Move::Delete(pod) if self.run.has_stopped(pod) => {
                return Err(roll::terminating(pod).until_change());
            }
            Move::Evict(pod) | Move::Delete(pod) => (pod.place().map_or(name, |(set, _)| set), true),
            Move::Resize { .. } | Move::Withdraw { .. } => (name, false),
        };
        let id = ObjectId::stateful_set(checked_set);
        let fresh = self.pre_stop_check(cached, &id, pod_returns, prefetched.filter(|_| checked_set == name)).await?;

        // The check has shown that a pod can start again only for that set, and only if it was asked to.
        let can_return = |pod: &Pod| pod_returns && pod.place().is_some_and(|(set, _)| set == checked_set);
        match decide(self, &fresh)? {
            Move::Evict(pod) | Move::Delete(pod) if !can_return(&pod) => Err(outdated(&id)),
            confirmed => Ok(confirmed),
        }
    }

    /// A pod that runs the set's very template under another revision's name is given the new name, not restarted.
    async fn relabel_current_pods(&self, sets: &[SetWithPods]) -> Result<(), Interruption> {
        let mut result = Ok(());
        for running @ SetWithPods { set, .. } in sets.iter().filter(|it| !self.run.unwritten.contains(&it.set.name)) {
            let Some(same) = self.run.inspection.equivalent_revisions.get(&set.name).filter(|_| set.observed) else {
                continue;
            };
            for pod in
                running.members().filter(|pod| pod.revision != set.update_revision && same.contains(&pod.revision))
            {
                self.namespace().label(&pod.name, &pod.uid, json!({labels::POD_REVISION: set.update_revision})).await?;
                result = Err(WaitReason::Progressing.because("it is current already").on(pod.id()).until_change());
            }
        }
        result
    }

    pub(super) async fn replace_pods(
        &mut self,
        shard: &[String],
        set: &str,
        due: &BTreeSet<Uid>,
    ) -> Result<(), Interruption> {
        match self.decide(shard, set, due, &roll::replace).await? {
            Move::Done => Ok(()),
            next => self.act(shard, set, next, false).await,
        }
    }

    pub(super) async fn scale(
        &mut self,
        shard: &[String],
        set: &str,
        replicas: u32,
        keep_claims: bool,
    ) -> Result<(), Interruption> {
        let decision =
            |sets: &[SetWithPods], target: &SetWithPods, rules: Rules| roll::scale(sets, target, replicas, rules);
        // A set that the revision lacks is in no shard.
        let (id, alone) = (ObjectId::stateful_set(set), [set.to_owned()]);
        let shard = if shard.is_empty() { &alone } else { shard };
        match self.decide(shard, set, &BTreeSet::new(), &decision).await? {
            // The pods are gone and their claims are not, so the manifest's own policy can do no harm now.
            Move::Done
                if keep_claims && self.body(&id).is_ok_and(|body| StatefulSet(&body).deletes_claims_when_scaled()) =>
            {
                self.scaled_down(&id, replicas).await?;
                self.resize(&id, replicas, false).await
            }
            Move::Done => Ok(()),
            next => self.act(shard, set, next, keep_claims).await,
        }
    }

    /// Always ends in a wait, for the cluster to show what was done.
    async fn act(&mut self, shard: &[String], set: &str, next: Move, keep_claims: bool) -> Result<(), Interruption> {
        let evicts = !self.change.policy.ignore_disruption_budgets && !matches!(next, Move::Withdraw { .. });
        let id = ObjectId::stateful_set(set);
        let pod = match &next {
            Move::Done => return Ok(()),
            Move::Resize { replicas, stopping: None } => {
                self.resize(&id, *replicas, keep_claims).await?;
                return Err(WaitReason::Progressing.because("scaling").on(id).until_change());
            }
            Move::Evict(pod)
            | Move::Delete(pod)
            | Move::Resize { stopping: Some(pod), .. }
            | Move::Withdraw { pod, .. } => pod.clone(),
        };
        let is_being_deleted = |claim: &str| self.agent.cache.is_claim_being_deleted(&self.workload.namespace, claim);
        if let Err(wait) = roll::spares_claims(&pod, is_being_deleted) {
            return self.call_off_drains(shard).await.and(Err(wait));
        }
        if !matches!(next, Move::Delete(_)) {
            self.drain(shard, &pod, evicts).await?;
        }
        let sent = match next {
            Move::Evict(_) if evicts => self.namespace().evict(&pod, Write::Real).await.map_err(Into::into),
            Move::Resize { replicas, .. } | Move::Withdraw { replicas, .. } => {
                self.scale_away(&id, &pod, replicas, evicts, keep_claims).await
            }
            Move::Done | Move::Evict(_) | Move::Delete(_) => self.delete_pod(&pod).await,
        };
        match sent {
            Ok(()) => self.stopped(&pod).await,
            Err(interruption) => self.call_off_drains(shard).await.and(Err(interruption)),
        }
    }

    /// Kubernetes asks no disruption budget about a scale-down, so the dry run of an eviction does.
    async fn scale_away(
        &mut self,
        set: &ObjectId,
        pod: &Pod,
        replicas: u32,
        evicts: bool,
        keep_claims: bool,
    ) -> Result<(), Interruption> {
        if evicts {
            self.namespace().evict(pod, Write::DryRun).await?;
        }
        self.resize(set, replicas, keep_claims).await
    }

    async fn delete_pod(&self, pod: &Pod) -> Result<(), Interruption> {
        // With its version, so that a pod that has just turned Ready is not taken for one that is down.
        let expected = (&pod.uid, Some(pod.resource_version.as_str()));
        Ok(self.namespace().delete(&pod.id(), expected, Propagation::Background, Write::Real).await?)
    }

    async fn stopped(&mut self, pod: &Pod) -> Result<(), Interruption> {
        tracing::info!(workload = %self.workload, pod = pod.name, ready = pod.ready, "stopped a pod");
        self.agent.metrics.pods_stopped.inc();
        self.run.stopped.insert(pod.name.clone(), (pod.uid.clone(), tracing::debug_span!("pod", pod = pod.name)));
        self.run.deadlines.note_stop();
        self.forget_drain(pod).await?;
        Err(roll::terminating(pod).until_change())
    }

    async fn resize(&mut self, id: &ObjectId, replicas: u32, keep_claims: bool) -> Result<(), Interruption> {
        // A set that the revision lacks has no manifest to apply.
        let listed = self.run.inspection.bodies.contains_key(id);
        let mut object = if listed { self.body(id)? } else { json!({}) };
        object.put("/spec/replicas", replicas);
        if keep_claims && (!listed || StatefulSet(&object).deletes_claims_when_scaled()) {
            object.put(StatefulSet::WHEN_SCALED, "Retain");
        }
        self.update(id, object, if listed { Update::Apply } else { Update::Merge }).await.map(drop)
    }

    pub(super) async fn label_pods(&mut self, set: &str, labels: &Labels) -> Result<(), Interruption> {
        let owner = self.run.inspection.versions.get(&ObjectId::stateful_set(set)).map(|it| it.binding.uid.clone());
        for pod in self.agent.cache.pods(&self.workload.namespace, set).values().filter(|pod| pod.owner == owner) {
            self.namespace().label(&pod.name, &pod.uid, labels).await?;
        }
        Ok(())
    }
}
