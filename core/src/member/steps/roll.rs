//! May this pod stop? Every stop that Ballast makes is decided here, and missing data means no.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};

use crate::{
    bundle::Bundle,
    id::{ObjectId, Uid},
    link::Hook,
    member::{
        interruption::Interruption,
        journal::{Change, Journal},
        probation::Probation,
        typed::PodOwner,
        view::{Pod, SetWithPods},
    },
    outcome::{Wait, WaitReason},
};

/// How long a stale pod may be unready before it is taken for down, rather than for having missed a probe.
pub const GRACE: SignedDuration = SignedDuration::from_secs(10);

/// How long one that turned unready during the change has, after its restarted peer is Ready, to find its quorum again.
const RECOVERY: SignedDuration = SignedDuration::from_mins(2);

#[derive(Clone, Copy, Debug)]
pub struct Rules<'a> {
    pub now: Timestamp,
    /// When the change began, and the pods that were there then.
    pub started: Timestamp,
    pub before: &'a BTreeSet<Uid>,
    pub rollback: bool,
    /// The change follows one that did not settle, so the pods that it found have proved nothing.
    pub recovering: bool,
    /// None while nothing has settled here, and then readiness may need a Job that comes after the pods.
    pub last_good: Option<&'a Bundle>,
    /// Why no pod may stop for now.
    pub pause: Option<&'a Wait>,
    /// Pods that must restart though they are current, to finish growing a volume.
    pub due: &'a BTreeSet<Uid>,
    /// The pods that have passed their `afterStart` checks.
    pub proven: &'a BTreeSet<Uid>,
    pub hooks: &'a [Hook],
    pub settle: Duration,
    pub probation: &'a Probation,
}

impl<'a> Rules<'a> {
    /// With no pod due, and none proven.
    pub fn new(journal: &'a Journal, change: &'a Change, pause: Option<&'a Wait>, now: Timestamp) -> Self {
        const NOBODY: &BTreeSet<Uid> = &BTreeSet::new();
        Self {
            now,
            started: change.started,
            before: &change.before,
            rollback: change.is_rolling_back(),
            recovering: change.recovering,
            last_good: journal.last_good.as_ref().map(|good| &*good.bundle),
            pause,
            due: NOBODY,
            proven: NOBODY,
            hooks: &change.policy.hooks,
            settle: change.policy.settle,
            probation: Probation::UNSHARED,
        }
    }

