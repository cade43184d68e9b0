//! Lists of a pod template that have one key twice, as a chart's `extraEnv` makes them. kubectl takes them, and a
//! server-side apply does not.
//!
//! So they are folded into lists that mean the same. But that is another template, and would restart the pods of an
//! object that is adopted. There the repeated items are left out of each apply instead, and a field manager of their
//! own keeps them in place until a manifest changes the list.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::member::json::Object;

pub const MANAGER: &str = "ballast-repeats";
/// Starts the name of a variable's earlier value, where another variable is made from it.
const EARLIER: &str = "BALLAST_EARLIER_";

#[derive(Clone, Copy)]
enum Items {
    Variables,
    Ports,
    PullSecrets,
    HostAliases,
}

impl Items {
    /// What the API server knows an item by.
    fn key(self, item: &Value) -> Value {
        match self {
            Self::Variables | Self::PullSecrets => json!({"name": item["name"]}),
            Self::HostAliases => json!({"ip": item["ip"]}),
            Self::Ports => {
                json!({"containerPort": item["containerPort"], "protocol": item.text("/protocol").unwrap_or("TCP")})
            }
        }
    }

    /// The items of each key, in the order of the keys' first use.
    fn groups(self, items: &[Value]) -> Vec<Vec<&Value>> {
        let (mut groups, mut places) = (Vec::<Vec<_>>::new(), HashMap::new());
        for item in items {
            let place = *places.entry(self.key(item)).or_insert(groups.len());
            groups.resize_with(groups.len().max(place + 1), Vec::new);
            groups[place].push(item);
        }
        groups
    }

    fn repeated_keys(self, items: &[Value]) -> Vec<Value> {
        self.groups(items).iter().filter(|group| group.len() > 1).map(|group| self.key(group[0])).collect()
    }

    /// What cannot be folded without loss stays repeated, for the dry run to refuse.
    fn fold(self, items: &[Value]) -> Vec<Value> {
        let groups = self.groups(items).into_iter();
        match self {
            Self::Variables => fold_variables(items),
            Self::Ports => groups.flat_map(|same| fold_ports(&same)).collect(),
            Self::PullSecrets => groups.map(|same| same[0].clone()).collect(),
            Self::HostAliases => groups.map(|same| fold_aliases(&same)).collect(),
        }
    }
}

struct List {
    items: Items,
    pointer: String,
    /// Its place among a field manager's fields. Unlike the pointer, it is the same in any order of the containers.
    fields: String,
}

fn lists(object: &Value) -> Vec<List> {
    let mut lists = Vec::new();
    for pod in ["/spec/template/spec", "/spec/jobTemplate/spec/template/spec"] {
        let pod_fields = pod.replace('/', "/f:");
        let mut add = |pointer: &str, fields: &str, name: &str, items| {
            lists.push(List { items, pointer: format!("{pointer}/{name}"), fields: format!("{fields}/f:{name}") });
        };
        add(pod, &pod_fields, "imagePullSecrets", Items::PullSecrets);
        add(pod, &pod_fields, "hostAliases", Items::HostAliases);
        for group in ["initContainers", "containers"] {
            for (index, container) in object.items(&format!("{pod}/{group}")).iter().enumerate() {
                let pointer = format!("{pod}/{group}/{index}");
                let fields = item_fields(&format!("{pod_fields}/f:{group}"), &json!({"name": container["name"]}));
                add(&pointer, &fields, "env", Items::Variables);
                add(&pointer, &fields, "ports", Items::Ports);
            }
        }
    }
    lists
}

fn item_fields(list: &str, key: &Value) -> String {
    crate::member::json::child(list, &format!("k:{key}"))
}

/// Each with its repeated keys.
fn lists_with_repeats(object: &Value) -> Vec<(List, Vec<Value>)> {
    let with_keys = lists(object).into_iter().map(|list| {
        let keys = list.items.repeated_keys(object.items(&list.pointer));
        (list, keys)
    });
    with_keys.filter(|(_, keys)| !keys.is_empty()).collect()
}

pub fn fold(object: &mut Value) {
    // A custom kind's lists need have no keys, and its controller may read them otherwise.
    if !matches!(object.text("/apiVersion"), Some("v1" | "apps/v1" | "batch/v1")) {
        return;
    }
    for (list, _) in lists_with_repeats(object) {
        object.put(&list.pointer, list.items.fold(object.items(&list.pointer)));
    }
}

