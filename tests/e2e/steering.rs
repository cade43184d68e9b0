//! What an approval, a policy, an expedite and a rollback cover, and from when.

use ballast_lab::simulator;

use crate::harness::*;

fn destroying() -> Workload {
    Workload::db().replicas(2).sets(WHEN_SCALED, "Delete")
}

/// Waits until the member has the claims of this many pods, and gives them.
async fn claims_become(case: &Case, member: &str, count: usize) -> Vec<(String, Value)> {
    let look = async || Some(case.member(member).uids("PersistentVolumeClaim").await).filter(|it| it.len() == count);
    case.until(&format!("{count} claims"), look).await
}

/// Checks that Ballast asks before it undoes a scale-up by hand, and then lets it.
async fn scale_up_by_hand(case: &Case) {
    case.member("a").set("StatefulSet", "db", "/spec/replicas", 2).await;
    let claims = claims_become(case, "a", 2).await;
    let asks = async || {
        assert_eq!(case.member("a").uids("PersistentVolumeClaim").await, claims);
        case.status("db").await?.attention.into_iter().find(|it| it.reason == "Approval")
    };
    assert_contains(&case.until("a new approval to be asked for", asks).await.message, "data-db-1");
    case.ballast(&["approve", "db"]).await;
    claims_become(case, "a", 1).await;
    case.ready("db").await;
}

#[tokio::test]
async fn drift_repair_does_not_ride_on_an_approval_that_is_spent() {
    let case = Case::one("approval-spent").await;
    case.roll_out(&destroying()).await;
    case.apply(&destroying().replicas(1)).await;
    case.reports("Approval").await;
    case.ballast(&["approve", "db"]).await;
    claims_become(&case, "a", 1).await;
    case.ready("db").await;
    scale_up_by_hand(&case).await;
    scale_up_by_hand(&case).await;
}

#[tokio::test]
async fn a_claim_that_is_made_again_in_mid_change_is_not_the_one_that_was_approved() {
    let case = Case::one("approval-mid-change").await;
    case.roll_out(&destroying()).await;
    case.apply(&destroying().replicas(1).spec("/rollout/settle", "8s")).await;
    case.reports("Approval").await;
    case.ballast(&["approve", "db"]).await;
    claims_become(&case, "a", 1).await;
    scale_up_by_hand(&case).await;
}

#[tokio::test]
async fn an_approval_that_waits_its_turn_does_not_cover_a_claim_that_is_made_again() {
    let case = Case::one("approval-pending").await;
    let member = case.member("a");
    case.roll_out(&destroying()).await;
    case.ballast(&["pause", "db"]).await;
    case.apply(&destroying().replicas(1)).await;
    case.reports("Approval").await;
    case.ballast(&["approve", "db"]).await;
    case.reports("Paused").await;
    member.set("StatefulSet", "db", "/spec/replicas", 1).await;
    claims_become(&case, "a", 1).await;
    member.set("StatefulSet", "db", "/spec/replicas", 2).await;
    case.tags_become("a", &["1"; 2]).await;
    calm().await;
    case.ballast(&["resume", "db"]).await;
    calm().await;
    assert_eq!(member.list("PersistentVolumeClaim").await.len(), 2);
    case.reports("Approval").await;
}

#[tokio::test]
async fn a_cluster_whose_claims_were_not_shown_needs_its_own_approval() {
    let case = Private::new("approval-late", &["a", "b"], |launch| launch).await;
    case.roll_out(&destroying()).await;
    case.member_in("b").link.cut();
    case.reports("Unreachable").await;
    case.apply(&destroying().replicas(1)).await;
    case.reports("Approval").await;
    case.ballast(&["approve", "db"]).await;
    claims_become(&case, "a", 1).await;
    case.member_in("b").link.restore();
    case.status_when("db", "b to be back", |status| (status.clusters.unreachable == 0).then_some(())).await;
    calm().await;
    assert_eq!(case.member("b").list("PersistentVolumeClaim").await.len(), 2);
    assert_eq!(case.reports("Approval").await.cluster, case.member_in("b").name);
}

