//! A forecast, for a terminal or for a pull request.

use std::collections::{BTreeMap, BTreeSet};

use anstyle::Style;
use ballast_proto::wire::{Effect, Forecast, forecast::Group};
use similar::{ChangeTag, TextDiff};

use super::{joined, marks, object_of, tone};
use crate::term::{BOLD, DIM, GREEN, PLAIN, RED, Screen, YELLOW, counted, harmless, plain, some_of, styled};

/// Without `-o wide`.
const MOST_NAMES: usize = 5;
const MOST_GROUPS: usize = 20;
const MOST_DIFF_LINES: usize = 200;

type Line = (Style, String);

/// From the best to the worst, with how each reads.
const VERDICTS: [(&str, &str); 6] = [
    ("NoChange", "would not change"),
    ("Change", "would change"),
    ("NeedsApproval", "would need approval"),
    ("Waiting", "would wait"),
    ("Unanswered", "did not answer"),
    ("Refused", "would refuse"),
];

pub fn verdict(group: &Group) -> &str {
    group.effect.as_ref().map_or("Unanswered", |effect| &effect.verdict)
}

fn wording(verdict: &str) -> &str {
    VERDICTS.iter().find(|(name, _)| *name == verdict).map_or(verdict, |(_, words)| words)
}

fn summary(forecast: &Forecast) -> String {
    let clusters = |name| forecast.groups.iter().filter(|it| verdict(it) == name).map(|it| it.clusters.len()).sum();
    let parts = VERDICTS.into_iter().rev().map(|(name, words)| (clusters(name), words)).filter(|(count, _)| *count > 0);
    let parts: Vec<_> = parts.map(|(count, words)| format!("{} {words}", counted(count, "cluster"))).collect();
    if parts.is_empty() { "It selects no cluster.".into() } else { parts.join("; ") + "." }
}

/// The groups to show, in their order. If there are too many, the worst are kept.
fn shown(forecast: &Forecast, wide: bool) -> (Vec<&Group>, Option<String>) {
    let mut groups: Vec<_> = forecast.groups.iter().enumerate().collect();
    groups.sort_by_key(|(_, group)| VERDICTS.iter().rev().position(|(name, _)| *name == verdict(group)));
    groups.truncate(if wide { usize::MAX } else { MOST_GROUPS });
    groups.sort_by_key(|(place, _)| *place);
    let hidden = forecast.groups.len() - groups.len();
    let rest = (hidden > 0).then(|| format!("`-o wide` shows {}.", counted(hidden, "more group")));
    (groups.into_iter().map(|(_, group)| group).collect(), rest)
}

fn title(group: &Group, wide: bool) -> String {
    let approval = if group.stage_needs_approval { ", after approval" } else { "" };
    let stage = if group.stage.is_empty() { String::new() } else { format!(" (stage {}{approval})", group.stage) };
    format!("{}{stage}", some_of(&group.clusters, if wide { usize::MAX } else { MOST_NAMES }))
}

/// A group's consequences and its differences, unless a group before it has shown the same.
fn body(groups: &[&Group], at: usize, wide: bool) -> [Vec<Line>; 2] {
    let Some(effect) = &groups[at].effect else { return Default::default() };
    let brief = marks::without(effect);
    let shown = if wide { effect } else { &brief };
    let mut lines = [consequences(shown, wide), differences(shown, wide)];
    if !effect.adopts.is_empty() && shown.differences.is_empty() {
        lines[1].push((DIM, "no difference but for marks of ownership and OnDelete, which `-o wide` shows".into()));
    }
    match groups[..at].iter().find(|earlier| earlier.effect.as_ref() == Some(effect)) {
        Some(earlier) if !lines[0].is_empty() => [vec![(DIM, format!("as in {}", title(earlier, false)))], Vec::new()],
        _ => lines,
    }
}

fn consequences(effect: &Effect, wide: bool) -> Vec<Line> {
    let most = if wide { usize::MAX } else { MOST_NAMES };
    let list = |verb: &str, names: &[String]| (!names.is_empty()).then(|| format!("{verb} {}", some_of(names, most)));
    let by_detail = |verb, items: Vec<(String, String)>| {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        items.into_iter().for_each(|(name, detail)| groups.entry(detail).or_default().push(name));
        groups.into_iter().map(move |(detail, names)| list(verb, &names).map(|text| joined(&[&text, &detail], " ")))
    };
    let why =
        |fields: &[String]| if fields.is_empty() { String::new() } else { format!("for {}", fields.join(" and ")) };
    let recreates = effect.recreates.iter().map(|it| (format!("StatefulSet/{}", it.set), why(&it.fields)));
    let scales = effect.scales.iter().map(|it| (it.set.clone(), format!("from {} to {}", it.from, it.to)));
    let grows = effect.grows.iter().map(|it| (it.claim.clone(), format!("to {}", it.size)));
    let changes = matches!(effect.verdict.as_str(), "Change" | "NeedsApproval");
    let templates = effect.differences.iter().filter(|it| it.field.starts_with("spec.template.")).map(object_of);
    let rolled = Vec::from_iter(templates.filter(|it| it.starts_with("Deployment/")).collect::<BTreeSet<_>>());
    let restarts = match (effect.restarts as usize, &rolled[..]) {
        (0, []) => "restarts no pod".into(),
        (0, _) => format!("restarts the pods of {}, and no other", some_of(&rolled, most)),
        (pods, []) => format!("restarts {}", counted(pods, "pod")),
        (pods, _) => format!("restarts {}, and those of {}", counted(pods, "pod"), some_of(&rolled, most)),
    };
    let actions = [list("adopts", &effect.adopts), list("creates", &effect.creates), list("updates", &effect.updates)]
        .into_iter()
        .chain(by_detail("recreates", recreates.collect()))
        .chain(by_detail("scales", scales.collect()))
        .chain(by_detail("grows", grows.collect()))
        .chain([list("runs", &effect.runs), list("lets go of", &effect.releases), list("deletes", &effect.deletes)])
        .chain([changes.then_some(restarts)]);
    let cause = effect.cause.iter().map(|it| joined(&[&it.reason, &it.object, &it.field, &it.message], ": "));
    (cause.chain(actions.flatten()).map(|text| (PLAIN, text)))
        .chain(effect.risks.iter().map(|risk| (YELLOW, format!("at risk: {risk}"))))
        .chain(effect.notes.iter().map(|note| (DIM, format!("note: {note}"))))
        .collect()
}

