//! Ballast's controller: the hub's I/O. Every decision is in `ballast_core::fleet`.
//!
//! A module uses only those that are named before it.
//!
//! 1. `options`, `metrics`, `pace` for rates, and `limiter` for the number of connections.
//! 2. `api` and `watch` talk to the hub's API server, and `secrets` reads and copies its Secrets.
//! 3. `clients` checks callers' certificates, and `authority` makes the hub's and the agents'.
//! 4. `lease` elects a leader, `ledger` fences the others, and `label` sends agents to it. `mirror` keeps a standby ready.
//! 5. `replica` is what a replica has, leading or not. An `outbox` is what waits to be sent to one agent.
//! 6. `leader` is one term of office: a single task that owns the fleet's state.
//! 7. `hub` is the services' handle to the replica and to its present term.
//! 8. `link` serves the agents, and `operator` the CLI.
//! 9. `server` listens for both.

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
mod options;
mod outbox;
mod pace;
mod replica;
mod secrets;
mod server;
mod watch;

use std::{process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use ballast_resources::join::INFO;
use ballast_telemetry::{Readiness, Telemetry};
use clap::Parser;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use prometheus_client::registry::Registry;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Mutex, watch::Sender};
use tokio_util::task::AbortOnDropHandle;

pub use self::options::Options;
use self::{
    hub::Hub,
    lease::Elector,
    mirror::Mirror,
    replica::Replica,
    watch::{Follower, Update},
};
pub use self::{metrics::Metrics, server::Listener};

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
        let hub = Hub::new(Replica::new(client.clone(), options.clone(), authority, metrics));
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
        let mut mirror = Mirror::new(&hub.replica.client());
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
            Err(why) = hub.lead(mirror) => why,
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
