use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use ballast_proto::wire::{Forecast, PlanRequest};
use serde_json::json;

use super::{
    Files,
    apply::{self, Kind},
    rollback_notice,
};
use crate::{
    files::{self, Document},
    hub::Hub,
    term::Screen,
    views::plan::{markdown, omissions, text, verdict},
};

const EXIT_CODES: &str = "\
Exit codes:
  0  Every cluster would take it
  1  The plan could not be made, or the file is not valid
  3  Some cluster would refuse it
  4  Some cluster did not answer or would wait, or no cluster is selected
  5  With --detailed-exit-code: it needs approval
  6  With --detailed-exit-code: it changes something";

#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct Args {
    #[command(flatten)]
    files: Files,

    /// The output's format
    #[arg(short, long)]
    output: Option<Format>,

    /// Exit with 0 only if nothing would change
    #[arg(long)]
    detailed_exit_code: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Leave nothing out
    Wide,
    Json,
    /// For a pull request
    Markdown,
}

impl Args {
    pub async fn run(self, hub: &Hub) -> Result<ExitCode> {
        let objects = apply::check(files::read(&self.files.paths)?, hub)?;
        let (workloads, rest): (Vec<_>, Vec<_>) = objects.into_iter().partition(|(kind, _)| *kind == Kind::Workload);
        ensure!(!workloads.is_empty(), "the input has no FleetWorkload");
        let mut left_out: Vec<_> = rest.iter().filter_map(|(kind, it)| left_out(*kind, it, &workloads)).collect();
        let mut operator = hub.operator().await?;
        let mut plans = Vec::new();
        for (_, document) in workloads {
            let secrets =
                rest.iter().filter(|(kind, it)| *kind == Kind::Secret && it.namespace() == document.namespace());
            let secrets = secrets.map(|(_, secret)| secret.object.to_string()).collect();
            let answer = operator.plan(PlanRequest { workload: document.object.to_string(), secrets }).await;
            plans.push(answer.with_context(|| document.place())?.into_inner());
            left_out.extend(
                rollback_notice::of_file(&hub.client, &document)
                    .await?
                    .map(|why| format!("FleetWorkload/{}: {why}", document.name())),
            );
        }
        match self.output {
            Some(Format::Json) => Screen::json(&json!({"items": plans, "leftOut": left_out}))?,
            Some(Format::Markdown) => Screen::paragraphs(plans.iter().map(markdown).chain(omissions(&left_out, true))),
            None | Some(Format::Wide) => {
                let plans = plans.iter().map(|it| text(it, self.output.is_some()));
                Screen::paragraphs(plans.chain(omissions(&left_out, false)))
            }
        }
        .print()?;
        Ok(exit_code(&plans, self.detailed_exit_code).into())
    }
}

/// Names an object that the plan takes no account of, and says why.
fn left_out(kind: Kind, document: &Document, workloads: &[(Kind, Document)]) -> Option<String> {
    let why = match kind {
        Kind::Workload => return None,
        Kind::Secret if workloads.iter().any(|(_, it)| it.namespace() == document.namespace()) => return None,
        Kind::Secret => "no workload of the input is in its namespace",
        Kind::Cluster => "clusters are selected by the labels that the hub has now",
        Kind::Budget => "a budget decides when clusters change, and a plan says what changes",
    };
    Some(format!("{}/{}: {why}", document.kind(), document.name()))
}

/// The lowest code that applies.
fn exit_code(plans: &[Forecast], detailed: bool) -> u8 {
    let codes = plans.iter().flat_map(|plan| &plan.groups).filter_map(|group| match verdict(group) {
        "NoChange" => None,
        "Change" if !group.stage_needs_approval => detailed.then_some(6),
        "Change" | "NeedsApproval" => detailed.then_some(5),
        "Refused" => Some(3),
        _ => Some(4),
    });
    codes.chain(plans.iter().any(|plan| plan.groups.is_empty()).then_some(4)).min().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::views::tests::forecast_of;

    #[test]
    fn the_worst_verdict_decides_the_exit_code() {
        for (verdicts, plain, detailed) in [
            (&["NoChange"][..], 0, 0),
            (&["NoChange", "Change"], 0, 6),
            (&["Change", "NeedsApproval"], 0, 5),
            (&["Change", "Unanswered"], 4, 4),
            (&["Waiting", "Refused"], 3, 3),
            (&["FromALaterVersion"], 4, 4),
            (&[], 4, 4),
        ] {
            let plans = [forecast_of(verdicts)];
            assert_eq!([exit_code(&plans, false), exit_code(&plans, true)], [plain, detailed], "{verdicts:?}");
        }
    }
}
