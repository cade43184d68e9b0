//! Finds the value that an API server could not decode. Its complaint says what is wrong, but not where.

use serde_json::Value;

use crate::{member::interruption::ApiCause, quantity::Quantity};

/// Fields that hold a quantity, and maps of them.
const QUANTITIES: &[&str] = &["sizeLimit", "divisor", "averageValue"];
const QUANTITY_MAPS: &[&str] =
    &["limits", "requests", "overhead", "hard", "capacity", "min", "max", "default", "defaultRequest"];
/// Fields that take a number or a text, and whose type the server checks only as it decodes them.
const NUMBER_OR_TEXT: &[&str] = &["port", "targetPort", "minAvailable", "maxUnavailable", "maxSurge"];

/// Is given a value with its key and that of its parent.
type Suspect = fn(&str, &str, &Value) -> bool;

/// `object` is what was sent.
pub fn cause(complaint: &str, object: &Value) -> Option<ApiCause> {
    let says = |words| complaint.contains(words);
    let (is_suspect, wanted): (Suspect, _) = if says("quantities must match") || says("unable to parse quantity") {
        (is_bad_quantity, "a quantity, such as 512Mi, 1G or 250m")
    } else if says("cannot convert float64") || says("cannot unmarshal number") {
        (is_fraction, "a whole number")
    } else if says("cannot unmarshal bool") {
        (|_, key, value| NUMBER_OR_TEXT.contains(&key) && value.is_boolean(), "a number or a text")
    } else if says("illegal base64") {
        (is_bad_base64, "base64")
    } else {
        return None;
    };
    let field = find(["", ""], object, is_suspect)?;
    let field = field.trim_start_matches('.').into();
    Some(ApiCause { reason: "FieldValueInvalid".into(), field, message: format!("must be {wanted}") })
}

fn find([parent, key]: [&str; 2], value: &Value, is_suspect: Suspect) -> Option<String> {
    match value {
        Value::Object(fields) => {
            fields.iter().find_map(|(name, it)| Some(format!(".{name}{}", find([key, name], it, is_suspect)?)))
        }
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(i, it)| Some(format!("[{i}]{}", find([key, ""], it, is_suspect)?)))
        }
        Value::Null => None,
        _ => is_suspect(parent, key, value).then(String::new),
    }
}

fn holds_quantity(parent: &str, key: &str) -> bool {
    QUANTITY_MAPS.contains(&parent) || QUANTITIES.contains(&key)
}

fn is_bad_quantity(parent: &str, key: &str, value: &Value) -> bool {
    holds_quantity(parent, key) && Quantity::from_json(value).is_none()
}

fn is_fraction(parent: &str, key: &str, value: &Value) -> bool {
    !holds_quantity(parent, key) && value.as_f64().is_some_and(|number| number.fract() != 0.0)
}

fn is_bad_base64(parent: &str, _: &str, value: &Value) -> bool {
    let text = value.as_str().unwrap_or_default().replace(['\r', '\n'], "");
    let is_sound = text.trim_end_matches('=').chars().all(|c| c.is_ascii_alphanumeric() || "+/".contains(c));
    parent == "binaryData" && !(is_sound && text.len().is_multiple_of(4))
}
