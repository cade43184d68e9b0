//! Reports and previews. The agent may be newer than the hub, so what cannot be read in one is replaced by the most
//! careful thing that it could have meant, and named in its outcome.

use std::{fmt::Display, sync::Arc};

use ballast_core::{
    id::Revision,
    link::{Availability, Deployed, Difference, Hold, Preview, Report, controller_lacks},
    outcome::{Aftermath, Cause, Failure, FailureReason, Outcome, Wait, WaitReason},
};

use super::{DecodeError, Enum, all, digest, required, try_all, try_required, unnamed};
use crate::wire::{self, Unit, outcome, preview};

same_variants!(Aftermath: Untouched, RolledBack, Degraded, Ignored);
same_variants!(Hold: Changing, Parked, Degraded, JournalLost);
same_variants!(Availability: Absent, Available, Unavailable, Unknown);

/// What the hub lacks to read one report.
struct Needs {
    named_by_agent: Vec<String>,
    noticed: Vec<String>,
}

impl Needs {
    /// Gives `fallback` in place of a value that this release does not know.
    fn or<T>(&mut self, read: Result<T, DecodeError>, fallback: T) -> Result<T, DecodeError> {
        let Err(DecodeError::Unknown(kind)) = read else { return read };
        self.noticed.push(unnamed(kind));
        Ok(fallback)
    }

    fn into_wait(self) -> Option<Wait> {
        let needs = if self.named_by_agent.is_empty() { self.noticed } else { self.named_by_agent };
        (!needs.is_empty()).then(|| controller_lacks(&needs))
    }
}

impl From<&Report> for wire::Report {
    fn from(report: &Report) -> Self {
        Self {
            workload: Some((&report.workload).into()),
            attempt: Some((&report.attempt).into()),
            outcome: Some((&report.outcome).into()),
            findings: report.findings.as_deref().map(Into::into),
            answered: report.answered.map(Into::into),
            hold: report.hold.map(Enum::encode),
            last_good: report.last_good.map(|revision| revision.0),
            deployed: report.deployed.as_deref().map(Into::into),
            availability: report.availability.encode(),
            notes: report.notes.clone(),
            needs: Vec::new(),
        }
    }
}

impl TryFrom<wire::Report> for Report {
    type Error = DecodeError;

    fn try_from(report: wire::Report) -> Result<Self, DecodeError> {
        let mut needs = Needs { named_by_agent: report.needs, noticed: Vec::new() };
        let mut read = Self {
            workload: required(report.workload, "workload")?,
            attempt: required(report.attempt, "attempt")?,
            outcome: decode_outcome(report.outcome.ok_or(DecodeError::Missing("outcome"))?, &mut needs)?,
            findings: needs.or(report.findings.map(TryInto::try_into).transpose(), None)?.map(Arc::new),
            answered: report.answered.map(Into::into),
            hold: needs.or(report.hold.map(Enum::decode).transpose(), Some(Hold::Changing))?,
            last_good: report.last_good.map(Revision),
            deployed: report.deployed.map(TryInto::try_into).transpose()?.map(Box::new),
            availability: needs.or(Enum::decode(report.availability), Availability::Unknown)?,
            notes: report.notes,
        };
        match needs.into_wait() {
            Some(wait) if read.outcome.holds_others_back() => read.notes.insert(0, wait.to_string()),
            Some(wait) => read.outcome = Outcome::Waiting(wait),
            None => return Ok(read),
        }
        // Findings ask for a permit, and none may be granted on a report that was read in part.
        Ok(Self { findings: None, ..read })
    }
}

impl From<&Deployed> for wire::Deployed {
    fn from(it: &Deployed) -> Self {
        Self {
            uid: it.uid.to_string(),
            revision: it.revision.0,
            revision_id: it.revision_id.map(|id| id.0.into()),
            bundle: it.bundle.0.into(),
            permit: it.permit.map(Into::into),
        }
    }
}

impl TryFrom<wire::Deployed> for Deployed {
    type Error = DecodeError;

    fn try_from(it: wire::Deployed) -> Result<Self, DecodeError> {
        // The hub may store it.
        if it.uid.len() > 64 {
            return Err(DecodeError::Malformed("UID"));
        }
        Ok(Self {
            uid: it.uid.into(),
            revision: Revision(it.revision),
            revision_id: it.revision_id.as_deref().map(digest).transpose()?,
            bundle: digest(&it.bundle)?,
            permit: it.permit.map(Into::into),
        })
    }
}

