//! FleetWorkloads, with their finalizers, their revisions and the Secrets that they name.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result};
use ballast_core::{
    fleet::{HubSecrets, Snapshot, WorkloadInput},
    id::{Revision, Uid, WorkloadKey},
    outcome::{Failure, FailureReason},
    selector::Labels,
    spec::WorkloadStatus,
};
use ballast_resources::{
    FINALIZER, FleetWorkload, TRACEPARENT_ANNOTATION,
    revisions::{self, Decoded, OWNER_LABEL},
    uid_of,
};
use ballast_telemetry::trace;
use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::Secret};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
    core::Status,
};
use serde_json::json;
use tracing::Instrument;

use super::{Leader, rollout_trace, status::Publication};
use crate::{
    api,
    secrets::{hub_secret, stored_copy},
    watch::{Change, Watched},
};

pub(super) struct Tracked {
    pub uid: Uid,
    /// The generation, the labels and whether it is being deleted, as the fleet last heard them.
    told: (i64, Labels, Option<Timestamp>),
    traceparent: String,
    finalizers: Vec<String>,
    setting_finalizer: bool,
    /// One of its revisions cannot be read, so nothing can safely be done with it.
    damage: Option<Failure>,
    pub publication: Publication,
}

impl Leader {
    pub(super) fn workload_changed(&mut self, change: Change<FleetWorkload>) {
        let workload = match change {
            Change::Applied(workload) => workload,
            Change::Deleted(namespace, name) => {
                let key = WorkloadKey::new(&namespace, &name);
                self.workloads.remove(&key);
                self.delete_actions(&key);
                return self.fleet.remove_workload(&key);
            }
        };
        let (key, uid) = (workload.key(), uid_of(&workload.metadata));
        let deleted = workload.metadata.deletion_timestamp.as_ref().map(|time| time.0);
        let told = (workload.metadata.generation.unwrap_or(0), workload.labels().clone(), deleted);
        if self.workloads.get(&key).is_some_and(|known| known.uid != uid) {
            self.delete_actions(&key);
        }
        let known = self.workloads.remove(&key).filter(|known| known.uid == uid);
        let is_news = known.as_ref().is_none_or(|known| known.told != told);
        let mut tracked = known.unwrap_or_else(|| Tracked {
            uid: uid.clone(),
            told: told.clone(),
            traceparent: String::new(),
            finalizers: Vec::new(),
            setting_finalizer: false,
            damage: None,
            publication: Publication::new(workload.status.clone().unwrap_or_default()),
        });
        tracked.told = told;
        tracked.finalizers = workload.finalizers().to_vec();
        tracked.traceparent = workload.annotations().get(TRACEPARENT_ANNOTATION).cloned().unwrap_or_default();
        if is_news {
            let spec = tracked.damage.clone().map_or_else(|| workload.checked_spec(), Err);
            self.fleet.set_workload(tracked.input(&key, spec, workload.status.clone().unwrap_or_default()));
        }
        self.workloads.insert(key.clone(), tracked);
        self.status_shown(&key, workload.status.unwrap_or_default());
        self.set_finalizer(key, uid, true);
    }

