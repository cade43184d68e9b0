//! When Jobs run, and what becomes of them.

use ballast_lab::Change;

use crate::harness::*;

fn started(seen: &Seen) -> Vec<&str> {
    seen.of(Change::PodCreated).iter().map(|pod| pod.name.split('-').next().unwrap()).collect()
}

#[tokio::test]
async fn a_job_that_the_pods_wait_for_is_named_and_can_start_early() {
    let case = Case::one("job-early").await;
    let (member, db) = (case.member("a"), Workload::db().replicas(1));
    case.roll_out(&db).await;
    let migrate = |annotations| annotated_job("migrate", "1", annotations);
    let waiting = db.clone().image("never-ready").spec("/rollout/podTimeout", "3s");
    case.apply(&waiting.with(migrate(json!({"helm.sh/hook": "post-upgrade"})))).await;
    assert_contains(&case.reports("ReadyTimeout").await.message, "Job/migrate follows the pods");

    // The pod is held back until the Job has passed, as an init container would hold it.
    let held =
        db.sets("/spec/template/metadata/annotations", json!({ballast_lab::simulator::READY: "false"})).image("2");
    let early = migrate(json!({"helm.sh/hook": "post-upgrade", "ballast.dev/start": "early"}));
    let witness = case.witness().await;
    case.apply(&held.with(early).with(annotated_job("later", "1", json!({})))).await;
    case.until("the Job", async || member.find("Job", "migrate").await?.condition("Complete").map(drop)).await;
    case.tags_become("a", &["2!", "1!"]).await;
    assert_eq!(member.find("Job", "later").await, None);
    member.annotate("Pod", "db-0", ballast_lab::simulator::READY, "true").await;
    case.ready("db").await;
    assert_eq!(started(&witness.timeline().await).iter().filter(|name| **name == "migrate").count(), 1);
}

#[tokio::test]
async fn an_early_job_does_not_outlive_a_change_that_fails() {
    let case = Case::one("job-suspended").await;
    let job = |tag| annotated_job("migrate", tag, json!({"ballast.dev/start": "early"}));
    let db = Workload::db().replicas(1);
    case.roll_out(&db.clone().with(job("1"))).await;
    case.apply(&db.image("crash").with(job("never-ready"))).await;
    assert_contains(&case.reports("CrashLooping").await.message, "Job/migrate had not finished");
    assert_eq!(case.member("a").get("Job", "migrate").await["spec"]["suspend"], true);
}

#[tokio::test]
async fn argo_cds_hooks_and_waves_map_to_phases_and_its_other_hooks_never_run() {
    let case = Case::one("job-argo").await;
    let hook = |name: &str, hook: &str| annotated_job(name, "1", json!({"argocd.argoproj.io/hook": hook}));
    let wave = |name: &str, wave: &str| annotated_job(name, "1", json!({"argocd.argoproj.io/sync-wave": wave}));
    let never = ["PostDelete", "PreDelete", "SyncFail", "Skip"].map(|it| hook(&it.to_lowercase(), it));
    let jobs = [wave("last", "5"), hook("post", "PostSync"), hook("pre", "PreSync,SyncFail"), wave("first", "-1")];
    let db = Workload::db().replicas(1);
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.roll_out(&jobs.into_iter().chain(never).fold(db.image("2"), Workload::with)).await;
    assert_eq!(started(&witness.timeline().await), ["first", "pre", "db", "post", "last"]);
}

#[tokio::test]
async fn a_job_is_deleted_after_the_result_that_its_policy_names() {
    let case = Case::one("job-policy").await;
    let member = case.member("a");
    let job = |name, tag, policy| {
        annotated_job(
            name,
            tag,
            json!({"helm.sh/hook": "pre-install,pre-upgrade", "helm.sh/hook-delete-policy": policy}),
        )
    };
    let db = Workload::db().replicas(1).with(job("goes", "1", "before-hook-creation, hook-succeeded"));
    case.roll_out(&db.clone().with(job("stays", "1", "hook-failed"))).await;
    assert_eq!(member.list("Job").await.iter().map(Value::name).collect::<Vec<_>>(), ["stays"]);
    case.apply(&db.with(job("stays", "crash", "hook-failed"))).await;
    case.reports("HookFailed").await;
    assert_eq!(member.get("Job", "stays").await["spec"]["ttlSecondsAfterFinished"], 300);
}

