//! The requests that the agent makes, on objects of any kind. Nothing here retries.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use ballast_client::request::{Error, Page};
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
use http::{HeaderValue, header::ACCEPT};
use kube::{
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::{Request, request::Error as BuildError},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

pub use kube::api::PropagationPolicy as Propagation;

use super::{
    discovery::{Discovered, is_one_segment},
    pod_versions::{self, PodVersions},
    throttle::Throttle,
    transport::{Built, Subject},
};

/// Each request in flight costs a connection.
const CONCURRENT_REQUESTS: usize = 8;
const PAGE: u32 = 200;
const POD_VERSIONS_PAGE: u32 = 1000;

#[derive(Clone)]
pub struct Api {
    pub client: kube::Client,
    pub(super) discovered: Arc<Discovered>,
    pub(super) requests: Arc<Semaphore>,
    pub(super) throttle: Arc<Throttle>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    DryRun,
    Real,
}

impl Write {
    fn post(self) -> PostParams {
        PostParams { dry_run: self == Self::DryRun, field_manager: Some(labels::MANAGER.into()) }
    }

    fn patch(self, manager: &str) -> PatchParams {
        PatchParams { dry_run: self == Self::DryRun, field_manager: Some(manager.into()), ..PatchParams::default() }
    }

    fn delete(self, uid: &Uid, version: Option<&str>) -> DeleteParams {
        let preconditions = Preconditions { uid: Some(uid.as_str().into()), resource_version: version.map(Into::into) };
        DeleteParams { dry_run: self == Self::DryRun, preconditions: Some(preconditions), ..DeleteParams::default() }
    }
}

impl Api {
    pub fn new(client: kube::Client) -> Self {
        Self {
            client,
            discovered: Arc::default(),
            requests: Arc::new(Semaphore::new(CONCURRENT_REQUESTS)),
            throttle: Arc::default(),
        }
    }

    pub fn namespace<'a>(&'a self, name: &'a str) -> Namespace<'a> {
        Namespace { api: self, name }
    }
}

/// Requests in one namespace. Cluster-scoped objects ignore it.
#[derive(Clone, Copy)]
pub struct Namespace<'a> {
    api: &'a Api,
    name: &'a str,
}

