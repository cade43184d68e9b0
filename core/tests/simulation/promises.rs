//! The design's eight promises, judged by what is in the members and on the hub, and never by a report.

use std::collections::BTreeMap;

use ballast_core::{
    findings::Purpose,
    id::{Attempt, PermitId, Revision, Uid},
    member::journal::State,
};
use serde_json::json;

use crate::{
    env::{MINUTE, SECOND},
    hub::Hub,
    kubernetes::{Image, MOST_PODS, Namespace, Owner, Propagation, Spec, Time},
    site::{Site, spec_of},
};

/// No client can rule out what changes between its last read and its write.
const RACE: Time = SECOND;
/// How far behind the truth a watch may be.
const STALENESS: Time = MINUTE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    CheckFirst,
    DataStays,
    LimitsHold,
    ReadyMeansObserved,
    FailureStops,
    WaitingIsNotFailing,
    AnyProcessMayDie,
    QuietAtRest,
}

#[derive(Debug, PartialEq)]
pub struct Broken(pub Promise, pub String);

pub type Verdict = Result<(), Broken>;

macro_rules! promise {
    ($promise:ident, $holds:expr, $($why:tt)+) => {
        if !$holds {
            return Err($crate::promises::Broken($crate::promises::Promise::$promise, format!($($why)+)));
        }
    };
}
pub(crate) use promise;

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Agent,
    Kubernetes,
    Outsider,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub clusters: usize,
    pub concurrent: Option<usize>,
    pub unavailable: Option<usize>,
    /// Here each cluster is a domain.
    pub domains: Option<usize>,
}

/// What users have done to one workload.
#[derive(Clone, Default)]
pub struct Deeds {
    /// By generation, which here is never used twice.
    pub edits: BTreeMap<i64, (Spec, Time)>,
    /// The fewest replicas in any revision that was approved.
    pub approved: Option<usize>,
    pub asked_for_removal: bool,
    /// Something has happened that may rightly fail a sound revision.
    pub sabotaged: bool,
    /// The clusters in which each revision that cannot work has begun, as bits.
    spread: BTreeMap<(Uid, Revision), u32>,
}

/// What the referee remembers of one site.
#[derive(Clone, Default)]
struct Record {
    /// Ballast has written to it, and it has not been whole since.
    disturbed: bool,
    holds: bool,
    /// It has been down through no doing of Ballast's, so it may be repaired beyond `maxUnavailable`.
    harmed: bool,
    /// When each pod last came up or went down.
    turned: [Time; MOST_PODS],
    claim_made: Time,
    /// Each spec on which it has been whole, and until when.
    whole: Vec<(Spec, Time)>,
    /// The change in its journal, and whether that is still going forward.
    change: Option<(Option<PermitId>, Attempt, Option<Spec>, bool)>,
    /// Ballast has deleted its set in order to make it again.
    owes_set: bool,
}

pub struct Referee {
    pub deeds: Vec<Deeds>,
    pub limits: Limits,
    records: Vec<Record>,
    epochs: Vec<u64>,
}

/// The spec that every pod runs, if all exist and are Ready.
pub fn whole(namespace: &Namespace) -> Option<Spec> {
    let set = namespace.set.filter(|set| set.deleting.is_none())?;
    let pods = &namespace.pods[..set.spec.replicas];
    pods.iter().all(|pod| pod.is_some_and(|pod| pod.is_up() && pod.runs(&set.spec))).then_some(set.spec)
}

/// Whether a pod is Ready and not on its way out.
fn serves(namespace: &Namespace, ordinal: usize) -> bool {
    namespace.pods[ordinal].is_some_and(|pod| pod.is_up())
        && namespace.set.is_none_or(|set| ordinal < set.spec.replicas)
}

/// Whether a pod has to come or go above one that lacks a volume. It can only if a second pod stops.
fn is_wedged(namespace: &Namespace) -> bool {
    namespace.set.is_some_and(|set| {
        let lacks_volume = |it: &usize| namespace.pods[*it].is_some_and(|pod| pod.volumes < set.spec.fixed.templates);
        let unsettled = |it: usize| (it < set.spec.replicas || namespace.pods[it].is_some()) && !serves(namespace, it);
        (0..MOST_PODS).skip_while(|it| !lacks_volume(it)).skip(1).any(unsettled)
    })
}

impl Referee {
    pub fn new(workloads: usize, clusters: usize, limits: Limits) -> Self {
        let (deeds, records) = (vec![Deeds::default(); workloads], vec![Record::default(); workloads * clusters]);
        Self { deeds, limits, records, epochs: vec![0; clusters] }
    }

    pub fn follows(&mut self, cluster: usize, epoch: u64) -> Verdict {
        let known = std::mem::replace(&mut self.epochs[cluster], epoch);
        promise!(LimitsHold, epoch >= known, "cluster {cluster} went back to a deposed leader");
        Ok(())
    }

