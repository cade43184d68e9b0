use serde_json::{Value, json};

use super::world::World;
use crate::{fleet::HISTORY, link::Goal, spec::Counts};

pub fn installed(extra: &Value) -> World {
    let mut world = World::new(&["a ring=canary", "b", "c"]);
    world.apply("db", "v1", &json!({}));
    world.finish_all();
    world.apply("db", "v1", extra);
    assert_eq!(world.reason("db"), "Ready");
    world.begun.clear();
    world
}

pub fn staged(soak: &str, approval: bool) -> Value {
    let canary = json!({"name": "canary", "clusters": {"matchLabels": {"ring": "canary"}}, "soak": soak});
    json!({"rollout": {"stages": [canary, {"name": "prod", "clusters": {}, "approval": approval}]}})
}

#[test]
fn clusters_change_in_turn_and_each_hand_over_is_one_write() {
    let mut world = installed(&json!({}));
    world.ledger_writes = 0;
    world.apply("db", "v2", &json!({}));
    for cluster in ["a", "b", "c"] {
        assert_eq!(world.busy(), cluster);
        assert!(!world.status("db").holds("Ready", 3));
        world.finish("db", cluster);
    }
    assert!(world.status("db").holds("Ready", 3));
    assert_eq!(world.ledger_writes, 4);
}

#[test]
fn no_grant_leaves_before_the_ledger_is_stored() {
    let mut world = installed(&json!({}));
    world.hub_is_slow = true;
    world.apply("db", "v2", &json!({}));
    world.online("a");
    assert_eq!(world.busy(), "");
    world.hub_is_slow = false;
    world.settle();
    assert_eq!(world.working().len(), 1);
}

#[test]
fn a_change_that_one_cluster_refuses_touches_none() {
    let mut world = installed(&json!({}));
    world.apply("db", "refused-in-c", &json!({}));
    world.wait(3600);
    assert!(world.begun.is_empty() && world.status("db").holds("Stalled", 3));
    assert_eq!(world.reason("db"), "AdmissionDenied");
}

#[test]
fn a_failure_stops_the_rollout_also_for_the_next_leader() {
    let mut world = installed(&json!({}));
    world.apply("db", "bad", &json!({}));
    world.finish("db", "a");
    world.offline("a");
    world.fail_over();
    world.wait(3600);
    assert_eq!((world.begun.len(), world.reason("db").as_str()), (1, "CrashLooping"));
}

#[test]
fn an_old_report_of_success_is_ignored() {
    let mut world = installed(&staged("0s", false));
    let old = ["a", "b"].map(|cluster| (cluster, world.member("db", cluster).report(cluster)));
    world.apply("db", "v2", &staged("0s", false));
    old.into_iter().for_each(|(cluster, report)| world.fleet.report(&cluster.into(), report));
    world.settle();
    assert_eq!(world.busy(), "a");
    assert_eq!(world.status("db").clusters, Counts { selected: 3, rolling: 1, waiting: 2, ..Counts::default() });
}

#[test]
fn a_cluster_that_is_offline_before_its_permit_blocks_no_other() {
    let mut world = installed(&json!({}));
    world.offline("a");
    world.apply("db", "v2", &json!({}));
    world.finish_all();
    assert_eq!((world.status("db").clusters.ready, world.reason("db").as_str()), (2, "Unreachable"));
    world.online("a");
    world.finish("db", "a");
    assert_eq!(world.reason("db"), "Ready");
}

#[test]
fn a_cluster_that_goes_offline_keeps_its_permit_until_it_is_released() {
    let mut world = installed(&json!({}));
    world.apply("db", "v2", &json!({}));
    world.offline("a");
    world.fail_over();
    world.wait(86_400);
    assert_eq!(world.busy(), "a");
    assert!(world.status("db").attention[1].message.contains("held by a"));
    world.act(&json!({"workload": "db", "action": "Release", "clusters": ["a"]}));
    assert_eq!(world.busy(), "ab");
}

#[test]
fn after_a_lost_ledger_a_silent_cluster_counts_as_changing() {
    let mut world = installed(&json!({}));
    world.apply("db", "v2", &json!({}));
    world.offline("a");
    world.ledger = None;
    world.fail_over();
    // The first leader after the loss does not last long enough to find out who is silent.
    world.fail_over();
    world.wait(3600);
    world.online("a");
    assert_eq!(world.busy(), "a");
    world.finish_all();
    assert_eq!(world.reason("db"), "Ready");
}

#[test]
fn a_converged_fleet_costs_a_new_leader_no_write_but_its_epoch() {
    let mut world = installed(&staged("10m", true));
    let (before, revisions) = (world.status("db"), world.revisions.len());
    world.ledger_writes = 0;
    world.fail_over();
    world.wait(3600);
    assert_eq!((world.ledger_writes, world.revisions.len()), (0, revisions));
    assert_eq!(world.fleet.status(&super::world::key("db"), &before), Some(before));
}

#[test]
fn a_soak_starts_again_when_the_stage_degrades_and_approval_follows_it() {
    let spec = staged("10m", true);
    let mut world = installed(&spec);
    world.apply("db", "v2", &spec);
    world.finish("db", "a");
    world.wait(500);
    for down in [true, false] {
        world.member("db", "a").down = down;
        world.tell("db", "a");
        world.settle();
    }
    world.wait(599);
    assert_eq!(world.reason("db"), "Soak");
    world.wait(1);
    assert_eq!((world.busy().as_str(), world.reason("db").as_str()), ("", "Approval"));
    world.act(&json!({"workload": "db", "action": "Approve", "revision": 1}));
    assert_eq!(world.busy(), "");
    world.act(&json!({"workload": "db", "action": "Approve", "revision": 2}));
    assert_eq!((world.busy().as_str(), world.status("db").stages[1].approved_by.as_deref()), ("b", Some("ann")));
}

