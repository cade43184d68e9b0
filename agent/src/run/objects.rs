//! The steps that write whole objects. Each write names the version that it expects, so none lands on an object that
//! was not inspected.

use std::time::Instant;

use ballast_core::{
    findings::Binding,
    id::ObjectId,
    member::{
        interruption::{ApiError, Interruption},
        json::Object,
        kind::Kind,
        labels, ownership, roll, secrets, strategy, strays,
        typed::StatefulSet,
        view::{Set, binding},
    },
    outcome::FailureReason,
};
use serde_json::Value;

use super::Executor;
use crate::{
    cluster::Write,
    inspect::{Version, can_start},
};

/// A status update changes the resource version, and may beat a write this many times before it counts as an error.
const RACES: usize = 5;

#[derive(Clone, Copy)]
pub enum Update {
    /// The whole object, by server-side apply.
    Apply,
    /// A merge patch.
    Merge,
}

impl Executor<'_> {
    pub(super) fn body(&self, id: &ObjectId) -> Result<Value, Interruption> {
        let missing = || FailureReason::InvalidSpec.because("the plan names an object that the revision lacks").on(id);
        Ok(self.run.inspection.bodies.get(id).ok_or_else(missing)?.value())
    }

    pub(super) fn remember(&mut self, id: &ObjectId, written: &Value) {
        self.run.inspection.versions.insert(id.clone(), Version::of(written));
    }

    /// The live object, if it is still the one that was last read or written.
    pub(super) async fn unchanged(&self, id: &ObjectId) -> Result<Value, Interruption> {
        let known = self.run.inspection.versions.get(id).map(|known| &known.binding);
        let live = self.namespace().get(id).await?;
        live.filter(|live| Some(&binding(live)) == known && !live.is_terminating())
            .ok_or_else(|| Interruption::Conflict(id.clone()))
    }

    /// Writes `object` over the version that was last read or written.
    pub(super) async fn update(
        &mut self,
        id: &ObjectId,
        mut object: Value,
        how: Update,
    ) -> Result<Value, Interruption> {
        let known = self.run.inspection.versions.get(id).cloned().ok_or_else(|| Interruption::Conflict(id.clone()))?;
        let cached = self.cached(&id.name).filter(|_| Kind::of(id).is_gated());
        let mut version = cached.map_or(known.resource_version, |running| running.set.resource_version.clone());
        object.put("/metadata/uid", known.binding.uid.as_str());
        let mut conflict = ApiError::default();
        for _ in 0..RACES {
            object.put("/metadata/resourceVersion", version);
            let written = match how {
                Update::Apply => self.namespace().apply(id, &object, labels::MANAGER, Write::Real).await,
                Update::Merge => self.namespace().patch(id, &object, Write::Real).await,
            };
            match written {
                Ok(written) => {
                    self.remember(id, &written);
                    return Ok(written);
                }
                Err(error) => {
                    // Whatever the error says, it may be about another object than the one that was inspected.
                    version = Version::of(&self.unchanged(id).await?).resource_version;
                    if !error.is_conflict() {
                        return Err(error.into());
                    }
                    conflict = error;
                }
            }
        }
        Err(conflict.into())
    }

    pub(super) async fn adopt(&mut self, id: &ObjectId, inspected: &Binding) -> Result<(), Interruption> {
        let live = self.unchanged(id).await?;
        if binding(&live) != *inspected {
            return Err(Interruption::Conflict(id.clone()));
        }
        self.remember(id, &live);
        tracing::info!(workload = %self.workload, object = %id, "adopting");
        self.update(id, ownership::adoption(&live, self.workload), Update::Merge).await.map(drop)
    }

    pub(super) async fn apply(&mut self, id: &ObjectId) -> Result<(), Interruption> {
        match Kind::of(id) {
            Kind::StatefulSet => self.apply_set(id).await,
            Kind::Deployment | Kind::Job | Kind::Plain => {
                // A LimitRange, say, may change what is admitted.
                self.run.inspection.proven.clear();
                if id.is("", "Secret") { self.apply_secret(id).await } else { self.apply_object(id).await }
            }
        }
    }

    async fn apply_set(&mut self, id: &ObjectId) -> Result<(), Interruption> {
        let set = self.body(id)?;
        self.check_set_may_be_written(id, &set).await?;
        if self.exists(id) {
            self.take_over_strays(id).await?;
            let sent = Instant::now();
            let written = self.update(id, set, Update::Apply).await?;
            self.run.last_write = Some((Set::of(&written), sent));
        } else {
            self.create(id, set).await?;
        }
        self.run.unwritten.remove(&id.name);
        Ok(())
    }

    async fn apply_object(&mut self, id: &ObjectId) -> Result<(), Interruption> {
        let object = self.body(id)?;
        self.check_pods_can_start(id, &object).await?;
        if self.exists(id) {
            self.take_over_strays(id).await?;
            if let Some(patch) = strategy::switch_to_recreate(&object) {
                self.update(id, patch, Update::Merge).await?;
            }
            self.update(id, object, Update::Apply).await?;
            self.run.last_write = None;
        } else if id.is("", "Namespace") {
            // Not by an apply, which would take the right to edit any namespace. Another workload may have made it since.
            match self.namespace().create(id, &object, Write::Real).await {
                Err(error) if !error.is_conflict() => return Err(error.into()),
                _ => {}
            }
        } else {
            self.create(id, object).await?;
        }
        Ok(())
    }

    /// As far as the inspection and this run's own writes show.
    fn exists(&self, id: &ObjectId) -> bool {
        self.run.inspection.versions.contains_key(id)
    }

    pub(super) async fn create(&mut self, id: &ObjectId, object: Value) -> Result<Value, Interruption> {
        let reply = self.namespace().apply_new(id, object, Write::Real).await;
        self.created(id, reply)
    }

    async fn take_over_strays(&mut self, id: &ObjectId) -> Result<(), Interruption> {
        if !self.run.inspection.with_strays.contains(id) {
            return Ok(());
        }
        let live = self.unchanged(id).await?;
        if strays::without(id, &live).is_some() {
            self.remember(id, &live);
            self.update(id, strays::takeover(id, &live), Update::Merge).await?;
        }
        Ok(())
    }

    /// Asks only if the inspection could not tell.
    pub(super) async fn check_pods_can_start(&self, id: &ObjectId, object: &Value) -> Result<(), Interruption> {
        if let Some(doubts) = self.run.inspection.doubts.get(id).filter(|doubts| doubts.unproven) {
            can_start(self.namespace(), id, object, Some(doubts)).await?;
        }
        Ok(())
    }

    pub(super) async fn check_set_may_be_written(&self, id: &ObjectId, set: &Value) -> Result<(), Interruption> {
        self.check_pods_can_start(id, set).await?;
        if StatefulSet(set).deletes_claims_when_scaled() && self.exists(id) {
            self.scaled_down(id, Set::of(set).replicas()).await?;
        }
        Ok(())
    }

    /// Under a new `Delete` policy, the claims of a pod that is still being scaled away would go with it. The cache
    /// may not show that pod.
    pub(super) async fn scaled_down(&self, id: &ObjectId, replicas: u32) -> Result<(), Interruption> {
        let live = self.unchanged(id).await?;
        if StatefulSet(&live).deletes_claims_when_scaled() {
            return Ok(());
        }
        roll::scaled_down(&self.namespace().running(Set::of(&live)).await?, replicas)
    }

    fn created(&mut self, id: &ObjectId, reply: Result<Value, ApiError>) -> Result<Value, Interruption> {
        match reply.inspect(|written| self.remember(id, written)) {
            Err(error) if error.is_conflict() => Err(Interruption::Conflict(id.clone())),
            // The cluster has stopped serving its kind since the agent looked that up.
            Err(error) if error.code == 404 && !error.lacks_namespace() && self.change.is_rolling_back() => {
                Err(FailureReason::InvalidSpec.because(error.message).on(id).into())
            }
            reply => Ok(reply?),
        }
    }

    async fn apply_secret(&mut self, id: &ObjectId) -> Result<(), Interruption> {
        let bundle = self.run.inspection.bundle.clone();
        let secret =
            bundle.secrets.iter().find(|it| it.name == id.name).ok_or_else(|| Interruption::Conflict(id.clone()))?;
        if self.exists(id) {
            let live = self.unchanged(id).await?;
            return self
                .update(id, secrets::desired(secret, Some(&live), self.workload), Update::Merge)
                .await
                .map(drop);
        }
        let created = self.namespace().create(id, &secrets::desired(secret, None, self.workload), Write::Real).await;
        self.created(id, created).map(drop)
    }
}
