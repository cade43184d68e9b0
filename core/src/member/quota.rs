//! Will the quotas have room? A dry run cannot say: it counts one pod at a time, and counts a replacement twice.

use std::collections::BTreeMap;

use serde_json::Value;

use super::json::Object;
use crate::{
    outcome::{Failure, FailureReason},
    quantity::Quantity,
};

/// How much more of each resource a change takes, in thousandths, under the names that quotas use.
#[derive(Debug, Default)]
pub struct Demand(BTreeMap<String, i128>);

impl Demand {
    /// Counts pods that come, or with a negative count pods that go.
    pub fn add_pods(&mut self, spec: &Value, count: i64) {
        let mut pod = BTreeMap::<String, i128>::new();
        let (sidecars, inits): (Vec<_>, Vec<_>) =
            spec.items("/initContainers").iter().partition(|container| container["restartPolicy"] == "Always");
        for (name, amount) in spec.items("/containers").iter().chain(sidecars).flat_map(resources) {
            let total = pod.entry(name).or_default();
            *total = total.saturating_add(amount);
        }
        for (name, amount) in inits.into_iter().flat_map(resources) {
            let total = pod.entry(name).or_default();
            *total = amount.max(*total);
        }
        pod.insert("pods".into(), Quantity::ONE.0);
        pod.into_iter().for_each(|(name, amount)| self.add(name, amount.saturating_mul(count.into())));
    }

    pub fn add_storage(&mut self, claim: &Value, more: Quantity, new: bool) {
        let class = claim.text("/spec/storageClassName").map(|class| format!("{class}.storageclass.storage.k8s.io/"));
        for prefix in class.into_iter().chain([String::new()]) {
            self.add(format!("{prefix}requests.storage"), more.0);
            if new {
                self.add(format!("{prefix}persistentvolumeclaims"), Quantity::ONE.0);
            }
        }
    }

    fn add(&mut self, name: String, amount: i128) {
        let total = self.0.entry(name).or_default();
        *total = total.saturating_add(amount);
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(name, amount)| self.add(name, amount));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Quotas with scopes are left to the API server, which refuses the pod when it is made.
    pub fn check(&self, quotas: &[Value]) -> Result<(), Failure> {
        for quota in
            quotas.iter().filter(|it| it.at("/spec/scopes").is_null() && it.at("/spec/scopeSelector").is_null())
        {
            for (name, hard) in quota.entries("/spec/hard") {
                let short = name.strip_prefix("count/").unwrap_or(name);
                let Some(more) = self.0.get(short).or_else(|| self.0.get(&format!("requests.{name}"))) else {
                    continue;
                };
                let used = &quota.at("/status/used")[name];
                let [limit, taken] = [hard, used].map(|amount| Quantity::from_json(amount).unwrap_or_default().0);
                if taken.saturating_add(*more) > limit {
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

fn resources(container: &Value) -> BTreeMap<String, i128> {
    // A request defaults to the limit.
    let sources =
        [("limits", "/resources/limits"), ("requests", "/resources/limits"), ("requests", "/resources/requests")];
    let amounts = sources.into_iter().flat_map(|(kind, pointer)| {
        container
            .entries(pointer)
            .filter_map(move |(name, it)| Some((format!("{kind}.{name}"), Quantity::from_json(it)?.0)))
    });
    amounts.collect()
}