    /// Adds the finalizer to a live workload, or takes it off a deleted one.
    pub(super) fn set_finalizer(&mut self, key: WorkloadKey, uid: Uid, wanted: bool) {
        let Some(tracked) = self.workloads.get_mut(&key).filter(|it| it.uid == uid && it.told.2.is_some() != wanted)
        else {
            return;
        };
        let place = tracked.finalizers.iter().position(|it| it == FINALIZER);
        // Each patch fails, rather than touch another's finalizer, if the list is not as it was last seen.
        let test = |path: &str, value| json!({"op": "test", "path": format!("/metadata/{path}"), "value": value});
        let edits = match place {
            None if !wanted || tracked.setting_finalizer => return,
            Some(_) if wanted => return,
            Some(at) => [
                test(&format!("finalizers/{at}"), json!(FINALIZER)),
                json!({"op": "remove", "path": format!("/metadata/finalizers/{at}")}),
            ],
            None => {
                let old = Some(&tracked.finalizers).filter(|it| !it.is_empty());
                let new: Vec<_> = tracked.finalizers.iter().map(String::as_str).chain([FINALIZER]).collect();
                [test("finalizers", json!(old)), json!({"op": "add", "path": "/metadata/finalizers", "value": new})]
            }
        };
        tracked.setting_finalizer = true;
        let patch = json!([test("uid", json!(uid)), edits[0], edits[1]]);
        let (api, name) = (Api::<FleetWorkload>::namespaced(self.replica.client(), &key.namespace), key.name.clone());
        let write = async move {
            let (params, patch) = (PatchParams::default(), Patch::<()>::Json(serde_json::from_value(patch)?));
            api::call_unless(Status::is_not_found, api.patch_metadata(&name, &params, &patch)).await
        };
        // Whatever came of it, the watch has had time to show that when this looks again.
        self.write(write, move |leader, result| {
            if let Err(error) = result {
                tracing::warn!(workload = %key, "cannot change the finalizer yet: {}", api::describe(&error));
            }
            leader.later(move |leader| {
                leader.workloads.entry(key.clone()).and_modify(|tracked| tracked.setting_finalizer = false);
                leader.set_finalizer(key, uid, wanted);
            });
        });
    }

    pub(super) fn secret_changed(&mut self, change: Change<Secret>) {
        match change {
            Change::Applied(secret) => {
                let (namespace, name) = (secret.namespace().unwrap_or_default(), secret.name_any());
                self.fleet.set_secret(&namespace, &name, Some(Arc::new(hub_secret(&secret))));
            }
            Change::Deleted(namespace, name) => self.fleet.set_secret(&namespace, &name, None),
        }
    }

    pub(super) fn load_revisions(&mut self, stored: impl Iterator<Item = Decoded>) {
        let owners: HashMap<_, _> = self.workloads.iter().map(|(key, it)| (it.uid.clone(), key.clone())).collect();
        for stored in stored {
            let owner = stored.labels().get(OWNER_LABEL).and_then(|uid| owners.get_key_value(uid.as_str()));
            let Some((uid, key)) = owner.filter(|(_, key)| stored.namespace().as_deref() == Some(&key.namespace))
            else {
                continue;
            };
            match (stored.snapshot, self.workloads.get_mut(key)) {
                (Ok(snapshot), _) => self.fleet.add_revision(key, uid, snapshot),
                (Err(error), Some(tracked)) => {
                    let damage = FailureReason::InvalidSpec.because(format!("the ControllerRevision {error}"));
                    tracked.damage = Some(damage.clone());
                    self.fleet.set_workload(tracked.input(key, Err(damage), WorkloadStatus::default()));
                }
                (Err(_), None) => {}
            }
        }
    }

    pub(super) fn store_revision(
        &mut self,
        key: WorkloadKey,
        uid: Uid,
        snapshot: Arc<Snapshot>,
        copies: HubSecrets,
        after: Option<Revision>,
    ) {
        let revision = snapshot.number.0;
        let span = tracing::info_span!(parent: None, "render", workload = %key, revision);
        trace::set_parent(&span, &rollout_trace(&uid, revision));
        self.workloads.get(&key).inspect(|tracked| trace::link(&span, &tracked.traceparent));
        let client = self.replica.client();
        let write =
            async move { (store(client, &key, &uid, &snapshot, &copies, after).await, key, uid, snapshot, copies) };
        self.write(write.instrument(span), move |leader, (result, key, uid, snapshot, copies)| match result {
            Ok(stored) => {
                copies.into_iter().for_each(|(name, copy)| leader.fleet.set_secret(&key.namespace, &name, Some(copy)));
                leader.fleet.add_revision(&key, &uid, stored);
            }
            Err(error) if let Some(&Lost(number)) = error.downcast_ref() => {
                tracing::warn!(workload = %key, "{error}");
                leader.fleet.revision_lost(&key, &uid, number);
            }
            Err(error) => {
                let (why, refused) = (api::describe(&error), is_refusal(&error));
                tracing::warn!(workload = %key, "cannot store a revision yet: {why}");
                if refused {
                    leader.fleet.revision_refused(&key, &uid, &why);
                }
                if error.is::<InDoubt>() && !refused {
                    leader.later(move |leader| leader.store_revision(key, uid, snapshot, copies, after));
                } else {
                    leader.later(move |leader| leader.fleet.revise_again(&key, &uid));
                }
            }
        });
    }

