//! The simulation's model of Kubernetes, held against a real control plane. Ballast plays no part.
//!
//! Each script is played on both. After every act, both must have given the same answer and come to the same rest.

use std::collections::BTreeMap;

use ballast_simulation::{Cluster, Kind, Write, claims_of, image_of, is_up};
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Pod};
use kube::{
    Api,
    api::{DeleteParams, EvictParams},
};

use self::Act::*;
use crate::harness::*;

const SHOWN: [Kind; 3] = [Kind::StatefulSet, Kind::Pod, Kind::PersistentVolumeClaim];
const NAMESPACE: &str = "default";

#[derive(Clone, Copy, Debug)]
enum Act {
    Apply(Spec),
    /// Another manager gives the container a variable.
    SetEnv,
    /// A disruption budget lets one pod go.
    Protect,
    Orphan,
    Delete,
    DeletePod(u32),
    Evict(u32),
    Grow(u32, &'static str),
}

#[derive(Clone, Copy, Debug)]
struct Spec {
    replicas: u32,
    image: &'static str,
    variable: Option<&'static str>,
    policy: &'static str,
    service: &'static str,
    templates: &'static [&'static str],
    size: &'static str,
    when_scaled: &'static str,
    when_deleted: &'static str,
}

const ORDERED: Spec = Spec {
    replicas: 3,
    image: "db:1",
    variable: None,
    policy: "OrderedReady",
    service: "db",
    templates: &["data"],
    size: "1Gi",
    when_scaled: "Retain",
    when_deleted: "Retain",
};
const PARALLEL: Spec = Spec { policy: "Parallel", ..ORDERED };

impl Spec {
    fn manifest(self) -> Value {
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": self.size}}});
        let templates = self.templates.iter().map(|name| json!({"metadata": {"name": name}, "spec": claim}));
        let mut container = json!({"name": "db", "image": self.image});
        container.put("/env", self.variable.map(|name| json!([{"name": name, "value": "1"}])));
        let spec = json!({
            "replicas": self.replicas,
            "serviceName": self.service,
            "podManagementPolicy": self.policy,
            "updateStrategy": {"type": "OnDelete"},
            "persistentVolumeClaimRetentionPolicy": {"whenScaled": self.when_scaled, "whenDeleted": self.when_deleted},
            "selector": {"matchLabels": {"app": "db"}},
            "template": {"metadata": {"labels": {"app": "db"}}, "spec": {"containers": [container]}},
            "volumeClaimTemplates": Value::from_iter(templates),
        });
        object("StatefulSet", "db", json!({"spec": spec}))
    }
}

fn budget() -> Value {
    let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "db"}}});
    object("PodDisruptionBudget", "db", json!({"spec": spec}))
}

fn with_variable() -> Value {
    json!({"spec": {"template": {"spec": {"containers": [{"name": "db", "env": [{"name": "ADDED", "value": "1"}]}]}}}})
}

/// Each object in words, by its name, with its UID.
type Picture = BTreeMap<String, (String, Value)>;

fn picture(objects: impl IntoIterator<Item = (Kind, Value)>) -> Picture {
    let in_words = |kind, object: &Value| match kind {
        Kind::Pod => {
            let (image, service, volumes) = (image_of(object), &object["spec"]["subdomain"], claims_of(object).count());
            let is_owned = !object.items("/metadata/ownerReferences").is_empty();
            format!("{image} in {service} with {volumes} volumes, up: {}, owned: {is_owned}", is_up(object))
        }
        Kind::StatefulSet => {
            let variables =
                object.items("/spec/template/spec/containers/0/env").iter().map(|it| it["name"].to_string());
            let mut variables: Vec<_> = variables.collect();
            variables.sort();
            format!("generation {}, with {variables:?}", object["metadata"]["generation"])
        }
        _ => object.at("/status/capacity/storage").to_string(),
    };
    let entry = |(kind, it): (Kind, Value)| (it.name().into(), (in_words(kind, &it), it["metadata"]["uid"].clone()));
    objects.into_iter().map(entry).collect()
}

fn modelled(model: &Cluster) -> Picture {
    picture(SHOWN.into_iter().flat_map(|kind| model.list(kind, NAMESPACE).map(move |(_, it)| (kind, Value::clone(it)))))
}

async fn observed(member: &Objects) -> Picture {
    let mut objects = Vec::new();
    for kind in SHOWN {
        objects.extend(member.list(kind.name()).await.into_iter().map(|object| (kind, object)));
    }
    picture(objects)
}

/// UIDs differ between the two, but whether an object is still the same one must not.
fn since(before: &Picture, now: &Picture) -> Vec<String> {
    let kept = |name, uid| before.get(name).is_some_and(|(_, old)| old == uid);
    now.iter().map(|(name, (words, uid))| format!("{name}: {words}, kept: {}", kept(name, uid))).collect()
}