/// The last value wins. `$(NAME)` means the value so far, so an earlier one that is used stays, under another name.
fn fold_variables(variables: &[Value]) -> Vec<Value> {
    let name_of = |variable: &Value| variable.text("/name").unwrap_or_default().to_owned();
    // One whose source is optional leaves the earlier value in force, or does not: only the kubelet can tell.
    let is_optional = |variable: &&Value| variable.entries("/valueFrom").any(|(_, source)| source["optional"] == true);
    let is_foldable = |same: &Vec<&Value>| same.iter().all(|it| *it == same[0]) || !same[1..].iter().any(is_optional);
    let groups = Items::Variables.groups(variables).into_iter().filter(is_foldable);
    let mut still_to_come: HashMap<String, usize> = groups.map(|same| (name_of(same[0]), same.len() - 1)).collect();

    let (mut folded, mut aliases) = (Vec::new(), HashMap::new());
    for variable in variables {
        let (name, mut variable) = (name_of(variable), variable.clone());
        if let Some(text) = variable.text("/value") {
            variable.put("/value", replace_references(text, |name| aliases.get(name).map(|it| format!("$({it})"))));
        }
        aliases.remove(&name);
        let later = still_to_come.get_mut(&name).filter(|later| **later > 0);
        let alias = later.map(|later| {
            let alias = format!("{EARLIER}{later}_{name}");
            *later -= 1;
            variable.put("/name", alias.as_str());
            aliases.insert(name, alias.clone());
            alias
        });
        folded.push((variable, alias));
    }

    let (mut kept, mut used) = (Vec::new(), Vec::new());
    for (variable, alias) in folded.into_iter().rev() {
        if alias.is_none_or(|alias| used.contains(&alias)) {
            replace_references(variable.text("/value").unwrap_or_default(), |name| {
                used.push(name.to_owned());
                None
            });
            kept.push(variable);
        }
    }
    kept.reverse();
    kept
}

/// Replaces each `$(NAME)` for which there is a replacement. As for the kubelet, `$$(NAME)` is none.
fn replace_references(text: &str, mut replacement: impl FnMut(&str) -> Option<String>) -> String {
    let (mut result, mut rest) = (String::new(), text);
    while let Some(dollar) = rest.find('$') {
        let (before, tail) = rest.split_at(dollar);
        let name = tail.strip_prefix("$(").and_then(|inner| Some(inner.split_once(')')?.0));
        let length = name.map_or(if tail.starts_with("$$") { 2 } else { 1 }, |name| name.len() + "$()".len());
        result.push_str(before);
        result.push_str(name.and_then(&mut replacement).as_deref().unwrap_or(&tail[..length]));
        rest = &tail[length..];
    }
    result + rest
}

/// Two names for one port cannot be folded: a Service or a probe may use either.
fn fold_ports(same: &[&Value]) -> Vec<Value> {
    let mut port = same[0].clone();
    for (field, value) in same.iter().flat_map(|other| other.entries("")).filter(|(_, value)| !value.is_null()) {
        if !port[field].is_null() && port[field] != *value {
            return same.iter().copied().cloned().collect();
        }
        port.put(&crate::member::json::child("", field), value.clone());
    }
    vec![port]
}

fn fold_aliases(same: &[&Value]) -> Value {
    let mut alias = same[0].clone();
    alias.put("/hostnames", same.iter().flat_map(|it| it.items("/hostnames")).cloned().collect::<Value>());
    alias
}

/// The fields for [`MANAGER`] to own once this object is adopted, if it needs any.
pub fn fields_to_hold(live: &Value) -> Option<Value> {
    let mut fields = json!({});
    for (list, keys) in lists_with_repeats(live) {
        for key in &keys {
            fields.put(&item_fields(&list.fields, key), json!({}));
        }
    }
    (fields != json!({})).then_some(fields)
}

pub fn held_fields(live: &Value) -> Option<&Value> {
    live.managed_fields().iter().find(|entry| entry["manager"] == MANAGER).map(|it| &it["fieldsV1"])
}

/// What to apply in place of `object` so that the live lists stay as they are. None unless they mean the same as its
/// own, and their repeated items are among the `held` fields.
pub fn leaving_in_place(object: &Value, live: &Value, held: &Value) -> Option<Value> {
    let (mut partial, own_lists) = (None, lists(object));
    for (list, keys) in lists_with_repeats(live) {
        let (own, found) = (own_lists.iter().find(|it| it.fields == list.fields)?, live.items(&list.pointer));
        let is_held = keys.iter().all(|key| !held.at(&item_fields(&list.fields, key)).is_null());
        if !is_held || without_defaults(&list.items.fold(found).into()) != without_defaults(object.at(&own.pointer)) {
            return None;
        }
        let single: Value = found.iter().filter(|item| !keys.contains(&list.items.key(item))).cloned().collect();
        partial.get_or_insert_with(|| object.clone()).put(&own.pointer, single);
    }
    partial
}

