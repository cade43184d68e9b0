//! The command line.

use std::net::SocketAddr;

use ballast_core::spec::Span;
use clap::Parser;

/// Rolls StatefulSets out across a fleet of clusters. Finds the hub's Kubernetes API as kubectl does.
#[derive(Clone, Debug, Parser)]
#[command(name = "ballast-controller", version)]
pub struct Options {
    /// Where the controller keeps its lease, ledger and CA
    #[arg(long, env = "BALLAST_NAMESPACE", default_value = "ballast-system")]
    pub(crate) namespace: String,

    /// Where to listen for agents and for the CLI
    #[arg(long, env = "BALLAST_LISTEN", value_name = "ADDR", default_value = "0.0.0.0:8443")]
    pub(crate) listen: SocketAddr,

    /// The address at which member clusters reach --listen. Join tokens carry it
    #[arg(long, env = "BALLAST_ADVERTISE", value_name = "HOST:PORT", value_parser = host_and_port)]
    pub(crate) advertise: String,

    /// A kubernetes.io/tls Secret with a CA to use, in place of one that the controller makes
    #[arg(long, env = "BALLAST_CA_SECRET", value_name = "NAME")]
    pub(crate) ca_secret: Option<String>,

    /// How long an agent's certificate lasts. An agent that is away for half of it may have to join again
    #[arg(long, env = "BALLAST_CERTIFICATE_LIFETIME", value_name = "DURATION", default_value = "8760h")]
    pub(crate) certificate_lifetime: Span,

    /// The controller's own pod, to label ballast.dev/leader=true while it leads, for a Service to select
    #[arg(long, env = "BALLAST_POD_NAME", value_name = "NAME")]
    pub(crate) pod_name: Option<String>,

    #[command(flatten)]
    pub(crate) telemetry: ballast_telemetry::Options,
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    let sound = |(host, port): &(&str, &str)| !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok();
    text.rsplit_once(':').filter(sound).map(|_| text.into()).ok_or("expected HOST:PORT, such as hub.example.com:8443")
}