impl From<&Outcome> for wire::Outcome {
    fn from(outcome: &Outcome) -> Self {
        let kind = match outcome {
            Outcome::Done => outcome::Kind::Done(Unit {}),
            Outcome::Waiting(wait) => outcome::Kind::Waiting(wait.into()),
            Outcome::Failed(failure, aftermath) => {
                outcome::Kind::Failed(wire::Failed { cause: Some(failure.into()), aftermath: aftermath.encode() })
            }
        };
        Self { kind: Some(kind) }
    }
}

fn decode_outcome(outcome: wire::Outcome, needs: &mut Needs) -> Result<Outcome, DecodeError> {
    match outcome.kind {
        Some(outcome::Kind::Done(_)) => Ok(Outcome::Done),
        Some(outcome::Kind::Waiting(wait)) => {
            if wait.reason.parse::<WaitReason>().is_err() {
                needs.noticed.push(unknown_reason(&wait.reason, &wait.message));
            }
            Ok(Outcome::Waiting(wait.into()))
        }
        Some(outcome::Kind::Failed(failed)) => {
            let aftermath = needs.or(Enum::decode(failed.aftermath), Aftermath::Degraded)?;
            Ok(Outcome::Failed(required(failed.cause, "cause")?, aftermath))
        }
        // It may be a kind of failure, and then the rollout must not go on past it.
        None => {
            let failure = FailureReason::Unrecognized.because("the agent reports an outcome of a later release");
            needs.or(Err(DecodeError::Unknown("outcome")), Outcome::Failed(failure, Aftermath::Untouched))
        }
    }
}

impl<Reason: Display> From<&Cause<Reason>> for wire::Cause {
    fn from(cause: &Cause<Reason>) -> Self {
        Self {
            reason: cause.reason.to_string(),
            object: cause.object.clone(),
            field: cause.field.clone(),
            message: cause.message.clone(),
        }
    }
}

fn unknown_reason(reason: &str, message: &str) -> String {
    format!("the reason {reason} ({message})")
}

impl From<wire::Cause> for Wait {
    fn from(wire::Cause { reason, object, field, message }: wire::Cause) -> Self {
        let wait = match reason.parse::<WaitReason>() {
            Ok(known) => known.because(message),
            Err(_) => controller_lacks(&[unknown_reason(&reason, &message)]),
        };
        Self { object, field, ..wait }
    }
}

impl From<wire::Cause> for Failure {
    fn from(wire::Cause { reason, object, field, message }: wire::Cause) -> Self {
        let failure = match reason.parse::<FailureReason>() {
            Ok(known) => known.because(message),
            Err(_) => FailureReason::Unrecognized.because(format!("{reason}: {message}")),
        };
        Self { object, field, ..failure }
    }
}

impl From<&Preview> for wire::Preview {
    fn from(preview: &Preview) -> Self {
        let kind = match preview {
            Preview::Passed { findings, differences, notes } => preview::Kind::Passed(preview::Passed {
                findings: Some((&**findings).into()),
                differences: all(differences),
                notes: notes.clone(),
            }),
            Preview::Waiting(wait) => preview::Kind::Waiting(wait.into()),
            Preview::Refused(failure) => preview::Kind::Refused(failure.into()),
        };
        Self { kind: Some(kind) }
    }
}

impl TryFrom<wire::Preview> for Preview {
    type Error = DecodeError;

    fn try_from(preview: wire::Preview) -> Result<Self, DecodeError> {
        Ok(match preview.kind.ok_or(DecodeError::Unknown("preview"))? {
            preview::Kind::Passed(passed) => Self::Passed {
                findings: Arc::new(try_required(passed.findings, "findings")?),
                differences: try_all(passed.differences)?,
                notes: passed.notes,
            },
            preview::Kind::Waiting(wait) => Self::Waiting(wait.into()),
            preview::Kind::Refused(failure) => Self::Refused(failure.into()),
        })
    }
}

impl TryFrom<wire::Previewed> for (u64, Preview) {
    type Error = DecodeError;

    fn try_from(answer: wire::Previewed) -> Result<Self, DecodeError> {
        let preview = match try_required(answer.preview, "preview") {
            _ if !answer.needs.is_empty() => Preview::Waiting(controller_lacks(&answer.needs)),
            Err(DecodeError::Unknown(kind)) => Preview::Waiting(controller_lacks(&[unnamed(kind)])),
            preview => preview?,
        };
        Ok((answer.id, preview))
    }
}

impl From<&Difference> for wire::Difference {
    fn from(it: &Difference) -> Self {
        Self {
            object: Some((&it.object).into()),
            field: it.field.clone(),
            before: it.before.clone(),
            after: it.after.clone(),
        }
    }
}

impl TryFrom<wire::Difference> for Difference {
    type Error = DecodeError;

    fn try_from(it: wire::Difference) -> Result<Self, DecodeError> {
        Ok(Self { object: required(it.object, "object")?, field: it.field, before: it.before, after: it.after })
    }
}
