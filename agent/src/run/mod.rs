//! Carries out a plan. Each step goes as far as it can without waiting, and may be tried any number of times.
//!
//! The way to an eviction: [`Executor::advance`] takes the next step of each lane. `objects` applies the set, which
//! stops nothing. `pods` then asks `roll` which pod may stop, has `pre_stop` read the cluster afresh, and asks again.
//! Once `hooks` has drained that pod, `pods` evicts it.

mod hooks;
mod jobs;
mod objects;
mod pods;
mod pre_stop;
mod probe;
mod recreate;
mod removal;
mod settle;
mod status;
mod volumes;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Instant,
};

use ballast_core::{
    id::{ObjectId, Uid, WorkloadKey},
    member::{
        cursor::Cursor,
        deadlines::Deadlines,
        health,
        interruption::{Interruption, Recheck},
        jobs::name_unfinished,
        journal::{Change, Journal},
        json::Object,
        kind::Kind,
        ownership,
        probation::Probation,
        roll::{self, Rules},
        view::{Pod, Set, SetWithPods, binding},
    },
    outcome::Wait,
    plan::{Plan, Step},
};
use ballast_telemetry::trace;
use jiff::Timestamp;
use tracing::{Instrument, Span};

pub use hooks::restore_traffic;
pub use recreate::finish_recreations;
pub use status::clear_foreign_statuses;

use crate::{
    Agent,
    cluster::{Namespace, Notifier},
    inspect::Inspection,
    store::Stored,
};

/// What is remembered between two advances. All of it may be lost.
pub struct Run {
    cursor: Cursor,
    pub inspection: Inspection,
    /// Sets that the plan has yet to write. Their pods are not this revision's.
    unwritten: HashSet<String>,
    /// The step in hand in each lane.
    steps: HashMap<usize, Begun>,
    deadlines: Deadlines,
    probation: Probation,
    jobs_started: HashSet<String>,
    /// The set that was last applied, as the reply had it, and when that was sent.
    last_write: Option<(Set, Instant)>,
    /// By the name of the set.
    prefetched: HashMap<String, pre_stop::Prefetch>,
    /// What the namespace's pods refer to, and when that was read.
    mounted: Option<(Instant, HashSet<ObjectId>)>,
    settling: Option<settle::Settling>,
    /// What shows only once every pod is Ready has been looked for.
    has_reviewed: bool,
    checks: hooks::Checks,
    /// The pods that were stopped, by name, each with a span that lasts until its replacement is Ready.
    stopped: HashMap<String, (Uid, Span)>,
    span: Span,
}

struct Begun {
    /// When the step began, or last got further. None during a pause, which must not use up its time.
    since: Option<Timestamp>,
    span: Span,
}

/// One advance of a run.
pub struct Executor<'a> {
    pub agent: &'a Agent,
    pub workload: &'a WorkloadKey,
    pub notifier: &'a Arc<Notifier>,
    pub journal: &'a mut Stored<Journal>,
    pub change: &'a Change,
    pub run: &'a mut Run,
    /// Why no new work may begin for now.
    pub pause: Option<Wait>,
    /// Why no pod may stop for now, though objects may be written.
    pub contested_until: Option<Wait>,
    pub now: Timestamp,
    /// The earliest time at which something falls due.
    pub alarm: Option<Timestamp>,
}

impl Run {
    pub fn new(plan: Arc<Plan>, mut inspection: Inspection, span: Span) -> Self {
        let written = plan.steps().filter(|step| matches!(step, Step::Apply { .. } | Step::Recreate { .. }));
        let unwritten =
            written.filter_map(Step::object).filter(|id| Kind::of(id).is_gated()).map(|id| id.name).collect();
        Self {
            cursor: Cursor::new(plan),
            probation: Probation::new(std::mem::take(&mut inspection.likeness)),
            inspection,
            unwritten,
            steps: HashMap::new(),
            deadlines: Deadlines::default(),
            jobs_started: HashSet::new(),
            last_write: None,
            prefetched: HashMap::new(),
            mounted: None,
            settling: None,
            has_reviewed: false,
            checks: hooks::Checks::default(),
            stopped: HashMap::new(),
            span,
        }
    }

    fn has_stopped(&self, pod: &Pod) -> bool {
        self.stopped.get(&pod.name).is_some_and(|(uid, _)| *uid == pod.uid)
    }

