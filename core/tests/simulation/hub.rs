//! What the hub's API server stores, and a stand-in for one term of the controller.

use std::sync::Arc;

use ballast_core::{
    fleet::{ClusterInput, Conclusion, Effect, Fleet, Ledger, Snapshot, WorkloadInput},
    id::{ClusterName, Revision, Uid, WorkloadKey},
    spec::{ActionSpec, WorkloadStatus},
};
use serde_json::Value;

use crate::{
    bugs::Bug,
    env::{Actor, Env},
    kubernetes::{Spec, Time},
};

#[derive(Default)]
pub struct Hub {
    pub clusters: Vec<(ClusterName, ClusterInput)>,
    pub budget: Option<Value>,
    /// Each workload has a namespace of its own, and here a fixed place.
    pub keys: Vec<WorkloadKey>,
    pub workloads: Vec<Option<Workload>>,
    pub revisions: Vec<(Uid, Arc<Snapshot>)>,
    /// Those that have no status yet, with the place of their workload.
    pub actions: Vec<(Uid, usize, ActionSpec)>,
    pub ledger: Option<Ledger>,
    ledger_version: u64,
}

pub struct Workload {
    pub input: WorkloadInput,
    pub spec: Spec,
    pub finalizer: bool,
}

impl Hub {
    pub fn place(&self, key: &WorkloadKey) -> usize {
        self.keys.iter().position(|it| it == key).unwrap()
    }

    pub fn revision(&self, uid: &Uid, number: Revision) -> Option<&Arc<Snapshot>> {
        self.revisions.iter().find(|(owner, it)| owner == uid && it.number == number).map(|(_, it)| it)
    }

    fn workload(&mut self, place: usize, uid: &Uid) -> Option<&mut Workload> {
        self.workloads[place].as_mut().filter(|it| it.input.uid == *uid)
    }
}

/// A write, or the reply to one. They overtake each other.
enum Job {
    Ledger(Ledger),
    LedgerStored(u64),
    Revision(usize, Uid, Arc<Snapshot>),
    RevisionStored(usize, Uid, Arc<Snapshot>),
    Finalizer(usize, Uid, bool),
    Verdict(Uid),
}

pub struct Leader {
    pub name: String,
    pub fleet: Fleet,
    /// Of the ledger as it is stored.
    pub epoch: u64,
    /// The stream that it takes for each cluster's.
    pub sessions: Vec<Option<u64>>,
    /// Its watches show nothing until then.
    pub deaf_until: Time,
    replica: usize,
    skew: Time,
    ledger_version: u64,
    writing_ledger: bool,
    jobs: Vec<Job>,
    budget: Option<Value>,
    told: Vec<Option<(Uid, i64, bool)>>,
    concluded: Vec<Option<Conclusion>>,
    actions: Vec<Uid>,
}

/// What a leader's step comes to.
#[derive(PartialEq)]
pub enum Fate {
    Lives,
    Deposed,
    Killed,
}

/// What a leader tells the world outside.
pub enum Word {
    ToAgent(ClusterName, Effect),
    Ready { workload: usize, generation: i64 },
}

impl Leader {
    pub fn take_over(env: &Env, hub: &mut Hub, replica: usize) -> Self {
        let skew = env.skew();
        let mut fleet = Fleet::new(hub.ledger.clone(), env.clock(skew));
        let epoch = hub.ledger.insert(fleet.take_ledger()).epoch;
        hub.ledger_version += 1;
        hub.clusters.iter().for_each(|(name, input)| fleet.set_cluster(name, input.clone()));

        let mut leader = Self {
            name: format!("leader {replica}"),
            fleet,
            epoch,
            sessions: vec![None; hub.clusters.len()],
            deaf_until: 0,
            replica,
            skew,
            ledger_version: hub.ledger_version,
            writing_ledger: false,
            jobs: Vec::new(),
            budget: None,
            told: vec![None; hub.keys.len()],
            concluded: vec![None; hub.keys.len()],
            actions: Vec::new(),
        };
        env.note_write(&leader.name, format_args!("leads in epoch {epoch}, its clock off by {skew} ms"));
        leader.watch(env, hub);
        for WorkloadInput { key, uid, .. } in hub.workloads.iter().flatten().map(|it| &it.input) {
            let owned = hub.revisions.iter().filter(|(owner, _)| owner == uid);
            owned.for_each(|(_, snapshot)| leader.fleet.add_revision(key, uid, Snapshot::clone(snapshot)));
        }
        leader
    }

    /// Catches up with the hub, and so misses whatever came and went meanwhile.
    pub fn watch(&mut self, env: &Env, hub: &Hub) {
        if self.budget != hub.budget {
            self.budget.clone_from(&hub.budget);
            self.fleet.set_budgets(hub.budget.clone().map(|spec| ("budget".into(), Ok(spec))));
        }
        for (place, workload) in hub.workloads.iter().enumerate() {
            let news = workload.as_ref().map(|it| (it.input.uid.clone(), it.input.generation, it.input.deleting));
            match workload {
                _ if std::mem::replace(&mut self.told[place], news) == self.told[place] => {}
                Some(Workload { input, finalizer, .. }) => {
                    self.fleet.set_workload(input.clone());
                    self.jobs.extend((!finalizer).then(|| Job::Finalizer(place, input.uid.clone(), true)));
                }
                None => self.fleet.remove_workload(&hub.keys[place]),
            }
        }
        self.fleet.retain_actions(|uid| hub.actions.iter().any(|(it, ..)| it == uid));
        for (uid, place, spec) in &hub.actions {
            if !self.actions.contains(uid) {
                self.actions.push(uid.clone());
                let namespace = &hub.keys[*place].namespace;
                self.fleet.act(uid.clone(), namespace, Ok(spec.clone()), "user".into(), env.clock(self.skew));
            }
        }
    }

