//! What the watches have shown, and whom to wake about it. It says when to look; no pod stops on its word alone.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use ballast_core::{
    id::{Digest, ObjectId, WorkloadKey},
    member::{
        json::Object,
        marks, ownership,
        view::{Pod, Pods, Running, Set, binding},
    },
    selector::Labels,
};
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};

use super::{
    Api,
    watch::{Event, Header, Source},
};

/// With the watch's margin, a dead connection to the API server shows within 30 s.
const VITAL_PERIOD: Duration = Duration::from_secs(20);
const SUPPORTING_PERIOD: Duration = Duration::from_mins(5);

/// Wakes one target.
#[derive(Default)]
pub struct Bell {
    pub rung: Notify,
    /// An object of the workload has changed in more than its status.
    moved: AtomicBool,
}

impl Bell {
    pub fn take_moved(&self) -> bool {
        self.moved.swap(false, Ordering::Relaxed)
    }

    fn ring(&self, moved: bool) {
        self.moved.fetch_or(moved, Ordering::Relaxed);
        self.rung.notify_one();
    }
}

pub struct Cache {
    api: Api,
    /// The namespaces to watch; or one None, for all.
    scopes: Vec<Option<String>>,
    state: Mutex<State>,
    /// How many of the watches on pods and sets are not current.
    blind: watch::Sender<usize>,
}

/// A namespace and a name.
type Place = (String, String);

#[derive(Default)]
struct State {
    sets: HashMap<Place, Owned>,
    /// Every StatefulSet's pods, by the set's name. Ballast cannot label its own without restarting them.
    pods: HashMap<Place, Pods>,
    kinds: HashSet<(String, String)>,
    bells: HashMap<WorkloadKey, Arc<Bell>>,
}

struct Owned {
    workload: Option<WorkloadKey>,
    /// Of everything but the status.
    fingerprint: Digest,
    set: Option<Arc<Set>>,
}

impl Owned {
    fn parse(json: &str) -> serde_json::Result<Self> {
        let object: Value = serde_json::from_str(json)?;
        let metadata =
            ["/metadata/labels", "/metadata/annotations", "/metadata/deletionTimestamp"].map(|it| object.at(it));
        // With no generation to go by, the field managers' records tell a change of status from any other.
        let (status, others): (Vec<_>, Vec<_>) =
            object.items("/metadata/managedFields").iter().partition(|it| it["subresource"] == "status");
        let by_managers = !status.is_empty() && object.at("/metadata/generation").is_null();
        let version = if by_managers { json!([object.at("/metadata/uid"), others]) } else { json!(binding(&object)) };
        Ok(Self {
            workload: ownership::owner(&object),
            fingerprint: Digest::of_json(&(version, metadata)),
            set: (!object["spec"].is_null()).then(|| Set::of(&object).into()),
        })
    }
}

impl Cache {
    pub fn start(api: Api, namespaces: &[String]) -> Arc<Self> {
        let scopes = if namespaces.is_empty() { vec![None] } else { namespaces.iter().cloned().map(Some).collect() };
        let cache =
            Arc::new(Self { blind: watch::Sender::new(2 * scopes.len()), api, scopes, state: Mutex::default() });
        for scope in &cache.scopes {
            let source = |kind, selector| Source {
                kind,
                namespace: scope.clone(),
                selector,
                metadata_only: false,
                period: VITAL_PERIOD,
            };
            cache.follow_vital(
                source(ObjectId::stateful_set(""), marks::WORKLOAD),
                Owned::parse,
                |state, scope, event| {
                    track(&mut state.sets, &state.bells, scope, event);
                },
            );
            let pod = |json: &str| serde_json::from_str(json).map(|pod| Pod { labels: Labels::new(), ..pod });
            cache.follow_vital(source(ObjectId::core("Pod", ""), marks::POD_NAME), pod, State::track_pods);
        }
        cache
    }

