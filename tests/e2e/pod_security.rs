//! What a workload's pods may do to a member's nodes.

use ballast_core::member::{ownership::fill, pod_security::violations};
use ballast_lab::ClusterSpec;

use crate::harness::*;

const ENFORCE: &str = "pod-security.kubernetes.io/enforce";
const PRIVILEGED: &str = "/spec/template/spec/containers/0/securityContext/privileged";

async fn set_level(member: &Objects, namespace: &str, level: impl Into<Value>) {
    member.set("Namespace", namespace, "/metadata/labels/pod-security.kubernetes.io~1enforce", level).await;
}

async fn assert_refused(case: &Case, workload: &Workload, object: &str, field: &str) {
    case.apply(workload).await;
    let refusal = case.reports("AdmissionDenied").await;
    assert_eq!(refusal.object, object);
    assert_contains(&refusal.field, field);
    assert_contains(&refusal.message, "baseline");
}

#[tokio::test]
async fn pods_of_every_kind_are_held_to_baseline_until_the_namespace_allows_more() {
    let case = Case::one("unlabelled").await;
    let member = case.prepare_member("a").await;
    let witness = case.witness().await;
    let db = Workload::db().replicas(1);
    let pod = json!({"hostPID": true, "restartPolicy": "Never", "containers": [{"name": "task", "image": "task:1"}]});
    let job = json!({"spec": {"template": {"spec": pod}}});
    let mut deployment = object("Deployment", "proxy", json!({"spec": {"selector": {"matchLabels": {"app": "p"}}}}));
    deployment.put("/spec/template", json!({"metadata": {"labels": {"app": "p"}}, "spec": pod}));
    deployment.put("/spec/template/spec/restartPolicy", Value::Null);
    let nightly = object("CronJob", "backup", json!({"spec": {"schedule": "0 0 * * *", "jobTemplate": job}}));
    let patch = object("StatefulSet", "db", json!({"spec": {"template": {"spec": {"hostIPC": true}}}}));
    let overridden = db.clone().spec("/overrides", json!([{"clusters": {}, "patches": [patch]}]));
    for (workload, object, field) in [
        (db.clone().sets(PRIVILEGED, true), "StatefulSet/db", "containers[db].securityContext.privileged"),
        (db.clone().with(deployment), "Deployment/proxy", "spec.template.spec.hostPID"),
        (db.clone().with(object("Job", "migrate", job.clone())), "Job/migrate", "hostPID"),
        (db.clone().with(nightly), "CronJob/backup", "spec.jobTemplate.spec.template.spec.hostPID"),
        (overridden, "StatefulSet/db", "hostIPC"),
    ] {
        assert_refused(&case, &workload, object, field).await;
    }
    witness.assert_untouched().await;
    set_level(&member, "unlabelled", "privileged").await;
    case.ready("db").await;
}

#[tokio::test]
async fn a_privileged_set_that_runs_is_adopted_patched_and_rolled_back_but_gains_nothing() {
    let case = Case::one("runs-privileged").await;
    let member = case.prepare_member("a").await;
    let mut db = Workload::db().replicas(1).sets(PRIVILEGED, true).spec("/adopt", true);
    member.create_as("helm", &db.manifests()[0]).await;
    case.tags_become("a", &["1"]).await;
    case.roll_out(&db).await;
    let db = db.image("2");
    case.roll_out(&db).await;

    let root = json!([{"name": "root", "hostPath": {"path": "/"}}]);
    assert_refused(&case, &db.clone().sets("/spec/template/spec/volumes", root), "StatefulSet/db", "hostPath").await;
    // A kept field must not carry the right over to another container.
    let containers = json!([{"name": "other", "image": "db:2"}, {"name": "db", "image": "db:2"}]);
    let kept = json!([{"kind": "StatefulSet", "path": format!("{CONTAINER}/securityContext")}]);
    let moved = db.clone().sets("/spec/template/spec/containers", containers).spec("/keepLive", kept);
    assert_refused(&case, &moved, "StatefulSet/db", "containers[other]").await;

    let hardened = db.clone().sets(PRIVILEGED, Value::Null);
    case.apply(&hardened.clone().image("crash")).await;
    case.reports("CrashLooping").await;
    case.tags_become("a", &["2"]).await;
    // Once the right is given up, only the very manifest that had it may come back.
    case.roll_out(&hardened.image("3")).await;
    assert_refused(&case, &db.clone().image("4"), "StatefulSet/db", "privileged").await;
    case.roll_out(&db).await;
}

