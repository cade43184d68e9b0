//! The pod gate is tried on random sets against a small model of Kubernetes' controller; the rest by example.

mod new_pods;
mod volumes;
mod whole;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{
    assess::{Evidence, assess},
    disruption::{self, Group},
    interruption::{ApiCause, ApiError, Interruption, Recheck},
    journal::{Journal, Start},
    json::Object,
    ownership,
    preflight::{Preflight, Verdict},
    probation::Probation,
    quota::{Demand, Usage},
    reporter::{Reporter, without_sight},
    roll::{self, GRACE, Move, Rules},
    view::{Pod, Pods, Set, SetWithPods},
};
use crate::{
    bundle::{Bundle, Manifest},
    findings::{Binding, Dropped, Findings, Purpose, SetChange, SetFinding},
    id::{Attempt, ObjectId, PermitId, WorkloadKey},
    link::{Assignment, Availability, DeletionPolicy, Goal, Grant, Hold, Policy, Shards},
    outcome::{FailureReason, WaitReason},
    plan::{Step, plan},
};

const START: Timestamp = Timestamp::constant(1_000_000, 0);

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..ProptestConfig::default() }
}

fn pod(set: &Set, ordinal: u32, current: bool, ready: bool) -> Pod {
    let name = format!("{}-{ordinal}", set.name);
    Pod {
        uid: format!("{name}-{current}").into(),
        owner: Some(set.uid.clone()),
        revision: if current { "new" } else { "old" }.into(),
        claims: set.claim_templates.iter().filter(|_| current).map(|it| set.claim(it, ordinal)).collect(),
        since: START - GRACE,
        name,
        ready,
        ..Pod::default()
    }
}

prop_compose! {
    /// Each pod is missing, or is current or stale and Ready or not.
    fn any_set(name: &'static str)(
        pods in prop::collection::vec(prop::option::weighted(0.9, (any::<bool>(), prop::bool::weighted(0.8))), 1..5),
        ordered: bool,
        added_claim: bool,
    ) -> SetWithPods {
        let set = Set {
            name: name.into(),
            uid: name.into(),
            observed: true,
            update_revision: "new".into(),
            ordinals: 0..pods.len() as u32,
            claim_templates: if added_claim { vec!["logs".into()] } else { Vec::new() },
            ordered,
            ..Set::default()
        };
        let pods = (0..).zip(pods).filter_map(|(ordinal, it)| Some((ordinal, pod(&set, ordinal, it?.0, it?.1).into()))).collect();
        SetWithPods { set: set.into(), pods }
    }
}

fn decide<T>(now: Timestamp, decision: impl FnOnce(Rules) -> T) -> T {
    let none = BTreeSet::new();
    decision(Rules {
        now,
        started: START,
        before: &none,
        rollback: false,
        recovering: false,
        last_good: Some(&Bundle::default()),
        pause: None,
        due: &none,
        proven: &none,
        hooks: &[],
        settle: Duration::ZERO,
        probation: Probation::UNSHARED,
    })
}

/// Whether Kubernetes' controller gets as far as this ordinal.
fn is_reached(running: &SetWithPods, ordinal: u32) -> bool {
    running.slots().take(ordinal as usize).all(|(_, pod)| match pod {
        Some(pod) => !running.set.lacks_volume(pod) && (pod.is_up() || !running.set.ordered),
        None => !running.set.ordered,
    })
}

