//! Turns findings into steps. The hub plans each change; an agent plans only to finish or undo one that it began.

use std::collections::HashMap;

use super::{Lane, Phase, Plan, Step};
use crate::{
    findings::{Dropped, Findings, ObjectFinding, Purpose, SetChange, SetFinding},
    id::ObjectId,
    link::{DeletionPolicy, Policy},
};

pub fn plan(findings: &Findings, policy: &Policy) -> Plan {
    let rollback = findings.purpose == Purpose::Rollback;
    let (deployments, mut supporting): (Vec<_>, Vec<_>) =
        findings.objects.iter().partition(|finding| finding.object.is("apps", "Deployment"));
    // Kubernetes refuses a binding whose role it cannot look at.
    supporting.sort_by_key(|finding| finding.object.kind.ends_with("RoleBinding"));
    let (late, supporting): (Vec<_>, Vec<_>) = supporting.into_iter().partition(|finding| finding.late);
    let removals = removals(findings, policy);

    // Adoption comes first, so that Kubernetes rolls nothing by itself; and pods gain labels before any Service asks.
    let mut prepare: Vec<Step> = findings.sets.iter().filter_map(adopt_set).collect();
    prepare.extend(findings.sets.iter().filter(|set| !set.gained_labels.is_empty()).map(label_pods));
    prepare.extend(supporting.into_iter().flat_map(apply_object));
    prepare.extend(jobs(findings, true));
    prepare.extend(findings.jobs.iter().filter(|job| job.early).map(|job| Step::StartJob { name: job.name.clone() }));
    prepare.extend(removals.early);
    // New sets start together, since their pods may need each other to become Ready.
    prepare.extend(findings.sets.iter().filter(|set| set.change == SetChange::Create).filter_map(write_set));

    let mut phases = vec![alone(prepare)];
    if findings.purpose != Purpose::Install || findings.sets.iter().any(|set| !set.growth.is_empty()) {
        let mut rolling = shard_phases(findings, policy, rollback);
        let first = rolling.iter().position(|phase| phase.lanes.iter().any(|lane| !lane.steps.is_empty()));
        let beside = removals.beside_pods.into_iter().map(|step| Lane { shard: Vec::new(), steps: vec![step] });
        rolling[first.unwrap_or(0)].lanes.splice(..0, beside);
        phases.extend(rolling);
    }

    let mut finish: Vec<Step> = deployments.iter().copied().flat_map(apply_object).collect();
    finish.extend(jobs(findings, false));
    finish.extend(deployments.iter().map(|it| Step::AwaitDeployment { name: it.object.name.clone() }));
    if late.iter().any(|it| it.object.is("", "Service")) {
        // It moves to pods that have proved themselves.
        finish.push(Step::Settle);
    }
    finish.extend(late.into_iter().flat_map(apply_object));
    if findings.purpose != Purpose::Removal {
        finish.push(Step::Settle);
    }
    let settles_again = findings.purpose == Purpose::Update && may_be_missed(&removals.late);
    finish.extend(removals.late);
    if settles_again {
        finish.push(Step::Settle);
    }
    phases.push(alone(finish));

    for phase in &mut phases {
        phase.lanes.retain(|lane| !lane.steps.is_empty());
        // The hub may hold thousands of plans at once.
        phase.lanes.iter_mut().for_each(|lane| lane.steps.shrink_to_fit());
    }
    phases.retain(|phase| !phase.lanes.is_empty());
    phases.shrink_to_fit();
    Plan { basis: findings.basis, phases, needs: Vec::new() }
}

fn alone(steps: Vec<Step>) -> Phase {
    Phase { lanes: vec![Lane { shard: Vec::new(), steps }], width: 1 }
}

fn adopt_set(set: &SetFinding) -> Option<Step> {
    let live = set.live.clone().filter(|_| set.adopt)?;
    Some(Step::Adopt { object: ObjectId::stateful_set(&set.name), live })
}

fn label_pods(set: &SetFinding) -> Step {
    Step::LabelPods { set: set.name.clone(), labels: set.gained_labels.clone() }
}

