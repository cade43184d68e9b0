//! Preflight: what a revision would do to this cluster, and whether it may.

pub mod agent_limits;
pub mod assess;
pub mod claims;
pub mod disruption;
pub mod isolation;
pub mod needs;
pub mod pod_security;
pub mod providers;
pub mod quota;
pub mod services;