/// Makes each missing pod that Kubernetes would, and lets every current pod become Ready.
fn run_kubernetes(running: &mut SetWithPods) {
    for ordinal in running.set.ordinals.clone() {
        let due = running.pod(ordinal).map_or_else(|| is_reached(running, ordinal), |pod| !running.set.is_stale(pod));
        if due {
            running.pods.insert(ordinal, pod(&running.set, ordinal, true, true).into());
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_ready_pod_stops_only_while_its_whole_shard_is_ready(x in any_set("x"), y in any_set("y"), replicas in 0..5u32) {
        let shard = [x, y];
        let moves = [decide(START, |rules| roll::replace(&shard, &shard[0], rules)), decide(START, |rules| roll::scale(&shard, &shard[0], replicas, rules))];
        for next in moves.into_iter().flatten() {
            let stopped = match next {
                Move::Evict(pod) | Move::Delete(pod) => Some(pod),
                Move::Resize { replicas, .. } | Move::Withdraw { replicas, .. } => {
                    prop_assert!(replicas + 1 >= shard[0].set.replicas());
                    shard[0].pod(replicas).cloned()
                }
                Move::Done => None,
            };
            prop_assert!(!stopped.is_some_and(|pod| pod.ready) || shard.iter().all(SetWithPods::is_available));
        }
    }

    #[test]
    fn every_pod_that_stops_comes_back_and_the_roll_ends(x in any_set("x"), y in any_set("y")) {
        let mut shard = [x, y];
        for target in [0, 1] {
            for round in 0.. {
                prop_assert!(round < 20, "it is stuck: {shard:#?}");
                shard.iter_mut().for_each(run_kubernetes);
                match decide(START, |rules| roll::replace(&shard, &shard[target], rules)) {
                    Ok(Move::Evict(pod) | Move::Delete(pod)) => {
                        let (name, ordinal) = pod.place().unwrap();
                        let running = shard.iter_mut().find(|it| it.set.name == name).unwrap();
                        prop_assert!(running.set.is_stale(&pod) && is_reached(running, ordinal));
                        running.pods.remove(&ordinal);
                    }
                    Ok(Move::Done) => break,
                    // Only a person can end this one: the lowest pod without the volume serves, and one above is down.
                    Err(_) if shard.iter().any(|it| it.members().any(|pod| it.set.lacks_volume(pod)) && !it.is_available()) => return Ok(()),
                    Ok(Move::Resize { .. } | Move::Withdraw { .. }) | Err(_) => {}
                }
            }
            prop_assert!(shard[target].is_available() && !shard[target].has_stale_pods());
        }
    }

    #[test]
    fn no_pod_stops_during_a_pause(x in any_set("x"), replicas in 0..5u32) {
        let (shard, paused) = ([x], WaitReason::Paused.because(""));
        let moves = decide(START, |rules| {
            let rules = Rules { pause: Some(&paused), ..rules };
            [roll::replace(&shard, &shard[0], rules), roll::scale(&shard, &shard[0], replicas, rules)]
        });
        prop_assert!(moves.into_iter().flatten().all(|next| next == Move::Done));
    }

    #[test]
    fn a_plan_keeps_each_shard_in_one_lane_and_within_the_limits(
        shards in prop::collection::vec(prop::option::of(0..8u8), 1..20),
        max_concurrent in 1..6u32,
        max_concurrent_percent in 1..=100u32,
    ) {
        let sets = shards.iter().enumerate().map(|(number, shard)| SetFinding { shard: shard.map(|it| it.to_string()), ..updated(&number.to_string()) });
        let findings = Findings { purpose: Purpose::Update, sets: sets.collect(), ..Findings::default() };
        let limits = Shards { label: "shard".into(), max_concurrent, max_concurrent_percent };
        let plan = plan(&findings, &Policy { shards: Some(limits), ..Policy::default() });

        let shard_of = |set: &String| shards[set.parse::<usize>().unwrap()];
        let count = shards.iter().flatten().collect::<BTreeSet<_>>().len();
        let rolling: Vec<_> = plan.phases.iter().filter(|phase| !phase.lanes[0].shard.is_empty()).collect();
        for phase in &rolling {
            prop_assert!(phase.width <= max_concurrent as usize && (phase.width == 1 || phase.width * 100 <= count * max_concurrent_percent as usize));
            for lane in &phase.lanes {
                let shard = shard_of(&lane.shard[0]);
                prop_assert_eq!(lane.shard.iter().filter(|set| shard_of(set) == shard).count(), shards.iter().filter(|it| **it == shard).count());
            }
        }
        let first = rolling.iter().find(|phase| shard_of(&phase.lanes[0].shard[0]).is_some());
        prop_assert!(first.is_none_or(|phase| phase.lanes.len() == 1));
        prop_assert_eq!(plan.steps().filter(|step| matches!(step, Step::ReplacePods { .. })).count(), shards.len());
    }
}

fn binding() -> Binding {
    Binding { uid: "uid".into(), version: "1".into() }
}

fn updated(name: &str) -> SetFinding {
    SetFinding { name: name.into(), live: Some(binding()), change: SetChange::Update, ..SetFinding::default() }
}

#[test]
fn peers_that_lose_their_quorum_while_one_restarts_are_not_deleted() {
    let set =
        Set { name: "db".into(), observed: true, update_revision: "new".into(), ordinals: 0..2, ..Set::default() };
    let later = START + SignedDuration::from_secs(5);
    let pods = [(0, false), (1, true)]
        .map(|(ordinal, current)| (ordinal, Pod { since: later, ..pod(&set, ordinal, current, false) }.into()));
    let shard = [SetWithPods { set: set.into(), pods: pods.into() }];
    let back = later + GRACE * 30;
    assert!(decide(back, |rules| roll::replace(&shard, &shard[0], rules)).is_err());

    // Nor in the moment between the restarted pod's turn to Ready and their own; only if they stay down.
    let mut shard = shard;
    let restarted = Pod { since: back, ..pod(&shard[0].set, 1, true, true) };
    shard[0].pods.insert(1, restarted.into());
    assert!(decide(back + GRACE, |rules| roll::replace(&shard, &shard[0], rules)).is_err());
    assert!(matches!(decide(back + GRACE * 30, |rules| roll::replace(&shard, &shard[0], rules)), Ok(Move::Delete(_))));
}

#[test]
fn stale_pods_that_a_change_did_not_see_at_its_start_do_not_wait_for_each_other() {
    let set =
        Set { name: "db".into(), observed: true, update_revision: "new".into(), ordinals: 0..2, ..Set::default() };
    let pods = [0, 1].map(|ordinal| (ordinal, Pod { since: START + GRACE, ..pod(&set, ordinal, false, false) }.into()));
    let shard = [SetWithPods { set: set.into(), pods: pods.into() }];
    assert!(matches!(decide(START + GRACE * 30, |rules| roll::replace(&shard, &shard[0], rules)), Ok(Move::Delete(_))));
}

#[test]
fn a_pod_of_another_set_with_the_same_name_is_not_counted() {
    let set = Set { name: "db".into(), uid: "new".into(), observed: true, ordinals: 0..1, ..Set::default() };
    let stranger = Pod { owner: Some("old".into()), ..pod(&set, 0, true, true) };
    assert!(!SetWithPods { set: set.into(), pods: [(0, stranger.into())].into() }.is_available());
}

#[test]
fn a_scale_down_waits_for_a_pod_that_the_set_has_yet_to_adopt() {
    let set = Set { name: "db".into(), uid: "db".into(), observed: true, ordinals: 0..1, ..Set::default() };
    let orphan = Pod { owner: None, ..pod(&set, 0, true, true) };
    let shard = [SetWithPods { set: set.into(), pods: [(0, orphan.into())].into() }];
    assert!(decide(START, |rules| roll::scale(&shard, &shard[0], 0, rules)).is_err());
}

#[test]
fn a_rollback_deletes_no_set_whatever_the_policy() {
    let dropped = Dropped {
        object: ObjectId::stateful_set("new"),
        live: binding(),
        keep: false,
        claims: vec!["data-new-0".into()],
        deletes_claims: true,
    };
    let findings = Findings { purpose: Purpose::Rollback, dropped: vec![dropped], ..Findings::default() };
    let plan = plan(&findings, &Policy { deletion_policy: DeletionPolicy::Delete, ..Policy::default() });
    assert_eq!(
        plan.steps().collect::<Vec<_>>(),
        [&Step::Scale { set: "new".into(), replicas: 0, keep_claims: true }, &Step::Settle]
    );
}

fn assignment(findings: &Findings, serial: u64) -> Assignment {
    let grant = Grant { permit: PermitId { epoch: 2, serial }, plan: Some(plan(findings, &Policy::default()).into()) };
    Assignment {
        grant: Some(grant),
        ..Assignment::new(WorkloadKey::new("data", "db"), Attempt::default(), Goal::Run(Arc::default()))
    }
}

#[test]
fn a_permit_is_held_until_the_change_settles_or_its_rollback_does() {
    let findings = Findings { sets: vec![updated("db")], ..Findings::default() };
    let (offer, start) =
        (assignment(&findings, 1), Start { now: START, pods: BTreeSet::new(), ready: Default::default() });
    let mut journal = Journal::new(offer.workload.clone());
    journal.begin(&offer, Arc::default(), &findings, &Bundle::default(), start.clone());
    assert_eq!(journal.hold(), Some(Hold::Changing));
    journal.fail(FailureReason::CrashLooping.because(""), start.clone());
    assert_eq!(journal.hold(), Some(Hold::Degraded));

    let mut recovered = journal.clone();
    recovered.finish();
    assert_eq!((recovered.hold(), recovered.last_good), (None, journal.last_good.clone()));
    journal.fail(FailureReason::ReadyTimeout.because(""), start);
    assert_eq!((journal.hold(), journal.active()), (Some(Hold::Degraded), None));
}

#[test]
fn an_error_is_a_refusal_only_if_no_retry_could_cure_it() {
    let interruption =
        |code, message: &str| Interruption::from(ApiError { code, message: message.into(), ..ApiError::default() });
    for code in [0, 401, 404, 409, 429, 500, 503] {
        assert!(matches!(interruption(code, "failed calling webhook"), Interruption::Transient(_)), "{code}");
    }
    let Interruption::Fail(misspelt) =
        interruption(500, "failed to create typed patch object (a/b): .spec.replica: field not declared in schema")
    else {
        panic!("it would be retried")
    };
    assert_eq!((misspelt.reason, misspelt.field.as_str()), (FailureReason::InvalidSpec, "spec.replica"));

    let causes = ["spec", "spec.template.labels"].map(|field| ApiCause { field: field.into(), ..ApiCause::default() });
    let both = Interruption::from(ApiError { code: 422, causes: causes.into(), ..ApiError::default() });
    assert!(matches!(both, Interruption::Fail(failure) if failure.field == "spec.template.labels"));
    assert!(!ApiError { code: 404, ..ApiError::default() }.is_not_found(), "a proxy's 404 is not absence");
}

#[test]
fn budgets_round_up_as_kubernetes_does() {
    let allows = |limit: &str, amount: Value, replicas| {
        let group = Group {
            object: ObjectId::stateful_set("db"),
            labels: [].into(),
            live_replicas: replicas,
            replicas,
            restarts: true,
        };
        disruption::check(&[json!({"spec": {"selector": {}, limit: amount}})], &[group]).is_ok()
    };
    assert!(allows("minAvailable", json!("51%"), 3) && !allows("minAvailable", json!("51%"), 2));
    assert!(allows("maxUnavailable", json!("1%"), 1) && !allows("maxUnavailable", json!(0), 9));
    assert!(allows("minAvailable", json!(2), 3) && !allows("minAvailable", json!(3), 3));
}

#[test]
fn a_quota_counts_a_limit_as_the_request_and_only_the_largest_init_container() {
    let cpu = |kind: &str, amount: &str| json!({"resources": {kind: {"cpu": amount}}});
    let fits = |hard: &str| {
        let mut demand = Demand::default();
        let spec = json!({"containers": [cpu("limits", "1"), cpu("requests", "500m")], "initContainers": [cpu("requests", "1")]});
        demand.add_pods(&Usage::of(&json!({"spec": spec})), 2, Vec::new());
        demand.check(&[json!({"spec": {"hard": {"cpu": hard}}, "status": {"used": {"cpu": "1"}}})]).is_ok()
    };
    assert!(fits("4") && !fits("3999m"));
}

#[test]
fn adoption_takes_an_installers_fields_and_leaves_an_autoscalers() {
    let entry = |manager: &str, field: &str| json!({"manager": manager, "operation": "Update", "fieldsV1": {"f:spec": {field: {}}}});
    let live = json!({"metadata": {"managedFields": [entry("helm", "f:template"), entry("autoscaler", "f:replicas"), entry("kubectl", "f:serviceName")]}});
    let patch = ownership::adoption(&live, &WorkloadKey::new("data", "db"));
    let managers = patch.items("/metadata/managedFields");
    assert_eq!(managers.iter().map(|it| &it["manager"]).collect::<Vec<_>>(), ["autoscaler", "ballast"]);
    assert_eq!(managers[1]["fieldsV1"], json!({"f:spec": {"f:template": {}, "f:serviceName": {}}}));
}

#[test]
fn a_down_pod_is_looked_at_again_though_a_higher_one_has_yet_to_be_scaled_away() {
    let set =
        Set { name: "db".into(), observed: true, update_revision: "new".into(), ordinals: 0..1, ..Set::default() };
    let pods =
        [(0, false), (1, true)].map(|(it, ready)| (it, Pod { since: START, ..pod(&set, it, false, ready) }.into()));
    let shard = [SetWithPods { set: set.into(), pods: pods.into() }];
    let Err(Interruption::Wait(wait, Recheck::At(time))) =
        decide(START, |rules| roll::scale(&shard, &shard[0], 1, rules))
    else {
        panic!("no watch would end this wait");
    };
    assert_eq!(wait.object, "Pod/db-0");
    assert!(matches!(decide(time, |rules| roll::scale(&shard, &shard[0], 1, rules)), Ok(Move::Delete(_))));
}

#[test]
fn a_set_starts_a_pod_for_each_gap_among_those_that_it_finds() {
    let next = json!({"metadata": {"name": "db"}, "spec": {"replicas": 1}});
    let pods = [(1, pod(&Set::of(&next), 1, true, true).into())].into();
    assert!(assess(&creating(&next, &pods)).unwrap().starts_pods);
}

fn creating<'a>(next: &'a Value, pods: &'a Pods) -> Evidence<'a> {
    Evidence {
        live: None,
        gone: None,
        next,
        change: SetChange::Create,
        adopt: false,
        pods,
        claims: None,
        catch_up: true,
        cannot_grow: &[],
        rollback: false,
        services: &[],
        shard_label: None,
    }
}

#[test]
fn a_set_that_was_handed_back_before_a_crash_is_as_available_as_its_pods() {
    let set = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}});
    let bundle = Arc::new(Bundle { manifests: vec![Manifest::new(&set).unwrap().into()], ..Bundle::default() });
    let mut journal = Journal::new(WorkloadKey::new("data", "db"));
    journal.settle(Attempt::default(), bundle.clone());
    let assignment = Arc::new(Assignment::new(journal.workload.clone(), Attempt::default(), Goal::Run(bundle)));
    for (unready, availability) in [(false, Availability::Available), (true, Availability::Unavailable)] {
        let findings =
            Findings { sets: vec![SetFinding { adopt: true, unready, ..updated("db") }], ..Findings::default() };
        let preflight =
            Preflight::new(assignment.clone(), Verdict::Asking(findings.into(), ().into()), START, |_| None);
        let reporter = Reporter {
            journal_lost: false,
            parked: false,
            journal: &journal,
            assignment: Some(&assignment),
            answered: None,
            preflight: Some(&preflight),
            wait: None,
            obstacle: None,
            sight: Some(&|_| None),
            notes: &[],
        };
        assert_eq!(reporter.report().availability, availability);
        assert_eq!(without_sight(reporter.report()), Reporter { sight: None, ..reporter }.report());
    }
}
