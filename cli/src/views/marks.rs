//! Ballast's own marks on a member's objects, which would bury the differences that a user has made.

use ballast_core::member::labels::{CONFIG_SEEN, NAMESPACE, RELEASED_BY, STRATEGY, WORKLOAD};
use ballast_proto::wire::{Difference, Effect};

use super::object_of;

/// What every adoption writes or removes, besides the update strategy.
const OF_ADOPTION: [&str; 7] = [
    WORKLOAD,
    NAMESPACE,
    STRATEGY,
    RELEASED_BY,
    "app.kubernetes.io/managed-by",
    "meta.helm.sh/release-name",
    "meta.helm.sh/release-namespace",
];

/// Leaves them out, and counts no object as updated that is only adopted.
pub fn without(effect: &Effect) -> Effect {
    let mut plain = effect.clone();
    plain.differences.retain(|it| !is_mark(it, effect.adopts.contains(&object_of(it))));
    let differs = |object: &String| plain.differences.iter().any(|it| object_of(it) == *object);
    plain.updates.retain(|object| !effect.adopts.contains(object) || differs(object));
    plain
}

fn is_mark(difference: &Difference, adopted: bool) -> bool {
    let own = |key: &str| key == CONFIG_SEEN || adopted && OF_ADOPTION.contains(&key);
    let field = &difference.field;
    match field.strip_prefix("metadata.labels").or_else(|| field.strip_prefix("metadata.annotations")) {
        // A map that is missing on one side is one difference.
        Some("") => [&difference.before, &difference.after].into_iter().flatten().all(|json| {
            serde_json::from_str::<serde_json::Map<_, _>>(json).is_ok_and(|map| map.keys().all(|key| own(key)))
        }),
        Some(key) => key.strip_prefix('.').is_some_and(own),
        None => {
            adopted && field.starts_with("spec.updateStrategy") && object_of(difference).starts_with("StatefulSet/")
        }
    }
}
