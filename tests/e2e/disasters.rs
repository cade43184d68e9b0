//! Controllers that die, freeze or lose their store.

use std::{
    pin::pin,
    sync::atomic::{AtomicUsize, Ordering},
    time::{Duration, Instant},
};

use ballast_lab::{Change, Fault};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::harness::*;

fn point_at(member: &Member, hub: &OwnHub, controller: usize) {
    member.link.retarget(hub.fleet.controllers()[controller].flag("--listen").unwrap().parse().unwrap());
    member.link.cut();
    member.link.restore();
}

#[tokio::test]
async fn no_two_clusters_change_at_once_when_the_leader_dies_freezes_or_steps_down() {
    let hub = OwnHub::start("failover", 2, |launch| launch).await;
    let case = hub.with_members("failover", &MEMBERS, |launch| launch).await;
    let controllers = hub.fleet.controllers();
    let takes_the_lead = async |controller: usize| {
        let began = Instant::now();
        case.until("the standby to lead", async || leads(&controllers[controller]).await.then_some(())).await;
        began.elapsed()
    };
    let db = Workload::db().replicas(1);
    case.roll_out(&db).await;
    let whole = case.witness().await;

    // It dies while one cluster rolls, and the others are back first.
    let witness = case.witness().await;
    case.apply(
        &db.clone()
            .image("never-ready")
            .spec("/rollout/onUpdateFailure", "Abort")
            .spec("/rollout/maxFailedClusters", 2),
    )
    .await;
    let rolling = case.member_in(&witness.first_stop().await);
    rolling.link.cut();
    controllers[0].process().kill().unwrap();
    case.members.iter().filter(|member| member.name != rolling.name).for_each(|member| point_at(member, &hub, 1));
    println!("a killed leader was replaced in {:?}", takes_the_lead(1).await);
    assert_contains(&case.reports("Unreachable").await.message, "permit");
    assert_eq!(witness.after_calm().await.stops().len(), 1);
    controllers[0].restart().unwrap();
    point_at(rolling, &hub, 1);
    case.roll_out(&db.clone().image("2")).await;

    // It freezes, another leads, and it thaws with one agent still its own and no sight of the Lease.
    controllers[1].process().freeze().unwrap();
    hub.apis[1].set_rule(|request| if request.path.contains("/leases") { Fault::Hang } else { Fault::Pass });
    case.members[..2].iter().for_each(|member| point_at(member, &hub, 0));
    takes_the_lead(0).await;
    let witness = case.witness().await;
    case.apply(&db.image("slow")).await;
    witness.first_stop().await;
    controllers[1].process().thaw().unwrap();
    case.status_when("db", "two Ready", |status| (status.clusters.ready == 2).then_some(())).await;
    assert!(!leads(&controllers[1]).await);
    hub.apis[1].restore();
    point_at(&case.members[2], &hub, 0);
    case.ready("db").await;
    whole.timeline().await.assert_safe();

    controllers[1].restart().unwrap();
    controllers[1].ready().await.unwrap();
    assert!(controllers[0].process().terminate().await.unwrap().success());
    println!("a leader that stepped down was replaced in {:?}", takes_the_lead(1).await);
}

/// Makes a change again and again, killing the controller after its first write, then its second, and so on, until
/// one ends with no death. Gives the number of deaths.
async fn sweep(hub: &OwnHub, prepare: impl AsyncFn(usize), change: impl AsyncFn(usize)) -> usize {
    let (controller, api) = (hub.fleet.controller(), &hub.apis[0]);
    for nth in 1.. {
        prepare(nth).await;
        let writes = AtomicUsize::new(0);
        api.set_rule(move |request| {
            // The Lease is renewed by the clock, not by the work.
            let counts = request.is_real_write() && !request.path.contains("/leases");
            if counts && writes.fetch_add(1, Ordering::Relaxed) + 1 == nth { Fault::PassThenStop } else { Fault::Pass }
        });
        let mut change = pin!(change(nth));
        let died = tokio::select! {
            () = &mut change => false,
            _ = api.stopped() => true,
        };
        controller.process().kill().unwrap();
        api.restore();
        controller.restart().unwrap();
        if !died {
            return nth - 1;
        }
        change.await;
    }
    unreachable!("a change takes a few writes")
}

