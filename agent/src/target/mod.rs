//! One task for each workload. It wakes when the hub or the cluster says something new, does what can be done, and
//! publishes how the target stands.
//!
//! `preflight` looks after the assignment until a permit is taken, and `change` from then on. Both may be at work at
//! once: the change in hand goes on while a newer revision waits for its own permit. `unfinished` looks after a change
//! that was cut short.

mod change;
mod pacing;
mod preflight;
mod registry;
mod slot;
mod unfinished;

use std::{pin::pin, sync::Arc};

use ballast_core::{
    id::{PermitId, WorkloadKey},
    link::{Assignment, Delivery, Goal},
    member::{
        interruption::Interruption,
        journal::{Journal, Start},
        reporter::{self, Reporter},
    },
    outcome::Wait,
};
use jiff::Timestamp;
use tokio::sync::watch;

pub use registry::Targets;

use self::{change::Progress, pacing::Pacing, preflight::Preflight, slot::Slot};
use crate::{Agent, cluster::Notifier, run, store::Stored};

struct Target {
    agent: Arc<Agent>,
    workload: WorkloadKey,
    notifier: Arc<Notifier>,
    delivery: Option<Delivery>,
    journal: Stored<Journal>,
    answered: Option<PermitId>,
    /// Its journal was lost, perhaps in mid-change.
    journal_lost: bool,
    /// For looking at pods that were down when it was handed back.
    left_down: Pacing,
    slot: Slot,
    preflight: Option<Preflight>,
    inspecting: Pacing,
    progress: Progress,
    /// When drift was repaired lately.
    repairs: Vec<Timestamp>,
    notes: Vec<String>,
    /// What keeps the target from tidying up, or from leaving.
    obstacle: Option<Wait>,
    pacing: Pacing,
}

impl Target {
    fn new(agent: Arc<Agent>, journal: Stored<Journal>) -> Self {
        let workload = journal.value.workload.clone();
        let mut slot = Slot::default();
        if journal.value.active().is_some() {
            slot.take(&agent.slots);
        }
        Self {
            notifier: agent.cache.notifier(&workload),
            answered: journal.value.permit,
            slot,
            agent,
            workload,
            journal,
            delivery: None,
            journal_lost: false,
            left_down: Pacing::default(),
            preflight: None,
            inspecting: Pacing::default(),
            progress: Progress::default(),
            repairs: Vec::new(),
            notes: Vec::new(),
            obstacle: None,
            pacing: Pacing::default(),
        }
    }

    /// None too while it is withheld.
    fn assignment(&self) -> Option<&Arc<Assignment>> {
        match self.delivery.as_ref()? {
            Delivery::Whole(assignment) => Some(assignment),
            Delivery::Withheld(_) => None,
        }
    }

    fn is_withheld(&self) -> bool {
        matches!(self.delivery, Some(Delivery::Withheld(_)))
    }

    async fn live(mut self, mut assignments: watch::Receiver<Option<Delivery>>) {
        let agent = self.agent.clone();
        loop {
            self.delivery = assignments.borrow_and_update().clone();
            if !self.journal.is_saved() && self.delivery.is_none() && agent.targets.retire(&agent, &self.workload) {
                return;
            }
            let alarm = if agent.cache.is_current() {
                let _working = agent.working.read().await;
                // Boxed, so that a target at rest does not carry the state of one at work.
                Box::pin(self.work_in_sight()).await
            } else {
                None
            };
            self.publish();
            tokio::select! {
                _ = assignments.changed() => {}
                () = self.notifier.wake.notified() => {}
                () = pacing::sleep_until(alarm) => {}
            }
        }
    }

    /// Requests to a server that has gone silent take long to fail. The hub must not count on the last report meanwhile.
    async fn work_in_sight(&mut self) -> Option<Timestamp> {
        let (agent, workload) = (self.agent.clone(), self.workload.clone());
        let mut work = pin!(self.work());
        tokio::select! {
            alarm = &mut work => return alarm,
            () = agent.cache.lost_sight() => {}
        }
        if let Some(report) = agent.targets.last_report(&workload) {
            agent.targets.publish(&agent.metrics, reporter::without_sight(report));
        }
        work.await
    }

