//! Hooks, against containers that answer them.

use std::{fs, pin::pin, time::Duration};

use anyhow::{Context, Result};
use ballast_lab::eventually;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::{
    fleet::{EDGE, Fleet, HUB, Place, SYSTEM, http_client},
    support::{Object, Objects, Workload},
    web::{self, drained, web},
};

fn is_serving(pod: &Value) -> bool {
    pod.label("serving") == Some("true")
}

fn runs(pod: &Value, version: &str) -> bool {
    pod.text("/spec/containers/0/env/0/value") == Some(version) && pod.condition("Ready").is_some()
}

/// Sends a request every 50 ms throughout a rollout, with no retry. Gives how many it sent, and those that broke.
async fn roll_out_under_load(
    place: &Place<'_>,
    workload: &Workload,
    path: &str,
) -> Result<(usize, Vec<reqwest::Error>)> {
    let (client, url) = (http_client(Duration::from_secs(30))?, place.url("web").await + path);
    eventually("the Service to answer", || async { Ok(client.get(&url).send().await.ok()) }).await?;
    let (mut requests, mut rollout) = (JoinSet::new(), pin!(place.roll_out(workload)));
    let mut ticks = tokio::time::interval(Duration::from_millis(50));
    loop {
        tokio::select! {
            ended = &mut rollout => break ended?,
            _ = ticks.tick() => {
                let request = client.get(&url).send();
                requests.spawn(async { request.await?.error_for_status()?.text().await });
            }
        }
    }
    let replies = requests.join_all().await;
    Ok((replies.len(), replies.into_iter().filter_map(Result::err).collect()))
}

pub async fn draining_cuts_no_request_short_though_the_same_rollout_without_it_does(fleet: &Fleet) -> Result<()> {
    let place = fleet.place("drain", &[HUB]).await?;
    place.roll_out(&drained("1", "1m")).await?;

    let (sent, broken) = roll_out_under_load(&place, &drained("2", "1m"), web::SLOW).await?;
    assert!(broken.is_empty(), "{broken:#?}");
    assert_eq!(place.stops().await?, ["hub/web-1", "hub/web-0"]);

    let (sent_without, broken) = roll_out_under_load(&place, &web("3"), web::SLOW).await?;
    let cut_short = broken.iter().filter(|error| !error.is_connect()).count();
    assert!(cut_short > 0, "the load is too light to show what hooks are for");
    println!("  requests cut short: 0 of {sent} with hooks, {cut_short} of {sent_without} without");
    Ok(())
}

pub async fn an_idle_pod_stops_only_once_the_proxy_has_let_go_of_it(fleet: &Fleet) -> Result<()> {
    let place = fleet.place("idle", &[HUB]).await?;
    place.roll_out(&drained("1", "1m")).await?;
    let (_, broken) = roll_out_under_load(&place, &drained("2", "1m"), "/").await?;
    assert!(broken.is_empty(), "{broken:#?}");
    Ok(())
}

/// Starts a rollout whose first pod will never drain, and returns once that is out of its Service.
async fn begin_endless_drain(place: &Place<'_>, timeout: &str) -> Result<()> {
    place.roll_out(&drained("1", timeout)).await?;
    place.exec("web-1", web::STICK).await?;
    place.apply(&drained("2", timeout)).await?;
    place.until_pod("web-1", "to leave its Service", |pod| !is_serving(pod)).await
}

async fn expect_drain_called_off(place: &Place<'_>) -> Result<()> {
    let failure = place.failure(&web("2")).await?;
    assert_eq!(
        [&failure["reason"], &failure["object"], &failure["field"]],
        ["HookFailed", "Pod/web-1", "beforeStop[0]"]
    );
    place.until_pod("web-1", "to serve again", |pod| is_serving(pod) && runs(pod, "1")).await?;
    assert_eq!(place.stops().await?, [""; 0]);
    Ok(())
}

pub async fn a_failed_before_stop_stops_nothing_and_puts_the_label_back(fleet: &Fleet) -> Result<()> {
    let place = fleet.place("stuck", &[HUB]).await?;
    begin_endless_drain(&place, "3s").await?;
    expect_drain_called_off(&place).await
}

