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

fn path(from_root: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..").join(from_root)
}

fn read(from_root: &str) -> String {
    fs::read_to_string(path(from_root)).unwrap_or_else(|error| panic!("{from_root}: {error}"))
}

/// Each page's path from the root, and its text.
fn pages() -> Vec<(String, String)> {
    let docs = fs::read_dir(path("docs")).unwrap().map(|it| format!("docs/{}", it.unwrap().file_name().display()));
    let all = docs.chain(["README.md", "CONTRIBUTING.md"].map(String::from)).filter(|page| page.ends_with(".md"));
    all.map(|page| (page.clone(), read(&page))).collect()
}

/// The code blocks of one language, each with its page.
fn blocks(language: &str) -> Vec<(String, String)> {
    let of_page = |(page, text): (String, String)| {
        let fenced = text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
        fenced.filter(|(tag, _)| *tag == language).map(|(_, code)| (page.clone(), code.to_owned())).collect::<Vec<_>>()
    };
    pages().into_iter().flat_map(of_page).collect()
}

/// What stands outside the code blocks.
fn prose(text: &str) -> String {
    text.split("```").step_by(2).collect()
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

/// A block that begins with `spec:` is a part of a FleetWorkload, and is checked as a part of the canary example. So is
/// a list, which is one of hooks. Those of other tools are only parsed.
#[test]
fn every_yaml_example_is_valid() {
    let examples = blocks("yaml");
    assert!(examples.len() >= 5);
    for (page, code) in examples {
        let code =
            if code.starts_with("- ") { format!("spec:\n hooks:\n  {}", code.replace('\n', "\n  ")) } else { code };
        let as_part =
            || files::parse(format!("apiVersion: v1\nkind: Part\nmetadata: {{name: part}}\n{code}").as_bytes());
        let objects = if code.starts_with("spec:") {
            let mut whole = files::parse(read("deploy/examples/canary.yaml").as_bytes()).unwrap();
            // What the hooks select, and take off.
            let manifests = &mut whole[0]["spec"]["manifests"];
            manifests[0]["spec"]["selector"]["serving"] = "true".into();
            for (key, value) in
                [("serving", "true"), ("component", "server"), ("app.kubernetes.io/component", "clickhouse")]
            {
                manifests[1]["spec"]["template"]["metadata"]["labels"][key] = value.into();
            }
            let fields = as_part().unwrap()[0]["spec"].as_object().unwrap().clone();
            whole[0]["spec"].as_object_mut().unwrap().extend(fields);
            whole
        } else if code.starts_with("apiVersion:") {
            files::parse(code.as_bytes()).unwrap()
        } else {
            as_part().unwrap()
        };
        let own = objects.iter().filter(|it| it["apiVersion"].as_str().unwrap().starts_with("ballast"));
        own.for_each(|it| validate(it).unwrap_or_else(|error| panic!("{page}: {error}\n{code}")));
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
        scripts.iter().flat_map(|(_, code)| code.split(['\n', '|', '>', '#', '&'])).map(str::trim).collect();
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

/// A command in a sentence may leave out what it requires, and the value of its last flag.
#[test]
fn every_command_that_a_sentence_names_exists() {
    for (page, text) in pages() {
        for command in prose(&text).split('`').skip(1).step_by(2).filter(|code| code.starts_with("ballast ")) {
            let unknown = [ErrorKind::InvalidSubcommand, ErrorKind::UnknownArgument];
            let error = Cli::try_parse_from(command.split_whitespace()).err();
            assert!(error.is_none_or(|it| !unknown.contains(&it.kind())), "{page}: {command}");
        }
    }
}

#[test]
fn every_value_that_the_manual_sets_is_one_of_a_chart() {
    let schemas = ["agent", "controller"].map(|name| read(&format!("deploy/charts/ballast-{name}/values.schema.json")));
    let schemas = schemas.map(|text| text.parse::<Value>().unwrap());
    // The values of the first page are those of its example, and it is run.
    let pages = pages().into_iter().filter(|(page, _)| page != "docs/getting-started.md");
    let text: String = pages.map(|(_, text)| text).collect();
    let values: Vec<_> = text.split("--set ").skip(1).filter_map(|rest| Some(rest.split_once('=')?.0)).collect();
    assert!(values.len() >= 5);
    for value in values {
        let pointer = format!("/properties/{}", value.replace('.', "/properties/"));
        assert!(schemas.iter().any(|schema| schema.pointer(&pointer).is_some()), "{value}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    for (page, text) in pages() {
        let text = prose(&text);
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path(&page) } else { path(&page).with_file_name(file) };
            let has_heading = || {
                let text = prose(&fs::read_to_string(&target).unwrap());
                text.lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{page}: {link}");
        }
    }
}
