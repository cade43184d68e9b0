use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    fleet::{ClusterInput, Fleet},
    id::WorkloadKey,
    samples,
};

fn set() -> Value {
    json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": {
        "selector": {"matchLabels": {"app": "db"}},
        "template": {"metadata": {"labels": {"app": "db"}}, "spec": {"containers": [{"name": "db"}]}},
    }})
}

fn read(extra: &Value) -> Result<WorkloadSpec, Failure> {
    let mut spec = json!({"clusters": {}, "manifests": [set()]});
    spec.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    WorkloadSpec::read(&WorkloadKey::new("data", "store"), &spec)
}

#[test]
fn a_minimal_workload_has_the_default_policy() {
    assert_eq!(read(&json!({})).unwrap().policy(), crate::link::Policy::default());
}

#[test]
fn each_mistake_is_refused_with_its_field() {
    let with = |kind: &str, metadata: Value| json!({"manifests": [set(), {"apiVersion": "v1", "kind": kind, "metadata": metadata}]});
    let stage = json!({"name": "a", "clusters": {}});
    let deep = (0..MAX_NESTING).fold(json!({}), |inner, _| json!({"a": inner}));
    let set_with = |field: &str, value: Value| {
        let mut set = set();
        set["spec"][field] = value;
        json!({"manifests": [set]})
    };
    let strategy = |strategy: Value| set_with("updateStrategy", strategy);
    let rolling = |settings: Value| strategy(json!({"rollingUpdate": settings}));
    let cases = [
        (rolling(json!({"partition": 1})), "spec.manifests[0].spec.updateStrategy.rollingUpdate.partition", "canary"),
        (set_with("replicas", json!(1u64 << 32)), "spec.manifests[0].spec.replicas", "too large"),
        (json!({"clusters": {"matchLabels": {"site": null}}}), "spec.clusters.matchLabels.site", "null"),
        (json!({"clusters": {"matchLabels": null}}), "spec.clusters.matchLabels", "null"),
        (json!({"clusters": {"matchLabel": {}}}), "spec.clusters.matchLabel", "unknown field"),
        (json!({"clusters": {"matchLabels": {"a b": "c"}}}), "spec.clusters.matchLabels", "key"),
        (json!({"manifests": [set(), set()]}), "spec.manifests", "twice"),
        (json!({"manifests": []}), "spec.manifests", "StatefulSet"),
        (json!({"manifests": [deep]}), "spec.manifests", "nests"),
        (json!({"manifests": [{"a": "x".repeat(MAX_MANIFEST_BYTES)}]}), "spec.manifests", "768 KiB"),
        (with("Secret", json!({"name": "a"})), "spec.manifests[1].kind", "spec.secrets"),
        (with("Pod", json!({"name": "a"})), "spec.manifests[1].kind", "bare Pod"),
        (with("Service", json!({})), "spec.manifests[1].metadata.name", "needs"),
        (with("Service", json!({"name": "a", "namespace": "b"})), "spec.manifests[1].metadata.namespace", "own"),
        (json!({"rollout": {"settle": "5"}}), "spec.rollout.settle", "duration"),
        (json!({"rollout": {"maxFailedClusters": "101%"}}), "spec.rollout.maxFailedClusters", "percentage"),
        (json!({"rollout": {"maxConcurrentClusters": 0}}), "spec.rollout.maxConcurrentClusters", "zero"),
        (json!({"rollout": {"order": ["x"]}}), "spec.rollout.order[0]", "no StatefulSet"),
        (json!({"rollout": {"stages": [stage, stage]}}), "spec.rollout.stages[1].name", "two stages"),
        (json!({"keepLive": [{"path": "spec.replicas"}]}), "spec.keepLive[0].path", "pointer"),
        (json!({"requires": [{"kind": "A"}]}), "spec.requires[0]", "either"),
        (json!({"hooks": [{"beforeStop": [{}]}]}), "spec.hooks[0].beforeStop[0]", "exactly one"),
        (json!({"hooks": [{"trafficLabel": "app"}]}), "spec.hooks[0].trafficLabel", "orphan"),
        (json!({"hooks": [{"trafficLabel": "serving"}]}), "spec.hooks[0].trafficLabel", "no Service"),
        (
            json!({"overrides": [{"clusters": {}, "patches": [{"kind": "Service", "metadata": {"name": "db"}}]}]}),
            "spec.overrides[0].patches[0]",
            "matches no manifest",
        ),
    ];
    for (extra, field, words) in cases {
        let failure = read(&extra).unwrap_err();
        assert!(failure.field == field && failure.message.contains(words), "{field}: {failure}");
    }
}

