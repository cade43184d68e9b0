//! A supplied CA that is renewed in place, with a new key and no warning, as cert-manager does it.
//!
//! Agents that have not connected since know only the earlier CA. So the controller keeps a copy of each CA before it
//! signs with it, and serves those agents with the copy until it expires.

use anyhow::Result;
use ballast_core::id::Digest;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, PostParams},
    core::{ObjectMeta, Status},
};

use super::signer::{Signer, certificates, text};
use crate::api;

const COPY_LABEL: &str = "ballast.dev/copy-of-ca";

pub fn copies() -> ListParams {
    ListParams::default().labels(COPY_LABEL)
}

/// Sees that there is a copy of the `current` CA, gives those that it has renewed, and deletes all other copies.
pub async fn predecessors(secrets: &Api<Secret>, supplied: &Secret, current: &Signer) -> Result<Vec<Signer>> {
    let own = copy_of(supplied, current);
    let stored = api::call(secrets.list(&copies())).await?.items;
    if !stored.iter().any(|copy| copy.metadata.name == own.metadata.name) {
        api::call_unless(Status::is_already_exists, secrets.create(&PostParams::default(), &own)).await?;
    }
    // Whoever lists a CA in ca.crt is replacing it by hand, and means to end its trust by taking it out.
    let listed: Vec<String> = certificates(&text(supplied, "ca.crt")).collect();
    let is_predecessor =
        |ca: &Signer| ca.subject == current.subject && Timestamp::now() < ca.expires && !listed.contains(&ca.pem);
    let mut predecessors = Vec::new();
    for copy in stored.iter().filter(|copy| copy.metadata.name != own.metadata.name) {
        match Signer::read(copy).ok().filter(is_predecessor) {
            Some(ca) => predecessors.push(ca),
            None => {
                let (name, params) = (copy.name_any(), DeleteParams::default());
                api::call_unless(Status::is_not_found, secrets.delete(&name, &params)).await?;
            }
        }
    }
    Ok(predecessors)
}

fn copy_of(supplied: &Secret, ca: &Signer) -> Secret {
    let mut data = supplied.data.clone().unwrap_or_default();
    data.retain(|key, _| key == "tls.crt" || key == "tls.key");
    let name = format!("ballast-ca-{:.16}", Digest::of(&ca.pem).to_string());
    let labels = [(COPY_LABEL.into(), "true".into())].into();
    Secret {
        metadata: ObjectMeta { name: Some(name), labels: Some(labels), ..ObjectMeta::default() },
        type_: Some("kubernetes.io/tls".into()),
        immutable: Some(true),
        data: Some(data),
        ..Secret::default()
    }
}
