//! Two clusters with a real node each, worked with the commands that the manual gives.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use ballast_lab::{Cluster, ClusterSpec, Lab, Observer, eventually, node::Image};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::support::{Object, Objects, Workload};

/// It is a member too.
pub const HUB: &str = "hub";
pub const EDGE: &str = "edge";
pub const SYSTEM: &str = "ballast-system";
const CONTROLLER_PORT: u16 = 30443;

pub struct Fleet {
    pub lab: Lab,
    helm: PathBuf,
}

impl Fleet {
    pub async fn start(helm: PathBuf) -> Result<Self> {
        let lab = Lab::start_with([HUB, EDGE].map(|name| ClusterSpec::new(name).real_node()).into()).await?;
        Ok(Self { lab, helm })
    }

    pub async fn install(&self) -> Result<()> {
        self.load_daemon(env!("CARGO_BIN_EXE_ballast-controller"), &[HUB]).await?;
        self.load_daemon(env!("CARGO_BIN_EXE_ballast-agent"), &[HUB, EDGE]).await?;
        crate::web::load(self).await?;

        self.sh(HUB, &format!("kubectl create namespace {SYSTEM}")).await?;
        self.sh(HUB, &format!("kubectl label namespace {SYSTEM} pod-security.kubernetes.io/enforce=restricted"))
            .await?;
        self.install_controller().await?;
        try_join_all([HUB, EDGE].map(async |cluster| {
            let printed = self.sh(HUB, &format!("ballast join {cluster}")).await?;
            self.sh(cluster, &printed).await?;
            self.sh(cluster, &format!("kubectl rollout status -n {SYSTEM} deployment/ballast-agent --timeout=2m")).await
        }))
        .await
        .map(drop)
    }

    pub async fn install_controller(&self) -> Result<()> {
        let address = self.lab.cluster(HUB).node().address();
        let port = format!("service.type=NodePort,service.nodePort={CONTROLLER_PORT}");
        self.helm(HUB, "ballast-controller", &format!("--set {port},advertise={address}:{CONTROLLER_PORT}")).await
    }

    /// Installs or upgrades a chart, and waits for its pods.
    pub async fn helm(&self, cluster: &str, chart: &str, flags: &str) -> Result<()> {
        let upgrade = format!("helm upgrade --install {chart} deploy/charts/{chart} --namespace {SYSTEM}");
        self.sh(cluster, &format!("{upgrade} --reset-then-reuse-values --wait --timeout 2m {flags}")).await.map(drop)
    }

    /// The same files and settings as the Dockerfile's.
    async fn load_daemon(&self, program: &str, clusters: &[&str]) -> Result<()> {
        let name = Path::new(program).file_name().context("the program has no name")?.display();
        let root = self.lab.dir().join(name.to_string());
        self.sh(HUB, &format!("deploy/image/rootfs.sh '{program}' '{}'", root.display())).await?;
        let config = json!({"Entrypoint": [format!("/bin/{name}")], "User": "65532:65532"});
        self.load(&format!("{name}:{}", env!("CARGO_PKG_VERSION")), &root, config, clusters).await
    }

    pub async fn load(&self, name: &str, root: &Path, config: Value, clusters: &[&str]) -> Result<()> {
        let (name, root) = (name.to_owned(), root.to_owned());
        let image = tokio::task::spawn_blocking(move || Image::pack(&name, &root, config)).await??;
        try_join_all(clusters.iter().map(|cluster| self.lab.cluster(cluster).node().load(&image))).await.map(drop)
    }

    /// Runs a line at the top of the repository, with `ballast`, `helm` and `kubectl` pointed at the cluster.
    pub async fn sh(&self, cluster: &str, line: &str) -> Result<String> {
        let programs = [env!("CARGO_BIN_EXE_ballast").into(), self.helm.clone(), self.lab.kubectl()];
        let folders = programs.iter().filter_map(|program| program.parent().map(PathBuf::from));
        let path = env::join_paths(folders.chain(env::split_paths(&env::var_os("PATH").unwrap_or_default())))?;
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).current_dir(env!("CARGO_MANIFEST_DIR")).stdin(Stdio::null()).kill_on_drop(true);
        shell.env_clear().env("PATH", path).env("HOME", self.lab.dir());
        let output = shell.env("KUBECONFIG", self.lab.cluster(cluster).kubeconfig()).output().await?;
        let [out, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        ensure!(output.status.success(), "in {cluster}, `{line}` failed:\n{out}{errors}");
        Ok(out)
    }

