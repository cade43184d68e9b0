//! What the hub and an agent tell each other about one target. Both messages are state, not events: the latest
//! replaces all before it, so a lost or repeated one is harmless.
//!
//! # The life of a permit
//!
//! 1. The agent reports [`Report::findings`], which asks for a permit.
//! 2. The hub plans, records a new [`PermitId`] in its ledger, and only then sends it in a [`Grant`].
//! 3. The agent answers each permit once, by raising [`Report::answered`] to it. It either journals its intent and
//!    reports a [`Hold`], or declines by reporting none. It never starts under a permit that it has answered.
//! 4. The hub frees the permit on a report that has answered it and has no hold, and on nothing else.
//!
//! So a hub that finds a permit in its ledger, and has no plan to go with it, sends the grant bare. An agent that had
//! begun reports its hold; any other declines.

use std::{sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    bundle::Bundle,
    findings::Findings,
    id::{Attempt, Digest, ObjectId, PermitId, Revision, Uid, WorkloadKey},
    outcome::{Failure, Outcome, Wait, WaitReason},
    plan::Plan,
    selector::Selector,
};

/// What the hub wants of a target. Having no assignment asks for nothing at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub workload: WorkloadKey,
    pub attempt: Attempt,
    /// Tells the revision from another of the same number, which a hub makes after it has gone back to a backup.
    pub revision_id: Option<Digest>,
    /// The completed revision whose manifests `ballast rollback` has brought back in this one.
    pub returns_to: Option<Revision>,
    pub goal: Goal,
    pub policy: Arc<Policy>,
    /// The pod in hand is finished and no next one stops. A rollback goes on.
    pub paused: bool,
    /// Someone has approved the risks to volumes of the plan that was granted.
    pub approved: bool,
    pub grant: Option<Grant>,
    /// W3C trace context, or empty.
    pub traceparent: String,
}

impl Assignment {
    /// Under the default policy, and with no permit.
    pub fn new(workload: WorkloadKey, attempt: Attempt, goal: Goal) -> Self {
        Self {
            workload,
            attempt,
            revision_id: None,
            returns_to: None,
            goal,
            policy: Arc::default(),
            paused: false,
            approved: false,
            grant: None,
            traceparent: String::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Goal {
    Run(Arc<Bundle>),
    /// Stop at once, hand the objects back and forget the workload. It disturbs no pod, so it needs no permit.
    Orphan,
    /// Remove the workload, under a permit.
    Delete,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    pub permit: PermitId,
    pub plan: Option<Arc<Plan>>,
}

/// An assignment as it reaches an agent, which may be older than the hub.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delivery {
    Whole(Arc<Assignment>),
    Withheld(Arc<Withheld>),
}

/// What is left of an assignment that needs a capability which its agent lacks. The agent begins nothing, pauses the
/// change in hand, and declines the permit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Withheld {
    pub workload: WorkloadKey,
    pub attempt: Attempt,
    /// Any plan in it has no steps.
    pub grant: Option<Grant>,
    pub needs: Vec<String>,
}

impl Delivery {
    pub fn workload(&self) -> &WorkloadKey {
        match self {
            Self::Whole(assignment) => &assignment.workload,
            Self::Withheld(withheld) => &withheld.workload,
        }
    }

    pub fn grant(&self) -> Option<&Grant> {
        match self {
            Self::Whole(assignment) => assignment.grant.as_ref(),
            Self::Withheld(withheld) => withheld.grant.as_ref(),
        }
    }
}

pub fn agent_lacks(needs: &[String]) -> Wait {
    WaitReason::Unsupported.because(format!("this cluster's agent lacks {}; upgrade it", needs.join(", ")))
}

pub fn controller_lacks(needs: &[String]) -> Wait {
    let needs = needs.join(", ");
    WaitReason::Unsupported
        .because(format!("the controller lacks {needs}, which this cluster's agent uses; upgrade it"))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub workload: WorkloadKey,
    /// What `outcome` and `findings` are about. The other fields describe the target, whatever the attempt.
    pub attempt: Attempt,
    pub outcome: Outcome,
    /// Present while the target has passed preflight and asks for a permit.
    pub findings: Option<Arc<Findings>>,
    /// The newest permit that the agent has taken or declined.
    pub answered: Option<PermitId>,
    pub hold: Option<Hold>,
    /// The last revision that settled here.
    pub last_good: Option<Revision>,
    pub deployed: Option<Box<Deployed>>,
    pub availability: Availability,
    /// What an operator should know though nothing waits for it, such as a claim that differs from its template.
    pub notes: Vec<String>,
}

/// The newest revision that has begun or settled in a member. The hub holds this against its own records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deployed {
    /// Of the FleetWorkload.
    pub uid: Uid,
    pub revision: Revision,
    pub revision_id: Option<Digest>,
    /// The digest of the bundle that runs, or is being rolled out.
    pub bundle: Digest,
    /// The last permit that was taken, as opposed to declined.
    pub permit: Option<PermitId>,
}

