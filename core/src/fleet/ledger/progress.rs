//! How far a rollout has come: its stages, approvals, failures and retries.

use jiff::Timestamp;

use super::{LedgerState, Progress, Record};
use crate::{
    fleet::{HISTORY, Origin, Snapshot, WorkloadId},
    id::{ClusterName, Digest, Retry, Revision},
    link::Report,
    outcome::{Aftermath, Failure, Outcome},
};

/// An agent that claims more retries than this must not use up the numbers.
const MOST_RETRIES: u32 = 1 << 20;

impl Record {
    /// The number of the revision that is being rolled out, as attempts and statuses give it.
    pub fn revision(&self) -> Revision {
        self.progress.revision.unwrap_or_default()
    }

    pub fn retries(&self, cluster: &ClusterName) -> u32 {
        self.progress.retries.get(cluster).copied().unwrap_or(0)
    }
}

impl LedgerState {
    /// Starts afresh, if there is a new revision or the workload has been deleted. Says whether it did.
    pub fn begin_progress(
        &mut self,
        id: WorkloadId,
        newest: Option<&Snapshot>,
        leaving: bool,
        is_degraded: impl Fn(&ClusterName) -> bool,
    ) -> bool {
        let before = &self.record(id).progress;
        let revision = newest.map_or(before.revision, |newest| newest.number.known());
        if (revision, leaving) == (before.revision, before.leaving) {
            return false;
        }
        let record = self.contents.edit_derived(id);
        let was_complete = !leaving && record.completed.contains(&record.revision());
        let proven = newest.is_some_and(|newest| match newest.origin {
            Origin::Rollback(to) => record.completed.contains(&to),
            // A Secret that gains a key must not hold up the rollback that is under way.
            Origin::Secret => record.progress.proven && !was_complete && newest.rollback_in_force().is_some(),
            Origin::Spec | Origin::Restart | Origin::Recreate | Origin::Overrule => false,
        });
        record.progress = Progress { revision, leaving, proven, ..Progress::default() };
        // What is being undone is nothing to give a newcomer, or to go back to.
        if let Some(Snapshot { origin: Origin::Rollback(to), number, .. }) = newest {
            record.completed.retain(|it| it <= to || it >= number);
        }
        for (cluster, permit) in &mut record.permits {
            permit.fallback &= !is_degraded(cluster);
        }
        true
    }

    pub fn set_soak(&mut self, id: WorkloadId, soak: Option<(String, Timestamp)>) {
        if self.record(id).progress.soak != soak {
            self.contents.edit(id).progress.soak = soak;
        }
    }

    pub fn complete_stage(&mut self, id: WorkloadId, stage: String) {
        let progress = &mut self.contents.edit(id).progress;
        progress.soak = None;
        progress.complete_stages.insert(stage);
    }

    pub fn complete_revision(&mut self, id: WorkloadId) {
        let record = self.contents.edit(id);
        record.progress.soak = None;
        if record.completed.insert(record.revision()) && record.completed.len() > HISTORY {
            record.completed.pop_first();
        }
    }

    pub fn approve_stage(&mut self, id: WorkloadId, stage: String, by: &str) {
        self.contents.edit(id).progress.approvals.insert(stage, by.to_owned());
    }

    pub fn approve_risks(&mut self, id: WorkloadId, cluster: ClusterName, risks: Digest) {
        self.contents.edit(id).progress.approved_risks.insert(cluster, risks);
    }

    /// Of all workloads.
    pub fn count_approved_risks(&self) -> usize {
        self.contents.records().map(|(_, record)| record.progress.approved_risks.len()).sum()
    }

    /// No clusters means the whole rollout.
    pub fn expedite(&mut self, id: WorkloadId, clusters: &[ClusterName]) {
        let progress = &mut self.contents.edit(id).progress;
        progress.expedited |= clusters.is_empty();
        progress.expedited_in.extend(clusters.iter().cloned());
    }

    /// Begins another attempt at the newest revision, so that a cluster's reports of it so far are void.
    pub fn void_reports(&mut self, id: WorkloadId, cluster: &ClusterName) {
        *self.contents.edit(id).progress.retries.entry(cluster.clone()).or_default() += 1;
    }

    /// Has a cluster's agent inspect again, and ask anew, whichever revision it is on.
    pub fn raise_retry(&mut self, id: WorkloadId, cluster: &ClusterName) {
        self.void_reports(id, cluster);
        // The retries of an older revision are counted by its permit.
        if let Some(permit) = self.contents.edit(id).permits.get_mut(cluster) {
            permit.retry = permit.retry.saturating_add(1);
        }
    }

    /// Forgets a cluster's failure, and has it try again.
    pub fn retry(&mut self, id: WorkloadId, cluster: &ClusterName, has_lost_journal: bool) {
        self.raise_retry(id, cluster);
        let record = self.contents.edit(id);
        record.progress.failures.remove(cluster);
        record.progress.excused.remove(cluster);
        // The barrier is up again, or another cluster would take the permit while this one is inspecting.
        record.progress.started = false;
        if let Some(permit) = record.permits.get_mut(cluster) {
            permit.resumed = has_lost_journal;
        }
    }

    /// Records what a report says of the newest revision.
    pub fn learn(&mut self, id: WorkloadId, cluster: &ClusterName, report: &Report) {
        let (attempt, record) = (&report.attempt, self.record(id));
        let retries = match (Retry::from(attempt.retry), record.progress.leaving) {
            (Retry::Run(retries), false) | (Retry::Removal(retries), true) => retries,
            (Retry::Run(_) | Retry::Removal(_) | Retry::Orphan, _) => return,
        };
        let known = record.retries(cluster);
        let is_newest = attempt.uid == record.uid && attempt.revision == record.revision();
        if !is_newest || !(known..MOST_RETRIES).contains(&retries) {
            return;
        }
        // A ledger that has forgotten a retry would otherwise ask for an earlier attempt, and so try a failure again.
        if retries > known {
            let progress = &mut self.contents.edit(id).progress;
            progress.retries.insert(cluster.clone(), retries);
            progress.failures.remove(cluster);
        }
        if let Outcome::Failed(failure, Aftermath::RolledBack | Aftermath::Degraded) = &report.outcome {
            self.record_failure(id, cluster, failure);
        }
    }

    fn record_failure(&mut self, id: WorkloadId, cluster: &ClusterName, failure: &Failure) {
        let progress = &self.record(id).progress;
        if progress.excused.contains(cluster) || progress.failures.contains_key(cluster) {
            return;
        }
        // The ledger keeps the words of the first failure only. Each agent has its own, and repeats them.
        let kept = if progress.failures.is_empty() {
            Failure { message: failure.message.chars().take(256).collect(), ..failure.clone() }
        } else {
            failure.reason.because(failure.reason.meaning())
        };
        self.contents.edit(id).progress.failures.insert(cluster.clone(), kept);
    }
}