#[test]
fn a_stage_that_selects_no_cluster_waits_and_says_so() {
    let mut world = World::new(&["b"]);
    world.apply("db", "v1", &staged("0s", false));
    assert!(world.begun.is_empty() && world.status("db").conditions[0].message.contains("selects no cluster"));
}

#[test]
fn a_cluster_that_joins_a_failed_rollout_gets_the_last_completed_revision() {
    let mut world = installed(&json!({}));
    world.apply("db", "bad", &json!({}));
    world.finish("db", "a");
    world.join("d");
    world.fail_over();
    world.finish_all();
    assert_eq!(world.begun[1..], [["db", "d", "v1"]]);
}

#[test]
fn a_holder_in_a_later_stage_finishes_what_it_began_so_that_the_canary_can_start() {
    let spec = staged("0s", false);
    let mut world = installed(&spec);
    world.apply("db", "v2", &spec);
    world.finish("db", "a");
    world.apply("db", "v3", &spec);
    world.finish_all();
    let order: Vec<_> = world.begun.iter().map(|[_, cluster, image]| format!("{cluster}{image}")).collect();
    assert_eq!(order, ["av2", "bv2", "av3", "bv3", "cv3"]);
}

#[test]
fn new_labels_that_change_a_clusters_manifests_go_through_a_permit() {
    let patch = super::world::set("v1-<<cluster.labels.size>>");
    let selector = json!({"matchExpressions": [{"key": "size", "operator": "Exists"}]});
    let mut world = installed(&json!({"overrides": [{"clusters": selector, "patches": [patch]}]}));
    world.join("b size=large");
    assert_eq!(world.begun, [["db", "b", "v1-large"]]);
}

#[test]
fn a_missing_secret_is_a_wait_and_only_an_overwriting_edit_is_a_revision() {
    let mut world = World::new(&["a"]);
    world.apply("db", "v1", &json!({"secrets": [{"name": "added"}, {"name": "replaced", "overwrite": true}]}));
    world.secret("added", "one");
    assert!(world.revisions.is_empty() && world.reason("db") == "DependencyMissing");
    world.secret("replaced", "hunter2");
    world.finish_all();
    world.secret("added", "two");
    world.secret("replaced", "hunter2");
    assert_eq!((world.revisions.len(), world.begun.len()), (1, 1));

    world.secret("replaced", "hunter3");
    world.finish_all();
    world.act(&json!({"workload": "db", "action": "Rollback"}));
    let Goal::Run(bundle) = world.member("db", "a").assignment.clone().unwrap().goal else { panic!() };
    assert_eq!([0, 1].map(|at| bundle.secrets[at].data["password"].0.as_str()), ["two", "hunter2"]);
    assert!(!json!([json!(world.revisions), json!(world.ledger)]).to_string().contains("hunter"));
}

#[test]
fn history_is_bounded_and_keeps_a_revision_in_use() {
    let mut world = installed(&json!({}));
    (0..20).for_each(|n| world.apply("db", "refused-in-a", &json!({"keepLive": [{"path": format!("/{n}")}]})));
    assert_eq!((world.revisions.len(), world.revisions[0].2.number.0), (HISTORY + 1, 1));
}

#[test]
fn a_cluster_that_was_offline_when_the_workload_went_is_told_to_let_go() {
    let mut world = installed(&json!({"deletionPolicy": "Delete"}));
    world.offline("c");
    world.delete("db");
    assert_eq!(world.busy(), "a");
    world.finish_all();
    world.wait(60);
    assert!(world.workloads.is_empty() && world.begun.len() == 2);
    world.fail_over();
    world.wait(60);
    world.online("c");
    assert!(world.member("db", "c").assignment.is_none() && world.begun.len() == 2);
    assert!(world.ledger.unwrap().has_no_records());
}

#[test]
fn a_hub_that_has_lost_everything_tells_agents_nothing() {
    let mut world = installed(&json!({}));
    let before = world.member("db", "a").assignment.clone();
    world.workloads.clear();
    world.ledger = None;
    world.fail_over();
    assert_eq!(world.member("db", "a").assignment, before);
}

#[test]
fn an_agent_forgets_a_workload_that_never_ran_there_and_went_while_it_was_away() {
    let mut world = World::new(&["a", "b"]);
    world.apply("db", "v1", &json!({}));
    assert!(world.member("db", "b").assignment.is_some());
    world.workloads.clear();
    world.ledger = None;
    world.fail_over();
    assert!(world.member("db", "a").assignment.is_some() && world.member("db", "b").assignment.is_none());
}

#[test]
fn an_invalid_spec_stalls_and_lets_go_of_nothing() {
    let mut world = installed(&json!({}));
    world.apply("db", "v2", &json!({"clusters": {"matchLabel": {}}}));
    world.fail_over();
    assert!(world.status("db").holds("Stalled", 3) && world.begun.is_empty());
    assert!(matches!(world.member("db", "a").assignment.as_ref().unwrap().goal, Goal::Run(_)));
}
