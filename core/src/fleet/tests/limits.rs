use proptest::prelude::*;
use serde_json::json;

use super::{
    rollouts::{installed, staged},
    world::World,
};
use crate::link::Hold;

#[test]
fn the_degraded_holder_of_a_budgets_only_permit_takes_the_fix() {
    let mut spec = staged("0s", false);
    spec["rollout"]["onUpdateFailure"] = json!("Abort");
    let mut world = installed(&spec);
    world.budget("one", json!({"maxConcurrent": 1}));
    let mut broken = spec.clone();
    broken["overrides"] =
        json!([{"clusters": {"matchLabels": {"ballast.dev/cluster": "b"}}, "patches": [super::world::set("bad")]}]);
    world.apply("db", "v2", &broken);
    world.finish_all();
    assert_eq!(world.reason("db"), "CrashLooping");

    world.budget("nights", json!({"windows": [{"cron": "0 2 * * *", "duration": "1h"}]}));
    world.apply("db", "v3", &spec);
    assert_eq!(world.busy(), "b");
    world.finish("db", "b");
    assert_eq!((world.busy().as_str(), world.reason("db").as_str()), ("", "Window"));
    world.wait(14 * 3600);
    world.finish_all();
    assert_eq!(world.reason("db"), "Ready");
}

#[test]
fn nothing_is_touched_while_a_replica_is_down_but_that_replica() {
    let mut world = installed(&json!({}));
    world.budget("quorum", json!({"maxUnavailable": 1}));
    world.offline("c");
    world.apply("db", "v2", &json!({}));
    let wait = &world.status("db").attention[1];
    assert!(world.begun.is_empty() && wait.object == "FleetBudget/quorum" && wait.message.contains("data/db in c"));
    world.member("db", "c").down = true;
    world.online("c");
    assert_eq!(world.busy(), "c");
}

#[test]
fn a_budget_that_cannot_be_read_blocks_what_it_may_cover() {
    let mut world = installed(&json!({}));
    world.budget("odd", json!({"clusters": {"matchLabels": {"ring": "canary"}}, "maxConcurent": 5}));
    world.apply("db", "v2", &json!({}));
    world.finish_all();
    assert!(world.begun.len() == 2 && world.status("db").attention[0].message.contains("cannot be read"));
}

#[test]
fn workloads_take_turns_at_a_budget() {
    let mut world = World::new(&["a", "b", "c"]);
    world.budget("one", json!({"maxConcurrent": 1}));
    for workload in ["big", "small"] {
        world.apply(workload, "v1", &json!({"rollout": {"maxConcurrentClusters": "100%"}}));
    }
    world.finish_all();
    let order: String = world.begun.iter().map(|[workload, ..]| &workload[..1]).collect();
    assert_eq!(order, "bbsbss");
}

#[test]
fn a_lowered_limit_stops_nothing_and_starts_nothing_until_there_is_room() {
    let mut world = World::new(&["a", "b", "c"]);
    world.apply("db", "v1", &json!({"rollout": {"maxConcurrentClusters": 2}}));
    world.apply("db", "v1", &json!({}));
    world.finish("db", "a");
    assert_eq!(world.busy(), "b");
    world.leave("b");
    assert_eq!(world.busy(), "c");
}

#[test]
fn an_agent_gets_no_more_permits_than_it_has_capacity() {
    let mut world = World::new(&["a"]);
    (0..12).for_each(|n| world.apply(&format!("db{n}"), "v1", &json!({})));
    assert_eq!(world.working().len(), 10);
    world.finish_all();
    assert_eq!(world.begun.len(), 12);
}

proptest! {
    #![proptest_config(crate::samples::seeded())]

    #[test]
    fn a_domain_whose_work_never_ends_lets_the_others_have_their_turn(
        per in prop::sample::select(&["region", "ballast.dev/cluster"]),
        busy in 2..5usize,
        order in prop::collection::vec(0..100usize, 40),
    ) {
        let mut world = World::new(&["a region=eu", "b region=us", "c region=asia"]);
        world.budget("one-at-a-time", json!({"per": per, "maxDomains": 1}));
        let in_eu = json!({"clusters": {"matchLabels": {"region": "eu"}}});
        (0..busy).for_each(|n| world.apply(&format!("busy-{n}"), "v0", &in_eu));
        prop_assert_eq!(world.working().len(), busy);
        world.apply("db", "v1", &json!({}));
        for (round, choice) in order.into_iter().enumerate() {
            let working = world.working();
            let (workload, cluster) = &working[choice % working.len()];
            prop_assert!(working.iter().all(|(_, other)| other == cluster));
            world.finish(workload, cluster);
            if workload != "db" {
                world.apply(workload, &format!("v{}", round + 1), &in_eu);
            }
        }
        prop_assert_eq!(world.reason("db"), "Ready");
    }
}

#[test]
fn a_domain_that_has_had_its_round_goes_on_when_no_other_waits_any_more() {
    let mut world = World::new(&["a", "b"]);
    world.budget("one-at-a-time", json!({"per": "ballast.dev/cluster", "maxDomains": 1}));
    let only = |cluster: &str| json!({"clusters": {"matchLabels": {"ballast.dev/cluster": cluster}}});
    for (workload, cluster) in [("slow", "a"), ("quick", "a"), ("db", "b")] {
        world.apply(workload, "v1", &only(cluster));
    }
    world.finish("quick", "a");
    world.apply("quick", "v2", &only("a"));
    assert!(world.status("quick").attention[0].message.contains("its turn"));
    world.act(&json!({"workload": "db", "action": "Pause"}));
    assert_eq!(world.busy(), "aa");
}

#[test]
fn a_journal_that_is_lost_at_rest_is_no_way_past_a_limit() {
    let wide = json!({"rollout": {"maxConcurrentClusters": 3}});
    let budgets = [json!({"maxConcurrent": 1}), json!({"per": "ballast.dev/cluster", "maxDomains": 1})];
    for (spec, budget) in [(&json!({}), &json!({})), (&wide, &budgets[0]), (&wide, &budgets[1])] {
        let mut world = installed(spec);
        world.budget("all", budget.clone());
        for cluster in ["b", "c"] {
            world.member("db", cluster).hold = Some(Hold::JournalLost);
            world.tell("db", cluster);
        }
        world.apply("db", "v2", spec);
        for _ in 0..3 {
            let [(_, cluster)] = &world.working()[..] else { panic!("{:?} under {budget}", world.working()) };
            world.finish("db", cluster);
        }
        assert_eq!(world.reason("db"), "Ready");
    }
}
