//! The steps that hand an object back, or delete it. Neither touches one that has replaced what was inspected.

use std::time::Instant;

use ballast_core::{
    findings::Binding,
    id::ObjectId,
    member::{
        interruption::Interruption,
        json::Object,
        kind::{Kind, keeps_pods},
        needs,
        typed::PodObject,
        view::binding,
    },
    outcome::WaitReason,
};
use serde::Deserialize;
use serde_json::Value;

use super::{Executor, pre_stop::FRESH};
use crate::{
    cluster::{Propagation, Write},
    leave,
};

impl Executor<'_> {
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
            let is_held = Kind::of(id).gated_set(&live).is_some_and(|set| set.held);
            if binding(&live) != *inspected || !self.is_ours(&live) || is_held {
                return Err(Interruption::Conflict(id.clone()));
            }
            if self.is_mounted(id).await? {
                return self.release(id, inspected).await;
            }
            tracing::info!(workload = %self.workload, object = %id, "deleting");
            // A set is gone only once its pods are, so that what they mount is not taken from under them.
            let propagation = if keeps_pods(id) { Propagation::Foreground } else { Propagation::Background };
            self.namespace()
                .delete(id, (&inspected.uid, Some(live.resource_version())), propagation, Write::Real)
                .await?;
            if !keeps_pods(id) {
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
