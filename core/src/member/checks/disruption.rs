//! Could the PodDisruptionBudgets ever let a pod go? If not, a restart is refused rather than left to wait for ever.

use serde_json::Value;

use crate::{
    id::ObjectId,
    member::{kind::Kind, typed::DisruptionBudget},
    outcome::{Failure, FailureReason},
    selector::Labels,
};

/// The pods of one StatefulSet or Deployment, or of a Job that are there while pods stop.
#[derive(Clone, Debug)]
pub struct Group {
    pub object: ObjectId,
    pub labels: Labels,
    pub live_replicas: u32,
    pub replicas: u32,
    /// Some of its Ready pods will be evicted to restart them.
    pub restarts: bool,
}

impl Group {
    pub fn stops_pods(&self) -> bool {
        Kind::of(&self.object).is_gated() && (self.restarts || self.replicas < self.live_replicas)
    }
}

/// `budgets` are as they will be once the plan's own are applied, with the status that they have now.
pub fn check(budgets: &[Value], groups: &[Group]) -> Result<(), Failure> {
    let budgets: Vec<_> = budgets.iter().map(DisruptionBudget).filter_map(|it| Some((it, it.selector()?))).collect();
    for group in groups.iter().filter(|group| group.stops_pods()) {
        let refuse = |budget: DisruptionBudget, why: String| {
            let message = format!("{why}; change that, or set rollout.ignoreDisruptionBudgets");
            Err(FailureReason::UnsafeChange.because(message).on(format_args!("PodDisruptionBudget/{}", budget.name())))
        };
        let mut covering = budgets.iter().filter(|(_, selector)| selector.matches(&group.labels));
        let Some(&(budget, ref selector)) = covering.next() else { continue };
        if let Some((other, _)) = covering.next() {
            let both = format!("it and {} both cover the pods of {}", other.name(), group.object);
            return refuse(budget, format!("{both}, so Kubernetes evicts none of them"));
        }
        let covered = || groups.iter().filter(|it| selector.matches(&it.labels));
        let counts_replicas = !budget.min_available().is_u64();
        if let Some(job) = covered().find(|it| counts_replicas && !Kind::of(&it.object).has_replicas()) {
            let why = "so Kubernetes cannot count its pods, and evicts none of them";
            return refuse(budget, format!("it also covers the pod of {}, {why}", job.object));
        }
        let ours: u32 = covered().map(|it| it.live_replicas).sum();
        let others = budget.expected_pods().saturating_sub(ours);
        // The last pod of a scale-down is still counted when it is asked to go.
        let pods = others + covered().map(|it| it.replicas).sum::<u32>() + u32::from(!group.restarts);
        if allowed(budget, pods) == 0 {
            return refuse(
                budget,
                format!("with {pods} pods all Ready it would still let no pod of {} stop", group.object),
            );
        }
    }
    Ok(())
}

fn allowed(budget: DisruptionBudget, pods: u32) -> u64 {
    let amount = |written: &Value| {
        let percent = || written.as_str()?.strip_suffix('%')?.parse::<u32>().ok();
        written.as_u64().or_else(|| Some((u64::from(percent()?) * u64::from(pods)).div_ceil(100)))
    };
    // A budget that names neither amount allows nothing.
    let above_minimum = || Some(u64::from(pods).saturating_sub(amount(budget.min_available())?));
    amount(budget.max_unavailable()).or_else(above_minimum).unwrap_or(0)
}
