//! Whom to wake about an object.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use ballast_core::id::WorkloadKey;
use tokio::sync::Notify;

/// Wakes one target.
#[derive(Default)]
pub struct Notifier {
    pub wake: Notify,
    /// An object of the workload has changed in more than its status.
    changed: AtomicBool,
}

impl Notifier {
    pub fn take_changed(&self) -> bool {
        self.changed.swap(false, Ordering::Relaxed)
    }

    fn notify(&self, changed: bool) {
        self.changed.fetch_or(changed, Ordering::Relaxed);
        self.wake.notify_one();
    }
}

/// One for each workload that has a target.
#[derive(Default)]
pub struct Notifiers(BTreeMap<WorkloadKey, Arc<Notifier>>);

impl Notifiers {
    pub fn of(&mut self, workload: &WorkloadKey) -> Arc<Notifier> {
        self.0.entry(workload.clone()).or_default().clone()
    }

    pub fn has(&self, workload: &WorkloadKey) -> bool {
        self.0.contains_key(workload)
    }

    pub fn remove(&mut self, workload: &WorkloadKey) {
        self.0.remove(workload);
    }

    pub fn notify(&self, workload: Option<&WorkloadKey>, changed: bool) {
        if let Some(notifier) = workload.and_then(|workload| self.0.get(workload)) {
            notifier.notify(changed);
        }
    }

    pub fn wake_all(&self) {
        for notifier in self.0.values() {
            notifier.notify(false);
        }
    }
}
