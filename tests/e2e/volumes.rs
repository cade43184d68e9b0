//! Growing claims, and changes that put them at risk.

use std::time::{Duration, Instant};

use ballast_lab::{Change, Fault, simulator};

use crate::harness::*;

const CLASS: &str = "/spec/volumeClaimTemplates/0/spec/storageClassName";

pub async fn capacities(member: &Objects) -> Vec<String> {
    member
        .list("PersistentVolumeClaim")
        .await
        .iter()
        .map(|it| it.text("/status/capacity/storage").unwrap().into())
        .collect()
}

#[tokio::test]
async fn volumes_grow_across_the_fleet_with_no_restart() {
    let case = Case::three("grow").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;
    case.roll_out(&Workload::db().sets(SIZE, "2Gi")).await;
    for member in MEMBERS {
        assert_eq!(capacities(&case.member(member)).await, ["2Gi"; 3]);
        assert_eq!(case.member(member).get("StatefulSet", "db").await.text(SIZE), Some("2Gi"));
    }
    witness.timeline().await.assert_undisturbed();
}

#[tokio::test]
async fn a_driver_that_needs_a_restart_gets_one_pod_at_a_time() {
    let case = Case::one("grow-offline").await;
    let db = Workload::db().sets(CLASS, "offline");
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.roll_out(&db.sets(SIZE, "2Gi").spec("/rollout/podTimeout", "9s")).await;
    assert_eq!(capacities(&case.member("a")).await, ["2Gi"; 3]);
    assert_eq!(witness.timeline().await.assert_safe().stops().len(), 3);
}

#[tokio::test]
async fn a_claim_never_shrinks_and_status_says_when_it_differs() {
    let case = Case::one("grown-by-hand").await;
    let member = case.member("a");
    case.roll_out(&Workload::db()).await;
    member.set("PersistentVolumeClaim", "data-db-1", "/spec/resources/requests/storage", "5Gi").await;
    case.roll_out(&Workload::db().sets(SIZE, "2Gi")).await;
    case.roll_out(&Workload::db().sets(CLASS, "fixed")).await;
    assert_eq!(capacities(&member).await, ["2Gi", "5Gi", "2Gi"]);
    assert_contains(&case.ballast(&["status", "db"]).await, "data-db-1 has 5Gi where its template has 1Gi");
}

#[tokio::test]
async fn a_claim_made_from_the_old_template_during_a_growth_grows_too() {
    let case = Private::one("grow-late").await;
    let member = case.member("a");
    case.roll_out(&Workload::db()).await;
    let has = async |size: &str| {
        let claim = async || member.find("PersistentVolumeClaim", "data-db-2").await;
        case.until(size, async || claim().await.filter(|it| it["status"]["capacity"]["storage"] == size)).await
    };
    // It is large enough, so the plan leaves it out.
    member.set("PersistentVolumeClaim", "data-db-2", "/spec/resources/requests/storage", "5Gi").await;
    has("5Gi").await;
    case.a().api.set_rule(|request| {
        let grows = request.is_real_write() && request.path.contains("/persistentvolumeclaims/");
        if grows { Fault::Reply(503, "ServiceUnavailable") } else { Fault::Pass }
    });
    case.apply(&Workload::db().sets(SIZE, "2Gi")).await;
    case.reports("Unobserved").await;

    member.delete("PersistentVolumeClaim", "data-db-2").await;
    member.delete("Pod", "db-2").await;
    has("1Gi").await;
    case.a().api.restore();
    case.ready("db").await;
    assert_eq!(capacities(&member).await, ["2Gi"; 3]);
}

#[tokio::test]
async fn growth_that_cannot_happen_is_refused_up_front() {
    let case = Case::one("grow-refused").await;
    let member = case.member("a");
    let db = Workload::db().with(stateful_set("small")).edit("StatefulSet", "db", CLASS, "fixed");
    case.roll_out(&db).await;
    member.apply(&quota(json!({"requests.storage": "7Gi"}))).await;
    let used = async || member.get("ResourceQuota", "limits").await["status"]["used"]["requests.storage"] == "6Gi";
    case.until("the quota to count", async || used().await.then_some(())).await;

    let witness = case.witness().await;
    case.apply(&db.clone().edit("StatefulSet", "db", SIZE, "2Gi")).await;
    assert_contains(&case.reports("VolumeNotExpandable").await.object, "PersistentVolumeClaim/data-db-");
    // There is room for one claim of the three.
    case.apply(&db.edit("StatefulSet", "small", SIZE, "2Gi")).await;
    case.reports("QuotaExceeded").await;
    witness.assert_untouched().await;
}

#[tokio::test]
async fn a_resize_that_never_finishes_fails_with_the_claims_name() {
    // Kubernetes 1.30 does not show that a driver has given up, so there both take the whole timeout.
    for (class, timeout) in [("stuck", "2s"), ("failing", "20s")] {
        let case = Case::one(&format!("grow-{class}")).await;
        let db = Workload::db().sets(CLASS, class);
        case.roll_out(&db).await;
        let witness = case.witness().await;
        case.apply(&db.sets(SIZE, "2Gi").spec("/rollout/podTimeout", timeout)).await;
        assert_contains(&case.reports("VolumeResizeFailed").await.object, "PersistentVolumeClaim/data-db-");
        witness.timeline().await.assert_undisturbed();
    }
}