impl Namespace<'_> {
    async fn collection(self, id: &ObjectId) -> Result<Request, ApiError> {
        let resource = self.api.resource(id).await?;
        if resource.namespaced && !is_one_segment(self.name) {
            return Err(Subject::new(id).invalid(format_args!("{:?} is not the name of a namespace", self.name)));
        }
        Ok(resource.collection(Some(self.name)))
    }

    pub async fn get(self, id: &ObjectId) -> Result<Option<Value>, ApiError> {
        let Some(collection) = absent_as_none(self.collection(id).await)? else { return Ok(None) };
        match collection.get(&id.name, &GetParams::default()) {
            // No object can have such a name.
            Err(BuildError::Validation(_)) => Ok(None),
            request => absent_as_none(self.api.send(request, &Subject::new(id)).await),
        }
    }

    pub async fn list<T: DeserializeOwned>(
        self,
        api_version: &str,
        kind: &str,
        selector: &str,
    ) -> Result<Vec<T>, ApiError> {
        let (collection, subject) = (self.collection(&ObjectId::new(api_version, kind, "")).await?, Subject::new(kind));
        let (mut items, mut params) = (Vec::new(), ListParams::default().labels(selector).limit(PAGE));
        loop {
            let page: Page = self.api.send(collection.list(&params), &subject).await?;
            for item in page.items.unwrap_or_default() {
                items.push(lenient::from_str(item.get()).map_err(|error| subject.error(Error::unreadable(error)))?);
            }
            if page.metadata.r#continue.is_empty() {
                return Ok(items);
            }
            params.continue_token = Some(page.metadata.r#continue);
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
        let collection = self.collection(&ObjectId::core("Pod", "")).await?;
        let mut params = ListParams::default().labels(&pod_selector(labels)).limit(POD_VERSIONS_PAGE);
        let mut pod_versions = PodVersions::default();
        loop {
            let mut request = collection.list(&params);
            if let Ok(request) = &mut request {
                request.headers_mut().insert(ACCEPT, HeaderValue::from_static(pod_versions::ACCEPT));
            }
            match pod_versions.add_page(&self.api.fetch(request, &Subject::new("Pod")).await?) {
                Some(token) if token.is_empty() => return Ok(Some(pod_versions)),
                Some(token) => params.continue_token = Some(token),
                None => return Ok(None),
            }
        }
    }

    /// The set with its pods as they are at this moment.
    pub async fn running(self, set: Set) -> Result<SetWithPods, ApiError> {
        let pods = self.pods(&set.selector.match_labels).await?.remove(&set.name).unwrap_or_default();
        Ok(SetWithPods { set: set.into(), pods })
    }

    async fn write(self, id: &ObjectId, body: &Value, request: Built) -> Result<Value, ApiError> {
        self.api.send(with_query(request, [("fieldValidation", "Strict")]), &Subject::with_body(id, body)).await
    }

    pub async fn create(self, id: &ObjectId, object: &Value, write: Write) -> Result<Value, ApiError> {
        let request = self.collection(id).await?.create(&write.post(), object.to_string().into());
        self.write(id, object, request).await
    }

    /// Server-side apply. A `uid` and `resourceVersion` in the object are preconditions.
    pub async fn apply(self, id: &ObjectId, object: &Value, manager: &str, write: Write) -> Result<Value, ApiError> {
        let request = self.collection(id).await?.patch(&id.name, &write.patch(manager).force(), &Patch::Apply(object));
        self.write(id, object, request).await
    }

    /// An apply that conflicts if the object exists. After a plain create, no later apply could drop a field.
    pub async fn apply_new(self, id: &ObjectId, mut object: Value, write: Write) -> Result<Value, ApiError> {
        // A create ignores the version, and no stored object has this one.
        object.put("/metadata/resourceVersion", "1");
        self.apply(id, &object, labels::MANAGER, write).await
    }

    /// A merge patch. A `uid` and `resourceVersion` in it are preconditions.
    pub async fn patch(self, id: &ObjectId, patch: &Value, write: Write) -> Result<Value, ApiError> {
        let request = self.collection(id).await?.patch(&id.name, &write.patch(labels::KEEPER), &Patch::Merge(patch));
        self.write(id, patch, request).await
    }

    /// A merge patch of the object's status.
    pub async fn patch_status(self, id: &ObjectId, patch: &Value) -> Result<Value, ApiError> {
        let params = Write::Real.patch(labels::KEEPER);
        let request = self.collection(id).await?.patch_subresource("status", &id.name, &params, &Patch::Merge(patch));
        self.write(id, patch, request).await
    }

    /// Deletes this very object, and with a version only if it has not changed. One that is gone already is deleted.
    pub async fn delete(
        self,
        id: &ObjectId,
        (uid, version): (&Uid, Option<&str>),
        propagation: Propagation,
        write: Write,
    ) -> Result<(), ApiError> {
        // Some proxies drop the body of a delete, and audit logs show only the query. The server then goes by that.
        let policy = match propagation {
            Propagation::Orphan => "Orphan",
            Propagation::Foreground => "Foreground",
            Propagation::Background => "Background",
        };
        let mut query = vec![("uid", uid.as_str()), ("propagationPolicy", policy)];
        if let Some(version) = version {
            query.push(("resourceVersion", version));
        }
        if write == Write::DryRun {
            query.push(("dryRun", "All"));
        }
        let params = DeleteParams { propagation_policy: Some(propagation), ..write.delete(uid, version) };
        let request = with_query(self.collection(id).await?.delete(&id.name, &params), query);
        absent_as_none(self.api.send::<Value>(request, &Subject::new(id)).await).map(drop)
    }

    pub async fn evict(self, pod: &Pod, write: Write) -> Result<(), ApiError> {
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction",
            "metadata": {"name": pod.name}, "deleteOptions": write.delete(&pod.uid, None),
        });
        let pods = self.collection(&pod.id()).await?;
        let request = pods.create_subresource("eviction", &pod.name, &write.post(), eviction.to_string().into());
        absent_as_none(self.write(&pod.id(), &eviction, request).await).map(drop)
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

/// Adds what kube's parameters have no field for. It ends the path of every write with `?`.
fn with_query<'a>(request: Built, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Built {
    let mut request = request?;
    let uri = form_urlencoded::Serializer::new(request.uri().to_string()).extend_pairs(pairs).finish();
    *request.uri_mut() = uri.parse().map_err(|error| BuildError::BuildRequest(http::Error::from(error)))?;
    Ok(request)
}

fn absent_as_none<T>(reply: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    match reply {
        Err(error) if error.is_not_found() => Ok(None),
        reply => reply.map(Some),
    }
}
