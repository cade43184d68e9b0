//! What kubectl takes, Ballast takes; and what it refuses, Ballast refuses with the field.

use crate::harness::*;

const ENV: &str = "/spec/template/spec/containers/0/env";
const POD: &str = "/spec/template/spec";

fn env(variables: &[(&str, &str)]) -> Value {
    variables.iter().map(|(name, value)| json!({"name": name, "value": value})).collect()
}

fn deployment(name: &str, container: Value) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    object("Deployment", name, json!({"spec": {"selector": {"matchLabels": {"app": name}}, "template": template}}))
}

/// Installs the workload's manifests as a Helm release would be, under this field manager's name.
async fn release(case: &Case, manager: &str, mut workload: Workload, tags: &[&str]) -> Objects {
    let member = case.prepare_member("a").await;
    for manifest in workload.manifests() {
        manifest.annotate("meta.helm.sh/release-name", "store");
        member.create_as(manager, manifest).await;
    }
    case.tags_become("a", tags).await;
    member
}

#[tokio::test]
async fn the_last_of_a_repeated_variable_wins_and_other_repeats_are_folded() {
    let case = Case::one("repeats").await;
    let hosts = json!([{"ip": "127.0.0.1", "hostnames": ["a"]}, {"ip": "127.0.0.1", "hostnames": ["b"]}]);
    let db = Workload::db()
        .replicas(1)
        .sets(ENV, env(&[("MODE", "slow"), ("PORT", "1"), ("MODE", "fast")]))
        .sets(&format!("{CONTAINER}/ports"), json!([{"containerPort": 80}, {"containerPort": 80, "name": "web"}]))
        .sets(&format!("{POD}/imagePullSecrets"), json!([{"name": "pull"}, {"name": "pull"}]))
        .sets(&format!("{POD}/hostAliases"), hosts);
    case.roll_out(&db).await;
    let pod = case.member("a").get("Pod", "db-0").await;
    assert_eq!(*pod.at("/spec/containers/0/env"), env(&[("PORT", "1"), ("MODE", "fast")]));
    assert_eq!(pod.text("/spec/containers/0/ports/0/name"), Some("web"));
    assert_eq!(*pod.at("/spec/hostAliases/0/hostnames"), json!(["a", "b"]));
}

#[tokio::test]
async fn adopting_repeated_variables_restarts_nothing_and_they_can_be_dropped_later() {
    let case = Case::one("adopt-repeats").await;
    let repeated = env(&[("MODE", "slow"), ("ARGS", "--$(MODE)"), ("MODE", "fast"), ("PORT", "1")]);
    let proxy = |env: Value| deployment("proxy", json!({"name": "proxy", "image": "proxy:1", "env": env}));
    let only_repeats = env(&[("A", "1"), ("A", "2")]);
    let db = Workload::db().replicas(1).sets(ENV, repeated.clone()).with(proxy(only_repeats)).spec("/adopt", true);
    let member = release(&case, "helm", db.clone(), &["1"; 2]).await;
    let pods = member.uids("Pod").await;
    case.roll_out(&db).await;
    case.roll_out(&db.clone().sets("/metadata/labels/team", "data")).await;
    calm().await;
    assert_eq!(member.uids("Pod").await, pods);
    assert_eq!(*member.get("StatefulSet", "db").await.at(ENV), repeated);

    case.roll_out(&db.clone().with(proxy(Value::Null)).sets(CLAIM_LABEL, "daily")).await;
    assert!(member.get("Deployment", "proxy").await.at(ENV).is_null());
    assert!(member.get("StatefulSet", "db").await.items(ENV).contains(&json!({"name": "MODE", "value": "fast"})));
}

