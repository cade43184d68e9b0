//! Kubelets, Jobs and the volume driver.
//!
//! A pod behaves as its image's tag says, or a value of the configuration that it read when it started: `crash`,
//! `crash-later`, `never-ready` or `rejected`. Any other is sound.

use ballast_core::member::json::Object;
use serde_json::{Map, Value, json};

use super::{Act, Move, claims_of, image_of, is_up};
use crate::{Cluster, Key, Kind};

pub fn moves(cluster: &Cluster, namespace: &str) -> Vec<Move> {
    let pods = cluster.list(Kind::Pod, namespace).filter_map(|(key, pod)| Some(of_pod(cluster, key, pod)?.on(key)));
    let jobs = cluster.list(Kind::Job, namespace).filter_map(|(key, job)| Some(of_job(job)?.on(key)));
    let claims = cluster.list(Kind::PersistentVolumeClaim, namespace);
    let growing = claims.filter(|(_, it)| it["status"]["capacity"] != it["spec"]["resources"]["requests"]);
    pods.chain(jobs).chain(growing.map(|(key, _)| Act::Provision.on(key))).collect()
}

fn of_pod(cluster: &Cluster, key: &Key, pod: &Value) -> Option<Act> {
    if pod.is_terminating() {
        Some(Act::RemovePod)
    } else if pod["status"].is_null() {
        let is_bound = |name| {
            let claim = cluster.get(&key.beside(Kind::PersistentVolumeClaim, name));
            claim.is_some_and(|claim| claim["status"]["phase"] == "Bound" && !claim.is_terminating())
        };
        (claims_of(pod).all(is_bound) && configuration(cluster, key, pod).is_some()).then_some(Act::StartPod)
    } else if pod["status"]["containerStatuses"].is_array() {
        // Each restart of a container that crashes reads the configuration again.
        let read = configuration(cluster, key, pod)?;
        (pod["status"]["read"].as_object() != Some(&read)).then_some(Act::StartPod)
    } else {
        (is_up(pod) && behaves(pod, "crash-later")).then_some(Act::Crash)
    }
}

fn of_job(job: &Value) -> Option<Act> {
    match (job["status"]["active"] == 1, job["spec"]["suspend"] == true) {
        (true, true) => Some(Act::SuspendJob),
        (true, false) => Some(Act::FinishJob),
        (false, false) if job["status"].is_null() => Some(Act::StartJob),
        (false, _) => None,
    }
}

/// The keys of the ConfigMaps and Secrets that the pod mounts, if all of those exist.
fn configuration(cluster: &Cluster, key: &Key, pod: &Value) -> Option<Map<String, Value>> {
    let mut values = Map::new();
    for volume in pod.items("/spec/volumes") {
        let map = volume["configMap"]["name"].as_str().map(|name| key.beside(Kind::ConfigMap, name));
        if let Some(source) = map.or(volume["secret"]["secretName"].as_str().map(|name| key.beside(Kind::Secret, name)))
        {
            values.extend(cluster.get(&source)?.entries("/data").map(|(key, value)| (key.clone(), value.clone())));
        }
    }
    Some(values)
}

fn behaves(pod: &Value, how: &str) -> bool {
    image_of(pod).rsplit(':').next() == Some(how) || pod.entries("/status/read").any(|(_, value)| value == how)
}

/// `status.read` is no field of Kubernetes'. It shows what the process has read.
pub fn start_pod(cluster: &mut Cluster, key: &Key, pod: &Value) {
    let mut started = pod.clone();
    started["status"] = json!({"phase": "Running", "read": configuration(cluster, key, pod)});
    if behaves(&started, "rejected") {
        started["status"] = json!({"phase": "Failed", "reason": "SysctlForbidden", "message": "it is not allowed"});
    } else if behaves(&started, "crash") {
        set_readiness(&mut started, false, &cluster.timestamp());
        set_crash_looping(&mut started);
    } else {
        let ready = !behaves(&started, "never-ready");
        set_readiness(&mut started, ready, &cluster.timestamp());
    }
    cluster.store(key, started);
}

pub fn crash(cluster: &mut Cluster, key: &Key) {
    let now = cluster.timestamp();
    cluster.edit(key, |pod| {
        set_readiness(pod, false, &now);
        set_crash_looping(pod);
    });
}

fn set_crash_looping(pod: &mut Value) {
    let waiting = json!({"reason": "CrashLoopBackOff", "message": "it crashes"});
    pod["status"]["containerStatuses"] = json!([{"name": "db", "restartCount": 5, "state": {"waiting": waiting}}]);
}

fn set_readiness(pod: &mut Value, ready: bool, now: &str) {
    let status = if ready { "True" } else { "False" };
    pod["status"]["conditions"] = json!([{"type": "Ready", "status": status, "lastTransitionTime": now}]);
}

impl Cluster {
    /// A pod's readiness probe starts to fail, or to pass again, for a reason of its own.
    pub fn set_ready(&mut self, key: &Key, ready: bool) {
        let now = self.timestamp();
        self.edit(key, |pod| set_readiness(pod, ready, &now));
    }
}

pub fn provision(claim: &mut Value) {
    claim["status"] = json!({"phase": "Bound", "capacity": claim["spec"]["resources"]["requests"]});
}

pub fn finish_job(job: &mut Value) {
    let result = if behaves(&job["spec"]["template"], "crash") { "Failed" } else { "Complete" };
    job["status"] = json!({"conditions": [{"type": result, "status": "True"}]});
}
