//! Brings a target up to date after anything that concerns it: what it should run, what it adds to the running totals,
//! and its place in the queue.

use std::{collections::BTreeSet, mem};

use super::{Life, Scheduler, Situation, Totals, Transition, Why, gates::LineKey};
use crate::{
    fleet::{Effect, Stores, WorkloadId},
    id::{Attempt, ClusterName, Retry},
    link::Goal,
    outcome::Outcome,
};

impl Scheduler {
    /// Goes through all of a workload's targets, after a change that may concern any.
    pub(super) fn rebuild(&mut self, stores: &mut Stores, id: WorkloadId) {
        for name in self.workloads.state(id).targets.keys().cloned().collect::<Vec<_>>() {
            self.withdraw(id, &name);
        }
        let (state, budgets) = (self.workloads.edit(id), self.gates.budgets());
        let keys = budgets.iter().flat_map(|budget| budget.spec.workloads.keys());
        let labels = keys.filter_map(|key| Some((key.clone(), state.labels.get(key)?.clone()))).collect();
        state.covered = budgets.iter().map(|budget| budget.covers(&state.key.namespace, &labels)).collect();
        state.stage_totals = vec![Totals::default(); state.rollout.stages.len() + 1];
        if state.life == Life::Gone {
            state.departure.unheard.get_or_insert_with(|| self.silent.clone());
        }
        stores.ledger.set_labels(id, labels);
        stores.ledger.retain_permits(id, |name| self.clusters.contains_key(name));
        self.begin_progress(stores, id);

        let workload = self.workloads.get(stores, id);
        let selected = self.clusters.iter().filter(|(name, cluster)| workload.selects(name, &cluster.input.labels));
        let (mut names, labels): (BTreeSet<_>, Vec<_>) =
            selected.map(|(name, it)| (name.clone(), &it.input.labels)).unzip();
        names.extend(workload.targets.keys().chain(workload.record.permits.keys()).cloned());
        stores.revisions.edit(id).start_over(&labels);
        for name in names {
            self.place(stores, id, &name);
        }
        stores.revisions.edit(id).sweep();
    }

    /// Finds whether a workload selects a cluster, and for which stage. Any target must have been withdrawn.
    pub(super) fn place(&mut self, stores: &mut Stores, id: WorkloadId, name: &ClusterName) {
        let Some(cluster) = self.clusters.get_mut(name) else { return };
        let workload = self.workloads.get(stores, id);
        let selected = workload.selects(name, &cluster.input.labels);
        if !(selected || workload.targets.contains_key(name) || workload.record.permits.contains_key(name)) {
            return;
        }
        let state = self.workloads.edit(id);
        let target = state.targets.entry(name.clone()).or_default();
        target.selected = selected;
        target.stage = state.rollout.stage_of(&cluster.input.labels);
        target.rendered = None;
        target.weigh(&state.policy);
        cluster.workloads.insert(id);
        self.refresh(stores, id, name);
    }

    /// Takes a target out of the totals and the queue, before a change to where it counts.
    pub(super) fn withdraw(&mut self, id: WorkloadId, name: &ClusterName) {
        self.enqueue(id, name, None);
        self.count(id, name, Totals::default());
    }

    pub(super) fn drop_target(&mut self, stores: &mut Stores, id: WorkloadId, name: &ClusterName) {
        self.withdraw(id, name);
        if let Some(cluster) = self.clusters.get_mut(name) {
            cluster.workloads.remove(&id);
        }
        stores.ledger.free_permit(id, name);
        let state = self.workloads.edit(id);
        state.latecomers.remove(name);
        if state.targets.remove(name).is_some_and(|target| target.sent.is_some()) {
            self.effects.push(Effect::Forget(name.clone(), state.key.clone()));
        }
    }

