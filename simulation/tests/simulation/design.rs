//! A whole workload, as its author sees it: the manifests that it makes, the edits that it gets, and whether a cluster
//! runs it.

use std::collections::BTreeSet;

use ballast_core::{member::json::Object, quantity::Quantity};
use ballast_simulation::{Cluster, Kind, claims_of, image_of, is_up, ordinal_of, replicas_of};
use serde_json::{Value, json};

use crate::chance::{below, one_in, pick};

pub const SETS: [&str; 2] = ["db-a", "db-b"];
pub const TEMPLATES: [&str; 2] = ["data", "logs"];
pub const MOST_REPLICAS: u32 = 3;
/// A policy of the second cluster refuses pods that have it.
pub const BANNED: &str = "db:banned";
/// No API server accepts a set with it.
const NO_IMAGE: &str = "";
const BAD_IMAGES: [&str; 4] = ["db:crash", "db:crash-later", "db:never-ready", "db:rejected"];
const SIZE: &str = "/spec/resources/requests/storage";

#[derive(Clone, Debug, PartialEq)]
pub struct Design {
    pub sets: usize,
    pub replicas: u32,
    pub image: &'static str,
    /// In a ConfigMap, which pods read when they start.
    pub setting: &'static str,
    pub parallel: bool,
    pub subdomain: &'static str,
    pub gibibytes: u32,
    /// It has a second claim template.
    pub logs: bool,
    pub plain_claim: Option<&'static str>,
    pub delete_when_scaled: bool,
    pub delete_when_deleted: bool,
    /// The name of the pods' port, and whether the Service sends to that or to its number.
    pub port: &'static str,
    pub by_name: bool,
    /// The value of the label by which the Service selects.
    pub selected: &'static str,
    /// Each set has a disruption budget whose name ends so.
    pub budget: Option<&'static str>,
    /// The image of a Job that runs before the pods change.
    pub job: Option<&'static str>,
}

impl Design {
    pub fn random() -> Self {
        Self {
            sets: pick(&[1, 1, 2]),
            replicas: pick(&[1, 2, 2, 3, 3]),
            image: "db:1",
            setting: "slow",
            parallel: one_in(2),
            subdomain: "db",
            gibibytes: 1,
            logs: false,
            plain_claim: one_in(3).then_some("backups"),
            delete_when_scaled: one_in(3),
            delete_when_deleted: one_in(3),
            port: "sql",
            by_name: one_in(2),
            selected: "db",
            budget: one_in(2).then_some("budget"),
            job: one_in(4).then_some("migrate:1"),
        }
    }

    /// One or more edits on, and most often sound again if this one is not.
    pub fn edited(&self) -> Self {
        let mut next = if one_in(4) { self.clone() } else { self.mended(self.image) };
        while next == *self || one_in(3) {
            next.edit();
        }
        next
    }

