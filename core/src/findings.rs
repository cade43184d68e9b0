//! What an agent found when it held a revision against its cluster. The hub plans from this alone.

use serde::{Deserialize, Serialize};

use crate::{
    id::{Digest, ObjectId, Uid},
    selector::Labels,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Findings {
    /// Set by the agent as it asks for a permit.
    #[serde(skip)]
    pub basis: Basis,
    pub purpose: Purpose,
    /// Supporting objects, Secrets and Deployments that differ, in the order listed.
    pub objects: Vec<ObjectFinding>,
    /// Every StatefulSet of the revision, changed or not, in the order listed.
    pub sets: Vec<SetFinding>,
    /// Jobs that are due.
    pub jobs: Vec<JobFinding>,
    /// What the workload has in the cluster and no longer lists.
    pub dropped: Vec<Dropped>,
    /// Claims of Deployments, or of what is dropped, that the workload will stop using.
    pub abandoned_claims: Vec<String>,
    /// Claims that the last good revision used, that are gone, and that the change would make again.
    pub lost_claims: Vec<String>,
    /// Of the UIDs of the claims that are at risk, so that no approval holds for a later claim of the same name.
    pub claims_at_risk: Option<Digest>,
}

/// An agent's name for one set of findings. The hub reads nothing into it, and only copies it into the plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Basis(pub [u8; 16]);

impl Findings {
    /// Names them by their content, so that a plan still fits after an inspection that finds the same.
    pub fn set_basis(&mut self) {
        self.basis = Basis(Digest::of_json(self).0);
    }

    /// The first object that is not as the revision has it.
    pub fn first_change(&self) -> Option<ObjectId> {
        let sets = self.sets.iter().filter(|set| set.differs()).map(|set| ObjectId::stateful_set(&set.name));
        let jobs = self.jobs.iter().map(JobFinding::id);
        let objects = self.objects.iter().map(|it| &it.object).chain(self.dropped.iter().map(|it| &it.object));
        sets.chain(objects.cloned()).chain(jobs).next()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// No revision has run here, and none of the sets exists.
    #[default]
    Install,
    Update,
    /// The revision had settled here, and the cluster has drifted from it.
    Repair,
    Rollback,
    Removal,
}

/// The object that was inspected. A step is void for any other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    pub uid: Uid,
    /// The generation, or for kinds that have none the resource version.
    pub version: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ObjectFinding {
    pub object: ObjectId,
    /// None if it does not exist.
    pub live: Option<Binding>,
    /// It must be taken over first.
    pub adopt: bool,
    /// It is written only once the pods have changed.
    pub late: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct SetFinding {
    pub name: String,
    /// The value of the `shards` label.
    pub shard: Option<String>,
    /// None if it does not exist.
    pub live: Option<Binding>,
    /// It must be taken over first.
    pub adopt: bool,
    pub change: SetChange,
    pub live_replicas: u32,
    pub replicas: u32,
    /// How many pods will restart.
    pub restarts: u32,
    /// Some pod is missing or not Ready.
    pub unready: bool,
    /// Some pod lacks the volume of a claim template, which stalls Kubernetes' controller at that pod.
    pub pods_lack_volumes: bool,
    /// Labels that running pods need before a selector starts to ask for them.
    pub gained_labels: Labels,
    pub growth: Vec<Growth>,
    /// Claims in use that the set will stop using.
    pub abandoned_claims: Vec<String>,
    /// Claims that the retention policy, old or new, destroys in the scale-down.
    pub doomed_claims: Vec<String>,
}

impl SetFinding {
    pub fn differs(&self) -> bool {
        let is_written = self.adopt || self.change != SetChange::None || self.replicas != self.live_replicas;
        is_written || self.restarts > 0 || !self.growth.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub enum SetChange {
    /// Nothing differs, but perhaps the count of replicas.
    #[default]
    None,
    Create,
    Update,
    /// Names the immutable fields that differ; none if someone asked for it.
    Recreate(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Growth {
    pub claim: String,
    pub uid: Uid,
    pub size: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct JobFinding {
    pub name: String,
    /// Whether it runs before the StatefulSets change, or after.
    pub before: bool,
    /// It is waited for after they change, but starts before.
    pub early: bool,
    pub weight: i32,
}

impl JobFinding {
    pub fn id(&self) -> ObjectId {
        ObjectId::job(&self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Dropped {
    pub object: ObjectId,
    pub live: Binding,
    /// It is never deleted: it holds data, is marked to be kept, or a pod outside the workload needs it.
    pub keep: bool,
    /// The claims that it uses, if it is a StatefulSet.
    pub claims: Vec<String>,
    /// Its retention policy destroys those claims with it.
    pub deletes_claims: bool,
}
