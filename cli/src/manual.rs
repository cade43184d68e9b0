//! Holds the manual against the code. `BALLAST_UPDATE_DOCS=1` rewrites the page that is generated.

mod reference;

use std::{fs, path::PathBuf};

use ballast_core::{
    id::WorkloadKey,
    outcome::{FailureReason, WaitReason},
    spec::{ActionSpec, BudgetSpec, ClusterSpec, Spec, WorkloadSpec},
};
use clap::{Parser, error::ErrorKind};
use serde_json::{Value, json};

use crate::{Cli, files};

const PAGES: [&str; 6] = ["getting-started", "concepts", "reasons", "operations", "observability", "security"];

fn path(from_root: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..").join(from_root)
}

fn read(from_root: &str) -> String {
    fs::read_to_string(path(from_root)).unwrap_or_else(|error| panic!("{from_root}: {error}"))
}

/// The code blocks of one language, each with its page.
fn blocks(language: &str) -> Vec<(&'static str, String)> {
    let of_page = |page| {
        let text = read(&format!("docs/{page}.md"));
        let fenced = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
        fenced.filter(|(tag, _)| *tag == language).map(|(_, code)| (page, code.to_owned())).collect::<Vec<_>>()
    };
    PAGES.into_iter().flat_map(of_page).collect()
}

#[test]
fn the_reference_is_what_the_code_says() {
    let fresh = reference::page();
    if std::env::var_os("BALLAST_UPDATE_DOCS").is_some() {
        fs::write(path("docs/reference.md"), &fresh).unwrap();
    }
    let stale = "docs/reference.md is stale; run `BALLAST_UPDATE_DOCS=1 cargo test -p ballast-cli manual`";
    assert!(read("docs/reference.md") == fresh, "{stale}");
}

#[test]
fn the_page_of_reasons_lists_exactly_those_of_the_code() {
    let page = read("docs/reasons.md");
    let listed = |heading: &str| -> Vec<_> {
        let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
        section.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect()
    };
    assert_eq!(listed("Failures"), Vec::from_iter(FailureReason::ALL.iter().map(|it| it.as_str())));
    assert_eq!(listed("Waits"), Vec::from_iter(WaitReason::ALL.iter().map(|it| it.as_str())));
}

/// A block that begins with `spec:` is a part of a FleetWorkload, and is checked as a part of the canary example.
#[test]
fn every_yaml_example_is_valid() {
    let examples = blocks("yaml");
    assert!(examples.len() >= 5);
    for (page, code) in examples {
        let objects = if code.starts_with("spec:") {
            let mut whole = files::parse(read("deploy/examples/canary.yaml").as_bytes()).unwrap();
            let part = files::parse(format!("apiVersion: v1\nkind: Part\nmetadata: {{name: part}}\n{code}").as_bytes());
            let fields = part.unwrap()[0]["spec"].as_object().unwrap().clone();
            whole[0]["spec"].as_object_mut().unwrap().extend(fields);
            whole
        } else {
            files::parse(code.as_bytes()).unwrap()
        };
        objects.iter().for_each(|it| validate(it).unwrap_or_else(|error| panic!("{page}: {error}\n{code}")));
    }
}

fn validate(object: &Value) -> anyhow::Result<()> {
    let spec = object.get("spec").cloned().unwrap_or(json!({}));
    Ok(match object["kind"].as_str().unwrap() {
        "FleetWorkload" => WorkloadSpec::read(&WorkloadKey::new("data", "store"), &spec).map(drop),
        "FleetBudget" => BudgetSpec::parse(&spec).map(drop),
        "FleetCluster" => ClusterSpec::parse(&spec).map(drop),
        "FleetAction" => ActionSpec::parse(&spec).map(drop),
        other => anyhow::bail!("nothing checks a {other}"),
    }?)
}

#[test]
fn every_command_in_the_manual_is_one_that_ballast_takes() {
    let scripts = blocks("sh");
    let commands: Vec<_> =
        scripts.iter().flat_map(|(_, code)| code.split(['\n', '|', '>', '#'])).map(str::trim).collect();
    let commands: Vec<_> = commands.into_iter().filter(|command| command.starts_with("ballast ")).collect();
    assert!(commands.len() >= 20);
    for command in commands {
        // What stands in quotes is one word.
        let parts = command.split('\'').enumerate();
        let words = parts.flat_map(|(i, part)| if i % 2 == 1 { vec![part] } else { part.split_whitespace().collect() });
        if let Err(error) = Cli::try_parse_from(words) {
            assert_eq!(error.kind(), ErrorKind::DisplayHelp, "{command}\n{error}");
        }
    }
}
