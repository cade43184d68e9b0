//! Kubernetes quantities, compared exactly: `1024Mi` equals `1Gi`, and no float is involved.

use std::str::FromStr;

use serde_json::Value;

/// An amount in thousandths, rounded up as Kubernetes rounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Quantity(pub i128);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity")]
pub struct NotAQuantity(String);

impl Quantity {
    pub const ONE: Self = Self(1000);

    /// Manifests write quantities as text or as numbers.
    pub fn from_json(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => parse(text),
            Value::Number(number) => parse(&number.to_string()),
            _ => None,
        }
    }
}

impl FromStr for Quantity {
    type Err = NotAQuantity;

    fn from_str(text: &str) -> Result<Self, NotAQuantity> {
        parse(text).ok_or_else(|| NotAQuantity(text.into()))
    }
}

fn parse(text: &str) -> Option<Quantity> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let position = |suffixes: &[&str]| suffixes.iter().position(|it| *it == suffix).map(|index| index as i32);
    let (twos, tens) = if let Some(index) = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (10 * (index + 1), 0)
    } else if let Some(index) = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, 3 * (index - 3))
    } else {
        (0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)
    };
    let tens = tens.checked_add(3)?.checked_sub(fraction.len().try_into().ok()?)?;
    let (amount, scale) = (digits.checked_mul(1 << twos)?, 10u128.checked_pow(tens.unsigned_abs())?);
    let thousandths = if tens < 0 { amount.div_ceil(scale) } else { amount.checked_mul(scale)? };
    thousandths.try_into().ok().map(Quantity)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_amount_are_equal() {
        for (a, b) in
            [("1024Mi", "1Gi"), ("1000m", "1"), ("1.5Gi", "1536Mi"), ("1e3", "1k"), (".5", "500m"), ("1n", "1m")]
        {
            assert_eq!(parse(a).unwrap(), parse(b).unwrap(), "{a} and {b}");
        }
        assert!(parse("1G") < parse("1Gi"));
    }

    #[test]
    fn nonsense_and_overflow_are_refused() {
        for text in ["", ".", "Gi", "1GB", "1.2.3", "-1", "1e99", "1e2147483647", "1 Gi", "１"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::samples::seeded())]

        #[test]
        fn any_text_is_refused_or_means_the_same_in_thousandths(
            text in "[+-]?[0-9]{0,42}\\.?[0-9]{0,42}([KMGTPE]i?|[numk]|[eE][+-]?[0-9]{0,11}|.)?",
        ) {
            if let Some(amount) = parse(&text) {
                assert_eq!(parse(&format!("{}m", amount.0)), Some(amount));
            }
        }
    }
}
