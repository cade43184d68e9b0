//! The ledger as it is stored.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    id::{ClusterName, Digest, PermitId, Revision, Uid, WorkloadKey},
    outcome::Failure,
    selector::Labels,
    spec::{ActionStatus, is_default},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    pub epoch: u64,
    /// Of the last permit. An agent that has answered a later one shows that this is an old backup.
    pub(super) serial: Option<u64>,
    pub(super) records: Vec<(WorkloadKey, Record)>,
    /// Clusters that have not reported since a ledger was lost. Each counts as holding a permit for every workload.
    #[serde(rename = "suspects")]
    pub(super) unverified_clusters: BTreeSet<ClusterName>,
    /// It was begun in place of a lost one, and the unverified clusters have not been named yet.
    #[serde(rename = "doubtful")]
    pub(super) ledger_lost: bool,
    /// Actions that have taken effect, until their own status says so.
    pub(super) verdicts: BTreeMap<Uid, ActionStatus>,
}

impl Ledger {
    /// Marks it as one that may have been put back from a backup.
    pub fn doubt(&mut self) {
        self.ledger_lost = true;
    }

    #[cfg(test)]
    pub fn has_no_records(&self) -> bool {
        self.records.is_empty()
    }

    #[cfg(test)]
    pub fn permit(&self, workload: &WorkloadKey, cluster: &str) -> Option<PermitId> {
        let (_, record) = self.records.iter().find(|(key, _)| key == workload)?;
        Some(record.permits.get(cluster)?.id)
    }
}

/// One workload's. It outlives the workload until every cluster has been told to let go.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub uid: Uid,
    /// Those that budgets select by, so that the permits of a deleted workload still count there.
    pub labels: Labels,
    pub permits: BTreeMap<ClusterName, Permit>,
    /// Clusters whose hold an operator has chosen to ignore.
    pub released: BTreeSet<ClusterName>,
    pub paused: bool,
    pub paused_in: BTreeSet<ClusterName>,
    /// The last few revisions that went through every stage.
    pub completed: BTreeSet<Revision>,
    /// Revisions that members may run besides the workload's own, by UID and up to a number: those of earlier
    /// workloads of this name, and those that were overruled.
    #[serde(skip_serializing_if = "is_default")]
    pub accepted: Vec<(Uid, Revision)>,
    pub progress: Progress,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Permit {
    pub(super) id: PermitId,
    /// What it was granted for, so that a holder can finish that when a newer revision is not yet its to take.
    /// None if that is not known, or was a revision of an earlier workload of this name.
    #[serde(with = "zero_for_none")]
    pub revision: Option<Revision>,
    #[serde(skip_serializing_if = "is_default")]
    pub retry: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub approved: bool,
    /// The approval that it was granted on, until the agent takes it.
    #[serde(skip_serializing_if = "is_default")]
    pub unspent: Option<Digest>,
    /// It was granted under `deletionPolicy: Delete`.
    #[serde(skip_serializing_if = "is_default")]
    pub deletes: bool,
    /// Its change may go on, though the agent has lost its journal.
    #[serde(skip_serializing_if = "is_default")]
    pub resumed: bool,
    /// It installs the last completed revision in a cluster that joined late.
    #[serde(skip_serializing_if = "is_default")]
    pub fallback: bool,
    /// It is known only from an agent's hold, so nothing says that it was granted for `revision`.
    #[serde(skip_serializing_if = "is_default")]
    pub reported: bool,
}

/// How far one revision, or the workload's removal, has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// None until the workload has one.
    #[serde(with = "zero_for_none")]
    pub revision: Option<Revision>,
    pub leaving: bool,
    /// A permit has been granted, so the preflight barrier is behind it.
    pub started: bool,
    /// Failures after a write.
    pub failures: BTreeMap<ClusterName, Failure>,
    pub retries: BTreeMap<ClusterName, u32>,
    pub excused: BTreeSet<ClusterName>,
    pub complete_stages: BTreeSet<String>,
    /// The stage that is soaking, and since when.
    pub soak: Option<(String, Timestamp)>,
    /// Who approved each stage.
    pub approvals: BTreeMap<String, String>,
    /// The digest of the risks to volumes that were approved in each cluster, until a permit is granted on it.
    #[serde(skip_serializing_if = "is_default")]
    pub approved_risks: BTreeMap<ClusterName, Digest>,
    pub expedited: bool,
    /// Clusters that take it out of turn.
    #[serde(skip_serializing_if = "is_default")]
    pub expedited_in: BTreeSet<ClusterName>,
    /// It rolls back to a revision that once completed, and so needs no soak and no approval of a stage.
    #[serde(skip_serializing_if = "is_default")]
    pub proven: bool,
}

mod zero_for_none {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::id::Revision;

    pub fn serialize<S: Serializer>(revision: &Option<Revision>, serializer: S) -> Result<S::Ok, S::Error> {
        revision.unwrap_or_default().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Revision>, D::Error> {
        Revision::deserialize(deserializer).map(Revision::known)
    }
}
