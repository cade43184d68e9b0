//! `cargo bench` prints every table; `cargo bench -- NAME...` prints only those. Method and figures are in
//! docs/performance.md.

#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../support/mod.rs"]
mod support;

mod bare;
mod crowd;
mod figures;
mod members;
mod scheduler;

use anyhow::{Result, ensure};

const TABLES: [&str; 7] = ["rollout", "sets", "workloads", "scheduler", "fleet", "restart", "large"];

#[tokio::main]
async fn main() -> Result<()> {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    ensure!(chosen.iter().all(|name| TABLES.contains(&name.as_str())), "the tables are {}", TABLES.join(", "));
    for table in TABLES.into_iter().filter(|table| chosen.is_empty() || chosen.iter().any(|name| name == table)) {
        println!("\n## {table}\n\n| Measure | Result | Mark |\n|---|---|---|");
        match table {
            "rollout" => members::rollout().await?,
            "sets" => members::sets().await?,
            "scheduler" => scheduler::decisions()?,
            "fleet" => crowd::fleet().await?,
            "restart" => crowd::restart().await?,
            "large" => crowd::large().await?,
            _ => members::workloads().await?,
        }
    }
    Ok(())
}
