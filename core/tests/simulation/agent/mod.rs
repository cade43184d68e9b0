//! Stands in for the agent, file for file and mostly function for function. Each target is a future that gives up its
//! turn before every request, so that anything may happen between two of them. To kill an agent is to drop them.

mod api;
mod inspect;
mod run;
mod target;

use std::pin::Pin;

pub use api::Api;

pub type Task = Pin<Box<dyn Future<Output = ()>>>;

pub fn spawn(api: Api) -> Task {
    Box::pin(target::Target::new(api).live())
}
