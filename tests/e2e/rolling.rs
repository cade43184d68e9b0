//! Changes that go well.

use ballast_lab::{Change, Fault, Webhook, simulator};
use rand::distr::SampleString;

use crate::harness::*;

#[tokio::test]
async fn an_update_takes_one_cluster_and_one_pod_at_a_time() {
    let case = Case::three("update").await;
    let db = Workload::db().with(disruption_budget("db", "maxUnavailable", 1));
    case.roll_out(&db).await;
    let namespace = case.member("a").get("Namespace", "update").await;
    assert_eq!(namespace.label("pod-security.kubernetes.io/enforce"), Some("baseline"));

    let witness = case.witness().await;
    case.roll_out(&db.image("2")).await;
    for member in MEMBERS {
        assert_eq!(case.tags(member).await, ["2"; 3], "Ready means observed");
    }
    let seen = witness.timeline().await;
    assert_eq!(seen.assert_safe().stops().len(), 9, "{seen}");
    let clusters: Vec<_> = seen.of(Change::PodStopped).iter().map(|stop| &stop.cluster).collect();
    assert!(clusters.chunks(3).all(|stops| stops.iter().all(|it| *it == stops[0])), "{seen}");
    let evictions = witness.writes().into_iter().filter(|write| write.subresource == "eviction");
    assert_eq!(evictions.count(), 9);
}

#[tokio::test]
async fn clusters_change_together_up_to_the_limit() {
    let case = Case::three("two-at-once").await;
    let db = Workload::db().replicas(1).spec("/rollout/maxConcurrentClusters", 2);
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.roll_out(&db.image("slow")).await;
    assert_eq!(witness.timeline().await.most_clusters_down(), 2);
}

#[tokio::test]
async fn scaling_down_takes_a_pod_at_a_time_and_keeps_the_claims() {
    let case = Case::one("scale").await;
    let db = Workload::db().sets("/spec/podManagementPolicy", "Parallel");
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.roll_out(&db.clone().replicas(5)).await;
    assert_eq!(case.tags("a").await, ["1"; 5]);
    case.roll_out(&db.replicas(2)).await;

    let seen = witness.timeline().await;
    seen.assert_stops(&["a/db-4", "a/db-3", "a/db-2"]);
    let leaving = seen.filter(|event| matches!(event.change, Change::PodStopped | Change::PodGone));
    assert!(leaving.events.chunks(2).all(|pair| pair[0].name == pair[1].name), "{seen}");
    assert_eq!(case.member("a").list("PersistentVolumeClaim").await.len(), 5);
}

#[tokio::test]
async fn a_manifest_that_the_server_rewrites_is_written_once() {
    let case = Case::one("rewritten").await;
    case.prepare_member("a").await;
    let webhook = Webhook::annotate(case.cluster("a"), "rewritten", "example.com/injected", "yes").await.unwrap();
    let db = Workload::db()
        .sets(&format!("{CONTAINER}/resources"), json!({"requests": {"cpu": "1000m"}}))
        .sets(SIZE, "1024Mi")
        .sets("/spec/volumeClaimTemplates/0/apiVersion", "v1")
        .sets("/spec/volumeClaimTemplates/0/kind", "PersistentVolumeClaim")
        // The server drops these: two say nothing, and the feature gate of the other is off.
        .sets("/spec/template/spec/securityContext/sysctls", json!([]))
        .sets("/spec/template/spec/volumes", json!([{"name": "trust", "projected": {"sources": [{"clusterTrustBundle": {"name": "ca", "path": "ca"}}]}}]))
        .sets("/spec/template/spec/hostNetwork", false);
    case.roll_out(&db).await;

    let witness = case.witness().await;
    // Each of these makes the agent inspect again.
    case.member("a").annotate("StatefulSet", "db", "example.com/note", "hello").await;
    case.roll_out(&db.spec("/rollout/podTimeout", "9m")).await;
    witness.assert_untouched().await;
    webhook.remove().await.unwrap();
}

