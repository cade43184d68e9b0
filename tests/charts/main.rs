//! The Helm charts, judged by a real API server. Their pods are simulated here; `real_nodes` runs them.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use ballast_lab::{Lab, eventually};
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::{Api, api::PostParams};
use serde_json::{Value, json};
use tokio::{process::Command, sync::OnceCell};

const AGENT: &str = "deploy/charts/ballast-agent";
const CONTROLLER: &str = "deploy/charts/ballast-controller";

async fn lab() -> &'static Lab {
    static LAB: OnceCell<Lab> = OnceCell::const_new();
    LAB.get_or_init(|| async { Lab::start(&["hub"]).await.unwrap() }).await
}

async fn run(program: impl AsRef<Path>, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(program.as_ref());
    command.args(arguments).env_clear().env("HOME", lab().await.dir());
    let output = command.env("KUBECONFIG", lab().await.cluster("hub").kubeconfig()).output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

async fn kubectl(line: &str) -> Result<String> {
    run(lab().await.kubectl(), &line.split(' ').collect::<Vec<_>>()).await
}

async fn helm(line: &str, values: Value) -> Result<String> {
    let values = values.as_object().into_iter().flatten().map(|(key, value)| format!("--set-json={key}={value}"));
    let arguments: Vec<_> = line.split(' ').map(String::from).chain(values).collect();
    run(ballast_lab::helm().await?, &arguments.iter().map(String::as_str).collect::<Vec<_>>()).await
}

/// Into a new namespace that admits only restricted pods. It waits until they are Ready.
async fn install(chart: &str, namespace: &str, values: Value) -> Result<()> {
    lab().await.cluster("hub").create_namespace(namespace).await?;
    kubectl(&format!("label namespace {namespace} pod-security.kubernetes.io/enforce=restricted")).await?;
    helm(&format!("install ballast {chart} --namespace {namespace} --wait --timeout 2m"), values).await.map(drop)
}

/// `right` is a verb, a resource with any group and subresource, and a namespace: `get pods/exec shop`.
async fn may(user: &str, right: &str) -> Result<bool> {
    let [verb, resource, namespace] = right.split(' ').collect::<Vec<_>>()[..] else { panic!("{right} is no right") };
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
    let attributes =
        json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace});
    let review = serde_json::from_value(json!({"spec": {"user": user, "resourceAttributes": attributes}}))?;
    let reviews = Api::<SubjectAccessReview>::all(lab().await.cluster("hub").client());
    Ok(reviews.create(&PostParams::default(), &review).await?.status.is_some_and(|status| status.allowed))
}

async fn expect_rights(user: &str, granted: &[&str], denied: &[&str]) -> Result<()> {
    for right in granted {
        eventually(&format!("{user} to have {right}"), || async { Ok(may(user, right).await?.then_some(())) }).await?;
    }
    for right in denied {
        assert!(!may(user, right).await?, "{user} may {right}");
    }
    Ok(())
}

/// Installs an agent, checks its rights, and gives its flags.
async fn agent_with(namespace: &str, values: Value, granted: &[&str], denied: &[&str]) -> Result<String> {
    const NEVER: &[&str] = &[
        "delete persistentvolumeclaims shop",
        "deletecollection persistentvolumeclaims shop",
        "delete namespaces shop",
        "delete secrets shop",
        "escalate roles.rbac.authorization.k8s.io shop",
        "bind clusterroles.rbac.authorization.k8s.io shop",
    ];
    install(AGENT, namespace, values).await?;
    let user = format!("system:serviceaccount:{namespace}:ballast-agent");
    expect_rights(&user, granted, &[denied, NEVER].concat()).await?;
    kubectl(&format!("get pods -n {namespace} -l app.kubernetes.io/name=ballast-agent -o jsonpath={{..args}}")).await
}

const OPTIONAL: [&str; 4] = [
    "create pods/exec shop",
    "create roles.rbac.authorization.k8s.io shop",
    "patch certificates.cert-manager.io shop",
    "create priorityclasses.scheduling.k8s.io ",
];

#[tokio::test]
async fn by_default_the_agent_has_none_of_its_optional_rights() -> Result<()> {
    let flags = agent_with("plain", json!({"joinToken": "t"}), &["delete statefulsets.apps shop"], &OPTIONAL).await?;
    assert!(!flags.contains("--allow"), "{flags}");
    Ok(())
}

#[tokio::test]
async fn each_optional_right_comes_with_its_flag_and_none_deletes_a_claim() -> Result<()> {
    let allow = json!({
        "exec": true,
        "rbac": true,
        "privileged": true,
        "kinds": [
            {"apiGroup": "cert-manager.io", "resources": ["certificates"]},
            {"apiGroup": "", "resources": ["persistentvolumeclaims"]},
        ],
        "clusterScopedKinds": [
            {"apiGroup": "scheduling.k8s.io", "resources": ["priorityclasses"]},
            {"apiGroup": "", "resources": ["namespaces"]},
        ],
    });
    let extra = json!([{"apiGroups": [""], "resources": ["endpoints"], "verbs": ["delete"]}]);
    let granted = [&OPTIONAL[..], &["delete endpoints shop"]].concat();
    let flags = agent_with("mighty", json!({"allow": allow, "extraRules": extra}), &granted, &[]).await?;
    assert!(
        ["--allow-rbac", "--allow-cluster-scoped", "--allow-privileged"].iter().all(|it| flags.contains(it)),
        "{flags}"
    );
    Ok(())
}

