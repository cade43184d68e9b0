//! These run on real control planes. Most share one lab, each in a namespace of its own.

mod cleanup;
mod faults;
mod install;
mod nodes;
mod storage;
mod witnesses;

use anyhow::Result;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::NamespaceResourceScope;
use kube::{Api, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{Cluster, ClusterSpec, Lab, eventually};

async fn lab() -> &'static Lab {
    static LAB: OnceCell<Lab> = OnceCell::const_new();
    LAB.get_or_init(|| async { Lab::start_with(vec!["a".into(), ClusterSpec::new("b").audit_reads()]).await.unwrap() })
        .await
}

trait Object:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + std::fmt::Debug + Serialize + DeserializeOwned
{
}
impl<K> Object for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + std::fmt::Debug
        + Serialize
        + DeserializeOwned
{
}

/// A namespace in one cluster.
struct Place {
    cluster: &'static Cluster,
    client: kube::Client,
    namespace: &'static str,
}

impl Place {
    async fn new(cluster: &str, namespace: &'static str) -> Result<Self> {
        let cluster = lab().await.cluster(cluster);
        cluster.create_namespace(namespace).await?;
        Ok(Self { cluster, client: cluster.client(), namespace })
    }

    fn api<K: Object>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), self.namespace)
    }

    async fn create<K: Object>(&self, object: Value) -> Result<K> {
        Ok(self.api().create(&PostParams::default(), &serde_json::from_value(object)?).await?)
    }

    async fn patch<K: Object>(&self, name: &str, patch: Value) -> Result<K> {
        Ok(self.api().patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?)
    }

    async fn annotate(&self, pod: &str, key: &str, value: Option<&str>) -> Result<Pod> {
        self.patch(pod, json!({"metadata": {"annotations": {key: value}}})).await
    }

    /// Waits until the object, which is null while absent, passes the check.
    async fn until<K: Object>(&self, name: &str, check: impl Fn(&Value) -> bool) -> Result<Value> {
        eventually(&format!("{} {}/{name}", K::kind(&()), self.namespace), || async {
            Ok(Some(serde_json::to_value(self.api::<K>().get_opt(name).await?)?).filter(&check))
        })
        .await
    }

    /// A set `db` with a claim template `data`, once its pods are Ready.
    async fn install(&self, replicas: u32, class: &str) -> Result<()> {
        self.create::<StatefulSet>(set(replicas, class)).await?;
        self.until::<StatefulSet>("db", |set| set["status"]["readyReplicas"] == replicas).await.map(drop)
    }
}

fn template(image: &str) -> Value {
    json!({"metadata": {"labels": {"app": "db"}}, "spec": {"containers": [{"name": "db", "image": image}]}})
}

fn pod(name: &str, image: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": template(image)["spec"]})
}

fn claim(name: &str, class: &str) -> Value {
    json!({
        "metadata": {"name": name},
        "spec": {"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    })
}

fn set(replicas: u32, class: &str) -> Value {
    json!({
        "metadata": {"name": "db"},
        "spec": {
            "replicas": replicas,
            "serviceName": "db",
            "selector": {"matchLabels": {"app": "db"}},
            "template": template("db:1"),
            "volumeClaimTemplates": [claim("data", class)],
        },
    })
}

fn condition<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == name).unwrap_or(&Value::Null)
}

fn is_ready(pod: &Value) -> bool {
    condition(pod, "Ready")["status"] == "True"
}

fn code<T: std::fmt::Debug>(result: kube::Result<T>) -> u16 {
    match result {
        Err(kube::Error::Api(status)) => status.code,
        other => panic!("expected a refusal, got {other:?}"),
    }
}
