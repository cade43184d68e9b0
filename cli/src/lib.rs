//! The ballast command.
