//! The demo's script.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use ballast_core::{
    id::WorkloadKey,
    spec::{Rollout, Span, WorkloadSpec},
};
use ballast_proto::wire;

use super::stage::{Scene, Stage, is_ready, needs_approval};
use crate::{
    commands::wrap::{named_namespace, wrap},
    files::{self, Document},
    hub::Options,
    term::{BOLD, GREEN, RED, Screen, counted, note, plain, styled},
    views,
};

const MANIFESTS: &str = include_str!("db.yaml");
const NAMESPACE: &str = "demo";
const PODS: usize = 9;
/// Far below the default, to keep the demo short.
const SETTLE: Span = Span(Duration::from_secs(1));

pub async fn run(stage: &Stage<'_>) -> Result<()> {
    let play = async |title: &str, manifests: &str| -> Result<Scene> {
        heading(title)?;
        let objects = files::parse(manifests.as_bytes())?;
        stage.play(NAMESPACE, wrapped("db", NAMESPACE, documents(objects))?.0).await
    };

    let scene = play("1. Install a database of three pods in three clusters", MANIFESTS).await?;
    let (pods, claims) = (scene.ready_on("example.com/db:1.0"), scene.claims_of("1Gi"));
    saw(pods == PODS && claims == PODS, format!("{pods} pods are Ready, on {claims} claims of 1Gi."))?;

    let upgraded = MANIFESTS.replace("db:1.0", "db:2.0");
    let before = play("2. Upgrade it to 2.0", &upgraded).await?;
    let (pods, stops) = (before.ready_on("example.com/db:2.0"), before.timeline.stops());
    saw(pods == PODS && stops.len() == PODS, format!("{pods} pods run 2.0, replaced in turn: {}.", stops.join(" ")))?;
    let down = before.timeline.most_pods_down();
    saw(down == 1, format!("At most {} of the whole fleet was down at once.", counted(down, "pod")))?;

    let (since, mistyped) =
        (SystemTime::now(), upgraded.replace("labels: {app: db}", "labels: {app: db, path: /metrics}"));
    let scene = play("3. Add a pod label with the value /metrics, which Kubernetes does not allow", &mistyped).await?;
    let (reason, why) = scene.failure();
    saw(reason == "InvalidSpec", format!("Refused. {why}"))?;
    let mut writes = 0;
    for member in stage.sandbox.members() {
        writes += member.writes_since(since)?.iter().filter(|it| it.took_effect() && it.namespace == NAMESPACE).count();
    }
    saw(writes == 0 && scene.uids() == before.uids(), format!("The members' audit logs show {writes} writes to it."))?;

    let before = play("4. Upgrade to an image that crashes", &upgraded.replace("db:2.0", "db:3.0-crash")).await?;
    let (reason, why) = before.failure();
    saw(reason == "CrashLooping", format!("Failed. {why}"))?;
    let mut touched = before.timeline.stops();
    touched.dedup();
    saw(touched.len() == 1, format!("Only {} was touched.", touched.join(" and ")))?;
    let pods = before.ready_on("example.com/db:2.0");
    saw(pods == PODS, format!("It was rolled back unaided: {pods} pods are Ready on 2.0."))?;

    let grown = upgraded.replace("storage: 1Gi", "storage: 2Gi");
    let scene = play("5. Back on 2.0, grow the volumes to 2Gi, which a StatefulSet forbids", &grown).await?;
    let (claims, stops) = (scene.claims_of("2Gi"), scene.timeline.stops().len());
    saw(claims == PODS, format!("{claims} claims have 2Gi."))?;
    saw(stops == 0 && scene.uids() == before.uids(), format!("{stops} pods stopped; pods and claims keep their UIDs."))
}

/// What to apply for the user's own files. They are checked here, before anything starts.
pub fn own(documents: Vec<Document>, options: &Options) -> Result<Vec<Document>> {
    if documents.iter().any(|document| document.kind() == "FleetWorkload") {
        return Ok(documents);
    }
    let namespace = named_namespace(&documents, options).unwrap_or_else(|| NAMESPACE.into());
    let (documents, notes) = wrapped("demo", &namespace, documents)?;
    notes.iter().for_each(note);
    Ok(documents)
}

pub async fn install_own(stage: &Stage<'_>, documents: Vec<Document>) -> Result<()> {
    heading("Install your manifests")?;
    for workload in stage.apply(documents).await? {
        let key = workload.key();
        let status = stage.outcome(&workload).await?;
        let view = wire::Workload::from_status(&key, &status);
        views::status::one(&view, false).print()?;
        let pods = stage.everywhere(&key.namespace).await?.iter().filter(|pod| is_ready(pod)).count();
        saw(
            view.state == "Ready" || needs_approval(&status),
            format!("The members have {} in {}.", counted(pods, "Ready pod"), key.namespace),
        )?;
    }
    Ok(())
}

fn documents(objects: impl IntoIterator<Item = serde_json::Value>) -> Vec<Document> {
    objects.into_iter().map(|object| Document { origin: "the demo".into(), object }).collect()
}

/// As `ballast wrap` would, with its notes.
fn wrapped(name: &str, namespace: &str, manifests: Vec<Document>) -> Result<(Vec<Document>, Vec<String>)> {
    let spec = WorkloadSpec { rollout: Rollout { settle: Some(SETTLE), ..Rollout::default() }, ..Default::default() };
    let wrapped = wrap(&WorkloadKey::new(namespace, name), spec, manifests, Vec::new())?;
    Ok((documents(wrapped.secrets.into_iter().chain([wrapped.workload])), wrapped.notes))
}

fn heading(title: &str) -> Result<()> {
    Ok(Screen::paragraphs([Screen::default(), Screen::of([styled(BOLD, title)])]).print()?)
}

fn saw(as_promised: bool, what: String) -> Result<()> {
    let mark = if as_promised { styled(GREEN, "   ✓ ") } else { styled(RED, "   ✗ ") };
    Screen::of([mark, plain(what)]).print()?;
    ensure!(as_promised, "that is not what should have happened; BALLAST_LAB_KEEP=1 keeps the daemons' logs");
    Ok(())
}
