//! Brings a target up to date after anything that concerns it: what it should run, what it adds to the running totals,
//! its place in the queue, and what its agent is told.

use std::{collections::BTreeSet, mem, sync::Arc};

use super::{
    Cluster, Effect, Fleet, Origin,
    gates::Gate,
    ledger::Progress,
    target::{Situation, Totals, Transition, Why},
    workload::{Life, Workload, WorkloadId},
};
use crate::{
    id::{Attempt, ClusterName},
    link::{Assignment, DeletionPolicy, Goal, Grant, Policy},
    outcome::Outcome,
};

/// Leaving counts its retries from these, so that no report about running can be taken for one about leaving.
pub(super) const REMOVAL_RETRIES: u32 = 1 << 30;
const ORPHAN_RETRIES: u32 = 1 << 31;

impl Fleet {
    pub(super) fn situation<'a>(&'a self, id: WorkloadId, name: &'a ClusterName) -> Situation<'a> {
        let workload = &self.workloads[&id];
        let unverified = self.ledger_state.unverified_clusters.contains(name);
        Situation { workload, name, cluster: &self.clusters[name], target: &workload.targets[name], unverified }
    }

    /// Goes through all of a workload's targets, after a change that may concern any.
    pub(super) fn rebuild(&mut self, id: WorkloadId) {
        let Some(workload) = self.workloads.get(&id) else { return };
        for name in workload.targets.keys().cloned().collect::<Vec<_>>() {
            self.withdraw(id, &name);
        }
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        let (namespace, record) = (&workload.key.namespace, &mut workload.record);
        let keys = self.budgets.iter().flat_map(|budget| budget.spec.workloads.keys());
        record.labels = keys.filter_map(|key| Some((key.clone(), workload.labels.get(key)?.clone()))).collect();
        workload.covered = self.budgets.iter().map(|budget| budget.covers(namespace, &record.labels)).collect();
        workload.stage_totals = vec![Totals::default(); workload.rollout.stages.len() + 1];
        record.permits.retain(|name, _| self.clusters.contains_key(name));
        workload.revisions.values_mut().for_each(|renderer| renderer.start_over());
        workload.begin_progress();
        workload.find_frontier();
        if workload.life == Life::Gone {
            workload.departure.unheard.get_or_insert_with(|| self.silent.clone());
        }
        let selected = self.clusters.iter().filter(|(name, cluster)| workload.selects(name, cluster));
        let (mut names, labels): (BTreeSet<_>, Vec<_>) =
            selected.map(|(name, it)| (name.clone(), &it.input.labels)).unzip();
        if let Some(newest) = workload.revisions.values_mut().next_back() {
            newest.check_total(&labels);
        }
        names.extend(workload.targets.keys().chain(workload.record.permits.keys()).cloned());
        for name in names {
            self.place(id, &name);
        }
        self.workload_mut(id).revisions.values_mut().for_each(|renderer| renderer.sweep());
        self.needs_evaluation.insert(id);
    }

    /// Finds whether a workload selects a cluster, and for which stage. Any target must have been withdrawn.
    pub(super) fn place(&mut self, id: WorkloadId, name: &ClusterName) {
        let (Some(workload), Some(cluster)) = (self.workloads.get_mut(&id), self.clusters.get_mut(name)) else {
            return;
        };
        let (labels, selected) = (&cluster.input.labels, workload.selects(name, cluster));
        if selected || workload.targets.contains_key(name) || workload.record.permits.contains_key(name) {
            let target = workload.targets.entry(name.clone()).or_default();
            (target.selected, target.stage, target.rendered) = (selected, workload.rollout.stage_of(labels), None);
            target.weigh(&workload.policy);
            cluster.workloads.insert(id);
            self.refresh(id, name);
        }
    }

    /// Takes a target out of the totals and the queue, before a change to where it counts.
    pub(super) fn withdraw(&mut self, id: WorkloadId, name: &ClusterName) {
        self.enqueue(id, name, None);
        self.count(id, name, Totals::default());
    }

