use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{parse, to_yaml};

const HEAD: &str = "apiVersion: v1\nkind: Thing\nmetadata: {name: a}\n";

fn thing(spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a"}, "spec": spec})
}

fn error(text: impl AsRef<[u8]>) -> String {
    format!("{:#}", parse(text.as_ref()).unwrap_err())
}

/// Each value on the right is what kubectl 1.34 reads.
#[test]
fn words_mean_what_they_do_to_kubectl() {
    for (yaml, expected) in [
        ("[0755, 0o17, 0X1F, -0b11, 1_000, 08, +1]", json!([493, 15, 31, -3, 1000, 8, 1])),
        ("[1.0, 1e3, .5, 1.10]", json!([1, 1000, 0.5, 1.1])),
        ("[yes, N, on, OFF, ~, yEs, nUll]", json!([true, false, true, false, null, "yEs", "nUll"])),
        ("[1234e567, inf, -inf, 12:30, 2024-01-01]", json!(["1234e567", "inf", "-inf", "12:30", "2024-01-01"])),
        ("['0755', !!str 1, !!int '2', !!binary aGk=, !own 3]", json!(["0755", "1", 2, "hi", "3"])),
        ("{on: a, 0x10: b, 'no': c}", json!({"true": "a", "16": "b", "no": "c"})),
        ("{a: 1, a: 2}", json!({"a": 2})),
        ("[&x {a: 1, b: 1}, {a: 2, <<: *x, b: 2}]", json!([{"a": 1, "b": 1}, {"a": 1, "b": 2}])),
        ("{<<: [{a: 1}, {a: 2, b: 2}]}", json!({"a": 1, "b": 2})),
    ] {
        assert_eq!(parse(format!("{HEAD}spec: {yaml}").as_bytes()).unwrap(), [thing(expected)], "{yaml}");
    }
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let (one, object) = (format!("{HEAD}spec: |\n  é\n  b\n"), thing(json!("é\nb\n")));
    let clean = format!("{one}---\n{one}");
    let utf16 = format!("\u{FEFF}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        clean.replace('\n', "\r\n"),
        format!("\u{FEFF}{clean}"),
        format!("---\n# empty\n---\n{one}--- # next\n---\n{one}...\n"),
        format!("{object}\n{object:#}"),
        format!("{object}\n---\n{object}"),
        json!({"apiVersion": "v1", "kind": "List", "items": [object, object]}).to_string(),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(parse(&bytes).unwrap(), [object.clone(), object.clone()]);
    }
}

#[test]
fn an_error_names_the_place_and_quotes_no_value() {
    let message = error(format!("{HEAD}password: hunter2: x\n"));
    assert!(message.starts_with("line 4") && !message.contains("hunter2"), "{message}");
    assert_eq!(error(format!("{HEAD}---\nkind: Thing")), "document 2: it has no `apiVersion`");
    assert!(error(format!("{HEAD}spec: {{{{ .Values.x }}}}")).contains("not been rendered"));
    assert!(error(b"name: caf\xe9").contains("UTF-8"));
}

#[test]
fn input_that_would_exhaust_memory_or_the_stack_is_refused() {
    let level = |n: usize, items: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(items));
    let aliases =
        |levels, items| format!("{HEAD}a0: &a0 x\n{}", (1..levels).map(|n| level(n, items)).collect::<String>());
    assert!(error(aliases(12, 9)).contains("expands beyond"));
    assert!(error(aliases(200, 1)).contains("nests deeper"));
    assert!(error(format!("{HEAD}spec:\n{}x", "- ".repeat(10_000))).contains("limit"));
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = || {
        prop_oneof!["[-0-9a-fxoynYN_.:+~# ]{0,5}", "[a \t\n#:\r\u{85}\u{1b}-]{0,8}", "<<|null|---|=", any::<String>()]
    };
    let leaf =
        prop_oneof![4 => text().prop_map_into(), 1 => any::<i64>().prop_map_into(), 1 => Just(json!([null, 0.5]))];
    leaf.prop_recursive(3, 24, 4, move |inner: BoxedStrategy<Value>| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map_into(),
            prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn printed_yaml_reads_back_the_same(spec in any_json()) {
        let object = thing(spec);
        let yaml = to_yaml(&object);
        prop_assert!(!yaml.contains(['\x1b', '\r']));
        prop_assert_eq!(parse(yaml.as_bytes()).unwrap(), [object], "{}", yaml);
    }
}
