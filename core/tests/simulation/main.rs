//! Ballast's real decisions, in thin stand-ins for its two daemons, against a model of Kubernetes and under faults.
//! A seed fixes a whole run. See `docs/simulation.md`.
//!
//! - `kubernetes`: the model. `site`: one workload's part of it, as its agent sees it.
//! - `agent`, `hub`: the stand-ins. `bugs`: mistakes that can be planted in them.
//! - `world`, `env`: links, turns, time and chance.
//! - `story`, `faults`: what users and bad luck do.
//! - `promises`: what must hold.

mod agent;
mod bugs;
mod env;
mod faults;
mod hub;
mod kubernetes;
mod promises;
mod site;
mod story;
mod world;

use std::{panic::catch_unwind, thread};

use bugs::Bug;
use promises::{Broken, Promise};
use story::Story;

const SEEDS: u64 = 2000;
const SEEDS_TO_CATCH_A_BUG: u64 = 2000;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Gives the count of steps, or what went wrong.
fn run(seed: u64, tracing: bool) -> Result<usize, String> {
    let told = catch_unwind(|| {
        let mut story = Story::new(seed, None, tracing);
        story.tell().map(|()| story.steps).map_err(|Broken(promise, how)| format!("{promise:?}: {how}"))
    });
    told.unwrap_or_else(|_| Err("it panicked".into())).map_err(|why| format!("BALLAST_SEED={seed}: {why}"))
}

#[test]
fn every_promise_holds_under_faults_and_every_run_converges() {
    let replay = setting("BALLAST_SEED").filter(|_| setting("BALLAST_SEEDS").is_none());
    let first = setting("BALLAST_SEED").unwrap_or(0);
    let seeds = first..first + setting("BALLAST_SEEDS").unwrap_or(if replay.is_some() { 1 } else { SEEDS });
    let width = thread::available_parallelism().unwrap().get();
    let runs: Vec<_> = thread::scope(|scope| {
        let share = |first| {
            let runs = seeds.clone().skip(first).step_by(width).map(|seed| run(seed, replay.is_some()));
            scope.spawn(|| runs.map(|run| run.map_err(|why| println!("{why}")).ok()).collect::<Vec<_>>())
        };
        let threads: Vec<_> = (0..width).map(share).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(runs.iter().filter(|run| run.is_none()).count(), 0, "runs failed");
    println!("{} seeds, {} steps", runs.len(), runs.iter().flatten().sum::<usize>());
}

#[test]
fn a_seed_always_gives_the_same_run() {
    (0..20).for_each(|seed| assert_eq!(run(seed, false), run(seed, false)));
}

/// Some seed must break this promise with the bug, and keep every promise without it.
fn assert_caught(bug: Bug, promise: Promise) {
    let breaks = |seed: &u64| Story::new(*seed, Some(bug), false).tell().is_err_and(|Broken(it, _)| it == promise);
    let seed = (0..SEEDS_TO_CATCH_A_BUG).find(breaks).expect("no seed caught it");
    println!("{bug:?} is caught by seed {seed}");
    run(seed, false).unwrap();
}
