//! Why a target stands as it does, in words that say what would move it.

use std::collections::HashMap;

use super::{
    Obstacle, WorkloadId,
    scheduler::{DomainRef, Gate, Life, Situation, Survey, Why, Workload},
};
use crate::{
    id::{ClusterName, WorkloadKey},
    link::{Availability, Hold},
    outcome::{Aftermath, Cause, Outcome, Wait, WaitReason},
    spec::TargetState,
    words::{counted, listing},
};

/// How many of those that take up room are looked at for a way out.
const MOST_CONSIDERED: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    pub state: TargetState,
    /// A failure's or a wait's reason, `Ready` or `Unreachable`.
    pub reason: &'static str,
    pub object: String,
    pub field: String,
    pub message: String,
}

/// Explains each gate once, however many targets wait at it.
pub(super) struct Explainer<'a> {
    fleet: Survey<'a>,
    gates: HashMap<Gate, Wait>,
}

impl<'a> Explainer<'a> {
    pub fn new(fleet: Survey<'a>) -> Self {
        Self { fleet, gates: HashMap::new() }
    }

    pub fn standing(&mut self, id: WorkloadId, name: &ClusterName) -> Standing {
        fn words<R>(cause: &Cause<R>) -> [String; 3] {
            [cause.object.clone(), cause.field.clone(), cause.message.clone()]
        }
        let plain = |message: &str| [String::new(), String::new(), message.to_owned()];
        let it = self.fleet.situation(id, name);
        let (state, why) = it.state();
        let mut reason = why.reason();
        let [object, field, message] = match why {
            Why::Ready => plain(""),
            Why::Unreachable if !it.cluster.input.joined => plain("no agent has joined as this cluster"),
            Why::Unreachable if it.is_busy() => {
                plain("its agent is not connected, and may be changing it; `ballast release` frees its permit")
            }
            Why::Unreachable => plain("its agent is not connected"),
            Why::Failure(failure) => {
                let [object, field, message] = words(failure);
                let left = match it.target.outcome() {
                    Some(Outcome::Failed(_, Aftermath::RolledBack)) => " (the last good revision is back, and Ready)",
                    Some(Outcome::Failed(_, Aftermath::Degraded)) => " (left as it failed)",
                    Some(
                        Outcome::Failed(_, Aftermath::Untouched | Aftermath::Ignored)
                        | Outcome::Done
                        | Outcome::Waiting(_),
                    )
                    | None => "",
                };
                [object, field, message + left]
            }
            Why::Wait(wait) => {
                let [object, field, message] = words(wait);
                match self.fleet.cycle_from(id, name) {
                    Some(cycle) => [
                        object,
                        "spec.requires".into(),
                        format!("these wait for each other, so none can start: {}", cycle.join(" -> ")),
                    ],
                    None => [object, field, message],
                }
            }
            Why::Plain(reason) => plain(reason.meaning()),
            Why::Risks => {
                let risks = it.target.risks.as_ref().map_or("", |risks| &risks.words);
                plain(&format!("{risks}; `ballast approve` allows it"))
            }
            Why::Diverged => plain(&explain_divergence(it)),
            Why::JournalLost => plain(
                "its agent lost its journal in mid-change, and has no revision to roll back to; \
                 `ballast retry` goes on with this one, and a new revision or `ballast rollback` replaces it",
            ),
            Why::Queued => {
                let wait = self.queued(it);
                reason = wait.reason.as_str();
                words(&wait)
            }
        };
        Standing { state, reason, object, field, message }
    }

    fn queued(&mut self, it: Situation) -> Wait {
        let needs = self.fleet.gates().needs(it);
        let gate = self.fleet.first_closed(&needs.shared).or(self.fleet.first_closed(&needs.local));
        let gate = gate.cloned().unwrap_or(Gate::Open);
        self.gates.entry(gate).or_insert_with_key(|gate| self.fleet.explain(gate)).clone()
    }
}

fn explain_divergence(it: Situation) -> String {
    let runs = match it.target.deployed() {
        Some(deployed) if deployed.uid == it.workload.record.uid => format!("a revision {}", deployed.revision),
        Some(deployed) => format!("revision {} of another FleetWorkload of this name,", deployed.revision),
        None => "a revision".into(),
    };
    format!(
        "it has {runs} that this hub did not make, as after a restore from a backup; \
         apply the spec that it runs, or replace that with `ballast overrule`"
    )
}

