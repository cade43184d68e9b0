use ballast_core::member::agent_limits::AgentLimits;

/// Carries out a Ballast hub's plans in this cluster
#[derive(clap::Parser)]
#[command(name = "ballast-agent", version)]
pub struct Options {
    /// Where the agent keeps its identity and journals
    #[arg(long, env = "BALLAST_NAMESPACE", default_value = "ballast-system")]
    pub namespace: String,

    /// From `ballast join`. Needed only until the agent has joined
    #[arg(long, env = "BALLAST_JOIN_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    pub join_token: Option<String>,

    /// The controller's address, if not the one in the join token
    #[arg(long, env = "BALLAST_CONTROLLER", value_name = "HOST:PORT")]
    pub controller: Option<String>,

    /// Run workloads in these namespaces only
    #[arg(long, env = "BALLAST_NAMESPACES", value_name = "NAME,...", value_delimiter = ',')]
    pub namespaces: Vec<String>,

    /// Let workloads bring roles and bindings
    #[arg(long, env = "BALLAST_ALLOW_RBAC")]
    pub allow_rbac: bool,

    /// Let workloads bring cluster-scoped objects
    #[arg(long, env = "BALLAST_ALLOW_CLUSTER_SCOPED")]
    pub allow_cluster_scoped: bool,

    /// Let pods go beyond the baseline Pod Security level, in any namespace that admits them
    #[arg(long, env = "BALLAST_ALLOW_PRIVILEGED")]
    pub allow_privileged: bool,

    /// The most workloads changed at once
    #[arg(long, env = "BALLAST_MAX_CONCURRENT", value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub max_concurrent: u32,

    #[command(flatten)]
    pub telemetry: ballast_telemetry::Options,
}

impl Options {
    pub(crate) fn limits(&self) -> AgentLimits {
        AgentLimits {
            own_namespace: self.namespace.clone(),
            namespaces: self.namespaces.clone(),
            allow_rbac: self.allow_rbac,
            allow_cluster_scoped: self.allow_cluster_scoped,
            allow_privileged: self.allow_privileged,
        }
    }
}
