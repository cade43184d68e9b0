//! What differs between a live object and what the API server says that an apply would make of it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    id::ObjectId,
    link::Difference,
    member::{
        desired::strip_server_fields,
        json::Object,
        typed::{PodOwner, StatefulSet},
    },
};

pub fn differences(object: &ObjectId, live: &Value, applied: &Value) -> Vec<Difference> {
    let [before, after] = [live, applied].map(|object| {
        let mut object = object.clone();
        strip_server_fields(&mut object);
        object
    });
    let mut found = Vec::new();
    compare("", &before, &after, &mut |field, before, after| {
        let text = |value: &Value| (!value.is_null()).then(|| value.to_string());
        found.push(Difference {
            object: object.clone(),
            field: field.into(),
            before: text(before),
            after: text(after),
        });
    });
    found
}

fn compare(field: &str, before: &Value, after: &Value, report: &mut impl FnMut(&str, &Value, &Value)) {
    match (before, after) {
        _ if before == after => {}
        (Value::Object(_), Value::Object(_)) => {
            let keys: BTreeSet<_> = before.entries("").chain(after.entries("")).map(|(key, _)| key).collect();
            for key in keys {
                let dot = if field.is_empty() { "" } else { "." };
                compare(&format!("{field}{dot}{key}"), &before[key], &after[key], report);
            }
        }
        (Value::Array(old), Value::Array(new)) if names(old).is_some() && names(old) == names(new) => {
            for (old, new) in old.iter().zip(new) {
                compare(&format!("{field}[{}]", item_name(old).unwrap_or_default()), old, new, report);
            }
        }
        _ => report(field, before, after),
    }
}

fn item_name(item: &Value) -> Option<&str> {
    item.text("/name").or_else(|| item.text("/metadata/name"))
}

fn names(items: &[Value]) -> Option<Vec<&str>> {
    items.iter().map(item_name).collect()
}

/// The fields that differ between two StatefulSets, and that no update may change.
pub fn immutable_fields(live: &Value, replacement: &Value) -> Vec<String> {
    let (before, after) = (immutable_part(live), immutable_part(replacement));
    before
        .entries("")
        .filter(|(field, value)| after[field] != **value)
        .map(|(field, _)| format!("spec.{field}"))
        .collect()
}

/// Allows for defaults and for spellings of a size, in case the server would not normalise the replacement.
fn immutable_part(set: &Value) -> Value {
    let (owner, set) = (PodOwner(set), StatefulSet(set));
    let templates = set.claim_templates().map(|template| {
        let mut spec = template.0["spec"].clone();
        spec.put("/volumeMode", template.volume_mode());
        spec.put("/resources/requests/storage", template.requested_size().0.to_string());
        json!([template.name(), template.0.all_labels(), template.0.all_annotations(), spec])
    });
    json!({
        "selector": owner.written_selector(),
        "serviceName": set.service_name().unwrap_or_default(),
        "podManagementPolicy": set.pod_management_policy(),
        // Older servers forbid changing it; newer ones never get this far for it alone.
        "revisionHistoryLimit": set.revision_history_limit(),
        "volumeClaimTemplates": templates.collect::<Vec<_>>(),
    })
}

/// Whether a ControllerRevision holds the set's pod template. Kubernetes 1.34 stopped writing some nulls, so it takes
/// a template from before then for another.
pub fn holds_template(revision: &Value, set: &Value) -> bool {
    let mut stored = PodOwner(&revision["data"]).template().0.clone();
    stored.put("/$patch", Value::Null);
    same_but_for_nulls(&stored, PodOwner(set).template().0)
}

fn same_but_for_nulls(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Object(x), Value::Object(y)) => {
            x.keys().chain(y.keys().filter(|key| !x.contains_key(*key))).all(|key| same_but_for_nulls(&a[key], &b[key]))
        }
        (Value::Array(x), Value::Array(y)) => {
            x.len() == y.len() && x.iter().zip(y).all(|(a, b)| same_but_for_nulls(a, b))
        }
        _ => a == b,
    }
}
