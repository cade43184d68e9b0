//! Ballast's vocabulary and every decision, as plain synchronous functions. Time is an argument.
//!
//! - The vocabulary: [`id`], [`outcome`], [`selector`], [`quantity`], [`bundle`]; and [`lenient`] reading.
//! - What users write: [`spec`].
//! - What hub and member tell each other: [`link`], [`findings`], [`plan`].
//! - The hub's decisions, about who may change and when: [`fleet`].
//! - A member's decisions, about objects and pods: [`member`].

pub mod bundle;
pub mod findings;
pub mod fleet;
pub mod id;
pub mod lenient;
pub mod link;
pub mod member;
pub mod outcome;
pub mod plan;
pub mod quantity;
#[cfg(test)]
mod samples;
pub mod selector;
pub mod spec;
mod words;
