//! Reading what the cluster has of a revision's objects.

use std::{collections::HashMap, sync::Arc};

use ballast_core::{
    bundle::{Bundle, Manifest},
    id::{ObjectId, WorkloadKey},
    member::{
        desired,
        interruption::Interruption,
        journal::{self, Journal},
        json::Object,
        kind::Kind,
        secrets,
        typed::PodOwner,
    },
    outcome::{FailureReason, WaitReason},
};
use futures::future::join_all;
use serde_json::Value;

use crate::{Agent, cluster::Namespace};

#[derive(Default)]
pub struct Reading {
    /// Those that exist.
    pub live: HashMap<ObjectId, Value>,
    /// What a rollback could not read, and why.
    pub unreadable: HashMap<ObjectId, Interruption>,
}

pub async fn read_all(
    agent: &Agent,
    namespace: Namespace<'_>,
    bundle: &Bundle,
    rollback: bool,
) -> Result<Reading, Interruption> {
    // The manifests come first, and then the Secrets.
    let reads = journal::objects(bundle).enumerate().map(async |(place, id)| {
        let is_manifest = place < bundle.manifests.len();
        (read(agent, namespace, &id, is_manifest).await, id)
    });
    let mut reading = Reading::default();
    for (reply, id) in join_all(reads).await {
        match reply {
            Ok(None) => {}
            Ok(Some(object)) => {
                reading.live.insert(id, object);
            }
            Err(interruption) if rollback && Kind::of(&id).may_be_left_by_rollback() => {
                reading.unreadable.insert(id, interruption);
            }
            Err(interruption) => return Err(interruption),
        }
    }
    Ok(reading)
}

pub async fn namespace_exists(agent: &Agent, workload: &WorkloadKey) -> Result<bool, Interruption> {
    // An agent that is confined to namespaces has no right to look at them, or to make one.
    if !agent.limits.namespaces.is_empty() {
        return Ok(true);
    }
    let id = ObjectId::core("Namespace", &workload.namespace);
    match agent.api.namespace("").get(&id).await? {
        Some(namespace) if namespace.is_terminating() => Err(terminating(&id)),
        namespace => Ok(namespace.is_some()),
    }
}

fn terminating(id: &ObjectId) -> Interruption {
    WaitReason::Terminating.because("it is being deleted").on(id).with_backoff()
}

/// The object, if it exists. `is_manifest` tells it from one of the workload's Secrets.
async fn read(
    agent: &Agent,
    namespace: Namespace<'_>,
    id: &ObjectId,
    is_manifest: bool,
) -> Result<Option<Value>, Interruption> {
    let resource = agent.api.resource(id).await.map_err(|error| match id.group() {
        _ if !error.is_not_found() => error.into(),
        // A custom kind may be installed later. A built-in one is misspelt.
        group if group.contains('.') => WaitReason::DependencyMissing.because(error.message).on(id).with_backoff(),
        _ => FailureReason::InvalidSpec.because(error.message).on(id).at("kind").into(),
    })?;
    if is_manifest {
        agent.limits.admit(id, resource.namespaced)?;
    }
    let live = namespace.get(id).await?;
    agent.cache.watch_kind(id, &resource);
    match live {
        Some(live) if live.is_terminating() && !Kind::of(id).is_remade_for_each_run() => Err(terminating(id)),
        live => Ok(live),
    }
}

/// The live Secrets and ConfigMaps, and the other live objects that the journal does not know.
pub fn found(bundle: &Bundle, live: &HashMap<ObjectId, Value>, journal: &Journal) -> Result<Bundle, Interruption> {
    let wanted = |id: &ObjectId| {
        (!journal.inventory.contains(id) && !Kind::of(id).is_remade_for_each_run()) || id.is("", "ConfigMap")
    };
    let manifests = bundle.manifests.iter().filter(|it| wanted(it.id())).filter_map(|manifest| {
        let mut object = desired::snapshot(live.get(manifest.id())?);
        if !PodOwner(&manifest.value()).names_replicas() {
            object.put("/spec/replicas", Value::Null);
        }
        Some(Manifest::new(&object).map(Arc::new))
    });
    let secrets = bundle.secrets.iter().filter_map(|secret| {
        Some(secrets::snapshot(secret, live.get(&ObjectId::core("Secret", &secret.name))?).into())
    });
    Ok(Bundle { manifests: manifests.collect::<Result<_, _>>()?, secrets: secrets.collect(), ..bundle.clone() })
}
