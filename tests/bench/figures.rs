//! Printing what was measured.

use std::{fmt::Display, time::Duration};

use anyhow::Result;
use ballast_cli::sandbox::Daemon;

pub fn row(measure: &str, result: impl Display, mark: &str) {
    println!("| {measure} | {result} | {mark} |");
}

pub fn median(samples: &[Duration]) -> Duration {
    let mut sorted = samples.to_vec();
    sorted.sort();
    sorted[sorted.len() / 2]
}

/// The median, and the whole range.
pub fn spread(samples: &[Duration]) -> String {
    let millis = |time: Option<&Duration>| time.map_or(0.0, |time| time.as_secs_f64() * 1e3);
    let [median, least, most] = [Some(&median(samples)), samples.iter().min(), samples.iter().max()].map(millis);
    format!("{median:.0} ms ({least:.0} to {most:.0}, n = {})", samples.len())
}

pub fn resident_mib(daemon: &Daemon) -> Result<f64> {
    Ok(daemon.process().resident_bytes()? as f64 / f64::from(1 << 20))
}

pub fn seconds(time: Duration) -> String {
    format!("{:.2} s", time.as_secs_f64())
}
