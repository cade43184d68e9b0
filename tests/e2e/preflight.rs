//! Changes that are refused, or that wait, before anything is touched.

use ballast_lab::Webhook;

use crate::harness::*;

const LABELS: &str = "/spec/template/metadata/labels";

#[tokio::test]
async fn an_invalid_label_touches_nothing_anywhere_and_its_fix_resumes() {
    let case = Case::three("bad-label").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;
    let invalid = Workload::db().with(config_map("extra", "1")).sets(&format!("{LABELS}/path"), "/metrics");
    for workload in [invalid.clone(), invalid.sets("/spec/serviceName", "other")] {
        case.apply(&workload).await;
        let refusal = case.reports("InvalidSpec").await;
        assert_eq!(refusal.object, "StatefulSet/db");
        assert_contains(&refusal.field, "spec.template");
        assert_contains(&refusal.message, "/metrics");
        witness.assert_untouched().await;
    }
    case.roll_out(&Workload::db().sets(&format!("{LABELS}/path"), "metrics")).await;
    witness.timeline().await.assert_safe();
}

#[tokio::test]
async fn an_invalid_first_install_does_not_even_make_the_namespace() {
    let case = Case::one("bad-install").await;
    case.apply(&Workload::db().sets(&format!("{CONTAINER}/imagePolicy"), "Always")).await;
    assert_contains(&case.reports("InvalidSpec").await.field, "imagePolicy");
    assert_eq!(case.member("a").find("Namespace", "bad-install").await, None);
}

#[tokio::test]
async fn a_change_that_one_cluster_refuses_touches_none_until_the_cause_goes() {
    let case = Case::three("one-refuses").await;
    let db = Workload::db().replicas(1);
    case.roll_out(&db).await;
    let webhook =
        Webhook::deny(case.cluster("c"), "one-refuses", "statefulsets", "frozen for the audit").await.unwrap();
    let witness = case.witness().await;
    case.apply(&db.image("2")).await;
    let refusal = case.reports("AdmissionDenied").await;
    assert_eq!(refusal.cluster, "c");
    assert_contains(&refusal.message, "frozen for the audit");
    witness.assert_untouched().await;

    webhook.remove().await.unwrap();
    case.ready("db").await;
}

#[tokio::test]
async fn a_valid_set_whose_pods_would_be_refused_stops_no_pod() {
    let case = Case::one("bad-pods").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;
    let pod = |field: &str, value: Value| Workload::db().sets(&format!("/spec/template/spec/{field}"), value);
    for (workload, reason, cause) in [
        (pod("serviceAccountName", json!("nobody")), "AdmissionDenied", "nobody"),
        (pod("priorityClassName", json!("urgent")), "AdmissionDenied", "urgent"),
        (pod("hostPID", json!(true)), "AdmissionDenied", "PodSecurity"),
        (Workload::db().image("2 "), "InvalidSpec", "whitespace"),
        (pod("containers/0/ports", json!([{"containerPort": 99999}])), "InvalidSpec", "99999"),
        (pod("containers/0/imagePolicy", json!("Always")), "InvalidSpec", "imagePolicy"),
        (Workload::db().sets("/spec/ordinals/start", 5), "UnsafeChange", "every pod"),
        (
            Workload::db().sets("/spec/volumeClaimTemplates/0/spec/accessModes", json!(["Sometimes"])),
            "InvalidSpec",
            "Sometimes",
        ),
    ] {
        case.apply(&workload).await;
        assert_contains(&case.reports(reason).await.message, cause);
    }
    witness.assert_untouched().await;
}

#[tokio::test]
async fn an_account_that_comes_with_the_change_is_no_refusal() {
    let case = Case::one("new-account").await;
    let account = |name: &str| {
        Workload::db()
            .replicas(1)
            .with(object("ServiceAccount", name, json!({})))
            .sets("/spec/template/spec/serviceAccountName", name)
    };
    case.roll_out(&account("first")).await;
    case.roll_out(&account("second")).await;
    let member = case.member("a");
    assert_eq!(member.get("Pod", "db-0").await.text("/spec/serviceAccountName"), Some("second"));
    assert_eq!(member.find("ServiceAccount", "first").await, None);
    case.roll_out(&Workload::db().replicas(1)).await;
    assert_eq!(member.get("Pod", "db-0").await.text("/spec/serviceAccountName"), Some("default"));
}

#[tokio::test]
async fn a_missing_secret_is_a_quiet_wait_that_ends_by_itself() {
    let case = Case::one("missing-secret").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;
    case.apply(&Workload::db().using_secret("issued")).await;
    assert_eq!(case.reports("DependencyMissing").await.object, "Secret/issued");
    case.member("a").apply(&secret("issued", json!({"user": "db"}))).await;
    case.status_when("db", "the key", |status| (status.attention.first()?.field == "data.password").then_some(()))
        .await;
    witness.assert_untouched().await;
    assert_eq!(case.status("db").await.unwrap().clusters.failed, 0);

    case.member("a").apply(&secret("issued", json!({"password": "x"}))).await;
    case.ready("db").await;
    assert!(!case.log().contains("WARN") && !case.log().contains("ERROR"), "{}", case.log());
}

