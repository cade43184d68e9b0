//! Trying a new object, even while its namespace is still to be made.

use ballast_core::{
    id::ObjectId,
    member::interruption::{ApiError, Interruption},
    outcome::WaitReason,
};
use serde_json::Value;

use super::Inspector;
use crate::cluster::{Namespace, Write};

/// Every cluster has it. Dry runs go there while the workload's namespace does not exist.
pub(super) const STAND_IN: &str = "default";

impl Inspector<'_> {
    /// Dry-runs a create. Gives what would be stored, if the server got that far.
    ///
    /// With `replaces`, something that it stands in for is counted by quotas already.
    pub(super) async fn try_create(
        &self,
        id: &ObjectId,
        object: &Value,
        replaces: bool,
    ) -> Result<Option<Value>, Interruption> {
        self.try_new(id, replaces, async |place| place.create(id, object, Write::DryRun).await).await
    }

    /// As `try_create`, for what will be made by an apply. That refuses more, such as a repeated name in `env`.
    pub(super) async fn try_apply_new(
        &self,
        id: &ObjectId,
        object: &Value,
        replaces: bool,
    ) -> Result<Option<Value>, Interruption> {
        let attempt = async |place: Namespace<'_>| match place.apply_new(id, object.clone(), Write::DryRun).await {
            // An apply meets an object of that name before validation, and a create only after.
            Err(error) if error.is_conflict() => place.create(id, object, Write::DryRun).await,
            reply => reply,
        };
        self.try_new(id, replaces, attempt).await
    }

    async fn try_new(
        &self,
        id: &ObjectId,
        replaces: bool,
        attempt: impl AsyncFnOnce(Namespace<'_>) -> Result<Value, ApiError>,
    ) -> Result<Option<Value>, Interruption> {
        let elsewhere = !self.namespace_exists && self.agent.api.resource(id).await?.namespaced;
        match attempt(if elsewhere { self.agent.api.namespace(STAND_IN) } else { self.namespace }).await {
            Ok(stored) => Ok(Some(stored)),
            Err(error) if error.lacks_namespace() => {
                let wait = WaitReason::DependencyMissing.because("an agent that is confined to namespaces makes none");
                Err(wait.on(ObjectId::core("Namespace", &self.workload.namespace)).with_backoff())
            }
            // A binding may name a role that is to come.
            Err(error) if error.passes_dry_run(replaces) || error.is_not_found() => Ok(None),
            // Another namespace's policies say nothing about this one's.
            Err(error) if elsewhere && (400..500).contains(&error.code) && error.code != 429 && !error.is_invalid() => {
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }
}
