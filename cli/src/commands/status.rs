//! `ballast status` and `ballast clusters`. They ask the controller, or failing that read what it last stored.

use std::{collections::HashSet, pin::pin};

use anyhow::{Context, Result};
use ballast_core::{
    id::WorkloadKey,
    selector::{Labels, Selector},
};
use ballast_proto::wire::{Cluster, WatchRequest, Workload, watch_request::Subject};
use ballast_resources::{FleetCluster, FleetWorkload, key_of};
use futures::StreamExt;
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::json;

use super::Output;
use crate::{
    explain,
    hub::Hub,
    selector,
    term::{Screen, note, plain},
    views::status,
};

#[derive(clap::Args)]
pub struct Args {
    /// Show this workload in full
    #[arg(conflicts_with_all = ["all_namespaces", "selector"])]
    name: Option<String>,

    /// Workloads of every namespace that you may read
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Only workloads with these labels
    #[arg(short = 'l', long)]
    selector: Option<String>,

    /// Keep showing changes
    #[arg(short, long)]
    watch: bool,

    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, hub: &Hub) -> Result<()> {
        let namespace = if self.all_namespaces { "" } else { hub.namespace() };
        let request = WatchRequest {
            namespace: namespace.into(),
            name: self.name.clone().unwrap_or_default(),
            ..WatchRequest::default()
        };
        let mut updates = pin!(hub.fleet(request));
        let (mut shown, mut was_live) = (Screen::default(), true);
        while let Some(update) = updates.next().await {
            let live = update.is_ok();
            let workloads = match update {
                Ok(fleet) => self.labelled(hub, fleet.workloads).await?,
                Err(error) => {
                    let stored = self.stored(hub).await?;
                    if was_live {
                        note(format!("Showing the status that the controller last stored: {}", explain(&error)));
                    }
                    stored
                }
            };
            was_live = live;
            let mut screen = self.render(hub, &workloads).await?;
            if !self.watch {
                return Ok(screen.print()?);
            }
            if !live && self.output.is_text() {
                screen.line([plain("(stored, not live)")]);
            }
            if screen != shown {
                self.output.print_next(&screen)?;
                shown = screen;
            }
        }
        Ok(())
    }

    async fn render(&self, hub: &Hub, workloads: &[Workload]) -> Result<Screen> {
        let Some(name) = &self.name else {
            return self.output.render(&json!({"items": workloads}), |wide| match workloads {
                [] if self.all_namespaces => Screen::of([plain("No workloads found.")]),
                [] => Screen::of([plain(format!("No workloads found in {}; -A looks everywhere.", hub.namespace()))]),
                _ => status::list(workloads, self.all_namespaces, wide),
            });
        };
        // The controller may not have seen a workload that was applied a moment ago.
        let workload = match workloads.first() {
            Some(workload) => workload.clone(),
            None => as_stored(&hub.workload(name).await?),
        };
        self.output.render(&workload, |wide| status::one(&workload, wide))
    }

    fn api(&self, hub: &Hub) -> (Api<FleetWorkload>, ListParams) {
        let api = if self.all_namespaces { Api::all(hub.client.clone()) } else { hub.workloads() };
        (api, ListParams { label_selector: self.selector.clone(), ..ListParams::default() })
    }

    async fn labelled(&self, hub: &Hub, mut workloads: Vec<Workload>) -> Result<Vec<Workload>> {
        if self.selector.is_some() {
            let (api, params) = self.api(hub);
            let keys: HashSet<_> = api.list_metadata(&params).await?.iter().map(|it| key_of(&it.metadata)).collect();
            workloads.retain(|it| keys.contains(&WorkloadKey::new(&it.namespace, &it.name)));
        }
        Ok(workloads)
    }

    async fn stored(&self, hub: &Hub) -> Result<Vec<Workload>> {
        if let Some(name) = &self.name {
            return Ok(vec![as_stored(&hub.workload(name).await?)]);
        }
        let (api, params) = self.api(hub);
        Ok(api.list(&params).await?.iter().map(as_stored).collect())
    }
}

/// A status of an earlier spec says nothing of this one.
fn as_stored(workload: &FleetWorkload) -> Workload {
    let status = workload.status.clone().unwrap_or_default();
    let view = Workload::from_status(&workload.key(), &status);
    if Some(status.observed_generation) == workload.metadata.generation {
        return view;
    }
    let message = "the controller has not seen the newest spec".into();
    Workload { state: "Reconciling".into(), reason: "Unobserved".into(), message, ..view }
}

#[derive(clap::Args)]
pub struct ClustersArgs {
    /// Only clusters with these labels
    #[arg(short = 'l', long, value_parser = selector::parse, default_value = "", hide_default_value = true)]
    selector: Selector,

    #[command(flatten)]
    output: Output,
}

impl ClustersArgs {
    pub async fn run(self, hub: &Hub) -> Result<()> {
        let request = WatchRequest { subject: Subject::Clusters.into(), ..WatchRequest::default() };
        let mut clusters = match pin!(hub.fleet(request)).next().await.context("the controller said nothing")? {
            Ok(fleet) => fleet.clusters,
            Err(error) => {
                let stored = Api::<FleetCluster>::all(hub.client.clone()).list(&ListParams::default()).await?;
                note(format!("Cannot tell which agents are connected: {}", explain(&error)));
                stored.iter().map(cluster_as_stored).collect()
            }
        };
        clusters.retain(|cluster| self.selector.matches(&cluster.labels));
        Ok(self.output.render(&json!({"items": clusters}), |_| status::clusters(&clusters))?.print()?)
    }
}

/// As selectors see them.
pub fn labels_of(cluster: &FleetCluster) -> Labels {
    let mut labels = cluster.labels().clone();
    labels.insert(ballast_core::spec::CLUSTER_LABEL.into(), cluster.name_any());
    labels
}

fn cluster_as_stored(cluster: &FleetCluster) -> Cluster {
    let labels = labels_of(cluster);
    let paused = cluster.spec().is_ok_and(|spec| spec.paused);
    Cluster { name: cluster.name_any(), labels, paused, state: "Unknown".into(), agent_version: String::new() }
}
