//! A permit, from its grant to the report that frees it.

use super::{LedgerState, Permit};
use crate::{
    fleet::WorkloadId,
    id::{Attempt, ClusterName, Digest, PermitId, Revision},
    link::{Hold, Report},
    outcome::Outcome,
};

/// What a permit is granted for. [`Permit`] explains the fields.
pub struct Terms<'a> {
    pub attempt: &'a Attempt,
    pub approved_risks: Option<Digest>,
    pub deletes: bool,
    pub resumed: bool,
    pub fallback: bool,
    /// It has passed the preflight barrier, which then holds back no other.
    pub starts_rollout: bool,
}

impl Permit {
    pub fn is_for(&self, revision: Revision) -> bool {
        self.revision == revision.known()
    }

    pub fn is_answered_by(&self, report: &Report) -> bool {
        report.answered >= Some(self.id)
    }
}

impl LedgerState {
    /// Replaces any permit that the target has. The number that it gives is for traces: see [`Self::sendable`].
    pub fn grant(&mut self, id: WorkloadId, cluster: &ClusterName, terms: Terms) -> PermitId {
        let last_permit = &mut self.contents.edit_fleet_wide().last_permit;
        last_permit.serial += 1;
        let number = *last_permit;
        self.unwritten.grants.insert(number, (id, cluster.clone()));

        let Terms { attempt, approved_risks, deletes, resumed, fallback, starts_rollout } = terms;
        let permit = Permit {
            id: number,
            revision: attempt.revision.known(),
            retry: attempt.retry,
            approved: approved_risks.is_some(),
            unspent: approved_risks,
            deletes,
            resumed,
            fallback,
            reported: false,
        };
        let record = self.contents.edit(id);
        record.permits.insert(cluster.clone(), permit);
        record.released.remove(cluster);
        record.progress.excused.remove(cluster);
        record.progress.approved_risks.remove(cluster);
        record.progress.started |= starts_rollout;
        number
    }

    /// The only way to read a permit's number. Of one that was granted here, there is none until it is stored.
    pub fn sendable(&self, permit: &Permit) -> Option<PermitId> {
        let withheld = self.unwritten.grants.contains_key(&permit.id) || self.writing.grants.contains_key(&permit.id);
        (!withheld).then_some(permit.id)
    }

    pub fn free_permit(&mut self, id: WorkloadId, cluster: &ClusterName) {
        if self.record(id).permits.contains_key(cluster) {
            self.contents.edit(id).permits.remove(cluster);
        }
    }

    pub fn retain_permits(&mut self, id: WorkloadId, keep: impl Fn(&ClusterName) -> bool) {
        if !self.record(id).permits.keys().all(&keep) {
            self.contents.edit(id).permits.retain(|cluster, _| keep(cluster));
        }
    }

    /// Frees a cluster's permit whatever it holds, and excuses it from the revision. Says whether it had a permit.
    pub fn release(&mut self, id: WorkloadId, cluster: &ClusterName) -> bool {
        let record = self.contents.edit(id);
        record.progress.failures.remove(cluster);
        record.progress.excused.insert(cluster.clone());
        record.released.insert(cluster.clone());
        record.permits.remove(cluster).is_some()
    }

    /// An approval of risks is spent once the agent has taken the permit that was granted on it, or is done without.
    pub fn spend_approval(&mut self, id: WorkloadId, cluster: &ClusterName, report: &Report, is_present_attempt: bool) {
        let done = report.outcome == Outcome::Done;
        if done && is_present_attempt && self.record(id).progress.approved_risks.contains_key(cluster) {
            self.contents.edit(id).progress.approved_risks.remove(cluster);
        }
        let Some(permit) = self.record(id).permits.get(cluster).filter(|it| it.unspent.is_some()) else { return };
        let taken = match &report.deployed {
            Some(deployed) => deployed.permit >= Some(permit.id),
            None => permit.is_answered_by(report) && report.findings.is_none(),
        };
        if taken || done {
            self.edit_permit(id, cluster).unspent = None;
        }
    }

    /// Frees the permit that a report is done with, or records the one that it holds, if that is to be `believed`.
    pub fn settle_permit(&mut self, id: WorkloadId, cluster: &ClusterName, report: &Report, believed: bool) {
        let record = self.record(id);
        let asks = report.findings.is_some();
        let released = record.released.contains(cluster);
        match (record.permits.get(cluster), report.hold) {
            (Some(permit), None) if permit.is_answered_by(report) => {
                let unspent = permit.unspent;
                let record = self.contents.edit(id);
                record.permits.remove(cluster);
                if let Some(risks) = unspent {
                    record.progress.approved_risks.insert(cluster.clone(), risks);
                }
            }
            (Some(_), Some(Hold::JournalLost)) => {}
            // It asks to begin that revision, so its hold is for an earlier one.
            (Some(permit), Some(_)) if permit.reported && asks && permit.revision == Some(report.attempt.revision) => {
                self.edit_permit(id, cluster).revision = None;
            }
            (None, Some(hold)) if believed && !released => {
                let has_begun = report.attempt.uid == record.uid && (!asks || hold == Hold::JournalLost);
                let permit = Permit {
                    id: report.answered.unwrap_or_default(),
                    revision: report.attempt.revision.known().filter(|_| has_begun),
                    retry: report.attempt.retry,
                    reported: true,
                    ..Permit::default()
                };
                self.contents.edit(id).permits.insert(cluster.clone(), permit);
            }
            (None, None) if released => {
                self.contents.edit(id).released.remove(cluster);
            }
            (Some(_) | None, _) => {}
        }
    }

    fn edit_permit(&mut self, id: WorkloadId, cluster: &ClusterName) -> &mut Permit {
        self.contents.edit(id).permits.get_mut(cluster).expect("it was just looked at")
    }
}
