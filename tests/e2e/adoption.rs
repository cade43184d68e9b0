//! Taking workloads over, and keeping them as they are.

use crate::harness::*;

/// Installs the workload's manifests by hand, as another tool would.
async fn install(case: &Case, manager: &str, mut workload: Workload, metadata: Value) -> Objects {
    let member = case.prepare_member("a").await;
    for manifest in workload.manifests() {
        ballast_core::member::ownership::fill(&mut manifest["metadata"], &metadata);
        member.create_as(manager, manifest).await;
    }
    case.tags_become("a", &["1"; 3]).await;
    member
}

#[tokio::test]
async fn adopting_a_helm_release_restarts_nothing_and_takes_over_its_fields() {
    let case = Case::one("adopt-helm").await;
    let checksum = "/spec/template/metadata/annotations/checksum";
    let db = Workload::db().using_config(config_map("settings", "1")).using_secret("login");
    let release =
        db.clone().sets(checksum, "old").with(object("Secret", "login", json!({"stringData": {"password": "live"}})));
    let marks =
        json!({"annotations": {"meta.helm.sh/release-name": "store", "meta.helm.sh/release-namespace": "adopt-helm"}});
    let member = install(&case, "helm", release, marks).await;

    let witness = case.witness().await;
    case.hub.apply(&secret("login", json!({"password": "rendered-again"}))).await;
    let db = db
        .spec("/secrets", json!([{"name": "login"}]))
        .spec("/keepLive", json!([{"kind": "StatefulSet", "path": checksum}]));
    case.apply(&db).await;
    assert_contains(&case.reports("NotOwned").await.message, "adopt: true");
    witness.assert_untouched().await;

    let db = db.spec("/adopt", true);
    case.roll_out(&db).await;
    witness.after_calm().await.assert_undisturbed();
    assert_eq!(secret_value(&member.get("Secret", "login").await, "password"), "live");
    for (kind, name) in [("StatefulSet", "db"), ("Service", "db"), ("ConfigMap", "settings"), ("Secret", "login")] {
        let adopted = member.get(kind, name).await;
        assert_eq!(adopted.annotation("helm.sh/resource-policy"), Some("keep"), "{kind}");
        assert!(adopted.annotation("ballast.dev/handover").is_some(), "{kind}");
    }
    assert_contains(&case.ballast(&["status", "db"]).await, "owner=helm,name=store");

    // Helm owned this field too.
    case.roll_out(&db.sets(&format!("{CONTAINER}/env"), Value::Null)).await;
    assert!(member.get("Pod", "db-0").await.at("/spec/containers/0/env").is_null());
    witness.timeline().await.assert_safe();
}

#[tokio::test]
async fn adoption_keeps_argo_cd_and_flux_from_pruning() {
    for (manager, marks, protection) in [
        ("argocd-controller", json!({}), "argocd.argoproj.io/sync-options"),
        (
            "kustomize-controller",
            json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}),
            "kustomize.toolkit.fluxcd.io/prune",
        ),
    ] {
        let case = Case::one(&format!("adopt-{manager}")).await;
        let member = install(&case, manager, Workload::db(), marks).await;
        let witness = case.witness().await;
        case.roll_out(&Workload::db().spec("/adopt", true)).await;
        // The marks outlive a recreate as well.
        case.roll_out(&Workload::db().sets(CLAIM_LABEL, "daily")).await;
        for kind in ["StatefulSet", "Service"] {
            assert!(member.get(kind, "db").await.annotation(protection).is_some(), "{kind}");
        }
        witness.timeline().await.assert_undisturbed();
    }
}

#[tokio::test]
async fn an_adoption_that_fails_goes_back_to_what_was_found() {
    let case = Case::one("adopt-fails").await;
    let member = install(
        &case,
        "kubectl-client-side-apply",
        Workload::db().using_config(config_map("settings", "1")),
        json!({}),
    )
    .await;
    let witness = case.witness().await;
    case.apply(&Workload::db().using_config(config_map("settings", "2")).image("unpullable").spec("/adopt", true))
        .await;
    case.reports("ImagePullFailed").await;
    case.tags_become("a", &["1"; 3]).await;
    witness.after_calm().await.assert_safe().assert_stops(&["a/db-2", "a/db-2"]);
    assert_eq!(member.get("ConfigMap", "settings").await["data"]["setting"], "1");
}

