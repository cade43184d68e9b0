//! Changes that pass preflight, and fail all the same.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use ballast_core::spec::WorkloadStatus;
use ballast_lab::Fault;

use crate::harness::*;

#[tokio::test]
async fn a_bad_image_costs_one_pod_in_one_cluster_and_is_rolled_back() {
    let case = Case::three("bad-image").await;
    case.roll_out(&Workload::db()).await;
    for (tag, reason, timeout) in [
        ("crash", "CrashLooping", "10m"),
        ("unpullable", "ImagePullFailed", "2m"),
        ("unschedulable", "Unschedulable", "4s"),
        ("never-ready", "ReadyTimeout", "4s"),
    ] {
        let witness = case.witness().await;
        case.apply(&Workload::db().image(tag).spec("/rollout/podTimeout", timeout)).await;
        let failure = case.reports(reason).await;
        assert_eq!(failure.object, "Pod/db-2");
        case.tags_become(&failure.cluster, &["1"; 3]).await;
        let pod = format!("{}/db-2", failure.cluster);
        witness.after_calm().await.assert_safe().assert_stops(&[&pod, &pod]);
        assert!(witness.writes().iter().filter(|write| write.resource == "statefulsets").count() == 2);
        assert!(case.status("db").await.unwrap().condition("Stalled").is_some_and(|it| it.status == "True"));
    }
    case.roll_out(&Workload::db().image("2")).await;
}

#[tokio::test]
async fn a_pods_deadline_outlasts_the_agent() {
    let case = Private::one("deadline").await;
    case.roll_out(&Workload::db()).await;
    case.apply(&Workload::db().image("never-ready").spec("/rollout/podTimeout", "6s")).await;
    case.tags_become("a", &["1", "1", "never-ready!"]).await;
    // No one life of the agent is as long as the timeout.
    let began = Instant::now();
    while case.tags("a").await.contains(&"never-ready!".into()) {
        assert!(began.elapsed() < Duration::from_mins(1), "the deadline begins again with each restart");
        case.a().agent.restart().unwrap();
        case.a().agent.ready().await.unwrap();
        tokio::time::sleep(Duration::from_secs(3)).await;
    }
    case.reports("ReadyTimeout").await;
    case.tags_become("a", &["1"; 3]).await;
}

#[tokio::test]
async fn a_crash_soon_after_ready_is_caught_while_settling() {
    let case = Case::three("flaky").await;
    // With one pod, nothing but settling keeps the next cluster waiting until it crashes.
    let db = Workload::db().replicas(1);
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.apply(&db.image("flaky").spec("/rollout/settle", "4s")).await;
    let failure = case.reports("CrashLooping").await;
    case.tags_become(&failure.cluster, &["1"]).await;
    let seen = witness.after_calm().await;
    assert!(seen.events.iter().all(|event| event.cluster == failure.cluster), "{seen}");
}

#[tokio::test]
async fn a_lone_pod_under_a_budget_is_still_rolled_back() {
    let case = Case::one("lone").await;
    let db = Workload::db().replicas(1).with(disruption_budget("db", "maxUnavailable", 1));
    case.roll_out(&db).await;
    case.apply(&db.image("crash")).await;
    case.reports("CrashLooping").await;
    case.tags_become("a", &["1"]).await;
}

#[tokio::test]
async fn abort_leaves_the_failure_in_place_and_a_fix_repairs_it_first() {
    let case = Case::three("abort").await;
    let db = Workload::db().spec("/rollout/onUpdateFailure", "Abort").spec("/rollout/maxFailedClusters", 2);
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.apply(&db.clone().image("crash")).await;
    let failed = case.reports("CrashLooping").await.cluster;
    // Two more failures are allowed, but the degraded cluster keeps the only permit.
    witness.after_calm().await.assert_stops(&[&format!("{failed}/db-2")]);
    assert_eq!(case.tags(&failed).await, ["1", "1", "crash!"]);

    case.roll_out(&db.image("2")).await;
    let seen = witness.timeline().await;
    assert!(seen.assert_safe().stops()[..4].iter().all(|pod| pod.starts_with(&failed)), "{seen}");
}

#[tokio::test]
async fn failures_within_the_allowance_let_the_next_cluster_try() {
    let case = Case::three("allowance").await;
    let db = Workload::db().replicas(1).spec("/rollout/maxFailedClusters", 1);
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.apply(&db.image("unpullable")).await;
    case.status_when("db", "two failures", |status| (status.clusters.failed == 2).then_some(())).await;
    assert_eq!(witness.after_calm().await.assert_safe().stops().len(), 4);
}

