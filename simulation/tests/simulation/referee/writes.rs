//! What an agent does to a workload's objects.

use std::{collections::BTreeSet, time::Duration};

use ballast_core::member::json::Object;
use ballast_simulation::{Cluster, Event, Kind, claims_of, is_up, ordinal_of, replicas_of, selects};
use serde_json::Value;

use super::{Intent, Referee, Site, Tally, journal::Course, promise, uid};
use crate::design::{Design, SETS};

/// No client can rule out what changes between its last read and its write.
const RACE: Duration = Duration::from_secs(1);

impl Referee {
    pub(super) fn see_write(&mut self, index: usize, cluster: &Cluster, event: &Event, tally: &mut Tally) {
        let (site, key) = (&self.sites[index], &event.key);
        let (before, after) = (event.before.as_deref(), event.after.as_deref());
        if is_tidying(event) {
            return;
        }
        promise!(LimitsHold, site.holds(), "{site}: wrote {key} with no permit in its journal");
        // A namespace's policies can be tried only once it exists, and nothing runs there until it has a set.
        let matters = cluster.list(Kind::StatefulSet, site.namespace()).next().is_some();
        if let Some(design) = self.going_forward(site).filter(|_| matters) {
            promise!(CheckFirst, !design.is_refused_by(cluster), "{site}: wrote {key} for a revision that is refused");
        }
        let mut stopped = Vec::new();
        match (key.kind, before, after) {
            (Kind::Pod, Some(pod), Some(after)) if is_up(pod) && after.is_terminating() => stopped.push(pod),
            (Kind::StatefulSet, _, Some(after)) => {
                self.check_set(site, before, after);
                let scaled_away = (replicas_of(after)..before.map_or(0, replicas_of)).map(|it| site.pod(&key.name, it));
                stopped
                    .extend(scaled_away.filter_map(|pod| cluster.get(&pod)).map(|pod| &**pod).filter(|it| is_up(it)));
            }
            (Kind::Service, Some(before), Some(after)) => {
                if let Some(design) = self.going_forward(site) {
                    check_service(site, design, cluster, [before, after]);
                }
            }
            (Kind::Secret, Some(before), _) if key.name == "password" => {
                let is_kept = after.is_some_and(|after| after["data"]["root"] == before["data"]["root"]);
                promise!(DataStays, is_kept, "{site}: a password that pods may use was replaced");
            }
            (Kind::PersistentVolumeClaim, ..) => {
                promise!(DataStays, after.is_some_and(|it| !it.is_terminating()), "{site}: deleted {key}");
            }
            (Kind::Job, None, _) => {
                let site = &mut self.sites[index];
                let change = site.change.as_mut().expect("it holds a permit");
                change.jobs += 1;
                promise!(AnyProcessMayDie, change.jobs == 1, "{site}: ran a Job twice in one change");
            }
            _ => {}
        }
        for pod in stopped {
            self.see_stop(index, cluster, pod, key.kind == Kind::StatefulSet);
            *tally.entry("pods stopped").or_default() += 1;
        }
    }

    fn going_forward(&self, site: &Site) -> Option<&Design> {
        let change = site.change.as_ref().filter(|change| change.course == Course::Forward)?;
        Some(self.intents[site.workload].design(change.design?))
    }

    fn check_set(&self, site: &Site, before: Option<&Value>, after: &Value) {
        let (intent, name) = (&self.intents[site.workload], after.name());
        let is_foreign = |set: &Value| set.annotation("stranger").is_some();
        promise!(DataStays, !before.is_some_and(is_foreign), "{site}: wrote to a set that is not Ballast's");
        match after.text("/metadata/finalizers/0") {
            Some("orphan") => {
                let is_journalled = site.journal.as_ref().is_some_and(|it| it.recreations.contains_key(name));
                promise!(AnyProcessMayDie, is_journalled, "{site}: nothing stored says to make {name} again");
            }
            Some(_) => {
                let is_dropped = self.going_forward(site).is_some_and(|design| !SETS[..design.sets].contains(&name));
                let was_asked = intent.removal_asked || (is_dropped && intent.may_delete);
                promise!(DataStays, was_asked, "{site}: deleted {name} unasked");
            }
            None => {}
        }
        let forward = site.change.as_ref().filter(|change| change.course == Course::Forward);
        let had_data = site.settled.is_some_and(|design| intent.design(design).has_pod(&format!("{name}-0")));
        if let Some(wiped) = site.wiped.filter(|_| forward.is_some() && had_data && replicas_of(after) > 0) {
            let is_approved = intent.approvals.iter().any(|it| it.claims.is_none() || it.at > wiped);
            promise!(DataStays, is_approved, "{site}: {name} started on empty claims unapproved");
        }
        if let Some((design, last)) = forward.and_then(|change| change.design).zip(site.sets.get(name)) {
            // What only a change that never settled has mounted is left behind by its rollback, too.
            let holds_data = |volume: &&str| site.settled.is_some_and(|settled| intent.design(settled).mounts(volume));
            let is_emptied = replicas_of(after) == 0 && replicas_of(last) > 0 && before.is_some();
            let leaves_claims = replicas_of(last) > 0 && volumes(last).difference(&volumes(after)).any(holds_data);
            let is_approved = intent.has_approved(design) || site.settled.is_none();
            promise!(
                DataStays,
                !(is_emptied || leaves_claims) || is_approved,
                "{site}: {name} gave up data unapproved"
            );
        }
    }

