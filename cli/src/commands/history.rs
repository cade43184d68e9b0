use anyhow::{Context, Result};
use ballast_resources::{FleetAction, revisions};
use kube::{Api, ResourceExt, api::ListParams};

use super::Output;
use crate::{
    hub::Hub,
    views::history::{self, Deed, Entry, History},
};

#[derive(clap::Args)]
pub struct Args {
    /// The workload
    name: String,

    /// Show what this revision changed
    #[arg(long, value_name = "N")]
    revision: Option<u64>,

    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, hub: &Hub) -> Result<()> {
        let workload = hub.workload(&self.name).await?;
        let stored = revisions::history(&hub.client, &workload).await?;
        let earlier = [None].into_iter().chain(stored.iter().map(|it| Some(&it.snapshot)));
        let mut pairs = earlier.zip(&stored);
        if let Some(number) = self.revision {
            let found = pairs.find(|(_, it)| it.snapshot.number.0 == number);
            let (before, it) = found.with_context(|| format!("{} has no revision {number}", workload.key()))?;
            return Ok(self
                .output
                .render(&it.snapshot.content, |_| history::revision(before, &it.snapshot))?
                .print()?);
        }

        let completed = workload.status.and_then(|status| status.completed_revision);
        let revisions = pairs.map(|(before, it)| Entry {
            revision: it.snapshot.number.0,
            created: it.created,
            cause: history::cause(it.snapshot.origin),
            completed: completed == Some(it.snapshot.number.0),
            changed: history::changes(before, &it.snapshot).into_iter().map(|(name, _)| name).collect(),
        });
        let all =
            Api::<FleetAction>::namespaced(hub.client.clone(), hub.namespace()).list(&ListParams::default()).await?;
        let mut actions: Vec<_> = all.iter().filter_map(|action| deed(action, &self.name)).collect();
        actions.sort_by_key(|deed| deed.at);
        let history = History { revisions: revisions.collect(), actions };
        Ok(self.output.render(&history, |wide| history::text(&history, wide))?.print()?)
    }
}

fn deed(action: &FleetAction, workload: &str) -> Option<Deed> {
    // Not validated, since a rejected action is part of the record too.
    let spec: ballast_core::spec::ActionSpec = serde_json::from_value(action.raw_spec().ok()?).ok()?;
    let status = action.status.as_ref();
    (spec.workload == workload).then(|| Deed {
        name: action.name_any(),
        at: status.map(|it| it.at).or(action.creation_timestamp().map(|time| time.0)),
        action: format!("{:?}", spec.action),
        revision: status.and_then(|it| it.revision).or(spec.revision),
        clusters: spec.clusters,
        by: status.map_or(spec.requested_by, |it| it.by.clone()),
        result: status.map_or("Pending".into(), |it| format!("{:?}", it.result)),
        reason: spec.reason,
    })
}
