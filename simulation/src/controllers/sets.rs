//! The StatefulSet controller.

use std::collections::BTreeMap;

use ballast_core::{id::Digest, member::json::Object};
use serde_json::{Value, json};

use super::{Act, Move, claims_of, image_of, is_up, ordinal_of, owner_of, references_to, replicas_of, selects};
use crate::{Cluster, Key, Kind};

const REVISION: &str = "controller-revision-hash";

struct Set<'a> {
    cluster: &'a Cluster,
    key: &'a Key,
    object: &'a Value,
    /// Those that are named for it, whoever owns them.
    pods: BTreeMap<u32, (&'a Key, &'a Value)>,
}

pub fn moves(cluster: &Cluster, namespace: &str) -> Vec<Move> {
    let mut moves = Vec::new();
    for (key, object) in cluster.list(Kind::StatefulSet, namespace).filter(|(_, set)| !set.is_terminating()) {
        let pods = cluster.list(Kind::Pod, namespace).filter_map(|(pod_key, pod)| {
            let (_, ordinal) = ordinal_of(&pod_key.name).filter(|(set, _)| *set == key.name)?;
            Some((ordinal, (pod_key, &**pod)))
        });
        let set = Set { cluster, key, object, pods: pods.collect() };
        moves.extend(set.claim_objects().or_else(|| set.reconcile()));
        if object["status"]["observedGeneration"] != object["metadata"]["generation"] {
            moves.push(Act::Observe.on(key));
        }
    }
    moves
}

impl Set<'_> {
    fn owns(&self, object: &Value) -> bool {
        *owner_of(object) == self.object["metadata"]["uid"]
    }

    fn claims(&self, ordinal: u32) -> impl Iterator<Item = Key> {
        let name = move |template: &Value| format!("{}-{}-{ordinal}", template.name(), self.key.name);
        templates(self.object).iter().map(move |it| self.key.beside(Kind::PersistentVolumeClaim, &name(it)))
    }

    /// Adopts pods, and gives their claims the owner that the retention policy asks for.
    fn claim_objects(&self) -> Option<Move> {
        let deletes = |when| self.object["spec"]["persistentVolumeClaimRetentionPolicy"][when] == "Delete";
        for (&ordinal, &(key, pod)) in &self.pods {
            if !self.owns(pod) {
                let selector = &self.object["spec"]["selector"]["matchLabels"];
                if owner_of(pod).is_null() && !pod.is_terminating() && selects(selector, pod) {
                    return Some(Act::SetOwner(Some(self.key.clone())).on(key));
                }
                continue;
            }
            let owner = if deletes("whenScaled") && ordinal >= replicas_of(self.object) {
                Some((key, pod))
            } else {
                deletes("whenDeleted").then_some((self.key, self.object))
            };
            let uid = owner.map_or(&Value::Null, |(_, owner)| &owner["metadata"]["uid"]);
            let has_other = |claim: &Key| self.cluster.get(claim).is_some_and(|it| owner_of(it) != uid);
            if let Some(claim) = self.claims(ordinal).find(has_other) {
                return Some(Act::SetOwner(owner.map(|(key, _)| key.clone())).on(&claim));
            }
        }
        None
    }

    fn reconcile(&self) -> Option<Move> {
        let (spec, replicas) = (&self.object["spec"], replicas_of(self.object));
        let ordered = spec["podManagementPolicy"] != "Parallel";
        let mut stalled = false;
        for ordinal in 0..replicas {
            let unmade = self.claims(ordinal).position(|claim| self.cluster.get(&claim).is_none());
            match (self.pods.get(&ordinal), unmade) {
                (Some((key, pod)), _) if pod["status"]["phase"] == "Failed" && !pod.is_terminating() => {
                    return Some(Act::Delete.on(key));
                }
                (Some((_, pod)), _) if !self.owns(pod) || ordered && !is_up(pod) => return None,
                (_, Some(template)) => return Some(Act::MakeClaim(template, ordinal).on(self.key)),
                (None, None) => return self.can_make_pod(ordinal).then(|| Act::MakePod(ordinal).on(self.key)),
                // It tries to add the volume to the running pod, is refused, and gets no further.
                (Some((_, pod)), None) => {
                    stalled |= self.claims(ordinal).any(|claim| claims_of(pod).all(|name| name != claim.name));
                }
            }
            // In parallel it works in batches: the first pod, and then the next two.
            if stalled && (ordered || ordinal == 0 || ordinal == 2 || ordinal + 1 == replicas) {
                return None;
            }
        }
        let mut condemned = self.pods.range(replicas..).rev().map(|(_, pod)| pod).filter(|(_, pod)| self.owns(pod));
        match condemned.find(|(_, pod)| ordered || !pod.is_terminating()) {
            Some((key, pod)) => (!pod.is_terminating()).then(|| Act::Delete.on(key)),
            None if spec["updateStrategy"]["type"] == "RollingUpdate" => self.roll(),
            None => None,
        }
    }

    fn can_make_pod(&self, ordinal: u32) -> bool {
        // A claim that a pod of the same name has left behind is about to go.
        let is_usable = |claim: &Value| !claim.is_terminating() && (owner_of(claim).is_null() || self.owns(claim));
        Some(image_of(&self.object["spec"]["template"])) != self.cluster.banned_image
            && self.claims(ordinal).all(|key| self.cluster.get(&key).is_some_and(|claim| is_usable(claim)))
    }

    fn roll(&self) -> Option<Move> {
        let revision = revision(self.object);
        let is_stale = |pod: &Value| pod.label(REVISION) != Some(&revision);
        let (key, pod) = self.pods.values().rev().find(|(_, pod)| is_stale(pod) || !is_up(pod))?;
        (is_stale(pod) && !pod.is_terminating()).then(|| Act::Delete.on(key))
    }
}

fn templates(set: &Value) -> &[Value] {
    set["spec"]["volumeClaimTemplates"].as_array().map_or(&[], Vec::as_slice)
}

fn revision(set: &Value) -> String {
    format!("{}-{:.10}", set.name(), Digest::of_json(&set["spec"]["template"]))
}

pub fn observe(set: &mut Value) {
    set["status"] = json!({"observedGeneration": set["metadata"]["generation"], "updateRevision": revision(set)});
}

pub fn claim(set: &Value, template: usize, ordinal: u32) -> (Kind, Value) {
    let template = &templates(set)[template];
    let name = format!("{}-{}-{ordinal}", template.name(), set.name());
    let metadata = json!({"name": name, "labels": set["spec"]["selector"]["matchLabels"]});
    (Kind::PersistentVolumeClaim, json!({"metadata": metadata, "spec": template["spec"]}))
}

pub fn pod(set: &Value, ordinal: u32) -> (Kind, Value) {
    let (mut pod, name) = (set["spec"]["template"].clone(), format!("{}-{ordinal}", set.name()));
    let volume = |template: &Value| json!({"name": template.name(), "persistentVolumeClaim": {"claimName": format!("{}-{name}", template.name())}});
    let own_volumes = pod.items("/spec/volumes").iter().cloned();
    pod["spec"]["volumes"] = templates(set).iter().map(volume).chain(own_volumes).collect();
    pod["spec"]["subdomain"] = set["spec"]["serviceName"].clone();
    pod["metadata"]["ownerReferences"] = references_to(set);
    pod["metadata"]["labels"][REVISION] = revision(set).into();
    pod["metadata"]["labels"]["statefulset.kubernetes.io/pod-name"] = name.as_str().into();
    pod["metadata"]["name"] = name.into();
    (Kind::Pod, pod)
}
