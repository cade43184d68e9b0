//! A StatefulSet's own update strategy. No dry run sees it, since Ballast runs the set as `OnDelete`, so one that
//! Kubernetes would refuse is found here or only when the set is handed back.

use serde::Deserialize;
use serde_json::Value;

use super::{Limit, invalid, require};
use crate::outcome::Failure;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a map")]
struct Strategy {
    r#type: Option<String>,
    rolling_update: Option<RollingUpdate>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a map")]
struct RollingUpdate {
    /// The hub has refused any but 0.
    #[serde(rename = "partition")]
    _partition: Option<i64>,
    max_unavailable: Option<Limit>,
}

pub fn check(strategy: &Value) -> Result<(), Failure> {
    let field = "spec.updateStrategy";
    let strategy: Option<Strategy> = serde_path_to_error::deserialize(strategy).map_err(|error| {
        invalid(format!("{field}.{}", error.path()).trim_end_matches('.'), error.inner().to_string())
    })?;
    let Some(Strategy { r#type, rolling_update }) = strategy else { return Ok(()) };
    let kind = r#type.unwrap_or_default();
    let is_known = ["", "RollingUpdate", "OnDelete"].contains(&kind.as_str());
    require(is_known, format!("{field}.type"), format!("must be RollingUpdate or OnDelete, not {kind:?}"))?;

    let Some(RollingUpdate { max_unavailable, .. }) = rolling_update else { return Ok(()) };
    let field = format!("{field}.rollingUpdate");
    require(kind != "OnDelete", &field, "is only allowed with the type RollingUpdate")?;
    require(!max_unavailable.is_some_and(Limit::is_zero), format!("{field}.maxUnavailable"), "must be above zero")
}
