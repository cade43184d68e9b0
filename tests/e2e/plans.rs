//! For each kind of change, what `ballast plan` said is what the member's API server then saw.

use std::{collections::BTreeMap, path::Path};

use crate::{
    harness::*,
    operators::{file, workload_file},
};

type Edit = fn(Workload) -> Workload;

const KINDS: [&str; 6] = ["ConfigMap", "Job", "PersistentVolumeClaim", "Secret", "Service", "StatefulSet"];

/// The exit code, and the effect in the one cluster. It checks that asking wrote nothing.
async fn plan(case: &Case, files: &[&str]) -> (i32, Value) {
    let witness = case.witness().await;
    let output = case.try_ballast(&[&["plan", "-o", "json", "--detailed-exit-code"], files].concat()).await;
    let plans: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(witness.writes(), []);
    (output.status.code().unwrap(), plans["items"][0]["groups"][0]["effect"].clone())
}

/// The member's objects, by `Kind/name`.
async fn inventory(case: &Case) -> BTreeMap<String, Value> {
    let mut all = BTreeMap::new();
    for kind in KINDS {
        all.extend(case.member("a").list(kind).await.into_iter().map(|it| (format!("{kind}/{}", it.name()), it)));
    }
    all
}

/// What became of one object, in a plan's words.
fn fate(name: &str, before: Option<&Value>, after: Option<&Value>) -> Vec<String> {
    let owned = |object: &Value| object.label("ballast.dev/workload").is_some();
    let verbs = match (before, after) {
        (None, Some(_)) if name.starts_with("Job/") => vec![("runs", true)],
        (None, Some(new)) => vec![("creates", owned(new) && !name.starts_with("PersistentVolumeClaim/"))],
        (Some(_), None) => vec![("deletes", true)],
        (Some(old), Some(new)) => {
            let differs = |pointer| old.at(pointer) != new.at(pointer);
            let replaced = differs("/metadata/uid");
            vec![
                (if name.starts_with("Job/") { "runs" } else { "recreates" }, replaced),
                ("updates", !replaced && (differs("/data") || differs("/spec/template"))),
                ("scales", differs("/spec/replicas")),
                ("grows", differs("/spec/resources")),
                ("adopts", !owned(old) && owned(new)),
                ("releases", owned(old) && !owned(new)),
            ]
        }
        (None, None) => Vec::new(),
    };
    verbs.into_iter().filter(|(_, happened)| *happened).map(|(verb, _)| format!("{verb} {name}")).collect()
}

/// Plans the files, applies them, and compares. Gives what was foretold.
async fn comes_true(case: &Case, files: &[&str]) -> Vec<String> {
    let (code, said) = plan(case, files).await;
    let (witness, before) = (case.witness().await, inventory(case).await);
    case.ballast(&[&["apply", "--wait", "--timeout", "90s"], files].concat()).await;
    let after = inventory(case).await;
    let names = before.keys().chain(after.keys().filter(|name| !before.contains_key(*name)));
    let mut happened: Vec<_> = names.flat_map(|name| fate(name, before.get(name), after.get(name))).collect();

    let mut foretold = Vec::new();
    for verb in ["adopts", "creates", "deletes", "grows", "recreates", "releases", "runs", "scales", "updates"] {
        foretold.extend(said[verb].as_array().unwrap().iter().map(|it| match (it.text("/set"), it.text("/claim")) {
            (Some(set), _) => format!("{verb} StatefulSet/{set}"),
            (_, Some(claim)) => format!("{verb} PersistentVolumeClaim/{claim}"),
            _ => format!("{verb} {}", it.as_str().unwrap()),
        }));
    }
    // Taking an object over writes Ballast's marks to it, which a plan counts as an update.
    foretold
        .retain(|it| !said.items("/adopts").iter().any(|name| *it == format!("updates {}", name.as_str().unwrap())));
    foretold.sort();
    happened.sort();
    assert_eq!(foretold, happened, "{said:#}");

    let count = |object: &Value, pointer| object.count(pointer).unwrap_or(0) as usize;
    let scaled_away: usize =
        said.items("/scales").iter().map(|it| count(it, "/from").saturating_sub(count(it, "/to"))).sum();
    assert_eq!(count(&said, "/restarts") + scaled_away, witness.timeline().await.stops().len(), "{said:#}");
    assert_eq!(code, if witness.writes().is_empty() { 0 } else { 6 }, "{said:#}");
    foretold
}

#[tokio::test]
async fn what_a_plan_said_is_what_then_happens() {
    fn job() -> Value {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "job", "image": "job:1"}]});
        object("Job", "migrate", json!({"spec": {"template": {"spec": pod}}}))
    }
    let case = Case::one("planned").await;
    case.prepare_member("a").await;
    let edits: [(&str, Edit); _] = [
        ("creates StatefulSet/db", |db| db.using_config(config_map("db", "1"))),
        ("", |db| db),
        ("updates StatefulSet/db", |db| db.image("2")),
        ("updates ConfigMap/db", |db| db.with(config_map("db", "2"))),
        ("recreates StatefulSet/db", |db| db.sets(CLAIM_LABEL, "daily")),
        ("grows PersistentVolumeClaim/data-db-0", |db| db.sets(SIZE, "2Gi")),
        ("scales StatefulSet/db", |db| db.replicas(3)),
        ("scales StatefulSet/db", |db| db.replicas(2)),
        ("creates StatefulSet/extra", |db| db.with(stateful_set("extra")).replicas(2)),
        ("releases StatefulSet/extra", |db| db.without("StatefulSet", "extra")),
        ("creates Service/front", |db| db.with(service("front", json!({"app": "db"})))),
        ("deletes Service/front", |db| db.without("Service", "front")),
        ("runs Job/migrate", |db| db.with(job())),
    ];
    let mut db = Workload::db().replicas(2);
    for (expected, edit) in edits {
        db = edit(db);
        let foretold = comes_true(&case, &["-f", &workload_file(&case, &db).await]).await;
        assert!(foretold.iter().any(|it| it == expected) || foretold.concat() == expected, "{expected}: {foretold:?}");
    }

    for (db, code, reason) in [
        (db.clone().sets("/spec/template/metadata/labels/path", "/metrics"), 3, "InvalidSpec"),
        (db.clone().using_secret("absent"), 4, "DependencyMissing"),
        (db.sets(WHEN_SCALED, "Delete").replicas(1), 5, "Approval"),
    ] {
        let (exit, said) = plan(&case, &["-f", &workload_file(&case, &db).await]).await;
        assert_eq!((exit, said.text("/cause/reason").unwrap_or("Approval")), (code, reason), "{said:#}");
        case.apply(&db).await;
        case.reports(reason).await;
    }
}

