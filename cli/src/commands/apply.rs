//! `ballast apply`. Every object is checked here, and then in a dry run, before the first is written.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use ballast_core::{
    id::WorkloadKey,
    spec::{BudgetSpec, ClusterSpec, DISTRIBUTE_LABEL, Spec, WorkloadSpec},
};
use ballast_resources::{FleetBudget, FleetCluster, FleetWorkload, TRACEPARENT_ANNOTATION};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Files, rollback_notice,
    wait::{Since, Wait},
};
use crate::{
    files::{self, Document},
    hub::Hub,
    term::{note, say, shell_word},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,

    /// Take over fields that another tool has set to other values
    #[arg(long)]
    force_conflicts: bool,

    #[command(flatten)]
    wait: Wait,
}

impl Args {
    pub async fn run(self, hub: &Hub) -> Result<()> {
        let objects = check(files::read(&self.files.paths)?, hub)?;
        let workloads = apply(hub, &objects, self.force_conflicts, |line| Ok(say(line)?)).await?;
        for workload in &workloads {
            if let Some(why) = rollback_notice::of_stored(&hub.client, workload).await? {
                note(format!("{}: {why}", workload.key()));
            }
        }
        let secrets = objects.iter().filter(|(kind, _)| *kind == Kind::Secret).map(|(_, secret)| secret);
        self.wait.for_all(&hub.client, workloads, &Since { revision: 0, secrets: secrets.collect() }).await
    }
}

/// In the order of applying: a workload never starts before its Secrets and budgets are there.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Secret,
    Cluster,
    Budget,
    Workload,
}

impl Kind {
    fn resource(self) -> ApiResource {
        match self {
            Self::Secret => ApiResource::erase::<Secret>(&()),
            Self::Cluster => ApiResource::erase::<FleetCluster>(&()),
            Self::Budget => ApiResource::erase::<FleetBudget>(&()),
            Self::Workload => ApiResource::erase::<FleetWorkload>(&()),
        }
    }
}

/// Makes every check that needs no server, and gives each namespaced object its namespace.
pub fn check(documents: Vec<Document>, hub: &Hub) -> Result<Vec<(Kind, Document)>> {
    let (mut checked, mut seen) = (Vec::new(), HashSet::new());
    for mut document in documents {
        let kind = check_one(&mut document, hub).with_context(|| document.place())?;
        let identity = (kind, document.namespace().map(String::from), document.name().to_owned());
        ensure!(seen.insert(identity), "{} is listed twice", document.place());
        checked.push((kind, document));
    }
    checked.sort_by_key(|(kind, _)| *kind);
    Ok(checked)
}

fn check_one(document: &mut Document, hub: &Hub) -> Result<Kind> {
    let kinds = [Kind::Secret, Kind::Cluster, Kind::Budget, Kind::Workload];
    let kind = kinds.into_iter().find(|kind| document.is(&kind.resource().api_version, &kind.resource().kind));
    let kind = kind.context(
        "only Secrets and ballast.dev/v1alpha1 FleetWorkloads, FleetBudgets and FleetClusters go to the hub; \
         `ballast wrap` turns manifests into a FleetWorkload",
    )?;
    let namespace = document.namespace().unwrap_or(hub.namespace()).to_owned();
    if matches!(kind, Kind::Secret | Kind::Workload) {
        let asked = hub.options.namespace.as_ref().unwrap_or(&namespace);
        ensure!(*asked == namespace, "it is in the namespace {namespace}, but -n says {asked}");
        document.object["metadata"]["namespace"] = namespace.as_str().into();
    } else {
        ensure!(document.namespace().is_none(), "it has a namespace, but its kind is for the whole fleet");
    }
    let spec = document.object.get("spec").cloned().unwrap_or_else(|| serde_json::json!({}));
    match kind {
        Kind::Secret => check_secret(&document.object)?,
        Kind::Cluster => ClusterSpec::parse(&spec).map(drop)?,
        Kind::Budget => BudgetSpec::parse(&spec).map(drop)?,
        Kind::Workload => WorkloadSpec::read(&WorkloadKey::new(&namespace, document.name()), &spec).map(drop)?,
    }
    Ok(kind)
}

