//! The shipped controller and agents against a model of Kubernetes, under faults. A seed fixes a whole run. See
//! `docs/simulation.md`.
//!
//! - `determinism` gives a run its clock and its randomness. Each run is a process, which `seeds` starts.
//! - `world` holds the clusters. `daemons` reach them through `api`, and each other through `network`.
//! - `story` has a `user` edit a `design` among `faults`, and then comes to an `ending`.
//! - `referee` holds every write to the promises.

mod api;
mod chance;
mod daemons;
mod design;
mod determinism;
mod ending;
mod faults;
mod network;
mod referee;
mod seeds;
mod story;
mod user;
mod world;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};
use rustix::process::{Resource, Rlimit, setrlimit};
use tracing::{Level, Metadata};
use tracing_subscriber::{
    filter::filter_fn,
    fmt::{layer, time::uptime},
    prelude::*,
};

const MOST_CPU_SECONDS: u64 = 60;

fn main() -> ExitCode {
    if let Ok(seed) = std::env::var("BALLAST_SEED") {
        run(seed.parse().expect("BALLAST_SEED is a number"));
    }
    let tests = vec![
        Trial::test("every_promise_holds_under_faults_and_every_run_converges", seeds::all_keep_every_promise),
        Trial::test("a_seed_always_gives_the_same_events", seeds::each_gives_the_same_events),
    ];
    libtest_mimic::run(&Arguments::from_args(), tests).exit_code()
}

/// Prints the run's events, and on standard error its tally or why it failed.
fn run(seed: u64) -> ! {
    let runtime = determinism::runtime(seed);
    // A loop that never waits would keep the clock from moving, and so the run from ever ending.
    setrlimit(Resource::Cpu, Rlimit { current: Some(MOST_CPU_SECONDS), maximum: Some(MOST_CPU_SECONDS) }).unwrap();
    // The daemons abort on a panic, too.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{} ({})", panic.payload_as_str().unwrap_or_default(), panic.location().unwrap());
        std::process::exit(1);
    }));
    let is_told =
        |it: &Metadata| *it.level() <= Level::INFO || it.is_event() && it.target().starts_with("ballast_agent");
    let events = layer().with_timer(uptime()).with_level(false).with_target(false).with_ansi(false);
    tracing_subscriber::registry().with(events.with_filter(filter_fn(is_told))).init();
    tokio::task::LocalSet::new().block_on(&runtime, async {
        story::tell().await;
        eprintln!("{}", serde_json::json!(world::world().tally));
        std::process::exit(0)
    })
}
