//! A change takes one of the agent's slots. One that has long been waiting for others keeps its permit and gives up
//! its slot, or a few such would keep every other workload from being changed.

use std::sync::Arc;

use ballast_core::outcome::{Wait, WaitReason};
use jiff::{SignedDuration, Timestamp};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Longer than a disruption budget takes to catch up between two pods.
const PATIENCE: SignedDuration = SignedDuration::from_secs(10);
const RETRY: SignedDuration = SignedDuration::from_secs(1);

#[derive(Default)]
pub struct Slot {
    held: Option<OwnedSemaphorePermit>,
    waiting_since: Option<Timestamp>,
}

impl Slot {
    pub fn is_held(&self) -> bool {
        self.held.is_some()
    }

    /// Says whether it has one now.
    pub fn take(&mut self, slots: &Arc<Semaphore>) -> bool {
        self.held = self.held.take().or_else(|| slots.clone().try_acquire_owned().ok());
        self.is_held()
    }

    /// Why no new work may begin.
    pub fn pause(&self) -> Option<Wait> {
        (!self.is_held()).then(|| WaitReason::Progressing.because("the agent is changing as many workloads as it may"))
    }

    /// Takes note of what the change waits for, and gives the time at which to look again.
    pub fn review(&mut self, wait: Option<&Wait>, now: Timestamp) -> Option<Timestamp> {
        if !self.is_held() {
            return Some(now + RETRY);
        }
        if !wait.is_some_and(|wait| wait.reason.depends_on_others()) {
            self.waiting_since = None;
            return None;
        }
        let ends = *self.waiting_since.get_or_insert(now) + PATIENCE;
        self.held.take_if(|_| now >= ends);
        self.is_held().then_some(ends)
    }
}
