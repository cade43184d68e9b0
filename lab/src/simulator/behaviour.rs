//! What a pod is doing at a given age. No I/O.

use std::time::Duration;

use k8s_openapi::api::core::v1::PodSpec;

const READY_AFTER: Duration = Duration::from_millis(200);
const SLOW_READY_AFTER: Duration = Duration::from_secs(3);
const FLAKY_LIFE: Duration = Duration::from_millis(1500);
/// A kubelet's is ten seconds.
const FIRST_BACK_OFF: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Quirk {
    Unschedulable,
    Unpullable,
    Rejected,
    Evicted,
    Crash,
    NeverReady,
    Flapping,
    Flaky,
    Slow,
}

/// Worst first, which is the one that counts in a pod with several.
const WORDS: [(&str, Quirk); 9] = [
    ("unschedulable", Quirk::Unschedulable),
    ("unpullable", Quirk::Unpullable),
    ("rejected", Quirk::Rejected),
    ("evicted", Quirk::Evicted),
    ("crash", Quirk::Crash),
    ("never-ready", Quirk::NeverReady),
    ("flapping", Quirk::Flapping),
    ("flaky", Quirk::Flaky),
    ("slow", Quirk::Slow),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum State {
    Unconfigured(String),
    PullFailed,
    PullBackOff,
    Unready,
    Ready,
    CrashLooping {
        restarts: u32,
    },
    Succeeded,
    Failed,
    /// The kubelet has turned the pod away, for this reason.
    Rejected(&'static str),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Behaviour {
    pub quirk: Option<Quirk>,
    /// The container that has the quirk.
    pub culprit: Option<String>,
    runs_once: bool,
}

impl Behaviour {
    pub(super) fn of(pod: &PodSpec) -> Self {
        let found = WORDS.into_iter().find_map(|(word, quirk)| {
            let mut containers = pod.containers.iter().chain(pod.init_containers.iter().flatten());
            Some((
                quirk,
                containers.find(|it| it.image.as_ref().is_some_and(|image| image.contains(word)))?.name.clone(),
            ))
        });
        let (quirk, culprit) = found.unzip();
        Self { quirk, culprit, runs_once: matches!(pod.restart_policy.as_deref(), Some("Never" | "OnFailure")) }
    }

    /// The state at `age`, and the age at which it ends.
    pub(super) fn at(&self, age: Duration, ready_after: Option<Duration>) -> (State, Option<Duration>) {
        let warm = ready_after.unwrap_or(if self.quirk == Some(Quirk::Slow) { SLOW_READY_AFTER } else { READY_AFTER });
        match self.quirk {
            Some(Quirk::Unpullable) if age < FIRST_BACK_OFF => (State::PullFailed, Some(FIRST_BACK_OFF)),
            Some(Quirk::Unpullable) => (State::PullBackOff, None),
            Some(Quirk::NeverReady) => (State::Unready, None),
            _ if age < warm => (State::Unready, Some(warm)),
            Some(Quirk::Rejected) => (State::Rejected("SysctlForbidden"), None),
            Some(Quirk::Evicted) if age < warm + FLAKY_LIFE => (State::Ready, Some(warm + FLAKY_LIFE)),
            Some(Quirk::Evicted) => (State::Rejected("Evicted"), None),
            Some(Quirk::Flapping) => {
                let turns = (age - warm).div_duration_f32(FLAKY_LIFE) as u32;
                (
                    if turns.is_multiple_of(2) { State::Ready } else { State::Unready },
                    Some(warm + FLAKY_LIFE * (turns + 1)),
                )
            }
            Some(Quirk::Crash | Quirk::Flaky) if self.runs_once => (State::Failed, None),
            Some(Quirk::Crash) => crash_loop(warm, age),
            Some(Quirk::Flaky) if age < warm + FLAKY_LIFE => (State::Ready, Some(warm + FLAKY_LIFE)),
            Some(Quirk::Flaky) => crash_loop(warm + FLAKY_LIFE, age),
            Some(Quirk::Slow | Quirk::Unschedulable) | None if self.runs_once => (State::Succeeded, None),
            Some(Quirk::Slow | Quirk::Unschedulable) | None => (State::Ready, None),
        }
    }
}

fn crash_loop(first_crash: Duration, age: Duration) -> (State, Option<Duration>) {
    let (mut restarts, mut next_crash) = (0, first_crash);
    while next_crash <= age {
        next_crash += FIRST_BACK_OFF * (1 << restarts.min(9));
        restarts += 1;
    }
    (State::CrashLooping { restarts }, Some(next_crash))
}
