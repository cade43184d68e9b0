use std::sync::Arc;

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::world::World;
use crate::{
    bundle::Bundle,
    fleet::{Content, HubSecrets, Obstacle, Snapshot, derive_override, revisions::Renderer},
    selector::Labels,
    spec::{CLUSTER_LABEL, WorkloadSpec},
};

fn set(pod: &Value) -> Value {
    json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": {"template": {"spec": pod}}})
}

fn config(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
}

fn renderer(manifests: &[Value], r#override: &Value) -> Renderer {
    let spec: WorkloadSpec =
        serde_json::from_value(json!({"clusters": {}, "manifests": manifests, "overrides": [r#override]})).unwrap();
    Renderer::new(Arc::new(Snapshot { content: Content::of(&spec, "data").unwrap(), ..Snapshot::default() }))
}

fn render(renderer: &mut Renderer, cluster: &str) -> Result<Arc<Bundle>, Obstacle> {
    let labels = Labels::from([(CLUSTER_LABEL.into(), cluster.into()), ("region".into(), "eu".into())]);
    renderer.render("data", (&cluster.into(), &labels), &HubSecrets::new(), &mut (1 << 20)).map(|(bundle, _)| bundle)
}

fn patched(pod: &Value, patch: &Value) -> Result<Value, Obstacle> {
    let bundle = render(&mut renderer(&[set(pod)], &json!({"clusters": {}, "patches": [set(patch)]})), "a")?;
    Ok(bundle.manifests[0].value()["spec"]["template"]["spec"].take())
}

#[test]
fn lists_merge_by_key_and_directives_delete_and_replace() {
    let env = json!([{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]);
    let pod = json!({
        "containers": [{"name": "db", "args": ["x", "y"], "env": env}, {"name": "sidecar"}],
        "volumes": [{"name": "old"}],
        "nodeSelector": {"a": "1"},
        "affinity": {},
    });
    let patch = json!({
        "containers": [
            {"name": "db", "args": ["z"], "env": [{"name": "B", "value": "3"}]},
            {"name": "sidecar", "$patch": "delete"},
        ],
        "volumes": [{"name": "new"}, {"$patch": "replace"}],
        "nodeSelector": {"$patch": "replace", "b": "2"},
        "affinity": null,
    });
    let env = json!([{"name": "A", "value": "1"}, {"name": "B", "value": "3"}]);
    let wanted = json!({"containers": [{"name": "db", "args": ["z"], "env": env}], "volumes": [{"name": "new"}], "nodeSelector": {"b": "2"}});
    assert_eq!(patched(&pod, &patch), Ok(wanted));
}

#[test]
fn variables_are_filled_in_and_scripts_are_left_alone() {
    let script = "cat <<EOF ${cluster.name} $(cluster) {{ .cluster.name }} >>log";
    let filled = patched(&json!({}), &json!({"a": format!("<<cluster.name>>.<<cluster.labels.region>> {script}")}));
    assert_eq!(filled, Ok(json!({"a": format!("a.eu {script}")})));
    let Err(Obstacle::Refused(failure)) = patched(&json!({}), &json!({"a": "<<cluster.labels.zone>>"})) else {
        panic!()
    };
    assert!(failure.field == "spec.overrides[0].patches[0]" && failure.message.contains("zone"));
}

#[test]
fn a_patch_for_an_object_that_the_cluster_lacks_is_refused() {
    let both = json!({"clusters": {}, "remove": [{"kind": "ConfigMap", "name": "a"}], "patches": [config("a")]});
    let refused = render(&mut renderer(&[set(&json!({})), config("a")], &both), "a");
    assert!(matches!(refused, Err(Obstacle::Refused(failure)) if failure.object == "ConfigMap/a"));
}

#[test]
fn clusters_share_what_is_the_same_for_them() {
    let only_c = json!({"clusters": {"matchLabels": {CLUSTER_LABEL: "c"}}, "add": [config("a")]});
    let mut renderer = renderer(&[set(&json!({}))], &only_c);
    let [a, b, c] = ["a", "b", "c"].map(|cluster| render(&mut renderer, cluster).unwrap());
    assert!(Arc::ptr_eq(&a, &b) && Arc::ptr_eq(&a.manifests[0], &c.manifests[0]) && c.manifests.len() == 2);
}

fn chart() -> impl Strategy<Value = Vec<Value>> {
    let variable = ("[a-d]", prop::option::of("[12]")).prop_map(|(name, value)| match value {
        Some(value) => json!({"name": name, "value": value}),
        None => json!({"name": name, "valueFrom": {"fieldRef": {}}}),
    });
    let container = ("[a-c]", vec(variable, 0..4), vec("[xy]", 0..3))
        .prop_map(|(name, env, args)| json!({"name": name, "env": env, "args": args}));
    (vec(container, 0..3), prop::option::of("[ab]")).prop_map(|(containers, extra)| {
        [set(&json!({"containers": containers}))].into_iter().chain(extra.map(|it| config(&it))).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_derived_override_turns_one_render_into_the_other(base in chart(), other in chart()) {
        let derived = json!(derive_override(&base, &other).unwrap());
        let bundle = render(&mut renderer(&base, &derived), "a").unwrap();
        prop_assert_eq!(bundle.manifests.iter().map(|it| it.value()).collect::<Vec<_>>(), other);
    }
}

#[test]
fn overrides_that_make_too_much_are_refused() {
    let overrides = json!([{"clusters": {}, "patches": [super::world::set("<<cluster.name>>")]}]);
    let content = json!({"manifests": [super::world::set("v1")], "overrides": overrides});
    let snapshot = Snapshot { content: serde_json::from_value(content).unwrap(), ..Default::default() };
    let mut renderer = Renderer::new(snapshot.into());
    renderer.allowance = 400;
    let rendered = ["a", "b"].map(|name| {
        let labels = [(CLUSTER_LABEL.into(), name.into())].into();
        renderer.render("data", (&name.into(), &labels), &Default::default(), &mut (1 << 20)).is_ok()
    });
    assert_eq!(rendered, [true, false]);
}

/// A set of 600 KiB, with this many overrides that give each cluster an image of its own.
fn large(overrides: usize) -> Value {
    let mut set = super::world::set("v1");
    set["metadata"]["annotations"] = json!({"padding": "x".repeat(600 << 10)});
    let patch = json!({"kind": "StatefulSet", "metadata": {"name": "db"}, "spec": super::world::set("<<cluster.name>>")["spec"]});
    json!({"manifests": [set], "overrides": vec![json!({"clusters": {}, "patches": [patch]}); overrides]})
}

#[test]
fn costly_overrides_are_rendered_by_a_job_and_only_once() {
    let mut world = World::new(&["a", "b", "c"]);
    world.check = |world, _, _| assert!(world.members.values().filter(|it| it.wanted().is_some()).count() == 3);
    world.apply("db", "", &large(1));
    world.finish_all();
    assert_eq!(world.begun, ["a", "b", "c"].map(|cluster| ["db", cluster, cluster]));
    world.apply("db", "", &large(1));
    world.join("b unrelated=label");
    assert_eq!((world.render_jobs, world.reason("db").as_str()), (1, "Ready"));
}

#[test]
fn overrides_that_make_too_much_between_them_are_refused_with_none_rendered() {
    for overrides in [200, 1024] {
        let mut world = World::new(&["a", "b", "c"]);
        world.apply("db", "", &large(overrides));
        assert_eq!((world.render_jobs, world.status("db").clusters.failed), (0, 3));
    }
}
