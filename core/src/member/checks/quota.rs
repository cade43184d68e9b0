//! Will the quotas have room? A dry run cannot say: it counts one pod at a time, and counts a replacement twice.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::{
    member::{
        json::Object,
        typed::{Claim, PodObject, Quota, Resources},
    },
    outcome::{Failure, FailureReason},
    quantity::Quantity,
};

/// In thousandths, under the names that quotas use.
type Amounts = BTreeMap<String, i128>;

fn add(amounts: &mut Amounts, name: &str, amount: i128) {
    let total = amounts.entry(name.into()).or_default();
    *total = total.saturating_add(amount);
}

/// One pod, as a quota sees it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Value")]
pub struct Usage {
    pub name: String,
    amounts: Amounts,
    priority_class: Option<String>,
    has_deadline: bool,
}

impl From<Value> for Usage {
    fn from(pod: Value) -> Self {
        Self::of(&pod)
    }
}

impl Usage {
    /// Of a pod, or of a pod template.
    pub fn of(pod: &Value) -> Self {
        let (spec, mut amounts) = (PodObject(pod).spec(), Amounts::new());
        let (sidecars, inits): (Vec<_>, Vec<_>) = spec.init_containers().partition(|it| it.is_sidecar());
        for (name, amount) in spec.containers().chain(sidecars).flat_map(|it| amounts_of(it.resources())) {
            add(&mut amounts, &name, amount);
        }
        for (name, amount) in inits.into_iter().flat_map(|it| amounts_of(it.resources())) {
            let total = amounts.entry(name).or_default();
            *total = amount.max(*total);
        }
        // The pod's own figures take the place of its containers'. Its limit is its request only if they make none.
        for (name, amount) in amounts_of(spec.resources()) {
            let is_implied = name.strip_prefix("requests.").is_some_and(|it| !spec.resources().has_request(it));
            if !is_implied || !amounts.contains_key(&name) {
                amounts.insert(name, amount);
            }
        }
        for (name, Quantity(amount)) in spec.overhead() {
            add(&mut amounts, &format!("requests.{name}"), amount);
            amounts.entry(format!("limits.{name}")).and_modify(|limit| *limit = limit.saturating_add(amount));
        }
        amounts.insert("pods".into(), Quantity::ONE.0);
        Self {
            name: pod.name().into(),
            amounts,
            priority_class: spec.priority_class().map(String::from),
            has_deadline: spec.has_deadline(),
        }
    }

    /// Adds what admission gave a `pod` that was made from `template`, such as a sidecar.
    pub fn add_injected(&mut self, pod: &Self, template: &Self) {
        for (name, amount) in &pod.amounts {
            add(
                &mut self.amounts,
                name,
                amount.saturating_sub(template.amounts.get(name).copied().unwrap_or(0)).max(0),
            );
        }
    }

    /// Takes the figures from a full quota's refusal of the pod, which has them as they are after admission.
    pub fn correct(&mut self, refusal: &str) {
        let requested = refusal.split_once("requested: ").and_then(|(_, rest)| rest.split(", used: ").next());
        for (name, amount) in requested.into_iter().flat_map(|list| list.split(',')).filter_map(|it| it.split_once('='))
        {
            if let Ok(Quantity(amount)) = amount.parse() {
                self.amounts.insert(canonical(name), amount);
            }
        }
    }

    fn is_under(&self, quota: Quota) -> bool {
        let is_best_effort = !self.amounts.keys().any(|name| name.ends_with(".cpu") || name.ends_with(".memory"));
        quota.scopes().all(|scope| match scope.name {
            "Terminating" => self.has_deadline,
            "NotTerminating" => !self.has_deadline,
            "BestEffort" => is_best_effort,
            "NotBestEffort" => !is_best_effort,
            "PriorityClass" => {
                let listed = scope.values.iter().any(|it| it.as_str() == self.priority_class.as_deref());
                match scope.operator {
                    Some("In") => listed,
                    Some("NotIn") => !listed,
                    Some("DoesNotExist") => self.priority_class.is_none(),
                    _ => self.priority_class.is_some(),
                }
            }
            // Left to the API server, which refuses the pod when it is made.
            _ => false,
        })
    }
}

