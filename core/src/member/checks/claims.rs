//! What a revision does to volume claims: which it stops using, which it must grow, and which it finds gone.

use std::{collections::BTreeMap, ops::Range};

use serde_json::Value;

use crate::{
    findings::{Growth, SetChange, SetFinding},
    member::{
        journal::Journal,
        json::Object,
        typed::{Claim, PodOwner, StatefulSet},
        view::{Pod, Set},
    },
};

/// Claims that exist, by name.
pub type Claims = BTreeMap<String, Value>;

/// What the names of a template's claims begin with. An ordinal follows, after a dash.
pub fn stem(template: &str, set: &str) -> String {
    format!("{template}-{set}")
}

/// Those of a template's claims that exist. It takes no longer for a set of many replicas.
pub fn made_from<'a>(
    claims: &'a Claims,
    template: Claim,
    set: &str,
    ordinals: Range<u32>,
) -> impl Iterator<Item = Claim<'a>> + use<'a> {
    let stem = stem(template.name(), set);
    let neighbours = claims.range(format!("{stem}-")..format!("{stem}."));
    let is_ours = move |name: &str| Pod::place_of(name).is_some_and(|(it, at)| it == stem && ordinals.contains(&at));
    neighbours.filter(move |(name, _)| is_ours(name)).map(|(_, claim)| Claim(claim))
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Source<'a> {
    Template(&'a str),
    Plain(&'a str),
}

#[derive(Debug, PartialEq, Eq)]
struct Mount<'a> {
    container: &'a str,
    /// The path in the container, and the part of the volume.
    place: [&'a str; 2],
}

/// Where the containers of a set or Deployment see each of its claims.
fn mounts(owner: &Value) -> BTreeMap<Source<'_>, Vec<Mount<'_>>> {
    let pod = PodOwner(owner).template().spec();
    let plain = pod.volumes().filter_map(|volume| Some((volume.name()?, Source::Plain(volume.claim()?))));
    // A template takes the place of the volume of its name.
    let templates = StatefulSet(owner).claim_templates().map(|it| (it.name(), Source::Template(it.name())));
    let volumes: BTreeMap<&str, Source> = plain.chain(templates).collect();

    let mut mounts = BTreeMap::<_, Vec<_>>::new();
    for (volume, source) in volumes {
        let found = mounts.entry(source).or_default();
        for container in pod.containers() {
            for mount in container.mounts().filter(|mount| mount.volume == volume) {
                let place = [mount.path, mount.sub_path].map(|path| path.trim_end_matches('/'));
                found.push(Mount { container: container.name().unwrap_or_default(), place });
            }
        }
    }
    mounts
}

/// The claims in use whose data the new pods would not find: they are left out, or not mounted as they were.
pub fn abandoned(live: &Value, next: &Value) -> Vec<String> {
    let next_pod = PodOwner(next).template().spec();
    let stays = |mount: &&Mount| next_pod.containers().any(|it| it.name() == Some(mount.container));
    let is_found = |before: &[Mount], after: &[Mount]| {
        // A container that is gone may only have been renamed.
        let some_place_stays = before.iter().any(|old| after.iter().any(|new| new.place == old.place));
        before.iter().filter(stays).all(|mount| after.contains(mount)) && (before.is_empty() || some_place_stays)
    };
    let (set, after) = (Set::of(live), mounts(next));
    let mut names = Vec::new();
    for (source, before) in mounts(live).into_iter().filter(|_| set.replicas() > 0) {
        match source {
            _ if after.get(&source).is_some_and(|after| is_found(&before, after)) => {}
            Source::Template(template) => names.extend(set.ordinals.clone().map(|it| set.claim(template, it))),
            Source::Plain(claim) => names.push(claim.into()),
        }
    }
    names
}

/// The claims that an object's pods name themselves.
pub fn plain(owner: &Value) -> impl Iterator<Item = &str> {
    mounts(owner).into_keys().filter_map(|source| match source {
        Source::Plain(claim) => Some(claim),
        Source::Template(_) => None,
    })
}

/// The claims that the set's last good revision used, that are gone, and that Kubernetes would make again, empty, for
/// the pods that this change adds.
pub fn lost(journal: &Journal, live: Option<&Value>, next: &Value, claims: &Claims) -> Vec<String> {
    let new = Set::of(next);
    let first_added = live.map_or(new.ordinals.start, |live| Set::of(live).ordinals.end);
    let good = journal.last_good.as_ref().and_then(|good| good.bundle.manifest(&new.id()));
    let Some(good) = good.filter(|_| first_added < new.ordinals.end) else {
        return Vec::new();
    };
    let good = good.value();
    let had = PodOwner(&good).replicas().or(journal.sizes.get(&new.name).copied()).unwrap_or(0);
    // Where the count is another's to set, so is what becomes of the claims above it.
    let had = if live.is_some() && !PodOwner(&good).names_replicas() { 0 } else { had };
    let mut old = Set::of(&good);
    old.claim_templates.retain(|template| new.claim_templates.contains(template));
    let mut names = old.claims(first_added..new.ordinals.end.min(old.ordinals.start.saturating_add(had)));
    names.retain(|name| !claims.contains_key(name));
    names
}

/// The claims of these ordinals that have yet to reach the size of one of these templates.
pub fn growth<'a>(
    templates: impl IntoIterator<Item = Claim<'a>>,
    set: &str,
    ordinals: Range<u32>,
    claims: &Claims,
) -> Vec<Growth> {
    let mut growth = Vec::new();
    for template in templates {
        let existing = made_from(claims, template, set, ordinals.clone());
        let bound = existing.filter(|claim| claim.is_bound() && !claim.0.is_terminating());
        growth.extend(bound.filter(|claim| claim.capacity() < template.requested_size()).map(|claim| Growth {
            claim: claim.name().into(),
            uid: claim.0.uid().into(),
            size: as_text(template.written_size()),
        }));
    }
    growth
}

/// Whether the set may have had a claim that was not yet bound, or not yet made, when it was inspected.
pub fn may_lag(set: &SetFinding) -> bool {
    let found_pods = set.change == SetChange::Create && set.restarts > 0;
    set.unready || found_pods || !set.growth.is_empty() || matches!(set.change, SetChange::Recreate(_))
}

/// The template of this name as the live set has it.
pub fn counterpart<'a>(live: &'a Value, template: Claim) -> Option<Claim<'a>> {
    StatefulSet(live).claim_templates().find(|before| before.name() == template.name())
}

