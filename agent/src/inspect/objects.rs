//! Inspecting objects that start no pods: the namespace, Secrets, and plain manifests.

use ballast_core::{
    bundle::{Manifest, Secret},
    id::ObjectId,
    member::{diff::differences, interruption::Interruption, json::Object, secrets, services, strategy, typed::Claim},
};
use serde_json::Value;

use super::{Inspector, Part, adoption::Takeover};
use crate::cluster::Write;

impl Inspector<'_> {
    pub(super) async fn new_namespace(&self) -> Result<Option<(ObjectId, Part)>, Interruption> {
        if self.namespace_exists || self.intent.bundle.manifests.is_empty() {
            return Ok(None);
        }
        let id = ObjectId::core("Namespace", &self.workload.namespace);
        let object = self.try_namespace(&id).await?;
        Ok(Some((id.clone(), Part { body: Some(Manifest::new(&object)?), ..Part::written(id, None, false) })))
    }

    pub(super) async fn secret(&self, secret: &Secret) -> Result<Part, Interruption> {
        let id = ObjectId::core("Secret", &secret.name);
        let live = self.live.get(&id);
        let object = secrets::desired(secret, live, self.workload);
        let Some(live) = live else {
            self.try_create(&id, &object, false).await?;
            return Ok(Part::written(id, None, false));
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
        Ok(Part { differences: secrets::differences(secret, live), ..Part::written(id, Some(live), adopt) })
    }

    pub(super) async fn plain(&self, manifest: &Manifest) -> Result<Part, Interruption> {
        let id = manifest.id();
        let (mut part, object) = self.try_object(manifest).await?;
        let had = || self.request.journal.last_good.as_ref().and_then(|good| good.bundle.manifest(id));
        if id.is("", "PersistentVolumeClaim") && !self.live.contains_key(id) && had().is_some() {
            part.findings.lost_claims.push(id.name.clone());
        }
        part.with_body(&object)
    }

    /// Dry-runs the manifest's apply. Gives what that would change, and the object to apply.
    pub(super) async fn try_object(&self, manifest: &Manifest) -> Result<(Part, Value), Interruption> {
        let (id, live) = (manifest.id(), self.live.get(manifest.id()));
        let mut object = self.desired(manifest, live);
        let part = match live {
            None => self.try_apply_new(id, &object, false).await.map(|_| Part::written(id.clone(), None, false))?,
            Some(live) => self.try_update_object(id, live, &mut object).await?,
        };
        Ok((part, object))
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
            part.findings = Part::written(id.clone(), Some(live), adopt).findings;
        }
        Ok(part)
    }
}