#[tokio::test]
async fn what_a_controller_or_another_workload_owns_is_never_adopted() {
    let case = Case::one("not-owned").await;
    case.roll_out(&Workload::of("first", [stateful_set("db")])).await;
    case.apply(&Workload::db().spec("/adopt", true)).await;
    assert_contains(&case.reports("NotOwned").await.message, "not-owned/first");

    let member = case.member("a");
    let uid = member.get("StatefulSet", "db").await["metadata"]["uid"].take();
    let mut map = config_map("settings", "1");
    map.put(
        "/metadata/ownerReferences",
        json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": uid, "controller": true}]),
    );
    member.apply(&map).await;
    case.apply(&Workload::of("db", [stateful_set("other"), config_map("settings", "2")]).spec("/adopt", true)).await;
    assert_contains(&case.reports("NotOwned").await.message, "controlled by StatefulSet/db");
}

#[tokio::test]
async fn drift_is_repaired_a_deleted_set_included_until_it_keeps_coming_back() {
    let case = Case::one("drift").await;
    let member = case.member("a");
    case.roll_out(&Workload::db()).await;
    let claims = member.uids("PersistentVolumeClaim").await;
    let witness = case.witness().await;
    let tamper = async || {
        member
            .set("StatefulSet", "db", "/spec/template/spec/containers", json!([{"name": "db", "image": "db:9"}]))
            .await
    };
    let repaired = async || (member.find("StatefulSet", "db").await?.text(IMAGE) == Some("db:1")).then_some(());

    for _ in 0..2 {
        tamper().await;
        case.until("the repair", repaired).await;
        witness.after_calm().await.assert_undisturbed();
    }
    member.delete("StatefulSet", "db").await;
    case.until("the set", repaired).await;
    case.tags_become("a", &["1"; 3]).await;
    calm().await;
    case.ready("db").await;
    assert_eq!(member.uids("PersistentVolumeClaim").await, claims);

    tamper().await;
    assert_contains(&case.reports("Contested").await.message, "someone");
}

#[tokio::test]
async fn drift_is_only_named_under_report() {
    let case = Case::one("drift-report").await;
    case.roll_out(&Workload::db().with(config_map("settings", "1")).spec("/drift", "Report")).await;
    let witness = case.witness().await;
    case.member("a").set("ConfigMap", "settings", "/data/setting", "by-hand").await;
    assert_eq!(case.reports("Drifted").await.object, "ConfigMap/settings");
    witness.assert_untouched().await;
    case.member("a").set("ConfigMap", "settings", "/data/setting", "1").await;
    case.ready("db").await;
}

#[tokio::test]
async fn no_pod_stops_while_another_manager_undoes_the_change() {
    let case = Case::one("contested").await;
    let member = case.member("a");
    case.roll_out(&Workload::db()).await;
    case.apply(&Workload::db().image("slow")).await;
    case.tags_become("a", &["1", "1", "slow!"]).await;
    let witness = case.witness().await;
    member.set("StatefulSet", "db", "/spec/template/spec/containers", json!([{"name": "db", "image": "db:1"}])).await;
    case.tags_become("a", &["1", "1", "slow"]).await;
    assert_contains(&case.reports("Contested").await.message, "someone");
    witness.after_calm().await.assert_stops(&[]);
}

#[tokio::test]
async fn a_hold_stops_a_rollout_with_no_hub() {
    let case = Private::one("hold").await;
    let member = case.member("a");
    case.roll_out(&Workload::db()).await;
    case.apply(&Workload::db().image("slow")).await;
    case.tags_become("a", &["1", "1", "slow!"]).await;
    case.a().link.cut();
    member.annotate("StatefulSet", "db", "ballast.dev/hold", "true").await;
    case.tags_become("a", &["1", "1", "slow"]).await;
    case.witness().await.assert_untouched().await;

    // Cut off, it finishes what it began.
    member.annotate("StatefulSet", "db", "ballast.dev/hold", Value::Null).await;
    case.tags_become("a", &["slow"; 3]).await;
    member.annotate("StatefulSet", "db", "ballast.dev/hold", "true").await;
    case.a().link.restore();
    let witness = case.witness().await;
    case.apply(&Workload::db()).await;
    case.reports("Held").await;
    witness.assert_untouched().await;
}

#[tokio::test]
async fn a_rollback_spares_what_the_failed_revision_adopted() {
    let case = Case::one("adopt-later").await;
    let member = install(
        &case,
        "helm",
        Workload::of("old", [stateful_set("old"), service("old", json!({"app": "old"}))]),
        json!({}),
    )
    .await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;
    let both = Workload::db().image("unpullable").with(stateful_set("old")).with(service("old", json!({"app": "old"})));
    case.apply(&both.spec("/adopt", true)).await;
    case.reports("ImagePullFailed").await;
    witness.after_calm().await.assert_stops(&["a/db-2", "a/db-2"]);
    member.get("Service", "old").await;
}
