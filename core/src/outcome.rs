//! How a target stands, and the one list of reasons that feeds status, Events, metrics, spans and the CLI.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
#[error("unknown reason {0:?}")]
pub struct UnknownReason(String);

macro_rules! reasons {
    ($(#[$doc:meta])* $name:ident { $(#[doc = $meaning:literal] $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name {
            $(#[doc = $meaning] $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($variant),)*
                }
            }

            pub fn meaning(self) -> &'static str {
                match self {
                    $(Self::$variant => $meaning.trim_ascii(),)*
                }
            }

            pub fn because(self, message: impl Into<String>) -> Cause<Self> {
                Cause { reason: self, object: String::new(), field: String::new(), message: message.into() }
            }
        }

        impl FromStr for $name {
            type Err = UnknownReason;

            fn from_str(text: &str) -> Result<Self, UnknownReason> {
                Self::ALL.iter().copied().find(|it| it.as_str() == text).ok_or_else(|| UnknownReason(text.into()))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

reasons! {
    /// Why a change was refused, or failed.
    FailureReason {
        /// A manifest or the FleetWorkload is not valid.
        InvalidSpec,
        /// A webhook, an admission policy or Pod Security refused an object or its pods.
        AdmissionDenied,
        /// The agent lacks the permission, or the workload is outside the agent's bounds.
        Forbidden,
        /// A ResourceQuota has no room for the change.
        QuotaExceeded,
        /// An object of that name exists, and this workload did not make it.
        NotOwned,
        /// The change cannot be made without risking downtime or data.
        UnsafeChange,
        /// A claim must grow, and its storage class does not allow it.
        VolumeNotExpandable,
        /// A claim was asked to grow, and did not.
        VolumeResizeFailed,
        /// A new pod's image cannot be pulled.
        ImagePullFailed,
        /// A new pod keeps crashing.
        CrashLooping,
        /// A kubelet keeps rejecting or evicting a new pod.
        PodRejected,
        /// No node took a new pod within `podTimeout`.
        Unschedulable,
        /// A new pod was not Ready within `podTimeout`.
        ReadyTimeout,
        /// A hook or a Job failed.
        HookFailed,
        /// The last good revision did not come back either.
        RollbackFailed,
        /// The member's API server kept failing a step for `podTimeout`.
        ApiUnavailable,
        /// The agent reports a failure for a reason that this controller does not know.
        Unrecognized,
    }
}

reasons! {
    /// Why a target is not Ready, though nothing has failed.
    WaitReason {
        /// Clusters are still inspecting the revision.
        Preflight,
        /// A limit has no room for this target yet.
        Permit,
        /// The stage, or a change that puts volumes at risk, needs `ballast approve`.
        Approval,
        /// An earlier stage is not complete, or a stage selects no cluster.
        Stage,
        /// An earlier stage is soaking.
        Soak,
        /// A budget's maintenance window is closed.
        Window,
        /// More than `maxFailedClusters` clusters have refused or failed the revision.
        Halted,
        /// The workload or the cluster is paused.
        Paused,
        /// The change is under way.
        Progressing,
        /// Every pod is Ready, and must stay so for `settle`.
        Settling,
        /// The change failed, and the last good revision is being restored.
        RollingBack,
        /// A Secret, ConfigMap, key, claim or `requires` entry is not there yet.
        DependencyMissing,
        /// A pod that this change did not make is not Ready.
        PeerUnready,
        /// A PodDisruptionBudget does not let the next pod go yet.
        DisruptionBudget,
        /// A pod or an object is still being deleted.
        Terminating,
        /// Something that the change began has outlasted `podTimeout`, and cannot safely be given up.
        Overdue,
        /// The manifest says `OnDelete`, so its pods are yours to restart.
        ManualRestart,
        /// A StatefulSet in the member is annotated `ballast.dev/hold`.
        Held,
        /// The member differs from the revision, and `drift` is `Report`.
        Drifted,
        /// Another manager undid Ballast's write.
        Contested,
        /// The agent cannot read its cluster, so the target's state is unknown.
        Unobserved,
        /// The member runs a revision that this hub did not make, as after the hub is restored from a backup.
        Diverged,
        /// The agent's journal is damaged, or was lost in mid-change.
        JournalLost,
        /// The change needs a capability that the cluster's agent, or the controller, lacks.
        Unsupported,
    }
}

impl WaitReason {
    /// Whether nothing that Ballast does can end it.
    pub fn depends_on_others(self) -> bool {
        use WaitReason::*;
        let on_a_person = matches!(self, Approval | Paused | Held | ManualRestart | Overdue | Unsupported);
        on_a_person || matches!(self, PeerUnready | DisruptionBudget | DependencyMissing)
    }
}

/// A typed reason, with the object and field that it concerns. Those are empty where there is none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause<Reason> {
    pub reason: Reason,
    /// As `Kind/name`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub object: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub field: String,
    pub message: String,
}

pub type Failure = Cause<FailureReason>;
pub type Wait = Cause<WaitReason>;

impl<Reason> Cause<Reason> {
    #[must_use]
    pub fn on(self, object: impl fmt::Display) -> Self {
        Self { object: object.to_string(), ..self }
    }

    #[must_use]
    pub fn at(self, field: impl Into<String>) -> Self {
        Self { field: field.into(), ..self }
    }
}

impl<Reason: fmt::Display> fmt::Display for Cause<Reason> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.reason)?;
        for place in [&self.object, &self.field].into_iter().filter(|place| !place.is_empty()) {
            write!(f, "{place}: ")?;
        }
        f.write_str(&self.message)
    }
}

// Only a failure is an error: a wait cannot be returned as one by mistake.
impl std::error::Error for Failure {}

/// What a failure left behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Aftermath {
    /// Refused before any write. It clears itself when its cause goes.
    Untouched,
    /// The last good revision is back, and Ready.
    RolledBack,
    /// Left as it was when it failed. The target keeps its permit.
    Degraded,
    /// A first install failed under `onCreateFailure: Ignore`, and holds nothing up.
    Ignored,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// Every pod exists, runs this revision and is Ready; or the workload has left, if it was asked to.
    Done,
    Waiting(Wait),
    Failed(Failure, Aftermath),
}

impl Outcome {
    /// Whether the hub holds other clusters back for it, so that no other reason may be given in its place.
    pub fn holds_others_back(&self) -> bool {
        match self {
            Self::Done => false,
            Self::Waiting(wait) => matches!(wait.reason, WaitReason::RollingBack | WaitReason::JournalLost),
            Self::Failed(..) => true,
        }
    }
}
