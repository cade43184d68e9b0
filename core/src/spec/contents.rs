//! Checks of a workload's manifests, and of the fields that refer to them.

use std::collections::HashSet;

use serde_json::Value;

use super::{HookSpec, WorkloadSpec, invalid, require};
use crate::{bundle::Manifest, id::ObjectId, outcome::Failure, selector::Labels};

/// Kubernetes adds a hash to a set's name to make a label, and a label's value has 63 characters at most.
const LONGEST_SET_NAME: usize = 52;

/// Checks one object and takes its namespace off. `field` is where the user wrote it.
pub(crate) fn manifest(object: &Value, namespace: &str, field: &str) -> Result<Manifest, Failure> {
    let mut object = object.clone();
    let written = object.get_mut("metadata").and_then(Value::as_object_mut).and_then(|it| it.remove("namespace"));
    let manifest = Manifest::new(&object).map_err(|it| invalid(format!("{field}.{}", it.field), it.message))?;
    let id = manifest.id();
    let rule = |holds: bool, path: &str, message: &str| {
        require(holds, format!("{field}.{path}"), message).map_err(|failure| failure.on(id))
    };
    let here = written.is_none_or(|it| it.is_null() || it == "" || it == namespace);
    rule(here, "metadata.namespace", &format!("a workload stays in its own namespace, {namespace:?}"))?;
    let message = "a Secret's values do not belong in a workload: keep it on the hub and list it in `spec.secrets`";
    rule(!id.is("", "Secret"), "kind", message)?;
    rule(!id.is("", "Pod"), "kind", "a bare Pod cannot be replaced safely: use a StatefulSet, Deployment or Job")?;
    rule(!id.is("", "List"), "kind", "list its items one by one")?;
    if id.is_stateful_set() {
        let message = format!("must be at most {LONGEST_SET_NAME} characters, or its pods' labels are too long");
        rule(id.name.len() <= LONGEST_SET_NAME || id.name.contains("<<cluster."), "metadata.name", &message)?;
        let partition = object.pointer("/spec/updateStrategy/rollingUpdate/partition").and_then(Value::as_i64);
        let message = "must be 0: Ballast replaces every pod, and `rollout.stages` is the way to a canary";
        rule(partition.is_none_or(|it| it == 0), "spec.updateStrategy.rollingUpdate.partition", message)?;
    }
    // A server-side apply would keep only the low 32 bits, which may be 0.
    let fits = object["spec"]["replicas"].as_f64().is_none_or(|count| count.abs() <= i32::MAX.into());
    rule(fits || id.group() != "apps", "spec.replicas", "is too large")?;
    Ok(manifest)
}

/// Checks that objects make a workload together.
pub(crate) fn check_objects<'a>(objects: impl Iterator<Item = &'a ObjectId>, field: &str) -> Result<(), Failure> {
    let (mut seen, mut any_set) = (HashSet::new(), false);
    for object in objects {
        require(seen.insert(object.identity()), field, "is listed twice").map_err(|it| it.on(object))?;
        any_set |= object.is_stateful_set();
    }
    require(any_set, field, "a workload needs at least one StatefulSet")
}

