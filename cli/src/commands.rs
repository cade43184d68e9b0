//! The commands, and the flags that several share.

mod action;
mod apply;
mod demo;
mod history;
mod join;
mod plan;
mod rollback_notice;
mod secrets;
mod status;
mod wait;
mod wrap;

use std::{io::Write as _, path::PathBuf, process::ExitCode};

use anyhow::Result;
use ballast_core::{id::WorkloadKey, spec::Action};
use ballast_resources::crds;
use clap::CommandFactory as _;
use serde::Serialize;

use crate::{
    hub::Options,
    term::{Screen, note, say},
    ui,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Turn the output of `helm template` or kustomize into a FleetWorkload
    Wrap(wrap::Args),
    /// Ask every selected cluster what a FleetWorkload would do there, changing nothing
    Plan(plan::Args),
    /// Check FleetWorkloads, FleetBudgets and their Secrets, and apply them to the hub
    Apply(apply::Args),
    /// Show how workloads stand, and what holds them up
    Status(status::Args),
    /// List a workload's revisions, and what was done by hand
    History(history::Args),
    /// List the fleet's clusters
    Clusters(status::ClustersArgs),
    /// Serve a live, read-only dashboard on loopback
    Ui(ui::Args),
    /// Let a stage start, or a change that puts volumes at risk go ahead
    Approve(action::Approve),
    /// Stop no further pod of a workload or, without NAME, of whole clusters
    Pause(action::Pause),
    /// Undo a pause
    Resume(action::Pause),
    /// Roll out an earlier revision again, until the spec next changes
    Rollback(action::Rollback),
    /// Try the revision again where it failed
    Retry(action::InClusters),
    /// Restart a workload's pods, under the usual limits
    Restart(action::Roll),
    /// Recreate a workload's StatefulSets, keeping pods and claims
    Recreate(action::Roll),
    /// Free the permit of a lost cluster, and excuse it for this revision
    #[command(mut_arg("cluster", |arg| arg.required(true).help("The lost cluster; may be repeated")))]
    Release(action::InClusters),
    /// Let one revision skip windows and soaks, but no limit
    #[command(mut_arg("cluster", |arg| arg.help("Let only this cluster take it, out of turn; may be repeated")))]
    Expedite(action::Expedite),
    /// Have the hub's spec replace revisions that members run and the hub lacks, as after a restore
    Overrule(action::OfRevision),
    /// Invite a cluster, and print the command that installs its agent
    Join(join::Args),
    /// Hand a member's workloads back, without the hub; the kubeconfig must be the member's
    Eject(Eject),
    /// Print the CustomResourceDefinitions, for `kubectl apply --server-side -f -`
    Crds,
    /// Show Ballast at work on a hub and three members, on this machine
    Demo(demo::Args),
    /// Print the completion script for a shell
    Completion { shell: clap_complete::Shell },
}

impl Command {
    pub async fn run(self, options: &Options) -> Result<ExitCode> {
        let hub = options.connect();
        match self {
            Self::Plan(args) => return args.run(&hub.await?).await,
            Self::Wrap(args) => args.run(options).await,
            Self::Apply(args) => args.run(&hub.await?).await,
            Self::Status(args) => args.run(&hub.await?).await,
            Self::History(args) => args.run(&hub.await?).await,
            Self::Clusters(args) => args.run(&hub.await?).await,
            Self::Ui(args) => args.run(hub.await?).await,
            Self::Approve(args) => args.run(&hub.await?).await,
            Self::Pause(args) => args.run(&hub.await?, Action::Pause).await,
            Self::Resume(args) => args.run(&hub.await?, Action::Resume).await,
            Self::Rollback(args) => args.run(&hub.await?).await,
            Self::Retry(args) => args.run(&hub.await?, Action::Retry).await,
            Self::Restart(args) => args.run(&hub.await?, Action::Restart).await,
            Self::Recreate(args) => args.run(&hub.await?, Action::Recreate).await,
            Self::Release(args) => args.run(&hub.await?, Action::Release).await,
            Self::Expedite(args) => args.run(&hub.await?).await,
            Self::Overrule(args) => args.overrule(&hub.await?).await,
            Self::Join(args) => args.run(&hub.await?).await,
            Self::Eject(args) => args.run(options).await,
            Self::Crds => Ok(Screen::yaml_stream(&crds())?.print()?),
            Self::Demo(args) => args.run(options).await,
            Self::Completion { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut crate::Cli::command(), "ballast", &mut script);
                Ok(std::io::stdout().write_all(&script)?)
            }
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
pub struct Eject {
    /// The workload to hand back
    #[arg(required_unless_present = "all")]
    name: Option<String>,

    /// Hand back every workload, in every namespace
    #[arg(long, conflicts_with_all = ["name", "namespace"])]
    all: bool,

    /// The namespace in which the agent runs
    #[arg(long, default_value = crate::hub::CONTROLLER_NAMESPACE, value_name = "NAMESPACE")]
    agent_namespace: String,
}

impl Eject {
    async fn run(self, options: &Options) -> Result<()> {
        let member = options.connect().await?;
        let only = self.name.map(|name| WorkloadKey::new(member.namespace(), &name));
        let lines = ballast_agent::eject(member.client, &self.agent_namespace, only.as_ref()).await?;
        if lines.is_empty() {
            note(format!(
                "Nothing was handed back: {} has no journal of such a workload. Is this the member's context?",
                self.agent_namespace
            ));
        }
        Ok(lines.iter().try_for_each(say)?)
    }
}

#[derive(clap::Args)]
struct Files {
    /// A YAML or JSON file, a folder of them, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    paths: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// Leave nothing out
    Wide,
    Json,
    Yaml,
}

#[derive(Clone, Copy, clap::Args)]
struct Output {
    /// The output's format
    #[arg(short = 'o', long = "output")]
    format: Option<Format>,
}

impl Output {
    fn is_text(self) -> bool {
        matches!(self.format, None | Some(Format::Wide))
    }

    /// Prints one of a series.
    fn print_next(self, screen: &Screen) -> std::io::Result<()> {
        match self.format {
            None | Some(Format::Wide) => screen.print_frame(),
            Some(Format::Json) => screen.print(),
            Some(Format::Yaml) => say("---").and_then(|()| screen.print()),
        }
    }

    /// `text` is told whether to be wide.
    fn render(self, value: &impl Serialize, text: impl FnOnce(bool) -> Screen) -> Result<Screen> {
        match self.format {
            None | Some(Format::Wide) => Ok(text(self.format.is_some())),
            Some(Format::Json) => Screen::json(value),
            Some(Format::Yaml) => Screen::yaml_stream(&[value]),
        }
    }
}
