use std::{
    collections::BTreeMap,
    env,
    fmt::Display,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use ballast_lab::{Cluster, Lab, Process, eventually, free_port};

use super::NAMESPACE;

const ADMIN_TIMEOUT: Duration = Duration::from_secs(5);

/// How a daemon differs from the usual one.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    flags: BTreeMap<String, Option<String>>,
    env: BTreeMap<String, String>,
    kubeconfig: Option<PathBuf>,
}

impl Launch {
    /// Adds a flag with a value, or replaces one that the sandbox would give.
    pub fn flag(mut self, name: &str, value: impl Display) -> Self {
        self.flags.insert(name.into(), Some(value.to_string()));
        self
    }

    /// Adds a flag that takes no value.
    pub fn switch(mut self, name: &str) -> Self {
        self.flags.insert(name.into(), None);
        self
    }

    pub fn env(mut self, name: &str, value: impl Display) -> Self {
        self.env.insert(name.into(), value.to_string());
        self
    }

    /// In place of the cluster's own, to go through a proxy or to have fewer rights.
    pub fn kubeconfig(self, path: impl Into<PathBuf>) -> Self {
        Self { kubeconfig: Some(path.into()), ..self }
    }

    pub(super) fn or_flag(self, name: &str, value: impl Display) -> Self {
        if self.flags.contains_key(name) { self } else { self.flag(name, value) }
    }
}

/// A controller or an agent, through all its restarts.
pub struct Daemon {
    /// The last is the present one.
    lives: Mutex<Vec<Arc<Process>>>,
    name: String,
    program: PathBuf,
    kubeconfig: PathBuf,
    launch: Launch,
    lab: Arc<Lab>,
}

impl Daemon {
    pub(super) fn start(lab: &Arc<Lab>, name: &str, cluster: &Cluster, launch: Launch) -> Result<Self> {
        let daemon = Self {
            lives: Mutex::default(),
            name: format!("{name}-{}", cluster.name()),
            program: program(name)?,
            kubeconfig: cluster.kubeconfig().into(),
            launch: launch.or_flag("--namespace", NAMESPACE).or_flag("--admin-listen", loopback()),
            lab: lab.clone(),
        };
        daemon.restart()?;
        Ok(daemon)
    }

    pub fn process(&self) -> Arc<Process> {
        self.lives.lock().unwrap().last().expect("a daemon is made running").clone()
    }

    /// Kills it if it still runs, and starts it as at first. It does not wait for it to be ready.
    pub fn restart(&self) -> Result<()> {
        self.restart_with(|launch| launch)
    }

    /// As [`restart`](Self::restart), with a change that holds for this life only.
    pub fn restart_with(&self, change: impl FnOnce(Launch) -> Launch) -> Result<()> {
        let launch = change(self.launch.clone());
        let mut command = command(&self.program, launch.kubeconfig.as_ref().unwrap_or(&self.kubeconfig));
        command.envs(&launch.env).args(launch.flags.iter().flat_map(|(name, value)| [name].into_iter().chain(value)));
        let mut lives = self.lives.lock().unwrap();
        lives.last().map_or(Ok(()), |process| process.kill())?;
        lives.push(Arc::new(self.lab.spawn(&self.name, command)?));
        Ok(())
    }

    /// What it has logged in all its lives.
    pub fn log(&self) -> String {
        self.lives.lock().unwrap().iter().map(|process| process.log()).collect()
    }

    /// The value of one of its flags, such as `--listen`.
    pub fn flag(&self, name: &str) -> Option<&str> {
        self.launch.flags.get(name)?.as_deref()
    }

    /// Waits for `/readyz`. Fails with the end of its log if it exits first.
    pub async fn ready(&self) -> Result<()> {
        let ask = || async {
            self.process().ensure_running()?;
            Ok(self.admin("/readyz").await.is_ok().then_some(()))
        };
        eventually(&format!("{} to be ready", self.name), ask).await
    }

    /// A page of its admin address, such as `/metrics`. An error unless the answer is a success.
    pub async fn admin(&self, path: &str) -> Result<String> {
        let address = self.flag("--admin-listen").context("it has no admin address")?;
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(ADMIN_TIMEOUT).build()?;
        Ok(client.get(format!("http://{address}{path}")).send().await?.error_for_status()?.text().await?)
    }
}

/// A free address on loopback.
pub fn loopback() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, free_port()).into()
}

/// One of Ballast's programs, from beside this executable or, for a test, from the folder above it.
pub fn program(name: &str) -> Result<PathBuf> {
    let this = env::current_exe()?.canonicalize()?;
    let found = this.ancestors().skip(1).take(2).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.with_context(|| format!("{name} is not beside {}; `cargo build` makes all three programs", this.display()))
}

/// Leaves out the variables that could point a program at a real fleet, or at a proxy.
pub(super) fn command(program: &Path, kubeconfig: &Path) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.ends_with("_PROXY") || ["BALLAST_", "KUBE"].iter().any(|prefix| upper.starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command.env("KUBECONFIG", kubeconfig);
    command
}