#[tokio::test]
async fn a_newer_revision_lets_a_running_job_finish() {
    let case = Case::one("job-running").await;
    let (member, db) = (case.member("a"), Workload::db().replicas(1));
    case.roll_out(&db).await;
    let mut job = annotated_job("migrate", "1", json!({"helm.sh/hook": "pre-upgrade"}));
    job.put("/spec/template/metadata/annotations", json!({ballast_lab::simulator::READY_AFTER_MS: "5000"}));
    case.apply(&db.clone().image("2").with(job.clone())).await;
    let running = case
        .until("the Job", async || member.find("Job", "migrate").await.filter(|it| it["status"]["active"] == 1))
        .await;
    case.apply(&db.image("3").with(job)).await;
    calm().await;
    let later = member.get("Job", "migrate").await;
    assert!(later["metadata"]["uid"] == running["metadata"]["uid"] && !later.is_terminating());
    case.ready("db").await;
}

#[tokio::test]
async fn a_job_whose_pod_would_jam_a_disruption_budget_is_refused() {
    let case = Case::one("job-budget").await;
    let db = Workload::db().replicas(2).with(disruption_budget("db", "maxUnavailable", 1));
    case.roll_out(&db).await;
    let mut job = annotated_job("migrate", "1", json!({"helm.sh/hook": "pre-upgrade"}));
    job.put("/spec/template/metadata/labels", json!({"app": "db"}));
    case.apply(&db.image("2").with(job)).await;
    assert_contains(&case.reports("UnsafeChange").await.message, "Job/migrate");
}

fn migrating(tag: &str) -> Workload {
    Workload::db().replicas(1).image(tag).with(annotated_job("migrate", tag, json!({"helm.sh/hook": "pre-upgrade"})))
}

#[tokio::test]
async fn a_rollback_runs_upgrade_jobs_only_in_a_cluster_that_it_moves_forward() {
    let case = Case::in_members("job-rollback", &["a", "b"]).await;
    let db = |tag| migrating(tag).spec("/secrets", json!([{"name": "keys"}]));
    let completes = async |revision| {
        case.status_when("db", "a revision", |it| (it.completed_revision == Some(revision)).then_some(())).await;
    };
    case.hub.apply(&secret("keys", json!({"first": "x"}))).await;
    case.roll_out(&db("1")).await;
    case.ballast(&["pause", "db", "--cluster", "b"]).await;
    for (tag, revision) in [("2", 2), ("3", 3)] {
        case.apply(&db(tag)).await;
        completes(revision).await;
    }
    let witness = case.witness().await;
    case.ballast(&["rollback", "db", "--to", "2"]).await;
    completes(4).await;
    case.ballast(&["resume", "db", "--cluster", "b"]).await;
    case.tags_become("b", &["2", "2!"]).await;
    case.ready("db").await;
    // Nor does a new key make an upgrade of it.
    case.hub.apply(&secret("keys", json!({"first": "x", "second": "y"}))).await;
    completes(5).await;
    let seen = witness.timeline().await;
    assert_eq!(started(&Seen(seen.filter(|it| it.cluster == "a"))), ["db"]);
    assert_eq!(started(&Seen(seen.filter(|it| it.cluster == "b"))), ["migrate", "db"]);
}

#[tokio::test]
async fn a_cluster_that_is_taken_up_again_runs_the_upgrade_hooks_that_it_missed() {
    let case = Case::one("job-readopted").await;
    let db = |tag| migrating(tag).with(annotated_job("seed", "1", json!({})));
    case.roll_out(&db("1")).await;
    case.hub.delete("FleetWorkload", "db").await;
    case.gone(&case.hub, "FleetWorkload", "db").await;
    let witness = case.witness().await;
    case.roll_out(&db("2")).await;
    assert_eq!(started(&witness.timeline().await), ["migrate", "db"]);
}
