//! The requests that the agent makes, on objects of any kind. Nothing here retries.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
};

use ballast_core::{
    id::{ObjectId, Uid},
    lenient,
    member::{
        interruption::ApiError,
        json::Object,
        labels,
        view::{Pod, Pods, Set, SetWithPods},
    },
    selector::Labels,
};
use futures::future::try_join_all;
use http::Method;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use tokio::sync::Semaphore;

use super::{
    pod_versions::{self, PodVersions},
    throttle::Throttle,
    transport::{Call, JSON},
};

/// Each request in flight costs a connection.
const CONCURRENT_REQUESTS: usize = 8;
const PAGE: &str = "200";
const POD_VERSIONS_PAGE: &str = "1000";

#[derive(Clone)]
pub struct Api {
    pub client: kube::Client,
    /// By API version and kind.
    kinds: Arc<Mutex<HashMap<(String, String), Kind>>>,
    requests: Arc<Semaphore>,
    pub(super) throttle: Arc<Throttle>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    prefix: String,
    plural: String,
    pub namespaced: bool,
}

impl Kind {
    pub fn collection(&self, namespace: Option<&str>) -> String {
        match namespace.filter(|_| self.namespaced) {
            Some(namespace) => format!("{}/namespaces/{}/{}", self.prefix, segment(namespace), self.plural),
            None => format!("{}/{}", self.prefix, self.plural),
        }
    }
}

/// Keeps a name from being read as more of a path.
fn segment(name: &str) -> String {
    form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>().replace('.', "%2E")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    DryRun,
    Real,
}

impl Write {
    fn query(self) -> Option<(&'static str, &'static str)> {
        (self == Self::DryRun).then_some(("dryRun", "All"))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Propagation {
    Orphan,
    Foreground,
    Background,
}

impl Propagation {
    fn as_str(self) -> &'static str {
        match self {
            Self::Orphan => "Orphan",
            Self::Foreground => "Foreground",
            Self::Background => "Background",
        }
    }
}

#[derive(Deserialize)]
pub struct Page<T> {
    pub metadata: PageMetadata,
    pub items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PageMetadata {
    pub resource_version: String,
    pub r#continue: String,
}

impl Api {
    pub fn new(client: kube::Client) -> Self {
        Self {
            client,
            kinds: Arc::default(),
            requests: Arc::new(Semaphore::new(CONCURRENT_REQUESTS)),
            throttle: Arc::default(),
        }
    }

    pub fn namespace<'a>(&'a self, name: &'a str) -> Namespace<'a> {
        Namespace { api: self, name }
    }

    pub async fn send<T: DeserializeOwned>(&self, call: Call<'_>) -> Result<T, ApiError> {
        // A stop must not wait in line behind inspections, while what allowed it grows old.
        let stops = call.method == Method::DELETE || call.path.ends_with("/eviction");
        let _turn = if stops { None } else { Some(self.requests.acquire().await) };
        call.send(self).await
    }

    /// Fails with `NotFound` if the server has no such kind.
    pub async fn kind(&self, of: &ObjectId) -> Result<Kind, ApiError> {
        #[derive(Deserialize)]
        struct Discovered {
            resources: Vec<Resource>,
        }
        #[derive(Deserialize)]
        struct Resource {
            name: String,
            kind: String,
            namespaced: bool,
        }

        let key = (of.api_version.clone(), of.kind.clone());
        let known = || self.kinds.lock().expect("no holder panics").get(&key).cloned();
        if let Some(kind) = known() {
            return Ok(kind);
        }
        let prefix = match of.api_version.split_once('/') {
            Some((group, version)) => format!("/apis/{}/{}", segment(group), segment(version)),
            None => format!("/api/{}", segment(&of.api_version)),
        };
        let resources = match self.send::<Discovered>(Call::get(prefix.clone(), of.to_string())).await {
            Ok(discovered) => discovered.resources,
            Err(error) if error.code == 404 => Vec::new(),
            Err(error) => return Err(error),
        };
        let kinds = resources.into_iter().filter(|it| !it.name.contains('/')).map(|it| {
            let kind = Kind { prefix: prefix.clone(), plural: it.name, namespaced: it.namespaced };
            ((of.api_version.clone(), it.kind), kind)
        });
        self.kinds.lock().expect("no holder panics").extend(kinds);
        known().ok_or_else(|| ApiError {
            object: of.to_string(),
            code: 404,
            reason: "NotFound".into(),
            message: format!("the cluster has no kind {} in {}", of.kind, of.api_version),
            causes: Vec::new(),
        })
    }
}

/// Requests in one namespace. Cluster-scoped objects ignore it.
#[derive(Clone, Copy)]
pub struct Namespace<'a> {
    api: &'a Api,
    name: &'a str,
}

impl Namespace<'_> {
    async fn collection(self, id: &ObjectId) -> Result<String, ApiError> {
        Ok(self.api.kind(id).await?.collection(Some(self.name)))
    }

