//! Turns one watch's objects into the changes that matter.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use kube::runtime::watcher;

use super::timeline::{Change, Event};

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Pod,
    Set,
    Claim,
}

impl Kind {
    pub(super) fn all() -> [(Self, ApiResource); 3] {
        [
            (Self::Pod, ApiResource::erase::<Pod>(&())),
            (Self::Set, ApiResource::erase::<StatefulSet>(&())),
            (Self::Claim, ApiResource::erase::<PersistentVolumeClaim>(&())),
        ]
    }
}

#[derive(Clone, Copy, Default)]
struct Seen {
    revision: u64,
    ready: bool,
    deleted: bool,
}

pub(super) struct Record {
    cluster: String,
    kind: Kind,
    by_uid: HashMap<String, Seen>,
    newest: u64,
    pub events: Vec<Event>,
    pub listed: bool,
    pub has_gap: bool,
}

impl Record {
    pub(super) fn new(cluster: &str, kind: Kind) -> Self {
        let cluster = cluster.to_owned();
        Self { cluster, kind, by_uid: HashMap::new(), newest: 0, events: Vec::new(), listed: false, has_gap: false }
    }

    pub(super) fn note(&mut self, event: watcher::Event<DynamicObject>, at: Instant) {
        match event {
            watcher::Event::Init => self.has_gap |= self.listed,
            watcher::Event::InitDone => self.listed = true,
            watcher::Event::InitApply(object) | watcher::Event::Apply(object) => self.compare(&object, false, at),
            watcher::Event::Delete(object) => self.compare(&object, true, at),
        }
    }

    /// Whether the watch has delivered every change and removal that a list at `listed_at` shows.
    pub(super) fn covers(&self, present: &[ObjectMeta], listed_at: u64) -> bool {
        let uids: HashSet<_> = present.iter().filter_map(|object| object.uid.as_ref()).collect();
        present.iter().all(|object| revision(object.resource_version.as_deref()) <= self.newest)
            && self.by_uid.iter().all(|(uid, seen)| uids.contains(uid) || seen.revision > listed_at)
    }

    fn compare(&mut self, object: &DynamicObject, gone: bool, at: Instant) {
        let uid = object.uid().unwrap_or_default();
        let deleted = gone || object.metadata.deletion_timestamp.is_some();
        let mut conditions = object.data["status"]["conditions"].as_array().into_iter().flatten();
        let now = Seen {
            revision: revision(object.metadata.resource_version.as_deref()),
            ready: !deleted && conditions.any(|it| it["type"] == "Ready" && it["status"] == "True"),
            deleted,
        };
        self.newest = self.newest.max(now.revision);
        let before = if gone { self.by_uid.remove(&uid) } else { self.by_uid.insert(uid.clone(), now) };
        if !self.listed {
            return;
        }

        let (created, before) = (before.is_none(), before.unwrap_or_default());
        let just_deleted = now.deleted && !before.deleted;
        let candidates = match self.kind {
            Kind::Pod => vec![
                (created, Change::PodCreated),
                (now.ready && !before.ready, Change::PodReady),
                (just_deleted, Change::PodStopped),
                (before.ready && !now.ready, Change::PodDown),
                (gone, Change::PodGone),
            ],
            Kind::Set => vec![(created, Change::SetCreated), (gone, Change::SetGone)],
            Kind::Claim => vec![(created, Change::ClaimCreated), (just_deleted, Change::ClaimDeleted)],
        };
        let containers = object.data["spec"]["containers"].as_array().into_iter().flatten();
        let images: Vec<_> = containers.filter_map(|container| Some(container["image"].as_str()?.to_owned())).collect();
        self.events.extend(candidates.into_iter().filter(|(happened, _)| *happened).map(|(_, change)| Event {
            at,
            revision: now.revision,
            cluster: self.cluster.clone(),
            change,
            name: object.name_any(),
            uid: uid.clone(),
            labels: object.labels().clone(),
            images: images.clone(),
        }));
    }
}

pub(super) fn revision(resource_version: Option<&str>) -> u64 {
    resource_version.and_then(|version| version.parse().ok()).expect("on etcd, a resourceVersion is a number")
}