    pub(super) fn drop_target(&mut self, id: WorkloadId, name: &ClusterName) {
        self.withdraw(id, name);
        self.clusters.get_mut(name).map(|cluster| cluster.workloads.remove(&id));
        let workload = self.workload_mut(id);
        workload.latecomers.remove(name);
        let was_told = workload.targets.remove(name).is_some_and(|target| target.sent.is_some());
        let (key, freed) = (workload.key.clone(), workload.record.permits.remove(name).is_some());
        self.ledger_state.changed |= freed;
        self.effects.extend(was_told.then(|| Effect::Forget(name.clone(), key)));
        self.needs_evaluation.insert(id);
    }

    pub(super) fn refresh(&mut self, id: WorkloadId, name: &ClusterName) {
        // It will be gone through as a whole, and what it is measured against may not fit until then.
        if self.needs_rebuild.contains(&id) {
            return;
        }
        self.aim(id, name);
        let mut it = self.situation(id, name);
        if it.target.diverged {
            self.workload_mut(id).targets.get_mut(name).expect("it was just looked at").look_for_match();
            it = self.situation(id, name);
        }
        if has_left(it) {
            let away = it.cluster.link.is_none();
            let workload = self.workload_mut(id);
            // Its agent may not have let go yet, and can be told again only while the workload is remembered.
            workload.departure.unheard.iter_mut().for_each(|unheard| unheard.extend(away.then(|| name.clone())));
            workload.departure.done.extend((workload.life != Life::Live).then(|| name.clone()));
            return self.drop_target(id, name);
        }

        let (contribution, (state, why)) = (it.contribution(), it.state());
        let transition = Transition { at: self.now, revision: it.target.attempt.revision, state, reason: why.reason() };
        let gates = matches!(why, Why::Queued).then(|| self.needs(id, it).shared);
        let late = it.is_newcomer() || it.permit().is_some_and(|permit| permit.revision != it.workload.revision());
        let workload = self.workload_mut(id);
        if late {
            workload.latecomers.insert(name.clone());
        } else {
            workload.latecomers.remove(name);
        }
        workload.targets.get_mut(name).into_iter().for_each(|target| target.note(transition));
        self.count(id, name, contribution);
        self.enqueue(id, name, gates);
        self.unsent.insert((id, name.clone()));
        self.needs_evaluation.insert(id);
    }

    /// Sets the target's attempt and goal, and whether what it runs must be held against that goal.
    fn aim(&mut self, id: WorkloadId, name: &ClusterName) {
        let it = self.situation(id, name);
        let (due, permit, foreign) = (it.due_revision(), it.permit().cloned(), it.is_foreign());
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        let removing = workload.is_removing();
        let Workload { targets, record, revisions, key, life, wanted, .. } = workload;
        let Some(target) = targets.get_mut(name) else { return };
        target.diverged = foreign;
        let (newest, retries) = (record.progress.revision, &mut record.progress.retries);
        let retry = |retries: &std::collections::BTreeMap<_, u32>| retries.get(name).copied().unwrap_or(0);

        let (revision, retry) = if removing && target.selected {
            (target.goal, target.obstacle) = (Some(Goal::Delete), None);
            (newest, REMOVAL_RETRIES + retry(retries))
        } else if *life == Life::Deleting || !foreign && (*life == Life::Gone || wanted.is_some() && !target.selected) {
            // A cluster with a revision from elsewhere is left alone, and keeps the journal that shows it: the selector
            // may be as old as the rest, and a workload that is absent may be about to be restored.
            (target.goal, target.obstacle) = (Some(Goal::Orphan), None);
            (newest, ORPHAN_RETRIES)
        } else if let Some(renderer) = revisions.get_mut(&due).filter(|_| target.selected) {
            if target.rendered.replace(due) != Some(due) {
                let secrets = self.secrets.entry(key.namespace.clone()).or_default();
                let cluster = (name, &self.clusters[name].input.labels);
                match renderer.render(&key.namespace, cluster, secrets, &mut self.render_effort) {
                    Ok((bundle, digest)) => {
                        // A cluster's new labels gave it other manifests, so its reports so far are void.
                        let running = matches!(target.goal, Some(Goal::Run(_))) && target.attempt.revision == newest;
                        if running && due == newest && target.digest != digest {
                            *retries.entry(name.clone()).or_default() += 1;
                            self.ledger_state.changed = true;
                        }
                        (target.goal, target.digest, target.obstacle) = (Some(Goal::Run(bundle)), digest, None);
                    }
                    Err(obstacle) => target.obstacle = Some(Box::new(obstacle)),
                }
            }
            if target.obstacle.is_some() {
                return;
            }
            let earlier = permit.filter(|permit| permit.revision == due).map_or(0, |permit| permit.retry);
            (due, if due == newest { retry(retries) } else { earlier })
        } else {
            target.goal = None;
            return;
        };
        let attempt = Attempt { uid: record.uid.clone(), revision, retry };
        if mem::replace(&mut target.attempt, attempt) != target.attempt {
            (target.plan, target.grants) = (None, 0);
        }
    }

