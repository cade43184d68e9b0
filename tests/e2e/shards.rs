//! Many StatefulSets, and many workloads, in one cluster.

use ballast_lab::{Change, Event};

use crate::harness::*;

const READY_AFTER: &str = "/spec/template/metadata/annotations/lab.ballast.dev~1ready-after-ms";

fn set_of(pod: &Event) -> String {
    pod.labels["app"].clone()
}

/// A keeper, and these many shards of two sets each.
fn sharded(shards: usize) -> Workload {
    let sets = (0..shards).flat_map(|shard| {
        ["x", "y"].map(|side| {
            let mut set = stateful_set(&format!("s{shard}{side}"));
            set.put("/spec/template/metadata/labels/shard", shard.to_string());
            set
        })
    });
    Workload::of("db", sets.chain([stateful_set("keeper")])).replicas(1).sets("/spec/volumeClaimTemplates", Value::Null)
}

#[tokio::test]
async fn sets_change_by_order_and_then_as_listed_even_with_one_selector() {
    let case = Case::one("order").await;
    let db = Workload::of("db", ["x", "y", "z"].map(stateful_set))
        .replicas(1)
        .sets("/spec/selector/matchLabels/app", "db")
        .sets("/spec/template/metadata/labels/app", "db")
        .spec("/rollout/order", json!(["z"]));
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.roll_out(&db.image("2")).await;
    witness.timeline().await.assert_safe().assert_stops(&["a/z-0", "a/x-0", "a/y-0"]);
}

#[tokio::test]
async fn shards_go_one_alone_and_then_together_within_both_limits() {
    let case = Case::one("shards").await;
    case.roll_out(&sharded(6)).await;
    for (tag, limits, width) in
        [("2", json!({"maxConcurrent": 2, "maxConcurrentPercent": 100}), 2), ("3", json!({}), 3)]
    {
        let witness = case.witness().await;
        case.roll_out(
            &sharded(6)
                .image(tag)
                .sets(READY_AFTER, "800")
                .spec("/rollout/shards", limits)
                .spec("/rollout/shards/label", "shard"),
        )
        .await;

        let seen = witness.timeline().await;
        let shard = |pod: &Event| pod.labels.get("shard").cloned();
        assert_eq!((seen.most_pods_down_by(shard), seen.most_groups_down(shard)), (1, width), "{seen}");
        let opening = seen.filter(|event| event.revision < seen.of(Change::PodStopped)[3].revision);
        assert_eq!(opening.of(Change::PodReady).into_iter().map(set_of).collect::<Vec<_>>(), ["keeper", "s0x", "s0y"]);
        assert_eq!(opening.most_pods_down(), 1);
    }
}

#[tokio::test]
async fn the_first_failure_stops_new_work_in_every_shard() {
    let case = Case::one("shard-fails").await;
    let db = sharded(4).spec("/rollout/shards", json!({"label": "shard"})).spec("/rollout/onUpdateFailure", "Abort");
    case.roll_out(&db).await;
    let witness = case.witness().await;
    case.apply(
        &db.image("2")
            .edit("StatefulSet", "s1x", IMAGE, "db:unpullable")
            .edit("StatefulSet", "s2x", IMAGE, "db:slow")
            .edit("StatefulSet", "s2x", READY_AFTER, "12000"),
    )
    .await;
    case.reports("ImagePullFailed").await;
    case.until("the slow pod", async || case.tags("a").await.contains(&"slow".into()).then_some(())).await;
    let stops = witness.after_calm().await.stops();
    assert!(stops.len() == 5 && stops.iter().all(|pod| !pod.contains("s3") && !pod.contains("s2y")), "{stops:?}");
}

#[tokio::test]
async fn an_agent_caps_how_many_workloads_it_changes_at_once() {
    let case = Private::new("capacity", &["a"], |launch| launch.flag("--max-concurrent", 2)).await;
    let names = ["w", "x", "y", "z"];
    let roll_out_all = async |tag| {
        for name in names {
            case.apply(&Workload::of(name, [stateful_set(name)]).replicas(1).image(tag)).await;
        }
        for name in names {
            case.ready(name).await;
        }
    };
    roll_out_all("1").await;
    let witness = case.witness().await;
    roll_out_all("slow").await;
    assert_eq!(witness.timeline().await.most_groups_down(set_of), 2);
}
