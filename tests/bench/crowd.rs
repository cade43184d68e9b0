//! A real hub and a real controller, with simulated agents in this process. Each has its own TLS connection.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use ballast_cli::sandbox::Sandbox;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::{sync::Semaphore, task::JoinSet, time::sleep};

use crate::{
    figures::{row, spread},
    support::{Object, Objects, Workload, puppet::Puppet, workload::stateful_set},
};

const NAMESPACE: &str = "bench";
const GROUPS: usize = 10;
const AT_ONCE: usize = 32;
const PATIENCE: Duration = Duration::from_mins(10);
const READY: &str = r#"ballast_targets{state="Ready"}"#;

/// One process stands in for thousands of machines. Were all to dial at once, it would miss its own deadlines.
static DIALLING: Semaphore = Semaphore::const_new(256);

struct Crowd {
    _agents: JoinSet<()>,
    hub: Objects,
    fleet: Sandbox,
    /// The most that the controller has been seen to hold.
    memory: AtomicU64,
}

fn workloads(count: usize, tag: &str, at_once: &str) -> Vec<Workload> {
    let workload = |name: String| Workload::of(&name, [stateful_set(&name)]).image(tag);
    (0..count).map(|number| workload(format!("db-{number}")).spec("/rollout/maxConcurrentClusters", at_once)).collect()
}

/// Obeys for ever, and dials again with an agent's pauses whenever the stream ends.
async fn live(puppet: Puppet) {
    const FIRST_PAUSE: Duration = Duration::from_millis(50);
    let (mut reports, mut pause) = (Vec::new(), FIRST_PAUSE);
    loop {
        let dial = async {
            let _turn = DIALLING.acquire().await?;
            puppet.connect(reports.clone()).await
        };
        if let Ok(mut session) = dial.await {
            session.obey_until(|_| false).await.expect_err("no report stops it");
            (reports, pause) = (session.reports.into_values().collect(), FIRST_PAUSE);
        }
        tokio::time::sleep(pause.mul_f32(rand::random_range(1.0..2.0))).await;
        pause = Duration::from_secs(5).min(pause * 2);
    }
}

fn seconds(time: Duration) -> String {
    format!("{:.1} s", time.as_secs_f64())
}

impl Crowd {
    async fn start(clusters: usize) -> Result<Self> {
        ballast_controller::allow_many_connections()?;
        let fleet = Sandbox::start(&[]).await?;
        fleet.hub().create_namespace(NAMESPACE).await?;
        let invite = async |number: usize| {
            fleet.invite(&format!("cluster-{number}"), &[("group", &(number % GROUPS).to_string())]).await
        };
        let tokens: Vec<_> = stream::iter(0..clusters).map(invite).buffered(AT_ONCE).try_collect().await?;
        let puppets: Vec<_> = stream::iter(&tokens).map(Puppet::join).buffer_unordered(AT_ONCE).try_collect().await?;
        let _agents = puppets.into_iter().map(live).collect();
        let crowd = Self { _agents, hub: Objects::new(fleet.hub(), NAMESPACE), fleet, memory: AtomicU64::new(0) };
        crowd.until_metric("ballast_agents_connected", clusters).await?;
        Ok(crowd)
    }

    async fn until(&self, what: &str, pause: Duration, holds: impl AsyncFn() -> bool) -> Result<()> {
        let began = Instant::now();
        loop {
            self.memory.fetch_max(self.fleet.controller().process().resident_bytes()?, Ordering::Relaxed);
            if holds().await {
                return Ok(());
            }
            ensure!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
            sleep(pause).await;
        }
    }

    async fn until_metric(&self, name: &str, value: usize) -> Result<()> {
        let (line, controller) = (format!("\n{name} {value}\n"), self.fleet.controller());
        let shown = async || controller.admin("/metrics").await.is_ok_and(|page| page.contains(&line));
        self.until(line.trim(), Duration::from_millis(50), shown).await
    }

