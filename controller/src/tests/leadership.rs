use std::sync::{Arc, Mutex};

use ballast_core::{fleet::Ledger, outcome::Outcome};
use ballast_lab::{ApiProxy, Fault, eventually};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, ServiceAccount};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, PostParams},
};
use serde_json::json;
use tonic::Code;

use super::{
    NAMESPACE,
    harness::{Agent, Site, hello},
    hub_with_crds,
};
use crate::{ledger::Store, mirror::Mirror};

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

#[tokio::test]
async fn a_ledger_that_is_put_back_from_a_backup_is_doubted_with_no_agent_to_say_so() {
    let lab = hub_with_crds().await;
    let client = lab.cluster("hub").client();
    let maps = Api::<ConfigMap>::namespaced(client.clone(), NAMESPACE);
    let write = async |epoch: u64| {
        let ledger = serde_json::from_value::<Ledger>(json!({"epoch": epoch})).unwrap();
        Store::open(&client, NAMESPACE).await.unwrap().0.write(&ledger).await.unwrap();
    };
    let is_doubted = async || json!(Store::open(&client, NAMESPACE).await.unwrap().1)["doubtful"] == true;
    write(1).await;
    write(2).await;
    let mut backup = maps.get("ballast-ledger").await.unwrap();
    backup.metadata = kube::core::ObjectMeta { name: backup.metadata.name, ..Default::default() };
    write(3).await;
    assert!(!is_doubted().await);

    let by = |manager: &str| PostParams { field_manager: Some(manager.into()), ..PostParams::default() };
    maps.replace("ballast-ledger", &by("kubectl-replace"), &backup).await.unwrap();
    assert!(is_doubted().await);
    write(4).await;
    assert!(!is_doubted().await);

    // Some tools restore the field managers as well.
    maps.delete("ballast-ledger", &DeleteParams::default()).await.unwrap();
    maps.create(&by(crate::api::NAME), &backup).await.unwrap();
    assert!(is_doubted().await);
}

#[tokio::test]
async fn a_standbys_copies_are_read_again_only_if_they_lag() {
    let (site, _leader) = Site::start().await;
    for name in ["db", "old"] {
        site.apply(name, "v1", &json!({})).await;
        site.status(name, "NoClusters").await;
    }
    let whole_lists = Arc::new(Mutex::new(Vec::new()));
    let (seen, client) = (whole_lists.clone(), site.client.clone());
    let spy = tower::service_fn(move |request: http::Request<_>| {
        let whole = request.extensions().get() == Some(&"list");
        seen.lock().unwrap().extend(whole.then(|| request.uri().path().to_owned()));
        let client = client.clone();
        async move { client.send(request).await }
    });
    let read_whole = |plural| whole_lists.lock().unwrap().iter().filter(|path| path.ends_with(plural)).count();
    let mut mirror = Mirror::new(&kube::Client::new(spy, NAMESPACE));
    while mirror.revisions.objects.len() < 2 {
        mirror.verify().await;
    }
    let before = read_whole("controllerrevisions");
    mirror.verify().await;
    assert_eq!(read_whole("controllerrevisions"), before);

    // Nothing has kept the mirror up, as if its watches had stalled.
    site.apply("db", "v2", &json!({})).await;
    site.workloads().delete("old", &DeleteParams::default()).await.unwrap();
    let gone = || async { Ok(site.workloads().get_opt("old").await?.is_none().then_some(())) };
    eventually("the workload to go", gone).await.unwrap();
    mirror.verify().await;
    let workloads = mirror.workloads.objects.values().map(|it| (it.name_any(), it.metadata.generation));
    assert_eq!(Vec::from_iter(workloads), [("db".into(), Some(2))]);
}

#[tokio::test]
async fn only_the_pod_of_the_replica_that_leads_has_the_label() {
    let (site, leader) = Site::start().await;
    let account = serde_json::from_value(json!({"metadata": {"name": "default"}})).unwrap();
    let accounts = Api::<ServiceAccount>::namespaced(site.client.clone(), NAMESPACE);
    accounts.create(&PostParams::default(), &account).await.unwrap();
    let pods = Api::<Pod>::namespaced(site.client.clone(), NAMESPACE);
    let pod = json!({
        "metadata": {"name": "standby", "labels": {"ballast.dev/leader": "true"}},
        "spec": {"containers": [{"name": "controller", "image": "controller"}]},
    });
    pods.create(&PostParams::default(), &serde_json::from_value(pod).unwrap()).await.unwrap();
    let labelled = async |wanted: bool| {
        let has = || async { Ok((pods.get("standby").await?.labels().is_empty() != wanted).then_some(())) };
        eventually("the label", has).await.unwrap();
    };
    let _standby = site.replica_with(&["--pod-name", "standby"]).await;
    labelled(false).await;
    leader.stop().await;
    labelled(true).await;
}

#[tokio::test]
async fn a_standby_whose_watch_on_the_lease_is_silent_still_takes_over() {
    let (site, leader) = Site::start().await;
    let proxy = ApiProxy::start(site.lab.cluster("hub")).await.unwrap();
    let (watching, mut watched) = tokio::sync::mpsc::unbounded_channel();
    proxy.set_rule(move |request| match request.is_watch() && request.path.contains("/leases") {
        true => watching.send(()).map_or(Fault::Pass, |()| Fault::Hang),
        false => Fault::Pass,
    });
    let standby = site.replica_through(proxy.kubeconfig(), &[]).await;
    watched.recv().await;
    leader.stop().await;
    standby.leads().await;
}