#[tokio::test]
async fn a_pause_does_not_use_up_the_time_that_a_claim_has_to_grow() {
    let (case, timeout) = (Case::one("grow-paused").await, Duration::from_secs(10));
    let db = Workload::db().replicas(1).sets(CLASS, "stuck");
    case.roll_out(&db).await;
    case.apply(&db.sets(SIZE, "2Gi").spec("/rollout/podTimeout", "10s")).await;
    let claim = async || case.member("a").get("PersistentVolumeClaim", "data-db-0").await;
    let is_growing = async || (claim().await["spec"]["resources"]["requests"]["storage"] == "2Gi").then_some(());
    case.until("the growth to begin", is_growing).await;
    case.ballast(&["pause", "db"]).await;
    tokio::time::sleep(timeout).await;

    let resumed = Instant::now();
    case.ballast(&["resume", "db"]).await;
    case.reports("VolumeResizeFailed").await;
    assert!(resumed.elapsed() >= timeout);
}

#[tokio::test]
async fn leaving_claims_behind_waits_for_approval_of_that_revision() {
    let case = Case::one("renamed").await;
    let db = Workload::db().replicas(2);
    case.roll_out(&db).await;
    let witness = case.witness().await;
    let renamed_template = db.clone().sets("/spec/volumeClaimTemplates/0/metadata/name", "store");
    let renamed_set = db.without("StatefulSet", "db").with(stateful_set("store"));
    for workload in [&renamed_set, &renamed_template] {
        case.apply(workload).await;
        assert_contains(&case.reports("Approval").await.message, "data-db-0, data-db-1");
    }
    witness.assert_untouched().await;

    case.ballast(&["approve", "db"]).await;
    case.ready("db").await;
    witness.timeline().await.assert_safe();
    case.apply(&renamed_template.sets("/spec/volumeClaimTemplates/0/metadata/name", "third")).await;
    assert_contains(&case.reports("Approval").await.message, "store-db-0");
}

#[tokio::test]
async fn a_scale_down_that_would_destroy_claims_waits_for_approval() {
    let case = Case::one("doomed").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;
    // The policy comes with the same change.
    case.apply(&Workload::db().replicas(2).sets(WHEN_SCALED, "Delete")).await;
    assert_contains(&case.reports("Approval").await.message, "data-db-2");
    witness.assert_untouched().await;

    case.ballast(&["approve", "db"]).await;
    case.ready("db").await;
    case.gone(&case.member("a"), "PersistentVolumeClaim", "data-db-2").await;
    assert_eq!(witness.timeline().await.of(Change::ClaimDeleted).len(), 1);
    assert!(witness.writes().iter().all(|write| write.resource != "persistentvolumeclaims"));
}

#[tokio::test]
async fn a_new_set_does_not_scale_away_orphans_that_a_watch_has_missed() {
    let case = Private::one("unseen-orphans").await;
    let member = case.member("a");
    // It lists no pod of `db`, for a revision that it refuses, and hears of none.
    case.a().api.set_rule(|it| if it.is_watch() && it.path.ends_with("/pods") { Fault::Hang } else { Fault::Pass });
    case.a().agent.restart().unwrap();
    case.apply(&Workload::db().sets("/spec/template/spec/serviceAccountName", "nobody")).await;
    case.reports("AdmissionDenied").await;
    member.apply(&stateful_set("db")).await;
    case.tags_become("a", &["1"; 3]).await;
    member.orphan("StatefulSet", "db").await;
    case.gone(&member, "StatefulSet", "db").await;

    let witness = case.witness().await;
    case.apply(&Workload::db().replicas(1).sets(WHEN_SCALED, "Delete")).await;
    assert_contains(&case.reports("Approval").await.message, "data-db-1, data-db-2");
    witness.assert_untouched().await;
}

#[tokio::test]
async fn a_pod_that_kubernetes_has_yet_to_scale_away_neither_holds_up_a_fix_nor_loses_its_claim() {
    let case = Case::one("half-scaled").await;
    let (member, db) = (case.member("a"), Workload::db().replicas(2).spec("/drift", "Report"));
    case.roll_out(&db).await;
    // Kubernetes keeps db-1 for as long as db-0 is down.
    member.annotate("Pod", "db-0", simulator::READY, "false").await;
    case.tags_become("a", &["1!", "1"]).await;
    let counted = async || member.get("StatefulSet", "db").await["status"]["readyReplicas"] == 1;
    case.until("Kubernetes to notice", async || counted().await.then_some(())).await;
    member.set("StatefulSet", "db", "/spec/replicas", 1).await;
    case.reports("Drifted").await;

    let witness = case.witness().await;
    case.roll_out(&db.image("2").sets(WHEN_SCALED, "Delete")).await;
    assert!(witness.timeline().await.assert_stops(&["a/db-0", "a/db-1"]).deleted_claims().is_empty());
}