    /// The sets that need no more writes.
    pub fn written(&self) -> impl Iterator<Item = &str> {
        self.inspection.findings.sets.iter().map(|set| set.name.as_str()).filter(|name| !self.unwritten.contains(*name))
    }
}

impl<'a> Executor<'a> {
    /// Succeeds once the plan is finished.
    pub async fn advance(&mut self) -> Result<(), Interruption> {
        let result = self.advance_lanes().await.map_err(Interruption::in_mid_change);
        if let Err(Interruption::Fail(failure)) = &result {
            self.suspend_jobs().await?;
            for step in self.run.steps.values() {
                trace::fail(&step.span, failure.reason.as_str(), &failure.to_string());
            }
        }
        result
    }

    async fn advance_lanes(&mut self) -> Result<(), Interruption> {
        // A failure in any shard stops new work in all of them, so it is looked for first.
        self.watch_over_early_jobs().await?;
        self.watch_over_pods().await?;
        let mut waits = BTreeMap::new();
        loop {
            let next = self.run.cursor.runnable().find(|(number, ..)| !waits.contains_key(number));
            let Some((number, shard, step)) =
                next.map(|(number, lane, step)| (number, lane.shard.clone(), step.clone()))
            else {
                // The wait that is returned decides whether to ask again.
                let first = waits
                    .into_values()
                    .min_by_key(|interruption| !matches!(interruption, Interruption::Wait(_, Recheck::Backoff)));
                return first.map_or(Ok(()), Err);
            };
            self.now = Timestamp::now();
            let begun = self.run.steps.entry(number).or_insert_with(|| {
                let object = step.object().map(|id| id.to_string());
                let span = tracing::debug_span!(parent: &self.run.span, "step", otel.name = step.name(), object);
                Begun { since: None, span }
            });
            begun.since.get_or_insert(self.now);
            let span = begun.span.clone();
            let result = self.step(number, &shard, &step).instrument(span).await;
            match result.or_else(|interruption| self.leave(&step, interruption)) {
                Ok(()) => {
                    self.agent.metrics.steps.get_or_create(&[("step", step.name())]).inc();
                    self.run.steps.remove(&number);
                    self.run.cursor.finish_step(number);
                }
                Err(Interruption::Wait(wait, recheck)) => {
                    if let Recheck::At(time) = recheck {
                        self.wake_at(time);
                    }
                    waits.insert(number, Interruption::Wait(self.run.checks.explain(wait), recheck));
                }
                Err(interruption) => return Err(interruption),
            }
        }
    }

    /// A rollback goes on past any object but a set that refuses to be put back.
    fn leave(&mut self, step: &Step, interruption: Interruption) -> Result<(), Interruption> {
        let writes_other_object = !matches!(step, Step::AwaitDeployment { .. })
            && step.object().is_some_and(|object| Kind::of(&object).may_be_left_by_rollback());
        match interruption.in_mid_change() {
            refusal @ Interruption::Fail(_) if writes_other_object && self.change.is_rolling_back() => {
                self.run.inspection.left.extend(refusal.as_left());
                Ok(())
            }
            interruption => Err(interruption),
        }
    }

    async fn step(&mut self, lane: usize, shard: &[String], step: &Step) -> Result<(), Interruption> {
        // The steps that stop pods heed a pause themselves, and those that only read need not.
        let begins_work = match step {
            Step::Scale { .. } | Step::ReplacePods { .. } | Step::AwaitDeployment { .. } | Step::Settle => false,
            Step::Recreate { set, .. } => !self.journal.value.recreations.contains_key(set),
            Step::Adopt { .. }
            | Step::Apply { .. }
            | Step::LabelPods { .. }
            | Step::GrowVolumes { .. }
            | Step::StartJob { .. }
            | Step::RunJob { .. }
            | Step::Release { .. }
            | Step::Delete { .. } => true,
        };
        if let Some(wait) = self.pause.as_ref().filter(|_| begins_work) {
            self.run.steps.entry(lane).and_modify(|step| step.since = None);
            return Err(wait.clone().until_change());
        }
        match step {
            Step::Adopt { object, live } => self.adopt(object, live).await,
            Step::Apply { object, .. } => self.apply(object).await,
            Step::LabelPods { set, labels } => self.label_pods(set, labels).await,
            Step::GrowVolumes { set, claims } => self.grow(lane, shard, set, claims).await,
            Step::Recreate { set, .. } => self.recreate(set).await,
            Step::Scale { set, replicas, keep_claims } => self.scale(shard, set, *replicas, *keep_claims).await,
            Step::ReplacePods { set } => self.replace_pods(shard, set, &BTreeSet::new()).await,
            Step::StartJob { name } => self.start_job(name).await.map(drop),
            Step::RunJob { name } => self.run_job(lane, name).await,
            Step::AwaitDeployment { name } => {
                self.await_rollout(lane, &ObjectId::new("apps/v1", "Deployment", name)).await
            }
            Step::Settle => self.settle(lane).await,
            Step::Release { object, live } => self.release(object, live).await,
            Step::Delete { object, live } => self.delete(object, live).await,
        }
    }

