//! The leader's view, as it goes over the wire.

use ballast_core::fleet::{BudgetView, ClusterView, DomainView, TargetView, Transition, WorkloadView};
use ballast_proto::wire::{self, WatchRequest, budget};

/// Of one domain of a budget.
const MOST_HOLDERS: usize = 20;

pub(super) fn workload(view: WorkloadView, request: &WatchRequest) -> wire::Workload {
    let mut workload = wire::Workload::from_status(&view.key, &view.status);
    workload.trace_id = view.traceparent.split('-').nth(1).unwrap_or_default().into();
    if !request.name.is_empty() {
        let staged = !workload.stages.is_empty();
        workload.targets = view.targets.into_iter().map(|it| target(it, staged, &request.timeline_of)).collect();
        let place = |it: &wire::Target| workload.stages.iter().position(|stage| stage.name == it.stage);
        workload.targets.sort_by(|a, b| (place(a), &a.cluster).cmp(&(place(b), &b.cluster)));
        workload.has_every_target = true;
    }
    workload
}

fn target(view: TargetView, staged: bool, timeline_of: &str) -> wire::Target {
    let TargetView { cluster, stage, revision, standing, last_good, has_permit, notes, timeline } = view;
    wire::Target {
        timeline: if cluster.as_str() == timeline_of { timeline.iter().map(transition).collect() } else { Vec::new() },
        cluster: cluster.to_string(),
        stage: if staged { stage } else { String::new() },
        state: format!("{:?}", standing.state),
        reason: standing.reason.into(),
        object: standing.object,
        field: standing.field,
        message: standing.message,
        revision: revision.map(|it| it.0),
        last_good: last_good.map(|it| it.0),
        has_permit,
        notes,
    }
}

fn transition(it: &Transition) -> wire::Transition {
    wire::Transition {
        at: format!("{:.3}", it.at),
        revision: it.revision.0,
        state: format!("{:?}", it.state),
        reason: it.reason.into(),
    }
}

pub(super) fn cluster(view: ClusterView) -> wire::Cluster {
    let ClusterView { name, labels, paused, connected, agent_version } = view;
    let state = if connected { "Connected" } else { "Unreachable" }.into();
    wire::Cluster { name: name.to_string(), labels, paused, state, agent_version }
}

pub(super) fn budget(view: BudgetView) -> wire::Budget {
    let BudgetView { name, problem, open, next_change, domains } = view;
    let next_change = next_change.map(|at| format!("{at:.0}"));
    wire::Budget { name, problem, open, next_change, domains: domains.into_iter().map(domain).collect() }
}

fn domain(view: DomainView) -> budget::Domain {
    let holders = view.holders.iter().take(MOST_HOLDERS).map(|(workload, cluster)| budget::Holder {
        namespace: workload.namespace.to_string(),
        name: workload.name.to_string(),
        cluster: cluster.to_string(),
    });
    let [targets, unavailable, held] = [view.targets, view.unavailable, view.held].map(|count| count as u64);
    budget::Domain { holders: holders.collect(), name: view.name, targets, unavailable, held }
}