fn apply_object(finding: &ObjectFinding) -> impl Iterator<Item = Step> {
    let ObjectFinding { object, live, adopt, .. } = finding.clone();
    let adoption = live.clone().filter(|_| adopt).map(|live| Step::Adopt { object: object.clone(), live });
    adoption.into_iter().chain([Step::Apply { object, live }])
}

fn jobs(findings: &Findings, before: bool) -> impl Iterator<Item = Step> {
    let mut jobs: Vec<_> = findings.jobs.iter().filter(|job| job.before == before).collect();
    jobs.sort_by_key(|job| (job.weight, &job.name));
    jobs.into_iter().map(|job| Step::RunJob { name: job.name.clone() })
}

/// Sets outside any shard go first, as one; then one shard alone; then the rest, several at a time.
fn shard_phases(findings: &Findings, policy: &Policy, rollback: bool) -> Vec<Phase> {
    let rank: HashMap<&str, usize> = policy.order.iter().map(String::as_str).zip(0..).collect();
    let mut sets: Vec<&SetFinding> = findings.sets.iter().collect();
    sets.sort_by_key(|set| rank.get(set.name.as_str()).copied().unwrap_or(usize::MAX));

    let mut unsharded = Vec::new();
    let mut shards: Vec<Vec<&SetFinding>> = Vec::new();
    let mut places = HashMap::new();
    for set in sets {
        let Some(shard) = set.shard.as_ref().filter(|_| policy.shards.is_some()) else {
            unsharded.push(set);
            continue;
        };
        let place = *places.entry(shard).or_insert(shards.len());
        shards.resize_with(shards.len().max(place + 1), Vec::new);
        shards[place].push(set);
    }

    let width = policy.shards.as_ref().map_or(1, |limits| limits.width(shards.len()));
    // The shards that are down go first: they need the change most, and risk least.
    shards.sort_by_key(|shard| !shard.iter().any(|set| set.unready));
    let mut lanes: Vec<Lane> =
        shards.into_iter().map(|shard| lane(shard, rollback)).filter(|lane| !lane.steps.is_empty()).collect();
    let unsharded = Phase { lanes: vec![lane(unsharded, rollback)], width: 1 };
    if rollback {
        return vec![Phase { lanes, width }, unsharded];
    }
    let rest = lanes.split_off(lanes.len().min(1));
    vec![unsharded, Phase { lanes, width: 1 }, Phase { lanes: rest, width }]
}

fn lane(mut sets: Vec<&SetFinding>, rollback: bool) -> Lane {
    if rollback {
        sets.reverse();
    }
    // No Ready pod stops while another is down, so the sets that are down must get their fix first.
    sets.sort_by_key(|set| !set.unready);
    let mut steps: Vec<Step> = sets.iter().filter(|set| set.unready).flat_map(|set| change_set(set)).collect();
    for set in &sets {
        if !set.unready {
            steps.extend(change_set(set));
        }
        let replace = Step::ReplacePods { set: set.name.clone() };
        if set.replicas != set.live_replicas {
            // Kubernetes scales nothing while it is stuck on a pod that lacks a volume.
            if set.pods_lack_volumes {
                steps.push(replace.clone());
            }
            steps.push(Step::Scale { set: set.name.clone(), replicas: set.replicas, keep_claims: rollback });
        }
        let touched = matches!(set.change, SetChange::Update | SetChange::Recreate(_));
        if touched || set.restarts > 0 || (set.replicas != set.live_replicas) {
            steps.push(replace);
        }
    }
    Lane { shard: sets.iter().map(|set| set.name.clone()).collect(), steps }
}

/// Claims grow before the template does, so a template that has changed proves that they have. A new set has been
/// made by now.
fn change_set(set: &SetFinding) -> impl Iterator<Item = Step> {
    let grow =
        (!set.growth.is_empty()).then(|| Step::GrowVolumes { set: set.name.clone(), claims: set.growth.clone() });
    grow.into_iter().chain(write_set(set).filter(|_| set.change != SetChange::Create))
}

fn write_set(set: &SetFinding) -> Option<Step> {
    match (&set.change, set.live.clone()) {
        (SetChange::None, _) => None,
        (SetChange::Recreate(_), Some(live)) => Some(Step::Recreate { set: set.name.clone(), live }),
        (SetChange::Create | SetChange::Update | SetChange::Recreate(_), live) => {
            Some(Step::Apply { object: ObjectId::stateful_set(&set.name), live })
        }
    }
}

