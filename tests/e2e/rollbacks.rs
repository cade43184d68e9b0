//! A rollback brings the pods back, whatever else cannot be undone.

use ballast_lab::{Webhook, simulator};

use crate::harness::*;

#[tokio::test]
async fn a_claim_that_grew_is_left_and_the_old_image_runs_again() {
    let case = Case::one("back-grown").await;
    let db = |size| Workload::db().replicas(1).on_plain_claim(plain_claim("store", size));
    case.roll_out(&db("1Gi")).await;
    case.apply(&db("2Gi").image("crash")).await;
    assert_contains(&case.reports("CrashLooping").await.message, "PersistentVolumeClaim/store");
    assert_eq!(case.tags("a").await, ["1"]);

    // As after a `git revert`.
    case.roll_out(&db("1Gi")).await;
    assert_contains(&case.ballast(&["status", "db"]).await, "cannot shrink");
}

#[tokio::test]
async fn objects_that_refuse_to_go_back_are_named_and_hold_up_no_pod() {
    let case = Case::one("back-refused").await;
    let db = Workload::db().replicas(1).with(config_map("extra", "old"));
    case.roll_out(&db).await;
    let has_two_ports = |service: &Value| service.items("/spec/ports").len() == 2;
    let policy =
        Webhook::deny_unless(case.cluster("a"), &case.namespace, "services", "no", has_two_ports).await.unwrap();
    let frozen = db.with(config_map("extra", "new")).edit("ConfigMap", "extra", "/immutable", true);
    let ports = json!([{"name": "sql", "port": 5432}, {"name": "admin", "port": 8080}]);
    case.apply(&frozen.edit("Service", "db", "/spec/ports", ports).image("crash")).await;
    let message = case.reports("CrashLooping").await.message;
    assert_contains(&message, "not put back: ConfigMap/extra");
    assert_contains(&message, "not put back: Service/db");
    assert_eq!(case.tags("a").await, ["1"]);
    policy.remove().await.unwrap();
}

#[tokio::test]
async fn added_pods_go_though_a_lower_one_of_them_is_broken() {
    let parallel = |db: Workload| db.sets("/spec/podManagementPolicy", "Parallel");
    let db = Workload::db().replicas(1).with(disruption_budget("db", "maxUnavailable", 1));
    let added_set = (parallel(db.clone()), parallel(db.clone().with(stateful_set("extra"))), "extra-0");
    let scale_up = (parallel(db.clone()), parallel(db.clone().replicas(4)), "db-1");
    let ordered_scale_up = (db.clone(), db.replicas(4), "db-1");
    let cases = [added_set, scale_up, ordered_scale_up].into_iter().zip(0..);
    let runs = cases.map(async |((before, after, broken), number)| {
        let case = Case::one(&format!("back-added-{number}")).await;
        case.roll_out(&before).await;
        let witness = case.witness().await;
        case.apply(&after.spec("/rollout/settle", "5s").spec("/rollout/podTimeout", "10s")).await;
        case.tags_become("a", &["1"; 4]).await;
        case.member("a").annotate("Pod", broken, simulator::READY, "false").await;
        case.reports("ReadyTimeout").await;
        assert_eq!(case.tags("a").await, ["1"]);
        assert!(!witness.timeline().await.stops().contains(&"a/db-0".into()));
    });
    futures::future::join_all(runs).await;
}

#[tokio::test]
async fn an_added_pod_that_does_not_stop_keeps_no_other_from_its_cure() {
    let case = Case::one("back-stuck").await;
    let db = Workload::db().replicas(1);
    case.roll_out(&db).await;
    let mut extra = stateful_set("extra");
    extra.put("/spec/replicas", 1);
    extra.put("/spec/template/metadata/annotations", json!({simulator::HANG_TERMINATING: "true"}));
    case.apply(&db.image("crash").with(extra)).await;
    case.reports("RollingBack").await;
    case.tags_become("a", &["1", "1!"]).await;
    case.member("a").annotate("Pod", "extra-0", simulator::HANG_TERMINATING, "false").await;
    case.reports("CrashLooping").await;
}

#[tokio::test]
async fn pods_from_before_kubernetes_changed_its_template_hash_are_not_restarted() {
    let case = Case::one("back-rehashed").await;
    let member = case.member("a");
    case.roll_out(&Workload::db()).await;
    // The set, its revision and its pods are made to look as Kubernetes 1.33 left them. A hold keeps Ballast away.
    member.annotate("StatefulSet", "db", "ballast.dev/hold", "true").await;
    case.reports("Held").await;
    let current = member.list("ControllerRevision").await.remove(0);
    let mut old = object("ControllerRevision", "db-old", json!({"revision": 2, "data": current["data"]}));
    old["data"]["spec"]["template"]["metadata"]["creationTimestamp"] = Value::Null;
    old.put("/metadata/labels", json!({"app": "db", "controller.kubernetes.io/hash": "old"}));
    old.put("/metadata/ownerReferences", current.at("/metadata/ownerReferences").clone());
    member.create_as("kube-controller-manager", &old).await;
    member.delete("ControllerRevision", current.name()).await;
    for pod in ["db-0", "db-1", "db-2"] {
        member.set("Pod", pod, "/metadata/labels/controller-revision-hash", "db-old").await;
    }
    let witness = case.witness().await;
    member.annotate("StatefulSet", "db", "ballast.dev/hold", Value::Null).await;

    case.apply(&Workload::db().image("crash")).await;
    case.reports("CrashLooping").await;
    witness.timeline().await.assert_stops(&["a/db-2", "a/db-2"]);
}

#[tokio::test]
async fn a_secret_that_only_the_old_pod_can_bring_back_is_not_waited_for() {
    let case = Case::one("back-synced").await;
    let member = case.prepare_member("a").await;
    member.apply(&secret("synced", json!({"password": "x"}))).await;
    let driver = json!({"driver": "secrets-store.csi.k8s.io", "volumeAttributes": {"secretProviderClass": "vault"}});
    let db = Workload::db().replicas(1);
    case.roll_out(
        &db.clone()
            .using_secret("synced")
            .sets("/spec/template/spec/volumes", json!([{"name": "store", "csi": driver}])),
    )
    .await;
    case.apply(&db.image("never-ready").spec("/rollout/podTimeout", "5s")).await;
    // The driver keeps the Secret only while a pod has it mounted.
    case.tags_become("a", &["never-ready!"]).await;
    member.delete("Secret", "synced").await;
    case.tags_become("a", &["1!"]).await;
    member.apply(&secret("synced", json!({"password": "x"}))).await;
    case.tags_become("a", &["1"]).await;
}
