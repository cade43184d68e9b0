//! What the referee remembers of one workload in one member.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use ballast_core::member::{journal::Journal, json::Object};
use ballast_simulation::{Cluster, Event, Key, Kind, claims_of, is_up, replicas_of};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    STALENESS,
    intent::DesignId,
    intent::Intent,
    journal::{Change, Course},
    uid,
};
use crate::{
    design::{MOST_REPLICAS, TEMPLATES},
    world::{Actor, NAMES, NAMESPACES},
};

#[derive(Default)]
pub struct Site {
    pub workload: usize,
    pub place: usize,
    /// As it is stored.
    pub(super) journal: Option<Journal>,
    /// An outsider has deleted the journal, which the agent may not know.
    pub journal_lost: bool,
    pub(super) change: Option<Change>,
    pub(super) settled: Option<DesignId>,
    /// Ballast has stopped a pod, and not all have been up since.
    pub(super) disturbed: bool,
    /// It was down when it last began to count, so that changing it took nothing more down.
    pub(super) was_down_already: bool,
    /// When it was last seen with a pod down, and whether it has one now.
    down: Option<(Instant, bool)>,
    /// When each pod last came up or went down, unless that was Ballast's doing.
    pub(super) turned: BTreeMap<String, Instant>,
    /// When it was last seen to run each design, and whether it does now.
    ran: BTreeMap<DesignId, (Instant, bool)>,
    /// Each set as it last was, even if it is gone.
    pub(super) sets: BTreeMap<String, Arc<Value>>,
    /// The UID of each claim that exists.
    claims: BTreeMap<String, String>,
    /// The UID of a pod, and a hook's command that has passed in it.
    pub(super) passed: BTreeSet<(String, String)>,
    /// When its namespace was deleted, until a change has settled there again.
    pub(super) wiped: Option<Instant>,
    /// When someone else last edited a set.
    edited: Option<Instant>,
    /// Pods that had neither their set nor a journal, so that nothing said which configuration they had read.
    pub unrecorded: BTreeSet<String>,
    /// When someone else last took a set's name.
    pub(super) usurped: Option<Instant>,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.namespace(), NAMES[self.place])
    }
}

impl Site {
    pub(super) fn new(workload: usize, place: usize) -> Self {
        Self { workload, place, ..Self::default() }
    }

