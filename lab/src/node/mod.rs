//! A real node: containerd, runc, the kubelet and kube-proxy, with a scheduler to feed them. It needs root.
//!
//! [`isolate`] first moves the whole program to a network of its own, which leads nowhere. There each node is one more
//! network and mount namespace, at the end of a veth pair. The program can reach every node and pod by address.
//!
//! There is no registry, so images are [loaded](Node::load), and no cluster DNS. Volumes are folders on this machine.

mod config;
mod image;
mod isolation;

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{self as core, PersistentVolume};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::PostParams;
use kube::{Api, Client};
use serde_json::from_value;

use crate::control_plane::path_flag;
use crate::install::NodePrograms;
use crate::lab::Site;
use crate::process::Process;
use crate::wait::eventually;
pub use image::Image;
pub(crate) use isolation::cgroup;
pub use isolation::isolate;

/// Where nodes and pods find the API servers.
pub(crate) const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 200, 0, 1);
const NAME: &str = "node";
/// Nothing makes volumes on demand, so this many lie ready.
const VOLUMES: usize = 16;

pub struct Node {
    address: Ipv4Addr,
    folder: PathBuf,
    /// containerd is the first, and holds the node's namespaces.
    processes: Vec<Process>,
    site: Arc<Site>,
}

impl Node {
    pub(crate) async fn start(
        site: Arc<Site>,
        cluster: &str,
        folder: &Path,
        kubeconfig: &Path,
        client: Client,
    ) -> Result<Self> {
        static NEXT: AtomicU8 = AtomicU8::new(2);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        let (address, pods) = (Ipv4Addr::new(10, 200, 0, number), format!("10.201.{number}.0/24"));
        let programs = NodePrograms::find().await?;
        let cgroup = format!("/{}/node{number}", cgroup()?);
        config::write(folder, address, &pods, &cgroup, kubeconfig)?;

        let script = ["-c", include_str!("node.sh"), "node.sh", &format!("node{number}")];
        let mut containerd = Command::new("sh");
        containerd.args(script).args([GATEWAY.to_string(), address.to_string(), pods, cgroup]).current_dir(folder);
        let containerd = site.spawn(&format!("{cluster}-containerd"), &mut containerd)?;
        let mut node = Self { address, folder: folder.into(), processes: vec![containerd], site };
        eventually("containerd to listen", || async {
            node.ensure_running()?;
            Ok(folder.join(config::SOCKET).exists().then_some(()))
        })
        .await?;
        node.load(&Image::pause(folder)?).await?;

        let on_node = [format!("--hostname-override={NAME}"), path_flag("kubeconfig", kubeconfig)];
        let kubelet = [path_flag("config", folder.join(config::KUBELET)), format!("--node-ip={address}")];
        node.run(cluster, &programs.kubelet, &[on_node.clone(), kubelet].concat())?;
        let scheduler = [&on_node[1], "--secure-port=0", "--leader-elect=false"].map(String::from);
        node.run(cluster, &programs.scheduler, &scheduler)?;
        node.run(cluster, &programs.proxy, &[path_flag("config", folder.join(config::PROXY))])?;

        node.provide_volumes(&client).await?;
        let nodes = Api::<core::Node>::all(client);
        eventually(&format!("the node of {cluster} to be Ready"), || async {
            node.ensure_running()?;
            let conditions = nodes.get_opt(NAME).await?.and_then(|it| it.status?.conditions).unwrap_or_default();
            Ok(conditions.iter().any(|it| it.type_ == "Ready" && it.status == "True").then_some(()))
        })
        .await?;
        Ok(node)
    }

    /// Where its node ports are, for this program and for the pods of every cluster.
    pub fn address(&self) -> Ipv4Addr {
        self.address
    }

    pub async fn load(&self, image: &Image) -> Result<()> {
        let mut ctr = Command::new("ctr");
        ctr.arg(path_flag("address", self.folder.join(config::SOCKET)));
        let import =
            self.site.spawn("ctr", ctr.args(["--namespace=k8s.io", "images", "import"]).arg(&image.archive))?;
        ensure!(import.wait().await?.success(), "cannot load {}: {}", image.archive.display(), import.log());
        Ok(())
    }

    /// An error, with the end of its log, if one of the node's programs has exited.
    pub fn ensure_running(&self) -> Result<()> {
        self.processes.iter().try_for_each(Process::ensure_running)
    }

    fn run(&mut self, cluster: &str, program: &Path, arguments: &[String]) -> Result<()> {
        let name = program.file_name().context("a program has no name")?.display();
        let mut command = Command::new("nsenter");
        command.args(["--net", "--mount", "--uts", &format!("--target={}", self.processes[0].pid())]);
        // The user's proxy settings are not meant for these programs.
        command.arg(program).args(arguments).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        self.processes.push(self.site.spawn(&format!("{cluster}-{name}"), &mut command)?);
        Ok(())
    }

    async fn provide_volumes(&self, client: &Client) -> Result<()> {
        let class: StorageClass = from_value(config::storage_class())?;
        Api::all(client.clone()).create(&PostParams::default(), &class).await?;
        for number in 0..VOLUMES {
            let name = format!("volume-{number}");
            let path = self.folder.join(&name);
            fs::create_dir(&path)?;
            let volume: PersistentVolume = from_value(config::volume(&name, &path))?;
            Api::all(client.clone()).create(&PostParams::default(), &volume).await?;
        }
        Ok(())
    }
}
