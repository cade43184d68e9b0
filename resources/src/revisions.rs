//! Revisions are stored as ControllerRevisions beside their workload, which owns them. Kubernetes keeps their data
//! immutable, and its `edit` role cannot write them.

use anyhow::{Context, Result, ensure};
use ballast_core::{
    fleet::Snapshot,
    id::{Digest, Revision, Uid, WorkloadKey},
};
use jiff::Timestamp;
use k8s_openapi::{
    api::apps::v1::ControllerRevision,
    apimachinery::pkg::{apis::meta::v1::OwnerReference, runtime::RawExtension},
};
use kube::{Api, Client, Resource, ResourceExt, api::ListParams, core::ObjectMeta};
use serde::Deserialize;
use serde_json::json;

use crate::{FleetWorkload, uid_of};

const FORMAT: u64 = 1;
/// On a revision or a Secret's copy: the UID of its FleetWorkload.
pub const OWNER_LABEL: &str = "ballast.dev/revision-of";

pub struct StoredRevision {
    pub created: Option<Timestamp>,
    pub snapshot: Snapshot,
}

/// Decoded as it is read, since a revision is many times larger as a tree of JSON.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = ControllerRevision)]
#[serde(from = "ControllerRevision")]
pub struct Decoded {
    pub metadata: ObjectMeta,
    pub snapshot: Result<Snapshot, String>,
}

impl From<ControllerRevision> for Decoded {
    fn from(stored: ControllerRevision) -> Self {
        Self { snapshot: decode(&stored).map_err(|error| format!("{error:#}")), metadata: stored.metadata }
    }
}

/// The revisions that a workload still has, oldest first.
pub async fn history(client: &Client, workload: &FleetWorkload) -> Result<Vec<StoredRevision>> {
    let api = Api::<ControllerRevision>::namespaced(client.clone(), &workload.key().namespace);
    let own = ListParams::default().labels(&format!("{OWNER_LABEL}={}", uid_of(&workload.metadata)));
    let mut stored = api.list(&own).await.context("cannot list the revisions")?.items;
    stored.sort_by_key(|it| it.revision);
    let read = |it: &ControllerRevision| {
        Ok(StoredRevision { created: it.creation_timestamp().map(|time| time.0), snapshot: decode(it)? })
    };
    stored.iter().map(read).collect()
}

pub fn decode(stored: &ControllerRevision) -> Result<Snapshot> {
    let (name, data) = (stored.name_any(), &stored.data.0);
    ensure!(data["format"] == FORMAT, "{name} has format {}, which this version cannot read", data["format"]);
    Snapshot::deserialize(&data["snapshot"]).with_context(|| format!("{name} is damaged"))
}

/// The name is a function of the number, so two leaders cannot both make the same revision.
pub fn name(workload: &WorkloadKey, uid: &Uid, number: Revision) -> String {
    format!("ballast.{}.{:.6}.{number}", workload.name, Digest::of(uid.as_str()))
}

pub fn owned_by(workload: &WorkloadKey, uid: &Uid, name: String) -> ObjectMeta {
    let owner = OwnerReference {
        api_version: FleetWorkload::api_version(&()).into(),
        kind: FleetWorkload::kind(&()).into(),
        name: workload.name.to_string(),
        uid: uid.to_string(),
        controller: Some(true),
        block_owner_deletion: None,
    };
    ObjectMeta {
        name: Some(name),
        namespace: Some(workload.namespace.to_string()),
        labels: Some([(OWNER_LABEL.into(), uid.to_string())].into()),
        owner_references: Some(vec![owner]),
        ..ObjectMeta::default()
    }
}

pub fn encode(workload: &WorkloadKey, uid: &Uid, snapshot: &Snapshot) -> ControllerRevision {
    ControllerRevision {
        metadata: owned_by(workload, uid, name(workload, uid, snapshot.number)),
        revision: Some(snapshot.number.0.cast_signed()),
        data: RawExtension(json!({"format": FORMAT, "snapshot": snapshot})),
    }
}