/// Puts back what [`leaving_in_place`] left out, to show what the object will be.
pub fn restore(next: &mut Value, live: &Value) {
    let own_lists = lists(next);
    for (list, _) in lists_with_repeats(live) {
        if let Some(own) = own_lists.iter().find(|it| it.fields == list.fields) {
            next.put(&own.pointer, live.at(&list.pointer).clone());
        }
    }
}

fn without_defaults(value: &Value) -> Value {
    let is_default = |field: &str, value: &Value| match field {
        "protocol" => value == "TCP",
        "apiVersion" => value == "v1",
        "divisor" => value == "0",
        _ => value.is_null() || value == "",
    };
    match value {
        Value::Array(items) => items.iter().map(without_defaults).collect(),
        Value::Object(fields) => {
            let set = fields.iter().filter(|(field, value)| !is_default(field, value));
            set.map(|(field, value)| (field, without_defaults(value))).collect()
        }
        _ => value.clone(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::samples;

    const CONTAINER: &str = "/spec/template/spec/containers/0";

    fn set(container: Value) -> Value {
        json!({"apiVersion": "apps/v1", "spec": {"template": {"spec": {"containers": [container]}}}})
    }

    fn folded(mut object: Value) -> Value {
        fold(&mut object);
        object
    }

    /// What the container sees, worked out a character at a time as the kubelet does.
    fn environment(set: &Value) -> BTreeMap<String, String> {
        let mut seen = BTreeMap::<String, String>::new();
        for variable in set.at(CONTAINER).items("/env") {
            let (mut rest, mut value) = (variable.text("/value").unwrap(), String::new());
            while !rest.is_empty() {
                let (piece, length) = match (rest.get(..2), rest.find(')')) {
                    (Some("$$"), _) => ("$", 2),
                    (Some("$("), Some(end)) => (seen.get(&rest[2..end]).map_or(&rest[..=end], |it| it), end + 1),
                    _ => (&rest[..1], 1),
                };
                value.push_str(piece);
                rest = &rest[length..];
            }
            seen.insert(variable.text("/name").unwrap().into(), value);
        }
        seen.retain(|name, _| !name.starts_with(EARLIER));
        seen
    }

    #[test]
    fn what_folding_would_lose_is_left_for_the_dry_run_to_refuse() {
        let optional = json!({"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k", "optional": true}}});
        let ports = json!([{"containerPort": 80, "name": "web"}, {"containerPort": 80, "name": "metrics"}]);
        let object = set(json!({"env": [{"name": "A", "value": "default"}, optional], "ports": ports}));
        assert_eq!(folded(object.clone()), object);
    }

    #[test]
    fn live_repeats_are_left_out_only_if_something_holds_them_and_nothing_has_changed() {
        let live = set(json!({"name": "db", "env": [{"name": "A", "value": "1"}, {"name": "A"}]}));
        let wanted = |value: &str| set(json!({"name": "db", "env": [{"name": "A", "value": value}]}));
        let held = fields_to_hold(&live).unwrap();
        assert_eq!(leaving_in_place(&wanted(""), &live, &held), Some(set(json!({"name": "db", "env": []}))));
        assert_eq!(leaving_in_place(&wanted(""), &live, &json!({})), None);
        assert_eq!(leaving_in_place(&wanted("1"), &live, &held), None);
    }

    proptest! {
        #![proptest_config(samples::seeded())]

        #[test]
        fn folded_variables_have_no_name_twice_and_the_same_values(
            variables in vec(("[A-C]", "(\\$\\([A-D]\\)|[xy$()]){0,4}"), 0..8),
        ) {
            let env: Value = variables.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
            let written = set(json!({"env": env}));
            let applied = folded(written.clone());
            prop_assert!(lists_with_repeats(&applied).is_empty());
            prop_assert_eq!(environment(&applied), environment(&written));
        }

        #[test]
        fn folding_anything_twice_changes_nothing_more(
            object in samples::damaged(set(json!({"env": [{"name": "A"}, {"name": "A"}], "ports": [{}, {}]}))),
        ) {
            let once = folded(object);
            prop_assert_eq!(folded(once.clone()), once);
        }
    }
}
