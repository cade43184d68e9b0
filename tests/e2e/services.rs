//! Preflight judges the workload as a whole: which pods each Service reaches, and which budgets will exist.

use ballast_lab::{Change, simulator::READY};

use crate::harness::*;

const SELECTOR: &str = "/spec/selector";
const LABELS: &str = "/spec/template/metadata/labels";

async fn assert_each_is_refused(case: &Case, edits: &[(Workload, &str, &str)]) {
    let witness = case.witness().await;
    for (workload, service, field) in edits {
        case.apply(workload).await;
        let refusal = case.reports("UnsafeChange").await;
        assert_eq!((refusal.object, refusal.field.as_str()), (format!("Service/{service}"), *field));
    }
    witness.assert_untouched().await;
}

#[tokio::test]
async fn a_service_that_would_lose_all_its_pods_is_refused() {
    let case = Case::one("no-endpoints").await;
    let db = Workload::db().replicas(2).sets(LABELS, json!({"app": "db", "tier": "data", "team": "x"}));
    let db = db.with(service("tier", json!({"tier": "data"})));
    case.roll_out(&db).await;
    case.member("a").apply(&service("theirs", json!({"team": "x"}))).await;
    let selects = |selector: Value| db.clone().edit("Service", "db", SELECTOR, selector);
    let edits = [
        (selects(json!({"app": "nobody"})), "db", "spec.selector"),
        (selects(json!({"app": "db", "misspelt": "key"})), "db", "spec.selector"),
        (selects(json!({"statefulset.kubernetes.io/pod-name": "db-7"})), "db", "spec.selector"),
        (selects(Value::Null), "db", "spec.selector"),
        (db.clone().sets(&format!("{LABELS}/tier"), "storage"), "tier", "spec.selector"),
        (db.clone().sets(&format!("{LABELS}/team"), Value::Null), "theirs", "spec.selector"),
        (db.clone().edit("Service", "db", "/spec/clusterIP", Value::Null), "db", "spec.clusterIP"),
    ];
    assert_each_is_refused(&case, &edits).await;
}

#[tokio::test]
async fn restarts_removed_components_and_labels_set_at_run_time_are_not_refused() {
    let case = Case::one("endpoints-fine").await;
    let second = service("second", json!({"statefulset.kubernetes.io/pod-name": "db-1"}));
    let db = Workload::db().replicas(2).with(second).with(service("proxy", json!({"app": "proxy"})));
    case.roll_out(&db.clone().with(deployment("proxy", "1"))).await;
    case.member("a").set("Pod", "db-0", "/metadata/labels/role", "master").await;
    let db = db.edit("Service", "db", SELECTOR, json!({"app": "db", "role": "master"}));
    case.roll_out(&db).await;
    case.roll_out(&db.edit("Service", "db", "/spec/selector/role", "primary").image("2").replicas(1)).await;
}

#[tokio::test]
async fn a_service_moves_to_new_pods_only_once_they_are_ready_even_after_a_crash() {
    let case = Private::one("repointed").await;
    let (member, db) = (case.member("a"), Workload::db().replicas(1));
    case.roll_out(&db.clone().with(service("front", json!({"app": "db"})))).await;
    let mut successor = stateful_set("next");
    successor.put("/spec/replicas", 1);
    successor.put("/spec/template/metadata/annotations", json!({READY: "false"}));
    case.apply(&db.with(service("front", json!({"app": "next"}))).with(successor)).await;
    case.tags_become("a", &["1", "1!"]).await;
    case.a().agent.restart().unwrap();
    case.a().agent.ready().await.unwrap();
    calm().await;
    assert_eq!(member.get("Service", "front").await["spec"]["selector"]["app"], "db");
    member.annotate("Pod", "next-0", READY, "true").await;
    case.ready("db").await;
    assert_eq!(member.get("Service", "front").await["spec"]["selector"]["app"], "next");
}

#[tokio::test]
async fn a_port_that_the_running_pods_lack_is_refused() {
    let case = Case::one("port-renamed").await;
    let db = |name: &str, number: u16, target: Value| {
        let db = Workload::db()
            .replicas(2)
            .sets(&format!("{CONTAINER}/ports"), json!([{"name": name, "containerPort": number}]));
        db.edit("Service", "db", "/spec/ports/0/targetPort", target)
    };
    case.roll_out(&db("pg", 5432, json!("pg"))).await;
    let edits = [
        db("sql", 5432, json!("sql")),
        db("sql", 5432, json!("pg")),
        db("pg", 6432, json!(6432)),
        db("pg", 5432, json!(5433)),
    ];
    assert_each_is_refused(&case, &edits.map(|edit| (edit, "db", "spec.ports"))).await;
    // The way that the message suggests.
    case.roll_out(&db("sql", 5432, json!(5432))).await;
    case.roll_out(&db("sql", 5432, json!("sql"))).await;
}

#[tokio::test]
async fn the_service_that_names_a_sets_pods_is_not_deleted_from_under_them() {
    let case = Case::one("governing").await;
    let db = Workload::db().replicas(1);
    case.roll_out(&db.clone().with(service("extra", json!({"app": "db"})))).await;
    case.roll_out(&db.without("Service", "db")).await;
    assert_eq!(case.member("a").uids("Service").await.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["db"]);
}

#[tokio::test]
async fn pods_stop_under_the_budgets_of_the_new_revision() {
    let case = Case::one("budget-renamed").await;
    let db = |tag, budget| Workload::db().replicas(2).image(tag).with(disruption_budget(budget, "maxUnavailable", 1));
    case.roll_out(&db("1", "old")).await;
    let witness = case.witness().await;
    case.roll_out(&db("2", "new")).await;
    case.apply(&db("crash", "newer")).await;
    case.reports("CrashLooping").await;
    let budgets = case.member("a").list("PodDisruptionBudget").await;
    assert_eq!(budgets.iter().map(Value::name).collect::<Vec<_>>(), ["new"]);

    // One that allows no stop does not hold up the revision that removes it.
    case.roll_out(&db("2", "new").with(disruption_budget("new", "maxUnavailable", 0))).await;
    case.roll_out(&Workload::db().replicas(2).image("3")).await;
    assert_eq!(witness.timeline().await.assert_safe().of(Change::PodStopped).len(), 6);
}

#[tokio::test]
async fn a_network_policy_may_not_leave_the_running_pods_to_one_that_denies_all() {
    let case = Case::one("policy-moved").await;
    let policy = |name, selector: Value| object("NetworkPolicy", name, json!({"spec": {"podSelector": selector}}));
    let db = |chart: &str| {
        let db = Workload::db().replicas(1).sets(&format!("{LABELS}/chart"), chart);
        db.with(policy("db", json!({"matchLabels": {"chart": chart}})))
    };
    case.roll_out(&db("1")).await;
    case.roll_out(&db("2")).await;
    case.member("a").apply(&policy("deny", json!({}))).await;
    let witness = case.witness().await;
    case.apply(&db("3")).await;
    assert_contains(&case.reports("UnsafeChange").await.message, "NetworkPolicy/deny");
    witness.assert_untouched().await;
}