    /// Whether some site is down that Ballast has not made so, and that it is not repairing.
    pub fn sees_outage(&self) -> bool {
        self.records
            .iter()
            .any(|it| it.harmed && !it.holds && it.whole.last().is_none_or(|(_, until)| *until < Time::MAX))
    }

    pub fn called_ready(&self, workload: usize, generation: i64) -> Verdict {
        let (spec, edited) = self.deeds[workload].edits[&generation];
        for record in self.records.chunks(self.epochs.len()).nth(workload).unwrap() {
            let seen = record.whole.iter().any(|(it, until)| *it == spec && *until >= edited - STALENESS);
            promise!(ReadyMeansObserved, seen, "w{workload} was called Ready, and a cluster never ran {spec:?}");
        }
        Ok(())
    }

    /// Judges one step that may have changed a site.
    pub fn look(
        &mut self,
        now: Time,
        hub: &Hub,
        place: usize,
        site: &Site,
        before: &Namespace,
        cause: Cause,
    ) -> Verdict {
        let (after, name, workload) = (&site.namespace, &site.name, place / self.epochs.len());
        let was_busy = self.records[place].is_busy();
        if cause == Cause::Agent && after == before {
            self.journalled(now, hub, place, site)?;
        } else if cause == Cause::Agent {
            self.written(now, place, site, before)?;
        }

        let (record, deeds) = (&mut self.records[place], &self.deeds[workload]);
        for ordinal in 0..MOST_PODS {
            if serves(before, ordinal) != serves(after, ordinal) {
                record.turned[ordinal] = if cause == Cause::Agent { Time::MIN } else { now };
            }
            let lost = before.claims[ordinal]
                .iter()
                .zip(&after.claims[ordinal])
                .any(|(it, now)| it.is_some() && now.is_none());
            let approved = deeds.approved.is_some_and(|replicas| ordinal >= replicas || deeds.asked_for_removal);
            promise!(DataStays, !lost || approved, "{name}: a claim of db-{ordinal} was destroyed without approval");
        }
        if after.last_uid != before.last_uid && after.claims != before.claims {
            record.claim_made = now;
        }
        let (was, is) = (whole(before), whole(after));
        if was != is {
            record.whole.last_mut().filter(|_| was.is_some()).into_iter().for_each(|(_, until)| *until = now);
            record.whole.extend(is.map(|spec| (spec, Time::MAX)));
        }
        record.disturbed &= is.is_none();
        record.harmed |= cause == Cause::Outsider;
        record.owes_set &= after.set.is_none_or(|set| set.deleting.is_some());
        let journalled = site.journal.as_ref().is_some_and(|journal| !journal.recreations.is_empty());
        promise!(AnyProcessMayDie, !record.owes_set || journalled, "{name}: nothing stored says to make the set again");
        if record.is_busy() && !was_busy { self.count(workload) } else { Ok(()) }
    }

    fn written(&mut self, now: Time, place: usize, site: &Site, before: &Namespace) -> Verdict {
        let (after, name) = (&site.namespace, &site.name);
        let (record, deeds) = (&mut self.records[place], &self.deeds[place / self.epochs.len()]);
        let foreign = before.set.is_some_and(|set| set.owner == Owner::Stranger);
        promise!(DataStays, !foreign || after.set == before.set, "{name}: wrote to a set that is not Ballast's");
        if after.set != before.set && after.set.is_some_and(|set| set.owner == Owner::Released) {
            return Ok(());
        }
        promise!(LimitsHold, record.holds, "{name}: wrote with no permit in its journal");
        if let Some((_, _, Some(spec), true)) = record.change {
            promise!(
                CheckFirst,
                after.admits_pod(spec.image),
                "{name}: touched for {:?}, which it refuses",
                spec.image
            );
        }
        record.disturbed = true;
        match after.set.filter(|_| after.set != before.set).and_then(|set| set.deleting) {
            Some(Propagation::Orphan) => record.owes_set = true,
            Some(Propagation::Foreground) => promise!(DataStays, deeds.asked_for_removal, "{name}: deleted unasked"),
            None => {}
        }
        if let Some(set) = after.set.filter(|set| set.deleting == Some(Propagation::Orphan))
            && let Some((_, _, Some(spec), true)) = record.change
        {
            // A claim that Kubernetes makes from the old template after the inspection is left as it is, with a note.
            let asked = deeds.edits.values().find(|(it, _)| it.fixed.size == spec.fixed.size).map(|(_, at)| *at);
            let grows = spec.fixed.size > set.spec.fixed.size && asked > Some(record.claim_made);
            let grown = after.claims[..set.spec.replicas]
                .iter()
                .filter_map(|it| it[0])
                .all(|it| it.capacity >= spec.fixed.size);
            promise!(ReadyMeansObserved, !grows || grown, "{name}: the template grew before the claims");
        }

        let lasting = |ordinal: &usize| record.turned[*ordinal] < now - RACE;
        let stopped = (0..MOST_PODS).filter(lasting).find(|it| serves(before, *it) && !serves(after, *it));
        let replicas = before.set.map_or(0, |set| set.spec.replicas);
        // Undoing a scale-up takes the added pods away from the top, whether or not one of them is down.
        let settled = site.journal.as_ref().and_then(|it| spec_of(&it.last_good.as_ref()?.bundle.manifests));
        let is_withdrawn = |pod: usize| after.set.is_some_and(|set| pod >= set.spec.replicas);
        let counted = settled.filter(|it| stopped.is_some_and(|pod| pod >= it.replicas && is_withdrawn(pod)));
        let replicas = counted.map_or(replicas, |it| it.replicas);
        if let Some((stopped, down)) = stopped.zip((0..replicas).filter(lasting).find(|it| !serves(before, *it))) {
            promise!(LimitsHold, false, "{name}: stopped db-{stopped} while db-{down} was down");
        }
        Ok(())
    }

