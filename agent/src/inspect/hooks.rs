//! Whether the agent may run a workload's hooks.

use ballast_core::{
    id::ObjectId,
    link::{Check, Hook, Probe},
    member::interruption::Interruption,
    outcome::FailureReason,
};
use serde_json::json;

use crate::cluster::{Api, Write};

/// Refuses hooks that the agent has no right to run. Found out later, that would cost a pod its traffic or its life.
pub async fn may_run_hooks(api: &Api, namespace: &str, hooks: &[Hook]) -> Result<(), Interruption> {
    let is_exec = |check: &Check| matches!(check.probe, Probe::Exec { .. });
    let Some(place) = hooks.iter().position(|hook| hook.before_stop.iter().chain(&hook.after_start).any(is_exec))
    else {
        return Ok(());
    };
    let id = ObjectId::new("authorization.k8s.io/v1", "SelfSubjectAccessReview", "exec");
    // A WebSocket opens with a GET, and newer API servers ask for create as well.
    for verb in ["get", "create"] {
        let right = json!({"namespace": namespace, "verb": verb, "resource": "pods", "subresource": "exec"});
        let review = json!({"apiVersion": id.api_version, "kind": id.kind, "spec": {"resourceAttributes": right}});
        if api.namespace(namespace).create(&id, &review, Write::Real).await?["status"]["allowed"] != true {
            let message = "the agent may not run commands in pods; set allow.exec=true in its chart";
            return Err(FailureReason::Forbidden.because(message).at(format!("spec.hooks[{place}]")).into());
        }
    }
    Ok(())
}
