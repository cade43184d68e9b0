//! Has the revision failed? Only its own pods can say so.

use std::{collections::BTreeSet, time::Duration};

use jiff::{SignedDuration, Timestamp};

use crate::{
    id::{ObjectId, Uid},
    member::{
        interruption::Interruption,
        view::{Pod, SetWithPods},
    },
    outcome::{Failure, FailureReason, Wait, WaitReason},
};

/// Restarts that make a crash loop. A first install gets more: databases often crash until their peers exist.
const RESTARTS_IN_UPDATE: u32 = 2;
const RESTARTS_IN_INSTALL: u32 = 5;
/// By default that is 30 s, in which a kubelet tries three times to pull an image.
const PATIENCE_SHARE: u32 = 20;

#[derive(Clone, Copy, Debug)]
pub struct HealthContext<'a> {
    pub now: Timestamp,
    /// When the change began, and the pods that were there then.
    pub started: Timestamp,
    pub before: &'a BTreeSet<Uid>,
    pub install: bool,
    pub rollback: bool,
    /// The change follows one that failed, so it also answers for the pods that it found.
    pub recovering: bool,
    pub pod_timeout: Duration,
    pub settle: Duration,
}

impl HealthContext<'_> {
    /// Deadlines count from what Kubernetes and the journal have stored, so they outlast the agent.
    pub fn deadline(&self, since: Timestamp) -> Timestamp {
        after(since.max(self.started), self.pod_timeout)
    }

    /// The part of `podTimeout` for which a registry or a node may stumble, before a pod is given up on.
    pub fn patience(&self) -> Duration {
        self.pod_timeout / PATIENCE_SHARE
    }
}

/// `time + wait`, or the end of time.
pub fn after(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// Fails if a pod of the set has. Otherwise says when one would next run out of time.
pub fn judge(running: &SetWithPods, context: HealthContext) -> Result<Option<Timestamp>, Failure> {
    let mut next = None;
    let current = |pod: &Pod| running.set.observed && !running.set.is_stale(pod);
    for pod in running.members().filter(|pod| !pod.ready && !pod.terminating && current(pod)) {
        let new = !context.before.contains(&pod.uid);
        if !new && !context.recovering {
            continue;
        }
        let deadline = context.deadline(pod.since + SignedDuration::from_secs(1));
        let overdue = context.now >= deadline;
        let restarts = if context.install { RESTARTS_IN_INSTALL } else { RESTARTS_IN_UPDATE };
        match pod.trouble.as_deref() {
            Some(trouble) => {
                // A registry may only have stumbled, and an unschedulable pod's node may be on its way.
                let pull = (trouble.reason == FailureReason::ImagePullFailed)
                    .then(|| after(trouble.since, context.patience()));
                next = next.into_iter().chain(pull.filter(|time| context.now < *time)).min();
                let hopeless = pull.map_or(trouble.restarts >= restarts, |time| context.now >= time);
                // Nothing comes after a rollback, so there is nothing to gain by giving up on it early.
                if overdue || (new && hopeless && !context.rollback) {
                    return Err(trouble.reason.because(&trouble.message).on(pod.id()));
                }
            }
            None if overdue => return Err(timed_out("the pod was not Ready", context).on(pod.id())),
            None => {}
        }
        next = next.into_iter().chain([deadline]).min();
    }
    Ok(next)
}

/// Fails if most of the set's pods have gone down since the change began, though it restarted none of them. That is
/// for a change that has written other objects, such as a NetworkPolicy. Otherwise says when it would fail.
pub fn judge_bystanders(running: &SetWithPods, context: HealthContext) -> Result<Option<Timestamp>, Failure> {
    // Kubernetes cuts its timestamps down to the second.
    let since = |pod: &Pod| pod.since + SignedDuration::from_secs(1);
    let fell = |pod: &Pod| !pod.ready && !pod.terminating && since(pod) > context.started;
    let fallen: Vec<_> = running.members().filter(|pod| fell(pod) && context.before.contains(&pod.uid)).collect();
    let most = fallen.len() * 2 > running.set.replicas() as usize;
    let Some(last) = fallen.into_iter().max_by_key(|pod| pod.since).filter(|_| most && !context.rollback) else {
        return Ok(None);
    };
    let deadline = context.deadline(since(last));
    if context.now < deadline {
        return Ok(Some(deadline));
    }
    Err(timed_out("most pods turned unready after the change to other objects, and were not back", context)
        .on(last.id()))
}

/// Whether a change's pods are judged all the same, while its inspection has come to this. Not while Kubernetes has
/// yet to see a write to a set: the watch may still show the template from before.
pub fn judges_during(interruption: &Interruption) -> bool {
    matches!(interruption, Interruption::Wait(wait, _) if !matches!(wait.reason, WaitReason::Held | WaitReason::Progressing))
}

pub fn timed_out(what: &str, context: HealthContext) -> Failure {
    FailureReason::ReadyTimeout.because(format!("{what} within podTimeout ({:?})", context.pod_timeout))
}

/// A pod that the change cannot wait for without end, and what it will have failed to do.
pub fn overdue_pod(running: &SetWithPods) -> Option<(ObjectId, &'static str)> {
    let id = |ordinal| ObjectId::core("Pod", &format!("{}-{ordinal}", running.set.name));
    let waits_for = |pod: &Pod| running.set.lacks_volume(pod) || (running.set.ordered && !pod.is_up());
    let mut slots = running.slots();
    match slots.find(|(_, pod)| pod.is_none_or(|pod| waits_for(pod)))? {
        (ordinal, None) => Some((id(ordinal), "Kubernetes did not make the pod")),
        // Kubernetes replaces no pod above this one until it stops, and it may not stop while one of them is down.
        (_, Some(pod)) if pod.is_up() => {
            if let Some(pod) = running.condemned().find(|pod| !pod.terminating) {
                return Some((pod.id(), "the pod cannot go while a lower one lacks a new volume, and had not gone"));
            }
            let (ordinal, _) = slots.find(|(_, pod)| !pod.is_some_and(|pod| pod.is_up()))?;
            Some((id(ordinal), "the pod cannot be replaced while a lower one lacks a new volume, and was not back"))
        }
        (_, Some(_)) => None,
    }
}

/// Why a workload that has settled is not Ready now. Each set comes with its name, and is None if it is missing.
pub fn at_rest<'a>(sets: impl IntoIterator<Item = (&'a str, Option<SetWithPods>)>) -> Option<Wait> {
    sets.into_iter().find_map(|(name, running)| {
        let set = ObjectId::stateful_set(name);
        let Some(running) = running.filter(|running| !running.set.terminating) else {
            return Some(WaitReason::Drifted.because("the set is gone").on(set));
        };
        if let Some((ordinal, pod)) = running.slots().find(|(_, pod)| !pod.is_some_and(|pod| pod.is_up())) {
            let trouble = pod.and_then(|pod| pod.trouble.as_ref());
            let message = trouble.map_or("the pod is not Ready", |trouble| &trouble.message);
            return Some(WaitReason::PeerUnready.because(message).on(format_args!("Pod/{name}-{ordinal}")));
        }
        running.has_stale_pods().then(|| WaitReason::Drifted.because("its pods are not all current").on(set))
    })
}
