//! What operators see: live status, and only what the hub lets them.

use std::{fs, path::Path, process::Output};

use ballast_cli::sandbox::{NAMESPACE, program};
use ballast_proto::{
    ClientIdentity, Trust, dial,
    wire::{RenewRequest, WatchRequest, link_client::LinkClient, operator_api_client::OperatorApiClient},
};
use ballast_resources::join::hub_info;
use k8s_openapi::ByteString;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};

use crate::harness::*;

const IN_A: &str = r#"{"matchLabels": {"shared": "a"}}"#;

pub async fn file(name: &str, content: &Value) -> String {
    let path = fleet().await.lab().dir().join(name);
    fs::write(&path, content.to_string()).unwrap();
    path.to_str().unwrap().into()
}

pub async fn workload_file(case: &Case, workload: &Workload) -> String {
    file(&format!("{}.json", case.namespace), &workload.resource(&IN_A.parse().unwrap())).await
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

    // The broken file is Ready now, and no command may leave it at that.
    let fixed = file("waited-fixed.json", &Workload::db().image("2").resource(&IN_A.parse().unwrap())).await;
    for (file, held) in [(&broken, true), (&fixed, false)] {
        for arguments in [&["plan", "-f", file][..], &["apply", "-f", file, "--wait"], &["status", "db"]] {
            let output = case.try_ballast(arguments).await;
            assert!(output.status.success(), "{output:?}");
            let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert_eq!(said.contains("a rollback is in force: revision 3"), held, "{arguments:?}: {said}");
            assert_eq!(said.contains("a rollback is in force"), held, "{arguments:?}: {said}");
        }
    }
}

#[tokio::test]
async fn apply_says_when_a_new_value_reaches_no_cluster_that_has_the_secret() {
    let case = Case::one("kept-value").await;
    let apply = async |values: Value, overwrite: bool| {
        let db = Workload::db().replicas(1).spec("/secrets", json!([{"name": "login", "overwrite": overwrite}]));
        let (db, login) = (workload_file(&case, &db).await, file("kept.json", &secret("login", values)).await);
        case.ballast(&["apply", "-f", &db, "-f", &login, "--wait"]).await.contains("keep their old values")
    };
    assert!(!apply(json!({"password": "first"}), false).await);
    assert!(!apply(json!({"password": "first", "user": "ann"}), false).await);
    assert!(apply(json!({"password": "second"}), false).await);
    assert_eq!(secret_value(&case.member("a").get("Secret", "login").await, "password"), "first");
    assert!(!apply(json!({"password": "third"}), true).await);
}

#[tokio::test]
async fn a_plan_names_the_deployments_whose_pods_it_restarts() {
    let case = Case::one("planned-deployment").await;
    let db = |tag: &str, replicas: u32| {
        let containers = json!([{"name": "proxy", "image": format!("proxy:{tag}")}]);
        let pod = json!({"metadata": {"labels": {"app": "proxy"}}, "spec": {"containers": containers}});
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": "proxy"}}, "template": pod});
        Workload::db().replicas(1).with(object("Deployment", "proxy", json!({"spec": spec})))
    };
    let pods = async || Vec::from_iter(case.member("a").list("Pod").await.iter().map(|pod| pod.name().to_owned()));
    case.ballast(&["apply", "-f", &workload_file(&case, &db("1", 1)).await, "--wait"]).await;
    for (db, said, gone) in
        [(db("1", 2), "restarts no pod", 0), (db("2", 2), "restarts the pods of Deployment/proxy, and no other", 2)]
    {
        let (file, before) = (workload_file(&case, &db).await, pods().await);
        assert_contains(&case.ballast(&["plan", "-f", &file]).await, said);
        case.ballast(&["apply", "-f", &file, "--wait"]).await;
        let replaced = async || {
            let after = pods().await;
            (before.iter().filter(|pod| !after.contains(pod)).count() == gone).then_some(())
        };
        case.until("the pods that the plan named to go", replaced).await;
    }
}

#[tokio::test]
async fn join_gives_the_agent_the_registry_of_the_controller() {
    let hub = OwnHub::start("registry", 1, |launch| launch).await;
    let join = async || {
        let output = hub.fleet.ballast().unwrap().args(["join", "edge"]).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
    };
    let [command, notes] = join().await;
    assert!(!command.contains("image.registry") && notes.contains("image.registry"), "{command}{notes}");

    let mut helm = tokio::process::Command::new(ballast_lab::helm().await.unwrap());
    helm.args(["template", "deploy/charts/ballast-controller", "-n", NAMESPACE, "-s", "templates/deployment.yaml"]);
    let render = helm.args(["--set", "image.registry=registry.example:5000/data"]).output().await.unwrap();
    let objects = ballast_cli::files::parse(&render.stdout).unwrap();
    hub.system().apply(objects.iter().find(|it| it["kind"] == "Deployment").unwrap()).await;
    assert_contains(&join().await[0], " --set image.registry=registry.example:5000/data ");
}

