//! What a revision means for one StatefulSet, given what the API server made of it.

use std::collections::HashSet;

use serde_json::Value;

use crate::{
    findings::{Growth, SetChange, SetFinding},
    id::ObjectId,
    member::{
        claims::{self, Claims},
        growth::needs_request,
        json::Object,
        quota::Demand,
        recreate,
        services::CHANGED_LABEL,
        typed::{Claim, PodOwner, StatefulSet},
        view::{Pod, Pods, Set, SetWithPods, binding},
    },
    outcome::{Failure, FailureReason, Wait},
    quantity::Quantity,
    selector::{Labels, Selector},
};

#[derive(Debug)]
pub struct Evidence<'a> {
    pub live: Option<&'a Value>,
    /// The last good revision's manifest of a set that is not live. Its claims outlast it, and its pods may.
    pub gone: Option<&'a Value>,
    /// The set as the API server would store it.
    pub next: &'a Value,
    pub change: SetChange,
    pub adopt: bool,
    pub pods: &'a Pods,
    /// Those of `next`'s claims that exist. None if the change cannot concern them.
    pub claims: Option<&'a Claims>,
    /// Whether to grow claims that are smaller than a template which stays as it is; and those that have refused to.
    pub catch_up: bool,
    pub cannot_grow: &'a [String],
    pub rollback: bool,
    /// The selectors of the revision's Services.
    pub services: &'a [Labels],
    pub shard_label: Option<&'a str>,
}

#[derive(Debug)]
pub struct Assessment {
    pub finding: SetFinding,
    /// Some pod that is Ready now will be evicted.
    pub evicts: bool,
    /// Some pod will be made from the new template.
    pub starts_pods: bool,
    /// A pod that must be Ready before the change can get anywhere.
    pub blocker: Option<Wait>,
    /// Of storage.
    pub demand: Demand,
    pub notes: Vec<String>,
}

/// How many pods a set has; or, if it is gone, how many it left behind.
pub fn live_replicas(live: Option<&Value>, next: &Value, pods: &Pods) -> u32 {
    let first = StatefulSet(next).first_ordinal();
    let reach = |highest: Option<u32>| highest.map_or(0, |highest| (highest + 1).saturating_sub(first));
    let Some(live) = live else { return reach(pods.keys().next_back().copied()) };
    let set = Set::of(live);
    if !StatefulSet(next).deletes_claims_when_scaled() || StatefulSet(live).deletes_claims_when_scaled() {
        return set.replicas();
    }
    // A pod that has yet to be scaled away would take its claims along under the new policy. One that there is no use in
    // waiting for is counted, so that it stays or is scaled away with approval.
    set.replicas().max(reach(SetWithPods { set: set.into(), pods: pods.clone() }.stranded()))
}

pub fn assess(evidence: &Evidence) -> Result<Assessment, Failure> {
    let Evidence { live, next, pods, claims, .. } = *evidence;
    let new = Set::of(next);
    let old = live.map(Set::of);
    let (had, wanted) = (live_replicas(live, next, pods), new.replicas());
    let first = new.ordinals.start;
    let mut finding = SetFinding {
        name: new.name.clone(),
        shard: evidence
            .shard_label
            .and_then(|key| next.label(key).or(PodOwner(next).template().label(key)))
            .map(String::from),
        live: live.map(binding),
        adopt: evidence.adopt,
        change: evidence.change.clone(),
        // A set is never made smaller than the pods that it will find: Kubernetes would stop the rest at once.
        live_replicas: if live.is_some() { had } else { had.max(wanted) },
        replicas: wanted,
        pods_lack_volumes: pods.values().any(|pod| new.lacks_volume(pod)),
        ..SetFinding::default()
    };

    let same_template = live.is_some_and(|live| PodOwner(live).template() == PodOwner(next).template());
    let future =
        Set { update_revision: old.as_ref().map(|it| it.update_revision.clone()).unwrap_or_default(), ..new.clone() };
    let restarting = || pods.range(first..first + wanted).filter(|(_, pod)| !same_template || future.is_stale(pod));
    finding.restarts = restarting().count() as u32;

    if let Some(before) = live.or(evidence.gone) {
        if StatefulSet(before).first_ordinal() != first {
            let message = "Kubernetes would replace every pod at once, each on a new and empty claim";
            return Err(FailureReason::UnsafeChange.because(message).on(new.id()).at("spec.ordinals.start"));
        }
        finding.abandoned_claims = claims::abandoned(before, next);
    }
    // A new set may find claims too. They catch up with it.
    if let Some(claims) = claims.filter(|_| !evidence.rollback) {
        finding.growth = growth(evidence, live.unwrap_or(next), claims, had);
    }
    let mut blocker = None;
    if let (Some(live), Some(old)) = (live, old) {
        finding.gained_labels = gained_labels(evidence, live, &new.selector)?;
        let running = SetWithPods { set: old.into(), pods: pods.clone() };
        finding.unready = !running.is_available();
        if matches!(finding.change, SetChange::Recreate(_)) {
            blocker = recreate::foreseen_blocker(&running, &new);
        }
    }
    if live.into_iter().chain([next]).any(|set| StatefulSet(set).deletes_claims_when_scaled()) {
        finding.doomed_claims = new.claims(first + wanted..first + had);
    }

    let (demand, notes) =
        claims.map(|claims| weigh_claims(evidence, claims, &finding)).transpose()?.unwrap_or_default();
    let evicts = !new.manual && restarting().any(|(_, pod)| pod.is_up());
    let mut ordinals = first..first + if finding.change == SetChange::None { wanted } else { had.max(wanted) };
    let starts_pods = finding.restarts > 0 || finding.differs() && ordinals.any(|it| !pods.contains_key(&it));
    Ok(Assessment { finding, evicts, starts_pods, blocker, demand, notes })
}

