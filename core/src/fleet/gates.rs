//! What stands between a target and its permit, and the granting of it.

use std::sync::Arc;

use super::{
    Effect, Fleet, MAX_LEDGER_ENTRIES,
    budget::DomainRef,
    ledger::Permit,
    queue::LineKey,
    target::Situation,
    workload::{Life, WorkloadId},
};
use crate::{
    findings::Purpose,
    id::{ClusterName, Revision},
    link::{Availability, DeletionPolicy},
    plan::plan,
};

/// A condition that is the same for every target that needs it, and can be checked at once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Gate {
    /// Where a line waits that nothing is known to block.
    Open,
    /// The leader knows enough to decide, and the ledger has room.
    Hub,
    /// The newest revision is that of the spec.
    Current(WorkloadId),
    /// The hub and the agents agree about what runs.
    Accounted(WorkloadId),
    Healthy(WorkloadId),
    Preflight(WorkloadId),
    Reached(WorkloadId, usize),
    Approved(WorkloadId, usize),
    Room(WorkloadId, usize),
    Readable(usize),
    Window(usize),
    Concurrent(DomainRef),
    Unavailable(DomainRef),
    /// The domain is being changed already, or the budget has one to spare.
    Domain(DomainRef),
    SpareDomain(usize),
    Capacity(ClusterName),
}

/// A target's gates. Those of its cluster alone are kept apart, or each target would be a line of its own.
#[derive(Default)]
pub(super) struct Needs {
    pub shared: Vec<Gate>,
    pub local: Vec<Gate>,
}

impl Fleet {
    pub(super) fn is_open(&self, gate: &Gate) -> bool {
        let domain = |domain_ref: &DomainRef| {
            (&self.budgets[domain_ref.budget], &self.budgets[domain_ref.budget].domains[domain_ref.domain])
        };
        match gate {
            Gate::Open => true,
            Gate::Hub => !self.is_warming_up() && !self.blind && self.ledger_state.entries < MAX_LEDGER_ENTRIES,
            Gate::Current(id) => self.workloads[id].is_current() || self.workloads[id].is_removing(),
            Gate::Accounted(id) => self.workloads[id].totals.unaccounted == 0,
            Gate::Healthy(id) => !self.workloads[id].is_halted(),
            Gate::Preflight(id) => self.workloads[id].preflight_ends.is_none_or(|end| end <= self.now),
            Gate::Reached(id, stage) => self.workloads[id].is_reached(*stage),
            Gate::Approved(id, stage) => self.workloads[id].is_approved(*stage),
            Gate::Room(id, stage) => self.workloads[id].has_room(*stage),
            Gate::Readable(budget) => self.budgets[*budget].problem.is_none(),
            Gate::Window(budget) => self.budgets[*budget].open,
            Gate::Concurrent(domain_ref) => {
                let (budget, domain) = domain(domain_ref);
                domain.busy < domain.allows(budget.spec.max_concurrent)
            }
            Gate::Unavailable(domain_ref) => {
                let (budget, domain) = domain(domain_ref);
                domain.down < domain.allows(budget.spec.max_unavailable)
            }
            Gate::Domain(domain_ref) => {
                let (budget, domain) = domain(domain_ref);
                // Over a limit that was lowered, the busy domains must drain as well.
                let within = budget.spec.max_domains.is_none_or(|most| budget.active <= most as usize);
                budget.has_spare_domain() || domain.busy > 0 && within && !self.must_yield(*domain_ref)
            }
            Gate::SpareDomain(budget) => self.budgets[*budget].has_spare_domain(),
            Gate::Capacity(name) => {
                let cluster = &self.clusters[name];
                cluster.link.as_ref().is_some_and(|link| cluster.working < link.capacity)
            }
        }
    }

    /// A domain that has had its round starts nothing more while another waits, so that it drains. That is of no use
    /// while a target that is degraded, or waits for a person, keeps it busy.
    pub(super) fn must_yield(&self, domain_ref: DomainRef) -> bool {
        let budget = &self.budgets[domain_ref.budget];
        let domain = &budget.domains[domain_ref.domain];
        let is_other =
            |gate: &Gate| matches!(gate, Gate::Domain(it) if it.budget == domain_ref.budget && *it != domain_ref);
        budget.served.contains(&domain_ref.domain)
            && domain.working == domain.busy
            && self.queue.waiting_at(&Gate::SpareDomain(domain_ref.budget)).any(|line| line.gates.iter().any(is_other))
    }

