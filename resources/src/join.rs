//! Invitations: what `ballast join` leaves on a FleetCluster, and the token that goes with it.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ballast_core::{
    id::Digest,
    selector::Labels,
    spec::{CLUSTER_LABEL, ClusterSpec, check_label},
};
use ballast_proto::{Fingerprint, JoinToken};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;

use crate::FleetCluster;

/// The ConfigMap in the controller's namespace that says how to reach it.
pub const INFO: &str = "ballast-info";
pub const INFO_ADDRESS: &str = "address";
pub const INFO_CA: &str = "ca.crt";
const INVITATION: &str = "ballast.dev/invitation";
const EXPIRES: &str = "ballast.dev/invitation-expires";

pub struct HubInfo {
    /// As `HOST:PORT`.
    pub address: String,
    /// In PEM. The first signs the controller's certificate.
    pub ca_bundle: String,
}

/// `namespace` is the controller's.
pub async fn hub_info(client: &Client, namespace: &str) -> Result<HubInfo> {
    let found = Api::<ConfigMap>::namespaced(client.clone(), namespace).get_opt(INFO).await;
    let mut data = found
        .with_context(|| format!("cannot read the ConfigMap {namespace}/{INFO}"))?
        .and_then(|info| info.data)
        .with_context(|| format!("no controller has run in the namespace {namespace}: it has no ConfigMap {INFO}"))?;
    let mut take = |key| data.remove(key).with_context(|| format!("the ConfigMap {namespace}/{INFO} lacks {key}"));
    Ok(HubInfo { address: take(INFO_ADDRESS)?, ca_bundle: take(INFO_CA)? })
}

/// Creates or labels the FleetCluster, and returns a token that one agent can use within `valid_for`. Any earlier
/// token stops working. An agent that has already joined works on until the new token is used.
pub async fn invite(
    client: &Client,
    namespace: &str,
    cluster: &str,
    labels: &Labels,
    valid_for: Duration,
) -> Result<JoinToken> {
    labels.iter().try_for_each(|(key, value)| check_label(key, value, "--label"))?;
    ensure!(!labels.contains_key(CLUSTER_LABEL), "every cluster has the label {CLUSTER_LABEL} already, with its name");
    let info = hub_info(client, namespace).await?;
    let fingerprint = Fingerprint::of_pem(&info.ca_bundle).context("the controller has published no CA")?;

    let secret = Digest(rand::random()).to_string();
    let expires = Timestamp::now().checked_add(valid_for).context("the token would last too long")?;
    let mut object = FleetCluster::new(cluster, &ClusterSpec::default());
    object.labels_mut().clone_from(labels);
    object.annotations_mut().insert(INVITATION.into(), Digest::of(&secret).to_string());
    object.annotations_mut().insert(EXPIRES.into(), expires.to_string());

    let api = Api::<FleetCluster>::all(client.clone());
    let stored = match api.create(&PostParams::default(), &object).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => {
            let patch = json!({"metadata": {"labels": labels, "annotations": object.annotations()}});
            api.patch(cluster, &PatchParams::default(), &Patch::Merge(patch)).await
        }
        created => created,
    };
    stored.with_context(|| format!("cannot store the FleetCluster {cluster}"))?;
    Ok(JoinToken { address: info.address, cluster: cluster.into(), fingerprint, secret })
}

/// The digest of a cluster's newest token, and when that expires.
pub fn invitation(cluster: &FleetCluster) -> Option<(Digest, Timestamp)> {
    let annotations = cluster.annotations();
    Some((annotations.get(INVITATION)?.parse().ok()?, annotations.get(EXPIRES)?.parse().ok()?))
}