fn act_on_model(model: &mut Cluster, act: Act) -> bool {
    let (set, write) = (Kind::StatefulSet.key(NAMESPACE, "db"), Write::by("test"));
    let pod = |ordinal| Kind::Pod.key(NAMESPACE, &format!("db-{ordinal}"));
    let answer = match act {
        Apply(spec) => model.apply(&set, &spec.manifest(), write),
        SetEnv => model.apply(&set, &with_variable(), Write::by("other")),
        Protect => model.apply(&set.beside(Kind::PodDisruptionBudget, "db"), &budget(), write),
        Orphan => model.delete(&set, &json!({"propagationPolicy": "Orphan"}), write),
        Delete => model.delete(&set, &json!({"propagationPolicy": "Foreground"}), write),
        DeletePod(ordinal) => model.delete(&pod(ordinal), &Value::Null, write),
        Evict(ordinal) => model.evict(&pod(ordinal), &Value::Null, write),
        Grow(ordinal, size) => {
            let claim = set.beside(Kind::PersistentVolumeClaim, &format!("data-db-{ordinal}"));
            model.merge_patch(&claim, &json!({"spec": {"resources": {"requests": {"storage": size}}}}), write)
        }
    };
    while let Some(next) = model.moves(NAMESPACE).first() {
        model.make(next);
    }
    answer.is_ok()
}

async fn act_on_cluster(case: &Case, act: Act) -> bool {
    let (member, client) = (case.member("a"), case.cluster("a").client());
    match act {
        Apply(spec) => return member.try_apply(&spec.manifest()).await.is_ok(),
        SetEnv => member.patch_as("other", "StatefulSet", "db", with_variable()).await,
        Protect => drop(member.apply(&budget()).await),
        Orphan => member.orphan("StatefulSet", "db").await,
        Delete => {
            let sets = Api::<StatefulSet>::namespaced(client, &case.namespace);
            sets.delete("db", &DeleteParams::foreground()).await.unwrap();
        }
        DeletePod(ordinal) => member.delete("Pod", &format!("db-{ordinal}")).await,
        Evict(ordinal) => {
            let pods = Api::<Pod>::namespaced(client, &case.namespace);
            return pods.evict(&format!("db-{ordinal}"), &EvictParams::default()).await.is_ok();
        }
        Grow(ordinal, size) => {
            let (name, field) = (format!("data-db-{ordinal}"), "/spec/resources/requests/storage");
            member.set("PersistentVolumeClaim", &name, field, size).await;
        }
    }
    true
}

async fn play(namespace: &str, script: &[Act]) {
    let case = Case::one(namespace).await;
    let (member, mut model) = (case.prepare_member("a").await, Cluster::default());
    model.create(&Kind::Namespace.key("", NAMESPACE), json!({}), Write::default()).unwrap();
    for (number, act) in script.iter().enumerate() {
        let before = (modelled(&model), observed(&member).await);
        assert_eq!(act_on_cluster(&case, *act).await, act_on_model(&mut model, *act), "act {number}: {act:?}");
        let expected = since(&before.0, &modelled(&model));
        let real = async || since(&before.1, &observed(&member).await);
        let what = format!("act {number}, {act:?}, to end in {expected:#?}");
        case.until(&what, async || (real().await == expected).then_some(())).await;
        calm().await;
        assert_eq!(real().await, expected, "the cluster went on after act {number}: {act:?}");
    }
}

fn added_volume(spec: Spec) -> [Act; 6] {
    let wider = Spec { templates: &["data", "logs"], ..spec };
    [Apply(spec), Orphan, Apply(wider), DeletePod(2), DeletePod(0), DeletePod(1)]
}

fn bad_image(spec: Spec) -> [Act; 6] {
    [Apply(spec), Apply(Spec { image: "db:crash", ..spec }), DeletePod(0), Apply(spec), DeletePod(2), DeletePod(0)]
}

#[tokio::test]
async fn the_model_stalls_on_an_added_claim_template_as_an_ordered_set_does() {
    play("model-stall-ordered", &added_volume(ORDERED)).await;
}

#[tokio::test]
async fn the_model_stalls_on_an_added_claim_template_as_a_parallel_set_does() {
    play("model-stall-parallel", &added_volume(PARALLEL)).await;
}

#[tokio::test]
async fn the_model_replaces_pods_around_a_broken_one_as_an_ordered_set_does() {
    play("model-broken-ordered", &bad_image(ORDERED)).await;
}

#[tokio::test]
async fn the_model_replaces_pods_around_a_broken_one_as_a_parallel_set_does() {
    play("model-broken-parallel", &bad_image(PARALLEL)).await;
}

#[tokio::test]
async fn the_model_refuses_an_immutable_change_and_adopts_pods_as_kubernetes_does() {
    let first = Spec { when_deleted: "Delete", ..ORDERED };
    let next = Spec { service: "peers", size: "2Gi", ..first };
    play("model-recreate", &[Apply(first), Apply(next), Grow(0, "2Gi"), Orphan, Apply(next), DeletePod(1)]).await;
}

#[tokio::test]
async fn the_model_keeps_and_destroys_claims_as_kubernetes_does() {
    let kept = Spec { replicas: 2, ..ORDERED };
    let doomed = Spec { when_scaled: "Delete", when_deleted: "Delete", ..kept };
    let script = [Apply(ORDERED), Apply(kept), Delete, Apply(doomed), Apply(Spec { replicas: 1, ..doomed }), Delete];
    play("model-retention", &script).await;
}

#[tokio::test]
async fn the_model_merges_an_apply_and_keeps_to_a_disruption_budget_as_kubernetes_does() {
    let (first, bad) = (Spec { variable: Some("OWN"), ..PARALLEL }, Spec { image: "db:crash", ..PARALLEL });
    play("model-apply", &[Apply(first), Protect, SetEnv, Apply(bad), Evict(2), Evict(1)]).await;
}