#[tokio::test]
async fn no_second_pod_stops_while_one_is_unready() {
    let case = Case::one("peer-unready").await;
    let db = Workload::db().with(disruption_budget("db", "minAvailable", 2));
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.member("a").annotate("Pod", "db-0", simulator::READY, "false").await;
    case.tags_become("a", &["1!", "1", "1"]).await;

    // The pod that is down goes first, once it has been down for a while.
    case.roll_out(&db.image("2")).await;
    witness.timeline().await.assert_safe().assert_stops(&["a/db-0", "a/db-2", "a/db-1"]);
}

#[tokio::test]
async fn no_pod_stops_on_the_word_of_a_watch_that_is_behind() {
    let case = Private::one("behind").await;
    let member = case.member("a");
    case.roll_out(&Workload::db()).await;
    // It lists three Ready pods, and hears no more of them.
    case.a().api.set_rule(|it| if it.is_watch() && it.path.ends_with("/pods") { Fault::Hang } else { Fault::Pass });
    case.a().agent.restart().unwrap();
    case.a().agent.ready().await.unwrap();
    member.annotate("Pod", "db-0", simulator::READY, "false").await;
    let is_down = async || member.get("Pod", "db-0").await.condition("Ready").is_none();
    case.until("a pod to be down", async || is_down().await.then_some(())).await;

    let witness = case.witness().await;
    case.apply(&Workload::db().image("2")).await;
    assert_eq!(case.reports("PeerUnready").await.object, "Pod/db-0");
    assert!(witness.writes().iter().all(|write| write.subresource != "eviction"));
}

#[tokio::test]
async fn a_pod_of_another_set_that_is_down_is_waited_for() {
    let case = Case::one("sibling-down").await;
    let db = Workload::db().with(stateful_set("keeper")).spec("/rollout/podTimeout", "1s");
    case.roll_out(&db.clone().spec("/rollout/podTimeout", "1m")).await;
    case.member("a").annotate("Pod", "keeper-1", simulator::READY, "false").await;
    case.reports("PeerUnready").await;

    let witness = case.witness().await;
    let update = db.edit("StatefulSet", "db", IMAGE, "db:2");
    case.apply(&update).await;
    assert_eq!(case.reports("PeerUnready").await.object, "Pod/keeper-1");
    witness.after_calm().await.assert_stops(&[]);
    assert_eq!(case.status("db").await.unwrap().clusters.failed, 0, "only pods of the new revision can fail it");

    case.apply(&update.spec("/rollout/podTimeout", "1m")).await;
    case.reports("PeerUnready").await;
    case.member("a").annotate("Pod", "keeper-1", simulator::READY, Value::Null).await;
    case.ready("db").await;
}

#[tokio::test]
async fn a_disruption_budget_is_waited_for() {
    let case = Case::one("budget-wait").await;
    case.roll_out(&Workload::db()).await;
    // It covers a stranger's pod too, which is down.
    let member = case.member("a");
    let mut stranger = stateful_set("stranger");
    stranger.put("/spec/replicas", 1);
    stranger.put(IMAGE, "db:never-ready");
    member.apply(&stranger).await;
    let mut budget = disruption_budget("all", "maxUnavailable", 1);
    budget.put("/spec/selector", json!({}));
    member.apply(&budget).await;
    case.until("the budget to count", async || {
        (member.get("PodDisruptionBudget", "all").await["status"]["expectedPods"] == 4).then_some(())
    })
    .await;

    let witness = case.witness().await;
    case.apply(&Workload::db().image("2")).await;
    case.reports("DisruptionBudget").await;
    witness.timeline().await.assert_stops(&[]);
    member.delete("StatefulSet", "stranger").await;
    case.ready("db").await;
}

#[tokio::test]
async fn a_pod_stuck_terminating_keeps_the_permit_past_its_timeout() {
    let case = Case::three("stuck").await;
    let db = Workload::db().replicas(1);
    case.roll_out(&db).await;
    for member in MEMBERS {
        case.member(member).annotate("Pod", "db-0", simulator::HANG_TERMINATING, "true").await;
    }
    let witness = case.witness().await;
    let update = db.image("2");
    case.apply(&update.clone().spec("/rollout/podTimeout", "1s")).await;
    let stuck = case.reports("Terminating").await;
    calm().await;
    witness.after_calm().await.assert_stops(&[&format!("{}/db-0", stuck.cluster)]);

    case.apply(&update).await;
    case.reports("Terminating").await;
    for member in MEMBERS {
        case.member(member).annotate("Pod", "db-0", simulator::HANG_TERMINATING, Value::Null).await;
    }
    case.ready("db").await;
    witness.timeline().await.assert_safe();
}

