//! The simulation's model of Kubernetes, held against a real control plane. Ballast plays no part.
//!
//! Each script is played on both. After every act, both must have given the same answer and come to the same rest.

// The simulation uses the rest of it.
#[expect(dead_code)]
#[path = "../../core/tests/simulation/kubernetes.rs"]
mod kubernetes;

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::StatefulSet;
use kube::{Api, api::DeleteParams};

use self::{
    Act::*,
    kubernetes::{Fixed, Image, Namespace, Owner, Propagation, Spec, TEMPLATES},
};
use crate::harness::*;

#[derive(Clone, Copy, Debug)]
enum Act {
    Apply(Spec),
    Delete(Propagation),
    DeletePod(usize),
    Grow(usize, u32),
}

/// Each object in words, by its name, with its UID.
type Picture = BTreeMap<String, (String, String)>;

fn pod_in_words(image: &str, service: &str, volumes: usize, up: bool, owned: bool) -> String {
    format!("{image} in {service} with {volumes} volumes, up: {up}, owned: {owned}")
}

fn modelled(model: &Namespace) -> Picture {
    let mut picture = Picture::from_iter(model.set.map(|set| ("db".into(), (String::new(), set.uid.to_string()))));
    for (ordinal, (pod, claims)) in model.pods.iter().zip(model.claims).enumerate() {
        picture.extend(pod.map(|it| {
            let words = pod_in_words(&it.image.name(), it.service, it.volumes, it.is_up(), it.owner.is_some());
            (format!("db-{ordinal}"), (words, it.uid.to_string()))
        }));
        for (template, claim) in TEMPLATES.iter().zip(claims) {
            let name = format!("{template}-db-{ordinal}");
            picture.extend(claim.map(|it| (name, (format!("{}Gi", it.capacity), it.uid.to_string()))));
        }
    }
    picture
}

async fn observed(member: &Objects) -> Picture {
    let mut picture = Picture::new();
    for kind in ["StatefulSet", "Pod", "PersistentVolumeClaim"] {
        for object in member.list(kind).await {
            let text = |pointer| object.text(pointer).unwrap_or_default();
            let words = match kind {
                "Pod" => pod_in_words(
                    text("/spec/containers/0/image"),
                    text("/spec/subdomain"),
                    object.items("/spec/volumes").iter().filter(|it| it["persistentVolumeClaim"].is_object()).count(),
                    object.condition("Ready").is_some() && !object.is_terminating(),
                    !object.items("/metadata/ownerReferences").is_empty(),
                ),
                _ => text("/status/capacity/storage").into(),
            };
            picture.insert(object.name().into(), (words, text("/metadata/uid").into()));
        }
    }
    picture
}

/// UIDs differ between the two, but whether an object is still the same one must not.
fn since(before: &Picture, now: &Picture) -> Vec<String> {
    let kept = |name, uid| before.get(name).is_some_and(|(_, old)| old == uid);
    now.iter().map(|(name, (words, uid))| format!("{name}: {words}, kept: {}", kept(name, uid))).collect()
}

fn act_on_model(model: &mut Namespace, act: Act) -> bool {
    let answer = match act {
        Apply(spec) if model.set.is_none() => model.create(spec, Owner::Stranger, 0),
        Apply(spec) => model.update(spec, Owner::Stranger),
        Delete(propagation) => model.delete(propagation),
        DeletePod(ordinal) => model.delete_pod(ordinal),
        Grow(ordinal, size) => model.grow(ordinal, 0, size),
    };
    while let Some(next) = model.moves().first() {
        model.make(*next, 0);
    }
    answer.is_ok()
}

async fn act_on_cluster(case: &Case, act: Act) -> bool {
    let member = case.member("a");
    match act {
        Apply(spec) => {
            let mut set = spec.manifest();
            set.put("/spec/updateStrategy/type", "OnDelete");
            return member.try_apply(&set).await.is_ok();
        }
        Delete(propagation) => {
            let how = if propagation == Propagation::Orphan { DeleteParams::orphan } else { DeleteParams::foreground };
            let sets = Api::<StatefulSet>::namespaced(case.cluster("a").client(), &case.namespace);
            sets.delete("db", &how()).await.unwrap();
        }
        DeletePod(ordinal) => member.delete("Pod", &format!("db-{ordinal}")).await,
        Grow(ordinal, size) => {
            let (name, field) = (format!("data-db-{ordinal}"), "/spec/resources/requests/storage");
            member.set("PersistentVolumeClaim", &name, field, format!("{size}Gi")).await;
        }
    }
    true
}

async fn play(namespace: &str, script: &[Act]) {
    let case = Case::one(namespace).await;
    let (member, mut model) = (case.prepare_member("a").await, Namespace::default());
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

const ORDERED: Spec = Spec::FIRST;
const PARALLEL: Spec = Spec { fixed: Fixed { parallel: true, ..ORDERED.fixed }, ..ORDERED };

fn added_volume(spec: Spec) -> [Act; 6] {
    let wider = Spec { fixed: Fixed { templates: 2, ..spec.fixed }, ..spec };
    [Apply(spec), Delete(Propagation::Orphan), Apply(wider), DeletePod(2), DeletePod(0), DeletePod(1)]
}

fn bad_image(spec: Spec) -> [Act; 6] {
    [Apply(spec), Apply(Spec { image: Image::Crashing, ..spec }), DeletePod(0), Apply(spec), DeletePod(2), DeletePod(0)]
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
    let first = Spec { delete_when_deleted: true, ..ORDERED };
    let next = Spec { fixed: Fixed { service: "peers", size: 2, ..first.fixed }, ..first };
    play(
        "model-recreate",
        &[Apply(first), Apply(next), Grow(0, 2), Delete(Propagation::Orphan), Apply(next), DeletePod(1)],
    )
    .await;
}

#[tokio::test]
async fn the_model_keeps_and_destroys_claims_as_kubernetes_does() {
    let (kept, gone) = (Spec { replicas: 2, ..ORDERED }, Delete(Propagation::Foreground));
    let doomed = Spec { delete_when_scaled: true, delete_when_deleted: true, ..kept };
    play(
        "model-retention",
        &[Apply(ORDERED), Apply(kept), gone, Apply(doomed), Apply(Spec { replicas: 1, ..doomed }), gone],
    )
    .await;
}
