//! Ballast's agent: a member cluster's I/O.