fn differences(effect: &Effect, wide: bool) -> Vec<Line> {
    let mut lines = Vec::new();
    for it in &effect.differences {
        lines.push((DIM, format!("@@ {}", joined(&[&object_of(it), &it.field], " "))));
        let [before, after] = [&it.before, &it.after].map(|json| json.as_deref().map(readable).unwrap_or_default());
        lines.extend(diff(&before, &after));
    }
    if !wide && lines.len() > MOST_DIFF_LINES {
        let hidden = lines.split_off(MOST_DIFF_LINES).len();
        lines.push((DIM, format!("@@ `-o wide` shows {}", counted(hidden, "more line"))));
    }
    lines
}

/// As YAML, so that a configuration file is compared line by line.
fn readable(json: &str) -> String {
    match serde_json::from_str(json) {
        Ok(serde_json::Value::String(text)) if text.contains('\n') => text,
        Ok(value) => crate::files::to_yaml(&value),
        Err(_) => json.into(),
    }
}

/// The lines that differ, with two of context.
pub fn diff(before: &str, after: &str) -> Vec<Line> {
    let (diff, mut lines) = (TextDiff::from_lines(before, after), Vec::new());
    for (i, hunk) in diff.grouped_ops(2).iter().enumerate() {
        lines.extend((i > 0).then(|| (DIM, "  ...".into())));
        lines.extend(hunk.iter().flat_map(|op| diff.iter_changes(op)).map(|change| {
            let style = match change.tag() {
                ChangeTag::Delete => RED,
                ChangeTag::Insert => GREEN,
                ChangeTag::Equal => PLAIN,
            };
            (style, format!("{} {}", change.tag(), change.value().trim_end_matches('\n')))
        }));
    }
    lines
}

pub fn text(forecast: &Forecast, wide: bool) -> Screen {
    let mut screen = Screen::of([styled(BOLD, format!("{}/{}", forecast.namespace, forecast.name))]);
    let (groups, rest) = shown(forecast, wide);
    for (at, group) in groups.iter().enumerate() {
        let verdict = styled(tone(verdict(group)).bold(), wording(verdict(group)));
        screen.blank();
        screen.line([plain(title(group, wide) + ": "), verdict]);
        for (margin, lines) in ["  ", "    "].into_iter().zip(body(&groups, at, wide)) {
            lines.into_iter().for_each(|(style, text)| screen.line([plain(margin), styled(style, text)]));
        }
    }
    screen.blank();
    screen.line([plain(joined(&[&summary(forecast), &rest.unwrap_or_default()], " "))]);
    screen
}

/// Whatever a cluster or a file said stands in a code span or a code block, where it can be neither markup, nor a
/// link, nor a mention.
pub fn markdown(forecast: &Forecast) -> Screen {
    let name = code(&format!("{}/{}", forecast.namespace, forecast.name));
    let mut page = format!("### Ballast plan for {name}\n\n{}\n", summary(forecast));
    let (groups, rest) = shown(forecast, false);
    for (at, group) in groups.iter().enumerate() {
        page += &format!("\n**{}**: {}\n", wording(verdict(group)), code(&title(group, false)));
        for (language, lines) in ["text", "diff"].into_iter().zip(body(&groups, at, false)) {
            let body = lines.iter().map(|(_, text)| harmless(text) + "\n").collect::<String>();
            if !body.is_empty() {
                let fence = backticks(&body, 3);
                page += &format!("\n{fence}{language}\n{body}{fence}\n");
            }
        }
    }
    page.extend(rest.map(|rest| format!("\n{rest}\n")));
    let mut screen = Screen::default();
    page.lines().for_each(|line| screen.line([plain(line)]));
    screen
}

/// What the input has and the plan does not cover, if anything.
pub fn omissions(left_out: &[String], markdown: bool) -> Option<Screen> {
    let mut screen = Screen::of([styled(BOLD, "Left out of the plan:")]);
    for line in left_out {
        screen.line([plain("- "), plain(if markdown { code(line) } else { line.clone() })]);
    }
    (!left_out.is_empty()).then_some(screen)
}

fn code(text: &str) -> String {
    let (text, ticks) = (harmless(text), backticks(text, 1));
    let pad = if text.contains('`') { " " } else { "" };
    format!("{ticks}{pad}{text}{pad}{ticks}")
}

/// A run of backticks longer than any in `text`.
fn backticks(text: &str, least: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(|run| run.len() + 1).fold(least, usize::max))
}
