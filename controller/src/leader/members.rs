//! Which agents may speak for which clusters, and which are doing so.

use std::{collections::BTreeMap, sync::Arc};

use ballast_core::{
    fleet::ClusterInput,
    id::{ClusterName, Digest, Uid},
    link::Report,
};
use ballast_proto::wire::Hello;
use ballast_resources::{
    FleetCluster,
    join::{INFO, INFO_ADDRESS, INFO_CA, invitation},
    uid_of,
};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    core::ObjectMeta,
};
use tonic::Status;

use super::Leader;
use crate::{api, authority::Member, outbox::Outbox, pace::Pace, watch::Change};

/// Epochs follow the clock, so an agent that claims one further ahead than this is lying, and must not use them up.
const MAX_EPOCH_LEAD: u64 = 365 * 24 * 3600;

pub(super) struct Enrolled {
    uid: Uid,
    joined_with: String,
    invitation: Option<Digest>,
    session: Option<Session>,
    /// For connecting and renewing, which cost the leader more than they cost an agent.
    pace: Pace,
}

struct Session {
    instance: String,
    outbox: Arc<Outbox>,
}

impl Leader {
    pub(super) fn cluster_changed(&mut self, change: Change<FleetCluster>) {
        let cluster = match change {
            Change::Applied(cluster) if cluster.metadata.deletion_timestamp.is_none() => cluster,
            Change::Applied(cluster) => return self.remove_cluster(&cluster.name_any().into()),
            Change::Deleted(_, name) => return self.remove_cluster(&name.into()),
        };
        let (name, uid) = (ClusterName::from(cluster.name_any()), uid_of(&cluster.metadata));
        let joined_with = cluster.status.as_ref().map(|status| status.agent_key.clone()).unwrap_or_default();
        match self.members.get(&name) {
            Some(known) if known.uid != uid => self.remove_cluster(&name),
            Some(known) if known.joined_with != joined_with => self.end_session(&name, superseded()),
            Some(_) | None => {}
        }
        // A spec that cannot be read may have been meant to pause it.
        let paused = cluster.spec().map_or(true, |spec| spec.paused);
        self.fleet.set_cluster(
            &name,
            ClusterInput { labels: cluster.labels().clone(), paused, joined: !joined_with.is_empty() },
        );
        let (session, pace) = self.members.remove(&name).map_or((None, Pace::new(2, 20)), |it| (it.session, it.pace));
        let invitation = invitation(&cluster).map(|(digest, _)| digest);
        self.members.insert(name, Enrolled { uid, joined_with, invitation, session, pace });
    }

    fn remove_cluster(&mut self, name: &ClusterName) {
        self.end_session(name, deleted());
        self.members.remove(name);
        self.fleet.remove_cluster(name);
    }

    pub fn has_invited(&mut self, cluster: &ClusterName, token: Digest) -> bool {
        self.members.get_mut(cluster).is_some_and(|known| known.invitation == Some(token) && known.pace.admit())
    }

    pub fn authorize(&self, member: &Member) -> Result<(), Status> {
        let known =
            self.members.get(&member.cluster).filter(|known| !known.joined_with.is_empty()).ok_or_else(deleted)?;
        if known.joined_with == member.joined_with { Ok(()) } else { Err(superseded()) }
    }

    /// As `authorize`, for a call that counts against the cluster's rate.
    pub fn admit(&mut self, member: &Member) -> Result<(), Status> {
        self.authorize(member)?;
        let admitted = self.members.get_mut(&member.cluster).is_some_and(|known| known.pace.admit());
        if admitted { Ok(()) } else { Err(Status::resource_exhausted("this cluster calls too often")) }
    }

