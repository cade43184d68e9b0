//! Will the running pods keep their NetworkPolicy until they are replaced? Where another policy denies by default, a
//! pod that loses its own is cut off.

use serde_json::Value;

use crate::{
    member::{
        json::Object,
        services::{CHANGED_LABEL, Component},
        typed::NetworkPolicy,
    },
    outcome::{Failure, FailureReason},
    selector::Labels,
};

/// The labels of the running pods that the policy would let go of, though it is meant for their successors.
pub fn left_out<'a>(live: &Value, next: &Value, components: &'a [Component]) -> Vec<&'a Labels> {
    let (live, next) = (NetworkPolicy(live), NetworkPolicy(next));
    let templates = components.iter().filter_map(Component::labels);
    templates.filter(|(old, new)| live.selects(old) && !next.selects(old) && next.selects(new)).map(|it| it.0).collect()
}

/// `others` are the namespace's other policies, as they will be.
pub fn check(policy: &Value, left_out: &[&Labels], others: &[Value]) -> Result<(), Failure> {
    let Some(other) = others.iter().find(|other| left_out.iter().any(|pods| NetworkPolicy(other).selects(pods))) else {
        return Ok(());
    };
    let message = format!("{CHANGED_LABEL}; NetworkPolicy/{} would then cut them off", other.name());
    let object = format!("NetworkPolicy/{}", policy.name());
    Err(FailureReason::UnsafeChange.because(message).on(object).at("spec.podSelector"))
}
