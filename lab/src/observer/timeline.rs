//! What an observer saw, and the questions that tests ask of it.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::hash::Hash;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    PodCreated,
    PodReady,
    /// A Ready pod stopped being Ready, was deleted or vanished.
    PodDown,
    /// A pod was deleted or evicted, Ready or not.
    PodStopped,
    PodGone,
    SetCreated,
    SetGone,
    ClaimCreated,
    /// A claim was deleted, even if a finalizer still holds it.
    ClaimDeleted,
}

#[derive(Clone, Debug)]
pub struct Event {
    /// When the observer heard of it. Good for durations; for order, use `revision`.
    pub at: Instant,
    /// Its place among all changes in the lab.
    pub revision: u64,
    pub cluster: String,
    pub change: Change,
    pub name: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    /// Of a pod's containers.
    pub images: Vec<String>,
}

/// A pod's name is *down* from its [`Change::PodDown`] until a pod of that name is Ready. So one that was scaled away
/// stays down, and one that the observer never saw Ready is not.
#[derive(Clone, Debug)]
pub struct Timeline {
    /// In the order that they happened.
    pub events: Vec<Event>,
}

impl Timeline {
    /// The part that `keep` accepts, such as one cluster or one set.
    pub fn filter(&self, keep: impl Fn(&Event) -> bool) -> Self {
        Self { events: self.events.iter().filter(|event| keep(event)).cloned().collect() }
    }

    pub fn of(&self, change: Change) -> Vec<&Event> {
        self.events.iter().filter(|event| event.change == change).collect()
    }

    /// The most pods that were down at once, in all clusters together.
    pub fn most_pods_down(&self) -> usize {
        self.most_pods_down_by(|_| ())
    }

    /// The most pods that were down at once in any one cluster.
    pub fn most_pods_down_per_cluster(&self) -> usize {
        self.most_pods_down_by(|pod| pod.cluster.clone())
    }

    /// The most pods that were down at once in any one group, such as a shard.
    pub fn most_pods_down_by<K: Eq + Hash>(&self, group: impl Fn(&Event) -> K) -> usize {
        self.peak(group, |down| down.values().copied().max().unwrap_or_default())
    }

    /// The most clusters that had a pod down at once.
    pub fn most_clusters_down(&self) -> usize {
        self.most_groups_down(|pod| pod.cluster.clone())
    }

    /// The most groups that had a pod down at once.
    pub fn most_groups_down<K: Eq + Hash>(&self, group: impl Fn(&Event) -> K) -> usize {
        self.peak(group, HashMap::len)
    }

    /// The pods that were deleted or evicted, in order, as `cluster/name`.
    pub fn stops(&self) -> Vec<String> {
        self.names(Change::PodStopped)
    }

    /// As `cluster/name`.
    pub fn deleted_claims(&self) -> Vec<String> {
        self.names(Change::ClaimDeleted)
    }

    /// How long the StatefulSet was away, each time that it went. `Duration::MAX` if it has not come back.
    pub fn absences(&self, cluster: &str, set: &str) -> Vec<Duration> {
        let history = self.filter(|event| event.cluster == cluster && event.name == set);
        let absence = |gone: &Event| {
            let back = history.of(Change::SetCreated).into_iter().find(|created| created.revision > gone.revision);
            back.map_or(Duration::MAX, |back| back.at - gone.at)
        };
        history.of(Change::SetGone).into_iter().map(absence).collect()
    }

    fn names(&self, change: Change) -> Vec<String> {
        self.of(change).iter().map(|event| format!("{}/{}", event.cluster, event.name)).collect()
    }

    /// The highest `measure` of the number of pods down in each group.
    fn peak<K: Eq + Hash>(&self, group: impl Fn(&Event) -> K, measure: impl Fn(&HashMap<K, usize>) -> usize) -> usize {
        let (mut down, mut peak) = (HashMap::new(), 0);
        for event in &self.events {
            if event.change == Change::PodReady {
                down.remove(&(&event.cluster, &event.name));
            } else if event.change == Change::PodDown {
                down.insert((&event.cluster, &event.name), event);
                let mut counts = HashMap::new();
                down.values().for_each(|pod| *counts.entry(group(pod)).or_default() += 1);
                peak = peak.max(measure(&counts));
            }
        }
        peak
    }
}

/// One line for each event, for a failed assertion to show.
impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.events.iter().try_for_each(|Event { at, cluster, name, change, images, .. }| {
            let elapsed = (*at - self.events[0].at).as_secs_f64();
            writeln!(f, "{elapsed:8.3}s {cluster}/{name} {change:?} {}", images.join(" "))
        })
    }
}
