//! Golden transcripts. `cargo insta review` shows what a change does to them.

use ballast_proto::wire::{forecast::Group, *};
use insta::assert_snapshot;
use serde_json::json;

use super::{plan, status};

/// What a hostile cluster might put in a message.
pub const HOSTILE: &str = "<img src=x onerror=alert(1)> ``` \x1b[2J\x1b]0;title\x07\r\nforged \u{202e}line";

fn target(cluster: &str, stage: &str, state: &str, reason: &str, message: &str) -> Target {
    let [cluster, stage, state, reason, message] = [cluster, stage, state, reason, message].map(String::from);
    Target { cluster, stage, state, reason, message, revision: Some(4), last_good: Some(3), ..Target::default() }
}

fn workload(state: &str, stages: &[(&str, &str)], targets: Vec<Target>) -> Workload {
    let count = |stage: Option<&str>| {
        let own = || targets.iter().filter(|it| stage.is_none_or(|stage| it.stage == stage));
        let [ready, rolling, waiting, failed, unreachable] = ["Ready", "Rolling", "Waiting", "Failed", "Unreachable"]
            .map(|state| own().filter(|it| it.state == state).count() as u64);
        Some(Counts { selected: own().count() as u64, ready, rolling, waiting, failed, unreachable })
    };
    let stage = |&(name, state): &(&str, &str)| Stage {
        name: name.into(),
        state: state.into(),
        clusters: count(Some(name)),
        ..Stage::default()
    };
    Workload {
        namespace: "data".into(),
        name: "db".into(),
        revision: 4,
        state: state.into(),
        clusters: count(None),
        stages: stages.iter().map(stage).collect(),
        has_every_target: true,
        targets,
        ..Workload::default()
    }
}

pub fn stalled(message: &str) -> Workload {
    let targets = vec![
        Target { object: "Pod/db-2".into(), ..target("eu-1", "", "Failed", "CrashLooping", message) },
        Target { has_permit: true, ..target("eu-2", "", "Unreachable", "Unreachable", "its agent is not connected") },
        Target {
            notes: vec!["data-db-0 is larger than its template".into()],
            ..target("us-1", "", "Waiting", "Halted", "")
        },
    ];
    Workload { reason: "CrashLooping".into(), message: "eu-1 failed".into(), ..workload("Stalled", &[], targets) }
}

pub fn large() -> Workload {
    let targets = (0..3000).map(|i| {
        let name = format!("edge-{i:04}");
        match i {
            0..30 => target(&name, "canary", "Ready", "", ""),
            30..700 if i % 97 == 0 => target(&name, "early", "Waiting", "PeerUnready", &format!("db-{i} is not Ready")),
            30..700 => target(&name, "early", "Ready", "", ""),
            700..800 => target(&name, "early", "Rolling", "Progressing", "replacing pods"),
            _ => target(&name, "prod", "Waiting", "Approval", "stage prod needs approval"),
        }
    });
    workload(
        "Reconciling",
        &[("canary", "Complete"), ("early", "Open"), ("prod", "AwaitingApproval")],
        targets.collect(),
    )
}

pub fn forecast_of(verdicts: &[&str]) -> Forecast {
    let group = |(i, verdict): (usize, &&str)| Group {
        clusters: vec![format!("eu-{i}")],
        effect: Some(Effect { verdict: verdict.to_string(), ..Effect::default() }),
        ..Group::default()
    };
    Forecast { namespace: "data".into(), name: "db".into(), groups: verdicts.iter().enumerate().map(group).collect() }
}

