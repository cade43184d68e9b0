//! Messages that arrive late, from a scripted agent to the real controller and from a scripted hub to a real agent.

use std::sync::Arc;

use ballast_core::{
    id::{PermitId, Revision},
    link::{Assignment, Grant, Policy},
    outcome::Outcome,
    plan::plan,
};
use ballast_proto::{PROTOCOL, wire};

use crate::{
    harness::{
        scripted_hub::{ScriptedHub, assignment},
        *,
    },
    support::puppet::Puppet,
};

#[tokio::test]
async fn an_old_report_of_success_is_ignored() {
    let case = Private::one("old-report").await;
    let token = fleet().await.invite("old-report-0", &[("case", "old-report")]).await.unwrap();
    let mut puppet = Puppet::join(&token).await.unwrap().connect(&mut Default::default()).await.unwrap();
    let db = Workload::db().replicas(1);
    case.apply(&db).await;
    let success = puppet.obey_until(|report| report.outcome == Outcome::Done).await.unwrap();
    puppet.send(std::slice::from_ref(&success)).unwrap();
    puppet.memory.reports.insert(success.workload.clone(), success.clone());
    case.ready("db").await;

    // The puppet goes first, and is still at work when its success with the last revision is heard again.
    case.a().link.cut();
    case.reports("Unreachable").await;
    let witness = case.witness().await;
    case.apply(&db.image("2")).await;
    puppet
        .obey_until(|report| report.outcome == Outcome::Done && report.attempt.revision == Revision(2))
        .await
        .unwrap();
    puppet.send(&[success]).unwrap();
    case.a().link.restore();
    case.reports("Permit").await;
    witness.assert_untouched().await;
    assert_eq!(case.status("db").await.unwrap().clusters.ready, 0);
}

#[tokio::test]
async fn an_old_plan_or_a_deposed_leader_is_refused() {
    let case = Private::one("old-plan").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;

    const EPOCH: u64 = 1 << 40;
    let mut hub = ScriptedHub::take_over(&case).await;
    let (one, three) = (assignment(&case, Workload::db().replicas(1), 2), assignment(&case, Workload::db(), 3));

    // A scale-down is planned, and undone under a later permit. Then its plan arrives.
    let stream = hub.accept(hub.welcome(EPOCH)).await;
    stream.assign(&one);
    let findings = stream.reported(&case, &one, |_| true).await.findings.unwrap();
    let scale_down = Arc::new(plan(&findings, &Policy::default()));
    let granted = |epoch, serial| Assignment {
        grant: Some(Grant { permit: PermitId { epoch, serial }, plan: Some(scale_down.clone()) }),
        ..one.clone()
    };
    let bare = Grant { permit: PermitId { epoch: EPOCH, serial: 2 }, plan: None };
    stream.assign(&Assignment { grant: Some(bare), ..three.clone() });
    stream.reported(&case, &three, |_| true).await;
    stream.assign(&granted(EPOCH, 1));
    assert_eq!(stream.reported(&case, &one, |_| true).await.hold, None);
    witness.assert_untouched().await;

    // The agent restarts, so it has forgotten that permit; and the last leader but one finds it.
    case.a().agent.restart().unwrap();
    hub.accept(hub.welcome(EPOCH - 1)).await.assign(&granted(EPOCH - 1, 9));
    witness.assert_untouched().await;
    assert_contains(&case.a().agent.log(), "has been seen");

    // A hub of another protocol is not obeyed either.
    hub.accept(wire::Welcome { protocol: PROTOCOL + 1, ..hub.welcome(EPOCH) }).await.assign(&granted(EPOCH, 9));
    witness.assert_untouched().await;
    assert_contains(&case.a().agent.log(), &format!("the hub speaks protocol {} and this agent", PROTOCOL + 1));
}

#[tokio::test]
async fn a_plan_to_delete_spares_a_set_that_has_been_replaced_since() {
    let case = Private::one("replaced").await;
    let member = case.member("a");
    case.roll_out(&Workload::db().sets(WHEN_DELETED, "Delete").spec("/deletionPolicy", "Delete")).await;
    case.hub.delete("FleetWorkload", "db").await;
    case.reports("Approval").await;

    case.a().agent.process().freeze().unwrap();
    case.ballast(&["approve", "db"]).await;
    member.delete("StatefulSet", "db").await;
    let uid = member.create_as("someone", &stateful_set("db")).await["metadata"]["uid"].take();
    case.a().agent.process().thaw().unwrap();
    case.gone(&case.hub, "FleetWorkload", "db").await;
    let set = member.get("StatefulSet", "db").await;
    assert!(set["metadata"]["uid"] == uid && !set.is_terminating());
}
