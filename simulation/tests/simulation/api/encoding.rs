//! Objects and lists as an API server sends them: whole or as metadata, in JSON or in protobuf.

use ballast_core::{member::json::Object, selector::Labels};
use ballast_simulation::Cluster;
use http::Response;
use http_body_util::{BodyExt, Full};
use prost::Message;
use serde_json::{Value, json};

use super::{Body, request::Request};

pub fn json(code: u16, body: &Value) -> Response<Body> {
    bytes(code, serde_json::to_vec(body).unwrap())
}

fn bytes(code: u16, body: Vec<u8>) -> Response<Body> {
    let body = Full::new(body.into()).map_err(|never| match never {}).boxed_unsync();
    Response::builder().status(code).body(body).unwrap()
}

pub fn metadata(object: &Value) -> Value {
    json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": object["metadata"]})
}

/// In one page, as a server may answer whatever the limit.
pub fn list(cluster: &Cluster, request: &Request) -> Response<Body> {
    let all = cluster.list(request.key.kind, &request.key.namespace);
    let objects = all.filter(|(key, object)| request.covers(key, object)).map(|(_, object)| &**object);
    if request.accept.starts_with("application/vnd.kubernetes.protobuf") {
        let items = objects.map(|object| Item { metadata: Some(Metadata::of(object)) }).collect();
        let envelope = Envelope { list: Some(List { metadata: Some(()), items }) };
        return bytes(200, [b"k8s\0".as_slice(), &envelope.encode_to_vec()].concat());
    }
    let items: Value = objects.map(|it| if request.wants_metadata() { metadata(it) } else { it.clone() }).collect();
    let mut list = json!({"metadata": {"resourceVersion": cluster.version().to_string()}});
    list["items"] = items;
    json(200, &list)
}

/// `runtime.Unknown`, around a `PartialObjectMetadataList`.
#[derive(Message)]
struct Envelope {
    #[prost(message, tag = "2")]
    list: Option<List>,
}

#[derive(Message)]
struct List {
    #[prost(message)]
    metadata: Option<()>,
    #[prost(message, repeated)]
    items: Vec<Item>,
}

#[derive(Message)]
struct Item {
    #[prost(message)]
    metadata: Option<Metadata>,
}

#[derive(Message)]
struct Metadata {
    #[prost(string)]
    name: String,
    #[prost(string, tag = "5")]
    uid: String,
    #[prost(string)]
    resource_version: String,
    #[prost(btree_map = "string, string", tag = "11")]
    labels: Labels,
}

impl Metadata {
    fn of(object: &Value) -> Self {
        let text = |field| object["metadata"][field].as_str().unwrap_or_default().into();
        let labels = object.labels("/metadata/labels");
        Self { name: text("name"), uid: text("uid"), resource_version: text("resourceVersion"), labels }
    }
}