#[tokio::test]
async fn a_confined_agent_goes_by_the_namespaces_label_or_its_own_flag() {
    let case = Private::one("confined-privileged").await;
    let db = Workload::db().replicas(1).sets(PRIVILEGED, true);
    assert_refused(&case, &db, "StatefulSet/db", "privileged").await;
    set_level(&case.member("a"), "confined-privileged", "privileged").await;
    case.ready("db").await;

    set_level(&case.member("a"), "confined-privileged", Value::Null).await;
    assert_refused(&case, &db.sets("/spec/template/spec/hostPID", true), "StatefulSet/db", "hostPID").await;
    case.a().agent.restart_with(|launch| launch.switch("--allow-privileged")).unwrap();
    case.ready("db").await;
}

#[tokio::test]
async fn a_namespace_is_made_without_a_level_where_the_agent_may_not_set_one() {
    let case = Case::one("no-updatepsa").await;
    let member = case.member("a");
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["namespaces"]});
    let unlabelled = format!("!has(object.metadata.labels) || !('{ENFORCE}' in object.metadata.labels)");
    let check = json!({"expression": format!("!object.metadata.name.startsWith('no-updatepsa') || {unlabelled}")});
    let policy = json!({"spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}});
    member.apply(&object("ValidatingAdmissionPolicy", "updatepsa", policy)).await;
    let binding = json!({"spec": {"policyName": "updatepsa", "validationActions": ["Deny"]}});
    member.apply(&object("ValidatingAdmissionPolicyBinding", "updatepsa", binding)).await;
    let probe = object("Namespace", "no-updatepsa-probe", json!({"metadata": {"labels": {ENFORCE: "baseline"}}}));
    case.until("the policy", async || member.try_create(&probe).await.err()).await;

    let db = Workload::db().replicas(1);
    case.roll_out(&db).await;
    assert_refused(&case, &db.sets(PRIVILEGED, true), "StatefulSet/db", "privileged").await;
}

#[tokio::test]
async fn a_new_namespace_keeps_the_clusters_stricter_default() {
    let case = Case::one("strict").await;
    let (cluster, _agent) = own_member("strict", ClusterSpec::new("strict").pod_security("restricted")).await;
    case.apply(&Workload::db().replicas(1).spec("/clusters", json!({"matchLabels": {"case": "strict"}}))).await;
    let member = Objects::new(&cluster, "strict");
    let namespace = case.until("the namespace", async || member.find("Namespace", "strict").await).await;
    assert_eq!(namespace.label(ENFORCE), None);
    assert_contains(&case.reports("AdmissionDenied").await.message, "restricted");
}

#[tokio::test]
async fn the_agents_baseline_is_that_of_the_api_server() {
    let case = Case::one("baseline").await;
    let member = case.prepare_member("a").await;
    set_level(&member, "baseline", "baseline").await;
    let minor: u32 = case.cluster("a").client().apiserver_version().await.unwrap().minor.parse().unwrap();

    // Each is a part of a pod or a container, with the release of Kubernetes from which the standard is as it is now.
    let context = |field: &str, value: Value| (30, json!({"securityContext": {field: value}}));
    let mut shared = vec![context("runAsUser", json!(0))];
    for profile in ["appArmorProfile", "seccompProfile"] {
        shared.extend(["RuntimeDefault", "Unconfined"].map(|kind| context(profile, json!({"type": kind}))));
        shared.push(context(profile, json!({"type": "Localhost", "localhostProfile": "db"})));
    }
    for kind in ["", "container_t", "container_init_t", "container_kvm_t", "container_engine_t", "spc_t"] {
        shared.push((31, context("seLinuxOptions", json!({"type": kind})).1));
    }
    shared.extend(["user", "role", "level"].map(|field| context("seLinuxOptions", json!({field: "s0"}))));

    let mut of_pods = shared.clone();
    for field in ["hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace"] {
        of_pods.extend([true, false].map(|on| (30, json!({field: on}))));
    }
    for (source, settings) in [("hostPath", json!({"path": "/"})), ("nfs", json!({"server": "nas", "path": "/"}))] {
        of_pods.push((30, json!({"volumes": [{"name": "extra", source: settings}]})));
    }
    let networking = "ip_local_port_range ip_local_reserved_ports ip_unprivileged_port_start ping_group_range ip_forward \
        tcp_fin_timeout tcp_keepalive_intvl tcp_keepalive_probes tcp_keepalive_time tcp_rmem tcp_syncookies tcp_wmem";
    let others = ["kernel.shm_rmid_forced", "kernel.shmmax", "net.core.somaxconn"].map(String::from);
    for name in networking.split(' ').map(|name| format!("net.ipv4.{name}")).chain(others) {
        of_pods.push((32, context("sysctls", json!([{"name": name, "value": "1"}])).1));
    }

    let mut of_containers = shared;
    for field in ["privileged", "allowPrivilegeEscalation"] {
        of_containers.extend([true, false].map(|on| context(field, json!(on))));
    }
    let capabilities = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID SETPCAP \
        SETUID SYS_CHROOT ALL CAP_CHOWN chown IPC_LOCK NET_ADMIN NET_RAW SYS_ADMIN SYS_NICE SYS_RESOURCE";
    of_containers.extend(capabilities.split(' ').map(|name| context("capabilities", json!({"add": [name]}))));
    of_containers.extend([0, 80].map(|port| (30, json!({"ports": [{"containerPort": 80, "hostPort": port}]}))));
    of_containers.extend(["Default", "Unmasked"].map(|kind| (33, context("procMount", json!(kind)).1)));
    for user in ["livenessProbe", "readinessProbe", "startupProbe", "lifecycle/postStart", "lifecycle/preStop"] {
        for (handler, host) in [("httpGet", ""), ("httpGet", "localhost"), ("tcpSocket", "localhost")] {
            let mut part = json!({});
            part.put(&format!("/{user}/{handler}"), json!({"port": 80, "host": host}));
            of_containers.push((34, part));
        }
    }

    let mut parts: Vec<_> = of_pods.into_iter().map(|(since, spec)| (since, json!({"spec": spec}))).collect();
    for (since, mut container) in of_containers {
        fill(&mut container, &json!({"name": "db", "image": "db:1"}));
        parts.push((since, json!({"spec": {"hostUsers": false, "containers": [container]}})));
        fill(&mut container, &json!({"restartPolicy": "Always"}));
        container.put("/name", "sidecar");
        parts.push((since, json!({"spec": {"hostUsers": false, "initContainers": [container]}})));
    }
    for profile in ["runtime/default", "localhost/db", "unconfined"] {
        let annotations = json!({"container.apparmor.security.beta.kubernetes.io/db": profile});
        parts.push((30, json!({"metadata": {"annotations": annotations}})));
    }
    let windows = json!({"hostNetwork": true, "securityContext": {"windowsOptions": {"hostProcess": true}}});
    parts.push((30, json!({"spec": windows})));

    for (_, mut pod) in parts.into_iter().filter(|(since, _)| *since <= minor) {
        fill(&mut pod, &object("Pod", "db", json!({"spec": {"containers": [{"name": "db", "image": "db:1"}]}})));
        let refusal = member.try_create(&pod).await.err().map(|error| error.to_string());
        assert!(refusal.as_ref().is_none_or(|it| it.contains("violates PodSecurity")), "{pod}: {refusal:?}");
        assert_eq!(violations(&pod).is_empty(), refusal.is_none(), "{pod}: {refusal:?}");
    }
}
