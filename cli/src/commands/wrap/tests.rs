use std::os::unix::fs::PermissionsExt;

use super::*;

fn chart(password: &str, replicas: u32) -> String {
    format!(
        r#"
apiVersion: v1
kind: Secret
metadata: {{name: db, namespace: data}}
stringData: {{password: {password}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{name: db, namespace: data}}
spec:
  replicas: {replicas}
  template:
    metadata:
      annotations: {{checksum/secret: sum-of-{password}, team: data}}
    spec:
      containers: [{{name: db, image: "db:1", args: ["echo one\necho two\n"]}}]
      volumes: [{{name: password, secret: {{secretName: db, defaultMode: 0440}}}}]
---
apiVersion: v1
kind: Pod
metadata: {{name: db-test, annotations: {{helm.sh/hook: test}}}}
---
apiVersion: batch/v1
kind: Job
metadata: {{name: migrate, annotations: {{helm.sh/hook: "pre-upgrade, pre-rollback"}}}}
"#
    )
}

fn documents(text: &str) -> Vec<Document> {
    let objects = files::parse(text.as_bytes()).unwrap();
    objects.into_iter().map(|object| Document { origin: "chart.yaml".into(), object }).collect()
}

fn wrapped(base: &str, others: &[&str]) -> Result<Wrapped> {
    let others = others.iter().map(|it| (selector::parse("region=eu").unwrap(), documents(it))).collect();
    wrap(&WorkloadKey::new("data", "db"), WorkloadSpec::default(), documents(base), others)
}

#[test]
fn a_chart_becomes_a_workload_its_secrets_and_an_override() {
    let other = chart("other", 5) + "---\n{apiVersion: v1, kind: Secret, metadata: {name: tls}, data: {key: eA==}}";
    let Wrapped { workload, secrets, notes } = wrapped(&chart("hunter2", 3), &[&other]).unwrap();
    let yaml = Screen::yaml_stream(&[vec![workload], secrets].concat()).unwrap();
    insta::assert_snapshot!(format!("{}\n\n{yaml}", notes.join("\n")));
}

#[test]
fn two_renders_of_one_chart_give_the_same_workload() {
    let [first, second] = ["one", "two"].map(|password| wrapped(&chart(password, 3), &[]).unwrap());
    assert_eq!(first.workload, second.workload);
    assert_ne!(first.secrets, second.secrets);
}

#[test]
fn bad_manifests_are_refused_with_the_cause() {
    let good = chart("x", 3);
    for (text, cause) in [
        (good.replace("namespace: data", "namespace: other"), "it is in the namespace other"),
        (good.replace("kind: StatefulSet", "kind: Deployment"), "at least one StatefulSet"),
        (format!("{good}---{good}"), "listed twice"),
        (good.replace("kind: Secret", "kind: secret"), "its values would go to Git"),
        (good.replace("kind: Secret", "kind: Secert"), "its values would go to Git"),
        (chart("12345", 3), "stringData.password is not text"),
    ] {
        let error = format!("{:#}", wrapped(&text, &[]).err().unwrap());
        assert!(error.contains(cause) && !error.contains("12345"), "{error}");
    }
}

#[test]
fn the_secrets_file_is_private_and_replaces_only_secrets() {
    let folder = tempfile::tempdir().unwrap();
    let (path, secrets) = (folder.path().join("secrets.yaml"), wrapped(&chart("x", 3), &[]).unwrap().secrets);
    fs::write(&path, "").unwrap();
    write_secrets(&path, &secrets).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(files::parse(&fs::read(&path).unwrap()).unwrap(), secrets);

    fs::write(&path, chart("x", 3)).unwrap();
    assert!(write_secrets(&path, &secrets).is_err());
    assert_eq!(fs::read_to_string(&path).unwrap(), chart("x", 3));
}
