//! What the controller takes to carry a [`Crowd`].

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    crowd::{Crowd, GROUPS, workloads},
    figures::{resident_mib, row, seconds},
    support::{Workload, objects::object, workload::stateful_set},
};

fn with_writes((took, writes): (Duration, usize)) -> String {
    format!("{}; {writes} hub writes", seconds(took))
}

pub async fn fleet() -> Result<()> {
    let crowd = Crowd::start(1000).await?;
    let rolled = crowd.roll_out(&workloads(10, "1", "100%")).await?;
    row("1,000 clusters × 10 workloads, all at once, to Ready", with_writes(rolled), "2.7 s; 100");
    row("Controller memory, at most", crowd.most_memory(), "90 MiB");
    Ok(())
}

pub async fn restart() -> Result<()> {
    let mut crowd = Crowd::start(1000).await?;
    let in_group = |(workload, number): (Workload, usize)| {
        workload.spec("/clusters", json!({"matchLabels": {"group": (number % GROUPS).to_string()}}))
    };
    let rolled =
        crowd.roll_out(&Vec::from_iter(workloads(1000, "1", "100%").into_iter().zip(0..).map(in_group))).await?;
    row("1,000 workloads, each on 100 of 1,000 clusters, to Ready", with_writes(rolled), "");
    change_leaders(&mut crowd, "10 s", "512 MiB").await
}

pub async fn large() -> Result<()> {
    let mut crowd = Crowd::start(10_000).await?;
    row(
        "10,000 clusters × 10 workloads, all at once",
        with_writes(crowd.roll_out(&workloads(10, "1", "100%")).await?),
        "",
    );
    row("An update, 10% at a time", with_writes(crowd.roll_out(&workloads(10, "2", "10%")).await?), "finishes");
    change_leaders(&mut crowd, "30 s", "1,024 MiB").await
}

async fn change_leaders(crowd: &mut Crowd, time: &str, memory: &str) -> Result<()> {
    let both = |led, informed| format!("{}; {}", seconds(led), seconds(informed));
    let (led, informed) = crowd.restart(100_000).await?;
    row("From a restart to leading; to full state", both(led, informed), time);
    let (led, informed, standby) = crowd.hand_over(100_000).await?;
    row("From a clean stop to a standby's leading; to full state", both(led, informed), &format!("2 s; {time}"));
    row("Controller memory, at most; a standby's", format!("{}; {standby:.0} MiB", crowd.most_memory()), memory);
    row("The ledger, at most", crowd.largest_ledger(), "well under 1 MiB");
    Ok(())
}

/// The clusters and the workloads of a fleet, for some size.
type Shape = fn(usize) -> (usize, Vec<Workload>);

const SHAPES: [(&str, usize, Shape); 5] = [
    ("Clusters, with 10 workloads", 200, |size| (size, workloads(10, "1", "100%"))),
    ("Workloads, in 200 clusters", 10, |size| (200, workloads(size, "1", "100%"))),
    ("Sets in a workload, in 200 clusters", 20, |size| {
        (200, each(|it| (0..size).fold(it.clone(), |it, set| it.with(stateful_set(&format!("set-{set}"))))))
    }),
    ("Overrides, each for one of 200 clusters", 20, |size| {
        (200, each(|it| it.clone().spec("/overrides", overrides(size))))
    }),
    ("KiB of manifests, in 200 clusters", 50, |size| {
        let bulk = object("ConfigMap", "bulk", json!({"data": {"text": "x".repeat(size << 10)}}));
        (200, each(|it| it.clone().with(bulk.clone())))
    }),
];

fn each(edit: impl Fn(&Workload) -> Workload) -> Vec<Workload> {
    workloads(1, "1", "100%").iter().map(edit).collect()
}

/// One for each of the first clusters, so that no two of them share a manifest.
pub fn overrides(count: usize) -> Value {
    let patch = json!({"kind": "StatefulSet", "metadata": {"name": "db-0", "labels": {"site": "<<cluster.name>>"}}});
    let clusters = |number| json!({"matchLabels": {"ballast.dev/cluster": format!("cluster-{number}")}});
    (0..count).map(|number| json!({"clusters": clusters(number), "patches": [patch]})).collect()
}

pub async fn growth() -> Result<()> {
    for (what, size, shape) in SHAPES {
        let mut results = Vec::new();
        for (clusters, workloads) in [size, 10 * size].map(shape) {
            let crowd = Crowd::start(clusters).await?;
            let (took, _) = crowd.roll_out(&workloads).await?;
            results.push(format!("{}, {:.0} MiB", seconds(took), resident_mib(crowd.leader())?));
        }
        row(&format!("{what}: {size}; {}", 10 * size), results.join("; "), "10 × at most");
    }
    Ok(())
}
