//! Ready means that what was asked for runs, and nothing that someone has added to it.

use ballast_lab::{Webhook, simulator};

use crate::harness::*;

fn added_variable(container: &str) -> Value {
    json!({"spec": {"template": {"spec": {"containers": [{"name": container, "env": [{"name": "ADDED", "value": "1"}]}]}}}})
}

async fn undone(case: &Case, kind: &str, name: &str, field: &str) {
    let is_gone = async || case.member("a").get(kind, name).await.at(field).is_null().then_some(());
    case.until(&format!("{field} to be undone"), is_gone).await;
    case.ready("db").await;
}

#[tokio::test]
async fn what_someone_adds_to_a_set_is_undone_with_no_restart() {
    let case = Case::one("set-env").await;
    let member = case.member("a");
    let injected = json!([{"op": "add", "path": "/spec/template/spec/enableServiceLinks", "value": false}]);
    let webhook = Webhook::mutate(case.cluster("a"), &case.namespace, "statefulsets", move |_| injected.clone());
    let webhook = webhook.await.unwrap();
    case.roll_out(&Workload::db().replicas(2)).await;
    let witness = case.witness().await;
    member.patch_as("kubectl-set", "StatefulSet", "db", added_variable("db")).await;
    undone(&case, "StatefulSet", "db", &format!("{CONTAINER}/env")).await;
    let pod = json!({"containers": [{"name": "debug", "image": "debug:1"}], "nodeSelector": {"disk": "ssd"}});
    member
        .patch_as("k9s", "StatefulSet", "db", json!({"spec": {"minReadySeconds": 9, "template": {"spec": pod}}}))
        .await;
    undone(&case, "StatefulSet", "db", "/spec/template/spec/nodeSelector").await;
    let set = member.get("StatefulSet", "db").await;
    assert!(set.items("/spec/template/spec/containers").len() == 1 && set["spec"]["minReadySeconds"].is_null());
    assert_eq!(set["spec"]["template"]["spec"]["enableServiceLinks"], false);
    witness.after_calm().await.assert_undisturbed();

    let restart =
        json!({"spec": {"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}}}}});
    member.patch_as("kubectl-rollout", "StatefulSet", "db", restart).await;
    case.until("two restarts", async || (witness.timeline().await.stops().len() == 2).then_some(())).await;
    webhook.remove().await.unwrap();
}

#[tokio::test]
async fn what_is_added_by_hand_to_other_objects_is_undone_and_what_controllers_add_stands() {
    let case = Case::one("added-by-hand").await;
    let member = case.member("a");
    let mut account = object("ServiceAccount", "db", json!({"imagePullSecrets": [{"name": "registry"}]}));
    let db = Workload::db().replicas(1).with(deployment("proxy", "1")).with(config_map("settings", "1"));
    case.roll_out(&db.with(account.clone())).await;
    account["imagePullSecrets"] = json!([{"name": "registry"}, {"name": "db-dockercfg-x7k2p"}]);
    member.patch_as("openshift-controller-manager", "ServiceAccount", "db", account.clone()).await;
    member.patch_as("injector", "ConfigMap", "settings", json!({"data": {"ca.crt": "theirs"}})).await;
    member.patch_as("kubectl-edit", "ConfigMap", "settings", json!({"data": {"added": "1"}})).await;
    member.patch_as("kubectl-set", "Service", "db", json!({"spec": {"selector": {"added": "1"}}})).await;
    member.patch_as("kubectl-set", "Deployment", "proxy", added_variable("proxy")).await;
    undone(&case, "Deployment", "proxy", &format!("{CONTAINER}/env")).await;
    undone(&case, "ConfigMap", "settings", "/data/added").await;
    undone(&case, "Service", "db", "/spec/selector/added").await;
    assert_eq!(member.get("ConfigMap", "settings").await["data"]["ca.crt"], "theirs");
    assert_eq!(member.get("ServiceAccount", "db").await["imagePullSecrets"], account["imagePullSecrets"]);
}

#[tokio::test]
async fn an_edit_by_hand_that_an_apply_could_not_merge_with_is_undone_too() {
    let case = Case::one("edited-by-hand").await;
    let (member, probe) = (case.member("a"), format!("{CONTAINER}/readinessProbe"));
    let db = Workload::db().replicas(1).sets(&probe, json!({"tcpSocket": {"port": 5432}}));
    case.roll_out(&db.edit("Service", "db", "/spec/ports/0/name", "sql")).await;
    let witness = case.witness().await;
    let ports = json!([{"name": "sql", "port": 5433}, {"$patch": "replace"}]);
    member.patch_as("kubectl-edit", "Service", "db", json!({"spec": {"ports": ports}})).await;
    let container = json!({"name": "db", "readinessProbe": {"tcpSocket": null, "exec": {"command": ["true"]}}});
    let edit = json!({"spec": {"template": {"spec": {"containers": [container]}}}});
    member.patch_as("kubectl-edit", "StatefulSet", "db", edit).await;
    undone(&case, "StatefulSet", "db", &format!("{probe}/exec")).await;
    assert_eq!(member.get("Service", "db").await["spec"]["ports"][0]["port"], 5432);
    witness.timeline().await.assert_undisturbed();
}

#[tokio::test]
async fn a_deployment_that_is_down_is_not_ready_and_uses_up_no_budget() {
    let case = Case::in_members("proxy-down", &["a", "b"]).await;
    let limits = json!({"namespaces": [case.namespace], "maxUnavailable": 1});
    case.hub.apply(&object("FleetBudget", "proxy-down", json!({"spec": limits}))).await;
    case.roll_out(&Workload::db().replicas(1).with(deployment("proxy", "1"))).await;
    calm().await;
    let member = case.member("a");
    let pod = member.list("Pod").await.remove(1);
    member.annotate("Pod", pod.name(), simulator::READY, "false").await;
    assert_eq!(case.reports("PeerUnready").await.object, "Deployment/proxy");

    case.roll_out(&Workload::of("other", [stateful_set("other")]).replicas(1)).await;
    member.annotate("Pod", pod.name(), simulator::READY, "true").await;
    case.ready("db").await;
}

#[tokio::test]
async fn a_status_that_was_meant_for_an_earlier_set_is_not_believed() {
    let case = Case::one("old-status").await;
    let member = case.member("a");
    case.roll_out(&Workload::db().replicas(1)).await;
    // Kubernetes never lowers it, so each later write would pass for seen at once.
    member.set_status("StatefulSet", "db", json!({"observedGeneration": 3})).await;
    let is_true = async || {
        let set = member.get("StatefulSet", "db").await;
        (set["status"]["observedGeneration"] == set["metadata"]["generation"]).then_some(())
    };
    case.until("the status to be written anew", is_true).await;
    case.roll_out(&Workload::db().replicas(1).image("2")).await;
    assert_eq!(case.tags("a").await, ["2"]);
}

#[tokio::test]
async fn a_recreated_set_is_not_ready_on_the_word_of_the_old_sets_status() {
    let runs = [1, 3].map(async |generation| {
        let case = Case::one(&format!("old-status-{generation}")).await;
        let (member, db) = (case.member("a"), Workload::db().replicas(1));
        case.roll_out(&db).await;
        let old = member.get("StatefulSet", "db").await["status"]["updateRevision"].clone();
        let stale = json!([
            {"op": "add", "path": "/status/observedGeneration", "value": generation},
            {"op": "add", "path": "/status/updateRevision", "value": old},
        ]);
        let webhook =
            Webhook::mutate(case.cluster("a"), &case.namespace, "statefulsets/status", move |_| stale.clone());
        let webhook = webhook.await.unwrap();
        case.apply(&db.image("2").sets(CLAIM_LABEL, "daily")).await;
        let is_new = async || member.find("StatefulSet", "db").await.filter(|set| set.text(IMAGE) == Some("db:2"));
        case.until("the new set", is_new).await;
        calm().await;
        assert_eq!(case.status("db").await.unwrap().clusters.ready, 0);

        webhook.remove().await.unwrap();
        member.annotate("StatefulSet", "db", "looked-at", "again").await;
        case.ready("db").await;
        assert_eq!(case.tags("a").await, ["2"]);
    });
    futures::future::join_all(runs).await;
}

#[tokio::test]
async fn a_difference_from_before_an_upgrade_is_reported_and_left_to_the_next_revision() {
    let case = Private::one("inexact").await;
    let (member, db) = (case.member("a"), Workload::db().replicas(1));
    case.roll_out(&db).await;
    case.a().agent.process().kill().unwrap();
    // What the first release left: a pod that runs an addition, and a journal that does not say otherwise.
    member.patch_as("kubectl-set", "StatefulSet", "db", added_variable("db")).await;
    member.delete("Pod", "db-0").await;
    let runs_it = async || member.find("Pod", "db-0").await.filter(|it| !it["spec"]["containers"][0]["env"].is_null());
    case.until("the pod to run the addition", runs_it).await;
    case.tags_become("a", &["1"]).await;
    case.edit_journal("a", |journal| journal.put("/lastGood/exact", Value::Null)).await;

    let witness = case.witness().await;
    case.a().agent.restart().unwrap();
    let notes_it = async || case.ballast(&["status", "db"]).await.contains("the next revision removes").then_some(());
    case.until("a note", notes_it).await;
    case.ready("db").await;
    witness.assert_untouched().await;
    case.roll_out(&db.with(config_map("next", "1"))).await;
    assert!(runs_it().await.is_none());
}

#[tokio::test]
async fn a_secret_whose_type_cannot_be_changed_is_not_called_ready() {
    let case = Case::one("secret-type").await;
    let mut pull = secret("pull", json!({".dockerconfigjson": "{}"}));
    case.hub.apply(&pull).await;
    let db = Workload::db().replicas(1).spec("/secrets", json!([{"name": "pull"}]));
    case.roll_out(&db).await;
    case.hub.delete("Secret", "pull").await;
    pull["type"] = "kubernetes.io/dockerconfigjson".into();
    case.hub.apply(&pull).await;
    case.apply(&db.image("2")).await;
    assert_eq!(case.reports("UnsafeChange").await.field, "type");
    case.member("a").delete("Secret", "pull").await;
    case.ready("db").await;
}
