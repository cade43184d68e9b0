//! When the ledger is written, and what waits for that.

use serde_json::json;

use super::{
    rollouts::{installed, staged},
    world::{World, set},
};

fn stored(world: &World) -> String {
    serde_json::to_string(world.ledger.as_ref().unwrap()).unwrap()
}

#[test]
fn a_report_that_says_nothing_new_costs_no_write() {
    let mut world = installed(&staged("1h", false));
    world.apply("db", "v2", &staged("1h", false));
    for step in ["changing", "soaking"] {
        let writes = world.ledger_writes;
        for cluster in ["a", "b", "c"] {
            world.tell("db", cluster);
            world.settle();
        }
        assert_eq!(world.ledger_writes, writes, "while {step}");
        world.finish_all();
    }
}

#[test]
fn a_pause_in_a_cluster_that_has_left_is_not_kept_for_its_successor() {
    let mut world = installed(&json!({}));
    world.act(&json!({"workload": "db", "action": "Pause", "clusters": ["c"]}));
    assert!(stored(&world).contains(r#""pausedIn":["c"]"#));
    world.leave("c");
    assert!(stored(&world).contains(r#""pausedIn":[]"#));
}

#[test]
fn a_grant_made_during_a_write_waits_for_the_next() {
    let mut world = installed(&json!({}));
    world.hub_is_slow = true;
    world.ledger = Some(world.fleet.take_ledger());
    world.apply("db", "v2", &json!({}));
    world.fleet.ledger_stored();
    world.online("a");
    assert_eq!(world.member("db", "a").assignment.as_ref().unwrap().grant, None);

    world.ledger = Some(world.fleet.take_ledger());
    world.online("a");
    assert_eq!(world.member("db", "a").assignment.as_ref().unwrap().grant, None);
    world.fleet.ledger_stored();
    world.settle();
    assert!(world.member("db", "a").assignment.as_ref().unwrap().grant.is_some());
}

#[test]
fn a_workload_goes_only_once_the_ledger_knows_every_revision_that_a_member_may_have() {
    let mut world = installed(&json!({}));
    // Revision 2 changes nothing, so it needs no permit; and it does not complete. Nothing has been written for it.
    world.offline("a");
    world.apply(
        "db",
        "v1",
        &json!({"overrides": [{"clusters": {"matchLabels": {"no": "such"}}, "patches": [set("v2")]}]}),
    );
    world.offline("c");
    world.hub_is_slow = true;
    world.delete("db");
    assert!(!world.workloads.is_empty());
    world.hub_is_slow = false;
    world.settle();
    assert!(world.workloads.is_empty());

    world.fail_over();
    world.online("c");
    assert!(world.member("db", "c").running.is_none(), "it was not told to let go");
}