#[tokio::test]
async fn the_next_pod_waits_for_min_ready_seconds() {
    let case = Case::one("min-ready").await;
    let db = Workload::db().replicas(2).sets("/spec/podManagementPolicy", "Parallel").sets("/spec/minReadySeconds", 2);
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.roll_out(&db.image("2")).await;
    let seen = witness.timeline().await;
    let gap = seen.of(Change::PodStopped)[1].at - seen.of(Change::PodReady)[0].at;
    assert!(gap.as_secs_f64() > 1.5, "{seen}");
}

#[tokio::test]
async fn a_manifest_that_says_on_delete_waits_for_manual_restarts() {
    let case = Case::one("manual").await;
    let db = Workload::db().replicas(2).sets("/spec/updateStrategy/type", "OnDelete");
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.apply(&db.image("2")).await;
    for pod in ["db-1", "db-0"] {
        let named =
            |it: &ballast_core::spec::Attention| it.reason == "ManualRestart" && it.object == format!("Pod/{pod}");
        case.status_when("db", pod, |status| status.attention.iter().any(named).then_some(())).await;
        case.member("a").delete("Pod", pod).await;
    }
    case.ready("db").await;
    assert!(witness.writes().iter().all(|write| write.resource != "pods"));
}

#[tokio::test]
async fn replicas_that_the_manifest_leaves_out_stay_as_an_autoscaler_set_them() {
    let case = Case::one("autoscaled").await;
    let parallel = Workload::db().sets("/spec/podManagementPolicy", "Parallel");
    case.roll_out(&parallel).await;
    let db = parallel.sets("/spec/replicas", Value::Null);
    case.roll_out(&db).await;
    case.member("a").set("StatefulSet", "db", "/spec/replicas", 5).await;
    case.tags_become("a", &["1"; 5]).await;

    let witness = case.witness().await;
    let db = db.image("2");
    case.roll_out(&db).await;
    let db = db.sets(CLAIM_LABEL, "daily");
    case.roll_out(&db).await;
    case.apply(&db.image("unpullable")).await;
    case.reports("ImagePullFailed").await;
    assert_eq!(case.tags("a").await, ["2"; 5]);
    witness.timeline().await.assert_safe();
}

#[tokio::test]
async fn a_restart_happens_once_and_only_in_the_chosen_clusters() {
    let case = Private::new("restart", &["a", "b"], |launch| launch).await;
    let db = Workload::db().replicas(2);
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.ballast(&["restart", "db", "--cluster", &case.a().name]).await;
    case.status_when("db", "revision 2", |status| (status.completed_revision == Some(2)).then_some(())).await;
    witness.timeline().await.assert_safe().assert_stops(&["a/db-1", "a/db-0"]);

    let witness = case.witness().await;
    case.a().agent.restart().unwrap();
    case.roll_out(&db.with(config_map("unused", "1"))).await;
    witness.after_calm().await.assert_undisturbed();
}

#[tokio::test]
async fn a_workload_that_does_not_compress_can_be_updated_and_rolled_back() {
    let case = Private::one("incompressible").await;
    let noise = || config_map("noise", &rand::distr::Alphanumeric.sample_string(&mut rand::rng(), 740 * 1024));
    let (db, first) = (Workload::db().replicas(1), noise());
    case.roll_out(&db.clone().with(first.clone())).await;
    case.apply(&db.clone().with(noise()).image("never-ready").spec("/rollout/podTimeout", "8s")).await;
    case.tags_become("a", &["never-ready!"]).await;
    case.a().agent.restart().unwrap();
    case.reports("ReadyTimeout").await;
    assert_eq!(case.member("a").get("ConfigMap", "noise").await["data"], first["data"]);

    case.roll_out(&db.with(first).image("2")).await;
    let home = Objects::new(case.cluster("a"), "incompressible-agent");
    case.until("only an identity and a journal", async || (home.list("Secret").await.len() == 2).then_some(())).await;
}
