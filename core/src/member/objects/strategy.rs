//! A Deployment's way to the `Recreate` strategy, and back. An apply cannot remove the `rollingUpdate` that Kubernetes
//! has filled in, and Kubernetes refuses that field beside `Recreate`, so a patch goes first.

use serde_json::{Value, json};

use crate::member::{json::Object, kind::Kind, ownership};

pub const FIELD: &str = "/spec/strategy";
const TYPE: &str = "/spec/strategy/type";

/// The merge patch to send before `object` is applied, if it asks for `Recreate`.
pub fn switch_to_recreate(object: &Value) -> Option<Value> {
    let wanted = Kind::named_in(object) == Kind::Deployment
        && object.text(TYPE) == Some("Recreate")
        && object.at("/spec/strategy/rollingUpdate").is_null();
    wanted.then(|| json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}}))
}

/// What to dry-run in place of `object`, while that patch is still to come.
pub fn trial(object: &Value, live: &Value) -> Option<Value> {
    switch_to_recreate(object).filter(|_| live.text(TYPE) != Some("Recreate"))?;
    let mut trial = object.clone();
    trial.put(FIELD, live.at(FIELD).clone());
    Some(trial)
}

/// The patch has a share in the field, so a manifest that drops it must name the default.
pub fn switch_back(object: &mut Value, live: &Value) {
    if object.at(TYPE).is_null() && ownership::is_patched(live, TYPE) {
        object.put(TYPE, "RollingUpdate");
    }
}
