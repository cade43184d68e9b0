//! Changes that ended without finishing: the workload was handed back, or its journal lost. While a pod may be down
//! for that, the target goes on reporting a hold, so that the hub goes on counting it.

use ballast_core::{
    link::{Goal, Hold},
    member::{interruption::Interruption, journal::Journal, permit},
    outcome::WaitReason,
};
use jiff::Timestamp;

use super::Target;
use crate::leave;

impl Target {
    /// Finds out whether a blank journal stands for a lost one.
    pub(super) async fn notice_loss(&mut self) -> Result<(), Interruption> {
        let cache = &self.agent.cache;
        let sets = if self.journal.value.is_blank() { cache.sets_of(&self.workload) } else { Vec::new() };
        let Some(delivery) = self.delivery.as_ref().filter(|_| !sets.is_empty()) else {
            self.journal_lost = false;
            return Ok(());
        };
        cache.track_sets(&self.workload.namespace, sets.iter().map(|id| id.name.as_str())).await?;
        let running = sets.iter().filter_map(|id| cache.running(&self.workload, &id.name));
        self.journal_lost |= permit::was_in_mid_change(delivery.grant(), running);
        Ok(())
    }

    pub(super) async fn hand_back(&mut self) -> Result<(), Interruption> {
        if self.journal.value.left_down.is_some() {
            return Ok(());
        }
        let mut journal = self.journal.value.clone();
        journal.inventory.extend(self.agent.cache.sets_of(&self.workload));
        let namespace = self.agent.api.namespace(&self.workload.namespace);
        if !journal.inventory.is_empty() {
            self.notes = leave::release_all(&self.agent.api, &self.workload, &journal.inventory).await?;
            tracing::info!(workload = %self.workload, "handed the workload back");
        }
        // A first install has taken down nothing that ran.
        let hold =
            journal.hold().filter(|_| journal.last_good.is_some()).or(self.journal_lost.then_some(Hold::Degraded));
        match hold {
            Some(hold) if !leave::are_up(namespace, journal.sets()).await? => {
                journal.last_good_lost |= self.journal_lost;
                journal.leave_down(hold);
                self.agent.store.save(&mut self.journal, journal).await?;
            }
            _ if self.journal.is_saved() || self.agent.store.is_damaged(&journal) => self.remove_journal().await?,
            _ => {}
        }
        self.journal_lost = false;
        Ok(())
    }

    /// Ends the hold of a workload that was handed back, once its pods are up. Gives the time at which to look again.
    pub(super) async fn await_pods_left_down(&mut self) -> Option<Timestamp> {
        self.journal.value.left_down?;
        let interruption = self.end_hold().await.err()?;
        self.left_down.after(&interruption)
    }

    async fn end_hold(&mut self) -> Result<(), Interruption> {
        if !leave::are_up(self.agent.api.namespace(&self.workload.namespace), self.journal.value.sets()).await? {
            return Err(WaitReason::PeerUnready.because("a pod is not Ready").with_backoff());
        }
        self.left_down.reset();
        if self.is_withheld() || self.assignment().is_some_and(|assignment| assignment.goal != Goal::Orphan) {
            self.agent.store.edit(&mut self.journal, |it| it.left_down = None).await
        } else {
            self.remove_journal().await
        }
    }

    pub(super) async fn remove_journal(&mut self) -> Result<(), Interruption> {
        Ok(self.agent.store.remove(&mut self.journal, Journal::new(self.workload.clone())).await?)
    }
}
