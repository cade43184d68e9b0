//! Whether what a member runs came from this hub.
//!
//! A hub that has gone back to a backup would take its old spec for the truth, and downgrade every member. So each
//! agent says which revision it has. If the hub did not make that one, the workload starts nothing until the member is
//! seen to run what the hub asks for, or someone overrules it.

use super::{
    HISTORY,
    ledger::Record,
    target::Target,
    workload::{Life, Workload},
};
use crate::{
    id::{Revision, Uid},
    link::{Deployed, Goal},
};

/// How many earlier workloads of the same name are remembered.
const MOST_ACCEPTED: usize = 8;
/// An agent that claims a revision further ahead than this must not use up the numbers.
const MOST_LEAD: u64 = 1 << 20;

impl Record {
    /// Members may run the revisions of this workload, up to this one.
    pub fn accept(&mut self, uid: Uid, revision: Revision) {
        let earlier = self.accepted.extract_if(.., |(known, _)| *known == uid).next();
        self.accepted.push((uid, earlier.map_or(revision, |(_, it)| it.max(revision))));
        self.accepted.drain(..self.accepted.len().saturating_sub(MOST_ACCEPTED));
    }
}

impl Workload {
    pub(super) fn knows(&self, deployed: &Deployed) -> bool {
        let Deployed { uid, revision, revision_id, .. } = deployed;
        let made_here = || match self.revisions.get(revision) {
            Some(kept) => revision_id.is_none_or(|id| id == kept.id()),
            // Kubernetes may have collected the revisions of a workload that is being deleted.
            None if self.life != Life::Live => *revision <= self.revision(),
            // Any other gap was not left by pruning.
            None => self.revisions.range(*revision..).count() >= HISTORY,
        };
        *uid == self.record.uid && made_here()
            || self.record.accepted.iter().any(|(accepted, last)| accepted == uid && revision <= last)
    }

    fn diverged(&self) -> impl Iterator<Item = &Deployed> {
        self.targets.values().filter(|target| target.diverged).filter_map(|target| target.deployed())
    }

    pub(super) fn has_diverged(&self) -> bool {
        self.diverged().next().is_some()
    }

    /// A number that no member has seen, so that no agent takes the revision for one that it has tried.
    pub(super) fn unused_revision(&self) -> Revision {
        let own = self.highest_seen.max(self.revision()).0;
        let theirs = self.diverged().filter(|it| it.uid == self.record.uid).map(|it| it.revision.0);
        Revision(theirs.filter(|it| *it < own + MOST_LEAD).fold(own, u64::max) + 1)
    }

    /// Lets the hub replace what the diverged members run. One that is heard of later, with more, diverges anew.
    pub(super) fn overrule(&mut self) {
        for (uid, revision) in self.diverged().map(|it| (it.uid.clone(), it.revision)).collect::<Vec<_>>() {
            self.record.accept(uid, revision);
        }
    }
}

impl Target {
    pub(super) fn deployed(&self) -> Option<&Deployed> {
        self.report.as_ref()?.deployed.as_deref()
    }

    /// Whether it runs what the hub asks for, under whatever number.
    pub(super) fn matches_goal(&self) -> bool {
        let same_bundle = self.deployed().is_some_and(|it| it.bundle == self.digest);
        matches!(self.goal, Some(Goal::Run(_))) && self.obstacle.is_none() && (same_bundle || self.needs_no_change())
    }
}
