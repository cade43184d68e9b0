//! A workload's status, as the operator API shows it.

use ballast_core::{
    id::WorkloadKey,
    spec::{Attention, Counts, StageStatus, WorkloadStatus},
};

use super::all;
use crate::wire;

impl wire::Workload {
    /// Its targets are those that the status names for attention.
    pub fn from_status(key: &WorkloadKey, status: &WorkloadStatus) -> Self {
        let holding = |kind| status.condition(kind).filter(|it| it.status == "True");
        let leading = ["Stalled", "Ready", "Reconciling"].into_iter().find_map(holding);
        let why = leading.or_else(|| status.condition("Ready")).cloned().unwrap_or_default();
        Self {
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            revision: status.revision,
            state: leading.map_or("Reconciling", |it| &it.r#type).into(),
            reason: why.reason,
            message: why.message,
            paused: status.paused,
            clusters: Some(status.clusters.into()),
            stages: all(&status.stages),
            targets: all(&status.attention),
            has_every_target: false,
            trace_id: String::new(),
        }
    }
}

impl From<Counts> for wire::Counts {
    fn from(it: Counts) -> Self {
        let [selected, ready, rolling, waiting, failed, unreachable] =
            [it.selected, it.ready, it.rolling, it.waiting, it.failed, it.unreachable].map(|count| count as u64);
        Self { selected, ready, rolling, waiting, failed, unreachable }
    }
}

impl From<&StageStatus> for wire::Stage {
    fn from(stage: &StageStatus) -> Self {
        Self {
            name: stage.name.clone(),
            state: format!("{:?}", stage.state),
            clusters: Some(stage.clusters.into()),
            soak_until: stage.soak_until.map(|at| format!("{at:.0}")),
            approved_by: stage.approved_by.clone(),
        }
    }
}

impl From<&Attention> for wire::Target {
    fn from(attention: &Attention) -> Self {
        let Attention { cluster, state, reason, object, field, message } = attention.clone();
        Self { cluster, state: format!("{state:?}"), reason, object, field, message, ..Self::default() }
    }
}
