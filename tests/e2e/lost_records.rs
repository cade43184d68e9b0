//! A cluster that Ballast has left degraded goes on counting, whichever record of that is lost.

use ballast_lab::simulator;

use crate::harness::*;

/// Gives the cluster in which a new pod is starting, and stays so until `comes_up`.
async fn begin_change(case: &Case, witness: &Witness<'_>, db: &Workload) -> String {
    case.apply(&db.clone().held_back()).await;
    let first = witness.first_stop().await;
    case.tags_become(&first, &["1", "starting!"]).await;
    first
}

async fn comes_up(case: &Case, member: &str) {
    case.member(member).annotate("Pod", "db-1", simulator::READY, "true").await;
}

/// The agent's own objects.
fn home(case: &Private, member: &str) -> Objects {
    Objects::new(case.cluster(member), &format!("{}-agent", case.namespace))
}

async fn journal(case: &Private, member: &str, workload: &str) -> Value {
    let prefix = format!("ballast-journal-{workload}-");
    home(case, member).list("Secret").await.into_iter().find(|it| it.name().starts_with(&prefix)).unwrap()
}

async fn damage_journal(case: &Private, member: &str) -> String {
    case.member_in(member).agent.process().kill().unwrap();
    let name = journal(case, member, "db").await.name().to_owned();
    home(case, member).set("Secret", &name, "/data/record.json.gz", "Z2FyYmFnZQ==").await;
    name
}

#[tokio::test]
async fn a_workload_that_is_deleted_and_made_again_in_mid_change_has_one_pod_down() {
    let case = Case::in_members("made-again", &["a", "b"]).await;
    let db = Workload::db().replicas(2);
    case.roll_out(&db).await;
    let witness = case.witness().await;
    let first = begin_change(&case, &witness, &db).await;
    case.hub.delete("FleetWorkload", "db").await;
    case.gone(&case.hub, "FleetWorkload", "db").await;

    // The other cluster is the canary, so it is the first in line.
    let canary = json!({"matchExpressions": [{"key": "shared", "operator": "NotIn", "values": [first]}]});
    case.apply(&db.image("2").spec("/rollout/stages", json!([{"name": "canary", "clusters": canary}]))).await;
    case.status_when("db", "a revision", |status| (status.revision == 1).then_some(())).await;
    assert_eq!(witness.after_calm().await.assert_safe().stops().len(), 1);
    let way_out = format!("ballast expedite db -n made-again --cluster {first}");
    case.status_when("db", "a way out", |it| it.attention.iter().any(|it| it.message.contains(&way_out)).then_some(()))
        .await;
    comes_up(&case, &first).await;
    case.ready("db").await;
    witness.timeline().await.assert_safe();
}

#[tokio::test]
async fn a_cluster_that_is_deselected_in_mid_change_counts_until_its_pod_is_back() {
    let case = Case::in_members("deselected-down", &["a", "b"]).await;
    let db = Workload::db().replicas(2);
    case.roll_out(&db).await;
    let witness = case.witness().await;
    let first = begin_change(&case, &witness, &db).await;
    let other = if first == "a" { "b" } else { "a" };
    case.apply(&db.image("2").spec("/clusters", json!({"matchLabels": {"shared": other}}))).await;
    assert_eq!(witness.after_calm().await.assert_safe().stops().len(), 1);
    assert_contains(&case.reports("Permit").await.message, &format!("held by {first}"));
    comes_up(&case, &first).await;
    case.ready("db").await;
}

#[tokio::test]
async fn a_deleted_workload_that_was_left_with_a_pod_down_counts_against_budgets_until_it_is_released() {
    let case = Case::one("deleted-down").await;
    let (db, cache) = (Workload::db().replicas(2), Workload::of("cache", [stateful_set("cache")]).replicas(1));
    let budget = json!({"spec": {"namespaces": ["deleted-down"], "maxUnavailable": 1}});
    case.hub.apply(&object("FleetBudget", "deleted-down", budget)).await;
    case.roll_out(&db).await;
    begin_change(&case, &case.witness().await, &db).await;
    case.hub.delete("FleetWorkload", "db").await;
    case.gone(&case.hub, "FleetWorkload", "db").await;
    case.apply(&cache).await;
    calm().await;
    assert_eq!(case.member("a").find("StatefulSet", "cache").await, None);
    assert_contains(&case.reports_of("cache", "Permit").await.message, "deleted-down/db in a");
    case.ballast(&["release", "db", "--cluster", "a"]).await;
    case.ready("cache").await;
}

