//! Hooks: taking a pod out of its Services, waiting for it to drain, and waiting for its replacement to catch up.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use ballast_core::{
    id::{ObjectId, Uid},
    link::{Check, Hook},
    member::{
        interruption::Interruption,
        journal::{Drain, Journal},
        json::Object,
        typed::{Container, PodOwner},
        view::{Pod, SetWithPods, binding},
    },
    outcome::{Failure, FailureReason, Wait, WaitReason},
    selector::Labels,
};
use futures::FutureExt;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Executor, probe};
use crate::{Agent, cluster::Write, store::Stored};

/// Proxies hear a moment later that a pod has left its Services, and no API says when they all have. Checked sooner, an
/// idle pod would pass for drained just before its next request came in.
const PROXY_LAG: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Checks {
    /// The pods that have passed their `afterStart` checks.
    pub proven: BTreeSet<Uid>,
    after_start: HashMap<Uid, Checking>,
    /// With the name of each pod.
    before_stop: HashMap<Uid, (String, Checking)>,
}

impl Checks {
    /// Draining may fail a pod's readiness probe. That is the change's own doing, and no reason to give it up.
    pub fn as_if_serving<'a>(&self, sets: &'a [SetWithPods]) -> Cow<'a, [SetWithPods]> {
        if self.before_stop.is_empty() {
            return sets.into();
        }
        let mut sets = sets.to_vec();
        for pod in
            sets.iter_mut().flat_map(|it| it.pods.values_mut()).filter(|pod| self.before_stop.contains_key(&pod.uid))
        {
            *pod = Pod { ready: true, since: Timestamp::UNIX_EPOCH, trouble: None, ..Pod::clone(pod) }.into();
        }
        sets.into()
    }

    /// In place of a wait for a pod, why its check has not passed.
    pub fn explain(&self, wait: Wait) -> Wait {
        let all = self.after_start.values().chain(self.before_stop.values().map(|(_, checking)| checking));
        let mut told = all.filter_map(|checking| match checking {
            Checking::Running(_, why) => why.borrow().clone(),
            Checking::Ended(_) => None,
        });
        told.find(|why| why.reason == wait.reason && why.object == wait.object).unwrap_or(wait)
    }
}

/// Checks run beside the target's task, since one may take minutes.
enum Checking {
    Running(AbortOnDropHandle<Result<(), Failure>>, watch::Receiver<Option<Wait>>),
    /// Kept, since a task that has ended must not be polled again, and a failure may have to be told twice.
    Ended(Result<(), Failure>),
}

impl Checking {
    fn has_passed(&mut self) -> Result<bool, Failure> {
        if let Self::Running(task, _) = self
            && let Some(result) = task.now_or_never()
        {
            *self =
                Self::Ended(result.unwrap_or_else(|error| Err(FailureReason::HookFailed.because(error.to_string()))));
        }
        match self {
            Self::Running(..) => Ok(false),
            Self::Ended(result) => result.clone().map(|()| true),
        }
    }
}