    fn see_stop(&mut self, index: usize, cluster: &Cluster, pod: &Value, is_scaled_away: bool) {
        let site = &self.sites[index];
        let (set, ordinal) = ordinal_of(pod.name()).expect("it is a set's pod");
        let is_lasting = |pod: &str| site.turned.get(pod).is_none_or(|turned| turned.elapsed() > RACE);
        let (intent, rules) = (&self.intents[site.workload], self.rules);
        let breaks_pods = self.going_forward(site).is_some_and(Design::breaks_pods);
        if is_lasting(pod.name()) {
            // Undoing a scale-up takes the added pods away from the top, whether or not one of them is down.
            let good = site.journal.as_ref().and_then(|journal| journal.last_good.as_ref());
            let had = |set: &str| {
                let manifests = good.into_iter().flat_map(|good| &good.bundle.manifests);
                let mut sets = manifests.filter(|it| it.id().is_stateful_set() && it.id().name == set);
                sets.next().map_or(0, |set| replicas_of(&set.value()))
            };
            let is_withdrawn = is_scaled_away && ordinal >= had(set);
            let aim = site.change.as_ref().and_then(|change| change.design).map(|design| intent.design(design));
            let in_design = |peer: &str| match self.going_forward(site).and(aim) {
                Some(design) => SETS[..design.sets].contains(&peer),
                None => had(peer) > 0,
            };
            let is_peer =
                |peer: &str| peer == set || (!rules.sharded && !is_withdrawn && in_design(peer) && in_design(set));
            for (key, peer) in cluster.list(Kind::StatefulSet, site.namespace()).filter(|(key, _)| is_peer(&key.name)) {
                let counted = if is_withdrawn { had(&key.name).min(replicas_of(peer)) } else { replicas_of(peer) };
                for other in (0..counted).map(|it| site.pod(&key.name, it)).filter(|it| it.name != pod.name()) {
                    let is_down = !cluster.get(&other).is_some_and(|it| is_up(it)) && is_lasting(&other.name);
                    promise!(LimitsHold, !is_down, "{site}: stopped {} while {} was down", pod.name(), other.name);
                }
            }
            let was_drained = site.passed.contains(&(uid(pod), "drain".into()));
            promise!(CheckFirst, !rules.hooks || was_drained, "{site}: stopped {} before its hook passed", pod.name());
        }

        let site = &mut self.sites[index];
        site.disturbed |= !is_scaled_away;
        if breaks_pods && !is_scaled_away {
            let shard = if rules.sharded { set } else { "" };
            let stops = site.change.as_mut().expect("it holds a permit").stops.entry(shard.into()).or_default();
            *stops += 1;
            promise!(FailureStops, *stops == 1, "{site}: a bad build cost a second pod, {}", pod.name());
        }
    }
}

/// Handing an object back, or giving a pod its traffic label again, needs no permit.
fn is_tidying(Event { key, before, after, .. }: &Event) -> bool {
    let Some((before, after)) = before.as_ref().zip(after.as_ref()) else { return false };
    let is_released = |object: &Value| object.annotation("ballast.dev/released-by").is_some();
    let gains_traffic = key.kind == Kind::Pod && before.label("traffic").is_none() && after.label("traffic").is_some();
    gains_traffic || (is_released(after) && after.label("ballast.dev/workload").is_none())
}

/// The claim templates and the plain claims that a set's pods mount.
fn volumes(set: &Value) -> BTreeSet<&str> {
    let templates = set.items("/spec/volumeClaimTemplates").iter().map(Value::name);
    templates.chain(claims_of(&set["spec"]["template"])).collect()
}

fn check_service(site: &Site, design: &Design, cluster: &Cluster, [before, after]: [&Value; 2]) {
    let reached = |service: &Value| {
        let port = &service["spec"]["ports"][0]["targetPort"];
        let has_port = |pod: &Value| !port.is_string() || pod["spec"]["containers"][0]["ports"][0]["name"] == *port;
        let staying = cluster.list(Kind::Pod, site.namespace()).filter(|(key, _)| design.has_pod(&key.name));
        staying.filter(|(_, pod)| is_up(pod) && has_port(pod) && selects(&service["spec"]["selector"], pod)).count()
    };
    // A lone pod is unreachable while it restarts in any case.
    promise!(CheckFirst, reached(before) < 2 || reached(after) > 0, "{site}: a Service lost its pods");
}

/// A claim goes only if someone was shown that very claim, and approved a change that destroys it.
pub(super) fn see_claim(site: &Site, intent: &mut Intent, event: &Event) {
    let Some(claim) = event.before.as_deref().filter(|claim| !claim.is_terminating()) else { return };
    if event.after.as_deref().is_some_and(|claim| !claim.is_terminating()) {
        return;
    }
    let (_, pod) = claim.name().split_once('-').expect("only a set's claims have owners");
    let mut is_approved = false;
    for approval in &mut intent.approvals {
        // One that did not exist yet was shown by its name.
        let was_shown = approval.claims.as_mut().is_none_or(|shown| {
            shown.remove(&(site.place, claim.name().into())).is_some_and(|it| it.is_none_or(|it| it == uid(claim)))
        });
        is_approved |= was_shown && approval.design.is_none_or(|design| !intent.designs[design].0.has_pod(pod));
    }
    promise!(DataStays, is_approved, "{site}: {} was destroyed without approval", claim.name());
}
