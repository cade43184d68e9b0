//! The checks that look at more than one object.

use super::*;
use crate::{
    member::{
        cursor::Cursor,
        services::{Backend, Component, Route, Timing},
        strays,
    },
    selector::Labels,
};

fn any_labels() -> impl Strategy<Value = Labels> {
    prop::collection::btree_map("[abc]", "[xy]", 1..3)
}

fn dropped(api_version: &str, kind: &str) -> Dropped {
    let object = ObjectId::new(api_version, kind, "old");
    Dropped { object, live: binding(), keep: false, claims: Vec::new(), deletes_claims: false }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_service_that_reaches_pods_and_passes_reaches_some_at_each_step(
        (old, new) in (any_labels(), any_labels()),
        (before, after) in (any_labels(), any_labels()),
    ) {
        let selects = |selector: &Labels, labels: &Labels| selector.iter().all(|(key, it)| labels.get(key) == Some(it));
        let set = |labels| json!({"metadata": {"name": "db"}, "spec": {"template": {"metadata": {"labels": labels}}}});
        let components = [Component::new(&ObjectId::stateful_set("db"), Some(&set(&old)), &set(&new), Labels::new())];
        let mut pod = json!({"metadata": {"labels": old}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        pod["metadata"]["labels"][crate::member::labels::POD_NAME] = "db-0".into();
        let [live, next] = [&before, &after].map(|selector| json!({"spec": {"selector": selector}}));
        let route = Route { live: &live, next: &next };

        let timing = if route.is_affected(&components) { route.check(&components, &[Backend::from(pod)]) } else { Ok(Timing::BeforePods) };
        let is_safe = |timing| selects(&after, &new) && match timing {
            Timing::BeforePods => selects(&after, &old),
            Timing::AfterPods => selects(&before, &new),
        };
        match timing {
            _ if !selects(&before, &old) => prop_assert!(timing.is_ok()),
            Ok(timing) => prop_assert!(is_safe(timing)),
            Err(_) => prop_assert!(!is_safe(Timing::BeforePods) && !is_safe(Timing::AfterPods)),
        }
    }

    #[test]
    fn only_what_others_alone_own_is_stray(owners in prop::collection::vec((any::<bool>(), any::<bool>()), 1..6)) {
        let variables = |keep: &dyn Fn(bool, bool) -> bool| -> Vec<Value> {
            let kept = owners.iter().enumerate().filter(|(_, (ours, theirs))| keep(*ours, *theirs));
            kept.map(|(number, _)| json!({"name": number.to_string()})).collect()
        };
        let manager = |name: &str, variables: Vec<Value>| {
            let fields: serde_json::Map<_, _> = variables.iter().map(|it| (format!("k:{it}"), json!({".": {}, "f:name": {}}))).collect();
            json!({"manager": name, "operation": "Apply", "fieldsV1": {"f:spec": {"f:env": fields}}})
        };
        let others = variables(&|_, theirs| theirs);
        let mut managers = vec![manager("ballast", variables(&|ours, _| ours))];
        managers.extend((!others.is_empty()).then(|| manager("someone", others)));
        let live = json!({"metadata": {"managedFields": managers}, "spec": {"env": variables(&|_, _| true)}});

        let id = ObjectId::stateful_set("db");
        let clean = strays::without(&id, &live).unwrap_or_else(|| live.clone());
        prop_assert_eq!(clean.items("/spec/env"), variables(&|ours, theirs| ours || !theirs));
        prop_assert_eq!(strays::without(&id, &strays::taken_over(&id, &live)), None);
    }
}

#[test]
fn what_one_set_frees_of_a_quota_is_not_counted_on_by_another() {
    let pod = |cpu: &str| Usage::of(&json!({"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]}}));
    let mut demand = Demand::default();
    demand.add_pods(&pod("2"), 0, vec![pod("1")]);
    demand.add_pods(&pod("1"), 0, vec![pod("2")]);
    let fits = |hard: &str| demand.check(&[json!({"spec": {"hard": {"cpu": hard}}, "status": {"used": {"cpu": "3"}}})]);
    assert!(fits("3").is_err() && fits("4").is_ok());
}

#[test]
fn a_pods_own_resources_take_the_place_of_its_containers() {
    let cpu = |amount: &str| json!({"requests": {"cpu": amount}});
    let mut demand = Demand::default();
    demand.add_pods(
        &Usage::of(&json!({"spec": {"resources": cpu("3"), "containers": [{"resources": cpu("1")}]}})),
        1,
        Vec::new(),
    );
    let fits = |hard: &str| demand.check(&[json!({"spec": {"hard": {"requests.cpu": hard}}})]).is_ok();
    assert!(fits("3") && !fits("2"));
}

#[test]
fn a_revision_settles_again_after_it_has_deleted_what_its_pods_may_need() {
    for (object, settles) in [(dropped("networking.k8s.io/v1", "NetworkPolicy"), 2), (dropped("v1", "ConfigMap"), 1)] {
        let findings = Findings { purpose: Purpose::Update, dropped: vec![object], ..Findings::default() };
        assert_eq!(plan(&findings, &Policy::default()).steps().filter(|step| **step == Step::Settle).count(), settles);
    }
}

#[test]
fn emptying_an_added_set_neither_holds_up_a_rollback_nor_widens_it() {
    let sets = (0..4).map(|it| SetFinding { shard: Some(it.to_string()), ..updated(&it.to_string()) }).collect();
    let dropped = vec![dropped("apps/v1", "StatefulSet")];
    let findings = Findings { purpose: Purpose::Rollback, sets, dropped, ..Findings::default() };
    let shards = Some(Shards { label: "shard".into(), max_concurrent: 1, max_concurrent_percent: 100 });
    let mut cursor = Cursor::new(plan(&findings, &Policy { shards, ..Policy::default() }).into());
    let lanes = |cursor: &Cursor| cursor.runnable().map(|(number, ..)| number).collect::<Vec<_>>();
    assert_eq!(lanes(&cursor), [0, 1]);
    cursor.finish_step(0);
    assert_eq!(lanes(&cursor), [1]);
}
