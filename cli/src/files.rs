//! The one reader of users' files. It gives the objects that kubectl would read from them.

mod print;
mod scalar;
mod yaml;

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
pub use print::to_yaml;
use serde_json::Value;

const MAX_FILE_BYTES: u64 = 32 << 20;

/// An object, and where it came from, for messages.
pub struct Document {
    pub origin: String,
    pub object: Value,
}

impl Document {
    pub fn kind(&self) -> &str {
        self.object["kind"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.object["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.object["metadata"]["namespace"].as_str().filter(|it| !it.is_empty())
    }

    pub fn is(&self, api_version: &str, kind: &str) -> bool {
        self.object["apiVersion"] == api_version && self.kind() == kind
    }

    /// Such as `db.yaml: Service/db`.
    pub fn place(&self) -> String {
        format!("{}: {}/{}", self.origin, self.kind(), self.name())
    }
}

/// Reads files, the manifests directly in folders, and `-` for standard input.
pub fn read(paths: &[PathBuf]) -> Result<Vec<Document>> {
    let mut documents = Vec::new();
    for path in paths {
        for file in if path.is_dir() { manifests_in(path)? } else { vec![path.clone()] } {
            let (origin, bytes) = match file.to_str() {
                Some("-") => ("standard input".into(), limited(io::stdin())),
                _ => (file.display().to_string(), File::open(&file).map_err(Into::into).and_then(limited)),
            };
            let objects = bytes.and_then(|bytes| parse(&bytes)).with_context(|| origin.clone())?;
            documents.extend(objects.into_iter().map(|object| Document { origin: origin.clone(), object }));
        }
    }
    ensure!(!documents.is_empty(), "the input has no objects");
    Ok(documents)
}

/// Reads a file of one document that need not be a whole object.
pub fn fragment(path: &Path) -> Result<Value> {
    let mut documents = yaml::documents(&decode(&limited(File::open(path)?)?)?)?;
    documents.retain(|document| !document.is_null());
    ensure!(documents.len() == 1, "it must hold one document, and holds {}", documents.len());
    Ok(documents.remove(0))
}

fn manifests_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = listed.with_context(|| folder.display().to_string())?;
    files.retain(|it| it.is_file() && it.extension().is_some_and(|it| it == "yaml" || it == "yml" || it == "json"));
    files.sort();
    Ok(files)
}

fn limited(source: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
    Ok(bytes)
}

/// No error quotes the input, which may hold passwords.
pub fn parse(bytes: &[u8]) -> Result<Vec<Value>> {
    let text = decode(bytes)?;
    // JSON is YAML, but for a stream of objects with no `---` between them.
    let documents = match serde_json::Deserializer::from_str(&text).into_iter().collect() {
        Ok(json) if text.trim_start().starts_with('{') => json,
        _ => yaml::documents(&text)?,
    };
    let mut objects = Vec::new();
    for (document, number) in documents.into_iter().filter(|it| !it.is_null()).zip(1..) {
        collect(document, &mut objects).with_context(|| format!("document {number}"))?;
    }
    Ok(objects)
}

/// UTF-8, or what a byte-order mark says: PowerShell's `>` writes UTF-16.
fn decode(bytes: &[u8]) -> Result<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks();
        String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok().filter(|_| rest.is_empty())
    };
    let text = match bytes {
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => String::from_utf8(rest.into()).ok(),
    };
    // The parser would take a NUL for the end of the file.
    text.filter(|text| !text.contains('\0')).context("it is not text in UTF-8; save it in that encoding")
}

fn collect(mut document: Value, objects: &mut Vec<Value>) -> Result<()> {
    ensure!(document.is_object(), "it is not a Kubernetes object");
    for field in ["apiVersion", "kind"] {
        ensure!(document[field].as_str().is_some_and(|it| !it.is_empty()), "it has no `{field}`");
    }
    if document["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && document.get("items").is_some() {
        return match document["items"].take() {
            Value::Null => Ok(()),
            Value::Array(items) => (items.into_iter().enumerate())
                .try_for_each(|(i, item)| collect(item, objects).with_context(|| format!("items[{i}]"))),
            _ => bail!("`items` is not a list"),
        };
    }
    ensure!(
        document["metadata"]["name"].as_str().is_some_and(|it| !it.is_empty()),
        "it has no `metadata.name` as text"
    );
    for field in ["labels", "annotations"] {
        let map = &document["metadata"][field];
        ensure!(map.is_null() || map.is_object(), "`metadata.{field}` is not a map");
    }
    let namespace = &document["metadata"]["namespace"];
    ensure!(namespace.is_null() || namespace.is_string(), "`metadata.namespace` is not text; put it in quotes");
    objects.push(document);
    Ok(())
}

#[cfg(test)]
mod tests;
