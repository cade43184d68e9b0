use anyhow::Result;
use ballast_core::spec::Span;
use ballast_resources::join::invite;
use k8s_openapi::api::apps::v1::Deployment;
use kube::Api;

use crate::{
    hub::{CONTROLLER_NAMESPACE, Hub, is_forbidden},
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
        let registry = if self.token_only { None } else { registry(hub).await? };
        let token = invite(&hub.client, &hub.options.controller_namespace, cluster, &labels, self.ttl.0).await?;
        if self.token_only {
            return Ok(say(token)?);
        }
        note(format!(
            "Run this within {}, with --kube-context added for {cluster}. The token is a secret, and works once.",
            self.ttl
        ));
        let mut install = format!("helm upgrade --install ballast-agent {}", shell_word(&self.chart));
        match registry {
            // Not --set-string, which would win over a --set that the user adds.
            Some(registry) => install += &format!(" --set image.registry={}", shell_word(&registry)),
            None => note("Add --set image.registry=REGISTRY too: the controller's Deployment does not tell."),
        }
        Ok(say(format!(
            "{install} --namespace {CONTROLLER_NAMESPACE} --create-namespace --set-string joinToken={token}"
        ))?)
    }
}

/// Where the controller's image comes from, if its chart installed it and the user may look.
async fn registry(hub: &Hub) -> Result<Option<String>> {
    let deployments = Api::<Deployment>::namespaced(hub.client.clone(), &hub.options.controller_namespace);
    let deployment = match deployments.get_opt("ballast-controller").await {
        Err(error) if is_forbidden(&error) => None,
        found => found?,
    };
    let containers = deployment.and_then(|it| it.spec.template.spec).into_iter().flat_map(|pod| pod.containers);
    let mut images = containers.filter_map(|it| it.image);
    Ok(images.find_map(|image| Some(image.rsplit_once("/ballast-controller:")?.0.into())))
}
