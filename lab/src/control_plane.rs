//! The command lines of etcd, the API server and the controller manager.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};

use crate::cluster::{ClusterSpec, Nodes};
use crate::lab::Site;
use crate::node::GATEWAY;
use crate::process::Process;
use crate::wait::eventually;

/// etcd asks for no password, so it listens on a socket in the lab's private folder. It wants the name to look like an
/// address, and the path is relative to the working folder, which keeps it within the limit on socket paths.
const ETCD_SOCKET: &str = "etcd:0";

/// Only for real nodes: the API server refuses the loopback addresses that simulated pods have as endpoints.
const NODE_CONTROLLERS: &[&str] = &["endpointslice-controller", "persistentvolume-binder-controller"];

const CONTROLLERS: &[&str] = &[
    "clusterrole-aggregation-controller",
    "deployment-controller",
    "disruption-controller",
    "garbage-collector-controller",
    "job-controller",
    "namespace-controller",
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
    "replicaset-controller",
    "resourcequota-controller",
    "root-ca-certificate-publisher-controller",
    "serviceaccount-controller",
    "statefulset-controller",
    "ttl-after-finished-controller",
];

/// The user's proxy settings and `ETCD_*` variables are not meant for these programs.
fn command(site: &Site, program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().current_dir(&site.dir);
    command
}

pub(crate) fn path_flag(name: &str, path: impl AsRef<Path>) -> String {
    format!("--{name}={}", path.as_ref().display())
}

pub(crate) async fn start_etcd(site: &Site, data: &Path) -> Result<Process> {
    let etcd = site.spawn(
        "etcd",
        command(site, &site.programs.etcd).args([
            &path_flag("data-dir", data),
            &format!("--listen-client-urls=unix://{ETCD_SOCKET}"),
            &format!("--advertise-client-urls=unix://{ETCD_SOCKET}"),
            "--listen-peer-urls=unix://etcd-peer:0",
            "--enable-grpc-gateway=false",
            // The log since the last snapshot stays in memory.
            "--snapshot-count=10000",
        ]),
    )?;
    eventually("etcd to listen", || async {
        etcd.ensure_running()?;
        Ok(site.dir.join(ETCD_SOCKET).exists().then_some(()))
    })
    .await?;
    Ok(etcd)
}

/// `folder` is the cluster's own, and `users` the rows of a static token file.
pub(crate) fn start_api_server(
    site: &Site,
    spec: &ClusterSpec,
    folder: &Path,
    port: u16,
    users: &str,
) -> Result<Process> {
    let file =
        |flag, name, content: &str| fs::write(folder.join(name), content).map(|()| path_flag(flag, folder.join(name)));
    let (listen, advertise, endpoints) = match spec.nodes {
        // The lab is isolated, so any address is one of its own.
        Nodes::Real => (Ipv4Addr::UNSPECIFIED, GATEWAY, "lease"),
        Nodes::Simulated | Nodes::None => (Ipv4Addr::LOCALHOST, Ipv4Addr::LOCALHOST, "none"),
    };
    let signer = rcgen::KeyPair::generate()?;
    site.spawn(
        &format!("{}-apiserver", spec.name),
        command(site, &site.programs.api_server).args([
            &format!("--etcd-servers=unix://{ETCD_SOCKET}"),
            &format!("--etcd-prefix=/{}", site.unique(&spec.name)),
            &format!("--secure-port={port}"),
            &format!("--bind-address={listen}"),
            &format!("--advertise-address={advertise}"),
            &format!("--endpoint-reconciler-type={endpoints}"),
            "--kubelet-preferred-address-types=InternalIP",
            "--service-cluster-ip-range=10.96.0.0/16",
            // Otherwise a webhook that names a Service would be dialled at its cluster IP, off this machine.
            "--enable-aggregator-routing",
            &file("tls-cert-file", "tls.crt", &site.identity.certificate_pem)?,
            &file("tls-private-key-file", "tls.key", &site.identity.key_pem)?,
            &file("token-auth-file", "tokens.csv", users)?,
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            &file("service-account-key-file", "signer.pub", &signer.public_key_pem())?,
            &file("service-account-signing-key-file", "signer.key", &signer.serialize_pem())?,
            "--allow-privileged",
            &file("admission-control-config-file", "admission.json", &admission(spec).to_string())?,
            // No node controller runs that would take the taint off again.
            "--disable-admission-plugins=TaintNodesByCondition",
            &file("audit-policy-file", "audit-policy.json", &crate::audit::policy(spec.audit_reads).to_string())?,
            &path_flag("audit-log-path", folder.join(crate::audit::LOG)),
            // In megabytes: never rotated.
            "--audit-log-maxsize=1000000",
            "--enable-priority-and-fairness=false",
            "--max-requests-inflight=2000",
            "--max-mutating-requests-inflight=2000",
            // With it, a watch from version 0 fails, for want of progress reports that the pinned etcd cannot give.
            "--feature-gates=WatchList=false",
            "--profiling=false",
        ]),
    )
}

fn admission(spec: &ClusterSpec) -> Value {
    let pod_security = json!({
        "apiVersion": "pod-security.admission.config.k8s.io/v1",
        "kind": "PodSecurityConfiguration",
        "defaults": {"enforce": spec.pod_security},
    });
    json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": [{"name": "PodSecurity", "configuration": pod_security}],
    })
}

pub(crate) fn start_controller_manager(
    site: &Site,
    spec: &ClusterSpec,
    folder: &Path,
    kubeconfig: &Path,
) -> Result<Process> {
    let controllers = [CONTROLLERS, if spec.nodes == Nodes::Real { NODE_CONTROLLERS } else { &[] }].concat();
    site.spawn(
        &format!("{}-controller-manager", spec.name),
        command(site, &site.programs.controller_manager).args([
            &path_flag("kubeconfig", kubeconfig),
            &path_flag("root-ca-file", folder.join("tls.crt")),
            &format!("--controllers={}", controllers.join(",")),
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=2000",
            "--kube-api-burst=4000",
            "--concurrent-statefulset-syncs=20",
        ]),
    )
}
