//! Following a rollout to its end.

use std::pin::pin;

use anyhow::{Context, Result, bail, ensure};
use ballast_controller::resources::FleetWorkload;
use ballast_core::spec::{Span, WorkloadStatus};
use ballast_proto::wire;
use futures::{Stream, StreamExt, future::try_join_all};
use kube::{
    Api, Client, Resource, ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use serde::de::DeserializeOwned;

use crate::{term::note, views};

#[derive(clap::Args)]
pub struct Wait {
    /// Follow the rollout, and fail unless it ends Ready
    #[arg(long)]
    wait: bool,

    /// Stop waiting after this long; the rollout goes on
    #[arg(long, value_name = "DURATION", requires = "wait")]
    timeout: Option<Span>,
}

impl Wait {
    /// Does nothing without `--wait`. A status before `revision` does not count.
    pub async fn for_all(&self, client: &Client, workloads: &[FleetWorkload], revision: u64) -> Result<()> {
        let all = try_join_all(workloads.iter().filter(|_| self.wait).map(|it| until_ready(client, it, revision)));
        match self.timeout {
            None => all.await,
            Some(limit) => tokio::time::timeout(limit.0, all).await.ok().with_context(|| {
                format!("not Ready after {limit}; the rollout goes on, and `ballast status` shows it")
            })?,
        }
        .map(drop)
    }
}

async fn until_ready(client: &Client, workload: &FleetWorkload, revision: u64) -> Result<()> {
    let (key, generation) = (workload.key(), workload.metadata.generation.unwrap_or_default());
    let mut statuses = pin!(statuses(client, workload));
    let mut shown = Default::default();
    while let Some(status) = statuses.next().await.transpose()? {
        if status.revision < revision {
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
