//! Applies one change, and watches the members while it rolls.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result};
use ballast_core::spec::WorkloadStatus;
use ballast_lab::{Observer, Timeline};
use ballast_proto::wire;
use ballast_resources::FleetWorkload;
use futures::{TryStreamExt, future::ready};
use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{PersistentVolumeClaim, Pod},
};
use kube::{Api, Resource, ResourceExt, api::ListParams};
use serde::de::DeserializeOwned;

use crate::{
    commands::{apply, wait},
    files::Document,
    hub::Hub,
    sandbox::Sandbox,
    views,
};

const PATIENCE: Duration = Duration::from_mins(5);

pub struct Stage<'a> {
    pub sandbox: &'a Sandbox,
    pub hub: &'a Hub,
}

/// How a change ended.
pub struct Scene {
    pub status: WorkloadStatus,
    pub timeline: Timeline,
    pub pods: Vec<Pod>,
    pub claims: Vec<PersistentVolumeClaim>,
}

impl Stage<'_> {
    /// Returns the workloads among `documents`.
    pub async fn apply(&self, documents: Vec<Document>) -> Result<Vec<FleetWorkload>> {
        let objects = apply::check(documents, self.hub)?;
        for namespace in objects.iter().filter_map(|(_, document)| document.namespace()) {
            self.sandbox.hub().create_namespace(namespace).await?;
        }
        apply::apply(self.hub, &objects, false, |_| Ok(())).await
    }

    /// `documents` hold one workload, of `namespace`.
    pub async fn play(&self, namespace: &str, documents: Vec<Document>) -> Result<Scene> {
        let observer = Observer::start(self.sandbox.members(), namespace).await?;
        let workload = self.apply(documents).await?.pop().context("there is no workload")?;
        let status = self.outcome(&workload).await?;
        let (pods, claims) = (self.everywhere(namespace).await?, self.everywhere(namespace).await?);
        Ok(Scene { status, timeline: observer.timeline().await?, pods, claims })
    }

    /// The status once the rollout is Ready, or has stalled or needs approval and no cluster is still at work.
    pub async fn outcome(&self, workload: &FleetWorkload) -> Result<WorkloadStatus> {
        let (key, generation) = (workload.key(), workload.metadata.generation.unwrap_or_default());
        let mut last = WorkloadStatus::default();
        let ended = {
            let statuses = wait::statuses(&self.hub.client, workload).inspect_ok(|status| last.clone_from(status));
            let mut ends = pin!(statuses.try_filter(|status| {
                let busy = status.attention.iter().any(|it| ["RollingBack", "Preflight"].contains(&it.reason.as_str()));
                let halted = (status.holds("Stalled", generation) || needs_approval(status))
                    && status.clusters.rolling == 0
                    && !busy;
                ready(halted || status.holds("Ready", generation))
            }));
            tokio::time::timeout(PATIENCE, ends.try_next()).await.unwrap_or(Ok(None))?
        };
        if ended.is_none() {
            views::status::one(&wire::Workload::from_status(&key, &last), false).eprint();
        }
        ended.with_context(|| format!("{key} neither became Ready nor failed in {} minutes", PATIENCE.as_secs() / 60))
    }

    pub async fn everywhere<K>(&self, namespace: &str) -> Result<Vec<K>>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + std::fmt::Debug,
    {
        let mut all = Vec::new();
        for member in self.sandbox.members() {
            all.extend(Api::<K>::namespaced(member.client(), namespace).list(&ListParams::default()).await?);
        }
        Ok(all)
    }
}

impl Scene {
    pub fn ready_on(&self, image: &str) -> usize {
        let runs =
            |pod: &&Pod| pod.spec.iter().flat_map(|it| &it.containers).all(|it| it.image.as_deref() == Some(image));
        self.pods.iter().filter(runs).filter(|pod| is_ready(pod)).count()
    }

    pub fn claims_of(&self, size: &str) -> usize {
        let capacity = |claim: &PersistentVolumeClaim| claim.status.clone()?.capacity?.remove("storage");
        self.claims.iter().filter_map(capacity).filter(|capacity| capacity.0 == size).count()
    }

    /// Of its pods and its claims.
    pub fn uids(&self) -> Vec<Option<String>> {
        self.pods.iter().map(ResourceExt::uid).chain(self.claims.iter().map(ResourceExt::uid)).collect()
    }

    /// The first failure's reason, and a sentence about it.
    pub fn failure(&self) -> (&str, String) {
        self.status.attention.first().map_or(("", "nothing failed".into()), |it| {
            (&it.reason, views::joined(&[&it.reason, &it.object, &it.field, &it.message], ": "))
        })
    }
}

pub fn needs_approval(status: &WorkloadStatus) -> bool {
    status.attention.iter().any(|it| it.reason == "Approval")
}

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}
