//! The well-known fields of Kubernetes' kinds, by name. Metadata is in [`Object`](super::json::Object).
//!
//! A view borrows an object's JSON and parses nothing ahead. So it costs nothing to make, and works on a manifest that
//! the API server has yet to check: a field that is missing, or of the wrong shape, reads as absent.

mod claim;
mod controllers;
mod limits;
mod network;
mod pod;

pub use claim::Claim;
pub use controllers::{Deployment, Job, PodOwner, StatefulSet};
pub use limits::{DisruptionBudget, Quota, Scope};
pub use network::{NetworkPolicy, Service, ServicePort};
pub use pod::{Container, PodObject, PodSpec, Reference, Resources, Volume, VolumeMount};
