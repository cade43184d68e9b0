//! What users have asked of one workload.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ballast_core::{
    bundle::Manifest,
    id::{Digest, Revision, Uid},
};
use tokio::time::Instant;

use crate::design::Design;

/// A place in [`Intent::designs`].
pub type DesignId = usize;

#[derive(Default)]
pub struct Intent {
    /// Each that was ever applied, once, with the digests of its manifests.
    pub(super) designs: Vec<(Design, BTreeSet<Digest>)>,
    /// In the order in which they were asked for, by an edit or by `ballast rollback`.
    asked: Vec<DesignId>,
    /// By the workload's UID and the revision's number, with when it was made.
    pub(super) revisions: BTreeMap<(String, u64), (DesignId, Instant)>,
    pub(super) approvals: Vec<Approval>,
    /// The members in which each revision that cannot work has begun.
    pub(super) spread: BTreeMap<(Uid, Revision), BTreeSet<usize>>,
    /// It says `deletionPolicy: Delete`.
    pub may_delete: bool,
    /// It has been deleted under that policy.
    pub removal_asked: bool,
}

/// One `ballast approve --volumes`.
pub(super) struct Approval {
    pub action: String,
    /// When it was given, or later answered.
    pub at: Instant,
    /// None for the workload's removal.
    pub design: Option<DesignId>,
    /// By member and name, the claims that the sets had or were to have when the hub answered it, with the UIDs of
    /// those that existed. None until then.
    pub claims: Option<BTreeMap<(usize, String), Option<String>>>,
}

impl Intent {
    pub fn design(&self, id: DesignId) -> &Design {
        &self.designs[id].0
    }

    /// What should run in the end.
    pub fn wanted(&self) -> &Design {
        self.design(*self.asked.last().expect("it has been applied"))
    }

    pub(super) fn ask_for(&mut self, design: &Design) {
        let id = self.designs.iter().position(|(known, _)| known == design).unwrap_or_else(|| {
            let digests = design.manifests().iter().map(|it| Manifest::new(it).unwrap().digest()).collect();
            self.designs.push((design.clone(), digests));
            self.designs.len() - 1
        });
        self.asked.push(id);
    }

    pub(super) fn ask_again(&mut self, design: DesignId) {
        self.asked.push(design);
    }

    pub(super) fn identify(&self, manifests: &[Arc<Manifest>]) -> Option<DesignId> {
        let digests = manifests.iter().map(|manifest| manifest.digest()).collect();
        self.designs.iter().position(|(_, known)| *known == digests)
    }

    /// How many had been asked for before this was first, and before it was last.
    pub(super) fn turns(&self, design: DesignId) -> Option<(usize, usize)> {
        self.asked.iter().position(|it| *it == design).zip(self.asked.iter().rposition(|it| *it == design))
    }

    pub(super) fn has_approved(&self, design: DesignId) -> bool {
        self.approvals.iter().any(|approval| approval.design == Some(design))
    }
}
