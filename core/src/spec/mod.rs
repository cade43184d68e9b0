//! What users write, and what they read back.
//!
//! - `workload`, `budget`, `control`: the specs of the four kinds.
//! - `status`: their statuses.
//! - `units`: durations and limits.
//! - `validate`, `contents` and `update_strategy`: the checks that a schema cannot make.

mod budget;
mod contents;
mod control;
mod status;
mod units;
pub mod update_strategy;
mod validate;
mod workload;

pub use budget::{BudgetSpec, Schedule, Window};
pub(crate) use contents::{check_objects, manifest};
pub use control::{Action, ActionSpec, ClusterSpec};
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use status::*;
pub use units::{Limit, Span};
pub use validate::{LABEL_KEY_PATTERN, LABEL_VALUE_PATTERN, check_label};
pub use workload::*;

use crate::outcome::{Failure, FailureReason};

/// The most JSON that one workload's manifests and overrides may take, so that a revision fits in etcd.
pub const MAX_MANIFEST_BYTES: usize = 768 * 1024;
pub const MAX_NESTING: usize = 64;
/// Every cluster has this label, with its name as the value.
pub const CLUSTER_LABEL: &str = "ballast.dev/cluster";
/// A hub Secret is sent to members only if this label is `true`.
pub const DISTRIBUTE_LABEL: &str = "ballast.dev/distribute";

/// The `spec` of one of Ballast's kinds.
pub trait Spec: DeserializeOwned {
    fn validate(&self) -> Result<(), Failure>;

    /// Reads a spec strictly, and validates it. A failure names the field, from `spec` down.
    fn parse(spec: &Value) -> Result<Self, Failure> {
        let spec: Self = serde_path_to_error::deserialize(spec).map_err(|error| {
            let field = format!("spec.{}", error.path());
            invalid(field.trim_end_matches('.'), error.inner().to_string())
        })?;
        spec.validate()?;
        Ok(spec)
    }
}

pub(crate) fn invalid(field: impl Into<String>, message: impl Into<String>) -> Failure {
    FailureReason::InvalidSpec.because(message).at(field)
}

pub(crate) fn require(holds: bool, field: impl Into<String>, message: impl Into<String>) -> Result<(), Failure> {
    if holds { Ok(()) } else { Err(invalid(field, message)) }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
mod tests;
