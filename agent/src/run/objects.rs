//! The steps that write whole objects. Each write names the version that it expects, so none lands on an object that
//! was not inspected.

use std::time::Instant;

use ballast_core::{
    findings::Binding,
    id::ObjectId,
    member::{
        interruption::{ApiError, Interruption},
        json::Object,
        labels, needs, ownership, roll, secrets, strategy, strays,
        typed::{PodObject, StatefulSet},
        view::{Set, binding},
    },
    outcome::{FailureReason, WaitReason},
};
use serde::Deserialize;
use serde_json::Value;

use super::{Executor, pre_stop::FRESH};
use crate::{
    cluster::{Propagation, Write},
    inspect::{Version, can_start},
    leave,
};

/// A status update changes the resource version, and may beat a write this many times before it counts as an error.
const RACES: usize = 5;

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

    /// Applies `object`, or merges it if it is a patch, over the version that was last read or written.
    pub(super) async fn update(
        &mut self,
        id: &ObjectId,
        mut object: Value,
        merge: bool,
    ) -> Result<Value, Interruption> {
        let known = self.run.inspection.versions.get(id).cloned().ok_or_else(|| Interruption::Conflict(id.clone()))?;
        let cached = self.cached(&id.name).filter(|_| id.is_stateful_set());
        let mut version = cached.map_or(known.resource_version, |running| running.set.resource_version.clone());
        object.put("/metadata/uid", known.binding.uid.as_str());
        let mut conflict = ApiError::default();
        for _ in 0..RACES {
            object.put("/metadata/resourceVersion", version);
            let written = if merge {
                self.namespace().patch(id, &object, Write::Real).await
            } else {
                self.namespace().apply(id, &object, labels::MANAGER, Write::Real).await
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
        self.update(id, ownership::adoption(&live, self.workload), true).await.map(drop)
    }

    pub(super) async fn apply(&mut self, id: &ObjectId) -> Result<(), Interruption> {
        if !id.is_stateful_set() {
            // A LimitRange, say, may change what is admitted.
            self.run.inspection.proven.clear();
        }
        if id.is("", "Secret") {
            return self.apply_secret(id).await;
        }
        let object = self.body(id)?;
        self.before_writing(id, &object).await?;
        if self.run.inspection.versions.contains_key(id) {
            if self.run.inspection.with_strays.contains(id) {
                self.take_over_strays(id).await?;
            }
            if let Some(patch) = strategy::switch_to_recreate(&object) {
                self.update(id, patch, true).await?;
            }
            let sent = Instant::now();
            let written = self.update(id, object, false).await?;
            self.run.last_write = id.is_stateful_set().then(|| (Set::of(&written), sent));
        } else if id.is("", "Namespace") {
            // Not by an apply, which would take the right to edit any namespace. Another workload may have made it since.
            match self.namespace().create(id, &object, Write::Real).await {
                Err(error) if !error.is_conflict() => return Err(error.into()),
                _ => {}
            }
        } else {
            let created = self.namespace().apply_new(id, object, Write::Real).await;
            self.created(id, created)?;
        }
        if id.is_stateful_set() {
            self.run.unwritten.remove(&id.name);
        }
        Ok(())
    }

    async fn take_over_strays(&mut self, id: &ObjectId) -> Result<(), Interruption> {
        let live = self.unchanged(id).await?;
        if strays::without(id, &live).is_some() {
            self.remember(id, &live);
            self.update(id, strays::takeover(id, &live), true).await?;
        }
        Ok(())
    }

    pub(super) async fn before_writing(&self, id: &ObjectId, object: &Value) -> Result<(), Interruption> {
        if let Some(doubts) = self.run.inspection.doubts.get(id).filter(|doubts| doubts.unproven) {
            can_start(self.namespace(), id, object, Some(doubts)).await?;
        }
        if id.is_stateful_set()
            && StatefulSet(object).deletes_claims_when_scaled()
            && self.run.inspection.versions.contains_key(id)
        {
            self.scaled_down(id, Set::of(object).replicas()).await?;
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

    pub(super) fn created(&mut self, id: &ObjectId, reply: Result<Value, ApiError>) -> Result<Value, Interruption> {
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
        if self.run.inspection.versions.contains_key(id) {
            let live = self.unchanged(id).await?;
            return self.update(id, secrets::desired(secret, Some(&live), self.workload), true).await.map(drop);
        }
        let created = self.namespace().create(id, &secrets::desired(secret, None, self.workload), Write::Real).await;
        self.created(id, created).map(drop)
    }

    pub(super) async fn release(&mut self, id: &ObjectId, inspected: &Binding) -> Result<(), Interruption> {
        let live = self.namespace().get(id).await?.filter(|live| binding(live).uid == inspected.uid);
        match live {
            Some(live) => Ok(leave::release(self.namespace(), self.workload, id, &live).await.map(drop)?),
            None => Ok(()),
        }
    }

    pub(super) async fn delete(&mut self, id: &ObjectId, inspected: &Binding) -> Result<(), Interruption> {
        let Some(live) = self.namespace().get(id).await?.filter(|live| binding(live).uid == inspected.uid) else {
            return Ok(());
        };
        if !live.is_terminating() {
            if binding(&live) != *inspected || !self.is_ours(&live) || (id.is_stateful_set() && Set::of(&live).held) {
                return Err(Interruption::Conflict(id.clone()));
            }
            if self.is_mounted(id).await? {
                return self.release(id, inspected).await;
            }
            tracing::info!(workload = %self.workload, object = %id, "deleting");
            // A set is gone only once its pods are, so that what they mount is not taken from under them.
            let propagation = if id.group() == "apps" { Propagation::Foreground } else { Propagation::Background };
            let version = Version::of(&live).resource_version;
            self.namespace().delete(id, (&inspected.uid, Some(&version)), propagation, Write::Real).await?;
            if id.group() != "apps" {
                return Ok(());
            }
        }
        Err(WaitReason::Terminating.because("it is still being deleted").on(id).with_backoff())
    }

    async fn is_mounted(&mut self, id: &ObjectId) -> Result<bool, Interruption> {
        if !id.is("", "ConfigMap") && !id.is("", "ServiceAccount") {
            // Its pods may go with it.
            self.run.mounted = None;
            return Ok(false);
        }
        // One list serves the objects that are dropped together.
        let mounted = match self.run.mounted.take().filter(|(read, _)| read.elapsed() <= FRESH) {
            Some(mounted) => mounted,
            None => {
                let pods: Vec<References> = self.namespace().list("v1", "Pod", "").await?;
                (Instant::now(), pods.into_iter().flat_map(|pod| pod.0).collect())
            }
        };
        Ok(self.run.mounted.insert(mounted).1.contains(id))
    }
}

/// What a pod that runs refers to. A namespace's whole pods would not fit in the agent.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct References(Vec<ObjectId>);

impl From<Value> for References {
    fn from(pod: Value) -> Self {
        let runs = !pod.is_terminating() && !PodObject(&pod).has_ended();
        Self(needs::references(&pod).filter(|_| runs).collect())
    }
}