    fn journalled(&mut self, now: Time, hub: &Hub, place: usize, site: &Site) -> Verdict {
        let (name, workload, cluster) = (&site.name, place / self.epochs.len(), place % self.epochs.len());
        let (record, deeds) = (&mut self.records[place], &mut self.deeds[workload]);
        let Some(journal) = &site.journal else {
            (record.holds, record.disturbed, record.change) = (false, false, None);
            record.harmed |= site.namespace.set.is_some();
            return Ok(());
        };
        record.holds = journal.hold().is_some();
        let Some(change) = &journal.change else {
            match record.change.take() {
                Some((_, _, Some(spec), true)) => {
                    let seen = record.whole.iter().any(|(it, until)| *it == spec && *until >= now - STALENESS);
                    promise!(ReadyMeansObserved, seen, "{name}: settled on {spec:?}, which it was not running");
                }
                Some((_, _, None, true)) => {
                    let stands = site.namespace.set.is_some_and(|set| set.owner == Owner::Ballast);
                    promise!(ReadyMeansObserved, !stands, "{name}: its removal finished, and the set is still there");
                    record.disturbed = false;
                }
                Some((.., false)) | None => {}
            }
            return Ok(());
        };

        if record.change.as_ref().is_none_or(|(permit, ..)| *permit != journal.permit) {
            let ledger = json!(hub.ledger);
            let entry = ledger["records"].as_array().unwrap().iter().find(|it| it[0] == json!(site.workload));
            let stored = entry.map(|it| it[1]["permits"][hub.clusters[cluster].0.as_str()]["id"].clone());
            let stored: Option<PermitId> = serde_json::from_value(stored.unwrap_or_default()).unwrap();
            promise!(LimitsHold, stored >= journal.permit, "{name}: began under a permit that is not in the ledger");

            let spec = spec_of(&change.bundle.manifests);
            record.change = Some((journal.permit, change.attempt.clone(), spec, true));
            if spec.is_some_and(|spec| matches!(spec.image, Image::Crashing | Image::NeverReady)) {
                let spread = deeds.spread.entry((change.attempt.uid.clone(), change.attempt.revision)).or_default();
                *spread |= 1 << cluster;
                let reached = spread.count_ones() as usize;
                promise!(
                    FailureStops,
                    reached <= self.limits.clusters,
                    "{name}: a bad revision reached {reached} clusters"
                );
            }
        }
        if let (State::RollingBack(failure) | State::Failed(failure, _), Some((_, _, spec, forward))) =
            (&change.state, &mut record.change)
            && std::mem::take(forward)
        {
            deeds.sabotaged |= is_wedged(&site.namespace);
            let sound = change.purpose == Purpose::Removal || spec.is_some_and(|it| matches!(it.image, Image::Good(_)));
            promise!(WaitingIsNotFailing, !sound || deeds.sabotaged, "{name}: a sound revision failed: {failure}");
            promise!(FailureStops, !failure.object.is_empty(), "{name}: a failure names no object: {failure}");
        }
        Ok(())
    }

    fn count(&self, workload: usize) -> Verdict {
        let (Limits { clusters, concurrent, unavailable, domains }, width) = (self.limits, self.epochs.len());
        let busy = || self.records.iter().enumerate().filter(|(_, record)| record.is_busy());
        let touched = busy().fold(0u32, |bits, (place, _)| bits | 1 << (place % width));
        let counts = [
            ("maxConcurrentClusters", Some(clusters), busy().filter(|(place, _)| place / width == workload).count()),
            ("maxConcurrent", concurrent, busy().count()),
            ("maxUnavailable", unavailable, busy().filter(|(_, record)| !record.harmed).count()),
            ("maxDomains", domains, touched.count_ones() as usize),
        ];
        for (limit, most, count) in counts {
            promise!(LimitsHold, most.is_none_or(|most| count <= most), "{count} at once is past {limit}");
        }
        Ok(())
    }
}

impl Record {
    fn is_busy(&self) -> bool {
        self.holds || self.disturbed
    }
}
