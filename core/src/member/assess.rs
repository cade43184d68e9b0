//! What a revision means for one StatefulSet, given what the API server made of it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    diff::{REQUESTED_SIZE, requested_size},
    json::Object,
    quota::Demand,
    view::{Pods, Running, Set, binding},
};
use crate::{
    findings::{Growth, SetChange, SetFinding},
    id::ObjectId,
    outcome::{Failure, FailureReason},
    quantity::Quantity,
    selector::{Labels, Selector},
};

const CLASS: &str = "/spec/storageClassName";
const TEMPLATE_LABELS: &str = "/spec/template/metadata/labels";
pub const WHEN_SCALED: &str = "/spec/persistentVolumeClaimRetentionPolicy/whenScaled";
pub const WHEN_DELETED: &str = "/spec/persistentVolumeClaimRetentionPolicy/whenDeleted";

#[derive(Debug)]
pub struct Evidence<'a> {
    pub live: Option<&'a Value>,
    /// The set as the API server would store it.
    pub next: &'a Value,
    pub change: SetChange,
    pub adopt: bool,
    pub pods: &'a Pods,
    /// Those of `next`'s claims that exist. None if the change cannot concern them.
    pub claims: Option<&'a BTreeMap<String, Value>>,
    pub services: &'a [Service],
    pub shard_label: Option<&'a str>,
}

/// One of the revision's Services, with its selector now and afterwards.
#[derive(Debug)]
pub struct Service {
    pub id: ObjectId,
    pub live: Option<Labels>,
    pub next: Labels,
}

#[derive(Debug)]
pub struct Assessment {
    pub finding: SetFinding,
    /// Some pod that is Ready now will be evicted.
    pub evicts: bool,
    /// Some pod will be made from the new template.
    pub starts_pods: bool,
    pub demand: Demand,
    pub notes: Vec<String>,
}

/// How many pods a set has; or, if it is gone, how many it left behind.
pub fn live_replicas(live: Option<&Value>, next: &Value, pods: &Pods) -> u32 {
    let first = next.count("/spec/ordinals/start").unwrap_or(0);
    let reach = |highest: Option<u32>| highest.map_or(0, |highest| (highest + 1).saturating_sub(first));
    let Some(live) = live else { return reach(pods.keys().next_back().copied()) };
    let set = Set::of(live);
    if !destroys_claims(next) || destroys_claims(live) {
        return set.replicas();
    }
    // A pod that has yet to be scaled away would take its claims along under the new policy. One that there is no use in
    // waiting for is counted, so that it stays or is scaled away with approval.
    set.replicas().max(reach(Running { set: set.into(), pods: pods.clone() }.stranded()))
}

/// Whether the claims of a pod that is scaled away go with it.
pub fn destroys_claims(set: &Value) -> bool {
    set.text(WHEN_SCALED) == Some("Delete")
}

pub fn assess(evidence: Evidence) -> Result<Assessment, Failure> {
    let Evidence { live, next, pods, claims, .. } = evidence;
    let new = Set::of(next);
    let old = live.map(Set::of);
    let (had, wanted) = (live_replicas(live, next, pods), new.replicas());
    let first = new.ordinals.start;
    let mut finding = SetFinding {
        name: new.name.clone(),
        shard: evidence
            .shard_label
            .and_then(|key| next.label(key).or(next.at(TEMPLATE_LABELS)[key].as_str()))
            .map(String::from),
        live: live.map(binding),
        adopt: evidence.adopt,
        change: evidence.change,
        // A set is never made smaller than the pods that it will find: Kubernetes would stop the rest at once.
        live_replicas: if live.is_some() { had } else { had.max(wanted) },
        replicas: wanted,
        pods_lack_volumes: pods.values().any(|pod| new.lacks_volume(pod)),
        ..SetFinding::default()
    };

    let same_template = live.is_some_and(|live| live.at("/spec/template") == next.at("/spec/template"));
    let future =
        Set { update_revision: old.as_ref().map(|it| it.update_revision.clone()).unwrap_or_default(), ..new.clone() };
    let restarting = || pods.range(first..first + wanted).filter(|(_, pod)| !same_template || future.is_stale(pod));
    finding.restarts = restarting().count() as u32;

    if let (Some(live), Some(old)) = (live, old) {
        if old.ordinals.start != first {
            let message = "Kubernetes would replace every pod at once, each on a new and empty claim";
            return Err(FailureReason::UnsafeChange.because(message).on(new.id()).at("spec.ordinals.start"));
        }
        finding.gained_labels = gained_labels(live, next, &new.selector, evidence.services)?;
        finding.growth = claims.map(|claims| growth(live, next, claims, had.max(wanted))).unwrap_or_default();
        let dropped = old.claim_templates.iter().filter(|template| !new.claim_templates.contains(template));
        finding.abandoned_claims =
            dropped.flat_map(|it| old.ordinals.clone().map(|ordinal| old.claim(it, ordinal))).collect();
        finding.unready = !Running { set: old.into(), pods: pods.clone() }.is_available();
    }
    if live.into_iter().chain([next]).any(destroys_claims) {
        finding.doomed_claims = new.claims(first + wanted..first + had);
    }

    let mut demand = Demand::default();
    if finding.restarts > 0 || had != wanted {
        demand.add_pods(next.at("/spec/template/spec"), wanted.into());
        demand.add_pods(live.unwrap_or(next).at("/spec/template/spec"), -(pods.len() as i64));
    }
    let mut notes = Vec::new();
    for template in next.items("/spec/volumeClaimTemplates") {
        let (Some(claims), size) = (claims, requested_size(template)) else { break };
        for name in new.ordinals.clone().map(|ordinal| new.claim(template.name(), ordinal)) {
            match claims.get(&name) {
                None => demand.add_storage(template, size, true),
                Some(claim) if finding.growth.iter().any(|it| it.claim == name) => {
                    demand.add_storage(claim, Quantity((size.0 - requested_size(claim).0).max(0)), false);
                }
                Some(claim)
                    if finding.differs()
                        && claim.text("/status/phase") == Some("Pending")
                        && has_other_class(claim, template) =>
                {
                    let message = "it was never bound, and asks for another class than its template; delete it, or its pod cannot start";
                    return Err(FailureReason::UnsafeChange
                        .because(message)
                        .on(ObjectId::core("PersistentVolumeClaim", &name)));
                }
                Some(claim) => notes.extend(mismatch(claim, template)),
            }
        }
    }
    let evicts = !new.manual && restarting().any(|(_, pod)| pod.is_up());
    let mut ordinals = first..first + if finding.change == SetChange::None { wanted } else { had.max(wanted) };
    let starts_pods = finding.restarts > 0 || finding.differs() && ordinals.any(|it| !pods.contains_key(&it));
    Ok(Assessment { finding, evicts, starts_pods, demand, notes })
}