    /// Whether this current pod must pass its `afterStart` checks.
    pub fn checks(&self, pod: &Pod) -> bool {
        !self.before.contains(&pod.uid) || (self.recovering && !self.rollback)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Move {
    Done,
    /// The pod is serving, so disruption budgets and hooks apply.
    Evict(Arc<Pod>),
    /// The pod is down already. A budget might refuse to evict it all the same.
    Delete(Arc<Pod>),
    /// Set the count of replicas, which stops the pod if one is named.
    Resize {
        replicas: u32,
        stopping: Option<Arc<Pod>>,
    },
    /// Scale away a pod that serves, to get at a broken one below it. Hooks apply, and budgets do not: they count the
    /// broken one, and would let no pod go.
    Withdraw {
        replicas: u32,
        pod: Arc<Pod>,
    },
}

/// The next move towards every pod of `target` being current and Ready. `shard` includes `target`.
pub fn replace(shard: &[SetWithPods], target: &SetWithPods, rules: Rules) -> Result<Move, Interruption> {
    if let Some(pod) = next_down_pod(shard, rules)? {
        return unless_paused(Move::Delete(pod), rules);
    }
    let Some(pod) = next_stale_pod(target, target.set.replicas(), rules) else {
        return if rules.last_good.is_none() {
            adopted(target).map(|()| Move::Done)
        } else {
            steady(std::slice::from_ref(target), rules).map(|()| Move::Done)
        };
    };
    if target.set.manual {
        let message = "the manifest says OnDelete: delete this pod when you are ready";
        return Err(WaitReason::ManualRestart.because(message).on(pod.id()).until_change());
    }
    stop_ready_pod(shard, Move::Evict(pod.clone()), rules)
}

fn stop_ready_pod(shard: &[SetWithPods], stop: Move, rules: Rules) -> Result<Move, Interruption> {
    steady(shard, rules)?;
    rules.probation.check(shard, rules)?;
    unless_paused(stop, rules)
}

/// The next move towards `target` having this many pods.
pub fn scale(shard: &[SetWithPods], target: &SetWithPods, replicas: u32, rules: Rules) -> Result<Move, Interruption> {
    let current = target.set.replicas();
    if current < replicas {
        return unless_paused(Move::Resize { replicas, stopping: None }, rules);
    }
    if let Some(pod) = target.condemned().find(|pod| pod.terminating) {
        return Err(terminating(pod).until_change());
    }
    adopted(target)?;
    let highest = target.slots().next_back().and_then(|(_, pod)| pod);
    // Removing a pod that is down harms nobody, and may be what lets Kubernetes get on with the others.
    if current > replicas && highest.is_none_or(|pod| pod.terminating || is_down(shard, pod, rules)) {
        return unless_paused(Move::Resize { replicas: current - 1, stopping: None }, rules);
    }
    if let Some(pod) = next_down_pod(shard, rules)? {
        return unless_paused(Move::Delete(pod), rules);
    }
    if current == replicas {
        return match target.condemned().next() {
            Some(_) => steady(std::slice::from_ref(target), rules).map(|()| Move::Done),
            None => Ok(Move::Done),
        };
    }
    if let Some(pod) = highest.filter(|_| rules.recovering && only_leavers_are_down(shard, target, replicas, rules)) {
        let replicas = current - 1;
        let next = if pod.ready {
            Move::Withdraw { replicas, pod: pod.clone() }
        } else {
            Move::Resize { replicas, stopping: None }
        };
        return unless_paused(next, rules);
    }
    // The pods that stay try the new build while the others still serve, and before any claim is given up.
    let stop = match next_stale_pod(target, replicas, rules).filter(|_| !rules.rollback && !target.set.manual) {
        Some(pod) => Move::Evict(pod.clone()),
        None => Move::Resize { replicas: current - 1, stopping: highest.cloned() },
    };
    stop_ready_pod(shard, stop, rules)
}

/// Whether a pod that is to be scaled away is broken, and all that stay are Ready. A failed scale-up leaves that, and
/// the way to the broken pod is through those above it.
fn only_leavers_are_down(shard: &[SetWithPods], target: &SetWithPods, replicas: u32, rules: Rules) -> bool {
    let (staying, mut leaving) = (target.slots().take(replicas as usize), target.slots().skip(replicas as usize));
    let mut others = shard.iter().filter(|it| it.set.name != target.set.name);
    // A member of long standing is not taken away from a quorum that is short already.
    let were_added = || {
        let settled = rules.last_good.and_then(|bundle| bundle.manifest(&target.set.id()));
        settled.and_then(|set| PodOwner(&set.value()).replicas()).is_some_and(|had| had <= replicas)
    };
    leaving.any(|(_, pod)| pod.is_none_or(|pod| !pod.ready && is_broken(pod, rules)))
        && staying.into_iter().all(|(_, pod)| pod.is_some_and(|pod| pod.is_up()))
        && (rules.rollback || others.all(SetWithPods::is_available) && were_added())
}

fn is_broken(pod: &Pod, rules: Rules) -> bool {
    !pod.terminating && (pod.trouble.is_some() || rules.now >= pod.since + GRACE)
}

/// Passes if no pod is left above this count, and Kubernetes is about to make none.
pub fn scaled_down(running: &SetWithPods, replicas: u32) -> Result<(), Interruption> {
    let (set, end) = (&running.set, running.set.ordinals.start + replicas);
    match running.pods.range(end..).next() {
        // The inspection did not count it.
        Some(_) if running.stranded() >= Some(end) => Err(Interruption::Conflict(set.id())),
        Some((_, pod)) => Err(terminating(pod).with_backoff()),
        None if set.observed => Ok(()),
        None => Err(unobserved(set.id()).with_backoff()),
    }
}

/// Passes if every pod exists and has been Ready for `minReadySeconds`, and none is on its way out.
pub fn steady(sets: &[SetWithPods], rules: Rules) -> Result<(), Interruption> {
    let checked = rules.hooks.iter().any(|hook| !hook.after_start.is_empty());
    for running in sets {
        let set = &running.set;
        observed(running)?;
        for (ordinal, pod) in running.slots() {
            let Some(pod) = pod else {
                let pod = ObjectId::core("Pod", &format!("{}-{ordinal}", set.name));
                return Err(WaitReason::Progressing.because("the pod does not exist yet").on(pod).until_change());
            };
            let progressing = |message| WaitReason::Progressing.because(message).on(pod.id());
            if pod.terminating {
                return Err(terminating(pod).until_change());
            } else if !pod.ready {
                return Err(unready(running, pod, rules));
            } else if checked && !set.is_stale(pod) && rules.checks(pod) && !rules.proven.contains(&pod.uid) {
                return Err(progressing("its afterStart checks have not passed yet").until_change());
            } else if !set.min_ready.is_zero() {
                // Kubernetes cuts its timestamps down to the second.
                let available = pod.since + set.min_ready + SignedDuration::from_secs(1);
                if rules.now < available {
                    return Err(progressing("it has not been Ready for minReadySeconds yet").until(available));
                }
            }
        }
        // Last, since Kubernetes keeps such a pod while a lower one is down.
        if let Some(pod) = running.condemned().next() {
            return Err(terminating(pod).until_change());
        }
    }
    Ok(())
}

fn observed(running: &SetWithPods) -> Result<(), Interruption> {
    if running.set.observed { Ok(()) } else { Err(unobserved(running.set.id()).until_change()) }
}

pub fn unobserved(set: ObjectId) -> Wait {
    WaitReason::Progressing.because("Kubernetes has not seen the change yet").on(set)
}

/// A pod that is about to be adopted must not be taken for one that is missing.
fn adopted(running: &SetWithPods) -> Result<(), Interruption> {
    let orphan = running.pods.range(running.set.ordinals.clone()).find(|(_, pod)| pod.owner.is_none());
    orphan.map_or(Ok(()), |(_, pod)| {
        Err(WaitReason::Progressing.because("the set has not adopted it yet").on(pod.id()).until_change())
    })
}

/// A claim that is being deleted lasts only as long as its pod, so stopping that would destroy the data.
pub fn spares_claims(pod: &Pod, is_being_deleted: impl Fn(&str) -> bool) -> Result<(), Interruption> {
    let Some(claim) = pod.claims.iter().find(|claim| is_being_deleted(claim)) else { return Ok(()) };
    let message = format!("it is being deleted, and goes when {} stops; save its data, then delete that pod", pod.id());
    Err(WaitReason::Terminating.because(message).on(ObjectId::core("PersistentVolumeClaim", claim)).until_change())
}

pub fn terminating(pod: &Pod) -> Wait {
    WaitReason::Terminating.because("the pod is still stopping").on(pod.id())
}

fn unready(running: &SetWithPods, pod: &Pod, rules: Rules) -> Interruption {
    let message = pod.trouble.as_ref().map_or("the pod is not Ready", |trouble| &trouble.message);
    let stale = running.set.is_stale(pod);
    let reason =
        if stale || rules.before.contains(&pod.uid) { WaitReason::PeerUnready } else { WaitReason::Progressing };
    let wait = reason.because(message).on(pod.id());
    // Time alone can make it a pod that is down.
    if rules.now < pod.since + GRACE { wait.until(pod.since + GRACE) } else { wait.with_backoff() }
}

fn unless_paused(next: Move, rules: Rules) -> Result<Move, Interruption> {
    rules.pause.map_or(Ok(next), |wait| Err(wait.clone().until_change()))
}

/// Kubernetes' controller stops at the lowest pod that lacks a volume, and brings back none above it.
fn lowest_without_volume(running: &SetWithPods) -> Option<(u32, &Arc<Pod>)> {
    running.slots().find_map(|(ordinal, pod)| Some((ordinal, pod.filter(|pod| running.set.lacks_volume(pod))?)))
}

/// Among the lowest `replicas` pods.
fn next_stale_pod<'a>(running: &'a SetWithPods, replicas: u32, rules: Rules) -> Option<&'a Arc<Pod>> {
    if let Some((_, pod)) = lowest_without_volume(running) {
        return Some(pod);
    }
    let goes_last = |pod: &Pod| {
        let mut hooks = rules.hooks.iter().filter(|hook| hook.pods.matches(&pod.labels));
        hooks.any(|hook| hook.last.as_ref().is_some_and(|last| last.matches(&pod.labels)))
    };
    let end = running.set.ordinals.start + replicas;
    let pods = running.slots().rev().filter_map(|(ordinal, pod)| pod.filter(|_| ordinal < end));
    let stale = pods.filter(|pod| running.set.is_stale(pod) || rules.due.contains(&pod.uid));
    stale.min_by_key(|pod| goes_last(pod))
}

