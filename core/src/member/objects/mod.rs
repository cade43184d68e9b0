//! Reading objects, and what to write for them.

pub mod configuration;
pub mod desired;
pub mod diff;
pub mod json;
pub mod kind;
pub mod labels;
pub mod malformed;
pub mod ownership;
pub mod repeats;
pub mod secrets;
pub mod strategy;
pub mod strays;
pub mod typed;
pub mod view;
