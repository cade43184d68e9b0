//! Stands in for the scheduler, the kubelets and a storage driver.
//!
//! A pod does what a word in the image of any of its containers says, so changing a tag is enough to break a real chart.
//!
//! | The image contains | The pod |
//! |---|---|
//! | none of these | is Ready after 200 ms |
//! | `slow` | is Ready after 3 s |
//! | `never-ready` | runs, and is never Ready |
//! | `crash` | is never Ready: `CrashLoopBackOff`, with a restart count that rises ever more slowly |
//! | `flaky` | is Ready for 1.5 s, then does as `crash` |
//! | `flapping` | is Ready and unready by turns of 1.5 s, with no restart |
//! | `rejected` | is `Failed` at once, as for an unsafe sysctl |
//! | `evicted` | is Ready for 1.5 s, then `Failed`, as under node pressure |
//! | `unpullable` | waits in `ErrImagePull`, then `ImagePullBackOff` |
//! | `unschedulable` | gets no node |
//!
//! A Job's pod succeeds when it would have become Ready, and fails when it would have crashed. A pod that lacks a
//! Secret, a ConfigMap or a key waits in `CreateContainerConfigError`. Probes, resources and affinities count for
//! nothing, and every pod's IP is 127.0.0.1. The annotations below also work on a running pod.
//!
//! | StorageClass | A claim that is asked to grow |
//! |---|---|
//! | `standard` (the default), or one of your own | grows |
//! | `fixed` | is refused by the API server |
//! | `offline` | has `FileSystemResizePending` until a pod that uses it next starts |
//! | `stuck` | has `Resizing` for ever |
//! | `failing` | has `ControllerResizeError` |
//! | `capped` | does as `failing` above 10Gi, and grows once it asks for no more than that |
//!
//! Claims are bound at once, with no PersistentVolume behind them.

mod behaviour;
mod claims;
mod needs;
mod pods;
mod status;

use std::collections::{BTreeSet, HashMap};
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Node, PersistentVolumeClaim, Pod, Secret};
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{from_value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;

use needs::{Inventory, Kind};

/// While this is `"false"`, the pod is not Ready.
pub const READY: &str = "lab.ballast.dev/ready";
/// While this is `"true"`, a deleted pod stays Terminating.
pub const HANG_TERMINATING: &str = "lab.ballast.dev/hang-terminating";
/// How many milliseconds after its start the pod is Ready.
pub const READY_AFTER_MS: &str = "lab.ballast.dev/ready-after-ms";

const NODES: [&str; 3] = ["node-0", "node-1", "node-2"];

pub(crate) async fn furnish(client: &Client) -> Result<()> {
    for name in NODES {
        let node: Node = from_value(json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
            "status": {"conditions": [{"type": "Ready", "status": "True", "reason": "Simulated"}]},
        }))?;
        Api::all(client.clone()).create(&PostParams::default(), &node).await?;
    }
    for name in claims::CLASSES {
        let class: StorageClass = from_value(json!({
            "metadata": {
                "name": name,
                "annotations": {"storageclass.kubernetes.io/is-default-class": (name == "standard").to_string()},
            },
            "provisioner": "lab.ballast.dev/simulated",
            "allowVolumeExpansion": name != "fixed",
        }))?;
        Api::all(client.clone()).create(&PostParams::default(), &class).await?;
    }
    Ok(())
}

pub(crate) async fn run(client: Client) {
    let inventory = watch::Sender::new(Inventory::default());
    tokio::join!(
        stock(&client, &inventory, Kind::Secret, |it: Secret| Some(it.data.unwrap_or_default().into_keys().collect())),
        stock(&client, &inventory, Kind::ConfigMap, |it: ConfigMap| {
            Some(
                it.data.unwrap_or_default().into_keys().chain(it.binary_data.unwrap_or_default().into_keys()).collect(),
            )
        }),
        stock(&client, &inventory, Kind::StorageClass, |_: StorageClass| Some(BTreeSet::new())),
        stock(&client, &inventory, Kind::Claim, |it: PersistentVolumeClaim| claims::is_usable(&it).then(BTreeSet::new)),
        tend_each::<Pod, _>(&client, |pod| pods::tend(client.clone(), pod, inventory.subscribe())),
        tend_each(&client, |claim| claims::tend(client.clone(), claim, inventory.subscribe())),
    );
}