    async fn path(self, id: &ObjectId) -> Result<String, ApiError> {
        Ok(format!("{}/{}", self.collection(id).await?, segment(&id.name)))
    }

    pub async fn get(self, id: &ObjectId) -> Result<Option<Value>, ApiError> {
        absent_as_none(async { self.api.send(Call::get(self.path(id).await?, id.to_string())).await }.await)
    }

    pub async fn list<T: DeserializeOwned>(
        self,
        api_version: &str,
        kind: &str,
        selector: &str,
    ) -> Result<Vec<T>, ApiError> {
        let path = self.collection(&ObjectId::new(api_version, kind, "")).await?;
        let (mut items, mut next) = (Vec::new(), String::new());
        loop {
            let query = [("labelSelector", selector), ("limit", PAGE), ("continue", &next)];
            let call = || Call { query: &query, ..Call::get(path.clone(), kind.into()) };
            let page: Page<Box<RawValue>> = self.api.send(call()).await?;
            for item in page.items.unwrap_or_default() {
                items.push(lenient::from_str(item.get()).map_err(|error| call().unreadable(&error))?);
            }
            next = page.metadata.r#continue;
            if next.is_empty() {
                return Ok(items);
            }
        }
    }

    /// Those of these claims that exist.
    pub async fn claims(self, names: Vec<String>) -> Result<BTreeMap<String, Value>, ApiError> {
        let claims = names.into_iter().map(async |name| {
            let claim = self.get(&ObjectId::core("PersistentVolumeClaim", &name)).await?;
            Ok::<_, ApiError>(claim.map(|claim| (name, claim)))
        });
        Ok(try_join_all(claims).await?.into_iter().flatten().collect())
    }

    /// The pods of StatefulSets that have these labels, by the name of their set, as they are at this moment.
    pub async fn pods(self, labels: &Labels) -> Result<HashMap<String, Pods>, ApiError> {
        let mut sets = HashMap::<String, Pods>::new();
        for pod in self.list::<Pod>("v1", "Pod", &pod_selector(labels)).await? {
            if let Some((set, ordinal)) = pod.place() {
                sets.entry(set.into()).or_default().insert(ordinal, pod.into());
            }
        }
        Ok(sets)
    }

    /// Counts the same pods as [`Self::pods`] gives. None if a proxy on the way has answered in JSON.
    pub async fn pod_versions(self, labels: &Labels) -> Result<Option<PodVersions>, ApiError> {
        let (path, selector) = (self.collection(&ObjectId::core("Pod", "")).await?, pod_selector(labels));
        let (mut pod_versions, mut next) = (PodVersions::default(), String::new());
        loop {
            let query = [("labelSelector", &*selector), ("limit", POD_VERSIONS_PAGE), ("continue", &next)];
            let call = Call { query: &query, accept: pod_versions::ACCEPT, ..Call::get(path.clone(), "Pod".into()) };
            let _turn = self.api.requests.acquire().await;
            match pod_versions.add_page(&call.fetch(self.api).await?) {
                Some(token) if token.is_empty() => return Ok(Some(pod_versions)),
                Some(token) => next = token,
                None => return Ok(None),
            }
        }
    }

    /// The set with its pods as they are at this moment.
    pub async fn running(self, set: Set) -> Result<SetWithPods, ApiError> {
        let pods = self.pods(&set.selector.match_labels).await?.remove(&set.name).unwrap_or_default();
        Ok(SetWithPods { set: set.into(), pods })
    }

    async fn write(self, call: Call<'_>, manager: &str, write: Write) -> Result<Value, ApiError> {
        let mut query = [call.query, &[("fieldManager", manager), ("fieldValidation", "Strict")]].concat();
        query.extend(write.query());
        self.api.send(Call { query: &query, ..call }).await
    }

    pub async fn create(self, id: &ObjectId, object: &Value, write: Write) -> Result<Value, ApiError> {
        let call = Call::get(self.collection(id).await?, id.to_string());
        self.write(Call { method: Method::POST, body: Some((JSON, object)), ..call }, labels::MANAGER, write).await
    }

