//! Random values of every type that crosses the link.

use std::{sync::Arc, time::Duration};

use ballast_core::{bundle::*, findings::*, id::*, link::*, outcome::*, plan::*, selector::*};
use proptest::{collection, option, prelude::*, sample::select};
use serde_json::json;

/// Builds a struct from one strategy for each field.
macro_rules! record {
    ($($name:ident)::+ { $($field:ident: $strategy:expr),* $(,)? }) => {
        record!(@nest $($strategy),*).prop_map(|record!(@nest $($field),*)| $($name)::+ { $($field),* }).boxed()
    };
    (@nest $last:tt) => { $last };
    (@nest $first:tt, $($rest:tt),*) => { ($first, record!(@nest $($rest),*)) };
}

fn text() -> impl Strategy<Value = String> {
    select(&["", "a", "db-0", "é\n\"", "x/y"]).prop_map(String::from)
}

fn few<S: Strategy>(item: S) -> impl Strategy<Value = Vec<S::Value>> {
    collection::vec(item, 0..3)
}

fn flag() -> impl Strategy<Value = bool> {
    any::<bool>()
}

fn count() -> impl Strategy<Value = u32> {
    any::<u32>()
}

fn labels() -> impl Strategy<Value = Labels> {
    collection::btree_map(text(), text(), 0..3)
}

fn duration() -> impl Strategy<Value = Duration> {
    any::<u64>().prop_map(Duration::from_nanos)
}

fn revision() -> impl Strategy<Value = Revision> {
    any::<u64>().prop_map(Revision)
}

fn digest() -> impl Strategy<Value = Digest> {
    any::<[u8; 16]>().prop_map(Digest)
}

fn workload() -> BoxedStrategy<WorkloadKey> {
    record!(WorkloadKey { namespace: text().prop_map_into(), name: text().prop_map_into() })
}

fn attempt() -> BoxedStrategy<Attempt> {
    record!(Attempt { uid: text().prop_map_into(), revision: revision(), retry: count() })
}

fn permit() -> BoxedStrategy<PermitId> {
    record!(PermitId { epoch: any::<u64>(), serial: any::<u64>() })
}

fn object() -> BoxedStrategy<ObjectId> {
    record!(ObjectId { api_version: text(), kind: text(), name: text() })
}

fn binding() -> BoxedStrategy<Binding> {
    record!(Binding { uid: text().prop_map_into(), version: text() })
}

fn growth() -> BoxedStrategy<Growth> {
    record!(Growth { claim: text(), uid: text().prop_map_into(), size: text() })
}

fn cause<Reason: Clone + std::fmt::Debug>(reasons: &'static [Reason]) -> BoxedStrategy<Cause<Reason>> {
    record!(Cause { reason: select(reasons), object: text(), field: text(), message: text() })
}

fn findings() -> impl Strategy<Value = Arc<Findings>> {
    use Purpose::*;
    let set = record!(SetFinding {
        name: text(),
        shard: option::of(text()),
        live: option::of(binding()),
        adopt: flag(),
        change: prop_oneof![
            select(vec![SetChange::None, SetChange::Create, SetChange::Update]),
            few(text()).prop_map(SetChange::Recreate)
        ],
        live_replicas: count(),
        replicas: count(),
        restarts: count(),
        unready: flag(),
        pods_lack_volumes: flag(),
        gained_labels: labels(),
        growth: few(growth()),
        abandoned_claims: few(text()),
        doomed_claims: few(text()),
    });
    let dropped = record!(Dropped {
        object: object(),
        live: binding(),
        keep: flag(),
        claims: few(text()),
        deletes_claims: flag()
    });
    record!(Findings {
        basis: any::<[u8; 16]>().prop_map(Basis),
        purpose: select(&[Install, Update, Repair, Rollback, Removal]),
        objects: few(record!(ObjectFinding {
            object: object(),
            live: option::of(binding()),
            adopt: flag(),
            late: flag()
        })),
        sets: few(set),
        jobs: few(record!(JobFinding { name: text(), before: flag(), early: flag(), weight: any::<i32>() })),
        dropped: few(dropped),
        abandoned_claims: few(text()),
        lost_claims: few(text()),
        claims_at_risk: option::of(digest()),
    })
    .prop_map(Arc::new)
}

pub fn report() -> BoxedStrategy<Report> {
    use {Aftermath::*, Availability::*};
    let failed = (cause(FailureReason::ALL), select(&[Untouched, RolledBack, Degraded, Ignored]));
    let deployed = record!(Deployed {
        uid: text().prop_map_into(),
        revision: revision(),
        revision_id: option::of(digest()),
        bundle: digest(),
        permit: option::of(permit()),
    });
    record!(Report {
        workload: workload(),
        attempt: attempt(),
        outcome: prop_oneof![
            Just(Outcome::Done),
            cause(WaitReason::ALL).prop_map(Outcome::Waiting),
            failed.prop_map(|(failure, aftermath)| Outcome::Failed(failure, aftermath))
        ],
        findings: option::of(findings()),
        answered: option::of(permit()),
        hold: option::of(select(&[Hold::Changing, Hold::Parked, Hold::Degraded, Hold::JournalLost])),
        last_good: option::of(revision()),
        deployed: option::of(deployed.prop_map(Box::new)),
        availability: select(&[Absent, Available, Unavailable, Unknown]),
        notes: few(text()),
    })
}

