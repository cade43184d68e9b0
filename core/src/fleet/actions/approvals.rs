//! Approvals, of stages and of risks to volumes.
//!
//! An approval of risks is for one cluster, and names the digest of what that cluster had reported. It moves into the
//! permit that is granted on it, and is spent when the agent takes that.

use std::collections::BTreeSet;

use super::Verdict;
use crate::{
    fleet::{
        Stores, WorkloadId,
        scheduler::{Gate, Life, Scheduler, Survey, Workload},
    },
    id::{ClusterName, Digest},
    spec::ActionSpec,
    words::{counted, listing},
};

/// The most approvals of risks that the ledger holds at once.
const MOST_APPROVALS: usize = 20_000;

pub fn approve(scheduler: &Scheduler, stores: &mut Stores, id: WorkloadId, spec: &ActionSpec, by: &str) -> Verdict {
    let survey = scheduler.survey(stores);
    let workload = survey.workload(id);
    let mut stages = BTreeSet::from_iter(spec.stage.clone());
    if let Some(name) = stages.iter().find(|name| workload.rollout.stages.iter().all(|it| it.name != **name)) {
        return Err(format!("there is no stage {name:?}"));
    }
    let names_volumes = spec.volumes || !spec.clusters.is_empty();
    if stages.is_empty() && !names_volumes {
        stages = stages_that_wait(survey, id);
    }
    // Whoever means to open a stage must not destroy a volume by the way.
    let risks = if names_volumes || stages.is_empty() {
        risks_that_wait(workload, spec, stores.ledger.count_approved_risks())?
    } else {
        Vec::new()
    };

    let mut approved: Vec<_> = stages.iter().map(|stage| format!("stage {stage}")).collect();
    if !risks.is_empty() {
        let names = listing(risks.iter().map(|(name, _)| name), risks.len());
        approved.push(format!("the risks to volumes in {names}"));
    }
    if approved.is_empty() {
        return Err("nothing waits for approval; only a stage can be approved ahead of time, by its name".into());
    }
    let rest = match workload.totals.risky.saturating_sub(risks.len()) {
        0 => String::new(),
        count => format!("; the risks to volumes in {} need their own approval", counted(count, "cluster")),
    };
    let message = format!("approved {} for revision {}{rest}", approved.join(" and "), workload.revision());
    for stage in stages {
        stores.ledger.approve_stage(id, stage, by);
    }
    for (cluster, digest) in risks {
        stores.ledger.approve_risks(id, cluster, digest);
    }
    Ok(message)
}

pub fn stages_that_wait(survey: Survey, id: WorkloadId) -> BTreeSet<String> {
    let workload = survey.workload(id);
    let tickets = workload.targets.values().filter_map(|target| target.ticket.as_ref());
    let stopped = tickets.filter_map(|ticket| match survey.first_closed(&ticket.line.gates) {
        Some(Gate::Approved(_, stage)) => Some(*stage),
        Some(_) | None => None,
    });
    let frontier = (workload.life == Life::Live).then_some(workload.frontier);
    let waiting = stopped.chain(frontier).filter(|stage| !workload.is_approved(*stage));
    waiting.map(|stage| workload.rollout.stage_name(stage).to_owned()).collect()
}

/// As many as the ledger has room for, besides the `stored` ones.
fn risks_that_wait(workload: Workload, spec: &ActionSpec, stored: usize) -> Result<Vec<(ClusterName, Digest)>, String> {
    if stored >= MOST_APPROVALS {
        return Err("the ledger is full of approvals that have yet to be used".into());
    }
    let chosen = |name: &ClusterName| spec.clusters.is_empty() || spec.clusters.iter().any(|it| it == name.as_str());
    let waiting = workload.targets.iter().filter(|(name, target)| target.contribution.risky && chosen(name));
    let risks = waiting.filter_map(|(name, target)| Some((name.clone(), target.risks.as_ref()?.digest)));
    Ok(risks.take(MOST_APPROVALS - stored).collect())
}
