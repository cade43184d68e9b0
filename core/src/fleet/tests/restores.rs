//! A hub that goes back to a backup, or whose workload is made again.

use proptest::prelude::*;
use serde_json::json;

use super::{rollouts::installed, world::World};
use crate::{
    fleet::{HISTORY, Ledger},
    link::{Hold, Report},
    samples,
    spec::WorkloadStatus,
};

fn roll_out(world: &mut World, image: &str) {
    world.apply("db", image, &json!({}));
    world.finish_all();
}

fn overrule(world: &mut World) {
    let uid = world.workloads["db"].uid.clone();
    world.act(&json!({"workload": "db", "workloadUid": uid, "action": "Overrule"}));
}

proptest! {
    #![proptest_config(samples::seeded())]

    #[test]
    fn a_restored_hub_begins_nothing_until_it_asks_for_what_runs_or_overrules_that(
        (before, lost, edits) in (0..3usize, 1..4usize, 0..HISTORY - 1),
        (new_uid, keeps_ledger, hub_is_right) in any::<(bool, bool, bool)>(),
    ) {
        let mut world = installed(&json!({}));
        (0..before).for_each(|n| roll_out(&mut world, &format!("before-{n}")));
        let (ledger, revisions, mut workloads) = (world.ledger.clone(), world.revisions.clone(), world.workloads.clone());
        (1..=lost).for_each(|n| roll_out(&mut world, &format!("lost-{n}")));

        world.begun.clear();
        world.ledger = ledger.filter(|_| keeps_ledger);
        world.revisions = if new_uid { Vec::new() } else { revisions };
        if new_uid {
            workloads.values_mut().for_each(|input| input.uid = "restored".into());
        }
        world.workloads = workloads;
        world.take_over();
        for n in 0..edits {
            world.apply("db", &format!("edit-{n}"), &json!({}));
        }
        world.fail_over();
        world.wait(3600);
        prop_assert_eq!((world.begun.len(), world.reason("db")), (0, "Diverged".into()));

        if hub_is_right { overrule(&mut world) } else { world.apply("db", &format!("lost-{lost}"), &json!({})) }
        world.finish_all();
        prop_assert_eq!((world.begun.len(), world.reason("db")), (if hub_is_right { 3 } else { 0 }, "Ready".into()));
    }
}

#[test]
fn a_workload_that_is_made_again_under_the_hubs_eyes_needs_no_overruling() {
    let mut world = installed(&json!({}));
    world.offline("c");
    world.workloads.get_mut("db").unwrap().uid = "again".into();
    roll_out(&mut world, "v2");
    world.fail_over();
    world.online("c");
    world.finish_all();
    assert_eq!((world.begun.len(), world.reason("db").as_str()), (3, "Ready"));
}

#[test]
fn a_cluster_that_slept_through_the_whole_history_has_not_diverged() {
    let mut world = installed(&json!({}));
    world.offline("c");
    world.fail_over();
    world.wait(60);
    (0..HISTORY + 2).for_each(|n| roll_out(&mut world, &format!("next-{n}")));
    world.online("c");
    assert_eq!(world.busy(), "c");
}

#[test]
fn a_restored_hub_neither_removes_nor_hands_back_what_it_did_not_make() {
    for deleted in [true, false] {
        let spec = json!({"deletionPolicy": "Delete", "clusters": {"matchLabels": {"ring": "canary"}}});
        let mut world = World::new(&["a ring=canary", "b"]);
        world.apply("db", "v1", &spec);
        world.finish_all();
        let backup = (world.ledger.clone(), world.revisions.clone(), world.workloads.clone());
        roll_out(&mut world, "v2");
        (world.ledger, world.revisions, world.workloads) = backup;
        world.workloads.get_mut("db").unwrap().deleted = deleted.then_some(world.now);
        world.workloads.get_mut("db").unwrap().spec.as_mut().unwrap().clusters.match_labels.retain(|_, _| !deleted);
        world.take_over();
        world.wait(3600);
        assert!(world.busy().is_empty() && world.member("db", "b").running.is_some());
        overrule(&mut world);
        world.finish_all();
        assert!(world.member("db", "b").running.is_none());
    }
}

#[test]
fn a_pause_outlasts_a_ledger_that_is_lost_or_restored() {
    for restored in [true, false] {
        let mut world = installed(&json!({}));
        let backup = world.ledger.clone().filter(|_| restored);
        world.act(&json!({"workload": "db", "action": "Pause", "clusters": ["a"]}));
        world.ledger = backup;
        world.ledger.iter_mut().for_each(Ledger::doubt);
        world.fail_over();
        roll_out(&mut world, "v2");
        let WorkloadStatus { clusters, paused_in, .. } = world.status("db");
        assert_eq!((clusters.ready, paused_in), (2, vec!["a".into()]));
    }
}

#[test]
fn a_ledger_that_is_restored_before_its_workload_does_not_make_the_members_forget_what_they_run() {
    let mut world = installed(&json!({}));
    let ledger = world.ledger.clone();
    roll_out(&mut world, "v2");
    (world.ledger, world.revisions, world.workloads) = (ledger, Vec::new(), Default::default());
    world.take_over();
    world.wait(60);
    assert!(world.ledger.as_ref().unwrap().has_no_records());
    assert!(world.members.values().all(|member| member.running.is_some()));
    world.apply("db", "v1", &json!({}));
    assert_eq!((world.busy().as_str(), world.reason("db").as_str()), ("", "Diverged"));
}

#[test]
fn a_cluster_that_was_deselected_with_a_pod_down_counts_after_the_ledger_is_lost() {
    let mut world = installed(&json!({}));
    let left_down = Report { hold: Some(Hold::Degraded), ..world.member("db", "a").report("a") };
    let others = json!({"clusters": {"matchExpressions": [{"key": "ring", "operator": "DoesNotExist"}]}});
    world.apply("db", "v1", &others);
    world.offline("a");
    world.ledger = None;
    world.fail_over();
    world.fleet.connect(&"a".into(), 10, "test".into());
    world.fleet.report(&"a".into(), left_down);
    world.settle();
    assert_eq!(world.fleet.totals().permits, 1);
}
