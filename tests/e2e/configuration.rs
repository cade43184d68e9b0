//! ConfigMaps, Secrets, Jobs and Deployments.

use ballast_lab::Change;

use crate::harness::*;

#[tokio::test]
async fn a_changed_config_map_restarts_only_the_pods_that_use_it() {
    let case = Case::one("config").await;
    let with = |map| Workload::db().replicas(2).using_config(map).with(stateful_set("other"));
    case.roll_out(&with(config_map("settings", "1"))).await;
    let witness = case.witness().await;
    case.roll_out(&with(config_map("settings", "2"))).await;
    witness.timeline().await.assert_safe().assert_stops(&["a/db-1", "a/db-0"]);

    let reloaded = |value| {
        let mut map = config_map("settings", value);
        map.annotate("ballast.dev/restart", "false");
        with(map)
    };
    let witness = case.witness().await;
    case.roll_out(&reloaded("2")).await;
    case.roll_out(&reloaded("3")).await;
    witness.timeline().await.assert_undisturbed();
    assert_eq!(case.member("a").get("ConfigMap", "settings").await["data"]["setting"], "3");
}

#[tokio::test]
async fn a_rollback_restores_the_configuration_and_restarts_no_untouched_pod() {
    let case = Case::one("config-back").await;
    case.roll_out(&Workload::db().using_config(config_map("settings", "1"))).await;
    let witness = case.witness().await;
    case.apply(&Workload::db().using_config(config_map("settings", "2")).image("unpullable")).await;
    case.reports("ImagePullFailed").await;
    case.tags_become("a", &["1"; 3]).await;
    witness.after_calm().await.assert_stops(&["a/db-2", "a/db-2"]);
    assert_eq!(case.member("a").get("ConfigMap", "settings").await["data"]["setting"], "1");
}

#[tokio::test]
async fn a_pod_that_started_under_configuration_which_was_taken_back_is_restarted() {
    let case = Case::one("config-exposed").await;
    let with = |value| {
        let db = Workload::db().with(stateful_set("other")).replicas(2).spec("/rollout/onUpdateFailure", "Abort");
        db.using_config(config_map("settings", value))
    };
    case.roll_out(&with("1")).await;
    case.apply(&with("2").edit("StatefulSet", "db", IMAGE, "db:crash")).await;
    case.reports("CrashLooping").await;
    let (member, old) = (case.member("a"), case.member("a").get("Pod", "other-0").await);
    member.delete("Pod", "other-0").await;
    let is_new = |pod: &Value| pod.uid() != old.uid() && pod.condition("Ready").is_some();
    case.until("the pod to come back", async || member.find("Pod", "other-0").await.filter(is_new)).await;

    let witness = case.witness().await;
    case.roll_out(&with("1")).await;
    witness.timeline().await.assert_stops(&["a/db-1", "a/other-0"]);
}

#[tokio::test]
async fn the_pods_and_claims_of_a_set_that_was_deleted_get_all_of_the_next_revision() {
    let case = Case::one("config-orphans").await;
    let with = |value| Workload::db().replicas(1).using_config(config_map("settings", value)).spec("/drift", "Report");
    case.roll_out(&with("1")).await;
    let member = case.member("a");
    member.orphan("StatefulSet", "db").await;
    case.gone(&member, "StatefulSet", "db").await;

    let witness = case.witness().await;
    case.roll_out(&with("2").sets(SIZE, "2Gi")).await;
    witness.timeline().await.assert_stops(&["a/db-0"]);
    assert_eq!(member.get("PersistentVolumeClaim", "data-db-0").await["status"]["capacity"]["storage"], "2Gi");
}

#[tokio::test]
async fn a_second_render_with_new_passwords_and_checksums_changes_nothing() {
    let case = Case::one("rerender").await;
    let folder = fleet().await.lab().dir();
    let [chart, own, secrets, wrapped] =
        ["chart", "own", "secrets", "wrapped"].map(|name| format!("{}/rerender-{name}.yaml", folder.display()));
    std::fs::write(&own, "spec: {rollout: {settle: 0s}}").unwrap();
    let apply_render = async |random: &str, values: Value| {
        let mut db =
            Workload::db().using_secret("login").sets("/spec/template/metadata/annotations/checksum~1secret", random);
        let documents =
            db.manifests().iter().cloned().chain([object("Secret", "login", json!({"stringData": values}))]);
        std::fs::write(&chart, documents.map(|it| format!("---\n{it}\n")).collect::<String>()).unwrap();
        let text = case
            .ballast(&["wrap", "db", "--clusters", "shared=a", "--secrets-to", &secrets, "--with", &own, "-f", &chart])
            .await;
        assert_contains(&text, "settle: 0s");
        std::fs::write(&wrapped, &text).unwrap();
        case.ballast(&["apply", "-f", &secrets, "-f", &wrapped, "--wait"]).await;
        text
    };
    let first = apply_render("1111", json!({"password": "first"})).await;
    let witness = case.witness().await;
    assert_eq!(apply_render("2222", json!({"password": "second"})).await, first);
    witness.assert_untouched().await;

    // A key that is new is added.
    apply_render("3333", json!({"password": "third", "token": "new"})).await;
    let member = case.member("a");
    let live = case
        .until("the key", async || {
            Some(member.get("Secret", "login").await).filter(|it| it["data"]["token"].is_string())
        })
        .await;
    assert_eq!([secret_value(&live, "password"), secret_value(&live, "token")], ["first", "new"]);
    witness.after_calm().await.assert_undisturbed();
}

