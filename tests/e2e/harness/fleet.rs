//! The lab and the daemons that all tests share.

use std::sync::{Arc, OnceLock};

use ballast_cli::sandbox::{Daemon, HUB, Launch, NAMESPACE, Sandbox};
use ballast_lab::{Cluster, ClusterSpec, Lab};
use tokio::sync::OnceCell;

use super::{json, rights::grant};

pub const MEMBERS: [&str; 3] = ["a", "b", "c"];

static LAB: OnceLock<Arc<Lab>> = OnceLock::new();

pub fn lab() -> &'static Arc<Lab> {
    LAB.get().expect("the fleet is started first")
}

pub async fn fleet() -> &'static Arc<Sandbox> {
    static FLEET: OnceCell<Arc<Sandbox>> = OnceCell::const_new();
    FLEET.get_or_init(async || start().await.unwrap().into()).await
}

/// One of the [`MEMBERS`]; or `d`, `e` or `f`, which start on first use and have no shared agent.
pub async fn cluster(name: &str) -> &'static Cluster {
    static SPARES: [OnceCell<Cluster>; 3] = [const { OnceCell::const_new() }; 3];
    match ["d", "e", "f"].iter().position(|spare| *spare == name) {
        Some(spare) => SPARES[spare].get_or_init(async || lab().add_cluster(name).await.unwrap()).await,
        None => lab().cluster(name),
    }
}

/// A further member, for a test that no other may share a cluster with. Its FleetCluster has the label `case`.
pub async fn own_member(name: &str, spec: ClusterSpec) -> (Cluster, Daemon) {
    let fleet = fleet().await;
    let cluster = lab().add_cluster(spec).await.unwrap();
    let token = fleet.invite(name, &[("case", name)]).await.unwrap();
    let agent = fleet.spawn_agent(&cluster, Launch::default().env("BALLAST_JOIN_TOKEN", token)).unwrap();
    (cluster, agent)
}

async fn start() -> anyhow::Result<Sandbox> {
    let clusters = [ClusterSpec::new(HUB).bare()].into_iter().chain(MEMBERS.map(ClusterSpec::new));
    let started = Arc::new(Lab::start_with(clusters.collect()).await?);
    let mut fleet = Sandbox::prepare(LAB.get_or_init(|| started).clone()).await?;
    let rights = grant(fleet.hub(), "ballast-controller", NAMESPACE, json!({})).await;
    fleet.start_controller(Launch::default().kubeconfig(rights))?.ready().await?;
    for member in MEMBERS {
        let rights = grant(lab().cluster(member), "ballast-agent", NAMESPACE, json!({})).await;
        fleet.join(member, &[("shared", member)], Launch::default().kubeconfig(rights)).await?.ready().await?;
    }
    Ok(fleet)
}
