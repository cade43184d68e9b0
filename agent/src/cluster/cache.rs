//! What the watches have shown, and whom to wake about it. It says when to look; no pod stops on its word alone.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    future::pending,
    sync::{
        Arc, Mutex, MutexGuard, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use ballast_client::request::DEADLINE;
use ballast_core::{
    id::{Digest, ObjectId, WorkloadKey},
    lenient,
    member::{
        interruption::Interruption,
        json::Object,
        labels, ownership,
        view::{Pod, Pods, Set, SetWithPods, binding},
    },
    outcome::WaitReason,
    selector::Labels,
};
use k8s_openapi::api::{apps, core};
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
};

use super::{
    Api,
    discovery::Resource,
    followed::Followed,
    interest::{Interest, Needed, kind_of},
    watch::{Event, Header, Parse, Source},
};

/// In seconds. With the watch's margin, a dead connection to the API server shows within 30 s.
const VITAL_PERIOD: u32 = 20;
const SUPPORTING_PERIOD: u32 = 300;

/// Wakes one target.
#[derive(Default)]
pub struct Notifier {
    pub wake: Notify,
    /// An object of the workload has changed in more than its status.
    changed: AtomicBool,
}

impl Notifier {
    pub fn take_changed(&self) -> bool {
        self.changed.swap(false, Ordering::Relaxed)
    }

    fn notify(&self, changed: bool) {
        self.changed.fetch_or(changed, Ordering::Relaxed);
        self.wake.notify_one();
    }
}

pub struct Cache {
    api: Api,
    /// The namespaces to watch; or one None, for all.
    scopes: Vec<Option<String>>,
    state: Mutex<State>,
    /// How many of the watches on pods, sets and claims are not current.
    blind: watch::Sender<usize>,
    /// The namespaces whose pods must be listed again.
    lacking: watch::Sender<BTreeSet<String>>,
    interest_ended: Arc<Notify>,
}

/// A namespace and a name.
type Place = (String, String);

#[derive(Default)]
struct State {
    sets: HashMap<Place, Owned>,
    pods: Followed,
    claims_being_deleted: HashSet<Place>,
    /// The watches of each supporting kind. They end when they are dropped.
    kinds: HashMap<(String, String), JoinSet<()>>,
    interests: Vec<Weak<Interest>>,
    /// In what each workload's journal lists.
    inventories: HashMap<WorkloadKey, Arc<Interest>>,
    notifiers: HashMap<WorkloadKey, Arc<Notifier>>,
}

struct Owned {
    workload: Option<WorkloadKey>,
    /// Of everything but the status.
    fingerprint: Digest,
    set: Option<Arc<Set>>,
}

impl Owned {
    fn parse(_: &Header, json: &str) -> serde_json::Result<Option<Self>> {
        let object: Value = serde_json::from_str(json)?;
        let metadata = ["labels", "annotations", "deletionTimestamp"].map(|field| &object["metadata"][field]);
        // With no generation to go by, the field managers' records tell a change of status from any other.
        let (status, others): (Vec<_>, Vec<_>) =
            object.managed_fields().iter().partition(|it| it["subresource"] == "status");
        let by_managers = !status.is_empty() && object.generation().is_none();
        let version = if by_managers { json!([object.uid(), others]) } else { json!(binding(&object)) };
        Ok(Some(Self {
            workload: ownership::owner(&object),
            fingerprint: Digest::of_json(&(version, metadata)),
            set: (!object["spec"].is_null()).then(|| Set::of(&object).into()),
        }))
    }

    /// For a kind whose status only an inspection reads.
    fn parse_with_status(header: &Header, json: &str) -> serde_json::Result<Option<Self>> {
        Ok(Self::parse(header, json)?.map(|owned| Self { fingerprint: Digest::of(json), ..owned }))
    }
}

