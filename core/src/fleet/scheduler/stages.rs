//! Looks at a workload as a whole: the preflight barrier, the stages, and the end of its life.

use std::{mem, time::Duration};

use super::{Life, Scheduler, Workload};
use crate::{
    fleet::{PREFLIGHT_TIMEOUT, Stores, WorkloadId},
    id::ClusterName,
    outcome::Outcome,
};

/// How long a removal waits for clusters that are unreachable, once it has nothing else to do. They keep the workload.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(30);

impl Scheduler {
    pub(super) fn evaluate(&mut self, stores: &mut Stores, id: WorkloadId) {
        let (life, informed) = (self.workloads.state(id).life, !self.is_warming_up());
        let uid = &stores.ledger.record(id).uid;
        if life == Life::Live {
            self.effects.extend(stores.revisions.revise(id, uid, self.clusters.values().map(|it| &it.input.labels)));
        }
        self.effects.extend(stores.revisions.edit(id).start_job(uid));
        self.time_preflight(stores, id);
        if informed && life == Life::Live && !stores.revisions.history(id).is_rendering() {
            self.complete_stages(stores, id);
        }
        if informed && life == Life::Deleting {
            self.announce_departure(stores, id);
        }
        self.workloads.evaluated(stores, id, &mut self.gates);

        let workload = self.workloads.get(stores, id);
        let alarms = [workload.preflight_ends, workload.soak_ends(), workload.departure.patience_ends];
        self.alarms.extend(alarms.into_iter().flatten().filter(|at| *at > self.gates.now()).map(|at| (at, id)));
        if informed && workload.has_departed() {
            self.workloads.forget(stores, id);
        } else {
            self.refresh_latecomers(stores, id);
        }
    }

    /// Starts a rollout afresh if there is a new one, and finds where it stands.
    pub(super) fn begin_progress(&mut self, stores: &mut Stores, id: WorkloadId) {
        let state = self.workloads.edit(id);
        let newest = stores.revisions.history(id).newest().map(|newest| &**newest);
        let is_degraded = |name: &ClusterName| state.targets.get(name).is_some_and(|target| target.is_degraded());
        if stores.ledger.begin_progress(id, newest, state.life != Life::Live, is_degraded) {
            state.preflight_ends = None;
        }
        self.find_frontier(stores, id);
    }

    fn find_frontier(&mut self, stores: &Stores, id: WorkloadId) {
        let workload = self.workloads.get(stores, id);
        let (stages, complete) = (&workload.rollout.stages, &workload.record.progress.complete_stages);
        let first = stages.iter().position(|stage| !complete.contains(&stage.name)).unwrap_or(stages.len());
        let frontier = if workload.is_complete() { stages.len() + 1 } else { first };
        self.workloads.edit(id).frontier = frontier;
    }

    fn time_preflight(&mut self, stores: &Stores, id: WorkloadId) {
        let workload = self.workloads.get(stores, id);
        let barrier = workload.totals.inspecting > 0 && !workload.record.progress.started && !workload.is_complete();
        let end = barrier.then(|| workload.preflight_ends.unwrap_or(self.gates.now() + PREFLIGHT_TIMEOUT));
        self.workloads.edit(id).preflight_ends = end;
    }

    /// Completes the stages that have earned it.
    fn complete_stages(&mut self, stores: &mut Stores, id: WorkloadId) {
        let now = self.gates.now();
        loop {
            let workload = self.workloads.get(stores, id);
            if workload.is_complete() {
                return;
            }
            let (frontier, progress) = (workload.frontier, &workload.record.progress);
            let name = workload.rollout.stage_name(frontier).to_owned();
            let passing = workload.is_passing(frontier);
            let soaks = workload.stage(frontier).is_some_and(|it| !it.soak.0.is_zero());
            let since = progress.soak.as_ref().filter(|(stage, _)| *stage == name).map_or(now, |(_, since)| *since);
            let soak = (passing && soaks && !progress.expedited && !progress.proven).then(|| (name.clone(), since));
            stores.ledger.set_soak(id, soak);

            let workload = self.workloads.get(stores, id);
            if !passing || !workload.history.is_current() || workload.soak_ends().is_some_and(|end| now < end) {
                return;
            }
            if frontier < workload.rollout.stages.len() {
                stores.ledger.complete_stage(id, name);
            } else {
                stores.ledger.complete_revision(id);
            }
            self.find_frontier(stores, id);
        }
    }

    /// Says once that a deleted workload may go, when every cluster that can be reached has let go of it.
    fn announce_departure(&mut self, stores: &mut Stores, id: WorkloadId) {
        let (workload, now) = (self.workloads.get(stores, id), self.gates.now());
        let excused = &workload.record.progress.excused;
        let staying = workload.targets.iter().filter(|(_, target)| target.outcome() != Some(&Outcome::Done));
        let mut owing = staying.filter(|(name, target)| target.selected && !excused.contains(*name));
        let idle = owing.clone().all(|(_, target)| target.contribution.unreachable);
        let waits = idle && workload.is_removing() && owing.next().is_some();

        let state = self.workloads.edit(id);
        let departure = &mut state.departure;
        departure.patience_ends = waits.then(|| departure.patience_ends.unwrap_or(now + REMOVAL_PATIENCE));
        if idle && departure.patience_ends.is_none_or(|end| end <= now) && !mem::replace(&mut departure.announced, true)
        {
            stores.ledger.record_departure(id, state.key.clone());
        }
    }

    fn refresh_latecomers(&mut self, stores: &mut Stores, id: WorkloadId) {
        let workload = self.workloads.get(stores, id);
        let outlook = (workload.frontier, workload.is_halted());
        if workload.outlook != outlook {
            let state = self.workloads.edit(id);
            state.outlook = outlook;
            for name in state.latecomers.clone() {
                self.refresh(stores, id, &name);
            }
        }
    }
}

impl Workload<'_> {
    fn is_passing(self, stage: usize) -> bool {
        let totals = self.totals_of(stage);
        // Only the stage that nobody wrote may be empty, and only after one that was written.
        let may_be_empty = stage > 0 && self.stage(stage).is_none();
        // It needs no approval only if the revision changes nothing in any of its clusters, paused ones included.
        let done = if self.is_approved(stage) {
            totals.lagging <= self.tolerated_failures()
        } else {
            totals.ready == totals.selected
        };
        !self.is_halted() && done && (totals.passing > 0 || may_be_empty && totals.lagging == 0)
    }
}
