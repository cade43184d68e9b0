//! The real daemons against real API servers, judged by what those servers saw. Nodes and storage are simulated.
//!
//! All tests share one lab. Each has a namespace of its own, and those that hurt a daemon have their own daemon.

mod harness;
#[path = "../support/mod.rs"]
mod support;

mod adoption;
mod bad_builds;
mod claims;
mod configuration;
mod crashes;
mod disasters;
mod drift;
mod failures;
mod governance;
mod jobs;
mod leaving;
mod link;
mod lost_records;
mod manifests;
mod manual;
mod model;
mod neighbours;
mod operators;
mod plans;
mod pod_checks;
mod pod_security;
mod preflight;
mod random_edits;
mod recreate;
mod requests;
mod restores;
mod rollbacks;
mod rolling;
mod services;
mod shards;
mod skew;
mod stale;
mod steering;
mod traces;
mod upgrade;
mod volumes;