pub(super) fn check(spec: &WorkloadSpec, namespace: &str) -> Result<(), Failure> {
    let mut objects = Vec::new();
    for (i, object) in spec.manifests.iter().enumerate() {
        objects.push((manifest(object, namespace, &format!("spec.manifests[{i}]"))?.id().clone(), object));
    }
    check_objects(objects.iter().map(|(id, _)| id), "spec.manifests")?;

    let mut known: HashSet<_> = objects.iter().map(|(id, _)| (id.kind.clone(), id.name.clone())).collect();
    for (i, it) in spec.overrides.iter().enumerate() {
        let exists = |known: &HashSet<_>, kind: &str, name: &str, field: String| {
            let found = name.contains("<<cluster.") || known.contains(&(kind.to_owned(), name.to_owned()));
            require(found, field, "matches no manifest").map_err(|it| it.on(format!("{kind}/{name}")))
        };
        for (j, object) in it.remove.iter().enumerate() {
            exists(&known, &object.kind, &object.name, format!("spec.overrides[{i}].remove[{j}]"))?;
        }
        for (j, object) in it.add.iter().enumerate() {
            let id = manifest(object, namespace, &format!("spec.overrides[{i}].add[{j}]"))?.id().clone();
            known.insert((id.kind.clone(), id.name.clone()));
            objects.push((id, object));
        }
        for (j, patch) in it.patches.iter().enumerate() {
            let field = format!("spec.overrides[{i}].patches[{j}]");
            let (Some(kind), Some(name)) = (patch["kind"].as_str(), patch["metadata"]["name"].as_str()) else {
                return Err(invalid(field, "a patch needs `kind` and `metadata.name`"));
            };
            exists(&known, kind, name, field)?;
        }
    }

    let mut ordered = HashSet::new();
    for (i, name) in spec.rollout.order.iter().enumerate() {
        let field = format!("spec.rollout.order[{i}]");
        let listed = known.contains(&("StatefulSet".into(), name.clone()));
        require(listed, &field, format!("no StatefulSet is named {name:?}"))?;
        require(ordered.insert(name), &field, format!("{name:?} is listed twice"))?;
    }
    for (i, keep) in spec.keep_live.iter().enumerate() {
        let field = format!("spec.keepLive[{i}].path");
        let pointer = keep.path.starts_with('/') && keep.path.split('~').skip(1).all(|it| it.starts_with(['0', '1']));
        require(pointer, &field, "must be a JSON pointer, such as /spec/replicas; write '/' in a key as ~1")?;
        let identity = ["/", "/apiVersion", "/kind", "/metadata", "/metadata/name", "/metadata/namespace"];
        require(!identity.contains(&keep.path.as_str()), &field, "an object's identity cannot be kept live")?;
        require(objects.iter().any(|(id, _)| keep.covers(id)), format!("spec.keepLive[{i}]"), "matches no manifest")?;
    }
    spec.hooks.iter().zip(0..).try_for_each(|(hook, i)| check_hook(hook, &objects, &format!("spec.hooks[{i}]")))
}

fn check_hook(hook: &HookSpec, objects: &[(ObjectId, &Value)], field: &str) -> Result<(), Failure> {
    // Labels that the template lacks may be set on running pods, so only a contradiction rules a set out.
    let may_match = |set: &Value| {
        let labels: Labels = serde_json::from_value(set["spec"]["template"]["metadata"]["labels"].clone()).ok()?;
        Some(hook.pods.match_labels.iter().all(|(key, value)| labels.get(key).is_none_or(|it| it == value)))
    };
    let sets: Vec<_> =
        objects.iter().filter(|(id, set)| id.is_stateful_set() && may_match(set) != Some(false)).collect();
    require(!sets.is_empty(), format!("{field}.pods"), "selects no pod of any StatefulSet")?;

    let execs = hook.before_stop.iter().chain(&hook.after_start).filter_map(|check| check.exec.as_ref());
    for name in execs.filter_map(|exec| exec.container.as_deref()) {
        let pods = sets.iter().map(|(_, set)| &set["spec"]["template"]["spec"]);
        let mut containers =
            pods.flat_map(|pod| [&pod["containers"], &pod["initContainers"]]).filter_map(Value::as_array);
        let found = containers.any(|list| list.iter().any(|container| container["name"] == name));
        require(found, field, format!("the selected pods have no container {name:?}"))?;
    }

    let Some(label) = &hook.traffic_label else { return Ok(()) };
    let field = format!("{field}.trafficLabel");
    for (id, set) in sets {
        let selector = &set["spec"]["selector"];
        let mut expressions = selector["matchExpressions"].as_array().into_iter().flatten();
        let used = selector["matchLabels"].get(label).is_some() || expressions.any(|it| it["key"] == **label);
        require(!used, &field, "the set's selector uses it, so taking it off would orphan the pod")
            .map_err(|it| it.on(id))?;
    }
    let selected = objects.iter().any(|(id, it)| id.is("", "Service") && it["spec"]["selector"].get(label).is_some());
    require(selected, field, format!("no Service selects by {label:?}, so taking it off would stop no traffic"))
}
