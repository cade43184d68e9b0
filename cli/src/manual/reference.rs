//! Writes `docs/reference.md` from the CRDs, the programs' flags and the constants that set limits.

use ballast_resources::crds;
use clap::{Arg, Command, CommandFactory};
use serde_json::{Value, json};

use super::read;

const INTRODUCTION: &str = "\
# Reference

[Fields](#fields), [flags](#flags) and [limits](#limits). This page is generated from the code, by
`BALLAST_UPDATE_DOCS=1 cargo test -p ballast-cli manual`.

## Fields

All four kinds are `ballast.dev/v1alpha1`. An unknown field is refused. A field in **bold** is required, if its parent is
there. A *selector* has `matchLabels` and `matchExpressions`, as in Kubernetes. A *duration* is such as `30s` or `1h30m`.
";

/// What is limited, and the file and the constant that set the limit.
const LIMITS: &[(&str, &str, &str)] = &[
    ("A workload's manifests and overrides, as JSON", "core/src/spec/mod.rs", "MAX_MANIFEST_BYTES"),
    (
        "What a revision's overrides make, over all clusters",
        "core/src/fleet/revisions/renderer.rs",
        "MAX_RENDERED_BYTES",
    ),
    ("A workload's Secrets for one cluster, in base64", "core/src/fleet/revisions/renderer.rs", "MAX_SECRET_BYTES"),
    ("Nesting in a manifest", "core/src/spec/mod.rs", "MAX_NESTING"),
    ("Characters in a StatefulSet's name", "core/src/spec/contents.rs", "LONGEST_SET_NAME"),
    ("Replicas of a StatefulSet", "agent/src/inspect/sets.rs", "MOST_REPLICAS"),
    ("Revisions kept of a workload, besides those in use", "core/src/fleet/mod.rs", "HISTORY"),
    ("Actions kept of a workload, of those made with `generateName`", "controller/src/leader/controls.rs", "HISTORY"),
    ("Entries of `status.attention`", "core/src/fleet/status.rs", "MAX_ATTENTION"),
    ("Permits and failures in the ledger", "core/src/fleet/mod.rs", "MAX_LEDGER_ENTRIES"),
    ("Unused approvals of risks in the ledger", "core/src/fleet/actions/approvals.rs", "MOST_APPROVALS"),
    ("Ledger writes a second", "controller/src/leader/mod.rs", "LEDGER_WRITES_PER_SECOND"),
    ("Wait for every cluster's preflight", "core/src/fleet/mod.rs", "PREFLIGHT_TIMEOUT"),
    ("A new leader's wait for the agents", "core/src/fleet/mod.rs", "WARM_UP"),
    ("Wait for a cluster's answer to `plan`", "controller/src/hub.rs", "PREVIEW_DEADLINE"),
    ("Plans that one cluster is asked at once", "controller/src/outbox.rs", "MAX_PREVIEWS"),
    ("A message between controller and agent", "proto/src/lib.rs", "MAX_MESSAGE_BYTES"),
    ("A request to join or to renew a certificate", "controller/src/limiter.rs", "MAX_OPEN_CALL_BYTES"),
    ("One report", "proto/src/lib.rs", "MAX_REPORT_BYTES"),
    ("Reports in a message", "controller/src/link/stream.rs", "MAX_REPORTS_PER_MESSAGE"),
    ("An agent's reports a second", "controller/src/link/stream.rs", "REPORTS_PER_SECOND"),
    ("An agent's reports in a burst", "controller/src/link/stream.rs", "REPORT_BURST"),
    ("Connections that carry no cluster's stream", "controller/src/limiter.rs", "MAX_COUNTED"),
    ("Streams on a connection", "controller/src/server.rs", "MAX_STREAMS_PER_CONNECTION"),
    ("Operators' credentials being checked at once", "controller/src/operator/access.rs", "MOST_CHECKS"),
    ("A watch, before the caller's rights are checked anew", "controller/src/operator/mod.rs", "WATCH_LIFETIME"),
    ("A file that `ballast` reads", "cli/src/files.rs", "MAX_FILE_BYTES"),
    ("Nesting in such a file", "cli/src/files/yaml.rs", "MAX_NESTING"),
];

pub fn page() -> String {
    let mut page = INTRODUCTION.to_owned();
    for crd in crds().iter().map(|crd| json!(crd.spec)) {
        let (names, schema) = (&crd["names"], &crd["versions"][0]["schema"]["openAPIV3Schema"]);
        let [kind, short, scope] = [&names["kind"], &names["shortNames"][0], &crd["scope"]].map(text);
        let scope = if scope == "Cluster" { "Cluster-scoped" } else { scope };
        page += &format!("\n### {kind}\n\n{} {scope}; short name `{short}`.\n", text(&schema["description"]));
        let rows = ["spec", "status"].into_iter().flat_map(|part| fields(part, &schema["properties"][part]));
        page += &table(["Field", "Type", "Meaning"], rows);
    }

    let cli = crate::Cli::command();
    page += "\n## Flags\n\nAll three programs find Kubernetes as kubectl does.\n";
    page += &flags("### ballast", &cli);
    page.extend(cli.get_subcommands().map(|it| flags(&format!("#### ballast {}", it.get_name()), it)));
    page += &flags("### ballast-controller", &ballast_controller::Options::command());
    page += &flags("### ballast-agent", &ballast_agent::Options::command());

    page += "\n## Limits\n";
    page + &table(["What", "At most"], LIMITS.iter().map(|(what, file, name)| [(*what).into(), constant(file, name)]))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let line = |cells: [String; N]| format!("| {} |\n", cells.map(|it| it.replace('|', "\\|")).join(" | "));
    let rows: String = rows.map(line).collect();
    if rows.is_empty() { rows } else { format!("\n{}|{}\n{rows}", line(header.map(Into::into)), "---|".repeat(N)) }
}

/// A row for each field below `path`. Selectors are explained once, and counts where they first appear.
fn fields(path: &str, schema: &Value) -> Vec<[String; 3]> {
    if schema["type"] == "array" {
        return fields(&format!("{path}[]"), &schema["items"]);
    }
    let mut rows = Vec::new();
    let explained = type_of(schema) == "selector" || path == "status.stages[].clusters";
    for (name, field) in schema["properties"].as_object().filter(|_| !explained).into_iter().flatten() {
        let required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
        let (path, bold) = (format!("{path}.{name}"), if required && path.starts_with("spec") { "**" } else { "" });
        rows.push([format!("{bold}`{path}`{bold}"), type_of(field), text(&field["description"]).into()]);
        rows.extend(fields(&path, field));
    }
    rows
}

fn type_of(schema: &Value) -> String {
    match (&schema["enum"], &schema["maxItems"]) {
        (Value::Array(names), _) => Vec::from_iter(names.iter().map(|it| format!("`{}`", text(it)))).join(", "),
        (_, Value::Number(most)) => format!("list, up to {most}"),
        _ if schema["type"] == "array" => "list".into(),
        _ if schema["properties"].get("matchLabels").is_some() => "selector".into(),
        _ if schema["x-kubernetes-int-or-string"] == true => "count or percentage".into(),
        _ if text(&schema["x-kubernetes-validations"][0]["message"]).contains("duration") => "duration".into(),
        _ => text(&schema["type"]).into(),
    }
}

fn flags(heading: &str, command: &Command) -> String {
    let about = command.get_about().map(|text| format!("\n{text}.\n")).unwrap_or_default();
    let after = command.get_after_help().map(|text| format!("\n```text\n{text}\n```\n")).unwrap_or_default();
    format!("\n{heading}\n{about}{}{after}", table(["Argument", "Meaning"], command.get_arguments().map(flag)))
}

fn flag(arg: &Arg) -> [String; 2] {
    let takes_value = arg.get_action().takes_values();
    let choices = Vec::from_iter(arg.get_possible_values().iter().map(|it| it.get_name().to_owned()));
    let named =
        arg.get_value_names().map_or_else(|| arg.get_id().as_str().to_uppercase(), |names| names[0].to_string());
    let value = takes_value.then(|| if choices.is_empty() { named } else { choices.join("|") });
    let words = [arg.get_short().map(|it| format!("-{it},")), arg.get_long().map(|it| format!("--{it}")), value];
    let default = arg.get_default_values().first().filter(|_| takes_value && !arg.is_hide_default_value_set());
    let meaning = [
        arg.get_help().map(|help| format!("{help}.")),
        arg.is_required_set().then(|| "Required.".into()),
        default.map(|value| format!("Default: `{}`.", value.display())),
        arg.get_env().map(|name| format!("Variable: `{}`.", name.display())),
    ];
    let join = |parts: &[Option<String>]| Vec::from_iter(parts.iter().flatten().cloned()).join(" ");
    [format!("`{}`", join(&words)), join(&meaning)]
}

/// A constant's value, from its source: most are private to their crates.
fn constant(file: &str, name: &str) -> String {
    let source = read(file);
    let (_, rest) = source.split_once(&format!("const {name}: ")).unwrap_or_else(|| panic!("{file} has no {name}"));
    let value = rest.split(['=', ';']).nth(1).unwrap().trim();
    match Vec::from_iter(value.split([' ', '(', ')']).filter(|word| !word.is_empty()))[..] {
        [count] => count.replace('_', ","),
        [count, "<<", "10"] | [count, "*", "1024"] => format!("{count} KiB"),
        [count, "<<", "20"] => format!("{count} MiB"),
        ["Duration::from_secs", count] => format!("{count} s"),
        ["Duration::from_mins", count] => format!("{count} min"),
        _ => panic!("cannot read {name} = {value}"),
    }
}
