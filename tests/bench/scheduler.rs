//! The hub's decisions alone, with no I/O: 100 workloads wait to change in each of 1,000 clusters, under 50 budgets.

use std::{
    collections::{HashMap, VecDeque},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use ballast_core::{
    fleet::{ClusterInput, Effect, Fleet, Snapshot, WorkloadInput},
    id::{ClusterName, WorkloadKey},
    link::Report,
    outcome::Outcome,
    spec::{CLUSTER_LABEL, WorkloadSpec},
};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    figures::row,
    support::{Workload, puppet::answer},
};

const CLUSTERS: usize = 1000;
const WORKLOADS: usize = 100;
const BUDGETS: usize = 50;
const EVENTS: usize = 10_000;

/// Every tenth covers all workloads, and each of the others a team's.
fn budget(number: usize) -> Value {
    let team = json!({"matchLabels": {"team": (number % 10).to_string()}});
    let mut budget = match number / 10 {
        0 => json!({"maxConcurrent": 200}),
        1 => json!({"per": "region", "maxConcurrent": 12}),
        2 => json!({"per": "region", "maxUnavailable": "5%", "maxDomains": 15}),
        3 => json!({"per": CLUSTER_LABEL, "maxConcurrent": 2}),
        _ => json!({"maxUnavailable": 300, "windows": [{"cron": "0 * * * *", "duration": "2h"}]}),
    };
    if !number.is_multiple_of(10) {
        budget["workloads"] = team;
    }
    budget
}

struct Scene {
    fleet: Fleet,
    reports: HashMap<(ClusterName, WorkloadKey), Report>,
    /// Changes under way, as the reports that will end them.
    running: VecDeque<(ClusterName, Report)>,
}

impl Scene {
    /// Does what the controller and the agents would, until only the changes under way are left.
    fn carry_out(&mut self, mut effects: Vec<Effect>) {
        while !effects.is_empty() || self.fleet.ledger_is_due() {
            if self.fleet.ledger_is_due() {
                self.fleet.take_ledger();
                self.fleet.ledger_stored();
            }
            for effect in effects {
                match effect {
                    Effect::StoreRevision { workload, uid, snapshot, .. } => {
                        self.fleet.add_revision(&workload, &uid, Snapshot::clone(&snapshot));
                    }
                    Effect::Assign(cluster, assignment) => {
                        let place = (cluster.clone(), assignment.workload.clone());
                        let report = answer(&assignment, self.reports.get(&place));
                        match self.reports.insert(place, report.clone()) {
                            Some(last) if last == report => {}
                            _ if report.outcome == Outcome::Done => self.running.push_back((cluster, report)),
                            _ => self.fleet.report(&cluster, report),
                        }
                    }
                    _ => {}
                }
            }
            effects = self.fleet.decide(Timestamp::now());
        }
    }
}

pub fn decisions() -> Result<()> {
    let mut fleet = Fleet::new(None, Timestamp::now());
    for number in 0..CLUSTERS {
        let (name, labels) = (format!("cluster-{number}").into(), [("region".into(), (number % 20).to_string())]);
        fleet.set_cluster(&name, ClusterInput { labels: labels.into(), paused: false, joined: true });
        fleet.connect(&name, 10, String::new());
        fleet.synced(&name);
    }
    fleet.set_budgets((0..BUDGETS).map(|number| (number.to_string(), Ok(budget(number)))));
    let spec = Workload::db().spec("/clusters", json!({})).spec("/rollout/maxConcurrentClusters", "1%").spec;
    for number in 0..WORKLOADS {
        let key = WorkloadKey::new("bench", &format!("db-{number}"));
        fleet.set_workload(WorkloadInput {
            uid: key.to_string().into(),
            generation: 1,
            labels: [("team".into(), (number % 10).to_string())].into(),
            deleted: None,
            spec: WorkloadSpec::read(&key, &spec),
            status: Default::default(),
            key,
        });
    }
    let effects = fleet.decide(Timestamp::now());
    let mut scene = Scene { fleet, reports: HashMap::new(), running: VecDeque::new() };
    scene.carry_out(effects);

    let mut samples = Vec::new();
    for _ in 0..EVENTS {
        let (cluster, report) = scene.running.pop_front().context("nothing is being changed")?;
        let began = Instant::now();
        scene.fleet.report(&cluster, report);
        let effects = scene.fleet.decide(Timestamp::now());
        samples.push(began.elapsed());
        scene.carry_out(effects);
    }
    samples.sort();
    let millis = |time: Duration| format!("{:.3} ms", time.as_secs_f64() * 1e3);
    let totals = scene.fleet.totals();
    row("Targets, and permits held", format!("{} and {}", totals.targets.selected, totals.permits), "");
    row("A decision after a change has ended, median", millis(samples[EVENTS / 2]), "1 ms");
    row("The same, 99th percentile", millis(samples[EVENTS * 99 / 100]), "1 ms");
    Ok(())
}
