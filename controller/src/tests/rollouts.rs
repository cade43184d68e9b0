use std::time::{Duration, SystemTime};

use ballast_core::{
    fleet::Origin,
    link::Goal,
    outcome::Outcome,
    spec::{Action, ActionResult, ActionSpec},
};
use ballast_lab::{ApiProxy, Fault, eventually};
use ballast_resources::{FleetAction, revisions::history};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use serde_json::json;

use super::{NAMESPACE, harness::Site};

#[tokio::test]
async fn a_rollout_takes_at_most_ten_writes_a_restart_only_the_epoch_and_a_stale_status_is_put_right() {
    let (site, replica) = Site::start().await;
    let (mut members, mut agents, mut reports) = (Vec::new(), Vec::new(), Vec::new());
    for cluster in ["a", "b", "c"] {
        let member = site.member(&replica, cluster).await;
        agents.push(member.connect(&replica, &[]).await);
        members.push(member);
    }
    site.apply("broken", "v1", &json!({"rollout": {"order": ["other"]}})).await;
    assert!(site.status("broken", "InvalidSpec").await.holds("Stalled", 1));

    for revision in 1..=2 {
        let since = SystemTime::now();
        site.apply("db", &format!("v{revision}"), &json!({})).await;
        for agent in &mut agents {
            agent.ask(revision).await;
        }
        reports.clear();
        for agent in &mut agents {
            let (assignment, _) = agent.begin().await;
            // Long enough for each cluster's progress to be written.
            tokio::time::sleep(Duration::from_millis(if revision == 2 { 1500 } else { 0 })).await;
            reports.push(agent.report(&assignment, Outcome::Done, None));
        }
        assert_eq!(site.status("db", "Ready").await.completed_revision, Some(revision));
        tokio::time::sleep(Duration::from_millis(1500)).await;
        assert!(site.writes_since(since).len() <= 10, "{:?}", site.writes_since(since));
    }

    let since = SystemTime::now();
    replica.stop().await;
    let replica = site.replica().await;
    for ((member, agent), report) in members.iter().zip(&mut agents).zip(reports) {
        let epoch = agent.welcome.epoch;
        *agent = member.connect(&replica, &[report]).await;
        assert!(agent.welcome.epoch > epoch);
        tokio::time::sleep(Duration::from_millis(1200)).await;
    }
    assert_eq!(site.writes_since(since), ["configmaps"]);

    // As a deposed leader's last write would, if it were slow on its way.
    let stale = Patch::Merge(json!({"status": {"conditions": [{"type": "Ready", "reason": "Unreachable"}]}}));
    site.workloads().patch_status("db", &PatchParams::default(), &stale).await.unwrap();
    site.status("db", "Ready").await;
}

#[tokio::test]
async fn a_secrets_edit_is_rolled_out_and_back_and_then_the_workload_is_let_go() {
    let (site, replica) = Site::start().await;
    let mut agent = site.member(&replica, "a").await.connect(&replica, &[]).await;
    site.apply("db", "v1", &json!({"secrets": [{"name": "login", "overwrite": true}]})).await;
    assert_eq!(site.status("db", "DependencyMissing").await.revision, 0);

    let secrets = Api::<Secret>::namespaced(site.client.clone(), NAMESPACE);
    for (revision, value) in [(1, "Zmlyc3Q="), (2, "c2Vjb25k")] {
        let metadata = json!({"name": "login", "labels": {"ballast.dev/distribute": "true"}});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"password": value}});
        secrets.patch("login", &PatchParams::apply("test"), &Patch::Apply(secret)).await.unwrap();
        agent.ask(revision).await;
        agent.roll().await;
        assert_eq!(agent.held.as_ref().unwrap().secrets[0].data["password"].0, value);
    }

    let actions = Api::<FleetAction>::namespaced(site.client.clone(), NAMESPACE);
    let rollback = ActionSpec { requested_by: "ann".into(), ..ActionSpec::new("db", Action::Rollback) };
    actions.create(&PostParams::default(), &FleetAction::new("back", &rollback)).await.unwrap();
    let verdict = eventually("a verdict", || async { Ok(actions.get("back").await?.status) }).await.unwrap();
    assert_eq!((verdict.result, verdict.revision, verdict.by.as_str()), (ActionResult::Applied, Some(3), "ann"));
    agent.ask(3).await;
    agent.roll().await;
    assert_eq!(agent.held.as_ref().unwrap().secrets[0].data["password"].0, "Zmlyc3Q=");
    let stored = history(&site.client, &site.workloads().get("db").await.unwrap()).await.unwrap();
    assert!(matches!(
        stored.iter().map(|it| it.snapshot.origin).collect::<Vec<_>>()[..],
        [Origin::Spec, Origin::Secret, Origin::Rollback(_)]
    ));

    site.workloads().delete("db", &DeleteParams::default()).await.unwrap();
    let leave = agent.until(|it| it.goal == Goal::Orphan).await.unwrap();
    assert!(site.workloads().get_opt("db").await.unwrap().is_some());
    agent.report(&leave, Outcome::Done, None);
    eventually("the workload to go", || async { Ok(site.workloads().get_opt("db").await?.is_none().then_some(())) })
        .await
        .unwrap();
}

#[tokio::test]
async fn a_revision_that_was_stored_without_a_reply_is_read_back() {
    let (site, first) = Site::start().await;
    first.stop().await;
    let proxy = ApiProxy::start(site.lab.cluster("hub")).await.unwrap();
    proxy.set_rule(|it| match it.is_real_write() && it.path.ends_with("/controllerrevisions") {
        true => Fault::LoseReply,
        false => Fault::Pass,
    });
    let replica = site.replica_through(proxy.kubeconfig(), &[]).await;
    replica.leads().await;
    site.apply("db", "v1", &json!({})).await;
    let revised = || async { Ok(site.workloads().get("db").await?.status.filter(|status| status.revision == 1)) };
    eventually("the revision", revised).await.unwrap();
}
