//! A workload's status. Its conditions are derived here and nowhere else.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{
    Obstacle, WorkloadId,
    explain::Explainer,
    scheduler::{Life, Survey, Why, Workload},
};
use crate::{
    id::{ClusterName, WorkloadKey},
    outcome::{Cause, WaitReason},
    spec::{Attention, Condition, StageState, StageStatus, TargetState, WorkloadStatus},
    words::counted,
};

const MAX_ATTENTION: usize = 10;
const MAX_NAMES: usize = 1024;

/// A rollout that has ended, Ready or Stalled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conclusion {
    pub generation: i64,
    pub revision: u64,
    pub ready: bool,
}

impl Conclusion {
    pub fn of(status: &WorkloadStatus) -> Option<Self> {
        let (generation, revision) = (status.observed_generation, status.revision);
        let ready = status.holds("Ready", generation);
        (ready || status.holds("Stalled", generation)).then_some(Self { generation, revision, ready })
    }
}

impl Survey<'_> {
    pub fn status(self, key: &WorkloadKey, previous: &WorkloadStatus) -> Option<WorkloadStatus> {
        let workload = self.find_existing(key)?;
        let attention = self.attention(workload.id);
        let held_up = attention.iter().find(|it| it.state == TargetState::Rolling && !workload.is_stalled());
        let (reason, message) = workload.headline(held_up.or(attention.first()));
        let (ready, stalled) = (workload.is_ready(), workload.is_stalled());
        let truths = [("Ready", ready), ("Reconciling", !ready && !stalled), ("Stalled", stalled)];
        Some(WorkloadStatus {
            observed_generation: workload.generation,
            revision: workload.revision().0,
            completed_revision: workload.record.completed.last().map(|revision| revision.0),
            paused: workload.record.paused,
            paused_in: names(&workload.record.paused_in),
            expedited_in: names(&workload.record.progress.expedited_in),
            conditions: conditions(&truths, (&reason, &message), workload.generation, &previous.conditions, self.now()),
            clusters: workload.totals.into(),
            stages: workload.stages(),
            attention,
        })
    }

    /// Work that is going as it should needs no attention, and listing it would cost a write for each pod.
    fn attention(self, id: WorkloadId) -> Vec<Attention> {
        let workload = self.workload(id);
        let inspecting = workload.totals.rolling > 0 || workload.preflight_ends.is_some_and(|end| self.now() < end);
        let routine = [WaitReason::Progressing, WaitReason::Settling].into_iter();
        let routine: Vec<_> =
            routine.chain(inspecting.then_some(WaitReason::Preflight)).map(WaitReason::as_str).collect();
        let targets = workload.targets.iter().filter(|(_, target)| target.selected && !target.contribution.ready);
        let ranked = targets.filter_map(|(name, target)| {
            let (state, why) = self.situation(id, name).state();
            // What holds a permit, or waits for a reason of its own, says more than what waits in line behind it.
            let weight = (state != TargetState::Failed, matches!(why, Why::Queued), !target.contribution.busy);
            (!routine.contains(&why.reason())).then_some((weight, state, target.stage, name))
        });
        let mut ranked: Vec<_> = ranked.collect();
        if ranked.len() > MAX_ATTENTION {
            ranked.select_nth_unstable(MAX_ATTENTION);
            ranked.truncate(MAX_ATTENTION);
        }
        ranked.sort_unstable();
        let mut explainer = Explainer::new(self);
        let describe = |(.., name): (_, _, _, &ClusterName)| {
            let super::Standing { state, reason, object, field, message } = explainer.standing(id, name);
            Attention { cluster: name.to_string(), state, reason: reason.into(), object, field, message }
        };
        ranked.into_iter().map(describe).collect()
    }
}

