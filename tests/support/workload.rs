//! FleetWorkloads to roll out. The lab's nodes read an image's tag: `db:crash` crashes, `db:slow` is slow, and so on.

use serde_json::{Value, json};

use super::{Object, objects::object};

pub const IMAGE: &str = "/spec/template/spec/containers/0/image";
pub const SIZE: &str = "/spec/volumeClaimTemplates/0/spec/resources/requests/storage";

#[derive(Clone, Debug)]
pub struct Workload {
    pub name: String,
    pub spec: Value,
}

impl Workload {
    /// A set `db` of three pods with a 1Gi claim template `data`, and its Service.
    pub fn db() -> Self {
        Self::of("db", [stateful_set("db"), service("db", json!({"app": "db"}))])
    }

    pub fn of(name: &str, manifests: impl IntoIterator<Item = Value>) -> Self {
        Self {
            name: name.into(),
            spec: json!({"manifests": Value::from_iter(manifests), "rollout": {"settle": "0s", "podTimeout": "1m"}}),
        }
    }

    /// Sets a field of the spec.
    pub fn spec(mut self, pointer: &str, value: impl Into<Value>) -> Self {
        self.spec.put(pointer, value);
        self
    }

    /// Sets a field of every StatefulSet.
    pub fn sets(mut self, pointer: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        self.manifests()
            .iter_mut()
            .filter(|it| it["kind"] == "StatefulSet")
            .for_each(|set| set.put(pointer, value.clone()));
        self
    }

    /// Sets a field of one manifest.
    pub fn edit(mut self, kind: &str, name: &str, pointer: &str, value: impl Into<Value>) -> Self {
        self.manifests().iter_mut().find(|it| it["kind"] == kind && it.name() == name).unwrap().put(pointer, value);
        self
    }

    pub fn image(self, tag: &str) -> Self {
        self.sets(IMAGE, format!("db:{tag}"))
    }

    pub fn replicas(self, count: u32) -> Self {
        self.sets("/spec/replicas", count)
    }

    /// Adds a manifest, or replaces the one of its kind and name.
    pub fn with(self, manifest: Value) -> Self {
        let mut workload = self.without(manifest["kind"].as_str().unwrap(), manifest.name());
        workload.manifests().push(manifest);
        workload
    }

    pub fn without(mut self, kind: &str, name: &str) -> Self {
        self.manifests().retain(|it| it["kind"] != kind || it.name() != name);
        self
    }

    pub fn manifests(&mut self) -> &mut Vec<Value> {
        self.spec["manifests"].as_array_mut().unwrap()
    }

    /// Selects these clusters, unless the spec has its own selector.
    pub fn resource(&self, clusters: &Value) -> Value {
        let mut spec = self.spec.clone();
        spec.as_object_mut().unwrap().entry("clusters").or_insert_with(|| clusters.clone());
        object("FleetWorkload", &self.name, json!({"spec": spec}))
    }
}

pub fn stateful_set(name: &str) -> Value {
    let spec = json!({
        "replicas": 3,
        "serviceName": name,
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "db", "image": "db:1"}]}},
        "volumeClaimTemplates": [claim_template("data")],
    });
    object("StatefulSet", name, json!({"spec": spec}))
}

pub fn claim_template(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}})
}

pub fn service(name: &str, selector: Value) -> Value {
    object("Service", name, json!({"spec": {"clusterIP": "None", "selector": selector, "ports": [{"port": 5432}]}}))
}
