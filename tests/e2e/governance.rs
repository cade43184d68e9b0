//! Limits, stages and control across the fleet, starting from the examples in `deploy/examples`.

use ballast_core::spec::{StageState, WorkloadStatus};
use ballast_lab::{Change, Event, simulator};

use crate::harness::*;

/// An example's resources, kept to this test's clusters and namespace, and with no time spent settling.
fn example(case: &Case, name: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(format!("{}/deploy/examples/{name}.yaml", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let mut resources: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
    for resource in &mut resources {
        resource.put("/spec/clusters/matchLabels/case", case.namespace.as_str());
        if resource["kind"] == "FleetWorkload" {
            resource.put("/spec/rollout/settle", "0s");
            resource.put("/spec/rollout/podTimeout", "1m");
        }
    }
    resources
}

const EXAMPLE_IMAGE: &str = "/spec/manifests/1/spec/template/spec/containers/0/image";

fn stage_is(stage: usize, state: StageState) -> impl Fn(&WorkloadStatus) -> Option<()> {
    move |status| (status.stages.get(stage)?.state == state).then_some(())
}

fn ready_in(clusters: usize) -> impl Fn(&WorkloadStatus) -> Option<()> {
    move |status| (status.clusters.ready == clusters).then_some(())
}

#[tokio::test]
async fn the_canary_example_soaks_waits_for_approval_and_overrides_each_cluster() {
    let case = Private::three("canary").await;
    for (member, key, value) in
        [("a", "region", "eu"), ("c", "ring", "canary")].into_iter().chain(MEMBERS.map(|it| (it, "tier", "data")))
    {
        case.label(member, key, value).await;
    }
    let mut store = example(&case, "canary").remove(0);
    case.hub.apply(&store).await;
    case.status_when("store", "the soak", stage_is(0, StageState::Soaking)).await;
    case.ballast(&["expedite", "store"]).await;
    case.status_when("store", "the approval", stage_is(1, StageState::AwaitingApproval)).await;
    assert_eq!([case.tags("a").await.len(), case.tags("b").await.len(), case.tags("c").await.len()], [0, 0, 3]);
    case.ballast(&["approve", "store", "--reason", "the canary is healthy"]).await;
    assert_eq!(case.ready("store").await.stages[1].approved_by.as_deref(), Some(ballast_lab::ADMIN));
    let pods = case.member("a").list("Pod").await;
    assert_eq!((pods.len(), pods[0].text("/spec/containers/0/env/0/value")), (5, Some("canary-a")));

    // Neither the approval nor the haste carries over, and a canary that fails keeps the change from the rest.
    let witness = case.witness().await;
    store.put("/spec/rollout/stages/0/soak", "3s");
    store.put(EXAMPLE_IMAGE, "db:2");
    case.hub.apply(&store).await;
    case.status_when("store", "the approval", stage_is(1, StageState::AwaitingApproval)).await;
    store.put(EXAMPLE_IMAGE, "db:unpullable");
    case.hub.apply(&store).await;
    case.reports_of("store", "ImagePullFailed").await;
    assert!(witness.after_calm().await.events.iter().all(|event| event.cluster == "c"));

    case.ballast(&["rollback", "store", "--to", "1"]).await;
    case.tags_become("c", &["8.0"; 3]).await;
    assert!(witness.timeline().await.assert_safe().events.iter().all(|event| event.cluster == "c"));
    assert_eq!(
        case.hub.get("FleetWorkload", "store").await.text(EXAMPLE_IMAGE),
        Some("db:unpullable"),
        "no action edits the spec"
    );
    assert_contains(&case.ballast(&["history", "store"]).await, "the canary is healthy");
}

#[tokio::test]
async fn the_regional_example_keeps_every_budget_over_six_clusters_and_three_workloads() {
    let members = ["a", "b", "c", "d", "e", "f"];
    let region = |cluster: &str| members.iter().position(|it| *it == cluster).unwrap() / 2;
    let case = Private::new("regional", &members, |launch| launch).await;
    for member in members {
        case.label(member, "region", format!("region-{}", region(member))).await;
    }
    let names = ["orders", "search", "sessions"];
    let apply_all = async |tag| {
        for name in names {
            let workload = Workload::of(name, [stateful_set(name)])
                .replicas(1)
                .image(tag)
                .spec("/rollout/maxConcurrentClusters", "100%");
            let mut resource = workload.resource(&json!({"matchLabels": {"case": "regional"}}));
            resource.put("/metadata/labels/class", "database");
            case.hub.apply(&resource).await;
        }
    };
    apply_all("1").await;
    for name in names {
        case.ready(name).await;
    }

    let mut budgets = example(&case, "regional");
    let hour = jiff::Timestamp::now().in_tz("Europe/Berlin").unwrap().hour();
    budgets[0].put("/spec/windows/0/cron", format!("0 {} * * *", (hour + 12) % 24));
    for budget in &budgets {
        case.hub.apply(budget).await;
    }
    let witness = case.witness().await;
    apply_all("2").await;
    assert_contains(&case.reports_of("orders", "Window").await.message, "one-region-at-night");
    witness.assert_untouched().await;

    budgets[0].put("/spec/windows/0/cron", format!("0 {hour} * * *"));
    case.hub.apply(&budgets[0]).await;
    for name in names {
        case.ready(name).await;
    }
    let seen = witness.timeline().await;
    assert_eq!(seen.stops().len(), 18, "{seen}");
    assert_eq!(seen.most_groups_down(|pod: &Event| region(&pod.cluster)), 1, "{seen}");
    assert_eq!((seen.most_pods_down(), seen.most_pods_down_per_cluster()), (2, 1), "{seen}");
}

#[tokio::test]
async fn the_quorum_example_touches_no_member_while_another_is_down_but_repairs_that_one() {
    let case = Private::three("quorum").await;
    for member in MEMBERS {
        case.label(member, "tier", "data").await;
    }
    let [budget, mut registry] = example(&case, "quorum").try_into().unwrap();
    case.hub.apply(&budget).await;
    case.hub.apply(&registry).await;
    case.ready("registry").await;

    let witness = case.witness().await;
    case.member("b").annotate("Pod", "registry-0", simulator::READY, "false").await;
    case.reports_of("registry", "PeerUnready").await;
    let down = &case.member_in("b").name;
    case.ballast(&["pause", "--cluster", down]).await;
    registry.put(EXAMPLE_IMAGE, "db:2");
    case.hub.apply(&registry).await;
    let wait = case.reports_of("registry", "Permit").await.message;
    assert!(wait.contains("registry-quorum") && wait.contains(down), "{wait}");
    witness.assert_untouched().await;

    case.ballast(&["resume", "--cluster", down]).await;
    case.ready("registry").await;
    assert_eq!(witness.timeline().await.assert_safe().stops()[0], "b/registry-0");
}

#[tokio::test]
async fn a_cluster_that_is_offline_before_its_permit_blocks_no_other() {
    let case = Private::three("offline-before").await;
    let db = Workload::db().replicas(1);
    case.roll_out(&db).await;
    case.a().link.cut();
    assert_eq!(case.reports("Unreachable").await.cluster, case.a().name);
    case.apply(&db.image("2")).await;
    case.status_when("db", "two Ready", ready_in(2)).await;
    assert_eq!(case.tags("a").await, ["1"]);
    case.a().link.restore();
    case.ready("db").await;
}

#[tokio::test]
async fn a_cluster_that_goes_offline_with_its_permit_holds_the_rest_until_it_is_released() {
    let case = Private::three("offline-after").await;
    let db = Workload::db().replicas(1);
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.apply(&db.image("slow")).await;
    let lost = case.member_in(&witness.first_stop().await);
    lost.link.cut();
    assert_eq!(case.reports("Unreachable").await.cluster, lost.name);
    assert_contains(&case.reports("Permit").await.message, &lost.name);
    calm().await;
    assert_eq!(witness.after_calm().await.stops().len(), 1);

    case.ballast(&["release", "db", "--cluster", &lost.name]).await;
    case.status_when("db", "two Ready", ready_in(2)).await;
}

#[tokio::test]
async fn the_degraded_holder_of_a_budgets_only_permit_takes_the_fix_before_the_canary() {
    let case = Private::new("only-permit", &["a", "b"], |launch| launch).await;
    case.label("b", "ring", "canary").await;
    case.hub
        .apply(&object(
            "FleetBudget",
            "only-permit",
            json!({"spec": {"namespaces": ["only-permit"], "maxConcurrent": 1}}),
        ))
        .await;
    let stages = json!([{"name": "canary", "clusters": {"matchLabels": {"ring": "canary"}}}]);
    let db = Workload::db().replicas(1).spec("/rollout/stages", stages).spec("/rollout/onUpdateFailure", "Abort");
    case.roll_out(&db).await;

    let patch = json!({"kind": "StatefulSet", "metadata": {"name": "db"}, "spec": {"template": {"spec": {"containers": [{"name": "db", "image": "db:unpullable"}]}}}});
    let not_canary = json!({"matchExpressions": [{"key": "ring", "operator": "DoesNotExist"}]});
    case.apply(&db.clone().image("2").spec("/overrides", json!([{"clusters": not_canary, "patches": [patch]}]))).await;
    assert_eq!(case.reports("ImagePullFailed").await.cluster, case.a().name);

    let witness = case.witness().await;
    case.roll_out(&db.image("3")).await;
    witness.timeline().await.assert_stops(&["a/db-0", "b/db-0"]);
}

#[tokio::test]
async fn a_pause_finishes_the_pod_in_hand_and_stops_no_next_one() {
    let case = Private::one("pause").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;
    case.apply(&Workload::db().image("slow")).await;
    witness.first_stop().await;
    case.ballast(&["pause", "db"]).await;
    case.tags_become("a", &["1", "1", "slow"]).await;
    // It holds without the hub as well.
    case.a().link.cut();
    case.a().agent.restart().unwrap();
    witness.after_calm().await.assert_stops(&["a/db-2"]);
    case.a().link.restore();
    case.reports("Paused").await;
    case.ballast(&["resume", "db"]).await;
    case.ready("db").await;
}

#[tokio::test]
async fn a_rollout_goes_on_as_clusters_come_and_go_and_a_newer_revision_arrives() {
    let case = Private::three("moving").await;
    let db = Workload::db().replicas(2).spec("/clusters", json!({"matchLabels": {"case": "moving", "in": "yes"}}));
    for member in ["a", "b"] {
        case.label(member, "in", "yes").await;
    }
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.apply(&db.clone().image("slow")).await;
    let first = witness.first_stop().await;
    case.label("c", "in", "yes").await;
    case.apply(&db.clone().image("3")).await;
    let other = if first == "a" { "b" } else { "a" };
    case.label(other, "in", Value::Null).await;

    case.status_when("db", "two Ready of two", |status| {
        (status.clusters.selected == 2).then(|| ready_in(2)(status))?
    })
    .await;
    assert_eq!([case.tags(&first).await, case.tags("c").await, case.tags(other).await], [["3"; 2], ["3"; 2], ["1"; 2]]);
    assert!(witness.timeline().await.assert_safe().of(Change::PodStopped).iter().all(|pod| pod.cluster == first));
}

#[tokio::test]
async fn each_cluster_can_have_a_secret_of_its_own() {
    let case = Case::in_members("own-secrets", &["a", "b"]).await;
    for member in ["a", "b"] {
        case.hub.apply(&secret(&format!("login-{member}"), json!({"password": member}))).await;
    }
    case.roll_out(
        &Workload::db().replicas(1).spec("/secrets", json!([{"name": "login", "from": "login-<<cluster.name>>"}])),
    )
    .await;
    for member in ["a", "b"] {
        assert_eq!(secret_value(&case.member(member).get("Secret", "login").await, "password"), member);
    }
}