impl Cache {
    pub fn new(api: Api, namespaces: &[String]) -> Arc<Self> {
        let scopes = if namespaces.is_empty() { vec![None] } else { namespaces.iter().cloned().map(Some).collect() };
        let blind = watch::Sender::new(3 * scopes.len());
        Arc::new(Self {
            api,
            scopes,
            state: Mutex::default(),
            blind,
            lacking: watch::Sender::default(),
            interest_ended: Arc::default(),
        })
    }

    /// Returns once the watches on sets, pods and claims are current.
    pub async fn start(self: &Arc<Self>) {
        for scope in &self.scopes {
            let source = |resource, selector| Source {
                resource,
                namespace: scope.clone(),
                selector,
                metadata_only: false,
                period: VITAL_PERIOD,
            };
            let sets = source(Resource::built_in::<apps::v1::StatefulSet>(), labels::WORKLOAD);
            self.watch_vital(sets, Owned::parse, pending::<()>, |state, scope, event| {
                track(&mut state.sets, &state.notifiers, scope, event);
            });

            let cache = self.clone();
            let parse = move |header: &Header, json: &str| {
                let admitted = cache.state().pods.admits(&header.namespace, &header.name);
                admitted.then(|| lenient::from_str(json).map(|pod| Pod { labels: Labels::new(), ..pod })).transpose()
            };
            let (lacking, watched) = (self.lacking.clone(), scope.clone());
            let outgrown = move || {
                let (mut lacking, scope) = (lacking.subscribe(), watched.clone());
                let is_watched = move |namespace: &String| scope.as_ref().is_none_or(|scope| scope == namespace);
                async move { lacking.wait_for(|namespaces| namespaces.iter().any(&is_watched)).await.is_ok() }
            };
            self.watch_vital(
                source(Resource::built_in::<core::v1::Pod>(), labels::POD_NAME),
                parse,
                outgrown,
                State::track_pods,
            );

            // Those that a template makes have no label of Ballast's.
            let claims = Source {
                metadata_only: true,
                period: SUPPORTING_PERIOD,
                ..source(Resource::built_in::<core::v1::PersistentVolumeClaim>(), "")
            };
            let cache = self.clone();
            let parse = move |header: &Header, _: &str| {
                Ok((header.deletion_timestamp.is_some() || cache.state().set_of_claim(header).is_some()).then_some(()))
            };
            self.watch_vital(claims, parse, pending::<()>, State::track_claims);
        }
        self.blind.subscribe().wait_for(|blind| *blind == 0).await.expect("the cache holds the sender");
    }

    fn watch_vital<T: Send + 'static, F: Future<Output: Send> + Send + 'static>(
        self: &Arc<Self>,
        source: Source,
        parse: impl Parse<T> + Send + Sync + 'static,
        outgrown: impl Fn() -> F + Send + Sync + 'static,
        track: fn(&mut State, Option<&str>, Event<T>),
    ) {
        let (cache, scope, mut current) = (self.clone(), source.namespace.clone(), false);
        tokio::spawn(source.run(self.api.clone(), parse, outgrown, move |event| {
            let (was_current, state) = (current, &mut *cache.state());
            let listed = matches!(event, Event::Listed(_));
            current = listed || (current && !matches!(event, Event::Lost));
            track(state, scope.as_deref(), event);
            if listed {
                cache.lacking.send_replace(state.pods.lacking());
            }
            if current != was_current {
                cache.blind.send_modify(|blind| *blind = if current { *blind - 1 } else { *blind + 1 });
                state.notifiers.values().for_each(|notifier| notifier.notify(false));
            }
        }));
    }

    /// Starts to watch the workloads' objects of this kind, if nothing does yet.
    pub fn watch_kind(self: &Arc<Self>, of: &ObjectId, resource: &Resource) {
        if of.is_stateful_set() || self.state().kinds.contains_key(&kind_of(of)) {
            return;
        }
        let mut watches = JoinSet::new();
        for scope in if resource.namespaced { self.scopes.clone() } else { vec![None] } {
            let source = Source {
                resource: resource.clone(),
                namespace: scope.clone(),
                selector: labels::WORKLOAD,
                metadata_only: true,
                period: SUPPORTING_PERIOD,
            };
            let (cache, mut objects) = (self.clone(), HashMap::new());
            let parse = if of.is("apps", "Deployment") { Owned::parse_with_status } else { Owned::parse };
            watches.spawn(source.run(self.api.clone(), parse, pending::<()>, move |event| {
                track(&mut objects, &cache.state().notifiers, scope.as_deref(), event);
            }));
        }
        self.state().kinds.insert(kind_of(of), watches);
    }

