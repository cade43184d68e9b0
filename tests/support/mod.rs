//! What the end-to-end tests and the benchmark share: objects to roll out, and a plain client to look with.

pub mod objects;
pub mod puppet;
pub mod workload;

pub use ballast_core::member::json::Object;
pub use objects::Objects;
pub use workload::Workload;
