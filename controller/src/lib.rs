//! Ballast's controller: the hub's I/O.
