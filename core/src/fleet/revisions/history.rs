//! One workload's revisions, and how the newest stands to its spec.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    Content, HubSecrets, Obstacle, Origin, RenderResult, Snapshot,
    renderer::{Rendered, Renderer},
};
use crate::{
    fleet::{Effect, HISTORY},
    id::{ClusterName, Digest, Revision, Uid, WorkloadKey},
    outcome::{Failure, FailureReason},
    selector::{Labels, Selector},
    spec::WorkloadSpec,
};

/// What a valid spec says is deployed, and where.
pub struct Wanted {
    pub clusters: Selector,
    pub(super) content: Content,
    pub(super) digest: Digest,
}

impl Wanted {
    pub fn of(spec: &WorkloadSpec, namespace: &str) -> Result<Self, Failure> {
        let content = Content::of(spec, namespace)?;
        Ok(Self { clusters: spec.clusters.clone(), digest: content.digest(), content })
    }
}

pub struct History {
    key: WorkloadKey,
    /// It had a revision before this leader's term.
    has_past: bool,
    /// From the last valid spec that this leader has seen.
    wanted: Option<Wanted>,
    invalid: Option<Failure>,

    revisions: BTreeMap<Revision, Renderer>,
    /// No new revision may have this number or a lower one, even if the stored ones are lost.
    highest_seen: Option<Revision>,
    /// The spec, the Secrets or the clusters have changed since a new revision was last considered.
    inputs_changed: bool,
    /// A revision is on its way to the hub.
    storing: bool,
    /// A job is rendering some of its clusters' bundles.
    rendering: bool,
    obstacle: Option<Obstacle>,
}

impl History {
    pub(super) fn new(key: WorkloadKey) -> Self {
        Self {
            key,
            has_past: false,
            wanted: None,
            invalid: None,
            revisions: BTreeMap::new(),
            highest_seen: None,
            inputs_changed: false,
            storing: false,
            rendering: false,
            obstacle: None,
        }
    }

    pub(super) fn namespace(&self) -> &Arc<str> {
        &self.key.namespace
    }

    pub(super) fn has_past(&self) -> bool {
        self.has_past
    }

    pub fn wanted(&self) -> Option<&Wanted> {
        self.wanted.as_ref()
    }

    /// Why the spec as it stands cannot be used.
    pub fn invalid(&self) -> Option<&Failure> {
        self.invalid.as_ref()
    }

    /// Why the spec has no revision.
    pub fn obstacle(&self) -> Option<&Obstacle> {
        self.obstacle.as_ref()
    }

    pub fn get(&self, revision: Revision) -> Option<&Snapshot> {
        self.revisions.get(&revision).map(|renderer| &**renderer.snapshot())
    }

    pub fn id_of(&self, revision: Revision) -> Option<Digest> {
        self.revisions.get(&revision).map(Renderer::id)
    }

    pub fn newest(&self) -> Option<&Arc<Snapshot>> {
        self.revisions.last_key_value().map(|(_, renderer)| renderer.snapshot())
    }

    /// The lowest number that a new revision may have.
    pub fn first_unseen(&self) -> Revision {
        self.highest_seen.map_or(Revision::FIRST, Revision::next)
    }

    /// Whether enough later revisions are kept for this one to have been pruned.
    pub fn may_have_pruned(&self, revision: Revision) -> bool {
        self.revisions.range(revision..).count() >= HISTORY
    }

    pub fn made_by(&self, action: &Uid) -> Option<Revision> {
        self.revisions.iter().find(|(_, it)| it.snapshot().action.as_ref() == Some(action)).map(|(number, _)| *number)
    }

    /// The completed revision that a rollback brought back, if this revision is that rollback or still has its manifests.
    pub fn returns_to(&self, revision: Revision, completed: &BTreeSet<Revision>) -> Option<Revision> {
        let snapshots = self.revisions.range(..=revision).rev().map(|(_, renderer)| renderer.snapshot());
        let manifests = &self.get(revision)?.content.manifests;
        let since_the_spec = snapshots.take_while(|it| it.origin != Origin::Spec);
        since_the_spec.take_while(|it| it.content.manifests == *manifests).find_map(|it| match it.origin {
            Origin::Rollback(to) => Some(to).filter(|to| completed.contains(to)),
            _ => None,
        })
    }

    /// Whether the newest revision is that of the spec as it stands, and has been rendered.
    pub fn is_current(&self) -> bool {
        self.invalid.is_none() && self.obstacle.is_none() && !self.storing && !self.rendering && self.newest().is_some()
    }

    pub fn is_rendering(&self) -> bool {
        self.rendering
    }

    /// Whether work is under way that should make it current.
    pub fn is_catching_up(&self) -> bool {
        self.rendering || self.storing && self.obstacle.is_none()
    }

    pub(super) fn may_use(&self, secret: &str) -> bool {
        let mut snapshots = self.revisions.values().map(|renderer| renderer.snapshot());
        let known = snapshots.any(|it| it.sources.contains_key(secret) || it.copies().any(|copy| copy == secret));
        known || self.obstacle.is_some() || self.newest().is_none_or(|it| it.answers.sources.contains_key(secret))
    }

    pub fn set_has_past(&mut self, has_past: bool) {
        self.has_past = has_past;
    }