    /// A namespace for one test, whose workloads go to these clusters.
    pub async fn place<'a>(&'a self, namespace: &'a str, clusters: &[&str]) -> Result<Place<'a>> {
        self.lab.cluster(HUB).create_namespace(namespace).await?;
        let clusters: Vec<_> = clusters.iter().map(|name| self.lab.cluster(name)).collect();
        let observer = Observer::start(clusters.iter().copied(), namespace).await?;
        Ok(Place { fleet: self, namespace, clusters, observer })
    }

    /// What to look at after a failure.
    pub async fn describe(&self) -> String {
        let logs = format!("kubectl logs -n {SYSTEM} -l app.kubernetes.io/part-of=ballast --prefix --tail=40");
        let warnings = "kubectl get events -A --field-selector type=Warning,reason!=MissingClusterDNS | tail -n 15";
        let look = format!("kubectl get pods -A; {warnings}; {logs}");
        let mut text = String::new();
        for (cluster, line) in [(HUB, "ballast status -A"), (HUB, &look), (EDGE, &look)] {
            let seen = self.sh(cluster, line).await.unwrap_or_else(|error| error.to_string());
            text += &format!("---- {cluster}\n{seen}");
        }
        text
    }
}

pub struct Place<'a> {
    fleet: &'a Fleet,
    namespace: &'a str,
    clusters: Vec<&'a Cluster>,
    pub observer: Observer,
}

impl Place<'_> {
    pub fn objects(&self, cluster: &str) -> Objects {
        Objects::new(self.fleet.lab.cluster(cluster), self.namespace)
    }

    pub async fn roll_out(&self, workload: &Workload) -> Result<()> {
        self.apply_with(workload, "--wait --timeout 3m").await
    }

    pub async fn apply(&self, workload: &Workload) -> Result<()> {
        self.apply_with(workload, "").await
    }

    async fn apply_with(&self, workload: &Workload, flags: &str) -> Result<()> {
        let names: Vec<_> = self.clusters.iter().map(|cluster| cluster.name()).collect();
        let clusters = json!({"matchExpressions": [{"key": "ballast.dev/cluster", "operator": "In", "values": names}]});
        let file = self.fleet.lab.dir().join(self.namespace).with_extension("json");
        fs::write(&file, workload.resource(&clusters).to_string())?;
        let apply = format!("ballast apply -n {} -f '{}' {flags}", self.namespace, file.display());
        self.fleet.sh(HUB, &apply).await.map(drop)
    }

    /// Waits until the condition is True of the newest spec, and gives the status.
    pub async fn until(&self, workload: &Workload, condition: &str) -> Result<Value> {
        let hub = self.objects(HUB);
        eventually(&format!("{} to be {condition}", self.namespace), || async {
            let stored = hub.get("FleetWorkload", &workload.name).await;
            let current = stored.at("/status/observedGeneration") == stored.at("/metadata/generation");
            Ok((current && stored.condition(condition).is_some()).then(|| stored["status"].clone()))
        })
        .await
    }

    /// Waits for the rollout to stall, and gives what status says of the cluster that failed.
    pub async fn failure(&self, workload: &Workload) -> Result<Value> {
        Ok(self.until(workload, "Stalled").await?["attention"][0].clone())
    }

    /// Waits until the first cluster has this pod, and it passes the check.
    pub async fn until_pod(&self, name: &str, what: &str, check: impl Fn(&Value) -> bool) -> Result<()> {
        let objects = self.objects(self.clusters[0].name());
        let ask = || async { Ok(objects.find("Pod", name).await.filter(&check).map(drop)) };
        eventually(&format!("{name} {what}"), ask).await
    }

    /// Runs a command in this pod of every cluster.
    pub async fn exec(&self, pod: &str, command: &str) -> Result<()> {
        let line = format!("kubectl exec -n {} {pod} -- {command}", self.namespace);
        try_join_all(self.clusters.iter().map(|cluster| self.fleet.sh(cluster.name(), &line))).await.map(drop)
    }

    pub async fn stops(&self) -> Result<Vec<String>> {
        Ok(self.observer.timeline().await?.stops())
    }

    /// The URL of a Service's node port in the first cluster.
    pub async fn url(&self, service: &str) -> String {
        let service = self.objects(self.clusters[0].name()).get("Service", service).await;
        format!("http://{}:{}", self.clusters[0].node().address(), service.at("/spec/ports/0/nodePort"))
    }
}

/// Each request has a connection of its own, so each goes where the Service points at that moment.
pub fn http_client(timeout: std::time::Duration) -> Result<reqwest::Client> {
    Ok(reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).timeout(timeout).build()?)
}
