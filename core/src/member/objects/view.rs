//! What the decisions need to know of pods and StatefulSets. An agent keeps these, not whole objects.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    findings::Binding,
    id::{ObjectId, Uid},
    member::{
        json::Object,
        labels,
        typed::{PodOwner, StatefulSet},
    },
    outcome::{FailureReason, Wait, WaitReason},
    selector::{Labels, Selector},
};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "raw::Pod")]
pub struct Pod {
    pub name: String,
    pub uid: Uid,
    pub resource_version: String,
    /// The UID of its controller. Charts give several sets one selector, so labels prove nothing.
    pub owner: Option<Uid>,
    pub labels: Labels,
    pub revision: String,
    pub subdomain: String,
    pub claims: Vec<String>,
    pub terminating: bool,
    pub ready: bool,
    /// When `ready` last changed, or else when the pod was made.
    pub since: Timestamp,
    pub trouble: Option<Box<Trouble>>,
    /// Of this pod, or of the last one of its name and revision. Kubernetes replaces such a pod within moments.
    pub rejection: Option<Arc<Rejection>>,
}

/// A kubelet's word that it will not run a pod, or has evicted it.
#[derive(Clone, Debug, PartialEq)]
pub struct Rejection {
    pub pod: Uid,
    pub revision: String,
    pub message: String,
}

/// Why a pod is not Ready, as far as its status says.
#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    pub reason: FailureReason,
    pub restarts: u32,
    pub message: String,
    /// When the container's turn to start came: after the pod's volumes, and the init containers before it.
    pub since: Timestamp,
}

impl Pod {
    /// The name of its set, and its ordinal.
    pub fn place(&self) -> Option<(&str, u32)> {
        Self::place_of(&self.name)
    }

    pub fn place_of(name: &str) -> Option<(&str, u32)> {
        let (set, ordinal) = name.rsplit_once('-')?;
        Some((set, ordinal.parse().ok()?))
    }

    pub fn id(&self) -> ObjectId {
        ObjectId::core("Pod", &self.name)
    }

