use std::time::Duration;

use ballast_core::{
    link::{Check, DeletionPolicy, Drift, Hook, OnCreateFailure, OnUpdateFailure, Policy, Prerequisite, Probe, Shards},
    selector::{Operator, Requirement, Selector},
};

use super::{DecodeError, Enum, all, required, try_all, try_required};
use crate::wire::{self, check, prerequisite};

same_variants!(OnUpdateFailure: Rollback, Abort);
same_variants!(OnCreateFailure: Abort, Ignore);
same_variants!(Drift: Repair, Report);
same_variants!(DeletionPolicy: Orphan, Delete);
same_variants!(Operator: In, NotIn, Exists, DoesNotExist);

/// Saturates after five centuries.
fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl From<&Policy> for wire::Policy {
    fn from(policy: &Policy) -> Self {
        Self {
            pod_timeout_nanos: nanos(policy.pod_timeout),
            settle_nanos: nanos(policy.settle),
            on_update_failure: policy.on_update_failure.encode(),
            on_create_failure: policy.on_create_failure.encode(),
            ignore_disruption_budgets: policy.ignore_disruption_budgets,
            order: policy.order.clone(),
            shards: policy.shards.clone().map(Into::into),
            adopt: policy.adopt,
            drift: policy.drift.encode(),
            deletion_policy: policy.deletion_policy.encode(),
            requires: all(&policy.requires),
            hooks: all(&policy.hooks),
        }
    }
}

impl TryFrom<wire::Policy> for Policy {
    type Error = DecodeError;

    fn try_from(policy: wire::Policy) -> Result<Self, DecodeError> {
        Ok(Self {
            pod_timeout: Duration::from_nanos(policy.pod_timeout_nanos),
            settle: Duration::from_nanos(policy.settle_nanos),
            on_update_failure: Enum::decode(policy.on_update_failure)?,
            on_create_failure: Enum::decode(policy.on_create_failure)?,
            ignore_disruption_budgets: policy.ignore_disruption_budgets,
            order: policy.order,
            shards: policy.shards.map(Into::into),
            adopt: policy.adopt,
            drift: Enum::decode(policy.drift)?,
            deletion_policy: Enum::decode(policy.deletion_policy)?,
            requires: try_all(policy.requires)?,
            hooks: try_all(policy.hooks)?,
        })
    }
}

impl From<Shards> for wire::Shards {
    fn from(Shards { label, max_concurrent, max_concurrent_percent }: Shards) -> Self {
        Self { label, max_concurrent, max_concurrent_percent }
    }
}

impl From<wire::Shards> for Shards {
    fn from(wire::Shards { label, max_concurrent, max_concurrent_percent }: wire::Shards) -> Self {
        Self { label, max_concurrent, max_concurrent_percent }
    }
}

impl From<&Prerequisite> for wire::Prerequisite {
    fn from(prerequisite: &Prerequisite) -> Self {
        let kind = match prerequisite {
            Prerequisite::Workload(name) => prerequisite::Kind::Workload(name.clone()),
            Prerequisite::Object { object, condition } => prerequisite::Kind::Object(prerequisite::Object {
                object: Some(object.into()),
                condition: condition.clone(),
            }),
        };
        Self { kind: Some(kind) }
    }
}

impl TryFrom<wire::Prerequisite> for Prerequisite {
    type Error = DecodeError;

    fn try_from(prerequisite: wire::Prerequisite) -> Result<Self, DecodeError> {
        Ok(match prerequisite.kind.ok_or(DecodeError::Unknown("prerequisite"))? {
            prerequisite::Kind::Workload(name) => Self::Workload(name),
            prerequisite::Kind::Object(it) => {
                Self::Object { object: required(it.object, "object")?, condition: it.condition }
            }
        })
    }
}

impl From<&Hook> for wire::Hook {
    fn from(hook: &Hook) -> Self {
        Self {
            pods: Some((&hook.pods).into()),
            traffic_label: hook.traffic_label.clone(),
            before_stop: all(&hook.before_stop),
            after_start: all(&hook.after_start),
            last: hook.last.as_ref().map(Into::into),
        }
    }
}

impl TryFrom<wire::Hook> for Hook {
    type Error = DecodeError;

    fn try_from(hook: wire::Hook) -> Result<Self, DecodeError> {
        Ok(Self {
            pods: try_required(hook.pods, "pod selector")?,
            traffic_label: hook.traffic_label,
            before_stop: try_all(hook.before_stop)?,
            after_start: try_all(hook.after_start)?,
            last: hook.last.map(TryInto::try_into).transpose()?,
        })
    }
}

impl From<&Check> for wire::Check {
    fn from(check: &Check) -> Self {
        let probe = match check.probe.clone() {
            Probe::HttpGet { port, path } => check::Probe::HttpGet(check::HttpGet { port: port.into(), path }),
            Probe::Exec { container, command } => check::Probe::Exec(check::Exec { container, command }),
        };
        Self { probe: Some(probe), timeout_nanos: nanos(check.timeout) }
    }
}

impl TryFrom<wire::Check> for Check {
    type Error = DecodeError;

    fn try_from(check: wire::Check) -> Result<Self, DecodeError> {
        let probe = match check.probe.ok_or(DecodeError::Unknown("probe"))? {
            check::Probe::HttpGet(check::HttpGet { port, path }) => {
                Probe::HttpGet { port: port.try_into().map_err(|_| DecodeError::Malformed("port"))?, path }
            }
            check::Probe::Exec(check::Exec { container, command }) => Probe::Exec { container, command },
        };
        Ok(Self { probe, timeout: Duration::from_nanos(check.timeout_nanos) })
    }
}

impl From<&Selector> for wire::Selector {
    fn from(selector: &Selector) -> Self {
        Self { match_labels: selector.match_labels.clone(), match_expressions: all(&selector.match_expressions) }
    }
}

impl TryFrom<wire::Selector> for Selector {
    type Error = DecodeError;

    fn try_from(selector: wire::Selector) -> Result<Self, DecodeError> {
        Ok(Self { match_labels: selector.match_labels, match_expressions: try_all(selector.match_expressions)? })
    }
}

impl From<&Requirement> for wire::Requirement {
    fn from(it: &Requirement) -> Self {
        Self { key: it.key.clone(), operator: it.operator.encode(), values: it.values.clone() }
    }
}

impl TryFrom<wire::Requirement> for Requirement {
    type Error = DecodeError;

    fn try_from(it: wire::Requirement) -> Result<Self, DecodeError> {
        Ok(Self { key: it.key, operator: Enum::decode(it.operator)?, values: it.values })
    }
}
