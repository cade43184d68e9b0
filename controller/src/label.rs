//! The label on the leader's pod, by which a Service sends agents to it.

use std::convert::Infallible;

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::json;

use crate::{Options, api};

const LEADER: &str = "ballast.dev/leader";

/// Runs beside a term or a wait for one, and holds neither up: a webhook on pods may be slow, or down.
pub async fn show(client: &Client, options: &Options, leading: bool) -> Infallible {
    if let Some(name) = &options.pod_name {
        let (pods, params) = (Api::<Pod>::namespaced(client.clone(), &options.namespace), PatchParams::default());
        let patch = Patch::Merge(json!({"metadata": {"labels": {LEADER: leading.then_some("true")}}}));
        api::persist("label this pod", || api::call(pods.patch_metadata(name, &params, &patch))).await;
    }
    std::future::pending().await
}
