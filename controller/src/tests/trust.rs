use std::time::Duration;

use ballast_lab::eventually;
use ballast_proto::{
    JoinToken, KeyRequest, PROTOCOL, Trust, dial,
    wire::{self, from_agent::Message as Up, link_client::LinkClient},
};
use ballast_resources::FleetCluster;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
};
use serde_json::json;
use tonic::Code;

use super::{
    NAMESPACE,
    harness::{Agent, Credentials, Site, hello, redeem},
    hub_with_crds,
};
use crate::authority;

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
        Ok((ballast_resources::join::hub_info(&site.client, NAMESPACE).await?.ca_bundle == member.identity.ca_bundle)
            .then_some(()))
    };
    eventually("the new CA to be published", published).await.unwrap();

    let mut outdated = first;
    outdated.identity.ca_bundle = member.identity.ca_bundle;
    assert!(async { Agent::open(outdated.dial(&replica).await?, hello("one")).await }.await.is_err());
}

/// CAs of one name with their keys, in the forms that cert-manager writes. They were made by openssl, for tests alone.
const RENEWALS: [&str; 3] = [
    include_str!("renewals/pkcs1.pem"),
    include_str!("renewals/sec1-p256.pem"),
    include_str!("renewals/sec1-p384.pem"),
];

#[tokio::test]
async fn a_supplied_ca_that_is_renewed_with_a_new_key_cuts_no_agent_off() {
    let lab = hub_with_crds().await;
    let site = Site { client: lab.cluster("hub").client(), lab };
    let secrets = Api::<Secret>::namespaced(site.client.clone(), NAMESPACE);
    let supply = async |ca: &str, trusted: &str| {
        let data = json!({"tls.crt": ca, "tls.key": ca, "ca.crt": trusted});
        let secret = Patch::Apply(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "fleet-ca"}, "stringData": data}),
        );
        secrets.patch("fleet-ca", &PatchParams::apply("cert-manager"), &secret).await.unwrap();
    };
    let published = async |ca: &str| {
        let signer = &ca[..ca.find("-----END").unwrap()];
        let look = || async {
            Ok(ballast_resources::join::hub_info(&site.client, NAMESPACE)
                .await
                .ok()
                .filter(|it| it.ca_bundle.starts_with(signer)))
        };
        eventually("the CA to be published", look).await.unwrap();
    };
    let start = async || site.replica_with(&["--ca-secret", "fleet-ca"]).await;
    let [first, second, third] = RENEWALS;
    supply(first, first).await;
    let replica = start().await;
    published(first).await;
    let (oldest, token) = (site.member(&replica, "a").await, site.invite("late", Duration::from_mins(1)).await);

    supply(second, second).await;
    published(second).await;
    let older = site.member(&replica, "b").await;
    // No controller sees this renewal happen, and no agent has heard of either.
    replica.stop().await;
    supply(third, third).await;
    let replica = start().await;
    published(third).await;
    for member in [&oldest, &older] {
        assert!(third.starts_with(&member.connect(&replica, &[]).await.welcome.ca_bundle));
    }
    redeem(&replica, &token, &KeyRequest::generate().unwrap()).await.unwrap();

    let is_cut_off = async |member: &Credentials| {
        let mut member = member.clone();
        member.identity.ca_bundle = ballast_resources::join::hub_info(&site.client, NAMESPACE).await.unwrap().ca_bundle;
        let open = async || Agent::open(member.dial(&replica).await?, hello("one")).await;
        let refused = || async { Ok(open().await.err().filter(|it| it.code() == Code::Unauthenticated)) };
        eventually("the certificate to be refused", refused).await.unwrap();
    };
    // A CA that has been listed in ca.crt is trusted only while it is.
    supply(third, first).await;
    let copies = ListParams::default().labels("ballast.dev/copy-of-ca");
    eventually("its copy to go", || async { Ok((secrets.list(&copies).await?.items.len() == 2).then_some(())) })
        .await
        .unwrap();
    supply(third, third).await;
    is_cut_off(&oldest).await;
    older.connect(&replica, &[]).await;
    secrets.delete_collection(&DeleteParams::default(), &copies).await.unwrap();
    is_cut_off(&older).await;
}
