//! The fixtures are records of format 1, with every field in use. They never change.

use ballast_core::{link::Hold, member::ownership::fill};

use super::*;
use crate::link::Identity;

fn packed(fixture: &str) -> Packed {
    Packed { first: serde_json::from_str(fixture).unwrap(), parts: Vec::new() }
}

/// Reads a fixture, and checks that writing it again would lose or change nothing.
fn open_whole<T: Record>(fixture: &str) -> T {
    let secret = packed(fixture);
    let record: T = secret.decode().unwrap();
    let [mut before, after] =
        [secret, encode(&record).unwrap()].map(|it| serde_json::from_slice::<Value>(&it.json().unwrap()).unwrap());
    // Later releases may add fields.
    fill(&mut before, &after);
    assert_eq!(before, after);
    record
}

#[test]
fn records_of_format_1_open_whole() {
    assert_eq!(open_whole::<Journal>(include_str!("journal-1.json")).hold(), Some(Hold::Degraded));
    open_whole::<Identity>(include_str!("identity-1.json"));
}

#[test]
fn what_an_earlier_release_stored_in_mid_rollout_opens_whole() {
    let fixture = include_str!("../../../tests/e2e/upgrade/d814048.json");
    let mut holds = Vec::new();
    for (_, secret) in serde_json::from_str::<Vec<(String, Value)>>(fixture).unwrap() {
        if secret.name().starts_with("ballast-journal-") {
            let journal = open_whole::<Journal>(&secret.to_string());
            assert_eq!(journal.secret_name(), secret.name());
            // The hub knows a member's bundle by this digest, so it must come out as it did then.
            assert!(journal.last_good.as_ref().is_some_and(|good| good.bundle.digest() == good.digest));
            holds.push(journal.hold());
        } else if secret.name() == Identity::default().secret_name() {
            open_whole::<Identity>(&secret.to_string());
        }
    }
    assert_eq!(holds, [None, Some(Hold::Changing), None]);
}

#[test]
fn a_later_format_is_refused_by_name() {
    let secret = packed(&include_str!("journal-1.json").replace(r#"": "1""#, r#"": "3""#));
    let error = format!("{:#}", secret.decode::<Journal>().err().unwrap());
    assert!(error.contains("Secret/journal") && error.contains("format 3"), "{error}");
}
