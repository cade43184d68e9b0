//! A model of Kubernetes, for the simulation in `tests/simulation`. It has no I/O and no clock, and shares no decision
//! with Ballast. `tests/e2e/model.rs` holds it against a real control plane.
//!
//! - `store` keeps the objects and tells of each change. `kinds` are those that it knows.
//! - `verbs` are the API server's writes, with `admission` and the `managed_fields` of server-side apply.
//! - `controllers` say what Kubernetes could do next by itself. The caller chooses when, and in which order.

mod admission;
mod controllers;
mod kinds;
mod managed_fields;
mod store;
mod verbs;

pub use controllers::{Act, Move, claims_of, image_of, is_up, ordinal_of, replicas_of, selects};
pub use kinds::{Key, Kind};
pub use store::{Cluster, Event};
pub use verbs::{Refusal, Reply, Write};
