use serde::Deserialize;
use serde_json::Value;

use crate::{
    member::json::Object,
    selector::{Labels, Selector},
};

#[derive(Clone, Copy, Debug)]
pub struct Service<'a>(pub &'a Value);

impl<'a> Service<'a> {
    /// An empty one selects nothing.
    pub fn selector(self) -> Labels {
        self.0.labels("/spec/selector")
    }

    pub fn ports(self) -> impl Iterator<Item = ServicePort<'a>> {
        self.0.items("/spec/ports").iter().map(ServicePort)
    }

    pub fn is_external_name(self) -> bool {
        self.0.text("/spec/type") == Some("ExternalName")
    }

    pub fn is_headless(self) -> bool {
        self.0.text("/spec/clusterIP").or(self.0.text("/spec/clusterIPs/0")) == Some("None")
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ServicePort<'a>(&'a Value);

impl<'a> ServicePort<'a> {
    /// The number and the protocol that clients use.
    pub fn dialled(self) -> (&'a Value, &'a str) {
        (&self.0["port"], self.0.text("/protocol").unwrap_or("TCP"))
    }

    /// The name or the number of the pods' port.
    pub fn target(self) -> Option<String> {
        name_or_number(&self.0["targetPort"]).or_else(|| name_or_number(&self.0["port"]))
    }
}

pub(super) fn name_or_number(port: &Value) -> Option<String> {
    port.as_str().map(String::from).or_else(|| Some(port.as_u64()?.to_string()))
}

#[derive(Clone, Copy, Debug)]
pub struct NetworkPolicy<'a>(pub &'a Value);

impl NetworkPolicy<'_> {
    pub fn selects(self, pod: &Labels) -> bool {
        Selector::deserialize(self.0.at("/spec/podSelector")).unwrap_or_default().matches(pod)
    }
}
