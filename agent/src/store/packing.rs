//! A record as Secrets: gzipped JSON in one, or for a record too large for that in several.
//!
//! The further parts are written first, under names that are never used twice, and the first Secret then names them.
//! So the one write to that Secret still replaces the whole record.

use std::io::{Read, Write as _};

use anyhow::{Context, Result, ensure};
use ballast_core::{id::ObjectId, member::json::Object};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde_json::{Value, json};

use super::Record;

const WHOLE: &str = "1";
const IN_PARTS: &str = "2";
const FORMAT_LABEL: &str = "ballast.dev/format";
pub const RECORD_LABEL: &str = "ballast.dev/record";
/// The value of that label on a further part.
pub const PART: &str = "part";
/// The names of the further parts, in order, with commas between.
const PARTS_ANNOTATION: &str = "ballast.dev/parts";
const KEY: &str = "record.json.gz";
/// A Secret holds 1 MiB.
const PART_BYTES: usize = 1_000_000;

pub struct Packed {
    pub first: Value,
    pub parts: Vec<Value>,
}

pub fn encode<T: Record>(value: &T) -> Result<Packed> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(&serde_json::to_vec(value)?)?;
    let (packed, name) = (packer.finish()?, value.secret_name());
    let secret = |name: &str, kind: &str, bytes: &[u8]| {
        let format = if packed.len() > PART_BYTES { IN_PARTS } else { WHOLE };
        json!({
            "apiVersion": "v1", "kind": "Secret",
            "metadata": {"name": name, "labels": {RECORD_LABEL: kind, FORMAT_LABEL: format}},
            "data": {KEY: BASE64_STANDARD.encode(bytes)},
        })
    };
    let (head, rest) = packed.split_at(packed.len().min(PART_BYTES));
    let part = |bytes| secret(&format!("{name}-{:016x}", rand::random::<u64>()), PART, bytes);
    let (mut first, parts): (_, Vec<_>) = (secret(&name, T::KIND, head), rest.chunks(PART_BYTES).map(part).collect());
    first.annotate(PARTS_ANNOTATION, parts.iter().map(Value::name).collect::<Vec<_>>().join(","));
    Ok(Packed { first, parts })
}

pub fn parts_of(first: &Value) -> Vec<ObjectId> {
    let names = first.annotation(PARTS_ANNOTATION).into_iter().flat_map(|names| names.split(','));
    names.filter(|name| name.starts_with(first.name())).map(|name| ObjectId::core("Secret", name)).collect()
}

pub fn has_known_format(first: &Value) -> bool {
    matches!(first.label(FORMAT_LABEL), Some(WHOLE | IN_PARTS))
}

impl Packed {
    pub fn json(&self) -> Result<Vec<u8>> {
        let format = self.first.label(FORMAT_LABEL).unwrap_or("none");
        ensure!(has_known_format(&self.first), "it has format {format}, and this agent reads {WHOLE} and {IN_PARTS}");
        let mut packed = Vec::new();
        for secret in [&self.first].into_iter().chain(&self.parts) {
            BASE64_STANDARD.decode_vec(secret["data"][KEY].as_str().unwrap_or_default(), &mut packed)?;
        }
        let mut json = Vec::new();
        GzDecoder::new(&packed[..]).read_to_end(&mut json)?;
        Ok(json)
    }

    pub fn decode<T: Record>(&self) -> Result<T> {
        // serde's own message may quote a value.
        let damaged = |error: serde_json::Error| anyhow::anyhow!("it is damaged at column {}", error.column());
        let read = || serde_json::from_slice(&self.json()?).map_err(damaged);
        read().with_context(|| format!("cannot read the {} in Secret/{}", T::KIND, self.first.name()))
    }
}