    /// Exchanges a target's share of the totals, and wakes the gates that this may have opened.
    fn count(&mut self, id: WorkloadId, name: &ClusterName, new: Totals<bool>) {
        let (Some(workload), Some(cluster)) = (self.workloads.get_mut(&id), self.clusters.get_mut(name)) else {
            return;
        };
        let Some(target) = workload.targets.get_mut(name) else { return };
        let old = mem::replace(&mut target.contribution, new);
        if old == new {
            return;
        }
        let exchange = |total: &mut usize, old: bool, new: bool| *total = *total + usize::from(new) - usize::from(old);
        workload.totals.exchange(old, new);
        workload.stage_totals[target.stage].exchange(old, new);
        exchange(&mut cluster.working, old.working, new.working);
        exchange(&mut self.ledger_state.entries, old.stored, new.stored);
        if old.working && !new.working {
            self.queue.wake(Gate::Capacity(name.clone()));
        }
        if old.stored && !new.stored {
            self.queue.wake(Gate::Hub);
        }
        if (old.selected, old.busy, old.working, old.down) == (new.selected, new.busy, new.working, new.down) {
            return;
        }
        if new.down {
            workload.down.insert(name.clone());
        } else {
            workload.down.remove(name);
        }
        for &domain_ref in cluster.domain_refs.iter().filter(|domain_ref| workload.covered[domain_ref.budget]) {
            let budget = &mut self.budgets[domain_ref.budget];
            let domain = &mut budget.domains[domain_ref.domain];
            let was_active = domain.busy > 0;
            exchange(&mut domain.targets, old.selected, new.selected);
            exchange(&mut domain.busy, old.busy, new.busy);
            exchange(&mut domain.working, old.working, new.working);
            exchange(&mut domain.down, old.down, new.down);
            exchange(&mut budget.active, was_active, domain.busy > 0);
            let spec = &budget.spec;
            let limited = [
                spec.max_concurrent.map(|_| Gate::Concurrent(domain_ref)),
                spec.max_unavailable.map(|_| Gate::Unavailable(domain_ref)),
                spec.max_domains.map(|_| Gate::Domain(domain_ref)),
                spec.max_domains.map(|_| Gate::SpareDomain(domain_ref.budget)),
            ];
            limited.into_iter().flatten().for_each(|gate| self.queue.wake(gate));
        }
    }