trait Watched: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Watched for K {}

fn events<K: Watched>(client: &Client) -> impl Stream<Item = watcher::Event<K>> + use<K> {
    watcher(Api::all(client.clone()), watcher::Config::default()).default_backoff().filter_map(|event| {
        std::future::ready(event.inspect_err(|error| tracing::debug!(%error, "the simulator's watch broke")).ok())
    })
}

/// Keeps the inventory of one kind. `keys` gives an object's keys, or nothing if a pod could not use it.
async fn stock<K: Watched>(
    client: &Client,
    inventory: &watch::Sender<Inventory>,
    kind: Kind,
    keys: impl Fn(K) -> Option<BTreeSet<String>>,
) {
    let id = |object: &K| (kind, object.namespace().unwrap_or_default(), object.name_any());
    let mut events = pin!(events::<K>(client));
    while let Some(event) = events.next().await {
        inventory.send_modify(|inventory| match event {
            watcher::Event::Init => inventory.retain(|id, _| id.0 != kind),
            watcher::Event::InitDone => {}
            watcher::Event::Delete(object) => drop(inventory.remove(&id(&object))),
            watcher::Event::Apply(object) | watcher::Event::InitApply(object) => match (id(&object), keys(object)) {
                (id, Some(keys)) => drop(inventory.insert(id, keys)),
                (id, None) => drop(inventory.remove(&id)),
            },
        });
    }
}

/// Runs a task for each object, for as long as the object exists, and feeds it the object's latest state.
async fn tend_each<K: Watched, F>(client: &Client, tend: impl Fn(watch::Receiver<Arc<K>>) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    // Dropping an entry ends its task.
    type Tended<K> = HashMap<Option<String>, (watch::Sender<Arc<K>>, JoinSet<()>)>;
    let (mut tended, mut not_yet_listed) = (Tended::<K>::new(), Tended::<K>::new());
    let mut events = pin!(events::<K>(client));
    while let Some(event) = events.next().await {
        match event {
            watcher::Event::Init => not_yet_listed.extend(tended.drain()),
            watcher::Event::InitDone => not_yet_listed.clear(),
            watcher::Event::Delete(object) => drop(tended.remove(&object.uid())),
            watcher::Event::Apply(object) | watcher::Event::InitApply(object) => {
                let (uid, object) = (object.uid(), Arc::new(object));
                let entry = match tended.remove(&uid).or_else(|| not_yet_listed.remove(&uid)) {
                    Some((latest, task)) => {
                        latest.send_replace(object);
                        (latest, task)
                    }
                    None => {
                        let (latest, mut task) = (watch::Sender::new(object), JoinSet::new());
                        task.spawn(tend(latest.subscribe()));
                        (latest, task)
                    }
                };
                tended.insert(uid, entry);
            }
        }
    }
}

/// Repeats a write until it is taken, or the object has gone or moved on, of which the watch will tell.
async fn persist<T, F: Future<Output = kube::Result<T>>>(write: impl Fn() -> F) {
    for attempt in 0.. {
        match write().await {
            Ok(_) => return,
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => return,
            // A write to a pod that was just replaced fails once, before its task is ended.
            Err(error) if attempt == 3 => tracing::warn!(%error, "the simulator cannot write"),
            Err(error) => tracing::debug!(%error, "the simulator will write again"),
        }
        tokio::time::sleep(Duration::from_millis(100 << attempt.min(5))).await;
    }
}

/// In whole seconds, as Kubernetes keeps it.
fn now() -> String {
    format!("{:.0}", Timestamp::now())
}