#[tokio::test]
async fn a_confined_agent_has_no_right_outside_its_namespaces() -> Result<()> {
    lab().await.cluster("hub").create_namespace("shop").await?;
    let granted = ["patch statefulsets.apps shop", "list secrets confined"];
    let denied = ["get secrets default", "list pods ", "create namespaces ", "create pods confined"];
    let flags = agent_with("confined", json!({"namespaces": ["shop"]}), &granted, &denied).await?;
    assert!(flags.contains("--namespaces=shop"), "{flags}");
    Ok(())
}

#[tokio::test]
async fn helm_cannot_uninstall_an_adopted_set_until_its_mark_is_gone() -> Result<()> {
    install(AGENT, "guard", json!({})).await?;
    let claim = lab().await.dir().join("claim.json");
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let object =
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "cache"}, "spec": spec});
    fs::write(&claim, object.to_string())?;
    let adopted = "statefulset/cache secret/cache persistentvolumeclaim/cache";
    for namespace in ["adopted", "doomed"] {
        helm(&format!("install cache deploy/examples/chart --namespace {namespace} --create-namespace"), json!({}))
            .await?;
        kubectl(&format!("create -n {namespace} -f {}", claim.display())).await?;
        kubectl(&format!("label -n {namespace} {adopted} ballast.dev/workload=cache")).await?;
        kubectl(&format!("annotate -n {namespace} {adopted} ballast.dev/handover=due")).await?;
    }
    let delete = async |flags| kubectl(&format!("delete -n adopted statefulset/cache --dry-run=server {flags}")).await;
    let refusal = eventually("the policy", || async { Ok(delete("--wait").await.err()) }).await?;
    assert!(refusal.to_string().contains("Ballast has adopted it"), "{refusal}");

    kubectl("create priorityclass cache --value=1").await?;
    kubectl("label priorityclass cache ballast.dev/workload=cache").await?;
    kubectl("annotate priorityclass cache ballast.dev/handover=due").await?;
    for object in ["persistentvolumeclaim/cache", "priorityclass/cache"] {
        let refusal = kubectl(&format!("delete -n adopted {object} --dry-run=server")).await.unwrap_err();
        assert!(refusal.to_string().contains("Ballast has adopted it"), "{refusal}");
    }

    helm("uninstall cache --namespace adopted", json!({})).await.unwrap_err();
    kubectl("get -n adopted statefulset/cache secret/cache").await?;
    delete("--as=system:serviceaccount:guard:ballast-agent").await?;
    kubectl("delete namespace doomed --timeout=2m").await?;
    kubectl("annotate -n adopted statefulset/cache ballast.dev/handover-").await?;
    delete("--wait").await.map(drop)
}

#[tokio::test]
async fn users_get_their_roles_and_uninstalling_the_controller_keeps_its_kinds() -> Result<()> {
    let exposed = json!({"ingress": {"host": "hub.example", "annotations": {"passthrough": "true"}}});
    install(CONTROLLER, "hub", exposed).await?;
    assert!(kubectl("get pods -n hub -o jsonpath={..args}").await?.contains("--advertise=hub.example:443"));

    let [view, edit, act, erase] =
        ["list fleetworkloads", "patch fleetworkloads", "create fleetactions", "delete fleetactions"]
            .map(|right| format!("{right}.ballast.dev default"));
    for (role, granted, denied) in [
        ("view", &view, [&edit, &act]),
        ("edit", &view, [&edit, &act]),
        ("ballast-edit", &edit, [&act, &erase]),
        ("ballast-operate", &act, [&edit, &erase]),
    ] {
        kubectl(&format!("create rolebinding {role} -n default --clusterrole={role} --user={role}")).await?;
        expect_rights(role, &[&view, granted], &denied.map(String::as_str)).await?;
    }

    let action = lab().await.dir().join("action.json");
    let act_as = async |name: &str| {
        let spec = json!({"workload": "db", "action": "Pause", "requestedBy": name});
        let object = json!({"apiVersion": "ballast.dev/v1alpha1", "kind": "FleetAction", "metadata": {"name": "a"}, "spec": spec});
        fs::write(&action, object.to_string())?;
        kubectl(&format!("create --dry-run=server -f {}", action.display())).await
    };
    let forged = eventually("the policy", || async { Ok(act_as("someone-else").await.err()) }).await?;
    assert!(forged.to_string().contains("must be your name"), "{forged}");
    act_as(ballast_lab::ADMIN).await?;

    // kubectl takes nulls out of what it applies, and they show only in its copy of the file.
    let apply = async |clusters: Value| {
        let spec = json!({"clusters": clusters, "manifests": [{"spec": {"selector": {"matchLabels": {"a": null}}}}]});
        let object = json!({"apiVersion": "ballast.dev/v1alpha1", "kind": "FleetWorkload", "metadata": {"name": "db"}, "spec": spec});
        fs::write(&action, object.to_string())?;
        kubectl(&format!("apply -f {}", action.display())).await
    };
    let tier = json!([{"key": "tier", "operator": "In", "values": ["data"]}]);
    for sound in [json!({"matchLabels": {"site": "null"}}), json!({"matchLabels": {}})] {
        apply(sound).await?;
        for blank in [
            json!({"matchLabels": {"site": null}}),
            json!({"matchLabels": null}),
            json!({"matchExpressions": null}),
            json!({"matchExpressions": tier, "matchLabels": {"region": "eu", "site": null}}),
        ] {
            let refusal = apply(blank.clone()).await.expect_err(&blank.to_string());
            assert!(refusal.to_string().contains("has no value"), "{refusal}");
        }
    }

    let spec = json!({"workload": "db", "action": "Restart", "clusters": null});
    let object =
        json!({"apiVersion": "ballast.dev/v1alpha1", "kind": "FleetAction", "metadata": {"name": "a"}, "spec": spec});
    fs::write(&action, object.to_string())?;
    let refusal = kubectl(&format!("apply -f {}", action.display())).await.unwrap_err();
    assert!(refusal.to_string().contains("has no value"), "{refusal}");

    helm("uninstall ballast --namespace hub --wait", json!({})).await?;
    assert_eq!(kubectl("get crds -o name").await?.matches(".ballast.dev").count(), 4);
    Ok(())
}

