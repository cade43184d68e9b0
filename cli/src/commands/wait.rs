//! Following a rollout to its end.

use std::pin::pin;

use anyhow::{Context, Result, bail, ensure};
use ballast_core::spec::{Span, WorkloadStatus};
use ballast_proto::wire;
use ballast_resources::FleetWorkload;
use futures::{Stream, StreamExt, future::try_join_all};
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use serde::de::DeserializeOwned;

use super::secrets;
use crate::{files::Document, term::note, views};

#[derive(clap::Args)]
pub struct Wait {
    /// Follow the rollout, and fail unless it ends Ready
    #[arg(long)]
    wait: bool,

    /// Stop waiting after this long; the rollout goes on
    #[arg(long, value_name = "DURATION", requires = "wait")]
    timeout: Option<Span>,
}

/// What a status must be of, besides the workload's generation, if it is to count.
pub struct Since<'a> {
    /// This revision or a later one.
    pub revision: u64,
    /// A revision that has taken in these Secrets. Editing one changes no generation.
    pub secrets: Vec<&'a Document>,
}

impl Wait {
    /// Follows `workloads`, and any others that use the Secrets. Does nothing without `--wait`.
    pub async fn for_all(&self, client: &Client, mut workloads: Vec<FleetWorkload>, since: &Since<'_>) -> Result<()> {
        if !self.wait {
            return Ok(());
        }
        workloads.extend(secrets::other_users(client, &since.secrets, &workloads).await?);
        let all = try_join_all(workloads.iter().map(|it| until_ready(client, it, since)));
        match self.timeout {
            None => all.await,
            Some(limit) => tokio::time::timeout(limit.0, all).await.ok().with_context(|| {
                format!("not Ready after {limit}; the rollout goes on, and `ballast status` shows it")
            })?,
        }
        .map(drop)
    }
}

async fn until_ready(client: &Client, workload: &FleetWorkload, since: &Since<'_>) -> Result<()> {
    let (key, generation) = (workload.key(), workload.metadata.generation.unwrap_or_default());
    let mut statuses = pin!(statuses(client, workload));
    let (mut shown, mut awaited) = (Default::default(), None);
    while let Some(status) = statuses.next().await.transpose()? {
        if status.revision < since.revision {
            continue;
        }
        // A stall that no cluster caused is the hub refusing to make a revision, so none is on its way.
        let ended =
            status.holds("Ready", generation) || status.holds("Stalled", generation) && status.clusters.failed > 0;
        if ended && let Some(secret) = secrets::unseen(client, workload, status.revision, &since.secrets).await? {
            if awaited.replace(secret) != Some(secret) {
                note(format!("{key}: waiting for the controller to see Secret/{secret}"));
            }
            continue;
        }
        let view = wire::Workload::from_status(&key, &status);
        let progress = views::status::progress(&view);
        if progress != shown {
            progress.print()?;
            shown = progress;
        }
        if status.holds("Stalled", generation) {
            bail!("{key} has stalled: {}: {}", view.reason, view.message);
        }
        if status.holds("Ready", generation) {
            return Ok(());
        }
    }
    bail!("the watch of {key} ended")
}

/// Each status of this generation of a workload. It fails if the workload is edited again, or deleted.
pub fn statuses(client: &Client, workload: &FleetWorkload) -> impl Stream<Item = Result<WorkloadStatus>> + use<> {
    let (key, generation) = (workload.key(), workload.metadata.generation);
    let of_this_generation = move |seen: Result<FleetWorkload>| {
        let seen = seen?;
        ensure!(seen.metadata.deletion_timestamp.is_none(), "{key} is being deleted");
        ensure!(seen.metadata.generation <= generation, "{key} was changed again by someone else");
        Ok(seen.status.filter(|status| Some(status.observed_generation) == generation))
    };
    versions(client, workload).filter_map(move |seen| std::future::ready(of_this_generation(seen).transpose()))
}

/// Each version of an object, through lost connections. It fails if the object goes, or the user may not watch it.
pub fn versions<K>(client: &Client, object: &K) -> impl Stream<Item = Result<K>> + use<K>
where
    K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
    K: Clone + DeserializeOwned + std::fmt::Debug + Send + 'static,
{
    let (name, uid) = (object.name_any(), object.uid());
    let api = Api::<K>::namespaced(client.clone(), &object.namespace().unwrap_or_default());
    watcher::watch_object(api, &name).default_backoff().filter_map(move |event| {
        std::future::ready(match event {
            Ok(found) => Some(found.filter(|it| it.uid() == uid).with_context(|| format!("{name} was deleted"))),
            Err(
                watcher::Error::InitialListFailed(error @ kube::Error::Api(_))
                | watcher::Error::WatchStartFailed(error @ kube::Error::Api(_)),
            ) if matches!(&error, kube::Error::Api(status) if [401, 403].contains(&status.code)) => {
                Some(Err(error.into()))
            }
            Err(watcher::Error::WatchError(status)) if status.code == 410 => None,
            Err(watcher::Error::WatchError(status)) if [401, 403].contains(&status.code) => {
                Some(Err(kube::Error::Api(status).into()))
            }
            Err(error) => {
                note(format!("Cannot watch {name}, and will try again: {}", crate::explain(&error.into())));
                None
            }
        })
    })
}