/// Counts the storage that the set is to gain, and notes the claims that stay unlike their templates.
fn weigh_claims(evidence: &Evidence, claims: &Claims, finding: &SetFinding) -> Result<(Demand, Vec<String>), Failure> {
    let (set, mut demand, mut notes) = (Set::of(evidence.next), Demand::default(), Vec::new());
    let growing: HashSet<&str> = finding.growth.iter().map(|it| it.claim.as_str()).collect();
    for template in StatefulSet(evidence.next).claim_templates() {
        let (size, mut missing) = (template.requested_size(), set.replicas());
        for claim in claims::made_from(claims, template, &set.name, set.ordinals.clone()) {
            missing -= 1;
            if let Some(why) = obstacle(evidence, claim, template).filter(|_| finding.differs() && !evidence.rollback) {
                return Err(FailureReason::UnsafeChange.because(why).on(claim.id()));
            }
            if growing.contains(claim.name()) {
                demand.add_storage(claim, Quantity((size.0 - claim.requested_size().0).max(0)), 0);
            } else {
                notes.extend(claims::mismatch(claim, template));
            }
        }
        if missing > 0 {
            demand.add_storage(template, Quantity(size.0.saturating_mul(missing.into())), missing);
        }
    }
    Ok((demand, notes))
}

/// Why the change cannot go ahead with this claim as it is.
fn obstacle(evidence: &Evidence, claim: Claim, template: Claim) -> Option<&'static str> {
    let before = evidence.live.and_then(|live| claims::counterpart(live, template));
    let is_retuned = before.is_some_and(|before| claims::differs_in(Claim::ATTRIBUTES_CLASS, before, template));
    if claim.is_pending() && claims::differs_in(Claim::CLASS, claim, template) {
        Some("it was never bound, and asks for another class than its template; delete it, or its pod cannot start")
    } else if is_retuned && claims::differs_in(Claim::ATTRIBUTES_CLASS, claim, template) {
        Some("a template's volumeAttributesClassName reaches no claim that exists; set it on the claims first")
    } else {
        None
    }
}

/// The new labels that the set's selector, or a Service in front of it, will ask of the pods that run now.
fn gained_labels(evidence: &Evidence, live: &Value, selector: &Selector) -> Result<Labels, Failure> {
    let (before, wanted) = (PodOwner(live).template().labels(), PodOwner(evidence.next).template().labels());
    let in_front = evidence.services.iter().filter(|it| it.iter().all(|(key, value)| wanted.get(key) == Some(value)));
    let asked = selector.keys().chain(in_front.flat_map(Labels::keys));
    let gained: Labels = asked
        .filter(|key| !before.contains_key(*key))
        .filter_map(|key| Some((key.clone(), wanted.get(key)?.clone())))
        .collect();
    if selector.matches(&before.into_iter().chain(gained.clone()).collect()) {
        return Ok(gained);
    }
    Err(FailureReason::UnsafeChange.because(CHANGED_LABEL).on(ObjectId::stateful_set(live.name())).at("spec.selector"))
}

/// The claims that must grow. Those of a template that does not itself grow are catching up.
fn growth(evidence: &Evidence, live: &Value, claims: &Claims, had: u32) -> Vec<Growth> {
    let set = Set::of(evidence.next);
    let (growing, others): (Vec<_>, Vec<_>) =
        StatefulSet(evidence.next).claim_templates().partition(|it| claims::grows(live, *it));
    let widest = set.ordinals.start..set.ordinals.end.max(set.ordinals.start + had);
    let mut growth = claims::growth(growing, &set.name, widest, claims);
    if evidence.catch_up {
        // Each is asked once. One that does not grow then is noted, and must not hold up every later revision.
        let behind = claims::growth(others, &set.name, set.ordinals.clone(), claims).into_iter();
        growth.extend(
            behind.filter(|it| it.size.parse().is_ok_and(|size| needs_request(Claim(&claims[&it.claim]), size))),
        );
    }
    growth.retain(|it| !evidence.cannot_grow.contains(&it.claim));
    growth
}

/// Whether this claim grows because its template does in this very change.
pub fn grows_with_its_template(live: &Value, next: &Value, claim: &str) -> bool {
    let mut growing = claims::growing(live, next);
    growing.any(|it| Pod::place_of(claim).is_some_and(|(stem, _)| stem == claims::stem(it.name(), next.name())))
}