#[tokio::test]
async fn a_field_that_is_kept_live_is_left_as_the_member_has_it() {
    let case = Case::one("keep-live").await;
    let path = "/spec/template/metadata/annotations/checksum";
    let db = |value| Workload::db().sets(path, value).spec("/keepLive", json!([{"kind": "StatefulSet", "path": path}]));
    case.roll_out(&db("first")).await;
    let witness = case.witness().await;
    case.roll_out(&db("second")).await;
    witness.assert_untouched().await;
    assert_eq!(case.member("a").get("StatefulSet", "db").await.text(path), Some("first"));
}

#[tokio::test]
async fn a_secret_with_overwrite_is_staged_and_rolls_back() {
    let case = Case::in_members("overwrite", &["a", "b"]).await;
    let password = async |member| secret_value(&case.member(member).get("Secret", "login").await, "password");
    let db = Workload::db()
        .replicas(1)
        .using_secret("login")
        .spec("/secrets", json!([{"name": "login", "overwrite": true}]));
    case.hub.apply(&secret("login", json!({"password": "first"}))).await;
    case.roll_out(&db).await;

    let witness = case.witness().await;
    case.hub.apply(&secret("login", json!({"password": "second"}))).await;
    case.status_when("db", "revision 2", |status| (status.completed_revision == Some(2)).then_some(())).await;
    assert_eq!(witness.timeline().await.assert_safe().stops().len(), 2);

    case.apply(&db.image("unpullable")).await;
    case.reports("ImagePullFailed").await;
    case.hub.apply(&secret("login", json!({"password": "third"}))).await;
    let failed = |status: &ballast_core::spec::WorkloadStatus| status.revision == 4 && status.clusters.failed == 1;
    case.status_when("db", "revision 4 to fail", |status| failed(status).then_some(())).await;
    for member in ["a", "b"] {
        case.tags_become(member, &["1"]).await;
        assert_eq!(password(member).await, "second");
    }
}

#[tokio::test]
async fn a_rollback_restores_a_live_password_that_the_hub_never_knew() {
    let case = Case::one("own-password").await;
    let db = |overwrite: bool| {
        Workload::db().using_secret("login").spec("/secrets", json!([{"name": "login", "overwrite": overwrite}]))
    };
    case.hub.apply(&secret("login", json!({"password": "from-the-hub"}))).await;
    case.roll_out(&db(false)).await;
    let member = case.member("a");
    member.set("Secret", "login", "/stringData/password", "rotated-here").await;

    let witness = case.witness().await;
    case.apply(&db(true).image("unpullable")).await;
    case.reports("ImagePullFailed").await;
    case.tags_become("a", &["1"; 3]).await;
    assert_eq!(secret_value(&member.get("Secret", "login").await, "password"), "rotated-here");
    witness.after_calm().await.assert_stops(&["a/db-2", "a/db-2"]);
}

fn job(name: &str, hooks: &str, weight: i32, tag: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "job", "image": format!("job:{tag}")}]});
    let annotations = json!({"helm.sh/hook": hooks, "helm.sh/hook-weight": weight.to_string()});
    object(
        "Job",
        name,
        json!({"metadata": {"annotations": annotations}, "spec": {"backoffLimit": 0, "template": {"spec": pod}}}),
    )
}

#[tokio::test]
async fn a_late_job_that_only_an_apply_would_refuse_stops_no_pod() {
    let case = Case::one("job-env").await;
    let db = Workload::db().replicas(1);
    case.roll_out(&db).await;
    let witness = case.witness().await;
    // Only a kubelet can tell which of these wins, so they cannot be folded into one.
    let optional = json!({"configMapKeyRef": {"name": "modes", "key": "mode", "optional": true}});
    let twice = json!([{"name": "MODE", "value": "a"}, {"name": "MODE", "valueFrom": optional}]);
    let db = db.image("2").with(job("migrate", "post-upgrade", 0, "1"));
    case.apply(&db.edit("Job", "migrate", &format!("{CONTAINER}/env"), twice)).await;
    assert_contains(&case.reports("InvalidSpec").await.message, "MODE");
    witness.assert_untouched().await;
}

