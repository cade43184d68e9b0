//! What the controller writes back.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// The newest revision, or 0 if there is none yet.
    pub revision: u64,
    /// The newest revision that went through every stage.
    #[serde(skip_serializing_if = "is_default")]
    pub completed_revision: Option<u64>,
    /// Whether `ballast pause` is in force for the whole workload.
    #[serde(skip_serializing_if = "is_default")]
    pub paused: bool,
    /// The clusters in which `ballast pause --cluster` is in force for this workload.
    #[serde(skip_serializing_if = "is_default")]
    pub paused_in: Vec<String>,
    /// The clusters that `ballast expedite --cluster` lets take the newest revision out of turn.
    #[serde(skip_serializing_if = "is_default")]
    pub expedited_in: Vec<String>,
    /// Ready, Reconciling and Stalled.
    pub conditions: Vec<Condition>,
    pub clusters: Counts,
    /// The progress of each stage, if any are written.
    #[serde(skip_serializing_if = "is_default")]
    pub stages: Vec<StageStatus>,
    /// Some of the clusters that are not Ready, failures first. `ballast status` has them all.
    #[serde(skip_serializing_if = "is_default")]
    pub attention: Vec<Attention>,
}

impl WorkloadStatus {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == kind)
    }

    /// Whether the condition is True of this generation of the spec.
    pub fn holds(&self, kind: &str, generation: i64) -> bool {
        self.observed_generation == generation && self.condition(kind).is_some_and(|it| it.status == "True")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    pub r#type: String,
    /// True or False.
    pub status: String,
    /// Why, in one word.
    pub reason: String,
    /// Why, in a sentence.
    pub message: String,
    /// The generation that it describes.
    pub observed_generation: i64,
    /// When `status` last changed.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub last_transition_time: Timestamp,
}

/// How many clusters are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Counts {
    /// All that the workload selects.
    pub selected: usize,
    /// Every pod runs the newest revision and is Ready.
    pub ready: usize,
    /// Being changed.
    pub rolling: usize,
    /// Waiting for something.
    pub waiting: usize,
    /// Refused or failed the revision.
    pub failed: usize,
    /// Their agents are not connected.
    pub unreachable: usize,
}

/// How a workload stands in one cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum TargetState {
    Failed,
    Unreachable,
    Rolling,
    Waiting,
    Ready,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StageStatus {
    /// The stage's name.
    pub name: String,
    pub state: StageState,
    pub clusters: Counts,
    /// When the soak ends, if the stage stays Ready.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub soak_until: Option<Timestamp>,
    /// Who approved the stage for this revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approved_by: Option<String>,
}

/// How far a stage has come with the newest revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StageState {
    Pending,
    AwaitingApproval,
    Open,
    Soaking,
    Complete,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Attention {
    /// The FleetCluster's name.
    pub cluster: String,
    pub state: TargetState,
    /// A typed reason for the failure or the wait.
    pub reason: String,
    /// The object concerned, as `Kind/name`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub object: String,
    /// The field concerned.
    #[serde(default, skip_serializing_if = "is_default")]
    pub field: String,
    /// What is wrong, or awaited.
    pub message: String,
}

/// Records the last join. Whether the agent is connected is not stored; `ballast clusters` shows it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterStatus {
    /// When an agent last joined.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    #[serde(skip_serializing_if = "is_default")]
    pub joined_at: Option<Timestamp>,
    /// A digest of the join token that was spent.
    pub spent_invitation: String,
    /// A digest of the public key that joined. Certificates from any earlier join are refused.
    pub agent_key: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetStatus {
    /// Stalled, while the budget cannot be read and so blocks what it may cover.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ActionStatus {
    pub result: ActionResult,
    /// What was done, or why nothing was.
    pub message: String,
    /// The revision that the action concerned, or made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: Option<u64>,
    /// `spec.requestedBy`, or else the program that created the action.
    pub by: String,
    /// When it was decided.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub at: Timestamp,
}

/// Whether the action took effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ActionResult {
    Applied,
    Rejected,
}
