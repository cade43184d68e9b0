//! The stream between hub and agent: who may open it, and what happens when it breaks.

use ballast_cli::sandbox::Launch;
use ballast_lab::{Direction, simulator};

use crate::harness::*;

#[tokio::test]
async fn a_wrong_or_spent_token_is_named_and_joins_nobody() {
    let fleet = fleet().await;
    let start = |place: &str, token: String| {
        let launch = Launch::default().flag("--namespace", format!("token-{place}")).flag("--namespaces", "none");
        fleet.spawn_agent(fleet.lab().cluster("a"), launch.env("BALLAST_JOIN_TOKEN", token)).unwrap()
    };
    let refused = async |place, token: String, cause| {
        let agent = start(place, token);
        assert!(!agent.process().wait().await.unwrap().success());
        assert_contains(&agent.log(), cause);
    };
    let token = fleet.invite("token", &[]).await.unwrap();
    let mut wrong = token.clone();
    wrong.secret = wrong.secret.chars().rev().collect();
    refused("garbled", "hello".into(), "not a token").await;
    refused("wrong", wrong.to_string(), "wrong").await;
    let hub = Objects::new(fleet.hub(), "");
    assert!(hub.get("FleetCluster", "token").await.at("/status/joinedAt").is_null());

    let first = start("first", token.to_string());
    first.ready().await.unwrap();
    refused("second", token.to_string(), "spent").await;
    // The agent that did join keeps its identity, though its token is spent.
    first.restart().unwrap();
    first.ready().await.unwrap();
}

#[tokio::test]
async fn both_sides_agree_again_after_a_lost_result_or_a_lost_plan() {
    let case = Private::new("lost-message", &["a", "b"], |launch| launch).await;
    let db = Workload::db().replicas(1);
    case.roll_out(&db).await;
    let witness = case.witness().await;

    // The result is lost.
    case.apply(&db.clone().image("slow")).await;
    let rolling = async |member| case.tags(member).await == ["slow!"];
    let first = case
        .until("a cluster to roll", async || if rolling("a").await { Some(0) } else { rolling("b").await.then_some(1) })
        .await;
    let (done, next) = (&case.members[first], &case.members[1 - first]);
    done.link.hold(Direction::Up);
    case.tags_become(MEMBERS[first], &["slow"]).await;
    assert_eq!(witness.after_calm().await.stops().len(), 1, "time alone frees no permit");

    // And then the next cluster's plan is.
    next.link.hold(Direction::Down);
    done.link.cut();
    done.link.restore();
    case.status_when("db", "one Ready", |status| (status.clusters.ready == 1).then_some(())).await;
    assert_eq!(witness.after_calm().await.stops().len(), 1);
    next.link.cut();
    next.link.restore();
    case.ready("db").await;
    assert_eq!(witness.timeline().await.assert_safe().stops().len(), 2);
}

#[tokio::test]
async fn an_agent_that_is_cut_off_rolls_back_by_itself_and_starts_nothing() {
    let case = Private::one("cut-off").await;
    case.roll_out(&Workload::db()).await;
    case.apply(&Workload::db().image("never-ready").spec("/rollout/podTimeout", "5s")).await;
    case.tags_become("a", &["1", "1", "never-ready!"]).await;
    case.a().link.cut();
    case.a().agent.restart().unwrap();
    case.tags_become("a", &["1"; 3]).await;

    let witness = case.witness().await;
    case.member("a").delete("Service", "db").await;
    witness.assert_untouched().await;
    case.a().link.restore();
    case.reports("ReadyTimeout").await;
}

#[tokio::test]
async fn a_silent_link_or_api_server_reads_as_unknown_not_as_healthy() {
    let case = Private::new("blackhole", &["a", "b"], |launch| launch).await;
    case.roll_out(&Workload::db().replicas(1)).await;
    case.members[0].link.blackhole();
    case.members[1].api.blackhole();
    case.member("b").annotate("Pod", "db-0", simulator::READY, "false").await;
    let began = std::time::Instant::now();
    case.reports("Unobserved").await;
    case.status_when("db", "Unreachable", |status| (status.clusters.unreachable == 1).then_some(())).await;
    // The daemons notice within 30 s; status is written a little later.
    assert!(began.elapsed().as_secs() < 45);

    case.members[0].link.restore();
    case.members[1].api.restore();
    case.reports("PeerUnready").await;
    case.member("b").annotate("Pod", "db-0", simulator::READY, Value::Null).await;
    case.ready("db").await;
}
