//! Will the running pods keep their NetworkPolicy until they are replaced? Where another policy denies by default, a
//! pod that loses its own is cut off.

use serde::Deserialize;
use serde_json::Value;

use crate::{
    member::{
        json::Object,
        services::{CHANGED_LABEL, Component},
    },
    outcome::{Failure, FailureReason},
    selector::{Labels, Selector},
};

fn selects(policy: &Value, labels: &Labels) -> bool {
    Selector::deserialize(policy.at("/spec/podSelector")).unwrap_or_default().matches(labels)
}

/// The labels of the running pods that the policy would let go of, though it is meant for their successors.
pub fn left_out<'a>(live: &Value, next: &Value, components: &'a [Component]) -> Vec<&'a Labels> {
    let templates = components.iter().filter_map(Component::labels);
    templates
        .filter(|(old, new)| selects(live, old) && !selects(next, old) && selects(next, new))
        .map(|it| it.0)
        .collect()
}

/// `others` are the namespace's other policies, as they will be.
pub fn check(policy: &Value, left_out: &[&Labels], others: &[Value]) -> Result<(), Failure> {
    let Some(other) = others.iter().find(|other| left_out.iter().any(|pods| selects(other, pods))) else {
        return Ok(());
    };
    let message = format!("{CHANGED_LABEL}; NetworkPolicy/{} would then cut them off", other.name());
    let object = format!("NetworkPolicy/{}", policy.name());
    Err(FailureReason::UnsafeChange.because(message).on(object).at("spec.podSelector"))
}