fn forecast(message: &str) -> Forecast {
    let difference = |kind: &str, field: &str, before: &str, after: &str| Difference {
        object: Some(ObjectId { api_version: "v1".into(), kind: kind.into(), name: "db".into() }),
        field: field.into(),
        before: Some(json!(before).to_string()),
        after: Some(json!(after).to_string()),
    };
    let mut forecast = forecast_of(&["NoChange", "NeedsApproval", "Refused", "Unanswered"]);
    forecast.groups.iter_mut().zip(["canary", "prod", "prod", "prod"]).for_each(|(it, stage)| it.stage = stage.into());
    forecast.groups[1].clusters = (1..=100).map(|i| format!("us-{i}")).collect();
    forecast.groups[1].effect = Some(Effect {
        verdict: "NeedsApproval".into(),
        restarts: 2,
        updates: vec!["ConfigMap/db".into()],
        recreates: vec![effect::Recreate { set: "db".into(), fields: vec!["volumeClaimTemplates".into()] }],
        scales: vec![effect::Scale { set: "db".into(), from: 3, to: 2 }],
        grows: vec![effect::Growth { claim: "data-db-0".into(), size: "2Gi".into() }],
        risks: vec!["scaling down destroys data-db-2".into()],
        differences: vec![
            difference("StatefulSet", "spec.template.spec.containers[db].image", "db:1", "db:2"),
            difference("ConfigMap", "data.conf", "a\nb\nc\nd\n", &format!("a\nb\nc\n{message}\n")),
        ],
        ..Effect::default()
    });
    let cause = Cause {
        reason: "InvalidSpec".into(),
        object: "Service/db".into(),
        field: "spec.ports".into(),
        message: message.into(),
    };
    forecast.groups[2].effect.as_mut().unwrap().cause = Some(cause);
    forecast
}

#[test]
fn a_stalled_workload_says_why_and_what_would_free_it() {
    assert_snapshot!(status::one(&stalled("exited with 1"), false));
}

#[test]
fn three_thousand_clusters_fit_on_a_screen() {
    assert_snapshot!(status::one(&large(), false));
}

#[test]
fn a_list_has_a_line_for_each_workload() {
    assert_snapshot!(status::list(&[stalled(""), large()], true, false));
}

#[test]
fn a_plan_shows_consequences_and_differences() {
    assert_snapshot!(plan::text(&forecast("not allowed"), false));
}

#[test]
fn a_plan_for_a_pull_request_keeps_hostile_text_in_code_blocks() {
    assert_snapshot!(plan::markdown(&forecast(HOSTILE)));
}

#[test]
fn a_plan_hides_ballasts_own_marks_and_nothing_that_comes_with_them() {
    let text = |field: &str, after: serde_json::Value, adopts: &[&str], wide| {
        let object = ObjectId { api_version: "apps/v1".into(), kind: "StatefulSet".into(), name: "db".into() };
        let mut forecast = forecast_of(&["Change"]);
        let effect = forecast.groups[0].effect.as_mut().unwrap();
        effect.adopts = adopts.iter().map(|it| it.to_string()).collect();
        effect.updates = vec!["StatefulSet/db".into()];
        let (field, after) = (field.into(), Some(after.to_string()));
        effect.differences = vec![Difference { object: Some(object), field, before: None, after }];
        plan::text(&forecast, wide).to_string()
    };
    for (field, after, is_mark) in [
        ("metadata.labels.ballast.dev/workload", json!("db"), true),
        ("metadata.labels", json!({"ballast.dev/workload": "db"}), true),
        ("spec.updateStrategy.type", json!("OnDelete"), true),
        ("metadata.labels", json!({"ballast.dev/workload": "db", "team": "a"}), false),
        ("metadata.annotations.ballast.dev/hold", json!("true"), false),
        ("spec.template.metadata.annotations.ballast.dev/config", json!("1"), false),
    ] {
        let brief = text(field, after.clone(), &["StatefulSet/db"], false);
        let says = [field, "updates", "no difference"].map(|part| brief.contains(part));
        assert_eq!(says, [!is_mark, !is_mark, is_mark], "{brief}");
        assert!(text(field, after.clone(), &["StatefulSet/db"], true).contains(field));
        assert!(text(field, after, &[], false).contains(field));
    }
}

#[test]
fn a_long_plan_never_leaves_out_a_refusal() {
    let verdicts = [vec!["Change"; 50], vec!["Refused"]].concat();
    assert!(plan::text(&forecast_of(&verdicts), false).to_string().contains("eu-50: would refuse"));
}

#[test]
fn hostile_text_is_shown_as_escapes() {
    for screen in [status::one(&stalled(HOSTILE), true), plan::text(&forecast(HOSTILE), true)] {
        assert!(screen.to_string().contains(r"\u{1b}[2J\u{1b}]0;title\u{7}\r\nforged \u{202e}line"), "{screen}");
    }
}
