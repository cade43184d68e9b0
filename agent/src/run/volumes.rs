//! The step that grows claims.

use std::collections::BTreeSet;

use ballast_core::{
    findings::Growth,
    id::ObjectId,
    member::{
        assess::grows_with_its_template,
        claims,
        growth::{Mount, Progress, progress},
        interruption::Interruption,
        json::Object,
        typed::{Claim, StatefulSet},
        view::{Set, binding},
    },
    outcome::{FailureReason, WaitReason},
};
use serde_json::{Value, json};

use super::Executor;
use crate::cluster::Write;

impl Executor<'_> {
    /// Kubernetes may have made a claim from the old template since the inspection. Once the template has changed,
    /// nothing would show that the claim is to grow.
    pub(super) async fn check_grown(&self, live: &Value, next: &Value) -> Result<(), Interruption> {
        self.check_requested(&Set::of(live), claims::growing(live, next).collect()).await
    }

    /// A claim cannot grow until it is bound, and one may have been made from the old template at the last moment.
    /// With every pod Ready, all are there to be seen.
    pub(super) async fn check_late_claims(&self) -> Result<(), Interruption> {
        let sets = self.run.inspection.findings.sets.iter().filter(|_| !self.change.is_rolling_back());
        for set in sets.filter(|set| claims::may_lag(set)) {
            let body = self.body(&ObjectId::stateful_set(&set.name))?;
            self.check_requested(&Set::of(&body), StatefulSet(&body).claim_templates().collect()).await?;
        }
        Ok(())
    }

    /// Conflicts if a claim of these templates has yet to ask for its size.
    async fn check_requested(&self, set: &Set, templates: Vec<Claim<'_>>) -> Result<(), Interruption> {
        let names = templates.iter().flat_map(|it| set.ordinals.clone().map(|ordinal| set.claim(it.name(), ordinal)));
        let claims = self.namespace().claims(names.collect()).await?;
        let mut growth = claims::growth(templates, &set.name, set.ordinals.clone(), &claims).into_iter();
        match growth.find(|it| it.size.parse().is_ok_and(|size| Claim(&claims[&it.claim]).requested_size() < size)) {
            Some(missed) => Err(Interruption::Conflict(ObjectId::core("PersistentVolumeClaim", &missed.claim))),
            None => Ok(()),
        }
    }

    async fn is_catching_up(&self, set: &str, claim: &str) -> Result<bool, Interruption> {
        let id = ObjectId::stateful_set(set);
        Ok(!grows_with_its_template(&self.unchanged(&id).await?, &self.body(&id)?, claim))
    }

    pub(super) async fn grow(
        &mut self,
        lane: usize,
        shard: &[String],
        set: &str,
        claims: &[Growth],
    ) -> Result<(), Interruption> {
        let running = self.observe(&[set.into()]).await?.remove(0);
        let in_use = running.set.claims(running.set.ordinals.clone());
        let (since, context) = (self.since(lane), self.change.health_context(self.now));
        let (mut due, mut growing) = (BTreeSet::new(), None);
        let mut deferred = None;
        for growth in claims {
            let id = ObjectId::core("PersistentVolumeClaim", &growth.claim);
            let claim = self.namespace().get(&id).await?.filter(|claim| binding(claim).uid == growth.uid);
            let (Some(claim), Ok(size)) = (claim, growth.size.parse()) else { return Err(Interruption::Conflict(id)) };
            let old_pod =
                running.members().find(|pod| pod.claims.contains(&growth.claim) && context.before.contains(&pod.uid));
            let mount = match old_pod {
                Some(_) => Mount::Old,
                None if in_use.contains(&growth.claim) => Mount::New,
                None => Mount::None,
            };
            let progress = match progress(&claim, size, mount, since, context) {
                // It was small before this revision, which therefore goes on. The next inspection names it.
                Err(_) if self.is_catching_up(set, &growth.claim).await? => continue,
                progress => progress?,
            };
            match progress {
                Progress::Grown => continue,
                Progress::Growing => {}
                Progress::Deferred(why) => deferred = Some(WaitReason::DependencyMissing.because(why).on(&id)),
                Progress::NeedsRestart => due.extend(old_pod.map(|pod| pod.uid.clone())),
                Progress::Unrequested => {
                    // With its version, so that a claim that someone has just made larger is not made smaller.
                    let mut patch = json!({"metadata": {"resourceVersion": claim.resource_version()}});
                    patch.put(Claim::REQUESTED_SIZE, growth.size.as_str());
                    self.namespace().patch(&id, &patch, Write::Real).await?;
                }
            }
            growing.get_or_insert((id, &growth.size));
        }
        let Some((id, size)) = growing else { return Ok(()) };
        if let Some(wait) = deferred {
            self.got_further(lane);
            return Err(wait.with_backoff());
        }
        self.wake_at(context.deadline(since));
        if !due.is_empty()
            && let Err(interruption) = self.replace_pods(shard, set, &due).await
        {
            match &interruption {
                Interruption::Wait(wait, _)
                    if ![WaitReason::DisruptionBudget, WaitReason::Progressing].contains(&wait.reason) =>
                {
                    self.got_further(lane)
                }
                // Preflight could not know of this restart, so nothing has shown that it can ever happen.
                Interruption::Wait(wait, _) if self.now >= context.deadline(since) => {
                    return Err(FailureReason::VolumeResizeFailed
                        .because(format!("its pod must restart, and could not: {wait}"))
                        .on(id)
                        .into());
                }
                Interruption::Wait(..)
                | Interruption::Fail(_)
                | Interruption::Transient(_)
                | Interruption::Conflict(_) => {}
            }
            return Err(interruption);
        }
        Err(WaitReason::Progressing.because(format!("it is growing to {size}")).on(id).with_backoff())
    }
}
