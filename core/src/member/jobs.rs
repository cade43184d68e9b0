//! When a Job is due, and how Jobs and Deployments stand.

use serde_json::Value;

use super::{journal::Settled, json::Object};
use crate::{
    bundle::Manifest,
    findings::JobFinding,
    outcome::{Failure, FailureReason},
};

/// Where a Job runs in a change from `last_good`, or in a first install, if it runs at all.
pub fn due(manifest: &Manifest, last_good: Option<&Settled>) -> Option<JobFinding> {
    let job = manifest.value();
    let before = match job.annotation("helm.sh/hook") {
        Some(hooks) => {
            let event = if last_good.is_some() { "upgrade" } else { "install" };
            let phases = hooks.split(',').filter_map(|hook| hook.trim().strip_suffix(event));
            phases.map(|phase| phase == "pre-").max()?
        }
        // A plain Job runs again only if it changes, as it would under kubectl.
        None if last_good.is_some_and(|good| good.bundle.manifests.iter().any(|it| **it == *manifest)) => return None,
        None => false,
    };
    let weight = job.annotation("helm.sh/hook-weight").and_then(|weight| weight.trim().parse().ok()).unwrap_or(0);
    Some(JobFinding { name: job.name().into(), before, weight })
}

pub fn is_complete(job: &Value) -> Result<bool, Failure> {
    match job.condition("Failed") {
        Some(failed) => {
            let message = failed.text("/message").unwrap_or("the Job failed");
            Err(FailureReason::HookFailed.because(message).on(format_args!("Job/{}", job.name())))
        }
        None => Ok(job.condition("Complete").is_some()),
    }
}

pub fn is_rolled_out(deployment: &Value) -> bool {
    let count = |pointer| deployment.count(pointer).unwrap_or(0);
    let wanted = count("/spec/replicas");
    count("/status/observedGeneration") >= count("/metadata/generation")
        && ["/status/replicas", "/status/updatedReplicas", "/status/availableReplicas"].map(count) == [wanted; 3]
}
