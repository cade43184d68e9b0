//! The commands that each make a FleetAction, and wait for the controller's answer.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, ensure};
use ballast_core::{
    id::Digest,
    spec::{Action, ActionResult, ActionSpec, Spec},
};
use ballast_resources::{FleetAction, FleetCluster, FleetWorkload};
use futures::TryStreamExt;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;

use super::wait::{Since, Wait, versions};
use crate::{hub::Hub, term::say};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
struct Why {
    /// Why, for the record
    #[arg(long, default_value = "", hide_default_value = true, value_name = "TEXT")]
    reason: String,
}

#[derive(clap::Args)]
struct Clusters {
    /// Only in this cluster; may be repeated
    #[arg(long = "cluster", id = "cluster", value_name = "NAME", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    names: Vec<String>,
}

#[derive(clap::Args)]
pub struct OfRevision {
    /// The workload
    name: String,
    /// The revision that you have looked at; by default the newest
    #[arg(long, value_name = "N")]
    revision: Option<u64>,
    #[command(flatten)]
    why: Why,
}

impl OfRevision {
    async fn spec(&self, hub: &Hub, action: Action) -> Result<ActionSpec> {
        let workload = hub.workload(&self.name).await?;
        let mut revision = self.revision;
        if revision.is_none() {
            // Just after an apply, the status has yet to name the new revision.
            let named = async |it: FleetWorkload| {
                let seen = it.status.filter(|status| Some(status.observed_generation) == workload.metadata.generation);
                Ok(seen.map(|status| status.revision).filter(|&revision| revision > 0))
            };
            let mut revisions = pin!(versions(&hub.client, &workload).try_filter_map(named));
            revision = tokio::time::timeout(ANSWER_TIMEOUT, revisions.try_next()).await.unwrap_or(Ok(None))?;
        }
        ensure!(revision.is_some(), "the newest spec of {} has no revision yet; see `ballast status`", self.name);
        Ok(ActionSpec { revision, ..self.why.spec(&self.name, action) })
    }

    pub async fn overrule(self, hub: &Hub) -> Result<()> {
        submit(hub, self.spec(hub, Action::Overrule).await?).await.map(drop)
    }
}

#[derive(clap::Args)]
pub struct Expedite {
    #[command(flatten)]
    of: OfRevision,
    #[command(flatten)]
    clusters: Clusters,
}

impl Expedite {
    pub async fn run(self, hub: &Hub) -> Result<()> {
        let spec = self.of.spec(hub, Action::Expedite).await?;
        submit(hub, ActionSpec { clusters: self.clusters.names, ..spec }).await.map(drop)
    }
}

#[derive(clap::Args)]
pub struct Approve {
    #[command(flatten)]
    of: OfRevision,
    /// Approve this stage, and not whatever waits now
    #[arg(long, value_name = "NAME")]
    stage: Option<String>,
    /// Approve the risks to volumes that are shown, and not whatever waits now
    #[arg(long)]
    volumes: bool,
    #[command(flatten)]
    clusters: Clusters,
}

impl Approve {
    pub async fn run(self, hub: &Hub) -> Result<()> {
        let spec = self.of.spec(hub, Action::Approve).await?;
        submit(hub, ActionSpec { stage: self.stage, volumes: self.volumes, clusters: self.clusters.names, ..spec })
            .await
            .map(drop)
    }
}

#[derive(clap::Args)]
pub struct Pause {
    /// The workload
    #[arg(required_unless_present = "cluster")]
    name: Option<String>,
    #[command(flatten)]
    clusters: Clusters,
    #[command(flatten)]
    why: Why,
}

