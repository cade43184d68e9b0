//! Which gates a target must pass.

use super::{DomainRef, Gate, Gates};
use crate::{
    findings::Purpose,
    fleet::scheduler::{Life, Situation},
    link::Availability,
};

/// A target's gates. Those of its cluster alone are kept apart, or each target would be a line of its own.
pub struct Needs {
    pub shared: Vec<Gate>,
    pub local: Vec<Gate>,
}

impl Gates {
    /// In the order in which they are best told to an operator.
    pub fn needs(&self, it: Situation) -> Needs {
        let Situation { workload, target, .. } = it;
        let id = workload.id;
        let repair = target.findings().is_some_and(|findings| findings.purpose == Purpose::Repair);
        // With neither ledger nor journal, nothing says that this is the revision that it had begun.
        let finishing = it.permit().is_some_and(|it| it.is_for(target.attempt.revision)) && !it.is_presumed_busy();
        let rescue = it.permit().is_some() && (target.is_degraded() || workload.is_rollback());

        let mut needs = Needs { shared: vec![Gate::Current(id), Gate::Accounted(id)], local: Vec::new() };
        if it.is_on_newest() && !repair && !finishing {
            let staged = workload.life == Life::Live && !it.is_expedited();
            // Nothing says that a presumed holder needs the revision, so it is not given one that has failed.
            if !rescue || it.is_presumed_busy() {
                needs.shared.push(Gate::Healthy(id));
            }
            if !rescue {
                needs.shared.push(Gate::Preflight(id));
            }
            if staged && !rescue {
                needs.shared.push(Gate::Reached(id, target.stage));
            }
            if staged {
                needs.shared.push(Gate::Approved(id, target.stage));
            }
        }
        // A new permit for a holder replaces the one that it has, and takes no more room.
        if it.permit().is_none() {
            self.add_limits(it, &mut needs);
        } else if it.is_presumed_busy() {
            let is_down = target.availability() == Some(Availability::Unavailable);
            let domain_refs = self.domain_refs(it.name).iter().filter(|it| workload.covered[it.budget]);
            needs.shared.push(Gate::RoomForPresumed(id, target.stage));
            needs.local.extend(domain_refs.map(|&domain_ref| Gate::BudgetForPresumed { domain_ref, is_down }));
        }
        needs
    }

    fn add_limits(&self, it: Situation, needs: &mut Needs) {
        let Situation { workload, target, .. } = it;
        let undoing = workload.is_rollback() && workload.life == Life::Live && !workload.is_complete();
        let expedited = it.is_on_newest() && (workload.record.progress.expedited || it.is_expedited() || undoing);
        let already_down = target.availability() == Some(Availability::Unavailable);
        let domain_refs = self.domain_refs(it.name).iter().copied().filter(|it| workload.covered[it.budget]);
        for DomainRef { budget: place, .. } in domain_refs.clone() {
            let budget = &self.budgets[place];
            if budget.problem.is_some() {
                needs.shared.push(Gate::Readable(place));
            }
            if !budget.spec.windows.is_empty() && !expedited {
                needs.shared.push(Gate::Window(place));
            }
        }
        needs.shared.push(Gate::Room(workload.id, target.stage));
        for domain_ref in domain_refs {
            let budget = &self.budgets[domain_ref.budget];
            let gates = if budget.is_per_cluster() { &mut needs.local } else { &mut needs.shared };
            if budget.spec.max_concurrent.is_some() {
                gates.push(Gate::Concurrent(domain_ref));
            }
            if budget.spec.max_unavailable.is_some() && !already_down {
                gates.push(Gate::Unavailable(domain_ref));
            }
            if budget.spec.max_domains.is_some() {
                gates.push(Gate::Domain(domain_ref));
            }
        }
        needs.shared.push(Gate::Hub);
        needs.local.push(Gate::Capacity(it.name.clone()));
    }
}
