//! A member's decisions. The agent reads, asks one of these, and makes the one write that it names.
//!
//! - What there is: [`view`], [`json`], [`marks`]; and how work stops short: [`snag`].
//! - Preflight: [`bounds`], [`ownership`], [`desired`], [`configuration`], [`secrets`], [`diff`], [`assess`],
//!   [`needs`], [`quota`], [`disruption`], [`strategy`], [`pod_security`], [`repeats`], [`malformed`].
//! - Starting and ending a change: [`preflight`], [`permit`], [`journal`]; and reporting on it: [`standing`].
//! - Running one: [`cursor`], [`roll`], [`health`], [`recreate`], [`growth`], [`jobs`].

pub mod assess;
pub mod bounds;
pub mod configuration;
pub mod cursor;
pub mod desired;
pub mod diff;
pub mod disruption;
pub mod growth;
pub mod health;
pub mod jobs;
pub mod journal;
pub mod json;
pub mod malformed;
pub mod marks;
pub mod needs;
pub mod ownership;
pub mod permit;
pub mod pod_security;
pub mod preflight;
pub mod quota;
pub mod recreate;
pub mod repeats;
pub mod roll;
pub mod secrets;
pub mod snag;
pub mod standing;
pub mod strategy;
pub mod view;

#[cfg(test)]
mod tests;