    fn follow_vital<T: Send + 'static>(
        self: &Arc<Self>,
        source: Source,
        parse: fn(&str) -> serde_json::Result<T>,
        track: fn(&mut State, Option<&str>, Event<T>),
    ) {
        let (cache, scope, mut current) = (self.clone(), source.namespace.clone(), false);
        tokio::spawn(source.follow(self.api.clone(), parse, move |event| {
            let (was_current, state) = (current, &mut *cache.state());
            current = !matches!(event, Event::Lost);
            track(state, scope.as_deref(), event);
            if current != was_current {
                cache.blind.send_modify(|blind| *blind = if current { *blind - 1 } else { *blind + 1 });
                state.bells.values().for_each(|bell| bell.ring(false));
            }
        }));
    }

    /// Starts to watch the workloads' objects of this kind, if nothing does yet.
    pub fn watch_kind(self: &Arc<Self>, of: &ObjectId, namespaced: bool) {
        if of.is_stateful_set() || !self.state().kinds.insert((of.group().into(), of.kind.clone())) {
            return;
        }
        for scope in if namespaced { self.scopes.clone() } else { vec![None] } {
            let source = Source {
                kind: of.clone(),
                namespace: scope.clone(),
                selector: marks::WORKLOAD,
                metadata_only: true,
                period: SUPPORTING_PERIOD,
            };
            let (cache, mut objects) = (self.clone(), HashMap::new());
            tokio::spawn(source.follow(self.api.clone(), Owned::parse, move |event| {
                track(&mut objects, &cache.state().bells, scope.as_deref(), event);
            }));
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    pub fn is_current(&self) -> bool {
        *self.blind.borrow() == 0
    }

    pub async fn synced(&self) {
        self.blind.subscribe().wait_for(|blind| *blind == 0).await.expect("the cache holds the sender");
    }

    pub fn bell(&self, workload: &WorkloadKey) -> Arc<Bell> {
        self.state().bells.entry(workload.clone()).or_default().clone()
    }

    pub fn forget(&self, workload: &WorkloadKey) {
        self.state().bells.remove(workload);
    }

    /// Their labels are left out.
    pub fn pods(&self, namespace: &str, set: &str) -> Pods {
        self.state().pods.get(&(namespace.into(), set.into())).cloned().unwrap_or_default()
    }

    /// The set of this name, if it is the workload's.
    pub fn running(&self, workload: &WorkloadKey, name: &str) -> Option<Running> {
        let (state, place) = (self.state(), (workload.namespace.to_string(), name.into()));
        let set = state.sets.get(&place).filter(|it| it.workload.as_ref() == Some(workload))?.set.clone()?;
        Some(Running { set, pods: state.pods.get(&place).cloned().unwrap_or_default() })
    }

    /// Every set that is labelled as the workload's, whatever its journal says.
    pub fn sets_of(&self, workload: &WorkloadKey) -> Vec<ObjectId> {
        let state = self.state();
        let sets = state.sets.iter().filter(|(_, it)| it.workload.as_ref() == Some(workload));
        sets.map(|((_, name), _)| ObjectId::stateful_set(name)).collect()
    }
}

impl State {
    fn track_pods(&mut self, scope: Option<&str>, event: Event<Pod>) {
        match event {
            Event::Listed(pods) => {
                self.pods.retain(|(namespace, _), _| scope.is_some_and(|scope| scope != namespace));
                pods.into_iter().for_each(|(header, pod)| self.track_pod(header, pod, true));
                self.bells.values().for_each(|bell| bell.ring(false));
            }
            Event::Changed(header, pod) => self.track_pod(header, pod, true),
            Event::Deleted(header, pod) => self.track_pod(header, pod, false),
            Event::Lost => {}
        }
    }

    fn track_pod(&mut self, header: Header, pod: Pod, exists: bool) {
        let Some((set, ordinal)) = pod.place() else { return };
        let place = (header.namespace, set.to_owned());
        if let Some(owned) = self.sets.get(&place) {
            ring(&self.bells, owned, false);
        }
        let pods = self.pods.entry(place.clone()).or_default();
        if exists {
            pods.insert(ordinal, pod.into());
        } else if pods.remove(&ordinal).is_some() && pods.is_empty() {
            self.pods.remove(&place);
        }
    }
}

fn ring(bells: &HashMap<WorkloadKey, Arc<Bell>>, object: &Owned, moved: bool) {
    if let Some(bell) = object.workload.as_ref().and_then(|workload| bells.get(workload)) {
        bell.ring(moved);
    }
}

fn track(
    objects: &mut HashMap<Place, Owned>,
    bells: &HashMap<WorkloadKey, Arc<Bell>>,
    scope: Option<&str>,
    event: Event<Owned>,
) {
    let (mut gone, present): (HashMap<Place, Owned>, _) = match event {
        Event::Listed(all) => {
            (objects.extract_if(|(namespace, _), _| scope.is_none_or(|it| it == namespace)).collect(), all)
        }
        Event::Changed(header, object) => (HashMap::new(), vec![(header, object)]),
        Event::Deleted(header, _) => {
            (objects.remove_entry(&(header.namespace, header.name)).into_iter().collect(), Vec::new())
        }
        Event::Lost => return,
    };
    for (header, object) in present {
        let place = (header.namespace, header.name);
        let before = objects.remove(&place).or_else(|| gone.remove(&place));
        ring(bells, &object, before.is_none_or(|before| before.fingerprint != object.fingerprint));
        objects.insert(place, object);
    }
    gone.values().for_each(|object| ring(bells, object, true));
}