#[tokio::test]
async fn a_failed_install_stops_the_rollout_unless_it_is_ignored() {
    let case = Case::three("failed-install").await;
    let failed = |count| move |status: &WorkloadStatus| (status.clusters.failed == count).then_some(());
    case.apply(&Workload::db().image("unpullable")).await;
    case.status_when("db", "one failure", failed(1)).await;
    calm().await;
    assert_eq!(case.status("db").await.unwrap().clusters.waiting, 2);

    case.apply(&Workload::db().image("unpullable-too").spec("/rollout/onCreateFailure", "Ignore")).await;
    case.status_when("db", "three failures", failed(3)).await;
    case.roll_out(&Workload::db()).await;
}

#[tokio::test]
async fn a_failure_stays_until_a_retry() {
    let case = Private::one("retry").await;
    case.roll_out(&Workload::db().replicas(1)).await;
    case.apply(&Workload::db().replicas(1).image("slow").spec("/rollout/podTimeout", "1s")).await;
    case.reports("ReadyTimeout").await;
    case.tags_become("a", &["1"]).await;

    let witness = case.witness().await;
    case.apply(&Workload::db().replicas(1).image("slow")).await;
    case.a().agent.restart().unwrap();
    case.a().agent.ready().await.unwrap();
    witness.after_calm().await.assert_stops(&[]);
    case.ballast(&["retry", "db"]).await;
    case.ready("db").await;
    assert_eq!(case.tags("a").await, ["slow"]);
}

#[tokio::test]
async fn rolling_back_a_scale_up_destroys_no_claim() {
    let case = Case::one("scale-back").await;
    let db = Workload::db().sets(WHEN_SCALED, "Delete").sets("/spec/podManagementPolicy", "Parallel");
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.apply(&db.replicas(5).image("crash")).await;
    case.reports("CrashLooping").await;
    case.tags_become("a", &["1"; 3]).await;
    let member = case.member("a");
    case.until("the policy to be back", async || {
        (member.get("StatefulSet", "db").await.text(WHEN_SCALED) == Some("Delete")).then_some(())
    })
    .await;
    witness.after_calm().await.assert_safe();
    assert_eq!(member.list("PersistentVolumeClaim").await.len(), 5);
}

#[tokio::test]
async fn a_rollback_takes_away_what_the_failed_revision_added_but_its_claims() {
    let case = Case::one("added").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;
    let mut extra = stateful_set("extra");
    extra.put(IMAGE, "db:unpullable");
    extra.put(WHEN_SCALED, "Delete");
    case.apply(&Workload::db().with(extra).with(service("extra", json!({"app": "extra"})))).await;
    case.reports("ImagePullFailed").await;
    case.tags_become("a", &["1"; 3]).await;
    case.gone(&case.member("a"), "Service", "extra").await;
    witness.after_calm().await.assert_safe();
}

#[tokio::test]
async fn a_rollback_that_fails_says_so_and_keeps_the_permit() {
    let case = Case::in_members("no-way-back", &["a", "b"]).await;
    let db = Workload::db().replicas(1).spec("/rollout/maxFailedClusters", 1);
    for member in ["a", "b"] {
        case.prepare_member(member).await.apply(&object("ServiceAccount", "old", json!({}))).await;
    }
    case.roll_out(&db.clone().sets("/spec/template/spec/serviceAccountName", "old")).await;
    for member in ["a", "b"] {
        case.member(member).delete("ServiceAccount", "old").await;
    }
    let witness = case.witness().await;
    case.apply(&db.image("unpullable")).await;
    assert_contains(&case.reports("RollbackFailed").await.message, "ImagePullFailed");
    assert_eq!(witness.after_calm().await.stops().len(), 1);
}

#[tokio::test]
async fn rights_that_lapse_for_a_moment_fail_no_change() {
    let case = Private::one("rights-lapse").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;
    let refusals = AtomicUsize::new(0);
    // As an API server answers while it starts.
    case.a().api.set_rule(move |request| {
        match request.path.ends_with("/eviction") && refusals.fetch_add(1, Ordering::Relaxed) < 3 {
            true => Fault::Reply(403, "Forbidden: cannot create the resource in API group"),
            false => Fault::Pass,
        }
    });
    case.roll_out(&Workload::db().image("2")).await;
    witness.timeline().await.assert_stops(&["a/db-2", "a/db-1", "a/db-0"]);
}
