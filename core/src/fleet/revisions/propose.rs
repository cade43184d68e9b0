//! What a spec that is not stored would ask of each cluster.

use std::sync::Arc;

use super::{History, HubSecrets, Obstacle, RevisionStore, Snapshot, Wanted, next, renderer::Renderer};
use crate::{
    id::{Attempt, ClusterName, Uid, WorkloadKey},
    link::{Assignment, Goal, Policy},
    outcome::Failure,
    selector::Labels,
    spec::{Rollout, WorkloadSpec},
};

/// What a spec that is not stored would ask of one cluster.
pub struct Proposal {
    pub cluster: ClusterName,
    pub stage: String,
    pub assignment: Result<Assignment, Obstacle>,
}

/// Makes proposals without the fleet, so that it can do so on another thread.
pub struct Proposer {
    workload: WorkloadKey,
    uid: Uid,
    policy: Arc<Policy>,
    rollout: Rollout,
    clusters: Vec<(ClusterName, Labels)>,
    snapshot: Result<Arc<Snapshot>, Obstacle>,
    secrets: HubSecrets,
}

impl RevisionStore {
    /// `existing` is the workload of that key, if the hub has one.
    pub fn propose<'a>(
        &self,
        key: &WorkloadKey,
        existing: Option<(&History, &Uid)>,
        spec: &WorkloadSpec,
        brought: HubSecrets,
        clusters: impl Iterator<Item = (&'a ClusterName, &'a Labels)>,
    ) -> Result<Proposer, Failure> {
        let wanted = Wanted::of(spec, &key.namespace)?;
        let selected = clusters.filter(|(_, labels)| spec.clusters.matches(labels));
        let clusters: Vec<_> = selected.map(|(name, labels)| (name.clone(), labels.clone())).collect();
        let mut secrets = self.secrets.get(&key.namespace).cloned().unwrap_or_default();
        secrets.extend(brought);
        let next = next::snapshot(existing, &wanted, Some(&secrets), clusters.iter().map(|(_, labels)| labels));
        let snapshot = next.map(|(snapshot, copies)| {
            secrets.extend(copies);
            snapshot
        });
        Ok(Proposer {
            workload: key.clone(),
            uid: existing.map(|(_, uid)| uid.clone()).unwrap_or_default(),
            policy: Arc::new(spec.policy()),
            rollout: spec.rollout.clone(),
            clusters,
            snapshot,
            secrets,
        })
    }
}

impl Proposer {
    /// For each cluster that the spec selects, in the order of its stages. This may take seconds.
    pub fn render(mut self) -> Vec<Proposal> {
        self.clusters.sort_by_cached_key(|(_, labels)| self.rollout.stage_of(labels));
        let (mut renderer, mut effort) = (self.snapshot.map(Renderer::new), usize::MAX);
        if let Ok(renderer) = &mut renderer {
            renderer.check_total(&self.clusters.iter().map(|(_, labels)| labels).collect::<Vec<_>>());
        }
        let propose = |(cluster, labels): (ClusterName, Labels)| {
            let assignment = renderer.as_mut().map_err(|obstacle| obstacle.clone()).and_then(|renderer| {
                let (bundle, _) =
                    renderer.render(&self.workload.namespace, (&cluster, &labels), &self.secrets, &mut effort)?;
                Ok(Assignment {
                    policy: self.policy.clone(),
                    ..Assignment::new(
                        self.workload.clone(),
                        Attempt { uid: self.uid.clone(), revision: renderer.snapshot().number, retry: 0 },
                        Goal::Run(bundle),
                    )
                })
            });
            Proposal { cluster, stage: self.rollout.stage_name(self.rollout.stage_of(&labels)).into(), assignment }
        };
        self.clusters.into_iter().map(propose).collect()
    }
}
