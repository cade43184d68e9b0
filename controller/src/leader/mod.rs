//! One term of office. A single task owns the [`Fleet`], and never waits for I/O: watches, streams and finished
//! writes all reach it as jobs. It runs those that are ready, decides once, and starts the writes that follow.
//!
//! - `members`: FleetClusters, and their agents' sessions.
//! - `workloads`: FleetWorkloads, their revisions and Secrets.
//! - `status`: when status and Events are written.
//! - `controls`: FleetActions and FleetBudgets.
//! - `term`: how other tasks reach it.

mod controls;
mod members;
mod status;
mod term;
mod workloads;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    convert::Infallible,
    sync::Arc,
};

use anyhow::Result;
use ballast_core::{
    fleet::{Effect, Fleet},
    id::{ClusterName, PermitId, Uid, WorkloadKey},
    link::Assignment,
};
use ballast_telemetry::trace;
use futures::FutureExt;
use jiff::Timestamp;
use tokio::{
    sync::{Semaphore, mpsc, watch::Sender},
    task::JoinSet,
    time::Instant,
};
use tracing::Span;

pub use self::term::{NotLeading, Term};
use crate::{
    ledger::Store,
    mirror::{Copies, Mirror},
    pace::Pace,
    replica::Replica,
    watch::{Change, Update, Watched},
};

type Job = Box<dyn FnOnce(&mut Leader) + Send>;

const JOBS_PER_DECISION: usize = 512;
const CONCURRENT_WRITES: usize = 16;
/// A quiet hub writes the ledger at once. A busy one lets grants gather, so its load on the API server is bounded.
const LEDGER_WRITES_PER_SECOND: u32 = 6;
const LEDGER_BURST: u32 = 20;

pub fn rollout_trace(workload: &Uid, revision: u64) -> String {
    trace::rollout_parent(&format!("{workload}{revision}"))
}

pub struct Leader {
    replica: Replica,
    term: Term,
    /// Where callers find the term, while it lasts.
    published_term: Sender<Option<Term>>,
    fleet: Fleet,
    tasks: JoinSet<Job>,
    writes: Arc<Semaphore>,
    /// The kinds that cannot be watched at present.
    unwatched: BTreeSet<String>,

    /// None while a write has it.
    ledger: Option<Store>,
    ledger_pace: Pace,
    /// Of the ledger as it is stored.
    epoch: u64,
    /// The later epoch that a cluster has claimed in this term.
    raised_epochs: HashMap<ClusterName, u64>,
    deposed: Option<anyhow::Error>,
    /// Each lasts from a grant until it is sent.
    permit_spans: BTreeMap<PermitId, Span>,

    members: HashMap<ClusterName, members::Enrolled>,
    workloads: HashMap<WorkloadKey, workloads::Tracked>,
    statuses: status::Schedule,
    controls: controls::Controls,
}

/// Leads until another leader is found to have taken over. Dropping it ends the term, with all its tasks and streams.
pub async fn lead(replica: &Replica, published_term: &Sender<Option<Term>>, mut mirror: Mirror) -> Result<Infallible> {
    // The fence comes first, so that nothing which is read afterwards can be changed by the last leader's grants.
    let (mut store, stored) = Store::open(&replica.client(), &replica.options.namespace).await?;
    let mut fleet = Fleet::new(stored, Timestamp::now());
    let ledger = fleet.take_ledger();
    store.write(&ledger).await?;

    let (sender, mut inbox) = mpsc::channel(JOBS_PER_DECISION);
    let mut leader = Leader {
        replica: replica.clone(),
        term: Term(sender),
        published_term: published_term.clone(),
        fleet,
        tasks: JoinSet::new(),
        writes: Arc::new(Semaphore::new(CONCURRENT_WRITES)),
        unwatched: BTreeSet::new(),
        ledger: Some(store),
        ledger_pace: Pace::new(LEDGER_WRITES_PER_SECOND, LEDGER_BURST),
        epoch: ledger.epoch,
        raised_epochs: HashMap::new(),
        deposed: None,
        permit_spans: BTreeMap::new(),
        members: HashMap::new(),
        workloads: HashMap::new(),
        statuses: status::Schedule::new(),
        controls: controls::Controls::default(),
    };
    // Callers wait from here on. Turned away, thousands of agents would keep dialling, and slow the loading down.
    published_term.send_replace(Some(leader.term.clone()));
    mirror.verify().await;
    leader.load(mirror);
    replica.metrics.leader.set(1);
    tracing::info!(epoch = leader.epoch, "leading");

    let (mut jobs, mut authorities) = (Vec::new(), replica.authorities.clone());
    authorities.mark_unchanged();
    leader.publish_authority();
    loop {
        let started = Instant::now();
        jobs.drain(..).for_each(|job: Job| job(&mut leader));
        if let Some(why) = leader.deposed.take() {
            return Err(why);
        }
        leader.decide();
        leader.write_ledger();
        leader.write_statuses();
        replica.metrics.decision.observe(started.elapsed().as_secs_f64());

        let wake = leader.next_wake();
        tokio::select! {
            _ = inbox.recv_many(&mut jobs, JOBS_PER_DECISION) => {}
            Some(finished) = leader.tasks.join_next() => jobs.push(finished?),
            () = tokio::time::sleep_until(wake.unwrap_or(started)), if wake.is_some() => {}
            Ok(()) = authorities.changed() => leader.publish_authority(),
        }
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.published_term.send_replace(None);
        self.close_streams("this replica of the controller no longer leads");
        self.replica.announce_change();
        self.replica.metrics.leader.set(0);
        self.replica.metrics.agents.set(0);
        self.replica.metrics.show(Default::default());
    }
}

