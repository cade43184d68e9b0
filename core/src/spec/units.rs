//! Durations and limits, as users write them.

use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

use jiff::fmt::friendly::{Spacing, SpanParser, SpanPrinter};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Of each number in a duration. It keeps every deadline within the times that can be written.
const MOST_DIGITS: usize = 5;

/// A duration such as `1h30m`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // jiff also reads signs, fractions, spaces and longer words, all of which the hub's schema refuses.
        let mut numbers = text.split(['h', 'm', 's']);
        let is_plain = numbers.all(|it| it.len() <= MOST_DIGITS && it.bytes().all(|byte| byte.is_ascii_digit()));
        match SpanParser::new().parse_unsigned_duration(text) {
            Ok(duration) if is_plain => Ok(Self(duration)),
            Ok(_) | Err(_) => Err(format!("{text:?} is not a duration such as 30s, 10m or 1h30m")),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole_millis = Duration::from_secs(self.0.as_secs()) + Duration::from_millis(self.0.subsec_millis().into());
        f.write_str(&SpanPrinter::new().spacing(Spacing::None).unsigned_duration_to_string(&whole_millis))
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.to_string()
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "maxLength": 32,
            "x-kubernetes-validations": [{
                "rule": "self != '' && self.matches('^([0-9]{1,5}h)?([0-9]{1,5}m)?([0-9]{1,5}s)?([0-9]{1,5}ms)?$')",
                "message": "must be a duration such as 30s, 10m or 1h30m",
            }],
        })
    }
}

/// A count, or a share such as `25%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Value", try_from = "Value")]
pub enum Limit {
    Count(u32),
    Percent(u32),
}

impl Limit {
    /// A share rounds down.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count as usize,
            Self::Percent(percent) => total * percent as usize / 100,
        }
    }

    /// For limits on work, which would never start if a share rounded to nothing.
    pub fn at_least_one_of(self, total: usize) -> usize {
        self.of(total).max(1)
    }

    pub fn is_zero(self) -> bool {
        matches!(self, Self::Count(0) | Self::Percent(0))
    }
}

impl From<Limit> for Value {
    fn from(limit: Limit) -> Self {
        match limit {
            Limit::Count(count) => count.into(),
            Limit::Percent(percent) => format!("{percent}%").into(),
        }
    }
}

impl TryFrom<Value> for Limit {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let count = value.as_u64().and_then(|count| count.try_into().ok()).map(Self::Count);
        let percent = || value.as_str()?.strip_suffix('%')?.parse().ok().filter(|it| *it <= 100).map(Self::Percent);
        count.or_else(percent).ok_or_else(|| format!("{value} is neither a count nor a percentage up to 100%"))
    }
}

impl JsonSchema for Limit {
    fn schema_name() -> Cow<'static, str> {
        "Limit".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 0,
            "maximum": u32::MAX,
            "pattern": "^(100|[1-9]?[0-9])%$",
        })
    }
}

/// Has the API server refuse a limit under which nothing could ever start.
pub(super) fn above_zero(schema: &mut Schema) {
    schema.insert("minimum".into(), 1.into());
    schema.insert("pattern".into(), "^(100|[1-9][0-9]?)%$".into());
}
