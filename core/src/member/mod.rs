//! A member's decisions. The agent reads, asks one of these, and makes the one write that it names.
//!
//! - What there is: [`view`], [`json`], [`marks`]; and how work stops short: [`snag`].
//! - Preflight: [`bounds`], [`ownership`], [`desired`], [`configuration`], [`secrets`], [`diff`], [`assess`],
//!   [`claims`], [`services`], [`isolation`], [`strays`], [`needs`], [`providers`], [`quota`], [`disruption`], [`strategy`],
//!   [`pod_security`], [`repeats`], [`malformed`].
//! - Starting and ending a change: [`preflight`], [`permit`], [`approval`], [`journal`]; and reporting on it:
//!   [`standing`], [`overdue`].
//! - Running one: [`cursor`], [`roll`], [`probation`], [`health`], [`deadlines`], [`recreate`], [`growth`], [`jobs`].

pub mod approval;
pub mod assess;
pub mod bounds;
pub mod claims;
pub mod configuration;
pub mod cursor;
pub mod deadlines;
pub mod desired;
pub mod diff;
pub mod disruption;
pub mod growth;
pub mod health;
pub mod isolation;
pub mod jobs;
pub mod journal;
pub mod json;
pub mod malformed;
pub mod marks;
pub mod needs;
pub mod overdue;
pub mod ownership;
pub mod permit;
pub mod pod_security;
pub mod preflight;
pub mod probation;
pub mod providers;
pub mod quota;
pub mod recreate;
pub mod repeats;
pub mod roll;
pub mod secrets;
pub mod services;
pub mod snag;
pub mod standing;
pub mod strategy;
pub mod strays;
pub mod view;

#[cfg(test)]
mod tests;
