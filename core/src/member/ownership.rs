//! Whose an object is, and the patches that take it over and hand it back.

use serde_json::{Value, json};

use super::{
    desired::mark_owned,
    json::{Object, child},
    marks,
    view::own_strategy,
};
use crate::{
    id::{ObjectId, WorkloadKey},
    outcome::{Failure, FailureReason},
};

/// The field managers of tools that install whole manifests. What they own, Ballast's manifests replace.
const INSTALLERS: &[&str] = &[
    "argocd-application-controller",
    "argocd-controller",
    "before-first-apply",
    "helm",
    "helm-controller",
    "kubectl",
    "kubectl-client-side-apply",
    "kubectl-create",
    "kubectl-replace",
    "kustomize-controller",
];

const HELM_KEEP: (&str, &str) = ("helm.sh/resource-policy", "keep");

pub fn owner(object: &Value) -> Option<WorkloadKey> {
    Some(WorkloadKey::new(object.label(marks::NAMESPACE)?, object.label(marks::WORKLOAD)?))
}

/// Whether a live object must be taken over before it is applied; or why it may not be.
pub fn must_adopt(id: &ObjectId, live: &Value, workload: &WorkloadKey, may_adopt: bool) -> Result<bool, Failure> {
    let refuse = |message: String| Err(FailureReason::NotOwned.because(message).on(id));
    if let Some(controller) = live.items("/metadata/ownerReferences").iter().find(|it| it["controller"] == true) {
        let [kind, name] = ["/kind", "/name"].map(|field| controller.text(field).unwrap_or_default());
        return refuse(format!("it is controlled by {kind}/{name}"));
    }
    match owner(live) {
        // No apply can turn `RollingUpdate` into `OnDelete`, so a set that was switched back is taken over again.
        Some(owner) if owner == *workload => {
            Ok(id.is_stateful_set() && live.text("/spec/updateStrategy/type") != Some("OnDelete"))
        }
        Some(other) => refuse(format!("it belongs to the FleetWorkload {other}")),
        None if may_adopt || live.annotation(marks::RELEASED_BY) == Some(&workload.to_string()) => Ok(true),
        None => refuse("it exists, and Ballast did not make it; set `adopt: true` to take it over".into()),
    }
}

