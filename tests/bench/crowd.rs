//! A real hub and a real controller, with simulated agents in this process. Each has its own TLS connection.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, ensure};
use ballast_cli::sandbox::{Daemon, Sandbox};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::{
    sync::{Semaphore, watch},
    task::JoinSet,
    time::sleep,
};

use crate::figures::resident_mib;
use crate::support::{
    Object, Objects, Workload,
    puppet::{Memory, Puppet},
    workload::stateful_set,
};

pub const NAMESPACE: &str = "bench";
/// Each cluster has the label `group`, with one of this many values.
pub const GROUPS: usize = 10;
const AT_ONCE: usize = 32;
const PATIENCE: Duration = Duration::from_mins(10);
/// Time for a standby to copy the hub.
const WARMING: Duration = Duration::from_secs(10);
const READY: &str = r#"ballast_targets{state="Ready"}"#;

/// One process stands in for thousands of machines. Were all to dial at once, it would miss its own deadlines.
static DIALLING: Semaphore = Semaphore::const_new(256);

pub struct Crowd {
    _agents: JoinSet<()>,
    pub hub: Objects,
    pub fleet: Sandbox,
    /// Which controller leads, and where it listens. It stands in for a Service.
    leader: usize,
    address: watch::Sender<String>,
    /// The most that the leader has been seen to hold, and to store.
    memory: AtomicU64,
    ledger: AtomicU64,
}

pub fn workloads(count: usize, tag: &str, at_once: &str) -> Vec<Workload> {
    let workload = |name: String| Workload::of(&name, [stateful_set(&name)]).image(tag);
    (0..count).map(|number| workload(format!("db-{number}")).spec("/rollout/maxConcurrentClusters", at_once)).collect()
}

/// Obeys for ever, and dials again with an agent's pauses whenever the stream ends.
async fn live(mut puppet: Puppet, address: watch::Receiver<String>) {
    const FIRST_PAUSE: Duration = Duration::from_millis(50);
    let (mut memory, mut pause) = (Memory::default(), FIRST_PAUSE);
    loop {
        let turn = DIALLING.acquire().await;
        puppet.address.clone_from(&address.borrow());
        let dialled = puppet.connect(&mut memory).await;
        drop(turn);
        if let Ok(mut session) = dialled {
            session.obey_until(|_| false).await.expect_err("no report stops it");
            (memory, pause) = (session.memory, FIRST_PAUSE);
        }
        tokio::time::sleep(pause.mul_f32(rand::random_range(1.0..2.0))).await;
        pause = Duration::from_secs(5).min(pause * 2);
    }
}

impl Crowd {
    pub async fn start(clusters: usize) -> Result<Self> {
        ballast_controller::allow_many_connections()?;
        let fleet = Sandbox::start(&[]).await?;
        fleet.hub().create_namespace(NAMESPACE).await?;
        let invite = async |number: usize| {
            fleet.invite(&format!("cluster-{number}"), &[("group", &(number % GROUPS).to_string())]).await
        };
        let tokens: Vec<_> = stream::iter(0..clusters).map(invite).buffered(AT_ONCE).try_collect().await?;
        let puppets: Vec<_> = stream::iter(&tokens).map(Puppet::join).buffer_unordered(AT_ONCE).try_collect().await?;
        let address = watch::Sender::new(fleet.address().to_string());
        let _agents = puppets.into_iter().map(|puppet| live(puppet, address.subscribe())).collect();
        let (hub, (memory, ledger)) = (Objects::new(fleet.hub(), NAMESPACE), Default::default());
        let crowd = Self { _agents, hub, fleet, leader: 0, address, memory, ledger };
        crowd.until_metric("ballast_agents_connected", clusters).await?;
        Ok(crowd)
    }

    pub fn leader(&self) -> &Daemon {
        &self.fleet.controllers()[self.leader]
    }

    async fn until(&self, what: &str, holds: impl AsyncFn() -> bool) -> Result<()> {
        let began = Instant::now();
        while !holds().await {
            ensure!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
            // Seldom, once that makes little difference to the figure.
            sleep((began.elapsed() / 20).clamp(Duration::from_millis(5), Duration::from_millis(100))).await;
            self.ledger.fetch_max(metric(self.leader(), "ballast_ledger_bytes").await.unwrap_or(0), Ordering::Relaxed);
            self.memory.fetch_max(self.leader().process().resident_bytes()?, Ordering::Relaxed);
        }
        Ok(())
    }

    async fn until_metric(&self, name: &str, value: usize) -> Result<()> {
        self.until(name, async || metric(self.leader(), name).await == Some(value as u64)).await
    }

    /// Gives the time from the first apply until every status says Ready, and the controller's writes for that.
    pub async fn roll_out(&self, workloads: &[Workload]) -> Result<(Duration, usize)> {
        let (began, since) = (Instant::now(), SystemTime::now());
        let apply = async |workload: &Workload| drop(self.hub.apply(&workload.resource(&json!({}))).await);
        tokio::select! {
            () = stream::iter(workloads).for_each_concurrent(AT_ONCE, apply) => {}
            // With many workloads, most of the rollout happens meanwhile.
            failed = self.until("the applies", async || false) => failed?,
        }
        let ready = |it: Value| {
            it.condition("Ready").is_some_and(|ready| ready["observedGeneration"] == it["metadata"]["generation"])
        };
        for Workload { name, .. } in workloads {
            self.until(name, async || ready(self.hub.get("FleetWorkload", name).await)).await?;
        }
        let took = began.elapsed();
        // Events follow the last status.
        sleep(Duration::from_secs(2)).await;
        let writes = self.fleet.hub().writes_since(since)?.into_iter();
        Ok((took, writes.filter(|it| it.user_agent == "ballast-controller" && it.resource != "leases").count()))
    }

    /// Kills the leader and starts it again. Gives the times at which it led, and showed every target as Ready.
    pub async fn restart(&self, targets: usize) -> Result<(Duration, Duration)> {
        self.leader().restart()?;
        self.until_informed(Instant::now(), targets).await
    }

    /// Starts a standby, and stops the leader cleanly. Gives the same times, and the standby's memory while it waited.
    pub async fn hand_over(&mut self, targets: usize) -> Result<(Duration, Duration, f64)> {
        let standby = self.fleet.start_controller(Default::default())?;
        standby.ready().await?;
        sleep(WARMING).await;
        let (mib, listen) = (resident_mib(standby)?, standby.flag("--listen").unwrap_or_default().to_owned());
        let (old, began) = (self.leader().process(), Instant::now());
        self.leader += 1;
        let follow = async {
            self.until_metric("ballast_leader", 1).await?;
            Ok(self.address.send_replace(listen))
        };
        let (_, _, (led, informed)) = tokio::try_join!(old.terminate(), follow, self.until_informed(began, targets))?;
        Ok((led, informed, mib))
    }

    async fn until_informed(&self, began: Instant, targets: usize) -> Result<(Duration, Duration)> {
        self.until_metric("ballast_leader", 1).await?;
        let led = began.elapsed();
        self.until_metric(READY, targets).await?;
        Ok((led, began.elapsed()))
    }

    pub fn most_memory(&self) -> String {
        format!("{} MiB", self.memory.load(Ordering::Relaxed) >> 20)
    }

    pub fn largest_ledger(&self) -> String {
        format!("{} KiB", self.ledger.load(Ordering::Relaxed) >> 10)
    }
}

async fn metric(daemon: &Daemon, name: &str) -> Option<u64> {
    let page = daemon.admin("/metrics").await.ok()?;
    page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}
