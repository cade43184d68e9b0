//! A watch of the hub's objects, as the changes since the last update.

use std::{collections::HashMap, fmt::Debug, mem::take};

use ballast_client::watch::{Event, Header, Object, Options, Watch};
use ballast_core::lenient;
use kube::{
    Api, Resource,
    api::ListParams,
    core::{ObjectMeta, Request},
};
use serde::de::DeserializeOwned;

use crate::api;

/// In seconds. With the watch's margin, a dead connection shows within 28.
const PERIOD: u32 = 23;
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

/// Its first update has every object.
pub struct Follower<K> {
    watch: Watch,
    /// The version of each object that the caller has been told of.
    known: HashMap<Place, String>,
    /// The list so far, each object with its version. One is None if it is unreadable, or was not asked for.
    listed: Vec<(Place, String, Option<K>)>,
    /// The list asks only whether anything has changed. Metadata shows that, and is far less to read.
    is_comparing: bool,
    /// Something has, so the next list is of whole objects.
    is_behind: bool,
}

impl<K: Watched> Follower<K> {
    pub fn new(api: Api<K>, mut selection: ListParams) -> Self {
        selection.limit.get_or_insert(PAGE);
        let options =
            Options { selection, metadata_only: false, period: PERIOD, resumes_after_cut: true, delays: api::delays };
        let collection = Request::new(api.resource_url());
        Self {
            watch: Watch::new(api.into_client(), collection, options),
            known: HashMap::new(),
            listed: Vec::new(),
            is_comparing: false,
            is_behind: false,
        }
    }

    pub fn named(api: Api<K>, name: &str) -> Self {
        Self::new(api, ListParams::default().fields(&format!("metadata.name={name}")))
    }

    /// Nothing is missed if it is dropped before it returns, but its deadlines start again.
    pub async fn next(&mut self) -> Update<K> {
        loop {
            match self.watch.next().await {
                Event::Listing => self.begin_list(),
                Event::Page { objects, is_last } => {
                    for object in objects {
                        let whole = if self.is_comparing { None } else { read(&object) };
                        let Header { namespace, name, resource_version, .. } = object.header;
                        self.listed.push(((namespace, name), resource_version, whole));
                    }
                    if is_last && let Some(changes) = self.end_list() {
                        return Update::Changes(changes);
                    }
                }
                Event::Changed(object) => {
                    let whole = read(&object);
                    let Header { namespace, name, resource_version, .. } = object.header;
                    self.known.insert((namespace, name), resource_version);
                    if let Some(whole) = whole {
                        return Update::Changes(vec![Change::Applied(whole)]);
                    }
                }
                Event::Deleted(object) => {
                    let place = (object.header.namespace, object.header.name);
                    self.known.remove(&place);
                    return Update::Changes(vec![Change::Deleted(place.0, place.1)]);
                }
                Event::Lost(error) => {
                    tracing::warn!("cannot watch {}: {error}", K::plural(&()));
                    return Update::Lost;
                }
            }
        }
    }

    /// The next changes come from a list, not from the watch.
    pub fn start_over(&mut self) {
        self.watch.start_over();
    }

    fn begin_list(&mut self) {
        self.listed.clear();
        self.is_comparing = !take(&mut self.is_behind) && !self.known.is_empty();
        if self.is_comparing {
            self.watch.list_only_metadata(METADATA_PAGE);
        }
    }

    /// None if it takes another list to tell.
    fn end_list(&mut self) -> Option<Vec<Change<K>>> {
        let listed = take(&mut self.listed);
        if self.is_comparing {
            let all_known = listed.iter().all(|(place, version, _)| self.known.get(place) == Some(version));
            if all_known && listed.len() == self.known.len() {
                return Some(Vec::new());
            }
            self.is_behind = true;
            self.watch.start_over();
            return None;
        }
        let (mut gone, mut changes) = (take(&mut self.known), Vec::new());
        for (place, version, object) in listed {
            if gone.remove(&place).as_ref() != Some(&version) {
                changes.extend(object.map(Change::Applied));
            }
            self.known.insert(place, version);
        }
        changes.extend(gone.into_keys().map(|(namespace, name)| Change::Deleted(namespace, name)));
        Some(changes)
    }
}

/// One object that cannot be read must not hide the others.
fn read<K: Watched>(object: &Object) -> Option<K> {
    let complain = |error: &serde_json::Error| {
        // The error's own words may quote a Secret.
        let (Header { namespace, name, .. }, problem) = (&object.header, error.classify());
        tracing::error!(namespace, name, ?problem, "passing over a {} that cannot be read", K::kind(&()));
    };
    lenient::from_str(object.json()).inspect_err(complain).ok()
}
