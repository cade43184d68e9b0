//! One cluster's typed steps, and the planner that makes them from findings.

mod planner;
mod risks;

pub use planner::{plan, removes_early};
pub use risks::{Risk, risks};

use crate::{
    findings::{Basis, Binding, Growth},
    id::ObjectId,
    selector::Labels,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Of the findings that it answers. An agent whose findings have moved on declines it.
    pub basis: Basis,
    /// One after the other.
    pub phases: Vec<Phase>,
    /// Capabilities that it needs and its agent lacks. With any, its phases were withheld and it cannot run.
    pub needs: Vec<String>,
}

impl Plan {
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.phases.iter().flat_map(|phase| &phase.lanes).flat_map(|lane| &lane.steps)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Phase {
    pub lanes: Vec<Lane>,
    /// How many lanes run together, besides any at the front that have no shard.
    pub width: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lane {
    /// The sets that together may have one pod down.
    pub shard: Vec<String>,
    pub steps: Vec<Step>,
}

/// A step names objects; their contents are in the revision. Steps that name a set without a binding act on the one
/// that the findings name, or that an earlier step made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Take an object over from whoever made it, changing nothing that a pod sees.
    Adopt {
        object: ObjectId,
        live: Binding,
    },
    /// Create or update an object. A set keeps its count of replicas.
    Apply {
        object: ObjectId,
        live: Option<Binding>,
    },
    LabelPods {
        set: String,
        labels: Labels,
    },
    GrowVolumes {
        set: String,
        claims: Vec<Growth>,
    },
    /// Delete a set and create it again, keeping its pods and claims.
    Recreate {
        set: String,
        live: Binding,
    },
    /// Up at once; down a pod at a time.
    Scale {
        set: String,
        replicas: u32,
        keep_claims: bool,
    },
    /// Replace stale pods until every pod of the set is current and Ready.
    ReplacePods {
        set: String,
    },
    /// Start a Job that the pods wait for. It is waited for later.
    StartJob {
        name: String,
    },
    RunJob {
        name: String,
    },
    AwaitDeployment {
        name: String,
    },
    /// See every pod stay Ready for `settle`.
    Settle,
    /// Hand an object back, and leave it running.
    Release {
        object: ObjectId,
        live: Binding,
    },
    Delete {
        object: ObjectId,
        live: Binding,
    },
}

impl Step {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Adopt { .. } => "adopt",
            Self::Apply { .. } => "apply",
            Self::LabelPods { .. } => "label pods",
            Self::GrowVolumes { .. } => "grow volumes",
            Self::Recreate { .. } => "recreate",
            Self::Scale { .. } => "scale",
            Self::ReplacePods { .. } => "replace pods",
            Self::StartJob { .. } => "start job",
            Self::RunJob { .. } => "run job",
            Self::AwaitDeployment { .. } => "await deployment",
            Self::Settle => "settle",
            Self::Release { .. } => "release",
            Self::Delete { .. } => "delete",
        }
    }

    pub fn object(&self) -> Option<ObjectId> {
        match self {
            Self::Adopt { object, .. }
            | Self::Apply { object, .. }
            | Self::Release { object, .. }
            | Self::Delete { object, .. } => Some(object.clone()),
            Self::LabelPods { set, .. }
            | Self::GrowVolumes { set, .. }
            | Self::Recreate { set, .. }
            | Self::Scale { set, .. }
            | Self::ReplacePods { set } => Some(ObjectId::stateful_set(set)),
            Self::StartJob { name } | Self::RunJob { name } => Some(ObjectId::job(name)),
            Self::AwaitDeployment { name } => Some(ObjectId::new("apps/v1", "Deployment", name)),
            Self::Settle => None,
        }
    }
}