/// What becomes of dropped objects, by when.
#[derive(Default)]
struct Removals {
    early: Vec<Step>,
    /// These take time, and neither they nor the pods may wait for the other.
    beside_pods: Vec<Step>,
    late: Vec<Step>,
}

/// Whether the plan deletes this dropped object before any pod stops.
pub fn removes_early(findings: &Findings, policy: &Policy, id: &ObjectId) -> bool {
    findings.dropped.iter().any(|it| it.object == *id && !it.keep && timing(findings, policy, it) == Timing::Early)
}

#[derive(PartialEq)]
enum Timing {
    Early,
    BesidePods,
    Late,
}

fn timing(findings: &Findings, policy: &Policy, dropped: &Dropped) -> Timing {
    let object = &dropped.object;
    if findings.purpose == Purpose::Rollback {
        // What the failed revision added may be what broke it, so it goes early, unless pods still mount it.
        return match object.kind.as_str() {
            "ConfigMap" | "ServiceAccount" => Timing::Late,
            _ if object.group() == "apps" => Timing::BesidePods,
            _ => Timing::Early,
        };
    }
    // Pods stop under the revision's own budgets. Beside its successor, an old one would let none stop at all.
    let is_in_the_way = object.is("policy", "PodDisruptionBudget")
        && findings.sets.iter().any(|set| set.restarts > 0 || set.replicas < set.live_replicas)
        && !leaves_a_set_running(findings, policy);
    if is_in_the_way { Timing::Early } else { Timing::Late }
}

fn orphans_sets(findings: &Findings, policy: &Policy) -> bool {
    policy.deletion_policy == DeletionPolicy::Orphan && findings.purpose != Purpose::Removal
}

fn leaves_a_set_running(findings: &Findings, policy: &Policy) -> bool {
    findings.dropped.iter().any(|it| it.object.is_stateful_set() && (it.keep || orphans_sets(findings, policy)))
}

fn removals(findings: &Findings, policy: &Policy) -> Removals {
    let (sets, others): (Vec<&Dropped>, Vec<&Dropped>) =
        findings.dropped.iter().partition(|dropped| dropped.object.is_stateful_set());
    let remove = |dropped: &Dropped, release: bool| {
        let (object, live) = (dropped.object.clone(), dropped.live.clone());
        if release || dropped.keep { Step::Release { object, live } } else { Step::Delete { object, live } }
    };
    let rollback = findings.purpose == Purpose::Rollback;
    // A set that is left running may need any of the objects that were dropped with it.
    let release_others = !rollback && leaves_a_set_running(findings, policy);

    let mut removals = Removals::default();
    for dropped in others {
        let steps = match timing(findings, policy, dropped) {
            Timing::Early => &mut removals.early,
            Timing::BesidePods => &mut removals.beside_pods,
            Timing::Late => &mut removals.late,
        };
        steps.push(remove(dropped, release_others));
    }
    if rollback {
        // Sets are only emptied, since deleting one may delete claims.
        let empty = |set: &Dropped| Step::Scale { set: set.object.name.clone(), replicas: 0, keep_claims: true };
        removals.beside_pods.extend(sets.into_iter().map(empty));
        return removals;
    }
    let sets = sets.into_iter().map(|set| remove(set, orphans_sets(findings, policy)));
    if release_others {
        // Such a set goes last. After a crash, nothing else would show that the rest must be kept.
        removals.late.extend(sets);
    } else {
        removals.late.splice(..0, sets);
    }
    removals
}

/// Whether the pods may turn out to need something that these steps delete, and a rollback could bring it back.
fn may_be_missed(removals: &[Step]) -> bool {
    let deleted = || removals.iter().filter(|step| matches!(step, Step::Delete { .. })).filter_map(Step::object);
    let is_unseen_by_pods = |kind: &str| ["ConfigMap", "Job", "PodDisruptionBudget"].contains(&kind);
    deleted().any(|it| !is_unseen_by_pods(&it.kind)) && !deleted().any(|it| it.is_stateful_set())
}
