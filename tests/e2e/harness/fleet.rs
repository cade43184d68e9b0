//! The lab and the daemons that all tests share.

use std::sync::{Arc, OnceLock};

use ballast_cli::sandbox::{HUB, Launch, NAMESPACE, Sandbox};
use ballast_lab::{ClusterSpec, Lab};
use tokio::sync::OnceCell;

use super::{json, rights::grant};

pub const MEMBERS: [&str; 3] = ["a", "b", "c"];

static LAB: OnceLock<Arc<Lab>> = OnceLock::new();

pub fn lab() -> &'static Arc<Lab> {
    LAB.get().expect("the fleet is started first")
}

pub async fn fleet() -> &'static Sandbox {
    static FLEET: OnceCell<Sandbox> = OnceCell::const_new();
    FLEET.get_or_init(async || start().await.unwrap()).await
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
