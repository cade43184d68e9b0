//! The specs of a FleetCluster and of a FleetAction.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Spec, is_default, require};
use crate::outcome::Failure;

/// A member of the fleet. Only the hub sets its labels.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterSpec {
    /// Start nothing here, and stop no further pod. The cluster then holds up no stage.
    pub paused: bool,
}

impl Spec for ClusterSpec {
    fn validate(&self) -> Result<(), Failure> {
        Ok(())
    }
}

/// What to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Action {
    Approve,
    Pause,
    Resume,
    Rollback,
    Retry,
    Restart,
    Recreate,
    Release,
    Expedite,
    Overrule,
}

/// Something that an operator does by hand. It cannot be edited, and takes effect once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self == oldSelf", "message": "an action cannot be edited; make a new one"},
    {
        "rule": "!(self.action in ['Approve', 'Expedite']) || has(self.revision)",
        "message": "Approve and Expedite need a revision",
    },
    {"rule": "self.action != 'Release' || has(self.clusters) && size(self.clusters) > 0", "message": "Release needs clusters"},
    {"rule": "self.action != 'Overrule' || has(self.workloadUid)", "message": "Overrule needs workloadUid"},
]))]
pub struct ActionSpec {
    /// A FleetWorkload of this namespace.
    #[schemars(length(min = 1, max = 63))]
    pub workload: String,
    /// The UID that the workload must have, so that an action which comes back from a backup is not done again.
    /// Overrule needs it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub workload_uid: Option<String>,
    pub action: Action,
    /// For Rollback, the revision to go back to; by default the last one that completed. For any other action, the
    /// revision that must be the current one.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub revision: Option<u64>,
    /// Limits Pause, Resume, Retry, Restart, Recreate and an approval of volumes to these clusters. With Expedite, they
    /// take the revision out of turn. Release needs it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024), inner(length(max = 63)))]
    pub clusters: Vec<String>,
    /// The stage to approve. Without `stage` and `volumes`, Approve covers the stages that wait or, if none does, the
    /// risks to volumes.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 63))]
    pub stage: Option<String>,
    /// Approve the risks to volumes that the clusters report now, once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub volumes: bool,
    /// Why, for the record.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024))]
    pub reason: String,
    /// The user's name on the hub. The chart's admission policy refuses any other.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 256))]
    pub requested_by: String,
}

impl ActionSpec {
    pub fn new(workload: &str, action: Action) -> Self {
        Self {
            workload: workload.into(),
            workload_uid: None,
            action,
            revision: None,
            clusters: Vec::new(),
            stage: None,
            volumes: false,
            reason: String::new(),
            requested_by: String::new(),
        }
    }
}

impl Spec for ActionSpec {
    fn validate(&self) -> Result<(), Failure> {
        let (action, needed) = (self.action, format!("{:?} needs it", self.action));
        let bound = matches!(action, Action::Approve | Action::Expedite);
        require(!bound || self.revision.is_some(), "spec.revision", &needed)?;
        require(action != Action::Release || !self.clusters.is_empty(), "spec.clusters", &needed)?;
        require(action != Action::Overrule || self.workload_uid.is_some(), "spec.workloadUid", &needed)?;
        require(self.stage.is_none() || self.clusters.is_empty(), "spec.clusters", "a stage is approved as a whole")?;
        let fleet_wide = matches!(action, Action::Rollback | Action::Overrule);
        require(!fleet_wide || self.clusters.is_empty(), "spec.clusters", format!("{action:?} is for every cluster"))?;
        require(action == Action::Approve || self.stage.is_none(), "spec.stage", "is for Approve only")?;
        require(action == Action::Approve || !self.volumes, "spec.volumes", "is for Approve only")
    }
}
