//! How far a plan has got, and so which steps may run now.

use std::sync::Arc;

use crate::plan::{Lane, Plan, Step};

#[derive(Clone, Debug)]
pub struct Cursor {
    plan: Arc<Plan>,
    phase: usize,
    /// The count of finished steps in each lane of the phase.
    finished: Vec<usize>,
}

impl Cursor {
    pub fn new(plan: Arc<Plan>) -> Self {
        let mut cursor = Self { plan, phase: 0, finished: Vec::new() };
        cursor.enter_phase(0);
        cursor
    }

    fn enter_phase(&mut self, first: usize) {
        let has_work = |phase: &usize| self.plan.phases[*phase].lanes.iter().any(|lane| !lane.steps.is_empty());
        self.phase = (first..self.plan.phases.len()).find(has_work).unwrap_or(self.plan.phases.len());
        self.finished = vec![0; self.plan.phases.get(self.phase).map_or(0, |phase| phase.lanes.len())];
    }

    /// The lanes that may run, by number, each with its next step. None once the plan is finished.
    pub fn runnable(&self) -> impl Iterator<Item = (usize, &Lane, &Step)> {
        self.plan.phases.get(self.phase).into_iter().flat_map(|phase| {
            let lanes = phase.lanes.iter().enumerate();
            let unfinished =
                lanes.filter_map(|(number, lane)| Some((number, lane, lane.steps.get(self.finished[number])?)));
            unfinished.scan(0, |shards, next| {
                *shards += usize::from(!next.1.shard.is_empty());
                (*shards <= phase.width.max(1)).then_some(next)
            })
        })
    }

    pub fn finish_step(&mut self, lane: usize) {
        self.finished[lane] += 1;
        if self.runnable().next().is_none() {
            self.enter_phase(self.phase + 1);
        }
    }
}
