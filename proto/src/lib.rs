//! The wire contract between Ballast's controller and its agents.
