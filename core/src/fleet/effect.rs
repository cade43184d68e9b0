//! What the fleet asks of the controller.

use std::sync::Arc;

#[cfg(doc)]
use super::Fleet;
use super::{Conclusion, HubSecrets, RenderJob, Snapshot};
use crate::{
    id::{Attempt, ClusterName, PermitId, Revision, Uid, WorkloadKey},
    link::Assignment,
    spec::ActionStatus,
};

/// Something for the controller to do.
#[derive(Clone, Debug)]
pub enum Effect {
    Assign(ClusterName, Box<Assignment>),
    /// The cluster has no assignment for this workload any more.
    Forget(ClusterName, WorkloadKey),
    /// For traces and metrics. The grant itself comes later, in an assignment.
    Granted {
        workload: WorkloadKey,
        cluster: ClusterName,
        attempt: Attempt,
        permit: PermitId,
        steps: usize,
    },
    /// Store the copies and then the revision, and tell [`Fleet::add_revision`] of what is stored under that number.
    StoreRevision {
        workload: WorkloadKey,
        uid: Uid,
        snapshot: Arc<Snapshot>,
        copies: HubSecrets,
        /// The revision before it. If the hub no longer has that, store nothing and tell [`Fleet::revision_lost`].
        after: Option<Revision>,
    },
    /// Run the job on another thread, and tell [`Fleet::rendered`].
    Render {
        workload: WorkloadKey,
        uid: Uid,
        job: RenderJob,
    },
    Prune {
        workload: WorkloadKey,
        uid: Uid,
        revisions: Vec<Revision>,
        copies: Vec<String>,
    },
    /// [`Fleet::status`] may have changed. Someone may be waiting to hear of a conclusion.
    Status {
        workload: WorkloadKey,
        conclusion: Option<Conclusion>,
    },
    /// A deleted workload needs its finalizer no longer.
    Left {
        workload: WorkloadKey,
        uid: Uid,
    },
    ActionDecided(Uid, ActionStatus),
}
