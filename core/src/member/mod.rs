//! A member's decisions. The agent reads, asks one of these, and makes the one write that it names.
//!
//! The folders only group the modules; each module's path is `member::NAME`.
//!
//! - `objects`: reading objects, and what to write for them.
//! - `checks`: preflight: what a revision would do to this cluster, and whether it may.
//! - `change`: the life of a change: asking for a permit, journalling it, and reporting on it.
//! - `steps`: running a plan: which pod may stop, and when a step is done or has failed.

mod change;
mod checks;
mod objects;
mod steps;
#[cfg(test)]
mod tests;

pub use change::*;
pub use checks::*;
pub use objects::*;
pub use steps::*;
