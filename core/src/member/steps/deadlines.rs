//! Deadlines that belong to an ordinal, not to a pod. A pod's own clock starts again whenever it flaps or is replaced,
//! so it alone would let a bad build go on for ever.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};

use crate::{
    id::ObjectId,
    member::{
        health::{self, HealthContext, after},
        view::{Pod, Rejection, SetWithPods},
    },
    outcome::{Failure, FailureReason},
};

/// A node under pressure may turn a sound pod away once or twice.
const REJECTIONS: u32 = 3;

/// By the name of the set.
#[derive(Debug, Default)]
pub struct Deadlines(HashMap<String, SetDeadlines>);

#[derive(Debug, Default)]
struct SetDeadlines {
    /// The pod that Kubernetes has yet to make or to remove, and since when.
    missing: Option<(ObjectId, Timestamp)>,
    /// The ordinals whose new pod has yet to stay Ready.
    unsteady: BTreeMap<u32, Unsteady>,
}

#[derive(Debug)]
struct Unsteady {
    began: Timestamp,
    up_since: Option<Timestamp>,
    rejections: u32,
    last_rejection: Option<Arc<Rejection>>,
}

impl Deadlines {
    /// Fails if the set's pods have. Otherwise says when one would next run out of time.
    pub fn judge(&mut self, running: &SetWithPods, context: HealthContext) -> Result<Option<Timestamp>, Failure> {
        let set = self.0.entry(running.set.name.clone()).or_default();
        let ordinals = set.judge_ordinals(running, context)?;
        let pods = health::judge(running, context)?;
        let missing = set.judge_missing(running, context)?;
        Ok([ordinals, pods, missing].into_iter().flatten().min())
    }

    /// A stop may cost the pods that are Ready their quorum for a while, and that is not held against them.
    pub fn note_stop(&mut self) {
        for set in self.0.values_mut() {
            set.unsteady.retain(|_, ordinal| ordinal.up_since.is_none());
        }
    }
}

impl SetDeadlines {
    fn judge_ordinals(&mut self, running: &SetWithPods, context: HealthContext) -> Result<Option<Timestamp>, Failure> {
        let steady_after = context.settle.max(running.set.min_ready.unsigned_abs());
        self.unsteady.retain(|ordinal, it| {
            let has_stood = it.up_since.is_some_and(|since| context.now >= after(since, steady_after));
            let is_up = running.pod(*ordinal).is_some_and(|pod| pod.is_up());
            it.up_since = is_up.then(|| it.up_since.unwrap_or(context.now));
            !has_stood
        });

        let mut next = None;
        let is_new =
            |pod: &Pod| running.set.observed && !running.set.is_stale(pod) && !context.before.contains(&pod.uid);
        for (ordinal, pod) in running.slots() {
            let Some(pod) = pod.filter(|pod| !pod.ready && !pod.terminating && is_new(pod)) else { continue };
            let fresh = Unsteady { began: context.now, up_since: None, rejections: 0, last_rejection: None };
            let deadline = self.unsteady.entry(ordinal).or_insert(fresh).judge(pod, context)?;
            next = next.into_iter().chain([deadline]).min();
        }
        Ok(next)
    }

    fn judge_missing(&mut self, running: &SetWithPods, context: HealthContext) -> Result<Option<Timestamp>, Failure> {
        let earlier = self.missing.take();
        let Some((pod, what)) = health::overdue_pod(running) else { return Ok(None) };
        let since = earlier.filter(|(it, _)| *it == pod).map_or(context.now, |(_, since)| since);
        if context.now >= context.deadline(since) {
            return Err(health::timed_out(what, context).on(pod));
        }
        self.missing = Some((pod, since));
        Ok(Some(context.deadline(since)))
    }
}

impl Unsteady {
    fn judge(&mut self, pod: &Pod, context: HealthContext) -> Result<Timestamp, Failure> {
        let rejected_anew = pod.rejection.is_some() && pod.rejection != self.last_rejection;
        if rejected_anew {
            self.rejections += 1;
            self.last_rejection.clone_from(&pod.rejection);
        }
        let lasted = context.now >= after(self.began, context.patience());
        let hopeless = rejected_anew && self.rejections >= REJECTIONS && lasted && !context.rollback;
        // The pod's own deadline comes first, where it has one, since that says more.
        let deadline = context.deadline(self.began + SignedDuration::from_secs(2));
        if !hopeless && context.now < deadline {
            return Ok(deadline);
        }
        let failure = match (&pod.trouble, &self.last_rejection) {
            (Some(trouble), _) => trouble.reason.because(&trouble.message),
            (None, Some(rejection)) => FailureReason::PodRejected.because(&rejection.message),
            (None, None) if pod.since <= self.began => health::timed_out("the pod was not Ready", context),
            (None, None) => health::timed_out("the pod did not stay Ready", context),
        };
        Err(failure.on(pod.id()))
    }
}
