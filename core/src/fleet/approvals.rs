//! Approvals, of stages and of risks to volumes.
//!
//! An approval of risks is for one cluster, and names the digest of what that cluster had reported. It moves into the
//! permit that is granted on it, and is spent when the agent takes that.

use std::collections::BTreeSet;

use super::{
    Fleet,
    explain::{counted, listing},
    gates::Gate,
    target::Target,
    workload::{Life, WorkloadId},
};
use crate::{
    id::{ClusterName, Digest},
    link::Policy,
    plan::{Risk, risks},
    spec::ActionSpec,
};

/// The most approvals of risks that the ledger holds at once.
const MOST_APPROVALS: usize = 20_000;

/// What a target's findings would do to volumes.
pub(super) struct Risks {
    pub words: String,
    /// Of every claim, though the words name only some; and of why, so that no repair passes for the update.
    pub digest: Digest,
}

impl Target {
    pub(super) fn weigh(&mut self, policy: &Policy) {
        self.risks = self.report.as_ref().and_then(|report| {
            let findings = report.findings.as_ref()?;
            let risks = Some(risks(findings, policy)).filter(|risks| !risks.is_empty())?;
            let words = risks.iter().map(Risk::to_string).collect::<Vec<_>>().join("; ");
            Some(Box::new(Risks {
                words,
                digest: Digest::of_json(&(report.attempt.revision, findings.purpose, risks, findings.claims_at_risk)),
            }))
        });
    }
}

impl Fleet {
    pub(super) fn approve(&mut self, id: WorkloadId, spec: &ActionSpec, by: &str) -> Result<String, String> {
        let workload = &self.workloads[&id];
        let mut stages = BTreeSet::from_iter(spec.stage.clone());
        if let Some(name) = stages.iter().find(|name| workload.rollout.stages.iter().all(|it| it.name != **name)) {
            return Err(format!("there is no stage {name:?}"));
        }
        let names_volumes = spec.volumes || !spec.clusters.is_empty();
        if stages.is_empty() && !names_volumes {
            stages = self.stages_that_wait(id);
        }
        // Whoever means to open a stage must not destroy a volume by the way.
        let risks = if names_volumes || stages.is_empty() { self.risks_that_wait(id, spec)? } else { Vec::new() };

        let mut approved: Vec<_> = stages.iter().map(|stage| format!("stage {stage}")).collect();
        if !risks.is_empty() {
            let names = listing(risks.iter().map(|(name, _)| name.to_string()), risks.len());
            approved.push(format!("the risks to volumes in {names}"));
        }
        if approved.is_empty() {
            return Err("nothing waits for approval; only a stage can be approved ahead of time, by its name".into());
        }
        let rest = match workload.totals.risky.saturating_sub(risks.len()) {
            0 => String::new(),
            count => format!("; the risks to volumes in {} need their own approval", counted(count, "cluster")),
        };
        let progress = &mut self.workload_mut(id).record.progress;
        progress.approvals.extend(stages.into_iter().map(|stage| (stage, by.to_owned())));
        progress.approved_risks.extend(risks);
        Ok(format!("approved {} for revision {}{rest}", approved.join(" and "), progress.revision))
    }

    pub(super) fn stages_that_wait(&self, id: WorkloadId) -> BTreeSet<String> {
        let workload = &self.workloads[&id];
        let tickets = workload.targets.values().filter_map(|target| target.ticket.as_ref());
        let stopped = tickets.filter_map(|ticket| match self.first_closed(&ticket.line.gates) {
            Some(Gate::Approved(_, stage)) => Some(*stage),
            Some(_) | None => None,
        });
        let frontier = (workload.life == Life::Live).then_some(workload.frontier);
        let waiting = stopped.chain(frontier).filter(|stage| !workload.is_approved(*stage));
        waiting.map(|stage| workload.rollout.stage_name(stage).to_owned()).collect()
    }

    /// As many as the ledger has room for.
    fn risks_that_wait(&self, id: WorkloadId, spec: &ActionSpec) -> Result<Vec<(ClusterName, Digest)>, String> {
        let stored: usize = self.workloads.values().map(|it| it.record.progress.approved_risks.len()).sum();
        if stored >= MOST_APPROVALS {
            return Err("the ledger is full of approvals that have yet to be used".into());
        }
        let chosen =
            |name: &ClusterName| spec.clusters.is_empty() || spec.clusters.iter().any(|it| it == name.as_str());
        let waiting =
            self.workloads[&id].targets.iter().filter(|(name, target)| target.contribution.risky && chosen(name));
        let risks = waiting.filter_map(|(name, target)| Some((name.clone(), target.risks.as_ref()?.digest)));
        Ok(risks.take(MOST_APPROVALS - stored).collect())
    }
}
