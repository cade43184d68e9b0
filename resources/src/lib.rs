//! What Ballast keeps on a hub: its four kinds, as the Kubernetes client sees them, their [`revisions`], and
//! invitations to [`join`].
//!
//! A spec is held as JSON text and parsed on request, so that one malformed object cannot break a list or a watch.
//! For the same reason the rest is read leniently.

mod crd;
pub mod join;
pub mod revisions;

use std::borrow::Cow;

use ballast_core::{
    id::{Uid, WorkloadKey},
    outcome::{Failure, FailureReason},
    spec::{
        ActionSpec, ActionStatus, BudgetSpec, BudgetStatus, ClusterSpec, ClusterStatus, Spec, WorkloadSpec,
        WorkloadStatus,
    },
};
pub use crd::crds;
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use kube::{
    Resource,
    core::{ObjectMeta, TypeMeta},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

pub const GROUP: &str = "ballast.dev";
pub const VERSION: &str = "v1alpha1";
/// Keeps a deleted FleetWorkload until its clusters have been told.
pub const FINALIZER: &str = "ballast.dev/leave";
/// On a FleetWorkload: the trace of the pipeline that applied it, which the rollout's trace links to.
pub const TRACEPARENT_ANNOTATION: &str = "ballast.dev/traceparent";

macro_rules! kind {
    ($kind:ident, $plural:literal, $scope:ty, $spec:ty, $status:ty) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub struct $kind {
            #[serde(rename = "apiVersion", default)]
            api_version: String,
            #[serde(default)]
            kind: String,
            #[serde(deserialize_with = "ballast_core::lenient::part")]
            pub metadata: ObjectMeta,
            #[serde(default, skip_serializing_if = "Option::is_none")]
            spec: Option<Box<RawValue>>,
            #[serde(default, deserialize_with = "ballast_core::lenient::part")]
            #[serde(skip_serializing_if = "Option::is_none")]
            pub status: Option<$status>,
        }

        impl $kind {
            pub fn new(name: &str, spec: &$spec) -> Self {
                let TypeMeta { api_version, kind } = TypeMeta::resource::<Self>();
                let metadata = ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() };
                let spec = Some(serde_json::value::to_raw_value(spec).expect("a spec is plain JSON"));
                Self { api_version, kind, metadata, spec, status: None }
            }

            /// The spec as it was written, valid or not.
            pub fn raw_spec(&self) -> Result<Value, Failure> {
                serde_json::from_str(self.spec.as_ref().map_or("{}", |spec| spec.get()))
                    .map_err(|error| FailureReason::InvalidSpec.because(error.to_string()).at("spec"))
            }

            pub fn spec(&self) -> Result<$spec, Failure> {
                <$spec>::parse(&self.raw_spec()?)
            }
        }

        impl Resource for $kind {
            type DynamicType = ();
            type Scope = $scope;

            fn kind(_: &()) -> Cow<'_, str> {
                stringify!($kind).into()
            }

            fn group(_: &()) -> Cow<'_, str> {
                GROUP.into()
            }

            fn version(_: &()) -> Cow<'_, str> {
                VERSION.into()
            }

            fn plural(_: &()) -> Cow<'_, str> {
                $plural.into()
            }

            fn meta(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

kind!(FleetWorkload, "fleetworkloads", NamespaceResourceScope, WorkloadSpec, WorkloadStatus);
kind!(FleetCluster, "fleetclusters", ClusterResourceScope, ClusterSpec, ClusterStatus);
kind!(FleetBudget, "fleetbudgets", ClusterResourceScope, BudgetSpec, BudgetStatus);
kind!(FleetAction, "fleetactions", NamespaceResourceScope, ActionSpec, ActionStatus);

impl FleetWorkload {
    pub fn key(&self) -> WorkloadKey {
        key_of(&self.metadata)
    }

    /// The spec, after every check that the controller makes, those of its manifests included.
    pub fn checked_spec(&self) -> Result<WorkloadSpec, Failure> {
        WorkloadSpec::read(&self.key(), &self.raw_spec()?)
    }
}

pub fn key_of(metadata: &ObjectMeta) -> WorkloadKey {
    WorkloadKey::new(metadata.namespace.as_deref().unwrap_or_default(), metadata.name.as_deref().unwrap_or_default())
}

pub fn uid_of(metadata: &ObjectMeta) -> Uid {
    metadata.uid.as_deref().unwrap_or_default().into()
}
