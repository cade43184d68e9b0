//! Objects as format 1 stored them. Every later release must go on from them.

use ballast_core::{fleet::Ledger, id::Revision, member::ownership::fill};
use ballast_lab::eventually;
use ballast_resources::{join, revisions};
use flate2::read::GzDecoder;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, api::PostParams};
use serde_json::{Value, from_str, from_value, json};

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

/// Later releases may add fields.
#[track_caller]
fn assert_nothing_lost(mut stored: Value, written_again: &Value) {
    fill(&mut stored, written_again);
    assert_eq!(stored, *written_again);
}

#[test]
fn what_an_earlier_release_stored_in_mid_rollout_opens_whole() {
    let fixture: Vec<(String, Value)> = from_str(include_str!("../../../tests/e2e/upgrade/d814048.json")).unwrap();
    let named = |name: &str| fixture.iter().find(|(_, it)| it["metadata"]["name"] == name).unwrap().1.clone();
    for revision in ["ballast.db.dfc84c.1", "ballast.db.dfc84c.2"].map(named) {
        let snapshot = revisions::decode(&from_value(revision.clone()).unwrap()).unwrap();
        assert_eq!(snapshot.content.digest(), snapshot.answers.content);
        assert_nothing_lost(revision["data"]["snapshot"].clone(), &json!(snapshot));
    }

    let map: ConfigMap = from_value(named("ballast-ledger")).unwrap();
    let ledger: Ledger = ledger::decode(&map).unwrap();
    let mut stored: Value =
        serde_json::from_reader(GzDecoder::new(&map.binary_data.unwrap()["ledger.json.gz"].0[..])).unwrap();
    // An approval now names its claims, so one of any volume at all is not carried over.
    stored["records"][0][1]["progress"].as_object_mut().unwrap().remove("volumesApproved");
    assert_nothing_lost(stored, &json!(ledger));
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
