//! Checks of a workload's own fields. `contents` checks its manifests.

use std::collections::HashSet;

use serde_json::Value;

use super::{
    CheckSpec, HookSpec, Limit, MAX_MANIFEST_BYTES, MAX_NESTING, Rollout, SecretRef, Spec, WorkloadSpec, contents,
    invalid, require,
};
use crate::{
    id::WorkloadKey,
    outcome::Failure,
    selector::{Operator, Selector},
};

pub const LABEL_VALUE_PATTERN: &str = "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$";
pub const LABEL_KEY_PATTERN: &str =
    "^([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";

impl Spec for WorkloadSpec {
    fn validate(&self) -> Result<(), Failure> {
        self.check_size()?;
        check_selector(&self.clusters, "spec.clusters")?;
        check_secrets(&self.secrets, "spec.secrets")?;
        check_rollout(&self.rollout)?;
        for (i, it) in self.overrides.iter().enumerate() {
            check_selector(&it.clusters, &format!("spec.overrides[{i}].clusters"))?;
            check_secrets(&it.secrets, &format!("spec.overrides[{i}].secrets"))?;
        }
        for (i, it) in self.requires.iter().enumerate() {
            let message = "give either `workload`, or `apiVersion`, `kind` and `name`";
            require(it.prerequisite().is_some(), format!("spec.requires[{i}]"), message)?;
        }
        self.hooks.iter().zip(0..).try_for_each(|(hook, i)| check_hook(hook, &format!("spec.hooks[{i}]")))
    }
}

impl WorkloadSpec {
    /// Reads a spec and makes every check, including those of its manifests.
    pub fn read(workload: &WorkloadKey, spec: &Value) -> Result<Self, Failure> {
        let spec = Self::parse(spec)?;
        let message = "must be at most 63 characters, since it becomes a label's value";
        require(workload.name.len() <= 63, "metadata.name", message)?;
        let own = spec.requires.iter().position(|it| it.workload.as_deref() == Some(&workload.name));
        own.map_or(Ok(()), |i| Err(invalid(format!("spec.requires[{i}].workload"), "cannot require itself")))?;
        contents::check(&spec, &workload.namespace)?;
        Ok(spec)
    }

    fn check_size(&self) -> Result<(), Failure> {
        let extras = self.overrides.iter().flat_map(|it| it.add.iter().chain(&it.patches));
        let mut bytes = 0;
        for object in self.manifests.iter().chain(extras) {
            let message = format!("an object nests deeper than the limit of {MAX_NESTING} levels");
            require(!deeper_than(object, MAX_NESTING), "spec.manifests", message)?;
            bytes += object.to_string().len();
        }
        let (size, limit) = (bytes.div_ceil(1024), MAX_MANIFEST_BYTES / 1024);
        let message = format!("manifests and overrides take {size} KiB as JSON, over the limit of {limit} KiB");
        require(bytes <= MAX_MANIFEST_BYTES, "spec.manifests", message)
    }
}

fn deeper_than(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(|item| deeper_than(item, levels - 1)),
        Value::Object(fields) => levels == 0 || fields.values().any(|item| deeper_than(item, levels - 1)),
        _ => false,
    }
}

fn is_word(text: &str, longest: usize, allowed: impl Fn(char) -> bool) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    text.len() <= longest && text.starts_with(edge) && text.ends_with(edge) && text.chars().all(allowed)
}

