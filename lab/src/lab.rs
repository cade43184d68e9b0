//! A lab, and what its clusters share.

use std::borrow::BorrowMut;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use tempfile::TempDir;
use tokio::runtime::{Handle, Runtime};

use crate::cluster::{Cluster, ClusterSpec};
use crate::control_plane;
use crate::install::Programs;
use crate::process::Process;
use crate::tls::Identity;
use crate::watchdog::Watchdog;

/// Control planes that share one etcd. Their programs and files go when the lab is dropped, or this process dies.
///
/// A lab works on threads of its own, so it may sit in a static and serve tests that each have their own runtime.
pub struct Lab {
    clusters: Vec<Cluster>,
    _etcd: Process,
    site: Arc<Site>,
    _threads: Threads,
    _watchdog: Arc<Watchdog>,
}

impl Lab {
    /// Starts a cluster of each name, in parallel. The first use on a machine downloads about 110 MB.
    pub async fn start(names: &[&str]) -> Result<Self> {
        Self::start_with(names.iter().copied().map(ClusterSpec::new).collect()).await
    }

    pub async fn start_with(specs: Vec<ClusterSpec>) -> Result<Self> {
        for (index, spec) in specs.iter().enumerate() {
            ensure!(specs[..index].iter().all(|other| other.name != spec.name), "two clusters are named {}", spec.name);
        }
        install_tls_provider();
        let programs = Programs::find().await?;
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).thread_name("lab").enable_all().build()?;
        let handle = runtime.handle().clone();
        let threads = Threads(Some(runtime));

        let (dir, data) = (private_folder(&std::env::temp_dir())?, private_folder(&fast_storage())?);
        let keep_logs = std::env::var_os("BALLAST_LAB_KEEP").is_some();
        let doomed = if keep_logs { vec![data.path()] } else { vec![data.path(), dir.path()] };
        let watchdog = Arc::new(Watchdog::start(&doomed)?);
        let (dir, data) = (dir.keep(), data.keep());

        let site = Arc::new(Site {
            dir,
            programs,
            identity: Identity::generate()?,
            runtime: handle,
            watchdog: Arc::downgrade(&watchdog),
            serial: AtomicUsize::new(0),
        });
        let etcd = control_plane::start_etcd(&site, &data).await?;
        let clusters = try_join_all(specs.into_iter().map(|spec| Cluster::start(site.clone(), spec))).await?;
        Ok(Self { clusters, _etcd: etcd, site, _threads: threads, _watchdog: watchdog })
    }

    /// One of the clusters that the lab was started with. Panics on any other name.
    pub fn cluster(&self, name: &str) -> &Cluster {
        self.clusters.iter().find(|it| it.name() == name).unwrap_or_else(|| panic!("the lab has no cluster {name:?}"))
    }

    pub fn clusters(&self) -> &[Cluster] {
        &self.clusters
    }

    /// Starts one more cluster. It is the caller's own, and stops when dropped.
    pub async fn add_cluster(&self, spec: impl Into<ClusterSpec>) -> Result<Cluster> {
        Cluster::start(self.site.clone(), spec.into()).await
    }

    /// The folder with the lab's kubeconfigs and logs. Only this user can read it.
    pub fn dir(&self) -> &Path {
        &self.site.dir
    }

    pub fn kubectl(&self) -> PathBuf {
        self.site.programs.kubectl.clone()
    }

    /// Fetched on first use.
    pub async fn helm(&self) -> Result<PathBuf> {
        crate::install::helm().await
    }

    /// Runs a program for no longer than the lab, with its output in a new file in [`dir`](Self::dir).
    pub fn spawn(&self, name: &str, mut command: impl BorrowMut<Command>) -> Result<Process> {
        self.site.spawn(name, command.borrow_mut())
    }
}

pub(crate) struct Site {
    pub dir: PathBuf,
    pub programs: Programs,
    pub identity: Identity,
    pub runtime: Handle,
    /// Weak, so that a forgotten proxy or task cannot keep a dropped lab's programs running.
    watchdog: std::sync::Weak<Watchdog>,
    serial: AtomicUsize,
}

impl Site {
    /// `name` with a number that nothing else in this lab has.
    pub(crate) fn unique(&self, name: &str) -> String {
        format!("{name}-{}", self.serial.fetch_add(1, Ordering::Relaxed))
    }

    pub(crate) fn spawn(&self, name: &str, command: &mut Command) -> Result<Process> {
        let watchdog = self.watchdog.upgrade().context("the lab has ended")?;
        watchdog.guard(command);
        Process::spawn(name, command, self.dir.join(format!("{}.log", self.unique(name))))
    }
}

/// A runtime that may be dropped inside another.
struct Threads(Option<Runtime>);

impl Drop for Threads {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

#[allow(deprecated, reason = "kube is built on ring, which lacks only post-quantum key exchange")]
pub(crate) fn install_tls_provider() {
    // An error only says that a provider is installed already.
    rustls::crypto::ring::default_provider().install_default().ok();
}

pub(crate) fn private_folder(parent: &Path) -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("ballast-lab-").permissions(Permissions::from_mode(0o700));
    builder.tempdir_in(parent).with_context(|| format!("cannot make a folder in {}", parent.display()))
}

/// The pinned etcd cannot be told to skip fsync, so its data goes to memory. A container's 64 MiB there is too little.
fn fast_storage() -> PathBuf {
    match rustix::fs::statvfs("/dev/shm") {
        Ok(memory) if memory.f_bavail * memory.f_frsize > 1 << 30 => "/dev/shm".into(),
        _ => std::env::temp_dir(),
    }
}
