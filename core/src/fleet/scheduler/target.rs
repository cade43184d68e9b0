//! One workload in one cluster: what it is told, what it has said, and what that adds to the running totals.

use std::{collections::VecDeque, sync::Arc};

use jiff::Timestamp;

use super::gates::Ticket;
use crate::{
    findings::Findings,
    fleet::Obstacle,
    id::{Attempt, Digest, PermitId, Revision},
    link::{Assignment, Availability, Goal, Hold, Policy, Report},
    outcome::{Outcome, Wait, WaitReason},
    plan::{Plan, Risk, risks},
    spec::{Counts, TargetState},
};

const TIMELINE: usize = 8;

#[derive(Default)]
pub struct Target {
    pub selected: bool,
    pub stage: usize,

    pub attempt: Attempt,
    pub goal: Option<Goal>,
    /// The revision that was last rendered for it; none if that must be done again.
    pub rendered: Option<Revision>,
    pub digest: Digest,
    /// Why that gave no bundle. The goal from before stays.
    pub obstacle: Option<Box<Obstacle>>,
    pub sent: Option<Box<Assignment>>,

    pub report: Option<Box<Report>>,
    /// The report has findings that no grant has answered.
    pub asks: bool,
    pub risks: Option<Box<Risks>>,
    /// It runs a revision that this hub did not make, and not what the hub asks for.
    pub diverged: bool,
    /// The bundle of such a revision, if that was seen to be what the hub asked for.
    pub matched: Option<Digest>,
    /// The last permit that its agent was seen to take, while it has one.
    pub taken: Option<PermitId>,
    /// Its agent has found the workload there. Of sets that it has yet to adopt, it does not say so every time.
    pub occupied: bool,

    /// Goes with its permit, until the agent answers that.
    pub plan: Option<Arc<Plan>>,
    /// How many grants this attempt has had. One that keeps asking goes behind the others.
    pub grants: u32,
    pub ticket: Option<Ticket>,

    /// What it adds to the totals at present.
    pub contribution: Totals<bool>,
    pub timeline: VecDeque<Transition>,
}