    /// `seen` is the highest revision that the ledger or the status names. An invalid spec leaves the last valid one.
    pub fn set_spec(&mut self, spec: Result<Wanted, Failure>, seen: Option<Revision>) {
        self.highest_seen = self.highest_seen.max(seen);
        match spec {
            Ok(wanted) => {
                self.wanted = Some(wanted);
                self.invalid = None;
            }
            Err(failure) => self.invalid = Some(failure),
        }
        self.reconsider();
    }

    /// Forgets what belonged to an object that no longer exists.
    pub fn clear(&mut self) {
        *self = Self { has_past: self.has_past, ..Self::new(self.key.clone()) };
    }

    pub(super) fn reconsider(&mut self) {
        self.inputs_changed = true;
    }

    /// The spec, if it may call for a new revision now.
    pub(super) fn spec_to_consider(&self) -> Option<&Wanted> {
        self.wanted.as_ref().filter(|_| self.inputs_changed && !self.storing && self.invalid.is_none())
    }

    pub(super) fn considered(
        &mut self,
        uid: &Uid,
        next: Result<(Arc<Snapshot>, HubSecrets), Obstacle>,
    ) -> Option<Effect> {
        self.inputs_changed = false;
        self.obstacle = next.as_ref().err().cloned();
        let (snapshot, copies) = next.ok()?;
        // The newest revision is stored again if one of its copies has gone missing.
        let is_stored = self.revisions.contains_key(&snapshot.number) && copies.is_empty();
        (!is_stored).then(|| self.store(uid, snapshot, copies))
    }

    pub fn store(&mut self, uid: &Uid, snapshot: Arc<Snapshot>, copies: HubSecrets) -> Effect {
        self.storing = true;
        let after = self.newest().map(|newest| newest.number);
        Effect::StoreRevision { workload: self.key.clone(), uid: uid.clone(), snapshot, copies, after }
    }

    /// Takes in a revision that the hub has.
    pub fn add(&mut self, mut snapshot: Snapshot) {
        // Most manifests are the same from one revision to the next, and are held once.
        let held = self.newest().map(|it| &it.content).into_iter().chain(self.wanted.as_ref().map(|it| &it.content));
        let held: HashMap<_, _> = held.flat_map(|it| &it.manifests).map(|it| (it.digest(), it)).collect();
        for manifest in &mut snapshot.content.manifests {
            if let Some(same) = held.get(&manifest.digest()) {
                *manifest = Arc::clone(same);
            }
        }
        self.has_past |= !self.storing;
        self.revisions.insert(snapshot.number, Renderer::new(Arc::new(snapshot)));
        self.stop_storing();
    }

    pub fn refused(&mut self, error: &str) {
        let failure = FailureReason::ApiUnavailable.because(format!("the hub did not store the revision: {error}"));
        self.obstacle = Some(Obstacle::Refused(failure));
    }

    pub fn lose(&mut self, revision: Revision) {
        self.revisions.remove(&revision);
        self.stop_storing();
    }

    /// The spec is then considered again, since it may have changed meanwhile.
    pub fn stop_storing(&mut self) {
        self.storing = false;
        self.reconsider();
    }

    /// Lets go of old revisions, and of the copies of Secrets that only they needed.
    pub fn prune(&mut self, uid: &Uid, in_use: &BTreeSet<Revision>) -> Option<Effect> {
        let revisions: Vec<_> =
            self.revisions.keys().rev().skip(HISTORY).filter(|it| !in_use.contains(it)).copied().collect();
        if revisions.is_empty() {
            return None;
        }
        let dropped: Vec<_> = revisions.iter().filter_map(|revision| self.revisions.remove(revision)).collect();
        let kept: BTreeSet<_> = self.revisions.values().flat_map(|it| it.snapshot().copies()).collect();
        let unused: BTreeSet<_> =
            dropped.iter().flat_map(|it| it.snapshot().copies()).filter(|it| !kept.contains(it)).collect();
        let copies = unused.into_iter().map(Into::into).collect();
        Some(Effect::Prune { workload: self.key.clone(), uid: uid.clone(), revisions, copies })
    }

    /// Must be followed by a render for each of these clusters, and a `sweep`.
    pub fn start_over(&mut self, clusters: &[&Labels]) {
        self.revisions.values_mut().for_each(Renderer::start_over);
        if let Some(newest) = self.revisions.values_mut().next_back() {
            newest.check_total(clusters);
        }
    }

    pub(super) fn render(
        &mut self,
        revision: Revision,
        cluster: (&ClusterName, &Labels),
        secrets: &HubSecrets,
        effort: &mut usize,
    ) -> Result<Rendered, Obstacle> {
        let renderer = self.revisions.get_mut(&revision).expect("only a revision that is kept is rendered");
        renderer.render(&self.key.namespace, cluster, secrets, effort)
    }

    pub fn sweep(&mut self) {
        self.revisions.values_mut().for_each(Renderer::sweep);
    }

    pub fn start_job(&mut self, uid: &Uid) -> Option<Effect> {
        if self.rendering {
            return None;
        }
        let job = self.revisions.values_mut().find_map(|it| it.take_job(&self.key.namespace))?;
        self.rendering = true;
        Some(Effect::Render { workload: self.key.clone(), uid: uid.clone(), job })
    }

    pub fn finish_job(&mut self, result: RenderResult) {
        self.rendering = false;
        if let Some(renderer) = self.revisions.get_mut(&result.revision()) {
            renderer.finish_job(result);
        }
    }
}
