//! Orders of events that are rare, and in which a promise is easily lost.

use serde_json::json;

use super::{
    rollouts::{installed, staged},
    world::{World, key},
};
use crate::{
    fleet::ClusterInput,
    link::{Availability, Goal, Report},
    outcome::{Aftermath, FailureReason, Outcome, WaitReason},
};

/// What the agent of `db` would say, were it waiting for this.
fn waiting(world: &mut World, cluster: &str, reason: WaitReason) -> Report {
    let report = world.member("db", cluster).report(cluster);
    Report { outcome: Outcome::Waiting(reason.because("it waits")), findings: None, ..report }
}

fn only_in(cluster: &str, image: &str) -> serde_json::Value {
    json!([{"clusters": {"matchLabels": {"ballast.dev/cluster": cluster}}, "patches": [super::world::set(image)]}])
}

#[test]
fn a_lost_ledger_approves_nothing_for_a_degraded_cluster() {
    let mut spec = staged("0s", true);
    spec["rollout"]["onUpdateFailure"] = json!("Abort");
    let mut world = installed(&spec);
    let mut broken = spec.clone();
    broken["overrides"] = only_in("b", "bad");
    world.apply("db", "v1", &broken);
    world.act(&json!({"workload": "db", "action": "Approve", "revision": 2}));
    world.finish("db", "b");
    world.apply("db", "v3", &spec);
    world.ledger = None;
    world.fail_over();
    assert_eq!(world.busy(), "");
    world.act(&json!({"workload": "db", "action": "Approve", "revision": 3, "stage": "prod"}));
    assert_eq!(world.busy(), "b");
}

#[test]
fn a_ledger_restored_from_the_same_term_is_doubted() {
    let mut world = installed(&json!({}));
    let backup = world.ledger.clone();
    world.apply("db", "v2", &json!({}));
    world.finish("db", "a");
    world.offline("b");
    world.ledger = backup;
    world.fail_over();
    world.wait(3600);
    assert_eq!(world.busy(), "b");
}

#[test]
fn a_paused_cluster_does_not_slip_past_its_stages_approval() {
    let mut spec = staged("0s", true);
    let mut world = installed(&spec);
    world.fleet.set_cluster(&"b".into(), ClusterInput { paused: true, joined: true, ..ClusterInput::default() });
    spec["overrides"] = only_in("b", "v2");
    world.apply("db", "v1", &spec);
    world.join("b");
    assert_eq!((world.busy().as_str(), world.reason("db").as_str()), ("", "Approval"));
}

#[test]
fn a_retry_frees_a_newcomer_that_failed_on_the_last_completed_revision() {
    let spec = staged("10m", false);
    let mut world = installed(&spec);
    world.apply("db", "v2", &spec);
    world.finish("db", "a");
    world.join("d");
    world.member("db", "d").unlucky = true;
    world.finish("db", "d");
    world.act(&json!({"workload": "db", "action": "Retry"}));
    assert_eq!(world.begun[1..], [["db", "d", "v1"], ["db", "d", "v1"]]);
}

#[test]
fn a_failure_is_stored_with_the_freeing_of_its_permit_whatever_else_happens() {
    let mut world = installed(&json!({}));
    world.apply("db", "bad", &json!({}));
    world.apply("db", "bad", &json!({"misspelt": true}));
    world.fail_over();
    world.finish("db", "a");
    world.offline("a");
    world.fail_over();
    world.apply("db", "bad", &json!({}));
    world.wait(3600);
    assert_eq!(world.begun.len(), 1);
}

#[test]
fn a_rollback_waits_for_no_window() {
    let mut world = installed(&json!({}));
    world.apply("db", "v2", &json!({}));
    world.finish_all();
    world.budget("nights", json!({"windows": [{"cron": "0 2 * * *", "duration": "1h"}]}));
    world.act(&json!({"workload": "db", "action": "Rollback"}));
    world.finish_all();
    assert_eq!((world.status("db").revision, world.reason("db").as_str()), (3, "RolledBack"));
}

#[test]
fn a_newcomer_does_not_get_the_revision_that_is_being_undone() {
    let mut world = installed(&json!({}));
    world.apply("db", "v2", &json!({}));
    world.finish_all();
    world.apply("db", "v2", &staged("10m", false));
    world.act(&json!({"workload": "db", "action": "Rollback"}));
    world.join("d");
    assert_eq!(world.member("db", "d").wanted().unwrap().0, "v1");
}

#[test]
fn a_preflight_that_is_being_tried_again_has_not_answered() {
    let mut world = installed(&json!({}));
    world.clusters.get_mut("c").unwrap().1 = false;
    world.apply("db", "refused-in-c", &json!({}));
    let erring = waiting(&mut world, "c", WaitReason::Unobserved);
    world.fleet.report(&"c".into(), erring);
    world.settle();
    assert_eq!(world.busy(), "");
}

