//! How new pods prove a build, and how they run out of time.

use super::*;
use crate::member::{deadlines::Deadlines, health::HealthContext, probation::likeness};

const SETTLE: Duration = Duration::from_secs(30);
const POD_TIMEOUT: Duration = Duration::from_mins(10);

pub fn context(seconds: i64) -> HealthContext<'static> {
    const NOBODY: &BTreeSet<crate::id::Uid> = &BTreeSet::new();
    HealthContext {
        now: START + SignedDuration::from_secs(seconds),
        started: START,
        before: NOBODY,
        install: false,
        rollback: false,
        recovering: false,
        pod_timeout: POD_TIMEOUT,
        settle: SETTLE,
    }
}

fn lone(pod: impl FnOnce(&Set) -> Pod) -> SetWithPods {
    let set =
        Set { name: "db".into(), observed: true, update_revision: "new".into(), ordinals: 0..1, ..Set::default() };
    SetWithPods { pods: [(0, pod(&set).into())].into(), set: set.into() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_second_ready_pod_stops_until_a_new_one_has_stayed_ready(x in any_set("x"), y in any_set("y"), seconds in 0..40i64) {
        let (shard, now) = ([x, y], START + SignedDuration::from_secs(seconds));
        let next = decide(now, |rules| roll::replace(&shard, &shard[0], Rules { settle: SETTLE, ..rules }));
        let has_new_pods = shard.iter().any(|it| it.members().any(|pod| !it.set.is_stale(pod)));
        let have_stood = now > START - GRACE + SETTLE;
        let unhindered = decide(now, |rules| roll::replace(&shard, &shard[0], rules));
        if matches!(unhindered, Ok(Move::Evict(_))) && has_new_pods && !have_stood {
            prop_assert!(matches!(next, Err(Interruption::Wait(_, Recheck::At(time))) if time > now));
        } else {
            prop_assert_eq!(next, unhindered);
        }
    }

    #[test]
    fn an_ordinal_that_never_stays_ready_fails_in_time(spells in prop::collection::vec((1..29i64, any::<bool>()), 700)) {
        let (mut deadlines, mut seconds, mut lives) = (Deadlines::default(), 0, 0);
        for (turn, (length, replaced)) in spells.into_iter().enumerate() {
            let (ready, now) = (turn % 2 == 1, context(seconds));
            lives += u32::from(replaced && !ready);
            let running = lone(|set| Pod { uid: lives.to_string().into(), since: now.now, ..pod(set, 0, true, ready) });
            if deadlines.judge(&running, now).is_err() {
                prop_assert!((600..660).contains(&seconds), "it failed after {seconds} s");
                return Ok(());
            }
            seconds += length;
        }
        prop_assert!(false, "it never failed");
    }
}

#[test]
fn a_pod_that_has_stayed_ready_has_its_whole_time_when_it_next_goes_down() {
    let mut deadlines = Deadlines::default();
    for (seconds, ready) in [(0, false), (500, true), (700, false), (1200, false)] {
        let since = context(seconds.min(700)).now;
        let running = lone(|set| Pod { since, ..pod(set, 0, true, ready) });
        assert!(deadlines.judge(&running, context(seconds)).is_ok(), "{seconds}");
    }
}

#[test]
fn an_image_has_its_time_from_when_its_turn_came() {
    let condition =
        |kind, status, seconds| json!({"type": kind, "status": status, "lastTransitionTime": context(seconds).now});
    let waiting = json!([{"name": "db", "state": {"waiting": {"reason": "ImagePullBackOff"}}}]);
    for step in ["PodReadyToStartContainers", "Initialized"] {
        let conditions = [condition("Ready", "False", 0), condition(step, "True", 120)];
        let status = json!({"status": {"conditions": conditions, "containerStatuses": waiting}});
        let Pod { trouble, since, .. } = serde_json::from_value(status).unwrap();
        let running = lone(|set| Pod { trouble, since, ..pod(set, 0, true, false) });
        assert!(Deadlines::default().judge(&running, context(140)).is_ok(), "{step}");
        assert_eq!(
            Deadlines::default().judge(&running, context(151)).unwrap_err().reason,
            FailureReason::ImagePullFailed
        );
    }
}

#[test]
fn shards_are_alike_and_another_image_size_role_or_configuration_is_not() {
    let set = |name: &str, [image, memory, flag, setting]: [&str; 4]| {
        let container = json!({
            "image": image, "args": [format!("--id={name}"), flag], "resources": {"memory": memory},
            "envFrom": [{"configMapRef": {"name": name}}],
        });
        let data = json!({"shard": name, "setting": setting});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data});
        let bundle = Bundle { manifests: vec![Manifest::new(&map).unwrap().into()], ..Bundle::default() };
        likeness(
            &json!({"metadata": {"name": name}, "spec": {"template": {"spec": {"containers": [container]}}}}),
            &bundle,
        )
    };
    let usual = ["db:1", "1Gi", "--heap=4g", "on"];
    assert_eq!(set("db-east-1", usual), set("db-west-20", usual));
    for (place, other) in [(0, "db:2"), (1, "2Gi"), (2, "--heap=64g"), (2, "--vote"), (3, "off")] {
        let mut fields = usual;
        fields[place] = other;
        assert_ne!(set("db-east-1", usual), set("db-east-1", fields), "{other}");
    }
}
