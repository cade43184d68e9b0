use serde_json::{Value, json};

use super::{
    rollouts::{installed, staged},
    world::World,
};
use crate::spec::ActionResult;

fn action(name: &str) -> Value {
    json!({"workload": "db", "action": name})
}

#[test]
fn a_pause_starts_no_next_cluster_and_survives_a_failover() {
    let mut world = installed(&json!({}));
    world.apply("db", "v2", &json!({}));
    world.act(&action("Pause"));
    assert!(world.member("db", "a").assignment.as_ref().unwrap().paused);
    world.finish("db", "a");
    world.fail_over();
    assert_eq!((world.busy().as_str(), world.reason("db").as_str()), ("", "Paused"));
    world.act(&action("Resume"));
    assert_eq!(world.busy(), "b");
}

#[test]
fn risks_to_volumes_wait_for_an_approval_of_that_revision() {
    let mut world = installed(&json!({}));
    world.apply("db", "risky", &json!({}));
    assert!(world.begun.is_empty() && world.status("db").conditions[0].message.contains("data-db-0"));
    world.act(&json!({"workload": "db", "action": "Approve", "revision": 2}));
    world.finish_all();
    world.apply("db", "risky-too", &json!({}));
    assert_eq!((world.begun.len(), world.reason("db").as_str()), (3, "Approval"));
}

#[test]
fn an_approval_that_is_read_late_does_not_cover_a_deletion_that_came_after_it() {
    let mut world = installed(&json!({"deletionPolicy": "Delete"}));
    world.apply("db", "risky", &json!({"deletionPolicy": "Delete"}));
    let given = world.now;
    world.wait(1);
    world.delete("db");
    world.act_as("late", &json!({"workload": "db", "action": "Approve", "revision": 2, "volumes": true}), given);
    world.wait(60);
    assert!(world.verdicts[0].message.contains("before the workload was deleted"), "{:?}", world.verdicts);
}

#[test]
fn approving_a_stage_does_not_approve_its_risks_to_volumes() {
    let mut world = installed(&json!({}));
    world.apply("db", "risky", &json!({"rollout": {"stages": [{"name": "all", "clusters": {}, "approval": true}]}}));
    let approval = json!({"workload": "db", "action": "Approve", "revision": 2});
    world.act(&approval);
    assert!(world.begun.is_empty() && world.verdicts[0].message.contains("their own approval"));
    world.act(&approval);
    assert_eq!(world.busy(), "a");
}

#[test]
fn a_retry_tries_the_failed_cluster_again() {
    let mut world = installed(&json!({}));
    world.act(&action("Retry"));
    assert_eq!(world.verdicts[0].result, ActionResult::Rejected);
    world.apply("db", "bad", &json!({}));
    world.finish("db", "a");
    world.act(&action("Retry"));
    assert_eq!(world.busy(), "a");
}

#[test]
fn a_rollback_goes_to_the_changed_clusters_and_holds_until_the_spec_changes() {
    let mut world = installed(&json!({}));
    world.apply("db", "v2", &json!({}));
    world.finish("db", "a");
    world.begun.clear();
    world.act(&action("Rollback"));
    world.finish_all();
    world.apply("db", "v2", &json!({"rollout": {"settle": "1s"}}));
    world.fail_over();
    assert_eq!(world.begun, [["db", "b", "v1"], ["db", "a", "v1"]]);
    assert_eq!((world.status("db").revision, world.reason("db").as_str()), (3, "RolledBack"));
    world.apply("db", "v3", &json!({}));
    assert_eq!(world.busy(), "a");
}

#[test]
fn a_restart_happens_once_and_only_in_the_chosen_clusters() {
    let mut world = installed(&json!({}));
    let restart = json!({"workload": "db", "action": "Restart", "clusters": ["b"]});
    world.act(&restart);
    world.finish_all();
    // The verdict is lost with the ledger, so the next leader is given the action again.
    world.ledger = None;
    world.fail_over();
    world.act_as("action-1", &restart, world.now);
    world.settle();
    assert_eq!((world.begun.len(), world.revisions.len()), (1, 2));
    assert_eq!(world.verdicts.iter().map(|it| it.revision).collect::<Vec<_>>(), [Some(2); 2]);
}

