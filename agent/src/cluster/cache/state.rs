//! What the cache holds, and what an event of a pod or a claim does to it.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
};

use ballast_core::{id::WorkloadKey, member::view::Pod};
use tokio::task::JoinSet;

use super::{
    Interest,
    followed::Followed,
    notifier::Notifiers,
    owned::{Owned, OwnedObjects, Place},
};
use crate::cluster::watch::{Event, Header};

#[derive(Default)]
pub struct State {
    pub sets: OwnedObjects,
    pub pods: Followed,
    pub claims_being_deleted: HashSet<Place>,
    /// The watches of each supporting kind. They end when they are dropped.
    pub kinds: HashMap<(String, String), JoinSet<()>>,
    pub interests: Vec<Weak<Interest>>,
    /// In what each workload's journal lists.
    pub inventories: HashMap<WorkloadKey, Arc<Interest>>,
    pub notifiers: Notifiers,
}

impl State {
    pub fn track_pods(&mut self, scope: Option<&str>, event: Event<Pod>) {
        match event {
            Event::Listing => self.pods.begin_list(scope),
            Event::Listed(pods) => {
                self.pods.end_list(scope, pods.into_iter().map(|(header, pod)| (header.namespace, pod)));
                self.notifiers.wake_all();
            }
            Event::Changed(header, pod) => self.track_pod(header, pod, true),
            Event::Deleted(header, pod) => self.track_pod(header, pod, false),
            Event::Lost => {}
        }
    }

    pub fn track_claims(&mut self, scope: Option<&str>, event: Event<()>) {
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
                self.notifiers.notify(set.workload.as_ref(), true);
            }
            if exist && header.deletion_timestamp.is_some() {
                self.claims_being_deleted.insert((header.namespace, header.name));
            } else {
                self.claims_being_deleted.remove(&(header.namespace, header.name));
            }
        }
    }

    /// Such a claim's name is that of its template, its set's and an ordinal, and the first two may have dashes.
    pub fn set_of_claim(&self, claim: &Header) -> Option<&Owned> {
        let (stem, _) = Pod::place_of(&claim.name)?;
        stem.match_indices('-').find_map(|(dash, _)| {
            let owned = self.sets.get(&claim.namespace, &stem[dash + 1..])?;
            owned.set.as_ref()?.claim_templates.iter().any(|template| *template == stem[..dash]).then_some(owned)
        })
    }

    fn track_pod(&mut self, header: Header, pod: Pod, exists: bool) {
        if let Some(owned) = pod.place().and_then(|(set, _)| self.sets.get(&header.namespace, set)) {
            self.notifiers.notify(owned.workload.as_ref(), false);
        }
        self.pods.track(&header.namespace, pod, exists);
    }
}