impl Leader {
    /// Takes in all that the hub has, so that no decision is made on part of it.
    fn load(&mut self, Mirror { clusters, budgets, secrets, workloads, revisions, actions }: Mirror) {
        self.subscribe(clusters, Self::cluster_changed);
        self.subscribe(budgets, Self::budget_changed);
        self.subscribe(secrets, Self::secret_changed);
        self.subscribe(workloads, Self::workload_changed);
        // Only the leader writes revisions, so it needs no watch on them.
        self.load_revisions(revisions.objects.into_values());
        self.subscribe(actions, Self::action_changed);
    }

    /// Applies every object of a kind now, and each change from then on.
    fn subscribe<K: Watched>(&mut self, Copies { objects, mut follower }: Copies<K>, apply: fn(&mut Self, Change<K>)) {
        objects.into_values().for_each(|object| apply(self, Change::Applied(object)));
        let term = self.term.clone();
        self.tasks.spawn(async move {
            loop {
                let update = follower.next().await;
                if term.0.send(Box::new(move |leader| leader.update(update, apply))).await.is_err() {
                    return Box::new(|_: &mut Self| {}) as Job;
                }
            }
        });
    }

    fn update<K: Watched>(&mut self, update: Update<K>, apply: fn(&mut Self, Change<K>)) {
        match update {
            Update::Changes(changes) => {
                self.unwatched.remove(&*K::plural(&()));
                changes.into_iter().for_each(|change| apply(self, change));
            }
            Update::Lost => self.unwatched.extend([K::plural(&()).into()]),
        }
        self.fleet.set_blind(!self.unwatched.is_empty());
        self.replica.announce_change();
    }