pub fn grows(live: &Value, template: Claim) -> bool {
    counterpart(live, template).is_some_and(|before| before.requested_size() < template.requested_size())
}

/// The templates of `next` that ask for more than they do in `live`.
pub fn growing<'a>(live: &'a Value, next: &'a Value) -> impl Iterator<Item = Claim<'a>> {
    StatefulSet(next).claim_templates().filter(|template| grows(live, *template))
}

/// Whether the template names this field, and the claim has something else there.
pub fn differs_in(field: &str, claim: Claim, template: Claim) -> bool {
    !template.0.at(field).is_null() && claim.0.at(field) != template.0.at(field)
}

/// A note, if the claim is not as its template has it.
pub fn mismatch(claim: Claim, template: Claim) -> Option<String> {
    let id = claim.id();
    if claim.is_bound() && claim.capacity() < claim.requested_size() {
        return Some(format!("{id} has not grown to the {} that it asks for", as_text(claim.written_size())));
    }
    let others = [Claim::CLASS, Claim::ATTRIBUTES_CLASS, Claim::VOLUME_MODE, Claim::ACCESS_MODES];
    let field = if claim.requested_size() != template.requested_size() {
        Claim::REQUESTED_SIZE
    } else {
        others.into_iter().find(|field| differs_in(field, claim, template))?
    };
    let [has, wants] = [claim, template].map(|object| as_text(object.0.at(field)));
    Some(format!("{id} has {has} where its template has {wants}, and is left alone"))
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
