//! Lists, then watches. Unlike kube's watcher, it says when it has lost sight of the server and when it has it back.

use std::{collections::HashMap, fmt::Debug, time::Duration};

use anyhow::{Context, Result, bail};
use futures::{Stream, StreamExt, stream::BoxStream};
use kube::{
    Api, Resource,
    api::{ListParams, WatchEvent, WatchParams},
    core::ObjectMeta,
};
use serde::de::DeserializeOwned;

use crate::api;

/// The server ends each watch after this long, so a connection that stays silent for longer is dead.
const WATCH_SECONDS: u32 = 24;
const SILENCE: Duration = Duration::from_secs(28);
/// Unless the caller says otherwise. A page of the largest objects must still come within a call's deadline.
const PAGE: u32 = 50;

pub trait Watched: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Watched for K {}

pub enum Change<K> {
    Applied(K),
    /// The namespace and the name.
    Deleted(String, String),
}

pub enum Update<K> {
    /// All that has changed since the last update. The caller's view is now up to date.
    Changes(Vec<Change<K>>),
    Lost,
}

/// Every object, read consistently and a page at a time, and the version from which to watch.
pub async fn list<K: Watched, T>(
    api: &Api<K>,
    selection: &ListParams,
    keep: impl Fn(K) -> T,
) -> Result<(Vec<T>, String)> {
    let (mut params, mut items) = (selection.clone().limit(selection.limit.unwrap_or(PAGE)), Vec::new());
    loop {
        let page = api::call(api.list(&params)).await?;
        items.extend(page.items.into_iter().map(&keep));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok((items, page.metadata.resource_version.unwrap_or_default()));
        }
    }
}

/// Never ends. The first update has every object.
pub fn follow<K: Watched>(api: Api<K>, selection: ListParams) -> impl Stream<Item = Update<K>> + Send {
    let follower = Follower { api, selection, version: None, events: None, known: HashMap::new() };
    futures::stream::unfold((follower, api::delays(), false), |(mut follower, mut delays, lost)| async move {
        if lost {
            tokio::time::sleep(delays.next().unwrap_or_default()).await;
        }
        match follower.next().await {
            Ok(changes) => {
                Some((Update::Changes(changes), (follower, if lost { delays } else { api::delays() }, false)))
            }
            Err(error) => {
                tracing::warn!("cannot watch {}: {}", K::plural(&()), api::describe(&error));
                (follower.version, follower.events) = (None, None);
                Some((Update::Lost, (follower, delays, true)))
            }
        }
    })
}

struct Follower<K> {
    api: Api<K>,
    selection: ListParams,
    version: Option<String>,
    events: Option<BoxStream<'static, kube::Result<WatchEvent<K>>>>,
    /// The version of each object that the caller has been told of.
    known: HashMap<(String, String), Option<String>>,
}

fn place(metadata: &ObjectMeta) -> (String, String) {
    (metadata.namespace.clone().unwrap_or_default(), metadata.name.clone().unwrap_or_default())
}

impl<K: Watched> Follower<K> {
    async fn next(&mut self) -> Result<Vec<Change<K>>> {
        loop {
            let Some(version) = &self.version else { return self.relist().await };
            let Some(events) = &mut self.events else {
                let ListParams { label_selector, field_selector, .. } = self.selection.clone();
                let params =
                    WatchParams { label_selector, field_selector, ..WatchParams::default().timeout(WATCH_SECONDS) };
                self.events = Some(api::call(self.api.watch(&params, version)).await?.boxed());
                continue;
            };
            let event = tokio::time::timeout(SILENCE, events.next()).await.context("the connection is silent")?;
            match event.transpose()? {
                None => self.events = None,
                Some(WatchEvent::Bookmark(mark)) => self.version = Some(mark.metadata.resource_version),
                Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                    self.version.clone_from(&object.meta().resource_version);
                    self.known.insert(place(object.meta()), self.version.clone());
                    return Ok(vec![Change::Applied(object)]);
                }
                Some(WatchEvent::Deleted(object)) => {
                    self.version.clone_from(&object.meta().resource_version);
                    let place = place(object.meta());
                    self.known.remove(&place);
                    return Ok(vec![Change::Deleted(place.0, place.1)]);
                }
                // The version is too old to watch from, which is routine.
                Some(WatchEvent::Error(status)) if status.code == 410 => (self.version, self.events) = (None, None),
                Some(WatchEvent::Error(status)) => bail!(status.message),
            }
        }
    }

    async fn relist(&mut self) -> Result<Vec<Change<K>>> {
        let (items, version) = list(&self.api, &self.selection, std::convert::identity).await?;
        let (mut gone, mut changes) = (std::mem::take(&mut self.known), Vec::new());
        for object in items {
            let (place, version) = (place(object.meta()), object.meta().resource_version.clone());
            changes.extend((gone.remove(&place).as_ref() != Some(&version)).then_some(Change::Applied(object)));
            self.known.insert(place, version);
        }
        changes.extend(gone.into_keys().map(|(namespace, name)| Change::Deleted(namespace, name)));
        self.version = Some(version);
        Ok(changes)
    }
}

pub fn named(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}
