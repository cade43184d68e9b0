//! A member's decisions.
