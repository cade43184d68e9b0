//! Lists, then watches. Unlike kube's watcher, it says when it has lost sight of the server and when it has it back.

use std::{collections::HashMap, fmt::Debug, marker::PhantomData, time::Duration};

use anyhow::{Context, Result, bail};
use backon::ExponentialBackoff;
use ballast_core::lenient;
use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Client, Resource,
    api::{ListParams, WatchEvent, WatchParams},
    core::{ObjectList, ObjectMeta, Request},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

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

/// All that is read of an object before the rest, which may be unreadable.
#[derive(Deserialize)]
struct Header {
    metadata: Identity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    namespace: String,
    name: String,
    resource_version: Option<String>,
}

/// An object as a list or a watch gives it. One that cannot be read must not hide the others.
struct Item<K> {
    place: Place,
    version: Option<String>,
    object: Option<K>,
}

impl<K: Watched> Item<K> {
    fn read(json: &RawValue) -> Result<Self> {
        match lenient::from_str::<K>(json.get()) {
            Ok(object) => {
                let (place, version) = (place(object.meta()), object.meta().resource_version.clone());
                Ok(Self { place, version, object: Some(object) })
            }
            Err(error) => {
                let item = Self::header(json)?;
                // The error's own words may quote a Secret.
                let ((namespace, name), problem) = (&item.place, error.classify());
                tracing::error!(namespace, name, ?problem, "passing over a {} that cannot be read", K::kind(&()));
                Ok(item)
            }
        }
    }

    fn header(json: &RawValue) -> Result<Self> {
        let Header { metadata } = serde_json::from_str(json.get())?;
        Ok(Self { place: (metadata.namespace, metadata.name), version: metadata.resource_version, object: None })
    }
}

/// Its first update has every object.
pub struct Follower<K> {
    client: Client,
    url: Request,
    kind: PhantomData<K>,
    selection: ListParams,
    version: Option<String>,
    events: Option<BoxStream<'static, kube::Result<WatchEvent<Box<RawValue>>>>>,
    /// The version of each object that the caller has been told of.
    known: HashMap<Place, Option<String>>,
    delays: ExponentialBackoff,
    lost: bool,
}

impl<K: Watched> Follower<K> {
    pub fn new(api: Api<K>, mut selection: ListParams) -> Self {
        selection.limit.get_or_insert(PAGE);
        let (url, client) = (Request::new(api.resource_url()), api.into_client());
        Self {
            client,
            url,
            kind: PhantomData,
            selection,
            version: None,
            events: None,
            known: HashMap::new(),
            delays: api::delays(),
            lost: false,
        }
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
                let events = self.client.request_events(self.url.watch(&params, version)?);
                self.events = Some(api::call(events).await?.boxed());
                continue;
            };
            let event = tokio::time::timeout(SILENCE, events.next()).await.context("the connection is silent")?;
            match event.transpose()? {
                None => self.events = None,
                Some(WatchEvent::Bookmark(mark)) => self.version = Some(mark.metadata.resource_version),
                Some(WatchEvent::Added(json) | WatchEvent::Modified(json)) => {
                    let Item { place, version, object } = Item::read(&json)?;
                    self.version.clone_from(&version);
                    self.known.insert(place, version);
                    if let Some(object) = object {
                        return Ok(vec![Change::Applied(object)]);
                    }
                }
                Some(WatchEvent::Deleted(json)) => {
                    let Item { place, version, .. } = Item::<K>::header(&json)?;
                    self.version = version;
                    self.known.remove(&place);
                    return Ok(vec![Change::Deleted(place.0, place.1)]);
                }
                // The version is too old to watch from, which is routine.
                Some(WatchEvent::Error(status)) if status.code == 410 => self.start_over(),
                Some(WatchEvent::Error(status)) => bail!(status.message),
            }
        }
    }

    /// Every object, read consistently and a page at a time, and the version from which to watch.
    async fn list(&mut self, metadata_only: bool) -> Result<(Vec<Item<K>>, String)> {
        let (mut items, mut params) = (Vec::new(), self.selection.clone());
        if metadata_only {
            params.limit = params.limit.max(Some(METADATA_PAGE));
        }
        loop {
            let request = if metadata_only { self.url.list_metadata(&params) } else { self.url.list(&params) }?;
            let page: ObjectList<Box<RawValue>> = api::call(self.client.request(request)).await?;
            for json in &page.items {
                items.push(if metadata_only { Item::header(json) } else { Item::read(json) }?);
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok((items, page.metadata.resource_version.unwrap_or_default()));
            }
        }
    }

    /// Metadata is enough to show that, and far less to read.
    async fn version_if_unchanged(&mut self) -> Result<Option<String>> {
        if self.known.is_empty() {
            return Ok(None);
        }
        let (items, version) = self.list(true).await?;
        let is_known = |it: &Item<K>| self.known.get(&it.place) == Some(&it.version);
        Ok((items.len() == self.known.len() && items.iter().all(is_known)).then_some(version))
    }

    async fn relist(&mut self) -> Result<Vec<Change<K>>> {
        if let Some(version) = self.version_if_unchanged().await? {
            self.version = Some(version);
            return Ok(Vec::new());
        }
        let (items, version) = self.list(false).await?;
        let (mut gone, mut changes) = (std::mem::take(&mut self.known), Vec::new());
        for Item { place, version, object } in items {
            if gone.remove(&place).as_ref() != Some(&version) {
                changes.extend(object.map(Change::Applied));
            }
            self.known.insert(place, version);
        }
        changes.extend(gone.into_keys().map(|(namespace, name)| Change::Deleted(namespace, name)));
        self.version = Some(version);
        Ok(changes)
    }
}