    /// Server-side apply. A `uid` and `resourceVersion` in the object are preconditions.
    pub async fn apply(self, id: &ObjectId, object: &Value, manager: &str, write: Write) -> Result<Value, ApiError> {
        let call = Call::get(self.path(id).await?, id.to_string());
        let body = Some(("application/apply-patch+yaml", object));
        self.write(Call { method: Method::PATCH, query: &[("force", "true")], body, ..call }, manager, write).await
    }

    /// An apply that conflicts if the object exists. After a plain create, no later apply could drop a field.
    pub async fn apply_new(self, id: &ObjectId, mut object: Value, write: Write) -> Result<Value, ApiError> {
        // A create ignores the version, and no stored object has this one.
        object.put("/metadata/resourceVersion", "1");
        self.apply(id, &object, labels::MANAGER, write).await
    }

    /// A merge patch. A `uid` and `resourceVersion` in it are preconditions.
    pub async fn patch(self, id: &ObjectId, patch: &Value, write: Write) -> Result<Value, ApiError> {
        let call = Call::get(self.path(id).await?, id.to_string());
        let body = Some(("application/merge-patch+json", patch));
        self.write(Call { method: Method::PATCH, body, ..call }, labels::KEEPER, write).await
    }

    /// A merge patch of the object's status.
    pub async fn patch_status(self, id: &ObjectId, patch: &Value) -> Result<Value, ApiError> {
        let call = Call::get(format!("{}/status", self.path(id).await?), id.to_string());
        let body = Some(("application/merge-patch+json", patch));
        self.write(Call { method: Method::PATCH, body, ..call }, labels::KEEPER, Write::Real).await
    }

    /// Deletes this very object, and with a version only if it has not changed. One that is gone already is deleted.
    pub async fn delete(
        self,
        id: &ObjectId,
        (uid, version): (&Uid, Option<&str>),
        propagation: Propagation,
        write: Write,
    ) -> Result<(), ApiError> {
        let mut options = delete_options(uid, write);
        options.put("/propagationPolicy", propagation.as_str());
        options.put("/preconditions/resourceVersion", version);
        // Some proxies drop the body of a delete, and audit logs show only the query. The server then goes by that.
        let mut query = vec![("uid", uid.as_str()), ("propagationPolicy", propagation.as_str())];
        query.extend(version.map(|version| ("resourceVersion", version)));
        query.extend(write.query());
        let call = Call::get(self.path(id).await?, id.to_string());
        let call = Call { method: Method::DELETE, query: &query, body: Some((JSON, &options)), ..call };
        absent_as_none(self.api.send::<Value>(call).await).map(drop)
    }

    pub async fn evict(self, pod: &Pod, write: Write) -> Result<(), ApiError> {
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction",
            "metadata": {"name": pod.name}, "deleteOptions": delete_options(&pod.uid, write),
        });
        let call = Call::get(format!("{}/eviction", self.path(&pod.id()).await?), pod.id().to_string());
        let reply =
            self.write(Call { method: Method::POST, body: Some((JSON, &eviction)), ..call }, labels::MANAGER, write);
        absent_as_none(reply.await).map(drop)
    }

    /// Sets labels on this very pod. None takes one off.
    pub async fn label(self, pod: &str, uid: &Uid, labels: impl serde::Serialize) -> Result<(), ApiError> {
        let patch = json!({"metadata": {"uid": uid, "labels": labels}});
        match absent_as_none(self.patch(&ObjectId::core("Pod", pod), &patch, Write::Real).await) {
            // The name is another pod's now.
            Err(error) if error.causes.iter().any(|cause| cause.field == "metadata.uid") => Ok(()),
            result => result.map(drop),
        }
    }
}

fn pod_selector(labels: &Labels) -> String {
    label_selector(labels, Some(labels::POD_NAME))
}

/// Selects what has these labels, and the key `present` with any value.
pub fn label_selector(labels: &Labels, present: Option<&str>) -> String {
    let terms = labels.iter().map(|(key, value)| format!("{key}={value}"));
    terms.chain(present.map(String::from)).collect::<Vec<_>>().join(",")
}

fn delete_options(uid: &Uid, write: Write) -> Value {
    let dry_run: &[&str] = if write == Write::DryRun { &["All"] } else { &[] };
    json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": uid}, "dryRun": dry_run})
}

fn absent_as_none<T>(reply: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match reply {
        Err(error) if error.is_not_found() => Ok(None),
        reply => reply.map(Some),
    }
}