    /// Gives the time at which to look again, if nothing happens before.
    async fn work(&mut self) -> Option<Timestamp> {
        let leaving = self.assignment().is_some_and(|assignment| assignment.goal == Goal::Orphan);
        if leaving {
            self.progress = Progress::default();
            self.preflight = None;
        }
        if let Err(interruption) = run::clear_foreign_statuses(&self.agent, &self.workload).await
            && !leaving
        {
            self.obstacle = Some(interruption.as_wait());
            return self.pacing.after(&interruption);
        }
        self.obstacle = None;
        if !self.progress.is_running() {
            let tidied = self.tidy(leaving).await;
            self.obstacle = tidied.as_ref().err().map(Interruption::as_wait);
            match tidied {
                Ok(()) => self.pacing.reset(),
                Err(interruption) => return self.pacing.after(&interruption),
            }
        }
        let left_down = self.await_pods_left_down().await;
        let mut alarm = None;
        match self.delivery.clone() {
            Some(Delivery::Whole(assignment)) if !leaving => alarm = self.prepare(&assignment).await,
            // What this agent cannot read may be a reason to stop.
            Some(Delivery::Withheld(_)) => {
                self.preflight = None;
                if let Err(interruption) = self.agent.store.edit(&mut self.journal, Journal::pause).await {
                    return self.pacing.after(&interruption);
                }
            }
            Some(Delivery::Whole(_)) | None => {}
        }
        // A permit that was not taken just now is declined, or adds nothing to the hold that is reported.
        self.answered = self.answered.max(self.delivery.as_ref().and_then(Delivery::grant).map(|grant| grant.permit));
        if self.needs_slot() {
            self.slot.take(&self.agent.slots);
        }
        let next = self.drive().await;
        let review = if self.needs_slot() {
            self.slot.review(self.progress.wait.as_ref(), Timestamp::now())
        } else {
            self.slot = Slot::default();
            None
        };
        [alarm, next, left_down, review].into_iter().flatten().min()
    }

    /// A rollback never waits for one.
    fn needs_slot(&self) -> bool {
        self.journal.value.active().is_some_and(|change| !change.is_rolling_back())
    }

    /// Finishes or undoes what a run that has ended, or an agent that died, left half done.
    async fn tidy(&mut self, leaving: bool) -> Result<(), Interruption> {
        if !leaving && self.agent.store.is_damaged(&self.journal.value) {
            self.agent.store.recover(&mut self.journal).await?;
            self.answered = self.answered.max(self.journal.value.permit);
        }
        self.agent.track_inventory(&self.journal.value).await?;
        run::restore_traffic(&self.agent, &mut self.journal, |_| true).await?;
        let onward =
            self.journal.value.active().is_some_and(|change| !change.paused) && !leaving && !self.is_withheld();
        run::finish_recreations(&self.agent, &mut self.journal, onward).await?;
        if leaving {
            return self.hand_back().await;
        }
        if self.journal.is_saved() && self.journal.value.is_blank() && self.journal.value.left_down.is_none() {
            self.remove_journal().await?;
        }
        self.notice_loss().await
    }

    fn start(&self, sets: impl Iterator<Item = impl AsRef<str>>) -> Start {
        let pods = sets.flat_map(|set| self.agent.cache.pods(&self.workload.namespace, set.as_ref()).into_values());
        let pods: Vec<_> = pods.collect();
        let ready = pods.iter().filter(|pod| pod.ready).map(|pod| (pod.uid.clone(), pod.since)).collect();
        Start { now: Timestamp::now(), pods: pods.iter().map(|pod| pod.uid.clone()).collect(), ready }
    }

    fn publish(&self) {
        let sight = |set: &str| self.agent.cache.running(&self.workload, set);
        let reporter = Reporter {
            journal: &self.journal.value,
            assignment: self.assignment().map(Arc::as_ref),
            answered: self.answered,
            journal_lost: self.journal_lost,
            parked: !self.slot.is_held(),
            preflight: self.preflight.as_ref(),
            wait: self.progress.wait.as_ref(),
            obstacle: self.obstacle.as_ref(),
            sight: if self.agent.cache.is_current() { Some(&sight) } else { None },
            notes: &self.notes,
        };
        let report = match &self.delivery {
            Some(Delivery::Withheld(withheld)) => reporter::answering(withheld, reporter.report()),
            Some(Delivery::Whole(_)) | None => reporter.report(),
        };
        self.agent.targets.publish(&self.agent.metrics, report);
    }
}
