//! Could the new pods start? The answer must be neither too hopeful nor too strict.

use ballast_lab::Webhook;

use crate::harness::*;

const VOLUMES: &str = "/spec/template/spec/volumes";

#[tokio::test]
async fn an_install_goes_ahead_without_what_only_the_install_can_make() {
    let db = || Workload::db().replicas(1).using_secret("made");
    let driver = json!({"driver": "secrets-store.csi.k8s.io", "volumeAttributes": {"secretProviderClass": "vault"}});
    let certified = json!({"service.beta.openshift.io/serving-cert-secret-name": "made"});
    // Each with the object whose coming has its maker make the Secret.
    let cases = [
        (db().sets(VOLUMES, json!([{"name": "store", "csi": driver}])), "Pod", "db-0"),
        (db().with(annotated_job("keys", "1", json!({"helm.sh/hook": "post-install"}))), "Job", "keys"),
        (db().edit("Service", "db", "/metadata/annotations", certified), "Service", "db"),
    ];
    let runs = cases.into_iter().zip(0..).map(async |((workload, kind, name), number)| {
        let case = Case::one(&format!("self-made-{number}")).await;
        let member = case.member("a");
        case.apply(&workload).await;
        case.until(kind, async || member.find(kind, name).await).await;
        member.apply(&secret("made", json!({"password": "x"}))).await;
        case.ready("db").await;
    });
    futures::future::join_all(runs).await;

    let root_ca = json!([{"name": "ca", "configMap": {"name": "kube-root-ca.crt"}}]);
    Case::one("root-ca").await.roll_out(&Workload::db().replicas(1).sets(VOLUMES, root_ca)).await;
}

#[tokio::test]
async fn no_running_pod_stops_in_the_hope_of_a_secret() {
    let case = Case::one("no-hope").await;
    let db = Workload::db().replicas(1);
    case.roll_out(&db).await;
    let witness = case.witness().await;
    let driver = json!({"driver": "secrets-store.csi.k8s.io", "volumeAttributes": {"secretProviderClass": "vault"}});
    let hopeful = db.using_secret("made").sets(VOLUMES, json!([{"name": "store", "csi": driver}]));
    case.apply(&hopeful.with(annotated_job("keys", "1", json!({})))).await;
    case.reports("DependencyMissing").await;
    witness.assert_untouched().await;
}

#[tokio::test]
async fn a_quota_counts_pods_as_they_are_admitted() {
    let case = Case::one("quota-admitted").await;
    let member = case.prepare_member("a").await;
    let inject = |pod: &Value| match pod["metadata"]["annotations"]["sidecar"].as_str() {
        Some(cpu) if pod.items("/spec/containers").len() == 1 => {
            let sidecar = json!({"name": "mesh", "image": "mesh:1", "resources": {"requests": {"cpu": cpu}}});
            json!([{"op": "add", "path": "/spec/containers/-", "value": sidecar}])
        }
        _ => json!([]),
    };
    let injector = Webhook::mutate(case.cluster("a"), &case.namespace, "pods", inject).await.unwrap();
    let db = Workload::db().replicas(2).sets(&format!("{CONTAINER}/resources/requests/cpu"), "1");
    let with_sidecar = |cpu: &str| db.clone().sets("/spec/template/metadata/annotations/sidecar", cpu);
    case.roll_out(&with_sidecar("100m")).await;
    let mut scoped = quota(json!({"requests.cpu": "3"}));
    scoped.put("/spec/scopes", ["NotTerminating"]);
    member.apply(&scoped).await;
    let used = async || member.get("ResourceQuota", "limits").await["status"]["used"]["requests.cpu"] == "2200m";
    case.until("the quota to count", async || used().await.then_some(())).await;

    let witness = case.witness().await;
    case.apply(&with_sidecar("600m")).await;
    case.reports("QuotaExceeded").await;
    case.apply(&db.clone().sets("/spec/template/spec/resources/requests/cpu", "2")).await;
    // Before Kubernetes 1.34 a pod has no resources of its own, and the field is refused.
    let refused = |status: &ballast_core::spec::WorkloadStatus| (status.clusters.failed == 1).then_some(());
    case.status_when("db", "a refusal", refused).await;
    witness.assert_untouched().await;
    case.roll_out(&with_sidecar("500m")).await;
    injector.remove().await.unwrap();
}

#[tokio::test]
async fn policies_see_a_pod_with_its_owner_its_index_and_its_account() {
    let case = Case::one("pod-policy").await;
    let allows = |pod: &Value| {
        pod["metadata"]["ownerReferences"][0]["kind"] == "StatefulSet"
            && pod.label("apps.kubernetes.io/pod-index").is_some()
            && pod["spec"]["serviceAccountName"] == "db"
    };
    let policy = Webhook::deny_unless(case.cluster("a"), &case.namespace, "pods", "no", allows).await.unwrap();
    let with_account = |name: &str| {
        let db = Workload::db().replicas(1).with(object("ServiceAccount", name, json!({})));
        db.sets("/spec/template/spec/serviceAccountName", name)
    };
    case.roll_out(&with_account("db")).await;
    case.roll_out(&with_account("db").image("2")).await;

    let witness = case.witness().await;
    case.apply(&with_account("another")).await;
    case.reports("AdmissionDenied").await;
    witness.timeline().await.assert_undisturbed();
    policy.remove().await.unwrap();
}

#[tokio::test]
async fn a_command_runs_in_the_templates_first_container_and_not_in_an_injected_one() {
    let case = Private::one("exec-container").await;
    let rights = json!({"namespaces": [case.namespace], "allow": {"exec": true}});
    grant(case.cluster("a"), "ballast-agent", "exec-container-agent", rights).await;
    let inject = |pod: &Value| match pod.items("/spec/containers").len() {
        1 => json!([{"op": "add", "path": "/spec/containers/0", "value": {"name": "mesh", "image": "mesh:1"}}]),
        _ => json!([]),
    };
    let injector = Webhook::mutate(case.cluster("a"), &case.namespace, "pods", inject).await.unwrap();
    case.roll_out(&Workload::db().replicas(1)).await;
    let (sender, asked) = tokio::sync::watch::channel(None);
    case.a().api.set_rule(move |request| {
        if !request.path.ends_with("/exec") {
            return ballast_lab::Fault::Pass;
        }
        sender.send_replace(Some(request.query.clone()));
        ballast_lab::Fault::Reply(503, "ServiceUnavailable")
    });
    let hooks = json!([{"beforeStop": [{"exec": {"command": ["drain"]}, "timeout": "1s"}]}]);
    case.apply(&Workload::db().replicas(1).image("2").spec("/hooks", hooks)).await;
    assert_contains(&case.until("a command", async || asked.borrow().clone()).await, "container=db");
    injector.remove().await.unwrap();
}
