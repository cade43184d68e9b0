//! No pod comes back on an empty disk, or on a small one, unless a person has said so.

use ballast_lab::Fault;

use crate::{harness::*, volumes::capacities};

const VOLUMES: &str = "/spec/template/spec/volumes";
const CLASS: &str = "/spec/volumeClaimTemplates/0/spec/storageClassName";

async fn assert_each_asks(case: &Case, edits: &[(Workload, &str)]) {
    let witness = case.witness().await;
    for (workload, risk) in edits {
        case.apply(workload).await;
        assert_contains(&case.reports("Approval").await.message, risk);
    }
    witness.assert_untouched().await;
}

#[tokio::test]
async fn leaving_a_plain_claim_behind_waits_for_approval() {
    let case = Case::one("plain-renamed").await;
    let on = |name| Workload::db().replicas(1).on_plain_claim(plain_claim(name, "1Gi"));
    let cache = |workload: Workload, claim: &str| {
        let volumes = json!([{"name": "cache", "persistentVolumeClaim": {"claimName": claim}}]);
        workload
            .with(deployment("cache", "1"))
            .edit("Deployment", "cache", VOLUMES, volumes)
            .with(plain_claim(claim, "1Gi"))
    };
    case.roll_out(&cache(on("store"), "hot")).await;
    let renamed = cache(on("shop"), "hot");
    let edits = [
        (cache(on("store"), "hot").sets(VOLUMES, json!([{"name": "data", "emptyDir": {}}])), "the claims store"),
        (cache(on("store"), "cold"), "the claims hot"),
        (on("store").with(stateful_set("cache")), "the claims hot"),
        (renamed, "the claims store"),
    ];
    assert_each_asks(&case, &edits).await;
    case.ballast(&["approve", "db"]).await;
    case.ready("db").await;
    assert!(case.member("a").find("PersistentVolumeClaim", "store").await.is_some());
}

#[tokio::test]
async fn mounting_a_claim_elsewhere_or_scaling_to_zero_waits_for_approval() {
    let case = Case::one("remounted").await;
    let mount = json!({"name": "data", "mountPath": "/data"});
    // A sidecar that still sees the data is no comfort.
    let mounted = |mounts: Value| {
        let containers =
            json!([{"name": "db", "image": "db:1"}, {"name": "backup", "image": "backup:1", "volumeMounts": [mount]}]);
        let db = Workload::db().replicas(1).sets("/spec/template/spec/containers", containers);
        db.sets(&format!("{CONTAINER}/volumeMounts"), mounts)
    };
    case.roll_out(&mounted(json!([mount]))).await;
    let edits = [
        (mounted(json!([{"name": "data", "mountPath": "/data", "subPath": "v2"}])), "data-db-0"),
        (mounted(json!([{"name": "data", "mountPath": "/elsewhere"}])), "data-db-0"),
        (mounted(Value::Null), "data-db-0"),
        (mounted(json!([mount])).replicas(0), "scaled to zero"),
    ];
    assert_each_asks(&case, &edits).await;
    case.roll_out(&mounted(json!([mount, {"name": "data", "mountPath": "/logs", "subPath": "logs"}]))).await;
}

#[tokio::test]
async fn claims_that_held_data_and_are_gone_wait_for_approval() {
    let case = Case::one("lost-namespace").await;
    let member = case.member("a");
    case.roll_out(&Workload::db().replicas(2).with(plain_claim("backups", "1Gi"))).await;
    member.delete("Namespace", &case.namespace).await;
    let message = case.reports("Approval").await.message;
    assert_contains(&message, "data-db-0, data-db-1");
    assert_contains(&message, "backups");
    assert_eq!(member.find("Namespace", &case.namespace).await, None);
    case.ballast(&["approve", "db"]).await;
    case.tags_become("a", &["1"; 2]).await;
}

#[tokio::test]
async fn no_pod_stops_while_that_would_finish_the_deletion_of_its_claim() {
    let case = Case::one("claim-going").await;
    let member = case.member("a");
    case.roll_out(&Workload::db()).await;
    member.delete("PersistentVolumeClaim", "data-db-0").await;
    let witness = case.witness().await;
    case.apply(&Workload::db().image("2")).await;
    assert_eq!(case.reports("Terminating").await.object, "PersistentVolumeClaim/data-db-0");
    assert!(!witness.after_calm().await.stops().contains(&"a/db-0".into()));
    assert!(member.find("PersistentVolumeClaim", "data-db-0").await.is_some());
}

#[tokio::test]
async fn claims_that_a_scale_down_left_behind_grow_when_they_are_used_again() {
    let case = Case::one("grow-left").await;
    let member = case.member("a");
    case.roll_out(&Workload::db()).await;
    case.roll_out(&Workload::db().replicas(1)).await;
    let grown = Workload::db().sets(SIZE, "2Gi");
    case.roll_out(&grown.clone().replicas(1)).await;
    case.roll_out(&grown.clone().replicas(2)).await;
    assert_eq!(capacities(&member).await, ["2Gi", "2Gi", "1Gi"]);

    // Also when it is an autoscaler that brings one back.
    case.roll_out(&grown.sets("/spec/replicas", Value::Null)).await;
    member.set("StatefulSet", "db", "/spec/replicas", 3).await;
    case.until("the last claim to grow", async || (capacities(&member).await == ["2Gi"; 3]).then_some(())).await;
}