impl Pause {
    pub async fn run(self, hub: &Hub, action: Action) -> Result<()> {
        let clusters = self.clusters.names;
        if let Some(name) = &self.name {
            return submit(hub, ActionSpec { clusters, ..self.why.spec(name, action) }).await.map(drop);
        }
        let (api, paused) = (Api::<FleetCluster>::all(hub.client.clone()), action == Action::Pause);
        let reason = Some(self.why.reason).filter(|it| paused && !it.is_empty());
        let patch =
            json!({"metadata": {"annotations": {"ballast.dev/pause-reason": reason}}, "spec": {"paused": paused}});
        for cluster in &clusters {
            api.get_metadata(cluster).await?;
        }
        for cluster in &clusters {
            api.patch(cluster, &PatchParams::default(), &Patch::Merge(&patch)).await?;
            say(format!("fleetcluster/{cluster} {}", if paused { "paused" } else { "resumed" }))?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Rollback {
    /// The workload
    name: String,
    /// The revision to go back to; by default the last one that completed
    #[arg(long, value_name = "N")]
    to: Option<u64>,
    #[command(flatten)]
    why: Why,
    #[command(flatten)]
    wait: Wait,
}

impl Rollback {
    pub async fn run(self, hub: &Hub) -> Result<()> {
        let spec = ActionSpec { revision: self.to, ..self.why.spec(&self.name, Action::Rollback) };
        submit_and_follow(hub, spec, &self.wait).await
    }
}

#[derive(clap::Args)]
pub struct InClusters {
    /// The workload
    name: String,
    #[command(flatten)]
    clusters: Clusters,
    #[command(flatten)]
    why: Why,
}

impl InClusters {
    fn spec(self, action: Action) -> ActionSpec {
        ActionSpec { clusters: self.clusters.names, ..self.why.spec(&self.name, action) }
    }

    pub async fn run(self, hub: &Hub, action: Action) -> Result<()> {
        submit(hub, self.spec(action)).await.map(drop)
    }
}

/// For the actions that make a revision.
#[derive(clap::Args)]
pub struct Roll {
    #[command(flatten)]
    what: InClusters,
    #[command(flatten)]
    wait: Wait,
}

impl Roll {
    pub async fn run(self, hub: &Hub, action: Action) -> Result<()> {
        submit_and_follow(hub, self.what.spec(action), &self.wait).await
    }
}

impl Why {
    fn spec(&self, workload: &str, action: Action) -> ActionSpec {
        ActionSpec { reason: self.reason.clone(), ..ActionSpec::new(workload, action) }
    }
}

async fn submit_and_follow(hub: &Hub, spec: ActionSpec, wait: &Wait) -> Result<()> {
    let workload = hub.workload(&spec.workload).await?;
    let revision = submit(hub, spec).await?;
    wait.for_all(&hub.client, vec![workload], &Since { revision: revision.unwrap_or_default(), secrets: Vec::new() })
        .await
}

/// Returns the revision that the action concerned, or made.
async fn submit(hub: &Hub, mut spec: ActionSpec) -> Result<Option<u64>> {
    // A workload that has been deleted may still hold a permit.
    if spec.action != Action::Release {
        spec.workload_uid = hub.workload(&spec.workload).await?.uid();
    }
    spec.validate()?;
    let me = Api::all(hub.client.clone()).create(&PostParams::default(), &SelfSubjectReview::default()).await?;
    spec.requested_by = me.status.and_then(|it| it.user_info?.username).unwrap_or_default();

    // Named here, so that a request that is repeated after its reply was lost cannot make a second one.
    let prefix = format!("{}-{:?}-", spec.workload, spec.action).to_lowercase();
    let mut action = FleetAction::new(&format!("{prefix}{:.8}", Digest(rand::random())), &spec);
    action.metadata.generate_name = Some(prefix);
    let actions = Api::namespaced(hub.client.clone(), hub.namespace());
    let action = match actions.create(&PostParams::default(), &action).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => actions.get(&action.name_any()).await?,
        created => created?,
    };
    let name = format!("fleetaction/{}", action.name_any());

    let mut answers = pin!(versions(&hub.client, &action).try_filter_map(async |it| Ok(it.status)));
    let answer = tokio::time::timeout(ANSWER_TIMEOUT, answers.try_next()).await.unwrap_or(Ok(None))?;
    let answer = answer.with_context(|| {
        format!("the controller has not answered {name}; it will take effect when it does, unless you delete it")
    })?;
    ensure!(answer.result == ActionResult::Applied, "{name} was rejected: {}", answer.message);
    say(format!("{name}: {}", answer.message))?;
    Ok(answer.revision)
}
