//! Proxies that fail on request: one that understands the Kubernetes API, and one for any TCP connection.

mod api;
mod link;

pub use api::{ApiProxy, Fault, Request};
pub use link::{Direction, LinkProxy};
