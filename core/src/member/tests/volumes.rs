//! Growing claims as real drivers answer, and templates that change under claims which exist.

use super::{new_pods::context, *};
use crate::member::{
    claims::Claims,
    growth::{Mount, Progress, progress},
    recreate,
    typed::Claim,
};

fn growing(requested: &str, allocated: &str, status: &str, error: &str) -> Value {
    json!({
        "metadata": {"name": "data-db-0"},
        "spec": {"resources": {"requests": {"storage": requested}}},
        "status": {
            "phase": "Bound",
            "capacity": {"storage": "1Gi"},
            "allocatedResources": {"storage": allocated},
            "allocatedResourceStatuses": {"storage": status},
            "conditions": [{"type": "ControllerResizeError", "status": "True", "message": error}],
        },
    })
}

fn to_5gi(claim: &Value, seconds: i64) -> Result<Progress, crate::outcome::Failure> {
    progress(claim, "5Gi".parse().unwrap(), Mount::Old, START, context(seconds))
}

#[test]
fn a_refusal_counts_only_for_the_size_that_was_refused() {
    let refused = |requested, allocated| growing(requested, allocated, "ControllerResizeInfeasible", "too large");
    assert_eq!(to_5gi(&refused("100Gi", "100Gi"), 0), Ok(Progress::Unrequested));
    assert_eq!(to_5gi(&refused("5Gi", "100Gi"), 0), Ok(Progress::Growing));
    assert!(to_5gi(&refused("5Gi", "5Gi"), 0).is_err());
    let by_hand = growing("100Gi", "100Gi", "ControllerResizeInProgress", "");
    assert_eq!(to_5gi(&by_hand, 0), Ok(Progress::Growing), "a larger request that stands is not lowered");
}

#[test]
fn a_driver_that_says_later_is_waited_for_and_one_that_needs_a_detach_is_named() {
    let answering = |error| growing("5Gi", "5Gi", "ControllerResizeInProgress", error);
    let later = answering("rpc error: code = Internal desc = VolumeModificationRateExceeded");
    assert!(matches!(to_5gi(&later, 5 * 3600), Ok(Progress::Deferred(_))));
    let attached = answering("rpc error: code = FailedPrecondition desc = volume is published on a node");
    assert!(to_5gi(&attached, 31).unwrap_err().message.contains("grows no volume that is attached"));
}

#[test]
fn another_attributes_class_is_refused_until_the_claims_have_it() {
    let with_class = |class: &str| {
        let mut claim = json!({"metadata": {"name": "data"}});
        claim.put(Claim::ATTRIBUTES_CLASS, class);
        claim
    };
    let [live, next] = ["slow", "fast"]
        .map(|class| json!({"metadata": {"name": "db"}, "spec": {"volumeClaimTemplates": [with_class(class)]}}));
    for (class, passes) in [("slow", false), ("fast", true)] {
        let mut claim = with_class(class);
        claim.put("/metadata/name", "data-db-0");
        let (claims, pods) = (Claims::from([("data-db-0".into(), claim)]), Pods::new());
        let evidence = Evidence {
            live: Some(&live),
            change: SetChange::Recreate(Vec::new()),
            claims: Some(&claims),
            ..creating(&next, &pods)
        };
        assert_eq!(assess(&evidence).is_ok(), passes, "{class}");
    }
}

#[test]
fn a_rollback_that_brings_back_a_larger_template_grows_no_claim() {
    let sized = |size: &str| {
        let template = json!({"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": size}}}});
        json!({"metadata": {"name": "db"}, "spec": {"volumeClaimTemplates": [template]}})
    };
    let (live, next, pods) = (sized("1Gi"), sized("2Gi"), Pods::new());
    let claims = Claims::from([("data-db-0".into(), growing("1Gi", "1Gi", "", ""))]);
    for (rollback, grown) in [(false, 1), (true, 0)] {
        let evidence = Evidence { live: Some(&live), claims: Some(&claims), rollback, ..creating(&next, &pods) };
        assert_eq!(assess(&evidence).unwrap().finding.growth.len(), grown);
    }
}

#[test]
fn a_volume_is_not_added_above_a_broken_pod_because_a_lower_one_is_down_for_a_moment() {
    let set = Set { name: "db".into(), update_revision: "new".into(), ordinals: 0..2, ..Set::default() };
    let next = Set { claim_templates: vec!["logs".into()], ..set.clone() };
    let is_blocked = |lower_was_replaced| {
        let pods = [(0, pod(&set, 0, lower_was_replaced, false).into()), (1, pod(&set, 1, true, false).into())];
        recreate::foreseen_blocker(&SetWithPods { set: set.clone().into(), pods: pods.into() }, &next).is_some()
    };
    assert!(is_blocked(false));
    assert!(!is_blocked(true), "where the last change has broken every pod, any revision may mend them");
}

#[test]
fn a_set_that_is_gone_is_judged_by_what_it_was_and_by_the_claims_that_it_left() {
    let set = |template: &str, size: &str| {
        let template = json!({"metadata": {"name": template}, "spec": {"resources": {"requests": {"storage": size}}}});
        json!({"metadata": {"name": "db"}, "spec": {"volumeClaimTemplates": [template]}})
    };
    let (gone, pods) = (set("data", "1Gi"), Pods::new());
    let claims = Claims::from([("data-db-0".into(), growing("1Gi", "1Gi", "", ""))]);
    let finding = |next: &Value| {
        assess(&Evidence { gone: Some(&gone), claims: Some(&claims), ..creating(next, &pods) }).unwrap().finding
    };
    assert_eq!(finding(&set("renamed", "1Gi")).abandoned_claims, ["data-db-0"]);

    let findings =
        Findings { purpose: Purpose::Install, sets: vec![finding(&set("data", "2Gi"))], ..Findings::default() };
    let steps: Vec<_> = plan(&findings, &Policy::default()).steps().map(Step::name).collect();
    assert_eq!(steps, ["apply", "grow volumes", "settle"]);
}
