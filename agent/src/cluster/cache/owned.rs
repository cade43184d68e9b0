//! The objects of one kind that are labelled as some workload's.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use ballast_core::{
    id::{Digest, WorkloadKey},
    member::{
        json::Object,
        ownership,
        view::{Set, binding},
    },
};
use serde_json::{Value, json};

use super::notifier::Notifiers;
use crate::cluster::watch::{Event, Header};

/// A namespace and a name.
pub type Place = (String, String);

pub struct Owned {
    pub workload: Option<WorkloadKey>,
    /// Of everything but the status.
    fingerprint: Digest,
    /// None where only metadata is watched.
    pub set: Option<Arc<Set>>,
}

impl Owned {
    pub fn parse(_: &Header, json: &str) -> serde_json::Result<Option<Self>> {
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
    pub fn parse_with_status(header: &Header, json: &str) -> serde_json::Result<Option<Self>> {
        Ok(Self::parse(header, json)?.map(|owned| Self { fingerprint: Digest::of(json), ..owned }))
    }
}

#[derive(Default)]
pub struct OwnedObjects {
    objects: HashMap<Place, Owned>,
    /// Where each workload's sets are. A target asks at every wake, and must not pay for the others'.
    sets: HashMap<WorkloadKey, BTreeSet<Place>>,
}

impl OwnedObjects {
    pub fn get(&self, namespace: &str, name: &str) -> Option<&Owned> {
        self.objects.get(&(namespace.into(), name.into()))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Place, &Owned)> {
        self.objects.iter()
    }

    pub fn sets_of(&self, workload: &WorkloadKey) -> impl Iterator<Item = &Arc<Set>> {
        self.sets.get(workload).into_iter().flatten().filter_map(|place| self.objects[place].set.as_ref())
    }

    /// Takes an event of the watch on one namespace, or on all if `scope` is None.
    pub fn track(&mut self, notifiers: &Notifiers, scope: Option<&str>, event: Event<Owned>) {
        match event {
            Event::Listed(all) => {
                let in_scope = |(namespace, _): &&Place| scope.is_none_or(|it| it == namespace);
                let mut gone: BTreeSet<Place> = self.objects.keys().filter(in_scope).cloned().collect();
                for (header, object) in all {
                    let place = (header.namespace, header.name);
                    gone.remove(&place);
                    self.changed(notifiers, place, object);
                }
                for place in gone {
                    self.deleted(notifiers, &place);
                }
            }
            Event::Changed(header, object) => self.changed(notifiers, (header.namespace, header.name), object),
            Event::Deleted(header, _) => self.deleted(notifiers, &(header.namespace, header.name)),
            Event::Listing | Event::Lost => {}
        }
    }

    fn changed(&mut self, notifiers: &Notifiers, place: Place, object: Owned) {
        let differs = self.remove(&place).is_none_or(|before| before.fingerprint != object.fingerprint);
        notifiers.notify(object.workload.as_ref(), differs);
        if let (Some(workload), Some(_)) = (&object.workload, &object.set) {
            self.sets.entry(workload.clone()).or_default().insert(place.clone());
        }
        self.objects.insert(place, object);
    }

    fn deleted(&mut self, notifiers: &Notifiers, place: &Place) {
        if let Some(object) = self.remove(place) {
            notifiers.notify(object.workload.as_ref(), true);
        }
    }

    fn remove(&mut self, place: &Place) -> Option<Owned> {
        let object = self.objects.remove(place)?;
        if let Some(workload) = &object.workload
            && let Some(places) = self.sets.get_mut(workload)
        {
            places.remove(place);
            if places.is_empty() {
                self.sets.remove(workload);
            }
        }
        Some(object)
    }
}

#[cfg(test)]
mod tests {
    use ballast_core::member::desired::mark_owned;

    use super::*;

    fn set(namespace: &str, name: &str, workload: &WorkloadKey) -> (Header, Owned) {
        let mut object = json!({"metadata": {"name": name}, "spec": {}});
        mark_owned(&mut object, workload);
        let header = Header { namespace: namespace.into(), name: name.into(), ..Header::default() };
        let owned = Owned::parse(&header, &object.to_string()).unwrap().unwrap();
        (header, owned)
    }

    #[test]
    fn a_workload_has_just_the_sets_that_are_labelled_as_its_own_now() {
        let [db, other, far] = [("a", "db"), ("a", "other"), ("b", "far")].map(|(at, name)| WorkloadKey::new(at, name));
        let (mut objects, mut notifiers) = (OwnedObjects::default(), Notifiers::default());
        let notifier = notifiers.of(&db);
        let mut track = |scope, event| {
            objects.track(&notifiers, Some(scope), event);
            let names = |workload| objects.sets_of(workload).map(|set| set.name.as_str()).collect::<String>();
            (format!("{}|{}|{}", names(&db), names(&other), names(&far)), notifier.take_changed())
        };
        assert_eq!(track("b", Event::Listed(vec![set("b", "x", &far)])), ("||x".into(), false));
        let all = || Event::Listed(["x", "y", "z"].map(|name| set("a", name, &db)).into());
        assert_eq!(track("a", all()), ("xyz||x".into(), true));
        assert_eq!(track("a", all()), ("xyz||x".into(), false));
        let (header, moved) = set("a", "y", &other);
        assert_eq!(track("a", Event::Changed(header, moved)).0, "xz|y|x");
        let (header, deleted) = set("a", "x", &db);
        assert_eq!(track("a", Event::Deleted(header, deleted)), ("z|y|x".into(), true));
        assert_eq!(track("a", Event::Listed(Vec::new())), ("||x".into(), true));
        assert_eq!(objects.sets.len(), 1);
    }
}
