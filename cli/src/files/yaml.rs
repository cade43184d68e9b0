//! Builds values from a YAML parser's events. The parser's own deserializer reads some words, keys and merges
//! differently from kubectl, and quotes the input in its errors.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use super::scalar;

/// With each alias counted as what it stands for.
const MAX_NESTING: usize = 100;
/// Roughly the bytes that the values may take, with anchors and aliases counted as copies.
const MAX_WEIGHT: usize = 128 << 20;
const NODE_WEIGHT: usize = 64;

pub fn documents(text: &str) -> Result<Vec<Value>> {
    let mut reader = Reader { parser: Parser::new_from_str(text), line: 1, anchors: HashMap::new(), weight: 0 };
    let mut documents = Vec::new();
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(documents),
            Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd => reader.anchors.clear(),
            event => documents.push(reader.node(event, 0)?),
        }
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: usize,
    anchors: HashMap<usize, Value>,
    weight: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>> {
        loop {
            let parsed = self.parser.next_event().context("the YAML ends early")?;
            let (event, span) = parsed.map_err(|it| anyhow!("line {}: {}", it.marker().line(), it.info()))?;
            self.line = span.start.line();
            if !matches!(event, Event::Comment(..) | Event::Anchor(..)) {
                return Ok(event);
            }
        }
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Value> {
        self.spend(0, depth)?;
        let (line, anchor) = (self.line, event.anchor_id());
        let value = match event {
            Event::Scalar(text, style, _, tag) => {
                typed(&text, style, tag.as_deref()).with_context(|| format!("line {line}"))?
            }
            Event::SequenceStart(..) => self.sequence(depth + 1)?.into(),
            Event::MappingStart(..) => self.mapping(depth + 1)?.into(),
            Event::Alias(id) => {
                let value = self.anchors.get(&id).with_context(|| format!("line {line}: an anchor contains itself"))?;
                let value = value.clone();
                self.spend_on_copy(&value, depth)?;
                value
            }
            _ => bail!("line {line}: expected a value"),
        };
        if let Some(id) = anchor {
            self.spend_on_copy(&value, depth)?;
            self.anchors.insert(id, value.clone());
        }
        Ok(value)
    }

    fn sequence(&mut self, depth: usize) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(items),
                event => items.push(self.node(event, depth)?),
            }
        }
    }

    /// The last entry of a key wins, whether written or merged. Charts do repeat labels.
    fn mapping(&mut self, depth: usize) -> Result<Map<String, Value>> {
        let mut fields = Map::new();
        loop {
            let event = match self.next()? {
                Event::MappingEnd => return Ok(fields),
                event => event,
            };
            let (line, merge) = (self.line, event.scalar() == Some(("<<", ScalarStyle::Plain)));
            let key = self.node(event, depth)?;
            let event = self.next()?;
            match (key, self.node(event, depth)?) {
                (_, Value::Array(sources)) if merge => {
                    sources.into_iter().rev().try_for_each(|source| merge_into(&mut fields, source, line))?;
                }
                (_, source) if merge => merge_into(&mut fields, source, line)?,
                (Value::String(key), value) => fields.extend([(key, value)]),
                (key @ (Value::Bool(_) | Value::Number(_)), value) => fields.extend([(key.to_string(), value)]),
                _ => bail!("line {line}: a key is not text; is this a template that has not been rendered?"),
            }
        }
    }

    fn spend(&mut self, bytes: usize, depth: usize) -> Result<()> {
        self.weight += NODE_WEIGHT + bytes;
        let line = self.line;
        ensure!(depth <= MAX_NESTING, "line {line}: it nests deeper than the limit of {MAX_NESTING} levels");
        ensure!(self.weight <= MAX_WEIGHT, "line {line}: it expands beyond the limit of {} MiB", MAX_WEIGHT >> 20);
        Ok(())
    }

    fn spend_on_copy(&mut self, value: &Value, depth: usize) -> Result<()> {
        self.spend(value.as_str().map_or(0, str::len), depth)?;
        match value {
            Value::Array(items) => items.iter().try_for_each(|item| self.spend_on_copy(item, depth + 1)),
            Value::Object(fields) => fields.iter().try_for_each(|(key, value)| {
                self.spend(key.len(), depth)?;
                self.spend_on_copy(value, depth + 1)
            }),
            _ => Ok(()),
        }
    }
}

fn merge_into(fields: &mut Map<String, Value>, source: Value, line: usize) -> Result<()> {
    let Value::Object(source) = source else { bail!("line {line}: `<<` needs a map, or a list of maps") };
    fields.extend(source);
    Ok(())
}

fn typed(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value> {
    let resolved = || scalar::resolve(text).context("infinity and NaN have no JSON form; put the value in quotes");
    let Some(tag) = tag else { return if style == ScalarStyle::Plain { resolved() } else { Ok(text.into()) } };
    let fits: fn(&Value) -> bool = match tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() {
        Some("null") => Value::is_null,
        Some("bool") => Value::is_boolean,
        Some("int" | "float") => Value::is_number,
        Some("binary") => {
            let bytes = STANDARD.decode(text.replace(char::is_whitespace, "")).ok().context("it is not base64")?;
            return Ok(String::from_utf8_lossy(&bytes).into());
        }
        _ => return Ok(text.into()),
    };
    Some(resolved()?).filter(fits).context("the value is not of the type that its tag names")
}
