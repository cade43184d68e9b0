//! The agent's side of a permit: when to ask for one, and how to answer it.

use std::sync::Arc;

use crate::{
    bundle::Bundle,
    findings::{Findings, Purpose},
    id::PermitId,
    link::{Assignment, Drift},
    member::{journal::Journal, view::SetWithPods},
    outcome::{Wait, WaitReason},
    plan::{Plan, risks},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// The cluster is as the revision has it.
    Nothing,
    /// It is not, and must be left so.
    Wait(Wait),
    Permit,
}

pub fn need(journal: &Journal, assignment: &Assignment, bundle: &Bundle, findings: &Findings) -> Need {
    let removed = findings.purpose == Purpose::Removal && journal.hold().is_none();
    match findings.first_change() {
        // Even with nothing to write, a revision is good only once it has been seen to settle.
        None if removed || journal.has_settled(bundle) => Need::Nothing,
        Some(object) if findings.purpose == Purpose::Repair && assignment.policy.drift == Drift::Report => {
            Need::Wait(WaitReason::Drifted.because("it differs from the revision").on(object))
        }
        None | Some(_) => Need::Permit,
    }
}

/// The permit in this assignment, unless it is one that was answered already, or is older than one.
pub fn unanswered(assignment: &Assignment, answered: Option<PermitId>) -> Option<PermitId> {
    assignment.grant.as_ref().map(|grant| grant.permit).filter(|permit| Some(*permit) > answered)
}

/// For a workload that has sets and no journal: whether it may have been in mid-change when that was lost. The hub
/// knows if it was, and sends the permit bare; and if the hub has forgotten too, the pods show it.
pub fn was_in_mid_change(assignment: &Assignment, mut sets: impl Iterator<Item = SetWithPods>) -> bool {
    assignment.grant.as_ref().is_some_and(|grant| grant.plan.is_none())
        || sets.any(|running| !running.set.terminating && (!running.is_available() || running.has_stale_pods()))
}

/// The plan to run, or None to decline the permit.
pub fn accept(assignment: &Assignment, findings: &Findings) -> Option<Arc<Plan>> {
    let granted = assignment.grant.as_ref()?.plan.clone()?;
    let approved = assignment.approved || risks(findings, &assignment.policy).is_empty();
    (granted.basis == findings.digest() && approved && !assignment.paused).then_some(granted)
}
