//! Each command that works with the hub, and the dashboard, on a small fleet and on a large one.

use std::{
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use ballast_cli::sandbox::program;
use ballast_lab::eventually;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::{
    crowd::{Crowd, NAMESPACE, workloads},
    figures::{median, row},
    hub::overrides,
    support::{Workload, objects::object, workload::stateful_set},
};

const ROUNDS: usize = 5;

/// With `FILE` for an edit of `db-0`, and `CHART` for its manifests. Those that change something come last.
const COMMANDS: [&str; 20] = [
    "crds",
    "completion bash",
    "wrap db --clusters group=0 -f CHART",
    "status",
    "status db-0",
    "status db-0 -o json",
    "clusters",
    "history db-0",
    "plan -f FILE",
    "join newcomer",
    "pause db-1",
    "resume db-1",
    "approve db-1 --stage canary",
    "expedite db-1",
    "retry refused",
    "release db-2 --cluster cluster-1",
    "restart db-3 --cluster cluster-1",
    "recreate db-4 --cluster cluster-1",
    "apply -f FILE --force-conflicts",
    "rollback db-0 --to 1",
];
const PAGES: [(&str, &str); 2] = [("the fleet", ""), ("a workload", "?namespace=bench&name=db-0")];

pub async fn all() -> Result<()> {
    let (small, large) = (time_all(3, 5).await?, time_all(2500, 24).await?);
    let names = COMMANDS.map(|it| format!("`ballast {it}`")).into_iter();
    let names = names.chain(PAGES.map(|(page, _)| format!("The dashboard's page of {page}")));
    for (name, (small, large)) in names.zip(small.into_iter().zip(large)) {
        row(&name, format!("{} ms; {} ms", small.as_millis(), large.as_millis()), "");
    }
    let began = Instant::now();
    let demo = Command::new(program("ballast")?).args(["demo", "--exit"]).output().await?;
    ensure!(demo.status.success(), "demo: {}", String::from_utf8_lossy(&demo.stderr));
    row("`ballast demo --exit`", format!("{} s", began.elapsed().as_secs()), "");
    Ok(())
}

async fn time_all(clusters: usize, count: usize) -> Result<Vec<Duration>> {
    let crowd = Crowd::start(clusters).await?;
    crowd.hub.apply(&object("FleetBudget", "groups", json!({"spec": {"per": "group", "maxConcurrent": 500}}))).await;
    let stages = json!([{"name": "canary", "clusters": {"matchLabels": {"group": "0"}}}]);
    let mut fleet =
        Vec::from_iter(workloads(count, "1", "50%").into_iter().map(|it| it.spec("/rollout/stages", stages.clone())));
    fleet[0] = fleet[0].clone().spec("/overrides", overrides(clusters.min(100)));
    crowd.roll_out(&fleet).await?;
    // No cluster has this label, so each fails and there is something to retry.
    let labels = json!({"site": "<<cluster.labels.absent>>"});
    let patch = json!({"kind": "StatefulSet", "metadata": {"name": "refused", "labels": labels}});
    let unrenderable = json!([{"clusters": {}, "patches": [patch]}]);
    let refused = Workload::of("refused", [stateful_set("refused")]).spec("/overrides", unrenderable);
    crowd.hub.apply(&refused.resource(&json!({}))).await;
    let failed = || async {
        Ok((crowd.hub.get("FleetWorkload", "refused").await["status"]["clusters"]["failed"] == clusters).then_some(()))
    };
    eventually("the refusal", failed).await?;

    let path = |name| crowd.fleet.hub().kubeconfig().with_file_name(name).display().to_string();
    let edited: Workload = fleet[0].clone().image("2");
    std::fs::write(path("FILE"), edited.resource(&json!({})).to_string())?;
    std::fs::write(path("CHART"), edited.spec["manifests"][0].to_string())?;

    let mut pages = time_pages(&crowd).await?;
    let mut times = Vec::new();
    for command in COMMANDS {
        let words =
            command.split(' ').map(|word| if ["FILE", "CHART"].contains(&word) { path(word) } else { word.into() });
        let words: Vec<_> = words.collect();
        let reads_only = times.len() < COMMANDS.iter().position(|it| it.starts_with("join")).unwrap_or(0);
        let mut samples = Vec::new();
        for _ in 0..if reads_only { ROUNDS } else { 1 } {
            let began = Instant::now();
            let output = crowd.fleet.ballast()?.args(["-n", NAMESPACE]).args(&words).output().await?;
            samples.push(began.elapsed());
            ensure!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        }
        times.push(median(&samples));
    }
    times.append(&mut pages);
    Ok(times)
}

async fn time_pages(crowd: &Crowd) -> Result<Vec<Duration>> {
    let mut ui = crowd.fleet.ballast()?.arg("ui").stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let mut lines = BufReader::new(ui.stdout.take().context("it has no output")?).lines();
    let url = lines.next_line().await?.context("`ballast ui` printed no address")?;
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let mut times = Vec::new();
    for (_, query) in PAGES {
        let mut samples = Vec::new();
        for _ in 0..ROUNDS {
            let began = Instant::now();
            let page = client.get(format!("{url}{query}")).send().await?.error_for_status()?.text().await?;
            samples.push(began.elapsed());
            ensure!(page.contains("db-0"), "the page does not show the workload");
        }
        times.push(median(&samples));
    }
    Ok(times)
}
