//! The deadline of last resort. A change cannot fail for what only Kubernetes or a person can end, such as a pod that
//! does not finish stopping, and nothing may be forced. So the report says that the wait has gone on too long.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    member::{
        health::after,
        interruption::{Interruption, Recheck},
        journal::Change,
        json::Object,
    },
    outcome::{Wait, WaitReason},
};

const DEFAULT_GRACE_SECONDS: u32 = 30;

/// How long one change has waited for one thing.
#[derive(Debug, Default)]
pub struct Stopwatch {
    waiting: Option<(WaitReason, String, Timestamp)>,
    /// The longest that one of the change's pods may take to stop. It is read only once a wait has lasted.
    grace: Option<Duration>,
}

impl Stopwatch {
    /// What to report for this interruption, and when that would change.
    pub fn report(
        &mut self,
        interruption: &Interruption,
        change: &Change,
        now: Timestamp,
    ) -> (Wait, Option<Timestamp>) {
        let (wait, earlier) = (interruption.as_wait(), self.waiting.take());
        if !has_no_deadline(interruption, change) {
            return (wait, None);
        }
        let same = earlier.filter(|(reason, object, _)| *reason == wait.reason && *object == wait.object);
        let since = same.map_or(now, |(.., since)| since);
        self.waiting = Some((wait.reason, wait.object.clone(), since));

        let mut deadline = after(since, change.policy.pod_timeout);
        if now >= deadline {
            deadline = after(deadline, *self.grace.get_or_insert_with(|| longest_grace(change)));
        }
        if now < deadline {
            return (wait, Some(deadline));
        }
        let message = format!("{} since {since:.0}: {}", wait.reason, wait.message);
        (Wait { reason: WaitReason::Overdue, message, ..wait }, None)
    }
}

fn has_no_deadline(interruption: &Interruption, change: &Change) -> bool {
    let Interruption::Wait(wait, recheck) = interruption else { return false };
    match wait.reason {
        // One with a time, or for a hook's check, ends by itself.
        WaitReason::Progressing => !matches!(recheck, Recheck::At(_)) && wait.field.is_empty(),
        WaitReason::Terminating | WaitReason::DependencyMissing => true,
        WaitReason::PeerUnready | WaitReason::DisruptionBudget => change.recovering,
        _ => false,
    }
}

fn longest_grace(change: &Change) -> Duration {
    let sets = change.bundle.manifests.iter().filter(|it| it.id().is_stateful_set());
    let grace = "/spec/template/spec/terminationGracePeriodSeconds";
    let seconds = sets.map(|set| set.value().count(grace).unwrap_or(DEFAULT_GRACE_SECONDS)).max();
    Duration::from_secs(seconds.unwrap_or(DEFAULT_GRACE_SECONDS).into())
}
