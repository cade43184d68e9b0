//! What operators see: plans, live status, and only what the hub lets them.

use std::{fs, path::Path, process::Output};

use ballast_cli::sandbox::NAMESPACE;
use ballast_controller::join::hub_info;
use ballast_proto::{
    ClientIdentity, Trust, dial,
    wire::{RenewRequest, WatchRequest, link_client::LinkClient, operator_api_client::OperatorApiClient},
};
use k8s_openapi::ByteString;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};

use crate::harness::*;

const IN_A: &str = r#"{"matchLabels": {"shared": "a"}}"#;

async fn file(name: &str, content: &Value) -> String {
    let path = fleet().await.lab().dir().join(name);
    fs::write(&path, content.to_string()).unwrap();
    path.to_str().unwrap().into()
}

async fn workload_file(case: &Case, workload: &Workload) -> String {
    file(&format!("{}.json", case.namespace), &workload.resource(&IN_A.parse().unwrap())).await
}

/// The exit code, and the effect in the one cluster. It checks that asking wrote nothing.
async fn plan(case: &Case, workload: &Workload) -> (i32, Value) {
    let (file, witness) = (workload_file(case, workload).await, case.witness().await);
    let output = case.try_ballast(&["plan", "-f", &file, "-o", "json", "--detailed-exit-code"]).await;
    let plans: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(witness.writes(), []);
    (output.status.code().unwrap(), plans["items"][0]["groups"][0]["effect"].clone())
}

#[tokio::test]
async fn what_a_plan_said_is_what_then_happens() {
    let case = Case::one("planned").await;
    let member = case.member("a");
    let count = |effect: &Value, list: &str| effect[list].as_array().unwrap().len();
    let edits: [(&str, fn(Workload) -> Workload); _] = [
        ("install", |db| db.using_config(config_map("db", "1"))),
        ("nothing", |db| db),
        ("image", |db| db.image("2")),
        ("configuration", |db| db.with(config_map("db", "2"))),
        ("immutable field", |db| db.sets(CLAIM_LABEL, "daily")),
        ("growth", |db| db.sets(SIZE, "2Gi")),
        ("scale up", |db| db.replicas(4)),
        ("dropped object", |db| db.without("Service", "db")),
    ];
    let mut db = Workload::db();
    for (change, edit) in edits {
        db = edit(db);
        let (code, said) = plan(&case, &db).await;
        let (witness, sets_before) = (case.witness().await, member.uids("StatefulSet").await);
        case.roll_out(&db).await;
        let writes = |resource: &str, verb: &str| {
            witness.writes().iter().filter(|it| it.resource == resource && it.verb == verb).count()
        };
        let recreated = !sets_before.is_empty() && sets_before != member.uids("StatefulSet").await;
        let happened = [
            witness.timeline().await.stops().len(),
            usize::from(recreated),
            writes("persistentvolumeclaims", "patch"),
            writes("services", "delete"),
            if witness.writes().is_empty() { 0 } else { 6 },
        ];
        let restarts = said["restarts"].as_u64().unwrap() as usize;
        let foretold =
            [restarts, count(&said, "recreates"), count(&said, "grows"), count(&said, "deletes"), code as usize];
        assert_eq!(foretold, happened, "{change}: {said:#}");
    }

    for (db, code, reason) in [
        (db.clone().sets("/spec/template/metadata/labels/path", "/metrics"), 3, "InvalidSpec"),
        (db.clone().using_secret("absent"), 4, "DependencyMissing"),
        (db.sets(WHEN_SCALED, "Delete").replicas(2), 5, "Approval"),
    ] {
        let (exit, said) = plan(&case, &db).await;
        assert_eq!((exit, said.text("/cause/reason").unwrap_or("Approval")), (code, reason), "{said:#}");
        case.apply(&db).await;
        case.reports(reason).await;
    }
}

