//! What differs between the kinds of a workload's objects. Other code asks here, and does not test for a kind.
//!
//! | Kind | Inspected with | Applied | Awaited | Judged by |
//! |---|---|---|---|---|
//! | StatefulSet | Its pods and claims | As `OnDelete` | A pod at a time, through `roll` | Its pods |
//! | Deployment | A pod's dry run | As written | Until its [`Rollout`] is done | Its status |
//! | Job | A pod's dry run, if it is due | Anew for each run | Until it ends | Its result |
//! | Plain | Nothing more | As written | No | No |
//!
//! Every match on a [`Kind`] lists them all, so the compiler names each place that a new one needs. Besides those here,
//! there is one in [`desired`](super::desired), and the agent has one to inspect a manifest and one to apply it.

use serde_json::Value;

use crate::{
    bundle::{Bundle, Manifest},
    id::ObjectId,
    member::{
        json::Object,
        typed::{Deployment, PodOwner},
        view::{Pods, Set},
    },
    outcome::{Wait, WaitReason},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    StatefulSet,
    Deployment,
    Job,
    /// It is done once it is written, as a Service is.
    Plain,
}

/// Which changes to an object the agent must hear of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Watched {
    /// All of them, and those to its pods.
    WithPods,
    WithStatus,
    WithoutStatus,
}

/// How an object stands whose own controller replaces its pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rollout {
    /// The controller has seen the last write, and every pod is current and available.
    pub is_done: bool,
    /// Why it is not Ready now. It may lack as many pods as its own strategy allows.
    pub outage: Option<Wait>,
}

impl Kind {
    pub fn of(id: &ObjectId) -> Self {
        match (id.group(), id.kind.as_str()) {
            ("apps", "StatefulSet") => Self::StatefulSet,
            ("apps", "Deployment") => Self::Deployment,
            ("batch", "Job") => Self::Job,
            _ => Self::Plain,
        }
    }

    pub fn named_in(object: &Value) -> Self {
        let [api_version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
        Self::of(&ObjectId::new(api_version, kind, ""))
    }

    /// The bundle's manifests of this kind.
    pub fn among(self, bundle: &Bundle) -> impl Iterator<Item = &Manifest> {
        bundle.manifests.iter().map(|manifest| &**manifest).filter(move |manifest| Self::of(manifest.id()) == self)
    }

    pub fn watched(self) -> Watched {
        match self {
            Self::StatefulSet => Watched::WithPods,
            Self::Deployment => Watched::WithStatus,
            Self::Job | Self::Plain => Watched::WithoutStatus,
        }
    }

    /// Whether Ballast stops its pods itself, each through the gate. They have ordinals, and it is kept `OnDelete`.
    pub fn is_gated(self) -> bool {
        match self {
            Self::StatefulSet => true,
            Self::Deployment | Self::Job | Self::Plain => false,
        }
    }

    /// What the gate knows of the object, if it is gated.
    pub fn gated_set(self, object: &Value) -> Option<Set> {
        self.is_gated().then(|| Set::of(object))
    }

    /// Whether it keeps a count of pods running, which a change to its template restarts.
    pub fn has_replicas(self) -> bool {
        match self {
            Self::StatefulSet | Self::Deployment => true,
            Self::Job | Self::Plain => false,
        }
    }

    /// Whether each run is a new object. The last one may be on its way out, and no rollback brings it back.
    pub fn is_remade_for_each_run(self) -> bool {
        match self {
            Self::Job => true,
            Self::StatefulSet | Self::Deployment | Self::Plain => false,
        }
    }

    /// A rollback's job is to bring the gated pods back. It goes on past any other object that it cannot put back.
    pub fn may_be_left_by_rollback(self) -> bool {
        match self {
            Self::StatefulSet => false,
            Self::Deployment | Self::Job | Self::Plain => true,
        }
    }

    /// The kind of the controller that its pods name, if that is not the object itself.
    pub fn pod_controller(self) -> Option<&'static str> {
        match self {
            Self::Deployment => Some("ReplicaSet"),
            Self::StatefulSet | Self::Job | Self::Plain => None,
        }
    }

    /// Whether its own controller replaces its pods, so that Ballast can only wait for its [`Rollout`].
    pub fn rolls_itself(self) -> bool {
        match self {
            Self::Deployment => true,
            Self::StatefulSet | Self::Job | Self::Plain => false,
        }
    }

    /// One that does not roll itself leaves nothing to wait for.
    pub fn rollout(self, live: &Value) -> Rollout {
        match self {
            Self::Deployment => rollout_of_deployment(live),
            Self::StatefulSet | Self::Job | Self::Plain => Rollout { is_done: true, outage: None },
        }
    }

    /// Whether any of its pods serves now. A gated one's may have outlived it.
    pub fn serves(self, live: Option<&Value>, pods: impl FnOnce() -> Pods) -> bool {
        match self {
            Self::StatefulSet => pods().values().any(|pod| pod.is_up()),
            Self::Deployment => live.is_some_and(|live| PodOwner(live).available_replicas() > 0),
            Self::Job | Self::Plain => false,
        }
    }
}

/// Whether pods run for as long as the object exists. That holds for a DaemonSet too, which is otherwise plain.
pub fn keeps_pods(id: &ObjectId) -> bool {
    id.group() == "apps"
}

fn rollout_of_deployment(live: &Value) -> Rollout {
    let (owner, deployment) = (PodOwner(live), Deployment(live));
    let (wanted, available) = (owner.replicas().unwrap_or(0), owner.available_replicas());
    let is_observed = owner.observed_generation().unwrap_or(0) >= live.generation().unwrap_or(0);
    let is_down = available < wanted && (available == 0 || deployment.is_failing());
    let outage = || {
        let id = ObjectId::new("apps/v1", "Deployment", live.name());
        WaitReason::PeerUnready.because(format!("{available} of its {wanted} pods are available")).on(id)
    };
    Rollout {
        is_done: is_observed && [deployment.pods(), deployment.updated_pods(), available] == [wanted; 3],
        outage: is_down.then(outage),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_custom_kind_with_a_familiar_name_is_plain() {
        for name in ["StatefulSet", "Deployment", "Job"] {
            assert_eq!(Kind::of(&ObjectId::new("apps.example.com/v1", name, "db")), Kind::Plain);
        }
    }

    #[test]
    fn a_deployment_is_done_only_with_every_pod_current_and_is_down_only_past_its_own_allowance() {
        let stands = |observed: u32, [pods, updated, available]: [u32; 3], condition: &str| {
            let rollout = Kind::Deployment.rollout(&json!({
                "metadata": {"generation": 2}, "spec": {"replicas": 3},
                "status": {
                    "observedGeneration": observed, "conditions": [{"type": "Available", "status": condition}],
                    "replicas": pods, "updatedReplicas": updated, "availableReplicas": available,
                },
            }));
            (rollout.is_done, rollout.outage.is_some())
        };
        assert_eq!(stands(2, [3, 3, 3], "True"), (true, false));
        assert_eq!(stands(1, [3, 3, 3], "False"), (false, false));
        for counts in [[4, 3, 3], [3, 2, 3], [3, 3, 2]] {
            assert_eq!(stands(2, counts, "True"), (false, false));
        }
        assert_eq!(stands(2, [3, 3, 2], "False"), (false, true));
        assert_eq!(stands(2, [3, 3, 0], "True"), (false, true));
    }
}
