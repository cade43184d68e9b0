//! The last check before a pod stops: what the API server says of the shard's pods and of the set, and whether the pod
//! could start again.

use std::time::{Duration, Instant};

use ballast_core::{
    id::ObjectId,
    member::{
        interruption::Interruption,
        view::{self, Set, SetWithPods},
    },
    outcome::WaitReason,
    selector::Labels,
};

use super::Executor;
use crate::{cluster::PodVersions, inspect::can_start};

/// How old the last read of a shard's pods may be when one of them is stopped.
pub const FRESH: Duration = Duration::from_millis(250);
/// How long a pod's dry run holds. Stopping a pod takes about as long, so a later one would prove no more.
const PROOF_HOLDS: Duration = Duration::from_secs(10);

/// Pod versions that were read while Kubernetes had yet to see a write to the set. They serve one decision.
pub struct Prefetch {
    /// When that write was sent. Its reply stands for a read of the set.
    since: Instant,
    pod_versions: PodVersions,
}

impl Executor<'_> {
    /// Spends the wait that follows a write to the set on the reads that its first stop will need.
    pub(super) async fn prefetch(&mut self, shard: &[String], name: &str) -> Result<(), Interruption> {
        let Some((set, since)) = self.run.last_write.take() else { return Ok(()) };
        let restarts = || self.run.inspection.findings.sets.iter().any(|it| it.name == name && it.restarts > 0);
        if set.name != name || set.held || set.manual || self.pause.is_some() || !restarts() {
            return Ok(());
        }
        // Only their selectors are needed, and no generation of a set has another.
        let sets = shard.iter().map(|name| {
            let known = self.run.inspection.versions.get(&ObjectId::stateful_set(name))?;
            self.agent.cache.running(self.workload, name).filter(|running| running.set.uid == known.binding.uid)
        });
        let Some(sets) = sets.collect::<Option<Vec<_>>>() else { return Ok(()) };
        let id = set.id();
        let (pod_versions, proven) = tokio::try_join!(self.pod_versions(&sets), self.prove(&id))?;
        self.run.inspection.proven.insert(id, proven);
        if let Some(pod_versions) = pod_versions {
            self.run.prefetched.insert(set.name, Prefetch { since, pod_versions });
        }
        Ok(())
    }

    /// Gives the shard as it is now, to stop a pod of the set `id`. If the pod `returns`, it must be able to start.
    pub(super) async fn pre_stop_check(
        &mut self,
        sets: Vec<SetWithPods>,
        id: &ObjectId,
        returns: bool,
        prefetched: Option<Prefetch>,
    ) -> Result<Vec<SetWithPods>, Interruption> {
        let prefetched =
            prefetched.filter(|prefetched| prefetched.since.elapsed() <= FRESH && self.proof(id).is_some());
        if let Some(sets) = prefetched.and_then(|prefetched| self.confirm(&sets, &prefetched.pod_versions)) {
            return Ok(sets);
        }
        let began = Instant::now();
        let proof = async { if returns { self.prove(id).await.map(Some) } else { Ok(None) } };
        let (mut sets, mut live, proven) = tokio::try_join!(self.refresh(sets), self.unchanged(id), proof)?;
        if let Some(at) = proven {
            self.run.inspection.proven.insert(id.clone(), at);
        }
        // Webhooks can take seconds over the dry run, and the pods must be the last thing read.
        if began.elapsed() > FRESH {
            (sets, live) = tokio::try_join!(self.refresh(sets), self.unchanged(id))?;
        }
        if Set::of(&live).held { Err(outdated(id)) } else { Ok(sets) }
    }

    /// The sets with their pods as they are at this moment. Whole pods are read only if the cache is behind.
    pub(super) async fn refresh(&self, mut sets: Vec<SetWithPods>) -> Result<Vec<SetWithPods>, Interruption> {
        if let Some(sets) = self.pod_versions(&sets).await?.and_then(|pod_versions| self.confirm(&sets, &pod_versions))
        {
            return Ok(sets);
        }
        let mut pods = self.namespace().pods(&shared_labels(&sets)).await?;
        for running in &mut sets {
            running.pods = pods.remove(&running.set.name).unwrap_or_default();
        }
        Ok(sets)
    }

    async fn pod_versions(&self, sets: &[SetWithPods]) -> Result<Option<PodVersions>, Interruption> {
        Ok(self.namespace().pod_versions(&shared_labels(sets)).await?)
    }

    fn confirm(&self, sets: &[SetWithPods], pod_versions: &PodVersions) -> Option<Vec<SetWithPods>> {
        let confirmed = sets.iter().map(|SetWithPods { set, .. }| {
            let pods = pod_versions.confirm(&set.name, &self.agent.cache.pods(&self.workload.namespace, &set.name))?;
            Some(SetWithPods { set: set.clone(), pods })
        });
        confirmed.collect()
    }

    fn proof(&self, id: &ObjectId) -> Option<Instant> {
        self.run.inspection.proven.get(id).copied().filter(|at| at.elapsed() < PROOF_HOLDS)
    }

    /// Gives the time at which a pod of the set passed its dry run.
    async fn prove(&self, id: &ObjectId) -> Result<Instant, Interruption> {
        match self.proof(id) {
            Some(at) => Ok(at),
            None => {
                can_start(self.namespace(), id, &self.body(id)?, self.run.inspection.doubts.get(id)).await?;
                Ok(Instant::now())
            }
        }
    }
}

pub fn outdated(set: &ObjectId) -> Interruption {
    WaitReason::Progressing.because("the cluster has changed since it was last seen").on(set).with_backoff()
}

fn shared_labels(sets: &[SetWithPods]) -> Labels {
    view::shared_labels(sets.iter().map(|running| &*running.set))
}
