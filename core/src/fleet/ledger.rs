//! What the hub stores: only what safety needs. Agents report the rest again when they connect.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Effect, Fleet, workload::WorkloadId};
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
}

/// One workload's. It outlives the workload until every cluster has been told to let go.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Record {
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
pub(super) struct Permit {
    pub id: PermitId,
    /// What it was granted for, so that a holder can finish that when a newer revision is not yet its to take.
    pub revision: Revision,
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
pub(super) struct Progress {
    pub revision: Revision,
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

/// What may be let out once a ledger has been stored.
#[derive(Default)]
pub(super) struct Withheld {
    pub grants: Vec<(WorkloadId, ClusterName, PermitId)>,
    pub verdicts: Vec<Uid>,
}

/// The ledger's fleet-wide part, and how what is in memory stands to what is stored.
#[derive(Default)]
pub(super) struct LedgerState {
    pub last_permit: PermitId,
    pub unverified_clusters: BTreeSet<ClusterName>,
    pub verdicts: BTreeMap<Uid, ActionStatus>,
    /// The last permit that the ledger which was found can know of.
    pub inherited: PermitId,
    /// None was found, or an agent knows of a later one.
    pub ledger_lost: bool,
    pub entries: usize,
    /// A write is due. A change that can be derived again does not set it, and goes with the next write.
    pub changed: bool,
    pub unwritten: Withheld,
    writing: Withheld,
}

impl LedgerState {
    pub fn open(stored: Option<Ledger>, now: Timestamp) -> (Self, Vec<(WorkloadKey, Record)>) {
        let stored = stored.unwrap_or(Ledger { ledger_lost: true, ..Ledger::default() });
        let Ledger { epoch, serial, records, unverified_clusters, ledger_lost, verdicts } = stored;
        let inherited = PermitId { epoch, serial: serial.unwrap_or(u64::MAX) };
        // The clock keeps epochs rising when the ledger is lost.
        let last_permit = PermitId { epoch: (epoch + 1).max(now.as_second().unsigned_abs()), serial: 0 };
        (
            Self {
                last_permit,
                unverified_clusters,
                verdicts,
                inherited,
                ledger_lost,
                changed: true,
                ..Self::default()
            },
            records,
        )
    }

    pub fn next_permit(&mut self) -> PermitId {
        self.last_permit.serial += 1;
        self.last_permit
    }
}

impl Fleet {
    pub fn ledger_is_due(&self) -> bool {
        self.ledger_state.changed
    }

    /// The ledger to store. Keep trying until it is, and take no other meanwhile.
    pub fn take_ledger(&mut self) -> Ledger {
        self.ledger_state.changed = false;
        self.ledger_state.writing = mem::take(&mut self.ledger_state.unwritten);
        Ledger {
            epoch: self.ledger_state.last_permit.epoch,
            serial: Some(self.ledger_state.last_permit.serial),
            records: self.workloads.values().map(|it| (it.key.clone(), it.record.clone())).collect(),
            unverified_clusters: self.ledger_state.unverified_clusters.clone(),
            ledger_lost: self.ledger_state.ledger_lost,
            verdicts: self.ledger_state.verdicts.clone(),
        }
    }

    /// The ledger that was last taken is stored.
    pub fn ledger_stored(&mut self) {
        let Withheld { grants, verdicts } = mem::take(&mut self.ledger_state.writing);
        for (id, cluster, permit) in grants {
            let target = self.workloads.get_mut(&id).and_then(|workload| workload.targets.get_mut(&cluster));
            if let Some(target) = target.filter(|target| target.unstored == Some(permit)) {
                target.unstored = None;
                self.unsent.insert((id, cluster));
            }
        }
        let decided = verdicts.into_iter().filter_map(|uid| Some((self.ledger_state.verdicts.get(&uid)?.clone(), uid)));
        self.effects.extend(decided.map(|(status, uid)| Effect::ActionDecided(uid, status)));
    }
}
