//! Real daemons and real API servers, with simulated pods that are Ready after 200 ms, and `settle: 0s`.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use ballast_cli::sandbox::{HUB, Sandbox};
use ballast_core::id::Digest;
use ballast_lab::{Change, ClusterSpec, Lab, Observer, Write};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    bare,
    figures::{median, resident_mib, row, spread},
    support::{
        Object, Objects, Workload,
        objects::object,
        workload::{SIZE, stateful_set},
    },
};

const MEMBERS: [&str; 3] = ["a", "b", "c"];
const NAMESPACE: &str = "bench";
const ROUNDS: usize = 15;
/// Long enough for the inspection that follows a change to be over.
const REST: Duration = Duration::from_millis(1500);

struct Bench {
    fleet: Sandbox,
    hub: Objects,
}

impl Bench {
    async fn start(members: &[&str], audit_reads: bool) -> Result<Self> {
        let clusters = [ClusterSpec::new(HUB).bare()].into_iter().chain(members.iter().copied().map(ClusterSpec::new));
        let clusters = clusters.map(|spec| if audit_reads { spec.audit_reads() } else { spec });
        let mut fleet = Sandbox::prepare(Lab::start_with(clusters.collect()).await?).await?;
        fleet.start_controller(Default::default())?.ready().await?;
        for member in members {
            fleet.join(member, &[], Default::default()).await?.ready().await?;
        }
        fleet.hub().create_namespace(NAMESPACE).await?;
        Ok(Self { hub: Objects::new(fleet.hub(), NAMESPACE), fleet })
    }

    /// Gives the moments at which the hub had accepted the first workload, and showed all as Ready.
    async fn roll_out(&self, workloads: &[Workload]) -> Result<(Instant, Instant)> {
        let mut applied = None;
        for workload in workloads {
            self.hub.apply(&workload.resource(&json!({}))).await;
            applied.get_or_insert_with(Instant::now);
        }
        for workload in workloads {
            let ready = |it: Value| {
                it.condition("Ready").is_some_and(|ready| ready["observedGeneration"] == it["metadata"]["generation"])
            };
            // Seldom, so as to take little from what is being measured.
            while !ready(self.hub.get("FleetWorkload", &workload.name).await) {
                sleep(Duration::from_millis(200)).await;
            }
        }
        Ok((applied.expect("there are workloads"), Instant::now()))
    }

    /// Installs the workload and changes its image. Gives what the change cost for each of its `pods`.
    async fn update(&self, workload: Workload, pods: u32) -> Result<String> {
        self.roll_out(std::slice::from_ref(&workload)).await?;
        let before = self.requests_at_rest().await?;
        let (began, ended) = self.roll_out(&[workload.image("2")]).await?;
        let count = self.requests_at_rest().await? - before;
        Ok(format!("{} ms and {:.1} requests", ((ended - began) / pods).as_millis(), count as f64 / f64::from(pods)))
    }

    /// How many the agent has made, watches aside, once the inspection that follows a change is over.
    async fn requests_at_rest(&self) -> Result<usize> {
        let mut last = None;
        loop {
            let requests = self.fleet.lab().cluster("a").requests()?;
            let count = requests.iter().filter(|it| it.user_agent == "ballast-agent" && it.verb != "watch").count();
            if last.replace(count) == Some(count) {
                return Ok(count);
            }
            sleep(REST).await;
        }
    }

    /// Gives its memory once it has inspected its workloads.
    async fn restart_agent(&self) -> Result<f64> {
        self.fleet.agent("a").restart()?;
        self.fleet.agent("a").ready().await?;
        self.requests_at_rest().await?;
        self.agent_mib()
    }

    /// The resource of each.
    fn hub_writes(&self, since: SystemTime) -> Result<Vec<String>> {
        let counts = |write: &Write| write.user_agent == "ballast-controller" && write.resource != "leases";
        Ok(self.fleet.hub().writes_since(since)?.into_iter().filter(counts).map(|write| write.resource).collect())
    }

