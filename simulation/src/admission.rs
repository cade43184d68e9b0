//! What the API server fills in, and what it refuses.

use ballast_core::{member::json::Object, quantity::Quantity};
use serde_json::{Value, json};

use crate::{Kind, Refusal, image_of};

const SIZE: &str = "/spec/resources/requests/storage";
const FIXED_IN_A_SET: [&str; 4] = ["selector", "serviceName", "podManagementPolicy", "volumeClaimTemplates"];

pub fn fill_defaults(kind: Kind, object: &mut Value, is_new: bool) {
    match kind {
        Kind::StatefulSet => {
            fill(object, "/spec/replicas", 1);
            fill(object, "/spec/podManagementPolicy", "OrderedReady");
            fill(object, "/spec/persistentVolumeClaimRetentionPolicy/whenScaled", "Retain");
            fill(object, "/spec/persistentVolumeClaimRetentionPolicy/whenDeleted", "Retain");
            fill(object, "/spec/updateStrategy/type", "RollingUpdate");
            if object.text("/spec/updateStrategy/type") == Some("RollingUpdate") {
                fill(object, "/spec/updateStrategy/rollingUpdate/partition", 0);
            }
        }
        Kind::PersistentVolumeClaim if is_new => {
            object.put("/metadata/finalizers", json!(["kubernetes.io/pvc-protection"]));
            object.put("/status/phase", "Pending");
        }
        Kind::Secret => fill(object, "/type", "Opaque"),
        _ => {}
    }
}

fn fill(object: &mut Value, pointer: &str, default: impl Into<Value>) {
    if object.at(pointer).is_null() {
        object.put(pointer, default);
    }
}

pub fn validate(kind: Kind, live: Option<&Value>, object: &Value, banned_image: Option<&str>) -> Result<(), Refusal> {
    let changes = |pointer: &str| live.is_some_and(|live| live.at(pointer) != object.at(pointer));
    let size = |claim: &Value| Quantity::from_json(claim.at(SIZE));
    let strategy = object.at("/spec/updateStrategy");
    match kind {
        Kind::StatefulSet if image_of(object.at("/spec/template")).is_empty() => {
            Err(Refusal::invalid("spec.template.spec.containers[0].image", "Required value"))
        }
        Kind::StatefulSet if strategy["type"] == "OnDelete" && !strategy["rollingUpdate"].is_null() => {
            Err(Refusal::invalid("spec.updateStrategy.rollingUpdate", "only allowed for RollingUpdate"))
        }
        Kind::StatefulSet if FIXED_IN_A_SET.iter().any(|field| changes(&format!("/spec/{field}"))) => {
            let refusal = Refusal::invalid("spec", "updates to most fields of the spec are forbidden");
            Err(Refusal { cause: Some(("FieldValueForbidden", "spec")), ..refusal })
        }
        Kind::Job if changes("/spec/template") => Err(Refusal::invalid("spec.template", "field is immutable")),
        Kind::PersistentVolumeClaim if live.is_some_and(|live| size(object) < size(live)) => {
            Err(Refusal::invalid("spec.resources.requests.storage", "field can not be less than previous value"))
        }
        Kind::Pod if live.is_none() && Some(image_of(object)) == banned_image => {
            Err(Refusal::new(403, "Forbidden", "admission webhook \"images\" denied the request"))
        }
        _ => Ok(()),
    }
}
