//! What stands between a target and its permit, and who gets through next.
//!
//! [`Gates`] owns the queue, so nothing else wakes a line. It also owns all that the gates of the hub, the budgets and
//! the agents read, and each method that may open one wakes it. A workload's own gates read its state, its record and
//! its history. An edit of any of those has the workload evaluated, which ends in [`Gates::workload_changed`].
//!
//! - `needs`: which gates a target must pass. `budget`: one FleetBudget's totals. `queue`: the lines.

mod budget;
mod needs;
mod queue;

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;

pub use self::{
    budget::DomainRef,
    needs::Needs,
    queue::{LineKey, Ticket},
};
use self::{
    budget::{Budget, domain_refs},
    queue::Queue,
};
use super::{target::Totals, workload::Workload};
use crate::{
    fleet::{MAX_LEDGER_ENTRIES, WARM_UP, WorkloadId},
    id::ClusterName,
    outcome::Failure,
    selector::Labels,
};

/// A condition that is the same for every target that needs it, and can be checked at once.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Gate {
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
    /// The workload's limit and a budget's, for a target that is only presumed busy. They count no such target, or two
    /// would wait for each other.
    RoomForPresumed(WorkloadId, usize),
    BudgetForPresumed {
        domain_ref: DomainRef,
        is_down: bool,
    },
}

/// What the gates know of a cluster.
#[derive(Default)]
struct Load {
    /// Its domain in each budget that selects it.
    domain_refs: Vec<DomainRef>,
    /// Of its agent, and zero while that is not connected.
    capacity: usize,
    /// How many permits count against that.
    working: usize,
}

pub struct Gates {
    /// Of the present decision, or the last.
    now: Timestamp,
    /// Set until every agent has reported, or this time has come.
    warm_up_ends: Option<Timestamp>,
    /// The controller cannot see the hub's objects change.
    blind: bool,
    /// How many targets have a permit or a failure in the ledger.
    ledger_entries: usize,
    budgets: Vec<Budget>,
    clusters: HashMap<ClusterName, Load>,
    queue: Queue,
}