    pub fn interest(&self, namespace: &str, objects: impl IntoIterator<Item = ObjectId>) -> Arc<Interest> {
        let (objects, ended) = (objects.into_iter().collect(), self.interest_ended.clone());
        let interest = Arc::new(Interest { namespace: namespace.into(), objects, ended });
        self.state().interests.push(Arc::downgrade(&interest));
        interest
    }

    /// An interest that lasts until the workload's next inventory, or until it is forgotten.
    pub fn keep_inventory(&self, workload: &WorkloadKey, inventory: &BTreeSet<ObjectId>) {
        if !self.state().inventories.get(workload).is_some_and(|known| known.objects.iter().eq(inventory)) {
            let interest = self.interest(&workload.namespace, inventory.iter().cloned());
            self.state().inventories.insert(workload.clone(), interest);
        }
    }

    /// Returns once there may be something to let go.
    pub async fn interest_ended(&self) {
        self.interest_ended.notified().await;
    }

    /// Lets go of every kind and set that is not `needed`, of no interest, and not labelled as a known workload's.
    pub fn retain(&self, mut needed: Needed) {
        let state = &mut *self.state();
        state.interests.retain(|interest| interest.strong_count() > 0);
        for interest in state.interests.iter().filter_map(Weak::upgrade) {
            interest.objects.iter().for_each(|object| needed.add(&interest.namespace, object));
        }
        for ((namespace, name), set) in &state.sets {
            if set.workload.as_ref().is_some_and(|workload| state.notifiers.contains_key(workload)) {
                needed.add(namespace, &ObjectId::stateful_set(name));
            }
        }
        state.kinds.retain(|kind, _| needed.has_kind(kind));
        state.pods.retain(|namespace, set| needed.has_set(namespace, set));
        self.lacking.send_replace(state.pods.lacking());
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder panics")
    }

    pub fn is_current(&self) -> bool {
        *self.blind.borrow() == 0
    }

    /// Returns once it is not current.
    pub async fn lost_sight(&self) {
        self.blind.subscribe().wait_for(|blind| *blind > 0).await.expect("the cache holds the sender");
    }

