//! The README's demo, and the manual as a reader types it.

use std::{env, fs, os::unix::fs::symlink, process::Stdio};

use ballast_cli::sandbox::program;
use futures::future::join_all;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::harness::*;

/// The demo checks its own tour, and prints the lines that point a shell at its fleet.
#[tokio::test]
async fn getting_started_works_as_written_on_the_fleet_that_the_demo_leaves() {
    let mut demo = Command::new(program("ballast").unwrap());
    let mut demo = demo.arg("demo").stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let (mut lines, mut said) = (BufReader::new(demo.stdout.take().unwrap()).lines(), String::new());
    while !said.contains("ballast status") {
        let line = lines.next_line().await.unwrap().unwrap_or_else(|| panic!("the demo ended:\n{said}"));
        said += &(line + "\n");
    }
    let exports: Vec<_> = said.lines().filter(|line| line.starts_with("  export ")).collect();

    let home = fleet().await.lab().dir().join("reader");
    fs::create_dir(&home).unwrap();
    symlink(fs::canonicalize("deploy/examples/chart").unwrap(), home.join("chart")).unwrap();
    symlink(ballast_lab::helm().await.unwrap(), home.join("helm")).unwrap();
    let path = format!("{}:{}", home.display(), env::var("PATH").unwrap());
    let shell = async |code: &str| {
        let mut bash = Command::new("bash");
        bash.current_dir(&home).env_clear().env("HOME", &home).env("PATH", &path).kill_on_drop(true);
        bash.args(["-eo", "pipefail", "-c", &format!("{}\n{code}", exports.join("\n"))]);
        let output =
            tokio::time::timeout(std::time::Duration::from_secs(300), bash.output()).await.expect(code).unwrap();
        assert!(output.status.success(), "{code}{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };

    let mut printed = String::new();
    for block in fs::read_to_string("docs/getting-started.md").unwrap().split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", code) => printed += &shell(code).await,
            ("yaml", code) => fs::write(home.join("rollout.yaml"), code).unwrap(),
            (other, _) => panic!("nothing runs a block of {other}"),
        }
    }
    for promised in ["store revision 1: Ready, 2 of 2", "+ redis:7.4", "no difference", "cache revision 1: Ready"] {
        assert_contains(&printed, promised);
    }
    assert_contains(&shell("ballast status store -n data").await, "approved by");
    assert_eq!(shell("helm list --short -n data --kube-context eu-1").await, "");
}

#[tokio::test]
async fn the_daemons_have_every_metric_that_the_manual_lists() {
    let fleet = fleet().await;
    let case = Case::one("measured").await;
    case.roll_out(&Workload::db().replicas(1)).await;
    // A family has no line until it has a member.
    case.apply(&Workload::db().replicas(1).image("unpullable")).await;
    case.reports("ImagePullFailed").await;
    let page = fs::read_to_string("docs/observability.md").unwrap();
    // No agent of the shared fleet is ever refused.
    let listed = page.split(['`', '{']).filter(|code| code.starts_with("ballast_") && !code.contains("refusals"));
    let listed: Vec<_> = listed.collect();
    assert!(listed.len() >= 15);
    for name in listed {
        let is_served = async || {
            let pages = join_all(fleet.daemons().map(|daemon| daemon.admin("/metrics"))).await;
            let line = format!("# TYPE {} ", name.trim_end_matches("_total"));
            pages.into_iter().any(|page| page.unwrap().contains(&line)).then_some(())
        };
        case.until(name, is_served).await;
    }
}
