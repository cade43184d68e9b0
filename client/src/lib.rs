//! How Ballast's programs find a Kubernetes API server, connect to it, and watch it.

pub mod request;
pub mod watch;

use std::env;

use anyhow::{Context, Result};
use hyper_timeout::TimeoutConnector;
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt, retry::RetryPolicy},
    config::KubeConfigOptions,
};
use tower::{BoxError, ServiceBuilder, retry::RetryLayer};

/// The kubeconfig, or where there is none the pod's own cluster. `Config::infer` would also take that cluster in place
/// of a kubeconfig that is broken.
pub async fn find(options: &KubeConfigOptions) -> Result<Config> {
    let named = options.context.is_some() || env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
    if named || env::home_dir().is_some_and(|home| home.join(".kube/config").exists()) {
        return Ok(Config::from_kubeconfig(options).await?);
    }
    Config::incluster().ok().context("there is no kubeconfig, and this is not a pod")
}

/// A client that repeats no request. kube would repeat a write for minutes, long after the lease or the gate that
/// allowed it had gone.
pub fn for_daemon(mut config: Config, name: &str) -> Result<Client> {
    config.default_retry = false;
    config.headers.push(("user-agent".parse()?, name.parse()?));
    connect(config)
}

pub fn connect(mut config: Config) -> Result<Client> {
    // As with kubectl, the environment's proxy is not for this machine, where the demo's clusters are.
    let is_local = matches!(config.cluster_url.host(), Some("localhost" | "127.0.0.1" | "[::1]"));
    let ambient = ["HTTPS_PROXY", "https_proxy"].map(|name| env::var(name).ok()?.parse().ok());
    if is_local && ambient.contains(&config.proxy_url) {
        config.proxy_url = None;
    }
    Ok(if config.proxy_url.is_some() { config.try_into()? } else { direct(config)? })
}

/// kube's own client leaves Nagle's algorithm on, so the first request of each connection waits 40 ms for an ACK.
fn direct(config: Config) -> kube::Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let mut tls = TimeoutConnector::new(config.rustls_https_connector_with_connector(tcp)?);
    tls.set_connect_timeout(config.connect_timeout);
    tls.set_read_timeout(config.read_timeout);
    tls.set_write_timeout(config.write_timeout);
    tls.set_reset_reader_on_write(config.reset_reader_on_write);
    let http = legacy::Builder::new(TokioExecutor::new()).pool_timer(TokioTimer::new()).build::<_, Body>(tls);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.default_retry.then(|| RetryLayer::new(RetryPolicy::server_retry())))
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}
