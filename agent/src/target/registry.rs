//! The targets' tasks as the link sees them: the latest assignment goes in, and the latest report comes out.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard},
};

use ballast_core::{
    bundle::Bundle,
    id::WorkloadKey,
    link::{Delivery, Report},
    member::journal::Journal,
    outcome::Outcome,
};
use ballast_proto::Received;
use tokio::sync::{Notify, watch};

use super::Target;
use crate::{Agent, metrics::Metrics, store::Stored};

#[derive(Default)]
pub struct Targets {
    state: Mutex<State>,
    /// Notified when there is an unsent report.
    pub reported: Notify,
}

#[derive(Default)]
struct State {
    inboxes: HashMap<WorkloadKey, Inbox>,
    reports: HashMap<WorkloadKey, Report>,
    unsent: HashSet<WorkloadKey>,
}

struct Inbox {
    assignment: watch::Sender<Option<Delivery>>,
    /// What the hub need not send again.
    bundle: Option<Arc<Bundle>>,
}

impl Targets {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    /// Its first report is out before this returns, so that the hub hears of every hold as soon as the link is up.
    pub fn resume(agent: &Arc<Agent>, journal: Stored<Journal>) {
        let change = journal.value.active().map(|change| &change.bundle);
        let bundle = change.or(journal.value.last_good.as_ref().map(|good| &good.bundle)).cloned();
        let target = Target::new(agent.clone(), journal);
        target.publish();
        agent.targets.state().inboxes.insert(target.workload.clone(), Inbox { bundle, ..spawn(target) });
    }

    pub fn assign(agent: &Arc<Agent>, Received { delivery, bundle }: Received) {
        let mut state = agent.targets.state();
        let inbox = state.inboxes.entry(delivery.workload().clone()).or_insert_with_key(|workload| {
            spawn(Target::new(agent.clone(), Stored::unsaved(Journal::new(workload.clone()))))
        });
        if bundle.is_some() {
            inbox.bundle = bundle;
        }
        inbox.assignment.send_replace(Some(delivery));
    }

    /// The hub wants nothing of this workload any more. What is in the cluster stays.
    pub fn forget(&self, workload: &WorkloadKey) {
        if let Some(inbox) = self.state().inboxes.get(workload) {
            inbox.assignment.send_replace(None);
        }
    }

    /// Lets a target with nothing stored end, unless an assignment has just come.
    pub(super) fn retire(&self, agent: &Agent, workload: &WorkloadKey) -> bool {
        let mut state = self.state();
        if state.inboxes.get(workload).is_some_and(|inbox| inbox.assignment.borrow().is_some()) {
            return false;
        }
        state.inboxes.remove(workload);
        state.reports.remove(workload).inspect(|report| agent.metrics.count_target(report, -1));
        agent.cache.forget(workload);
        true
    }

    pub(super) fn publish(&self, metrics: &Metrics, report: Report) {
        let mut state = self.state();
        if state.reports.get(&report.workload) != Some(&report) {
            metrics.count_target(&report, 1);
            state.unsent.insert(report.workload.clone());
            state.reports.insert(report.workload.clone(), report).inspect(|old| metrics.count_target(old, -1));
            self.reported.notify_one();
        }
    }

    pub(super) fn last_report(&self, workload: &WorkloadKey) -> Option<Report> {
        self.state().reports.get(workload).cloned()
    }

    pub fn is_ready(&self, workload: &WorkloadKey) -> bool {
        self.state()
            .reports
            .get(workload)
            .is_some_and(|report| report.outcome == Outcome::Done && report.last_good.is_some())
    }

    pub fn bundle(&self, workload: &WorkloadKey) -> Option<Arc<Bundle>> {
        self.state().inboxes.get(workload)?.bundle.clone()
    }

    pub fn bundles(&self) -> Vec<(WorkloadKey, Arc<Bundle>)> {
        self.state()
            .inboxes
            .iter()
            .filter_map(|(workload, inbox)| Some((workload.clone(), inbox.bundle.clone()?)))
            .collect()
    }

    /// A new stream has been told nothing.
    pub fn resend_all(&self) {
        let mut state = self.state();
        state.unsent = state.reports.keys().cloned().collect();
    }

    pub fn take_unsent(&self, most: usize) -> Vec<Report> {
        let state = &mut *self.state();
        let taken = state.unsent.extract_if(|_| true).take(most);
        taken.filter_map(|workload| state.reports.get(&workload).cloned()).collect()
    }
}

fn spawn(target: Target) -> Inbox {
    let (assignment, assignments) = watch::channel(None);
    tokio::spawn(target.live(assignments));
    Inbox { assignment, bundle: None }
}
