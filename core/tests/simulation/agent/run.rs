//! Carries out a plan's steps.

use std::sync::Arc;

use ballast_core::{
    findings::{Binding, Growth},
    id::Uid,
    member::{
        cursor::Cursor,
        deadlines::Deadlines,
        growth::{self, Mount, Progress},
        health::after,
        interruption::Interruption,
        journal::{Change, Journal},
        recreate::{self, Recreation},
        roll::{self, Move, Rules},
        view::{self, SetWithPods},
    },
    outcome::{Wait, WaitReason},
    plan::{Plan, Step},
};
use jiff::Timestamp;

use super::{
    api::{Api, db, is_same, moved},
    inspect::Inspection,
};
use crate::{
    bugs::Bug,
    kubernetes::{MOST_PODS, Namespace, Owner, Phase, Propagation, Refusal, Set, Spec, TEMPLATES},
    site::{binding, claim_name, set_json, set_view, uid},
};

pub struct Run {
    cursor: Cursor,
    inspection: Inspection,
    unwritten: bool,
    step_since: Option<Timestamp>,
    deadlines: Deadlines,
    /// Since when these pods have been Ready.
    settling: Option<(Timestamp, Vec<(Uid, Timestamp)>)>,
}

pub struct Executor<'a> {
    pub api: &'a Api,
    pub journal: &'a mut Journal,
    pub change: &'a Change,
    pub run: &'a mut Run,
    pub pause: Option<Wait>,
    pub now: Timestamp,
    pub alarm: Option<Timestamp>,
}

fn waiting(message: &str) -> Wait {
    WaitReason::Progressing.because(message).on(db())
}

impl Run {
    pub fn new(plan: Arc<Plan>, inspection: Inspection) -> Self {
        let unwritten = plan.steps().any(|step| matches!(step, Step::Apply { .. } | Step::Recreate { .. }));
        Self {
            cursor: Cursor::new(plan),
            inspection,
            unwritten,
            step_since: None,
            deadlines: Deadlines::default(),
            settling: None,
        }
    }
}

