//! Ballast's vocabulary and decisions, free of I/O.
