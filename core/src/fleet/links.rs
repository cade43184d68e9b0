//! What agents say, and what becomes of their permits.

use super::{
    Effect, Fleet,
    gates::Gate,
    ledger::Permit,
    refresh::REMOVAL_RETRIES,
    workload::{Life, Workload},
};
use crate::{
    id::{ClusterName, PermitId, Revision},
    link::{Availability, Hold, Report},
    outcome::{Aftermath, Failure, Outcome, WaitReason},
};

pub(super) struct Link {
    /// The agent has reported every workload that it knows.
    pub synced: bool,
    pub capacity: usize,
    pub version: String,
    /// How many reports of unknown workloads have been answered.
    strays: usize,
}

/// Each answer takes room until it is sent, and an agent can make up any number of names.
const MOST_STRAYS: usize = 100;

impl Fleet {
    /// Takes note of the highest epoch that an agent has seen. If that is above this leader's, a ledger with a higher
    /// one falls due, and the agent must come again once it is stored.
    pub fn observe_epoch(&mut self, epoch: u64) {
        let (warming_up, ledger_state) = (self.is_warming_up(), &mut self.ledger_state);
        ledger_state.ledger_lost |=
            warming_up && epoch > ledger_state.inherited.epoch && epoch != ledger_state.last_permit.epoch;
        if epoch > ledger_state.last_permit.epoch {
            ledger_state.last_permit = PermitId { epoch: epoch.saturating_add(1), serial: 0 };
            ledger_state.changed = true;
        }
    }

    /// Replaces any earlier link. Assignments are sent again once the agent has synced.
    pub fn connect(&mut self, name: &ClusterName, capacity: usize, version: String) {
        self.set_link(name, Some(Link { synced: false, capacity: capacity.max(1), version, strays: 0 }));
    }

    /// Frees nothing.
    pub fn disconnect(&mut self, name: &ClusterName) {
        self.set_link(name, None);
    }

    fn set_link(&mut self, name: &ClusterName, link: Option<Link>) {
        let Some(cluster) = self.clusters.get_mut(name) else { return };
        let fresh = link.is_some();
        cluster.link = link;
        self.silent.insert(name.clone());
        for id in self.workloads_in(name) {
            if let Some(target) = self.workload_mut(id).targets.get_mut(name) {
                // By the time the agent is back, the plan's window may have closed or its rollout halted.
                (target.sent, target.plan, target.asks) = (None, None, false);
                if fresh {
                    (target.report, target.occupied) = (None, false);
                }
            }
            self.refresh(id, name);
        }
    }

    pub fn synced(&mut self, name: &ClusterName) {
        let Some(link) = self.clusters.get_mut(name).and_then(|cluster| cluster.link.as_mut()) else { return };
        if !std::mem::replace(&mut link.synced, true) {
            self.heard_from(name);
            self.workloads_in(name).into_iter().for_each(|id| self.refresh(id, name));
            self.queue.wake(Gate::Capacity(name.clone()));
        }
    }

    pub(super) fn heard_from(&mut self, name: &ClusterName) {
        self.silent.remove(name);
        self.ledger_state.changed |= self.ledger_state.unverified_clusters.remove(name);
        for (id, workload) in &mut self.workloads {
            if workload.departure.unheard.as_mut().is_some_and(|unheard| unheard.remove(name)) {
                self.needs_evaluation.insert(*id);
            }
        }
    }

    /// A report of a workload that the hub knows nothing about is dropped: absence asks for nothing. But if it has never
    /// run there, the agent is told to forget it, or would go on inspecting what an earlier leader assigned.
    pub fn report(&mut self, name: &ClusterName, mut report: Report) {
        self.ledger_state.ledger_lost |= self.is_warming_up() && report.answered > Some(self.ledger_state.inherited);
        let Some(cluster) = self.clusters.get_mut(name) else { return };
        let Some(link) = &mut cluster.link else { return };
        let Some(&id) = self.ids.get(&report.workload) else {
            if report.last_good.is_none() && report.hold.is_none() && link.strays < MOST_STRAYS {
                link.strays += 1;
                self.effects.push(Effect::Forget(name.clone(), report.workload));
            }
            return;
        };
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        cluster.workloads.insert(id);
        let unwanted = workload.life == Life::Gone
            || workload.wanted.as_ref().is_some_and(|wanted| !wanted.clusters.matches(&cluster.input.labels));
        workload.notice_older_journal(name, &mut report);
        workload.spend_approval(name, &report);
        // A cluster that was handed back may have a hold still. Only if the ledger is in doubt is its word enough.
        let believed =
            !unwanted || self.ledger_state.ledger_lost || self.ledger_state.unverified_clusters.contains(name);
        self.ledger_state.changed |= workload.settle_permit(name, &report, believed);
        // What it says of a revision from elsewhere may pass for news of this hub's revision of that number.
        if !unwanted && (report.deployed.as_ref().is_none_or(|it| workload.knows(it))) {
            self.ledger_state.changed |= workload.learn(name, &report);
            self.ledger_state.changed |= workload.ask_for_new_risks(name, &report);
        }

        let target = workload.targets.entry(name.clone()).or_default();
        if workload.record.permits.get(name).is_none_or(|permit| report.answered >= Some(permit.id)) {
            (target.plan, target.unstored) = (None, None);
        }
        target.asks = report.findings.is_some() && matches!(report.outcome, Outcome::Waiting(_));
        target.occupied |= report.last_good.is_some()
            || matches!(report.availability, Availability::Available | Availability::Unavailable);
        // One copy of the names will do for all clusters.
        report.workload.clone_from(&workload.key);
        if report.attempt == target.attempt {
            report.attempt.clone_from(&target.attempt);
        }
        if let Some(deployed) = report.deployed.as_mut().filter(|it| it.uid == target.attempt.uid) {
            deployed.uid.clone_from(&target.attempt.uid);
        }
        target.report = Some(Box::new(report));
        target.weigh(&workload.policy);
        self.refresh(id, name);
    }
}

