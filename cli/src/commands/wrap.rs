//! `ballast wrap`. What it prints is the same for any two renders of one chart, and holds no Secret's value.

mod render;
#[cfg(test)]
mod tests;

use std::{
    fs::{self, OpenOptions, Permissions},
    io::Write as _,
    mem::take,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use ballast_core::{
    fleet::derive_override,
    id::WorkloadKey,
    selector::Selector,
    spec::{SecretRef, Spec, WorkloadSpec},
};
use ballast_resources::FleetWorkload;
use serde_json::{Value, json};

use self::render::Render;
use super::Files;
use crate::{
    files::{self, Document},
    hub::Options,
    selector,
    term::{Screen, counted, note, some_of},
};

#[derive(clap::Args)]
pub struct Args {
    /// The name of the FleetWorkload
    name: String,

    #[command(flatten)]
    files: Files,

    /// The clusters to run in, such as tier=data; '' selects all
    #[arg(long, value_name = "SELECTOR", value_parser = selector::parse)]
    clusters: Selector,

    /// Where to write the Secrets, which are for the hub and not for Git
    #[arg(long, value_name = "FILE")]
    secrets_to: Option<PathBuf>,

    /// Another render of the chart, for some clusters, such as region=eu:eu.yaml; may be repeated
    #[arg(long = "override", value_name = "SELECTOR:FILE", value_parser = other_render)]
    overrides: Vec<(Selector, PathBuf)>,

    /// The rest of the spec, such as `rollout` and `hooks`, in a file with the one key `spec`
    #[arg(long, value_name = "FILE")]
    with: Option<PathBuf>,

    /// Take over objects of the same names that Helm, Argo CD, Flux or kubectl made
    #[arg(long)]
    adopt: bool,
}

fn other_render(text: &str) -> Result<(Selector, PathBuf)> {
    let (clusters, file) = text.split_once(':').context("it is written SELECTOR:FILE")?;
    Ok((selector::parse(clusters)?, file.into()))
}

impl Args {
    pub async fn run(self, options: &Options) -> Result<()> {
        let documents = files::read(&self.files.paths)?;
        let namespace = match named_namespace(&documents, options) {
            Some(namespace) => namespace,
            None => match options.config().await {
                Ok(config) => config.default_namespace,
                // Wrapping needs no cluster, so having no kubeconfig is fine unless one was asked for.
                Err(_) if options.context.is_none() && options.kubeconfig.is_none() => "default".into(),
                Err(error) => return Err(error),
            },
        };
        let others = self.overrides.into_iter().map(|(clusters, file)| Ok((clusters, files::read(&[file])?)));
        let own =
            self.with.map(|file| files::fragment(&file).and_then(own_spec).with_context(|| file.display().to_string()));
        let own = own.transpose()?.unwrap_or_default();
        let spec = WorkloadSpec { clusters: self.clusters, adopt: self.adopt || own.adopt, ..own };
        let wrapped = wrap(&WorkloadKey::new(&namespace, &self.name), spec, documents, others.collect::<Result<_>>()?)?;

        let names: Vec<_> = wrapped.secrets.iter().filter_map(|it| it["metadata"]["name"].as_str()).collect();
        let secrets = format!("{} ({})", counted(names.len(), "Secret"), some_of(&names, 5));
        match &self.secrets_to {
            Some(file) => write_secrets(file, &wrapped.secrets).with_context(|| file.display().to_string())?,
            None if names.is_empty() => {}
            None => bail!("the manifests have {secrets}, which must stay out of Git: name a file with --secrets-to"),
        }
        wrapped.notes.iter().for_each(note);
        if let Some(file) = self.secrets_to.filter(|_| !names.is_empty()) {
            note(format!("Wrote {secrets} to {}. Apply it to the hub, and keep it out of Git.", file.display()));
        }
        Ok(Screen::yaml_stream(&[wrapped.workload])?.print()?)
    }
}

/// What a user has written by hand, and wants in every render.
fn own_spec(mut fragment: Value) -> Result<WorkloadSpec> {
    let alone = fragment.as_object_mut().filter(|keys| keys.len() == 1);
    let spec =
        alone.and_then(|keys| keys.get_mut("spec")?.as_object_mut()).context("it must have the one key `spec`")?;
    for (field, empty) in [("clusters", json!({})), ("manifests", json!([]))] {
        ensure!(spec.insert(field.into(), empty).is_none(), "spec.{field} comes from the command line");
    }
    Ok(WorkloadSpec::parse(&fragment["spec"])?)
}

/// `-n`, or else the first namespace that a manifest names.
pub fn named_namespace(documents: &[Document], options: &Options) -> Option<String> {
    options.namespace.as_deref().or_else(|| documents.iter().find_map(Document::namespace)).map(String::from)
}

pub struct Wrapped {
    pub workload: Value,
    pub secrets: Vec<Value>,
    /// What was done to the manifests.
    pub notes: Vec<String>,
}

/// Adds a render's objects to `spec`, and an override for each of the `others`.
pub fn wrap(
    key: &WorkloadKey,
    mut spec: WorkloadSpec,
    documents: Vec<Document>,
    others: Vec<(Selector, Vec<Document>)>,
) -> Result<Wrapped> {
    let Render { manifests, mut secrets, keep_live, mut notes } = Render::sort(documents, &key.namespace)?;
    let name_of = |secret: &Value| secret["metadata"]["name"].as_str().unwrap_or_default().to_owned();
    let (own_secrets, own_overrides) = (take(&mut spec.secrets), take(&mut spec.overrides));
    let brought = secrets.iter().map(name_of).filter(|name| own_secrets.iter().all(|own| own.name != *name));
    spec.secrets = brought.map(|name| SecretRef { name, ..SecretRef::default() }).chain(own_secrets.clone()).collect();
    spec.manifests = manifests;
    spec.keep_live.extend(keep_live);
    let shared = secrets.len();

    for ((clusters, documents), number) in others.into_iter().zip(1..) {
        let other = Render::sort(documents, &key.namespace)?;
        let mut derived = derive_override(&spec.manifests, &other.manifests)?;
        derived.clusters = clusters;
        for mut secret in other.secrets {
            let name = name_of(&secret);
            // Values that were made up anew cannot be told from values that were meant to differ.
            if secrets[..shared].iter().any(|it| name_of(it) == name && render::keys(it) == render::keys(&secret)) {
                notes.push(format!(
                    "Override {number} shares Secret/{name}; `secrets[].from` can give it other values."
                ));
                continue;
            }
            let from = format!("{name}-override-{number}");
            secret["metadata"]["name"] = from.as_str().into();
            secrets.push(secret);
            derived.secrets.push(SecretRef { name, from: Some(from), overwrite: false });
        }
        let further: Vec<_> = other.keep_live.into_iter().filter(|it| !spec.keep_live.contains(it)).collect();
        spec.keep_live.extend(further);
        let (patches, adds, removes) =
            (counted(derived.patches.len(), "object"), derived.add.len(), derived.remove.len());
        notes.push(format!("Override {number} patches {patches}, adds {adds} and removes {removes}."));
        spec.overrides.push(derived);
    }

    spec.overrides.extend(own_overrides);
    WorkloadSpec::read(key, &json!(spec))?;
    notes.push(format!("Wrapped {} as FleetWorkload {key}.", counted(spec.manifests.len(), "object")));
    let mut workload = FleetWorkload::new(&key.name, &spec);
    workload.metadata.namespace = Some(key.namespace.to_string());
    Ok(Wrapped { workload: serde_json::to_value(workload)?, secrets, notes })
}

/// Only the user can read the file. One that holds anything but Secrets is not replaced.
fn write_secrets(path: &Path, secrets: &[Value]) -> Result<()> {
    ensure!(path != "-", "standard output is for the workload; --secrets-to needs a file");
    if path.is_file() {
        let only_secrets = files::parse(&fs::read(path)?).is_ok_and(|old| old.iter().all(|it| it["kind"] == "Secret"));
        ensure!(only_secrets, "it holds something other than Secrets, and is left as it is");
        if secrets.is_empty() {
            return Ok(());
        }
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
    }
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    Ok(file.write_all(Screen::yaml_stream(secrets)?.to_string().as_bytes())?)
}
