//! Clearing a status that Kubernetes meant for an earlier set of the same name.

use ballast_core::{id::WorkloadKey, member::interruption::Interruption};
use serde_json::json;

use crate::Agent;

/// Kubernetes never lowers `observedGeneration` by itself, so such a set could not show that it has seen a write.
/// Once that is cleared, it writes the whole status anew. No pod notices, so this needs no permit.
pub async fn clear_foreign_statuses(agent: &Agent, workload: &WorkloadKey) -> Result<(), Interruption> {
    for set in agent.cache.sets_with_foreign_status(workload) {
        let patch = json!({"metadata": {"resourceVersion": set.resource_version}, "status": {"observedGeneration": 0}});
        match agent.api.namespace(&workload.namespace).patch_status(&set.id(), &patch).await {
            // The watch will show what it has become.
            Err(error) if error.is_conflict() || error.is_not_found() => {}
            result => drop(result?),
        }
    }
    Ok(())
}