impl Workload {
    /// A journal that was put back from a backup knows nothing of the permit that the agent was seen to take.
    fn notice_older_journal(&mut self, name: &ClusterName, report: &mut Report) {
        let Some(deployed) = &report.deployed else { return };
        let Some(target) = self.targets.get_mut(name) else { return };
        if !self.record.permits.contains_key(name) || report.outcome == Outcome::Done {
            target.taken = None;
        } else if deployed.permit < target.taken {
            report.hold = report.hold.or(Some(Hold::JournalLost));
        } else {
            target.taken = deployed.permit;
        }
    }

    fn spend_approval(&mut self, name: &ClusterName, report: &Report) {
        let done = report.outcome == Outcome::Done;
        let approved = &mut self.record.progress.approved_risks;
        if done && approved.contains_key(name) && self.targets.get(name).is_some_and(|it| it.attempt == report.attempt)
        {
            approved.remove(name);
        }
        let Some(permit) = self.record.permits.get_mut(name) else { return };
        let taken = match &report.deployed {
            Some(deployed) => deployed.permit >= Some(permit.id),
            None => report.answered >= Some(permit.id) && report.findings.is_none(),
        };
        permit.unspent.take_if(|_| taken || done);
    }

    /// An agent that meets a risk in mid-change stops, and has no findings to show for it. Says whether it was told to
    /// ask again, with them.
    fn ask_for_new_risks(&mut self, name: &ClusterName, report: &Report) -> bool {
        let stopped = matches!(&report.outcome, Outcome::Waiting(wait) if wait.reason == WaitReason::Approval);
        if !stopped {
            return false;
        }
        let Some(target) = self.targets.get_mut(name).filter(|it| it.attempt == report.attempt) else {
            return false;
        };
        // So that the same report, heard twice before the next decision, counts once.
        target.attempt.retry = target.attempt.retry.wrapping_add(1);
        self.raise_retry(name);
        true
    }

    /// Frees the permit that a report is done with, or records the one that it holds. Says whether it did either.
    fn settle_permit(&mut self, name: &ClusterName, report: &Report, believed: bool) -> bool {
        let record = &mut self.record;
        let asks = report.findings.is_some();
        match (record.permits.get_mut(name), report.hold) {
            (Some(permit), None) if report.answered >= Some(permit.id) => {
                record.progress.approved_risks.extend(permit.unspent.map(|risks| (name.clone(), risks)));
                record.permits.remove(name).is_some()
            }
            (Some(_), Some(Hold::JournalLost)) => false,
            // It asks to begin that revision, so its hold is for an earlier one.
            (Some(permit), Some(_)) if permit.reported && asks && permit.revision == report.attempt.revision => {
                std::mem::take(&mut permit.revision) != Revision(0)
            }
            (None, Some(hold)) if believed && !record.released.contains(name) => {
                let ours = report.attempt.uid == record.uid;
                let revision =
                    if ours && (!asks || hold == Hold::JournalLost) { report.attempt.revision } else { Revision(0) };
                let (id, retry) = (report.answered.unwrap_or_default(), report.attempt.retry);
                record
                    .permits
                    .insert(name.clone(), Permit { id, revision, retry, reported: true, ..Permit::default() });
                true
            }
            (None, None) => record.released.remove(name),
            (Some(_), _) | (None, Some(_)) => false,
        }
    }

    /// Records what a report says of the newest revision, and says whether that is a new failure.
    fn learn(&mut self, name: &ClusterName, report: &Report) -> bool {
        let (attempt, progress) = (&report.attempt, &mut self.record.progress);
        let retry = attempt.retry.wrapping_sub(if progress.leaving { REMOVAL_RETRIES } else { 0 });
        let known = progress.retries.get(name).copied().unwrap_or(0);
        if (&attempt.uid, attempt.revision) != (&self.record.uid, progress.revision)
            || !(known..1 << 20).contains(&retry)
        {
            return false;
        }
        // A ledger that has forgotten a retry would otherwise ask for an earlier attempt, and so try a failure again.
        if retry > known {
            progress.retries.insert(name.clone(), retry);
            progress.failures.remove(name);
        }
        let Outcome::Failed(failure, Aftermath::RolledBack | Aftermath::Degraded) = &report.outcome else {
            return false;
        };
        if progress.excused.contains(name) || progress.failures.contains_key(name) {
            return false;
        }
        // The ledger keeps the words of the first failure only. Each agent has its own, and repeats them.
        let kept = match progress.failures.is_empty() {
            true => Failure { message: failure.message.chars().take(256).collect(), ..failure.clone() },
            false => failure.reason.because(failure.reason.meaning()),
        };
        progress.failures.insert(name.clone(), kept);
        true
    }
}