#[tokio::test]
async fn a_secret_that_the_hub_cannot_load_gives_no_plan_at_all() {
    let case = Case::one("hub-secret").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;
    case.apply(&Workload::db().image("2").spec("/secrets", json!([{"name": "login"}]))).await;
    let waits = |status: &ballast_core::spec::WorkloadStatus| {
        status
            .condition("Reconciling")
            .is_some_and(|it| it.reason == "DependencyMissing" && it.message.contains("login"))
            .then_some(())
    };
    case.status_when("db", "the missing Secret", waits).await;
    // One that is not labelled for it is not handed out either.
    case.hub.apply(&object("Secret", "login", json!({"stringData": {"password": "x"}}))).await;
    witness.assert_untouched().await;
    assert_eq!(case.status("db").await.unwrap().revision, 1);

    case.hub.apply(&secret("login", json!({"password": "x"}))).await;
    case.ready("db").await;
    assert_eq!(case.tags("a").await, ["2"; 3]);
}

#[tokio::test]
async fn a_restart_that_the_budgets_could_never_allow_is_refused_with_the_way_out() {
    let case = Case::one("never-allowed").await;
    let lone = Workload::db().replicas(1).with(disruption_budget("db", "minAvailable", "51%"));
    case.roll_out(&lone).await;
    let witness = case.witness().await;
    let twice = lone.clone().with(disruption_budget("db", "maxUnavailable", 1)).with(disruption_budget(
        "too",
        "maxUnavailable",
        1,
    ));
    for workload in [lone.clone().image("2"), twice.image("2"), lone.clone().replicas(0)] {
        case.apply(&workload).await;
        assert_contains(&case.reports("UnsafeChange").await.message, "ignoreDisruptionBudgets");
    }
    witness.assert_untouched().await;
    case.roll_out(&lone.image("2").spec("/rollout/ignoreDisruptionBudgets", true)).await;
    assert_eq!(case.tags("a").await, ["2"]);
}

#[tokio::test]
async fn a_budget_that_names_no_amount_allows_no_restart() {
    let case = Case::one("no-amount").await;
    let db = Workload::db().with(disruption_budget("db", "unhealthyPodEvictionPolicy", "AlwaysAllow"));
    case.roll_out(&db).await;
    let counted = async || {
        let status = case.member("a").get("PodDisruptionBudget", "db").await["status"].take();
        (status["currentHealthy"] == 3).then_some(status)
    };
    assert_eq!(case.until("the budget to count", counted).await["disruptionsAllowed"], 0);
    case.apply(&db.image("2")).await;
    assert_eq!(case.reports("UnsafeChange").await.object, "PodDisruptionBudget/db");
}

#[tokio::test]
async fn a_full_quota_allows_replacing_pods_but_not_more_of_them() {
    let case = Case::one("full-quota").await;
    let db = Workload::db().sets(&format!("{CONTAINER}/resources/requests/cpu"), "1");
    case.roll_out(&db).await;
    let member = case.member("a");
    member.apply(&quota(json!({"pods": "3", "requests.cpu": "3", "count/statefulsets.apps": "1"}))).await;
    case.until("the quota to count", async || {
        (member.get("ResourceQuota", "limits").await["status"]["used"]["pods"] == "3").then_some(())
    })
    .await;

    let witness = case.witness().await;
    for workload in [db.clone().replicas(4), db.clone().sets(&format!("{CONTAINER}/resources/requests/cpu"), "1100m")] {
        case.apply(&workload).await;
        assert_eq!(case.reports("QuotaExceeded").await.object, "ResourceQuota/limits");
    }
    witness.assert_untouched().await;
    case.roll_out(&db.image("2").sets(CLAIM_LABEL, "daily")).await;
    witness.timeline().await.assert_safe();
}

#[tokio::test]
async fn prerequisites_are_waits() {
    let case = Case::one("requires").await;
    let required = json!([{"workload": "keeper"}, {"apiVersion": "v1", "kind": "ConfigMap", "name": "go"}]);
    case.apply(&Workload::db().spec("/requires", required)).await;
    assert_eq!(case.reports("DependencyMissing").await.object, "FleetWorkload/keeper");
    case.roll_out(&Workload::of("keeper", [stateful_set("keeper")]).replicas(1)).await;
    case.status_when("db", "the ConfigMap", |status| {
        (status.attention.first()?.object == "ConfigMap/go").then_some(())
    })
    .await;
    assert_eq!(case.member("a").find("StatefulSet", "db").await, None);
    case.member("a").apply(&config_map("go", "1")).await;
    case.ready("db").await;
}

