//! What format 1 stored. Every later release must go on from it.

use serde_json::json;

use super::world::{World, key};

const LEDGER: &str = include_str!("ledger-1.json");
const REVISION: &str = include_str!("revision-1.json");

#[test]
fn a_rollout_goes_on_from_a_ledger_and_a_revision_of_format_1() {
    let mut world = World::new(&["a", "b"]);
    world.offline("a");
    world.hub_is_slow = true;
    world.apply("db", "v1", &json!({}));
    world.ledger = serde_json::from_str(LEDGER).unwrap();
    world.revisions = vec![(key("db"), "db".into(), serde_json::from_str(REVISION).unwrap())];
    world.hub_is_slow = false;
    world.fail_over();
    world.wait(60);
    assert!(world.revisions.len() == 1 && world.status("db").attention[1].message.contains("held by a"));
    world.online("a");
    world.finish_all();
    assert_eq!(world.reason("db"), "Ready");
}
