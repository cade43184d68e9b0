//! Handing a workload's objects back, and leaving everything running.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use ballast_core::{
    id::{ObjectId, WorkloadKey},
    member::{
        interruption::ApiError, journal::Journal, json::Object, kind::Kind, labels, ownership, typed::PodObject,
        view::Set,
    },
};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use serde_json::{Value, json};

use crate::{
    cluster::{Api, Namespace, Write},
    store::{Store, Stored},
};

/// Gives a note if the object is a set that could not have its own update strategy back.
pub async fn release(
    namespace: Namespace<'_>,
    workload: &WorkloadKey,
    id: &ObjectId,
    live: &Value,
) -> Result<Option<String>, ApiError> {
    if ownership::owner(live).as_ref() != Some(workload) {
        return Ok(None);
    }
    let stale = match Kind::of(id).gated_set(live) {
        Some(set) => namespace.running(set).await?.has_stale_pods(),
        None => false,
    };
    let mut patch = ownership::release(live, workload, stale);
    patch.put("/metadata/resourceVersion", live.resource_version());
    namespace.patch(id, &patch, Write::Real).await?;
    Ok(stale.then(|| format!("{id} stays OnDelete: it has stale pods, which Kubernetes would replace with no gate")))
}

pub async fn release_all(
    api: &Api,
    workload: &WorkloadKey,
    objects: &BTreeSet<ObjectId>,
) -> Result<Vec<String>, ApiError> {
    let namespace = api.namespace(&workload.namespace);
    let mut notes = Vec::new();
    for id in objects {
        if let Some(live) = namespace.get(id).await? {
            notes.extend(release(namespace, workload, id, &live).await?);
        }
    }
    Ok(notes)
}

/// Whether every pod of these sets is Ready, going by the API server: no watch shows a set that was handed back.
pub async fn are_up(namespace: Namespace<'_>, sets: Vec<&str>) -> Result<bool, ApiError> {
    for name in sets {
        if let Some(live) = namespace.get(&ObjectId::stateful_set(name)).await?.filter(|live| !live.is_terminating())
            && !namespace.running(Set::of(&live)).await?.is_available()
        {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Blank journals in place of the damaged ones. Only the labels of the sets still say whose those were.
async fn stand_ins(client: kube::Client, store: &Store, only: Option<&WorkloadKey>) -> Result<Vec<Stored<Journal>>> {
    let workloads: BTreeSet<WorkloadKey> = match only {
        Some(only) => [only.clone()].into(),
        None if store.has_damaged_journals() => {
            let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", "StatefulSet"));
            let everywhere = kube::Api::<DynamicObject>::all_with(client, &kind);
            let sets = everywhere.list_metadata(&ListParams::default().labels(labels::WORKLOAD)).await?;
            sets.iter().filter_map(|set| ownership::owner(&json!({"metadata": set.metadata}))).collect()
        }
        None => BTreeSet::new(),
    };
    Ok(workloads.into_iter().map(Journal::new).filter(|it| store.is_damaged(it)).map(Stored::unsaved).collect())
}

/// Hands back a member's workloads, or only one, with no help from the hub or the agent. Gives lines to print.
pub async fn eject(client: kube::Client, agent_namespace: &str, only: Option<&WorkloadKey>) -> Result<Vec<String>> {
    let api = Api::new(client.clone());
    let agents: Vec<Value> =
        api.namespace(agent_namespace).list("v1", "Pod", "app.kubernetes.io/name=ballast-agent").await?;
    if let Some(agent) = agents.iter().find(|pod| PodObject(pod).is_running()) {
        bail!("the agent is running (Pod/{}), and would take the workloads back; uninstall it first", agent.name());
    }
    let store = Store::new(api.clone(), agent_namespace);
    let mut lines = Vec::new();
    let mut journals = store.journals().await?;
    journals.extend(stand_ins(client, &store, only).await?);
    for mut stored in journals {
        let Journal { workload, mut inventory, recreations, drains, .. } = stored.value.clone();
        if only.is_some_and(|only| *only != workload) {
            continue;
        }
        let namespace = api.namespace(&workload.namespace);
        for recreation in recreations.values() {
            match namespace.get(&recreation.id()).await? {
                Some(live) if live.is_terminating() => {
                    bail!("{} is being recreated; try again once it is gone", recreation.id())
                }
                Some(_) => {}
                None => drop(namespace.apply_new(&recreation.id(), recreation.previous.clone(), Write::Real).await?),
            }
        }
        for (pod, drain) in &drains {
            namespace.label(pod, &drain.uid, &drain.labels).await?;
        }
        let labelled = namespace
            .list::<Value>("apps/v1", "StatefulSet", &format!("{}={}", labels::WORKLOAD, workload.name))
            .await?;
        inventory.extend(labelled.iter().map(|set| ObjectId::stateful_set(set.name())));
        let mut notes = release_all(&api, &workload, &inventory).await?;
        if !stored.is_saved() {
            notes.push("its journal is damaged, so objects other than StatefulSets keep Ballast's labels".into());
        }
        store.remove(&mut stored, Journal::new(workload.clone())).await?;
        lines.push(format!("{workload}: handed back, and left running"));
        lines.extend(notes.iter().map(|note| format!("  {note}")));
    }
    match only {
        Some(only) if lines.is_empty() => bail!("the agent in {agent_namespace} has no workload {only}"),
        Some(_) | None => Ok(lines),
    }
}
