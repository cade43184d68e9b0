//! A FleetBudget, with the running totals of each of its domains.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use serde_json::Value;

use crate::{
    outcome::Failure,
    selector::Labels,
    spec::{BudgetSpec, CLUSTER_LABEL, Limit, Schedule, Spec},
};

/// One domain of one budget, by their places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DomainRef {
    pub budget: usize,
    pub domain: usize,
}

#[derive(Default)]
pub struct Domain {
    pub name: String,
    pub targets: usize,
    pub busy: usize,
    pub presumed: usize,
    pub working: usize,
    pub down: usize,
    /// How many permits it has been granted since it was last idle.
    granted: usize,
}

impl Domain {
    pub fn allows(&self, limit: Option<Limit>) -> usize {
        limit.map_or(usize::MAX, |limit| limit.at_least_one_of(self.targets))
    }
}

#[derive(Default)]
pub struct Budget {
    pub name: String,
    pub spec: BudgetSpec,
    /// Why it cannot be read. It then blocks all that it may cover.
    pub problem: Option<Failure>,
    schedules: Vec<Schedule>,
    pub open: bool,
    pub next_change: Option<Timestamp>,
    pub domains: Vec<Domain>,
    places: HashMap<String, usize>,
    /// How many domains are being changed.
    pub active: usize,
    /// Those of them that have had their round: as many permits as they have targets.
    pub served: BTreeSet<usize>,
    /// The domains that have a target which is only presumed busy.
    pub presuming: BTreeSet<usize>,
}

impl Budget {
    pub fn new(name: String, written: Result<Value, Failure>, now: Timestamp) -> Self {
        let read = written.clone().and_then(|it| BudgetSpec::parse(&it)).and_then(|it| Ok((it.schedules()?, it)));
        let (problem, (schedules, spec)) = match read {
            Ok(read) => (None, read),
            Err(problem) => (Some(problem), (Vec::new(), written.ok().and_then(scope).unwrap_or_default())),
        };
        let mut budget = Self { name, spec, problem, schedules, ..Self::default() };
        budget.read_clock(now);
        budget
    }

    pub fn read_clock(&mut self, now: Timestamp) {
        let windows: Vec<_> = self.schedules.iter().map(|schedule| schedule.at(now)).collect();
        self.open = windows.is_empty() || windows.iter().any(|(open, _)| *open);
        self.next_change = windows.iter().filter_map(|(_, next)| *next).min();
    }

    pub fn covers(&self, namespace: &str, labels: &Labels) -> bool {
        let namespaces = &self.spec.namespaces;
        (namespaces.is_empty() || namespaces.iter().any(|it| it == namespace)) && self.spec.workloads.matches(labels)
    }

    pub fn is_per_cluster(&self) -> bool {
        self.spec.per.as_deref() == Some(CLUSTER_LABEL)
    }

    pub fn has_spare_domain(&self) -> bool {
        self.spec.max_domains.is_none_or(|most| self.active < most as usize)
    }

    /// Whether a target that is only presumed busy may start, going by those that are busy for certain.
    pub fn has_room_for_presumed(&self, place: usize, is_down: bool) -> bool {
        let (spec, domain) = (&self.spec, &self.domains[place]);
        let others = self.domains.iter().zip(0..).filter(|(other, at)| *at != place && other.busy > other.presumed);
        domain.busy - domain.presumed < domain.allows(spec.max_concurrent)
            && (is_down || domain.down - domain.presumed < domain.allows(spec.max_unavailable))
            && spec.max_domains.is_none_or(|most| others.count() < most as usize)
    }

    pub fn count_grant(&mut self, place: usize) {
        let domain = &mut self.domains[place];
        domain.granted = if domain.busy == 0 { 1 } else { domain.granted + 1 };
        // A domain of one target is idle between any two permits.
        if self.spec.max_domains.is_some() && domain.targets > 1 && domain.granted >= domain.targets {
            self.served.insert(place);
        }
    }

    fn domain_of(&mut self, cluster: &Labels) -> Option<usize> {
        if !self.spec.clusters.matches(cluster) {
            return None;
        }
        let name = self.spec.per.as_ref().and_then(|key| cluster.get(key)).cloned().unwrap_or_default();
        Some(*self.places.entry(name).or_insert_with_key(|name| {
            self.domains.push(Domain { name: name.clone(), ..Domain::default() });
            self.domains.len() - 1
        }))
    }
}

/// What an unreadable budget covers, if that much of it can be read.
fn scope(mut written: Value) -> Option<BudgetSpec> {
    written.as_object_mut()?.retain(|field, _| ["workloads", "namespaces", "clusters"].contains(&field.as_str()));
    BudgetSpec::parse(&written).ok()
}

pub fn domain_refs(budgets: &mut [Budget], cluster: &Labels) -> Vec<DomainRef> {
    budgets
        .iter_mut()
        .zip(0..)
        .filter_map(|(it, budget)| Some(DomainRef { budget, domain: it.domain_of(cluster)? }))
        .collect()
}