    pub fn is_up(&self) -> bool {
        self.ready && !self.terminating
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Set {
    pub name: String,
    pub uid: Uid,
    pub resource_version: String,
    pub generation: u64,
    /// Until Kubernetes has seen this generation, `update_revision` is that of an older one.
    pub observed: bool,
    /// Its status is of a generation that it has yet to reach, so it was meant for an earlier set of this name.
    pub foreign_status: bool,
    pub update_revision: String,
    pub created: Timestamp,
    pub terminating: bool,
    pub ordinals: Range<u32>,
    /// `OrderedReady`: a pod is made only while all below it are Ready.
    pub ordered: bool,
    pub min_ready: SignedDuration,
    pub selector: Selector,
    pub service: String,
    pub claim_templates: Vec<String>,
    pub held: bool,
    /// Its manifest says `OnDelete`.
    pub manual: bool,
}

impl Set {
    pub fn of(object: &Value) -> Self {
        let (owner, set) = (PodOwner(object), StatefulSet(object));
        let (generation, observed) = (object.generation().unwrap_or(0), owner.observed_generation());
        let first = set.first_ordinal();
        Self {
            name: object.name().into(),
            uid: object.uid().into(),
            resource_version: object.resource_version().into(),
            generation,
            observed: observed == Some(generation),
            foreign_status: observed > Some(generation),
            update_revision: set.update_revision().unwrap_or_default().into(),
            created: object.created().unwrap_or_default(),
            terminating: object.is_terminating(),
            ordinals: first..first.saturating_add(owner.replicas().unwrap_or(1)),
            ordered: set.pod_management_policy() != "Parallel",
            min_ready: SignedDuration::from_secs(set.min_ready_seconds().into()),
            selector: owner.selector(),
            service: set.service_name().unwrap_or_default().into(),
            claim_templates: set.claim_templates().map(|it| it.name().into()).collect(),
            held: object.annotation(labels::HOLD).is_some_and(|value| value != "false"),
            manual: own_strategy(object)["type"] == "OnDelete",
        }
    }

    pub fn id(&self) -> ObjectId {
        ObjectId::stateful_set(&self.name)
    }

    pub fn binding(&self) -> Binding {
        Binding { uid: self.uid.clone(), version: self.generation.to_string() }
    }

    /// What there is to wait for, if a user has told Ballast to stop here.
    pub fn user_stop(&self) -> Option<Wait> {
        self.held.then(|| WaitReason::Held.because(format!("it is annotated {}", labels::HOLD)).on(self.id()))
    }

    pub fn replicas(&self) -> u32 {
        self.ordinals.end - self.ordinals.start
    }

    pub fn claim(&self, template: &str, ordinal: u32) -> String {
        format!("{template}-{}-{ordinal}", self.name)
    }

    pub fn claims(&self, ordinals: Range<u32>) -> Vec<String> {
        self.claim_templates.iter().flat_map(|it| ordinals.clone().map(|ordinal| self.claim(it, ordinal))).collect()
    }

    pub fn lacks_volume(&self, pod: &Pod) -> bool {
        self.claim_templates.iter().any(|template| !pod.claims.contains(&format!("{template}-{}", pod.name)))
    }

    /// The revision label misses a new `serviceName` and an added claim template, so those are checked as well.
    pub fn is_stale(&self, pod: &Pod) -> bool {
        pod.revision != self.update_revision || pod.subdomain != self.service || self.lacks_volume(pod)
    }
}

/// The labels that the pods of all these sets have.
pub fn shared_labels<'a>(sets: impl IntoIterator<Item = &'a Set>) -> Labels {
    let mut selectors = sets.into_iter().map(|set| &set.selector.match_labels);
    let mut shared = selectors.next().cloned().unwrap_or_default();
    selectors.for_each(|labels| shared.retain(|key, value| labels.get(key) == Some(value)));
    shared
}

/// The update strategy that a set has when Ballast does not run it.
pub fn own_strategy(set: &Value) -> Value {
    let noted = set.annotation(labels::STRATEGY).and_then(|json| serde_json::from_str(json).ok());
    noted.unwrap_or_else(|| StatefulSet(set).update_strategy().clone())
}

pub fn binding(object: &Value) -> Binding {
    let version = match object.generation() {
        Some(generation) => generation.to_string(),
        None => object.resource_version().into(),
    };
    Binding { uid: object.uid().into(), version }
}

/// Pods that are named for one set, by ordinal, whoever owns them.
pub type Pods = BTreeMap<u32, Arc<Pod>>;

/// A set together with its pods.
#[derive(Clone, Debug, Default)]
pub struct SetWithPods {
    pub set: Arc<Set>,
    pub pods: Pods,
}

impl SetWithPods {
    pub fn pod(&self, ordinal: u32) -> Option<&Arc<Pod>> {
        self.pods.get(&ordinal).filter(|pod| pod.owner.as_ref() == Some(&self.set.uid))
    }

    /// Each ordinal that should have a pod, and the pod if it is there.
    pub fn slots(&self) -> impl DoubleEndedIterator<Item = (u32, Option<&Arc<Pod>>)> {
        self.set.ordinals.clone().map(|ordinal| (ordinal, self.pod(ordinal)))
    }

    pub fn members(&self) -> impl DoubleEndedIterator<Item = &Arc<Pod>> {
        self.slots().filter_map(|(_, pod)| pod)
    }

    /// Pods that a scale-down has yet to remove.
    pub fn condemned(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.range(self.set.ordinals.end..).filter_map(|(ordinal, _)| self.pod(*ordinal))
    }

    /// The highest ordinal that a scale-down may never remove: Kubernetes gets no further than a pod that is down, or
    /// that lacks a volume.
    pub fn stranded(&self) -> Option<u32> {
        let stalled = !self.is_available() || self.members().any(|pod| self.set.lacks_volume(pod));
        let mut above = self.pods.range(self.set.ordinals.end..).rev().map(|(ordinal, _)| *ordinal);
        above.find(|ordinal| stalled && self.pod(*ordinal).is_some_and(|pod| !pod.terminating))
    }

    pub fn is_available(&self) -> bool {
        self.slots().all(|(_, pod)| pod.is_some_and(|pod| pod.is_up()))
    }

    pub fn has_stale_pods(&self) -> bool {
        !self.set.observed || self.members().any(|pod| self.set.is_stale(pod))
    }
}

/// The few fields of a pod that are read, so that parsing skips the rest.
mod raw {
    use super::{Deserialize, FailureReason, Labels, Rejection, Timestamp, Trouble, Uid, labels};

