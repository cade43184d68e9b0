//! One workload's corner of one member: what is really there, and what its agent has seen and been told.

use std::sync::Arc;

use ballast_core::{
    bundle::{Bundle, Manifest},
    findings::Binding,
    id::{Uid, WorkloadKey},
    link::{Assignment, Report},
    member::{
        journal::Journal,
        view::{self, Pods, SetWithPods, Trouble},
    },
    outcome::FailureReason,
};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    env::{SECOND, timestamp},
    kubernetes::{MOST_PODS, Namespace, Owner, Phase, Pod, Set, Spec, TEMPLATES, Time},
};

pub struct Site {
    pub name: String,
    pub workload: WorkloadKey,
    pub namespace: Namespace,
    /// As it is stored in the member.
    pub journal: Option<Journal>,
    /// How many writes its agent has made.
    pub writes: usize,
    pub memory: Memory,
}

/// What dies with the agent.
#[derive(Default)]
pub struct Memory {
    pub skew: Time,
    pub cache: Cache,
    pub assignment: Option<Arc<Assignment>>,
    pub report: Option<Report>,
    pub unsent: bool,
    /// Something has changed since the target last looked; and it was the set itself.
    pub rung: bool,
    pub moved: bool,
    pub pause: Pause,
}

/// Why a target's task gave up its turn.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Pause {
    #[default]
    Reading,
    Writing,
    Asleep(Option<Timestamp>),
    Killed,
}

/// Sets and pods come by separate watches, so each may be behind the other.
#[derive(Default)]
pub struct Cache {
    pub set: Option<Set>,
    view: Option<Arc<view::Set>>,
    seen: [Option<Pod>; MOST_PODS],
    pub pods: Pods,
}

impl Cache {
    pub fn running(&self) -> Option<SetWithPods> {
        Some(SetWithPods { set: self.view.clone()?, pods: self.pods.clone() })
    }
}

impl Site {
    pub fn watch_set(&mut self) {
        let (Memory { cache, moved, .. }, set) =
            (&mut self.memory, self.namespace.set.filter(|set| set.owner == Owner::Ballast));
        let identity = |set: Option<Set>| set.map(|set| (set.uid, set.generation, set.deleting));
        *moved |= identity(set) != identity(cache.set);
        (cache.set, cache.view) = (set, set.map(|set| Arc::new(set_view(&set))));
    }

    pub fn watch_pods(&mut self) {
        (self.memory.cache.pods, self.memory.cache.seen) = (self.fresh_pods(), self.namespace.pods);
    }

    pub fn fresh_pods(&self) -> Pods {
        let cache = &self.memory.cache;
        let view = |ordinal: usize| match self.namespace.pods[ordinal]? {
            pod if cache.seen[ordinal] == Some(pod) => Some((ordinal as u32, cache.pods[&(ordinal as u32)].clone())),
            pod => Some((ordinal as u32, Arc::new(pod_view(ordinal, &pod)))),
        };
        (0..MOST_PODS).filter_map(view).collect()
    }

    pub fn claim(&self, ordinal: usize, template: usize) -> Option<Value> {
        let claim = self.namespace.claims[ordinal][template]?;
        Some(json!({
            "metadata": {"name": claim_name(ordinal, template), "uid": claim.uid.to_string()},
            "spec": {"resources": {"requests": {"storage": format!("{}Gi", claim.requested)}}},
            "status": {"phase": "Bound", "capacity": {"storage": format!("{}Gi", claim.capacity)}},
        }))
    }
}

pub fn claim_name(ordinal: usize, template: usize) -> String {
    format!("{}-db-{ordinal}", TEMPLATES[template])
}

pub fn uid(number: u64) -> Uid {
    number.to_string().into()
}

pub fn binding(set: &Set) -> Binding {
    Binding { uid: uid(set.uid), version: set.generation.to_string() }
}

pub fn spec_of(manifests: &[Arc<Manifest>]) -> Option<Spec> {
    Some(Spec::of(&manifests.first()?.value()))
}

pub fn bundle_of(spec: &Spec) -> Bundle {
    Bundle { manifests: vec![Manifest::new(&spec.manifest()).unwrap().into()], ..Bundle::default() }
}

/// Kubernetes cuts its timestamps down to the second.
fn stamp(time: Time) -> Timestamp {
    timestamp(time - time % SECOND)
}

pub fn set_json(set: &Set) -> Value {
    let mut object = set.spec.manifest();
    let created = stamp(set.created);
    object["metadata"] =
        json!({"name": "db", "uid": uid(set.uid), "generation": set.generation, "creationTimestamp": created});
    if let Some((generation, image)) = set.observed {
        object["status"] = json!({"observedGeneration": generation, "updateRevision": image.name()});
    }
    object
}

pub fn set_view(set: &Set) -> view::Set {
    let fixed = set.spec.fixed;
    view::Set {
        name: "db".into(),
        uid: uid(set.uid),
        generation: set.generation,
        observed: set.observed.is_some_and(|(generation, _)| generation == set.generation),
        update_revision: set.observed.map(|(_, image)| image.name()).unwrap_or_default(),
        created: stamp(set.created),
        terminating: set.deleting.is_some(),
        ordinals: 0..set.spec.replicas as u32,
        ordered: !fixed.parallel,
        service: fixed.service.into(),
        claim_templates: TEMPLATES[..fixed.templates].iter().map(|name| (*name).into()).collect(),
        ..view::Set::default()
    }
}

fn pod_view(ordinal: usize, pod: &Pod) -> view::Pod {
    let (reason, since) = (FailureReason::CrashLooping, stamp(pod.since));
    let crashes = || Box::new(Trouble { reason, restarts: 5, message: "it crashes".into(), since });
    view::Pod {
        name: format!("db-{ordinal}"),
        uid: uid(pod.uid),
        owner: pod.owner.map(uid),
        revision: pod.image.name(),
        subdomain: pod.service.into(),
        claims: (0..pod.volumes).map(|template| claim_name(ordinal, template)).collect(),
        terminating: pod.terminating,
        ready: pod.phase == Phase::Ready,
        since,
        trouble: (pod.phase == Phase::CrashLooping).then(crashes),
        ..view::Pod::default()
    }
}
