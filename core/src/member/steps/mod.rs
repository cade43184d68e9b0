//! Running a plan: which pod may stop, and when a step is done or has failed.

pub mod deadlines;
pub mod growth;
pub mod health;
pub mod jobs;
pub mod probation;
pub mod recreate;
pub mod roll;
