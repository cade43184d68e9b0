//! Chains of random edits, valid and invalid. `BALLAST_SEED` picks another chain.

use ballast_core::spec::{TargetState, WorkloadStatus};
use ballast_lab::Change;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::harness::*;

const EDITS: usize = 12;

/// One edit that should go through.
fn valid_edit(random: &mut StdRng, workload: Workload, step: usize) -> Workload {
    let set = *["x", "y", "z"].choose(random).unwrap();
    let edit = |pointer: &str, value: Value| workload.clone().edit("StatefulSet", set, pointer, value);
    match random.random_range(0..9) {
        0 => workload.image(&step.to_string()),
        1 => edit("/spec/replicas", json!(random.random_range(1..4))),
        2 => edit(SIZE, json!(format!("{}Gi", random.random_range(1..5)))),
        3 => edit(CLAIM_LABEL, json!(step.to_string())),
        4 => edit("/spec/serviceName", json!(format!("peers-{step}"))),
        5 => edit("/spec/podManagementPolicy", json!(["Parallel", "OrderedReady"].choose(random))),
        6 => workload.using_config(config_map("settings", &step.to_string())),
        7 => {
            let key = format!("since-{step}");
            let gained = edit(&format!("/spec/template/metadata/labels/{key}"), json!("yes"));
            gained.edit("StatefulSet", set, &format!("/spec/selector/matchLabels/{key}"), "yes")
        }
        _ => {
            let mut workload = workload;
            let manifest = workload.manifests().iter_mut().find(|it| it.name() == set).unwrap();
            manifest["spec"]["volumeClaimTemplates"]
                .as_array_mut()
                .unwrap()
                .push(claim_template(&format!("extra{step}")));
            workload
        }
    }
}

/// One edit that should not, with the reason that it should give.
fn bad_edit(random: &mut StdRng, workload: Workload) -> (Workload, &'static str) {
    let set = *["x", "y", "z"].choose(random).unwrap();
    let edit = |pointer: &str, value: &str| workload.clone().edit("StatefulSet", set, pointer, value);
    match random.random_range(0..5) {
        0 => (edit("/spec/template/metadata/labels/path", "/metrics"), "InvalidSpec"),
        1 => (edit("/spec/template/spec/serviceAccountName", "nobody"), "AdmissionDenied"),
        2 => (
            edit("/spec/selector/matchLabels/app", "b").edit(
                "StatefulSet",
                set,
                "/spec/template/metadata/labels/app",
                "b",
            ),
            "UnsafeChange",
        ),
        3 => (edit(IMAGE, "db:unpullable"), "ImagePullFailed"),
        _ => (edit(IMAGE, "db:crash"), "CrashLooping"),
    }
}

async fn run_chain(seed: u64) {
    let seed = std::env::var("BALLAST_SEED").map_or(seed, |base| base.parse::<u64>().unwrap() * 100 + seed);
    let mut random = StdRng::seed_from_u64(seed);
    let case = Case::in_members(&format!("random-{seed}"), &["b", "c"]).await;
    let mut good = Workload::of("db", ["x", "y", "z"].map(stateful_set))
        .replicas(2)
        .sets(WHEN_DELETED, "Delete")
        .sets("/spec/template/metadata/labels/shard", "1")
        .edit("StatefulSet", "z", "/spec/template/metadata/labels/shard", "2")
        .spec("/rollout/shards/label", "shard")
        .spec("/rollout/maxConcurrentClusters", 2);
    case.roll_out(&good).await;

    for step in 2..2 + EDITS {
        let witness = case.witness().await;
        let mut next = good.clone();
        for part in 0..random.random_range(1..3) {
            next = valid_edit(&mut random, next, step * 10 + part);
        }
        if random.random_bool(0.35) {
            let (bad, reason) = bad_edit(&mut random, next);
            case.apply(&bad).await;
            let ended = |status: &WorkloadStatus| {
                let failures = || status.attention.iter().filter(|it| it.state == TargetState::Failed);
                (status.clusters.rolling == 0).then(|| failures().map(|it| it.reason.clone()).max())?
            };
            assert_eq!(case.status_when("db", reason, ended).await, reason, "seed {seed}, step {step}");
        } else {
            good = next;
        }
        case.roll_out(&good).await;

        let seen = witness.timeline().await;
        // A pod that was scaled away is gone, not down; nor does a new one that never served count.
        let returned: Vec<_> =
            seen.of(Change::PodReady).iter().map(|pod| (pod.cluster.clone(), pod.name.clone())).collect();
        let restarts = seen.filter(|pod| returned.contains(&(pod.cluster.clone(), pod.name.clone())));
        let most = restarts.most_pods_down_by(|pod| (pod.cluster.clone(), pod.labels["shard"].clone()));
        assert!(most <= 1 && seen.deleted_claims().is_empty(), "seed {seed}, step {step}\n{seen}");
    }
}

#[tokio::test]
async fn the_first_chain_of_edits_converges_or_is_refused_and_loses_nothing() {
    run_chain(1).await;
}

#[tokio::test]
async fn the_second_chain_of_edits_converges_or_is_refused_and_loses_nothing() {
    run_chain(2).await;
}
