//! A witness that shares no code with Ballast: it watches pods, StatefulSets and claims, and keeps a [`Timeline`].
//!
//! Watches of different clusters arrive with different delays, so arrival says little about order. But a lab's clusters
//! share one etcd, whose revision is every object's `resourceVersion`, and that orders all changes exactly.

mod record;
mod timeline;

use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use futures::future::try_join_all;
use kube::Api;
use kube::api::{DynamicObject, ListParams};
use kube::runtime::{WatchStreamExt, watcher};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::cluster::Cluster;
use record::{Kind, Record, revision};
pub use timeline::{Change, Event, Timeline};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Observer {
    watches: Vec<Watch>,
    _tasks: JoinSet<()>,
}

impl Observer {
    /// Misses nothing that happens after it returns. The clusters must be of one lab; the namespace need not exist yet.
    pub async fn start<'a>(clusters: impl IntoIterator<Item = &'a Cluster>, namespace: &str) -> Result<Self> {
        let (mut watches, mut tasks) = (Vec::new(), JoinSet::new());
        for cluster in clusters {
            for (kind, resource) in Kind::all() {
                let api = Api::namespaced_with(cluster.machinery_client(), namespace, &resource);
                let (sender, record) = watch::channel(Record::new(cluster.name(), kind));
                tasks.spawn_on(follow(api.clone(), sender), &cluster.site.runtime);
                watches.push(Watch { api, record });
            }
        }
        try_join_all(watches.iter().map(|watch| watch.until(|record| record.listed))).await?;
        Ok(Self { watches, _tasks: tasks })
    }

    /// What has happened up to this call, once every watch has caught up. An error if a watch had a gap.
    pub async fn timeline(&self) -> Result<Timeline> {
        let revisions = try_join_all(self.watches.iter().map(Watch::catch_up)).await?;
        // Beyond the earliest of these, one cluster's changes might be in and another's not.
        let complete_to = revisions.into_iter().min().unwrap_or_default();
        let mut events: Vec<_> = self.watches.iter().flat_map(|watch| watch.record.borrow().events.clone()).collect();
        events.retain(|event| event.revision <= complete_to);
        events.sort_by_key(|event| event.revision);
        Ok(Timeline { events })
    }
}

struct Watch {
    api: Api<DynamicObject>,
    record: watch::Receiver<Record>,
}

impl Watch {
    /// Returns the revision up to which the record is complete.
    async fn catch_up(&self) -> Result<u64> {
        let list = self.api.list_metadata(&ListParams::default()).await?;
        let listed_at = revision(list.metadata.resource_version.as_deref());
        let present: Vec<_> = list.items.into_iter().map(|object| object.metadata).collect();
        self.until(|record| record.covers(&present, listed_at)).await?;
        Ok(listed_at)
    }

    async fn until(&self, reached: impl Fn(&Record) -> bool) -> Result<()> {
        let mut record = self.record.clone();
        let waiting = record.wait_for(|record| record.has_gap || reached(record));
        let record = tokio::time::timeout(PATIENCE, waiting).await.context("the observer's watch is stuck")??;
        ensure!(!record.has_gap, "the observer's watch expired, so it may have missed changes");
        Ok(())
    }
}

async fn follow(api: Api<DynamicObject>, record: watch::Sender<Record>) {
    let mut events = pin!(watcher(api, watcher::Config::default()).default_backoff());
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => record.send_modify(|record| record.note(event, Instant::now())),
            // It resumes where it broke off, or lists again, which counts as a gap.
            Err(error) => tracing::debug!(%error, "the observer's watch broke"),
        }
    }
}