/// Each condition that holds gives the reason. So does Ready when it does not, since it is the one that people read.
pub fn conditions(
    truths: &[(&str, bool)],
    (reason, message): (&str, &str),
    generation: i64,
    previous: &[Condition],
    now: Timestamp,
) -> Vec<Condition> {
    let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
    let condition = |&(kind, holds): &(&str, bool)| {
        let status = if holds { "True" } else { "False" };
        let unchanged = previous.iter().find(|it| it.r#type == kind && it.status == status);
        Condition {
            r#type: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: if holds || kind == "Ready" { message.into() } else { String::new() },
            observed_generation: generation,
            last_transition_time: unchanged.map_or(now, |it| it.last_transition_time),
        }
    };
    truths.iter().map(condition).collect()
}

fn names(clusters: &BTreeSet<ClusterName>) -> Vec<String> {
    clusters.iter().take(MAX_NAMES).map(ToString::to_string).collect()
}

fn sentence(parts: &[&str]) -> String {
    parts.iter().copied().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

fn headline<Reason: ToString>(cause: &Cause<Reason>) -> (String, String) {
    (cause.reason.to_string(), sentence(&[&cause.object, &cause.field, &cause.message]))
}

impl Workload<'_> {
    pub(super) fn conclusion(self) -> Option<Conclusion> {
        let (generation, revision, ready) = (self.generation, self.revision().0, self.is_ready());
        (ready || self.is_stalled()).then_some(Conclusion { generation, revision, ready })
    }

    /// The one reason that best says where the workload stands.
    fn headline(self, first: Option<&Attention>) -> (String, String) {
        let totals = self.totals;
        let progress = match self.life {
            Life::Live => format!(
                "revision {} is Ready in {} of {}",
                self.revision(),
                totals.ready,
                counted(totals.selected, "cluster")
            ),
            Life::Deleting | Life::Gone => format!("leaving {}", counted(totals.selected, "cluster")),
        };
        let first =
            first.map(|it| (it, (it.reason.clone(), sentence(&[&it.cluster, &it.object, &it.field, &it.message]))));
        match (self.history.invalid(), self.history.obstacle().filter(|_| self.life == Life::Live), first) {
            (Some(failure), _, _) | (None, Some(Obstacle::Refused(failure)), _) => headline(failure),
            (None, Some(Obstacle::Waiting(wait)), _) => headline(wait),
            _ if self.is_ready() => match self.history.newest().and_then(|newest| newest.rollback_in_force()) {
                Some(rollback) => ("RolledBack".into(), rollback),
                None => ("Ready".into(), progress),
            },
            (_, _, Some((it, words))) if self.is_stalled() && it.state == TargetState::Failed => words,
            _ if self.is_stalled() => headline(&self.explain_halt()),
            _ if self.record.paused => {
                headline(&WaitReason::Paused.because("it is paused; `ballast resume` lets it go on"))
            }
            _ if totals.selected == 0 && self.life == Life::Live => {
                ("NoClusters".into(), "spec.clusters selects no cluster".into())
            }
            (_, _, Some((it, words))) if totals.rolling == 0 || it.state == TargetState::Rolling => words,
            _ => (WaitReason::Progressing.to_string(), progress),
        }
    }

    fn stages(self) -> Vec<StageStatus> {
        let written = self.rollout.stages.len();
        let shown =
            (0..=written).filter(|stage| *stage < written || written > 0 && self.totals_of(*stage).selected > 0);
        let describe = |stage: usize| {
            let name = self.rollout.stage_name(stage).to_owned();
            let soak_until = self.soak_ends().filter(|_| stage == self.frontier);
            let state = match stage.cmp(&self.frontier) {
                std::cmp::Ordering::Less => StageState::Complete,
                std::cmp::Ordering::Greater => StageState::Pending,
                std::cmp::Ordering::Equal if soak_until.is_some() => StageState::Soaking,
                std::cmp::Ordering::Equal if self.is_approved(stage) => StageState::Open,
                std::cmp::Ordering::Equal => StageState::AwaitingApproval,
            };
            let approved_by = self.record.progress.approvals.get(&name).cloned();
            StageStatus { name, state, clusters: self.totals_of(stage).into(), soak_until, approved_by }
        };
        shown.map(describe).collect()
    }
}