    /// Keeps the pods of these sets for as long as there is an interest in them, and returns once they are known.
    pub async fn track_sets<'a>(
        &self,
        namespace: &str,
        sets: impl IntoIterator<Item = &'a str>,
    ) -> Result<(), Interruption> {
        {
            let pods = &mut self.state().pods;
            if sets.into_iter().filter(|set| !pods.follow(namespace, set)).count() == 0 {
                return Ok(());
            }
            self.lacking.send_replace(pods.lacking());
        }
        let mut lacking = self.lacking.subscribe();
        let listed = tokio::time::timeout(DEADLINE, lacking.wait_for(|namespaces| !namespaces.contains(namespace)));
        let unlisted = |_| WaitReason::Unobserved.because("the agent is still listing pods").with_backoff();
        listed.await.map(drop).map_err(unlisted)
    }

    pub fn notifier(&self, workload: &WorkloadKey) -> Arc<Notifier> {
        self.state().notifiers.entry(workload.clone()).or_default().clone()
    }

    pub fn forget(&self, workload: &WorkloadKey) {
        self.state().notifiers.remove(workload);
        self.state().inventories.remove(workload);
        self.interest_ended.notify_one();
    }

    /// Of a set that is followed. Their labels are left out.
    pub fn pods(&self, namespace: &str, set: &str) -> Pods {
        self.state().pods.pods(namespace, set).cloned().unwrap_or_default()
    }

    /// The set of this name, if it is the workload's and is followed.
    pub fn running(&self, workload: &WorkloadKey, name: &str) -> Option<SetWithPods> {
        let (state, place) = (self.state(), (workload.namespace.to_string(), name.into()));
        let set = state.sets.get(&place).filter(|it| it.workload.as_ref() == Some(workload))?.set.clone()?;
        Some(SetWithPods { set, pods: state.pods.pods(&workload.namespace, name)?.clone() })
    }

    pub fn is_claim_being_deleted(&self, namespace: &str, name: &str) -> bool {
        self.state().claims_being_deleted.contains(&(namespace.into(), name.into()))
    }

    pub fn sets_with_foreign_status(&self, workload: &WorkloadKey) -> Vec<Arc<Set>> {
        let state = self.state();
        let sets = state.sets.values().filter(|it| it.set.as_ref().is_some_and(|set| set.foreign_status));
        sets.filter(|it| it.workload.as_ref() == Some(workload)).filter_map(|it| it.set.clone()).collect()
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
            Event::Listing => self.pods.begin_list(scope),
            Event::Listed(pods) => {
                self.pods.end_list(scope, pods.into_iter().map(|(header, pod)| (header.namespace, pod)));
                self.notifiers.values().for_each(|notifier| notifier.notify(false));
            }
            Event::Changed(header, pod) => self.track_pod(header, pod, true),
            Event::Deleted(header, pod) => self.track_pod(header, pod, false),
            Event::Lost => {}
        }
    }

    fn track_claims(&mut self, scope: Option<&str>, event: Event<()>) {
        let (claims, exist) = match event {
            Event::Listed(claims) => {
                self.claims_being_deleted.retain(|(namespace, _)| scope.is_some_and(|it| it != namespace));
                (claims, true)
            }
            Event::Changed(header, ()) => (vec![(header, ())], true),
            Event::Deleted(header, ()) => (vec![(header, ())], false),
            Event::Listing | Event::Lost => return,
        };
        for (header, ()) in claims {
            if let Some(set) = self.set_of_claim(&header) {
                notify(&self.notifiers, set, true);
            }
            if exist && header.deletion_timestamp.is_some() {
                self.claims_being_deleted.insert((header.namespace, header.name));
            } else {
                self.claims_being_deleted.remove(&(header.namespace, header.name));
            }
        }
    }

    /// Such a claim's name is that of its template, its set's and an ordinal, and the first two may have dashes.
    fn set_of_claim(&self, claim: &Header) -> Option<&Owned> {
        let (stem, _) = Pod::place_of(&claim.name)?;
        stem.match_indices('-').find_map(|(dash, _)| {
            let owned = self.sets.get(&(claim.namespace.clone(), stem[dash + 1..].into()))?;
            owned.set.as_ref()?.claim_templates.iter().any(|template| *template == stem[..dash]).then_some(owned)
        })
    }

    fn track_pod(&mut self, header: Header, pod: Pod, exists: bool) {
        if let Some(owned) = pod.place().and_then(|(set, _)| self.sets.get(&(header.namespace.clone(), set.into()))) {
            notify(&self.notifiers, owned, false);
        }
        self.pods.track(&header.namespace, pod, exists);
    }
}

fn notify(notifiers: &HashMap<WorkloadKey, Arc<Notifier>>, object: &Owned, changed: bool) {
    if let Some(notifier) = object.workload.as_ref().and_then(|workload| notifiers.get(workload)) {
        notifier.notify(changed);
    }
}

fn track(
    objects: &mut HashMap<Place, Owned>,
    notifiers: &HashMap<WorkloadKey, Arc<Notifier>>,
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
        Event::Listing | Event::Lost => return,
    };
    for (header, object) in present {
        let place = (header.namespace, header.name);
        let before = objects.remove(&place).or_else(|| gone.remove(&place));
        notify(notifiers, &object, before.is_none_or(|before| before.fingerprint != object.fingerprint));
        objects.insert(place, object);
    }
    gone.values().for_each(|object| notify(notifiers, object, true));
}
