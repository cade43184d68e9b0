//! Whether what the workload `requires` is there.

use ballast_core::{
    id::WorkloadKey,
    link::Prerequisite,
    member::{interruption::Interruption, json::Object},
    outcome::{Wait, WaitReason},
};

use super::Inspector;

impl Inspector<'_> {
    pub(super) async fn check_prerequisites(&self) -> Result<(), Interruption> {
        for prerequisite in &self.request.policy.requires {
            if let Some(wait) = self.unmet(prerequisite).await? {
                return Err(wait.with_backoff());
            }
        }
        Ok(())
    }

    async fn unmet(&self, prerequisite: &Prerequisite) -> Result<Option<Wait>, Interruption> {
        let missing = |message: &str| WaitReason::DependencyMissing.because(message);
        Ok(match prerequisite {
            Prerequisite::Workload(name) => {
                let is_ready = self.agent.targets.is_ready(&WorkloadKey::new(&self.workload.namespace, name));
                (!is_ready).then(|| missing("it is not Ready in this cluster").on(format_args!("FleetWorkload/{name}")))
            }
            Prerequisite::Object { object, condition } => match (self.namespace.get(object).await?, condition) {
                (None, _) => Some(missing("it does not exist").on(object)),
                (Some(live), Some(condition)) if live.condition(condition).is_none() => {
                    Some(missing(&format!("its condition {condition} is not True")).on(object))
                }
                (Some(_), None | Some(_)) => None,
            },
        })
    }
}
