//! The life of a change: asking for a permit, journalling it, and reporting on it.

pub mod approval;
pub mod cursor;
pub mod exposure;
pub mod interruption;
pub mod journal;
pub mod overdue;
pub mod permit;
pub mod preflight;
pub mod reporter;