pub fn preview() -> impl Strategy<Value = Preview> {
    let difference =
        record!(Difference { object: object(), field: text(), before: option::of(text()), after: option::of(text()) });
    prop_oneof![
        record!(Preview::Passed { findings: findings(), differences: few(difference), notes: few(text()) }),
        cause(WaitReason::ALL).prop_map(Preview::Waiting),
        cause(FailureReason::ALL).prop_map(Preview::Refused),
    ]
}

fn plan() -> BoxedStrategy<Plan> {
    let step = prop_oneof![
        record!(Step::Adopt { object: object(), live: binding() }),
        record!(Step::Apply { object: object(), live: option::of(binding()) }),
        record!(Step::LabelPods { set: text(), labels: labels() }),
        record!(Step::GrowVolumes { set: text(), claims: few(growth()) }),
        record!(Step::Recreate { set: text(), live: binding() }),
        record!(Step::Scale { set: text(), replicas: count(), keep_claims: flag() }),
        record!(Step::ReplacePods { set: text() }),
        record!(Step::StartJob { name: text() }),
        record!(Step::RunJob { name: text() }),
        record!(Step::AwaitDeployment { name: text() }),
        Just(Step::Settle),
        record!(Step::Release { object: object(), live: binding() }),
        record!(Step::Delete { object: object(), live: binding() }),
    ];
    let lane = record!(Lane { shard: few(text()), steps: few(step) });
    let phase = record!(Phase { lanes: few(lane), width: any::<usize>() });
    record!(Plan { basis: any::<[u8; 16]>().prop_map(Basis), phases: few(phase), needs: few(text()) })
}

fn selector() -> BoxedStrategy<Selector> {
    use Operator::*;
    let operator = select(&[In, NotIn, Exists, DoesNotExist]);
    let requirement = record!(Requirement { key: text(), operator: operator, values: few(text()) });
    record!(Selector { match_labels: labels(), match_expressions: few(requirement) })
}

fn check() -> BoxedStrategy<Check> {
    let probe = prop_oneof![
        record!(Probe::HttpGet { port: any::<u16>(), path: text() }),
        record!(Probe::Exec { container: option::of(text()), command: few(text()) }),
    ];
    record!(Check { probe: probe, timeout: duration() })
}

fn policy() -> BoxedStrategy<Policy> {
    let hook = record!(Hook {
        pods: selector(),
        traffic_label: option::of(text()),
        before_stop: few(check()),
        after_start: few(check()),
        last: option::of(selector()),
    });
    record!(Policy {
        pod_timeout: duration(),
        settle: duration(),
        on_update_failure: select(&[OnUpdateFailure::Rollback, OnUpdateFailure::Abort]),
        on_create_failure: select(&[OnCreateFailure::Abort, OnCreateFailure::Ignore]),
        ignore_disruption_budgets: flag(),
        order: few(text()),
        shards: option::of(record!(Shards { label: text(), max_concurrent: count(), max_concurrent_percent: count() })),
        adopt: flag(),
        drift: select(&[Drift::Repair, Drift::Report]),
        deletion_policy: select(&[DeletionPolicy::Orphan, DeletionPolicy::Delete]),
        requires: few(prop_oneof![
            text().prop_map(Prerequisite::Workload),
            record!(Prerequisite::Object { object: object(), condition: option::of(text()) })
        ]),
        hooks: few(hook),
    })
}

pub fn bundle() -> impl Strategy<Value = Arc<Bundle>> {
    let manifest = (text(), option::of(any::<f64>())).prop_map(|(text, number)| {
        let object = json!({"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a"}, "spec": [text, number]});
        Arc::new(Manifest::new(&object).unwrap())
    });
    let secret = record!(Secret {
        name: text(),
        r#type: text(),
        overwrite: flag(),
        version: option::of(text()),
        restart: option::of(text()),
        data: collection::btree_map(text(), text().prop_map(SecretValue), 0..3),
        metadata: record!(SecretMetadata {
            labels: collection::btree_map(text(), text(), 0..3),
            annotations: collection::btree_map(text(), text(), 0..3),
        }),
    });
    record!(Bundle {
        manifests: few(manifest),
        secrets: few(secret.prop_map(Arc::new)),
        keep_live: few(record!(KeepLive { kind: option::of(text()), name: option::of(text()), path: text() })),
        restart: option::of(text()),
        recreate: option::of(text()),
    })
    .prop_map(Arc::new)
}

pub fn assignment() -> BoxedStrategy<Assignment> {
    record!(Assignment {
        workload: workload(),
        attempt: attempt(),
        goal: prop_oneof![4 => bundle().prop_map(Goal::Run), 1 => select(vec![Goal::Orphan, Goal::Delete])],
        policy: policy().prop_map(Arc::new),
        paused: flag(),
        approved: flag(),
        returns_to: option::of(any::<u64>().prop_map(Revision)),
        revision_id: option::of(digest()),
        grant: option::of(record!(Grant { permit: permit(), plan: option::of(plan().prop_map(Arc::new)) })),
        traceparent: text(),
    })
}
