//! Ballast's agent: a member cluster's I/O. The decisions are in [`ballast_core::member`].
//!
//! A change runs one way through these modules:
//!
//! - `link` joins the hub and keeps one stream to it. Assignments come down, reports go up.
//! - `target` is one task for each workload. It answers permits and keeps the journal, in `store`.
//! - `inspect` holds a revision against the cluster, and writes nothing.
//! - `run` carries out a plan, step by step.
//! - `cluster` is the API server, and what watches have shown of it.

mod cluster;
mod inspect;
mod leave;
mod link;
mod metrics;
mod options;
mod run;
mod store;
mod target;

use std::{process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use ballast_core::member::{
    agent_limits::AgentLimits,
    interruption::Interruption,
    journal::{self, Journal},
};
use ballast_proto::{Network, Tcp};
use ballast_telemetry::{Readiness, Telemetry};
use clap::Parser;
use prometheus_client::registry::Registry;
use tokio::sync::{RwLock, Semaphore};

pub use leave::eject;
pub use metrics::Metrics;
pub use options::Options;

use crate::{
    cluster::{Api, Cache, Needed},
    store::Store,
    target::Targets,
};

/// Each inspection holds whole objects in memory.
const CONCURRENT_INSPECTIONS: usize = 4;
const DRAIN: Duration = Duration::from_secs(5);
/// A burst of inspections is tidied up after once, and an apply may use what its preview has just listed.
const LINGER: Duration = Duration::from_secs(5);

/// What every task shares.
struct Agent {
    api: Api,
    cache: Arc<Cache>,
    store: Store,
    limits: AgentLimits,
    targets: Targets,
    metrics: Metrics,
    inspections: Semaphore,
    /// One for each workload that may be changed at once.
    slots: Arc<Semaphore>,
    /// Shared by targets while they act, and taken for good at shutdown.
    working: RwLock<()>,
}

impl Agent {
    /// Sees that the cache has the pods of every set in the journal.
    async fn track_inventory(&self, journal: &Journal) -> Result<(), Interruption> {
        self.cache.keep_inventory(&journal.workload, &journal.inventory);
        self.cache.track_sets(&journal.workload.namespace, journal.sets()).await
    }

    /// Has the cache let go of what no inspection, journal or assignment names any more.
    async fn trim_cache(self: Arc<Self>) {
        loop {
            self.cache.interest_ended().await;
            tokio::time::sleep(LINGER).await;
            let mut needed = Needed::default();
            for (workload, bundle) in self.targets.bundles() {
                journal::objects(&bundle).for_each(|object| needed.add(&workload.namespace, &object));
            }
            self.cache.retain(needed);
        }
    }
}

pub fn main() -> ExitCode {
    ballast_telemetry::abort_on_panic();
    let options = Options::parse();
    // One thread is plenty for waiting on an API server, and keeps the agent small.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(serve(options))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn serve(options: Options) -> Result<()> {
    let mut registry = Registry::with_prefix("ballast_agent");
    let metrics = Metrics::register(&mut registry);
    let telemetry = Telemetry::start("ballast-agent", &options.telemetry, registry).await?;
    let config = ballast_client::find(&Default::default()).await.context("cannot find Kubernetes")?;
    let client = ballast_client::for_daemon(config, "ballast-agent")?;
    let terminated = ballast_telemetry::terminated();
    let ended = run(client, Arc::new(Tcp), options, metrics, telemetry.readiness(), terminated).await;
    telemetry.shutdown().await;
    ended
}

/// The whole agent, until `stop`. It reaches the world only through `client` and `network`.
pub async fn run(
    client: kube::Client,
    network: Arc<dyn Network>,
    options: Options,
    metrics: Metrics,
    readiness: Readiness,
    stop: impl Future,
) -> Result<()> {
    let api = Api::new(client);
    let agent = Arc::new(Agent {
        cache: Cache::new(api.clone(), &options.namespaces),
        store: Store::new(api.clone(), &options.namespace),
        api,
        limits: options.limits(),
        targets: Targets::default(),
        metrics,
        inspections: Semaphore::new(CONCURRENT_INSPECTIONS),
        slots: Arc::new(Semaphore::new(options.max_concurrent as usize)),
        working: RwLock::new(()),
    });

    let result = tokio::select! {
        result = work(&agent, &options, network, readiness) => result,
        _ = stop => Ok(()),
    };
    // Dying at any point is safe. Letting the writes in flight finish only spares the next agent some work.
    let idle = tokio::time::timeout(DRAIN, agent.working.write()).await;
    tracing::info!(drained = idle.is_ok(), "stopping");
    result
}

async fn work(agent: &Arc<Agent>, options: &Options, network: Arc<dyn Network>, readiness: Readiness) -> Result<()> {
    let journals = agent.store.journals().await?;
    // Before the first list, so that it need not be made again.
    for journal in &journals {
        agent.track_inventory(&journal.value).await.map_err(|interruption| anyhow!(interruption.as_wait()))?;
    }
    agent.cache.start().await;
    // What was begun is finished or rolled back whether or not the hub can be reached.
    for journal in journals {
        Targets::resume(agent, journal);
    }
    tokio::spawn(agent.clone().trim_cache());
    link::maintain(agent, options, network, readiness).await
}