#[tokio::test]
async fn a_repeated_variable_that_was_adopted_goes_with_one_restart() {
    let case = Case::one("drop-repeats").await;
    let db = Workload::db().replicas(1).sets(ENV, env(&[("A", "1"), ("B", "1"), ("A", "2")])).spec("/adopt", true);
    let member = release(&case, "helm", db.clone(), &["1"]).await;
    let witness = case.witness().await;
    case.roll_out(&db).await;
    case.roll_out(&db.sets(ENV, env(&[("B", "1")]))).await;
    witness.after_calm().await.assert_stops(&["a/db-0"]);
    assert_eq!(*member.get("Pod", "db-0").await.at("/spec/containers/0/env"), env(&[("B", "1")]));
}

#[tokio::test]
async fn an_adoption_may_swap_fields_that_exclude_each_other() {
    let case = Case::one("adopt-swaps").await;
    let version = |probe: Value, variable: Value, volume: Value, service: Value| {
        let container = json!({"name": "db", "image": "db:1", "readinessProbe": probe, "env": [variable]});
        Workload::db()
            .replicas(1)
            .sets(CONTAINER, container.clone())
            .sets(&format!("{POD}/volumes"), json!([volume]))
            .with(deployment("proxy", container))
            .with(object("Service", "outside", json!({"spec": service})))
    };
    let before = version(
        json!({"tcpSocket": {"port": 5432}}),
        json!({"name": "NODE", "value": "one"}),
        json!({"name": "scratch", "emptyDir": {}}),
        json!({"type": "LoadBalancer", "loadBalancerSourceRanges": ["127.0.0.0/8"], "ports": [{"port": 1}]}),
    );
    let after = version(
        json!({"exec": {"command": ["true"]}}),
        json!({"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}),
        json!({"name": "scratch", "downwardAPI": {}}),
        json!({"ports": [{"port": 1}]}),
    );
    let member = release(&case, "helm", before, &["1"; 2]).await;
    let after = after.spec("/adopt", true);
    // What no update may do is still refused before anything is touched.
    let witness = case.witness().await;
    let labels = json!({"app": "other"});
    let reselected = after.clone().edit("Deployment", "proxy", "/spec/selector/matchLabels", labels.clone());
    case.apply(&reselected.edit("Deployment", "proxy", "/spec/template/metadata/labels", labels)).await;
    assert_eq!(case.reports("InvalidSpec").await.field, "spec.selector");
    assert!(witness.writes().is_empty());

    case.roll_out(&after).await;
    for kind in [("StatefulSet", "db"), ("Deployment", "proxy")] {
        let probe = member.get(kind.0, kind.1).await.at(&format!("{CONTAINER}/readinessProbe")).clone();
        assert!(probe["tcpSocket"].is_null() && probe["exec"].is_object(), "{probe}");
    }
    assert_eq!(member.get("Service", "outside").await.text("/spec/type"), Some("ClusterIP"));
}

#[tokio::test]
async fn a_program_that_embeds_helm_gives_up_its_fields_and_its_claims_are_marked() {
    let case = Case::one("adopt-embedded").await;
    let claim = object("PersistentVolumeClaim", "uploads", claim_template("uploads"));
    let db = Workload::db().replicas(1).with(claim).spec("/adopt", true);
    let installed = db.clone().sets(ENV, env(&[("OLD", "1")]));
    let member = release(&case, "terraform-provider-helm_v2.17.0_x5", installed, &["1"]).await;
    case.roll_out(&db).await;
    assert!(member.get("Pod", "db-0").await.at("/spec/containers/0/env").is_null());
    let mark = async || {
        member.get("PersistentVolumeClaim", "uploads").await.annotation("ballast.dev/handover").map(String::from)
    };
    assert_contains(&mark().await.unwrap(), "helm uninstall");

    // While its set is not handed over, a claim without the mark is named, and gets it with the next revision.
    member.annotate("PersistentVolumeClaim", "uploads", "ballast.dev/handover", Value::Null).await;
    let named = async || case.ballast(&["status", "db"]).await.contains("PersistentVolumeClaim/uploads").then_some(());
    case.until("the note", named).await;
    assert_eq!(mark().await, None);
    case.roll_out(&db.sets("/metadata/labels/team", "data")).await;
    calm().await;
    assert!(mark().await.is_some());
}

#[tokio::test]
async fn a_value_of_the_wrong_form_is_refused_with_its_field() {
    let case = Case::one("wrong-form").await;
    let db = Workload::db().replicas(1);
    case.roll_out(&db).await;
    let witness = case.witness().await;
    let container = |field: &str, value: Value| db.clone().sets(&format!("{CONTAINER}/{field}"), value);
    let half_a_core = container("resources/limits/cpu", json!(0.5));
    for (workload, field) in [
        (container("resources/limits/memory", json!("512MB")), "containers[0].resources.limits.memory"),
        (half_a_core.sets("/spec/replicas", 1.5), "spec.replicas"),
        (db.clone().sets("/spec/replicas", "3"), "spec.replicas"),
        (db.clone().sets(SIZE, "1 GiB"), "spec.volumeClaimTemplates[0].spec.resources.requests.storage"),
        (container("livenessProbe/tcpSocket/port", json!(true)), "livenessProbe.tcpSocket.port"),
        (container("env", json!([{"name": "PORT", "value": 1}])), "env[name=\"PORT\"].value"),
        (db.clone().with(object("ConfigMap", "blob", json!({"binaryData": {"key": "!"}}))), "binaryData.key"),
    ] {
        case.apply(&workload).await;
        assert_contains(&case.reports("InvalidSpec").await.field, field);
    }
    witness.assert_untouched().await;
}

#[tokio::test]
async fn a_secrets_labels_and_annotations_reach_members_and_an_edit_waits_for_a_revision() {
    let case = Case::one("secret-labels").await;
    let mut login = secret("login", json!({"password": "x"}));
    login.put("/metadata/labels/backup", "daily");
    for key in ["example.com/owner", "kubectl.kubernetes.io/last-applied-configuration", "meta.helm.sh/release-name"] {
        login.annotate(key, "{}");
    }
    case.hub.apply(&login).await;
    let listed = json!([{"name": "login"}, {"name": "copied", "from": "login", "overwrite": true}]);
    let db = Workload::db().replicas(1).using_secret("copied").spec("/secrets", listed);
    case.roll_out(&db).await;
    let member = case.member("a");
    let assert_label = async |backup| {
        for name in ["login", "copied"] {
            let live = member.get("Secret", name).await;
            assert_eq!((live.label("backup"), live.label("ballast.dev/distribute")), (Some(backup), None));
            let foreign = live.entries("/metadata/annotations").filter(|(key, _)| !key.starts_with("ballast.dev/"));
            assert_eq!(foreign.map(|(key, _)| key).collect::<Vec<_>>(), ["example.com/owner"]);
        }
    };
    assert_label("daily").await;

    let witness = case.witness().await;
    case.hub.set("Secret", "login", "/metadata/labels/backup", "hourly").await;
    let noted = async || case.ballast(&["status", "db"]).await.contains("metadata.labels.backup").then_some(());
    case.until("the note", noted).await;
    assert!(witness.writes().is_empty());
    case.roll_out(&db.sets("/metadata/labels/team", "data")).await;
    assert_label("hourly").await;
    witness.timeline().await.assert_undisturbed();
}

#[tokio::test]
async fn an_update_strategy_that_kubernetes_would_refuse_is_refused_unless_the_set_runs_with_it() {
    let case = Case::one("bad-strategy").await;
    let (db, strategy) = (Workload::db().replicas(1).spec("/drift", "Report"), json!({"type": "Ondelete"}));
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.apply(&db.image("2").sets("/spec/updateStrategy", strategy.clone())).await;
    assert_eq!(case.reports("InvalidSpec").await.field, "spec.updateStrategy.type");
    witness.assert_untouched().await;

    // As the first release left such a set.
    case.member("a").annotate("StatefulSet", "db", "ballast.dev/update-strategy", strategy.to_string()).await;
    case.ready("db").await;
    assert_contains(&case.ballast(&["status", "db"]).await, "must be RollingUpdate or OnDelete");
}
