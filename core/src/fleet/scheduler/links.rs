//! What agents say.

use std::mem;

use super::{Life, Scheduler};
use crate::{
    fleet::{Effect, Stores, WorkloadId},
    id::ClusterName,
    link::Report,
    outcome::{Outcome, WaitReason},
};

pub struct Link {
    /// The agent has reported every workload that it knows.
    pub synced: bool,
    pub version: String,
    /// How many reports of unknown workloads have been answered.
    strays: usize,
}

/// Each answer takes room until it is sent, and an agent can make up any number of names.
const MOST_STRAYS: usize = 100;

impl Scheduler {
    pub fn connect(&mut self, stores: &mut Stores, name: &ClusterName, capacity: usize, version: String) {
        self.gates.set_capacity(name, capacity.max(1));
        self.set_link(stores, name, Some(Link { synced: false, version, strays: 0 }));
    }

    pub fn disconnect(&mut self, stores: &mut Stores, name: &ClusterName) {
        self.gates.set_capacity(name, 0);
        self.set_link(stores, name, None);
    }

    fn set_link(&mut self, stores: &mut Stores, name: &ClusterName, link: Option<Link>) {
        let Some(cluster) = self.clusters.get_mut(name) else { return };
        let fresh = link.is_some();
        cluster.link = link;
        self.silent.insert(name.clone());
        for id in self.workloads_in(name) {
            if let Some(target) = self.workloads.target_mut(id, name) {
                target.end_stream();
                if fresh {
                    target.forget_reports();
                }
            }
            self.refresh(stores, id, name);
        }
    }

    pub fn synced(&mut self, stores: &mut Stores, name: &ClusterName) {
        let Some(link) = self.clusters.get_mut(name).and_then(|cluster| cluster.link.as_mut()) else { return };
        if !mem::replace(&mut link.synced, true) {
            self.heard_from(stores, name);
            for id in self.workloads_in(name) {
                self.refresh(stores, id, name);
            }
        }
    }

    pub(super) fn heard_from(&mut self, stores: &mut Stores, name: &ClusterName) {
        self.silent.remove(name);
        stores.ledger.verify(name);
        for id in self.workloads.ids_where(|it| it.departure.unheard.as_ref().is_some_and(|it| it.contains(name))) {
            if let Some(unheard) = &mut self.workloads.edit(id).departure.unheard {
                unheard.remove(name);
            }
        }
    }

    pub fn report(&mut self, stores: &mut Stores, name: &ClusterName, mut report: Report) {
        if self.is_warming_up() {
            stores.ledger.check_against_answer(report.answered);
        }
        let Some(cluster) = self.clusters.get_mut(name) else { return };
        let Some(link) = &mut cluster.link else { return };
        let Some(&id) = self.workloads.by_key().get(&report.workload) else {
            if report.last_good.is_none() && report.hold.is_none() && link.strays < MOST_STRAYS {
                link.strays += 1;
                self.effects.push(Effect::Forget(name.clone(), report.workload));
            }
            return;
        };
        cluster.workloads.insert(id);
        let workload = self.workloads.get(stores, id);
        let wanted = workload.life != Life::Gone
            && workload.history.wanted().is_none_or(|wanted| wanted.clusters.matches(&cluster.input.labels));
        self.record_report(stores, id, name, &mut report, wanted);

        let state = self.workloads.edit(id);
        let target = state.targets.entry(name.clone()).or_default();
        if stores.ledger.record(id).permits.get(name).is_none_or(|permit| permit.is_answered_by(&report)) {
            target.plan = None;
        }
        // One copy of the names will do for all clusters.
        report.workload.clone_from(&state.key);
        target.set_report(report, &state.policy);
        self.refresh(stores, id, name);
    }

    /// Tells the ledger what a report means for the target's permit and for the rollout.
    fn record_report(
        &mut self,
        stores: &mut Stores,
        id: WorkloadId,
        name: &ClusterName,
        report: &mut Report,
        wanted: bool,
    ) {
        // What it says of a revision from elsewhere may pass for news of this hub's revision of that number.
        let is_news = wanted && report.deployed.as_ref().is_none_or(|it| self.workloads.get(stores, id).knows(it));
        let ledger = &mut stores.ledger;
        let mut target = self.workloads.target_mut(id, name);
        if let Some(target) = &mut target {
            target.notice_older_journal(report, ledger.record(id).permits.contains_key(name));
        }
        let on_this_attempt = target.filter(|target| target.attempt == report.attempt);
        ledger.spend_approval(id, name, report, on_this_attempt.is_some());
        // A cluster that was handed back may have a hold still. Only if the ledger is in doubt is its word enough.
        let believed = wanted || ledger.is_lost() || ledger.is_unverified(name);
        ledger.settle_permit(id, name, report, believed);
        if !is_news {
            return;
        }
        ledger.learn(id, name, report);

        // An agent that meets a risk in mid-change stops, and has no findings to show for it. It must ask again, with them.
        let stopped = matches!(&report.outcome, Outcome::Waiting(wait) if wait.reason == WaitReason::Approval);
        if stopped && let Some(target) = on_this_attempt {
            // So that the same report, heard twice before the next decision, counts once.
            target.attempt.retry = target.attempt.retry.wrapping_add(1);
            ledger.raise_retry(id, name);
        }
    }
}
