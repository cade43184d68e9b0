//! Makes each cluster's bundle of one revision, doing and holding the same work only once.
//!
//! The leader renders a little at each decision. What costs more goes into a [`RenderJob`], for another thread, and
//! what costs too much is refused before any of it is done.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::Arc,
};

use super::{HubSecrets, Obstacle, Snapshot, cost::Costs, render::missing};
use crate::{
    bundle::{Bundle, Manifest, Secret},
    id::{ClusterName, Digest, Revision, Uid},
    outcome::{Failure, WaitReason},
    selector::Labels,
    spec::{SecretRef, invalid},
};

/// The most JSON that one revision's overrides may make over all clusters. One tenant's must not use up the controller.
const MAX_RENDERED_BYTES: usize = 256 << 20;
/// The most that one cluster's Secrets may take in base64. With the manifests and a plan, they fit in one message.
const MAX_SECRET_BYTES: usize = 8 << 20;
/// How much JSON the leader makes itself in one decision. That takes it some tens of milliseconds.
pub(super) const BYTES_PER_DECISION: usize = 1 << 20;

/// A bundle, with its digest.
pub type Rendered = (Arc<Bundle>, Digest);
type Manifests = Result<Vec<Arc<Manifest>>, Failure>;

/// All that a cluster's manifests depend on. Clusters that agree on it share them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Variant {
    overrides: Vec<usize>,
    values: Vec<Option<String>>,
}

/// The last requests to restart and to recreate.
type Requests = [Option<Uid>; 2];

struct Made {
    manifests: Manifests,
    /// Empty once a Secret may have changed.
    bundles: Vec<(Requests, Result<Rendered, Obstacle>)>,
}

pub struct Renderer {
    snapshot: Arc<Snapshot>,
    id: Digest,
    variables: Vec<String>,
    costs: Costs,
    made: HashMap<Variant, Made>,
    /// Variants that wait for a job, each with the labels of one of its clusters.
    deferred: HashMap<Variant, Labels>,
    manifests: HashMap<Digest, Arc<Manifest>>,
    /// By name, source and whether it overwrites.
    secrets: HashMap<(String, String, bool), Arc<Secret>>,
    /// How many more bytes it may make.
    pub allowance: usize,
}

/// Rendering that is too much for the leader's own task.
#[derive(Clone, Debug)]
pub struct RenderJob {
    snapshot: Arc<Snapshot>,
    namespace: Arc<str>,
    variants: HashMap<Variant, Labels>,
}

pub struct RenderResult {
    snapshot: Arc<Snapshot>,
    variants: Vec<(Variant, Manifests)>,
}

impl RenderJob {
    pub fn run(self) -> RenderResult {
        let mut shared = HashMap::new();
        let render = |(variant, labels)| {
            (variant, deduplicate(&mut shared, self.snapshot.content.manifests_for(&self.namespace, &labels)))
        };
        RenderResult { variants: self.variants.into_iter().map(render).collect(), snapshot: self.snapshot }
    }
}

impl RenderResult {
    pub(super) fn revision(&self) -> Revision {
        self.snapshot.number
    }
}

impl Renderer {
    pub fn new(snapshot: Arc<Snapshot>) -> Self {
        Self {
            id: snapshot.id(),
            variables: snapshot.content.variables(),
            costs: Costs::of(&snapshot.content),
            snapshot,
            made: HashMap::new(),
            deferred: HashMap::new(),
            manifests: HashMap::new(),
            secrets: HashMap::new(),
            allowance: MAX_RENDERED_BYTES,
        }
    }

    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    pub fn id(&self) -> Digest {
        self.id
    }

    /// Must be called when a Secret changes, and be followed by a render for every cluster and a `sweep`.
    pub fn start_over(&mut self) {
        self.made.values_mut().for_each(|made| made.bundles.clear());
        self.deferred.clear();
        self.secrets.clear();
        self.allowance = MAX_RENDERED_BYTES;
    }

    /// Refuses every cluster that has an override, if these would use up the allowance between them.
    pub fn check_total(&mut self, clusters: &[&Labels]) {
        let worst = self.costs.bytes(0..self.snapshot.content.overrides.len());
        if worst.saturating_mul(clusters.len()) > self.allowance {
            let variants: HashSet<_> = clusters.iter().map(|labels| self.variant(labels)).collect();
            if variants.into_iter().map(|it| self.costs.bytes(it.overrides)).sum::<usize>() > self.allowance {
                self.allowance = 0;
            }
        }
    }

    /// Frees what no cluster has needed since `start_over`.
    pub fn sweep(&mut self) {
        self.made.retain(|_, made| !made.bundles.is_empty());
        self.manifests.retain(|_, manifest| Arc::strong_count(manifest) > 1);
    }

    pub fn take_job(&mut self, namespace: &Arc<str>) -> Option<RenderJob> {
        let variants = Some(mem::take(&mut self.deferred)).filter(|variants| !variants.is_empty())?;
        Some(RenderJob { snapshot: self.snapshot.clone(), namespace: namespace.clone(), variants })
    }

    pub fn finish_job(&mut self, result: RenderResult) {
        if Arc::ptr_eq(&result.snapshot, &self.snapshot) {
            result.variants.into_iter().for_each(|(variant, manifests)| self.keep(variant, manifests));
        }
    }