#[test]
fn a_duration_is_read_only_as_the_schema_has_it() {
    let refused =
        "|0|5|h|-1s|+1s|1.5h|1h 30m| 1s|1s ago|1d|1H|1min|1us|PT1H|01:30:00|30m1h|1s1s|1ms1s|1hs|1h30|100000s";
    for text in refused.split('|') {
        assert!(text.parse::<Span>().is_err(), "{text:?}");
    }
    for (text, printed) in [("0h", "0s"), ("90m", "1h30m"), ("1500ms", "1s500ms"), ("048h", "48h")] {
        assert_eq!(text.parse::<Span>().unwrap().to_string(), printed);
    }
}

fn berlin(cron: &str) -> Schedule {
    let spec = json!({"windows": [{"cron": cron, "duration": "1h", "timeZone": "Europe/Berlin"}]});
    BudgetSpec::parse(&spec).unwrap().schedules().unwrap().remove(0)
}

/// The minutes of a UTC day during which the window is open.
fn open_minutes(schedule: &Schedule, day: &str) -> Vec<u64> {
    let start: Timestamp = format!("{day}T00:00:00Z").parse().unwrap();
    (0..1440).filter(|minute| schedule.at(start + std::time::Duration::from_mins(*minute)).0).collect()
}

#[test]
fn a_window_opens_once_a_night_through_daylight_saving_changes() {
    let nightly = berlin("30 2 * * *");
    assert_eq!(open_minutes(&nightly, "2027-03-27"), Vec::from_iter(90..150));
    // 02:30 does not exist on this night, and comes twice on the next one here.
    assert_eq!(open_minutes(&nightly, "2027-03-28"), Vec::from_iter(60..120));
    assert_eq!(open_minutes(&nightly, "2027-10-31"), Vec::from_iter(30..90));
    assert_eq!(open_minutes(&nightly, "2027-03-29"), Vec::from_iter(30..90));
}

#[test]
fn a_bad_window_is_refused_with_its_field() {
    for (cron, zone, field) in
        [("0 25 * * *", "UTC", "cron"), ("0 0 30 2 *", "UTC", "cron"), ("0 2 * * *", "Mars", "timeZone")]
    {
        let spec = json!({"windows": [{"cron": cron, "duration": "1h", "timeZone": zone}]});
        assert_eq!(BudgetSpec::parse(&spec).unwrap_err().field, format!("spec.windows[0].{field}"));
    }
}

#[test]
fn a_cron_line_with_an_empty_list_is_refused_before_any_search() {
    for cron in [", * * 2 *", "0 4 */5 */5 +"] {
        let refusal = BudgetSpec::parse(&json!({"windows": [{"cron": cron, "duration": "1h"}]})).unwrap_err();
        assert_eq!(refusal.message, "has a list with an empty item");
    }
}

