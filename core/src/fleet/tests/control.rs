use serde_json::{Value, json};

use super::rollouts::{installed, staged};
use crate::spec::{ActionResult, ActionSpec, Spec};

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
    world.fleet.act("action-1".into(), "data", ActionSpec::parse(&restart), "ann".into(), world.now);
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
