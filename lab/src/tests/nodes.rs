use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::{DeleteParams, EvictParams};

use super::*;
use crate::simulator::{HANG_TERMINATING, READY, READY_AFTER_MS};

fn container(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

fn waits_in(reason: &str) -> impl Fn(&Value) -> bool {
    move |pod| container(pod)["state"]["waiting"]["reason"] == reason
}

#[tokio::test]
async fn a_pod_does_what_its_image_says() -> Result<()> {
    let place = Place::new("a", "images").await?;
    let observer = crate::Observer::start([place.cluster], "images").await?;
    for word in ["good", "slow", "crash", "flaky", "unpullable", "unschedulable", "never-ready"] {
        place.create::<Pod>(pod(word, &format!("db:{word}"))).await?;
    }

    let crashed = place.until::<Pod>("crash", |pod| container(pod)["restartCount"].as_u64() >= Some(2)).await?;
    assert!(waits_in("CrashLoopBackOff")(&crashed));
    assert_eq!(container(&crashed)["lastState"]["terminated"]["exitCode"], 1);
    place.until::<Pod>("flaky", waits_in("CrashLoopBackOff")).await?;
    place.until::<Pod>("unpullable", waits_in("ImagePullBackOff")).await?;
    place.until::<Pod>("never-ready", |pod| pod["status"]["phase"] == "Running").await?;
    let unplaced =
        place.until::<Pod>("unschedulable", |pod| condition(pod, "PodScheduled")["reason"] == "Unschedulable");
    assert_eq!(unplaced.await?["spec"]["nodeName"], Value::Null);
    assert_eq!(place.until::<Pod>("slow", is_ready).await?["status"]["podIP"], "127.0.0.1");

    let timeline = observer.timeline().await?;
    let mut ever_ready: Vec<_> = timeline.of(crate::Change::PodReady).iter().map(|event| &event.name).collect();
    ever_ready.sort();
    assert_eq!(ever_ready, ["flaky", "good", "slow"]);
    Ok(())
}

#[tokio::test]
async fn a_crashing_init_container_keeps_the_others_from_starting() -> Result<()> {
    let place = Place::new("a", "init").await?;
    let mut db = pod("db", "db:1");
    db["spec"]["initContainers"] =
        json!([{"name": "first", "image": "tool:1"}, {"name": "second", "image": "tool:crash"}]);
    place.create::<Pod>(db).await?;

    let db = place.until::<Pod>("db", waits_in("PodInitializing")).await?;
    assert_eq!(db["status"]["initContainerStatuses"][0]["state"]["terminated"]["exitCode"], 0);
    assert_eq!(db["status"]["initContainerStatuses"][1]["state"]["waiting"]["reason"], "CrashLoopBackOff");
    Ok(())
}

#[tokio::test]
async fn annotations_steer_a_running_pod() -> Result<()> {
    let place = Place::new("a", "annotations").await?;
    place.create::<Pod>(pod("db", "db:1")).await?;
    for (key, value) in [(READY, "false"), (READY_AFTER_MS, "3600000")] {
        place.until::<Pod>("db", is_ready).await?;
        place.annotate("db", key, Some(value)).await?;
        place.until::<Pod>("db", |pod| !is_ready(pod)).await?;
        place.annotate("db", key, None).await?;
    }
    place.until::<Pod>("db", is_ready).await?;

    place.annotate("db", HANG_TERMINATING, Some("true")).await?;
    place.api::<Pod>().delete("db", &DeleteParams::default()).await?;
    // By the time that a later pod has come and gone, this one would have gone too.
    place.create::<Pod>(pod("later", "db:1")).await?;
    place.until::<Pod>("later", is_ready).await?;
    place.api::<Pod>().delete("later", &DeleteParams::default()).await?;
    place.until::<Pod>("later", Value::is_null).await?;
    assert!(!is_ready(&serde_json::to_value(place.annotate("db", HANG_TERMINATING, None).await?)?));
    place.until::<Pod>("db", Value::is_null).await.map(drop)
}

#[tokio::test]
async fn a_pod_waits_for_its_secret_and_its_key_but_not_for_optional_ones() -> Result<()> {
    let place = Place::new("a", "needs").await?;
    let mut db = pod("db", "db:1");
    db["spec"]["containers"][0]["env"] =
        json!([{"name": "P", "valueFrom": {"secretKeyRef": {"name": "login", "key": "password"}}}]);
    db["spec"]["volumes"] = json!([{"name": "extra", "configMap": {"name": "absent", "optional": true}}]);
    place.create::<Pod>(db).await?;

    place.until::<Pod>("db", waits_in("CreateContainerConfigError")).await?;
    place.create::<Secret>(json!({"metadata": {"name": "login"}})).await?;
    let lacks_key = "couldn't find key password in Secret needs/login";
    place.until::<Pod>("db", |pod| container(pod)["state"]["waiting"]["message"] == lacks_key).await?;
    place.patch::<Secret>("login", json!({"stringData": {"password": "x"}})).await?;
    place.until::<Pod>("db", is_ready).await.map(drop)
}

#[tokio::test]
async fn jobs_finish_and_deployments_become_available() -> Result<()> {
    let place = Place::new("a", "jobs").await?;
    for (name, policy, outcome) in [("good", "OnFailure", "Complete"), ("crash", "Never", "Failed")] {
        let mut spec = template(name)["spec"].take();
        spec["restartPolicy"] = policy.into();
        place
            .create::<Job>(json!({"metadata": {"name": name}, "spec": {"backoffLimit": 0, "template": {"spec": spec}}}))
            .await?;
        place.until::<Job>(name, |job| condition(job, outcome)["status"] == "True").await?;
    }
    let spec = json!({"replicas": 2, "selector": {"matchLabels": {"app": "db"}}, "template": template("web:1")});
    place.create::<Deployment>(json!({"metadata": {"name": "web"}, "spec": spec})).await?;
    place.until::<Deployment>("web", |web| web["status"]["availableReplicas"] == 2).await.map(drop)
}

#[tokio::test]
async fn a_disruption_budget_refuses_the_second_eviction() -> Result<()> {
    let place = Place::new("a", "budget").await?;
    place.install(3, "standard").await?;
    let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "db"}}});
    place.create::<PodDisruptionBudget>(json!({"metadata": {"name": "db"}, "spec": spec})).await?;
    place.until::<PodDisruptionBudget>("db", |budget| budget["status"]["disruptionsAllowed"] == 1).await?;

    place.annotate("db-2", HANG_TERMINATING, Some("true")).await?;
    place.api::<Pod>().evict("db-2", &EvictParams::default()).await?;
    assert_eq!(code(place.api::<Pod>().evict("db-1", &EvictParams::default()).await), 429);
    Ok(())
}