/// The manual's steps, with the real Helm and kubectl.
#[tokio::test]
async fn a_helm_release_is_adopted_as_planned_and_helm_then_forgets_it() {
    let (case, lab) = (Case::one("planned-adoption").await, fleet().await.lab());
    let in_member = async |program: &Path, line: &str| {
        let mut command = tokio::process::Command::new(program);
        command.current_dir(lab.dir()).args(line.split(' ')).args(["-n", &case.namespace, "--kubeconfig"]);
        let output = command.arg(case.cluster("a").kubeconfig()).output().await.unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    std::fs::create_dir_all(lab.dir().join("release/templates")).unwrap();
    file("release/Chart.yaml", &json!({"apiVersion": "v2", "name": "db", "version": "1.0.0"})).await;
    let login = object("Secret", "login", json!({"stringData": {"password": "{{ randAlphaNum 12 }}"}}));
    for manifest in Workload::db().replicas(1).using_secret("login").with(login).manifests() {
        file(&format!("release/templates/{}.yaml", manifest.text("/kind").unwrap()), manifest).await;
    }
    let (helm, kubectl) = (lab.helm().await.unwrap(), lab.kubectl());
    in_member(&helm, "install db ./release --create-namespace").await;
    case.tags_become("a", &["1"]).await;

    let installed = lab.dir().join("installed.yaml");
    std::fs::write(&installed, in_member(&helm, "get manifest db").await).unwrap();
    let (db, secrets) = wrap(&case, installed.to_str().unwrap(), &["--adopt"]).await;
    let foretold = comes_true(&case, &["-f", &workload_file(&case, &db).await, "-f", &secrets]).await;
    assert_eq!(foretold, ["adopts Secret/login", "adopts Service/db", "adopts StatefulSet/db"]);
    assert_contains(&case.ballast(&["status", "db"]).await, "do not run `helm uninstall`");

    assert!(case.member("a").get("Secret", "login").await.annotation("ballast.dev/handover").is_some());

    in_member(&kubectl, "delete secret -l owner=helm,name=db").await;
    in_member(&kubectl, "annotate statefulset,secret -l ballast.dev/workload=db ballast.dev/handover-").await;
    assert_eq!(in_member(&helm, "list --short").await, "");
    let quiet = async || (!case.ballast(&["status", "db"]).await.contains("helm")).then_some(());
    case.until("the note about Helm to go", quiet).await;
    assert_eq!(case.tags("a").await, ["1"]);
}

/// The workload that `ballast wrap` makes of a render, and the file of its Secrets.
async fn wrap(case: &Case, render: &str, flags: &[&str]) -> (Workload, String) {
    let secrets = format!("{render}.secrets");
    let arguments = ["wrap", "db", "--clusters", "ballast.dev/cluster=a", "--secrets-to", &secrets, "-f", render];
    let mut wrapped: Value = serde_saphyr::from_str(&case.ballast(&[&arguments, flags].concat()).await).unwrap();
    (Workload { name: "db".into(), spec: wrapped["spec"].take() }.spec("/rollout/settle", "0s"), secrets)
}

#[tokio::test]
async fn a_plan_takes_the_secrets_of_its_files_and_names_what_it_leaves_out() {
    let case = Case::one("planned-secrets").await;
    case.prepare_member("a").await;
    let mut chart =
        Workload::db().replicas(1).using_secret("login").with(secret("login", json!({"password": "first"})));
    let chart = file("chart.json", &json!({"apiVersion": "v1", "kind": "List", "items": chart.manifests()})).await;
    let (db, secrets) = wrap(&case, &chart, &[]).await;
    let db = workload_file(&case, &db.spec("/secrets/0/overwrite", true)).await;
    let foretold = comes_true(&case, &["-f", &db, "-f", &secrets]).await;
    assert_eq!(foretold, ["creates Secret/login", "creates Service/db", "creates StatefulSet/db"]);
    assert_eq!(comes_true(&case, &["-f", &db, "-f", &secrets]).await, [""; 0]);

    let edited = file("edited.json", &secret("login", json!({"password": "second"}))).await;
    let budget = file("budget.json", &object("FleetBudget", "nights", json!({"spec": {"maxConcurrent": 1}}))).await;
    for format in ["wide", "markdown", "json"] {
        let shown = case.ballast(&["plan", "-f", &db, "-f", &edited, "-f", &budget, "-o", format]).await;
        assert_contains(&shown, "FleetBudget/nights: a budget decides when");
        assert_contains(&shown, "data.password");
        assert!(!shown.contains("second") && !shown.contains("c2Vjb25k"), "{shown}");
    }
    let foretold = comes_true(&case, &["-f", &db, "-f", &edited]).await;
    assert_eq!(foretold, ["updates Secret/login", "updates StatefulSet/db"]);
}
