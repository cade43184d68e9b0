use anyhow::Result;
use ballast_controller::join::invite;
use ballast_core::spec::Span;

use crate::{
    hub::{CONTROLLER_NAMESPACE, Hub},
    selector,
    term::{note, say, shell_word},
};

#[derive(clap::Args)]
pub struct Args {
    /// The name of its FleetCluster
    cluster: String,

    /// A label for the FleetCluster; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = selector::label, value_delimiter = ',')]
    labels: Vec<(String, String)>,

    /// How long the token may go unused
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    ttl: Span,

    /// Print only the token
    #[arg(long)]
    token_only: bool,

    /// The agent's Helm chart
    #[arg(long, default_value = "deploy/charts/ballast-agent")]
    chart: String,
}

impl Args {
    pub async fn run(self, hub: &Hub) -> Result<()> {
        let (cluster, labels) = (&self.cluster, self.labels.into_iter().collect());
        let token = invite(&hub.client, &hub.options.controller_namespace, cluster, &labels, self.ttl.0).await?;
        if self.token_only {
            return Ok(say(token)?);
        }
        note(format!("Run this against {cluster} within {}. The token is a secret, and works once.", self.ttl));
        let install = format!("helm upgrade --install ballast-agent {}", shell_word(&self.chart));
        Ok(say(format!(
            "{install} --namespace {CONTROLLER_NAMESPACE} --create-namespace --set-string joinToken={token}"
        ))?)
    }
}
