use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, PostParams},
};
use serde_json::{Value, json};

use super::{NAMESPACE, hub_with_crds};
use crate::resources::{GROUP, VERSION};

fn workload(extra: Value) -> (&'static str, Value) {
    let mut spec = json!({"clusters": {}, "manifests": [{"kind": "StatefulSet"}]});
    spec.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    ("FleetWorkload", spec)
}

fn window(cron: &str, zone: &str) -> (&'static str, Value) {
    ("FleetBudget", json!({"windows": [{"cron": cron, "duration": "1h30m", "timeZone": zone}]}))
}

#[tokio::test]
async fn the_api_server_refuses_mistakes_and_names_the_field() {
    let lab = hub_with_crds().await;
    let client = lab.cluster("hub").client();
    let create = async |(kind, spec): (&str, Value)| {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, VERSION, kind));
        let api = match kind {
            "FleetBudget" | "FleetCluster" => Api::all_with(client.clone(), &resource),
            _ => Api::namespaced_with(client.clone(), NAMESPACE, &resource),
        };
        let object = DynamicObject::new("it", &resource).data(json!({"spec": spec}));
        api.create(&PostParams { dry_run: true, ..PostParams::default() }, &object).await
    };

    let stage = json!({"name": "a", "clusters": {}, "soak": "10m", "maxConcurrentClusters": "10%"});
    let check = json!({"exec": {"command": ["true"]}, "timeout": "5m"});
    let sound = [
        workload(
            json!({"rollout": {"stages": [stage], "settle": "0s", "maxFailedClusters": 0, "shards": {"label": "a"}}}),
        ),
        workload(json!({"hooks": [{"beforeStop": [check], "last": {"matchLabels": {"a/b": "c"}}}]})),
        window("0 2 * * 1-4", "Europe/Berlin"),
        window("*/15 0,12 1-7 JAN-jun Mon", "UTC"),
        ("FleetCluster", json!({"paused": true})),
        ("FleetAction", json!({"workload": "a", "action": "Approve", "revision": 4})),
    ];
    for case in sound {
        create(case).await.unwrap();
    }

    let mistakes = [
        (workload(json!({"clusters": {"matchLabel": {"a": "b"}}})), "spec.clusters: Invalid"),
        (workload(json!({"clusters": {"matchLabels": {"a b": "c"}}})), "spec.clusters.matchLabels: Invalid"),
        (("FleetBudget", json!({"workloads": {"matchLabels": {"a/b/c": "d"}}})), "spec.workloads.matchLabels: Invalid"),
        (workload(json!({"rolout": {}})), "unknown field"),
        (workload(json!({"clusters": {"matchLabels": {"a": "/b"}}})), "spec.clusters.matchLabels.a"),
        (workload(json!({"clusters": {"matchExpressions": [{"key": "a", "operator": "In"}]}})), "matchExpressions[0]"),
        (workload(json!({"rollout": {"maxConcurrentClusters": "120%"}})), "spec.rollout.maxConcurrentClusters"),
        (workload(json!({"rollout": {"maxConcurrentClusters": 0}})), "spec.rollout.maxConcurrentClusters"),
        (workload(json!({"rollout": {"settle": "ten"}})), "spec.rollout.settle"),
        (workload(json!({"rollout": {"stages": [stage, stage]}})), "same name"),
        (window("0 25 * * *", "UTC"), "spec.windows[0].cron"),
        (window("0 2 * * *", "Europe/Bonn"), "spec.windows[0].timeZone"),
        (("FleetAction", json!({"workload": "a", "action": "Approve"})), "need a revision"),
    ];
    for (case, words) in mistakes {
        let refusal = create(case).await.expect_err(words).to_string();
        assert!(refusal.contains(words), "{words}: {refusal}");
    }
}
