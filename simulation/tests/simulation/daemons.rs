//! The shipped controller and agent, each started again when it has died.

use std::{future::pending, sync::Arc};

use clap::Parser;
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::{
    api,
    chance::{self, one_in},
    network::{Balancer, Link},
    world::{Actor, HUB, NAMES, strikes},
};

/// One life of a daemon.
#[derive(Clone, Default)]
pub struct Process {
    pub name: String,
    pub dead: CancellationToken,
}

impl Process {
    pub fn kill(&self) {
        if !self.dead.is_cancelled() {
            tracing::info!("FAULT {} dies", self.name);
            self.dead.cancel();
        }
    }

    /// All daemons share a runtime, so a dead one's tasks end one by one, each when it next reaches for the world.
    pub fn end_task_if_dead(&self) {
        if self.dead.is_cancelled() {
            std::panic::resume_unwind(Box::new("its process is dead"));
        }
    }
}

pub struct Daemon(watch::Receiver<Process>);

impl Daemon {
    pub fn controller(replica: usize, balancer: Arc<Balancer>) -> Self {
        Self::supervise(format!("controller {replica}"), move |process| {
            let listen = format!("127.0.0.1:{}", 8443 + replica);
            let options = ballast_controller::Options::parse_from(["", "--listen", &listen, "--advertise", "hub:443"]);
            let (client, listener) = (api::client(HUB, process, Actor::Ballast), balancer.listen(process));
            let metrics = ballast_controller::Metrics::register(&mut Default::default());
            ballast_controller::run(client, listener, options, metrics, Default::default(), pending::<()>())
        })
    }

    pub fn agent(place: usize, link: Arc<Link>, token: String) -> Self {
        Self::supervise(format!("agent {}", NAMES[place]), move |process| {
            let options = ballast_agent::Options::parse_from(["", "--join-token", &token]);
            let (client, network) = (api::client(place, process, Actor::Ballast), link.network(process));
            ballast_agent::run(client, network, options, Default::default(), Default::default(), pending::<()>())
        })
    }

    fn supervise<F, E>(name: String, start: impl Fn(&Process) -> F + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + 'static,
        E: std::fmt::Display + 'static,
    {
        let (current, receiver) = watch::channel(Process::default());
        tokio::task::spawn_local(async move {
            loop {
                let process = Process { name: name.clone(), dead: CancellationToken::new() };
                current.send_replace(process.clone());
                let life = tokio::task::spawn_local(start(&process).instrument(tracing::info_span!("", name)));
                let main_task = life.abort_handle();
                if let Some(Ok(Err(error))) = process.dead.run_until_cancelled(life).await {
                    tracing::info!("{name} exits: {error:#}");
                }
                process.dead.cancel();
                main_task.abort();
                sleep(chance::seconds(if strikes(4) && one_in(3) { 40 } else { 3 })).await;
            }
        });
        Self(receiver)
    }

    pub fn kill(&self) {
        self.0.borrow().kill();
    }
}