impl Gates {
    pub fn new(now: Timestamp) -> Self {
        Self {
            now,
            warm_up_ends: Some(now + WARM_UP),
            blind: false,
            ledger_entries: 0,
            budgets: Vec::new(),
            clusters: HashMap::new(),
            queue: Queue::default(),
        }
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn warm_up_ends(&self) -> Option<Timestamp> {
        self.warm_up_ends
    }

    pub fn is_blind(&self) -> bool {
        self.blind
    }

    pub fn budgets(&self) -> &[Budget] {
        &self.budgets
    }

    pub fn budget(&self, place: usize) -> &Budget {
        &self.budgets[place]
    }

    pub fn domain_refs(&self, cluster: &ClusterName) -> &[DomainRef] {
        &self.clusters[cluster].domain_refs
    }

    pub fn working(&self, cluster: &ClusterName) -> usize {
        self.clusters[cluster].working
    }

    /// When a gate of the hub or of a budget next opens or closes by the clock.
    pub fn next_change(&self) -> Option<Timestamp> {
        self.budgets.iter().filter_map(|budget| budget.next_change).chain(self.warm_up_ends).min()
    }

    fn is_open<'a>(&self, gate: &Gate, workload: &impl Fn(WorkloadId) -> Workload<'a>) -> bool {
        let domain = |it: &DomainRef| (&self.budgets[it.budget], &self.budgets[it.budget].domains[it.domain]);
        match gate {
            Gate::Open => true,
            Gate::Hub => self.warm_up_ends.is_none() && !self.blind && self.ledger_entries < MAX_LEDGER_ENTRIES,
            Gate::Current(id) => workload(*id).history.is_current() || workload(*id).is_removing(),
            Gate::Accounted(id) => workload(*id).totals.unaccounted == 0,
            Gate::Healthy(id) => !workload(*id).is_halted(),
            Gate::Preflight(id) => workload(*id).preflight_ends.is_none_or(|end| end <= self.now),
            Gate::Reached(id, stage) => workload(*id).is_reached(*stage),
            Gate::Approved(id, stage) => workload(*id).is_approved(*stage),
            Gate::Room(id, stage) => workload(*id).has_room(*stage, |totals| totals.busy),
            Gate::RoomForPresumed(id, stage) => workload(*id).has_room(*stage, |totals| totals.busy - totals.presumed),
            Gate::BudgetForPresumed { domain_ref, is_down } => {
                self.budgets[domain_ref.budget].has_room_for_presumed(domain_ref.domain, *is_down)
            }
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
                let load = &self.clusters[name];
                load.working < load.capacity
            }
        }
    }

    pub fn first_closed<'a, 'g>(
        &self,
        gates: &'g [Gate],
        workload: &impl Fn(WorkloadId) -> Workload<'a>,
    ) -> Option<&'g Gate> {
        gates.iter().find(|gate| !self.is_open(gate, workload))
    }

    /// A domain that has had its round starts nothing more while another waits, so that it drains. That is of no use
    /// while a target that is degraded, or waits for a person, keeps it busy.
    pub fn must_yield(&self, domain_ref: DomainRef) -> bool {
        let budget = &self.budgets[domain_ref.budget];
        let domain = &budget.domains[domain_ref.domain];
        let is_other =
            |gate: &Gate| matches!(gate, Gate::Domain(it) if it.budget == domain_ref.budget && *it != domain_ref);
        budget.served.contains(&domain_ref.domain)
            && domain.working == domain.busy
            && self.queue.waiting_at(&Gate::SpareDomain(domain_ref.budget)).any(|line| line.gates.iter().any(is_other))
    }

    /// Says whether a window has opened or closed.
    pub fn set_time(&mut self, now: Timestamp) -> bool {
        self.now = now;
        let mut changed = false;
        for (place, budget) in self.budgets.iter_mut().enumerate() {
            if budget.next_change.is_some_and(|at| at <= now) {
                budget.read_clock(now);
                self.queue.wake(Gate::Window(place));
                changed = true;
            }
        }
        changed
    }

    pub fn end_warm_up(&mut self) {
        self.warm_up_ends = None;
        self.queue.wake(Gate::Hub);
    }

    pub fn set_blind(&mut self, blind: bool) {
        self.blind = blind;
        self.queue.wake(Gate::Hub);
    }

    /// Every target must have been withdrawn.
    pub fn set_budgets<'a>(
        &mut self,
        budgets: impl IntoIterator<Item = (String, Result<Value, Failure>)>,
        clusters: impl Iterator<Item = (&'a ClusterName, &'a Labels)>,
    ) {
        self.budgets = budgets.into_iter().map(|(name, spec)| Budget::new(name, spec, self.now)).collect();
        self.queue = Queue::default();
        for (name, labels) in clusters {
            self.set_cluster(name, labels);
        }
    }

    /// The cluster's targets must have been withdrawn.
    pub fn set_cluster(&mut self, name: &ClusterName, labels: &Labels) {
        self.clusters.entry(name.clone()).or_default().domain_refs = domain_refs(&mut self.budgets, labels);
    }

    /// The cluster's targets must have been withdrawn.
    pub fn remove_cluster(&mut self, name: &ClusterName) {
        self.clusters.remove(name);
    }

    pub fn set_capacity(&mut self, name: &ClusterName, capacity: usize) {
        if let Some(load) = self.clusters.get_mut(name) {
            load.capacity = capacity;
            self.queue.wake(Gate::Capacity(name.clone()));
        }
    }

    /// Exchanges a target's share of the totals. `covered` says which budgets cover its workload.
    pub fn count(&mut self, name: &ClusterName, covered: &[bool], old: Totals<bool>, new: Totals<bool>) {
        let exchange = |total: &mut usize, old: bool, new: bool| *total = *total + usize::from(new) - usize::from(old);
        exchange(&mut self.ledger_entries, old.stored, new.stored);
        if old.stored && !new.stored {
            self.queue.wake(Gate::Hub);
        }
        let counted = |it: Totals<bool>| [it.selected, it.busy, it.presumed, it.working, it.down];
        if counted(old) == counted(new) {
            return;
        }
        let load = self.clusters.get_mut(name).expect("a cluster outlasts its targets");
        exchange(&mut load.working, old.working, new.working);
        if old.working && !new.working {
            self.queue.wake(Gate::Capacity(name.clone()));
        }
        for &domain_ref in load.domain_refs.iter().filter(|it| covered[it.budget]) {
            let budget = &mut self.budgets[domain_ref.budget];
            let domain = &mut budget.domains[domain_ref.domain];
            let was_active = domain.busy > 0;
            exchange(&mut domain.targets, old.selected, new.selected);
            exchange(&mut domain.busy, old.busy, new.busy);
            exchange(&mut domain.presumed, old.presumed, new.presumed);
            exchange(&mut domain.working, old.working, new.working);
            exchange(&mut domain.down, old.down, new.down);
            exchange(&mut budget.active, was_active, domain.busy > 0);
            if domain.presumed > 0 {
                budget.presuming.insert(domain_ref.domain);
            } else {
                budget.presuming.remove(&domain_ref.domain);
            }
            for &domain in &budget.presuming {
                for is_down in [false, true] {
                    self.queue
                        .wake(Gate::BudgetForPresumed { domain_ref: DomainRef { domain, ..domain_ref }, is_down });
                }
            }
            let spec = &budget.spec;
            let limited = [
                spec.max_concurrent.map(|_| Gate::Concurrent(domain_ref)),
                spec.max_unavailable.map(|_| Gate::Unavailable(domain_ref)),
                spec.max_domains.map(|_| Gate::Domain(domain_ref)),
                spec.max_domains.map(|_| Gate::SpareDomain(domain_ref.budget)),
            ];
            for gate in limited.into_iter().flatten() {
                self.queue.wake(gate);
            }
        }
    }

    pub fn workload_changed(&mut self, workload: Workload) {
        let id = workload.id;
        let stages = (0..=workload.rollout.stages.len()).flat_map(|stage| {
            [
                Gate::Reached(id, stage),
                Gate::Approved(id, stage),
                Gate::Room(id, stage),
                Gate::RoomForPresumed(id, stage),
            ]
        });
        for gate in stages.chain([Gate::Current(id), Gate::Accounted(id), Gate::Healthy(id), Gate::Preflight(id)]) {
            self.queue.wake(gate);
        }
    }

    /// A domain that yields reads the queue itself, so it is looked at again whenever the lines may have moved.
    pub fn review_yielding_domains(&mut self) {
        for (place, budget) in self.budgets.iter_mut().enumerate() {
            budget.served.retain(|domain| budget.domains[*domain].busy > 0);
            for &domain in &budget.served {
                self.queue.wake(Gate::Domain(DomainRef { budget: place, domain }));
            }
        }
    }

    /// Exchanges a target's ticket for one in this line, or for none. A lower `rank` stands further ahead.
    pub fn line_up(&mut self, cluster: &ClusterName, ticket: &mut Option<Ticket>, line: Option<LineKey>, rank: u32) {
        if ticket.as_ref().map(|ticket| &*ticket.line) == line.as_ref() {
            return;
        }
        if let Some(old) = ticket {
            self.queue.leave(old, cluster);
        }
        *ticket = line.map(|line| self.queue.join(line, rank, cluster));
    }

    /// The next line whose gates are all open, and the cluster at its head. That must `pass`, or line up elsewhere.
    pub fn next_in_line<'a>(
        &mut self,
        workload: &impl Fn(WorkloadId) -> Workload<'a>,
    ) -> Option<(Arc<LineKey>, ClusterName)> {
        while let Some((gate, line)) = self.queue.next() {
            if !self.is_open(&gate, workload) {
                continue;
            }
            // For the lines behind this one.
            self.queue.wake(gate);
            let Some(closed) = self.first_closed(&line.gates, workload) else {
                let head = self.queue.head(&line);
                return Some((line, head));
            };
            let mut gates = vec![closed.clone()];
            if let Gate::Domain(domain_ref) = closed {
                gates.push(Gate::SpareDomain(domain_ref.budget));
            }
            self.queue.park(&line, gates);
        }
        None
    }

    /// The head of a line is about to get a permit, so the line has had its turn.
    pub fn pass(&mut self, line: &Arc<LineKey>, cluster: &ClusterName, workload: Workload) {
        self.queue.send_to_back(line);
        if !workload.record.permits.contains_key(cluster) {
            for domain_ref in self.clusters[cluster].domain_refs.iter().filter(|it| workload.covered[it.budget]) {
                self.budgets[domain_ref.budget].count_grant(domain_ref.domain);
            }
        }
    }
}
