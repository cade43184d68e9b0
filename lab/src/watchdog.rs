//! Ends a lab's programs and removes its folders when the lab ends, however it ends.
//!
//! Only the kernel can be trusted to act after a SIGKILL, and what it does is close this process's pipes. One shell
//! waits for that, then kills the process group that it leads and every program joins. Its own death closes the pipe
//! of a second shell, outside the group, which removes the folders.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

// The kernel sends SIGHUP to an orphaned group that has a frozen member, and a supervisor may signal a whole tree.
const KILL: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";
// A dying program may still add a file. A cgroup goes although its files cannot, which only `find` will try.
const SWEEP: &str = r#"trap '' HUP INT TERM; read -r _; rm -rf -- "$@" || { sleep 1; find "$@" -depth -delete; }"#;

pub(crate) struct Watchdog {
    killer: Child,
    sweeper: Child,
}

impl Watchdog {
    pub(crate) fn start(folders: &[&Path]) -> Result<Self> {
        let shell = |script| {
            let mut command = Command::new("/bin/sh");
            command.args(["-c", script, "ballast-lab-watchdog"]).process_group(0).stderr(Stdio::null());
            command
        };
        let mut killer =
            shell(KILL).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("cannot run /bin/sh")?;
        let killer_alive = killer.stdout.take().context("the watchdog has no pipe")?;
        let sweeper = shell(SWEEP).args(folders).stdin(killer_alive).stdout(Stdio::null()).spawn()?;
        Ok(Self { killer, sweeper })
    }

    /// A child joins the group before it lets go of its copy of the pipe, so there is no moment when it is unguarded.
    pub(crate) fn guard(&self, command: &mut Command) {
        command.process_group(self.killer.id().cast_signed());
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        if let Err(error) = self.killer.wait().and_then(|_| self.sweeper.wait()) {
            tracing::warn!(%error, "cannot wait for the lab's clean-up");
        }
    }
}