    /// Looks for a hold, and for a pod that has failed.
    async fn watch_over_pods(&mut self) -> Result<(), Interruption> {
        let findings = self.run.inspection.findings.clone();
        let sets: Vec<SetWithPods> = findings.sets.iter().filter_map(|set| self.cached(&set.name)).collect();
        if let Some(wait) = sets.iter().find_map(|running| running.set.user_stop()) {
            self.pause = Some(wait);
            return Ok(());
        }
        let context = self.change.health_context(self.now);
        let written: Vec<SetWithPods> =
            sets.iter().filter(|it| !self.run.unwritten.contains(&it.set.name)).cloned().collect();
        for running in &written {
            let judged = self.run.deadlines.judge(running, context);
            if let Some(deadline) = judged.map_err(|failure| name_unfinished(failure, self.unfinished_jobs()))? {
                self.wake_at(deadline);
            }
            for pod in running.members().filter(|pod| pod.is_up()) {
                if self.run.stopped.get(&pod.name).is_some_and(|(stopped, _)| *stopped != pod.uid) {
                    self.run.stopped.remove(&pod.name);
                }
            }
        }
        for running in &sets {
            let judged = health::judge_bystanders(running, context);
            if judged != Ok(None)
                && self.journal.value.changes_other_objects()
                && let Some(deadline) = judged?
            {
                self.wake_at(deadline);
            }
        }
        self.run.probation.observe(&written, Rules::new(&self.journal.value, self.change, None, self.now));
        self.check_started_pods(&sets).await
    }

    fn namespace(&self) -> Namespace<'a> {
        self.agent.api.namespace(&self.workload.namespace)
    }

    fn since(&self, lane: usize) -> Timestamp {
        self.run.steps.get(&lane).and_then(|step| step.since).unwrap_or(self.now)
    }

    fn got_further(&mut self, lane: usize) {
        self.run.steps.entry(lane).and_modify(|step| step.since = Some(self.now));
    }

    fn wake_at(&mut self, time: Timestamp) {
        self.alarm = Some(self.alarm.map_or(time, |alarm| alarm.min(time)));
    }

    /// The set as the cache has it, if that is the version last read or written.
    fn cached(&self, name: &str) -> Option<SetWithPods> {
        let known = self.run.inspection.versions.get(&ObjectId::stateful_set(name))?;
        self.agent
            .cache
            .running(self.workload, name)
            .filter(|running| running.set.binding() == known.binding && !running.set.terminating)
    }

    /// Waits for the cache to catch up with these sets, unless one of them has moved on.
    async fn observe(&self, names: &[String]) -> Result<Vec<SetWithPods>, Interruption> {
        let mut sets = Vec::new();
        for name in names {
            let id = ObjectId::stateful_set(name);
            if let Some(running) = self.cached(name) {
                sets.push(running);
                continue;
            }
            let known = self.run.inspection.versions.get(&id).map(|known| &known.binding);
            let seen = self.agent.cache.running(self.workload, name).map(|running| running.set);
            let is_behind = seen.zip(known).is_some_and(|(seen, known)| {
                seen.uid == known.uid && known.version.parse().is_ok_and(|generation: u64| seen.generation < generation)
            });
            if !is_behind {
                let live = self.namespace().get(&id).await?.filter(|live| self.is_ours(live));
                if live.as_ref().map(binding).as_ref() != known {
                    return Err(Interruption::Conflict(id));
                }
            }
            return Err(roll::unobserved(id).until_change());
        }
        Ok(sets)
    }

    fn is_ours(&self, live: &serde_json::Value) -> bool {
        ownership::owner(live).as_ref() == Some(self.workload) && !live.is_terminating()
    }
}
