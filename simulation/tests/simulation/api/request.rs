//! What a request to an API server asks for.

use std::collections::BTreeMap;

use ballast_simulation::{Key, Kind};
use http::{HeaderName, Method, header, request::Parts};
use serde_json::Value;

pub struct Request {
    pub method: Method,
    /// A collection has an empty name, and one of all namespaces an empty namespace too.
    pub key: Key,
    pub subresource: String,
    pub accept: String,
    pub content_type: String,
    pub body: Value,
    query: BTreeMap<String, String>,
}

impl Request {
    /// None if it asks which kinds there are.
    pub fn read(head: &Parts, body: &[u8]) -> Option<Self> {
        let path = head.uri.path().replace("%2E", ".");
        let steps: Vec<&str> = path.split('/').skip(if path.starts_with("/apis/") { 4 } else { 3 }).collect();
        let (namespace, plural, rest) = match steps[..] {
            [] => return None,
            ["namespaces", namespace, plural, ref rest @ ..] => (namespace, plural, rest),
            [plural, ref rest @ ..] => ("", plural, rest),
        };
        let kind = Kind::ALL.iter().find(|kind| kind.plural() == plural);
        let header = |name: HeaderName| head.headers.get(name).map_or("", |value| value.to_str().unwrap()).to_owned();
        let query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned();
        Some(Self {
            method: head.method.clone(),
            key: kind.unwrap_or_else(|| panic!("the model has no {path}")).key(namespace, rest.first().unwrap_or(&"")),
            subresource: rest.get(1).copied().unwrap_or_default().into(),
            accept: header(header::ACCEPT),
            content_type: header(header::CONTENT_TYPE),
            body: if body.is_empty() { Value::Null } else { serde_json::from_slice(body).expect("a body of JSON") },
            query: query.filter(|(_, value)| !value.is_empty()).collect(),
        })
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    pub fn has(&self, parameter: &str) -> bool {
        self.query.contains_key(parameter)
    }

    pub fn wants_metadata(&self) -> bool {
        self.accept.contains("as=PartialObjectMetadata")
    }

    /// Whether a list or a watch covers this object.
    pub fn covers(&self, key: &Key, object: &Value) -> bool {
        key.kind == self.key.kind
            && (self.key.namespace.is_empty() || key.namespace == self.key.namespace)
            && self.parameter("fieldSelector").is_none_or(|it| it.strip_prefix("metadata.name=") == Some(&key.name))
            && self.parameter("labelSelector").is_none_or(|it| matches(it, &object["metadata"]["labels"]))
    }
}

/// The daemons use `KEY in (A,B)` alone, or a list of `KEY` and `KEY=VALUE`.
fn matches(selector: &str, labels: &Value) -> bool {
    if let Some((key, values)) = selector.split_once(" in (") {
        return values.trim_end_matches(')').split(',').any(|value| labels[key] == value);
    }
    selector.split(',').all(|term| match term.split_once('=') {
        Some((key, value)) => labels[key] == value,
        None => !labels[term].is_null(),
    })
}
