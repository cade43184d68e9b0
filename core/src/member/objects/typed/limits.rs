use serde::Deserialize;
use serde_json::Value;

use crate::{member::json::Object, selector::Selector};

#[derive(Clone, Copy, Debug)]
pub struct DisruptionBudget<'a>(pub &'a Value);

impl<'a> DisruptionBudget<'a> {
    pub fn name(self) -> &'a str {
        self.0.name()
    }

    /// In policy/v1 a missing selector selects nothing, and an empty one everything.
    pub fn selector(self) -> Option<Selector> {
        Selector::deserialize(self.0.at("/spec/selector")).ok()
    }

    /// A count, or a share such as `25%`.
    pub fn min_available(self) -> &'a Value {
        self.0.at("/spec/minAvailable")
    }

    /// A count, or a share such as `25%`.
    pub fn max_unavailable(self) -> &'a Value {
        self.0.at("/spec/maxUnavailable")
    }

    pub fn expected_pods(self) -> u32 {
        self.0.count("/status/expectedPods").unwrap_or(0)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Quota<'a>(pub &'a Value);

/// One condition on the pods that a quota counts.
#[derive(Clone, Copy, Debug)]
pub struct Scope<'a> {
    pub name: &'a str,
    pub operator: Option<&'a str>,
    pub values: &'a [Value],
}

impl<'a> Quota<'a> {
    pub fn name(self) -> &'a str {
        self.0.name()
    }

    /// The limit of each resource.
    pub fn hard(self) -> impl Iterator<Item = (&'a String, &'a Value)> {
        self.0.entries("/spec/hard")
    }

    pub fn used(self, resource: &str) -> &'a Value {
        &self.0.at("/status/used")[resource]
    }

    pub fn scopes(self) -> impl Iterator<Item = Scope<'a>> {
        let names = self.0.items("/spec/scopes").iter().filter_map(Value::as_str);
        let selected = self.0.items("/spec/scopeSelector/matchExpressions").iter().filter_map(|it| {
            Some(Scope { name: it.text("/scopeName")?, operator: it.text("/operator"), values: it.items("/values") })
        });
        names.map(|name| Scope { name, operator: None, values: &[] }).chain(selected)
    }
}
