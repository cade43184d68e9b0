//! A plain client for one namespace. It panics on any error that a test does not ask to see.

use ballast_lab::Cluster;
use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use super::Object;

#[derive(Clone)]
pub struct Objects {
    client: Client,
    namespace: String,
}

impl Objects {
    pub fn new(cluster: &Cluster, namespace: &str) -> Self {
        Self { client: cluster.client(), namespace: namespace.into() }
    }

    fn api(&self, kind: &str) -> Api<DynamicObject> {
        let (group, version) = api_version(kind).split_once('/').unwrap_or(("", "v1"));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        match kind {
            "Namespace" | "FleetCluster" | "FleetBudget" | "ClusterRole" | "ClusterRoleBinding" => {
                Api::all_with(self.client.clone(), &resource)
            }
            _ if kind.starts_with("ValidatingAdmission") => Api::all_with(self.client.clone(), &resource),
            _ => Api::namespaced_with(self.client.clone(), &self.namespace, &resource),
        }
    }

    pub async fn find(&self, kind: &str, name: &str) -> Option<Value> {
        self.api(kind).get_opt(name).await.unwrap().map(|object| json!(object))
    }

    pub async fn get(&self, kind: &str, name: &str) -> Value {
        self.find(kind, name).await.unwrap_or_else(|| panic!("{kind}/{name} does not exist in {}", self.namespace))
    }

    pub async fn list(&self, kind: &str) -> Vec<Value> {
        self.api(kind).list(&ListParams::default()).await.unwrap().iter().map(|object| json!(object)).collect()
    }

    /// Each object's name and UID.
    pub async fn uids(&self, kind: &str) -> Vec<(String, Value)> {
        self.list(kind).await.iter().map(|object| (object.name().into(), object.at("/metadata/uid").clone())).collect()
    }

    pub async fn try_apply(&self, object: &Value) -> kube::Result<Value> {
        let options = PatchParams::apply("test").force().validation_strict();
        let api = self.api(object["kind"].as_str().unwrap());
        Ok(json!(api.patch(object.name(), &options, &Patch::Apply(object)).await?))
    }

    pub async fn apply(&self, object: &Value) -> Value {
        self.try_apply(object).await.unwrap()
    }

    /// A dry run.
    pub async fn try_create(&self, object: &Value) -> kube::Result<()> {
        let options = PostParams { dry_run: true, ..PostParams::default() };
        let api = self.api(object["kind"].as_str().unwrap());
        api.create(&options, &serde_json::from_value(object.clone()).unwrap()).await.map(drop)
    }

    /// As this field manager would, such as `helm`.
    pub async fn create_as(&self, manager: &str, object: &Value) -> Value {
        let options = PostParams { field_manager: Some(manager.into()), ..PostParams::default() };
        let api = self.api(object["kind"].as_str().unwrap());
        json!(api.create(&options, &serde_json::from_value(object.clone()).unwrap()).await.unwrap())
    }

    /// Sets one field, by a merge patch. Null removes it.
    pub async fn set(&self, kind: &str, name: &str, pointer: &str, value: impl Into<Value>) {
        let keys = pointer.split('/').skip(1).map(|key| key.replace("~1", "/")).collect::<Vec<_>>();
        let patch = keys.into_iter().rfold(value.into(), |inner, key| json!({key: inner}));
        let options = PatchParams { field_manager: Some("someone".into()), ..PatchParams::default() };
        self.api(kind).patch(name, &options, &Patch::Merge(patch)).await.unwrap();
    }

    /// Merges these fields into its status.
    pub async fn set_status(&self, kind: &str, name: &str, status: Value) {
        let patch = Patch::Merge(json!({"status": status}));
        self.api(kind).patch_status(name, &PatchParams::default(), &patch).await.unwrap();
    }

    pub async fn annotate(&self, kind: &str, name: &str, key: &str, value: impl Into<Value>) {
        self.set(kind, name, &ballast_core::member::json::child("/metadata/annotations", key), value).await;
    }

    /// A strategic merge patch, as this field manager would send it, such as `kubectl-set`.
    pub async fn patch_as(&self, manager: &str, kind: &str, name: &str, patch: Value) {
        let options = PatchParams { field_manager: Some(manager.into()), ..PatchParams::default() };
        self.api(kind).patch(name, &options, &Patch::Strategic(patch)).await.unwrap();
    }

    /// Deletes it, and leaves what it owns.
    pub async fn orphan(&self, kind: &str, name: &str) {
        self.api(kind).delete(name, &DeleteParams::orphan()).await.unwrap();
    }

    pub async fn delete(&self, kind: &str, name: &str) {
        self.api(kind).delete(name, &DeleteParams::background()).await.unwrap();
    }
}

pub fn api_version(kind: &str) -> &'static str {
    match kind {
        "StatefulSet" | "Deployment" | "ControllerRevision" => "apps/v1",
        "Job" | "CronJob" => "batch/v1",
        "NetworkPolicy" => "networking.k8s.io/v1",
        "Lease" => "coordination.k8s.io/v1",
        "PodDisruptionBudget" => "policy/v1",
        "Role" | "RoleBinding" | "ClusterRole" | "ClusterRoleBinding" => "rbac.authorization.k8s.io/v1",
        _ if kind.starts_with("ValidatingAdmission") => "admissionregistration.k8s.io/v1",
        _ if kind.starts_with("Fleet") => "ballast.dev/v1alpha1",
        _ => "v1",
    }
}

/// An object with these fields besides its kind and name.
pub fn object(kind: &str, name: &str, mut fields: Value) -> Value {
    fields.put("/apiVersion", api_version(kind));
    fields.put("/kind", kind);
    fields.put("/metadata/name", name);
    fields
}
