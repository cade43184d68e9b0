use std::time::Duration;

use ballast_lab::eventually;
use ballast_proto::{
    JoinToken, KeyRequest, PROTOCOL, Trust, dial,
    wire::{self, from_agent::Message as Up, link_client::LinkClient},
};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use serde_json::json;
use tonic::Code;

use super::{
    NAMESPACE,
    harness::{Agent, Credentials, Site, hello, redeem},
};
use crate::{authority, resources::FleetCluster};

#[tokio::test]
async fn a_token_works_for_one_key_and_each_refusal_says_why() {
    let (site, replica) = Site::start().await;
    let [key, other] = [(); 2].map(|()| KeyRequest::generate().unwrap());
    let refusal = async |token: &JoinToken, key| redeem(&replica, token, key).await.unwrap_err().message().to_owned();
    assert!(refusal(&site.invite("a", Duration::ZERO).await, &key).await.contains("expired"));

    let token = site.invite("a", Duration::from_mins(1)).await;
    let wrong = JoinToken { secret: "mistyped".into(), ..token.clone() };
    assert!(refusal(&wrong, &key).await.contains("wrong"));
    redeem(&replica, &token, &key).await.unwrap();
    redeem(&replica, &token, &key).await.unwrap();
    assert!(refusal(&token, &other).await.contains("spent"));
    let refusals = futures::future::join_all((0..100).map(|_| refusal(&wrong, &key))).await;
    assert!(refusals.iter().any(|it| it.contains("too many")));
}

#[tokio::test]
async fn only_one_sound_agent_of_a_cluster_that_exists_has_a_stream() {
    let (site, replica) = Site::start().await;
    let member = site.member(&replica, "a").await;
    let refusal = async |member: &Credentials, hello| {
        Agent::open(member.dial(&replica).await.unwrap(), hello).await.unwrap_err().code()
    };
    let anonymous = dial(&replica.address, Trust::Bundle(&member.identity.ca_bundle), None).await.unwrap();
    assert_eq!(
        Agent::open(LinkClient::limited(anonymous), hello("one")).await.unwrap_err().code(),
        Code::Unauthenticated
    );
    let newer = wire::Hello { protocol: PROTOCOL + 1, ..hello("one") };
    let mismatch = Agent::open(member.dial(&replica).await.unwrap(), newer).await.unwrap_err();
    assert!(mismatch.message().contains(&format!("speaks protocol {} and the controller {PROTOCOL}", PROTOCOL + 1)));
    assert_eq!(refusal(&member, wire::Hello { epoch: u64::MAX, ..hello("one") }).await, Code::FailedPrecondition);

    let mut agent = member.connect(&replica, &[]).await;
    assert_eq!(refusal(&member, hello("two")).await, Code::AlreadyExists);
    agent.send(Up::Reports(wire::Reports { reports: vec![wire::Report::default()] }));
    assert_eq!(agent.until(|_| true).await.unwrap_err().code(), Code::InvalidArgument);

    let mut agent = member.connect(&replica, &[]).await;
    Api::<FleetCluster>::all(site.client.clone()).delete("a", &DeleteParams::default()).await.unwrap();
    assert_eq!(agent.until(|_| true).await.unwrap_err().code(), Code::PermissionDenied);
    site.member(&replica, "a").await;
    assert_eq!(refusal(&member, hello("one")).await, Code::PermissionDenied);
}

#[tokio::test]
async fn a_cluster_that_is_restored_with_its_status_keeps_its_agent() {
    let (site, replica) = Site::start().await;
    let (member, clusters) = (site.member(&replica, "a").await, Api::<FleetCluster>::all(site.client.clone()));
    let mut backup = clusters.get("a").await.unwrap();
    let mut agent = member.connect(&replica, &[]).await;
    clusters.delete("a", &DeleteParams::default()).await.unwrap();
    agent.until(|_| true).await.unwrap_err();

    backup.metadata.resource_version = None;
    clusters.create(&PostParams::default(), &backup).await.unwrap();
    let open = async || Agent::open(member.dial(&replica).await?, hello("one")).await;
    assert_eq!(open().await.unwrap_err().code(), Code::PermissionDenied);
    clusters.patch_status("a", &PatchParams::default(), &Patch::Merge(json!({"status": backup.status}))).await.unwrap();
    eventually("the agent to be welcome", || async { Ok(open().await.ok()) }).await.unwrap();
}

#[tokio::test]
async fn the_ca_is_replaced_without_a_restart_or_a_new_token() {
    let (site, replica) = Site::start().await;
    let first = site.member(&replica, "a").await;
    let secrets = Api::<Secret>::namespaced(site.client.clone(), NAMESPACE);
    let [old, new] =
        [secrets.get("ballast-ca").await.unwrap(), authority::generate("new").unwrap()].map(|it| it.data.unwrap());
    let edits = [
        json!({"ca.crt": new["tls.crt"]}),
        json!({"tls.crt": new["tls.crt"], "tls.key": new["tls.key"], "ca.crt": old["tls.crt"]}),
        json!({"ca.crt": null}),
    ];
    let mut member = first.clone();
    for data in edits {
        let mut agent = member.connect(&replica, &[]).await;
        secrets.patch("ballast-ca", &PatchParams::default(), &Patch::Merge(json!({"data": data}))).await.unwrap();
        assert!(agent.until(|_| true).await.unwrap_err().message().contains("CA has changed"));
        let KeyRequest { key, csr } = KeyRequest::generate().unwrap();
        let identity =
            member.dial(&replica).await.unwrap().renew(wire::RenewRequest { csr }).await.unwrap().into_inner();
        assert_ne!(identity.ca_bundle, member.identity.ca_bundle);
        member = Credentials { key, identity };
    }
    let published = || async {
        Ok((crate::join::hub_info(&site.client, NAMESPACE).await?.ca_bundle == member.identity.ca_bundle).then_some(()))
    };
    eventually("the new CA to be published", published).await.unwrap();

    let mut outdated = first;
    outdated.identity.ca_bundle = member.identity.ca_bundle;
    assert!(async { Agent::open(outdated.dial(&replica).await?, hello("one")).await }.await.is_err());
}
