//! What the templates are given.

use std::fmt::{self, Display};

use anyhow::Result;
use askama::{Template, filters::Escaper};
use ballast_proto::wire::{Cluster, Counts, Fleet, Stage, Target, Workload, budget::Domain};

use super::Place;
use crate::{
    explain,
    term::harmless,
    views::{self, trouble},
};

/// A stage of more clusters than this is drawn as small squares without names.
const MOST_NAMED: usize = 48;

/// Escapes markup, and shows control characters as a terminal does. Every template uses it.
#[derive(Clone, Copy)]
pub struct Harmless;

impl Escaper for Harmless {
    fn write_escaped_str<W: fmt::Write>(&self, out: W, text: &str) -> fmt::Result {
        askama::filters::Html.write_escaped_str(out, &harmless(text))
    }
}

#[derive(Template)]
#[template(path = "frame.html")]
struct Frame<'a> {
    title: &'a str,
    content: &'a str,
}

#[derive(Template)]
#[template(path = "problem.html")]
struct Problem<'a> {
    title: &'a str,
    message: String,
}

#[derive(Template)]
#[template(path = "fleet.html")]
struct FleetPage<'a> {
    fleet: &'a Fleet,
}

#[derive(Template)]
#[template(path = "workload.html")]
struct WorkloadPage<'a> {
    workload: &'a Workload,
    open: Option<&'a Target>,
    trace_link: Option<String>,
}

pub fn frame(title: &str, content: &str) -> String {
    Frame { title, content }.to_string()
}

pub fn content(update: Result<Fleet>, place: &Place, trace_url: Option<&str>) -> String {
    let fleet = match update {
        Ok(fleet) => fleet,
        Err(error) => return Problem { title: "The fleet cannot be read", message: explain(&error) }.to_string(),
    };
    if place.name.is_empty() {
        return FleetPage { fleet: &fleet }.to_string();
    }
    let Some(workload) = fleet.workloads.first() else {
        return Problem { title: "No such workload", message: format!("{}/{}", place.namespace, place.name) }
            .to_string();
    };
    let open = workload.targets.iter().find(|target| target.cluster == place.cluster);
    WorkloadPage { workload, open, trace_link: trace_url.map(|url| url.replace("{trace}", &workload.trace_id)) }
        .to_string()
}

impl FleetPage<'_> {
    fn workloads_in(&self, state: &str) -> usize {
        self.fleet.workloads.iter().filter(|it| it.state == state).count()
    }

    /// Those that need someone come first.
    fn workloads(&self) -> Vec<&Workload> {
        let mut workloads: Vec<_> = self.fleet.workloads.iter().collect();
        workloads.sort_by_key(|it| (it.state == "Ready", it.state != "Stalled"));
        workloads
    }

    fn clusters(&self) -> Vec<&Cluster> {
        let mut clusters: Vec<_> = self.fleet.clusters.iter().collect();
        clusters.sort_by_key(|it| (it.state == "Connected", !it.paused));
        clusters.truncate(MOST_NAMED);
        clusters
    }

    fn connected(&self) -> usize {
        self.fleet.clusters.iter().filter(|it| it.state == "Connected").count()
    }
}

impl WorkloadPage<'_> {
    /// Without written stages, one that has no name.
    fn stages(&self) -> Vec<(Option<&Stage>, Vec<&Target>)> {
        let Workload { stages, targets, .. } = self.workload;
        if stages.is_empty() {
            return vec![(None, targets.iter().collect())];
        }
        stages.iter().map(|stage| (Some(stage), targets.iter().filter(|it| it.stage == stage.name).collect())).collect()
    }

    fn is_open(&self, target: &Target) -> bool {
        self.open.is_some_and(|open| open.cluster == target.cluster)
    }
}

/// The segments of a progress bar: each state, where it starts, and how long it is.
fn segments(counts: &Option<Counts>) -> Vec<(&'static str, u64, u64)> {
    let it = counts.unwrap_or_default();
    let parts = [("Ready", it.ready), ("Rolling", it.rolling), ("Failed", it.failed), ("Unreachable", it.unreachable)];
    let place = |start: &mut u64, (state, count)| Some((state, std::mem::replace(start, *start + count), count));
    parts.into_iter().scan(0, place).collect()
}

/// Holders that the user may not see, or that are too many.
fn unnamed(domain: &Domain) -> u64 {
    domain.held.saturating_sub(domain.holders.len() as u64)
}

fn tally(counts: &Option<Counts>) -> String {
    views::status::tally(*counts)
}

fn or_dash(value: &Option<impl Display>) -> String {
    value.as_ref().map_or("–".into(), ToString::to_string)
}
