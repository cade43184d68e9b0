//! One task for each workload. It wakes when the hub or the cluster says something new, does what can be done, and
//! publishes how the target stands.
//!
//! `preflight` looks after the assignment until a permit is taken, and `change` from then on. Both may be at work at
//! once: the change in hand goes on while a newer revision waits for its own permit.

mod change;
mod pacing;
mod preflight;
mod registry;

use std::sync::Arc;

use ballast_core::{
    id::{Attempt, PermitId, WorkloadKey},
    link::{Assignment, Availability, Goal, Hold, Report},
    member::{
        health,
        journal::{self, Journal, Start, State},
        permit,
        snag::Snag,
    },
    outcome::{Outcome, Wait, WaitReason},
};
use jiff::Timestamp;
use tokio::sync::{OwnedSemaphorePermit, watch};

pub use pacing::as_wait;
pub use registry::Targets;

use self::{change::Progress, pacing::Pacing, preflight::Preflight};
use crate::{Agent, cluster::Bell, leave, run, store::Stored};

struct Target {
    agent: Arc<Agent>,
    workload: WorkloadKey,
    bell: Arc<Bell>,
    assignment: Option<Arc<Assignment>>,
    journal: Stored<Journal>,
    answered: Option<PermitId>,
    slot: Option<OwnedSemaphorePermit>,
    preflight: Option<Preflight>,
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
        Self {
            bell: agent.cache.bell(&workload),
            answered: journal.value.permit,
            slot: journal.value.active().and_then(|_| agent.slots.clone().try_acquire_owned().ok()),
            agent,
            workload,
            journal,
            assignment: None,
            preflight: None,
            progress: Progress::default(),
            repairs: Vec::new(),
            notes: Vec::new(),
            obstacle: None,
            pacing: Pacing::default(),
        }
    }

    async fn live(mut self, mut assignments: watch::Receiver<Option<Arc<Assignment>>>) {
        let agent = self.agent.clone();
        loop {
            self.assignment = assignments.borrow_and_update().clone();
            if !self.journal.is_saved() && self.assignment.is_none() && agent.targets.retire(&agent, &self.workload) {
                return;
            }
            let alarm = if agent.cache.is_current() {
                let _working = agent.working.read().await;
                // Boxed, so that a target at rest does not carry the state of one at work.
                Box::pin(self.work()).await
            } else {
                None
            };
            self.publish();
            tokio::select! {
                _ = assignments.changed() => {}
                () = self.bell.rung.notified() => {}
                () = pacing::sleep_until(alarm) => {}
            }
        }
    }

    /// Gives the time at which to look again, if nothing happens before.
    async fn work(&mut self) -> Option<Timestamp> {
        let leaving = self.assignment.as_ref().is_some_and(|assignment| assignment.goal == Goal::Orphan);
        if leaving {
            (self.progress, self.preflight) = (Progress::default(), None);
        }
        if !self.progress.is_running() {
            let tidied = self.tidy(leaving).await;
            self.obstacle = tidied.as_ref().err().map(pacing::as_wait);
            match tidied {
                Ok(()) => self.pacing.reset(),
                Err(snag) => return self.pacing.after(&snag),
            }
        }
        let mut alarm = None;
        if let Some(assignment) = self.assignment.clone() {
            if !leaving {
                alarm = self.prepare(&assignment).await;
            }
            // A permit that was not taken just now is declined, or adds nothing to the hold that is reported.
            self.answered = self.answered.max(permit::unanswered(&assignment, self.answered));
        }
        let next = self.drive().await;
        if self.journal.value.hold() != Some(Hold::Changing) {
            self.slot = None;
        }
        alarm.into_iter().chain(next).min()
    }

    /// Finishes or undoes what a run that has ended, or an agent that died, left half done.
    async fn tidy(&mut self, leaving: bool) -> Result<(), Snag> {
        run::restore_traffic(&self.agent, &mut self.journal, |_| true).await?;
        let onward = self.journal.value.active().is_some_and(|change| !change.paused) && !leaving;
        run::finish_recreations(&self.agent, &mut self.journal, onward).await?;
        if leaving {
            let mut objects = self.journal.value.inventory.clone();
            objects.extend(self.agent.cache.sets_of(&self.workload));
            if !objects.is_empty() {
                self.notes = leave::release_all(&self.agent.api, &self.workload, &objects).await?;
                tracing::info!(workload = %self.workload, "handed the workload back");
            }
        }
        if self.journal.is_saved() && (leaving || self.journal.value.is_blank()) {
            self.agent.store.remove(&mut self.journal, Journal::new(self.workload.clone())).await?;
        }
        Ok(())
    }

    fn start(&self, sets: impl Iterator<Item = impl AsRef<str>>) -> Start {
        let pods = sets.flat_map(|set| self.agent.cache.pods(&self.workload.namespace, set.as_ref()).into_values());
        Start { now: Timestamp::now(), pods: pods.map(|pod| pod.uid.clone()).collect() }
    }

    fn publish(&self) {
        let journal = &self.journal.value;
        let last_good = journal.last_good.as_ref().and_then(|good| good.attempt.as_ref());
        let attempt = self.assignment.as_ref().map(|assignment| &assignment.attempt);
        let attempt = attempt
            .or(journal.change.as_ref().map(|change| &change.attempt))
            .or(last_good)
            .cloned()
            .unwrap_or_default();
        let outcome = self.outcome(&attempt);
        let asking = matches!(&outcome, Outcome::Waiting(wait) if wait.reason == WaitReason::Permit);
        let report = Report {
            workload: self.workload.clone(),
            findings: self.preflight.as_ref().filter(|_| asking).and_then(Preflight::findings),
            attempt,
            outcome,
            answered: self.answered,
            hold: journal.hold(),
            last_good: last_good.map(|attempt| attempt.revision),
            availability: self.availability(),
            notes: self.notes.clone(),
        };
        self.agent.targets.publish(&self.agent.metrics, report);
    }

    fn outcome(&self, attempt: &Attempt) -> Outcome {
        let journal = &self.journal.value;
        let change = journal.change.as_ref().filter(|change| change.attempt == *attempt);
        if let Some(State::Failed(failure, aftermath)) = change.map(|change| &change.state) {
            return Outcome::Failed(failure.clone(), *aftermath);
        }
        if !self.agent.cache.is_current() {
            return Outcome::Waiting(WaitReason::Unobserved.because("the agent cannot watch its cluster"));
        }
        if let Some(obstacle) = &self.obstacle {
            return Outcome::Waiting(obstacle.clone());
        }
        if let Some(change) = change {
            return Outcome::Waiting(self.progress.wait(change));
        }
        let goal = self.assignment.as_ref().map(|assignment| &assignment.goal);
        let settled = journal.last_good.as_ref().filter(|good| good.attempt.as_ref() == Some(attempt));
        match (self.preflight.as_ref().and_then(Preflight::outcome), settled) {
            (Some(outcome), _) => outcome,
            (None, Some(good)) => {
                let sets =
                    journal::set_names(&good.bundle).map(|name| (name, self.agent.cache.running(&self.workload, name)));
                health::at_rest(sets).map_or(Outcome::Done, Outcome::Waiting)
            }
            (None, None) if matches!(goal, Some(Goal::Orphan | Goal::Delete)) && journal.is_blank() => Outcome::Done,
            (None, None) => Outcome::Waiting(WaitReason::Preflight.because("the revision has not been inspected yet")),
        }
    }

    fn availability(&self) -> Availability {
        let (journal, cache) = (&self.journal.value, &self.agent.cache);
        let bundle =
            journal.last_good.as_ref().map(|good| &good.bundle).or(journal.change.as_ref().map(|it| &it.bundle));
        let available = |name| cache.running(&self.workload, name).is_some_and(|running| running.is_available());
        match bundle {
            _ if !cache.is_current() => Availability::Unknown,
            Some(bundle) if journal::set_names(bundle).all(available) => Availability::Available,
            Some(_) => Availability::Unavailable,
            // Not Ballast's yet, but perhaps running, and about to be adopted.
            None => {
                let findings = self.preflight.as_ref().and_then(Preflight::findings);
                let sets = findings.iter().flat_map(|findings| &findings.sets).filter(|set| set.live.is_some());
                match sets.map(|set| set.unready).max() {
                    None => Availability::Absent,
                    Some(true) => Availability::Unavailable,
                    Some(false) => Availability::Available,
                }
            }
        }
    }
}
