//! One test's corner of the shared fleet.

mod fixtures;
mod fleet;
mod private;
mod rights;
pub mod scripted_hub;
mod status;

use std::{
    ops::Deref,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use ballast_cli::sandbox::{Daemon, Sandbox};
use ballast_core::spec::{Attention, WorkloadStatus};
use ballast_lab::{Cluster, Observer, Timeline, Write};
pub use fixtures::*;
pub use fleet::{MEMBERS, fleet, own_member};
pub use private::{Member, OwnHub, Private, leads};
pub use rights::grant;
pub use serde_json::{Value, json};

pub use crate::support::{Object, Objects, Workload, objects::object, workload::*};

const PATIENCE: Duration = Duration::from_secs(90);
/// How long a test watches for something that must not happen. The daemons react within tens of milliseconds.
const CALM: Duration = Duration::from_secs(2);

pub struct Case {
    pub namespace: String,
    pub hub: Objects,
    fleet: Arc<Sandbox>,
    /// The lab's clusters that are in play.
    members: Vec<&'static Cluster>,
    selector: Value,
    /// Besides the fleet's own.
    agents: Vec<Arc<Daemon>>,
}

/// What the members' API servers have seen since a moment.
pub struct Witness<'a> {
    case: &'a Case,
    observer: Observer,
    since: SystemTime,
}

impl Case {
    /// In the clusters `a`, `b` and `c`.
    pub async fn three(namespace: &str) -> Self {
        Self::in_members(namespace, &MEMBERS).await
    }

    /// In the cluster `a` alone.
    pub async fn one(namespace: &str) -> Self {
        Self::in_members(namespace, &["a"]).await
    }

    pub async fn in_members(namespace: &str, members: &[&str]) -> Self {
        let selector = json!({"matchExpressions": [{"key": "shared", "operator": "In", "values": members}]});
        Self::new(fleet().await.clone(), namespace, members, selector).await
    }

    async fn new(fleet: Arc<Sandbox>, namespace: &str, members: &[&str], selector: Value) -> Self {
        let hub = Objects::new(fleet.hub(), namespace);
        hub.apply(&object("Namespace", namespace, json!({}))).await;
        let members = futures::future::join_all(members.iter().map(|name| fleet::cluster(name))).await;
        Self { namespace: namespace.into(), hub, fleet, members, selector, agents: Vec::new() }
    }