    /// Runs a write in the background, and then `finish` here.
    fn write<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = T> + Send + 'static,
        finish: impl FnOnce(&mut Self, T) + Send + 'static,
    ) {
        let writes = self.writes.clone();
        self.tasks.spawn(async move {
            let _turn = writes.acquire().await;
            let done = work.await;
            Box::new(|leader: &mut Self| finish(leader, done)) as Job
        });
    }

    /// Runs `then` here after a pause. A write that failed waits so, and keeps no other from its turn.
    fn later(&mut self, then: impl FnOnce(&mut Self) + Send + 'static) {
        let pause = std::time::Duration::from_millis(rand::random_range(1000..2000));
        self.tasks.spawn(tokio::time::sleep(pause).map(|()| Box::new(then) as Job));
    }

    /// Runs a write until it works.
    fn insist<F: Future<Output = Result<()>> + Send + 'static>(
        &mut self,
        doing: String,
        attempt: impl Fn() -> F + Send + 'static,
    ) {
        self.write(attempt(), move |leader, result| {
            if let Err(error) = result {
                tracing::warn!("cannot {doing} yet: {}", crate::api::describe(&error));
                leader.later(move |leader| leader.insist(doing, attempt));
            }
        });
    }

    /// The fleet, with all that it has been told taken into account.
    pub fn settled(&mut self) -> &Fleet {
        self.decide();
        &self.fleet
    }

    fn decide(&mut self) {
        self.hand_over_controls();
        let effects = self.fleet.decide(Timestamp::now());
        if !effects.is_empty() {
            self.replica.announce_change();
        }
        for effect in effects {
            match effect {
                Effect::Assign(cluster, assignment) => self.assign(&cluster, assignment),
                Effect::Forget(cluster, workload) => {
                    if let Some(outbox) = self.outbox(&cluster) {
                        outbox.forget(workload);
                    }
                }
                Effect::Granted { workload, cluster, attempt, permit, steps } => {
                    let revision = attempt.revision.0;
                    let span = tracing::debug_span!(parent: None, "permit", %workload, %cluster, revision, %permit);
                    trace::set_parent(&span, &rollout_trace(&attempt.uid, revision));
                    let _planning = tracing::debug_span!(parent: &span, "plan", steps).entered();
                    tracing::info!(%workload, %cluster, revision, %permit, "granting a permit");
                    if !span.is_disabled() {
                        self.permit_spans.insert(permit, span);
                    }
                    self.replica.metrics.grants.inc();
                }
                Effect::StoreRevision { workload, uid, snapshot, copies, after } => {
                    self.store_revision(workload, uid, snapshot, copies, after)
                }
                Effect::Render { workload, uid, job } => {
                    self.tasks.spawn_blocking(move || {
                        let result = job.run();
                        Box::new(move |leader: &mut Self| leader.fleet.rendered(&workload, &uid, result)) as Job
                    });
                }
                Effect::Prune { workload, uid, revisions, copies } => self.prune(&workload, &uid, &revisions, copies),
                Effect::Status { workload, conclusion } => self.status_changed(&workload, conclusion),
                Effect::Left { workload, uid } => self.set_finalizer(workload, uid, false),
                Effect::ActionDecided(uid, status) => self.record_verdict(&uid, status),
            }
        }
    }

    fn assign(&mut self, cluster: &ClusterName, mut assignment: Box<Assignment>) {
        let span = assignment.grant.as_ref().and_then(|grant| self.permit_spans.get(&grant.permit));
        let rollout = || rollout_trace(&assignment.attempt.uid, assignment.attempt.revision.0);
        assignment.traceparent = span.map(trace::traceparent).filter(|it| !it.is_empty()).unwrap_or_else(rollout);
        if let Some(outbox) = self.outbox(cluster) {
            outbox.assign(assignment);
        }
    }

    fn write_ledger(&mut self) {
        let due = self.fleet.ledger_is_due();
        let Some(mut store) = self.ledger.take_if(|_| due && self.ledger_pace.admit()) else { return };
        let (ledger, started) = (self.fleet.take_ledger(), Instant::now());
        let newest = self.permit_spans.last_key_value().map(|(permit, _)| *permit);
        // It does not queue behind other writes: every rollout waits for it.
        self.tasks.spawn(async move {
            let (written, epoch) = (store.write(&ledger).await, ledger.epoch);
            Box::new(move |leader: &mut Self| match written {
                Ok(bytes) => {
                    leader.replica.metrics.ledger_write.observe(started.elapsed().as_secs_f64());
                    leader.replica.metrics.ledger_bytes.set(bytes.try_into().unwrap_or(i64::MAX));
                    leader.ledger = Some(store);
                    leader.epoch = epoch;
                    leader.fleet.ledger_stored();
                    leader.decide();
                    leader.permit_spans.retain(|permit, _| Some(*permit) > newest);
                }
                Err(why) => leader.deposed = Some(why),
            }) as Job
        });
    }

    fn next_wake(&self) -> Option<Instant> {
        let now = Instant::now();
        // Capped, because the wall clock may be set while this sleeps.
        let until = |at| {
            Timestamp::now().duration_until(at).clamp(jiff::SignedDuration::ZERO, jiff::SignedDuration::from_mins(1))
        };
        let fleet = self.fleet.next_wake().map(|at| now + until(at).unsigned_abs());
        let ledger = (self.ledger.is_some() && self.fleet.ledger_is_due())
            .then(|| self.ledger_pace.blocked_until().unwrap_or(now));
        [fleet, ledger, self.statuses.next_wake()].into_iter().flatten().min()
    }
}
