//! Telling the user when a rollback stands in for the spec. Such a workload is Ready, and does not run what Git says.

use anyhow::Result;
use ballast_core::{fleet::Content, spec::WorkloadSpec};
use ballast_resources::{FleetWorkload, revisions::history};
use kube::{Api, Client};

use crate::{files::Document, hub::is_forbidden};

/// Says so if `spec` is the one that a rollback of `stored` undid, and the user may read the revisions.
async fn by_rollback(client: &Client, stored: &FleetWorkload, spec: &WorkloadSpec) -> Result<Option<String>> {
    let newest = match history(client, stored).await {
        Err(error) if error.downcast_ref().is_some_and(is_forbidden) => None,
        revisions => revisions?.pop().map(|it| it.snapshot),
    };
    let asked = Content::of(spec, &stored.key().namespace)?.digest();
    Ok(newest.filter(|it| it.answers.content == asked).and_then(|it| it.rollback_in_force()))
}

/// A spec that is not valid has a status that says so.
pub async fn of_stored(client: &Client, stored: &FleetWorkload) -> Result<Option<String>> {
    match stored.spec() {
        Ok(spec) => by_rollback(client, stored, &spec).await,
        Err(_) => Ok(None),
    }
}

pub async fn of_file(client: &Client, workload: &Document) -> Result<Option<String>> {
    let Some(stored) = find(client, workload.namespace().unwrap_or_default(), workload.name()).await? else {
        return Ok(None);
    };
    by_rollback(client, &stored, &WorkloadSpec::read(&stored.key(), &workload.object["spec"])?).await
}

async fn find(client: &Client, namespace: &str, name: &str) -> Result<Option<FleetWorkload>> {
    match Api::namespaced(client.clone(), namespace).get_opt(name).await {
        Err(error) if is_forbidden(&error) => Ok(None),
        found => Ok(found?),
    }
}
