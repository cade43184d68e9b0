//! `cargo bench` prints every table; `cargo bench -- NAME...` prints only those. Method and figures are in
//! docs/performance.md.

#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../support/mod.rs"]
mod support;

mod bare;
mod commands;
mod crowd;
mod figures;
mod hub;
mod members;
mod scheduler;

use anyhow::{Result, ensure};

const TABLES: &[&str] =
    &["rollout", "sets", "scaling", "workloads", "scheduler", "fleet", "restart", "large", "growth", "commands"];

#[tokio::main]
async fn main() -> Result<()> {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    ensure!(chosen.iter().all(|name| TABLES.contains(&name.as_str())), "the tables are {}", TABLES.join(", "));
    for table in TABLES.iter().copied().filter(|table| chosen.is_empty() || chosen.iter().any(|name| name == table)) {
        println!("\n## {table}\n\n| Measure | Result | Mark |\n|---|---|---|");
        match table {
            "rollout" => members::rollout().await?,
            "sets" => members::sets().await?,
            "scaling" => members::scaling().await?,
            "scheduler" => scheduler::decisions()?,
            "fleet" => hub::fleet().await?,
            "restart" => hub::restart().await?,
            "large" => hub::large().await?,
            "growth" => hub::growth().await?,
            "commands" => commands::all().await?,
            _ => members::workloads().await?,
        }
    }
    Ok(())
}