    /// Nothing else tells a domain that yields when the one that it yields to has stopped waiting.
    pub(super) fn wake_yielding_domains(&mut self) {
        for (place, budget) in self.budgets.iter_mut().enumerate() {
            budget.served.retain(|domain| budget.domains[*domain].busy > 0);
            for &domain in &budget.served {
                self.queue.wake(Gate::Domain(DomainRef { budget: place, domain }));
            }
        }
    }

    pub(super) fn first_closed<'a>(&self, gates: &'a [Gate]) -> Option<&'a Gate> {
        gates.iter().find(|gate| !self.is_open(gate))
    }

    /// In the order in which they are best told to an operator.
    pub(super) fn needs(&self, id: WorkloadId, it: Situation) -> Needs {
        let Situation { workload, target, .. } = it;
        let findings = target.report.as_ref().and_then(|report| report.findings.as_ref());
        let repair = findings.is_some_and(|findings| findings.purpose == Purpose::Repair);
        // With neither ledger nor journal, nothing says that this is the revision that it had begun.
        let finishing = it
            .permit()
            .is_some_and(|it| it.revision == target.attempt.revision && !(it.reported && target.has_lost_journal()));
        let rescue = it.permit().is_some() && (target.is_degraded() || workload.is_rollback());

        let mut needs = Needs { shared: vec![Gate::Current(id), Gate::Accounted(id)], local: Vec::new() };
        if it.is_on_newest() && !repair && !finishing {
            let staged = workload.life == Life::Live && !it.is_expedited();
            if !rescue {
                needs.shared.extend([Gate::Healthy(id), Gate::Preflight(id)]);
                needs.shared.extend(staged.then_some(Gate::Reached(id, target.stage)));
            }
            needs.shared.extend(staged.then_some(Gate::Approved(id, target.stage)));
        }
        // A new permit for a holder replaces the one that it has, and takes no more room.
        if it.permit().is_none() {
            self.add_limits(id, it, &mut needs);
        }
        needs
    }

    fn add_limits(&self, id: WorkloadId, it: Situation, needs: &mut Needs) {
        let undoing = it.workload.is_rollback() && it.workload.life == Life::Live && !it.workload.is_complete();
        let expedited = it.is_on_newest() && (it.workload.record.progress.expedited || it.is_expedited() || undoing);
        let already_down = it.target.availability() == Some(Availability::Unavailable);
        let domain_refs =
            || it.cluster.domain_refs.iter().copied().filter(|domain_ref| it.workload.covered[domain_ref.budget]);
        for DomainRef { budget: place, .. } in domain_refs() {
            let budget = &self.budgets[place];
            needs.shared.extend(budget.problem.is_some().then_some(Gate::Readable(place)));
            needs.shared.extend((!budget.spec.windows.is_empty() && !expedited).then_some(Gate::Window(place)));
        }
        needs.shared.push(Gate::Room(id, it.target.stage));
        for domain_ref in domain_refs() {
            let budget = &self.budgets[domain_ref.budget];
            let gates = if budget.is_per_cluster() { &mut needs.local } else { &mut needs.shared };
            gates.extend(budget.spec.max_concurrent.map(|_| Gate::Concurrent(domain_ref)));
            gates.extend(budget.spec.max_unavailable.filter(|_| !already_down).map(|_| Gate::Unavailable(domain_ref)));
            gates.extend(budget.spec.max_domains.map(|_| Gate::Domain(domain_ref)));
        }
        needs.shared.push(Gate::Hub);
        needs.local.push(Gate::Capacity(it.name.clone()));
    }

    /// Goes through the lines that may be able to move, until it has granted a permit or none can.
    pub(super) fn serve(&mut self) -> bool {
        while let Some((gate, line)) = self.queue.next() {
            if self.is_open(&gate) {
                let granted = self.serve_line(&line);
                self.queue.wake(gate);
                if granted {
                    return true;
                }
            }
        }
        false
    }

    fn serve_line(&mut self, line: &Arc<LineKey>) -> bool {
        if let Some(closed) = self.first_closed(&line.gates) {
            let mut gates = vec![closed.clone()];
            if let Gate::Domain(domain_ref) = closed {
                gates.push(Gate::SpareDomain(domain_ref.budget));
            }
            self.queue.park(line, gates);
            return false;
        }
        let (id, cluster) = (line.workload, self.queue.head(line));
        let needs = self.needs(id, self.situation(id, &cluster));
        let aside = self.first_closed(&needs.local).map(|gate| vec![gate.clone()]);
        if let Some(gates) =
            aside.or_else(|| self.first_closed(&needs.shared).is_some().then_some(needs.shared.clone()))
        {
            self.enqueue(id, &cluster, Some(gates));
            return false;
        }
        self.queue.send_to_back(line);
        self.grant(id, &cluster);
        true
    }

    /// Puts a target in the line for these gates, or takes it out of the queue.
    pub(super) fn enqueue(&mut self, id: WorkloadId, cluster: &ClusterName, gates: Option<Vec<Gate>>) {
        let workload = self.workloads.get_mut(&id).expect("an id is dropped together with its workload");
        let undone = workload.is_rollback().then(|| Revision(workload.revision().0.saturating_sub(1)));
        let Some(target) = workload.targets.get_mut(cluster) else { return };
        let changed = undone.is_some() && target.report.as_ref().is_some_and(|report| report.last_good == undone);
        let urgent = changed || workload.record.progress.retries.contains_key(cluster);
        let line = gates.map(|gates| LineKey { workload: id, urgent, gates });
        if target.ticket.as_ref().map(|ticket| &*ticket.line) != line.as_ref() {
            target.ticket.take().inspect(|ticket| self.queue.leave(ticket, cluster));
            target.ticket = line.map(|line| self.queue.join(line, target.grants, cluster));
        }
    }

    fn grant(&mut self, id: WorkloadId, cluster: &ClusterName) {
        let it = self.situation(id, cluster);
        let findings = it.target.report.as_ref().and_then(|report| report.findings.as_ref());
        let plan = plan(findings.expect("only a target with findings is queued"), &it.workload.policy);
        let (attempt, newest) = (it.target.attempt.clone(), it.is_on_newest());
        let (unspent, resumed) = (it.target.risks.as_ref().map(|risks| risks.digest), it.target.has_lost_journal());
        let fallback = !newest && it.permit().is_none_or(|permit| permit.fallback);
        // A repair, or a holder's next step, has not passed the barrier and must not open it for others.
        let starts = self.needs(id, it).shared.contains(&Gate::Preflight(id));

        if it.permit().is_none() {
            let covered = &self.workloads[&id].covered;
            for domain_ref in self.clusters[cluster].domain_refs.iter().filter(|domain_ref| covered[domain_ref.budget])
            {
                self.budgets[domain_ref.budget].count_grant(domain_ref.domain);
            }
        }

        let permit = self.ledger_state.next_permit();
        self.ledger_state.changed = true;
        self.ledger_state.unwritten.grants.push((id, cluster.clone(), permit));
        let workload = self.workload_mut(id);
        let entry = Permit {
            id: permit,
            revision: attempt.revision,
            retry: attempt.retry,
            approved: unspent.is_some(),
            unspent,
            deletes: workload.policy.deletion_policy == DeletionPolicy::Delete,
            resumed,
            fallback,
            reported: false,
        };
        workload.record.permits.insert(cluster.clone(), entry);
        workload.record.released.remove(cluster);
        workload.record.progress.excused.remove(cluster);
        workload.record.progress.approved_risks.remove(cluster);
        workload.record.progress.started |= starts;
        let (key, steps) = (workload.key.clone(), plan.steps().count());
        let plan = workload.last_plan.upgrade().filter(|last| **last == plan).unwrap_or_else(|| Arc::new(plan));
        workload.last_plan = Arc::downgrade(&plan);
        let target = workload.targets.get_mut(cluster).expect("it was just looked at");
        (target.plan, target.unstored, target.asks) = (Some(plan), Some(permit), false);
        target.grants += 1;
        // The plan says all that they did, and thousands may be held at once.
        target.report.iter_mut().for_each(|report| report.findings = None);
        self.effects.push(Effect::Granted { workload: key, cluster: cluster.clone(), attempt, permit, steps });
        self.refresh(id, cluster);
    }
}