    /// `labels` must include the cluster's own name. What would take more bytes than `effort` has left is deferred.
    pub fn render(
        &mut self,
        namespace: &str,
        (cluster, labels): (&ClusterName, &Labels),
        secrets: &HubSecrets,
        effort: &mut usize,
    ) -> Result<Rendered, Obstacle> {
        let variant = self.variant(labels);
        let requests = [&self.snapshot.restart, &self.snapshot.recreate].map(|it| it.of(cluster).cloned());
        let bundles = self.made.get(&variant).map_or(&[][..], |made| &made.bundles);
        if let Some((_, known)) = bundles.iter().find(|(of, _)| *of == requests) {
            return known.clone();
        }
        if bundles.is_empty() {
            self.make(namespace, &variant, labels, effort)?;
        }
        let rendered = self.made[&variant].manifests.clone().map_err(Obstacle::from).and_then(|manifests| {
            let [restart, recreate] = requests.clone().map(|it| it.as_ref().map(Uid::to_string));
            let (secrets, keep_live) = (self.secrets(labels, secrets)?, self.snapshot.content.keep_live.clone());
            let bundle = Bundle { manifests, secrets, keep_live, restart, recreate };
            let digest = bundle.digest();
            Ok((Arc::new(bundle), digest))
        });
        let bundles = &mut self.made.get_mut(&variant).expect("it was just made").bundles;
        bundles.reserve_exact(1);
        bundles.push((requests, rendered.clone()));
        rendered
    }

    fn variant(&self, labels: &Labels) -> Variant {
        Variant {
            overrides: self.snapshot.content.overrides_for(labels).map(|(place, _)| place).collect(),
            values: self.variables.iter().map(|key| labels.get(key).cloned()).collect(),
        }
    }

    /// Charges for a variant, and sees that its manifests are there.
    fn make(
        &mut self,
        namespace: &str,
        variant: &Variant,
        labels: &Labels,
        effort: &mut usize,
    ) -> Result<(), Obstacle> {
        let later = || Obstacle::Waiting(WaitReason::Preflight.because("its overrides are being rendered"));
        if self.deferred.contains_key(variant) {
            return Err(later());
        }
        let cost = self.costs.bytes(variant.overrides.iter().copied());
        self.allowance = self.allowance.checked_sub(cost).ok_or_else(too_much)?;
        if self.made.contains_key(variant) {
            return Ok(());
        }
        if cost > *effort {
            self.deferred.insert(variant.clone(), labels.clone());
            return Err(later());
        }
        *effort -= cost;
        self.keep(variant.clone(), self.snapshot.content.manifests_for(namespace, labels));
        Ok(())
    }

    fn keep(&mut self, variant: Variant, manifests: Manifests) {
        self.made.insert(variant, Made { manifests: deduplicate(&mut self.manifests, manifests), bundles: Vec::new() });
    }

    fn secrets(&mut self, labels: &Labels, hub: &HubSecrets) -> Result<Vec<Arc<Secret>>, Obstacle> {
        let (mut secrets, mut bytes) = (Vec::new(), 0);
        for (entry, from) in self.snapshot.content.secrets_for(labels)? {
            let key = (entry.name.clone(), from, entry.overwrite);
            let secret = match self.secrets.get(&key) {
                Some(known) => known.clone(),
                None => Arc::new(
                    secret(&self.snapshot, entry, &key.1, hub).ok_or_else(|| Obstacle::Waiting(missing(&key.1)))?,
                ),
            };
            bytes += secret.data.iter().map(|(key, value)| key.len() + value.0.len()).sum::<usize>();
            bytes += secret.metadata.entries().map(|(_, key, value)| key.len() + value.len()).sum::<usize>();
            if bytes > MAX_SECRET_BYTES {
                let message = format!("one cluster's Secrets may take {} MiB in base64", MAX_SECRET_BYTES >> 20);
                return Err(invalid("spec.secrets", message).into());
            }
            self.secrets.insert(key, secret.clone());
            secrets.push(secret);
        }
        Ok(secrets)
    }
}

fn secret(snapshot: &Snapshot, entry: &SecretRef, from: &str, hub: &HubSecrets) -> Option<Secret> {
    let source = snapshot.sources.get(from)?;
    let version = source.copy.clone().filter(|_| entry.overwrite);
    let stored = hub.get(version.as_deref().unwrap_or(from)).filter(|it| it.is_copy == version.is_some())?;
    let mut data = stored.data.clone();
    data.retain(|key, _| source.keys.contains(key));
    let (name, r#type) = (entry.name.clone(), source.r#type.clone());
    let restart = source.restart.clone().filter(|_| entry.overwrite);
    let metadata = hub.get(from).map(|it| it.metadata.clone()).unwrap_or_default();
    Some(Secret { name, r#type, overwrite: entry.overwrite, version, restart, data, metadata })
}

/// Replaces each manifest with an equal one that is held already.
fn deduplicate(held: &mut HashMap<Digest, Arc<Manifest>>, manifests: Manifests) -> Manifests {
    Ok(manifests?.into_iter().map(|manifest| held.entry(manifest.digest()).or_insert(manifest).clone()).collect())
}

fn too_much() -> Failure {
    let most = MAX_RENDERED_BYTES >> 20;
    invalid("spec.overrides", format!("they make over {most} MiB for all clusters; keep what differs in small objects"))
}
