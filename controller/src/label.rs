//! The label on the leader's pod, by which a Service sends agents to it.

use std::convert::Infallible;

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::sync::watch;

use crate::{api, options::Options};

const LEADER: &str = "ballast.dev/leader";

/// Holds up neither a term nor the wait for one, since a webhook on pods may be slow. One write follows the other, so
/// that the last word stands.
pub async fn maintain(client: &Client, options: &Options, mut leading: watch::Receiver<bool>) -> Infallible {
    let (pods, params) = (Api::<Pod>::namespaced(client.clone(), &options.namespace), PatchParams::default());
    while let Some(name) = &options.pod_name {
        let value = leading.borrow_and_update().then_some("true");
        let patch = Patch::Merge(json!({"metadata": {"labels": {LEADER: value}}}));
        api::persist("label this pod", || api::call(pods.patch_metadata(name, &params, &patch))).await;
        if leading.changed().await.is_err() {
            break;
        }
    }
    std::future::pending().await
}
