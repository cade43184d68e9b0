use ballast_core::findings::{Dropped, Findings, JobFinding, ObjectFinding, Purpose, SetChange, SetFinding};

use super::{DecodeError, Enum, all, basis, digest, required, try_all};
use crate::wire::{self, Unit, set_finding};

same_variants!(Purpose: Install, Update, Repair, Rollback, Removal);

impl From<&Findings> for wire::Findings {
    fn from(findings: &Findings) -> Self {
        Self {
            basis: findings.basis.0.into(),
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
            basis: basis(&findings.basis)?,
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