pub async fn the_label_comes_back_though_the_agent_is_killed_in_mid_drain(fleet: &Fleet) -> Result<()> {
    let place = fleet.place("killed", &[HUB]).await?;
    begin_endless_drain(&place, "10s").await?;

    let pods = Objects::new(fleet.lab.cluster(HUB), SYSTEM).list("Pod").await;
    let agent = pods.iter().find(|pod| pod.name().starts_with("ballast-agent")).context("the hub has no agent")?;
    let container = agent.text("/status/containerStatuses/0/containerID").and_then(|id| id.rsplit('/').next());
    let container = container.context("the agent has no container")?;
    // Only the lab's own processes are to be seen here.
    let process = fs::read_dir("/proc")?
        .flatten()
        .find(|entry| fs::read_to_string(entry.path().join("cgroup")).is_ok_and(|groups| groups.contains(container)));
    fleet
        .sh(HUB, &format!("kill -KILL {}", process.context("the agent is not running")?.file_name().display()))
        .await?;
    assert!(!is_serving(&place.objects(HUB).get("Pod", "web-1").await), "the drain ended before the agent did");

    expect_drain_called_off(&place).await
}

pub async fn a_failed_after_start_rolls_back(fleet: &Fleet) -> Result<()> {
    let checked = |version| web(version).spec("/hooks", json!([{"afterStart": web::get(web::CAUGHT_UP, "5s")}]));
    let place = fleet.place("lagging", &[HUB]).await?;
    place.roll_out(&checked("1")).await?;
    place.apply(&checked("lagging")).await?;

    let failure = place.failure(&web("lagging")).await?;
    assert_eq!(
        [&failure["reason"], &failure["object"], &failure["field"]],
        ["HookFailed", "Pod/web-1", "afterStart[0]"]
    );
    place.until_pod("web-1", "to be rolled back", |pod| runs(pod, "1")).await?;
    assert_eq!(place.stops().await?, ["hub/web-1", "hub/web-1"]);
    Ok(())
}

pub async fn the_primary_goes_last(fleet: &Fleet) -> Result<()> {
    let hooks = json!([{"last": {"matchLabels": {"role": "primary"}}}]);
    let ordered = |version| web(version).replicas(3).spec("/hooks", hooks.clone());
    let place = fleet.place("primary", &[HUB]).await?;
    place.roll_out(&ordered("1")).await?;
    place.objects(HUB).set("Pod", "web-2", "/metadata/labels/role", "primary").await;
    place.roll_out(&ordered("2")).await?;
    assert_eq!(place.stops().await?, ["hub/web-1", "hub/web-0", "hub/web-2"]);
    Ok(())
}

pub async fn a_pod_that_is_down_needs_no_drain(fleet: &Fleet) -> Result<()> {
    let place = fleet.place("down", &[HUB]).await?;
    place.roll_out(&drained("1", "10s")).await?;
    place.exec("web-0", web::STICK).await?;
    place.exec("web-0", web::BREAK).await?;
    place.until_pod("web-0", "to be unready", |pod| pod.condition("Ready").is_none()).await?;
    place.roll_out(&drained("2", "10s")).await?;
    assert_eq!(place.stops().await?, ["hub/web-0", "hub/web-1"]);
    Ok(())
}

pub async fn an_exec_hook_is_refused_up_front_until_the_chart_grants_it(fleet: &Fleet) -> Result<()> {
    // It passes only at its third run in the same container.
    let command = json!(["sh", "-c", "echo >>/tmp/runs; test $(wc -l </tmp/runs) -ge 3"]);
    let second = web("2").spec("/hooks", json!([{"beforeStop": [{"exec": {"command": command}}]}]));
    let place = fleet.place("exec", &[EDGE]).await?;
    place.roll_out(&web("1")).await?;
    let before = place.objects(EDGE).get("StatefulSet", "web").await;
    place.apply(&second).await?;

    let failure = place.failure(&second).await?;
    assert_eq!([&failure["reason"], &failure["field"]], ["Forbidden", "spec.hooks[0]"]);
    assert!(failure["message"].to_string().contains("allow.exec"), "{failure}");
    assert_eq!(place.objects(EDGE).get("StatefulSet", "web").await["spec"], before["spec"]);

    fleet.helm(EDGE, "ballast-agent", "--set allow.exec=true").await?;
    place.until(&second, "Ready").await?;
    assert_eq!(place.stops().await?, ["edge/web-1", "edge/web-0"]);
    Ok(())
}
