//! Real daemons and real API servers, with simulated pods that are Ready after 200 ms, and `settle: 0s`.

use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use ballast_cli::sandbox::{HUB, Sandbox};
use ballast_lab::{Change, ClusterSpec, Lab, Observer, Write, eventually};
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

    fn hub_writes(&self, since: SystemTime) -> Result<usize> {
        let counts = |write: &&Write| write.user_agent == "ballast-controller" && write.resource != "leases";
        Ok(self.fleet.hub().writes_since(since)?.iter().filter(counts).count())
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
    row("Hub writes for one rollout to three clusters, at most", writes.iter().max().unwrap_or(&0), "10");
    row("Agent memory", format!("{:.1} MiB", bench.agent_mib()?), "16 MiB");
    row("Controller memory", format!("{:.1} MiB", resident_mib(bench.fleet.controller())?), "");

    let observer = Observer::start(bench.fleet.members(), NAMESPACE).await?;
    for size in 2..6 {
        bench.roll_out(&[db.clone().image(&format!("1.{}", ROUNDS - 1)).sets(SIZE, format!("{size}Gi"))]).await?;
    }
    let seen = observer.timeline().await?;
    let absences: Vec<_> = MEMBERS.iter().flat_map(|member| seen.absences(member, "db")).collect();
    row("A set is absent during a recreate", spread(&absences), "250 ms");
    Ok(())
}

pub async fn sets() -> Result<()> {
    let bench = Bench::start(&["a"], true).await?;
    let member = bench.fleet.lab().cluster("a");
    for count in [20, 200] {
        let sets = (0..count).map(|number| stateful_set(&format!("set-{count}-{number}")));
        let workload = Workload::of(&format!("sets-{count}"), sets).replicas(1);
        bench.roll_out(std::slice::from_ref(&workload)).await?;
        sleep(REST).await;
        let since = SystemTime::now();
        let (began, ended) = bench.roll_out(&[workload.image("2")]).await?;
        let requests =
            member.requests()?.iter().filter(|it| it.at >= since && it.user_agent == "ballast-agent").count();
        let each = format!(
            "{} ms and {:.1} requests",
            ((ended - began) / count).as_millis(),
            requests as f64 / f64::from(count)
        );
        row(
            &format!("Updating {count} one-pod sets in one workload, for each set"),
            each,
            if count == 20 { "" } else { "no more" },
        );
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
    let result = format!("{:.1} s; {} hub writes", (ended - began).as_secs_f64(), bench.hub_writes(since)?);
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

    let cluster = bench.fleet.lab().cluster("a");
    cluster.create_namespace("strangers").await?;
    let strangers = Objects::new(cluster, "strangers");
    let pod = |number| {
        object("Pod", &format!("stranger-{number}"), json!({"spec": {"containers": [{"name": "app", "image": "app"}]}}))
    };
    stream::iter(0..5000).for_each_concurrent(8, async |number| drop(strangers.apply(&pod(number)).await)).await;
    eventually("the last pod", || async {
        Ok(strangers.get("Pod", "stranger-4999").await.condition("Ready").map(drop))
    })
    .await?;
    row(
        "More agent memory with 5,000 pods that are not ours",
        format!("{:.1} MiB", bench.agent_mib()? - before),
        "2 MiB",
    );
    Ok(())
}
