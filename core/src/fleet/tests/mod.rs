//! The scheduler against a model of the agents. `world` is the model, and checks the promises at every grant.

mod control;
mod corners;
mod formats;
mod ledger;
mod limits;
mod properties;
mod rendering;
mod restores;
mod rollouts;
mod world;
