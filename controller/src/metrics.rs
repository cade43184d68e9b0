//! Prometheus metrics. No label holds the name of a workload or a cluster, so their number is bounded.

use ballast_core::fleet::Totals;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

type By<M> = Family<[(&'static str, &'static str); 1], M>;

#[derive(Clone)]
pub struct Metrics {
    pub leader: Gauge,
    pub agents: Gauge,
    pub grants: Counter,
    pub stalls: By<Counter>,
    pub refusals: By<Counter>,
    pub ledger_bytes: Gauge,
    pub ledger_write: Histogram,
    pub decision: Histogram,
    clusters: Gauge,
    workloads: Gauge,
    stalled: Gauge,
    permits: Gauge,
    targets: By<Gauge>,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let seconds = || Histogram::new(exponential_buckets(0.0001, 4.0, 9));
        Self {
            leader: add(registry, "leader", "Whether this replica leads", Gauge::default()),
            agents: add(registry, "agents_connected", "Agents with an open stream", Gauge::default()),
            grants: add(registry, "permits_granted", "Permits granted", Counter::default()),
            stalls: add(registry, "stalls", "Rollouts that stalled, by reason", By::default()),
            refusals: add(registry, "agent_refusals", "Joins and streams refused, by call", By::default()),
            ledger_bytes: add(registry, "ledger_bytes", "Size of the stored ledger", Gauge::default()),
            ledger_write: add(registry, "ledger_write_seconds", "Time to store the ledger", seconds()),
            decision: add(registry, "decision_seconds", "Time to act on a batch of events", seconds()),
            clusters: add(registry, "clusters", "FleetClusters", Gauge::default()),
            workloads: add(registry, "workloads", "FleetWorkloads", Gauge::default()),
            stalled: add(registry, "workloads_stalled", "FleetWorkloads that are Stalled", Gauge::default()),
            permits: add(registry, "permits", "Permits held", Gauge::default()),
            targets: add(registry, "targets", "Pairs of a workload and a cluster, by state", By::default()),
        }
    }

    pub fn show(&self, totals: Totals) {
        let set = |gauge: &Gauge, count: usize| gauge.set(count.try_into().unwrap_or(i64::MAX));
        set(&self.clusters, totals.clusters);
        set(&self.workloads, totals.workloads);
        set(&self.stalled, totals.stalled);
        set(&self.permits, totals.permits);
        let all = totals.targets;
        let states = [
            ("Ready", all.ready),
            ("Rolling", all.rolling),
            ("Waiting", all.waiting),
            ("Failed", all.failed),
            ("Unreachable", all.unreachable),
        ];
        for (state, count) in states {
            set(&self.targets.get_or_create(&[("state", state)]), count);
        }
    }
}