    pub fn status(&self, key: &WorkloadKey) -> Option<WorkloadStatus> {
        self.fleet.status(key, &WorkloadStatus::default())
    }

    pub fn decide(&mut self, env: &Env, hub: &Hub) -> Vec<Word> {
        let mut words = Vec::new();
        for effect in self.fleet.decide(env.clock(self.skew)) {
            match effect {
                Effect::Assign(ref cluster, _) | Effect::Forget(ref cluster, _) => {
                    words.push(Word::ToAgent(cluster.clone(), effect));
                }
                Effect::Granted { workload, cluster, attempt, permit, .. } => {
                    let (namespace, revision) = (workload.namespace, attempt.revision);
                    env.note(&self.name, format_args!("grants {permit} to {namespace} in {cluster} for {revision}"));
                }
                Effect::StoreRevision { workload, uid, snapshot, .. } => {
                    self.jobs.push(Job::Revision(hub.place(&workload), uid, snapshot));
                }
                Effect::Status { workload, conclusion } => {
                    let workload = hub.place(&workload);
                    let before = std::mem::replace(&mut self.concluded[workload], conclusion);
                    let ready = conclusion.filter(|it| it.ready && before != conclusion);
                    words.extend(ready.map(|it| Word::Ready { workload, generation: it.generation }));
                }
                Effect::Left { workload, uid } => self.jobs.push(Job::Finalizer(hub.place(&workload), uid, false)),
                Effect::ActionDecided(uid, _) => self.jobs.push(Job::Verdict(uid)),
                Effect::Render { .. } => unreachable!("no run has overrides"),
                Effect::Prune { .. } => unreachable!("no run makes that many revisions"),
            }
        }
        if self.fleet.ledger_is_due() && !std::mem::replace(&mut self.writing_ledger, true) {
            self.jobs.push(Job::Ledger(self.fleet.take_ledger()));
            if env.has(Bug::GrantBeforeLedgerWrite) {
                self.fleet.ledger_stored();
                words.extend(self.decide(env, hub));
            }
        }
        if !self.jobs.is_empty() {
            let slow = env.strikes(30);
            env.wake(Actor::LeaderWrite(self.replica), env.up_to(if slow { 5000 } else { 50 }));
        }
        env.cancel(Actor::LeaderAlarm(self.replica));
        self.fleet.next_wake().inspect(|at| env.wake_at(Actor::LeaderAlarm(self.replica), *at, self.skew));
        words
    }

    /// Lets one write land, or one reply arrive.
    pub fn work(&mut self, env: &Env, hub: &mut Hub) -> Fate {
        if self.jobs.is_empty() {
            return Fate::Lives;
        }
        let (job, reply_lost) = (self.jobs.swap_remove(env.below(self.jobs.len())), env.strikes(20));
        match job {
            Job::Ledger(_) if hub.ledger_version != self.ledger_version && !env.has(Bug::NoCompareAndSwap) => {
                return Fate::Deposed;
            }
            Job::Ledger(ledger) => {
                env.note_write(&self.name, format_args!("stores the ledger"));
                // With no reply it reads its own name in the ledger, and writes again.
                self.jobs.push(if reply_lost { Job::Ledger(ledger.clone()) } else { Job::LedgerStored(ledger.epoch) });
                (hub.ledger, hub.ledger_version) = (Some(ledger), hub.ledger_version + 1);
                self.ledger_version = hub.ledger_version;
            }
            Job::LedgerStored(epoch) => {
                (self.epoch, self.writing_ledger) = (epoch, false);
                self.fleet.ledger_stored();
            }
            // Here it is the request that is lost. After a lost reply, it reads the revision back.
            Job::Revision(place, uid, _) if reply_lost => self.fleet.revise_again(&hub.keys[place], &uid),
            Job::Revision(place, uid, snapshot) => {
                env.note_write(&self.name, format_args!("stores revision {} of {uid}", snapshot.number));
                let stored = hub.revision(&uid, snapshot.number).cloned();
                hub.revisions.extend(stored.is_none().then(|| (uid.clone(), snapshot.clone())));
                self.jobs.push(Job::RevisionStored(place, uid, stored.unwrap_or(snapshot)));
            }
            Job::RevisionStored(place, uid, it) => {
                self.fleet.add_revision(&hub.keys[place], &uid, Snapshot::clone(&it))
            }
            Job::Finalizer(place, uid, wanted) => {
                env.note_write(&self.name, format_args!("sets the finalizer of {uid}: {wanted}"));
                match hub.workload(place, &uid) {
                    Some(workload) if wanted => workload.finalizer = true,
                    Some(_) => hub.workloads[place] = None,
                    None => {}
                }
                (0..2).for_each(|replica| env.wake_soon(Actor::LeaderWatch(replica)));
            }
            Job::Verdict(uid) => {
                env.note_write(&self.name, format_args!("records its verdict on {uid}"));
                hub.actions.retain(|(it, ..)| *it != uid);
                (0..2).for_each(|replica| env.wake_soon(Actor::LeaderWatch(replica)));
            }
        }
        if env.strikes(120) { Fate::Killed } else { Fate::Lives }
    }
}
