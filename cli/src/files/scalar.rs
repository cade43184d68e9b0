//! What an unquoted word means to Kubernetes, whose dialect is neither YAML 1.1 nor 1.2.

use serde_json::{Number, Value};

/// None for infinity and NaN, which JSON cannot hold.
pub fn resolve(word: &str) -> Option<Value> {
    Some(match word {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => false.into(),
        ".nan" | ".NaN" | ".NAN" => return None,
        _ if matches!(word.strip_prefix(['+', '-']).unwrap_or(word), ".inf" | ".Inf" | ".INF") => return None,
        _ => number(word).map_or_else(|| word.into(), Value::Number),
    })
}

fn number(word: &str) -> Option<Number> {
    if !word.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c))
        || word.starts_with('.') && word.contains('_')
    {
        return None;
    }
    let word = word.replace('_', "").to_ascii_lowercase();
    integer(&word).or_else(|| {
        let float: f64 = word.parse().ok()?;
        // On its way through JSON, 1.0 becomes 1.
        Number::from_f64(float).map(|number| float.to_string().parse().ok().filter(Number::is_i64).unwrap_or(number))
    })
}

fn integer(word: &str) -> Option<Number> {
    let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    let size = i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    Number::from_i128(if word.starts_with('-') { -size } else { size })
}
