//! Peers of other releases. An older one is played by taking a capability away. A newer one is played by what prost
//! makes of its messages: no choice for a `oneof`, a strange number for an enum.

use ballast_core::{
    findings::{Findings, SetFinding},
    id::PermitId,
    link::{Availability, Check, Delivery, Drift, Grant, Hold, Hook, Policy, Prerequisite, Probe, Withheld},
    outcome::{Aftermath, FailureReason, Outcome, WaitReason},
    plan::{Lane, Phase, Plan, Step},
};

use super::*;

const PERMIT: PermitId = PermitId { epoch: 1, serial: 1 };
/// What the first release of this protocol can read. It never changes.
const FIRST_RELEASE: &str = include_str!("protocol-2.txt");

fn agent_without(name: &str) -> Peer {
    let capabilities = agent_capabilities().into_iter().filter(|it| it != name).collect();
    Peer::agent(&wire::Hello { capabilities, ..Default::default() })
}

fn hub_without(name: &str) -> Peer {
    let capabilities = hub_capabilities().into_iter().filter(|it| it != name).collect();
    Peer::hub(&wire::Welcome { capabilities, ..Default::default() })
}

fn granted() -> Assignment {
    let check =
        Check { probe: Probe::Exec { container: None, command: vec!["true".into()] }, timeout: Default::default() };
    let hook = Hook {
        pods: Default::default(),
        traffic_label: None,
        before_stop: vec![check],
        after_start: vec![],
        last: None,
    };
    let requires = vec![Prerequisite::Workload("cache".into())];
    let lane = Lane { shard: Vec::new(), steps: vec![Step::ReplacePods { set: "db".into() }, Step::Settle] };
    let plan = Plan { phases: vec![Phase { lanes: vec![lane], width: 1 }], ..Plan::default() };
    Assignment {
        policy: Policy { drift: Drift::Report, hooks: vec![hook], requires, ..Policy::default() }.into(),
        grant: Some(Grant { permit: PERMIT, plan: Some(plan.into()) }),
        traceparent: "00-01-02-01".into(),
        ..run(&bundle("1", "cHc="))
    }
}

fn deliver(agent: &Peer, assignment: &Assignment) -> Delivery {
    receive_assignment(over_the_wire(agent.fit_assignment(encode_assignment(assignment, None))), None).unwrap().delivery
}

fn withheld(need: &str) -> Delivery {
    let Assignment { workload, attempt, .. } = granted();
    let grant = Some(Grant { permit: PERMIT, plan: Some(Arc::default()) });
    Delivery::Withheld(Withheld { workload, attempt, grant, needs: vec![need.into()] }.into())
}

fn without_steps(need: &str) -> Delivery {
    let plan = Plan { needs: vec![need.into()], ..Plan::default() };
    Delivery::Whole(Assignment { grant: Some(Grant { permit: PERMIT, plan: Some(plan.into()) }), ..granted() }.into())
}

fn asking() -> Report {
    let sets = vec![SetFinding { doomed_claims: vec!["data-db-2".into()], ..SetFinding::default() }];
    Report {
        workload: WorkloadKey::new("data", "db"),
        attempt: Attempt::default(),
        outcome: Outcome::Waiting(WaitReason::Permit.because("preflight has passed")),
        findings: Some(Findings { sets, ..Findings::default() }.into()),
        answered: Some(PERMIT),
        hold: Some(Hold::Parked),
        last_good: None,
        deployed: None,
        availability: Availability::Available,
        notes: vec!["a note".into()],
    }
}

fn read_edited(report: &Report, edit: impl FnOnce(&mut wire::Report)) -> Report {
    let mut message = report.into();
    edit(&mut message);
    over_the_wire(message).try_into().unwrap()
}

#[track_caller]
fn assert_waits_for(report: &Report, need: &str) {
    let Outcome::Waiting(wait) = &report.outcome else { panic!("{report:?}") };
    assert!(wait.reason == WaitReason::Unsupported && wait.message.contains(need), "{wait}");
    assert!(report.findings.is_none() && report.hold.is_some() && report.answered == Some(PERMIT), "{report:?}");
}

#[test]
fn every_capability_of_the_first_release_is_still_there_and_is_enough_for_what_it_could_do() {
    let first: Vec<String> = FIRST_RELEASE.split_whitespace().map(String::from).collect();
    let present = [agent_capabilities(), hub_capabilities()].concat();
    assert_eq!(first.iter().find(|name| !present.contains(name)), None);

    let agent = Peer::agent(&wire::Hello { capabilities: first.clone(), ..Default::default() });
    assert_eq!(deliver(&agent, &granted()), Delivery::Whole(granted().into()));
    let hub = Peer::hub(&wire::Welcome { capabilities: first, ..Default::default() });
    assert_eq!(hub.fit_report((&asking()).into()).needs, [""; 0]);
}

#[test]
fn an_assignment_is_withheld_for_a_field_a_value_a_probe_or_a_goal_that_the_agent_lacks() {
    for need in ["Policy.hooks", "DRIFT_REPORT", "Check.exec", "Assignment.run", "Secret.data"] {
        assert_eq!(deliver(&agent_without(need), &granted()), withheld(need));
    }
}

#[test]
fn a_plan_loses_every_step_if_the_agent_lacks_one() {
    assert_eq!(deliver(&agent_without("Step.settle"), &granted()), without_steps("Step.settle"));
}

