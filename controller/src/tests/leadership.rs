use ballast_core::{fleet::Ledger, outcome::Outcome};
use ballast_lab::eventually;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::DeleteParams};
use serde_json::json;
use tonic::Code;

use super::{
    NAMESPACE,
    harness::{Agent, Site, hello},
    hub_with_crds,
};
use crate::ledger::Store;

#[tokio::test]
async fn a_standby_takes_over_and_honours_the_permit_of_a_cluster_that_is_not_back() {
    let (site, leader) = Site::start().await;
    let (a, b) = (site.member(&leader, "a").await, site.member(&leader, "b").await);
    let (mut first, mut second) = (a.connect(&leader, &[]).await, b.connect(&leader, &[]).await);
    site.apply("db", "v1", &json!({})).await;
    first.ask(1).await;
    let asking = second.ask(1).await;
    let (assignment, holding) = first.begin().await;

    let standby = site.replica().await;
    let client = eventually("the standby to listen", || async { Ok(a.dial(&standby).await.ok()) }).await.unwrap();
    assert_eq!(Agent::open(client, hello("one")).await.unwrap_err().code(), Code::Unavailable);
    leader.stop().await;
    standby.leads().await;

    let mut second = b.connect(&standby, &[asking]).await;
    assert!(site.status("db", "Unreachable").await.attention[1].message.contains("held by a"));
    let returned = a.connect(&standby, std::slice::from_ref(&holding)).await;
    let done = ballast_core::link::Report { outcome: Outcome::Done, hold: None, ..holding };
    returned.send(ballast_proto::wire::from_agent::Message::Reports(ballast_proto::wire::Reports {
        reports: vec![(&done).into()],
    }));
    assert!(second.begin().await.0.grant.unwrap().permit > assignment.grant.unwrap().permit);
}

#[tokio::test]
async fn a_leader_rewrites_a_lost_ledger_but_never_a_later_leaders() {
    let lab = hub_with_crds().await;
    let client = lab.cluster("hub").client();
    let ledger = |epoch: u64| serde_json::from_value::<Ledger>(json!({"epoch": epoch})).unwrap();
    let (mut old, _) = Store::open(&client, NAMESPACE).await.unwrap();
    old.write(&ledger(1)).await.unwrap();
    let maps = Api::<ConfigMap>::namespaced(client.clone(), NAMESPACE);
    maps.delete("ballast-ledger", &DeleteParams::default()).await.unwrap();
    old.write(&ledger(1)).await.unwrap();

    let (mut new, found) = Store::open(&client, NAMESPACE).await.unwrap();
    assert_eq!(found, Some(ledger(1)));
    new.write(&ledger(2)).await.unwrap();
    assert!(old.write(&ledger(3)).await.is_err());
    assert_eq!(Store::open(&client, NAMESPACE).await.unwrap().1, Some(ledger(2)));
}
