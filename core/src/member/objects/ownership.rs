//! Whose an object is, and the patches that take it over and hand it back.

use serde_json::{Value, json};

use crate::{
    id::{ObjectId, WorkloadKey},
    member::{
        desired::mark_owned,
        json::{Object, child, lists},
        kind::Kind,
        labels, repeats,
        typed::StatefulSet,
        view::own_strategy,
    },
    outcome::{Failure, FailureReason},
    spec::update_strategy,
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
    repeats::MANAGER,
];

const HELM_KEEP: (&str, &str) = ("helm.sh/resource-policy", "keep");
const FLUX_KEEP: (&str, &str) = ("kustomize.toolkit.fluxcd.io/prune", "disabled");
const ARGO_OPTIONS: &str = "argocd.argoproj.io/sync-options";
const HELM_RELEASE: &str = "meta.helm.sh/release-name";
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub fn owner(object: &Value) -> Option<WorkloadKey> {
    Some(WorkloadKey::new(object.label(labels::NAMESPACE)?, object.label(labels::WORKLOAD)?))
}

/// Whether a live object must be taken over before it is applied; or why it may not be.
pub fn must_adopt(id: &ObjectId, live: &Value, workload: &WorkloadKey, may_adopt: bool) -> Result<bool, Failure> {
    let refuse = |message: String| Err(FailureReason::NotOwned.because(message).on(id));
    if let Some((kind, name)) = live.controller() {
        return refuse(format!("it is controlled by {kind}/{name}"));
    }
    match owner(live) {
        // No apply can turn `RollingUpdate` into `OnDelete`, so a set that was switched back is taken over again.
        Some(owner) if owner == *workload => Ok(Kind::of(id).is_gated() && !StatefulSet(live).is_on_delete()),
        Some(other) => refuse(format!("it belongs to the FleetWorkload {other}")),
        None if may_adopt || live.annotation(labels::RELEASED_BY) == Some(&workload.to_string()) => Ok(true),
        None => refuse("it exists, and Ballast did not make it; set `adopt: true` to take it over".into()),
    }
}