/// An agent's answer to "what would this assignment do?". Finding out writes nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Preview {
    Passed { findings: Arc<Findings>, differences: Vec<Difference>, notes: Vec<String> },
    Waiting(Wait),
    Refused(Failure),
}

/// One field that would change. A Secret's values are never shown.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Difference {
    pub object: ObjectId,
    /// Such as `spec.template.spec.containers[db].image`.
    pub field: String,
    /// As JSON; none where the field is absent.
    pub before: Option<String>,
    pub after: Option<String>,
}

/// Why a target keeps its permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hold {
    Changing,
    /// In mid-change, and waiting for a person or for pods that are not its own. It uses none of its agent's capacity.
    Parked,
    /// Failed and being rolled back, or left as it failed. It may take the newest revision at once.
    Degraded,
    /// Its journal was lost, perhaps in mid-change. It counts as degraded.
    JournalLost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Availability {
    /// The workload has no StatefulSet here, and never had.
    Absent,
    /// Every pod exists and is Ready, on whichever revision.
    Available,
    Unavailable,
    /// The agent cannot see its cluster.
    Unknown,
}

/// How a workload is changed inside one cluster. Editing it makes no revision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Policy {
    pub pod_timeout: Duration,
    pub settle: Duration,
    pub on_update_failure: OnUpdateFailure,
    pub on_create_failure: OnCreateFailure,
    pub ignore_disruption_budgets: bool,
    pub order: Vec<String>,
    pub shards: Option<Shards>,
    pub adopt: bool,
    pub drift: Drift,
    pub deletion_policy: DeletionPolicy,
    pub requires: Vec<Prerequisite>,
    pub hooks: Vec<Hook>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            pod_timeout: Duration::from_mins(10),
            settle: Duration::from_secs(30),
            on_update_failure: OnUpdateFailure::default(),
            on_create_failure: OnCreateFailure::default(),
            ignore_disruption_budgets: false,
            order: Vec::new(),
            shards: None,
            adopt: false,
            drift: Drift::default(),
            deletion_policy: DeletionPolicy::default(),
            requires: Vec::new(),
            hooks: Vec::new(),
        }
    }
}

impl Policy {
    /// Whether both lead to the same plan. The other fields are read as the plan runs.
    pub fn plans_like(&self, other: &Self) -> bool {
        (self.deletion_policy, &self.order, &self.shards) == (other.deletion_policy, &other.order, &other.shards)
    }
}

/// `Rollback` restores the cluster's last good revision. `Abort` leaves everything as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnUpdateFailure {
    #[default]
    Rollback,
    Abort,
}

/// `Abort` stops the rollout. `Ignore` reports the failure, but frees the permit and holds nothing up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnCreateFailure {
    #[default]
    Abort,
    Ignore,
}

/// `Repair` undoes changes made in a member, under the usual limits. `Report` only names them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Drift {
    #[default]
    Repair,
    Report,
}

/// `Orphan` leaves a deleted workload, or a dropped StatefulSet, running. `Delete` removes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Orphan,
    Delete,
}

/// Lets independent groups of StatefulSets change side by side.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Shards {
    /// Sets that share this label's value, on the set or on its pod template, form a shard.
    pub label: String,
    /// The most shards changed together.
    #[serde(default = "Shards::default_max_concurrent")]
    #[schemars(range(min = 1))]
    pub max_concurrent: u32,
    /// The most shards changed together, as a share of all. It never rounds below one.
    #[serde(default = "Shards::default_max_concurrent_percent")]
    #[schemars(range(min = 1, max = 100))]
    pub max_concurrent_percent: u32,
}

impl Shards {
    fn default_max_concurrent() -> u32 {
        5
    }

    fn default_max_concurrent_percent() -> u32 {
        50
    }

    pub fn width(&self, shards: usize) -> usize {
        (shards * self.max_concurrent_percent as usize / 100).min(self.max_concurrent as usize).max(1)
    }
}

/// Something that must hold in the member before a workload is changed there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Prerequisite {
    /// Another workload of the same namespace is Ready.
    Workload(String),
    /// An object exists, and has this condition `True` if one is named.
    Object { object: ObjectId, condition: Option<String> },
}

/// What happens around the restart of the pods that `pods` selects.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hook {
    pub pods: Selector,
    /// Taken off a pod before `before_stop`, so that it leaves its Services.
    pub traffic_label: Option<String>,
    pub before_stop: Vec<Check>,
    pub after_start: Vec<Check>,
    /// Pods that are kept for the end.
    pub last: Option<Selector>,
}

/// Is tried against one pod until it passes or times out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub probe: Probe,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Probe {
    HttpGet { port: u16, path: String },
    Exec { container: Option<String>, command: Vec<String> },
}
