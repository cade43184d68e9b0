//! Finding the hub as kubectl would, and the controller through it.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use ballast_proto::{
    Trust, dial_as,
    wire::{Fleet, WatchRequest, operator_api_client::OperatorApiClient},
};
use ballast_resources::{FleetWorkload, join::hub_info};
use futures::{Stream, stream};
use kube::{
    Api, Client, Config,
    client::ConfigExt,
    config::{KubeConfigOptions, Kubeconfig},
};
use tonic::body::Body;
use tower::{BoxError, ServiceBuilder, util::BoxCloneSyncService};

pub const CONTROLLER_NAMESPACE: &str = "ballast-system";
/// Short, since some commands have the hub's API to fall back on.
const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_secs(2);
const MAX_ANSWER_BYTES: usize = 256 << 20;

pub type Operator = OperatorApiClient<BoxCloneSyncService<http::Request<Body>, http::Response<Body>, tonic::Status>>;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Options {
    /// The namespace; by default that of the context
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,

    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,

    /// The kubeconfig file, in place of KUBECONFIG and ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The namespace in which the controller runs
    #[arg(long, global = true, env = "BALLAST_CONTROLLER_NAMESPACE", default_value = CONTROLLER_NAMESPACE, value_name = "NAMESPACE")]
    pub controller_namespace: String,

    /// Where to reach the controller, such as a port-forward, in place of the address that it advertises
    #[arg(long, global = true, env = "BALLAST_CONTROLLER", value_name = "HOST:PORT")]
    pub controller: Option<String>,
}

impl Options {
    pub async fn config(&self) -> Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        match &self.kubeconfig {
            Some(file) => Ok(Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?),
            None => ballast_client::find(&options).await,
        }
    }

    pub async fn connect(&self) -> Result<Hub> {
        let config = self.config().await.context("cannot find the cluster; set KUBECONFIG, or try `ballast demo`")?;
        Ok(Hub { client: ballast_client::connect(config.clone())?, config, options: self.clone() })
    }
}

pub fn is_forbidden(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 403)
}

#[derive(Clone)]
pub struct Hub {
    pub client: Client,
    pub options: Options,
    config: Config,
}

impl Hub {
    pub fn namespace(&self) -> &str {
        self.options.namespace.as_deref().unwrap_or(&self.config.default_namespace)
    }

    pub fn workloads(&self) -> Api<FleetWorkload> {
        Api::namespaced(self.client.clone(), self.namespace())
    }

    pub async fn workload(&self, name: &str) -> Result<FleetWorkload> {
        match self.workloads().get(name).await {
            // Without details, it is the kind that was not found.
            Err(kube::Error::Api(status)) if status.is_not_found() && status.details.is_some() => {
                bail!("the namespace {} has no FleetWorkload {name}", self.namespace())
            }
            found => Ok(found?),
        }
    }

    /// The operator API, with the kubeconfig's credentials. They go only to a server signed by the CA that the hub
    /// itself names.
    pub async fn operator(&self) -> Result<Operator> {
        let info = hub_info(&self.client, &self.options.controller_namespace).await?;
        let address = self.options.controller.as_ref().unwrap_or(&info.address);
        let tls = self.config.rustls_client_config()?;
        let dialled = tokio::time::timeout(DIAL_TIMEOUT, dial_as(address, Trust::Bundle(&info.ca_bundle), &tls)).await;
        let channel = dialled.map_err(|_| anyhow!("the controller at {address} does not answer"))??;
        let service = ServiceBuilder::new()
            .map_err(|error: BoxError| tonic::Status::from_error(error))
            .option_layer(self.config.auth_layer()?)
            .map_err(BoxError::from)
            .service(channel);
        Ok(OperatorApiClient::new(BoxCloneSyncService::new(service)).max_decoding_message_size(MAX_ANSWER_BYTES))
    }

    /// The fleet as it changes. It never ends: after an error it pauses, and finds the controller again.
    pub fn fleet(&self, request: WatchRequest) -> impl Stream<Item = Result<Fleet>> + use<> {
        let watch = Watch { hub: self.clone(), request, stream: None };
        stream::unfold((watch, false), async |(mut watch, failed)| {
            if failed {
                watch.stream = None;
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            let update = watch.next().await;
            let failed = update.is_err();
            Some((update, (watch, failed)))
        })
    }
}

struct Watch {
    hub: Hub,
    request: WatchRequest,
    stream: Option<tonic::Streaming<Fleet>>,
}

impl Watch {
    /// The controller ends a stream now and then, to check the user's rights anew.
    async fn next(&mut self) -> Result<Fleet> {
        if let Some(stream) = &mut self.stream
            && let Some(fleet) = stream.message().await?
        {
            return Ok(fleet);
        }
        let stream = self.hub.operator().await?.watch(self.request.clone()).await?.into_inner();
        self.stream.insert(stream).message().await?.context("the controller closed the stream")
    }
}
