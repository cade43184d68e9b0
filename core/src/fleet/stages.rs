//! Looks at a workload as a whole: the preflight barrier, the stages, and the end of its life.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Effect, Fleet, HISTORY, PREFLIGHT_TIMEOUT,
    gates::Gate,
    workload::{Life, Workload, WorkloadId},
};
use crate::outcome::Outcome;

/// How long a removal waits for clusters that are unreachable, once it has nothing else to do. They keep the workload.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(30);

impl Fleet {
    pub(super) fn evaluate(&mut self, id: WorkloadId) {
        if !self.workloads.contains_key(&id) || self.needs_rebuild.contains(&id) {
            return;
        }
        self.revise(id);
        self.start_rendering(id);
        let (now, informed) = (self.now, !self.is_warming_up());
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        let barrier = workload.totals.inspecting > 0 && !workload.record.progress.started && !workload.is_complete();
        workload.preflight_ends = barrier.then(|| workload.preflight_ends.unwrap_or(now + PREFLIGHT_TIMEOUT));
        if informed && workload.life == Life::Live && !workload.rendering {
            self.ledger_state.changed |= workload.advance(now);
        }
        if informed && workload.life == Life::Deleting && workload.may_go(now) {
            workload.departure.announced = true;
            self.effects.push(Effect::Left { workload: workload.key.clone(), uid: workload.record.uid.clone() });
        }

        let alarms = [workload.preflight_ends, workload.soak_ends(), workload.departure.patience_ends];
        self.alarms.extend(alarms.into_iter().flatten().filter(|at| *at > now).map(|at| (at, id)));
        let stages = (0..=workload.rollout.stages.len())
            .flat_map(|stage| [Gate::Reached(id, stage), Gate::Approved(id, stage), Gate::Room(id, stage)]);
        let gates = stages.chain([Gate::Current(id), Gate::Accounted(id), Gate::Healthy(id), Gate::Preflight(id)]);
        gates.for_each(|gate| self.queue.wake(gate));

        let outlook = (workload.frontier, workload.is_halted());
        let forgotten =
            workload.targets.is_empty() && workload.departure.unheard.as_ref().is_some_and(|it| it.is_empty());
        if forgotten && informed {
            self.ids.remove(&workload.key);
            self.workloads.remove(&id);
            self.ledger_state.changed = true;
        } else if std::mem::replace(&mut workload.outlook, outlook) != outlook {
            workload.latecomers.clone().iter().for_each(|name| self.refresh(id, name));
        }
    }
}

impl Workload {
    pub(super) fn find_frontier(&mut self) {
        let (stages, complete) = (&self.rollout.stages, &self.record.progress.complete_stages);
        let first = stages.iter().position(|stage| !complete.contains(&stage.name)).unwrap_or(stages.len());
        self.frontier = if self.is_complete() { stages.len() + 1 } else { first };
    }

    /// Completes the stages that have earned it, and says whether there is anything new to store.
    fn advance(&mut self, now: Timestamp) -> bool {
        let mut changed = false;
        while !self.is_complete() {
            let name = self.rollout.stage_name(self.frontier).to_owned();
            let passing = self.is_passing(self.frontier);
            let soaks = self.stage(self.frontier).is_some_and(|it| !it.soak.0.is_zero());
            let progress = &mut self.record.progress;
            let since = progress.soak.as_ref().filter(|(stage, _)| *stage == name).map_or(now, |(_, since)| *since);
            let soak = (passing && soaks && !progress.expedited && !progress.proven).then(|| (name.clone(), since));
            changed |= std::mem::replace(&mut progress.soak, soak) != progress.soak;
            if !passing || !self.is_current() || self.soak_ends().is_some_and(|end| now < end) {
                break;
            }

            let record = &mut self.record;
            record.progress.soak = None;
            if self.frontier < self.rollout.stages.len() {
                record.progress.complete_stages.insert(name);
            } else if record.completed.insert(record.progress.revision) && record.completed.len() > HISTORY {
                record.completed.pop_first();
            }
            self.find_frontier();
            changed = true;
        }
        changed
    }

    fn is_passing(&self, stage: usize) -> bool {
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

    /// Whether every cluster that can be reached has let go, and that has not been announced.
    fn may_go(&mut self, now: Timestamp) -> bool {
        let excused = &self.record.progress.excused;
        let owing = || {
            let staying = self.targets.iter().filter(|(_, target)| target.outcome() != Some(&Outcome::Done));
            staying.filter(|(name, target)| target.selected && !excused.contains(*name))
        };
        let idle = owing().all(|(_, target)| target.contribution.unreachable);
        let waits = idle && self.is_removing() && owing().next().is_some();
        let departure = &mut self.departure;
        departure.patience_ends = waits.then(|| departure.patience_ends.unwrap_or(now + REMOVAL_PATIENCE));
        idle && !departure.announced && departure.patience_ends.is_none_or(|end| end <= now)
    }
}