/// The API server would quote a value of the wrong type in its error.
pub fn check_secret(secret: &Value) -> Result<()> {
    let labelled = secret["metadata"]["labels"][DISTRIBUTE_LABEL] == "true";
    ensure!(labelled, "it lacks the label {DISTRIBUTE_LABEL}: \"true\", without which no cluster gets it");
    for field in ["data", "stringData"] {
        ensure!(secret[field].is_null() || secret[field].is_object(), "{field} is not a map");
        for (key, value) in secret[field].as_object().into_iter().flatten() {
            ensure!(value.is_string(), "{field}.{key} is not text; put it in quotes");
            let sound = field != "data" || ByteString::deserialize(value).is_ok();
            ensure!(sound, "data.{key} is not base64; plain text goes in stringData");
        }
    }
    Ok(())
}

/// Returns the workloads as they were stored.
pub async fn apply(
    hub: &Hub,
    objects: &[(Kind, Document)],
    force: bool,
    report: impl Fn(String) -> Result<()>,
) -> Result<Vec<FleetWorkload>> {
    let params = PatchParams { force, ..PatchParams::apply("ballast").validation_strict() };
    let mut before = Vec::new();
    for (kind, document) in objects {
        let tried = write(hub, *kind, document, &params.clone().dry_run()).await;
        tried.with_context(|| format!("nothing was applied: {}", document.place()))?;
        before.push(api(hub, *kind, document).get_opt(document.name()).await?);
    }
    let mut workloads = Vec::new();
    for ((kind, document), before) in objects.iter().zip(before) {
        let stored = write(hub, *kind, document, &params).await.with_context(|| document.place())?;
        let content = |it: &DynamicObject| (it.data["spec"].clone(), it.data["data"].clone(), it.labels().clone());
        let change = match &before {
            None => "created",
            Some(it) if content(it) == content(&stored) => "unchanged",
            Some(it) if *kind == Kind::Secret && replaces_values(it, &stored) && is_only_added(document, objects) => {
                "configured; without `overwrite`, clusters that have it keep their old values"
            }
            Some(_) => "configured",
        };
        report(format!("{}/{} {change}", document.kind().to_lowercase(), document.name()))?;
        if *kind == Kind::Workload {
            workloads.push(serde_json::from_str(&serde_json::to_string(&stored)?)?);
        }
    }
    Ok(workloads)
}

fn replaces_values(before: &DynamicObject, after: &DynamicObject) -> bool {
    let mut values = before.data["data"].as_object().into_iter().flatten();
    values.any(|(key, old)| after.data["data"].get(key).is_some_and(|new| new != old))
}

/// Whether the workloads among `objects` name this Secret, and none overwrites with it.
fn is_only_added(secret: &Document, objects: &[(Kind, Document)]) -> bool {
    let workloads = objects.iter().filter(|(kind, it)| *kind == Kind::Workload && it.namespace() == secret.namespace());
    let specs = workloads.filter_map(|(_, it)| WorkloadSpec::deserialize(&it.object["spec"]).ok());
    let entries = specs.flat_map(|spec| spec.overrides.into_iter().flat_map(|it| it.secrets).chain(spec.secrets));
    let uses = entries.filter(|it| it.from.as_ref().unwrap_or(&it.name) == secret.name());
    uses.map(|it| it.overwrite).max() == Some(false)
}

fn api(hub: &Hub, kind: Kind, document: &Document) -> Api<DynamicObject> {
    match document.namespace() {
        Some(namespace) => Api::namespaced_with(hub.client.clone(), namespace, &kind.resource()),
        None => Api::all_with(hub.client.clone(), &kind.resource()),
    }
}

async fn write(hub: &Hub, kind: Kind, document: &Document, params: &PatchParams) -> Result<DynamicObject> {
    let mut object = document.object.clone();
    if let (Kind::Workload, Ok(trace)) = (kind, std::env::var("TRACEPARENT")) {
        object["metadata"]["annotations"][TRACEPARENT_ANNOTATION] = trace.into();
    }
    match api(hub, kind, document).patch(document.name(), params, &Patch::Apply(object)).await {
        Err(kube::Error::Api(status))
            if status.details.as_ref().is_some_and(|it| it.kind == "namespaces") && status.code == 404 =>
        {
            let namespace = shell_word(document.namespace().unwrap_or_default());
            bail!("the hub has no namespace {namespace}; make it with `kubectl create namespace {namespace}`")
        }
        Err(kube::Error::Api(status)) if status.code == 409 && !params.force => {
            bail!("{}; --force-conflicts takes those fields over", status.message)
        }
        written => Ok(written?),
    }
}
