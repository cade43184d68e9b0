//! What an API server was asked to do, from its own audit log.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::SystemTime;

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::cluster::MACHINERY;

pub(crate) const LOG: &str = "audit.log";
const WRITE_VERBS: [&str; 5] = ["create", "update", "patch", "delete", "deletecollection"];

/// A request that an API server answered. What does not apply to it is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub user: String,
    pub user_agent: String,
    /// As RBAC has it: a server-side apply is a `patch`, an eviction a `create`.
    pub verb: String,
    /// The plural, such as `statefulsets`.
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub dry_run: bool,
    pub code: u16,
    /// When the request arrived.
    pub at: SystemTime,
}

impl Write {
    /// Accepted, and not a dry run. It may still have left the object as it was.
    pub fn took_effect(&self) -> bool {
        self.is_write() && !self.dry_run && (200..300).contains(&self.code)
    }

    pub(crate) fn is_write(&self) -> bool {
        WRITE_VERBS.contains(&self.verb.as_str()) && !is_question(&self.resource)
    }

    fn parse(line: &[u8]) -> Result<Option<Self>> {
        let event: Value = serde_json::from_slice(line)?;
        let text = |pointer| event.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
        // A watch is logged at both ends, and counts when it starts.
        if (event["verb"] == "watch") != (event["stage"] == "ResponseStarted") {
            return Ok(None);
        }
        Ok(Some(Self {
            user: text("/user/username"),
            user_agent: text("/userAgent"),
            verb: text("/verb"),
            resource: text("/objectRef/resource"),
            subresource: text("/objectRef/subresource"),
            namespace: text("/objectRef/namespace"),
            name: text("/objectRef/name"),
            dry_run: is_dry_run(&text("/requestURI"), &event["requestObject"]),
            code: event["responseStatus"]["code"].as_u64().unwrap_or_default().try_into()?,
            at: text("/requestReceivedTimestamp").parse::<Timestamp>()?.into(),
        }))
    }
}

/// Token and access reviews are sent as creates, but store nothing.
pub(crate) fn is_question(resource: &str) -> bool {
    ["tokenreviews", "accessreviews", "rulesreviews", "selfsubjectreviews"].iter().any(|it| resource.ends_with(it))
}

/// A delete or an eviction may ask for a dry run in its body in place of its query.
pub(crate) fn is_dry_run(query: &str, body: &Value) -> bool {
    query.split(['?', '&']).any(|pair| pair == "dryRun=All")
        || body["dryRun"][0] == "All"
        || body["deleteOptions"]["dryRun"][0] == "All"
}

pub(crate) fn policy(reads: bool) -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "users": [MACHINERY, "system:apiserver"]},
            // With their bodies, for `is_dry_run`.
            {"level": "Request", "verbs": ["delete", "deletecollection"]},
            {"level": "Request", "resources": [{"group": "", "resources": ["pods/eviction"]}]},
            {"level": "Metadata", "verbs": WRITE_VERBS},
            {"level": if reads { "Metadata" } else { "None" }},
        ],
    })
}

/// Parses each line once, however often it is asked.
pub(crate) struct Log {
    path: PathBuf,
    parsed: Mutex<(u64, Vec<Write>)>,
}

impl Log {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self { path, parsed: Mutex::default() }
    }

    pub(crate) fn select(&self, wanted: impl Fn(&Write) -> bool) -> Result<Vec<Write>> {
        let (offset, entries) = &mut *self.parsed.lock().unwrap();
        let mut file = BufReader::new(File::open(&self.path).context("cannot open the audit log")?);
        file.seek(SeekFrom::Start(*offset))?;
        let mut line = Vec::new();
        // The last line may be half written.
        while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            entries.extend(Write::parse(&line).context("cannot read the audit log")?);
            *offset += line.len() as u64;
            line.clear();
        }
        Ok(entries.iter().filter(|entry| wanted(entry)).cloned().collect())
    }
}
