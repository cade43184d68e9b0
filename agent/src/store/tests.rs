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
fn a_later_format_is_refused_by_name() {
    let secret = packed(&include_str!("journal-1.json").replace(r#"": "1""#, r#"": "3""#));
    let error = format!("{:#}", secret.decode::<Journal>().err().unwrap());
    assert!(error.contains("Secret/journal") && error.contains("format 3"), "{error}");
}