#[tokio::test]
async fn roles_and_cluster_scoped_objects_need_the_agents_consent() {
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]});
    let binding = |kind: &str, role: &str| {
        let subject = json!({"kind": "ServiceAccount", "name": "default", "namespace": "bounds"});
        let reference = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": role, "name": "bounds-reader"});
        object(kind, "bounds-reader", json!({"roleRef": reference, "subjects": [subject]}))
    };
    let case = Private::one("bounds").await;
    let roles =
        Workload::db().replicas(1).with(binding("RoleBinding", "Role")).with(object("Role", "bounds-reader", rules));
    let wide = roles
        .clone()
        .with(object("ClusterRole", "bounds-reader", json!({})))
        .with(binding("ClusterRoleBinding", "ClusterRole"));
    case.apply(&wide).await;
    assert_contains(&case.reports("Forbidden").await.message, "--allow-rbac");

    let kinds =
        json!([{"apiGroup": "rbac.authorization.k8s.io", "resources": ["clusterroles", "clusterrolebindings"]}]);
    let values = json!({"namespaces": ["bounds"], "allow": {"rbac": true, "clusterScopedKinds": kinds}});
    grant(case.cluster("a"), "ballast-agent", "bounds-agent", values).await;
    case.a().agent.restart_with(|launch| launch.switch("--allow-rbac")).unwrap();
    let names_flag = |it: &ballast_core::spec::Attention| it.message.contains("--allow-cluster-scoped");
    case.status_when("db", "the other flag", |status| status.attention.iter().any(names_flag).then_some(())).await;
    case.a().agent.restart_with(|launch| launch.switch("--allow-rbac").switch("--allow-cluster-scoped")).unwrap();
    case.ready("db").await;
    case.member("a").get("ClusterRoleBinding", "bounds-reader").await;
}

#[tokio::test]
async fn a_confined_agent_waits_for_its_namespace() {
    let case = Private::one("unmade").await;
    let cluster = case.cluster("a");
    // The chart's Roles would go with the namespace.
    case.a().agent.restart_with(|launch| launch.kubeconfig(cluster.kubeconfig())).unwrap();
    let namespaces = kube::Api::<k8s_openapi::api::core::v1::Namespace>::all(cluster.client());
    namespaces.delete("unmade", &Default::default()).await.unwrap();
    case.until("the namespace to go", async || namespaces.get_opt("unmade").await.unwrap().is_none().then_some(()))
        .await;

    case.apply(&Workload::db().replicas(1)).await;
    assert_eq!(case.reports("DependencyMissing").await.object, "Namespace/unmade");
    cluster.create_namespace("unmade").await.unwrap();
    case.ready("db").await;
}

#[tokio::test]
async fn the_agent_keeps_out_of_kube_system() {
    let case = Case::one("kube-system").await;
    case.apply(&Workload::db()).await;
    assert_eq!(case.reports("Forbidden").await.object, "Namespace/kube-system");
    assert_eq!(case.member("a").find("StatefulSet", "db").await, None);
}

#[tokio::test]
async fn bad_input_is_named_changes_nothing_and_disturbs_no_other_workload() {
    let case = Case::one("bad-input").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;
    let twice = || {
        let mut db = Workload::db();
        db.manifests().push(stateful_set("db"));
        db
    };
    let file = fleet().await.lab().dir().join("bad-input.json");
    for (workload, cause) in [
        (Workload::db().spec("/rollout/setle", "1s"), "setle"),
        (twice(), "StatefulSet/db"),
        (Workload::db().with(secret("login", json!({"password": "x"}))), "secrets"),
        (Workload::db().sets("/metadata/namespace", "elsewhere"), "its own namespace"),
        (Workload::db().with(stateful_set(&"long".repeat(14))), "52 characters"),
        (Workload::db().without("StatefulSet", "db"), "StatefulSet"),
        (Workload::db().with(config_map("big", &"x".repeat(800 * 1024))), "768"),
    ] {
        let resource = workload.image("2").resource(&json!({"matchLabels": {"shared": "a"}}));
        std::fs::write(&file, resource.to_string()).unwrap();
        let refused = case.try_ballast(&["apply", "-f", file.to_str().unwrap()]).await;
        assert!(!refused.status.success());
        assert_contains(&String::from_utf8_lossy(&refused.stderr), cause);

        // The same, as kubectl or a GitOps tool would send it.
        match case.hub.try_apply(&resource).await {
            Err(error) => assert!(matches!(error, kube::Error::Api(status) if status.code >= 400)),
            Ok(_) => {
                let stalled = case
                    .status_when("db", "Stalled", |status| {
                        status.condition("Stalled").filter(|it| it.status == "True").cloned()
                    })
                    .await;
                assert_eq!(stalled.reason, "InvalidSpec");
                assert_contains(&stalled.message, cause);
            }
        }
    }
    witness.assert_untouched().await;
    case.roll_out(&Workload::of("other", [stateful_set("other")]).replicas(1)).await;
}

#[tokio::test]
async fn a_service_that_would_lose_every_running_pod_is_refused() {
    let case = Case::one("service-selector").await;
    let version = |version: &str| {
        Workload::db().sets(&format!("{LABELS}/version"), version).with(service("db", json!({"version": version})))
    };
    case.roll_out(&version("1")).await;
    let witness = case.witness().await;
    case.apply(&version("2")).await;
    assert_eq!(case.reports("UnsafeChange").await.object, "Service/db");
    witness.assert_untouched().await;
}