#[tokio::test]
async fn each_kind_of_change_survives_the_controllers_death_after_each_write() {
    let hub = OwnHub::start("die-controller", 1, |launch| launch).await;
    let case = hub.with_members("die-controller", &["a", "b"], |launch| launch).await;
    let db = Workload::db().replicas(1).spec("/deletionPolicy", "Delete");
    case.roll_out(&db).await;
    let witness = case.witness().await;

    // An update with a growth, and so a recreate.
    let nothing = async |_| ();
    let updates = sweep(&hub, nothing, async |nth| {
        case.roll_out(&db.clone().image(&format!("1.{nth}")).sets(SIZE, format!("{}Gi", nth + 1))).await
    })
    .await;
    let db = db.image(&format!("1.{}", updates + 1)).sets(SIZE, format!("{}Gi", updates + 2));
    let fail = async |nth| {
        case.apply(&db.clone().image(&format!("unpullable-{nth}"))).await;
        case.reports("ImagePullFailed").await;
    };
    let failures = sweep(&hub, async |_| case.roll_out(&db).await, fail).await;
    let stops = witness.after_calm().await.assert_safe().stops().len();
    assert_eq!(stops, 2 * (updates + 1) + 2 * (failures + 1));

    let delete = async |_| {
        case.hub.delete("FleetWorkload", "db").await;
        case.gone(&case.hub, "FleetWorkload", "db").await;
        for member in ["a", "b"].map(|member| case.member(member)) {
            assert_eq!(
                (member.list("StatefulSet").await.len(), member.list("PersistentVolumeClaim").await.len()),
                (0, 1)
            );
        }
    };
    let deletions = sweep(&hub, async |_| case.roll_out(&db).await, delete).await;
    assert!(updates >= 4 && failures >= 3 && deletions >= 3, "{updates}, {failures}, {deletions}");
}

#[tokio::test]
async fn a_hub_that_restarts_or_loses_its_store_deletes_and_restarts_nothing() {
    let hub = OwnHub::start("lost-store", 1, |launch| launch).await;
    let case = hub.with_members("lost-store", &["a", "b"], |launch| launch).await;
    let (controller, system) = (hub.fleet.controller(), hub.system());
    let db = Workload::db().replicas(1).spec("/deletionPolicy", "Delete");
    case.roll_out(&db).await;
    let backup = system.get("ConfigMap", "ballast-ledger").await;
    case.ballast(&["restart", "db"]).await;
    case.status_when("db", "revision 2", |status| (status.completed_revision == Some(2)).then_some(())).await;
    let witness = case.witness().await;
    let reconnected = async || {
        let both =
            async || controller.admin("/metrics").await.ok()?.contains("ballast_agents_connected 2").then_some(());
        case.until("the agents to be back", both).await;
        witness.assert_untouched().await;
    };

    // At rest, and through a restart of everything, it writes only the Lease and its epoch.
    calm().await;
    let since = std::time::SystemTime::now();
    controller.restart().unwrap();
    case.members.iter().for_each(|member| member.agent.restart().unwrap());
    reconnected().await;
    let writes = hub.fleet.hub().writes_since(since).unwrap();
    let written: Vec<_> =
        writes.iter().filter(|it| it.took_effect() && it.resource != "leases").map(|it| &it.name).collect();
    assert_eq!(written, ["ballast-ledger"]);

    // The store cannot be read.
    hub.apis[0].set_rule(|_| Fault::Reply(500, "InternalError"));
    controller.restart().unwrap();
    witness.assert_untouched().await;
    hub.apis[0].restore();
    reconnected().await;

    // The ledger comes back from an old backup.
    controller.process().kill().unwrap();
    for field in ["/data", "/binaryData"] {
        system.set("ConfigMap", "ballast-ledger", field, backup.at(field).clone()).await;
    }
    controller.restart().unwrap();
    reconnected().await;

    // Ledger, revisions and workload are all gone; and then the workload is applied again.
    controller.process().kill().unwrap();
    system.delete("ConfigMap", "ballast-ledger").await;
    case.hub.set("FleetWorkload", "db", "/metadata/finalizers", Value::Null).await;
    case.hub.delete("FleetWorkload", "db").await;
    for revision in case.hub.list("ControllerRevision").await {
        case.hub.delete("ControllerRevision", revision.name()).await;
    }
    controller.restart().unwrap();
    reconnected().await;
    case.roll_out(&db).await;
    witness.assert_untouched().await;
}

