//! Makes revisions, from a spec and the Secrets that it names, and lets old ones go.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    Effect, Fleet, HISTORY, HubSecret, HubSecrets, Inputs, Obstacle, Snapshot, Source,
    render::missing,
    renderer::{RenderResult, Renderer},
    workload::{Life, Wanted, Workload, WorkloadId},
};
use crate::{
    id::{Attempt, ClusterName, Digest, Revision, Uid, WorkloadKey},
    link::{Assignment, Goal, Policy},
    outcome::{Failure, FailureReason},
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

impl Fleet {
    /// Asks for a new revision to be stored, if the newest is not that of the spec.
    pub(super) fn revise(&mut self, id: WorkloadId) {
        let workload = &self.workloads[&id];
        let due =
            workload.revise && workload.storing.is_none() && workload.life == Life::Live && workload.invalid.is_none();
        let Some(wanted) = workload.wanted.as_ref().filter(|_| due) else { return };
        let next = self.next_snapshot(Some(workload), wanted, self.secrets.get(&workload.key.namespace));
        let workload = self.workload_mut(id);
        (workload.revise, workload.obstacle) = (false, next.as_ref().err().cloned());
        // The newest revision is stored again if one of its copies has gone missing.
        if let Ok((snapshot, copies)) = next
            && (!workload.revisions.contains_key(&snapshot.number) || !copies.is_empty())
        {
            self.store(id, snapshot, copies);
        }
    }

    pub(super) fn store(&mut self, id: WorkloadId, snapshot: Arc<Snapshot>, copies: HubSecrets) {
        let workload = self.workload_mut(id);
        workload.storing = Some(snapshot.number);
        let after = workload.newest().map(|newest| newest.number);
        let (workload, uid) = (workload.key.clone(), workload.record.uid.clone());
        self.effects.push(Effect::StoreRevision { workload, uid, snapshot, copies, after });
        self.needs_evaluation.insert(id);
    }

    /// The revision for a spec, be it the newest or a new one, and the copies of Secrets that the hub still lacks.
    fn next_snapshot(
        &self,
        workload: Option<&Workload>,
        wanted: &Wanted,
        secrets: Option<&HubSecrets>,
    ) -> Result<(Arc<Snapshot>, HubSecrets), Obstacle> {
        let newest = workload.and_then(Workload::newest).cloned().unwrap_or_default();
        let stored = |name: &str| secrets?.get(name);
        let (mut inputs, mut copies) = (Inputs { content: wanted.digest, ..Inputs::default() }, HubSecrets::new());
        for (name, overwrite) in self.needed_secrets(wanted) {
            let live = stored(&name).filter(|it| !it.is_copy).ok_or_else(|| Obstacle::Waiting(missing(&name)))?;
            let earlier = newest.answers.sources.get(&name);
            let last = earlier.and_then(|source| source.copy.clone());
            let copy = overwrite.then(|| {
                let unchanged = last
                    .clone()
                    .filter(|it| stored(it).is_some_and(|it| (&it.r#type, &it.data) == (&live.r#type, &live.data)));
                unchanged.unwrap_or_else(|| {
                    let owner = workload.map(|it| &it.record.uid);
                    format!("ballast-copy-{}", Digest::of_json(&(owner, &live.version)))
                })
            });
            if let Some(copy) = copy.clone().filter(|copy| stored(copy).is_none()) {
                copies.insert(
                    copy.clone(),
                    Arc::new(HubSecret { is_copy: true, version: copy, ..HubSecret::clone(live) }),
                );
            }
            let quiet = overwrite && (copy == last || !live.restarts);
            let restart = if quiet { earlier.and_then(|source| source.restart.clone()) } else { copy.clone() };
            let keys = live.data.keys().cloned().collect();
            inputs.sources.insert(name, Source { r#type: live.r#type.clone(), keys, copy, restart });
        }
        let next = newest.revise(&wanted.content, inputs).map(|mut next| {
            next.number = next.number.max(Revision(workload.map_or(0, |it| it.highest_seen.0) + 1));
            Arc::new(next)
        });
        Ok((next.unwrap_or(newest), copies))
    }

    /// The hub Secrets that the selected clusters need, and whether any overwrites with each. A cluster that lacks a
    /// label for a Secret's name needs none here: it is refused when it is rendered.
    fn needed_secrets(&self, wanted: &Wanted) -> BTreeMap<String, bool> {
        let any = Labels::new();
        let clusters: Vec<&Labels> = if wanted.content.secrets_vary() {
            self.clusters.values().map(|it| &it.input.labels).filter(|it| wanted.clusters.matches(it)).collect()
        } else {
            vec![&any]
        };
        let mut needed = BTreeMap::new();
        for (entry, from) in clusters.into_iter().flat_map(|labels| wanted.content.secrets_for(labels)).flatten() {
            *needed.entry(from).or_default() |= entry.overwrite;
        }
        needed
    }

    /// Takes in a stored revision. Tell of the workload first.
    pub fn add_revision(&mut self, key: &WorkloadKey, uid: &Uid, mut snapshot: Snapshot) {
        let Some(id) = self.find(key, uid) else { return };
        let informed = !self.is_warming_up();
        let workload = self.workload_mut(id);
        // Most manifests are the same from one revision to the next, and are held once.
        let held =
            workload.newest().map(|it| &it.content).into_iter().chain(workload.wanted.as_ref().map(|it| &it.content));
        let held: HashMap<_, _> = held.flat_map(|it| &it.manifests).map(|it| (it.digest(), it.clone())).collect();
        for manifest in &mut snapshot.content.manifests {
            held.get(&manifest.digest()).inspect(|same| manifest.clone_from(same));
        }
        workload.has_past |= workload.storing.take().is_none();
        workload.revise = true;
        workload.revisions.insert(snapshot.number, Renderer::new(Arc::new(snapshot)));
        let pruned = informed.then(|| workload.prune()).flatten();
        self.effects.extend(pruned);
        self.needs_rebuild.insert(id);
    }

    /// The hub has refused to store the revision, which the status must say.
    pub fn revision_refused(&mut self, key: &WorkloadKey, uid: &Uid, error: &str) {
        if let Some(id) = self.find(key, uid) {
            let failure = FailureReason::ApiUnavailable.because(format!("the hub did not store the revision: {error}"));
            self.workload_mut(id).obstacle = Some(Obstacle::Refused(failure));
            self.needs_evaluation.insert(id);
        }
    }

    /// The hub no longer has a revision that it had, so it may have gone back to a backup under this leader. The spec
    /// is then no edit, and must be held against the revisions that are left.
    pub fn revision_lost(&mut self, key: &WorkloadKey, uid: &Uid, number: Revision) {
        if let Some(id) = self.find(key, uid) {
            self.workload_mut(id).revisions.remove(&number);
            self.needs_rebuild.insert(id);
            self.revise_again(key, uid);
        }
    }

    /// Starts over after a failed write, from the spec as it is now: an edit may have mended what the hub refused.
    pub fn revise_again(&mut self, key: &WorkloadKey, uid: &Uid) {
        if let Some(id) = self.find(key, uid) {
            let workload = self.workload_mut(id);
            (workload.storing, workload.revise) = (None, true);
            self.needs_evaluation.insert(id);
        }
    }

    fn find(&self, key: &WorkloadKey, uid: &Uid) -> Option<WorkloadId> {
        self.ids
            .get(key)
            .copied()
            .filter(|id| self.workloads[id].record.uid == *uid && self.workloads[id].life != Life::Gone)
    }

    pub(super) fn start_rendering(&mut self, id: WorkloadId) {
        let workload = self.workload_mut(id);
        if !workload.rendering
            && let Some(job) = workload.revisions.values_mut().find_map(|it| it.take_job(&workload.key.namespace))
        {
            workload.rendering = true;
            let (workload, uid) = (workload.key.clone(), workload.record.uid.clone());
            self.effects.push(Effect::Render { workload, uid, job });
        }
    }

    pub fn rendered(&mut self, key: &WorkloadKey, uid: &Uid, result: RenderResult) {
        let Some(id) = self.find(key, uid) else { return };
        let workload = self.workload_mut(id);
        workload.rendering = false;
        if let Some(renderer) = workload.revisions.get_mut(&result.revision()) {
            renderer.finish_job(result);
        }
        self.needs_rebuild.insert(id);
    }

    /// Gathers what it takes to render a spec that is not stored, and changes nothing. `brought` stand in for the hub's
    /// Secrets of their names.
    pub fn propose(&self, key: &WorkloadKey, spec: &WorkloadSpec, brought: HubSecrets) -> Result<Proposer, Failure> {
        let workload = self.ids.get(key).map(|id| &self.workloads[id]).filter(|it| it.life != Life::Gone);
        let wanted = Wanted::of(spec, &key.namespace)?;
        let mut secrets = self.secrets.get(&key.namespace).cloned().unwrap_or_default();
        secrets.extend(brought);
        let snapshot = self.next_snapshot(workload, &wanted, Some(&secrets)).map(|(snapshot, copies)| {
            secrets.extend(copies);
            snapshot
        });
        let selected = self.clusters.iter().filter(|(_, it)| spec.clusters.matches(&it.input.labels));
        Ok(Proposer {
            workload: key.clone(),
            uid: workload.map(|it| it.record.uid.clone()).unwrap_or_default(),
            policy: Arc::new(spec.policy()),
            rollout: spec.rollout.clone(),
            clusters: selected.map(|(name, it)| (name.clone(), it.input.labels.clone())).collect(),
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
                    workload: self.workload.clone(),
                    attempt: Attempt { uid: self.uid.clone(), revision: renderer.snapshot().number, retry: 0 },
                    revision_id: None,
                    returns_to: None,
                    goal: Goal::Run(bundle),
                    policy: self.policy.clone(),
                    paused: false,
                    approved: false,
                    grant: None,
                    traceparent: String::new(),
                })
            });
            Proposal { cluster, stage: self.rollout.stage_name(self.rollout.stage_of(&labels)).into(), assignment }
        };
        self.clusters.into_iter().map(propose).collect()
    }
}

impl Workload {
    fn prune(&mut self) -> Option<Effect> {
        let last_good = self.targets.values().filter_map(|target| target.report.as_ref()?.last_good);
        let begun = self.targets.values().filter_map(|target| Some(target.deployed()?.revision));
        let granted = self.record.permits.values().map(|permit| permit.revision);
        let in_use: BTreeSet<_> =
            last_good.chain(begun).chain(granted).chain(self.record.completed.last().copied()).collect();
        let revisions: Vec<_> =
            self.revisions.keys().rev().skip(HISTORY).filter(|it| !in_use.contains(it)).copied().collect();
        let dropped: Vec<_> = revisions.iter().filter_map(|revision| self.revisions.remove(revision)).collect();
        let kept: BTreeSet<_> = self.revisions.values().flat_map(|it| it.snapshot().copies()).collect();
        let unused: BTreeSet<_> =
            dropped.iter().flat_map(|it| it.snapshot().copies()).filter(|it| !kept.contains(it)).collect();
        let (workload, uid, copies) =
            (self.key.clone(), self.record.uid.clone(), unused.into_iter().map(Into::into).collect());
        (!revisions.is_empty()).then_some(Effect::Prune { workload, uid, revisions, copies })
    }
}