/// Lets a subject do these things to the workloads of the case's namespace.
async fn allow(case: &Case, subject: Value, verbs: &[&str]) {
    let rules = json!([{"apiGroups": ["ballast.dev"], "resources": ["fleetworkloads"], "verbs": verbs}]);
    bind(&case.hub, "tenant", rules, subject).await;
    let rules =
        json!([{"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["ballast-info"], "verbs": ["get"]}]);
    let everyone = json!({"kind": "Group", "name": "system:authenticated"});
    bind(&Objects::new(fleet().await.hub(), NAMESPACE), "finder", rules, everyone).await;
}

async fn bind(objects: &Objects, name: &str, rules: Value, subject: Value) {
    objects.apply(&object("Role", name, json!({"rules": rules}))).await;
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name});
    objects.apply(&object("RoleBinding", name, json!({"roleRef": role, "subjects": [subject]}))).await;
}

async fn run_as(kubeconfig: impl AsRef<Path>, arguments: &[&str]) -> Output {
    fleet()
        .await
        .ballast()
        .unwrap()
        .args(arguments)
        .arg("--kubeconfig")
        .arg(kubeconfig.as_ref())
        .output()
        .await
        .unwrap()
}

/// The namespaces that `status -A` shows, which must have come from the controller.
async fn seen_by(kubeconfig: impl AsRef<Path>) -> Vec<String> {
    let output = run_as(kubeconfig, &["status", "-A", "-o", "json"]).await;
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    let list: Value = serde_json::from_slice(&output.stdout).unwrap();
    list["items"].as_array().unwrap().iter().map(|it| it.text("/namespace").unwrap().into()).collect()
}

/// A copy of a kubeconfig, with its user changed.
async fn variant(kubeconfig: &Path, name: &str, change: impl FnOnce(&mut Value)) -> String {
    let mut config: Value = fs::read_to_string(kubeconfig).unwrap().parse().unwrap();
    change(&mut config["users"][0]["user"]);
    file(name, &config).await
}

#[tokio::test]
async fn a_user_who_may_read_one_namespace_sees_only_that_and_cannot_plan() {
    let (own, other) = (Case::one("tenant").await, Case::one("neighbour").await);
    own.roll_out(&Workload::db()).await;
    other.roll_out(&Workload::db()).await;
    let account = json!({"kind": "ServiceAccount", "name": "ann", "namespace": "tenant"});
    allow(&own, account, &["get", "list"]).await;
    let token = fleet().await.hub().kubeconfig_for_service_account("tenant", "ann").await.unwrap();
    let plugin = variant(&token, "plugin.kubeconfig", |user| {
        let version = "client.authentication.k8s.io/v1";
        let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": user.take()});
        let exec = json!({"apiVersion": version, "command": "echo", "args": [credential.to_string()], "interactiveMode": "Never"});
        *user = json!({"exec": exec});
    })
    .await;
    assert_eq!(seen_by(&token).await, ["tenant"]);
    assert_eq!(seen_by(&plugin).await, ["tenant"]);

    let file = workload_file(&own, &Workload::db()).await;
    for arguments in [
        &["status", "db", "-n", "neighbour"][..],
        &["status", "-n", "neighbour"],
        &["clusters"],
        &["plan", "-f", &file],
    ] {
        let output = run_as(&token, arguments).await;
        assert!(!output.status.success() && output.stdout.is_empty(), "{arguments:?}: {output:?}");
    }
}

fn ca() -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate and its key, with a subject that would suit a user or an agent.
fn credentials(ca: &CertifiedIssuer<'_, KeyPair>, name: &str, group: &str) -> (String, String) {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.distinguished_name.push(DnType::OrganizationName, group);
    params.distinguished_name.push(DnType::OrganizationalUnitName, "unit");
    (params.signed_by(&key, ca).unwrap().pem(), key.serialize_pem())
}

/// The lab's API servers take only tokens, so the test publishes a client CA as an API server would.
#[tokio::test]
async fn a_client_certificate_counts_only_if_the_right_ca_signed_it() {
    let (case, hub, users) = (Case::one("certified").await, fleet().await.hub(), ca());
    case.roll_out(&Workload::db()).await;
    allow(&case, json!({"kind": "Group", "name": "dba"}), &["list"]).await;
    let system = Objects::new(hub, "kube-system");
    system
        .apply(&object(
            "ConfigMap",
            "extension-apiserver-authentication",
            json!({"data": {"client-ca-file": users.pem()}}),
        ))
        .await;

    let (user, stranger) = (credentials(&users, "bea", "dba"), credentials(&ca(), "bea", "system:masters"));
    let powerless = hub.kubeconfig_for_service_account("certified", "nobody").await.unwrap();
    for ((certificate, key), expected) in [(&user, &["certified"][..]), (&stranger, &[])] {
        let kubeconfig = variant(&powerless, "certified.kubeconfig", |user| {
            user["client-certificate-data"] = json!(ByteString(certificate.clone().into()));
            user["client-key-data"] = json!(ByteString(key.clone().into()));
        });
        assert_eq!(seen_by(kubeconfig.await).await, expected);
    }

    let info = hub_info(&hub.client(), NAMESPACE).await.unwrap();
    let connect = async |identity: Option<&(String, String)>| {
        let identity = identity.map(|(certificate, key)| ClientIdentity { certificate, key });
        dial(&info.address, Trust::Bundle(&info.ca_bundle), identity).await.unwrap()
    };
    for identity in [None, Some(&stranger)] {
        let refusal = OperatorApiClient::new(connect(identity).await).watch(WatchRequest::default()).await.unwrap_err();
        assert_contains(refusal.message(), "does not accept these credentials");
    }
    let refusal = LinkClient::new(connect(Some(&user)).await).renew(RenewRequest::default()).await.unwrap_err();
    assert_contains(refusal.message(), "needs a cluster's certificate");
}

#[tokio::test]
async fn status_says_so_when_it_can_only_show_what_was_stored() {
    let case = Case::one("stored").await;
    case.roll_out(&Workload::db()).await;
    let nobody = ballast_cli::sandbox::loopback().to_string();
    let output = case.try_ballast(&["status", "db", "--controller", &nobody]).await;
    assert_contains(&String::from_utf8_lossy(&output.stdout), "Ready, 1 of 1 ready");
    assert_contains(&String::from_utf8_lossy(&output.stderr), "last stored: cannot connect to the controller");
}

#[tokio::test]
async fn apply_writes_nothing_if_the_server_would_refuse_a_later_document() {
    let case = Case::one("all-or-none").await;
    let mut homeless = Workload::db().resource(&json!({}));
    homeless["metadata"]["namespace"] = "never-made".into();
    let mut first = secret("db", json!({"password": "x"}));
    first["metadata"]["namespace"] = case.namespace.as_str().into();
    let list = file("all-or-none.json", &json!({"apiVersion": "v1", "kind": "List", "items": [first, homeless]})).await;
    let output = run_as(fleet().await.hub().kubeconfig(), &["apply", "-f", &list]).await;
    assert_contains(&String::from_utf8_lossy(&output.stderr), "kubectl create namespace never-made");
    assert_eq!(case.hub.find("Secret", "db").await, None);
}

#[tokio::test]
async fn waiting_fails_with_the_reason_and_a_rollback_is_followed_to_its_end() {
    let case = Case::one("waited").await;
    case.roll_out(&Workload::db()).await;
    let broken = workload_file(&case, &Workload::db().image("unpullable")).await;
    let output = case.try_ballast(&["apply", "-f", &broken, "--force-conflicts", "--wait"]).await;
    assert_eq!(output.status.code(), Some(1));
    assert_contains(&String::from_utf8_lossy(&output.stderr), "ImagePullFailed");

    case.ballast(&["rollback", "db", "--reason", "bad tag", "--wait"]).await;
    assert_eq!(case.tags("a").await, ["1"; 3]);
    let history = case.ballast(&["history", "db"]).await;
    assert_contains(&history, "rollback to 1");
    assert_contains(&history, "bad tag");
}
