//! Inspecting everything but StatefulSets: the namespace, Secrets, supporting objects, Deployments and Jobs.

use ballast_core::{
    bundle::{Bundle, Manifest, Secret},
    findings::ObjectFinding,
    id::{Digest, ObjectId},
    member::{
        claims,
        diff::differences,
        disruption::Group,
        interruption::{ApiError, Interruption},
        jobs,
        json::Object,
        labels, secrets,
        services::{self, Component},
        strategy,
        typed::{Claim, PodOwner},
        view::binding,
    },
    outcome::WaitReason,
    selector::Labels,
};
use serde_json::Value;

use super::{Inspector, Part, adoption::Takeover};
use crate::cluster::{Namespace, Write};

/// Every cluster has it. Dry runs go there while the workload's namespace does not exist.
pub(super) const STAND_IN: &str = "default";

impl Inspector<'_> {
    /// Dry-runs a create. Gives what would be stored, if the server got that far.
    ///
    /// With `replaces`, something that it stands in for is counted by quotas already.
    pub(super) async fn try_create(
        &self,
        id: &ObjectId,
        object: &Value,
        replaces: bool,
    ) -> Result<Option<Value>, Interruption> {
        self.try_new(id, replaces, async |place| place.create(id, object, Write::DryRun).await).await
    }

    /// As `try_create`, for what will be made by an apply. That refuses more, such as a repeated name in `env`.
    pub(super) async fn try_apply_new(
        &self,
        id: &ObjectId,
        object: &Value,
        replaces: bool,
    ) -> Result<Option<Value>, Interruption> {
        let attempt = async |place: Namespace<'_>| match place.apply_new(id, object.clone(), Write::DryRun).await {
            // An apply meets an object of that name before validation, and a create only after.
            Err(error) if error.is_conflict() => place.create(id, object, Write::DryRun).await,
            reply => reply,
        };
        self.try_new(id, replaces, attempt).await
    }

    async fn try_new(
        &self,
        id: &ObjectId,
        replaces: bool,
        attempt: impl AsyncFnOnce(Namespace<'_>) -> Result<Value, ApiError>,
    ) -> Result<Option<Value>, Interruption> {
        let elsewhere = !self.namespace_exists && self.agent.api.resource(id).await?.namespaced;
        match attempt(if elsewhere { self.agent.api.namespace(STAND_IN) } else { self.namespace }).await {
            Ok(stored) => Ok(Some(stored)),
            Err(error) if error.lacks_namespace() => {
                let wait = WaitReason::DependencyMissing.because("an agent that is confined to namespaces makes none");
                Err(wait.on(ObjectId::core("Namespace", &self.workload.namespace)).with_backoff())
            }
            // A binding may name a role that is to come.
            Err(error) if error.passes_dry_run(replaces) || error.is_not_found() => Ok(None),
            // Another namespace's policies say nothing about this one's.
            Err(error) if elsewhere && (400..500).contains(&error.code) && error.code != 429 && !error.is_invalid() => {
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }

    pub(super) async fn new_namespace(&self) -> Result<Option<(ObjectId, Part)>, Interruption> {
        if self.namespace_exists || self.intent.bundle.manifests.is_empty() {
            return Ok(None);
        }
        let id = ObjectId::core("Namespace", &self.workload.namespace);
        let object = self.try_namespace(&id).await?;
        Ok(Some((id.clone(), Part { body: Some(Manifest::new(&object)?), ..changed(id, None, false) })))
    }

    pub(super) async fn secret(&self, secret: &Secret) -> Result<Part, Interruption> {
        let id = ObjectId::core("Secret", &secret.name);
        let live = self.live.get(&id);
        let object = secrets::desired(secret, live, self.workload);
        let Some(live) = live else {
            self.try_create(&id, &object, false).await?;
            return Ok(changed(id, None, false));
        };
        // A Secret that has all it needs may be anyone's, unless it is to be adopted.
        let adopt = self.must_adopt(&id, live);
        let wrong_type = secrets::wrong_type(secret, live);
        if let Some(refusal) = wrong_type.clone().filter(|_| self.is_new_revision()) {
            return Err(refusal.into());
        }
        if secrets::pending(secret, Some(live)).is_empty() && adopt != Ok(true) {
            match secrets::stale_metadata(secret, live).filter(|_| adopt.is_ok()) {
                None => {
                    let notes = wrong_type.iter().map(|it| format!("{id}: {}", it.message)).collect();
                    return Ok(Part { notes, ..Part::default() });
                }
                // An edit on the hub must not reach every cluster at once, outside the stages.
                Some(field) if !self.is_new_revision() => {
                    let note = format!("{id}: {field} is not as on the hub; the next revision writes it");
                    return Ok(Part { notes: vec![note], ..Part::default() });
                }
                Some(_) => {}
            }
        }
        let adopt = adopt?;
        self.namespace.patch(&id, &object, Write::DryRun).await?;
        Ok(Part { differences: secrets::differences(secret, live), ..changed(id, Some(live), adopt) })
    }

    pub(super) async fn object(&self, manifest: &Manifest) -> Result<Part, Interruption> {
        let (id, live) = (manifest.id(), self.live.get(manifest.id()));
        let mut object = self.desired(manifest, live);
        let mut part = match live {
            None => self.try_apply_new(id, &object, false).await.map(|_| changed(id.clone(), None, false))?,
            Some(live) => self.try_update_object(id, live, &mut object).await?,
        };
        let had = || self.request.journal.last_good.as_ref().and_then(|good| good.bundle.manifest(id));
        if live.is_none() && id.is("", "PersistentVolumeClaim") && had().is_some() {
            part.findings.lost_claims.push(id.name.clone());
        }
        if id.is("apps", "Deployment") {
            self.deployment(id, &object, &mut part);
        }
        part.body = (!part.findings.objects.is_empty()).then(|| Manifest::new(&object)).transpose()?;
        Ok(part)
    }

    async fn try_update_object(&self, id: &ObjectId, live: &Value, object: &mut Value) -> Result<Part, Interruption> {
        let notes = self.guard_handover(id, object, live).into_iter().collect();
        let Takeover { adopt, partial } = self.takeover(id, object, live)?;
        if let Some(partial) = partial {
            *object = partial;
        }
        let trial = strategy::trial(object, live);
        let mut applied = self.try_apply(id, trial.as_ref().unwrap_or(object), live, adopt).await?;
        if trial.is_some() {
            applied.put(strategy::FIELD, object.at(strategy::FIELD).clone());
        }

        let mut part = Part { has_strays: adopt, notes, ..Part::default() };
        if !adopt {
            part.remove_strays(id, live, &mut applied, self.exacting);
        }
        match services::stays_headless(live, object).filter(|_| id.is("", "Service")) {
            Some(refusal) if self.exacting && !self.intent.rollback => return Err(refusal.into()),
            Some(refusal) => part.notes.push(format!("{id} is still headless: {}", refusal.message)),
            None => {}
        }
        let has_outgrown =
            |manifest: &Manifest| Claim(object).requested_size() > Claim(&manifest.value()).requested_size();
        if id.is("", "PersistentVolumeClaim") && self.intent.bundle.manifest(id).is_some_and(has_outgrown) {
            part.notes.push(format!("{id} has grown past its manifest's size, and cannot shrink"));
            part.left = self.intent.rollback.then(|| format!("{id} (it has grown, and cannot shrink)"));
        }
        part.differences = differences(id, live, &applied);
        if adopt || !part.differences.is_empty() {
            part.findings = changed(id.clone(), Some(live), adopt).findings;
        }
        Ok(part)
    }

    fn deployment(&self, id: &ObjectId, object: &Value, part: &mut Part) {
        let (live, replicas) = (self.live.get(id), |object: &Value| PodOwner(object).replicas().unwrap_or(1));
        part.group = Some(Group {
            object: id.clone(),
            labels: PodOwner(object).template().labels(),
            live_replicas: live.map_or(0, replicas),
            replicas: replicas(object),
            restarts: false,
        });
        match live.filter(|_| part.findings.objects.is_empty()) {
            None => {
                part.findings.abandoned_claims = live.map(|live| claims::abandoned(live, object)).unwrap_or_default();
                part.component = Some(Component::new(id, live, object, Labels::new()));
                part.starts_pods = Some(object.clone());
            }
            Some(live) => {
                part.component = Some(Component::new(id, Some(live), live, Labels::new()));
                part.outage = jobs::outage(live);
                // One that has not finished rolling is waited for again after a crash, or the failure would be missed.
                if self.request.journal.change.is_some() && !jobs::is_rolled_out(live) {
                    part.findings = changed(id.clone(), Some(live), false).findings;
                }
            }
        }
    }

    /// A Job of the change under way is a step in hand. A newer revision would delete it, or run another beside it.
    pub(super) async fn check_no_job_runs(&self) -> Result<(), Interruption> {
        let manifests = self.request.journal.active().into_iter().flat_map(|change| &change.bundle.manifests);
        for id in manifests.map(|it| it.id()).filter(|id| id.is("batch", "Job")) {
            if self.namespace.get(id).await?.is_some_and(|job| jobs::is_running(&job)) {
                let wait = WaitReason::Progressing.because("the last revision's Job is being finished");
                return Err(wait.on(id).with_backoff());
            }
        }
        Ok(())
    }

    pub(super) async fn job(&self, manifest: &Manifest, last_good: Option<&Bundle>) -> Result<Part, Interruption> {
        let (id, journal, attempt) = (manifest.id(), self.request.journal, self.request.attempt);
        let done = journal
            .change
            .as_ref()
            .is_some_and(|change| change.attempt.is_of_revision(attempt) && change.jobs_done.contains(&id.name));
        let mut part = Part::default();
        let Some(finding) = jobs::due(manifest, self.intent.bundle, last_good).filter(|_| !done) else {
            return Ok(part);
        };
        let live = self.live.get(id);
        live.map(|live| self.must_adopt(id, live)).transpose()?;
        let mut object = self.desired(manifest, None);
        object.annotate(labels::RUN, Digest::of_json(attempt).to_string());
        self.try_apply_new(id, &object, live.is_some()).await?;
        if finding.early || (finding.before && !jobs::is_deleted_after(&object, true)) {
            let labels = PodOwner(&object).template().labels();
            part.group = Some(Group { object: id.clone(), labels, live_replicas: 0, replicas: 0, restarts: false });
        }
        part.findings.jobs.push(finding);
        Ok(Part { body: Some(Manifest::new(&object)?), starts_pods: Some(object), ..part })
    }
}

fn changed(object: ObjectId, live: Option<&Value>, adopt: bool) -> Part {
    let mut part = Part::default();
    part.findings.objects.push(ObjectFinding { object, live: live.map(binding), adopt, late: false });
    part
}