    pub(super) fn refresh(&mut self, stores: &mut Stores, id: WorkloadId, name: &ClusterName) {
        // It will be gone through as a whole, and what it is measured against may not fit until then.
        if self.needs_rebuild.contains(&id) {
            return;
        }
        self.aim(stores, id, name);
        let mut it = self.survey(stores).situation(id, name);
        if it.target.diverged {
            self.workloads.target_mut(id, name).expect("it was just looked at").look_for_match();
            it = self.survey(stores).situation(id, name);
        }
        if has_left(it) {
            let is_away = it.cluster.link.is_none();
            self.workloads.edit(id).note_departure(name, is_away);
            return self.drop_target(stores, id, name);
        }

        let (contribution, (state, why)) = (it.contribution(), it.state());
        let transition =
            Transition { at: self.gates.now(), revision: it.target.attempt.revision, state, reason: why.reason() };
        let line = matches!(why, Why::Queued).then(|| it.line(self.gates.needs(it).shared));
        let late = it.is_newcomer() || it.permit().is_some_and(|permit| !permit.is_for(it.workload.revision()));
        let workload = self.workloads.edit(id);
        if late {
            workload.latecomers.insert(name.clone());
        } else {
            workload.latecomers.remove(name);
        }
        workload.targets.get_mut(name).expect("it was just looked at").note(transition);
        self.count(id, name, contribution);
        self.enqueue(id, name, line);
        self.unsent.insert((id, name.clone()));
    }

    /// Sets the target's attempt and goal, and whether what it runs must be held against that goal.
    fn aim(&mut self, stores: &mut Stores, id: WorkloadId, name: &ClusterName) {
        let it = self.survey(stores).situation(id, name);
        let (workload, selected) = (it.workload, it.target.selected);
        let (newest, due, foreign) = (workload.revision(), it.due_revision(), it.is_foreign());
        let is_removed = selected && workload.is_removing();
        let is_unwanted = workload.life == Life::Gone || workload.history.wanted().is_some() && !selected;
        // A cluster with a revision from elsewhere is left alone, and keeps the journal that shows it: the selector may
        // be as old as the rest, and a workload that is absent may be about to be restored.
        let is_handed_back = workload.life == Life::Deleting || is_unwanted && !foreign;
        let can_run = selected && workload.history.get(due).is_some();

        let target = self.workloads.target_mut(id, name).expect("it was just looked at");
        target.diverged = foreign;
        let (revision, retry) = if is_removed {
            target.set_goal(Goal::Delete);
            (newest, Retry::Removal(stores.ledger.record(id).retries(name)))
        } else if is_handed_back {
            target.set_goal(Goal::Orphan);
            (newest, Retry::Orphan)
        } else if can_run {
            if target.rendered.replace(due) != Some(due) {
                match stores.revisions.render(id, due, (name, &self.clusters[name].input.labels)) {
                    Ok((bundle, digest)) => {
                        let running = matches!(target.goal, Some(Goal::Run(_))) && target.attempt.revision == newest;
                        // The cluster's new labels gave it other manifests.
                        if running && due == newest && target.digest != digest {
                            stores.ledger.void_reports(id, name);
                        }
                        target.set_goal(Goal::Run(bundle));
                        target.digest = digest;
                    }
                    Err(obstacle) => target.obstacle = Some(Box::new(obstacle)),
                }
            }
            if target.obstacle.is_some() {
                return;
            }
            let record = stores.ledger.record(id);
            let of_permit = || record.permits.get(name).filter(|it| it.is_for(due)).map_or(0, |it| it.retry);
            (due, Retry::Run(if due == newest { record.retries(name) } else { of_permit() }))
        } else {
            target.goal = None;
            return;
        };
        target.set_attempt(Attempt { uid: stores.ledger.record(id).uid.clone(), revision, retry: retry.into() });
    }

    /// Exchanges a target's share of the totals.
    fn count(&mut self, id: WorkloadId, name: &ClusterName, new: Totals<bool>) {
        let Some(target) = self.workloads.target_mut(id, name) else { return };
        let (old, stage) = (mem::replace(&mut target.contribution, new), target.stage);
        if old == new {
            return;
        }
        let workload = self.workloads.edit(id);
        workload.totals.exchange(old, new);
        workload.stage_totals[stage].exchange(old, new);
        if new.down && !old.down {
            workload.down.insert(name.clone());
        } else if old.down && !new.down {
            workload.down.remove(name);
        }
        self.gates.count(name, &workload.covered, old, new);
    }

    /// Puts a target in a line, or takes it out of the queue.
    pub(super) fn enqueue(&mut self, id: WorkloadId, name: &ClusterName, line: Option<LineKey>) {
        if let Some(target) = self.workloads.target_mut(id, name) {
            self.gates.line_up(name, &mut target.ticket, line, target.grants);
        }
    }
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
