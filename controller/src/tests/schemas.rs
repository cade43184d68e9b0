use ballast_resources::{GROUP, VERSION};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use super::{NAMESPACE, harness::Site, hub_with_crds};

fn workload(extra: Value) -> (&'static str, Value) {
    let mut spec = json!({"clusters": {}, "manifests": [{"kind": "StatefulSet"}]});
    spec.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    ("FleetWorkload", spec)
}

fn window(cron: &str, zone: &str) -> (&'static str, Value) {
    ("FleetBudget", json!({"windows": [{"cron": cron, "duration": "1h30m", "timeZone": zone}]}))
}

fn resource(client: &Client, kind: &str, spec: Value) -> (Api<DynamicObject>, DynamicObject) {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, VERSION, kind));
    let api = match kind {
        "FleetBudget" | "FleetCluster" => Api::all_with(client.clone(), &resource),
        _ => Api::namespaced_with(client.clone(), NAMESPACE, &resource),
    };
    (api, DynamicObject::new("it", &resource).data(json!({"spec": spec})))
}

#[tokio::test]
async fn the_api_server_refuses_mistakes_and_names_the_field() {
    let lab = hub_with_crds().await;
    let client = lab.cluster("hub").client();
    let create = async |(kind, spec): (&str, Value)| {
        let (api, object) = resource(&client, kind, spec);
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
        workload(json!({"clusters": {"matchLabels": {}}})),
        workload(json!({"clusters": {"matchLabels": {"site": ""}}})),
        ("FleetCluster", json!({"paused": true})),
        ("FleetAction", json!({"workload": "a", "action": "Approve", "revision": 4})),
    ];
    for case in sound {
        create(case).await.unwrap();
    }

    let blank = json!({"matchLabels": {"site": null}});
    let mistakes = [
        (workload(json!({"clusters": {"matchLabel": {"a": "b"}}})), "spec.clusters: Invalid"),
        (workload(json!({"clusters": {"matchLabels": {"a b": "c"}}})), "spec.clusters.matchLabels: Invalid"),
        (("FleetBudget", json!({"workloads": {"matchLabels": {"a/b/c": "d"}}})), "spec.workloads.matchLabels: Invalid"),
        (workload(json!({"rolout": {}})), "unknown field"),
        (workload(json!({"clusters": blank})), "spec.clusters.matchLabels: Invalid"),
        (workload(json!({"clusters": {"matchLabels": null}})), "spec.clusters: Invalid"),
        (workload(json!({"clusters": {"matchExpressions": null}})), "spec.clusters: Invalid"),
        (workload(json!({"overrides": [{"clusters": blank}]})), "overrides[0].clusters.matchLabels"),
        (
            workload(json!({"rollout": {"stages": [{"name": "a", "clusters": blank}]}})),
            "stages[0].clusters.matchLabels",
        ),
        (workload(json!({"hooks": [{"pods": blank}]})), "hooks[0].pods.matchLabels"),
        (workload(json!({"hooks": [{"last": blank}]})), "hooks[0].last.matchLabels"),
        (("FleetBudget", json!({"workloads": blank})), "spec.workloads.matchLabels"),
        (("FleetBudget", json!({"clusters": blank})), "spec.clusters.matchLabels"),
        (("FleetAction", json!({"workload": "a", "action": "Restart", "clusters": null})), "spec: Invalid"),
        (("FleetAction", json!({"workload": "a", "action": "Restart", "clusters": [null]})), "spec.clusters[0]"),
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

#[tokio::test]
async fn a_server_side_apply_can_empty_any_map() {
    let lab = hub_with_crds().await;
    let labels = json!({"matchLabels": {"a": "b"}});
    let edits = [
        [workload(json!({"clusters": labels})), workload(json!({"clusters": {}}))],
        [workload(json!({"clusters": labels})), workload(json!({"clusters": {"matchLabels": {}}}))],
        [workload(json!({"rollout": {"settle": "1s"}})), workload(json!({"rollout": {}}))],
        [json!({"workloads": labels, "clusters": labels}), json!({"workloads": {}, "clusters": {}})]
            .map(|spec| ("FleetBudget", spec)),
        [json!({"maxConcurrent": 1}), json!({})].map(|spec| ("FleetBudget", spec)),
        [json!({"paused": true}), json!({})].map(|spec| ("FleetCluster", spec)),
    ];
    for (kind, spec) in edits.into_iter().flatten() {
        let (api, object) = resource(&lab.cluster("hub").client(), kind, spec.clone());
        let stored = api.patch("it", &PatchParams::apply("test"), &Patch::Apply(object)).await.unwrap();
        for (field, value) in spec.as_object().unwrap() {
            assert_eq!(stored.data["spec"][field], *value);
        }
    }
}

#[tokio::test]
async fn no_status_or_metadata_that_the_server_takes_hides_another_object() {
    const END_OF_TIME: &str = "9999-12-31T23:59:59Z";
    let (site, replica) = Site::start().await;
    let member = site.member(&replica, "a").await;
    replica.stop().await;

    let conditions = json!([{"type": "Ready", "lastTransitionTime": END_OF_TIME}]);
    let decided = json!({"result": "Applied", "message": "", "by": "", "at": END_OF_TIME});
    for ((kind, spec), status) in [
        (
            workload(json!({})),
            json!({"conditions": conditions, "stages": [{"name": "a", "state": "Open", "clusters": {}, "soakUntil": END_OF_TIME}]}),
        ),
        (("FleetBudget", json!({})), json!({"conditions": conditions})),
        (("FleetAction", json!({"workload": "db", "action": "Pause"})), decided),
    ] {
        let (api, object) = resource(&site.client, kind, spec);
        api.create(&PostParams::default(), &object).await.unwrap();
        let patch = Patch::Merge(json!({"status": status}));
        api.patch_status("it", &PatchParams::default(), &patch).await.unwrap();
    }
    let joined = Patch::Merge(json!({"status": {"joinedAt": END_OF_TIME}}));
    let (clusters, _) = resource(&site.client, "FleetCluster", json!({}));
    clusters.patch_status("a", &PatchParams::default(), &joined).await.unwrap();
    let fields = json!({"f:metadata": {"f:labels": {}}});
    let manager = json!({
        "manager": "clock", "operation": "Update", "apiVersion": "v1", "time": END_OF_TIME,
        "fieldsType": "FieldsV1", "fieldsV1": fields,
    });
    let secrets = kube::core::Request::new(format!("/api/v1/namespaces/{NAMESPACE}/secrets"));
    let secret = json!({"metadata": {"name": "login", "labels": {"ballast.dev/distribute": "true"}}});
    let patch = Patch::Merge(json!({"metadata": {"managedFields": [manager]}}));
    let create = secrets.create(&PostParams::default(), secret.to_string().into()).unwrap();
    site.client.request_text(create).await.unwrap();
    let stored = site.client.request_text(secrets.patch("login", &PatchParams::default(), &patch).unwrap()).await;
    assert!(stored.unwrap().contains(END_OF_TIME));

    // The cluster keeps its agent, the Secret is handed out, and the action is not done again.
    let replica = site.replica().await;
    site.apply("db", "1", &json!({"secrets": [{"name": "login"}]})).await;
    let assignment = member.connect(&replica, &[]).await.until(|it| &*it.workload.name == "db").await.unwrap();
    assert!(!assignment.paused);
    assert_eq!(site.workloads().list(&Default::default()).await.unwrap().items.len(), 2);
}
