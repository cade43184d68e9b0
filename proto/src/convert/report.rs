use std::{fmt::Display, str::FromStr, sync::Arc};

use ballast_core::{
    findings::{Dropped, Findings, JobFinding, ObjectFinding, Purpose, SetChange, SetFinding},
    id::Revision,
    link::{Availability, Deployed, Difference, Hold, Preview, Report},
    outcome::{Aftermath, Cause, Outcome},
};

use super::{DecodeError, Enum, all, digest, required, try_all, try_required};
use crate::wire::{self, Unit, outcome, preview, set_finding};

same_variants!(Aftermath: Untouched, RolledBack, Degraded, Ignored);
same_variants!(Hold: Changing, Parked, Degraded, JournalLost);
same_variants!(Availability: Absent, Available, Unavailable, Unknown);
same_variants!(Purpose: Install, Update, Repair, Rollback, Removal);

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
        }
    }
}

impl TryFrom<wire::Report> for Report {
    type Error = DecodeError;

    fn try_from(report: wire::Report) -> Result<Self, DecodeError> {
        Ok(Self {
            workload: required(report.workload, "workload")?,
            attempt: required(report.attempt, "attempt")?,
            outcome: try_required(report.outcome, "outcome")?,
            findings: report.findings.map(TryInto::try_into).transpose()?.map(Arc::new),
            answered: report.answered.map(Into::into),
            hold: report.hold.map(Enum::decode).transpose()?,
            last_good: report.last_good.map(Revision),
            deployed: report.deployed.map(TryInto::try_into).transpose()?.map(Box::new),
            availability: Enum::decode(report.availability)?,
            notes: report.notes,
        })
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

impl TryFrom<wire::Outcome> for Outcome {
    type Error = DecodeError;

    fn try_from(outcome: wire::Outcome) -> Result<Self, DecodeError> {
        Ok(match outcome.kind.ok_or(DecodeError::Unknown("outcome"))? {
            outcome::Kind::Done(_) => Self::Done,
            outcome::Kind::Waiting(wait) => Self::Waiting(wait.try_into()?),
            outcome::Kind::Failed(it) => Self::Failed(try_required(it.cause, "cause")?, Enum::decode(it.aftermath)?),
        })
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

impl<Reason: FromStr> TryFrom<wire::Cause> for Cause<Reason> {
    type Error = DecodeError;

    fn try_from(wire::Cause { reason, object, field, message }: wire::Cause) -> Result<Self, DecodeError> {
        Ok(Self { reason: reason.parse().map_err(|_| DecodeError::Unknown("reason"))?, object, field, message })
    }
}

impl From<&Findings> for wire::Findings {
    fn from(findings: &Findings) -> Self {
        Self {
            purpose: findings.purpose.encode(),
            objects: all(&findings.objects),
            sets: all(&findings.sets),
            jobs: all(findings.jobs.iter().cloned()),
            dropped: all(&findings.dropped),
            abandoned_claims: findings.abandoned_claims.clone(),
            lost_claims: findings.lost_claims.clone(),
            claims_at_risk: findings.claims_at_risk.map(|digest| digest.0.into()),
        }
    }
}

impl TryFrom<wire::Findings> for Findings {
    type Error = DecodeError;

    fn try_from(findings: wire::Findings) -> Result<Self, DecodeError> {
        Ok(Self {
            purpose: Enum::decode(findings.purpose)?,
            objects: try_all(findings.objects)?,
            sets: try_all(findings.sets)?,
            jobs: all(findings.jobs),
            dropped: try_all(findings.dropped)?,
            abandoned_claims: findings.abandoned_claims,
            lost_claims: findings.lost_claims,
            claims_at_risk: findings.claims_at_risk.as_deref().map(digest).transpose()?,
        })
    }
}

impl From<&ObjectFinding> for wire::ObjectFinding {
    fn from(it: &ObjectFinding) -> Self {
        Self {
            object: Some((&it.object).into()),
            live: it.live.as_ref().map(Into::into),
            adopt: it.adopt,
            late: it.late,
        }
    }
}

impl TryFrom<wire::ObjectFinding> for ObjectFinding {
    type Error = DecodeError;

    fn try_from(it: wire::ObjectFinding) -> Result<Self, DecodeError> {
        Ok(Self {
            object: required(it.object, "object")?,
            live: it.live.map(Into::into),
            adopt: it.adopt,
            late: it.late,
        })
    }
}

impl From<&SetFinding> for wire::SetFinding {
    fn from(set: &SetFinding) -> Self {
        let change = match set.change.clone() {
            SetChange::None => set_finding::Change::None(Unit {}),
            SetChange::Create => set_finding::Change::Create(Unit {}),
            SetChange::Update => set_finding::Change::Update(Unit {}),
            SetChange::Recreate(fields) => set_finding::Change::Recreate(set_finding::Recreate { fields }),
        };
        Self {
            name: set.name.clone(),
            shard: set.shard.clone(),
            live: set.live.as_ref().map(Into::into),
            adopt: set.adopt,
            change: Some(change),
            live_replicas: set.live_replicas,
            replicas: set.replicas,
            restarts: set.restarts,
            unready: set.unready,
            pods_lack_volumes: set.pods_lack_volumes,
            gained_labels: set.gained_labels.clone(),
            growth: all(&set.growth),
            abandoned_claims: set.abandoned_claims.clone(),
            doomed_claims: set.doomed_claims.clone(),
        }
    }
}

impl TryFrom<wire::SetFinding> for SetFinding {
    type Error = DecodeError;

    fn try_from(set: wire::SetFinding) -> Result<Self, DecodeError> {
        let change = match set.change.ok_or(DecodeError::Unknown("change"))? {
            set_finding::Change::None(_) => SetChange::None,
            set_finding::Change::Create(_) => SetChange::Create,
            set_finding::Change::Update(_) => SetChange::Update,
            set_finding::Change::Recreate(recreate) => SetChange::Recreate(recreate.fields),
        };
        Ok(Self {
            name: set.name,
            shard: set.shard,
            live: set.live.map(Into::into),
            adopt: set.adopt,
            change,
            live_replicas: set.live_replicas,
            replicas: set.replicas,
            restarts: set.restarts,
            unready: set.unready,
            pods_lack_volumes: set.pods_lack_volumes,
            gained_labels: set.gained_labels,
            growth: all(set.growth),
            abandoned_claims: set.abandoned_claims,
            doomed_claims: set.doomed_claims,
        })
    }
}

impl From<JobFinding> for wire::JobFinding {
    fn from(JobFinding { name, before, early, weight }: JobFinding) -> Self {
        Self { name, before, early, weight }
    }
}

impl From<wire::JobFinding> for JobFinding {
    fn from(wire::JobFinding { name, before, early, weight }: wire::JobFinding) -> Self {
        Self { name, before, early, weight }
    }
}

impl From<&Dropped> for wire::Dropped {
    fn from(it: &Dropped) -> Self {
        Self {
            object: Some((&it.object).into()),
            live: Some((&it.live).into()),
            keep: it.keep,
            claims: it.claims.clone(),
            deletes_claims: it.deletes_claims,
        }
    }
}

impl TryFrom<wire::Dropped> for Dropped {
    type Error = DecodeError;

    fn try_from(it: wire::Dropped) -> Result<Self, DecodeError> {
        Ok(Self {
            object: required(it.object, "object")?,
            live: required(it.live, "binding")?,
            keep: it.keep,
            claims: it.claims,
            deletes_claims: it.deletes_claims,
        })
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
            preview::Kind::Waiting(wait) => Self::Waiting(wait.try_into()?),
            preview::Kind::Refused(failure) => Self::Refused(failure.try_into()?),
        })
    }
}

impl TryFrom<wire::Previewed> for (u64, Preview) {
    type Error = DecodeError;

    fn try_from(answer: wire::Previewed) -> Result<Self, DecodeError> {
        Ok((answer.id, try_required(answer.preview, "preview")?))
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
