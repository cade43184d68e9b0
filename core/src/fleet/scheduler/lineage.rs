//! Whether what a member runs came from this hub.
//!
//! A hub that has gone back to a backup would take its old spec for the truth, and downgrade every member. So each
//! agent says which revision it has. If the hub did not make that one, the workload starts nothing until the member is
//! seen to run what the hub asks for, or someone overrules it.

use super::{Life, Situation, Workload, target::Target};
use crate::{
    id::Revision,
    link::{Deployed, Goal},
};

/// An agent that claims a revision further ahead than this must not use up the numbers.
const MOST_LEAD: u64 = 1 << 20;

impl<'a> Workload<'a> {
    pub(super) fn knows(self, deployed: &Deployed) -> bool {
        let Deployed { uid, revision, revision_id, .. } = deployed;
        let made_here = || match self.history.id_of(*revision) {
            Some(kept) => revision_id.is_none_or(|id| id == kept),
            // Kubernetes may have collected the revisions of a workload that is being deleted.
            None if self.life != Life::Live => *revision <= self.revision(),
            None => self.history.may_have_pruned(*revision),
        };
        *uid == self.record.uid && made_here()
            || self.record.accepted.iter().any(|(accepted, last)| accepted == uid && revision <= last)
    }

    /// What the members run that have diverged.
    pub fn diverged(self) -> impl Iterator<Item = &'a Deployed> {
        self.state.targets.values().filter(|target| target.diverged).filter_map(|target| target.deployed())
    }

    /// A number that no member has seen, so that no agent takes the revision for one that it has tried.
    pub fn unused_revision(self) -> Revision {
        let own = self.history.first_unseen().max(self.revision().next());
        let theirs = self.diverged().filter(|it| it.uid == self.record.uid).map(|it| it.revision);
        theirs.filter(|it| it.0 < own.0 - 1 + MOST_LEAD).map(Revision::next).fold(own, Revision::max)
    }
}

impl Target {
    pub fn deployed(&self) -> Option<&Deployed> {
        self.report.as_ref()?.deployed.as_deref()
    }

    /// It has not diverged if it runs what the hub asks for, under whatever number, or is only to be handed back.
    pub(super) fn look_for_match(&mut self) {
        let bundle = self.deployed().map(|deployed| deployed.bundle);
        match self.goal {
            Some(Goal::Run(_))
                if self.obstacle.is_none() && (bundle == Some(self.digest) || self.needs_no_change()) =>
            {
                self.diverged = false;
                self.matched = bundle;
            }
            Some(Goal::Orphan) => self.diverged = false,
            Some(Goal::Run(_) | Goal::Delete) | None => {}
        }
    }
}

impl Situation<'_> {
    /// Whether it runs a revision that this hub did not make, and has not been seen to match the hub.
    pub fn is_foreign(self) -> bool {
        let target = self.target;
        match target.deployed() {
            Some(deployed) => !self.workload.knows(deployed) && target.matched != Some(deployed.bundle),
            // Its agent has connected anew, and has yet to say.
            None => target.diverged && target.report.is_none() && !self.cluster.is_synced(),
        }
    }
}
