//! Growing one claim. Done means that its capacity has grown, not that the request was accepted.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{
    assess::capacity,
    diff::requested_size,
    health::{Trial, after},
    json::Object,
};
use crate::{
    outcome::{Failure, FailureReason},
    quantity::Quantity,
};

/// A kubelet grows a mounted file system at its next sync of the pod, within a minute or two.
const ONLINE_PATIENCE: Duration = Duration::from_mins(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The claim has yet to ask for the size.
    Unrequested,
    Growing,
    /// The driver finishes only when the volume is mounted again.
    NeedsRestart,
    Grown,
}

/// What uses a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mount {
    None,
    /// A pod from before the change.
    Old,
    /// A pod that has restarted since, or is about to.
    New,
}

/// `since` is when anything last happened for this growth.
pub fn progress(
    claim: &Value,
    size: Quantity,
    mount: Mount,
    since: Timestamp,
    trial: Trial,
) -> Result<Progress, Failure> {
    let fail = |why: String| {
        Err(FailureReason::VolumeResizeFailed.because(why).on(format_args!("PersistentVolumeClaim/{}", claim.name())))
    };
    if capacity(claim) >= size {
        return Ok(Progress::Grown);
    }
    if requested_size(claim) < size {
        return Ok(Progress::Unrequested);
    }
    if mount == Mount::None {
        // Its file system grows when a pod next mounts it.
        return Ok(Progress::Grown);
    }
    let error = ["ControllerResizeError", "NodeResizeError"].into_iter().find_map(|kind| claim.condition(kind));
    let error = error.and_then(|condition| condition.text("/message"));
    let status = claim.at("/status/allocatedResourceStatuses/storage").as_str().unwrap_or_default();
    if status.ends_with("Infeasible") || status.ends_with("Failed") {
        return fail(format!("{status}: {}", error.unwrap_or("the driver gave up")));
    }
    if let Some(pending) = claim.condition("FileSystemResizePending").filter(|_| mount == Mount::Old) {
        let began: Timestamp = pending.text("/lastTransitionTime").and_then(|time| time.parse().ok()).unwrap_or(since);
        if trial.now >= after(began + SignedDuration::from_secs(1), ONLINE_PATIENCE.min(trial.pod_timeout / 3)) {
            return Ok(Progress::NeedsRestart);
        }
    }
    if trial.now >= trial.deadline(since) {
        return fail(format!("it had not grown within podTimeout: {}", error.unwrap_or("the driver reports no error")));
    }
    Ok(Progress::Growing)
}
