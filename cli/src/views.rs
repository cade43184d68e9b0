//! How the fleet reads. Pure functions, shared by the terminal and the dashboard.

pub mod history;
mod marks;
pub mod plan;
pub mod status;
#[cfg(test)]
pub mod tests;
pub mod trouble;

use anstyle::Style;
use ballast_core::selector::Labels;

use crate::term::{BLUE, GREEN, MAGENTA, PLAIN, RED, Span, YELLOW, styled};

/// The colour of a state or a verdict.
fn tone(state: &str) -> Style {
    match state {
        "Ready" | "Complete" | "Connected" | "Applied" | "NoChange" => GREEN,
        "Rolling" | "Reconciling" | "Open" | "Soaking" | "Change" => BLUE,
        "Waiting" | "AwaitingApproval" | "NeedsApproval" => YELLOW,
        "Failed" | "Stalled" | "Refused" | "Rejected" => RED,
        "Unreachable" | "Unanswered" => MAGENTA,
        _ => PLAIN,
    }
}

fn state(name: &str) -> Span {
    styled(tone(name), name)
}

/// Joins the parts that are not empty.
pub fn joined(parts: &[&str], separator: &str) -> String {
    parts.iter().copied().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(separator)
}

pub fn labels(labels: &Labels) -> String {
    let own = labels.iter().filter(|(key, _)| *key != ballast_core::spec::CLUSTER_LABEL);
    own.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// Such as `Service/db`.
fn object_of(difference: &ballast_proto::wire::Difference) -> String {
    difference.object.as_ref().map(|object| format!("{}/{}", object.kind, object.name)).unwrap_or_default()
}
