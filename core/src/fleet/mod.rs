//! The hub's decisions, about who may change and when.

mod merge;
mod render;
mod revision;

pub use render::{HubSecret, HubSecrets, Obstacle, Renderer, derive_override};
pub use revision::{Content, Inputs, Origin, Snapshot, Source, Sources, Tokens};
