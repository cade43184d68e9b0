//! Admission webhooks on loopback, as a member's policy engine or injector would have.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::PodTemplate;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, PostParams};
use kube::{Api, Client};
use serde_json::{Value, from_value, json};

use crate::cluster::Cluster;
use crate::listener::Listener;
use crate::tls::json_response;
use crate::wait::eventually;

/// A kind that nobody uses. Dry runs of it show whether the API server calls the webhook yet, or still.
const PROBE: &str = "podtemplates";

/// In force from its making until [`remove`](Self::remove). One that is just dropped lets everything pass.
pub struct Webhook {
    name: String,
    namespace: String,
    client: Client,
    configurations: Api<DynamicObject>,
    probed: Arc<AtomicBool>,
    _listener: Listener,
}

impl Webhook {
    /// Adds an annotation to each StatefulSet that is created or updated in the namespace.
    pub async fn annotate(cluster: &Cluster, namespace: &str, key: &str, value: &str) -> Result<Self> {
        let (key, value) = (key.to_owned(), value.to_owned());
        Self::mutate(cluster, namespace, "statefulsets", move |object| {
            let mut annotations = object["metadata"]["annotations"].clone();
            annotations[&key] = value.as_str().into();
            json!([{"op": "add", "path": "/metadata/annotations", "value": annotations}])
        })
        .await
    }

    /// Applies the JSON patch that `patch` gives to each object of a resource that is created or updated there.
    pub async fn mutate(
        cluster: &Cluster,
        namespace: &str,
        resource: &str,
        patch: impl Fn(&Value) -> Value + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::start(cluster, "MutatingWebhookConfiguration", namespace, resource, move |object| {
            json!({"allowed": true, "patchType": "JSONPatch", "patch": ByteString(patch(object).to_string().into_bytes())})
        })
        .await
    }

    /// Refuses every create and update of a resource, such as `statefulsets` or `pods`, in the namespace.
    pub async fn deny(cluster: &Cluster, namespace: &str, resource: &str, message: &str) -> Result<Self> {
        Self::deny_unless(cluster, namespace, resource, message, |_| false).await
    }

    /// As [`deny`](Self::deny), but for the objects that `allows` accepts.
    pub async fn deny_unless(
        cluster: &Cluster,
        namespace: &str,
        resource: &str,
        message: &str,
        allows: impl Fn(&Value) -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        let message = message.to_owned();
        let decide = move |object: &Value| json!({"allowed": allows(object), "status": {"message": message}});
        Self::start(cluster, "ValidatingWebhookConfiguration", namespace, resource, decide).await
    }

    pub async fn remove(self) -> Result<()> {
        self.configurations.delete(&self.name, &DeleteParams::default()).await?;
        self.await_called(false).await
    }

    async fn start(
        cluster: &Cluster,
        kind: &str,
        namespace: &str,
        resource: &str,
        decide: impl Fn(&Value) -> Value + Send + Sync + 'static,
    ) -> Result<Self> {
        cluster.create_namespace(namespace).await?;
        let probed = Arc::new(AtomicBool::new(false));
        let server = Arc::new((cluster.site.clone(), probed.clone(), decide));
        let listener = Listener::start(&cluster.site.runtime, move |stream| {
            let server = server.clone();
            async move {
                let (site, probed, decide) = &*server;
                site.identity
                    .serve(stream, |request| async { json_response(200, &review(request, probed, decide).await?) })
                    .await
            }
        })?;

        let (name, client) = (cluster.site.unique("lab"), cluster.machinery_client());
        let configuration = from_value(json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": kind,
            "metadata": {"name": name},
            "webhooks": [{
                "name": "lab.ballast.dev",
                "clientConfig": {
                    "url": format!("https://{}", listener.address),
                    "caBundle": ByteString(cluster.site.identity.certificate_pem.clone().into_bytes()),
                },
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
                "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [resource, PROBE]}],
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "failurePolicy": "Ignore",
                "timeoutSeconds": 30,
            }],
        }))?;
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", kind));
        let configurations = Api::all_with(client.clone(), &kind);
        configurations.create(&PostParams::default(), &configuration).await?;
        let webhook =
            Self { name, namespace: namespace.to_owned(), client, configurations, probed, _listener: listener };
        webhook.await_called(true).await?;
        Ok(webhook)
    }

    async fn await_called(&self, expected: bool) -> Result<()> {
        let probes = Api::<PodTemplate>::namespaced(self.client.clone(), &self.namespace);
        let probe = from_value(json!({
            "metadata": {"name": "probe"},
            "template": {"spec": {"containers": [{"name": "probe", "image": "probe"}]}},
        }))?;
        eventually("the API server to notice a webhook", || async {
            self.probed.store(false, Ordering::SeqCst);
            probes.create(&PostParams { dry_run: true, ..Default::default() }, &probe).await?;
            Ok((self.probed.load(Ordering::SeqCst) == expected).then_some(()))
        })
        .await
    }
}

async fn review(
    request: hyper::Request<Incoming>,
    probed: &AtomicBool,
    decide: impl Fn(&Value) -> Value,
) -> Result<Value> {
    let review: Value = serde_json::from_slice(&request.collect().await?.to_bytes())?;
    let request = &review["request"];
    let mut response = if request["resource"]["resource"] == PROBE {
        probed.store(true, Ordering::SeqCst);
        json!({"allowed": true})
    } else {
        decide(&request["object"])
    };
    response["uid"] = request["uid"].clone();
    Ok(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}