#[test]
fn what_is_not_used_or_only_advisory_is_not_needed() {
    for lacked in ["Policy.shards", "Policy.adopt", "DRIFT_REPAIR", "Step.recreate", "Assignment.traceparent"] {
        assert_eq!(deliver(&agent_without(lacked), &granted()), Delivery::Whole(granted().into()));
    }
    for lacked in ["Findings.jobs", "HOLD_DEGRADED", "Report.notes"] {
        assert_eq!(hub_without(lacked).fit_report((&asking()).into()).try_into(), Ok(asking()));
    }
}

#[test]
fn a_bare_grant_stays_bare_when_it_is_withheld() {
    let grant = Some(Grant { permit: PERMIT, plan: None });
    let delivery = deliver(&agent_without("Policy.hooks"), &Assignment { grant: grant.clone(), ..granted() });
    assert_eq!(delivery.grant(), grant.as_ref());
}

#[test]
fn an_agent_withholds_from_itself_what_comes_unannounced() {
    fn policy(message: &mut wire::Assignment) -> &mut wire::Policy {
        message.policy.as_mut().unwrap()
    }
    let receive = |edit: fn(&mut wire::Assignment)| {
        let mut message = encode_assignment(&granted(), None);
        edit(&mut message);
        receive_assignment(over_the_wire(message), None).unwrap()
    };
    assert_eq!(receive(|it| it.goal = None).delivery, withheld("an unknown goal"));
    assert_eq!(receive(|it| policy(it).hooks[0].before_stop[0].probe = None).delivery, withheld("an unknown probe"));
    assert_eq!(receive(|it| policy(it).requires[0].kind = None).delivery, withheld("an unknown prerequisite"));
    let step = receive(|it| it.grant.as_mut().unwrap().plan.as_mut().unwrap().phases[0].lanes[0].steps[1].kind = None);
    assert_eq!(step.delivery, without_steps("an unknown step"));

    // The hub will not send this bundle again.
    let value = receive(|it| policy(it).drift = 99);
    assert_eq!((value.delivery, value.bundle), (withheld("an unknown Drift"), Some(bundle("1", "cHc="))));
}

#[test]
fn a_hub_plans_nothing_from_findings_of_which_it_would_drop_a_field() {
    let message = hub_without("SetFinding.doomed_claims").fit_report((&asking()).into());
    assert_waits_for(&over_the_wire(message).try_into().unwrap(), "SetFinding.doomed_claims");
}

#[test]
fn an_unknown_hold_finding_availability_or_wait_keeps_the_permit_and_asks_for_none() {
    assert_waits_for(&read_edited(&asking(), |it| it.hold = Some(99)), "an unknown Hold");
    assert_waits_for(&read_edited(&asking(), |it| it.findings.as_mut().unwrap().purpose = 99), "an unknown Purpose");
    let change = read_edited(&asking(), |it| it.findings.as_mut().unwrap().sets[0].change = None);
    assert_waits_for(&change, "an unknown change");

    let done = read_edited(&Report { outcome: Outcome::Done, ..asking() }, |it| it.availability = 99);
    assert_waits_for(&done, "an unknown Availability");
    assert_eq!(done.availability, Availability::Unknown);

    let cause = wire::Cause { reason: "Snapshotting".into(), message: "2 of 3".into(), ..Default::default() };
    let outcome = wire::Outcome { kind: Some(wire::outcome::Kind::Waiting(cause)) };
    assert_waits_for(&read_edited(&asking(), |it| it.outcome = Some(outcome)), "Snapshotting (2 of 3)");
}

#[test]
fn a_failure_stays_one_whatever_in_it_is_unknown() {
    let failed = |reason: &str, aftermath| {
        let cause = Some(wire::Cause { reason: reason.into(), message: "why".into(), ..Default::default() });
        let kind = Some(wire::outcome::Kind::Failed(wire::Failed { cause, aftermath }));
        read_edited(&asking(), |it| it.outcome = Some(wire::Outcome { kind }))
    };
    let novel = failed("Novel", wire::Aftermath::RolledBack.into()).outcome;
    assert_eq!(novel, Outcome::Failed(FailureReason::Unrecognized.because("Novel: why"), Aftermath::RolledBack));

    let left = failed("CrashLooping", 99);
    assert_eq!(left.outcome, Outcome::Failed(FailureReason::CrashLooping.because("why"), Aftermath::Degraded));
    assert!(left.notes[0].contains("an unknown Aftermath"));

    let outcome = read_edited(&asking(), |it| it.outcome = Some(wire::Outcome { kind: None })).outcome;
    assert!(matches!(outcome, Outcome::Failed(it, Aftermath::Untouched) if it.reason == FailureReason::Unrecognized));
}

#[test]
fn a_preview_that_is_read_in_part_forecasts_nothing() {
    let passed = Preview::Passed { findings: asking().findings.unwrap(), differences: Vec::new(), notes: Vec::new() };
    let answer = |preview| wire::Previewed { id: 1, preview: Some(preview), needs: Vec::new() };
    let named = hub_without("SetFinding.doomed_claims").fit_preview(answer((&passed).into()));
    for message in [named, answer(wire::Preview { kind: None })] {
        let (_, preview) = message.try_into().unwrap();
        assert!(matches!(preview, Preview::Waiting(wait) if wait.reason == WaitReason::Unsupported));
    }
}