#[test]
fn expedite_skips_soak_and_windows_but_no_limit() {
    let spec = staged("10m", false);
    let mut world = installed(&spec);
    world.budget("nights", json!({"windows": [{"cron": "0 2 * * *", "duration": "1h"}]}));
    world.apply("db", "v2", &spec);
    world.act(&json!({"workload": "db", "action": "Expedite", "revision": 2}));
    world.finish("db", "a");
    assert_eq!(world.busy(), "b");
}

#[test]
fn an_approval_covers_neither_more_claims_nor_a_cluster_that_joins_nor_a_second_try() {
    let approve = json!({"workload": "db", "action": "Approve", "revision": 2});
    let mut world = installed(&json!({}));
    world.member("db", "b").further_claims = 20;
    world.apply("db", "risky", &json!({}));
    world.act(&approve);
    world.fail_over();
    world.member("db", "b").further_claims = 21;
    world.tell("db", "b");
    world.finish("db", "a");
    world.member("db", "c").unlucky = true;
    world.finish_all();
    world.act(&action("Retry"));
    world.join("d");
    world.finish_all();
    let risky = |world: &World| world.begun.iter().filter(|[.., image]| image == "risky").count();
    assert_eq!((risky(&world), world.reason("db").as_str()), (2, "Approval"));

    world.act(&json!({"workload": "db", "action": "Approve", "revision": 2, "clusters": ["c"]}));
    world.finish_all();
    assert_eq!(risky(&world), 3);
    world.act(&approve);
    world.finish_all();
    assert_eq!((risky(&world), world.reason("db").as_str()), (5, "Ready"));
    assert!(!json!(world.ledger).to_string().contains("approvedRisks"));
}

#[test]
fn an_approval_is_not_spent_by_a_permit_that_is_declined() {
    let mut world = installed(&json!({}));
    world.apply("db", "risky", &json!({}));
    world.hub_is_slow = true;
    world.act(&json!({"workload": "db", "action": "Approve", "revision": 2}));
    world.online("a");
    world.hub_is_slow = false;
    world.settle();
    world.finish_all();
    assert_eq!(world.reason("db"), "Ready");
}

#[test]
fn a_holder_in_a_later_stage_takes_the_revision_out_of_turn_if_it_is_expedited() {
    let spec = staged("0s", true);
    let mut world = installed(&spec);
    world.apply("db", "v2", &spec);
    world.act(&json!({"workload": "db", "action": "Approve", "revision": 2, "stage": "prod"}));
    world.finish("db", "a");
    world.apply("db", "v3", &spec);
    world.begun.clear();
    world.act(&json!({"workload": "db", "action": "Expedite", "revision": 3, "clusters": ["b"]}));
    world.fail_over();
    world.finish_all();
    assert_eq!(world.begun, [["db", "b", "v3"], ["db", "a", "v3"]]);
    assert_eq!((world.status("db").expedited_in, world.reason("db").as_str()), (vec!["b".into()], "Approval"));
}

#[test]
fn only_a_rollback_to_a_revision_that_completed_skips_soak_and_approval() {
    let spec = staged("30m", true);
    let mut world = installed(&json!({}));
    world.apply("db", "v2", &spec);
    world.apply("db", "v3", &json!({}));
    world.finish_all();
    world.apply("db", "v3", &spec);
    for (to, reason) in [(2, "Soak"), (1, "RolledBack")] {
        world.act(&json!({"workload": "db", "action": "Rollback", "revision": to}));
        assert_eq!(world.busy(), "a");
        world.finish_all();
        assert_eq!(world.reason("db"), reason);
    }
}

#[test]
fn a_rollback_goes_on_and_holds_as_an_ordinary_secret_gains_and_loses_keys() {
    let mut world = installed(&json!({}));
    world.secret("login", "x");
    let mut spec = json!({"secrets": [{"name": "login"}]});
    for image in ["v1", "v2"] {
        world.apply("db", image, &spec);
        world.finish_all();
    }
    spec["rollout"] = staged("30m", true)["rollout"].take();
    world.apply("db", "v2", &spec);
    world.act(&action("Rollback"));
    world.begun.clear();
    for keys in [&["password", "token"][..], &["token"]] {
        world.secret_with_keys("login", keys, "x");
    }
    world.finish_all();
    assert!(world.begun.iter().all(|[.., image]| image == "v1"));
    assert_eq!(world.reason("db"), "RolledBack");
}
