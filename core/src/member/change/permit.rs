//! The agent's side of a permit: when to ask for one, and how to answer it.

use std::sync::Arc;

use crate::{
    bundle::Bundle,
    findings::{Findings, Purpose},
    id::PermitId,
    link::{Assignment, Drift, Grant, agent_lacks},
    member::{approval::Approval, journal::Journal, view::SetWithPods},
    outcome::{Wait, WaitReason},
    plan::Plan,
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
pub fn was_in_mid_change(grant: Option<&Grant>, mut sets: impl Iterator<Item = SetWithPods>) -> bool {
    grant.is_some_and(|grant| grant.plan.is_none())
        || sets.any(|running| !running.set.terminating && (!running.is_available() || running.has_stale_pods()))
}

/// The plan to run, or None to decline the permit. `at_risk` is what the inspection that made the findings saw.
pub fn accept(assignment: &Assignment, findings: &Findings, at_risk: &Approval) -> Option<Arc<Plan>> {
    let plan = assignment.grant.as_ref()?.plan.as_ref()?;
    let fits = plan.basis == findings.basis && plan.needs.is_empty();
    let approved = assignment.approved || at_risk.risks.is_empty();
    (fits && approved && !assignment.paused).then(|| plan.clone())
}

/// Why this agent cannot run the plan that was granted. Asking again would only bring the same plan.
pub fn unsupported(assignment: &Assignment) -> Option<Wait> {
    let plan = assignment.grant.as_ref()?.plan.as_ref()?;
    (!plan.needs.is_empty()).then(|| agent_lacks(&plan.needs))
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::{
        findings::{Binding, SetFinding},
        id::WorkloadKey,
        link::Goal,
        member::preflight::{Preflight, Verdict},
        plan::{Risk, plan},
    };

    fn offer(plan: Plan) -> Assignment {
        Assignment {
            grant: Some(Grant { permit: PermitId { epoch: 2, serial: 5 }, plan: Some(plan.into()) }),
            ..Assignment::new(WorkloadKey::new("data", "db"), Default::default(), Goal::Run(Arc::default()))
        }
    }

    /// As an agent reports them, of a set with this UID.
    fn findings(uid: &str) -> Arc<Findings> {
        let set = SetFinding { live: Some(Binding { uid: uid.into(), version: "1".into() }), ..SetFinding::default() };
        let verdict = Verdict::Asking(Findings { sets: vec![set], ..Findings::default() }.into(), Box::new(()));
        let preflight = Preflight::new(offer(Plan::default()).into(), verdict, Timestamp::UNIX_EPOCH, |_| None);
        preflight.findings().unwrap().clone()
    }

    fn planned() -> Plan {
        plan(&findings("first"), &Default::default())
    }

    #[test]
    fn a_permit_is_taken_only_once() {
        for (epoch, serial, fresh) in [(2, 4, true), (1, 9, true), (2, 5, false), (3, 0, false)] {
            assert_eq!(unanswered(&offer(planned()), Some(PermitId { epoch, serial })).is_some(), fresh);
        }
    }

    #[test]
    fn a_plan_is_taken_only_for_the_findings_that_it_answers() {
        let takes = |uid| accept(&offer(planned()), &findings(uid), &Approval::default()).is_some();
        assert_eq!([takes("first"), takes("another")], [true, false]);
    }

    #[test]
    fn a_plan_is_not_taken_with_risks_that_nobody_approved() {
        let at_risk =
            Approval { risks: vec![Risk { effect: "destroy".into(), claims: vec![] }], ..Approval::default() };
        for approved in [false, true] {
            let offer = Assignment { approved, ..offer(planned()) };
            assert_eq!(accept(&offer, &findings("first"), &at_risk).is_some(), approved);
        }
    }

    #[test]
    fn a_plan_whose_steps_were_withheld_is_declined_by_name() {
        let offer = offer(Plan { needs: vec!["Step.snapshot".into()], ..planned() });
        assert_eq!(accept(&offer, &findings("first"), &Approval::default()), None);
        assert!(unsupported(&offer).unwrap().message.contains("Step.snapshot"));
    }
}