#[tokio::test]
async fn jobs_run_by_phase_and_weight_once_for_each_revision() {
    let case = Case::one("jobs").await;
    let db = Workload::db()
        .replicas(1)
        .with(job("backup", "pre-upgrade", 5, "1"))
        .with(job("check", "pre-install,pre-upgrade", -1, "1"))
        .with(job("seed", "post-install", 0, "1"))
        .with(job("migrate", "post-upgrade", 0, "1"));
    let started = async |witness: &Witness<'_>| {
        let seen = witness.after_calm().await;
        seen.of(Change::PodCreated).iter().map(|pod| pod.name.split('-').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let witness = case.witness().await;
    case.roll_out(&db).await;
    let mut installed = started(&witness).await;
    installed[1..].sort();
    assert_eq!(installed, ["check", "db", "seed"]);

    let witness = case.witness().await;
    case.roll_out(&db.clone().image("2")).await;
    assert_eq!(started(&witness).await, ["check", "backup", "db", "migrate"]);

    let witness = case.witness().await;
    case.member("a").delete("Service", "db").await;
    case.until("the repair", async || case.member("a").find("Service", "db").await).await;
    assert_eq!(started(&witness).await, [""; 0]);

    case.apply(&db.image("3").with(job("backup", "pre-upgrade", 5, "crash"))).await;
    assert_eq!(case.reports("HookFailed").await.object, "Job/backup");
    assert!(!witness.timeline().await.stops().contains(&"a/db-0".into()));
}

#[tokio::test]
async fn deployments_follow_the_sets_and_can_fail_the_revision() {
    let case = Case::one("deployment").await;
    let db = |tag: &str, proxy: &str| {
        let pod = json!({"metadata": {"labels": {"app": "proxy"}}, "spec": {"containers": [{"name": "proxy", "image": format!("proxy:{proxy}")}]}});
        let spec = json!({"selector": {"matchLabels": {"app": "proxy"}}, "template": pod});
        Workload::of("db", [object("Deployment", "proxy", json!({"spec": spec})), stateful_set("db")])
            .replicas(1)
            .image(tag)
    };
    case.roll_out(&db("1", "1")).await;
    let witness = case.witness().await;
    case.roll_out(&db("2", "2")).await;
    assert_eq!(witness.timeline().await.of(Change::PodReady)[0].name, "db-0");

    let recreating = db("2", "2").edit("Deployment", "proxy", "/spec/strategy/type", "Recreate");
    for (workload, strategy) in [(recreating, "Recreate"), (db("2", "2"), "RollingUpdate")] {
        case.roll_out(&workload).await;
        assert_eq!(case.member("a").get("Deployment", "proxy").await["spec"]["strategy"]["type"], strategy);
    }

    case.apply(&db("2", "never-ready").spec("/rollout/podTimeout", "3s")).await;
    assert_eq!(case.reports("ReadyTimeout").await.object, "Deployment/proxy");
    case.tags_become("a", &["2", "2"]).await;
}

#[tokio::test]
async fn a_secret_whose_values_stay_restarts_nothing_however_the_hub_names_it() {
    let case = Case::one("same-values").await;
    let db = |overwrite: bool| {
        Workload::db().using_secret("login").spec("/secrets", json!([{"name": "login", "overwrite": overwrite}]))
    };
    case.hub.apply(&secret("login", json!({"password": "x"}))).await;
    case.roll_out(&db(false)).await;
    let witness = case.witness().await;
    case.roll_out(&db(true)).await;
    case.hub.delete("FleetWorkload", "db").await;
    case.gone(&case.hub, "FleetWorkload", "db").await;
    case.roll_out(&db(true)).await;
    case.roll_out(&db(false)).await;
    witness.after_calm().await.assert_undisturbed();
}

#[tokio::test]
async fn status_says_why_a_check_has_not_passed_yet() {
    let case = Case::one("unpassed").await;
    let db = Workload::db().replicas(1);
    case.roll_out(&db).await;
    // The lab's pods have the loopback address. Nothing listens at a port that is only bound.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let port = socket.local_addr().unwrap().port();
    for (phase, tag) in [("beforeStop", "2"), ("afterStart", "3")] {
        let hooks = json!([{phase: [{"httpGet": {"port": port, "path": "/"}}]}]);
        case.apply(&db.clone().image(tag).spec("/hooks", hooks)).await;
        let why = format!("{phase}[0]: it has not passed yet: Connection refused");
        case.until(&why, async || case.ballast(&["status", "db"]).await.contains(&why).then_some(())).await;
    }
}

#[tokio::test]
async fn a_job_that_runs_out_of_time_is_stopped() {
    let case = Case::one("slow-job").await;
    let db = Workload::db().replicas(1).with(job("migrate", "pre-upgrade", 0, "unschedulable"));
    case.roll_out(&db).await;
    case.apply(&db.image("2").spec("/rollout/podTimeout", "3s")).await;
    case.reports("HookFailed").await;
    assert_eq!(case.member("a").get("Job", "migrate").await["spec"]["suspend"], true);
}