/// What a target's findings would do to volumes.
pub struct Risks {
    pub words: String,
    /// Of every claim, though the words name only some; and of why, so that no repair passes for the update.
    pub digest: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transition {
    pub at: Timestamp,
    pub revision: Revision,
    pub state: TargetState,
    pub reason: &'static str,
}

macro_rules! totals {
    ($($(#[$doc:meta])* $field:ident,)*) => {
        /// Counts of targets. One target's share has only ones and zeros.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Totals<T = usize> {
            $($(#[$doc])* pub $field: T,)*
        }

        impl Totals {
            pub fn exchange(&mut self, old: Totals<bool>, new: Totals<bool>) {
                $(self.$field = self.$field + usize::from(new.$field) - usize::from(old.$field);)*
            }
        }
    };
}

totals! {
    selected,
    ready,
    rolling,
    waiting,
    failed,
    unreachable,
    /// Counts towards its stage, and is Ready or is not.
    passing,
    lagging,
    /// Connected, and has not finished its preflight.
    inspecting,
    refused,
    rolling_back,
    /// Waits for its risks to volumes to be approved.
    risky,
    /// The hub and the agent cannot account between them for what runs there, so the workload starts nothing.
    unaccounted,
    /// Holds a permit, or may.
    busy,
    /// Is busy only because its journal was lost: it was granted nothing, and must find room before it starts.
    presumed,
    /// Takes up some of its agent's capacity.
    working,
    /// Counts against `maxUnavailable`.
    down,
    /// Has a permit or a failure in the ledger.
    stored,
}

impl From<Totals> for Counts {
    fn from(Totals { selected, ready, rolling, waiting, failed, unreachable, .. }: Totals) -> Self {
        Self { selected, ready, rolling, waiting, failed, unreachable }
    }
}

impl Target {
    /// What the agent says of the present attempt. What it says of any other is ignored.
    pub fn outcome(&self) -> Option<&Outcome> {
        self.report.as_ref().filter(|it| self.goal.is_some() && it.attempt == self.attempt).map(|it| &it.outcome)
    }

    pub fn findings(&self) -> Option<&Findings> {
        self.report.as_ref()?.findings.as_deref()
    }

    pub fn availability(&self) -> Option<Availability> {
        self.report.as_ref().map(|report| report.availability)
    }

    pub fn is_degraded(&self) -> bool {
        self.report.as_ref().is_some_and(|report| matches!(report.hold, Some(Hold::Degraded | Hold::JournalLost)))
    }

    pub fn has_lost_journal(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.hold == Some(Hold::JournalLost))
    }

    /// Why its agent cannot read its journal.
    pub fn damage(&self) -> Option<&Wait> {
        match &self.report.as_ref()?.outcome {
            Outcome::Waiting(wait) if wait.reason == WaitReason::JournalLost => Some(wait),
            Outcome::Waiting(_) | Outcome::Done | Outcome::Failed(..) => None,
        }
    }

    /// Whether its agent has inspected the present attempt, and would write nothing.
    pub fn needs_no_change(&self) -> bool {
        self.outcome().is_some() && self.findings().is_some_and(|findings| findings.first_change().is_none())
    }

    pub fn is_empty(&self) -> bool {
        !self.occupied && self.availability() == Some(Availability::Absent)
    }

    pub fn set_goal(&mut self, goal: Goal) {
        self.goal = Some(goal);
        self.obstacle = None;
    }

    pub fn set_attempt(&mut self, attempt: Attempt) {
        if self.attempt != attempt {
            self.attempt = attempt;
            self.plan = None;
            self.grants = 0;
        }
    }

    pub fn set_report(&mut self, mut report: Report, policy: &Policy) {
        self.asks = report.findings.is_some() && matches!(report.outcome, Outcome::Waiting(_));
        self.occupied |= report.last_good.is_some()
            || matches!(report.availability, Availability::Available | Availability::Unavailable);
        // One copy of the UID will do for all clusters.
        if report.attempt == self.attempt {
            report.attempt.clone_from(&self.attempt);
        }
        if let Some(deployed) = report.deployed.as_mut().filter(|it| it.uid == self.attempt.uid) {
            deployed.uid.clone_from(&self.attempt.uid);
        }
        self.report = Some(Box::new(report));
        self.weigh(policy);
    }

    /// Finds the risks of its findings.
    pub fn weigh(&mut self, policy: &Policy) {
        self.risks = self.report.as_ref().and_then(|report| {
            let findings = report.findings.as_ref()?;
            let risks = Some(risks(findings, policy)).filter(|risks| !risks.is_empty())?;
            let words = risks.iter().map(Risk::to_string).collect::<Vec<_>>().join("; ");
            Some(Box::new(Risks {
                words,
                digest: Digest::of_json(&(report.attempt.revision, findings.purpose, risks, findings.claims_at_risk)),
            }))
        });
    }

    /// A journal that was put back from a backup knows nothing of the permit that the agent was seen to take.
    pub fn notice_older_journal(&mut self, report: &mut Report, has_permit: bool) {
        let Some(deployed) = &report.deployed else { return };
        if !has_permit || report.outcome == Outcome::Done {
            self.taken = None;
        } else if deployed.permit < self.taken {
            report.hold = report.hold.or(Some(Hold::JournalLost));
        } else {
            self.taken = deployed.permit;
        }
    }

    pub fn granted(&mut self, plan: Arc<Plan>) {
        self.plan = Some(plan);
        self.asks = false;
        self.grants += 1;
        // The plan says all that they did, and thousands may be held at once.
        if let Some(report) = &mut self.report {
            report.findings = None;
        }
    }

    /// By the time the agent is back, the plan's window may have closed or its rollout halted.
    pub fn end_stream(&mut self) {
        self.sent = None;
        self.plan = None;
        self.asks = false;
    }

    pub fn forget_reports(&mut self) {
        self.report = None;
        self.occupied = false;
    }

    pub fn note(&mut self, transition: Transition) {
        if self.timeline.back().is_none_or(|last| Transition { at: transition.at, ..*last } != transition) {
            self.timeline.drain(..self.timeline.len().saturating_sub(TIMELINE - 1));
            self.timeline.push_back(transition);
        }
    }
}
