//! When a workload's status and Events are written. The end of a rollout goes out at once; progress is gathered, the
//! longer the more workloads are moving.

use std::{collections::BTreeSet, time::Duration};

use ballast_core::{
    fleet::Conclusion,
    id::{Uid, WorkloadKey},
    outcome::{FailureReason, WaitReason},
    spec::WorkloadStatus,
};
use ballast_resources::FleetWorkload;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Api, Resource,
    api::{Patch, PatchParams},
    core::Status,
    runtime::events::{Event, EventType, Recorder},
};
use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;

use super::Leader;
use crate::{api, pace::Pace, watch::Watched};

/// Long enough for the other clusters that refuse the same change to say so too.
const STALL_DELAY: Duration = Duration::from_millis(150);
const LEAST_DELAY: Duration = Duration::from_secs(1);
/// Once the status shows a rollout under way, most that follows is a count going up.
const LEAST_DELAY_WHILE_ROLLING: Duration = Duration::from_secs(2);
const DELAY_PER_WORKLOAD: Duration = Duration::from_millis(300);
const MOST_DELAY: Duration = Duration::from_secs(30);

pub(super) struct Publication {
    written: WorkloadStatus,
    /// What the watch last showed, if that was something else. A deposed leader's write may land after this one's.
    shown: Option<Box<WorkloadStatus>>,
    due: Option<Instant>,
    writing: bool,
    /// An action is being decided, and whoever waits for that must not then read a status from before it.
    pub urgent: bool,
}

impl Publication {
    pub fn new(written: WorkloadStatus) -> Self {
        Self { written, shown: None, due: None, writing: false, urgent: false }
    }
}

pub(super) struct Schedule {
    due: BTreeSet<(Instant, WorkloadKey)>,
    /// When to look at every workload that waits, since what it waits for is named in its status.
    sweep: Option<Instant>,
    normal_events: Pace,
    warnings: Pace,
}

impl Schedule {
    pub fn new() -> Self {
        Self { due: BTreeSet::new(), sweep: None, normal_events: Pace::new(1, 10), warnings: Pace::new(2, 50) }
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.due.first().map(|(at, _)| *at).into_iter().chain(self.sweep).min()
    }

    pub fn sweep_soon(&mut self) {
        self.sweep.get_or_insert_with(|| Instant::now() + LEAST_DELAY / 4);
    }

    fn progress_delay(&self, written: &WorkloadStatus) -> Duration {
        let least = if written.clusters.rolling > 0 { LEAST_DELAY_WHILE_ROLLING } else { LEAST_DELAY };
        DELAY_PER_WORKLOAD.saturating_mul(self.due.len().try_into().unwrap_or(u32::MAX)).clamp(least, MOST_DELAY)
    }
}

/// Replaces the status of exactly that object. There is nothing to do if it has gone.
pub(super) async fn replace_status<K: Watched>(
    api: Api<K>,
    name: String,
    uid: Uid,
    status: impl Serialize,
) -> anyhow::Result<()> {
    let test = json!({"op": "test", "path": "/metadata/uid", "value": uid});
    let patch =
        Patch::<()>::Json(serde_json::from_value(json!([test, {"op": "add", "path": "/status", "value": status}]))?);
    api::call_unless(Status::is_not_found, api.patch_status(&name, &PatchParams::default(), &patch)).await.map(drop)
}

impl Leader {
    pub(super) fn status_changed(&mut self, key: &WorkloadKey, conclusion: Option<Conclusion>) {
        self.statuses.sweep_soon();
        let Some(publication) = self.workloads.get(key).map(|tracked| &tracked.publication) else { return };
        let delay = match conclusion.filter(|it| Some(*it) != Conclusion::of(&publication.written)) {
            Some(Conclusion { ready: true, .. }) => Duration::ZERO,
            Some(Conclusion { ready: false, .. }) => STALL_DELAY,
            // Agents are still reconnecting. The end of the warm-up brings every workload here again.
            None if self.fleet.is_warming_up() => return,
            None if publication.urgent => Duration::ZERO,
            None => self.statuses.progress_delay(&publication.written),
        };
        self.schedule_status(key, delay);
    }

    /// Takes note of the status that the watch shows. If it is not this leader's, it is put right.
    pub(super) fn status_shown(&mut self, key: &WorkloadKey, status: WorkloadStatus) {
        let Some(publication) = self.workloads.get_mut(key).map(|tracked| &mut tracked.publication) else { return };
        publication.shown = (status != publication.written).then(|| status.into());
        if publication.shown.is_some() && !publication.writing && !self.fleet.is_warming_up() {
            self.schedule_status(key, LEAST_DELAY);
        }
    }

    fn schedule_status(&mut self, key: &WorkloadKey, delay: Duration) {
        let Some(publication) = self.workloads.get_mut(key).map(|tracked| &mut tracked.publication) else { return };
        let at = Instant::now() + delay;
        if publication.due.is_none_or(|due| at < due) {
            publication.due.replace(at).map(|earlier| self.statuses.due.remove(&(earlier, key.clone())));
            self.statuses.due.insert((at, key.clone()));
        }
    }

