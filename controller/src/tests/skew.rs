//! Agents that are older or newer than the controller.

use ballast_core::{
    link::Report,
    outcome::{Outcome, WaitReason},
};
use ballast_proto::wire::{self, from_agent::Message as Up};
use serde_json::json;

use super::harness::{Agent, Site, hello};

fn send(agent: &Agent, report: wire::Report) {
    agent.send(Up::Reports(wire::Reports { reports: vec![report] }));
}

#[tokio::test]
async fn an_older_agent_is_sent_only_the_workloads_that_it_can_read() {
    let (site, replica) = Site::start().await;
    let mut older = hello("one");
    older.capabilities.retain(|name| name != "Policy.adopt");
    let mut agent = site.member(&replica, "a").await.connect_with(&replica, older, &[]).await;

    site.apply("cache", "v1", &json!({"adopt": true})).await;
    let withheld = agent.next().await.unwrap();
    assert_eq!((withheld.needs, withheld.goal), (vec!["Policy.adopt".into()], None));

    // Without the feature it goes ahead, and with every manifest, since the agent has had none.
    site.apply("cache", "v1", &json!({"adopt": false})).await;
    agent.ask(1).await;
    agent.roll().await;
    site.status("cache", "Ready").await;
}

#[tokio::test]
async fn what_a_newer_agent_says_shows_in_status_and_ends_neither_its_stream_nor_its_permit() {
    let (site, replica) = Site::start().await;
    let mut a = site.member(&replica, "a").await.connect(&replica, &[]).await;
    let mut b = site.member(&replica, "b").await.connect(&replica, &[]).await;
    site.apply("db", "v1", &json!({})).await;
    a.ask(1).await;
    let waiting = b.until(|_| true).await.unwrap();
    b.report(&waiting, Outcome::Waiting(WaitReason::DependencyMissing.because("not yet")), None);
    let (assignment, holding) = a.begin().await;
    b.report(&waiting, Outcome::Waiting(WaitReason::Permit.because("ready to start")), None);

    a.send_unknown();
    send(&a, wire::Report { hold: Some(99), ..(&Report { outcome: Outcome::Done, ..holding }).into() });
    let status = site.status("db", "Unsupported").await;
    let [holder, next] = &status.attention[..] else { panic!("{status:?}") };
    assert!(holder.message.contains("an unknown Hold") && next.message.contains("held by a"), "{status:?}");

    a.report(&assignment, Outcome::Done, None);
    b.roll().await;
    site.status("db", "Ready").await;
}