    pub fn cluster(&self, member: &str) -> &'static Cluster {
        self.members.iter().find(|cluster| cluster.name() == member).unwrap()
    }

    pub fn member(&self, member: &str) -> Objects {
        Objects::new(self.cluster(member), &self.namespace)
    }

    /// For objects that must be there before the workload is.
    pub async fn prepare_member(&self, member: &str) -> Objects {
        self.cluster(member).create_namespace(&self.namespace).await.unwrap();
        self.member(member)
    }

    pub async fn apply(&self, workload: &Workload) {
        self.hub.apply(&workload.resource(&self.selector)).await;
    }

    /// Applies, and waits until every cluster is Ready.
    pub async fn roll_out(&self, workload: &Workload) {
        self.apply(workload).await;
        self.ready(&workload.name).await;
    }

    pub async fn ready(&self, workload: &str) -> WorkloadStatus {
        self.status_when(workload, "Ready", |status| {
            status.holds("Ready", status.observed_generation).then(|| status.clone())
        })
        .await
    }

    /// Waits until some cluster of the workload `db` is failed or waiting for this reason.
    pub async fn reports(&self, reason: &str) -> Attention {
        self.reports_of("db", reason).await
    }

    pub async fn reports_of(&self, workload: &str, reason: &str) -> Attention {
        self.status_when(workload, reason, |status| status.attention.iter().find(|it| it.reason == reason).cloned())
            .await
    }

    /// The status of the present generation, once `found` accepts it.
    pub async fn status_when<T>(&self, workload: &str, what: &str, found: impl Fn(&WorkloadStatus) -> Option<T>) -> T {
        self.until(&format!("{workload} to show {what}"), async || found(&self.status(workload).await?)).await
    }

    /// None until the controller has seen the present generation.
    pub async fn status(&self, workload: &str) -> Option<WorkloadStatus> {
        let resource = self.hub.get("FleetWorkload", workload).await;
        let status: WorkloadStatus = serde_json::from_value(resource.get("status")?.clone()).unwrap();
        status::check(&status);
        (status.observed_generation == resource["metadata"]["generation"]).then_some(status)
    }

    pub async fn until<T>(&self, what: &str, look: impl AsyncFn() -> Option<T>) -> T {
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            if let Some(found) = look().await {
                return found;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let statuses: Vec<_> = self.hub.list("FleetWorkload").await.iter().map(|it| it["status"].to_string()).collect();
        panic!("gave up waiting for {what}\n{}\n{}", statuses.join("\n"), self.log());
    }

    /// The daemons' lines about this namespace.
    pub fn log(&self) -> String {
        let about = format!("{}/", self.namespace);
        let logs: String = self.fleet.daemons().chain(self.agents.iter().map(Arc::as_ref)).map(Daemon::log).collect();
        let mut lines: Vec<_> = logs.lines().filter(|line| line.contains(&about)).collect();
        lines.sort_unstable();
        lines.join("\n")
    }

    /// Runs `ballast` against the hub, in this namespace.
    pub async fn try_ballast(&self, arguments: &[&str]) -> std::process::Output {
        self.fleet.ballast().unwrap().args(arguments).args(["-n", &self.namespace]).output().await.unwrap()
    }

    /// Gives what it printed.
    pub async fn ballast(&self, arguments: &[&str]) -> String {
        let output = self.try_ballast(arguments).await;
        assert!(output.status.success(), "ballast {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub async fn witness(&self) -> Witness<'_> {
        let observer = Observer::start(self.members.iter().copied(), &self.namespace).await.unwrap();
        Witness { case: self, observer, since: SystemTime::now() }
    }

    /// The image tag of each of a member's pods, in the order of their names. One that is not Ready is marked `!`.
    pub async fn tags(&self, member: &str) -> Vec<String> {
        let tag = |pod: &Value| {
            let mark = if pod.condition("Ready").is_some() && !pod.is_terminating() { "" } else { "!" };
            format!("{}{mark}", pod.text("/spec/containers/0/image").unwrap().rsplit(':').next().unwrap())
        };
        self.member(member).list("Pod").await.iter().map(tag).collect()
    }

    pub async fn tags_become(&self, member: &str, tags: &[&str]) {
        self.until(&format!("the pods of {member} to be {tags:?}"), async || {
            (self.tags(member).await == tags).then_some(())
        })
        .await;
    }

    pub async fn gone(&self, objects: &Objects, kind: &str, name: &str) {
        self.until(&format!("{kind}/{name} to go"), async || objects.find(kind, name).await.is_none().then_some(()))
            .await;
    }
}

impl Witness<'_> {
    pub async fn timeline(&self) -> Seen {
        Seen(self.observer.timeline().await.unwrap())
    }

    /// Waits for a pod to stop, and gives its cluster.
    pub async fn first_stop(&self) -> String {
        let first = async || Some(self.timeline().await.of(ballast_lab::Change::PodStopped).first()?.cluster.clone());
        self.case.until("a pod to stop", first).await
    }

    /// The timeline, after leaving time for more to happen.
    pub async fn after_calm(&self) -> Seen {
        calm().await;
        self.timeline().await
    }

    /// The agents' writes that took effect in the namespace.
    pub fn writes(&self) -> Vec<Write> {
        let all = self.case.members.iter().flat_map(|member| member.writes_since(self.since).unwrap());
        all.filter(|it| it.user_agent == "ballast-agent" && it.namespace == self.case.namespace && it.took_effect())
            .collect()
    }

    pub async fn assert_untouched(&self) {
        let seen = self.after_calm().await;
        assert!(self.writes().is_empty(), "{:#?}", self.writes());
        assert!(seen.stops().is_empty(), "{seen}");
    }
}

/// A timeline, with the assertions that most tests end on.
pub struct Seen(pub Timeline);

impl Seen {
    #[track_caller]
    pub fn assert_stops(&self, pods: &[&str]) -> &Self {
        assert_eq!(self.stops(), pods, "{self}");
        self
    }

    /// No claim was deleted, and no two pods were down at once in the whole fleet.
    #[track_caller]
    pub fn assert_safe(&self) -> &Self {
        assert!(self.deleted_claims().is_empty() && self.most_pods_down() <= 1, "{self}");
        self
    }

    #[track_caller]
    pub fn assert_undisturbed(&self) {
        assert_eq!(self.assert_safe().assert_stops(&[]).most_pods_down(), 0, "{self}");
    }
}

impl Deref for Seen {
    type Target = Timeline;

    fn deref(&self) -> &Timeline {
        &self.0
    }
}

impl std::fmt::Display for Seen {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

pub async fn calm() {
    tokio::time::sleep(CALM).await;
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
