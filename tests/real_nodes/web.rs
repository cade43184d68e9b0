//! A small web server to roll out: BusyBox's, with one script. It drops whatever it is doing when told to stop.

use std::{fs, os::unix::fs::PermissionsExt};

use anyhow::Result;
use ballast_lab::node::Image;
use serde_json::{Value, json};

use crate::{
    fleet::{EDGE, Fleet, HUB},
    support::{Workload, objects::object},
};

pub const SLOW: &str = "/cgi-bin/web/slow";
pub const IDLE: &str = "/cgi-bin/web/idle";
pub const CAUGHT_UP: &str = "/cgi-bin/web/caught-up";
/// Commands that keep a pod from ever draining, let it again, and make it unready.
pub const STICK: &str = "touch /tmp/busy.forever";
pub const UNSTICK: &str = "rm /tmp/busy.forever";
pub const BREAK: &str = "rm /www/index.html";

pub async fn load(fleet: &Fleet) -> Result<()> {
    let root = fleet.lab.dir().join("web");
    Image::add_busybox(&root)?;
    fs::create_dir(root.join("tmp"))?;
    fs::create_dir_all(root.join("www/cgi-bin"))?;
    fs::write(root.join("www/index.html"), "ready")?;
    fs::write(root.join("www/cgi-bin/web"), include_str!("web.sh"))?;
    fs::set_permissions(root.join("www/cgi-bin/web"), fs::Permissions::from_mode(0o755))?;
    let serve = "trap exit TERM; httpd -f -p 8080 -h /www & wait";
    fleet
        .load("web:1", &root, json!({"Entrypoint": ["/bin/sh", "-c", serve], "Env": ["PATH=/bin"]}), &[HUB, EDGE])
        .await
}

/// A set `web` of two pods, and a Service that selects them by the label `serving`.
pub fn web(version: &str) -> Workload {
    let labels = json!({"app": "web", "serving": "true"});
    let container = json!({
        "name": "web",
        "image": "web:1",
        "env": [{"name": "VERSION", "value": version}],
        "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5},
    });
    let set = json!({
        "replicas": 2,
        "serviceName": "web",
        "podManagementPolicy": "Parallel",
        // Time for kube-proxy to send requests to a new pod before the next one leaves.
        "minReadySeconds": 1,
        "selector": {"matchLabels": {"app": "web"}},
        "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
    });
    let service = json!({"type": "NodePort", "selector": labels, "ports": [{"port": 8080}]});
    let manifests = [("StatefulSet", set), ("Service", service)];
    Workload::of("web", manifests.map(|(kind, spec)| object(kind, "web", json!({"spec": spec}))))
}

pub fn get(path: &str, timeout: &str) -> Value {
    json!([{"httpGet": {"port": 8080, "path": path}, "timeout": timeout}])
}

/// With hooks that take a pod out of the Service and wait for it to be idle.
pub fn drained(version: &str, timeout: &str) -> Workload {
    web(version).spec("/hooks", json!([{"trafficLabel": "serving", "beforeStop": get(IDLE, timeout)}]))
}