impl Executor<'_> {
    pub async fn advance(&mut self) -> Result<(), Interruption> {
        self.watch_over_pods()?;
        loop {
            let next = self.run.cursor.runnable().next().map(|(lane, _, step)| (lane, step.clone()));
            let Some((lane, step)) = next else { return Ok(()) };
            self.now = self.api.now();
            self.run.step_since.get_or_insert(self.now);
            self.step(&step).await?;
            self.run.step_since = None;
            self.run.cursor.finish_step(lane);
        }
    }

    async fn step(&mut self, step: &Step) -> Result<(), Interruption> {
        let begins_work = match step {
            Step::Scale { .. } | Step::ReplacePods { .. } | Step::Settle => false,
            _ => self.journal.recreations.is_empty(),
        };
        if let Some(wait) = self.pause.as_ref().filter(|_| begins_work) {
            self.run.step_since = None;
            return Err(wait.clone().until_change());
        }
        match step {
            Step::ReplacePods { .. } | Step::Settle if self.api.env.has(Bug::NoSettling) => Ok(()),
            Step::Adopt { .. } => self.update(self.unchanged().await?.spec).await,
            Step::Apply { .. } => self.apply().await,
            Step::GrowVolumes { claims, .. } => self.grow(claims).await,
            Step::Recreate { .. } => self.recreate().await,
            Step::Scale { replicas, keep_claims, .. } => self.scale(*replicas, *keep_claims).await,
            Step::ReplacePods { .. } => {
                let next = self.decide(roll::replace).await?;
                self.act(next, false).await
            }
            Step::Settle => self.settle().await,
            Step::Delete { live, .. } => self.delete(live).await,
            Step::LabelPods { .. }
            | Step::StartJob { .. }
            | Step::RunJob { .. }
            | Step::AwaitDeployment { .. }
            | Step::Release { .. } => {
                unreachable!("no simulated workload calls for {step:?}")
            }
        }
    }

    fn watch_over_pods(&mut self) -> Result<(), Interruption> {
        let watched = !self.run.unwritten && self.run.inspection.body.is_some();
        let Some(running) = self.cached().filter(|_| watched) else { return Ok(()) };
        let context = self.change.health_context(self.now);
        self.run.deadlines.judge(&running, context)?.into_iter().for_each(|deadline| self.wake_at(deadline));
        Ok(())
    }

    fn wake_at(&mut self, time: Timestamp) {
        self.alarm = Some(self.alarm.map_or(time, |alarm| alarm.min(time)));
    }

    fn body(&self) -> Spec {
        self.run.inspection.body.unwrap()
    }

    fn is_known(&self, set: &Set) -> bool {
        self.run.inspection.known.is_some_and(|known| is_same(set, &known)) && set.deleting.is_none()
    }

    fn cached(&self) -> Option<SetWithPods> {
        let cache = &self.api.site().memory.cache;
        cache.set.filter(|set| self.is_known(set)).and_then(|_| cache.running())
    }

    async fn observe(&self) -> Result<SetWithPods, Interruption> {
        if let Some(running) = self.cached() {
            return Ok(running);
        }
        let (seen, known) = (self.api.site().memory.cache.set, self.run.inspection.known);
        let behind = seen.zip(known).is_some_and(|(seen, it)| seen.uid == it.uid && seen.generation < it.generation);
        if !behind && self.unchanged().await?.owner != Owner::Ballast {
            return Err(moved());
        }
        Err(roll::unobserved(db()).until_change())
    }

    async fn unchanged(&self) -> Result<Set, Interruption> {
        self.api.read().await?.set.filter(|live| self.is_known(live)).ok_or_else(moved)
    }

    async fn update(&mut self, spec: Spec) -> Result<(), Interruption> {
        let known = self.run.inspection.known.ok_or_else(moved)?;
        match self.api.write_set(known, format_args!("update to {spec:?}"), |it| it.update(spec, Owner::Ballast)).await
        {
            Ok(written) => self.run.inspection.known = written,
            Err(error) => return self.unchanged().await.and(Err(error.into())),
        }
        Ok(())
    }

    async fn before_writing(&self, replicas: usize) -> Result<(), Interruption> {
        if !self.body().delete_when_scaled || self.run.inspection.known.is_none() {
            return Ok(());
        }
        let live = self.unchanged().await?;
        if live.spec.delete_when_scaled {
            Ok(())
        } else {
            roll::scaled_down(
                &SetWithPods { set: set_view(&live).into(), pods: self.api.site().fresh_pods() },
                replicas as u32,
            )
        }
    }

    async fn apply(&mut self) -> Result<(), Interruption> {
        self.before_writing(self.body().replicas).await?;
        if self.run.inspection.known.is_some() {
            self.update(self.body()).await?;
        } else {
            self.run.inspection.known = create(self.api, self.body()).await?;
        }
        self.run.unwritten = false;
        Ok(())
    }

    async fn delete(&mut self, inspected: &Binding) -> Result<(), Interruption> {
        let Some(live) = self.api.read().await?.set.filter(|live| uid(live.uid) == inspected.uid) else {
            return Ok(());
        };
        if live.deleting.is_none() {
            if binding(&live) != *inspected || live.owner != Owner::Ballast {
                return Err(moved());
            }
            match self.api.write_set(live, format_args!("delete"), |it| it.delete(Propagation::Foreground)).await {
                Err(_) if self.api.env.has(Bug::SwallowDeleteError) => return Ok(()),
                deleted => deleted?,
            };
        }
        Err(WaitReason::Terminating.because("it is still being deleted").on(db()).with_backoff())
    }

    async fn recreate(&mut self) -> Result<(), Interruption> {
        if self.journal.recreations.is_empty() {
            self.before_writing(self.body().replicas).await?;
            let live = set_json(&self.unchanged().await?);
            let running = SetWithPods { set: view::Set::of(&live).into(), pods: self.api.cached_pods() };
            let (next, context) = (self.body().manifest(), self.change.health_context(self.now));
            recreate::judge_blocker(&running, &view::Set::of(&next), context)?
                .into_iter()
                .for_each(|it| self.wake_at(it));
            self.journal.recreations.insert("db".into(), Recreation::begin(&live, &next, &running.pods, self.now)?);
            self.api.store(Some(self.journal)).await;
        }
        self.run.inspection.known = Some(finish_recreation(self.api, self.journal, true).await?.ok_or_else(moved)?);
        self.run.unwritten = false;
        self.wake_at(self.now);
        Ok(())
    }

    /// The model's driver grows a mounted volume, so no pod restarts for it.
    async fn grow(&mut self, claims: &[Growth]) -> Result<(), Interruption> {
        let running = self.observe().await?;
        let (since, context) = (self.run.step_since.unwrap(), self.change.health_context(self.now));
        let mut growing = false;
        for growth in claims {
            let mut places = (0..MOST_PODS).flat_map(|ordinal| (0..TEMPLATES.len()).map(move |it| (ordinal, it)));
            let (ordinal, template) = places.find(|(ordinal, it)| claim_name(*ordinal, *it) == growth.claim).unwrap();
            self.api.read().await?;
            let claim = self.api.site().claim(ordinal, template);
            let claim = claim.filter(|claim| claim["metadata"]["uid"] == growth.uid.as_str()).ok_or_else(moved)?;
            let mount = match running.pod(ordinal as u32).filter(|pod| context.before.contains(&pod.uid)) {
                Some(_) => Mount::Old,
                None if running.set.ordinals.contains(&(ordinal as u32)) => Mount::New,
                None => Mount::None,
            };
            let progress = growth::progress(&claim, growth.size.parse().unwrap(), mount, since, context)?;
            if progress == Progress::Unrequested {
                let size = self.body().fixed.size;
                self.api.write(format_args!("grow {}", growth.claim), |it| it.grow(ordinal, template, size)).await?;
            }
            growing |= progress != Progress::Grown;
        }
        if growing { Err(waiting("a claim is growing").with_backoff()) } else { Ok(()) }
    }

    fn rules(&self) -> Rules<'_> {
        Rules::new(self.journal, self.change, self.pause.as_ref(), self.now)
    }

    async fn decide(
        &self,
        decision: impl Fn(&[SetWithPods], &SetWithPods, Rules) -> Result<Move, Interruption>,
    ) -> Result<Move, Interruption> {
        let decide = |running: &SetWithPods| decision(std::slice::from_ref(running), running, self.rules());
        let running = self.observe().await?;
        let proposed = decide(&running)?;
        if proposed == Move::Done || self.api.env.has(Bug::NoFreshRead) {
            return Ok(proposed);
        }
        let returns = matches!(proposed, Move::Evict(_) | Move::Delete(_));
        self.unchanged().await?;
        if returns {
            self.api.dry_run_pod(self.body().image)?;
        }
        let pods = self.api.site().fresh_pods();
        match decide(&SetWithPods { pods, ..running })? {
            Move::Evict(_) | Move::Delete(_) if !returns => Err(waiting("the cluster has changed").with_backoff()),
            confirmed => Ok(confirmed),
        }
    }

    async fn scale(&mut self, replicas: u32, keep_claims: bool) -> Result<(), Interruption> {
        match self.decide(|shard, target, rules| roll::scale(shard, target, replicas, rules)).await? {
            Move::Done if keep_claims && self.body().delete_when_scaled => {
                self.before_writing(replicas as usize).await?;
                self.resize(replicas, false).await
            }
            next => self.act(next, keep_claims).await,
        }
    }

    async fn act(&mut self, next: Move, keep_claims: bool) -> Result<(), Interruption> {
        match &next {
            Move::Done => return Ok(()),
            Move::Resize { replicas, .. } | Move::Withdraw { replicas, .. } => {
                self.resize(*replicas, keep_claims).await?
            }
            Move::Evict(pod) | Move::Delete(pod) => {
                let must_be_down = matches!(next, Move::Delete(_));
                self.api.write(format_args!("stop {}", pod.name), |it| stop(it, pod, must_be_down)).await?;
                self.run.deadlines.note_stop();
            }
        }
        Err(waiting("the cluster has yet to show it").until_change())
    }

    async fn resize(&mut self, replicas: u32, keep_claims: bool) -> Result<(), Interruption> {
        let mut spec = Spec { replicas: replicas as usize, ..self.body() };
        spec.delete_when_scaled &= !keep_claims || self.api.env.has(Bug::RollbackKeepsRetentionPolicy);
        self.update(spec).await
    }

    async fn settle(&mut self) -> Result<(), Interruption> {
        let running = self.observe().await?;
        let until = after(self.steady_since(&running)?, self.change.policy.settle);
        if self.now < until {
            return Err(WaitReason::Settling.because("every pod must stay Ready").until(until));
        }
        self.api.read().await?;
        let pods = self.api.site().fresh_pods();
        let since = self.steady_since(&SetWithPods { pods, ..running })?;
        if self.now < after(since, self.change.policy.settle) {
            return Err(WaitReason::Settling.because("a pod was unready for a moment").with_backoff());
        }
        Ok(())
    }

    fn steady_since(&mut self, running: &SetWithPods) -> Result<Timestamp, Interruption> {
        if running.set.observed && running.has_stale_pods() {
            return Err(moved());
        }
        let settling = self.run.settling.take();
        roll::steady(std::slice::from_ref(running), self.rules())?;
        let readiness: Vec<_> = running.members().map(|pod| (pod.uid.clone(), pod.since)).collect();
        let since = settling.filter(|(_, it)| *it == readiness).map_or(self.now, |(since, _)| since);
        self.run.settling = Some((since, readiness));
        Ok(since)
    }
}