/// Whether a pod is broken, rather than unready for a moment.
fn is_down(shard: &[SetWithPods], pod: &Pod, rules: Rules) -> bool {
    if pod.ready || pod.terminating {
        return false;
    }
    if pod.trouble.is_some() {
        return true;
    }
    if pod.since <= rules.started {
        return rules.rollback || rules.now >= pod.since + GRACE;
    }
    // Where readiness needs a quorum, one pod's restart turns its peers unready, and they recover after it does.
    let mut from = pod.since + GRACE;
    for (set, (_, peer)) in shard.iter().flat_map(|running| running.slots().map(|slot| (&running.set, slot))) {
        match peer {
            Some(peer) if peer.uid == pod.uid || (rules.before.contains(&peer.uid) && !peer.terminating) => {}
            Some(peer) if peer.is_up() => from = from.max(peer.since.max(pod.since) + RECOVERY),
            // The change did not restart that peer, whatever its watch showed at the start.
            Some(peer) if set.is_stale(peer) && !peer.terminating => from = from.max(pod.since + RECOVERY),
            // That peer may be waiting for this very pod.
            None if set.ordered && pod.owner.as_ref() == Some(&set.uid) => from = from.max(pod.since + RECOVERY),
            Some(_) | None => return false,
        }
    }
    rules.now >= from
}

/// A stale pod that is down anyway, and that Kubernetes would bring back.
fn next_down_pod(shard: &[SetWithPods], rules: Rules) -> Result<Option<Arc<Pod>>, Interruption> {
    shard.iter().try_for_each(observed)?;
    let mut sets = shard.iter().filter(|running| !running.set.manual || rules.rollback);
    Ok(sets.find_map(|running| {
        let reach = lowest_without_volume(running).map_or(u32::MAX, |(ordinal, _)| ordinal);
        for (_, pod) in running.slots().take_while(|(ordinal, _)| *ordinal <= reach) {
            match pod {
                Some(pod) if running.set.is_stale(pod) && is_down(shard, pod, rules) => return Some(pod.clone()),
                Some(pod) if pod.is_up() => {}
                Some(_) | None if running.set.ordered => break,
                Some(_) | None => {}
            }
        }
        None
    }))
}
