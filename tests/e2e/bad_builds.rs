//! A bad build costs one pod, and every attempt ends.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use ballast_lab::{Change, Fault, free_port, simulator};

use crate::harness::*;

/// Each like the others but for its name.
fn like_sets(count: usize) -> Workload {
    Workload::of("db", (0..count).map(|number| stateful_set(&format!("shard{number}")))).replicas(1)
}

#[tokio::test]
async fn a_build_that_crashes_soon_after_ready_costs_one_pod() {
    for (namespace, db) in [("late-crash", Workload::db()), ("late-crash-sets", like_sets(3))] {
        let case = Case::one(namespace).await;
        case.roll_out(&db).await;
        let witness = case.witness().await;
        case.apply(&db.image("flaky").spec("/rollout/settle", "3s")).await;
        let pod = case.reports("CrashLooping").await.object.replace("Pod", "a");
        case.tags_become("a", &["1"; 3]).await;
        witness.timeline().await.assert_safe().assert_stops(&[&pod, &pod]);
    }
}

#[tokio::test]
async fn sets_that_are_alike_prove_a_build_once_and_one_that_differs_proves_its_own() {
    let (case, settle) = (Case::one("like-sets").await, Duration::from_secs(5));
    let db =
        like_sets(3).with(stateful_set("keeper")).edit("StatefulSet", "keeper", &format!("{CONTAINER}/args"), ["keep"]);
    let db = db.edit("StatefulSet", "keeper", "/spec/replicas", 2);
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.apply(&db.image("2").spec("/rollout/settle", "5s")).await;
    case.tags_become("a", &["2"; 5]).await;
    let seen = witness.timeline().await;
    let stops = seen.of(Change::PodStopped);
    let held: Vec<_> =
        stops.windows(2).filter(|pair| pair[1].at - pair[0].at >= settle).map(|pair| &pair[0].name).collect();
    assert_eq!(held, ["shard0-0", "keeper-1"], "{seen}");
}

#[tokio::test]
async fn pods_that_a_kubelet_keeps_turning_away_fail_with_its_reason() {
    let case = Case::one("turned-away").await;
    case.roll_out(&Workload::db()).await;
    for (tag, reason) in [("rejected", "SysctlForbidden"), ("evicted", "Evicted")] {
        let witness = case.witness().await;
        case.apply(&Workload::db().image(tag).spec("/rollout/podTimeout", "10s").spec("/rollout/settle", "2s")).await;
        assert_contains(&case.reports("PodRejected").await.message, reason);
        case.tags_become("a", &["1"; 3]).await;
        assert!(witness.timeline().await.stops().iter().all(|pod| pod == "a/db-2"));
    }
}

#[tokio::test]
async fn a_pod_that_never_stays_ready_runs_out_of_time() {
    let case = Case::one("flapping").await;
    let db = Workload::db().sets("/spec/minReadySeconds", 3).sets("/spec/podManagementPolicy", "Parallel");
    case.roll_out(&db).await;
    case.apply(&db.image("flapping").spec("/rollout/podTimeout", "6s")).await;
    assert_contains(&case.reports("ReadyTimeout").await.message, "did not stay Ready");
    case.tags_become("a", &["1"; 3]).await;
}

#[tokio::test]
async fn a_fix_that_adds_a_volume_waits_for_the_bad_build_to_be_rolled_back() {
    let case = Case::one("fix-adds-volume").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;
    let db = Workload::db().spec("/rollout/podTimeout", "6s");
    case.apply(&db.clone().image("never-ready")).await;
    case.tags_become("a", &["1", "1", "never-ready!"]).await;
    let templates = json!([claim_template("data"), claim_template("logs")]);
    case.roll_out(&db.image("2").sets("/spec/volumeClaimTemplates", templates)).await;
    assert_eq!(case.tags("a").await, ["2"; 3]);
    witness.timeline().await.assert_safe();
}

#[tokio::test]
async fn a_scale_down_waits_until_the_pods_that_stay_have_tried_the_new_build() {
    let case = Case::one("shrink-bad").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;
    case.apply(&Workload::db().replicas(1).image("crash")).await;
    case.reports("CrashLooping").await;
    case.tags_become("a", &["1"; 3]).await;
    witness.timeline().await.assert_safe().assert_stops(&["a/db-0", "a/db-0"]);
}

#[tokio::test]
async fn a_revision_that_breaks_the_pods_without_replacing_them_is_rolled_back() {
    let case = Case::one("bystanders").await;
    let (member, db) = (case.member("a"), |value| Workload::db().with(config_map("reloaded", value)));
    case.roll_out(&db("good")).await;
    case.apply(&db("bad").spec("/rollout/podTimeout", "4s").spec("/rollout/settle", "4s")).await;
    // The pods stand in for a program that reloads its configuration.
    for (value, ready) in [("bad", "false"), ("good", "true")] {
        let has_value = async || (member.get("ConfigMap", "reloaded").await["data"]["setting"] == value).then_some(());
        case.until(value, has_value).await;
        for pod in ["db-0", "db-1"] {
            member.annotate("Pod", pod, simulator::READY, ready).await;
        }
    }
    assert_contains(&case.reports("ReadyTimeout").await.message, "most pods turned unready");
}

#[tokio::test]
async fn a_pod_that_does_not_finish_stopping_is_reported_overdue_and_not_forced() {
    let case = Case::in_members("overdue", &["a", "b"]).await;
    let db = Workload::db().replicas(1).sets("/spec/template/spec/terminationGracePeriodSeconds", 1);
    case.roll_out(&db).await;
    let hang = async |value: &str| {
        for member in ["a", "b"] {
            case.member(member).annotate("Pod", "db-0", simulator::HANG_TERMINATING, value).await;
        }
    };
    hang("true").await;
    let witness = case.witness().await;
    case.apply(&db.clone().image("2").spec("/rollout/podTimeout", "2s")).await;
    assert_eq!(case.reports("Overdue").await.object, "Pod/db-0");
    let seen = witness.after_calm().await;
    assert!(seen.stops().len() == 1 && seen.of(Change::PodGone).is_empty(), "{seen}");
    case.apply(&db.image("2")).await;
    hang("false").await;
    case.ready("db").await;
}

#[tokio::test]
async fn a_failed_hook_is_remembered_through_a_refused_journal_write() {
    let case = Private::one("hook-then-journal").await;
    let check = json!({"httpGet": {"port": free_port()}, "timeout": "2s"});
    let db = Workload::db().replicas(1);
    case.roll_out(&db).await;
    case.apply(&db.image("2").spec("/hooks", json!([{"afterStart": [check]}]))).await;
    case.tags_become("a", &["2"]).await;
    let refusals = AtomicUsize::new(0);
    case.a().api.set_rule(move |request| {
        let journals = request.is_real_write() && request.path.contains("/secrets/ballast-journal");
        if journals && refusals.fetch_add(1, Ordering::Relaxed) < 2 {
            Fault::Reply(403, "Forbidden")
        } else {
            Fault::Pass
        }
    });
    // The same check fails for the pod that the rollback makes.
    assert_contains(&case.reports("RollbackFailed").await.message, "rolling back from HookFailed");
    case.a().agent.process().ensure_running().unwrap();
}
