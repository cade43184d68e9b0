//! Changes to immutable fields.

use std::sync::atomic::{AtomicUsize, Ordering};

use ballast_lab::{Change, Fault, Request};

use crate::harness::*;

#[tokio::test]
async fn a_recreate_keeps_the_pods_the_claims_and_what_others_wrote() {
    let case = Case::one("recreate").await;
    let (db, member) = (Workload::db().sets(WHEN_DELETED, "Delete"), case.member("a"));
    case.roll_out(&db).await;
    member.annotate("StatefulSet", "db", "example.com/owner", "storage-team").await;
    let witness = case.witness().await;
    let restarted = "/spec/template/metadata/annotations/kubectl.kubernetes.io~1restartedAt";
    member.set("StatefulSet", "db", restarted, "2020-01-01T00:00:00Z").await;
    case.until("the restart", async || (witness.timeline().await.of(Change::PodReady).len() == 3).then_some(())).await;
    case.ready("db").await;

    let witness = case.witness().await;
    let db = db.sets(CLAIM_LABEL, "daily");
    case.roll_out(&db).await;
    // Straight after, which is when the garbage collector is most likely to take the pods.
    let db = db.sets("/spec/podManagementPolicy", "Parallel");
    case.roll_out(&db).await;
    case.roll_out(&db.sets("/metadata/labels/tier", "data")).await;

    let seen = witness.after_calm().await;
    seen.assert_undisturbed();
    assert_eq!(seen.absences("a", "db").len(), 2);
    let set = member.get("StatefulSet", "db").await;
    assert_eq!((set.text(CLAIM_LABEL), set.annotation("example.com/owner")), (Some("daily"), Some("storage-team")));
    assert!(set.text(restarted).is_some());
}

#[tokio::test]
async fn a_new_service_name_reaches_every_pod() {
    let case = Case::one("service-name").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;
    case.roll_out(&Workload::db().sets("/spec/serviceName", "peers")).await;
    assert!(case.member("a").list("Pod").await.iter().all(|pod| pod.text("/spec/subdomain") == Some("peers")));
    witness.timeline().await.assert_safe();
}

#[tokio::test]
async fn an_added_claim_template_reaches_every_pod_from_the_lowest_up() {
    for policy in ["OrderedReady", "Parallel"] {
        let case = Case::one(&format!("second-claim-{}", policy.to_lowercase())).await;
        let db = Workload::db().sets("/spec/podManagementPolicy", policy);
        case.roll_out(&db).await;
        let witness = case.witness().await;
        case.roll_out(
            &db.replicas(4).sets("/spec/volumeClaimTemplates", json!([claim_template("data"), claim_template("logs")])),
        )
        .await;
        witness.timeline().await.assert_safe().assert_stops(&["a/db-0", "a/db-1", "a/db-2"]);
        let pods = case.member("a").list("Pod").await;
        assert!(
            pods.len() == 4 && pods.iter().all(|pod| pod.items("/spec/volumes").iter().any(|it| it["name"] == "logs"))
        );
    }
}

#[tokio::test]
async fn a_selector_may_gain_and_lose_a_label_but_not_change_one() {
    let case = Case::one("selector").await;
    case.roll_out(&Workload::db()).await;
    let selecting = |labels: Value| {
        let db = Workload::db().sets("/spec/selector/matchLabels", labels.clone());
        db.sets("/spec/template/metadata/labels", labels.clone()).with(service("db", labels))
    };
    let witness = case.witness().await;
    case.apply(&selecting(json!({"app": "other"}))).await;
    assert_eq!(case.reports("UnsafeChange").await.field, "spec.selector");
    witness.assert_untouched().await;

    case.roll_out(&selecting(json!({"app": "db", "tier": "data"}))).await;
    let writes = witness.writes();
    let service = writes.iter().position(|write| write.resource == "services").unwrap();
    assert_eq!(writes[..service].iter().filter(|write| write.resource == "pods").count(), 3, "pods are labelled first");
    case.roll_out(&Workload::db()).await;
    assert_eq!(witness.timeline().await.assert_safe().stops().len(), 6);
}

#[tokio::test]
async fn rolling_back_a_recreate_is_as_safe() {
    let case = Case::one("recreate-back").await;
    let db = Workload::db().sets(WHEN_DELETED, "Delete");
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.apply(
        &db.image("crash").sets("/spec/volumeClaimTemplates", json!([claim_template("data"), claim_template("logs")])),
    )
    .await;
    case.reports("CrashLooping").await;
    case.tags_become("a", &["1"; 3]).await;
    witness.after_calm().await.assert_safe().assert_stops(&["a/db-0", "a/db-0"]);
    assert_eq!(case.member("a").get("StatefulSet", "db").await.items("/spec/volumeClaimTemplates").len(), 1);
}

#[tokio::test]
async fn a_recreate_on_request_happens_once() {
    let case = Private::one("on-request").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;
    case.ballast(&["recreate", "db"]).await;
    case.status_when("db", "revision 2", |status| (status.completed_revision == Some(2)).then_some(())).await;
    case.a().agent.restart().unwrap();
    case.roll_out(&Workload::db().with(config_map("unused", "1"))).await;
    let seen = witness.after_calm().await;
    seen.assert_undisturbed();
    assert_eq!(seen.absences("a", "db").len(), 1);
}