    /// Tells the agent, if its assignment has changed.
    pub(super) fn send(&mut self, id: WorkloadId, name: &ClusterName) {
        if !self.workloads.get(&id).is_some_and(|it| it.targets.contains_key(name) && self.clusters[name].is_synced()) {
            return;
        }
        let it = self.situation(id, name);
        let Situation { workload, target, .. } = it;
        let Some(goal) = target.goal.clone() else { return };
        let grant = match target.unstored {
            Some(_) => target.sent.as_ref().and_then(|sent| sent.grant.as_ref()).map(|grant| (grant.permit, None)),
            None => it.permit().map(|permit| (permit.id, target.plan.clone())),
        };
        let assignment = Assignment {
            workload: workload.key.clone(),
            attempt: target.attempt.clone(),
            // Any agent may claim to have a workload, and must learn nothing by that.
            policy: if goal == Goal::Orphan { Default::default() } else { policy_for(it) },
            revision_id: workload
                .revisions
                .get(&target.attempt.revision)
                .filter(|_| goal != Goal::Orphan)
                .map(|it| it.id()),
            returns_to: workload.returns_to(target.attempt.revision),
            goal,
            paused: it.is_paused(),
            approved: it.permit().is_some_and(|permit| permit.approved && permit.revision == target.attempt.revision),
            grant: grant.map(|(permit, plan)| Grant { permit, plan }),
            traceparent: String::new(),
        };
        let Some(target) = self.workloads.get_mut(&id).and_then(|it| it.targets.get_mut(name)) else { return };
        // A grant that has been answered means nothing more to the agent, so its end is not worth a message.
        let answered = target.report.as_ref().and_then(|report| report.answered);
        let is_spent = |grant: &Option<Grant>| grant.as_ref().is_none_or(|grant| Some(grant.permit) <= answered);
        if let Some(sent) = target.sent.as_mut().filter(|sent| is_spent(&sent.grant) && is_spent(&assignment.grant)) {
            sent.grant.clone_from(&assignment.grant);
        }
        if target.sent.as_deref() != Some(&assignment) {
            self.effects.push(Effect::Assign(name.clone(), Box::new(assignment.clone())));
            target.sent = Some(Box::new(assignment));
        }
    }
}

impl Workload {
    fn selects(&self, name: &ClusterName, cluster: &Cluster) -> bool {
        self.life != Life::Gone
            && self.wanted.as_ref().is_some_and(|wanted| wanted.clusters.matches(&cluster.input.labels))
            && !self.departure.done.contains(name)
    }

    /// Starts afresh, if there is a new revision or the workload has been deleted.
    fn begin_progress(&mut self) {
        let revision = self.newest().map_or(self.revision(), |newest| newest.number);
        let leaving = self.life != Life::Live;
        if (revision, leaving) == (self.revision(), self.record.progress.leaving) {
            return;
        }
        let completed = &self.record.completed;
        let proven = self.newest().is_some_and(|newest| match newest.origin {
            Origin::Rollback(to) => completed.contains(&to),
            // A Secret that gains a key must not hold up the rollback that is under way.
            Origin::Secret => {
                self.record.progress.proven && !self.is_complete() && newest.rollback_in_force().is_some()
            }
            Origin::Spec | Origin::Restart | Origin::Recreate | Origin::Overrule => false,
        });
        self.record.progress = Progress { revision, leaving, proven, ..Progress::default() };
        self.preflight_ends = None;
        // What is being undone is nothing to give a newcomer, or to go back to.
        if let Some(Origin::Rollback(to)) = self.newest().map(|newest| newest.origin) {
            self.record.completed.retain(|it| *it <= to || *it >= revision);
        }
        for (name, permit) in &mut self.record.permits {
            permit.fallback &= !self.targets.get(name).is_some_and(|target| target.is_degraded());
        }
    }
}

/// The workload's policy, but a change in hand turns to `Delete` only if it is of the spec that says so. A later spec
/// may list the sets that it drops, and one that cannot be read deletes nothing.
fn policy_for(it: Situation) -> Arc<Policy> {
    let Situation { workload, target, .. } = it;
    let is_meant = workload.is_removing() || workload.is_current() && it.is_on_newest() && !target.diverged;
    let may_delete = workload.invalid.is_none() && it.permit().is_none_or(|permit| permit.deletes || is_meant);
    if may_delete || workload.policy.deletion_policy == DeletionPolicy::Orphan {
        return workload.policy.clone();
    }
    Arc::new(Policy { deletion_policy: DeletionPolicy::Orphan, ..Policy::clone(&workload.policy) })
}

/// Whether the hub has no more to do with a target. One that was handed back with a pod down keeps its permit.
fn has_left(it: Situation) -> bool {
    let holds = it.permit().is_some() && it.target.report.as_ref().is_some_and(|report| report.hold.is_some());
    let done = it.target.outcome() == Some(&Outcome::Done) && !holds;
    match it.target.goal {
        // An agent that has the workload reports it when it is back, and is told then.
        Some(Goal::Orphan) => done || !it.target.selected && it.cluster.link.is_none() && it.permit().is_none(),
        Some(Goal::Delete) => done,
        None => it.workload.life == Life::Gone && it.target.diverged && !holds,
        Some(Goal::Run(_)) => false,
    }
}
