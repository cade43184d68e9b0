//! `ballast demo`. What it says of pods and claims comes from the members' API servers, and it fails unless that is
//! what Ballast promises.

mod stage;
mod tour;

use std::{env::join_paths, ffi::OsString, path::PathBuf};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use self::stage::Stage;
use crate::{
    files,
    hub::{CONTROLLER_NAMESPACE, Options},
    sandbox::{self, Launch, Sandbox},
    term::{BOLD, Screen, plain, say, shell_word, styled},
    ui,
};

const MEMBERS: [(&str, &[(&str, &str)]); 3] =
    [("eu-1", &[("region", "eu"), ("ring", "canary")]), ("eu-2", &[("region", "eu")]), ("us-1", &[("region", "us")])];

#[derive(clap::Args)]
pub struct Args {
    /// Roll out these manifests, or FleetWorkloads, in place of the tour
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    paths: Vec<PathBuf>,

    /// End when the tour does
    #[arg(long)]
    exit: bool,
}

impl Args {
    pub async fn run(self, options: &Options) -> Result<()> {
        let own = (!self.paths.is_empty()).then(|| tour::own(files::read(&self.paths)?, options)).transpose()?;
        sandbox::program("ballast-controller").and_then(|_| sandbox::program("ballast-agent"))?;

        say("Starting a hub and three members: real etcd, API servers and controller managers.")?;
        say("Nodes and storage are simulated: no container runs, and no disk exists.")?;
        let sandbox = start().await?;
        let options = Options {
            namespace: None,
            context: None,
            kubeconfig: Some(sandbox.hub().kubeconfig().into()),
            controller_namespace: CONTROLLER_NAMESPACE.into(),
            controller: None,
        };
        let hub = options.connect().await?;
        let (url, dashboard) = ui::Args::default().bind(hub.clone()).await?;
        let dashboard = tokio::spawn(dashboard);
        say(format!("The dashboard is at {url}"))?;

        let stage = Stage { sandbox: &sandbox, hub: &hub };
        match own {
            Some(documents) => tour::install_own(&stage, documents).await?,
            None => tour::run(&stage).await?,
        }
        if self.exit {
            return Ok(());
        }
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        invitation(&sandbox, &url)?.print()?;
        tokio::select! {
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            served = dashboard => served?,
        }
    }
}

async fn start() -> Result<Sandbox> {
    let mut sandbox = Sandbox::prepare(Sandbox::lab_for(&MEMBERS.map(|(name, _)| name)).await?).await?;
    sandbox.start_controller(Launch::default())?.ready().await?;
    // Users' charts may bring Roles and the like, and there is nothing here to protect.
    let lenient = Launch::default().switch("--allow-rbac").switch("--allow-cluster-scoped");
    for (name, labels) in MEMBERS {
        sandbox.join(name, labels, lenient.clone()).await?.ready().await?;
    }
    Ok(sandbox)
}

fn invitation(sandbox: &Sandbox, url: &str) -> Result<Screen> {
    let word = |paths: OsString| shell_word(&paths.to_string_lossy());
    let mut screen = Screen::default();
    screen.blank();
    screen.line([styled(BOLD, "The fleet stays up until Ctrl-C.")]);
    screen.line([plain(format!("The dashboard is at {url}"))]);
    screen.line([plain("In another terminal, this gives you kubectl and the contexts hub, eu-1, eu-2 and us-1:")]);
    let clusters = [sandbox.hub()].into_iter().chain(sandbox.members());
    let kubeconfigs = join_paths(clusters.map(|cluster| cluster.kubeconfig()))?;
    let programs = [sandbox::program("ballast")?, sandbox.lab().kubectl()];
    let folders = join_paths(programs.iter().filter_map(|program| program.parent()))?;
    screen.blank();
    screen.line([plain(format!("  export KUBECONFIG={}", word(kubeconfigs)))]);
    screen.line([plain(format!("  export PATH={}:\"$PATH\"", word(folders)))]);
    screen.line([plain("  ballast status -A")]);
    screen.blank();
    screen.line([plain("To break a pod, put crash, unpullable or never-ready in its image's name.")]);
    Ok(screen)
}
