//! Input for the property tests of the parsers: wrong in every way, and near enough to right to get far.

use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::{Map, Value};

const WORDS: &str = "spec|template|metadata|name|kind|containers|env|finalizers|clusters|delete|replace|db|0|\
    \\$patch|\\$retainKeys|\\$setElementOrder/containers|\\$deleteFromPrimitiveList/finalizers|\
    (<<cluster\\.(name|labels\\.region|é)?(>>)?){1,2}|.{0,3}";

pub fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

pub fn json() -> impl Strategy<Value = Value> {
    let word = proptest::string::string_regex(WORDS).unwrap().boxed();
    let plain = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        word.clone().prop_map(Value::from),
    ];
    plain.prop_recursive(3, 16, 3, move |inner| {
        let object = vec((word.clone(), inner.clone()), 0..4).prop_map(|fields| Map::from_iter(fields).into());
        prop_oneof![vec(inner, 0..3).prop_map(Value::from), object]
    })
}

/// `sound`, with anything at all in place of one of its parts.
pub fn damaged(sound: Value) -> impl Strategy<Value = Value> {
    (any::<Index>(), json()).prop_map(move |(choice, junk)| {
        let (mut pointers, mut next) = (vec![String::new()], 0);
        while let Some(parent) = pointers.get(next).cloned() {
            let keys: Vec<String> = match &sound.pointer(&parent) {
                Some(Value::Object(fields)) => fields.keys().cloned().collect(),
                Some(Value::Array(items)) => (0..items.len()).map(|index| index.to_string()).collect(),
                _ => Vec::new(),
            };
            pointers.extend(keys.iter().map(|key| crate::member::json::child(&parent, key)));
            next += 1;
        }
        let mut damaged = sound.clone();
        *damaged.pointer_mut(choice.get::<String>(&pointers)).unwrap() = junk;
        damaged
    })
}
