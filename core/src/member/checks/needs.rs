//! What a pod needs in order to start, and a stand-in for one that the API server can judge.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::{
    id::ObjectId,
    member::{
        json::{Object, child},
        kind::Kind,
        labels,
        typed::{Claim, Container, PodOwner, StatefulSet, Volume},
        view::Set,
    },
};

/// How a pod uses a Secret, ConfigMap or claim.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Use {
    /// The pod does not start without the object, and these keys in it.
    pub required: bool,
    pub keys: BTreeSet<String>,
}

/// Of a pod, or of the pods that an object makes.
pub fn uses(owner: &Value) -> BTreeMap<ObjectId, Use> {
    let pod = PodOwner(owner).pod_spec();
    let variables = pod.init_containers().chain(pod.containers()).flat_map(Container::references);
    let mut uses = BTreeMap::<ObjectId, Use>::new();
    for reference in own_volumes(owner).flat_map(Volume::references).chain(variables) {
        let entry = uses.entry(reference.object.clone()).or_default();
        if !reference.is_optional() {
            entry.required = true;
            entry.keys.extend(reference.keys().map(String::from));
        }
    }
    uses
}

/// A claim template takes the place of the volume of its name, which some charts declare all the same.
fn own_volumes(owner: &Value) -> impl Iterator<Item = Volume<'_>> {
    let shadowed = |volume: &Volume| StatefulSet(owner).claim_templates().any(|it| volume.name() == Some(it.name()));
    PodOwner(owner).pod_spec().volumes().filter(move |volume| !shadowed(volume))
}

pub fn has_key(object: &Value, key: &str) -> bool {
    ["data", "binaryData"].iter().any(|field| !object[field][key].is_null())
}

/// All that its pods use, their account, and the Service that gives them their names.
pub fn references(owner: &Value) -> impl Iterator<Item = ObjectId> + use<> {
    let account = PodOwner(owner).pod_spec().service_account().map(|name| ObjectId::core("ServiceAccount", name));
    let service = StatefulSet(owner).service_name().map(|name| ObjectId::core("Service", name));
    uses(owner).into_keys().chain(account).chain(service)
}

/// A pod as the object's controller would make it.
pub fn sample_pod(owner: &Value) -> Value {
    let ordinals = Set::of(owner).ordinals;
    sample_pod_at(owner, ordinals.clone().next_back().unwrap_or(ordinals.start))
}

pub fn sample_pod_at(owner: &Value, ordinal: u32) -> Value {
    let template = PodOwner(owner).template().0;
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": template["spec"]});
    for field in ["/metadata/labels", "/metadata/annotations"] {
        pod.put(field, template.at(field).clone());
    }
    // Policies refuse pods that no controller owns.
    let kind = Kind::named_in(owner).pod_controller().or(owner["kind"].as_str());
    let uid = if owner.uid().is_empty() { "00000000-0000-0000-0000-000000000000" } else { owner.uid() };
    let controller =
        json!({"apiVersion": owner["apiVersion"], "kind": kind, "name": owner.name(), "uid": uid, "controller": true});
    pod.put("/metadata/ownerReferences", [controller]);
    if !Kind::named_in(owner).is_gated() {
        pod.put("/metadata/generateName", format!("{}-", owner.name()));
        return pod;
    }
    let set = Set::of(owner);
    let name = format!("{}-{ordinal}", set.name);
    // The longest hash that the controller appends.
    pod.put(&child("/metadata/labels", labels::POD_REVISION), format!("{}-0123456789", set.name));
    pod.put(&child("/metadata/labels", labels::POD_NAME), name.as_str());
    pod.put(&child("/metadata/labels", labels::POD_INDEX), ordinal.to_string());
    pod.put("/metadata/name", name.as_str());
    pod.put("/spec/hostname", name);
    pod.put("/spec/subdomain", set.service.as_str());
    let claimed = set.claim_templates.iter().map(
        |template| json!({"name": template, "persistentVolumeClaim": {"claimName": set.claim(template, ordinal)}}),
    );
    pod.put("/spec/volumes", claimed.chain(own_volumes(owner).map(|volume| volume.0.clone())).collect::<Value>());
    pod
}

/// A claim as Kubernetes would make it from a claim template.
pub fn sample_claim(Claim(template): Claim, name: &str) -> Value {
    let mut claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": template["metadata"], "spec": template["spec"]});
    claim.put("/metadata/name", name);
    claim
}
