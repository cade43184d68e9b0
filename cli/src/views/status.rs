//! Workloads and clusters in a terminal.

use std::collections::BTreeMap;

use ballast_proto::wire::{Cluster, Counts, Stage, Workload};

use super::{
    joined, labels, state, tone,
    trouble::{detail, troubles},
};
use crate::term::{BOLD, DIM, Screen, counted, plain, some_of, styled};

/// Beyond this many, clusters are shown in groups only.
const MOST_ROWS: usize = 20;
const MOST_DETAILS: usize = 3;

/// Such as `1 of 3 ready, 1 rolling, 1 waiting`.
pub fn tally(counts: Option<Counts>) -> String {
    let it = counts.unwrap_or_default();
    let rest =
        [(it.rolling, "rolling"), (it.waiting, "waiting"), (it.failed, "failed"), (it.unreachable, "unreachable")];
    let rest = rest.into_iter().filter(|(count, _)| *count > 0).map(|(count, state)| format!(", {count} {state}"));
    format!("{} of {} ready{}", it.ready, it.selected, rest.collect::<String>())
}

pub fn stage_note(stage: &Stage) -> String {
    let soak = stage.soak_until.as_ref().map(|at| format!("soaks until {at}")).unwrap_or_default();
    let approved = stage.approved_by.as_ref().map(|by| format!("approved by {by}")).unwrap_or_default();
    joined(&[&soak, &approved], ", ")
}

pub fn list(workloads: &[Workload], namespaces: bool, wide: bool) -> Screen {
    let header = ["NAMESPACE", "NAME", "REVISION", "STATE", "CLUSTERS", "REASON", "MESSAGE"];
    let columns = usize::from(!namespaces)..header.len() - usize::from(!wide);
    let row = |it: &Workload| {
        let reason = if it.reason == it.state { "" } else { &it.reason };
        let (namespace, name, clusters) = (plain(&it.namespace), plain(&it.name), plain(tally(it.clusters)));
        [namespace, name, plain(it.revision), state(&it.state), clusters, plain(reason), plain(&it.message)]
    };
    let mut screen = Screen::default();
    screen.table(&header[columns.clone()], workloads.iter().map(|it| row(it)[columns.clone()].to_vec()).collect());
    screen
}

fn headline(workload: &Workload) -> Screen {
    Screen::of([
        styled(BOLD, format!("{}/{}", workload.namespace, workload.name)),
        plain(format!(" revision {}{}: ", workload.revision, if workload.paused { " (paused)" } else { "" })),
        state(&workload.state),
        plain(format!(", {}", tally(workload.clusters))),
    ])
}

pub fn one(workload: &Workload, wide: bool) -> Screen {
    let mut screen = headline(workload);
    if workload.reason != workload.state && !workload.message.is_empty() {
        screen.line([plain(joined(&[&workload.reason, &workload.message], ": "))]);
    }
    if !workload.stages.is_empty() {
        let row =
            |it: &Stage| vec![plain(&it.name), state(&it.state), plain(tally(it.clusters)), plain(stage_note(it))];
        screen.blank();
        screen.table(&["STAGE", "STATE", "CLUSTERS", ""], workload.stages.iter().map(row).collect());
    }
    if workload.has_every_target && !workload.targets.is_empty() && (wide || workload.targets.len() <= MOST_ROWS) {
        screen.blank();
        screen.append(targets(workload, wide));
    }
    for block in trouble_blocks(workload, "").into_iter().chain(notes(workload)) {
        screen.blank();
        screen.append(block);
    }
    screen
}

/// What `--wait` prints whenever it changes.
pub fn progress(workload: &Workload) -> Screen {
    let mut screen = headline(workload);
    let mut stuck = workload.clone();
    let routine = ["Preflight", "Permit", "Stage", "Progressing", "Settling"];
    stuck.targets.retain(|target| !routine.contains(&target.reason.as_str()));
    trouble_blocks(&stuck, "  ").into_iter().for_each(|block| screen.append(block));
    screen
}

fn targets(workload: &Workload, wide: bool) -> Screen {
    let shown = [true, !workload.stages.is_empty(), true, true, true, wide];
    let rows = workload.targets.iter().map(|it| {
        let last_good = plain(it.last_good.map_or("-".into(), |revision| revision.to_string()));
        let reason = plain(if it.reason == it.state { "" } else { &it.reason });
        only([plain(&it.cluster), plain(&it.stage), state(&it.state), last_good, reason, plain(detail(it))], shown)
    });
    let mut screen = Screen::default();
    screen.table(&only(["CLUSTER", "STAGE", "STATE", "LAST GOOD", "REASON", "MESSAGE"], shown), rows.collect());
    screen
}

fn only<T, const N: usize>(cells: [T; N], shown: [bool; N]) -> Vec<T> {
    cells.into_iter().zip(shown).filter_map(|(cell, shown)| shown.then_some(cell)).collect()
}

fn trouble_blocks(workload: &Workload, margin: &str) -> Vec<Screen> {
    let indented = |text: String| plain(format!("{margin}  {text}"));
    let blocks = troubles(workload).into_iter().map(|trouble| {
        let title = styled(tone(trouble.state).bold(), trouble.title());
        let mut block = Screen::of([plain(margin), title, plain(format!(" in {}", trouble.some_clusters()))]);
        for (cluster, text) in trouble.details.iter().take(MOST_DETAILS) {
            block.line([indented(joined(&[if trouble.details.len() > 1 { cluster } else { "" }, text], ": "))]);
        }
        if let Some(more @ 1..) = trouble.details.len().checked_sub(MOST_DETAILS) {
            block.line([indented(format!("and {}; `ballast status -o wide` has all", counted(more, "other message")))]);
        }
        for advice in &trouble.advice {
            let colon = if advice.command.is_empty() { "" } else { ": " };
            block.line([styled(DIM, format!("{margin}  {}{colon}", advice.text)), styled(BOLD, &advice.command)]);
        }
        block
    });
    blocks.collect()
}

fn notes(workload: &Workload) -> Option<Screen> {
    let mut by_note = BTreeMap::<_, Vec<_>>::new();
    for target in &workload.targets {
        target.notes.iter().for_each(|note| by_note.entry(note).or_default().push(&target.cluster));
    }
    let mut screen = Screen::default();
    for (note, clusters) in by_note.iter().take(MOST_ROWS) {
        screen.line([styled(DIM, format!("Note for {}: ", some_of(clusters, 3))), plain(note)]);
    }
    if by_note.len() > MOST_ROWS {
        screen.line([styled(DIM, format!("`-o yaml` has all {} notes.", by_note.len()))]);
    }
    (!by_note.is_empty()).then_some(screen)
}

pub fn clusters(clusters: &[Cluster]) -> Screen {
    let row = |it: &Cluster| {
        let status = styled(tone(&it.state), joined(&[&it.state, if it.paused { "Paused" } else { "" }], ","));
        vec![plain(&it.name), status, plain(&it.agent_version), plain(labels(&it.labels))]
    };
    let mut screen = Screen::default();
    screen.table(&["NAME", "STATE", "AGENT", "LABELS"], clusters.iter().map(row).collect());
    screen
}
