//! The Kubernetes calls that a hand-over between clusters needs, from a plain client with no Ballast in between.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::Result;
use ballast_cli::sandbox::Sandbox;
use ballast_lab::eventually;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use kube::{
    Api,
    api::{EvictParams, WatchEvent, WatchParams},
};
use serde_json::json;

use crate::support::{
    Object, Objects,
    objects::object,
    workload::{IMAGE, stateful_set},
};

/// Ledger, journal, apply, observe, evict.
pub async fn hand_overs(fleet: &Sandbox, rounds: usize) -> Result<Vec<Duration>> {
    let cluster = fleet.members().next().expect("the fleet has members");
    fleet.hub().create_namespace("bare").await?;
    cluster.create_namespace("bare").await?;
    let (hub, member) = (Objects::new(fleet.hub(), "bare"), Objects::new(cluster, "bare"));
    let (sets, pods) =
        (Api::<StatefulSet>::namespaced(cluster.client(), "bare"), Api::<Pod>::namespaced(cluster.client(), "bare"));
    let mut set = stateful_set("db");
    set.put("/spec/replicas", 1);
    set.put("/spec/updateStrategy/type", "OnDelete");
    member.apply(&set).await;
    hub.apply(&object("ConfigMap", "ledger", json!({}))).await;
    member.apply(&object("Secret", "journal", json!({}))).await;

    let mut samples = Vec::new();
    for round in 0..rounds {
        let serves = |pod: serde_json::Value| pod.condition("Ready").is_some() && !pod.is_terminating();
        eventually("the bare pod", || async { Ok(member.find("Pod", "db-0").await.is_some_and(serves).then_some(())) })
            .await?;
        let version = member.get("StatefulSet", "db").await["metadata"]["resourceVersion"].take();
        let mut events = pin!(sets.watch(&WatchParams::default(), version.as_str().unwrap_or("0")).await?.boxed());
        set.put(IMAGE, format!("db:{round}-bare"));

        let began = Instant::now();
        hub.set("ConfigMap", "ledger", "/data/permit", round.to_string()).await;
        member.set("Secret", "journal", "/stringData/intent", round.to_string()).await;
        let generation = member.apply(&set).await["metadata"]["generation"].as_i64();
        while let Some(event) = events.try_next().await? {
            if matches!(event, WatchEvent::Modified(set) if set.status.as_ref().and_then(|it| it.observed_generation) >= generation)
            {
                break;
            }
        }
        pods.evict("db-0", &EvictParams::default()).await?;
        samples.push(began.elapsed());
    }
    Ok(samples)
}
