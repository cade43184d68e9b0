//! Objects as format 1 stored them. Every later release must go on from them.

use ballast_core::{fleet::Ledger, id::Revision};
use ballast_lab::eventually;
use ballast_resources::{join, revisions};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, api::PostParams};
use serde_json::{from_str, json};

use super::{NAMESPACE, harness::Site, hub_with_crds};
use crate::ledger;

#[test]
fn a_stored_ledger_of_format_1_opens() {
    let ledger: Ledger = ledger::decode(&from_str(include_str!("formats/ledger-1.json")).unwrap()).unwrap();
    assert_eq!(json!(ledger)["records"][0][1]["permits"]["a"]["id"], json!({"epoch": ledger.epoch, "serial": 1}));
}

#[test]
fn a_stored_revision_of_format_1_opens() {
    let snapshot = revisions::decode(&from_str(include_str!("formats/revision-1.json")).unwrap()).unwrap();
    assert_eq!((snapshot.number, snapshot.content.digest()), (Revision(1), snapshot.answers.content));
}

/// The fixture was made by openssl, for this test alone.
#[tokio::test]
async fn a_supplied_ca_signs_for_the_hub_and_its_agents_and_no_other_is_made() {
    let lab = hub_with_crds().await;
    let site = Site { client: lab.cluster("hub").client(), lab };
    let secrets = Api::<Secret>::namespaced(site.client.clone(), NAMESPACE);
    let replica = site.replica_with(&["--ca-secret", "company-ca"]).await;
    let ca: Secret = from_str(include_str!("formats/ca-1.json")).unwrap();
    secrets.create(&PostParams::default(), &ca).await.unwrap();

    let published = || async { Ok(join::hub_info(&site.client, NAMESPACE).await.ok()) };
    let info = eventually("the CA to be published", published).await.unwrap();
    assert_eq!(info.ca_bundle, ca.string_data.unwrap()["tls.crt"]);
    let agent = site.member(&replica, "a").await.connect(&replica, &[]).await;
    assert_eq!(agent.welcome.ca_bundle, info.ca_bundle);
    assert!(secrets.get_opt("ballast-ca").await.unwrap().is_none());
}