impl<'a> Survey<'a> {
    /// The workloads that a target waits for, one after the other, if they lead back to one of themselves. A cycle in
    /// `requires` does no harm until all of it has a change to make.
    fn cycle_from(self, id: WorkloadId, cluster: &ClusterName) -> Option<Vec<&'a str>> {
        let mut workload = self.workload(id);
        let mut path = Vec::new();
        while !path.contains(&&*workload.key.name) {
            path.push(&workload.state.key.name);
            let Outcome::Waiting(wait) = workload.targets.get(cluster)?.outcome()? else { return None };
            let required =
                wait.object.strip_prefix("FleetWorkload/").filter(|_| wait.reason == WaitReason::DependencyMissing)?;
            workload = self.find(&WorkloadKey::new(&workload.key.namespace, required))?;
        }
        path.push(&workload.state.key.name);
        Some(path)
    }

    /// A way out, if one of these takes up room and cannot give it back until its stage opens.
    fn suggest_expedite(self, occupants: impl Iterator<Item = (Workload<'a>, &'a ClusterName)>) -> String {
        let is_stuck = |(workload, name): &(Workload, &ClusterName)| {
            let it = self.situation(workload.id, name);
            let waits = matches!(it.target.outcome(), Some(Outcome::Waiting(wait)) if matches!(wait.reason, WaitReason::PeerUnready | WaitReason::Overdue));
            // With a permit and a wish for another, it has no change under way that could mend it.
            let is_parked = it.target.asks && it.target.report.as_ref().is_some_and(|it| it.hold == Some(Hold::Parked));
            let broken = it.permit().is_none() && it.target.availability() == Some(Availability::Unavailable);
            it.target.selected && workload.life == Life::Live && !it.is_admitted() && (waits || is_parked || broken)
        };
        let Some((workload, name)) = occupants.take(MOST_CONSIDERED).find(is_stuck) else { return String::new() };
        let command = format!("ballast expedite {} -n {} --cluster {name}", workload.key.name, workload.key.namespace);
        format!("; if the newest revision mends {name}, `{command}` lets it go out of turn")
    }

    fn explain(self, gate: &Gate) -> Wait {
        let budget = |place: usize, reason: WaitReason, field: &str, message: String| {
            let name = &self.gates().budget(place).name;
            reason.because(format!("the budget {name} {message}")).on(format!("FleetBudget/{name}")).at(field)
        };
        match gate {
            Gate::Open => WaitReason::Permit.because("it is next"),
            Gate::Hub if self.gates().warm_up_ends().is_some() => {
                WaitReason::Permit.because("a new leader is hearing from the agents")
            }
            Gate::Hub if self.gates().is_blind() => WaitReason::Permit.because("the controller cannot watch the hub"),
            Gate::Hub => WaitReason::Permit.because("the ledger is full of permits and failures"),
            Gate::Current(id) => match self.workload(*id).history.obstacle() {
                Some(Obstacle::Waiting(wait)) => wait.clone(),
                Some(Obstacle::Refused(_)) | None => WaitReason::Preflight.because("the spec has no revision yet"),
            },
            Gate::Accounted(id) => {
                let workload = self.workload(*id);
                let names = workload.targets.iter().filter(|(_, it)| it.contribution.unaccounted).map(|(name, _)| name);
                let names = listing(names, workload.totals.unaccounted);
                WaitReason::Permit.because(format!("nothing starts until what runs in {names} is accounted for"))
            }
            Gate::Healthy(id) => self.workload(*id).explain_halt(),
            Gate::Preflight(_) => WaitReason::Preflight.because("other clusters are still inspecting the revision"),
            Gate::Reached(id, _) => self.workload(*id).explain_frontier(),
            Gate::Approved(id, stage) => self.workload(*id).explain_approval(*stage),
            Gate::Room(id, stage) | Gate::RoomForPresumed(id, stage) => {
                let workload = self.workload(*id);
                let busy = workload.state.down.iter().filter(|name| workload.targets[*name].contribution.busy);
                let holders = listing(busy.clone(), workload.totals.busy)
                    + &self.suggest_expedite(busy.map(|name| (workload, name)));
                let most = counted(workload.concurrency(*stage), "cluster");
                let message = format!("at most {most} may change at once; held by {holders}");
                WaitReason::Permit.because(message).at("spec.rollout.maxConcurrentClusters")
            }
            Gate::Readable(place) => {
                let problem = self.gates().budget(*place).problem.as_ref().map(ToString::to_string).unwrap_or_default();
                budget(*place, WaitReason::Permit, "", format!("cannot be read: {problem}"))
            }
            Gate::Window(place) => {
                let until =
                    self.gates().budget(*place).next_change.map(|at| format!(" until {at}")).unwrap_or_default();
                budget(*place, WaitReason::Window, "spec.windows", format!("has no open window{until}"))
            }
            Gate::Concurrent(domain_ref) | Gate::Unavailable(domain_ref) => {
                let domain = &self.gates().budget(domain_ref.budget).domains[domain_ref.domain];
                let busy = matches!(gate, Gate::Concurrent(_));
                let (field, total, state) = match busy {
                    true => ("spec.maxConcurrent", domain.busy, "held by"),
                    false => ("spec.maxUnavailable", domain.down, "changing, degraded or unreachable:"),
                };
                let place = if domain.name.is_empty() { String::new() } else { format!(" in {}", domain.name) };
                let holders = self.occupants(*domain_ref, busy).map(|(it, name)| format!("{} in {name}", it.key));
                let holders = listing(holders, total) + &self.suggest_expedite(self.occupants(*domain_ref, busy));
                budget(domain_ref.budget, WaitReason::Permit, field, format!("has no room{place}; {state} {holders}"))
            }
            Gate::Domain(domain_ref) if self.gates().must_yield(*domain_ref) => {
                let name = &self.gates().budget(domain_ref.budget).domains[domain_ref.domain].name;
                let message = format!("gives another domain its turn, once the changes in {name} have ended");
                budget(domain_ref.budget, WaitReason::Permit, "spec.maxDomains", message)
            }
            Gate::Domain(DomainRef { budget: place, .. }) | Gate::SpareDomain(place) => {
                let active = self.gates().budget(*place).domains.iter().zip(0..).filter(|(domain, _)| domain.busy > 0);
                let holders = active.filter_map(|(it, domain)| {
                    let (workload, name) = self.occupants(DomainRef { budget: *place, domain }, true).next()?;
                    Some(format!("{} ({} in {name})", it.name, workload.key))
                });
                let message = format!(
                    "allows no further domain; held by {}",
                    listing(holders, self.gates().budget(*place).active)
                );
                budget(*place, WaitReason::Permit, "spec.maxDomains", message)
            }
            Gate::BudgetForPresumed { domain_ref, .. } => {
                budget(domain_ref.budget, WaitReason::Permit, "", "has no room while other targets hold permits".into())
            }
            Gate::Capacity(name) => {
                let working = counted(self.gates().working(name), "workload");
                WaitReason::Permit.because(format!("its agent is changing {working}, which is as many as it may"))
            }
        }
    }

    /// The targets of a domain that hold permits, or else all that count against `maxUnavailable`.
    pub(super) fn occupants(
        self,
        domain_ref: DomainRef,
        busy: bool,
    ) -> impl Iterator<Item = (Workload<'a>, &'a ClusterName)> {
        let budget = self.gates().budget(domain_ref.budget);
        let only = budget.is_per_cluster().then(|| budget.domains[domain_ref.domain].name.as_str());
        let covered = self.workloads().filter(move |workload| workload.covered.get(domain_ref.budget) == Some(&true));
        covered.flat_map(move |workload| {
            let all = only.is_none().then(|| workload.state.down.iter()).into_iter().flatten();
            all.chain(only.and_then(|name| workload.state.down.get(name)))
                .filter(move |name| {
                    (!busy || workload.targets[*name].contribution.busy)
                        && self.gates().domain_refs(name).contains(&domain_ref)
                })
                .map(move |name| (workload, name))
        })
    }
}

