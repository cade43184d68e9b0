//! The whole of what the leader knows, for the operator API and for metrics.

use jiff::Timestamp;

use super::{
    Standing, Transition,
    explain::Explainer,
    scheduler::{DomainRef, Life, Situation, Survey},
};
use crate::{
    id::{ClusterName, Revision, Uid, WorkloadKey},
    link::Preview,
    selector::Labels,
    spec::{Counts, WorkloadStatus},
};

#[derive(Clone, Debug, Default)]
pub struct FleetView {
    pub workloads: Vec<WorkloadView>,
    pub clusters: Vec<ClusterView>,
    pub budgets: Vec<BudgetView>,
}

#[derive(Clone, Debug)]
pub struct WorkloadView {
    pub key: WorkloadKey,
    pub uid: Uid,
    pub status: WorkloadStatus,
    /// Of the newest revision's rollout. The controller fills it in.
    pub traceparent: String,
    pub targets: Vec<TargetView>,
}

#[derive(Clone, Debug)]
pub struct TargetView {
    pub cluster: ClusterName,
    pub stage: String,
    /// The revision that it is asked to run.
    pub revision: Option<Revision>,
    pub standing: Standing,
    pub last_good: Option<Revision>,
    pub has_permit: bool,
    pub notes: Vec<String>,
    /// Its last few changes of state under this leader, oldest first.
    pub timeline: Vec<Transition>,
}

#[derive(Clone, Debug)]
pub struct ClusterView {
    pub name: ClusterName,
    pub labels: Labels,
    pub paused: bool,
    pub connected: bool,
    /// Empty while it is not connected.
    pub agent_version: String,
}

#[derive(Clone, Debug)]
pub struct BudgetView {
    pub name: String,
    /// Why it cannot be read.
    pub problem: Option<String>,
    /// Whether a window is open, or it has none.
    pub open: bool,
    pub next_change: Option<Timestamp>,
    pub domains: Vec<DomainView>,
}

#[derive(Clone, Debug)]
pub struct DomainView {
    pub name: String,
    pub targets: usize,
    pub unavailable: usize,
    /// How many hold a permit, visible or not.
    pub held: usize,
    pub holders: Vec<(WorkloadKey, ClusterName)>,
}

#[derive(Clone, Debug)]
pub struct ClusterPreview {
    pub cluster: ClusterName,
    pub stage: String,
    /// None if its agent is not connected, or did not answer.
    pub preview: Option<Preview>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub workloads: usize,
    pub stalled: usize,
    pub clusters: usize,
    pub permits: usize,
    pub targets: Counts,
}

fn notes(it: Situation) -> Vec<String> {
    let mut notes = it.target.report.as_ref().map(|report| report.notes.clone()).unwrap_or_default();
    if it.is_expedited() {
        notes.push(format!("expedited, to take revision {} out of turn", it.workload.revision()));
    }
    notes
}

impl Survey<'_> {
    pub fn view(self, visible: impl Fn(&WorkloadKey) -> bool, with_targets: bool) -> FleetView {
        let mut explainer = Explainer::new(self);
        let workloads = self.keys().filter(|key| visible(key)).filter_map(|key| {
            let (workload, status) = (self.find(key)?, self.status(key, &WorkloadStatus::default())?);
            let targets =
                workload.targets.iter().take_while(|_| with_targets).filter(|(_, target)| target.selected).map(
                    |(name, target)| TargetView {
                        cluster: name.clone(),
                        stage: workload.rollout.stage_name(target.stage).into(),
                        revision: target.goal.as_ref().map(|_| target.attempt.revision),
                        standing: explainer.standing(workload.id, name),
                        last_good: target.report.as_ref().and_then(|report| report.last_good),
                        has_permit: target.contribution.busy,
                        notes: notes(self.situation(workload.id, name)),
                        timeline: target.timeline.iter().copied().collect(),
                    },
                );
            let uid = workload.record.uid.clone();
            Some(WorkloadView { key: key.clone(), uid, status, traceparent: String::new(), targets: targets.collect() })
        });
        let clusters = self.clusters().iter().map(|(name, cluster)| ClusterView {
            name: name.clone(),
            labels: cluster.input.labels.clone(),
            paused: cluster.input.paused,
            connected: cluster.is_synced(),
            agent_version: cluster.link.as_ref().map(|link| link.version.clone()).unwrap_or_default(),
        });
        let budgets = self.gates().budgets().iter().zip(0..).map(|(it, budget)| {
            let domains = it.domains.iter().zip(0..).filter(|(it, _)| it.targets + it.busy > 0).map(|(it, domain)| {
                let holders =
                    self.occupants(DomainRef { budget, domain }, true).take(it.busy).filter(|(it, _)| visible(&it.key));
                let holders = holders.map(|(workload, name)| (workload.key.clone(), name.clone())).collect();
                DomainView { name: it.name.clone(), targets: it.targets, unavailable: it.down, held: it.busy, holders }
            });
            let problem = it.problem.as_ref().map(ToString::to_string);
            BudgetView {
                name: it.name.clone(),
                problem,
                open: it.open,
                next_change: it.next_change,
                domains: domains.collect(),
            }
        });
        FleetView { workloads: workloads.collect(), clusters: clusters.collect(), budgets: budgets.collect() }
    }

    pub fn totals(self) -> Totals {
        let mut totals = Totals { clusters: self.clusters().len(), ..Totals::default() };
        for workload in self.workloads() {
            let (all, own) = (&mut totals.targets, workload.totals);
            totals.workloads += usize::from(workload.life != Life::Gone);
            totals.stalled += usize::from(workload.is_stalled());
            totals.permits += own.busy;
            all.selected += own.selected;
            all.ready += own.ready;
            all.rolling += own.rolling;
            all.waiting += own.waiting;
            all.failed += own.failed;
            all.unreachable += own.unreachable;
        }
        totals
    }
}
