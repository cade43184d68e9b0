//! Will a Service that reaches the workload's pods go on reaching some: at the end, and while the pods are replaced?

use std::{collections::BTreeSet, ops::Range};

use serde::Deserialize;
use serde_json::Value;

use crate::{
    id::ObjectId,
    member::{
        json::Object,
        kind::Kind,
        labels,
        typed::{Container, PodObject, PodOwner, Service},
        view::{Pod, Set},
    },
    outcome::{Failure, FailureReason},
    selector::{Labels, Selector},
};

pub const CHANGED_LABEL: &str =
    "the running pods would no longer match it; a selector may gain or lose labels, not change one";

/// A pod, or a pod template, as a Service sees it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Value")]
pub struct Backend {
    labels: Labels,
    /// The names and the numbers of its ports, as a `targetPort` would give them.
    ports: BTreeSet<String>,
    is_ready: bool,
    pub has_ended: bool,
}

impl Backend {
    fn of(pod: PodObject) -> Self {
        let ports = pod.spec().containers().chain(pod.spec().init_containers()).flat_map(Container::ports);
        Self { labels: pod.labels(), ports: ports.collect(), is_ready: pod.is_ready(), has_ended: pod.has_ended() }
    }

    pub fn has(&self, selector: &Labels) -> bool {
        selector.iter().all(|(key, value)| self.labels.get(key) == Some(value))
    }
}

impl From<Value> for Backend {
    fn from(pod: Value) -> Self {
        Self::of(PodObject(&pod))
    }
}

/// What a revision does to the pods of one StatefulSet or Deployment.
#[derive(Clone, Debug)]
pub struct Component {
    id: ObjectId,
    /// Its selector and its pod template, if it exists.
    live: Option<(Selector, Backend)>,
    next: Backend,
    ordinals: Range<u32>,
    /// What its running pods are given before any Service changes.
    gained: Labels,
}

impl Component {
    pub fn new(id: &ObjectId, live: Option<&Value>, next: &Value, gained: Labels) -> Self {
        let template = |owner: &Value| Backend::of(PodOwner(owner).template());
        let live = live.map(|live| (PodOwner(live).selector(), template(live)));
        Self { id: id.clone(), live, next: template(next), ordinals: Set::of(next).ordinals, gained }
    }

    /// Whether its pods lose a label or a port, so that even a Service which the workload does not list could suffer.
    pub fn loses_something(&self) -> bool {
        self.live.as_ref().is_some_and(|(_, old)| !self.next.has(&old.labels) || !old.ports.is_subset(&self.next.ports))
    }

    /// Those of its pod template, now and afterwards, if it exists.
    pub fn labels(&self) -> Option<(&Labels, &Labels)> {
        Some((&self.live.as_ref()?.1.labels, &self.next.labels))
    }

    fn may_leave(&self, selector: &Labels) -> bool {
        let Some((_, old)) = &self.live else { return false };
        let is_selected = selector.iter().all(|(key, value)| old.labels.get(key).is_none_or(|it| it == value));
        let changes = |key: &String| old.labels.get(key) != self.next.labels.get(key);
        is_selected && (selector.keys().any(changes) || !old.ports.is_subset(&self.next.ports))
    }

    fn place_of<'a>(&self, pod: &'a Backend) -> Option<(&'a str, u32)> {
        Pod::place_of(pod.labels.get(labels::POD_NAME)?)
    }

    fn owns(&self, pod: &Backend) -> bool {
        match self.place_of(pod) {
            Some((set, _)) => Kind::of(&self.id).is_gated() && set == self.id.name,
            None => !Kind::of(&self.id).is_gated() && self.live.as_ref().is_some_and(|(it, _)| it.matches(&pod.labels)),
        }
    }

    /// None if the pod is scaled away. What others gave it, they will give its successor.
    fn successor(&self, pod: &Backend) -> Option<Backend> {
        let stays = self.place_of(pod).map_or(!self.ordinals.is_empty(), |(_, at)| self.ordinals.contains(&at));
        let mut next = pod.clone();
        if let Some((_, old)) = &self.live {
            next.labels.retain(|key, _| !old.labels.contains_key(key));
            next.ports.retain(|port| !old.ports.contains(port));
        }
        next.labels.extend(self.next.labels.clone());
        next.ports.extend(self.next.ports.clone());
        stays.then_some(next)
    }

    /// A pod of the new template, with the ordinal that the selector asks for if there will be one.
    fn sample(&self, selector: &Labels) -> Option<Backend> {
        let named = selector.get(labels::POD_NAME).and_then(|name| Some(Pod::place_of(name)?.1));
        let asked = named.or_else(|| selector.get(labels::POD_INDEX)?.parse().ok());
        let ordinal = asked.filter(|it| self.ordinals.contains(it)).or(self.ordinals.clone().next())?;
        let mut pod = self.next.clone();
        if Kind::of(&self.id).is_gated() {
            pod.labels.insert(labels::POD_NAME.into(), format!("{}-{ordinal}", self.id.name));
            pod.labels.insert(labels::POD_INDEX.into(), ordinal.to_string());
        }
        Some(pod)
    }

    fn sets(&self, key: &str) -> bool {
        self.next.labels.contains_key(key) || self.live.as_ref().is_some_and(|(_, old)| old.labels.contains_key(key))
    }
}