impl<'a> Executor<'a> {
    fn hooks(&self, labels: &Labels) -> Vec<&'a Hook> {
        self.change.policy.hooks.iter().filter(|hook| hook.pods.matches(labels)).collect()
    }

    fn start_checks(&self, phase: &'static str, pod: &Pod, checks: Vec<Check>, delay: Duration) -> Checking {
        if checks.is_empty() && delay.is_zero() {
            return Checking::Ended(Ok(()));
        }
        let set = pod.place().and_then(|(set, _)| self.body(&ObjectId::stateful_set(set)).ok()).unwrap_or_default();
        let containers = PodOwner(&set).template().spec().containers().filter_map(Container::name);
        let subject = probe::Subject {
            containers: containers.map(String::from).collect(),
            api: self.agent.api.clone(),
            namespace: self.workload.namespace.clone(),
            pod: pod.clone(),
        };
        let (notifier, (why, told)) = (Arc::clone(self.notifier), watch::channel(None));
        let span = tracing::debug_span!("hook", otel.name = phase, pod = pod.name);
        let checking = async move {
            // Held, but not entered, or each of a check's hundreds of tries would add a span.
            let _span = span;
            tokio::time::sleep(delay).await;
            let tell = |wait| {
                if why.send_replace(Some(wait)) != *why.borrow() {
                    notifier.wake.notify_one();
                }
            };
            let result = subject.pass(phase, &checks, tell).await;
            // The runtime has one thread, so this task has ended by the time the target's wakes.
            notifier.wake.notify_one();
            result
        };
        Checking::Running(AbortOnDropHandle::new(tokio::spawn(checking)), told)
    }

    pub(super) async fn check_started_pods(&mut self, sets: &[SetWithPods]) -> Result<(), Interruption> {
        if self.change.policy.hooks.iter().all(|hook| hook.after_start.is_empty()) {
            return Ok(());
        }
        let current = sets.iter().flat_map(|running| running.members().filter(|pod| !running.set.is_stale(pod)));
        let none = BTreeSet::new();
        let pods: Vec<_> = current.filter(|pod| self.rules(&none).checks(pod) && !pod.terminating).collect();
        let present: BTreeSet<&Uid> = pods.iter().map(|pod| &pod.uid).collect();
        self.run
            .checks
            .after_start
            .retain(|uid, checking| present.contains(uid) || matches!(checking, Checking::Ended(Ok(()))));
        for pod in pods.into_iter().filter(|pod| pod.ready) {
            if !self.run.checks.after_start.contains_key(&pod.uid) {
                // The cache keeps no labels.
                let Some(live) = self.namespace().get(&pod.id()).await?.filter(|live| binding(live).uid == pod.uid)
                else {
                    continue;
                };
                let hooks = self.hooks(&live.all_labels());
                let checks = hooks.iter().flat_map(|hook| hook.after_start.clone()).collect();
                let checking = self.start_checks("afterStart", pod, checks, Duration::ZERO);
                self.run.checks.after_start.insert(pod.uid.clone(), checking);
            }
        }
        self.run.checks.proven.clear();
        for (uid, checking) in &mut self.run.checks.after_start {
            if checking.has_passed()? {
                self.run.checks.proven.insert(uid.clone());
            }
        }
        Ok(())
    }

    /// Succeeds once the pod is out of its Services and has passed its `beforeStop` checks.
    pub(super) async fn drain(&mut self, shard: &[String], pod: &Pod, evicts: bool) -> Result<(), Interruption> {
        if !self.run.checks.before_stop.contains_key(&pod.uid) {
            self.call_off_drains(shard).await?;
            let hooks = self.hooks(&pod.labels);
            let traffic = hooks.iter().filter_map(|hook| pod.labels.get_key_value(hook.traffic_label.as_ref()?));
            let labels: Labels = traffic.map(|(key, value)| (key.clone(), value.clone())).collect();
            let checks: Vec<Check> = hooks.iter().flat_map(|hook| hook.before_stop.clone()).collect();
            if labels.is_empty() && checks.is_empty() {
                return Ok(());
            }
            if evicts {
                self.namespace().evict(pod, Write::DryRun).await?;
            }
            let delay = if labels.is_empty() { Duration::ZERO } else { PROXY_LAG };
            if !labels.is_empty() {
                let off: BTreeMap<_, Option<&str>> = labels.keys().map(|key| (key.clone(), None)).collect();
                let drain = Drain { uid: pod.uid.clone(), labels };
                self.agent.store.edit(self.journal, |it| drop(it.drains.insert(pod.name.clone(), drain))).await?;
                self.namespace().label(&pod.name, &pod.uid, off).await?;
            }
            let checking = self.start_checks("beforeStop", pod, checks, delay);
            self.run.checks.before_stop.insert(pod.uid.clone(), (pod.name.clone(), checking));
        }
        match self.run.checks.before_stop.get_mut(&pod.uid).map(|(_, checking)| checking.has_passed()).transpose()? {
            Some(true) => Ok(()),
            Some(false) | None => Err(WaitReason::Progressing.because("it is draining").on(pod.id()).until_change()),
        }
    }

    pub(super) async fn forget_drain(&mut self, pod: &Pod) -> Result<(), Interruption> {
        self.run.checks.before_stop.remove(&pod.uid);
        if self.journal.value.drains.is_empty() {
            return Ok(());
        }
        self.agent.store.edit(self.journal, |it| drop(it.drains.remove(&pod.name))).await
    }

    pub(super) async fn call_off_drains(&mut self, shard: &[String]) -> Result<(), Interruption> {
        let in_shard = |pod: &str| pod.rsplit_once('-').is_some_and(|(set, _)| shard.iter().any(|name| name == set));
        self.run.checks.before_stop.retain(|_, (pod, _)| !in_shard(pod));
        restore_traffic(self.agent, self.journal, in_shard).await
    }
}

/// Puts the traffic labels back on those of the journal's draining pods that `chosen` picks by name.
pub async fn restore_traffic(
    agent: &Agent,
    journal: &mut Stored<Journal>,
    chosen: impl Fn(&str) -> bool,
) -> Result<(), Interruption> {
    if journal.value.drains.is_empty() {
        return Ok(());
    }
    let namespace = agent.api.namespace(&journal.value.workload.namespace);
    for (pod, drain) in journal.value.drains.iter().filter(|(pod, _)| chosen(pod)) {
        namespace.label(pod, &drain.uid, &drain.labels).await?;
    }
    agent.store.edit(journal, |it| it.drains.retain(|pod, _| !chosen(pod))).await
}