/// The new labels that the set's selector, or a Service in front of it, will ask of the pods that run now.
fn gained_labels(live: &Value, next: &Value, selector: &Selector, services: &[Service]) -> Result<Labels, Failure> {
    let selects = |selector: &Labels, labels: &Labels| {
        !selector.is_empty() && selector.iter().all(|(key, value)| labels.get(key) == Some(value))
    };
    let (before, wanted) = (live.labels(TEMPLATE_LABELS), next.labels(TEMPLATE_LABELS));
    let mut in_front = services.iter().filter(|service| selects(&service.next, &wanted));
    let asked = selector.keys().chain(in_front.clone().flat_map(|service| service.next.keys()));
    let gained: Labels = asked
        .filter(|key| !before.contains_key(*key))
        .filter_map(|key| Some((key.clone(), wanted.get(key)?.clone())))
        .collect();
    let carried: Labels = before.clone().into_iter().chain(gained.clone()).collect();

    let serves_now = |service: &Service| service.live.as_ref().is_some_and(|live| selects(live, &before));
    let refused = if selector.matches(&carried) {
        in_front
            .find(|service| serves_now(service) && !selects(&service.next, &carried))
            .map(|service| service.id.clone())
    } else {
        Some(ObjectId::stateful_set(next.name()))
    };
    let message = "the running pods would no longer match it; a selector may gain or lose labels, not change one";
    refused
        .map_or(Ok(gained), |object| Err(FailureReason::UnsafeChange.because(message).on(object).at("spec.selector")))
}

/// The claims that have yet to reach the size of a template that grows.
pub fn growth(live: &Value, next: &Value, claims: &BTreeMap<String, Value>, replicas: u32) -> Vec<Growth> {
    let set = Set::of(next);
    let mut growth = Vec::new();
    for template in growing_templates(live, next) {
        let size = requested_size(template);
        let names = (set.ordinals.start..).take(replicas as usize).map(|ordinal| set.claim(template.name(), ordinal));
        let bound =
            names.filter_map(|name| claims.get(&name)).filter(|claim| claim.text("/status/phase") == Some("Bound"));
        growth.extend(bound.filter(|claim| capacity(claim) < size).map(|claim| Growth {
            claim: claim.name().into(),
            uid: binding(claim).uid,
            size: plain(template.at(REQUESTED_SIZE)),
        }));
    }
    growth
}

/// Those of `next`'s claim templates that ask for more than `live`'s of the same name.
pub fn growing_templates<'a>(live: &Value, next: &'a Value) -> impl Iterator<Item = &'a Value> {
    next.items("/spec/volumeClaimTemplates").iter().filter(|template| {
        let mut before = live.items("/spec/volumeClaimTemplates").iter();
        before.any(|before| before.name() == template.name() && requested_size(before) < requested_size(template))
    })
}

pub fn capacity(claim: &Value) -> Quantity {
    Quantity::from_json(claim.at("/status/capacity/storage")).unwrap_or_default()
}

fn has_other_class(claim: &Value, template: &Value) -> bool {
    template.text(CLASS).is_some_and(|class| claim.text(CLASS) != Some(class))
}

fn mismatch(claim: &Value, template: &Value) -> Option<String> {
    let field = if requested_size(claim) != requested_size(template) {
        REQUESTED_SIZE
    } else if has_other_class(claim, template) {
        CLASS
    } else {
        return None;
    };
    let [has, wants] = [claim, template].map(|object| plain(object.at(field)));
    Some(format!("PersistentVolumeClaim/{} has {has} where its template has {wants}, and is left alone", claim.name()))
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
