//! Ballast's controller: the hub's I/O.

pub mod join;
pub mod resources;
pub mod revisions;

#[cfg(test)]
mod tests;