/// Drops the set `old` under the policy `before`, and applies `edit` of that while a new pod is starting.
async fn drop_a_set(namespace: &str, before: &str, edit: impl Fn(Workload) -> Workload) -> Case {
    let case = Case::one(namespace).await;
    let db = Workload::db().replicas(1).spec("/deletionPolicy", before);
    case.roll_out(&db.clone().with(stateful_set("old")).replicas(1).sets(WHEN_DELETED, "Retain")).await;
    case.apply(&db.clone().held_back()).await;
    case.tags_become("a", &["starting!", "1"]).await;
    case.apply(&edit(db.held_back())).await;
    calm().await;
    case.member("a").annotate("Pod", "db-0", simulator::READY, "true").await;
    case
}

#[tokio::test]
async fn a_policy_that_is_edited_in_mid_change_takes_effect_at_once() {
    let run = async |namespace, before, after| {
        let case = drop_a_set(namespace, before, |db| db.spec("/deletionPolicy", after)).await;
        case.ready("db").await;
        case.member("a").find("StatefulSet", "old").await.is_some()
    };
    assert_eq!(tokio::join!(run("to-orphan", "Delete", "Orphan"), run("to-delete", "Orphan", "Delete")), (true, false));
}

#[tokio::test]
async fn a_set_stays_if_the_policy_comes_with_a_revision_that_is_refused_or_that_lists_it_again() {
    let run = async |namespace, before, after, lists_it: bool| {
        let edit = |db: Workload| {
            let db = if lists_it { db.with(stateful_set("old")).replicas(1) } else { db };
            db.spec("/deletionPolicy", after).sets("/spec/misspelt", true)
        };
        let case = drop_a_set(namespace, before, edit).await;
        let left = async || match case.member("a").find("StatefulSet", "old").await {
            Some(set) => set.label("ballast.dev/workload").is_none().then_some(true),
            None => Some(false),
        };
        assert!(case.until("the change to end", left).await, "{namespace}: the set was deleted");
    };
    tokio::join!(run("refused-orphan", "Delete", "Orphan", false), run("refused-delete", "Orphan", "Delete", true));
}

fn staged(canary: Value, production: Value) -> Workload {
    let mut stages = json!([canary, production]);
    stages.put("/0/name", "canary");
    stages.put("/0/clusters", json!({"matchLabels": {"shared": "a"}}));
    stages.put("/1/name", "production");
    stages.put("/1/clusters", json!({}));
    Workload::db().replicas(1).spec("/rollout/stages", stages)
}

#[tokio::test]
async fn a_broken_cluster_that_uses_up_the_budget_can_take_the_revision_out_of_turn() {
    let case = Case::in_members("out-of-turn", &["a", "b"]).await;
    let db = staged(json!({}), json!({}));
    case.roll_out(&db).await;
    let budget = json!({"spec": {"namespaces": ["out-of-turn"], "maxUnavailable": 1}});
    case.hub.apply(&object("FleetBudget", "out-of-turn", budget)).await;
    case.member("b").annotate("Pod", "db-0", simulator::READY, "false").await;
    case.reports("PeerUnready").await;
    let witness = case.witness().await;
    case.apply(&db.image("2")).await;
    assert_contains(&case.reports("Permit").await.message, "ballast expedite db -n out-of-turn --cluster b");

    case.ballast(&["expedite", "db", "--cluster", "b"]).await;
    case.ready("db").await;
    witness.timeline().await.assert_safe().assert_stops(&["b/db-0", "a/db-0"]);
    assert_contains(&case.ballast(&["status", "db"]).await, "out of turn");
}

#[tokio::test]
async fn a_rollback_skips_soaks_and_approvals_and_holds_when_a_secret_gains_a_key() {
    let case = Case::in_members("rollback-gates", &["a", "b"]).await;
    case.hub.apply(&secret("login", json!({"password": "x"}))).await;
    let with_secret = |db: Workload| db.spec("/secrets", json!([{"name": "login"}]));
    let db = with_secret(staged(json!({}), json!({})));
    case.roll_out(&db).await;
    case.roll_out(&db.image("2")).await;
    case.roll_out(&with_secret(staged(json!({"soak": "30m"}), json!({"approval": true}))).image("2")).await;
    let witness = case.witness().await;
    case.ballast(&["rollback", "db", "--wait", "--timeout", "40s"]).await;

    case.hub.apply(&secret("login", json!({"password": "x", "token": "y"}))).await;
    case.until("the key", async || case.member("a").get("Secret", "login").await["data"].get("token").cloned()).await;
    witness.after_calm().await.assert_safe().assert_stops(&["a/db-0", "b/db-0"]);
    assert_eq!([case.tags("a").await, case.tags("b").await], [["1"]; 2]);
}