#[tokio::test]
async fn a_claim_that_cannot_catch_up_is_named_and_fails_no_revision() {
    let case = Case::one("grow-behind").await;
    let mut small = plain_claim("data-db-0", "1Gi");
    small.put("/spec/storageClassName", "stuck");
    case.prepare_member("a").await.apply(&small).await;
    let db = Workload::db().replicas(1).sets(SIZE, "2Gi").spec("/rollout/podTimeout", "4s");
    case.roll_out(&db).await;
    case.roll_out(&db.image("2")).await;
    let is_named = async || case.ballast(&["status", "db"]).await.contains("data-db-0 has not grown").then_some(());
    case.until("a note", is_named).await;
    case.ready("db").await;
}

#[tokio::test]
async fn a_size_that_the_driver_refused_gives_way_to_a_smaller_one() {
    let case = Case::one("grow-lower").await;
    let db = Workload::db().replicas(2).sets(CLASS, "capped");
    case.roll_out(&db).await;
    case.apply(&db.clone().sets(SIZE, "100Gi").spec("/rollout/podTimeout", "10s")).await;
    case.reports("VolumeResizeFailed").await;
    case.apply(&db.sets(SIZE, "5Gi").spec("/rollout/podTimeout", "10s")).await;
    let claim = case.member("a").get("PersistentVolumeClaim", "data-db-0").await;
    if claim.at("/status/allocatedResources").is_null() {
        // Before Kubernetes 1.32 no request can be lowered.
        case.reports("VolumeResizeFailed").await;
    } else {
        case.ready("db").await;
        assert_eq!(capacities(&case.member("a")).await, ["5Gi"; 2]);
    }
}

#[tokio::test]
async fn a_note_on_a_claim_comes_and_goes_with_its_cause() {
    let case = Case::one("notes").await;
    let member = case.member("a");
    case.roll_out(&Workload::db().replicas(1)).await;
    case.roll_out(&Workload::db().replicas(1).sets(CLASS, "fixed")).await;
    let says = async |words: &str, expected: bool| {
        case.until(words, async || (case.ballast(&["status", "db"]).await.contains(words) == expected).then_some(()))
            .await;
    };
    says("has standard where", true).await;
    calm().await;
    member.delete("PersistentVolumeClaim", "data-db-0").await;
    member.delete("Pod", "db-0").await;
    says("has standard where", false).await;
}

#[tokio::test]
async fn a_crash_keeps_no_extra_pod_where_the_manifest_leaves_replicas_out() {
    let case = Private::one("widened").await;
    let (member, db) = (case.member("a"), Workload::db().sets("/spec/replicas", Value::Null).spec("/drift", "Report"));
    case.roll_out(&db).await;
    member.set("StatefulSet", "db", "/spec/replicas", 2).await;
    case.tags_become("a", &["1"; 2]).await;
    // Kubernetes keeps db-1 for as long as db-0 is down, so the next write counts it.
    member.annotate("Pod", "db-0", ballast_lab::simulator::READY, "false").await;
    let counted = async || member.get("StatefulSet", "db").await["status"]["readyReplicas"] == 1;
    case.until("Kubernetes to notice", async || counted().await.then_some(())).await;
    member.set("StatefulSet", "db", "/spec/replicas", 1).await;

    case.apply(&db.image("2").sets(WHEN_SCALED, "Delete")).await;
    case.reports("Approval").await;
    case.a().api.set_rule(|it| {
        if it.is_real_write() && it.path.ends_with("/statefulsets/db") { Fault::PassThenStop } else { Fault::Pass }
    });
    case.ballast(&["approve", "db"]).await;
    case.a().api.stopped().await;
    case.a().agent.process().kill().unwrap();
    assert_eq!(member.get("StatefulSet", "db").await["spec"]["replicas"], 2);
    case.a().api.restore();
    case.a().agent.restart().unwrap();
    case.ready("db").await;
    case.tags_become("a", &["2"]).await;
}

#[tokio::test]
async fn planning_many_huge_sets_takes_few_requests() {
    let case = Private::one("huge-plan").await;
    let requests = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let counter = requests.clone();
    case.a().api.set_rule(move |_| {
        let so_far = counter.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        if so_far < 500 { Fault::Pass } else { Fault::Reply(503, "ServiceUnavailable") }
    });
    let huge = Workload::of("db", (0..16).map(|number| stateful_set(&format!("s{number}")))).replicas(10_000);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, huge.resource(&json!({"matchLabels": {"case": "huge-plan"}})).to_string()).unwrap();
    assert_contains(&case.ballast(&["plan", "-f", file.path().to_str().unwrap()]).await, "1 cluster would change");
    assert!(requests.load(std::sync::atomic::Ordering::Relaxed) < 500);
}
