//! Ballast as users install it: both charts, by Helm, on real nodes, looking after real containers.
//!
//! It needs root and the packages of `.ci/install`, so it runs only by name:
//!
//!     cargo test --test real_nodes [PART-OF-A-NAME]
//!
//! The program must isolate itself before any test starts, so it has a `main` in place of the usual harness.

mod charts;
mod etcd;
mod fleet;
mod hooks;
#[allow(dead_code, unused_imports, reason = "the other tests use the rest")]
#[path = "../support/mod.rs"]
mod support;
mod web;

use std::{panic::AssertUnwindSafe, process::ExitCode, time::Instant};

use anyhow::{Result, ensure};
use futures::{
    FutureExt,
    future::{LocalBoxFuture, join_all},
};

use crate::fleet::Fleet;

type Test = (&'static str, fn(&Fleet) -> LocalBoxFuture<'_, Result<()>>);

macro_rules! tests {
    ($($test:path),* $(,)?) => { &[$((stringify!($test), |fleet| $test(fleet).boxed_local())),*] };
}

/// The tests of a round run together. One that disturbs the daemons comes after those that it would disturb.
const ROUNDS: &[&[Test]] = &[
    tests![
        hooks::an_exec_hook_is_refused_up_front_until_the_chart_grants_it,
        hooks::draining_cuts_no_request_short_though_the_same_rollout_without_it_does,
        hooks::an_idle_pod_stops_only_once_the_proxy_has_let_go_of_it,
        hooks::a_failed_before_stop_stops_nothing_and_puts_the_label_back,
        hooks::a_failed_after_start_rolls_back,
        hooks::the_primary_goes_last,
        hooks::a_pod_that_is_down_needs_no_drain,
    ],
    tests![
        etcd::etcd_loses_no_write_through_an_upgrade_a_recreate_and_a_rollback,
        hooks::the_label_comes_back_though_the_agent_is_killed_in_mid_drain,
    ],
    tests![charts::the_dashboard_and_alerts_name_only_metrics_that_the_daemons_have],
    tests![charts::upgrading_ballast_in_mid_rollout_restarts_no_extra_pod_and_passes_no_limit],
    tests![charts::the_daemons_run_as_restricted_pods_and_lack_no_right],
    tests![charts::uninstalling_leaves_workloads_running_and_a_new_install_resumes],
];

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let chosen = |(name, _): &&Test| name.contains(&filter);
    let count = ROUNDS.iter().copied().flatten().filter(chosen).count();
    ensure!(count > 0, "no test has {filter:?} in its name");

    let (helm, ()) = tokio::try_join!(ballast_lab::helm(), etcd::fetch())?;
    if let Some(code) = ballast_lab::node::isolate().await? {
        return Ok(code);
    }
    let started = Instant::now();
    let fleet = Fleet::start(helm).await?;
    if let Err(error) = fleet.install().await {
        println!("{}", fleet.describe().await);
        return Err(error);
    }
    println!("installed on real nodes in {:.0?}", started.elapsed());

    let mut failed = 0;
    for round in ROUNDS {
        let passed = join_all(round.iter().filter(chosen).map(|test| run(test, &fleet))).await;
        if passed.contains(&false) {
            failed += passed.iter().filter(|passed| !**passed).count();
            println!("{}", fleet.describe().await);
        }
    }
    println!("{} passed; {failed} failed; finished in {:.0?}", count - failed, started.elapsed());
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn run((name, test): &Test, fleet: &Fleet) -> bool {
    let started = Instant::now();
    let result = AssertUnwindSafe(test(fleet)).catch_unwind().await;
    match &result {
        Ok(Ok(())) => println!("test {name} ... ok ({:.0?})", started.elapsed()),
        Ok(Err(error)) => println!("test {name} ... FAILED: {error:#}"),
        Err(_) => println!("test {name} ... FAILED: it panicked"),
    }
    matches!(result, Ok(Ok(())))
}
