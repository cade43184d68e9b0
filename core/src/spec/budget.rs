//! The spec of a FleetBudget, and the arithmetic of its windows.

use std::time::Duration;

use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::{Timestamp, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Limit, Span, Spec, check_label, invalid, is_default, require,
    units::above_zero,
    validate::{check_limit, check_selector},
};
use crate::{outcome::Failure, selector::Selector};

/// A limit across workloads. A target is one workload in one cluster, and starts to change only when every budget
/// that matches it has room.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.maxDomains) || has(self.per)",
    "message": "maxDomains needs per",
}]))]
pub struct BudgetSpec {
    /// The FleetWorkloads that it covers, by their labels. All, if left out.
    pub workloads: Selector,
    /// Only workloads of these namespaces. Unlike a label, a tenant cannot change that.
    #[serde(skip_serializing_if = "is_default")]
    pub namespaces: Vec<String>,
    /// The FleetClusters that it covers. All, if left out.
    pub clusters: Selector,
    /// A cluster label: each of its values is a domain with limits of its own. `ballast.dev/cluster` makes each
    /// cluster one. Clusters that lack the label share a domain.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(pattern(super::LABEL_KEY_PATTERN))]
    pub per: Option<String>,
    /// The most targets of a domain being changed: a count or a percentage.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(transform = above_zero)]
    pub max_concurrent: Option<Limit>,
    /// The most targets of a domain being changed, degraded or unreachable: a count or a percentage.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(transform = above_zero)]
    pub max_unavailable: Option<Limit>,
    /// The most domains being changed at once.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub max_domains: Option<u32>,
    /// When work may start. At any time, if there is none. A rollback never waits for a window.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub windows: Vec<Window>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Window {
    /// When it opens: minute, hour, day of month, month and day of week.
    #[schemars(length(max = 128), extend("x-kubernetes-validations" = [{
        "rule": format!("self.matches('{}')", cron_pattern()),
        "message": "must be a cron line of five fields, such as '0 2 * * 1-4'",
    }]))]
    pub cron: String,
    /// How long it stays open.
    pub duration: Span,
    /// An IANA name, such as `Europe/Berlin`. Defaults to UTC.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 64), pattern("^[A-Za-z][A-Za-z0-9_/+-]*$"), extend("x-kubernetes-validations" = [{
        "rule": "self != 'Local' && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0",
        "message": "must be an IANA time zone, such as Europe/Berlin",
    }]))]
    pub time_zone: Option<String>,
}

fn cron_pattern() -> String {
    let fields = [
        "[0-5]?[0-9]",
        "[01]?[0-9]|2[0-3]",
        "0?[1-9]|[12][0-9]|3[01]|l",
        "0?[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec",
        "([0-7]|sun|mon|tue|wed|thu|fri|sat)(#[1-5l])?",
    ];
    let items = fields.map(|value| format!("([*]|({value})(-({value}))?)(/[1-9][0-9]?)?"));
    format!("(?i)^{}$", items.map(|item| format!("{item}(,{item})*")).join(" +"))
}

/// A window that has been read.
#[derive(Clone, Debug)]
pub struct Schedule {
    cron: Cron,
    duration: Duration,
    zone: TimeZone,
}

impl Schedule {
    fn new(window: &Window, field: &str) -> Result<Self, Failure> {
        // The parser takes a bare `,` or `+` for a list of nothing, and would then search millennia for a match.
        let mut items = window.cron.split_whitespace().flat_map(|list| list.split(','));
        require(
            items.all(|item| !item.trim_matches('+').is_empty()),
            format!("{field}.cron"),
            "has a list with an empty item",
        )?;
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
        let cron = parser.parse(&window.cron).map_err(|error| invalid(format!("{field}.cron"), error.to_string()))?;
        let zone = window.time_zone.as_deref().unwrap_or("UTC");
        let zone = TimeZone::get(zone)
            .map_err(|_| invalid(format!("{field}.timeZone"), format!("{zone:?} is not an IANA time zone")))?;
        require(!window.duration.0.is_zero(), format!("{field}.duration"), "must be above zero")?;
        let schedule = Self { cron, duration: window.duration.0, zone };
        require(schedule.opening_after(Timestamp::UNIX_EPOCH).is_some(), format!("{field}.cron"), "never comes")?;
        Ok(schedule)
    }

    fn opening_after(&self, time: Timestamp) -> Option<Timestamp> {
        let whole = Timestamp::from_second(time.as_second()).ok()?.to_zoned(self.zone.clone());
        self.cron.iter_after(whole).map(|opening| opening.timestamp()).find(|opening| *opening > time)
    }

    /// Whether it is open, and when to ask again. It stays open for `duration` of real time, whatever the clocks do.
    pub fn at(&self, now: Timestamp) -> (bool, Option<Timestamp>) {
        match now.checked_sub(self.duration).ok().and_then(|since| self.opening_after(since)) {
            Some(opening) if opening <= now => (true, opening.checked_add(self.duration).ok()),
            opening => (false, opening),
        }
    }
}

impl BudgetSpec {
    pub fn schedules(&self) -> Result<Vec<Schedule>, Failure> {
        self.windows.iter().zip(0..).map(|(window, i)| Schedule::new(window, &format!("spec.windows[{i}]"))).collect()
    }
}

impl Spec for BudgetSpec {
    fn validate(&self) -> Result<(), Failure> {
        check_selector(&self.workloads, "spec.workloads")?;
        check_selector(&self.clusters, "spec.clusters")?;
        self.per.iter().try_for_each(|key| check_label(key, "", "spec.per"))?;
        check_limit(self.max_concurrent, "spec.maxConcurrent")?;
        check_limit(self.max_unavailable, "spec.maxUnavailable")?;
        check_limit(self.max_domains.map(Limit::Count), "spec.maxDomains")?;
        require(self.max_domains.is_none() || self.per.is_some(), "spec.maxDomains", "needs `per`")?;
        self.schedules().map(drop)
    }
}