    /// Opens a session, and gives the epoch to welcome the agent with.
    pub fn connect(&mut self, member: &Member, hello: Hello, outbox: Arc<Outbox>) -> Result<u64, Status> {
        self.authorize(member)?;
        let cluster = &member.cluster;
        if self.session(cluster).is_some_and(|session| session.instance != hello.instance) {
            tracing::warn!(%cluster, "refusing a second agent");
            return Err(Status::already_exists("another agent is connected as this cluster"));
        }
        if hello.epoch > self.epoch {
            if hello.epoch > Timestamp::now().as_second().unsigned_abs() + MAX_EPOCH_LEAD {
                return Err(Status::failed_precondition(
                    "the agent's epoch is far ahead of the hub's clock; join it again",
                ));
            }
            // Each new epoch costs other agents their streams, and an honest agent needs only one.
            if *self.raised_epochs.entry(cluster.clone()).or_insert(hello.epoch) < hello.epoch {
                return Err(Status::failed_precondition("the agent keeps claiming later epochs"));
            }
        }
        self.fleet.observe_epoch(hello.epoch);
        if hello.epoch > self.epoch {
            return Err(Status::unavailable("the agent has seen a later leader; try again"));
        }
        self.end_session(cluster, Status::unavailable("the agent has opened another stream"));
        tracing::info!(%cluster, version = hello.agent_version, "an agent has connected");
        self.fleet.connect(cluster, hello.capacity as usize, hello.agent_version);
        self.members
            .entry(cluster.clone())
            .and_modify(|it| it.session = Some(Session { instance: hello.instance, outbox }));
        self.replica.metrics.agents.inc();
        Ok(self.epoch)
    }

    pub fn hear(&mut self, cluster: &ClusterName, from: &Arc<Outbox>, reports: Vec<Report>, synced: bool) {
        if self.is_current(cluster, from) {
            reports.into_iter().for_each(|report| self.fleet.report(cluster, report));
            if synced {
                self.fleet.synced(cluster);
                self.replica.announce_change();
            }
        }
    }

    pub fn disconnect(&mut self, cluster: &ClusterName, from: &Arc<Outbox>) {
        if self.is_current(cluster, from) {
            self.end_session(cluster, Status::unavailable("the stream has ended"));
        }
    }

    pub fn outbox(&self, cluster: &ClusterName) -> Option<&Arc<Outbox>> {
        self.session(cluster).map(|session| &session.outbox)
    }

    fn session(&self, cluster: &ClusterName) -> Option<&Session> {
        self.members.get(cluster)?.session.as_ref()
    }

    /// What comes from a stream that has been replaced may be older than what has come from the new one.
    fn is_current(&self, cluster: &ClusterName, stream: &Arc<Outbox>) -> bool {
        self.outbox(cluster).is_some_and(|current| Arc::ptr_eq(current, stream))
    }

    fn end_session(&mut self, cluster: &ClusterName, why: Status) {
        if let Some(session) = self.members.get_mut(cluster).and_then(|known| known.session.take()) {
            tracing::info!(%cluster, "an agent has disconnected");
            session.outbox.close(why);
            self.fleet.disconnect(cluster);
            self.replica.metrics.agents.dec();
            self.replica.announce_change();
        }
    }

    /// Each session then ends as it would if its agent had gone.
    pub(super) fn close_streams(&self, why: &str) {
        let sessions = self.members.values().filter_map(|known| known.session.as_ref());
        sessions.for_each(|session| session.outbox.close(Status::unavailable(why)));
    }

    /// Tells `ballast join` and every agent which CAs to trust.
    pub(super) fn publish_authority(&mut self) {
        self.close_streams("the hub's CA has changed");
        let replica = self.replica.clone();
        self.insist(format!("write the ConfigMap {INFO}"), move || {
            let replica = replica.clone();
            async move {
                let api = Api::<ConfigMap>::namespaced(replica.client(), &replica.options.namespace);
                let data =
                    [(INFO_ADDRESS, replica.options.advertise.clone()), (INFO_CA, replica.authority().bundle.clone())];
                let data = Some(BTreeMap::from(data.map(|(key, value)| (key.to_owned(), value))));
                if api::call(api.get_opt(INFO)).await?.is_none_or(|stored| stored.data != data) {
                    let metadata = ObjectMeta { name: Some(INFO.into()), ..ObjectMeta::default() };
                    let info = Patch::Apply(ConfigMap { metadata, data, ..ConfigMap::default() });
                    api::call(api.patch(INFO, &PatchParams::apply(api::NAME).force(), &info)).await?;
                }
                Ok(())
            }
        });
    }
}

fn deleted() -> Status {
    Status::permission_denied("the FleetCluster that this certificate names has been deleted; join again")
}

fn superseded() -> Status {
    Status::permission_denied("another agent has since joined as this cluster")
}