/// A merge patch that makes the object the workload's, and changes nothing that a pod sees.
pub fn adoption(live: &Value, workload: &WorkloadKey) -> Value {
    let mut patch = json!({"metadata": {"annotations": {labels::RELEASED_BY: null}}});
    mark_owned(&mut patch, workload);
    let tools = tools(live);
    for (key, value) in tools.iter().flat_map(|tool| tool.protection) {
        patch.annotate(key, *value);
    }
    // The agent's chart refuses to delete what has this annotation. Even a Service would come back with another address.
    if owner(live).is_none() {
        patch.annotate(labels::HANDOVER, tools.first().map(|tool| tool.handover.as_str()));
    }
    if Kind::named_in(live).is_gated() {
        patch.annotate(labels::STRATEGY, own_strategy(live).to_string());
        patch["spec"] = json!({"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}});
    }
    if live["kind"] != "Secret" {
        // A field that an earlier installer still owned would stay live when a manifest dropped it.
        let mut managers: Vec<Value> = other_managers(live).cloned().collect();
        let mut give = |manager: &str, fields: Value| {
            managers.push(json!({
                "manager": manager, "operation": "Apply", "apiVersion": live["apiVersion"],
                "fieldsType": "FieldsV1", "fieldsV1": fields,
            }));
        };
        give(labels::MANAGER, installed_fields(live));
        if let Some(fields) = repeats::fields_to_hold(live).filter(|_| owner(live).is_none()) {
            give(repeats::MANAGER, fields);
        }
        patch.put("/metadata/managedFields", managers);
    }
    patch
}

/// A merge patch that does to the object about what adopting it and then applying `object` would.
///
/// A dry run of the apply alone keeps the installer's fields, and so may be refused for a mixture that will never be
/// stored, such as a probe with two handlers.
pub fn trial_of_adoption(object: &Value, live: &Value) -> Value {
    let mut patch = object.clone();
    remove_installed(&mut patch, live, &installed_fields(live), &fields(other_managers(live)));
    patch
}

fn remove_installed(patch: &mut Value, live: &Value, installed: &Value, others: &Value) {
    // A merge patch replaces a list, with whatever its items had.
    let Some(patch) = patch.as_object_mut() else { return };
    // A map that is listed without its fields is owned as a whole.
    let is_whole = *installed == json!({});
    for (key, value) in live.entries("") {
        let field = format!("f:{key}");
        let Some(installed) = (if is_whole { Some(installed) } else { installed.get(&field) }) else { continue };
        match patch.get_mut(key) {
            Some(wanted) => remove_installed(wanted, value, installed, &others[&field]),
            None if others[&field].is_null() => drop(patch.insert(key.clone(), Value::Null)),
            None => {}
        }
    }
}

/// A merge patch that hands the object back. A set with stale pods stays `OnDelete`, or Kubernetes would roll it.
pub fn release(live: &Value, workload: &WorkloadKey, has_stale_pods: bool) -> Value {
    let mut patch = json!({"metadata": {"labels": {labels::WORKLOAD: null, labels::NAMESPACE: null}}});
    patch.annotate(labels::RELEASED_BY, workload.to_string());
    patch["metadata"]["annotations"][labels::HANDOVER] = Value::Null;
    // A strategy that Kubernetes would refuse must not keep the set from leaving.
    if Kind::named_in(live).is_gated() && !has_stale_pods && update_strategy::check(&own_strategy(live)).is_ok() {
        patch.put("/spec/updateStrategy", own_strategy(live));
    }
    patch
}

/// The labels and annotations of a set and its pod template that came from no manifest, as a partial object.
pub fn foreign_metadata(live: &Value) -> Value {
    let (installed, others) = (installed_fields(live), fields(other_managers(live)));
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

/// Whether the object's manifest asked, in any tool's words, that it never be deleted. Adoption sets the same
/// annotations, for those tools' eyes only.
pub fn is_kept_by_manifest(live: &Value) -> bool {
    let installed = installed_fields(live);
    let says = |map: &str, (key, word): (&str, &str)| {
        let is_written = !installed["f:metadata"][format!("f:{map}")][format!("f:{key}")].is_null();
        is_written && lists(live["metadata"][map][key].as_str(), word)
    };
    let marks = [HELM_KEEP, FLUX_KEEP, (ARGO_OPTIONS, "Prune=false"), (ARGO_OPTIONS, "Delete=false")];
    marks.into_iter().any(|mark| says("annotations", mark)) || says("labels", FLUX_KEEP)
}

/// The manager other than Ballast that last wrote to the object itself.
pub fn last_other_manager(live: &Value) -> Option<&str> {
    let others = managers(live).filter(|it| it["subresource"] != "status" && it["manager"] != labels::MANAGER);
    others.max_by_key(|entry| entry.text("/time"))?.text("/manager")
}

/// What is left to do by hand after adopting this set.
pub fn handover(live: &Value, adopting: bool) -> Option<String> {
    let foreseen = || tools(live).into_iter().next().filter(|_| adopting).map(|tool| tool.handover);
    let step = live.annotation(labels::HANDOVER).map(String::from).or_else(foreseen)?;
    Some(format!(
        "StatefulSet/{}: {step}; then remove the annotation {} from the workload's objects",
        live.name(),
        labels::HANDOVER
    ))
}

/// The step of a set's hand-over that is still due, if this object was adopted from Helm too and lacks the mark.
pub fn missing_handover<'a>(live: &Value, mut sets: impl Iterator<Item = &'a Value>) -> Option<&'a str> {
    let (keep, _) = HELM_KEEP;
    let is_from_helm = is_patched(live, "/metadata") && live.annotation(keep).is_some();
    let is_unguarded = is_from_helm && live.annotation(labels::HANDOVER).is_none();
    sets.find_map(|set| set.annotation(labels::HANDOVER)).filter(|_| is_unguarded)
}

fn managers(live: &Value) -> impl Iterator<Item = &Value> {
    live.managed_fields().iter()
}

fn other_managers(live: &Value) -> impl Iterator<Item = &Value> {
    managers(live).filter(|entry| !is_installer(live, entry))
}

fn is_installer(live: &Value, entry: &Value) -> bool {
    let is_embedding = || embedding_programs(live).any(|name| name == program(entry));
    entry["subresource"].is_null() && (is_known_installer(entry) || is_embedding())
}

fn is_known_installer(entry: &Value) -> bool {
    entry.text("/manager").is_some_and(|manager| manager == labels::MANAGER || INSTALLERS.contains(&manager))
}

/// A manager's name without the version that may follow it, as in `terraform-provider-helm_v2.17.0_x5`.
fn program(entry: &Value) -> &str {
    let manager = entry.text("/manager").unwrap_or_default();
    manager.split_once("_v").map_or(manager, |(program, _)| program)
}

/// Helm and kubectl, as libraries, write under the name of the program that they are in. Such a program is known by
/// having written their annotation together with the object's contents.
fn embedding_programs(live: &Value) -> impl Iterator<Item = &str> {
    let embeds = |entry: &&Value| {
        let annotations = entry.at("/fieldsV1/f:metadata/f:annotations");
        let marked = [HELM_RELEASE, LAST_APPLIED].iter().any(|key| annotations.get(format!("f:{key}")).is_some());
        marked && !is_known_installer(entry) && entry.entries("/fieldsV1").any(|(field, _)| field != "f:metadata")
    };
    managers(live).filter(embeds).map(program)
}

/// Whether such a program still owns fields of an object, which no manifest can drop until it is adopted again.
pub fn has_embedding_program(live: &Value) -> bool {
    live["kind"] != "Secret" && embedding_programs(live).next().is_some()
}

pub fn has_keeper(live: &Value) -> bool {
    managers(live).any(|entry| entry["manager"] == labels::KEEPER)
}

/// Whether one of Ballast's merge patches has set this field.
pub fn is_patched(live: &Value, pointer: &str) -> bool {
    let patched = fields(managers(live).filter(|entry| entry["manager"] == labels::KEEPER));
    !patched.at(&pointer.replace('/', "/f:")).is_null()
}

fn installed_fields(live: &Value) -> Value {
    fields(managers(live).filter(|entry| is_installer(live, entry)))
}

/// All that these entries of `managedFields` own between them.
pub fn fields<'a>(entries: impl Iterator<Item = &'a Value>) -> Value {
    let mut fields = json!({});
    for entry in entries {
        fill(&mut fields, &entry["fieldsV1"]);
    }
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
                (ARGO_OPTIONS, "Prune=false,Delete=false"),
                ("argocd.argoproj.io/compare-options", "IgnoreExtraneous"),
            ],
            handover: "take the workload's manifests out of their Argo CD application".into(),
        });
    }
    if let Some(name) = live.label("kustomize.toolkit.fluxcd.io/name") {
        tools.push(Tool {
            protection: &[FLUX_KEEP, ("kustomize.toolkit.fluxcd.io/reconcile", "disabled")],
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
    if let Some(release) = live.annotation(HELM_RELEASE) {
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

#[cfg(test)]
mod tests {
    use super::*;

    /// A Service whose annotation this manager wrote.
    fn annotated(manager: &str, key: &str, value: &str) -> Value {
        let fields = json!({"f:metadata": {"f:annotations": {format!("f:{key}"): {}}}});
        let managers = json!([{"manager": manager, "fieldsV1": fields}]);
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"annotations": {key: value}, "managedFields": managers}})
    }

    #[test]
    fn any_tools_mark_keeps_an_object_if_its_manifest_has_it() {
        for (key, value) in [HELM_KEEP, FLUX_KEEP, (ARGO_OPTIONS, "Replace=true, Prune=false")] {
            assert!(is_kept_by_manifest(&annotated(labels::MANAGER, key, value)), "{key}");
            assert!(!is_kept_by_manifest(&annotated(labels::KEEPER, key, value)), "{key}");
        }
        assert!(!is_kept_by_manifest(&annotated(labels::MANAGER, ARGO_OPTIONS, "Replace=true")));
    }

    #[test]
    fn only_the_first_adoption_marks_an_object_for_the_hand_over() {
        let (mut live, workload) = (annotated("helm", HELM_RELEASE, "store"), WorkloadKey::new("data", "db"));
        assert!(adoption(&live, &workload).annotation(labels::HANDOVER).is_some());
        mark_owned(&mut live, &workload);
        assert!(adoption(&live, &workload).annotation(labels::HANDOVER).is_none());
    }

    #[test]
    fn annotating_an_object_for_helm_by_hand_makes_no_installer() {
        assert!(!has_embedding_program(&annotated("kubectl-annotate", HELM_RELEASE, "store")));
    }

    #[test]
    fn adopting_a_custom_kind_that_is_called_statefulset_leaves_its_spec_alone() {
        let live = json!({"apiVersion": "apps.kruise.io/v1beta1", "kind": "StatefulSet"});
        assert!(adoption(&live, &WorkloadKey::new("data", "db"))["spec"].is_null());
    }

    #[test]
    fn a_set_whose_own_strategy_is_invalid_can_still_be_handed_back() {
        for (kind, given_back) in [("RollingUpdate", true), ("Ondelete", false)] {
            let mut set = json!({"apiVersion": "apps/v1", "kind": "StatefulSet"});
            set.annotate(labels::STRATEGY, json!({"type": kind}).to_string());
            assert_eq!(release(&set, &WorkloadKey::new("data", "db"), false)["spec"].is_object(), given_back);
        }
    }
}
