//! The pods of the sets that the agent has asked about, out of all that the watch shows.
//!
//! Ballast cannot label its pods without restarting them, so the watch brings every StatefulSet's. Of the others only
//! a digest of the set's name is kept. A set that is asked about and has no such digest has no pods, and is whole at
//! once. One that has is whole after the next list that passes none of its pods over.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use ballast_core::{
    id::Digest,
    member::view::{Pod, Pods, Rejection},
};

/// By namespace.
#[derive(Default)]
pub struct Followed(HashMap<String, Sets>);

#[derive(Default)]
struct Sets {
    followed: HashMap<String, Pods>,
    /// Those whose pods were passed over, and whether any was since the last list began.
    passed_over: HashMap<Digest, bool>,
    /// Followed, but only after some of their pods were passed over.
    partial: BTreeSet<String>,
    /// By the name of the pod. They outlast it, since it may be gone before anyone looks.
    rejections: HashMap<String, Arc<Rejection>>,
}

impl Followed {
    /// Whether its pods are all known already.
    pub fn follow(&mut self, namespace: &str, set: &str) -> bool {
        let sets = self.sets(namespace);
        if !sets.followed.contains_key(set) {
            sets.followed.insert(set.into(), Pods::new());
            if sets.passed_over.contains_key(&Digest::of(set)) {
                sets.partial.insert(set.into());
            }
        }
        !sets.partial.contains(set)
    }

    /// Stops following all other sets.
    pub fn retain(&mut self, is_needed: impl Fn(&str, &str) -> bool) {
        for (namespace, sets) in &mut self.0 {
            for (set, pods) in sets.followed.extract_if(|set, _| !is_needed(namespace, set)) {
                sets.partial.remove(&set);
                sets.rejections.retain(|pod, _| Pod::place_of(pod).is_none_or(|(owner, _)| owner != set));
                if !pods.is_empty() {
                    sets.passed_over.insert(Digest::of(set), true);
                }
            }
        }
        self.forget_empty_namespaces();
    }

    fn forget_empty_namespaces(&mut self) {
        self.0.retain(|_, sets| !sets.followed.is_empty() || !sets.passed_over.is_empty());
    }

    /// None unless they are all known.
    pub fn pods(&self, namespace: &str, set: &str) -> Option<&Pods> {
        self.0.get(namespace).filter(|sets| !sets.partial.contains(set))?.followed.get(set)
    }

    /// The namespaces whose pods must be listed again.
    pub fn lacking(&self) -> BTreeSet<String> {
        self.0.iter().filter(|(_, sets)| !sets.partial.is_empty()).map(|(namespace, _)| namespace.clone()).collect()
    }

    /// Whether to keep the pod of this name. If not, it has been passed over.
    pub fn admits(&mut self, namespace: &str, pod: &str) -> bool {
        let Some((set, _)) = Pod::place_of(pod) else { return false };
        let sets = self.sets(namespace);
        let followed = sets.followed.contains_key(set);
        if !followed {
            sets.passed_over.insert(Digest::of(set), true);
        }
        followed
    }

    pub fn track(&mut self, namespace: &str, mut pod: Pod, exists: bool) {
        let Sets { followed, rejections, passed_over, .. } = self.sets(namespace);
        let Some((set, ordinal)) = pod.place() else { return };
        let Some(pods) = followed.get_mut(set) else {
            // The set was let go after a list had admitted this pod.
            passed_over.insert(Digest::of(set), true);
            return;
        };
        let earlier = rejections.remove(&pod.name).filter(|it| it.revision == pod.revision);
        pod.rejection = pod.rejection.or(earlier);
        if let Some(rejection) = &pod.rejection {
            rejections.insert(pod.name.clone(), rejection.clone());
        }
        if exists {
            pods.insert(ordinal, pod.into());
        } else {
            pods.remove(&ordinal);
        }
    }

    pub fn begin_list(&mut self, scope: Option<&str>) {
        for lately in self.within(scope).flat_map(|sets| sets.passed_over.values_mut()) {
            *lately = false;
        }
    }

    /// Takes the pods that the list admitted, each with its namespace.
    pub fn end_list(&mut self, scope: Option<&str>, pods: impl IntoIterator<Item = (String, Pod)>) {
        for sets in self.within(scope) {
            sets.followed.values_mut().for_each(Pods::clear);
            sets.passed_over.retain(|_, lately| *lately);
            sets.partial.retain(|set| sets.passed_over.contains_key(&Digest::of(set)));
        }
        self.forget_empty_namespaces();
        for (namespace, pod) in pods {
            self.track(&namespace, pod, true);
        }
    }

    fn sets(&mut self, namespace: &str) -> &mut Sets {
        self.0.entry(namespace.into()).or_default()
    }

    fn within(&mut self, scope: Option<&str>) -> impl Iterator<Item = &mut Sets> {
        self.0.iter_mut().filter(move |(namespace, _)| scope.is_none_or(|it| it == *namespace)).map(|(_, sets)| sets)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PODS: [&str; 3] = ["db-0", "db-1", "other-0"];

    /// Lists the pods, and starts to follow `db` just before the one at `moment`.
    fn list(followed: &mut Followed, moment: Option<usize>) {
        followed.begin_list(None);
        let mut admitted = Vec::new();
        for (place, name) in PODS.into_iter().enumerate() {
            if moment == Some(place) {
                followed.follow("ns", "db");
            }
            admitted.extend(
                followed.admits("ns", name).then(|| ("ns".into(), Pod { name: name.into(), ..Pod::default() })),
            );
        }
        followed.end_list(None, admitted);
    }

    #[test]
    fn a_set_is_never_shown_with_only_some_of_its_pods() {
        for (lists_before, moment) in (0..2).flat_map(|lists| (0..PODS.len()).map(move |moment| (lists, moment))) {
            let mut followed = Followed::default();
            (0..lists_before).for_each(|_| list(&mut followed, None));
            list(&mut followed, Some(moment));
            assert_eq!(followed.pods("ns", "db").map(Pods::len), (moment == 0).then_some(2));
            assert_eq!(followed.lacking().is_empty(), moment == 0);
            list(&mut followed, None);
            assert_eq!(followed.pods("ns", "db").map(Pods::len), Some(2));
            assert!(followed.lacking().is_empty() && followed.pods("ns", "other").is_none());
        }
    }

    #[test]
    fn a_set_that_was_let_go_is_not_taken_for_one_with_no_pods() {
        let pod = || ("ns".into(), Pod { name: "db-0".into(), ..Pod::default() });
        for in_mid_list in [false, true] {
            let mut followed = Followed::default();
            followed.follow("ns", "db");
            followed.follow("previewed", "db");
            followed.begin_list(None);
            assert!(followed.admits("ns", "db-0"));
            if in_mid_list {
                followed.retain(|_, _| false);
            }
            followed.end_list(None, [pod()]);
            followed.retain(|_, _| false);
            assert!(followed.0.values().all(|sets| sets.followed.is_empty()) && followed.0.len() == 1);
            assert!(!followed.follow("ns", "db"));
        }
    }

    #[test]
    fn a_set_with_no_pods_needs_no_list() {
        let mut followed = Followed::default();
        list(&mut followed, None);
        assert!(followed.follow("ns", "new") && followed.follow("elsewhere", "db") && !followed.follow("ns", "db"));
    }
}
