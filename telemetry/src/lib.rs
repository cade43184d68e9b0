//! Logs, traces, metrics and health endpoints, set up the same way for both daemons.
//!
//! - `logs` writes text or JSON to stderr.
//! - `otlp` exports spans, when the standard `OTEL_*` variables ask for it.
//! - `admin` serves `/healthz`, `/readyz` and `/metrics`, on a socket from [`listen()`].
//! - [`trace`] carries a trace from one process to the next.

mod admin;
mod listen;
mod logs;
mod otlp;
pub mod trace;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use prometheus_client::registry::Registry;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

pub use admin::Readiness;
pub use listen::listen;
pub use logs::LogFormat;

const ADMIN_BACKLOG: u32 = 128;

/// The flags that every daemon has.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "telemetry")]
pub struct Options {
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "BALLAST_ADMIN_LISTEN", value_name = "ADDR", default_value = "0.0.0.0:9090")]
    pub admin_listen: SocketAddr,

    /// How to write logs
    #[arg(long, env = "BALLAST_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    /// What to log: a level, or a filter such as info,ballast_agent=debug
    #[arg(long, env = "BALLAST_LOG_LEVEL", value_name = "FILTER", default_value = "info")]
    pub log_level: String,
}

/// A process's running telemetry.
pub struct Telemetry {
    admin_address: SocketAddr,
    readiness: Readiness,
    traces: Option<otlp::Traces>,
}

impl Telemetry {
    /// Sets up the process's one subscriber and its TLS provider, and starts the admin server, not yet ready.
    ///
    /// Wrong `OTEL_*` settings cost a warning and the traces, not the daemon: platforms inject those variables.
    pub async fn start(service_name: &str, options: &Options, registry: Registry) -> Result<Self> {
        // An error only says that a provider is installed already.
        #[allow(deprecated, reason = "kube is built on ring, which lacks only post-quantum key exchange")]
        rustls::crypto::ring::default_provider().install_default().ok();

        let (traces, unusable) = match otlp::Traces::from_environment(service_name) {
            Ok(traces) => (traces, None),
            Err(error) => (None, Some(error)),
        };
        tracing_subscriber::registry()
            .with(logs::layer(options.log_format, &options.log_level, std::io::stderr)?)
            .with(traces.as_ref().map(otlp::Traces::layer))
            .try_init()?;
        if let Some(error) = unusable {
            tracing::warn!("traces are off: {error:#}");
        }

        let listener = listen(options.admin_listen, ADMIN_BACKLOG)
            .with_context(|| format!("cannot listen on {} (--admin-listen)", options.admin_listen))?;
        let admin_address = listener.local_addr()?;
        let readiness = Readiness::default();
        tokio::spawn(axum::serve(listener, admin::routes(readiness.clone(), registry)).into_future());
        tracing::info!(address = %admin_address, "serving health and metrics");

        Ok(Self { admin_address, readiness, traces })
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.admin_address
    }

    pub fn readiness(&self) -> Readiness {
        self.readiness.clone()
    }

    /// Sends the spans that have ended. Returns within two seconds, whatever the collector does.
    pub async fn shutdown(self) {
        self.readiness.set(false);
        if let Some(traces) = self.traces {
            traces.flush().await;
        }
    }
}

/// Makes a panic in any task end the process. A daemon may die at any point, but must not run on with a part missing.
pub fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

/// Resolves on SIGTERM or SIGINT. Signals are caught from the first poll on, so keep one future and poll it early.
pub async fn terminated() {
    let listen = |kind| signal(kind).expect("any process may handle SIGTERM and SIGINT");
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate()), listen(SignalKind::interrupt()));
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
}

#[cfg(test)]
mod tests;