    macro_rules! fields {
        ($($name:ident { $($field:ident: $kind:ty),* })*) => {$(
            #[derive(Default, Deserialize)]
            #[serde(default, rename_all = "camelCase")]
            pub struct $name { $($field: $kind),* }
        )*};
    }

    fields! {
        Pod { metadata: Metadata, spec: Spec, status: Status }
        Metadata {
            name: String, uid: Uid, resource_version: String, labels: Labels, owner_references: Vec<Owner>,
            creation_timestamp: Option<Timestamp>, deletion_timestamp: Option<Timestamp>
        }
        Owner { uid: Uid, controller: bool }
        Spec { subdomain: String, volumes: Vec<Volume> }
        Volume { persistent_volume_claim: Option<Claim> }
        Claim { claim_name: String }
        Status {
            phase: String, reason: String, message: String, conditions: Vec<Condition>,
            init_container_statuses: Vec<Container>, container_statuses: Vec<Container>
        }
        Condition { r#type: String, status: String, reason: String, message: String, last_transition_time: Option<Timestamp> }
        Container { name: String, restart_count: u32, state: State }
        State { waiting: Option<Waiting>, terminated: Option<Terminated> }
        Terminated { finished_at: Option<Timestamp> }
        Waiting { reason: String, message: String }
    }

    impl From<Pod> for super::Pod {
        fn from(Pod { metadata, spec, status }: Pod) -> Self {
            let readiness = status.conditions.iter().find(|condition| condition.r#type == "Ready");
            let ready = readiness.is_some_and(|condition| condition.status == "True");
            let since = readiness.and_then(|it| it.last_transition_time).or(metadata.creation_timestamp);
            let since = since.unwrap_or_default();
            let revision = metadata.labels.get(labels::POD_REVISION).cloned().unwrap_or_default();
            // A pod that is merely deleted may end as `Failed` too, but with no reason.
            let rejection = (status.phase == "Failed" && !status.reason.is_empty()).then(|| Rejection {
                pod: metadata.uid.clone(),
                revision: revision.clone(),
                message: format!("{}: {}", status.reason, status.message),
            });
            Self {
                name: metadata.name,
                uid: metadata.uid,
                resource_version: metadata.resource_version,
                owner: metadata.owner_references.into_iter().find(|owner| owner.controller).map(|owner| owner.uid),
                revision,
                labels: metadata.labels,
                subdomain: spec.subdomain,
                claims: spec
                    .volumes
                    .into_iter()
                    .filter_map(|it| Some(it.persistent_volume_claim?.claim_name))
                    .collect(),
                terminating: metadata.deletion_timestamp.is_some(),
                ready,
                since,
                trouble: status.trouble(since).filter(|_| !ready).map(Box::new),
                rejection: rejection.map(Into::into),
            }
        }
    }

    impl Status {
        fn trouble(&self, since: Timestamp) -> Option<Trouble> {
            if let Some(unscheduled) = self.conditions.iter().find(|it| it.reason == "Unschedulable") {
                let message = unscheduled.message.clone();
                return Some(Trouble { reason: FailureReason::Unschedulable, restarts: 0, message, since });
            }
            self.init_container_statuses.iter().chain(&self.container_statuses).find_map(|container| {
                let Waiting { reason: state, message } = container.state.waiting.as_ref()?;
                let reason = match state.as_str() {
                    "CrashLoopBackOff" => FailureReason::CrashLooping,
                    "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull" => FailureReason::ImagePullFailed,
                    "CreateContainerConfigError" | "CreateContainerError" => FailureReason::ReadyTimeout,
                    _ => return None,
                };
                let message = format!("container {}: {state}: {message}", container.name);
                Some(Trouble { reason, restarts: container.restart_count, message, since: self.last_step(since) })
            })
        }

        /// When the pod last got further in starting.
        fn last_step(&self, began: Timestamp) -> Timestamp {
            let steps = ["PodReadyToStartContainers", "Initialized"];
            let passed = self.conditions.iter().filter(|it| steps.contains(&&*it.r#type) && it.status == "True");
            let inits = self.init_container_statuses.iter().filter_map(|it| it.state.terminated.as_ref()?.finished_at);
            passed.filter_map(|it| it.last_transition_time).chain(inits).fold(began, Timestamp::max)
        }
    }
}
