//! The last look before a pod stops: what the API server says of the shard's pods and of the set, and whether the pod
//! could start again.

use std::time::{Duration, Instant};

use ballast_core::{
    id::ObjectId,
    member::{
        snag::Snag,
        view::{self, Running, Set},
    },
    outcome::WaitReason,
    selector::Labels,
};

use super::Executor;
use crate::{cluster::Census, inspect::can_start};

/// How old the last look at a shard's pods may be when one of them is stopped.
pub const FRESH: Duration = Duration::from_millis(250);
/// How long a pod's dry run holds. Stopping a pod takes about as long, so a later one would prove no more.
const PROOF_HOLDS: Duration = Duration::from_secs(10);

/// A look that was taken while Kubernetes had yet to see a write to the set. It is good for one decision.
pub struct Early {
    /// When that write was sent. Its reply was the look at the set.
    since: Instant,
    census: Census,
}

impl Executor<'_> {
    /// Spends the wait that follows a write to the set on the look that its first stop will need.
    pub(super) async fn look_early(&mut self, shard: &[String], name: &str) -> Result<(), Snag> {
        let Some((set, since)) = self.run.last_write.take() else { return Ok(()) };
        let restarts = || self.run.inspection.findings.sets.iter().any(|it| it.name == name && it.restarts > 0);
        if set.name != name || set.held || set.manual || self.brake.is_some() || !restarts() {
            return Ok(());
        }
        // Only their selectors are needed, and no generation of a set has another.
        let sets = shard.iter().map(|name| {
            let known = self.run.inspection.versions.get(&ObjectId::stateful_set(name))?;
            self.agent.cache.running(self.workload, name).filter(|running| running.set.uid == known.binding.uid)
        });
        let Some(sets) = sets.collect::<Option<Vec<_>>>() else { return Ok(()) };
        let id = set.id();
        let (census, proven) = tokio::try_join!(self.census(&sets), self.prove(&id))?;
        self.run.inspection.proven.insert(id, proven);
        self.run.early.extend(census.map(|census| (set.name, Early { since, census })));
        Ok(())
    }

    /// Gives the shard as it is now, to stop a pod of the set `id`. If the pod `returns`, it must be able to start.
    pub(super) async fn look(
        &mut self,
        sets: Vec<Running>,
        id: &ObjectId,
        returns: bool,
        early: Option<Early>,
    ) -> Result<Vec<Running>, Snag> {
        let early = early.filter(|early| early.since.elapsed() <= FRESH && self.proof(id).is_some());
        if let Some(sets) = early.and_then(|early| self.confirm(&sets, &early.census)) {
            return Ok(sets);
        }
        let began = Instant::now();
        let proof = async { if returns { self.prove(id).await.map(Some) } else { Ok(None) } };
        let (mut sets, mut live, proven) = tokio::try_join!(self.refresh(sets), self.unchanged(id), proof)?;
        self.run.inspection.proven.extend(proven.map(|at| (id.clone(), at)));
        // Webhooks can take seconds over the dry run, and the last look must be the latest.
        if began.elapsed() > FRESH {
            (sets, live) = tokio::try_join!(self.refresh(sets), self.unchanged(id))?;
        }
        if Set::of(&live).held { Err(outdated(id)) } else { Ok(sets) }
    }

    /// The sets with their pods as they are at this moment. Whole pods are read only if the cache is behind.
    pub(super) async fn refresh(&self, mut sets: Vec<Running>) -> Result<Vec<Running>, Snag> {
        if let Some(sets) = self.census(&sets).await?.and_then(|census| self.confirm(&sets, &census)) {
            return Ok(sets);
        }
        let mut pods = self.home().pods(&shared_labels(&sets)).await?;
        for running in &mut sets {
            running.pods = pods.remove(&running.set.name).unwrap_or_default();
        }
        Ok(sets)
    }

    async fn census(&self, sets: &[Running]) -> Result<Option<Census>, Snag> {
        Ok(self.home().census(&shared_labels(sets)).await?)
    }

    fn confirm(&self, sets: &[Running], census: &Census) -> Option<Vec<Running>> {
        let confirmed = sets.iter().map(|Running { set, .. }| {
            let pods = census.confirm(&set.name, &self.agent.cache.pods(&self.workload.namespace, &set.name))?;
            Some(Running { set: set.clone(), pods })
        });
        confirmed.collect()
    }

    fn proof(&self, id: &ObjectId) -> Option<Instant> {
        self.run.inspection.proven.get(id).copied().filter(|at| at.elapsed() < PROOF_HOLDS)
    }

    /// Gives the time at which a pod of the set passed its dry run.
    async fn prove(&self, id: &ObjectId) -> Result<Instant, Snag> {
        match self.proof(id) {
            Some(at) => Ok(at),
            None => {
                can_start(self.home(), id, &self.body(id)?, self.run.inspection.doubts.get(id)).await?;
                Ok(Instant::now())
            }
        }
    }
}

pub fn outdated(set: &ObjectId) -> Snag {
    WaitReason::Progressing.because("the cluster has changed since it was last seen").on(set).with_backoff()
}

fn shared_labels(sets: &[Running]) -> Labels {
    view::shared_labels(sets.iter().map(|running| &*running.set))
}
