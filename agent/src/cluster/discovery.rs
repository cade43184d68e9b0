//! Where the API server keeps the objects of each kind.

use std::{collections::HashMap, sync::Mutex};

use ballast_client::request::within_deadline;
use ballast_core::{id::ObjectId, member::interruption::ApiError};
use http::Method;
use kube::{
    Resource as _,
    api::{ApiResource, DynamicObject},
    core::{GroupVersion, Request},
    discovery::{self, Scope},
};

use super::{Api, transport::Subject};

#[derive(Clone, Debug)]
pub struct Resource {
    names: ApiResource,
    pub namespaced: bool,
}

impl Resource {
    /// A namespaced kind that every cluster has.
    pub fn built_in<K: kube::Resource<DynamicType = ()>>() -> Self {
        Self { names: ApiResource::erase::<K>(&()), namespaced: true }
    }

    pub fn kind(&self) -> &str {
        &self.names.kind
    }

    pub fn collection(&self, namespace: Option<&str>) -> Request {
        Request::new(DynamicObject::url_path(&self.names, namespace.filter(|_| self.namespaced)))
    }
}

/// By API version and kind.
#[derive(Default)]
pub struct Discovered(Mutex<HashMap<(String, String), Resource>>);

impl Api {
    /// Fails with `NotFound` if the server has no such kind.
    pub async fn resource(&self, of: &ObjectId) -> Result<Resource, ApiError> {
        let key = (of.api_version.clone(), of.kind.clone());
        let discovered = || self.discovered.0.lock().expect("no holder panics");
        if let Some(resource) = discovered().get(&key) {
            return Ok(resource.clone());
        }
        let resources = self.discover(of).await?;
        discovered().extend(resources.into_iter().map(|it| ((of.api_version.clone(), it.kind().into()), it)));
        discovered().get(&key).cloned().ok_or_else(|| ApiError {
            object: of.to_string(),
            code: 404,
            reason: "NotFound".into(),
            message: format!("the cluster has no kind {} in {}", of.kind, of.api_version),
            causes: Vec::new(),
        })
    }

    /// All that the object's API version serves, in one request.
    async fn discover(&self, of: &ObjectId) -> Result<Vec<Resource>, ApiError> {
        let version = of.api_version.parse::<GroupVersion>().ok();
        let Some(version) = version.filter(|_| of.api_version.splitn(2, '/').all(is_one_segment)) else {
            return Ok(Vec::new());
        };
        let _turn = self.requests.acquire().await;
        let reply = within_deadline(discovery::pinned_group(&self.client, &version));
        let group = match self.exchange(&Method::GET, &of.api_version, false, &Subject::new(of), reply).await {
            Err(error) if error.code == 404 => return Ok(Vec::new()),
            group => group?,
        };
        let resources = group.versioned_resources(&version.version).into_iter();
        Ok(resources.map(|(names, it)| Resource { names, namespaced: it.scope == Scope::Namespaced }).collect())
    }
}

/// kube keeps an object's name from being read as more of a path, but not a group, a version or a namespace.
pub fn is_one_segment(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}