#[tokio::test]
async fn waiting_outlasts_the_old_status_when_only_a_secret_changes() {
    let hub = OwnHub::start("waited-secret", 1, |launch| launch).await;
    let case = hub.with_members("waited-secret", &["a"], |launch| launch).await;
    let db = Workload::db()
        .replicas(1)
        .using_secret("login")
        .spec("/secrets", json!([{"name": "login", "overwrite": true}]));
    let db = db.resource(&json!({}));
    let apply = async |password: &str, workloads: &[&Value], timeout: &str| {
        let items = Value::from_iter(
            workloads.iter().copied().cloned().chain([secret("login", json!({"password": password}))]),
        );
        let list = file("waited-secret.json", &json!({"apiVersion": "v1", "kind": "List", "items": items})).await;
        case.try_ballast(&["apply", "-f", &list, "--wait", "--timeout", timeout]).await
    };
    assert!(apply("first", &[&db], "90s").await.status.success());

    for (password, workloads) in [("with the workload", &[&db][..]), ("alone", &[])] {
        // The old Ready stands for as long as the controller does.
        hub.fleet.controller().process().freeze().unwrap();
        let early = apply(password, workloads, "2s").await;
        hub.fleet.controller().process().thaw().unwrap();
        assert_contains(&String::from_utf8_lossy(&early.stderr), "not Ready after 2s");

        let output = apply(password, workloads, "90s").await;
        assert!(output.status.success(), "{output:?}");
        assert_eq!(secret_value(&case.member("a").get("Secret", "login").await, "password"), password);
        assert_eq!(case.tags("a").await, ["1"]);
    }
}

#[tokio::test]
async fn waiting_ends_after_an_edit_to_the_secret_of_a_cluster_that_has_left() {
    let case = Case::in_members("left-secret", &["a", "b"]).await;
    let apply = async |cluster: &str, password: &str, workload: Option<Value>| {
        let login = secret(&format!("login-{cluster}"), json!({"password": password}));
        let items = Value::from_iter(workload.into_iter().chain([login]));
        let list = file("left-secret.json", &json!({"apiVersion": "v1", "kind": "List", "items": items})).await;
        case.ballast(&["apply", "-f", &list, "--wait", "--timeout", "60s"]).await;
    };
    let entry = json!([{"name": "login", "from": "login-<<cluster.labels.shared>>", "overwrite": true}]);
    let db = Workload::db().replicas(1).spec("/secrets", entry);
    let both = json!({"matchExpressions": [{"key": "shared", "operator": "In", "values": ["a", "b"]}]});
    apply("a", "first", None).await;
    apply("b", "first", Some(db.resource(&both))).await;
    apply("b", "first", Some(db.resource(&IN_A.parse().unwrap()))).await;

    apply("b", "second", None).await;
    assert_eq!(secret_value(&case.member("b").get("Secret", "login").await, "password"), "first");
}

#[tokio::test]
async fn a_secret_that_asks_for_no_restart_is_overwritten_under_running_pods() {
    let case = Case::one("reloaded").await;
    let edit = async |password: &str, restart: Option<&str>| {
        let mut login = secret("login", json!({"password": password}));
        login.annotate("ballast.dev/restart", restart);
        let (login, witness) = (file("reloaded.json", &login).await, case.witness().await);
        case.ballast(&["apply", "-f", &login, "--force-conflicts", "--wait"]).await;
        assert_eq!(secret_value(&case.member("a").get("Secret", "login").await, "password"), password);
        witness.after_calm().await.stops().len()
    };
    case.hub.apply(&secret("login", json!({"password": "first"}))).await;
    let db = Workload::db().replicas(1).using_secret("login");
    case.roll_out(&db.spec("/secrets", json!([{"name": "login", "overwrite": true}]))).await;

    assert_eq!(edit("second", Some("false")).await, 0);
    assert_eq!(edit("third", Some("false")).await, 0);
    assert_eq!(edit("third", None).await, 0, "taking the annotation off is no edit");
    assert_eq!(edit("fourth", None).await, 1);
}

#[tokio::test]
async fn it_works_as_a_plugin_of_kubectl() {
    let (case, fleet) = (Case::one("plugin").await, fleet().await);
    case.roll_out(&Workload::db()).await;
    let folder = fleet.lab().dir().join("plugins");
    fs::create_dir(&folder).unwrap();
    std::os::unix::fs::symlink(program("ballast").unwrap(), folder.join("kubectl-ballast")).unwrap();
    let kubectl = async |arguments: &[&str]| {
        let mut command = tokio::process::Command::new(fleet.lab().kubectl());
        command.env_clear().env("PATH", &folder).env("KUBECONFIG", fleet.hub().kubeconfig());
        command.arg("ballast").args(arguments).output().await.unwrap()
    };
    let output = kubectl(&["status", "db", "-n", "plugin"]).await;
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    assert_contains(&String::from_utf8_lossy(&output.stdout), "Ready, 1 of 1 ready");
    let changed = workload_file(&case, &Workload::db().image("2")).await;
    assert_eq!(kubectl(&["plan", "-n", "plugin", "-f", &changed, "--detailed-exit-code"]).await.status.code(), Some(6));
}