fn is_label_word(text: &str) -> bool {
    is_word(text, 63, |c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn is_subdomain(text: &str) -> bool {
    is_word(text, 253, |c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c))
}

pub fn check_label(key: &str, value: &str, field: &str) -> Result<(), Failure> {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    require(prefix.is_none_or(is_subdomain) && is_label_word(name), field, format!("{key:?} is not a label's key"))?;
    require(value.is_empty() || is_label_word(value), field, format!("{value:?} is not a label's value"))
}

pub(super) fn check_selector(selector: &Selector, field: &str) -> Result<(), Failure> {
    for (key, value) in &selector.match_labels {
        check_label(key, value, &format!("{field}.matchLabels"))?;
    }
    for (i, it) in selector.match_expressions.iter().enumerate() {
        let (key, values) =
            (format!("{field}.matchExpressions[{i}].key"), format!("{field}.matchExpressions[{i}].values"));
        check_label(&it.key, "", &key)?;
        it.values.iter().try_for_each(|value| check_label(&it.key, value, &values))?;
        let listed = matches!(it.operator, Operator::In | Operator::NotIn);
        require(listed != it.values.is_empty(), values, "is needed for In and NotIn, and not allowed otherwise")?;
    }
    Ok(())
}

pub(super) fn check_limit(limit: Option<Limit>, field: &str) -> Result<(), Failure> {
    require(!limit.is_some_and(Limit::is_zero), field, "must be above zero, or nothing could ever start")
}

fn check_secrets(secrets: &[SecretRef], field: &str) -> Result<(), Failure> {
    let mut names = HashSet::new();
    for (i, SecretRef { name, from, .. }) in secrets.iter().enumerate() {
        require(is_subdomain(name), format!("{field}[{i}].name"), format!("{name:?} is not a Secret's name"))?;
        require(names.insert(name), format!("{field}[{i}].name"), format!("{name:?} is listed twice"))?;
        let source = from.as_ref().is_none_or(|from| from.contains("<<cluster.") || is_subdomain(from));
        require(source, format!("{field}[{i}].from"), "is not a Secret's name")?;
    }
    Ok(())
}

fn check_rollout(rollout: &Rollout) -> Result<(), Failure> {
    check_limit(rollout.max_concurrent_clusters, "spec.rollout.maxConcurrentClusters")?;
    require(rollout.pod_timeout.is_none_or(|it| !it.0.is_zero()), "spec.rollout.podTimeout", "must be above zero")?;
    if let Some(shards) = &rollout.shards {
        check_label(&shards.label, "", "spec.rollout.shards.label")?;
        check_limit(Some(Limit::Count(shards.max_concurrent)), "spec.rollout.shards.maxConcurrent")?;
        let share = (1..=100).contains(&shards.max_concurrent_percent);
        require(share, "spec.rollout.shards.maxConcurrentPercent", "must be from 1 to 100")?;
    }
    let mut names = HashSet::new();
    for (i, stage) in rollout.stages.iter().enumerate() {
        let field = |name: &str| format!("spec.rollout.stages[{i}].{name}");
        require(is_label_word(&stage.name), field("name"), "must be up to 63 letters, digits, '-', '_' or '.'")?;
        require(names.insert(&stage.name), field("name"), format!("two stages are named {:?}", stage.name))?;
        check_selector(&stage.clusters, &field("clusters"))?;
        check_limit(stage.max_concurrent_clusters, &field("maxConcurrentClusters"))?;
    }
    Ok(())
}

fn check_hook(hook: &HookSpec, field: &str) -> Result<(), Failure> {
    check_selector(&hook.pods, &format!("{field}.pods"))?;
    hook.last.iter().try_for_each(|last| check_selector(last, &format!("{field}.last")))?;
    hook.traffic_label.iter().try_for_each(|key| check_label(key, "", &format!("{field}.trafficLabel")))?;
    for (list, checks) in [("beforeStop", &hook.before_stop), ("afterStart", &hook.after_start)] {
        checks.iter().zip(0..).try_for_each(|(check, i)| check_probe(check, &format!("{field}.{list}[{i}]")))?;
    }
    Ok(())
}

fn check_probe(check: &CheckSpec, field: &str) -> Result<(), Failure> {
    require(check.check().is_some(), field, "give exactly one of `exec` and `httpGet`")?;
    require(check.timeout.is_none_or(|it| !it.0.is_zero()), format!("{field}.timeout"), "must be above zero")?;
    let command = check.exec.as_ref().is_none_or(|exec| !exec.command.is_empty());
    require(command, format!("{field}.exec.command"), "must not be empty")?;
    let Some(get) = &check.http_get else { return Ok(()) };
    require(get.port > 0, format!("{field}.httpGet.port"), "must be above zero")?;
    let path = get.path.as_ref().is_none_or(|it| it.starts_with('/') && it.chars().all(|c| c.is_ascii_graphic()));
    require(path, format!("{field}.httpGet.path"), "must start with '/', and have spaces and the like escaped")
}
