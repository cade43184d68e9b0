//! Kubernetes' `baseline` Pod Security Standard, which the agent enforces itself: most namespaces enforce nothing, and
//! a pod that breaks it can take its node over.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    bundle::{KeepLive, Manifest},
    id::ObjectId,
    member::{
        desired::keep_live,
        json::{Object, child},
    },
    outcome::{Failure, FailureReason},
};

/// The label that gives a namespace its level.
pub const ENFORCE: &str = "pod-security.kubernetes.io/enforce";
/// An annotation: the digest of the last manifest that broke rules which the object now keeps.
pub const LAST_PRIVILEGED: &str = "ballast.dev/last-privileged";

const APPARMOR_ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io/";
const PROFILES: &[&str] = &["RuntimeDefault", "Localhost"];
const SELINUX_TYPES: &[&str] = &["container_t", "container_init_t", "container_kvm_t", "container_engine_t"];
const CAPABILITIES: &[&str] = &[
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
const SYSCTLS: &[&str] = &[
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

/// A field, where `*` stands for each item of a list, and what it may hold besides nothing, false and zero.
type Rule = (&'static str, &'static [&'static str]);

const POD_RULES: &[Rule] =
    &[("hostNetwork", &[]), ("hostPID", &[]), ("hostIPC", &[]), ("securityContext.sysctls.*.name", SYSCTLS)];
const CONTAINER_RULES: &[Rule] = &[
    ("securityContext.privileged", &[]),
    ("securityContext.capabilities.add.*", CAPABILITIES),
    ("securityContext.procMount", &["Default"]),
    ("ports.*.hostPort", &[]),
    ("livenessProbe.httpGet.host", &[]),
    ("livenessProbe.tcpSocket.host", &[]),
    ("readinessProbe.httpGet.host", &[]),
    ("readinessProbe.tcpSocket.host", &[]),
    ("startupProbe.httpGet.host", &[]),
    ("startupProbe.tcpSocket.host", &[]),
    ("lifecycle.postStart.httpGet.host", &[]),
    ("lifecycle.postStart.tcpSocket.host", &[]),
    ("lifecycle.preStop.httpGet.host", &[]),
    ("lifecycle.preStop.tcpSocket.host", &[]),
];
const POD_AND_CONTAINER_RULES: &[Rule] = &[
    ("securityContext.windowsOptions.hostProcess", &[]),
    ("securityContext.appArmorProfile.type", PROFILES),
    ("securityContext.seccompProfile.type", PROFILES),
    ("securityContext.seLinuxOptions.type", SELINUX_TYPES),
    ("securityContext.seLinuxOptions.user", &[]),
    ("securityContext.seLinuxOptions.role", &[]),
];

/// One thing that a pod asks for and `baseline` forbids. Containers and volumes go by name, so reordering changes none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Violation {
    pub field: String,
    /// As JSON.
    pub value: String,
}

/// Of a pod, or of the pods that an object makes. It goes by shape, so custom kinds with a pod template count too.
pub fn violations(object: &Value) -> BTreeSet<Violation> {
    let mut found = BTreeSet::new();
    let templates = ["/spec/template", "/spec/jobTemplate/spec/template", "/template"];
    for pointer in templates.into_iter().chain((object["kind"] == "Pod").then_some("")) {
        let place: String = pointer.split('/').skip(1).map(|key| format!("{key}.")).collect();
        check_pod(object.at(pointer), &mut |field, value| {
            found.insert(Violation { field: format!("{place}{field}"), value: value.to_string() });
        });
    }
    found
}

fn check_pod(pod: &Value, report: &mut impl FnMut(String, &Value)) {
    let spec = &pod["spec"];
    check_rules(spec, "spec", POD_RULES, report);
    for list in ["initContainers", "containers", "ephemeralContainers"] {
        for container in spec.items(&child("", list)) {
            let place = format!("spec.{list}[{}]", container.text("/name").unwrap_or_default());
            check_rules(container, &place, CONTAINER_RULES, report);
        }
    }
    for volume in spec.items("/volumes").iter().filter(|volume| !volume["hostPath"].is_null()) {
        let name = volume.text("/name").unwrap_or_default();
        report(format!("spec.volumes[{name}].hostPath"), volume.at("/hostPath/path"));
    }
    for (key, profile) in pod.entries("/metadata/annotations").filter(|(key, _)| key.starts_with(APPARMOR_ANNOTATION)) {
        if !is_allowed(profile, &["runtime/default"])
            && !profile.as_str().is_some_and(|it| it.starts_with("localhost/"))
        {
            report(format!("metadata.annotations[{key}]"), profile);
        }
    }
}

fn check_rules(subject: &Value, place: &str, own_rules: &[Rule], report: &mut impl FnMut(String, &Value)) {
    for (field, allowed) in own_rules.iter().chain(POD_AND_CONTAINER_RULES) {
        let mut values = vec![subject];
        for key in field.split('.') {
            values = match key {
                "*" => values.into_iter().flat_map(|list| list.items("")).collect(),
                _ => values.into_iter().map(|parent| &parent[key]).collect(),
            };
        }
        for value in values.into_iter().filter(|value| !is_allowed(value, allowed)) {
            report(format!("{place}.{}", field.replace(".*", "")), value);
        }
    }
}

fn is_allowed(value: &Value, allowed: &[&str]) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty() || allowed.contains(&text.as_str()),
        Value::Bool(true) | Value::Array(_) | Value::Object(_) => false,
    }
}

/// Refuses a manifest that would break a rule which the object does not break already.
///
/// `admitted` has the manifests that were let in for it before. Since this one will be among them, it is judged both as
/// it is written and with the fields that are kept live.
pub fn check(
    manifest: &Manifest,
    live: Option<&Value>,
    admitted: &[&Manifest],
    kept: &[KeepLive],
) -> Result<(), Failure> {
    let mut object = manifest.value();
    let mut wanted = violations(&object);
    if let Some(live) = live {
        keep_live(&mut object, manifest.id(), live, kept);
        wanted.extend(violations(&object));
    }
    if wanted.is_empty() {
        return Ok(());
    }
    let returns = live.and_then(|live| live.annotation(LAST_PRIVILEGED)) == Some(&manifest.digest().to_string());
    let earlier =
        admitted.iter().copied().chain(returns.then_some(manifest)).flat_map(|manifest| violations(&manifest.value()));
    for known in live.into_iter().flat_map(violations).chain(earlier) {
        wanted.remove(&known);
    }
    wanted.pop_first().map_or(Ok(()), |new| Err(refusal(manifest.id(), new)))
}

fn refusal(object: &ObjectId, Violation { field, value }: Violation) -> Failure {
    let message = format!(
        "{value} violates PodSecurity \"baseline\"; to allow it, label the member's namespace {ENFORCE}=privileged, or \
         set allow.privileged in the agent's chart"
    );
    FailureReason::AdmissionDenied.because(message).on(object).at(field)
}

/// Keeps the way back open for a change that gives a privilege up, which the pods may turn out to need.
pub fn note_last_privileged(object: &mut Value, live: Option<&Value>, last_good: Option<&Manifest>) {
    let given_up = last_good.filter(|good| !violations(&good.value()).is_subset(&violations(object)));
    let noted = live.and_then(|live| live.annotation(LAST_PRIVILEGED)).map(String::from);
    object.annotate(LAST_PRIVILEGED, given_up.map(|good| good.digest().to_string()).or(noted));
}

pub fn allows_privileged(namespace: &Value) -> bool {
    namespace.label(ENFORCE) == Some("privileged")
}

/// Has Kubernetes hold the namespace to `baseline` too, and so the pods that Ballast never sees.
pub fn enforce_baseline(namespace: &mut Value) {
    namespace.put(&child("/metadata/labels", ENFORCE), "baseline");
}

/// A pod that `baseline` admits and `restricted` does not. Its dry run tells the two apart.
pub fn ordinary_pod() -> Value {
    let spec = json!({"containers": [{"name": "dry-run", "image": "dry-run"}]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "dry-run-"}, "spec": spec})
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::samples;

    fn privileged(kind: &str, template: &str) -> Value {
        let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "db"}});
        let container = json!({"name": "db", "securityContext": {"privileged": true}, "ports": [{"hostPort": 1}]});
        object.put(&format!("{template}/spec/containers"), json!([container]));
        object
    }

    #[test]
    fn every_kind_that_makes_pods_is_judged() {
        let plain = ["StatefulSet", "Deployment", "Job", "DaemonSet", "ReplicaSet", "ReplicationController"];
        let others = [("CronJob", "/spec/jobTemplate/spec/template"), ("PodTemplate", "/template"), ("Pod", "")];
        for (kind, template) in plain.map(|kind| (kind, "/spec/template")).into_iter().chain(others) {
            assert_eq!(violations(&privileged(kind, template)).len(), 2, "{kind}");
        }
    }

    #[test]
    fn a_violation_that_keep_live_hides_is_refused_before_it_can_count_as_known() {
        let manifest = Manifest::new(&privileged("StatefulSet", "/spec/template")).unwrap();
        let kept = KeepLive { kind: None, name: None, path: "/spec/template".into() };
        assert!(check(&manifest, Some(&json!({})), &[], &[kept]).is_err());
    }

    proptest! {
        #![proptest_config(samples::seeded())]

        #[test]
        fn only_what_is_new_is_refused(object in samples::damaged(privileged("StatefulSet", "/spec/template"))) {
            let Ok(manifest) = Manifest::new(&object) else { return Ok(()) };
            prop_assert_eq!(check(&manifest, None, &[], &[]).is_ok(), violations(&object).is_empty());
            prop_assert!(check(&manifest, Some(&object), &[], &[]).is_ok());
            prop_assert!(check(&manifest, None, &[&manifest], &[]).is_ok());
        }
    }
}
