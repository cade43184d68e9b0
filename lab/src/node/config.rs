//! A node's configuration files. Much of it turns off something that would reach beyond the node's namespaces.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::image::PAUSE;

pub(super) const SOCKET: &str = "containerd.sock";
pub(super) const KUBELET: &str = "kubelet.json";
pub(super) const PROXY: &str = "kube-proxy.json";
const CNI_FOLDERS: [&str; 3] = ["/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"];
const CLASS: &str = "standard";

pub(super) fn write(folder: &Path, address: Ipv4Addr, pods: &str, cgroup: &str, kubeconfig: &Path) -> Result<()> {
    let network = json!({
        "cniVersion": "1.0.0",
        "name": "pods",
        "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": pods, "routes": [{"dst": "0.0.0.0/0"}]}}],
    });
    fs::create_dir(folder.join("cni"))?;
    fs::write(folder.join("cni/pods.conflist"), network.to_string())?;
    fs::write(folder.join("containerd.toml"), containerd(folder)?)?;
    fs::write(folder.join(KUBELET), kubelet(folder, address, cgroup).to_string())?;
    Ok(fs::write(folder.join(PROXY), proxy(kubeconfig).to_string())?)
}

fn containerd(folder: &Path) -> Result<String> {
    let plugins = CNI_FOLDERS.into_iter().find(|it| Path::new(it).join("ptp").exists());
    let plugins = plugins.context("real nodes need the CNI plugins; .ci/install installs them")?;
    let (socket, networks) = (json!(folder.join(SOCKET)), json!(folder.join("cni")));
    Ok(format!(
        r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[grpc]
address = {socket}

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
restrict_oom_score_adj = true
disable_apparmor = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{plugins}"
conf_dir = {networks}
"#
    ))
}

fn kubelet(folder: &Path, address: Ipv4Addr, cgroup: &str) -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": address,
        "containerRuntimeEndpoint": format!("unix://{}", folder.join(SOCKET).display()),
        // Only the lab can reach it.
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupRoot": cgroup,
        "enforceNodeAllocatable": [],
        "makeIPTablesUtilChains": false,
        "oomScoreAdj": 0,
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "resolvConf": "",
        "failSwapOn": false,
        // A loaded image cannot be pulled again, and a full disk on this machine is no reason to evict.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "0%"},
    })
}

fn proxy(kubeconfig: &Path) -> Value {
    json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "mode": "iptables",
        "hostnameOverride": super::NAME,
        "clientConnection": {"kubeconfig": kubeconfig},
        "oomScoreAdj": 0,
        // The size of the table is the whole machine's.
        "conntrack": {"maxPerCore": 0},
    })
}

pub(super) fn storage_class() -> Value {
    json!({
        "metadata": {"name": CLASS, "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
        "provisioner": "kubernetes.io/no-provisioner",
    })
}

pub(super) fn volume(name: &str, path: &Path) -> Value {
    json!({
        "metadata": {"name": name},
        "spec": {
            "storageClassName": CLASS,
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Gi"},
            "hostPath": {"path": path, "type": "Directory"},
        },
    })
}
