//! Secrets on the hub: which are for distribution, how the fleet sees one, and how its immutable copy is stored.

use ballast_core::{
    bundle::{SecretMetadata, SecretValue},
    fleet::HubSecret,
    member::labels,
    spec::DISTRIBUTE_LABEL,
};
use ballast_resources::uid_of;
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::ListParams, core::ObjectMeta};
use serde_json::json;

/// The value of the distribute label on Ballast's own copies, so that one watch sees both.
const COPY: &str = "copy";
/// A copy is always Opaque, so that no other controller takes an interest in it.
const TYPE_ANNOTATION: &str = "ballast.dev/type";

pub fn distributed_secrets() -> ListParams {
    ListParams::default().labels(&format!("{DISTRIBUTE_LABEL} in (true,{COPY})"))
}

pub fn hub_secret(secret: &Secret) -> HubSecret {
    let is_copy = secret.labels().get(DISTRIBUTE_LABEL).is_some_and(|value| value == COPY);
    let r#type = if is_copy { secret.annotations().get(TYPE_ANNOTATION) } else { secret.type_.as_ref() };
    let values = secret.data.iter().flatten();
    HubSecret {
        version: match is_copy {
            true => secret.name_any(),
            false => format!("{}/{}", uid_of(&secret.metadata), secret.resource_version().unwrap_or_default()),
        },
        is_copy,
        restarts: !is_copy && secret.annotations().get(labels::RESTART).is_none_or(|value| value != "false"),
        r#type: r#type.cloned().unwrap_or("Opaque".into()),
        metadata: SecretMetadata::for_members(secret.labels(), secret.annotations()),
        data: values
            .map(|(key, value)| (key.clone(), SecretValue(json!(value).as_str().unwrap_or_default().into())))
            .collect(),
    }
}

pub fn stored_copy(metadata: ObjectMeta, copy: &HubSecret) -> serde_json::Result<Secret> {
    let data = Some(serde_json::from_value(json!(copy.data))?);
    let mut secret = Secret { metadata, immutable: Some(true), data, ..Secret::default() };
    secret.labels_mut().insert(DISTRIBUTE_LABEL.into(), COPY.into());
    secret.annotations_mut().insert(TYPE_ANNOTATION.into(), copy.r#type.clone());
    Ok(secret)
}
