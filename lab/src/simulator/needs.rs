//! What a pod needs before it can start, and whether the cluster has it.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::api::core::v1::{KeyToPath, PodSpec};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Secret,
    ConfigMap,
    Claim,
    StorageClass,
}

/// The keys of each usable object, by kind, namespace and name.
pub(super) type Inventory = HashMap<(Kind, String, String), BTreeSet<String>>;

pub(super) fn has(inventory: &Inventory, kind: Kind, namespace: &str, name: &str) -> bool {
    inventory.contains_key(&(kind, namespace.to_owned(), name.to_owned()))
}

pub(super) fn claims(pod: &PodSpec) -> impl Iterator<Item = &str> {
    pod.volumes.iter().flatten().filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.as_str()))
}

/// The first Secret, ConfigMap or key that the pod lacks, in a kubelet's words.
pub(super) fn missing_configuration(pod: &PodSpec, namespace: &str, inventory: &Inventory) -> Option<String> {
    references(pod).into_iter().filter(|(.., optional, _)| *optional != Some(true)).find_map(|(kind, name, _, keys)| {
        let Some(present) = inventory.get(&(kind, namespace.to_owned(), name.to_owned())) else {
            return Some(format!("{} {name:?} not found", format!("{kind:?}").to_lowercase()));
        };
        let key = keys.into_iter().find(|key| !present.contains(*key))?;
        Some(format!("couldn't find key {key} in {kind:?} {namespace}/{name}"))
    })
}

/// Kind, name, whether it is optional, and the keys used.
type Reference<'a> = (Kind, &'a str, Option<bool>, Vec<&'a str>);

fn references(pod: &PodSpec) -> Vec<Reference<'_>> {
    fn keys(items: &Option<Vec<KeyToPath>>) -> Vec<&str> {
        items.iter().flatten().map(|item| item.key.as_str()).collect()
    }
    use Kind::{ConfigMap, Secret};

    let mut all: Vec<Option<Reference>> = Vec::new();
    for container in pod.init_containers.iter().flatten().chain(&pod.containers) {
        for from in container.env.iter().flatten().filter_map(|variable| variable.value_from.as_ref()) {
            all.push(from.secret_key_ref.as_ref().map(|it| (Secret, &*it.name, it.optional, vec![&*it.key])));
            all.push(from.config_map_key_ref.as_ref().map(|it| (ConfigMap, &*it.name, it.optional, vec![&*it.key])));
        }
        for from in container.env_from.iter().flatten() {
            all.push(from.secret_ref.as_ref().map(|it| (Secret, &*it.name, it.optional, vec![])));
            all.push(from.config_map_ref.as_ref().map(|it| (ConfigMap, &*it.name, it.optional, vec![])));
        }
    }
    for volume in pod.volumes.iter().flatten() {
        let secret = volume.secret.as_ref();
        all.push(secret.and_then(|it| Some((Secret, it.secret_name.as_deref()?, it.optional, keys(&it.items)))));
        all.push(volume.config_map.as_ref().map(|it| (ConfigMap, &*it.name, it.optional, keys(&it.items))));
        for source in volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten()) {
            all.push(source.secret.as_ref().map(|it| (Secret, &*it.name, it.optional, keys(&it.items))));
            all.push(source.config_map.as_ref().map(|it| (ConfigMap, &*it.name, it.optional, keys(&it.items))));
        }
    }
    // Kubernetes gives every pod this one, and publishes it a moment after the namespace is made.
    all.into_iter().flatten().filter(|(_, name, ..)| *name != "kube-root-ca.crt").collect()
}
