//! What the watches have shown, and whom to wake about it. It says when to look; no pod stops on its word alone.

mod followed;
mod interest;
mod notifier;
mod owned;
mod state;
mod watches;

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, Weak},
};

use ballast_client::request::DEADLINE;
use ballast_core::{
    id::{ObjectId, WorkloadKey},
    member::{
        interruption::Interruption,
        view::{Pods, Set, SetWithPods},
    },
    outcome::WaitReason,
};
use tokio::sync::{Notify, watch};

pub use interest::{Interest, Needed};
pub use notifier::Notifier;

use self::state::State;
use super::Api;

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
            for object in &interest.objects {
                needed.add(&interest.namespace, object);
            }
        }
        for ((namespace, name), set) in state.sets.iter() {
            if set.workload.as_ref().is_some_and(|workload| state.notifiers.has(workload)) {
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
            let mut all_known = true;
            for set in sets {
                all_known &= pods.follow(namespace, set);
            }
            if all_known {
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
        self.state().notifiers.of(workload)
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
        let state = self.state();
        let owned = state.sets.get(&workload.namespace, name).filter(|it| it.workload.as_ref() == Some(workload))?;
        let set = owned.set.clone()?;
        Some(SetWithPods { set, pods: state.pods.pods(&workload.namespace, name)?.clone() })
    }

    pub fn is_claim_being_deleted(&self, namespace: &str, name: &str) -> bool {
        self.state().claims_being_deleted.contains(&(namespace.into(), name.into()))
    }

    pub fn sets_with_foreign_status(&self, workload: &WorkloadKey) -> Vec<Arc<Set>> {
        self.state().sets.sets_of(workload).filter(|set| set.foreign_status).cloned().collect()
    }

    /// Every set that is labelled as the workload's, whatever its journal says.
    pub fn sets_of(&self, workload: &WorkloadKey) -> Vec<ObjectId> {
        self.state().sets.sets_of(workload).map(|set| set.id()).collect()
    }
}
