//! A pod's status as a kubelet would write it.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::{Container, PodSpec};
use serde_json::{Value, json};

use super::behaviour::State;
use super::now;

/// Remembers what was last reported, so that times and restart counts carry over from one status to the next.
pub(super) struct Reporter {
    started: String,
    conditions: HashMap<&'static str, (bool, String)>,
    restarts: HashMap<String, u32>,
}

impl Reporter {
    pub(super) fn new() -> Self {
        Self { started: now(), conditions: HashMap::new(), restarts: HashMap::new() }
    }

    /// A strategic merge patch, which leaves the conditions of others (the scheduler, an eviction) alone.
    pub(super) fn status(&mut self, pod: &PodSpec, state: &State, culprit: Option<&str>) -> Value {
        let is_broken = !matches!(state, State::Unready | State::Ready | State::Succeeded);
        let is_culprit = |container: &Container| culprit.is_none_or(|name| name == container.name);
        let init = pod.init_containers.as_deref().unwrap_or_default();
        let stuck_at = init.iter().position(|container| is_broken && is_culprit(container));

        let init_statuses: Vec<_> = (init.iter().enumerate())
            .map(|(index, container)| {
                let is_sidecar = container.restart_policy.as_deref() == Some("Always");
                let state = match stuck_at {
                    Some(stuck) if index > stuck => None,
                    Some(stuck) if index == stuck => Some(state),
                    _ if is_sidecar => Some(&State::Ready),
                    _ => Some(&State::Succeeded),
                };
                let mut status = self.container(container, state);
                status["ready"] = matches!(state, Some(State::Ready | State::Succeeded)).into();
                status
            })
            .collect();
        let statuses: Vec<_> = (pod.containers.iter())
            .map(|container| {
                let state = match state {
                    _ if stuck_at.is_some() => None,
                    State::Failed if !is_culprit(container) => Some(&State::Succeeded),
                    _ if is_broken && !is_culprit(container) => Some(&State::Ready),
                    _ => Some(state),
                };
                self.container(container, state)
            })
            .collect();

        let (phase, why_unready) = match state {
            State::Succeeded => ("Succeeded", "PodCompleted"),
            State::Failed | State::Rejected(_) => ("Failed", "PodFailed"),
            State::Unconfigured(_) | State::PullFailed | State::PullBackOff => ("Pending", "ContainersNotReady"),
            State::CrashLooping { .. } if stuck_at.is_some() => ("Pending", "ContainersNotReady"),
            State::Unready | State::Ready | State::CrashLooping { .. } => ("Running", "ContainersNotReady"),
        };
        let reason = if let State::Rejected(reason) = state { Some(reason) } else { None };
        json!({
            "phase": phase,
            "reason": reason,
            "message": reason.map(|_| "the simulated node will not run it"),
            "startTime": self.started,
            "hostIP": "127.0.0.1",
            "podIP": "127.0.0.1",
            "podIPs": [{"ip": "127.0.0.1"}],
            "conditions": [
                self.condition("Initialized", stuck_at.is_none(), "ContainersNotInitialized"),
                self.condition("ContainersReady", *state == State::Ready, why_unready),
                self.condition("Ready", *state == State::Ready, why_unready),
            ],
            "initContainerStatuses": init_statuses,
            "containerStatuses": statuses,
        })
    }

    fn condition(&mut self, name: &'static str, holds: bool, why_not: &str) -> Value {
        let since = match self.conditions.remove(name) {
            Some((held, since)) if held == holds => since,
            _ => now(),
        };
        self.conditions.insert(name, (holds, since.clone()));
        let (status, reason) = if holds { ("True", None) } else { ("False", Some(why_not)) };
        json!({"type": name, "status": status, "reason": reason, "lastTransitionTime": since})
    }

    /// A container without a state waits for an init container.
    fn container(&mut self, container: &Container, state: Option<&State>) -> Value {
        let image = container.image.as_deref().unwrap_or_default();
        let waiting = |reason, message: &str| json!({"waiting": {"reason": reason, "message": message}});
        let ended = |code, reason| json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": self.started, "finishedAt": now()}});
        let restarts = self.restarts.entry(container.name.clone()).or_default();
        let current = match state {
            None => waiting("PodInitializing", ""),
            Some(State::Unconfigured(message)) => waiting("CreateContainerConfigError", message),
            Some(State::PullFailed) => waiting("ErrImagePull", &format!("failed to pull image {image:?}: not found")),
            Some(State::PullBackOff) => waiting("ImagePullBackOff", &format!("Back-off pulling image {image:?}")),
            Some(State::Unready | State::Ready) => json!({"running": {"startedAt": self.started}}),
            Some(State::CrashLooping { restarts: count }) => {
                *restarts = *count.max(restarts);
                waiting("CrashLoopBackOff", &format!("back-off restarting failed container={}", container.name))
            }
            Some(State::Succeeded) => ended(0, "Completed"),
            Some(State::Failed | State::Rejected(_)) => ended(1, "Error"),
        };
        json!({
            "name": container.name,
            "image": image,
            "imageID": "",
            "ready": state == Some(&State::Ready),
            "started": matches!(state, Some(State::Unready | State::Ready)),
            "restartCount": restarts,
            "state": current,
            "lastState": if *restarts > 0 { ended(1, "Error") } else { json!({}) },
        })
    }
}
