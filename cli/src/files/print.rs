//! Writes YAML that kubectl reads back unchanged, and that holds no control character.

use serde_json::Value;

use super::scalar;
use crate::term::{is_harmful, json_escaped};

/// The keys that say what an object or a list item is go first.
const LEADING: [&str; 4] = ["apiVersion", "kind", "name", "metadata"];

pub fn to_yaml(document: &Value) -> String {
    let mut out = String::new();
    write(&mut out, document, 0);
    out
}

/// Writes `value` from the current column. Its further lines are indented by `indent`.
fn write(out: &mut String, value: &Value, indent: usize) {
    let margin = " ".repeat(indent);
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_by_key(|(key, _)| (LEADING.iter().position(|it| it == key).unwrap_or(LEADING.len()), *key));
            for (i, (key, value)) in fields.into_iter().enumerate() {
                out.extend([if i > 0 { &margin } else { "" }, &word(key), ":"]);
                match value {
                    Value::Object(fields) if !fields.is_empty() => out.extend(["\n", &margin, "  "]),
                    Value::Array(items) if !items.is_empty() => out.extend(["\n", &margin, "  "]),
                    _ => out.push(' '),
                }
                write(out, value, indent + 2);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (i, item) in items.iter().enumerate() {
                out.extend([if i > 0 { &margin } else { "" }, "- "]);
                write(out, item, indent + 2);
            }
        }
        Value::String(text) if suits_a_block(text) => {
            out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
            for line in text.lines() {
                out.extend([if line.is_empty() { "" } else { &margin }, line, "\n"]);
            }
        }
        Value::String(text) => out.extend([&word(text), "\n"]),
        other => out.extend([&other.to_string(), "\n"]),
    }
}

fn suits_a_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.ends_with("\n\n")
        && !text.contains(|c| is_harmful(c) && c != '\n' && c != '\t')
}

fn word(text: &str) -> String {
    let quantity = text.starts_with(|c: char| c.is_ascii_digit()) && text.chars().all(|c| c.is_ascii_alphanumeric());
    let plain = (quantity || text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/'))
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=~@+".contains(c))
        && !text.ends_with(':')
        && scalar::resolve(text).is_some_and(|it| it.is_string());
    if plain { text.into() } else { json_escaped(&Value::from(text).to_string()) }
}
