//! How the agent behaves towards its API server.

use std::sync::{Arc, Mutex};

use ballast_lab::Fault;

use crate::harness::*;

#[tokio::test]
async fn a_delete_means_the_same_without_its_body() {
    let case = Private::one("bodiless").await;
    let db = Workload::db().replicas(2);
    case.roll_out(&db).await;
    let sent = Arc::new(Mutex::new(Vec::new()));
    let record = sent.clone();
    case.a().api.set_rule(move |request| {
        if request.method == "DELETE" || request.path.ends_with("/eviction") {
            record.lock().unwrap().push(request.clone());
        }
        Fault::Pass
    });
    case.roll_out(&db.replicas(1).sets(CLAIM_LABEL, "daily")).await;

    let sent = sent.lock().unwrap().clone();
    assert!(sent.iter().any(|it| it.is_dry_run() && it.path.ends_with("/eviction")));
    assert!(sent.iter().all(|it| it.is_dry_run() == it.query.contains("dryRun=All")), "{sent:#?}");
    let deletes: Vec<_> = sent.iter().filter(|it| it.path.ends_with("/statefulsets/db")).collect();
    assert!(deletes.iter().any(|it| it.is_dry_run()) && deletes.iter().any(|it| !it.is_dry_run()));
    for delete in deletes {
        assert_contains(&delete.query, "propagationPolicy=Orphan");
        // It names the old set, so the server refuses it for the new one.
        let mut again = kube::core::Request::new("").delete("it", &Default::default()).unwrap().map(|_| Vec::new());
        *again.uri_mut() = format!("{}?{}", delete.path, delete.query).parse().unwrap();
        let refusal = case.cluster("a").client().request_text(again).await.unwrap_err();
        assert!(matches!(&refusal, kube::Error::Api(status) if status.code == 409), "{refusal}");
    }
}

#[tokio::test]
async fn an_overloaded_server_is_no_disruption_budget() {
    let case = Private::one("overloaded").await;
    let db = Workload::db().replicas(1);
    case.roll_out(&db).await;
    case.a().api.set_rule(|request| {
        if request.path.ends_with("/eviction") { Fault::Reply(429, "TooManyRequests") } else { Fault::Pass }
    });
    case.apply(&db.image("2")).await;
    let names_it = |it: &&ballast_core::spec::Attention| it.message.contains("TooManyRequests");
    let wait = case.status_when("db", "the answer", |status| status.attention.iter().find(names_it).cloned()).await;
    assert_eq!(wait.reason, "Unobserved");
    case.a().api.restore();
    case.ready("db").await;
}

#[tokio::test]
async fn one_object_with_a_time_out_of_range_hides_no_other() {
    let case = Case::one("end-of-time").await;
    // The lab's simulated nodes cannot read such a pod either, so the changes below need none of them.
    let (cluster, agent) = own_member("end-of-time", "end-of-time".into()).await;
    let db = Workload::db().replicas(1).spec("/clusters", json!({"matchLabels": {"case": "end-of-time"}}));
    case.roll_out(&db).await;
    let member = Objects::new(&cluster, "end-of-time");
    let mut conditions = member.get("Pod", "db-0").await.items("/status/conditions").to_vec();
    conditions.push(json!({"type": "Leased", "status": "True", "lastTransitionTime": "9999-12-31T23:59:59Z"}));
    member.set_status("Pod", "db-0", json!({"conditions": conditions})).await;
    case.roll_out(&db.clone().with(config_map("settings", "watched"))).await;
    agent.restart().unwrap();
    case.roll_out(&db.with(config_map("settings", "listed"))).await;
}

#[tokio::test]
async fn a_kind_is_watched_only_while_a_workload_has_it() {
    let case = Private::one("watches").await;
    let watched = async || {
        let metrics = kube::core::Request::new("").get("metrics", &Default::default()).unwrap();
        let metrics = case.cluster("a").client().request_text(metrics).await.unwrap();
        let is_watch = |line: &&str| {
            ["apiserver_longrunning_requests", "networkpolicies", "namespace"].iter().all(|it| line.contains(it))
        };
        metrics.lines().filter(is_watch).any(|line| !line.ends_with(" 0"))
    };
    let becomes = async |wanted: bool| {
        // Each look makes the server print all its metrics.
        let look = async || {
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
            (watched().await == wanted).then_some(())
        };
        case.until(&format!("the watch to be {wanted}"), look).await;
    };
    let db = Workload::db().replicas(1);
    let fenced = db.clone().with(object("NetworkPolicy", "fence", json!({"spec": {"podSelector": {}}})));
    let file = fleet().await.lab().dir().join("watches.json");
    std::fs::write(&file, fenced.resource(&json!({"matchLabels": {"case": "watches"}})).to_string()).unwrap();
    case.ballast(&["plan", "-f", file.to_str().unwrap()]).await;
    becomes(false).await;

    case.roll_out(&fenced).await;
    assert!(watched().await);
    case.roll_out(&db).await;
    becomes(false).await;
    case.roll_out(&fenced).await;
    case.hub.delete("FleetWorkload", "db").await;
    becomes(false).await;
}