#[tokio::test]
async fn a_second_agent_for_one_cluster_stops_no_extra_pod() {
    let case = Private::one("two-agents").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;
    case.apply(&Workload::db().image("slow")).await;
    witness.first_stop().await;
    let launch = ballast_cli::sandbox::Launch::default()
        .flag("--namespace", "two-agents-agent")
        .flag("--namespaces", "two-agents");
    let _twin = fleet().await.spawn_agent(case.cluster("a"), launch).unwrap();
    case.ready("db").await;
    witness.after_calm().await.assert_safe().assert_stops(&["a/db-2", "a/db-1", "a/db-0"]);
}

/// `BALLAST_SOAK_SECONDS` makes it longer.
#[tokio::test]
async fn rollouts_under_random_kills_and_cuts_keep_their_limits_and_converge() {
    let length =
        Duration::from_secs(std::env::var("BALLAST_SOAK_SECONDS").map_or(30, |seconds| seconds.parse().unwrap()));
    let hub = OwnHub::start("soak", 1, |launch| launch).await;
    let case = hub.with_members("soak", &MEMBERS, |launch| launch).await;
    let mut db = Workload::db().replicas(2).sets(WHEN_DELETED, "Delete");
    case.roll_out(&db).await;
    let (witness, mut random, began) = (case.witness().await, StdRng::seed_from_u64(1), Instant::now());
    // Kills would hide a leak, so one agent is never killed, and the controller only in the first third.
    let survivors = [hub.fleet.controller(), &case.members[2].agent];
    let resident = || survivors.map(|daemon| daemon.process().resident_bytes().unwrap() >> 20);
    let mut halfway = None;
    for round in 2.. {
        let elapsed = began.elapsed();
        if elapsed > length {
            break;
        }
        halfway = halfway.or_else(|| (elapsed > length / 2).then(resident));
        let member = &case.members[random.random_range(0..3)];
        match random.random_range(0..12) {
            0 => db = db.image(&round.to_string()),
            1 => db = db.sets(SIZE, format!("{round}Gi")),
            2 => case.apply(&db.clone().image("unpullable")).await,
            3 | 4 => case.members[round % 2].agent.restart().unwrap(),
            5 if elapsed < length / 3 => hub.fleet.controller().restart().unwrap(),
            6 => member.link.cut(),
            7 => case.members.iter().for_each(|member| member.link.restore()),
            _ => case.apply(&db).await,
        }
        tokio::time::sleep(Duration::from_millis(random.random_range(200..1500))).await;
    }
    case.members.iter().for_each(|member| member.link.restore());
    case.roll_out(&db.image("last")).await;

    let seen = witness.timeline().await;
    let (halfway, end) = (halfway.unwrap(), resident());
    println!(
        "{} pods stopped; controller and agent took {halfway:?} MiB halfway, {end:?} at the end",
        seen.of(Change::PodStopped).len()
    );
    seen.assert_safe();
    assert!(halfway.into_iter().zip(end).all(|(halfway, end)| end <= halfway + 8));
}
