//! The kinds of object that the model serves, and how an object is named.

use std::fmt;

macro_rules! kinds {
    ($($kind:ident $api_version:literal $plural:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Kind { $($kind,)* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$kind => stringify!($kind),)* }
            }

            pub fn api_version(self) -> &'static str {
                match self { $(Self::$kind => $api_version,)* }
            }

            pub fn plural(self) -> &'static str {
                match self { $(Self::$kind => $plural,)* }
            }
        }
    };
}

kinds! {
    ConfigMap "v1" "configmaps",
    Namespace "v1" "namespaces",
    PersistentVolumeClaim "v1" "persistentvolumeclaims",
    Pod "v1" "pods",
    ResourceQuota "v1" "resourcequotas",
    Secret "v1" "secrets",
    Service "v1" "services",
    ControllerRevision "apps/v1" "controllerrevisions",
    Deployment "apps/v1" "deployments",
    StatefulSet "apps/v1" "statefulsets",
    SelfSubjectAccessReview "authorization.k8s.io/v1" "selfsubjectaccessreviews",
    FleetAction "ballast.dev/v1alpha1" "fleetactions",
    FleetBudget "ballast.dev/v1alpha1" "fleetbudgets",
    FleetCluster "ballast.dev/v1alpha1" "fleetclusters",
    FleetWorkload "ballast.dev/v1alpha1" "fleetworkloads",
    Job "batch/v1" "jobs",
    Lease "coordination.k8s.io/v1" "leases",
    Event "events.k8s.io/v1" "events",
    PodDisruptionBudget "policy/v1" "poddisruptionbudgets",
}

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.name() == name)
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(self, Self::Namespace | Self::FleetBudget | Self::FleetCluster | Self::SelfSubjectAccessReview)
    }

    pub(crate) fn has_generation(self) -> bool {
        matches!(self, Self::StatefulSet | Self::Job | Self::PodDisruptionBudget)
            || self.api_version().starts_with("ballast.dev/")
    }

    pub fn key(self, namespace: &str, name: &str) -> Key {
        Key { kind: self, namespace: if self.is_namespaced() { namespace } else { "" }.into(), name: name.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl Key {
    /// Another object of the same namespace.
    pub fn beside(&self, kind: Kind, name: &str) -> Self {
        kind.key(&self.namespace, name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind.name(), self.namespace, self.name)
    }
}
