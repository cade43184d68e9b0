//! The granting of a permit, to the next target whose gates are all open.

use std::sync::Arc;

use super::{Gate, Scheduler, gates::Needs};
use crate::{
    fleet::{Effect, Stores, WorkloadId, ledger::Terms},
    id::ClusterName,
    link::DeletionPolicy,
    plan::plan,
};

impl Scheduler {
    /// Goes through the lines that may be able to move, until it has granted a permit or none can.
    pub fn serve(&mut self, stores: &mut Stores) -> bool {
        while let Some((line, cluster)) = self.gates.next_in_line(&|id| self.workloads.get(stores, id)) {
            let (id, survey) = (line.workload, self.survey(stores));
            let it = survey.situation(id, &cluster);
            let Needs { shared, local } = self.gates.needs(it);
            let other_line = if let Some(closed) = survey.first_closed(&local) {
                it.line(vec![closed.clone()])
            } else if survey.first_closed(&shared).is_some() {
                it.line(shared)
            } else {
                self.gates.pass(&line, &cluster, self.workloads.get(stores, id));
                // A repair, or a holder's next step, has not passed the barrier and must not open it for others.
                self.grant(stores, id, &cluster, shared.contains(&Gate::Preflight(id)));
                return true;
            };
            self.enqueue(id, &cluster, Some(other_line));
        }
        false
    }

    fn grant(&mut self, stores: &mut Stores, id: WorkloadId, cluster: &ClusterName, starts_rollout: bool) {
        let it = self.survey(stores).situation(id, cluster);
        let plan = plan(it.target.findings().expect("only a target with findings is queued"), &it.workload.policy);
        let attempt = it.target.attempt.clone();
        let terms = Terms {
            attempt: &attempt,
            approved_risks: it.target.risks.as_ref().map(|risks| risks.digest),
            deletes: it.workload.policy.deletion_policy == DeletionPolicy::Delete,
            resumed: it.target.has_lost_journal(),
            fallback: !it.is_on_newest() && it.permit().is_none_or(|permit| permit.fallback),
            starts_rollout,
        };
        let permit = stores.ledger.grant(id, cluster, terms);

        let workload = self.workloads.edit(id);
        let (key, steps) = (workload.key.clone(), plan.steps().count());
        let plan = workload.last_plan.upgrade().filter(|last| **last == plan).unwrap_or_else(|| Arc::new(plan));
        workload.last_plan = Arc::downgrade(&plan);
        workload.targets.get_mut(cluster).expect("it was just looked at").granted(plan);
        self.effects.push(Effect::Granted { workload: key, cluster: cluster.clone(), attempt, permit, steps });
        self.refresh(stores, id, cluster);
    }

    /// Frees a cluster's permit on an operator's word. Says whether it had one.
    pub fn release(&mut self, stores: &mut Stores, id: WorkloadId, cluster: &ClusterName) -> bool {
        if let Some(target) = self.workloads.target_mut(id, cluster) {
            target.plan = None;
        }
        stores.ledger.release(id, cluster)
    }
}