#[tokio::test]
async fn mistaken_and_dangerous_values_are_refused_by_name() {
    let rule = |resource, verb| json!({"extraRules": [{"apiGroups": ["*"], "resources": [resource], "verbs": [verb]}]});
    let roles = json!([{"apiGroup": "rbac.authorization.k8s.io", "resources": ["roles"]}]);
    for (chart, values, complaint) in [
        (AGENT, json!({"joinTokn": "t"}), "joinTokn"),
        (AGENT, json!({"joinToken": "t", "joinTokenSecret": "s"}), "not both"),
        (AGENT, json!({"namespaces": ["kube-system"]}), "no workload in kube-system"),
        (AGENT, json!({"allow": {"kinds": roles}}), "need allow.rbac"),
        (AGENT, json!({"allow": {"kinds": [{"apiGroup": "", "resources": ["pods/exec"]}]}}), "resources"),
        (AGENT, rule("persistentvolumeclaims", "delete"), "delete volume claims"),
        (AGENT, rule("*", "deletecollection"), "delete volume claims"),
        (AGENT, rule("namespaces", "delete"), "delete volume claims"),
        (AGENT, rule("persistentvolumeclaims", "*"), "verbs"),
        (AGENT, rule("roles", "escalate"), "verbs"),
        (CONTROLLER, json!({"advertise": "https://hub.example"}), "advertise"),
        (CONTROLLER, json!({"ingress": {"host": "hub.example"}}), "TLS passthrough"),
        (CONTROLLER, json!({"tlsRoute": {"host": "hub.example"}}), "must name a Gateway"),
    ] {
        let error = helm(&format!("template {chart}"), values.clone()).await.expect_err(&values.to_string());
        assert!(error.to_string().contains(complaint), "{values}: {error}");
    }
}

#[tokio::test]
async fn the_defaults_suit_either_ip_family_and_any_gateway_api() -> Result<()> {
    for chart in [AGENT, CONTROLLER] {
        assert!(!helm(&format!("template {chart}"), json!({})).await?.contains("0.0.0.0"));
    }
    let route = json!({"tlsRoute": {"host": "hub.example", "parentRefs": [{"name": "edge"}]}});
    for (served, chosen) in [(&[][..], "v1"), (&["v1alpha2"], "v1alpha2"), (&["v1alpha2", "v1"], "v1")] {
        let served: String = served.iter().map(|it| format!(" -a gateway.networking.k8s.io/{it}/TLSRoute")).collect();
        let rendered = helm(&format!("template {CONTROLLER}{served}"), route.clone()).await?;
        assert!(rendered.contains(&format!("gateway.networking.k8s.io/{chosen}\nkind: TLSRoute")), "{served}");
    }
    Ok(())
}

#[test]
fn the_charts_are_in_step_with_the_programs_and_with_each_other() -> Result<()> {
    let read = |chart, file| fs::read_to_string(Path::new(chart).join(file));
    let crds = std::process::Command::new(env!("CARGO_BIN_EXE_ballast")).arg("crds").output()?.stdout;
    let fresh = read(CONTROLLER, "files/crds.yaml")?.as_bytes() == crds;
    assert!(fresh, "run `cargo run -- crds > {CONTROLLER}/files/crds.yaml`");
    assert_eq!(read(AGENT, "templates/_daemon.tpl")?, read(CONTROLLER, "templates/_daemon.tpl")?);
    for chart in [AGENT, CONTROLLER] {
        let chart: Value = serde_saphyr::from_str(&read(chart, "Chart.yaml")?)?;
        assert_eq!([&chart["version"], &chart["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
    }
    Ok(())
}
