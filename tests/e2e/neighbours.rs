//! One workload holds up no other, and leaves nothing behind.

use crate::harness::*;

fn named(name: &str) -> Workload {
    Workload::of(name, [stateful_set(name)]).replicas(1)
}

#[tokio::test]
async fn a_workload_whose_secrets_cannot_be_sent_is_refused_and_the_stream_stays_up() {
    let case = Private::one("large-secrets").await;
    let names: Vec<_> = (0..15).map(|n| format!("large-{n}")).collect();
    for name in &names {
        case.hub.create_as("test", &secret(name, json!({"blob": "x".repeat(900_000)}))).await;
    }
    case.apply(&named("db").spec("/secrets", Value::from_iter(names.iter().map(|name| json!({"name": name}))))).await;
    assert_eq!(case.reports("InvalidSpec").await.field, "spec.secrets");
    case.roll_out(&named("cache")).await;
    for name in &names {
        case.hub.delete("Secret", name).await;
    }
}

/// How long the leader's own task has worked.
async fn leaders_seconds() -> f64 {
    let metrics = fleet().await.controller().admin("/metrics").await.unwrap();
    metrics.lines().find_map(|line| line.strip_prefix("ballast_decision_seconds_sum ")?.parse().ok()).unwrap()
}

#[tokio::test]
async fn a_large_manifest_with_overrides_is_rendered_and_too_many_are_refused() {
    let case = Case::in_members("many-overrides", &["a", "b"]).await;
    let overrides = |count: usize| {
        let patch = |n: usize| object("ConfigMap", "large", json!({"data": {"site": format!("<<cluster.name>>-{n}")}}));
        Value::from_iter((0..count).map(|n| json!({"clusters": {}, "patches": [patch(n)]})))
    };
    let db = named("db").with(config_map("large", &"x".repeat(600 << 10)));
    case.roll_out(&db.clone().spec("/overrides", overrides(3))).await;
    assert_eq!(case.member("b").get("ConfigMap", "large").await.text("/data/site"), Some("b-2"));

    let before = leaders_seconds().await;
    case.apply(&db.spec("/overrides", overrides(1024))).await;
    assert_eq!(case.reports("InvalidSpec").await.field, "spec.overrides");
    let spent = leaders_seconds().await - before;
    assert!(spent < 4.0, "the leader spent {spent} s");
}

#[tokio::test]
async fn the_actions_of_a_deleted_workload_go_with_it_unless_they_have_names_of_their_own() {
    let case = Case::one("old-actions").await;
    case.roll_out(&named("db")).await;
    case.ballast(&["pause", "db"]).await;
    case.hub.apply(&object("FleetAction", "from-git", json!({"spec": {"workload": "db", "action": "Resume"}}))).await;
    case.until("the verdict", async || case.hub.get("FleetAction", "from-git").await.get("status").cloned()).await;
    case.hub.delete("FleetWorkload", "db").await;
    let left = async || Some(case.hub.uids("FleetAction").await).filter(|it| it.len() < 2);
    assert_eq!(case.until("an action to go", left).await[0].0, "from-git");
}

#[tokio::test]
async fn workloads_that_require_each_other_name_the_cycle() {
    let case = Case::one("cycle").await;
    let requiring = |name, other| named(name).spec("/requires", json!([{"workload": other}]));
    for (name, other) in [("db", "cache"), ("cache", "queue"), ("queue", "db")] {
        case.apply(&requiring(name, other)).await;
    }
    case.status_when("db", "the cycle", |status| {
        status.condition("Ready")?.message.contains("db -> cache -> queue -> db").then_some(())
    })
    .await;
    case.apply(&named("queue")).await;
    case.ready("db").await;
}

#[tokio::test]
async fn a_change_that_waits_for_a_person_leaves_its_agent_free_for_others() {
    let case = Private::new("parked", &["a"], |launch| launch.flag("--max-concurrent", 1)).await;
    let db = named("db").sets("/spec/updateStrategy/type", "OnDelete");
    case.roll_out(&db).await;
    case.apply(&db.image("2")).await;
    case.reports("ManualRestart").await;
    case.roll_out(&named("cache")).await;
    case.member("a").delete("Pod", "db-0").await;
    case.ready("db").await;
}
