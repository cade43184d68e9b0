//! The eight promises, judged after every write by what is in the members and what is stored, and never by a report.
//!
//! - `intent` is what users have asked of one workload, and `site` what has happened to it in one member.
//! - `writes` judges what an agent does to a workload's objects, and `journal` what it stores.
//! - `hub` judges what the controller says.

mod hub;
mod intent;
mod journal;
mod site;
mod writes;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Read,
    time::Duration,
};

use ballast_core::id::PermitId;
use ballast_simulation::{Cluster, Event, Key, Kind};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

pub use self::{intent::Intent, site::Site};
use crate::{
    design::Design,
    world::{Actor, HUB, NAMESPACES, SYSTEM, Server},
};

/// How far behind the truth a watch may be.
const STALENESS: Duration = Duration::from_secs(60);

#[derive(Debug)]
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

/// Ends the run unless it holds.
macro_rules! promise {
    ($promise:ident, $holds:expr, $($why:tt)+) => {
        assert!($holds, "{:?}: {}", $crate::referee::Promise::$promise, format_args!($($why)+))
    };
}
pub(crate) use promise;

#[derive(Clone, Copy, Debug, Default)]
pub struct Rules {
    pub clusters: usize,
    pub concurrent: Option<usize>,
    pub unavailable: Option<usize>,
    /// Here each cluster is a domain.
    pub domains: Option<usize>,
    /// Each set is a shard. Otherwise all of a workload's are one.
    pub sharded: bool,
    pub hooks: bool,
    pub rolls_back: bool,
}

pub type Tally = BTreeMap<&'static str, usize>;

#[derive(Default)]
pub struct Referee {
    pub rules: Rules,
    /// By workload.
    pub intents: Vec<Intent>,
    /// Workload by workload, and within one member by member.
    pub sites: Vec<Site>,
    /// Every permit that a stored ledger has had, with its workload's namespace and its cluster.
    permits: BTreeSet<(String, String, PermitId)>,
}

impl Referee {
    pub fn new(rules: Rules, workloads: usize, members: std::ops::Range<usize>) -> Self {
        let sites = (0..workloads).flat_map(|workload| members.clone().map(move |place| Site::new(workload, place)));
        let intents = (0..workloads).map(|_| Intent::default()).collect();
        Self { rules, intents, sites: sites.collect(), permits: BTreeSet::new() }
    }

    pub fn sites_of(&self, workload: usize) -> impl Iterator<Item = &Site> {
        self.sites.iter().filter(move |site| site.workload == workload)
    }

    fn site(&self, place: usize, namespace: &str) -> Option<usize> {
        self.sites.iter().position(|site| site.place == place && site.namespace() == namespace)
    }

    pub fn see_edit(&mut self, workload: usize, design: &Design, servers: &[Server]) {
        self.intents[workload].ask_for(design);
        for site in self.sites.iter_mut().filter(|site| site.workload == workload) {
            site.note_what_runs(&self.intents[workload], &servers[site.place].cluster);
        }
    }

    pub fn see_hook(&mut self, place: usize, cluster: &Cluster, pod: &Key, command: &str) {
        if let Some((site, pod)) = self.site(place, &pod.namespace).zip(cluster.get(pod)) {
            self.sites[site].passed.insert((uid(pod), command.into()));
        }
    }

    pub fn see(&mut self, place: usize, cluster: &Cluster, actor: Actor, event: &Event, tally: &mut Tally) {
        if place == HUB {
            return self.see_hub(cluster, actor, event);
        }
        let namespace = match event.key.name.strip_prefix("ballast-journal-") {
            Some(_) if event.key.namespace == SYSTEM => journal::namespace_of(event),
            Some(_) | None => event.key.namespace.clone(),
        };
        let Some(index) = self.site(place, &namespace) else { return };
        let was_busy = self.sites[index].is_busy();
        if event.key.namespace == SYSTEM {
            self.see_journal(index, cluster, actor, event, tally);
        } else {
            if actor == Actor::Ballast {
                self.see_write(index, cluster, event, tally);
            }
            let site = &mut self.sites[index];
            if event.key.kind == Kind::PersistentVolumeClaim && actor != Actor::Outsider {
                writes::see_claim(site, &mut self.intents[site.workload], event);
            }
            site.see(&self.intents[site.workload], cluster, actor, event);
        }
        if !was_busy && self.sites[index].is_busy() {
            self.sites[index].begin_to_be_busy();
            self.check_limits(self.sites[index].workload);
        }
    }

    fn check_limits(&self, workload: usize) {
        let busy = || self.sites.iter().filter(|site| site.is_busy());
        let domains: BTreeSet<usize> = busy().map(|site| site.place).collect();
        let counts = [
            ("maxConcurrentClusters", Some(self.rules.clusters), busy().filter(|it| it.workload == workload).count()),
            ("maxConcurrent", self.rules.concurrent, busy().count()),
            ("maxUnavailable", self.rules.unavailable, busy().filter(|site| !site.was_down_already).count()),
            ("maxDomains", self.rules.domains, domains.len()),
        ];
        for (limit, most, count) in counts {
            promise!(LimitsHold, most.is_none_or(|most| count <= most), "{count} at once is past {limit}");
        }
    }
}

fn workload_in(namespace: &str) -> Option<usize> {
    NAMESPACES.iter().position(|it| *it == namespace)
}

fn uid(object: &Value) -> String {
    object["metadata"]["uid"].as_str().unwrap_or_default().into()
}

/// Both daemons store gzipped JSON.
fn unpack(encoded: &Value) -> Vec<u8> {
    let (packed, mut json) = (BASE64_STANDARD.decode(encoded.as_str().unwrap()).unwrap(), Vec::new());
    flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut json).unwrap();
    json
}