fn is_on_set(request: &Request, method: &str) -> bool {
    request.method == method && request.path.ends_with("/statefulsets/db") && !request.is_dry_run()
}

#[tokio::test]
async fn a_recreate_gets_through_errors_at_every_request() {
    let case = Private::one("recreate-errors").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;
    let faults = [
        ("GET", Fault::Reply(500, "InternalError")),
        ("DELETE", Fault::Reply(500, "InternalError")),
        ("DELETE", Fault::Reply(409, "Conflict")),
        ("DELETE", Fault::LoseReply),
        ("PATCH", Fault::Reply(409, "AlreadyExists")),
        ("PATCH", Fault::Reply(503, "ServiceUnavailable")),
        ("PATCH", Fault::LoseReply),
    ];
    let injected = std::sync::Arc::new(faults.map(|_| AtomicUsize::new(0)));
    let counts = injected.clone();
    case.a().api.set_rule(move |request| {
        let due = faults
            .iter()
            .zip(&*counts)
            .find(|((method, _), count)| is_on_set(request, method) && count.fetch_add(1, Ordering::Relaxed) == 0);
        due.map_or(Fault::Pass, |((_, fault), _)| *fault)
    });
    case.roll_out(&Workload::db().sets(CLAIM_LABEL, "daily")).await;
    assert!(injected.iter().all(|count| count.load(Ordering::Relaxed) > 0));
    assert_eq!(case.member("a").get("StatefulSet", "db").await.text(CLAIM_LABEL), Some("daily"));
    witness.timeline().await.assert_undisturbed();

    // And an update that meets conflicts is read again, not recreated.
    let conflicts = AtomicUsize::new(0);
    case.a().api.set_rule(move |request| {
        match is_on_set(request, "PATCH") && conflicts.fetch_add(1, Ordering::Relaxed) < 7 {
            true => Fault::Reply(409, "Conflict"),
            false => Fault::Pass,
        }
    });
    case.roll_out(&Workload::db().sets(CLAIM_LABEL, "daily").image("2")).await;
    assert_eq!(witness.timeline().await.absences("a", "db").len(), 1);
}

#[tokio::test]
async fn a_failed_delete_is_never_followed_by_a_create() {
    let case = Private::one("delete-fails").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;
    case.a().api.set_rule(
        |request| if is_on_set(request, "DELETE") { Fault::Reply(500, "InternalError") } else { Fault::Pass },
    );
    case.apply(&Workload::db().sets(CLAIM_LABEL, "daily").spec("/rollout/podTimeout", "2s")).await;
    assert_eq!(case.reports("ApiUnavailable").await.object, "StatefulSet/db");
    witness.assert_untouched().await;
}

#[tokio::test]
async fn a_refused_replacement_gets_the_old_set_back() {
    let case = Private::one("create-fails").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;
    case.a().api.set_rule(|request| {
        match is_on_set(request, "PATCH") && String::from_utf8_lossy(&request.body).contains("daily") {
            true => Fault::Reply(403, "Forbidden"),
            false => Fault::Pass,
        }
    });
    case.apply(&Workload::db().sets(CLAIM_LABEL, "daily").spec("/rollout/onUpdateFailure", "Abort")).await;
    case.reports("AdmissionDenied").await;
    assert_eq!(case.member("a").get("StatefulSet", "db").await.text(CLAIM_LABEL), None);
    witness.after_calm().await.assert_undisturbed();
}

#[tokio::test]
async fn a_delete_held_by_a_finalizer_is_a_wait_that_keeps_the_permit() {
    let case = Case::in_members("finalizer", &["a", "b"]).await;
    case.roll_out(&Workload::db()).await;
    for member in ["a", "b"] {
        case.member(member).set("StatefulSet", "db", "/metadata/finalizers", json!(["example.com/backup"])).await;
    }
    let witness = case.witness().await;
    case.apply(&Workload::db().sets(CLAIM_LABEL, "daily").spec("/rollout/podTimeout", "1s")).await;
    case.reports("Terminating").await;
    calm().await;
    let status = case.status("db").await.unwrap();
    assert_eq!((status.clusters.ready, status.clusters.failed, witness.writes().len()), (0, 0, 1));

    for member in ["a", "b"] {
        case.member(member).set("StatefulSet", "db", "/metadata/finalizers", Value::Null).await;
    }
    case.ready("db").await;
    witness.timeline().await.assert_undisturbed();
}

#[tokio::test]
async fn a_claim_template_is_not_added_while_a_pod_is_down() {
    let case = Case::one("claim-while-down").await;
    // As some charts do, it also names its claim template among the volumes.
    let db = Workload::db()
        .sets("/spec/template/spec/volumes", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]));
    case.roll_out(&db).await;
    case.member("a").annotate("Pod", "db-2", ballast_lab::simulator::READY, "false").await;
    case.reports("PeerUnready").await;
    let witness = case.witness().await;
    case.apply(&db.sets("/spec/volumeClaimTemplates", json!([claim_template("data"), claim_template("logs")]))).await;
    assert_contains(&case.reports("PeerUnready").await.message, "a volume is added");
    witness.assert_untouched().await;
    case.member("a").annotate("Pod", "db-2", ballast_lab::simulator::READY, Value::Null).await;
    case.ready("db").await;
}
