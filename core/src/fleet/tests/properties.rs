//! Random fleets, budgets and orders of events. The checks look at the members, never at the scheduler's own totals.

use std::collections::BTreeSet;

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::world::{Member, World};
use crate::{
    link::Hold,
    selector::Labels,
    spec::{BudgetSpec, CLUSTER_LABEL, Spec},
};

const CLUSTERS: usize = 7;
const WORKLOADS: usize = 3;

#[derive(Clone, Debug)]
enum Event {
    Apply { workload: usize, kind: &'static str, rollout: Value },
    Budget(usize, Value),
    Finish(usize),
    Join { cluster: usize, region: u8 },
    Leave(usize),
    Toggle(usize),
    Break(usize),
    Act(usize, &'static str),
    SlowHub(bool),
    FailOver { lose_ledger: bool },
    Wait(u64),
}

fn rollout() -> impl Strategy<Value = Value> {
    (1..4, any::<bool>(), prop::sample::select(&["Rollback", "Abort"])).prop_map(|(most, staged, on_failure)| {
        let canary = json!({"name": "canary", "clusters": {"matchLabels": {"ring": "canary"}}, "soak": "30s"});
        json!({"maxConcurrentClusters": most, "onUpdateFailure": on_failure, "stages": Vec::from_iter(staged.then_some(canary))})
    })
}

fn budget() -> impl Strategy<Value = Value> {
    let limit = || prop::option::of(1..4);
    (prop::option::of(prop::sample::select(&["region", CLUSTER_LABEL])), limit(), limit(), limit()).prop_map(
        |(per, concurrent, unavailable, domains)| {
            json!({"per": per, "maxConcurrent": concurrent, "maxUnavailable": unavailable, "maxDomains": per.and(domains)})
        },
    )
}

fn event() -> impl Strategy<Value = Event> {
    let kind = prop::sample::select(&["good", "good", "good", "bad"]);
    let action = prop::sample::select(&["Pause", "Resume", "Resume", "Retry", "Restart"]);
    prop_oneof![
        4 => (0..WORKLOADS, kind, rollout()).prop_map(|(workload, kind, rollout)| Event::Apply { workload, kind, rollout }),
        2 => (0..3usize, budget()).prop_map(|(name, spec)| Event::Budget(name, spec)),
        16 => (0..100usize).prop_map(Event::Finish),
        2 => (1..CLUSTERS, 0..3u8).prop_map(|(cluster, region)| Event::Join { cluster, region }),
        1 => (1..CLUSTERS).prop_map(Event::Leave),
        2 => (0..CLUSTERS).prop_map(Event::Toggle),
        1 => (0..100usize).prop_map(Event::Break),
        1 => (0..WORKLOADS, action).prop_map(|(workload, action)| Event::Act(workload, action)),
        1 => any::<bool>().prop_map(Event::SlowHub),
        1 => prop::bool::weighted(0.3).prop_map(|lose_ledger| Event::FailOver { lose_ledger }),
        3 => (1..60u64).prop_map(Event::Wait),
    ]
}

fn labels(world: &World, cluster: &str) -> Labels {
    world.clusters[cluster].0.labels.clone().into_iter().chain([(CLUSTER_LABEL.into(), cluster.into())]).collect()
}

fn may_begin(world: &World, workload: &str, cluster: &str) {
    let rollout = &world.workloads[workload].spec.as_ref().unwrap().rollout;
    let holders = || world.members.iter().filter(|(_, member)| member.hold.is_some()).map(|(place, _)| place);
    let most = rollout.max_concurrent_clusters.unwrap().of(0);
    assert!(holders().filter(|(it, _)| it == workload).count() < most, "maxConcurrentClusters was passed");

    let me = &world.members[&(workload.into(), cluster.into())];
    for spec in world.budgets.values().map(|spec| BudgetSpec::parse(spec).unwrap()) {
        let domain = |cluster: &str| spec.per.as_ref().map(|key| labels(world, cluster)[key].clone());
        let near = |other: &String| domain(other) == domain(cluster);
        let allowed = |limit: Option<crate::spec::Limit>| limit.map_or(usize::MAX, |limit| limit.of(0));
        assert!(
            holders().filter(|(_, it)| near(it)).count() < allowed(spec.max_concurrent),
            "maxConcurrent was passed"
        );
        let is_down = |it: &str, member: &Member| member.hold.is_some() || member.down || !world.clusters[it].1;
        let down = world.members.iter().filter(|((_, it), member)| near(it) && is_down(it, member)).count();
        assert!(me.down || down < allowed(spec.max_unavailable), "maxUnavailable was passed");
        let domains: BTreeSet<_> = holders().map(|(_, it)| domain(it)).chain([domain(cluster)]).collect();
        assert!(domains.len() <= spec.max_domains.map_or(usize::MAX, |most| most as usize), "maxDomains was passed");
    }

    let (image, _) = me.wanted().unwrap();
    let completed = me.assignment.as_ref().map(|it| it.attempt.revision.0) <= world.status(workload).completed_revision;
    let proven = world.begun.contains(&[workload.into(), "c0".into(), image.clone()]) && !image.starts_with("bad");
    assert!(rollout.stages.is_empty() || cluster == "c0" || completed || proven, "the canary stage was skipped");
}

/// A cluster that joins while a failure is on record must not be given the revision that failed.
fn join(world: &mut World, cluster: &str, region: u8) {
    let failed: Vec<_> = world.workloads.keys().filter(|it| world.reason(it) == "CrashLooping").cloned().collect();
    let before = world.begun.len();
    let is_new = !world.clusters.contains_key(cluster);
    world.join(&format!("{cluster} region=r{region}"));
    for [workload, _, image] in world.begun[before..].iter().filter(|[_, it, _]| is_new && it == cluster) {
        assert!(!(failed.contains(workload) && image.starts_with("bad")), "a newcomer got a failed revision");
    }
}

fn play(world: &mut World, step: usize, event: Event) {
    let name = |cluster: usize| format!("c{cluster}");
    // A grant that is decided and not yet stored is judged by the limits of its own time.
    if !matches!(event, Event::Finish(_) | Event::FailOver { .. } | Event::Wait(_)) {
        world.hub_is_slow = false;
        world.settle();
    }
    match event {
        Event::Apply { workload, kind, rollout } => {
            world.apply(&format!("w{workload}"), &format!("{kind}{step}"), &json!({"rollout": rollout}))
        }
        Event::Budget(budget, spec) => world.budget(&budget.to_string(), spec),
        Event::Finish(choice) => {
            let working = world.working();
            working.get(choice % working.len().max(1)).inspect(|(workload, cluster)| world.finish(workload, cluster));
        }
        Event::Join { cluster, region } => join(world, &name(cluster), region),
        Event::Leave(cluster) => world.leave(&name(cluster)),
        Event::Toggle(cluster) => match world.clusters.get(&name(cluster)) {
            Some((_, true)) => world.offline(&name(cluster)),
            Some((_, false)) => world.online(&name(cluster)),
            None => {}
        },
        Event::Break(choice) => {
            if let Some((workload, cluster)) = world.members.keys().nth(choice % world.members.len().max(1)).cloned() {
                world.member(&workload, &cluster).down = true;
                world.tell(&workload, &cluster);
                world.settle();
            }
        }
        Event::Act(workload, action) => world.act(&json!({"workload": format!("w{workload}"), "action": action})),
        Event::SlowHub(slow) => world.hub_is_slow = slow,
        Event::FailOver { lose_ledger } => {
            world.ledger.take_if(|_| lose_ledger);
            world.fail_over();
        }
        Event::Wait(seconds) => world.wait(seconds),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_limit_is_passed_no_stage_is_skipped_and_every_target_finishes(events in vec(event(), 0..80)) {
        let mut world = World::new(&["c0 ring=canary region=r0", "c1 region=r0", "c2 region=r1", "c3 region=r1", "c4 region=r2"]);
        world.check = may_begin;
        events.into_iter().enumerate().for_each(|(step, event)| play(&mut world, step, event));

        // Calm: every cluster is back, and every workload is given a sound spec.
        play(&mut world, 0, Event::SlowHub(false));
        world.wait(60);
        world.clusters.clone().keys().for_each(|cluster| world.online(cluster));
        let workloads = world.workloads.clone();
        for (name, input) in &workloads {
            world.act(&json!({"workload": name, "action": "Resume"}));
            world.apply(name, "good", &json!({"rollout": input.spec.as_ref().unwrap().rollout}));
        }
        for (workload, cluster) in world.members.keys().cloned().collect::<Vec<_>>() {
            world.member(&workload, &cluster).down = false;
            world.tell(&workload, &cluster);
            world.settle();
        }
        for _ in 0..10 {
            world.finish_all();
            world.wait(60);
        }
        for name in workloads.keys() {
            prop_assert_eq!(world.reason(name), "Ready", "{:#?}", world.status(name));
        }
        prop_assert!(world.members.values().all(|it| it.hold != Some(Hold::Degraded) && it.running == it.wanted()));
        prop_assert_eq!((world.fleet.totals().permits, world.fleet.next_wake()), (0, None));
    }
}