/// A Service that exists, as it is and as it will be.
#[derive(Clone, Copy, Debug)]
pub struct Route<'a> {
    pub live: &'a Value,
    pub next: &'a Value,
}

/// When a Service may be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    BeforePods,
    /// It moves to pods that have yet to be made.
    AfterPods,
}

impl Route<'_> {
    /// Now and afterwards. An empty one selects nothing.
    pub fn selectors(&self) -> [Labels; 2] {
        [self.live, self.next].map(|service| Service(service).selector())
    }

    /// The `targetPort`, now and afterwards, of each port that clients can go on dialling.
    fn targets(&self) -> impl Iterator<Item = (String, String)> {
        Service(self.live).ports().filter_map(|old| {
            let new = Service(self.next).ports().find(|new| new.dialled() == old.dialled())?;
            old.target().zip(new.target())
        })
    }

    /// Whether it is worth reading its pods.
    pub fn is_affected(&self, components: &[Component]) -> bool {
        let [before, after] = self.selectors();
        let changes = before != after || self.targets().any(|(old, new)| old != new);
        let selects_pods = !before.is_empty() && !Service(self.next).is_external_name();
        selects_pods && (changes || components.iter().any(|it| it.may_leave(&before)))
    }

    /// `pods` are those that either selector matches now.
    pub fn check(&self, components: &[Component], pods: &[Backend]) -> Result<Timing, Failure> {
        let [before, mut after] = self.selectors();
        let moves = before != after;
        let owner = |pod: &Backend| components.iter().find(|it| it.owns(pod));
        let staying: Vec<&Backend> = pods
            .iter()
            .filter(|pod| pod.has(&before) && owner(pod).and_then(|it| it.successor(pod)).is_some())
            .collect();

        // Nobody can tell which pods will have a label that is set at run time, such as a primary's.
        let selects_nothing = after.is_empty();
        let is_set_at_run_time = |key: &str| {
            ![labels::POD_NAME, labels::POD_INDEX].contains(&key)
                && staying.iter().any(|pod| pod.labels.contains_key(key) && owner(pod).is_some_and(|it| !it.sets(key)))
        };
        after.retain(|key, _| !is_set_at_run_time(key));

        let labelled = |pod: &Backend| {
            let mut pod = pod.clone();
            pod.labels.extend(owner(&pod).map(|it| it.gained.clone()).unwrap_or_default());
            pod
        };
        let at_the_end = |selector: &Labels| -> Vec<Backend> {
            let kept = pods.iter().filter_map(|pod| owner(pod).map_or(Some(pod.clone()), |it| it.successor(pod)));
            kept.chain(components.iter().filter_map(|it| it.sample(selector))).filter(|pod| pod.has(selector)).collect()
        };
        let first: Vec<Backend> = pods.iter().map(labelled).filter(|pod| pod.has(&after)).collect();
        let last = if selects_nothing { Vec::new() } else { at_the_end(&after) };

        let would_serve_nobody = moves && !first.iter().any(|pod| pod.is_ready);
        if would_serve_nobody && !last.is_empty() && !at_the_end(&before).is_empty() {
            return Ok(Timing::AfterPods);
        }
        if staying.is_empty() {
            return Ok(Timing::BeforePods);
        }
        if last.is_empty() {
            return Err(self.refuse("spec.selector", "it reaches pods now, and would match none of those that remain"));
        }
        if first.is_empty() {
            return Err(self.refuse("spec.selector", CHANGED_LABEL));
        }
        self.check_ports(&staying, &first, &last).map(|()| Timing::BeforePods)
    }

    /// With the pods that it reaches now, once it is written, and at the end.
    fn check_ports(&self, now: &[&Backend], first: &[Backend], last: &[Backend]) -> Result<(), Failure> {
        let declare = |pods: &[Backend], port: &String| pods.iter().any(|pod| pod.ports.contains(port));
        for (old, new) in self.targets().filter(|(old, _)| now.iter().any(|pod| pod.ports.contains(old))) {
            // Pods that declare no port at all may listen on any number.
            let may_listen = new.parse::<u16>().is_ok() && last.iter().all(|pod| pod.ports.is_empty());
            if !declare(last, &new) && !may_listen {
                return Err(self.refuse("spec.ports", &format!("none of its pods would declare the port {new}")));
            }
            // A lone pod is unreachable while it restarts in any case.
            if declare(last, &new) && !declare(first, &new) && now.len() > 1 {
                let why = format!(
                    "the running pods have the port {old} and not {new}, and would be unreachable until replaced; \
                     give a targetPort that both old and new pods have, by name or by number"
                );
                return Err(self.refuse("spec.ports", &why));
            }
        }
        Ok(())
    }

    fn refuse(&self, field: &str, why: &str) -> Failure {
        FailureReason::UnsafeChange.because(why).on(ObjectId::core("Service", self.live.name())).at(field)
    }
}

/// Kubernetes accepts a manifest that drops `clusterIP: None`, and leaves the Service headless all the same.
pub fn stays_headless(live: &Value, next: &Value) -> Option<Failure> {
    let drops_it = Service(live).is_headless() && !Service(next).is_headless() && !Service(next).is_external_name();
    let why = "Kubernetes cannot give a headless Service an address; keep `None`, or give the Service another name";
    drops_it.then(|| Route { live, next }.refuse("spec.clusterIP", why))
}