/// A merge patch that makes the object the workload's, and changes nothing that a pod sees.
pub fn adoption(live: &Value, workload: &WorkloadKey) -> Value {
    let mut patch = json!({"metadata": {"annotations": {marks::RELEASED_BY: null}}});
    mark_owned(&mut patch, workload);
    let tools = tools(live);
    for (key, value) in tools.iter().flat_map(|tool| tool.protection) {
        patch.annotate(key, *value);
    }
    // The agent's chart refuses to delete what has this annotation. The other kinds can be made again.
    if live["kind"] == "StatefulSet" || live["kind"] == "Secret" {
        patch.annotate(marks::HANDOVER, tools.first().map(|tool| tool.handover.as_str()));
    }
    if live["kind"] == "StatefulSet" {
        patch.annotate(marks::STRATEGY, own_strategy(live).to_string());
        patch["spec"] = json!({"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}});
    }
    if live["kind"] != "Secret" {
        // A field that an earlier installer still owned would stay live when a manifest dropped it.
        let mut managers: Vec<Value> = managers(live).filter(|entry| !is_installer(entry)).cloned().collect();
        managers.push(json!({
            "manager": marks::MANAGER, "operation": "Apply", "apiVersion": live["apiVersion"],
            "fieldsType": "FieldsV1", "fieldsV1": installed_fields(live),
        }));
        patch.put("/metadata/managedFields", managers);
    }
    patch
}

/// A merge patch that hands the object back. A set with stale pods stays `OnDelete`, or Kubernetes would roll it.
pub fn release(live: &Value, workload: &WorkloadKey, has_stale_pods: bool) -> Value {
    let mut patch = json!({"metadata": {"labels": {marks::WORKLOAD: null, marks::NAMESPACE: null}}});
    patch.annotate(marks::RELEASED_BY, workload.to_string());
    patch["metadata"]["annotations"][marks::HANDOVER] = Value::Null;
    if live["kind"] == "StatefulSet" && !has_stale_pods {
        patch.put("/spec/updateStrategy", own_strategy(live));
    }
    patch
}

/// The labels and annotations of a set and its pod template that came from no manifest, as a partial object.
pub fn foreign_metadata(live: &Value) -> Value {
    let (installed, others) = (installed_fields(live), fields(managers(live).filter(|entry| !is_installer(entry))));
    let mut foreign = json!({});
    for map in [
        "/metadata/labels",
        "/metadata/annotations",
        "/spec/template/metadata/labels",
        "/spec/template/metadata/annotations",
    ] {
        let owns = |fields: &Value, key: &str| fields.at(&map.replace('/', "/f:")).get(format!("f:{key}")).is_some();
        for (key, value) in live.entries(map).filter(|(key, _)| owns(&others, key) || !owns(&installed, key)) {
            foreign.put(&child(map, key), value.clone());
        }
    }
    foreign
}

/// Whether the object's manifest asked that it never be deleted. Adoption sets the same annotation, for Helm's eyes only.
pub fn is_kept_by_manifest(live: &Value) -> bool {
    let (key, keep) = HELM_KEEP;
    live.annotation(key) == Some(keep)
        && !installed_fields(live)["f:metadata"]["f:annotations"][format!("f:{key}")].is_null()
}

/// The manager other than Ballast that last wrote to the object itself.
pub fn last_other_manager(live: &Value) -> Option<&str> {
    let others = managers(live).filter(|it| it["subresource"] != "status" && it["manager"] != marks::MANAGER);
    others.max_by_key(|entry| entry.text("/time"))?.text("/manager")
}

/// What is left to do by hand after adopting this set.
pub fn handover(live: &Value, adopting: bool) -> Option<String> {
    let foreseen = || tools(live).into_iter().next().filter(|_| adopting).map(|tool| tool.handover);
    let step = live.annotation(marks::HANDOVER).map(String::from).or_else(foreseen)?;
    Some(format!(
        "StatefulSet/{}: {step}; then remove the annotation {} from it and its Secrets",
        live.name(),
        marks::HANDOVER
    ))
}

fn managers(live: &Value) -> impl Iterator<Item = &Value> {
    live.items("/metadata/managedFields").iter()
}

fn is_installer(entry: &Value) -> bool {
    let manager = entry.text("/manager").unwrap_or_default();
    entry["subresource"].is_null() && (manager == marks::MANAGER || INSTALLERS.contains(&manager))
}

pub fn has_keeper(live: &Value) -> bool {
    managers(live).any(|entry| entry["manager"] == marks::KEEPER)
}

/// Whether one of Ballast's merge patches has set this field.
pub fn is_patched(live: &Value, pointer: &str) -> bool {
    let patched = fields(managers(live).filter(|entry| entry["manager"] == marks::KEEPER));
    !patched.at(&pointer.replace('/', "/f:")).is_null()
}

fn installed_fields(live: &Value) -> Value {
    fields(managers(live).filter(|entry| is_installer(entry)))
}

fn fields<'a>(entries: impl Iterator<Item = &'a Value>) -> Value {
    let mut fields = json!({});
    entries.for_each(|entry| fill(&mut fields, &entry["fieldsV1"]));
    fields
}

/// Adds to `object` the fields of `extra` that it lacks.
pub fn fill(object: &mut Value, extra: &Value) {
    let Some(fields) = object.as_object_mut() else { return };
    for (key, value) in extra.entries("") {
        fill(fields.entry(key).or_insert_with(|| value.clone()), value);
    }
}

struct Tool {
    /// Annotations that keep it from pruning the object.
    protection: &'static [(&'static str, &'static str)],
    handover: String,
}

/// The tools that look after an object, outermost first.
fn tools(live: &Value) -> Vec<Tool> {
    let mut tools = Vec::new();
    let by_argo = managers(live).any(|entry| entry.text("/manager").is_some_and(|name| name.starts_with("argocd-")));
    if by_argo || live.annotation("argocd.argoproj.io/tracking-id").is_some() {
        tools.push(Tool {
            protection: &[
                ("argocd.argoproj.io/sync-options", "Prune=false,Delete=false"),
                ("argocd.argoproj.io/compare-options", "IgnoreExtraneous"),
            ],
            handover: "take the workload's manifests out of their Argo CD application".into(),
        });
    }
    if let Some(name) = live.label("kustomize.toolkit.fluxcd.io/name") {
        tools.push(Tool {
            protection: &[
                ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
                ("kustomize.toolkit.fluxcd.io/reconcile", "disabled"),
            ],
            handover: format!("take the workload's manifests out of the Flux Kustomization {name}"),
        });
    }
    if let Some(name) = live.label("helm.toolkit.fluxcd.io/name") {
        tools.push(Tool {
            protection: &[("helm.toolkit.fluxcd.io/driftDetection", "disabled")],
            handover: format!(
                "suspend the HelmRelease {name}, and only then delete it, so that Flux uninstalls nothing"
            ),
        });
    }
    if let Some(release) = live.annotation("meta.helm.sh/release-name") {
        // Uninstalling goes by Helm's stored copy of the manifests, where no annotation of ours can reach.
        let namespace = live.annotation("meta.helm.sh/release-namespace").unwrap_or("default");
        tools.push(Tool {
            protection: &[HELM_KEEP],
            handover: format!(
                "do not run `helm uninstall`, which tries to delete it; make Helm forget the release with \
                 `kubectl delete secret -n {namespace} -l owner=helm,name={release}`"
            ),
        });
    }
    tools
}
