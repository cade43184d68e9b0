//! Runs seeds, each in a process of its own: tokio and the standard library keep counters that no test can reset.

use std::{
    collections::BTreeMap,
    env,
    ops::Range,
    process::{Command, Output, Stdio},
    sync::Mutex,
    thread,
};

use libtest_mimic::Failed;

const SEEDS: Range<u64> = 0..60;
const REPLAYED: Range<u64> = 0..3;

fn run(seed: u64, events: Stdio) -> Output {
    let mut command = Command::new(env::current_exe().unwrap());
    command.env_clear().env("BALLAST_SEED", seed.to_string()).stdout(events).output().unwrap()
}

fn chosen_seeds() -> Range<u64> {
    let Ok(range) = env::var("BALLAST_SEEDS") else { return SEEDS };
    let bounds = range.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    bounds.expect("BALLAST_SEEDS is a range, such as 0..1000")
}

pub fn all_keep_every_promise() -> Result<(), Failed> {
    let (seeds, tally) = (Mutex::new(chosen_seeds()), Mutex::new(BTreeMap::<String, usize>::new()));
    let next_seed = || seeds.lock().unwrap().next();
    let work = || {
        while let Some(seed) = next_seed() {
            let output = run(seed, Stdio::null());
            let counts = if output.status.success() {
                serde_json::from_slice(&output.stderr).unwrap()
            } else {
                println!("BALLAST_SEED={seed}: {} ({})", String::from_utf8_lossy(&output.stderr).trim(), output.status);
                BTreeMap::from([("failed".to_owned(), 1)])
            };
            let mut tally = tally.lock().unwrap();
            counts.into_iter().for_each(|(what, count)| *tally.entry(what).or_default() += count);
        }
    };
    thread::scope(|scope| (0..thread::available_parallelism().unwrap().get()).for_each(|_| drop(scope.spawn(work))));
    let tally = tally.into_inner().unwrap();
    println!("seeds {:?}: {tally:?}", chosen_seeds());
    match tally.get("failed") {
        Some(failed) => Err(format!("{failed} runs broke a promise").into()),
        None if tally.contains_key("rollbacks") => Ok(()),
        None => Err("no run came to a rollback, so they prove little".into()),
    }
}

pub fn each_gives_the_same_events() -> Result<(), Failed> {
    for seed in REPLAYED {
        let [first, second] = [(); 2].map(|()| String::from_utf8(run(seed, Stdio::piped()).stdout).unwrap());
        assert!(first.contains("settled"), "seed {seed} told of no change");
        if first != second {
            let parting = first.lines().zip(second.lines()).find(|(one, other)| one != other);
            return Err(format!("two runs of seed {seed} part at {parting:#?}").into());
        }
    }
    Ok(())
}