    /// Ends the agent of the last member, and times `ballast eject` there.
    async fn eject(&self) -> Result<String> {
        self.fleet.agent("c").process().terminate().await?;
        let mut eject = self.fleet.ballast()?;
        eject.env("KUBECONFIG", self.fleet.lab().cluster("c").kubeconfig()).args(["eject", "--all"]);
        let (began, output) = (Instant::now(), eject.output().await?);
        ensure!(output.status.success() && !output.stdout.is_empty(), "eject: {output:?}");
        Ok(format!("{} ms", began.elapsed().as_millis()))
    }

    fn agent_mib(&self) -> Result<f64> {
        resident_mib(self.fleet.agent("a"))
    }
}

pub async fn rollout() -> Result<()> {
    let bench = Bench::start(&MEMBERS, false).await?;
    let db = Workload::db();
    bench.roll_out(std::slice::from_ref(&db)).await?;
    let (mut starts, mut hand_overs, mut writes) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        sleep(REST).await;
        let (observer, since) = (Observer::start(bench.fleet.members(), NAMESPACE).await?, SystemTime::now());
        let (applied, _) = bench.roll_out(&[db.clone().image(&format!("1.{round}"))]).await?;
        let seen = observer.timeline().await?;
        starts.push(seen.of(Change::PodStopped)[0].at - applied);
        let turns = seen.filter(|event| matches!(event.change, Change::PodReady | Change::PodStopped));
        hand_overs
            .extend(turns.events.windows(2).filter(|it| it[0].cluster != it[1].cluster).map(|it| it[1].at - it[0].at));
        sleep(Duration::from_millis(200)).await;
        writes.push(bench.hub_writes(since)?);
    }
    let bare = bare::hand_overs(&bench.fleet, 2 * ROUNDS).await?;
    row("Hub write to first eviction", spread(&starts), "60 ms");
    row("One cluster's last Ready pod to the next one's first eviction", spread(&hand_overs), "50 ms");
    row("The same calls from a bare client", spread(&bare), "");
    row("Hand-over against bare", format!("{:.2} ×", median(&hand_overs).div_duration_f64(median(&bare))), "1.2 ×");
    let most = writes.into_iter().max_by_key(Vec::len).unwrap_or_default();
    row("Hub writes for one rollout to three clusters, at most", format!("{}: {}", most.len(), most.join(", ")), "10");
    row("Agent memory", format!("{:.1} MiB", bench.agent_mib()?), "16 MiB");
    row("Controller memory", format!("{:.1} MiB", resident_mib(bench.fleet.controller())?), "");

    let observer = Observer::start(bench.fleet.members(), NAMESPACE).await?;
    for size in 2..6 {
        bench.roll_out(&[db.clone().image(&format!("1.{}", ROUNDS - 1)).sets(SIZE, format!("{size}Gi"))]).await?;
    }
    let seen = observer.timeline().await?;
    let absences: Vec<_> = MEMBERS.iter().flat_map(|member| seen.absences(member, "db")).collect();
    row("A set is absent during a recreate", spread(&absences), "250 ms");
    row("`ballast eject`, of one workload", bench.eject().await?, "");
    Ok(())
}

pub async fn sets() -> Result<()> {
    let bench = Bench::start(&["a"], true).await?;
    for (count, mark) in [(20, ""), (200, "no more")] {
        let sets = (0..count).map(|number| stateful_set(&format!("set-{count}-{number}")));
        let each = bench.update(Workload::of(&format!("sets-{count}"), sets).replicas(1), count).await?;
        row(&format!("Updating {count} one-pod sets in one workload, for each set"), each, mark);
    }
    Ok(())
}

