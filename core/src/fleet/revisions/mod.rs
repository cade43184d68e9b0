//! From each workload's spec, and the Secrets that it names, to its revisions and each cluster's bundle.
//!
//! A workload has at most one revision on its way to the hub, and one job of rendering. Whatever may call for a new
//! revision comes in by a method of [`RevisionStore`], which remembers that until [`RevisionStore::revise`].
//!
//! - `snapshot`: a revision as it is stored. `history`: those of one workload. `next`: the one that a spec calls for.
//! - `render`, `merge`, `renderer`, `cost`: from a revision to each cluster's bundle.
//! - `propose`: the same for a spec that is not stored.

mod cost;
mod history;
mod merge;
mod next;
mod propose;
mod render;
mod renderer;
mod snapshot;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    mem,
    sync::Arc,
};

#[cfg(test)]
pub use self::renderer::Renderer;
pub use self::{
    history::{History, Wanted},
    propose::{Proposal, Proposer},
    render::{HubSecret, HubSecrets, Obstacle, derive_override},
    renderer::{RenderJob, RenderResult},
    snapshot::{Content, Inputs, Origin, Snapshot, Source, Sources, Tokens},
};
use super::{Effect, WorkloadId};
use crate::{
    id::{ClusterName, Revision, Uid, WorkloadKey},
    selector::Labels,
};

#[derive(Default)]
pub struct RevisionStore {
    histories: BTreeMap<WorkloadId, History>,
    /// By namespace.
    secrets: HashMap<Arc<str>, HubSecrets>,
    /// How many more bytes of manifests this decision may make.
    render_effort: usize,
    edited: BTreeSet<WorkloadId>,
}

impl RevisionStore {
    pub fn add_workload(&mut self, id: WorkloadId, key: WorkloadKey) {
        self.histories.insert(id, History::new(key));
    }

    pub fn forget_workload(&mut self, id: WorkloadId) {
        self.histories.remove(&id);
    }

    pub fn history(&self, id: WorkloadId) -> &History {
        &self.histories[&id]
    }

    /// The only way to change a history, so that the scheduler hears of every change.
    pub fn edit(&mut self, id: WorkloadId) -> &mut History {
        self.edited.insert(id);
        self.histories.get_mut(&id).expect("each workload has a history")
    }

    /// The workloads whose histories may have changed since the last call.
    pub fn take_edited(&mut self) -> BTreeSet<WorkloadId> {
        mem::take(&mut self.edited)
    }

    /// Whether any workload had a revision before this leader's term.
    pub fn has_past(&self) -> bool {
        self.histories.values().any(History::has_past)
    }

    /// Gives those of the namespace's `workloads` whose bundles must be rendered again.
    pub fn set_secret(
        &mut self,
        namespace: &str,
        name: &str,
        secret: Option<Arc<HubSecret>>,
        workloads: impl Iterator<Item = WorkloadId>,
    ) -> Vec<WorkloadId> {
        let secrets = self.secrets.entry(namespace.into()).or_default();
        let before = match &secret {
            Some(secret) => secrets.insert(name.into(), secret.clone()),
            None => secrets.remove(name),
        };
        if before == secret {
            return Vec::new();
        }
        let users: Vec<_> = workloads.filter(|id| self.history(*id).may_use(name)).collect();
        for id in &users {
            self.edit(*id).reconsider();
        }
        users
    }

    /// A cluster has come, gone or got other labels, and the workload may name its Secrets by those.
    pub fn clusters_changed(&mut self, id: WorkloadId) {
        if self.history(id).wanted().is_some_and(|wanted| wanted.content.secrets_vary()) {
            self.edit(id).reconsider();
        }
    }

    /// Asks for a new revision to be stored, if the newest is not that of the spec.
    pub fn revise<'a>(
        &mut self,
        id: WorkloadId,
        uid: &Uid,
        clusters: impl Iterator<Item = &'a Labels>,
    ) -> Option<Effect> {
        let history = self.history(id);
        let wanted = history.spec_to_consider()?;
        let next = next::snapshot(Some((history, uid)), wanted, self.secrets.get(history.namespace()), clusters);
        self.edit(id).considered(uid, next)
    }

    pub fn begin_decision(&mut self) {
        self.render_effort = renderer::BYTES_PER_DECISION;
    }

    /// A cluster's bundle of a revision that is kept.
    pub fn render(
        &mut self,
        id: WorkloadId,
        revision: Revision,
        cluster: (&ClusterName, &Labels),
    ) -> Result<renderer::Rendered, Obstacle> {
        // Rendering may leave work for a job, which an evaluation starts.
        self.edited.insert(id);
        let history = self.histories.get_mut(&id).expect("each workload has a history");
        let secrets = self.secrets.entry(history.namespace().clone()).or_default();
        history.render(revision, cluster, secrets, &mut self.render_effort)
    }
}
