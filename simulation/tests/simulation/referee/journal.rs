//! What an agent stores: whether a change may begin, settle or fail.

use std::collections::BTreeMap;

use ballast_core::{
    findings::Purpose,
    id::{Digest, PermitId},
    member::journal::{self, Journal, State},
    outcome::{Failure, FailureReason},
};
use ballast_simulation::{Cluster, Event, Kind};
use serde_json::Value;
use tokio::time::Instant;

use super::{Referee, STALENESS, Tally, intent::DesignId, promise, uid, unpack};
use crate::world::{Actor, NAMES, NAMESPACES};

/// What the referee knows of the change in a journal.
pub(super) struct Change {
    permit: Option<PermitId>,
    /// None for a removal.
    pub design: Option<DesignId>,
    pub began: Instant,
    pub course: Course,
    /// How many pods that served it has stopped in each shard, going forward.
    pub stops: BTreeMap<String, usize>,
    pub jobs: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Course {
    Forward,
    Back,
    Ended,
}

fn read(secret: &Value) -> Journal {
    serde_json::from_slice(&unpack(&secret["data"]["record.json.gz"])).expect("a journal")
}

/// A journal's name ends in the digest of its workload's.
pub(super) fn namespace_of(event: &Event) -> String {
    let is_named = |namespace: &&str| event.key.name.ends_with(&Digest::of(format!("{namespace}/db")).to_string());
    NAMESPACES.into_iter().find(is_named).expect("it is a workload's").into()
}

impl Referee {
    pub(super) fn see_journal(
        &mut self,
        index: usize,
        cluster: &Cluster,
        actor: Actor,
        event: &Event,
        tally: &mut Tally,
    ) {
        let site = &mut self.sites[index];
        if !site.has_journal() {
            let pods = cluster.list(Kind::Pod, site.namespace()).map(|(_, pod)| pod);
            let orphans = pods.filter(|pod| pod["metadata"]["ownerReferences"].is_null());
            site.unrecorded.extend(orphans.map(|pod| uid(pod)));
        }
        site.journal_lost = actor == Actor::Outsider;
        if site.journal_lost {
            return;
        }
        site.journal = event.after.as_deref().map(read);
        let Some(journal) = site.journal.clone() else {
            (site.change, site.settled) = (None, None);
            return;
        };
        tracing::info!("{site}: the journal has {}", describe(&journal));
        let Some(change) = &journal.change else {
            if journal.left_down.is_none() {
                self.see_settled(index, cluster);
            }
            self.sites[index].change = None;
            return;
        };
        if site.change.as_ref().is_none_or(|known| known.permit != journal.permit) {
            self.see_begun(index, change, journal.permit);
            *tally.entry("changes").or_default() += 1;
        }
        let (failure, course) = match &change.state {
            State::Forward => return,
            State::RollingBack(failure) => (failure, Course::Back),
            State::Failed(failure, _) => (failure, Course::Ended),
        };
        let known = self.sites[index].change.as_mut().expect("it has begun");
        match std::mem::replace(&mut known.course, course) {
            Course::Forward => {
                self.see_failure(index, cluster, failure);
                *tally.entry("failures").or_default() += 1;
            }
            Course::Back if course == Course::Ended => {
                self.see_rolled_back(index, cluster, failure);
                *tally.entry("rollbacks").or_default() += 1;
            }
            Course::Back | Course::Ended => {}
        }
    }

    fn see_begun(&mut self, index: usize, change: &journal::Change, permit: Option<PermitId>) {
        let site = &mut self.sites[index];
        let intent = &mut self.intents[site.workload];
        let stored = permit.map(|permit| (site.namespace().into(), NAMES[site.place].into(), permit));
        let was_stored = stored.is_some_and(|it| self.permits.contains(&it));
        promise!(LimitsHold, was_stored, "{site}: began under a permit that no ledger has had");

        let design = intent.identify(&change.bundle.manifests);
        promise!(CheckFirst, design.is_some() || change.purpose == Purpose::Removal, "{site}: began what nobody wrote");
        if let Some((design, settled)) = design.zip(site.settled) {
            let (last_asked, settled_asked) = (intent.turns(design).unwrap().1, intent.turns(settled).unwrap().0);
            promise!(LimitsHold, last_asked >= settled_asked, "{site}: went back to an older spec, unasked");
        }
        if design.is_some_and(|design| intent.design(design).breaks_pods()) {
            let spread = intent.spread.entry((change.attempt.uid.clone(), change.attempt.revision)).or_default();
            spread.insert(site.place);
            promise!(FailureStops, spread.len() <= self.rules.clusters, "{site}: a bad revision reached {spread:?}");
        }
        let (began, course) = (Instant::now(), Course::Forward);
        site.change = Some(Change { permit, design, began, course, stops: BTreeMap::new(), jobs: 0 });
    }

    fn see_settled(&mut self, index: usize, cluster: &Cluster) {
        let site = &mut self.sites[index];
        let Some(change) = site.change.take().filter(|change| change.course == Course::Forward) else { return };
        match change.design {
            Some(design) => {
                let shortfall =
                    self.intents[site.workload].design(design).shortfall(cluster, site.namespace(), &site.unrecorded);
                let has_run = site.has_run(design, Instant::now()) || site.has_drifted(change.began);
                promise!(ReadyMeansObserved, has_run, "{site}: settled, but {shortfall:?}");
            }
            None => {
                let mut sets = cluster.list(Kind::StatefulSet, site.namespace());
                let stands = sets.any(|(_, set)| !set["metadata"]["labels"]["ballast.dev/workload"].is_null());
                promise!(ReadyMeansObserved, !stands, "{site}: its removal finished, and a set is still there");
            }
        }
        site.settled = change.design;
        site.wiped = None;
    }

    fn see_failure(&self, index: usize, cluster: &Cluster, failure: &Failure) {
        let site = &self.sites[index];
        let design = site.change.as_ref().and_then(|change| change.design);
        let is_sound = design.is_none_or(|design| self.intents[site.workload].design(design).is_sound());
        promise!(
            WaitingIsNotFailing,
            !is_sound || self.has_excuse(index, cluster),
            "{site}: a sound revision failed: {failure}"
        );
        promise!(FailureStops, !failure.object.is_empty(), "{site}: a failure names no object: {failure}");
    }

    fn see_rolled_back(&self, index: usize, cluster: &Cluster, failure: &Failure) {
        let site = &self.sites[index];
        let gave_up = failure.reason == FailureReason::RollbackFailed;
        promise!(FailureStops, !gave_up || self.has_excuse(index, cluster), "{site}: the rollback gave up: {failure}");
    }

    /// Whether something has happened during this change that no revision could get past.
    fn has_excuse(&self, index: usize, cluster: &Cluster) -> bool {
        let site = &self.sites[index];
        let is_usurped = site.change.as_ref().is_some_and(|change| site.usurped > Some(change.began - STALENESS));
        is_usurped || site.is_wedged(cluster)
    }
}

fn describe(journal: &Journal) -> String {
    let change = journal.change.as_ref().map(|it| (it.attempt.revision.0, it.purpose, &it.state));
    let good = journal.last_good.as_ref().map(|good| good.attempt.as_ref().map(|attempt| attempt.revision.0));
    format!("{change:?}, last good {good:?}, hold {:?}, {} recreating", journal.hold(), journal.recreations.len())
}
