//! Which revisions have taken in the Secrets that were just applied.

use std::collections::BTreeSet;

use anyhow::Result;
use ballast_core::fleet::{Content, Sources};
use ballast_resources::{FleetCluster, FleetWorkload, revisions::history};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::status::labels_of;
use crate::{files::Document, hub::is_forbidden};

/// The workloads, besides those `known`, that use any of the Secrets.
pub async fn other_users(
    client: &Client,
    secrets: &[&Document],
    known: &[FleetWorkload],
) -> Result<Vec<FleetWorkload>> {
    let mut users = Vec::new();
    for namespace in secrets.iter().filter_map(|it| it.namespace()).collect::<BTreeSet<_>>() {
        for workload in Api::<FleetWorkload>::namespaced(client.clone(), namespace).list(&ListParams::default()).await?
        {
            if workload.metadata.deletion_timestamp.is_some() || known.iter().any(|it| it.key() == workload.key()) {
                continue;
            }
            let sources = sources(client, &workload, u64::MAX).await?;
            let listed = workload.spec().map(|spec| spec.secrets).unwrap_or_default();
            let lists = |name| listed.iter().any(|it| it.from.as_ref().unwrap_or(&it.name) == name);
            if names_in(namespace, secrets).any(|name| sources.contains_key(name) || lists(name)) {
                users.push(workload);
            }
        }
    }
    Ok(users)
}

/// One of the Secrets whose keys or values on the hub are not those that the revision was made from.
pub async fn unseen<'a>(
    client: &Client,
    workload: &FleetWorkload,
    revision: u64,
    secrets: &[&'a Document],
) -> Result<Option<&'a str>> {
    let namespace = workload.namespace().unwrap_or_default();
    let names: Vec<_> = names_in(&namespace, secrets).collect();
    if names.is_empty() {
        return Ok(None);
    }
    let (api, sources) =
        (Api::<Secret>::namespaced(client.clone(), &namespace), sources(client, workload, revision).await?);
    for (name, source) in names.into_iter().filter_map(|name| Some((name, sources.get(name)?))) {
        let live = api.get(name).await?.data.unwrap_or_default();
        let seen = match &source.copy {
            Some(copy) => api.get_opt(copy).await?.is_some_and(|copy| copy.data.unwrap_or_default() == live),
            None => live.keys().eq(&source.keys),
        };
        if !seen && is_needed(client, workload, name).await? {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// A revision still names the Secret of a cluster that has left, but an edit to that makes no new one.
async fn is_needed(client: &Client, workload: &FleetWorkload, secret: &str) -> Result<bool> {
    let clusters = match Api::<FleetCluster>::all(client.clone()).list(&ListParams::default()).await {
        Err(error) if is_forbidden(&error) => return Ok(true),
        listed => listed?,
    };
    let spec = workload.spec()?;
    let content = Content::of(&spec, &workload.key().namespace)?;
    let mut selected = clusters.iter().map(labels_of).filter(|labels| spec.clusters.matches(labels));
    Ok(selected.any(|labels| content.secrets_for(&labels).into_iter().flatten().any(|(_, from)| from == secret)))
}

fn names_in<'a>(namespace: &str, secrets: &[&'a Document]) -> impl Iterator<Item = &'a str> {
    secrets.iter().filter(move |it| it.namespace() == Some(namespace)).map(|it| it.name())
}

/// What the newest revision, up to this one, was made from.
async fn sources(client: &Client, workload: &FleetWorkload, revision: u64) -> Result<Sources> {
    let stored = history(client, workload).await?.into_iter().rfind(|it| it.snapshot.number.0 <= revision);
    Ok(stored.map(|it| it.snapshot.answers.sources).unwrap_or_default())
}
