//! The agent dies after each of its writes in turn, and the next one must finish the work.

use crate::{harness::*, volumes::capacities};

/// Kills the agent after every single write, until `finished`. Gives the number of deaths.
///
/// Each life sees one write land, whose reply it never gets, so no write can rely on anything but what is stored.
async fn die_after_each_write(
    case: &Private,
    begin: impl Future<Output = ()>,
    finished: impl Future<Output = ()>,
) -> usize {
    let Member { agent, api, .. } = case.a();
    let mut deaths = 0;
    api.stop_after_write(1);
    begin.await;
    let dying = async {
        loop {
            api.stopped().await;
            agent.process().kill().unwrap();
            deaths += 1;
            api.restore();
            api.stop_after_write(1);
            agent.restart().unwrap();
        }
    };
    tokio::select! {
        () = finished => {}
        () = dying => {}
    }
    api.restore();
    deaths
}

async fn change_with_deaths(case: &Private, workload: &Workload) -> usize {
    die_after_each_write(case, case.apply(workload), async { drop(case.ready("db").await) }).await
}

#[tokio::test]
async fn an_install_and_an_update_survive_a_death_after_every_write() {
    let case = Private::one("die-update").await;
    let db = |setting| Workload::db().using_config(config_map("settings", setting));
    let witness = case.witness().await;
    assert!(change_with_deaths(&case, &db("1")).await >= 5);
    assert!(change_with_deaths(&case, &db("2").image("2")).await >= 7);
    assert_eq!(case.tags("a").await, ["2"; 3]);
    witness.timeline().await.assert_safe().assert_stops(&["a/db-2", "a/db-1", "a/db-0"]);
}

#[tokio::test]
async fn a_rollback_survives_a_death_after_every_write() {
    let case = Private::one("die-rollback").await;
    let db = Workload::db().sets(WHEN_SCALED, "Delete").sets("/spec/podManagementPolicy", "Parallel");
    case.roll_out(&db).await;
    let witness = case.witness().await;
    let rolled_back = async {
        case.status_when("db", "the end", |status| {
            (status.clusters.failed == 1 && !status.attention[0].message.is_empty()).then_some(())
        })
        .await;
        case.tags_become("a", &["1"; 3]).await;
        calm().await;
    };
    assert!(die_after_each_write(&case, case.apply(&db.replicas(5).image("crash")), rolled_back).await >= 7);
    case.reports("CrashLooping").await;
    witness.after_calm().await.assert_safe();
}

#[tokio::test]
async fn a_recreate_survives_a_death_after_every_write() {
    let case = Private::one("die-recreate").await;
    let db = Workload::db().sets(WHEN_DELETED, "Delete");
    case.roll_out(&db).await;
    case.member("a").annotate("StatefulSet", "db", "example.com/owner", "storage-team").await;
    let witness = case.witness().await;
    assert!(change_with_deaths(&case, &db.sets(CLAIM_LABEL, "daily")).await >= 6);
    let set = case.member("a").get("StatefulSet", "db").await;
    assert_eq!((set.text(CLAIM_LABEL), set.annotation("example.com/owner")), (Some("daily"), Some("storage-team")));
    witness.after_calm().await.assert_undisturbed();
}

#[tokio::test]
async fn growth_survives_a_death_after_every_write() {
    let case = Private::one("die-growth").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;
    assert!(change_with_deaths(&case, &Workload::db().sets(SIZE, "2Gi")).await >= 9);
    assert_eq!(capacities(&case.member("a")).await, ["2Gi"; 3]);
    witness.timeline().await.assert_undisturbed();
}

#[tokio::test]
async fn a_deletion_survives_a_death_after_every_write() {
    let case = Private::one("die-delete").await;
    case.roll_out(&Workload::db().spec("/deletionPolicy", "Delete")).await;
    let member = case.member("a");
    let gone = async {
        case.gone(&member, "Service", "db").await;
        case.gone(&case.hub, "FleetWorkload", "db").await;
    };
    assert!(die_after_each_write(&case, case.hub.delete("FleetWorkload", "db"), gone).await >= 3);
    assert_eq!((member.list("Pod").await.len(), member.list("PersistentVolumeClaim").await.len()), (0, 3));
}

#[tokio::test]
async fn a_lost_journal_restarts_nothing_and_the_next_failure_still_rolls_back() {
    let case = Private::one("lost-journal").await;
    let db = Workload::db().using_config(config_map("settings", "1"));
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.a().agent.process().kill().unwrap();
    let home = Objects::new(case.cluster("a"), "lost-journal-agent");
    let journal = home.list("Secret").await.into_iter().find(|it| it.name().starts_with("ballast-journal-")).unwrap();
    home.delete("Secret", journal.name()).await;
    case.apply(&db.image("unpullable")).await;
    case.a().agent.restart().unwrap();

    case.reports("ImagePullFailed").await;
    case.tags_become("a", &["1"; 3]).await;
    witness.after_calm().await.assert_safe().assert_stops(&["a/db-2", "a/db-2"]);
}
