//! One agent that misbehaves, beside one that does not.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use ballast_core::{
    findings::{Findings, SetFinding},
    id::WorkloadKey,
    link::Report,
    outcome::Outcome,
};
use ballast_proto::{
    Trust, dial,
    wire::{self, from_agent::Message as Up},
};
use serde_json::json;
use tokio::net::TcpStream;
use tonic::Code;

use super::harness::{Agent, Site, hello};
use crate::limiter::MAX_COUNTED;

fn batch(reports: impl IntoIterator<Item = wire::Report>) -> Up {
    Up::Reports(wire::Reports { reports: reports.into_iter().collect() })
}

#[tokio::test]
async fn agents_that_flood_or_never_read_hold_up_no_other() {
    let (site, replica) = Site::start().await;
    let mut agents = Vec::new();
    for cluster in ["deaf", "loud", "sound"] {
        agents.push(site.member(&replica, cluster).await.connect(&replica, &[]).await);
    }
    let [_deaf, loud, sound] = &mut agents[..] else { unreachable!() };
    let only = |names: &[&str]| json!({"clusters": {"matchExpressions": [{"key": "ballast.dev/cluster", "operator": "In", "values": names}]}});
    // Together, more than a stream's window.
    for bulk in 0..5 {
        site.apply(&format!("bulk-{bulk}"), &"x".repeat(600_000), &only(&["deaf"])).await;
    }
    site.apply("db", "v1", &only(&["loud", "sound"])).await;
    let assignment = loud.until(|_| true).await.unwrap();
    let done = wire::Report::from(&loud.report(&assignment, Outcome::Done, None));
    // The controller takes minutes over these, and would end the stream at the last.
    (0..100).for_each(|_| loud.send(batch(vec![done.clone(); 1000])));
    loud.send(batch([wire::Report::default()]));

    sound.ask(1).await;
    sound.roll().await;
    assert_eq!(site.status("db", "Ready").await.clusters.ready, 2);
}

#[tokio::test]
async fn reports_beyond_a_burst_are_read_no_faster_than_the_limit() {
    let (site, replica) = Site::start().await;
    let mut agent = site.member(&replica, "a").await.connect(&replica, &[]).await;
    site.apply("db", "v1", &json!({})).await;
    let asking = wire::Report::from(&agent.ask(1).await);

    // Two thousand too many, and then one that ends the stream.
    let began = Instant::now();
    (0..7).for_each(|_| agent.send(batch(vec![asking.clone(); 1000])));
    agent.send(batch([wire::Report::default()]));
    assert_eq!(agent.until(|_| false).await.unwrap_err().code(), Code::InvalidArgument);
    assert!(began.elapsed() >= Duration::from_secs(4));
}

#[tokio::test]
async fn what_an_agent_says_takes_bounded_memory() {
    let (site, replica) = Site::start().await;
    let member = site.member(&replica, "a").await;
    let mut agent = member.connect(&replica, &[]).await;
    site.apply("db", "v1", &json!({})).await;
    let asking = agent.ask(1).await;

    agent.send(batch(vec![wire::Report::default(); 300_000]));
    assert!(agent.until(|_| false).await.unwrap_err().message().contains("too many fields"));

    let mut agent = member.connect(&replica, &[]).await;
    let set = SetFinding { name: "db".into(), ..SetFinding::default() };
    let findings = Some(Arc::new(Findings { sets: vec![set; 20_000], ..Findings::default() }));
    for workload in (0..7).map(|n| WorkloadKey::new("data", &n.to_string())) {
        agent.send(batch([(&Report { workload, findings: findings.clone(), ..asking.clone() }).into()]));
    }
    assert!(agent.until(|_| false).await.unwrap_err().message().contains("too much memory"));
}

#[tokio::test]
async fn an_agent_raises_the_epoch_only_once() {
    let (site, replica) = Site::start().await;
    let member = site.member(&replica, "a").await;
    let epoch = member.connect(&replica, &[]).await.welcome.epoch;
    for (claimed, answer) in [(epoch + 10, Code::Unavailable), (epoch + 20, Code::FailedPrecondition)] {
        let claim = wire::Hello { epoch: claimed, ..hello("one") };
        assert_eq!(Agent::open(member.dial(&replica).await.unwrap(), claim).await.unwrap_err().code(), answer);
    }
}

#[tokio::test]
async fn idle_connections_are_closed_to_make_room_and_a_clusters_stream_is_not() {
    crate::allow_many_connections().unwrap();
    let (site, replica) = Site::start().await;
    let mut agent = site.member(&replica, "a").await.connect(&replica, &[]).await;
    let mut idle = Vec::new();
    for _ in 0..MAX_COUNTED + 10 {
        idle.push(TcpStream::connect(&replica.address).await.unwrap());
    }

    let _latecomer = site.member(&replica, "b").await.connect(&replica, &[]).await;
    let is_closed = |socket: &TcpStream| socket.try_read(&mut [0]).is_ok_and(|bytes| bytes == 0);
    assert!(is_closed(&idle[0]) && !is_closed(&idle[MAX_COUNTED]));
    site.apply("db", "v1", &json!({})).await;
    agent.ask(1).await;
}

#[tokio::test]
async fn a_strangers_message_to_the_operator_api_is_not_read() {
    let (site, replica) = Site::start().await;
    let ca = ballast_resources::join::hub_info(&site.client, super::NAMESPACE).await.unwrap().ca_bundle;
    let channel = dial(&replica.address, Trust::Bundle(&ca), None).await.unwrap();
    // Were it read, it would be refused for its size.
    let request = wire::PlanRequest { workload: "x".repeat(5 << 20), ..Default::default() };
    let refusal = wire::operator_api_client::OperatorApiClient::new(channel).plan(request).await.unwrap_err();
    assert_eq!(refusal.code(), Code::Unauthenticated);
}
