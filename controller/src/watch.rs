//! Lists, then watches. Unlike kube's watcher, it says when it has lost sight of the server and when it has it back.

use std::{collections::HashMap, fmt::Debug, time::Duration};

use anyhow::{Context, Result, bail};
use backon::ExponentialBackoff;
use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Resource,
    api::{ListParams, WatchEvent, WatchParams},
    core::{ObjectList, ObjectMeta},
};
use serde::de::DeserializeOwned;

use crate::api;

/// The server ends each watch after this long, so a connection that stays silent for longer is dead.
const WATCH_SECONDS: u32 = 24;
const SILENCE: Duration = Duration::from_secs(28);
/// Unless the caller says otherwise. A page of the largest objects must still come within a call's deadline.
const PAGE: u32 = 50;
const METADATA_PAGE: u32 = 500;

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

/// A namespace and a name.
pub type Place = (String, String);

pub fn place(metadata: &ObjectMeta) -> Place {
    (metadata.namespace.clone().unwrap_or_default(), metadata.name.clone().unwrap_or_default())
}

/// Every object, read consistently and a page at a time, and the version from which to watch.
async fn list<K: Clone, F: Future<Output = kube::Result<ObjectList<K>>>>(
    mut params: ListParams,
    read: impl Fn(ListParams) -> F,
) -> Result<(Vec<K>, String)> {
    let mut items = Vec::new();
    loop {
        let page = api::call(read(params.clone())).await?;
        items.extend(page.items);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok((items, page.metadata.resource_version.unwrap_or_default()));
        }
    }
}

/// Its first update has every object.
pub struct Follower<K> {
    api: Api<K>,
    selection: ListParams,
    version: Option<String>,
    events: Option<BoxStream<'static, kube::Result<WatchEvent<K>>>>,
    /// The version of each object that the caller has been told of.
    known: HashMap<Place, Option<String>>,
    delays: ExponentialBackoff,
    lost: bool,
}

impl<K: Watched> Follower<K> {
    pub fn new(api: Api<K>, mut selection: ListParams) -> Self {
        selection.limit.get_or_insert(PAGE);
        Self { api, selection, version: None, events: None, known: HashMap::new(), delays: api::delays(), lost: false }
    }

    pub fn named(api: Api<K>, name: &str) -> Self {
        Self::new(api, ListParams::default().fields(&format!("metadata.name={name}")))
    }

    /// Nothing is missed if it is dropped before it returns, but its deadlines start again.
    pub async fn next(&mut self) -> Update<K> {
        let retrying = std::mem::take(&mut self.lost);
        if retrying {
            tokio::time::sleep(self.delays.next().unwrap_or_default()).await;
        }
        match self.changes().await {
            Ok(changes) => {
                // A list that works says nothing of the watch that follows it.
                if !retrying {
                    self.delays = api::delays();
                }
                Update::Changes(changes)
            }
            Err(error) => {
                tracing::warn!("cannot watch {}: {}", K::plural(&()), api::describe(&error));
                self.start_over();
                self.lost = true;
                Update::Lost
            }
        }
    }

    /// The next changes come from a list, not from the watch.
    pub fn start_over(&mut self) {
        (self.version, self.events) = (None, None);
    }

    async fn changes(&mut self) -> Result<Vec<Change<K>>> {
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
                Some(WatchEvent::Error(status)) if status.code == 410 => self.start_over(),
                Some(WatchEvent::Error(status)) => bail!(status.message),
            }
        }
    }

    /// Metadata is enough to show that, and far less to read.
    async fn version_if_unchanged(&mut self) -> Result<Option<String>> {
        if self.known.is_empty() {
            return Ok(None);
        }
        let (api, limit) = (&self.api, self.selection.limit.max(Some(METADATA_PAGE)));
        let params = ListParams { limit, ..self.selection.clone() };
        let (items, version) = list(params, |page| async move { api.list_metadata(&page).await }).await?;
        let is_known = |it: &ObjectMeta| self.known.get(&place(it)) == Some(&it.resource_version);
        Ok((items.len() == self.known.len() && items.iter().all(|it| is_known(&it.metadata))).then_some(version))
    }

    async fn relist(&mut self) -> Result<Vec<Change<K>>> {
        if let Some(version) = self.version_if_unchanged().await? {
            self.version = Some(version);
            return Ok(Vec::new());
        }
        let api = &self.api;
        let (items, version) = list(self.selection.clone(), |page| async move { api.list(&page).await }).await?;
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
