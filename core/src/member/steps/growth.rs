//! Growing one claim. Done means that its capacity has grown, not that the request was accepted.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{
    member::{
        health::{HealthContext, after},
        typed::Claim,
    },
    outcome::{Failure, FailureReason},
    quantity::Quantity,
};

/// A kubelet grows a mounted file system at its next sync of the pod, within a minute or two.
const ONLINE_PATIENCE: Duration = Duration::from_mins(3);

/// How CSI says that a volume cannot grow while it is attached.
const IN_USE: &str = "code = FailedPrecondition";
/// How drivers say that the volume has changed too often lately. EBS means hours by it.
const RATE_LIMITS: [&str; 2] = ["VolumeModificationRateExceeded", "IncorrectModificationState"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The claim has yet to ask for the size.
    Unrequested,
    Growing,
    /// The driver will grow it, but not yet, and says why.
    Deferred(String),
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
    context: HealthContext,
) -> Result<Progress, Failure> {
    let claim = Claim(claim);
    let fail = |why: String| Err(FailureReason::VolumeResizeFailed.because(why).on(claim.id()));
    if claim.capacity() >= size {
        return Ok(Progress::Grown);
    }
    if needs_request(claim, size) {
        return Ok(Progress::Unrequested);
    }
    let error = claim.resize_error().filter(|_| is_current(claim));
    if let Some(status) = given_up(claim).filter(|_| is_current(claim)) {
        return fail(format!("{status}: {}", error.unwrap_or("the driver gave up")));
    }
    if let Some(error) = error.filter(|error| RATE_LIMITS.iter().any(|words| error.contains(words))) {
        return Ok(Progress::Deferred(error.into()));
    }
    if let Some(error) = error.filter(|error| error.contains(IN_USE) && mount != Mount::None)
        && context.now >= after(since, context.patience())
    {
        return fail(format!(
            "the driver grows no volume that is attached, and a restart is too short to detach it; \
             stop its pod by hand until it has grown, and retry: {error}"
        ));
    }
    if mount == Mount::None && claim.awaits_file_system() {
        // Its file system grows when a pod next mounts it.
        return Ok(Progress::Grown);
    }
    if mount == Mount::Old && claim.awaits_file_system() {
        let began = claim.awaits_file_system_since().unwrap_or(since);
        if context.now >= after(began + SignedDuration::from_secs(1), ONLINE_PATIENCE.min(context.pod_timeout / 3)) {
            return Ok(Progress::NeedsRestart);
        }
    }
    if context.now >= context.deadline(since) {
        return fail(format!("it had not grown within podTimeout: {}", error.unwrap_or("the driver reports no error")));
    }
    Ok(Progress::Growing)
}

/// Whether the claim must be asked for this size. A request is lowered only once the driver has refused it.
pub fn needs_request(claim: Claim, size: Quantity) -> bool {
    claim.requested_size() < size || (claim.requested_size() > size && given_up(claim).is_some())
}

fn given_up(claim: Claim<'_>) -> Option<&str> {
    let status = claim.resize_status()?;
    (status.ends_with("Infeasible") || status.ends_with("Failed")).then_some(status)
}

/// Whether the status is about the size that the claim asks for now.
fn is_current(claim: Claim) -> bool {
    claim.allocated_size().is_none_or(|it| it == claim.requested_size())
}