    /// Gives the time from the first apply until every status says Ready, and the controller's writes for that.
    async fn roll_out(&self, workloads: &[Workload]) -> Result<(Duration, usize)> {
        let (began, since) = (Instant::now(), SystemTime::now());
        let apply = async |workload: &Workload| drop(self.hub.apply(&workload.resource(&json!({}))).await);
        stream::iter(workloads).for_each_concurrent(AT_ONCE, apply).await;
        let ready = |it: Value| {
            it.condition("Ready").is_some_and(|ready| ready["observedGeneration"] == it["metadata"]["generation"])
        };
        for Workload { name, .. } in workloads {
            self.until(name, Duration::from_millis(100), async || ready(self.hub.get("FleetWorkload", name).await))
                .await?;
        }
        let took = began.elapsed();
        // Events follow the last status.
        sleep(Duration::from_secs(2)).await;
        let writes = self.fleet.hub().writes_since(since)?.into_iter();
        Ok((took, writes.filter(|it| it.user_agent == "ballast-controller" && it.resource != "leases").count()))
    }

    /// Kills the controller and starts it again. Gives the times at which it led, and showed every target as Ready.
    async fn restart(&self, targets: usize) -> Result<(Duration, Duration)> {
        self.fleet.controller().restart()?;
        let began = Instant::now();
        self.until_metric("ballast_leader", 1).await?;
        let led = began.elapsed();
        self.until_metric(READY, targets).await?;
        Ok((led, began.elapsed()))
    }

    async fn time_command(&self, arguments: &[&str], mark: &str) -> Result<()> {
        let mut samples = Vec::new();
        for _ in 0..5 {
            let began = Instant::now();
            let output = self.fleet.ballast()?.args(["-n", NAMESPACE]).args(arguments).output().await?;
            samples.push(began.elapsed());
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        let words: Vec<_> = arguments.iter().copied().take_while(|it| !it.starts_with('-')).collect();
        row(&format!("`ballast {}`", words.join(" ")), spread(&samples), mark);
        Ok(())
    }

    fn show_memory(&self, mark: &str) {
        row("Controller memory, at most", format!("{} MiB", self.memory.load(Ordering::Relaxed) >> 20), mark);
    }
}

pub async fn fleet() -> Result<()> {
    let crowd = Crowd::start(1000).await?;
    let (took, writes) = crowd.roll_out(&workloads(10, "1", "100%")).await?;
    row("1,000 clusters × 10 workloads, all at once, to Ready", seconds(took), "2.7 s");
    row("Hub writes", writes, "100");
    crowd.show_memory("90 MiB");

    let file = crowd.fleet.hub().kubeconfig().with_file_name("changed.json");
    std::fs::write(&file, workloads(1, "2", "100%")[0].resource(&json!({})).to_string())?;
    crowd.time_command(&["status"], "200 ms").await?;
    crowd.time_command(&["status", "db-0"], "200 ms").await?;
    crowd.time_command(&["plan", "-f", file.to_str().context("the path is not text")?], "2 s").await
}

pub async fn restart() -> Result<()> {
    let crowd = Crowd::start(1000).await?;
    let in_group = |(workload, number): (Workload, usize)| {
        workload.spec("/clusters", json!({"matchLabels": {"group": (number % GROUPS).to_string()}}))
    };
    let (took, writes) =
        crowd.roll_out(&Vec::from_iter(workloads(1000, "1", "100%").into_iter().zip(0..).map(in_group))).await?;
    row(
        "1,000 workloads, each on 100 of 1,000 clusters, to Ready",
        format!("{}; {writes} hub writes", seconds(took)),
        "",
    );
    let (led, informed) = crowd.restart(100_000).await?;
    row("From a restart to leading", seconds(led), "");
    row("From a restart to full state", seconds(informed), "10 s");
    crowd.show_memory("512 MiB");
    crowd.time_command(&["status"], "").await
}

pub async fn large() -> Result<()> {
    let crowd = Crowd::start(10_000).await?;
    for (what, tag, at_once) in
        [("10,000 clusters × 10 workloads, all at once", "1", "100%"), ("An update, 10% at a time", "2", "10%")]
    {
        let (took, writes) = crowd.roll_out(&workloads(10, tag, at_once)).await?;
        row(what, format!("{}; {writes} hub writes", seconds(took)), "finishes");
    }
    let (led, informed) = crowd.restart(100_000).await?;
    row("From a restart to leading", seconds(led), "");
    row("From a restart until every agent has reported", seconds(informed), "30 s");
    crowd.show_memory("1,024 MiB");
    crowd.time_command(&["status"], "").await
}
