//! A real agent under a hub of a later release, and of an earlier one.

use ballast_core::{
    id::PermitId,
    link::{Assignment, Grant, Report},
    outcome::{Outcome, WaitReason},
    plan::{Plan, plan},
};
use ballast_lab::simulator::READY;
use ballast_proto::{
    Peer, agent_capabilities, encode_assignment,
    wire::{self, FromHub, from_hub::Message as Down},
};

use crate::harness::{
    scripted_hub::{ScriptedHub, assignment},
    *,
};

const EPOCH: u64 = 1 << 40;

fn permit(serial: u64) -> PermitId {
    PermitId { epoch: EPOCH, serial }
}

fn granted(assignment: &Assignment, serial: u64, plan: Option<Plan>) -> Assignment {
    Assignment { grant: Some(Grant { permit: permit(serial), plan: plan.map(Into::into) }), ..assignment.clone() }
}

/// As a hub sends it to an agent that has not stated this capability.
fn needing(name: &str, assignment: &Assignment) -> FromHub {
    let capabilities = agent_capabilities().into_iter().filter(|it| it != name).collect();
    let agent = Peer::agent(&wire::Hello { capabilities, ..Default::default() });
    Down::Assignment(agent.fit_assignment(encode_assignment(assignment, None))).into()
}

fn waits_for(name: &str) -> impl Fn(&Report) -> bool {
    move |report| matches!(&report.outcome, Outcome::Waiting(it) if it.reason == WaitReason::Unsupported && it.message.contains(name))
}

#[tokio::test]
async fn a_workload_waits_for_a_capability_that_either_end_lacks_and_keeps_what_it_holds() {
    let case = Private::one("skew").await;
    case.roll_out(&Workload::db().replicas(2)).await;
    let witness = case.witness().await;
    let mut hub = ScriptedHub::take_over(&case).await;
    let update = assignment(&case, Workload::db().replicas(2).held_back(), 2);

    // The hub could not read how many pods restart.
    let mut older = hub.welcome(EPOCH);
    older.capabilities.retain(|name| name != "SetFinding.restarts");
    let stream = hub.accept(older).await;
    stream.assign(&update);
    stream.reported(&case, &update, waits_for("SetFinding.restarts")).await;
    drop(stream);

    // The plan has a step that the agent lacks. It declines, and does not ask again.
    let stream = hub.accept(hub.welcome(EPOCH)).await;
    stream.send(FromHub { message: None });
    let findings = stream.reported(&case, &update, |it| it.findings.is_some()).await.findings.unwrap();
    let steps = plan(&findings, &update.policy);
    stream.send(needing("Step.replace_pods", &granted(&update, 1, Some(steps.clone()))));
    let declined = stream.reported(&case, &update, waits_for("Step.replace_pods")).await;
    assert_eq!((declined.answered, declined.hold, declined.findings), (Some(permit(1)), None, None));
    witness.timeline().await.assert_undisturbed();

    // In mid-change, the policy comes to need something. The pod in hand is finished, and the next waits.
    stream.send(needing("Policy.drift", &update));
    stream.reported(&case, &update, waits_for("Policy.drift")).await;
    stream.assign(&granted(&update, 2, Some(steps)));
    case.tags_become("a", &["1", "starting!"]).await;
    stream.send(needing("Policy.drift", &update));
    assert!(stream.reported(&case, &update, waits_for("Policy.drift")).await.hold.is_some());
    case.member("a").annotate("Pod", "db-1", READY, "true").await;

    let other = assignment(&case, Workload::of("other", [config_map("other", "1")]), 1);
    stream.assign(&other);
    let findings = stream.reported(&case, &other, |it| it.findings.is_some()).await.findings.unwrap();
    stream.assign(&granted(&other, 3, Some(plan(&findings, &other.policy))));
    stream.reported(&case, &other, |it| it.outcome == Outcome::Done).await;
    witness.after_calm().await.assert_stops(&["a/db-1"]);

    // With no journal either, it still does not give up a permit that the hub has in its ledger.
    case.a().agent.process().kill().unwrap();
    let home = Objects::new(case.cluster("a"), "skew-agent");
    for journal in home.list("Secret").await.iter().filter(|it| it.name().contains("journal")) {
        home.delete("Secret", journal.name()).await;
    }
    case.a().agent.restart().unwrap();
    let stream = hub.accept(hub.welcome(EPOCH)).await;
    stream.send(needing("Policy.drift", &granted(&update, 2, None)));
    assert!(stream.reported(&case, &update, |it| it.answered == Some(permit(2))).await.hold.is_some());
}