impl Workload<'_> {
    pub(super) fn explain_halt(self) -> Wait {
        let failed = counted(self.failures() + self.totals.rolling_back, "cluster");
        let message = format!(
            "{failed} refused or failed revision {}; at most {} may",
            self.revision(),
            self.tolerated_failures()
        );
        WaitReason::Halted.because(message).at("spec.rollout.maxFailedClusters")
    }

    fn explain_approval(self, stage: usize) -> Wait {
        let (name, revision) = (self.rollout.stage_name(stage), self.revision());
        WaitReason::Approval.because(format!("stage {name} needs `ballast approve` for revision {revision}"))
    }

    /// Why the first stage that is not complete is not.
    pub(super) fn explain_frontier(self) -> Wait {
        let (name, totals) = (self.rollout.stage_name(self.frontier), self.totals_of(self.frontier));
        match self.soak_ends() {
            Some(end) => WaitReason::Soak.because(format!("stage {name} soaks until {end:.0}")),
            None if totals.selected == 0 => WaitReason::Stage.because(format!("stage {name} selects no cluster")),
            None if !self.is_approved(self.frontier) => self.explain_approval(self.frontier),
            None if totals.passing + totals.lagging == 0 => {
                WaitReason::Stage.because(format!("every cluster of stage {name} is paused or excused"))
            }
            None => WaitReason::Stage.because(format!("stage {name} is not complete")),
        }
    }
}