    pub fn namespace(&self) -> &'static str {
        NAMESPACES[self.workload]
    }

    pub(super) fn pod(&self, set: &str, ordinal: u32) -> Key {
        Kind::Pod.key(self.namespace(), &format!("{set}-{ordinal}"))
    }

    pub fn has_journal(&self) -> bool {
        self.journal.is_some() && !self.journal_lost
    }

    pub fn is_at_rest(&self) -> bool {
        self.settled.is_some() && self.journal.as_ref().is_some_and(|journal| journal.change.is_none())
    }

    pub fn has_in_inventory(&self, name: &str) -> bool {
        self.has_journal() && self.journal.iter().flat_map(|journal| &journal.inventory).any(|id| id.name == name)
    }

    pub fn has_failed(&self) -> bool {
        self.change.as_ref().is_some_and(|change| change.course == Course::Ended)
    }

    pub(super) fn holds(&self) -> bool {
        self.journal.as_ref().is_some_and(|journal| journal.hold().is_some())
    }

    /// Whether the limits must count it.
    pub(super) fn is_busy(&self) -> bool {
        (self.holds() && self.change.is_some() && !self.journal_lost) || self.disturbed
    }

    pub(super) fn begin_to_be_busy(&mut self) {
        self.was_down_already = self.down.is_some_and(|(seen, still)| still || seen.elapsed() < STALENESS);
    }

    pub(super) fn see(&mut self, intent: &Intent, cluster: &Cluster, actor: Actor, event: &Event) {
        let Event { key, before, after, .. } = event;
        if key.kind == Kind::StatefulSet && actor == Actor::Outsider {
            self.edited = Some(Instant::now());
        }
        match (key.kind, before, after) {
            (Kind::Pod, ..) if actor == Actor::Ballast => drop(self.turned.remove(&key.name)),
            (Kind::Pod, ..) if before.as_deref().is_some_and(is_up) != after.as_deref().is_some_and(is_up) => {
                self.turned.insert(key.name.clone(), Instant::now());
            }
            (Kind::StatefulSet, None, Some(_)) if actor == Actor::Outsider => self.usurped = Some(Instant::now()),
            (Kind::StatefulSet, _, Some(set)) => drop(self.sets.insert(key.name.clone(), set.clone())),
            (Kind::PersistentVolumeClaim, None, Some(claim)) => drop(self.claims.insert(key.name.clone(), uid(claim))),
            (Kind::PersistentVolumeClaim, _, None) => {
                self.claims.remove(&key.name);
                if actor == Actor::Outsider {
                    self.wiped = Some(Instant::now());
                }
            }
            _ => {}
        }
        let has_pod_down = self.has_pod_down(cluster);
        self.disturbed &= has_pod_down;
        // To the hub, a set that is missing or is another's is down, whatever its pods do.
        let is_ours = |name: &String| {
            let set = cluster.get(&Kind::StatefulSet.key(self.namespace(), name));
            set.is_some_and(|set| set.label("ballast.dev/workload").is_some() && !set.is_terminating())
        };
        let is_down = has_pod_down || !self.sets.keys().all(is_ours);
        if is_down || self.down.is_some_and(|(_, was_down)| was_down) {
            self.down = Some((Instant::now(), is_down));
        }
        self.note_what_runs(intent, cluster);
    }

    /// The claims that exist, with their UIDs, and those that the sets' pods may come to have.
    pub(super) fn expected_claims(&self) -> impl Iterator<Item = (String, Option<String>)> {
        let pods = self.sets.iter().flat_map(|(name, set)| (0..replicas_of(set)).map(move |it| format!("{name}-{it}")));
        let to_come = pods.flat_map(|pod| TEMPLATES.map(|template| format!("{template}-{pod}")));
        to_come.chain(self.claims.keys().cloned()).map(|name| (name.clone(), self.claims.get(&name).cloned()))
    }

    pub fn has_pod_down(&self, cluster: &Cluster) -> bool {
        let is_down = |set: &Value, ordinal| !cluster.get(&self.pod(set.name(), ordinal)).is_some_and(|it| is_up(it));
        let mut sets = cluster.list(Kind::StatefulSet, self.namespace());
        sets.any(|(_, set)| (0..replicas_of(set)).any(|ordinal| is_down(set, ordinal)))
    }

    pub(super) fn note_what_runs(&mut self, intent: &Intent, cluster: &Cluster) {
        for (id, (design, _)) in intent.designs.iter().enumerate() {
            let runs = design.shortfall(cluster, self.namespace(), &self.unrecorded).is_none();
            if runs || self.ran.get(&id).is_some_and(|(_, was_running)| *was_running) {
                self.ran.insert(id, (Instant::now(), runs));
            }
        }
    }

    /// Whether someone else has edited a set since, which is drift for the next inspection to find.
    pub(super) fn has_drifted(&self, since: Instant) -> bool {
        self.edited.is_some_and(|edited| edited + STALENESS >= since)
    }

    /// Whether a watch could have shown it running the design, whole, at this time or later.
    pub(super) fn has_run(&self, design: DesignId, since: Instant) -> bool {
        self.ran.get(&design).is_some_and(|(seen, still)| *still || *seen + STALENESS >= since)
    }

    /// Whether a pod has to come or go above one that lacks a volume. It can only if a second pod stops.
    pub fn is_wedged(&self, cluster: &Cluster) -> bool {
        cluster.list(Kind::StatefulSet, self.namespace()).any(|(key, set)| {
            let pod = |ordinal| cluster.get(&self.pod(&key.name, ordinal));
            let templates = set.items("/spec/volumeClaimTemplates");
            let has = |pod: &Value, template: &Value| claims_of(pod).any(|claim| claim.starts_with(template.name()));
            let lacks_volume =
                |ordinal: &u32| pod(*ordinal).is_some_and(|pod| !templates.iter().all(|it| has(pod, it)));
            let is_unsettled = |ordinal| match pod(ordinal) {
                Some(pod) => ordinal >= replicas_of(set) || !is_up(pod),
                None => ordinal < replicas_of(set),
            };
            (0..=MOST_REPLICAS).skip_while(|it| !lacks_volume(it)).skip(1).any(is_unsettled)
        })
    }
}
