//! Labels come from fixed lists, never from users' names.

use ballast_core::{link::Report, outcome::Outcome};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

type Labels<const N: usize> = [(&'static str, &'static str); N];

#[derive(Default)]
pub struct Metrics {
    pub connected: Gauge,
    pub pods_stopped: Counter,
    pub steps: Family<Labels<1>, Counter>,
    pub failures: Family<Labels<1>, Counter>,
    targets: Family<Labels<2>, Gauge>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register("connected", "Whether the stream to the hub is up", metrics.connected.clone());
        registry.register("pods_stopped", "Pods evicted, deleted or scaled away", metrics.pods_stopped.clone());
        registry.register("steps", "Steps finished", metrics.steps.clone());
        registry.register("failures", "Changes that failed after a write", metrics.failures.clone());
        registry.register("targets", "Workloads in this cluster", metrics.targets.clone());
        metrics
    }

    pub fn count_target(&self, report: &Report, change: i64) {
        let (state, reason) = match &report.outcome {
            Outcome::Done => ("Done", ""),
            Outcome::Waiting(wait) => ("Waiting", wait.reason.as_str()),
            Outcome::Failed(failure, _) => ("Failed", failure.reason.as_str()),
        };
        self.targets.get_or_create(&[("state", state), ("reason", reason)]).inc_by(change);
    }
}
