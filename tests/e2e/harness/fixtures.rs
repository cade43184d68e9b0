//! Objects that several tests add to a workload or a cluster.

use ballast_lab::simulator::READY;

use super::{Value, Workload, json, object};

pub const CONTAINER: &str = "/spec/template/spec/containers/0";
pub const WHEN_SCALED: &str = "/spec/persistentVolumeClaimRetentionPolicy/whenScaled";
pub const WHEN_DELETED: &str = "/spec/persistentVolumeClaimRetentionPolicy/whenDeleted";
/// A change to an immutable field that no pod notices.
pub const CLAIM_LABEL: &str = "/spec/volumeClaimTemplates/0/metadata/labels/backup";

/// Over the pods of `db`.
pub fn disruption_budget(name: &str, limit: &str, amount: impl Into<Value>) -> Value {
    object(
        "PodDisruptionBudget",
        name,
        json!({"spec": {"selector": {"matchLabels": {"app": "db"}}, limit: amount.into()}}),
    )
}

pub fn config_map(name: &str, value: &str) -> Value {
    object("ConfigMap", name, json!({"data": {"setting": value}}))
}

/// Labelled so that the hub may hand it out.
pub fn secret(name: &str, values: Value) -> Value {
    object("Secret", name, json!({"metadata": {"labels": {"ballast.dev/distribute": "true"}}, "stringData": values}))
}

pub fn secret_value(secret: &Value, key: &str) -> String {
    let bytes: k8s_openapi::ByteString = serde_json::from_value(secret["data"][key].clone()).unwrap();
    String::from_utf8(bytes.0).unwrap()
}

pub fn quota(hard: Value) -> Value {
    object("ResourceQuota", "limits", json!({"spec": {"hard": hard}}))
}

/// A claim of the manifests' own.
pub fn plain_claim(name: &str, size: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
    object("PersistentVolumeClaim", name, json!({"spec": spec}))
}

/// Its pods have the label `app` with its name.
pub fn deployment(name: &str, tag: &str) -> Value {
    let containers = json!([{"name": name, "image": format!("{name}:{tag}")}]);
    let pod = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": containers}});
    object("Deployment", name, json!({"spec": {"selector": {"matchLabels": {"app": name}}, "template": pod}}))
}

pub fn annotated_job(name: &str, tag: &str, annotations: Value) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "job", "image": format!("job:{tag}")}]});
    let spec = json!({"backoffLimit": 0, "template": {"spec": pod}});
    object("Job", name, json!({"metadata": {"annotations": annotations}, "spec": spec}))
}

impl Workload {
    /// It brings this claim, and its pods mount it in place of a claim template.
    pub fn on_plain_claim(self, claim: Value) -> Self {
        let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": claim["metadata"]["name"]}});
        self.sets("/spec/volumeClaimTemplates", Value::Null)
            .sets("/spec/template/spec/volumes", json!([volume]))
            .with(claim)
    }

    /// Its pods, tagged `starting`, are not Ready until their annotation [`READY`] is changed.
    pub fn held_back(self) -> Self {
        self.image("starting").sets("/spec/template/metadata/annotations", json!({READY: "false"}))
    }

    /// Its pods read the key `password` of this Secret.
    pub fn using_secret(self, name: &str) -> Self {
        let variable = json!({"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": name, "key": "password"}}});
        self.sets(&format!("{CONTAINER}/env"), json!([variable]))
    }

    /// It brings this ConfigMap, and its pods read it.
    pub fn using_config(self, map: Value) -> Self {
        let source = json!([{"configMapRef": {"name": map["metadata"]["name"]}}]);
        self.with(map).sets(&format!("{CONTAINER}/envFrom"), source)
    }
}
