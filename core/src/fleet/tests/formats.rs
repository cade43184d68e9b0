//! What format 1 stored. Every later release must go on from it.

use serde_json::json;

use super::world::{World, key};
use crate::{fleet::Ledger, id::Retry};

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

#[test]
fn a_revision_that_is_not_known_is_stored_as_zero() {
    let ledger: Ledger = serde_json::from_str(&LEDGER.replace(r#""revision": 1"#, r#""revision": 0"#)).unwrap();
    let record = &json!(ledger)["records"][0][1];
    assert_eq!([&record["permits"]["a"]["revision"], &record["progress"]["revision"]], [0, 0]);
}

#[test]
fn each_kind_of_attempt_keeps_the_numbers_that_journals_hold() {
    for (retry, number) in [(Retry::Run(3), 3), (Retry::Removal(3), 0x4000_0003), (Retry::Orphan, 0x8000_0000)] {
        assert_eq!((u32::from(retry), Retry::from(number)), (number, retry));
    }
}
