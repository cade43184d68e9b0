//! Workloads, sets and clusters that go.

use crate::harness::*;

const STRATEGY: &str = "/spec/updateStrategy/type";

async fn delete_workload(case: &Case) {
    case.hub.delete("FleetWorkload", "db").await;
    case.gone(&case.hub, "FleetWorkload", "db").await;
}

async fn handed_back(case: &Case, member: &str, set: &str) -> Value {
    let look = async || {
        Some(case.member(member).get("StatefulSet", set).await).filter(|it| it.label("ballast.dev/workload").is_none())
    };
    case.until("the set to be handed back", look).await
}

#[tokio::test]
async fn a_deleted_workload_keeps_running_and_can_be_taken_up_again() {
    let case = Case::one("orphan").await;
    case.roll_out(&Workload::db()).await;
    case.ballast(&["restart", "db"]).await;
    case.status_when("db", "revision 2", |status| (status.completed_revision == Some(2)).then_some(())).await;
    let witness = case.witness().await;
    delete_workload(&case).await;
    assert_eq!(handed_back(&case, "a", "db").await.text(STRATEGY), Some("RollingUpdate"));
    case.roll_out(&Workload::db()).await;
    witness.after_calm().await.assert_undisturbed();
}

#[tokio::test]
async fn deleting_a_workload_in_mid_rollout_or_after_an_abort_stops_no_further_pod() {
    for (tag, left) in [("slow", "slow"), ("unpullable", "unpullable!")] {
        let case = Case::one(&format!("orphan-{tag}")).await;
        case.roll_out(&Workload::db()).await;
        let witness = case.witness().await;
        case.apply(&Workload::db().image(tag).spec("/rollout/onUpdateFailure", "Abort")).await;
        case.tags_become("a", &["1", "1", &format!("{tag}!")]).await;
        delete_workload(&case).await;
        assert_eq!(handed_back(&case, "a", "db").await.text(STRATEGY), Some("OnDelete"));
        case.tags_become("a", &["1", "1", left]).await;
        witness.after_calm().await.assert_stops(&["a/db-2"]);
    }
}

#[tokio::test]
async fn delete_removes_the_workload_a_cluster_at_a_time_and_keeps_its_data() {
    let case = Case::in_members("delete", &["a", "b"]).await;
    case.hub.apply(&secret("login", json!({"password": "x"}))).await;
    let db = Workload::db().using_config(config_map("settings", "1")).spec("/secrets", json!([{"name": "login"}]));
    case.roll_out(&db.spec("/deletionPolicy", "Delete")).await;
    let witness = case.witness().await;
    delete_workload(&case).await;

    for member in ["a", "b"].map(|member| case.member(member)) {
        for (kind, left) in
            [("StatefulSet", 0), ("Pod", 0), ("Service", 0), ("Secret", 1), ("PersistentVolumeClaim", 3)]
        {
            assert_eq!(member.list(kind).await.len(), left, "{kind}");
        }
        assert_eq!(member.find("ConfigMap", "settings").await, None);
    }
    let seen = witness.timeline().await;
    assert_eq!(seen.events.chunk_by(|one, next| one.cluster == next.cluster).count(), 2, "{seen}");
}

#[tokio::test]
async fn a_delete_that_would_destroy_claims_waits_for_approval() {
    let case = Case::one("delete-claims").await;
    let db = Workload::db().sets(WHEN_DELETED, "Delete").spec("/deletionPolicy", "Delete");
    case.roll_out(&db).await;
    // A set with no pods still takes its claims with it.
    case.apply(&db.replicas(0)).await;
    case.reports("Approval").await;
    case.ballast(&["approve", "db"]).await;
    case.ready("db").await;
    let witness = case.witness().await;
    case.hub.delete("FleetWorkload", "db").await;
    assert_contains(&case.reports("Approval").await.message, "data-db-0");
    witness.assert_untouched().await;
    case.ballast(&["approve", "db"]).await;
    case.gone(&case.hub, "FleetWorkload", "db").await;
    assert_eq!(case.member("a").find("StatefulSet", "db").await, None);
}

#[tokio::test]
async fn a_dropped_set_keeps_running_with_what_it_needs_and_other_objects_are_pruned() {
    let case = Case::one("dropped").await;
    let member = case.member("a");
    let both = Workload::db().with(stateful_set("old")).using_config(config_map("settings", "1"));
    case.roll_out(&both.clone().with(config_map("unused", "1"))).await;
    let witness = case.witness().await;
    case.roll_out(&both).await;
    assert_eq!(member.find("ConfigMap", "unused").await, None);

    case.roll_out(&both.without("StatefulSet", "old")).await;
    handed_back(&case, "a", "old").await;
    witness.timeline().await.assert_undisturbed();
    // The workload no longer needs it, but the set that was left behind does.
    case.roll_out(&Workload::db()).await;
    member.get("ConfigMap", "settings").await;
}

#[tokio::test]
async fn a_selector_that_matches_nothing_deletes_and_restarts_nothing() {
    let case = Case::one("deselected").await;
    let db = Workload::db().spec("/deletionPolicy", "Delete");
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.apply(&db.clone().spec("/clusters", json!({"matchLabels": {"no": "such"}}))).await;
    handed_back(&case, "a", "db").await;
    case.roll_out(&db).await;
    witness.after_calm().await.assert_undisturbed();
    assert!(witness.writes().iter().all(|write| write.verb != "delete"));
}

#[tokio::test]
async fn an_offline_cluster_does_not_wedge_a_deletion_and_keeps_its_pods() {
    let case = Private::one("offline-delete").await;
    case.roll_out(&Workload::db().spec("/deletionPolicy", "Delete")).await;
    let witness = case.witness().await;
    case.a().link.cut();
    case.status_when("db", "Unreachable", |status| (status.clusters.unreachable == 1).then_some(())).await;
    delete_workload(&case).await;
    case.a().link.restore();
    handed_back(&case, "a", "db").await;
    witness.after_calm().await.assert_undisturbed();
}

#[tokio::test]
async fn eject_hands_workloads_back_with_neither_hub_nor_agent() {
    let case = Private::one("eject").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;
    case.a().agent.process().kill().unwrap();
    let mut eject = fleet().await.ballast().unwrap();
    eject.env("KUBECONFIG", case.cluster("a").kubeconfig()).args([
        "eject",
        "db",
        "-n",
        "eject",
        "--agent-namespace",
        "eject-agent",
    ]);
    let output = eject.output().await.unwrap();
    assert_contains(&String::from_utf8_lossy(&[output.stdout, output.stderr].concat()), "eject/db: handed back");
    assert_eq!(handed_back(&case, "a", "db").await.text(STRATEGY), Some("RollingUpdate"));
    witness.after_calm().await.assert_undisturbed();
}
