//! The spec of a FleetWorkload. Doc comments on fields become the descriptions that `kubectl explain` shows.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Limit, Span, is_default, units::above_zero};
use crate::{
    bundle::KeepLive,
    id::ObjectId,
    link::{Check, DeletionPolicy, Drift, Hook, OnCreateFailure, OnUpdateFailure, Policy, Prerequisite, Probe, Shards},
    selector::Selector,
};

const DEFAULT_CHECK_TIMEOUT: Duration = Duration::from_mins(5);
/// The name of the stage that holds the clusters which no written stage selects.
pub const LAST_STAGE: &str = "(rest)";

fn any_object() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// What to run, in which clusters, and how to change it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct WorkloadSpec {
    /// The FleetClusters to run in. `{}` selects every cluster.
    pub clusters: Selector,
    /// StatefulSets and the objects that support them. Secrets go in `secrets`.
    #[schemars(length(min = 1), extend("items" = any_object()))]
    pub manifests: Vec<Value>,
    /// Secrets of this namespace on the hub, to copy to each cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 256))]
    pub secrets: Vec<SecretRef>,
    /// Changes for some clusters, applied in order.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024))]
    pub overrides: Vec<Override>,
    /// Fields that are left as each member has them.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 4096))]
    pub keep_live: Vec<KeepLive>,
    /// What must hold in a cluster before it is changed. An unmet entry is a wait.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub requires: Vec<Requires>,
    /// Take over objects of the same names that Ballast did not make.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopt: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub drift: Drift,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion_policy: DeletionPolicy,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: Rollout,
    /// Checks around the restart of each pod.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub hooks: Vec<HookSpec>,
}

/// A Secret in each member. Its source on the hub must be labelled `ballast.dev/distribute: "true"`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretRef {
    /// Its name in the members.
    pub name: String,
    /// Its name on the hub, if that differs. May hold `<<cluster.name>>` and `<<cluster.labels.KEY>>`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: Option<String>,
    /// Replace live values, and roll out each edit as a revision. By default only missing keys are added.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overwrite: bool,
}

/// Strings in an override may hold `<<cluster.name>>` and `<<cluster.labels.KEY>>`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Override {
    /// The clusters that it applies to.
    pub clusters: Selector,
    /// Objects to leave out.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 256))]
    pub remove: Vec<ObjectRef>,
    /// Further manifests.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("items" = any_object()))]
    pub add: Vec<Value>,
    /// Strategic merge patches, each with the `kind` and `metadata.name` of a manifest.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("items" = any_object()))]
    pub patches: Vec<Value>,
    /// Further Secrets. One with the name of an earlier entry replaces it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64))]
    pub secrets: Vec<SecretRef>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ObjectRef {
    /// The object's kind.
    pub kind: String,
    /// The object's name.
    pub name: String,
}

/// Either `workload`, or an object's `apiVersion`, `kind` and `name`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.workload) ? !has(self.apiVersion) && !has(self.kind) && !has(self.name) && !has(self.condition) \
             : has(self.apiVersion) && has(self.kind) && has(self.name)",
    "message": "give either workload, or apiVersion, kind and name",
}]))]
pub struct Requires {
    /// A FleetWorkload of this namespace, which must be Ready in the cluster.
    #[serde(skip_serializing_if = "is_default")]
    pub workload: Option<String>,
    /// The object's API version.
    #[serde(skip_serializing_if = "is_default")]
    pub api_version: Option<String>,
    /// The object's kind.
    #[serde(skip_serializing_if = "is_default")]
    pub kind: Option<String>,
    /// The object's name.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// A condition of the object that must be True. Without one, the object need only exist.
    #[serde(skip_serializing_if = "is_default")]
    pub condition: Option<String>,
}