/// An eviction names the pod's UID, and a delete its version too.
fn stop(namespace: &mut Namespace, pod: &view::Pod, must_be_down: bool) -> Result<(), Refusal> {
    let ordinal = pod.place().unwrap().1 as usize;
    match namespace.pods[ordinal] {
        Some(live) if uid(live.uid) != pod.uid || must_be_down && live.phase == Phase::Ready => Err(Refusal::Conflict),
        Some(_) | None => namespace.delete_pod(ordinal),
    }
}

async fn create(api: &Api, spec: Spec) -> Result<Option<Set>, Interruption> {
    let created =
        api.write(format_args!("create {spec:?}"), |it| it.create(spec, Owner::Ballast, api.env.now.get())).await;
    created.map_err(|error| if error.is_conflict() { moved() } else { error.into() })
}

/// Gives the new set, or None if the old one is still there.
pub async fn finish_recreation(
    api: &Api,
    journal: &mut Journal,
    may_delete: bool,
) -> Result<Option<Set>, Interruption> {
    while let Some(recreation) = journal.recreations.get("db") {
        let live = api.read().await?.set;
        match (recreation.next(live.as_ref().map(set_view).as_ref(), &api.cached_pods())?, live) {
            (recreate::Move::Delete, Some(set)) if may_delete => {
                let cascades = api.env.has(Bug::CascadingRecreate);
                let propagation = if cascades { Propagation::Foreground } else { Propagation::Orphan };
                api.write_set(set, format_args!("delete, to recreate"), |it| it.delete(propagation)).await?;
            }
            (recreate::Move::Create(object), _) => drop(create(api, Spec::of(&object)).await?),
            (recreate::Move::Label(_), _) => unreachable!("no simulated edit changes a selector"),
            (last, _) => {
                journal.recreations.clear();
                api.store(Some(journal)).await;
                return Ok(live.filter(|_| last == recreate::Move::Done));
            }
        }
    }
    Ok(None)
}

pub async fn release(api: &Api) -> Result<(), Interruption> {
    if let Some(set) = api.read().await?.set.filter(|set| set.owner == Owner::Ballast) {
        api.write_set(set, format_args!("release"), |it| it.update(set.spec, Owner::Released)).await?;
    }
    Ok(())
}