    fn edit(&mut self) {
        let other = |now, [a, b]: [&'static str; 2]| if now == a { b } else { a };
        match below(32) {
            0..=4 => self.image = pick(&["db:1", "db:2", "db:3"]),
            5..=9 => self.image = pick(&BAD_IMAGES),
            10 => self.image = pick(&[NO_IMAGE, BANNED]),
            11 | 12 => self.setting = pick(&["slow", "fast", "crash"]),
            13..=17 => self.replicas = pick(&[0, 1, 1, 1, 2, 2, 2, 3, 3, 3]),
            18 => self.sets = 3 - self.sets,
            19 => self.subdomain = other(self.subdomain, ["db", "peers"]),
            20 => self.parallel ^= true,
            21 | 22 => self.gibibytes += 1,
            23 | 24 => self.logs ^= true,
            25 => self.plain_claim = pick(&[None, Some("backups"), Some("dumps")]),
            26 => self.delete_when_scaled ^= true,
            27 => self.port = other(self.port, ["sql", "wire"]),
            28 => self.selected = other(self.selected, ["db", "typo"]),
            29 => self.budget = pick(&[None, Some("budget"), Some("quorum")]),
            _ => self.job = pick(&[None, Some("migrate:1"), Some("migrate:2"), Some("migrate:crash")]),
        }
    }

    /// Without its mistakes. `image` takes the place of its own, unless that is a mistake too.
    pub fn mended(&self, image: &'static str) -> Self {
        let is_sound = !BAD_IMAGES.contains(&image) && ![NO_IMAGE, BANNED].contains(&image);
        Self {
            image: if is_sound { image } else { "db:1" },
            setting: if self.setting == "crash" { "slow" } else { self.setting },
            selected: "db",
            job: self.job.filter(|image| *image != "migrate:crash"),
            ..self.clone()
        }
    }

    pub fn has_pod(&self, name: &str) -> bool {
        ordinal_of(name).is_some_and(|(set, ordinal)| SETS[..self.sets].contains(&set) && ordinal < self.replicas)
    }

    /// By the name of a claim template, or of a plain claim.
    pub fn mounts(&self, volume: &str) -> bool {
        self.templates().contains(&volume) || self.plain_claim == Some(volume)
    }

    pub fn is_sound(&self) -> bool {
        *self == self.mended(self.image)
    }

    /// Whether no pod of it can last, so that only trying one shows it.
    pub fn breaks_pods(&self) -> bool {
        self.replicas > 0 && (BAD_IMAGES.contains(&self.image) || self.setting == "crash")
    }

    pub fn is_refused_by(&self, cluster: &Cluster) -> bool {
        self.image == NO_IMAGE || (self.replicas > 0 && Some(self.image) == cluster.banned_image)
    }

    pub fn manifests(&self) -> Vec<Value> {
        let service =
            json!({"selector": {"app": self.selected}, "ports": [{"port": 5432, "targetPort": self.target_port()}]});
        let mut manifests = vec![
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "db"}, "data": {"mode": self.setting}}),
            manifest(Kind::Service, "db", service),
            // A hook may take this label off a pod.
            manifest(Kind::Service, "clients", json!({"selector": {"traffic": "on"}, "ports": [{"port": 5432}]})),
        ];
        if let Some(name) = self.plain_claim {
            manifests.push(manifest(Kind::PersistentVolumeClaim, name, self.claim()));
        }
        for set in &SETS[..self.sets] {
            manifests.push(self.set(set));
            if let Some(budget) = self.budget {
                let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"shard": set}}});
                manifests.push(manifest(Kind::PodDisruptionBudget, &format!("{set}-{budget}"), spec));
            }
        }
        if let Some(image) = self.job {
            let pod = json!({"restartPolicy": "Never", "containers": [{"name": "migrate", "image": image}]});
            let mut job = manifest(Kind::Job, "migrate", json!({"template": {"spec": pod}}));
            job.annotate("helm.sh/hook", "pre-install,pre-upgrade");
            manifests.push(job);
        }
        manifests
    }

    fn set(&self, name: &str) -> Value {
        let policy = |delete| if delete { "Delete" } else { "Retain" };
        let mut volumes = vec![
            json!({"name": "config", "configMap": {"name": "db"}}),
            json!({"name": "token", "secret": {"secretName": "token"}}),
        ];
        if let Some(claim) = self.plain_claim {
            volumes.push(json!({"name": "plain", "persistentVolumeClaim": {"claimName": claim}}));
        }
        let names = volumes.iter().map(|it| it["name"].as_str().unwrap()).chain(self.templates().iter().copied());
        let mounts = Value::from_iter(names.map(|name| json!({"name": name, "mountPath": format!("/{name}")})));
        let ports = json!([{"name": self.port, "containerPort": 5432}]);
        let container = json!({"name": "db", "image": self.image, "ports": ports, "volumeMounts": mounts});
        let templates = self.templates().iter().map(|name| json!({"metadata": {"name": name}, "spec": self.claim()}));
        let spec = json!({
            "replicas": self.replicas,
            "serviceName": self.subdomain,
            "podManagementPolicy": if self.parallel { "Parallel" } else { "OrderedReady" },
            "persistentVolumeClaimRetentionPolicy":
                {"whenScaled": policy(self.delete_when_scaled), "whenDeleted": policy(self.delete_when_deleted)},
            "selector": {"matchLabels": {"app": "db", "shard": name}},
            "template": {
                "metadata": {"labels": {"app": "db", "shard": name, "traffic": "on"}},
                "spec": {"containers": [container], "volumes": volumes},
            },
            "volumeClaimTemplates": Value::from_iter(templates),
        });
        manifest(Kind::StatefulSet, name, spec)
    }

    fn templates(&self) -> &[&'static str] {
        if self.logs { &TEMPLATES } else { &TEMPLATES[..1] }
    }

    fn claim(&self) -> Value {
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": self.size()}}})
    }

    fn size(&self) -> String {
        format!("{}Gi", self.gibibytes)
    }

    pub fn target_port(&self) -> Value {
        if self.by_name { self.port.into() } else { 5432.into() }
    }

    /// Why a namespace does not run it, whole and Ready. What the pods of these UIDs have read is not judged.
    pub fn shortfall(&self, cluster: &Cluster, namespace: &str, unjudged: &BTreeSet<String>) -> Option<String> {
        let get = |kind: Kind, name: &str| cluster.get(&kind.key(namespace, name)).filter(|it| !it.is_terminating());
        let size = Quantity::from_json(&self.size().into());
        let is_big = |claim: &str| {
            let claim = get(Kind::PersistentVolumeClaim, claim);
            claim.is_some_and(|it| Quantity::from_json(it.at("/status/capacity/storage")) >= size)
        };
        for set in &SETS[..self.sets] {
            if get(Kind::StatefulSet, set).is_none_or(|live| replicas_of(live) != self.replicas) {
                return Some(format!("{set} does not have {} replicas", self.replicas));
            }
            for ordinal in 0..MOST_REPLICAS + 1 {
                let name = format!("{set}-{ordinal}");
                let Some(pod) = get(Kind::Pod, &name) else {
                    if ordinal < self.replicas {
                        return Some(format!("{name} is missing"));
                    }
                    continue;
                };
                let has_read = pod["status"]["read"]["mode"] == self.setting || unjudged.contains(pod.uid());
                if ordinal >= self.replicas || !self.is_run_by(pod) || !has_read {
                    return Some(format!("{name} is not as it should be"));
                }
                let mut claims = self.templates().iter().map(|template| format!("{template}-{name}"));
                if let Some(claim) = claims.find(|claim| !is_big(claim) || claims_of(pod).all(|it| it != claim)) {
                    return Some(format!("{name} lacks {claim} at {}", self.size()));
                }
            }
        }
        let service = get(Kind::Service, "db").map(|service| &service["spec"]);
        if service.is_none_or(|it| {
            it["ports"][0]["targetPort"] != self.target_port() || it["selector"]["app"] != self.selected
        }) {
            return Some("the Service is not as it should be".into());
        }
        let asks_enough =
            |name| get(Kind::PersistentVolumeClaim, name).is_some_and(|it| Quantity::from_json(it.at(SIZE)) >= size);
        self.plain_claim.filter(|name| !asks_enough(name)).map(|name| format!("{name} is missing or too small"))
    }

    fn is_run_by(&self, pod: &Value) -> bool {
        let container = &pod["spec"]["containers"][0];
        is_up(pod)
            && image_of(pod) == self.image
            && container["env"].is_null()
            && container["ports"][0]["name"] == self.port
            && pod["spec"]["subdomain"] == self.subdomain
            && self.plain_claim.is_none_or(|name| claims_of(pod).any(|claim| claim == name))
    }
}

fn manifest(kind: Kind, name: &str, spec: Value) -> Value {
    json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": {"name": name}, "spec": spec})
}