    pub(super) fn write_statuses(&mut self) {
        let now = Instant::now();
        if self.statuses.sweep.take_if(|at| *at <= now).is_some() {
            self.replica.metrics.show(self.fleet.totals());
            let waiting = self.workloads.iter().filter(|(_, it)| it.publication.written.clusters.waiting > 0);
            for key in waiting.map(|(key, _)| key.clone()).filter(|_| !self.fleet.is_warming_up()).collect::<Vec<_>>() {
                self.schedule_status(&key, self.statuses.progress_delay(&self.workloads[&key].publication.written));
            }
        }
        while let Some((_, key)) =
            self.statuses.due.first().is_some_and(|(at, _)| *at <= now).then(|| self.statuses.due.pop_first()).flatten()
        {
            self.write_status(key);
        }
    }

    fn write_status(&mut self, key: WorkloadKey) {
        // One write at a time, so that an older status cannot land last. The one under way sees that another is due.
        let Some(tracked) = self.workloads.get_mut(&key).filter(|tracked| !tracked.publication.writing) else { return };
        let publication = &mut tracked.publication;
        publication.due = None;
        let is_overwritten = publication.shown.take().is_some_and(|shown| *shown != publication.written);
        let status = self.fleet.status(&key, &publication.written);
        let Some(status) = status.filter(|status| is_overwritten || *status != publication.written) else {
            return;
        };
        publication.writing = true;
        let (api, uid) = (Api::<FleetWorkload>::namespaced(self.replica.client(), &key.namespace), tracked.uid.clone());
        self.write(replace_status(api, key.name.to_string(), uid.clone(), status.clone()), move |leader, result| {
            let Some(tracked) = leader.workloads.get_mut(&key).filter(|tracked| tracked.uid == uid) else { return };
            let publication = &mut tracked.publication;
            publication.writing = false;
            leader.statuses.due.extend(publication.due.map(|at| (at, key.clone())));
            match result {
                Ok(()) => {
                    let event = event(&std::mem::replace(&mut publication.written, status), &publication.written);
                    let delay = leader.statuses.progress_delay(&publication.written);
                    if let Some(event) = event {
                        leader.announce(&key, &uid, event);
                    }
                    // What changed meanwhile was held against the status from before this one.
                    leader.schedule_status(&key, delay);
                }
                Err(error) => {
                    // It may have landed all the same, so no status can be taken for the stored one.
                    publication.written.observed_generation = -1;
                    tracing::warn!(workload = %key, "cannot write the status yet: {}", api::describe(&error));
                    leader.schedule_status(&key, LEAST_DELAY);
                }
            }
        });
    }

    /// The log has every one. Events are dropped when they come too fast, as Kubernetes' own are.
    fn announce(&mut self, key: &WorkloadKey, uid: &Uid, event: Event) {
        let note = event.note.as_deref().unwrap_or_default();
        let pace = if event.type_ == EventType::Warning {
            tracing::warn!(workload = %key, reason = event.reason, note, "the rollout has stalled");
            let reason = event.reason.parse().map_or("Halted", FailureReason::as_str);
            self.replica.metrics.stalls.get_or_create(&[("reason", reason)]).inc();
            &mut self.statuses.warnings
        } else {
            tracing::info!(workload = %key, reason = event.reason, "{note}");
            &mut self.statuses.normal_events
        };
        if !pace.admit() {
            return;
        }
        let about = ObjectReference {
            api_version: Some(FleetWorkload::api_version(&()).into()),
            kind: Some(FleetWorkload::kind(&()).into()),
            namespace: Some(key.namespace.to_string()),
            name: Some(key.name.to_string()),
            uid: Some(uid.to_string()),
            ..ObjectReference::default()
        };
        let recorder = Recorder::new(self.replica.client(), api::NAME.into());
        self.write(async move { api::call(recorder.publish(&event, &about)).await }, |_, result| {
            if let Err(error) = result {
                tracing::warn!("cannot record an Event: {}", api::describe(&error));
            }
        });
    }
}

/// A rollout has few Events: it has finished, it has stalled, or it needs a person.
fn event(old: &WorkloadStatus, new: &WorkloadStatus) -> Option<Event> {
    let headline = |status: &WorkloadStatus| {
        let stalled = status.holds("Stalled", status.observed_generation);
        status.condition("Ready").map(|ready| (stalled, ready.reason.clone(), status.revision))
    };
    let ((stalled, reason, _), is_news) = (headline(new)?, headline(old) != headline(new));
    let mut note = new.condition("Ready")?.message.clone();
    let (type_, reason) = if stalled && is_news {
        (EventType::Warning, reason)
    } else if new.completed_revision > old.completed_revision {
        note = format!("revision {} has gone through every stage", new.completed_revision?);
        (EventType::Normal, "RolledOut".into())
    } else if is_news
        && matches!(reason.parse(), Ok(WaitReason::Approval | WaitReason::Diverged | WaitReason::JournalLost))
    {
        (EventType::Normal, reason)
    } else {
        return None;
    };
    note.truncate(note.floor_char_boundary(1000));
    Some(Event { type_, reason, note: Some(note), action: "Rollout".into(), secondary: None })
}
