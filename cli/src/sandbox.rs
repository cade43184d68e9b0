//! A whole fleet on loopback: the lab's clusters, with the real controller and agents running as processes.
//!
//! [`Sandbox::start`] does everything. To put a proxy in between, or to start a daemon late, take the steps one by
//! one: [`Sandbox::prepare`], [`Sandbox::start_controller`], [`Sandbox::join`].

mod daemon;

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use ballast_core::selector::Labels;
use ballast_lab::{Cluster, ClusterSpec, Lab, eventually};
use ballast_proto::JoinToken;
use ballast_resources::{crds, join};
pub use daemon::{Daemon, Launch, loopback, program};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{conditions, wait::Condition},
};

/// The name of the lab's cluster that serves as the hub.
pub const HUB: &str = "hub";
/// Both daemons' namespace, unless a [`Launch`] gives another.
pub const NAMESPACE: &str = crate::hub::CONTROLLER_NAMESPACE;

pub struct Sandbox {
    agents: BTreeMap<String, Daemon>,
    controllers: Vec<Daemon>,
    address: SocketAddr,
    /// In place of the lab's [`HUB`].
    own_hub: Option<Cluster>,
    lab: Arc<Lab>,
}

impl Sandbox {
    /// A hub that runs no pods, and these members with their labels. Every daemon is ready when it returns.
    pub async fn start(members: &[(&str, &[(&str, &str)])]) -> Result<Self> {
        let names: Vec<_> = members.iter().map(|(name, _)| *name).collect();
        let mut sandbox = Self::prepare(Self::lab_for(&names).await?).await?;
        sandbox.start_controller(Launch::default())?.ready().await?;
        for (name, labels) in members {
            sandbox.join(name, labels, Launch::default()).await?;
        }
        for agent in sandbox.agents.values() {
            agent.ready().await?;
        }
        Ok(sandbox)
    }

    /// A lab with a bare [`HUB`] and these members.
    pub async fn lab_for(members: &[&str]) -> Result<Lab> {
        let members = members.iter().copied().map(ClusterSpec::new);
        Lab::start_with([ClusterSpec::new(HUB).bare()].into_iter().chain(members).collect()).await
    }

    /// Installs Ballast's kinds in the lab's [`HUB`], and starts no daemon.
    pub async fn prepare(lab: impl Into<Arc<Lab>>) -> Result<Self> {
        Self::prepare_on(lab, None).await
    }

    /// As [`prepare`](Self::prepare), with another cluster as the hub if one is given.
    pub async fn prepare_on(lab: impl Into<Arc<Lab>>, hub: impl Into<Option<Cluster>>) -> Result<Self> {
        let (agents, controllers) = Default::default();
        let sandbox = Self { agents, controllers, address: loopback(), own_hub: hub.into(), lab: lab.into() };
        let hub = sandbox.hub();
        hub.create_namespace(NAMESPACE).await?;
        let api = Api::<CustomResourceDefinition>::all(hub.client());
        for crd in crds() {
            let name = crd.name_any();
            api.patch(&name, &PatchParams::apply("ballast"), &Patch::Apply(crd)).await?;
            let established = |crd| conditions::is_crd_established().matches_object(Some(&crd)).then_some(());
            eventually(&name, || async { Ok(established(api.get(&name).await?)) }).await?;
        }
        Ok(sandbox)
    }

    /// Starts one more controller, and does not wait for it. The first listens on [`address`](Self::address); each
    /// advertises that, unless `launch` has `--advertise`.
    pub fn start_controller(&mut self, launch: Launch) -> Result<&Daemon> {
        let listen = if self.controllers.is_empty() { self.address } else { loopback() };
        let launch = launch.or_flag("--listen", listen).or_flag("--advertise", self.address);
        let daemon = Daemon::start(&self.lab, "ballast-controller", self.hub(), launch)?;
        Ok(self.controllers.push_mut(daemon))
    }

    /// Makes or labels the FleetCluster, and returns its token. It waits for a controller to have published its address.
    pub async fn invite(&self, cluster: &str, labels: &[(&str, &str)]) -> Result<JoinToken> {
        let labels: Labels = labels.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let client = self.hub().client();
        let published = || async { Ok(join::hub_info(&client, NAMESPACE).await.ok()) };
        eventually("a controller to publish its address", published).await?;
        join::invite(&client, NAMESPACE, cluster, &labels, Duration::from_hours(1)).await
    }

    /// Invites a cluster of the lab and starts its agent, in place of any earlier one. It does not wait for it.
    pub async fn join(&mut self, cluster: &str, labels: &[(&str, &str)], launch: Launch) -> Result<&Daemon> {
        self.agents.remove(cluster);
        let launch = launch.env("BALLAST_JOIN_TOKEN", self.invite(cluster, labels).await?);
        let daemon = self.spawn_agent(self.lab.cluster(cluster), launch)?;
        Ok(self.agents.entry(cluster.into()).or_insert(daemon))
    }

    /// An agent that is the caller's own, with no token but what `launch` gives it.
    pub fn spawn_agent(&self, cluster: &Cluster, launch: Launch) -> Result<Daemon> {
        Daemon::start(&self.lab, "ballast-agent", cluster, launch)
    }

    pub fn lab(&self) -> &Arc<Lab> {
        &self.lab
    }

    pub fn hub(&self) -> &Cluster {
        self.own_hub.as_ref().unwrap_or_else(|| self.lab.cluster(HUB))
    }

    /// The clusters that have joined, by name.
    pub fn members(&self) -> impl Iterator<Item = &Cluster> {
        self.agents.keys().map(|name| self.lab.cluster(name))
    }

    /// Where the first controller listens. It is known before that starts, for a proxy to point at.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The first controller. Panics if none was started.
    pub fn controller(&self) -> &Daemon {
        &self.controllers[0]
    }

    pub fn controllers(&self) -> &[Daemon] {
        &self.controllers
    }

    /// Panics if the cluster has not joined.
    pub fn agent(&self, cluster: &str) -> &Daemon {
        &self.agents[cluster]
    }

    pub fn daemons(&self) -> impl Iterator<Item = &Daemon> {
        self.controllers.iter().chain(self.agents.values())
    }

    /// The `ballast` program, pointed at the hub.
    pub fn ballast(&self) -> Result<tokio::process::Command> {
        let mut command = tokio::process::Command::from(daemon::command(&program("ballast")?, self.hub().kubeconfig()));
        command.kill_on_drop(true);
        Ok(command)
    }
}