fn full_workload() -> Value {
    let pod = json!({"containers": [{"name": "db", "image": "db:<<cluster.name>>"}]});
    let patch = json!({"kind": "StatefulSet", "metadata": {"name": "db"}, "spec": {"template": {"spec": pod}}});
    let spec = json!({
        "clusters": {},
        "manifests": [set()],
        "overrides": [{"clusters": {}, "patches": [patch]}],
        "keepLive": [{"path": "/spec/replicas"}],
        "rollout": {"settle": "1s", "maxFailedClusters": "1%", "stages": [{"name": "all", "clusters": {}}]},
        "hooks": [{"beforeStop": [{"httpGet": {"port": 80}}]}],
    });
    read(&spec).map(|_| spec).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_duration_is_the_sum_of_its_parts(numbers in prop::array::uniform4(prop::option::of("[0-9]{1,5}"))) {
        let (mut text, mut millis) = (String::new(), 0);
        for (number, (unit, scale)) in numbers.iter().zip([("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)]) {
            if let Some(number) = number {
                text += &format!("{number}{unit}");
                millis += number.parse::<u128>().unwrap() * scale;
            }
        }
        prop_assert_eq!(text.parse().ok().map(|Span(it)| it.as_millis()), (!text.is_empty()).then_some(millis));
    }

    #[test]
    fn a_duration_that_parses_prints_as_itself(text in "([0-9]{0,4}(h|m|s|ms|é)?){0,4}") {
        if let Ok(span) = text.parse::<Span>() {
            prop_assert_eq!(span.to_string().parse(), Ok(span));
        }
    }

    #[test]
    fn a_limit_is_refused_or_is_written_back_as_itself(text in "[+-]?[0-9]{0,3}%?.?", other in samples::json()) {
        for limit in [json!(text), other].into_iter().filter_map(|value| Limit::try_from(value).ok()) {
            prop_assert_eq!(Limit::try_from(Value::from(limit)), Ok(limit));
        }
    }

    #[test]
    fn a_window_is_refused_or_next_changes_in_the_future(
        cron in "((\\*|\\*|[1-5]|[1-3][-,/#][0-6]|\\*/[0-9]|[1-9]?[LW]|.) ){2}([*1L] ){2}[*0-7]",
        duration in "[0-9]{1,5}[hms]",
        zone in "UTC|Europe/Berlin|Australia/Lord_Howe",
        second in 0..4_000_000_000i64,
    ) {
        let now = Timestamp::from_second(second).unwrap();
        match BudgetSpec::parse(&json!({"windows": [{"cron": cron, "duration": duration, "timeZone": zone}]})) {
            Ok(budget) => prop_assert!(budget.schedules().unwrap()[0].at(now).1 > Some(now)),
            Err(failure) => prop_assert!(failure.field.starts_with("spec.windows[0]."), "{failure}"),
        }
    }

    #[test]
    fn a_damaged_workload_is_rendered_or_is_refused_with_a_field(spec in samples::damaged(full_workload())) {
        let key = WorkloadKey::new("data", "store");
        let mut fleet = Fleet::new(None, Timestamp::UNIX_EPOCH);
        fleet.set_cluster(&"a".into(), ClusterInput::default());
        if let Err(failure) = WorkloadSpec::read(&key, &spec).and_then(|spec| fleet.propose(&key, &spec, Default::default())) {
            prop_assert!(failure.field.starts_with("spec"), "{failure}");
        }
    }
}

#[test]
fn an_update_strategy_that_kubernetes_would_refuse_is_refused_with_its_field() {
    for (strategy, field, words) in [
        (json!({"type": "Ondelete"}), ".type", "OnDelete"),
        (json!({"type": "Recreate"}), ".type", "OnDelete"),
        (json!("OnDelete"), "", "invalid type"),
        (json!({"typ": "OnDelete"}), ".typ", "unknown field"),
        (json!({"type": "OnDelete", "rollingUpdate": {}}), ".rollingUpdate", "RollingUpdate"),
        (json!({"rollingUpdate": {"partition": "2"}}), ".rollingUpdate.partition", "type"),
    ] {
        let refusal = super::update_strategy::check(&strategy).unwrap_err();
        assert_eq!(refusal.field, format!("spec.updateStrategy{field}"));
        assert!(refusal.message.contains(words), "{refusal}");
    }
}
