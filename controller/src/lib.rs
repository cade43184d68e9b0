//! Ballast's controller: the hub's I/O. Every decision is in `ballast_core::fleet`.
//!
//! - `api` and `watch` talk to the hub's API server. `lease` elects a leader, and `ledger` fences the others.
//! - `mirror` keeps a standby ready to lead, and `label` sends agents to the replica that does.
//! - `leader` is one term of office: a single task that owns the fleet's state. `hub` is the handle to it.
//! - `server` listens, with the certificates of `authority`; `clients` checks callers' own, and `limiter` their number.
//! - `link` serves the agents, `operator` the CLI.

mod api;
mod authority;
mod clients;
mod hub;
mod label;
mod leader;
mod lease;
mod ledger;
mod limiter;
mod link;
mod metrics;
mod mirror;
mod operator;
mod pace;
mod server;
mod watch;

use std::{net::SocketAddr, process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use ballast_core::spec::Span;
use ballast_resources::join::INFO;
use ballast_telemetry::{Readiness, Telemetry};
use clap::Parser;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use prometheus_client::registry::Registry;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Mutex, watch::Sender};
use tokio_util::task::AbortOnDropHandle;

use self::{
    hub::Hub,
    lease::Elector,
    mirror::Mirror,
    watch::{Follower, Update},
};
pub use self::{metrics::Metrics, server::Listener};

/// Rolls StatefulSets out across a fleet of clusters. Finds the hub's Kubernetes API as kubectl does.
#[derive(Clone, Debug, Parser)]
#[command(name = "ballast-controller", version)]
pub struct Options {
    /// Where the controller keeps its lease, ledger and CA
    #[arg(long, env = "BALLAST_NAMESPACE", default_value = "ballast-system")]
    namespace: String,

    /// Where to listen for agents and for the CLI
    #[arg(long, env = "BALLAST_LISTEN", value_name = "ADDR", default_value = "0.0.0.0:8443")]
    listen: SocketAddr,

    /// The address at which member clusters reach --listen. Join tokens carry it
    #[arg(long, env = "BALLAST_ADVERTISE", value_name = "HOST:PORT", value_parser = host_and_port)]
    advertise: String,

    /// A kubernetes.io/tls Secret with a CA to use, in place of one that the controller makes
    #[arg(long, env = "BALLAST_CA_SECRET", value_name = "NAME")]
    ca_secret: Option<String>,

    /// How long an agent's certificate lasts. An agent that is away for half of it may have to join again
    #[arg(long, env = "BALLAST_CERTIFICATE_LIFETIME", value_name = "DURATION", default_value = "8760h")]
    certificate_lifetime: Span,

    /// The controller's own pod, to label ballast.dev/leader=true while it leads, for a Service to select
    #[arg(long, env = "BALLAST_POD_NAME", value_name = "NAME")]
    pod_name: Option<String>,

    #[command(flatten)]
    telemetry: ballast_telemetry::Options,
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    let sound = |(host, port): &(&str, &str)| !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok();
    text.rsplit_once(':').filter(sound).map(|_| text.into()).ok_or("expected HOST:PORT, such as hub.example.com:8443")
}

pub fn main() -> ExitCode {
    ballast_telemetry::abort_on_panic();
    let options = Options::parse();
    match tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| runtime.block_on(serve(options))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Each cluster takes a file descriptor, and a container may start with a soft limit of 1,024.
pub fn allow_many_connections() -> Result<()> {
    let limit = getrlimit(Resource::Nofile);
    let raised = Rlimit { current: limit.maximum.or(limit.current), ..limit };
    setrlimit(Resource::Nofile, raised).context("cannot raise the limit on open files")
}

async fn serve(mut options: Options) -> Result<()> {
    allow_many_connections()?;
    let mut registry = Registry::with_prefix("ballast");
    let metrics = Metrics::register(&mut registry);
    let telemetry = Telemetry::start("ballast-controller", &options.telemetry, registry).await?;
    let config = ballast_client::find(&Default::default()).await.context("cannot find the hub's Kubernetes API")?;
    let client = ballast_client::for_daemon(config, api::NAME)?;
    let listener = server::listen(options.listen)?;
    options.listen = listener.local_addr()?;
    let ended = run(client, listener, options, metrics, telemetry.readiness(), ballast_telemetry::terminated()).await;
    telemetry.shutdown().await;
    ended
}

/// The whole controller, until `stop`. It reaches the world only through `client` and `listener`.
pub async fn run(
    client: Client,
    listener: impl Listener,
    options: Options,
    metrics: Metrics,
    readiness: Readiness,
    stop: impl Future,
) -> Result<()> {
    let address = options.listen;
    let elector = Arc::new(Mutex::new(Elector::new(&client, &options, address)));
    let work = async {
        let (authority, reload) = authority::maintain(&client, &options).await;
        let hub = Hub::new(client.clone(), options.clone(), authority, metrics);
        let leading = Sender::new(false);
        tracing::info!(%address, "listening");
        // A standby is ready too, or a rolling update of the controller would never finish.
        let announce = async {
            until_joinable(&client, &options.namespace).await;
            readiness.set(true);
            std::future::pending().await
        };
        tokio::select! {
            never = announce => never,
            // On a task of its own, so that connections are accepted while the leader thinks.
            ended = AbortOnDropHandle::new(tokio::spawn(server::serve(listener, hub.clone()))) => match ended? {},
            never = reload => match never {},
            never = campaign(&elector, &hub, &leading) => match never {},
            never = label::maintain(&client, &options, leading.subscribe()) => match never {},
        }
    };
    let ended = tokio::select! {
        _ = stop => Ok(()),
        ended = work => ended,
    };
    // The term has been dropped by now, so nothing is written after the lease is given up.
    elector.lock().await.resign().await;
    ended
}

async fn campaign(elector: &Arc<Mutex<Elector>>, hub: &Hub, leading: &Sender<bool>) -> std::convert::Infallible {
    loop {
        let mut mirror = Mirror::new(&hub.client());
        let mut candidate = elector.clone().lock_owned().await;
        tokio::select! {
            () = candidate.acquire() => {}
            never = mirror.keep_up() => match never {},
        }
        leading.send_replace(true);
        // On a task of its own, so that no long decision can keep the lease from being renewed.
        let renewals = AbortOnDropHandle::new(tokio::spawn(async move { candidate.keep().await }));
        let why = tokio::select! {
            why = renewals => why.unwrap_or_else(Into::into),
            Err(why) = leader::lead(hub, mirror) => why,
        };
        leading.send_replace(false);
        tracing::warn!("not leading: {why:#}");
        elector.lock().await.resign().await;
        // Another replica may do better, and gets the first try.
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Waits until a leader has said how to reach it, so that `ballast join` works as soon as a replica is ready.
async fn until_joinable(client: &Client, namespace: &str) {
    let mut info = Follower::named(Api::<ConfigMap>::namespaced(client.clone(), namespace), INFO);
    while !matches!(info.next().await, Update::Changes(changes) if !changes.is_empty()) {}
}

#[cfg(test)]
mod tests;
