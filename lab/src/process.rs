//! A program that runs in the lab.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

use crate::wait::eventually;

/// Killed when dropped, and when the lab ends.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    log: PathBuf,
}

impl Process {
    pub(crate) fn spawn(name: &str, command: &mut Command, log: PathBuf) -> Result<Self> {
        let output = File::create(&log).with_context(|| format!("cannot create {}", log.display()))?;
        let child = command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).spawn();
        let child = child.with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Self { name: name.to_owned(), child: Mutex::new(child), log })
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    pub fn log_path(&self) -> &Path {
        &self.log
    }

    /// All that it has written to stdout and stderr.
    pub fn log(&self) -> String {
        match fs::read(&self.log) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => format!("cannot read {}: {error}", self.log.display()),
        }
    }

    /// An error, with the end of its log, if it has exited.
    pub fn ensure_running(&self) -> Result<()> {
        let Some(status) = self.child.lock().unwrap().try_wait()? else { return Ok(()) };
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        bail!("{} ended ({status}):\n{}", self.name, lines[lines.len().saturating_sub(20)..].join("\n"))
    }

    /// Waits for it to exit by itself.
    pub async fn wait(&self) -> Result<ExitStatus> {
        eventually(&format!("{} to exit", self.name), || async { Ok(self.child.lock().unwrap().try_wait()?) }).await
    }

    /// SIGKILL. It is gone when this returns.
    pub fn kill(&self) -> Result<()> {
        let mut child = self.child.lock().unwrap();
        child.kill()?;
        child.wait()?;
        Ok(())
    }

    /// SIGTERM, and waits for it to exit.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.wait().await
    }

    /// SIGSTOP: it keeps its sockets and does nothing, as in a long pause of its machine.
    pub fn freeze(&self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    pub fn thaw(&self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    /// Its resident memory now. Linux only.
    pub fn resident_bytes(&self) -> Result<u64> {
        self.ensure_running()?;
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
        Ok(kibibytes.context("the kernel reports no VmRSS")?.trim().parse::<u64>()? * 1024)
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        // Once it has been reaped, its number may be someone else's.
        self.ensure_running()?;
        Ok(kill_process(Pid::from_child(&self.child.lock().unwrap()), signal)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Err(error) = self.kill() {
            tracing::warn!(name = self.name, %error, "cannot kill a process");
        }
    }
}
