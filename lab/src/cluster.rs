//! One control plane, and the ways into it.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, ServiceAccount};
use kube::api::{DeleteParams, ObjectMeta, PostParams};
use kube::{Api, Client, Config};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::audit::{self, Write};
use crate::lab::Site;
use crate::node::{self, Node};
use crate::process::Process;
use crate::wait::eventually;
use crate::{control_plane, free_port, simulator};

/// The user behind [`Cluster::client`] and [`Cluster::kubeconfig`], who may do anything.
pub const ADMIN: &str = "admin";
/// The user of the controller manager, the simulator and the lab's own requests. It is not audited.
pub(crate) const MACHINERY: &str = "system:lab";

/// How to start a cluster.
#[derive(Clone, Debug)]
pub struct ClusterSpec {
    pub(crate) name: String,
    pub(crate) nodes: Nodes,
    pub(crate) audit_reads: bool,
    pub(crate) pod_security: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Nodes {
    None,
    Simulated,
    Real,
}

impl ClusterSpec {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), nodes: Nodes::Simulated, audit_reads: false, pod_security: "privileged" }
    }

    /// An API server alone, as for a pure hub: no pods, no garbage collection, and a deleted namespace never goes.
    pub fn bare(self) -> Self {
        Self { nodes: Nodes::None, ..self }
    }

    /// One real [`Node`] in place of the simulated ones. The program must have called [`node::isolate`].
    pub fn real_node(self) -> Self {
        Self { nodes: Nodes::Real, ..self }
    }

    /// The Pod Security level of namespaces that name none.
    pub fn pod_security(self, level: &'static str) -> Self {
        Self { pod_security: level, ..self }
    }

    /// Audits gets, lists and watches too, for [`Cluster::requests`].
    pub fn audit_reads(self) -> Self {
        Self { audit_reads: true, ..self }
    }
}

