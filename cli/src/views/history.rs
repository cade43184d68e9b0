//! A workload's revisions, and what was done to it by hand.

use ballast_core::fleet::{Content, Origin, Snapshot};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::{plan::diff, state};
use crate::{
    files::to_yaml,
    term::{BOLD, Screen, plain, some_of, styled},
};

#[derive(Serialize)]
pub struct History {
    pub revisions: Vec<Entry>,
    pub actions: Vec<Deed>,
}

#[derive(Serialize)]
pub struct Entry {
    pub revision: u64,
    pub created: Option<Timestamp>,
    pub cause: String,
    /// Whether it is the newest that went through every stage.
    pub completed: bool,
    /// Against the revision listed before it.
    pub changed: Vec<String>,
}

#[derive(Serialize)]
pub struct Deed {
    pub name: String,
    pub at: Option<Timestamp>,
    pub action: String,
    pub revision: Option<u64>,
    pub clusters: Vec<String>,
    pub by: String,
    /// Applied, Rejected or Pending.
    pub result: String,
    pub reason: String,
}

pub fn cause(origin: Origin) -> String {
    match origin {
        Origin::Spec => "spec".into(),
        Origin::Secret => "secret".into(),
        Origin::Rollback(to) => format!("rollback to {to}"),
        Origin::Restart => "restart".into(),
        Origin::Recreate => "recreate".into(),
        Origin::Overrule => "overrule".into(),
    }
}

/// A revision's parts, each with its name.
fn parts(snapshot: &Snapshot) -> Vec<(String, Value)> {
    let Content { manifests, overrides, secrets, keep_live } = &snapshot.content;
    let lists = [("overrides", json!(overrides)), ("secrets", json!(secrets)), ("keepLive", json!(keep_live))];
    (manifests.iter().map(|manifest| (manifest.id().to_string(), manifest.value())))
        .chain(snapshot.sources.iter().map(|(name, source)| (format!("Secret/{name}"), json!(source))))
        .chain(lists.into_iter().filter(|(_, list)| *list != json!([])).map(|(name, list)| (name.into(), list)))
        .collect()
}

/// Each part that differs, before and after.
pub fn changes(before: Option<&Snapshot>, after: &Snapshot) -> Vec<(String, [Option<Value>; 2])> {
    let mut old: std::collections::BTreeMap<_, _> = before.into_iter().flat_map(parts).collect();
    let mut changes: Vec<_> =
        parts(after).into_iter().map(|(name, new)| (name.clone(), [old.remove(&name), Some(new)])).collect();
    changes.extend(old.into_iter().map(|(name, gone)| (name, [Some(gone), None])));
    changes.retain(|(_, [before, after])| before != after);
    changes
}

pub fn revision(before: Option<&Snapshot>, after: &Snapshot) -> Screen {
    let against = before.map(|it| format!(", against {}", it.number)).unwrap_or_default();
    let mut screen = Screen::of([plain(format!("Revision {} ({}){against}", after.number, cause(after.origin)))]);
    for (name, versions) in changes(before, after) {
        let [before, after] = versions.map(|it| it.as_ref().map(to_yaml).unwrap_or_default());
        screen.blank();
        screen.line([styled(BOLD, name)]);
        diff(&before, &after).into_iter().for_each(|(style, text)| screen.line([styled(style, text)]));
    }
    screen
}

pub fn text(history: &History, wide: bool) -> Screen {
    let most = if wide { usize::MAX } else { 3 };
    let time = |at: Option<Timestamp>| plain(at.map(|at| format!("{at:.0}")).unwrap_or_default());
    let revisions = history.revisions.iter().map(|it| {
        let number = format!("{}{}", it.revision, if it.completed { " (last completed)" } else { "" });
        vec![plain(number), time(it.created), plain(&it.cause), plain(some_of(&it.changed, most))]
    });
    let mut screen = Screen::default();
    screen.table(&["REVISION", "CREATED", "CAUSE", "CHANGED"], revisions.collect());
    if !history.actions.is_empty() {
        let actions = history.actions.iter().map(|it| {
            let revision = plain(it.revision.map(|it| it.to_string()).unwrap_or_default());
            let clusters = plain(some_of(&it.clusters, most));
            vec![
                plain(&it.action),
                time(it.at),
                revision,
                clusters,
                plain(&it.by),
                state(&it.result),
                plain(&it.reason),
            ]
        });
        screen.blank();
        screen.table(&["ACTION", "AT", "REVISION", "CLUSTERS", "BY", "RESULT", "REASON"], actions.collect());
    }
    screen
}