#[test]
fn a_soak_is_broken_even_while_the_spec_is_invalid() {
    let spec = staged("10m", false);
    let mut world = installed(&spec);
    world.apply("db", "v2", &spec);
    world.finish("db", "a");
    world.apply("db", "v2", &json!({"misspelt": true}));
    world.offline("a");
    world.wait(3600);
    world.online("a");
    world.apply("db", "v2", &spec);
    assert_eq!(world.reason("db"), "Soak");
}

#[test]
fn a_newcomer_that_turns_out_to_run_the_workload_stays_with_the_newest_revision() {
    let spec = staged("10m", false);
    let mut world = installed(&spec);
    world.apply("db", "v2", &spec);
    world.join("d");
    // An agent sees sets that it has yet to adopt only when an inspection passes.
    for availability in [Availability::Available, Availability::Absent] {
        let report = Report { availability, ..waiting(&mut world, "d", WaitReason::DependencyMissing) };
        world.fleet.report(&"d".into(), report);
        world.settle();
        assert_eq!(world.member("db", "d").wanted().unwrap().0, "v2");
    }
}

#[test]
fn a_change_that_is_held_up_is_named_however_many_clusters_are_offline() {
    let mut world = installed(&json!({}));
    for cluster in (0..12).map(|n| format!("x{n}")) {
        world.join(&cluster);
        world.finish_all();
        world.offline(&cluster);
    }
    world.apply("db", "v2", &json!({}));
    for reason in [WaitReason::PeerUnready, WaitReason::DisruptionBudget, WaitReason::RollingBack] {
        let report = waiting(&mut world, "a", reason);
        world.fleet.report(&"a".into(), report);
        world.settle();
        assert_eq!((world.reason("db"), &*world.status("db").attention[0].cluster), (reason.to_string(), "a"));
    }
}

#[test]
fn a_cluster_that_never_finishes_its_preflight_is_named() {
    let mut world = installed(&json!({}));
    world.clusters.get_mut("c").unwrap().1 = false;
    world.apply("db", "v2", &json!({}));
    world.wait(60);
    world.finish_all();
    assert!(world.status("db").conditions[0].message.starts_with("c: "));
}

#[test]
fn a_tenants_labels_cannot_fill_the_ledger() {
    let mut world = installed(&json!({}));
    world.budget("gold", json!({"workloads": {"matchLabels": {"tier": "gold"}}, "maxConcurrent": 1}));
    let labels = (0..10_000).map(|n| (format!("label-{n}"), String::new())).chain([("tier".into(), "gold".into())]);
    world.workloads.get_mut("db").unwrap().labels = labels.collect();
    world.fleet.set_workload(world.workloads["db"].clone());
    world.act(&json!({"workload": "db", "action": "Restart"}));
    let stored = json!(world.ledger).to_string();
    assert!(stored.len() < 2000 && stored.contains("gold"));
}

#[test]
fn an_agent_learns_nothing_of_a_workload_by_claiming_to_have_it() {
    let hooks = json!([{"beforeStop": [{"exec": {"command": ["drain"]}}]}]);
    let mut world = World::new(&["a ring=canary", "b"]);
    world.apply("db", "v1", &json!({"clusters": {"matchLabels": {"ring": "canary"}}, "hooks": hooks}));
    let claim = world.member("db", "a").report("a");
    world.fleet.report(&"b".into(), claim);
    let told = world.fleet.decide(world.now).into_iter().find_map(|effect| match effect {
        crate::fleet::Effect::Assign(_, assignment) => Some(assignment),
        _ => None,
    });
    assert!(told.is_some_and(|it| it.workload == key("db") && it.goal == Goal::Orphan && it.policy.hooks.is_empty()));
}

#[test]
fn a_newcomer_for_which_the_newest_revision_cannot_be_rendered_does_not_keep_the_leader_deciding() {
    let mut world = World::new(&["a site=x"]);
    world.apply("db", "v1", &json!({}));
    world.finish_all();
    world.apply("db", "v2", &json!({}));
    world.join("b");
    let patch = super::world::set("v3-<<cluster.labels.site>>");
    world.apply("db", "v3", &json!({"overrides": [{"clusters": {}, "patches": [patch]}]}));
    world.wait(60);
    assert_eq!(world.status("db").clusters.failed, 1);
}

#[test]
fn a_newcomer_that_refuses_the_newest_revision_while_it_installs_an_older_one_halts_nothing() {
    let mut world = installed(&json!({}));
    world.apply("db", "bad", &json!({}));
    world.finish_all();
    world.join("d");
    assert_eq!(world.busy(), "d");
    let outcome = Outcome::Failed(FailureReason::AdmissionDenied.because("no"), Aftermath::Untouched);
    ["a", "b", "c"].into_iter().for_each(|cluster| world.offline(cluster));
    world.apply("db", "v4", &json!({}));
    let report = Report { outcome, ..world.member("db", "d").report("d") };
    world.fleet.report(&"d".into(), report);
    world.settle();
    assert_eq!(world.member("db", "d").wanted().unwrap().0, "v4");
}
