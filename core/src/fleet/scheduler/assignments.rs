//! What an agent is told of a target.

use std::sync::Arc;

use super::{Scheduler, Situation};
use crate::{
    fleet::{Effect, Stores, WorkloadId, ledger::LedgerState},
    id::ClusterName,
    link::{Assignment, DeletionPolicy, Goal, Grant, Policy},
};

impl Scheduler {
    /// These targets' permits can be sent now.
    pub fn grants_stored(&mut self, targets: Vec<(WorkloadId, ClusterName)>) {
        self.unsent.extend(targets);
    }

    /// Tells the agent, if its assignment has changed.
    pub(super) fn send(&mut self, stores: &Stores, id: WorkloadId, name: &ClusterName) {
        if !self.workloads.contains(id) || !self.workloads.state(id).targets.contains_key(name) {
            return;
        }
        let it = self.survey(stores).situation(id, name);
        if !it.cluster.is_synced() {
            return;
        }
        let Some(assignment) = assignment(it, &stores.ledger) else { return };
        let target = self.workloads.target_mut(id, name).expect("it was just looked at");
        // A grant that has been answered means nothing more to the agent, so its end is not worth a message.
        let answered = target.report.as_ref().and_then(|report| report.answered);
        let is_spent = |grant: &Option<Grant>| grant.as_ref().is_none_or(|grant| Some(grant.permit) <= answered);
        if let Some(sent) = target.sent.as_mut().filter(|sent| is_spent(&sent.grant) && is_spent(&assignment.grant)) {
            sent.grant.clone_from(&assignment.grant);
        }
        if target.sent.as_deref() != Some(&assignment) {
            self.effects.push(Effect::Assign(name.clone(), Box::new(assignment.clone())));
            target.sent = Some(Box::new(assignment));
        }
    }
}

fn assignment(it: Situation, ledger: &LedgerState) -> Option<Assignment> {
    let Situation { workload, target, .. } = it;
    let (goal, revision) = (target.goal.clone()?, target.attempt.revision);
    Some(Assignment {
        workload: workload.key.clone(),
        attempt: target.attempt.clone(),
        // Any agent may claim to have a workload, and must learn nothing by that.
        policy: if goal == Goal::Orphan { Default::default() } else { policy(it) },
        revision_id: workload.history.id_of(revision).filter(|_| goal != Goal::Orphan),
        returns_to: workload.history.returns_to(revision, &workload.record.completed),
        goal,
        paused: it.is_paused(),
        approved: it.permit().is_some_and(|permit| permit.approved && permit.is_for(revision)),
        grant: grant(it, ledger),
        traceparent: String::new(),
    })
}

/// Until a new permit is stored, the agent goes on hearing of the last one, bare.
fn grant(it: Situation, ledger: &LedgerState) -> Option<Grant> {
    match ledger.sendable(it.permit()?) {
        Some(permit) => Some(Grant { permit, plan: it.target.plan.clone() }),
        None => Some(Grant { permit: it.target.sent.as_ref()?.grant.as_ref()?.permit, plan: None }),
    }
}

/// The workload's policy, but a change in hand turns to `Delete` only if it is of the spec that says so. A later spec
/// may list the sets that it drops, and one that cannot be read deletes nothing.
fn policy(it: Situation) -> Arc<Policy> {
    let Situation { workload, target, .. } = it;
    let is_meant = workload.is_removing() || workload.history.is_current() && it.is_on_newest() && !target.diverged;
    let may_delete =
        workload.history.invalid().is_none() && it.permit().is_none_or(|permit| permit.deletes || is_meant);
    if may_delete || workload.policy.deletion_policy == DeletionPolicy::Orphan {
        return workload.policy.clone();
    }
    Arc::new(Policy { deletion_policy: DeletionPolicy::Orphan, ..Policy::clone(&workload.policy) })
}
