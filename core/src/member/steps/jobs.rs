//! When a Job is due, and how it stands.

use serde_json::Value;

use crate::{
    bundle::{Bundle, Manifest},
    findings::JobFinding,
    id::{Attempt, ObjectId, Revision},
    member::{
        journal::Settled,
        json::{Object, lists},
        kind::Kind,
        labels,
        typed::Job,
    },
    outcome::{Failure, FailureReason},
};

const ARGO_HOOK: &str = "argocd.argoproj.io/hook";
const ARGO_WAVE: &str = "argocd.argoproj.io/sync-wave";

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Before,
    /// It starts before the sets change, and is waited for after.
    Beside,
    After,
}

/// Whether a change from `last_good` to this bundle is an occasion for Jobs at all.
pub fn are_due(bundle: &Bundle, attempt: &Attempt, returns_to: Option<Revision>, last_good: &Settled) -> bool {
    let ran = last_good.attempt.as_ref();
    // An old revision's upgrade Jobs would meet data that a newer one has migrated.
    let goes_back = ran.zip(returns_to).is_some_and(|(ran, to)| ran.uid == attempt.uid && to <= ran.revision);
    // A hub that is restored from a backup names its copies of Secrets anew.
    let is_restored = ran.is_some_and(|ran| ran.uid != attempt.uid) && last_good.bundle.manifests == bundle.manifests;
    !goes_back && !is_restored && last_good.content != bundle.content_digest()
}

/// Where a Job of the bundle runs in a change from `last_good`, or in a first install, if it runs at all.
pub fn due(manifest: &Manifest, bundle: &Bundle, last_good: Option<&Bundle>) -> Option<JobFinding> {
    let job = manifest.value();
    let against_sets = || {
        let sets = Kind::StatefulSet.among(bundle);
        wave(&job).cmp(&sets.map(|set| wave(&set.value())).min().unwrap_or(0))
    };
    // Argo CD ignores Helm's hooks where it finds its own.
    let phase = if job.annotation(ARGO_HOOK).is_some() {
        let has = |hook| lists(job.annotation(ARGO_HOOK), hook);
        match () {
            () if has("Skip") => return None,
            () if has("PreSync") || has("Sync") && against_sets().is_lt() => Phase::Before,
            () if has("Sync") && against_sets().is_eq() => Phase::Beside,
            () if has("Sync") || has("PostSync") => Phase::After,
            () => return None,
        }
    } else if job.annotation("helm.sh/hook").is_some() {
        let event = if last_good.is_some() { "upgrade" } else { "install" };
        let has = |(prefix, _): &(&str, Phase)| lists(job.annotation("helm.sh/hook"), &format!("{prefix}-{event}"));
        [("pre", Phase::Before), ("post", Phase::After)].into_iter().find(has)?.1
    } else if last_good.is_some_and(|good| good.manifest(manifest.id()) == Some(manifest)) {
        // A plain Job runs again only if it changes, as it would under kubectl.
        return None;
    } else if against_sets().is_lt() {
        Phase::Before
    } else {
        Phase::After
    };
    let early = phase == Phase::Beside || (phase == Phase::After && job.annotation(labels::START) == Some("early"));
    let weight = number(&job, ARGO_WAVE).or(number(&job, "helm.sh/hook-weight")).unwrap_or(0);
    Some(JobFinding { name: job.name().into(), before: phase == Phase::Before, early, weight })
}

fn number(object: &Value, annotation: &str) -> Option<i32> {
    object.annotation(annotation)?.trim().parse().ok()
}

fn wave(object: &Value) -> i32 {
    number(object, ARGO_WAVE).unwrap_or(0)
}

/// Whether the Job's manifest asks that it be deleted after this result.
pub fn is_deleted_after(job: &Value, succeeded: bool) -> bool {
    let (helm, argo) = if succeeded { ("hook-succeeded", "HookSucceeded") } else { ("hook-failed", "HookFailed") };
    lists(job.annotation("helm.sh/hook-delete-policy"), helm)
        || lists(job.annotation("argocd.argoproj.io/hook-delete-policy"), argo)
}

pub fn is_running(job: &Value) -> bool {
    Job(job).active_pods() > 0 && !Job(job).is_suspended() && !job.is_terminating()
}

/// Adds to a pod's failure the Jobs that it may have been waiting for.
pub fn name_unfinished<'a>(mut failure: Failure, jobs: impl IntoIterator<Item = &'a JobFinding>) -> Failure {
    if failure.reason == FailureReason::ReadyTimeout || failure.reason == FailureReason::CrashLooping {
        for job in jobs.into_iter().filter(|job| !job.before).take(3) {
            failure.message += &if job.early {
                format!("; {} had not finished", job.id())
            } else {
                format!("; {} follows the pods: if they wait for it, annotate it {}: early", job.id(), labels::START)
            };
        }
    }
    failure
}

pub fn is_complete(job: &Value) -> Result<bool, Failure> {
    match Job(job).failure() {
        Some(message) => Err(FailureReason::HookFailed.because(message).on(ObjectId::job(job.name()))),
        None => Ok(Job(job).is_complete()),
    }
}