/// How much more a change takes.
#[derive(Debug, Default)]
pub struct Demand {
    storage: Amounts,
    steps: Vec<Exchange>,
}

/// Some pods of one kind come, in the place of these.
#[derive(Debug)]
struct Exchange {
    new: Usage,
    count: u32,
    old: Vec<Usage>,
}

impl Demand {
    /// Counts pods like `new`: some that are `added`, and one in the place of each of `old`.
    pub fn add_pods(&mut self, new: &Usage, added: u32, old: Vec<Usage>) {
        for (count, old) in [(added, Vec::new()), (old.len() as u32, old)] {
            if count > 0 {
                self.steps.push(Exchange { new: new.clone(), count, old });
            }
        }
    }

    pub fn add_storage(&mut self, claim: Claim, more: Quantity, new_claims: u32) {
        let class = claim.class().map(|class| format!("{class}.storageclass.storage.k8s.io/"));
        for prefix in class.into_iter().chain([String::new()]) {
            add(&mut self.storage, &format!("{prefix}requests.storage"), more.0);
            if new_claims > 0 {
                let count = Quantity::ONE.0 * i128::from(new_claims);
                add(&mut self.storage, &format!("{prefix}persistentvolumeclaims"), count);
            }
        }
    }

    pub fn merge(&mut self, other: Self) {
        for (name, amount) in other.storage {
            add(&mut self.storage, &name, amount);
        }
        self.steps.extend(other.steps);
    }

    pub fn is_empty(&self) -> bool {
        self.storage.is_empty() && self.steps.is_empty()
    }

    /// The most that is taken at any one time, or None if the change does not concern the resource.
    fn peak(&self, quota: Quota, name: &str) -> Option<i128> {
        let amount = |pod: &Usage| pod.amounts.get(name).copied().filter(|_| pod.is_under(quota));
        let steps = self.steps.iter().filter_map(|step| {
            let freed = step.old.iter().filter_map(amount).fold(0, i128::saturating_add);
            Some(amount(&step.new)?.saturating_mul(step.count.into()).saturating_sub(freed))
        });
        let storage = self.storage.get(name).copied().filter(|_| quota.scopes().next().is_none());
        // What one step frees may come too late for another.
        steps.chain(storage).reduce(|a, b| if a > 0 && b > 0 { a.saturating_add(b) } else { a.max(b) })
    }

    pub fn check(&self, quotas: &[Value]) -> Result<(), Failure> {
        for quota in quotas.iter().map(Quota) {
            for (name, hard) in quota.hard() {
                let Some(more) = self.peak(quota, &canonical(name)) else { continue };
                let used = quota.used(name);
                let [limit, taken] = [hard, used].map(|amount| Quantity::from_json(amount).unwrap_or_default().0);
                if taken.saturating_add(more) > limit {
                    let message = format!("the change does not fit: {used} of {hard} is in use").replace('"', "");
                    let failure = FailureReason::QuotaExceeded.because(message);
                    return Err(failure
                        .on(format_args!("ResourceQuota/{}", quota.name()))
                        .at(format!("spec.hard.{name}")));
                }
            }
        }
        Ok(())
    }
}

/// Quotas have two names for some resources.
fn canonical(name: &str) -> String {
    if ["cpu", "memory", "ephemeral-storage"].contains(&name) || name.starts_with("hugepages-") {
        format!("requests.{name}")
    } else {
        name.trim_start_matches("count/").into()
    }
}

fn amounts_of(resources: Resources) -> Amounts {
    let limits = resources.limits().map(|(name, amount)| (format!("limits.{name}"), amount.0));
    // A request defaults to the limit.
    let requests = resources.limits().chain(resources.requests());
    limits.chain(requests.map(|(name, amount)| (format!("requests.{name}"), amount.0))).collect()
}