pub async fn workloads() -> Result<()> {
    let bench = Bench::start(&MEMBERS, true).await?;
    let one_pod = |number| {
        let name = format!("db-{number}");
        let workload =
            Workload::of(&name, [stateful_set(&name)]).replicas(1).sets("/spec/volumeClaimTemplates", Value::Null);
        workload.spec("/rollout/maxConcurrentClusters", "100%")
    };
    let since = SystemTime::now();
    let (began, ended) = bench.roll_out(&(0..100).map(one_pod).collect::<Vec<_>>()).await?;
    sleep(REST * 2).await;
    let result = format!("{:.1} s; {} hub writes", (ended - began).as_secs_f64(), bench.hub_writes(since)?.len());
    row("100 one-pod workloads to three clusters", result, "13 s; 500");
    let before = bench.agent_mib()?;
    row("Agent memory with 100 workloads", format!("{before:.1} MiB"), "24 MiB");

    let since = SystemTime::now();
    sleep(Duration::from_secs(30)).await;
    let mut requests = Vec::new();
    for cluster in bench.fleet.lab().clusters() {
        requests.extend(
            cluster.requests()?.into_iter().filter(|it| it.at >= since && it.user_agent.starts_with("ballast-")),
        );
    }
    let watches = requests.iter().filter(|it| it.verb == "watch").count();
    let others = requests.iter().filter(|it| it.verb != "watch" && it.resource != "leases").count();
    row("Requests in 30 s at rest, the Lease aside", format!("{others}, and {watches} watches renewed"), "none");
    row("`ballast eject`, of 100 workloads", bench.eject().await?, "");

    // The hard case: pods of other StatefulSets, in the workloads' own namespace.
    let strangers = Objects::new(bench.fleet.lab().cluster("a"), NAMESPACE);
    let started = bench.restart_agent().await?;
    let names = || stream::iter(0..1000).map(|number| format!("stranger-{number}"));
    let create = async |name: String| {
        let mut set = stateful_set(&name);
        set.put("/spec/replicas", 5);
        set.put("/spec/podManagementPolicy", "Parallel");
        set.put("/spec/volumeClaimTemplates", Value::Null);
        strangers.apply(&set).await;
        while strangers.get("StatefulSet", &name).await["status"]["readyReplicas"] != 5 {
            sleep(Duration::from_millis(500)).await;
        }
    };
    names().for_each_concurrent(40, create).await;
    let more = |mib: f64| format!("{:.1} MiB", mib - started);
    row("More agent memory with 5,000 pods of other StatefulSets", more(bench.agent_mib()?), "2 MiB");
    row("The same, for an agent that starts among them", more(bench.restart_agent().await?), "2 MiB");
    Ok(())
}

/// One size against ten times that size.
pub async fn scaling() -> Result<()> {
    let bench = Bench::start(&["a"], true).await?;
    for (replicas, mark) in [(10, ""), (100, "no more")] {
        let name = format!("replicas-{replicas}");
        let workload = Workload::of(&name, [stateful_set(&name)]).replicas(replicas);
        let each = bench.update(workload.sets("/spec/podManagementPolicy", "Parallel"), replicas).await?;
        row(&format!("Updating a set of {replicas} pods, for each pod"), each, mark);
    }
    drop(bench);
    for (kib, mark) in [(50, ""), (500, "10 × at most")] {
        // In a fleet of its own, where the agent holds nothing else.
        let bench = Bench::start(&["a"], false).await?;
        let idle = bench.agent_mib()?;
        let mut times = Vec::new();
        for round in 0..=5 {
            let workload = Workload::db().replicas(1).image(&round.to_string()).with(settings(kib, round));
            let (began, ended) = bench.roll_out(&[workload]).await?;
            times.extend((round > 0).then_some(ended - began));
            sleep(REST).await;
        }
        row(&format!("Updating one pod and a ConfigMap of {kib} KiB"), spread(&times), mark);
        row("Agent memory above idle", format!("{:.1} MiB", bench.agent_mib()? - idle), mark);
    }
    Ok(())
}

/// A ConfigMap of lines that compress about as well as real configuration does.
fn settings(kib: usize, round: usize) -> Value {
    let line = |number| format!("setting_{number:06}_of_the_store = {}\n", Digest::of(format!("{round} {number}")));
    let text: String = (0..kib * 1024 / line(0).len()).map(line).collect();
    object("ConfigMap", "settings", json!({"data": {"store.conf": text}}))
}