impl From<&str> for ClusterSpec {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

pub struct Cluster {
    spec: ClusterSpec,
    address: SocketAddr,
    kubeconfig: PathBuf,
    pub(crate) admin_token: String,
    machinery_token: String,
    audit: audit::Log,
    simulator: JoinSet<()>,
    node: Option<Node>,
    controller_manager: Option<Process>,
    api_server: Process,
    pub(crate) site: Arc<Site>,
}

impl Cluster {
    pub(crate) async fn start(site: Arc<Site>, spec: ClusterSpec) -> Result<Self> {
        let name = spec.name.clone();
        let plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '.';
        ensure!(
            !name.is_empty() && name.chars().all(plain),
            "{name:?} cannot name a cluster: use letters, digits, - and ."
        );
        if spec.nodes == Nodes::Real {
            node::cgroup()?;
        }
        let folder = site.dir.join(site.unique(&name));
        fs::create_dir(&folder)?;

        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, free_port()));
        let [admin_token, machinery_token] = rand::random::<[[u8; 16]; 2]>().map(hex::encode);
        let users = format!("{admin_token},{ADMIN},1,system:masters\n{machinery_token},{MACHINERY},2,system:masters\n");
        let mut cluster = Self {
            api_server: control_plane::start_api_server(&site, &spec, &folder, address.port(), &users)?,
            audit: audit::Log::new(folder.join(audit::LOG)),
            kubeconfig: PathBuf::new(),
            simulator: JoinSet::new(),
            node: None,
            controller_manager: None,
            spec,
            address,
            admin_token,
            machinery_token,
            site,
        };
        cluster.kubeconfig = cluster.write_kubeconfig(address, &cluster.admin_token, "default")?;
        cluster.await_api_server().await?;
        if cluster.spec.nodes != Nodes::None {
            let kubeconfig = cluster.write_kubeconfig(address, &cluster.machinery_token, "default")?;
            let manager = control_plane::start_controller_manager(&cluster.site, &cluster.spec, &folder, &kubeconfig)?;
            let client = cluster.machinery_client();
            if cluster.spec.nodes == Nodes::Real {
                let from_node = SocketAddr::from((node::GATEWAY, address.port()));
                let kubeconfig = cluster.write_kubeconfig(from_node, &cluster.machinery_token, "default")?;
                cluster.node = Some(Node::start(cluster.site.clone(), &name, &folder, &kubeconfig, client).await?);
            } else {
                simulator::furnish(&client).await?;
                cluster.simulator.spawn_on(simulator::run(client), &cluster.site.runtime);
            }
            cluster.await_controllers(&manager).await?;
            cluster.controller_manager = Some(manager);
        }
        Ok(cluster)
    }

    async fn await_api_server(&self) -> Result<()> {
        let client = self.machinery_client();
        eventually(&format!("the API server of {}", self.name()), || async {
            self.api_server.ensure_running()?;
            for path in ["/readyz", "/api/v1/namespaces/default"] {
                if client.request_text(hyper::Request::get(path).body(Vec::new())?).await.is_err() {
                    return Ok(None);
                }
            }
            Ok(Some(()))
        })
        .await
    }

    /// The garbage collector is the last to start, and has started once an orphaning delete completes.
    async fn await_controllers(&self, manager: &Process) -> Result<()> {
        let client = self.machinery_client();
        let probes = Api::<ConfigMap>::namespaced(client.clone(), "default");
        let accounts = Api::<ServiceAccount>::namespaced(client, "default");
        probes.create(&PostParams::default(), &ConfigMap { metadata: named("probe"), ..Default::default() }).await?;
        probes.delete("probe", &DeleteParams::orphan()).await?;
        eventually(&format!("the controllers of {}", self.name()), || async {
            manager.ensure_running()?;
            Ok((probes.get_opt("probe").await?.is_none() && accounts.get_opt("default").await?.is_some()).then_some(()))
        })
        .await
    }

    pub fn name(&self) -> &str {
        &self.spec.name
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A new client, on the caller's runtime, that retries nothing.
    pub fn client(&self) -> Client {
        self.client_at(self.address, Some(&self.admin_token))
    }

    /// Panics unless the cluster was started with [`ClusterSpec::real_node`].
    pub fn node(&self) -> &Node {
        self.node.as_ref().unwrap_or_else(|| panic!("{} has no real node", self.name()))
    }

    /// To freeze or to measure.
    pub fn api_server(&self) -> &Process {
        &self.api_server
    }

    /// To freeze, which holds up garbage collection and the replacing of pods. A bare cluster has none.
    pub fn controller_manager(&self) -> Option<&Process> {
        self.controller_manager.as_ref()
    }

    /// Makes sure of the namespace, and waits for its `default` ServiceAccount, without which pods are refused.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        let client = self.machinery_client();
        create_if_absent(Api::all(client.clone()), Namespace { metadata: named(name), ..Default::default() }).await?;
        let accounts = Api::<ServiceAccount>::namespaced(client, name);
        eventually("the default ServiceAccount", || async {
            Ok((self.spec.nodes == Nodes::None || accounts.get_opt("default").await?.is_some()).then_some(()))
        })
        .await
    }

    /// A kubeconfig with the ServiceAccount's rights and no others. Makes the account and its namespace if need be.
    pub async fn kubeconfig_for_service_account(&self, namespace: &str, name: &str) -> Result<PathBuf> {
        self.write_kubeconfig(self.address, &self.service_account_token(namespace, name).await?, namespace)
    }

    /// Every create, update, patch and delete so far, dry runs and refusals too, in the order that they completed.
    /// Those of Kubernetes itself and of the lab are left out.
    pub fn writes(&self) -> Result<Vec<Write>> {
        self.writes_since(SystemTime::UNIX_EPOCH)
    }

    pub fn writes_since(&self, since: SystemTime) -> Result<Vec<Write>> {
        self.audit.select(|entry| entry.at >= since && entry.is_write())
    }

    /// The writes and the reads. Needs [`ClusterSpec::audit_reads`].
    pub fn requests(&self) -> Result<Vec<Write>> {
        ensure!(self.spec.audit_reads, "{} was not started with `audit_reads`", self.name());
        self.audit.select(|_| true)
    }

    pub(crate) async fn service_account_token(&self, namespace: &str, name: &str) -> Result<String> {
        self.create_namespace(namespace).await?;
        let accounts = Api::<ServiceAccount>::namespaced(self.machinery_client(), namespace);
        create_if_absent(accounts.clone(), ServiceAccount { metadata: named(name), ..Default::default() }).await?;
        let request = json!({"spec": {"expirationSeconds": 7 * 24 * 3600}});
        let reply: Value = accounts.create_subresource("token", name, &PostParams::default(), &request).await?;
        Ok(reply["status"]["token"].as_str().context("the API server issued no token")?.to_owned())
    }

    /// A client on the lab's runtime, so it outlives the caller's.
    pub(crate) fn machinery_client(&self) -> Client {
        let _on_lab = self.site.runtime.enter();
        self.client_at(self.address, Some(&self.machinery_token))
    }

    pub(crate) fn client_at(&self, address: SocketAddr, token: Option<&str>) -> Client {
        let mut config = Config::new(format!("https://{address}").parse().expect("an address makes a URL"));
        config.root_cert = Some(vec![self.site.identity.certificate_der.clone()]);
        config.auth_info.token = token.map(Into::into);
        config.default_retry = false;
        ballast_client::connect(config).expect("the lab's own certificate and token are valid")
    }

    pub(crate) fn write_kubeconfig(&self, address: SocketAddr, token: &str, namespace: &str) -> Result<PathBuf> {
        let name = self.name();
        let authority = ByteString(self.site.identity.certificate_pem.clone().into_bytes());
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
            "clusters": [{"name": name, "cluster": {"server": format!("https://{address}"), "certificate-authority-data": authority}}],
            "users": [{"name": name, "user": {"token": token}}],
        });
        // A cluster's first kubeconfig is the one that people type, so it gets the plain name.
        let path = |stem: &str| self.site.dir.join(format!("{stem}.kubeconfig"));
        let (file, path) = match fs::File::create_new(path(name)) {
            Ok(file) => (file, path(name)),
            Err(_) => {
                let path = path(&self.site.unique(name));
                (fs::File::create_new(&path)?, path)
            }
        };
        serde_json::to_writer_pretty(file, &config)?;
        Ok(path)
    }
}

fn named(name: &str) -> ObjectMeta {
    ObjectMeta { name: Some(name.to_owned()), ..Default::default() }
}

async fn create_if_absent<K>(api: Api<K>, object: K) -> Result<()>
where
    K: Clone + std::fmt::Debug + serde::Serialize + serde::de::DeserializeOwned,
{
    match api.create(&PostParams::default(), &object).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        result => Ok(result.map(drop)?),
    }
}