    pub(super) fn prune(&mut self, key: &WorkloadKey, uid: &Uid, old: &[Revision], copies: Vec<String>) {
        for &number in old {
            self.delete::<ControllerRevision>(&key.namespace, revisions::name(key, uid, number));
        }
        copies.into_iter().for_each(|copy| self.delete::<Secret>(&key.namespace, copy));
    }

    pub(super) fn delete<K: Watched<Scope = k8s_openapi::NamespaceResourceScope>>(
        &mut self,
        namespace: &str,
        name: String,
    ) {
        let api = Api::<K>::namespaced(self.replica.client(), namespace);
        self.insist(format!("delete the {} {namespace}/{name}", K::kind(&())), move || {
            let (api, name) = (api.clone(), name.clone());
            async move {
                api::call_unless(Status::is_not_found, api.delete(&name, &DeleteParams::default())).await.map(drop)
            }
        });
    }
}

impl Tracked {
    fn input(
        &self,
        key: &WorkloadKey,
        spec: Result<ballast_core::spec::WorkloadSpec, Failure>,
        status: WorkloadStatus,
    ) -> WorkloadInput {
        let (generation, labels, deleted) = self.told.clone();
        WorkloadInput { key: key.clone(), uid: self.uid.clone(), generation, labels, deleted, spec, status }
    }
}

/// Gives what is stored under the snapshot's number, which is another's if an earlier write got there first.
async fn store(
    client: Client,
    key: &WorkloadKey,
    uid: &Uid,
    snapshot: &Snapshot,
    copies: &HubSecrets,
    after: Option<Revision>,
) -> Result<Snapshot> {
    let api = Api::<ControllerRevision>::namespaced(client.clone(), &key.namespace);
    if let Some(before) = after {
        api::call(api.get_metadata_opt(&revisions::name(key, uid, before))).await?.ok_or(Lost(before))?;
    }
    let params = PostParams::default();
    for (name, copy) in copies {
        let secret = stored_copy(revisions::owned_by(key, uid, name.clone()), copy)?;
        let secrets = Api::<Secret>::namespaced(client.clone(), &key.namespace);
        api::call_unless(Status::is_already_exists, secrets.create(&params, &secret)).await?;
    }
    let revision = revisions::encode(key, uid, snapshot);
    let stored = match api::call(api.create(&params, &revision)).await {
        Ok(stored) => stored,
        Err(error) if is_refusal(&error) => return Err(error),
        // It was there already, or may have landed unanswered. The next leader would find it, so this one must.
        Err(error) => api::call(api.get_opt(&revision.name_any())).await.context(InDoubt)?.ok_or(error)?,
    };
    tracing::info!("stored a revision");
    // Read back, so that this leader deploys exactly what the next one will.
    revisions::decode(&stored)
}

fn is_refusal(error: &anyhow::Error) -> bool {
    api::is(error, |status| (400..429).contains(&status.code) && !status.is_already_exists())
}

#[derive(Debug, thiserror::Error)]
#[error("the hub no longer has revision {0}")]
struct Lost(Revision);

/// A revision may or may not have been stored.
#[derive(Debug, thiserror::Error)]
#[error("cannot read it back")]
struct InDoubt;
