//! Holding a workload's pods, and the namespace that is made for them, to the `baseline` Pod Security level.

use ballast_core::{
    bundle::Manifest,
    id::ObjectId,
    member::{desired, interruption::Interruption, json::Object, pod_security},
    outcome::FailureReason,
};
use serde_json::Value;

use super::{Inspector, dry_run::STAND_IN};
use crate::cluster::Write;

impl Inspector<'_> {
    /// What to apply for a manifest.
    pub(super) fn desired(&self, manifest: &Manifest, live: Option<&Value>) -> Value {
        let mut object = desired::desired(manifest, live, self.intent);
        let last_good = self.request.journal.last_good.as_ref().and_then(|good| good.bundle.manifest(manifest.id()));
        let changed = last_good.filter(|good| *good != manifest);
        pod_security::note_last_privileged(&mut object, self.live.get(manifest.id()), changed);
        object
    }

    /// Makes a request only when there is something to refuse.
    pub(super) async fn check_pod_security(&self) -> Result<(), Interruption> {
        if self.agent.limits.allow_privileged || self.intent.rollback {
            return Ok(());
        }
        let journal = self.request.journal;
        let earlier = [journal.last_good.as_ref().map(|it| &it.bundle), journal.change.as_ref().map(|it| &it.bundle)];
        let verdict = self.intent.bundle.manifests.iter().try_for_each(|manifest| {
            let live = self.live.get(manifest.id());
            let admitted: Vec<_> =
                earlier.iter().flatten().filter_map(|bundle| bundle.manifest(manifest.id())).collect();
            pod_security::check(manifest, live, &admitted, &self.intent.bundle.keep_live)
        });
        let Err(refusal) = verdict else { return Ok(()) };
        let found = self.namespace_named(&self.workload.namespace).await?;
        if found.is_some_and(|it| pod_security::allows_privileged(&it)) { Ok(()) } else { Err(refusal.into()) }
    }

    async fn namespace_named(&self, name: &str) -> Result<Option<Value>, Interruption> {
        match self.agent.api.namespace("").get(&ObjectId::core("Namespace", name)).await {
            // A confined agent's Role may not reach it.
            Err(error) if error.code == 403 => Ok(None),
            reply => Ok(reply?),
        }
    }

    /// Gives the namespace to make, once it has passed a dry run.
    pub(super) async fn try_namespace(&self, id: &ObjectId) -> Result<Value, Interruption> {
        let plain = desired::namespace(&id.name);
        if !self.agent.limits.allow_privileged && self.default_is_not_stricter().await? {
            let mut labelled = plain.clone();
            pod_security::enforce_baseline(&mut labelled);
            match self.try_create(id, &labelled, false).await {
                // Setting a level may take a right of its own, as it does under Rancher.
                Err(Interruption::Fail(refusal)) if refusal.reason == FailureReason::AdmissionDenied => {}
                tried => return tried.map(|_| labelled),
            }
        }
        self.try_create(id, &plain, false).await.map(|_| plain)
    }

    /// A label replaces the cluster's default level. No API shows that default, but a namespace without a label has it.
    async fn default_is_not_stricter(&self) -> Result<bool, Interruption> {
        if self.namespace_named(STAND_IN).await?.is_none_or(|it| it.label(pod_security::ENFORCE).is_some()) {
            return Ok(false);
        }
        let (id, pod) = (ObjectId::core("Pod", ""), pod_security::ordinary_pod());
        match self.agent.api.namespace(STAND_IN).create(&id, &pod, Write::DryRun).await.map_err(Interruption::from) {
            Ok(_) => Ok(true),
            Err(Interruption::Fail(_)) => Ok(false),
            Err(interruption) => Err(interruption),
        }
    }
}