#[tokio::test]
async fn a_journal_that_is_lost_in_mid_change_frees_no_permit_and_makes_no_bad_build_the_last_good() {
    let case = Private::new("journal-lost", &["a", "b"], |launch| launch).await;
    let db = Workload::db().replicas(2).spec("/rollout/onCreateFailure", "Ignore");
    case.roll_out(&db).await;
    let witness = case.witness().await;
    let first = begin_change(&case, &witness, &db).await;
    let agent = &case.member_in(&first).agent;
    agent.process().kill().unwrap();
    home(&case, &first).delete("Secret", journal(&case, &first, "db").await.name()).await;
    agent.restart().unwrap();
    agent.ready().await.unwrap();
    assert_eq!(witness.after_calm().await.assert_safe().stops().len(), 1);
    assert_eq!(case.reports("JournalLost").await.cluster, case.member_in(&first).name);

    // The next revision fails too, and what was found running is nothing to go back to.
    case.apply(&db.clone().image("unpullable")).await;
    assert_contains(&case.reports("ImagePullFailed").await.message, "left as it failed");
    assert_eq!(case.tags(&first).await, ["1", "unpullable!"]);
    case.roll_out(&db.image("2")).await;
    witness.timeline().await.assert_safe();
}

#[tokio::test]
async fn a_journal_from_a_backup_frees_no_permit() {
    let case = Private::new("journal-old", &["a", "b"], |launch| launch).await;
    let db = Workload::db().replicas(2);
    case.roll_out(&db).await;
    let backups = [journal(&case, "a", "db").await, journal(&case, "b", "db").await];
    let witness = case.witness().await;
    let first = begin_change(&case, &witness, &db).await;
    let (agent, backup) = (&case.member_in(&first).agent, &backups[usize::from(first == "b")]);
    agent.process().kill().unwrap();
    home(&case, &first).set("Secret", backup.name(), "/data", backup["data"].clone()).await;
    agent.restart().unwrap();
    agent.ready().await.unwrap();
    assert_eq!(witness.after_calm().await.assert_safe().stops().len(), 1);
    case.reports("JournalLost").await;
    case.ballast(&["retry", "db"]).await;
    case.status_when("db", "the change to go on", |it| {
        it.attention.iter().all(|it| it.reason != "JournalLost").then_some(())
    })
    .await;
    case.roll_out(&db.image("2")).await;
    witness.timeline().await.assert_safe();
}

#[tokio::test]
async fn a_change_that_succeeds_while_its_journal_is_lost_goes_on_by_itself() {
    let case = Private::new("journal-late", &["a", "b"], |launch| launch).await;
    let db = Workload::db().replicas(1);
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.apply(&db.held_back()).await;
    let first = witness.first_stop().await;
    let agent = &case.member_in(&first).agent;
    agent.process().kill().unwrap();
    home(&case, &first).delete("Secret", journal(&case, &first, "db").await.name()).await;
    agent.restart().unwrap();
    case.reports("JournalLost").await;
    case.member(&first).annotate("Pod", "db-0", simulator::READY, "true").await;
    case.tags_become(if first == "a" { "b" } else { "a" }, &["starting!"]).await;
    witness.timeline().await.assert_safe();
}

#[tokio::test]
async fn a_journal_that_is_damaged_under_a_running_agent_is_written_again() {
    let case = Private::one("journal-mended").await;
    let db = Workload::db().replicas(1);
    case.roll_out(&db).await;
    let name = journal(&case, "a", "db").await.name().to_owned();
    home(&case, "a").set("Secret", &name, "/data/record.json.gz", "Z2FyYmFnZQ==").await;
    case.apply(&db.image("unpullable")).await;
    assert_contains(&case.reports("ImagePullFailed").await.message, "the last good revision is back");
}

#[tokio::test]
async fn a_damaged_journal_holds_up_its_own_workload_alone_until_it_is_deleted() {
    let case = Private::new("journal-damaged", &["a", "b"], |launch| launch).await;
    let (db, cache) = (Workload::db().replicas(1), Workload::of("cache", [stateful_set("cache")]).replicas(1));
    case.roll_out(&db).await;
    case.roll_out(&cache).await;
    let damaged = damage_journal(&case, "a").await;
    case.a().agent.restart().unwrap();
    case.a().agent.ready().await.unwrap();
    assert_eq!(case.reports("JournalLost").await.object, format!("Secret/{damaged}"));
    case.apply(&db.image("2").spec("/rollout/maxConcurrentClusters", 2)).await;
    case.roll_out(&cache.image("2")).await;
    assert_eq!([case.tags("a").await, case.tags("b").await], [["2", "1"]; 2]);

    home(&case, "a").delete("Secret", &damaged).await;
    case.ready("db").await;
}

#[tokio::test]
async fn eject_hands_back_a_workload_whose_journal_is_damaged() {
    let case = Private::one("eject-damaged").await;
    case.roll_out(&Workload::db().replicas(1)).await;
    let damaged = damage_journal(&case, "a").await;
    let mut eject = fleet().await.ballast().unwrap();
    eject.env("KUBECONFIG", case.cluster("a").kubeconfig());
    let output = eject.args(["eject", "--all", "--agent-namespace", "eject-damaged-agent"]).output().await.unwrap();
    assert_contains(
        &String::from_utf8_lossy(&[output.stdout, output.stderr].concat()),
        "eject-damaged/db: handed back",
    );
    let set = case.member("a").get("StatefulSet", "db").await;
    assert_eq!(set.text("/spec/updateStrategy/type"), Some("RollingUpdate"));
    assert_eq!(home(&case, "a").find("Secret", &damaged).await, None);
}
