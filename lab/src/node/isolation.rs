//! Moves the program into namespaces of its own, so that nothing of a node reaches the machine or outlives the program.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::install::{NodePrograms, Programs};
use crate::lab::private_folder;
use crate::watchdog::Watchdog;

/// Exists only on the private `/run`, and names the cgroup that all containers go under.
const MARKER: &str = "/run/ballast-lab";
const CGROUPS: &str = "/sys/fs/cgroup";
const TOOLS: [&str; 8] = ["busybox", "containerd", "ctr", "ip", "iptables", "nsenter", "runc", "unshare"];

/// The shell stays as process 1, to reap what the containers leave. When it ends, the kernel ends all the rest.
const INIT: &str = r#"
    mount --no-mtab -t tmpfs -o mode=755 tmpfs /run
    mount -t tmpfs tmpfs /dev/shm
    ip link set lo up
    echo 1 >/proc/sys/net/ipv4/ip_forward
    printf %s "$0" >/run/ballast-lab
    "$@"
    exit"#;

/// Call this first in `main`. It runs the program again, isolated, and gives that run's exit code. In that run it
/// gives `None`, and clusters may have real nodes.
///
/// There is no network inside. It fetches the lab's own programs first; fetch any others before calling it.
pub async fn isolate() -> Result<Option<ExitCode>> {
    if Path::new(MARKER).exists() {
        return Ok(None);
    }
    ensure!(rustix::process::geteuid().is_root(), "real nodes need root, to make namespaces and run containers");
    for tool in TOOLS {
        on_path(tool)?;
    }
    tokio::try_join!(Programs::find(), NodePrograms::find())?;

    let folder = private_folder(&env::temp_dir())?;
    let cgroup = folder.path().file_name().context("the folder has no name")?.to_owned();
    let mut hierarchies = vec![PathBuf::from(CGROUPS)];
    for entry in fs::read_dir(CGROUPS)? {
        hierarchies.push(entry?.path());
    }
    let mut doomed: Vec<_> = hierarchies.iter().map(|hierarchy| hierarchy.join(&cgroup)).collect();

    let mut command = Command::new("unshare");
    command.args(["--net", "--mount", "--pid", "--mount-proc", "--kill-child", "sh", "-euc", INIT]);
    command.arg(&cgroup).arg(env::current_exe()?).args(env::args_os().skip(1));
    if env::var_os("BALLAST_LAB_KEEP").is_none() {
        command.env("TMPDIR", folder.path());
    }
    doomed.push(folder.keep());
    let watchdog = Watchdog::start(&doomed.iter().map(PathBuf::as_path).collect::<Vec<_>>())?;
    watchdog.guard(&mut command);
    let status = tokio::process::Command::from(command).status().await.context("cannot run unshare")?;
    Ok(Some(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }))
}

/// An error unless the program is isolated.
pub(crate) fn cgroup() -> Result<String> {
    fs::read_to_string(MARKER).context("a real node needs `ballast_lab::node::isolate` first")
}

pub(super) fn on_path(tool: &str) -> Result<PathBuf> {
    let found =
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).map(|it| it.join(tool)).find(|it| it.is_file());
    found.with_context(|| format!("real nodes need {tool}, which is not on PATH; .ci/install installs it"))
}