/// How a change spreads. Editing it makes no revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Rollout {
    /// How many clusters change at once: a count or a percentage. Defaults to 1.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(transform = above_zero)]
    pub max_concurrent_clusters: Option<Limit>,
    /// How many clusters may refuse or fail a revision before it halts: a count or a percentage. Defaults to 0.
    #[serde(skip_serializing_if = "is_default")]
    pub max_failed_clusters: Option<Limit>,
    /// How long a new pod may take to be Ready. Defaults to 10m.
    #[serde(skip_serializing_if = "is_default")]
    pub pod_timeout: Option<Span>,
    /// How long all pods must stay Ready before a cluster is done. Defaults to 30s.
    #[serde(skip_serializing_if = "is_default")]
    pub settle: Option<Span>,
    #[serde(skip_serializing_if = "is_default")]
    pub on_update_failure: OnUpdateFailure,
    #[serde(skip_serializing_if = "is_default")]
    pub on_create_failure: OnCreateFailure,
    /// Delete pods in place of evicting them, for PodDisruptionBudgets that could never allow a restart.
    #[serde(skip_serializing_if = "is_default")]
    pub ignore_disruption_budgets: bool,
    /// StatefulSets to update first, in this order. The rest follow as listed.
    #[serde(skip_serializing_if = "is_default")]
    pub order: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub shards: Option<Shards>,
    /// Groups of clusters that change one after the other. A cluster joins the first that selects it, and any left
    /// over form a last stage.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 32), extend("x-kubernetes-validations" = [{
        "rule": "self.all(a, self.exists_one(b, a.name == b.name))",
        "message": "two stages have the same name",
    }]))]
    pub stages: Vec<Stage>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Stage {
    /// Names the stage in status and approvals.
    #[schemars(length(min = 1, max = 63), pattern(super::LABEL_VALUE_PATTERN))]
    pub name: String,
    /// The clusters of this stage.
    pub clusters: Selector,
    /// How long the stage must stay Ready before the next one starts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub soak: Span,
    /// Wait for `ballast approve` before the stage starts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: bool,
    /// Replaces the rollout's limit during this stage. A percentage is of the stage's clusters.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(transform = above_zero)]
    pub max_concurrent_clusters: Option<Limit>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct HookSpec {
    /// The pods that the hook is for. All of the workload's, if left out.
    pub pods: Selector,
    /// A label to take off a pod before `beforeStop`, so that it leaves its Services. A Service must select it.
    #[serde(skip_serializing_if = "is_default")]
    pub traffic_label: Option<String>,
    /// Checks that must pass before a pod stops.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 16))]
    pub before_stop: Vec<CheckSpec>,
    /// Checks that must pass after its replacement is Ready.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 16))]
    pub after_start: Vec<CheckSpec>,
    /// Pods to restart after all others, such as a primary.
    #[serde(skip_serializing_if = "is_default")]
    pub last: Option<Selector>,
}

/// Is retried until it passes or times out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.exec) != has(self.httpGet)",
    "message": "give exactly one of exec and httpGet",
}]))]
pub struct CheckSpec {
    #[serde(skip_serializing_if = "is_default")]
    pub exec: Option<Exec>,
    #[serde(skip_serializing_if = "is_default")]
    pub http_get: Option<HttpGet>,
    /// How long to keep trying. Defaults to 5m.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Span>,
}

/// Passes when a command in the pod exits with 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Exec {
    /// Defaults to the first container of the pod's template.
    #[serde(default, skip_serializing_if = "is_default")]
    pub container: Option<String>,
    /// The program and its arguments. No shell reads them.
    #[schemars(length(min = 1))]
    pub command: Vec<String>,
}

/// Passes when the pod answers with success.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpGet {
    /// The pod's port.
    #[schemars(range(min = 1))]
    pub port: u16,
    /// Defaults to `/`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(pattern("^/"))]
    pub path: Option<String>,
}

impl WorkloadSpec {
    /// The part of the spec that agents follow.
    pub fn policy(&self) -> Policy {
        let (rollout, default) = (&self.rollout, Policy::default());
        Policy {
            pod_timeout: rollout.pod_timeout.map_or(default.pod_timeout, |span| span.0),
            settle: rollout.settle.map_or(default.settle, |span| span.0),
            on_update_failure: rollout.on_update_failure,
            on_create_failure: rollout.on_create_failure,
            ignore_disruption_budgets: rollout.ignore_disruption_budgets,
            order: rollout.order.clone(),
            shards: rollout.shards.clone(),
            adopt: self.adopt,
            drift: self.drift,
            deletion_policy: self.deletion_policy,
            requires: self.requires.iter().filter_map(Requires::prerequisite).collect(),
            hooks: self.hooks.iter().map(HookSpec::hook).collect(),
        }
    }
}

impl Rollout {
    /// The place of a cluster's stage. One past the written stages is the last stage.
    pub fn stage_of(&self, labels: &crate::selector::Labels) -> usize {
        self.stages.iter().position(|stage| stage.clusters.matches(labels)).unwrap_or(self.stages.len())
    }

    pub fn stage_name(&self, stage: usize) -> &str {
        self.stages.get(stage).map_or(LAST_STAGE, |stage| &stage.name)
    }
}

impl Requires {
    pub(super) fn prerequisite(&self) -> Option<Prerequisite> {
        match (&self.workload, &self.api_version, &self.kind, &self.name) {
            (Some(name), None, None, None) if self.condition.is_none() => Some(Prerequisite::Workload(name.clone())),
            (None, Some(api_version), Some(kind), Some(name)) => Some(Prerequisite::Object {
                object: ObjectId::new(api_version, kind, name),
                condition: self.condition.clone(),
            }),
            _ => None,
        }
    }
}

impl HookSpec {
    fn hook(&self) -> Hook {
        Hook {
            pods: self.pods.clone(),
            traffic_label: self.traffic_label.clone(),
            before_stop: self.before_stop.iter().filter_map(CheckSpec::check).collect(),
            after_start: self.after_start.iter().filter_map(CheckSpec::check).collect(),
            last: self.last.clone(),
        }
    }
}

impl CheckSpec {
    pub(super) fn check(&self) -> Option<Check> {
        let probe = match (self.exec.clone(), self.http_get.clone()) {
            (Some(Exec { container, command }), None) => Probe::Exec { container, command },
            (None, Some(HttpGet { port, path })) => Probe::HttpGet { port, path: path.unwrap_or_else(|| "/".into()) },
            (Some(_), Some(_)) | (None, None) => return None,
        };
        Some(Check { probe, timeout: self.timeout.map_or(DEFAULT_CHECK_TIMEOUT, |span| span.0) })
    }
}
