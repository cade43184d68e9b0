//! The life of one volume claim: it is bound, and grows as its class allows.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::PersistentVolumeClaim as Claim;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch::Receiver;

use super::needs::{self, Inventory, Kind};
use super::{now, persist};

pub(super) const CLASSES: [&str; 6] = ["standard", "fixed", "offline", "stuck", "failing", "capped"];
const RESIZING_TAKES: Duration = Duration::from_millis(100);
const RESIZING: &str = "Resizing";
const AWAITS_POD: &str = "FileSystemResizePending";
const RESIZE_FAILED: &str = "ControllerResizeError";

pub(super) async fn tend(client: Client, mut latest: Receiver<Arc<Claim>>, mut inventory: Receiver<Inventory>) {
    let api = Api::namespaced(client, &latest.borrow().namespace().unwrap_or_default());
    let class = class(&latest.borrow()).to_owned();
    if inventory.wait_for(|it| needs::has(it, Kind::StorageClass, "", &class)).await.is_err() {
        return;
    }
    loop {
        let claim = latest.borrow_and_update().clone();
        advance(&api, &claim).await;
        if latest.changed().await.is_err() {
            return;
        }
    }
}

/// Makes at most one write, whose echo on the watch brings the next.
async fn advance(api: &Api<Claim>, claim: &Claim) {
    let Some(spec) = &claim.spec else { return };
    if spec.volume_name.is_none() {
        let volume = format!("pvc-{}", claim.uid().unwrap_or_default());
        let patch = Patch::Merge(json!({"metadata": {"uid": claim.uid()}, "spec": {"volumeName": volume}}));
        let (name, params) = (claim.name_any(), PatchParams::default());
        return persist(|| api.patch(&name, &params, &patch)).await;
    }
    let status = match class(claim) {
        _ if capacity(claim).is_none() => {
            json!({"phase": "Bound", "accessModes": spec.access_modes, "capacity": {"storage": requested(claim)}})
        }
        // A claim cannot ask for less than it has, so any difference is growth.
        _ if capacity(claim) == requested(claim) => return,
        "capped" if requested(claim).is_some_and(is_over_the_cap) && !has_condition(claim, RESIZE_FAILED) => {
            resizing(claim, RESIZE_FAILED, "ControllerResizeInfeasible", "the simulated pool has no room")
        }
        // As a real resizer does, it takes a moment to notice that a refused request was lowered.
        "capped" if !requested(claim).is_some_and(is_over_the_cap) => {
            tokio::time::sleep(RESIZING_TAKES * 5).await;
            grown(claim)
        }
        _ if has_condition(claim, AWAITS_POD) || has_condition(claim, RESIZE_FAILED) => return,
        _ if !has_condition(claim, RESIZING) => resizing(claim, RESIZING, "ControllerResizeInProgress", ""),
        "stuck" => return,
        "offline" => resizing(claim, AWAITS_POD, "NodeResizePending", "the file system grows when a pod next starts"),
        "failing" => resizing(claim, RESIZE_FAILED, "ControllerResizeInfeasible", "the simulated pool has no room"),
        _ => {
            tokio::time::sleep(RESIZING_TAKES).await;
            grown(claim)
        }
    };
    let patch = status_patch(claim, status);
    let (name, params) = (claim.name_any(), PatchParams::default());
    persist(|| api.patch_status(&name, &params, &patch)).await;
}

/// Finishes a growth that waits for a pod to start.
pub(super) async fn mount(client: &Client, namespace: &str, name: &str) {
    let api = Api::<Claim>::namespaced(client.clone(), namespace);
    persist(|| async {
        loop {
            let claim = api.get(name).await?;
            if !has_condition(&claim, AWAITS_POD) {
                return Ok(());
            }
            match api.patch_status(name, &PatchParams::default(), &status_patch(&claim, grown(&claim))).await {
                Err(kube::Error::Api(status)) if status.is_conflict() => {}
                result => return result.map(drop),
            }
        }
    })
    .await;
}

pub(super) fn is_usable(claim: &Claim) -> bool {
    capacity(claim).is_some() && claim.metadata.deletion_timestamp.is_none()
}

fn status_patch(claim: &Claim, status: Value) -> Patch<Value> {
    Patch::Merge(json!({"metadata": {"resourceVersion": claim.resource_version()}, "status": status}))
}

/// Kubernetes 1.30 drops the two `allocated` fields, and keeps the condition.
fn resizing(claim: &Claim, condition: &str, progress: &str, message: &str) -> Value {
    json!({
        "conditions": [{"type": condition, "status": "True", "message": message, "lastTransitionTime": now()}],
        "allocatedResources": {"storage": requested(claim)},
        "allocatedResourceStatuses": {"storage": progress},
    })
}

fn grown(claim: &Claim) -> Value {
    let size = json!({"storage": requested(claim)});
    json!({"capacity": size, "allocatedResources": size, "conditions": null, "allocatedResourceStatuses": null})
}

fn is_over_the_cap(size: &Quantity) -> bool {
    size.0.trim_end_matches("Gi").parse().is_ok_and(|gibibytes: u32| gibibytes > 10)
}

fn class(claim: &Claim) -> &str {
    claim.spec.as_ref().and_then(|spec| spec.storage_class_name.as_deref()).unwrap_or(CLASSES[0])
}

fn requested(claim: &Claim) -> Option<&Quantity> {
    claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")
}

fn capacity(claim: &Claim) -> Option<&Quantity> {
    claim.status.as_ref()?.capacity.as_ref()?.get("storage")
}

fn has_condition(claim: &Claim, name: &str) -> bool {
    claim.status.iter().flat_map(|status| status.conditions.iter().flatten()).any(|condition| condition.type_ == name)
}
