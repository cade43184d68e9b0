//! The revision that a spec calls for, with the Secrets as they are.

use std::{collections::BTreeMap, sync::Arc};

use super::{History, HubSecret, HubSecrets, Inputs, Obstacle, Snapshot, Source, Wanted, render::missing};
use crate::{
    id::{Digest, Revision, Uid},
    selector::Labels,
};

/// The revision for a spec, be it the newest or a new one, and the copies of Secrets that the hub still lacks.
pub fn snapshot<'a>(
    workload: Option<(&History, &Uid)>,
    wanted: &Wanted,
    secrets: Option<&HubSecrets>,
    clusters: impl Iterator<Item = &'a Labels>,
) -> Result<(Arc<Snapshot>, HubSecrets), Obstacle> {
    let newest = workload.and_then(|(history, _)| history.newest()).cloned().unwrap_or_default();
    let stored = |name: &str| secrets?.get(name);
    let (mut inputs, mut copies) = (Inputs { content: wanted.digest, ..Inputs::default() }, HubSecrets::new());
    for (name, overwrite) in needed_secrets(wanted, clusters) {
        let live = stored(&name).filter(|it| !it.is_copy).ok_or_else(|| Obstacle::Waiting(missing(&name)))?;
        let earlier = newest.answers.sources.get(&name);
        let last = earlier.and_then(|source| source.copy.clone());
        let copy = overwrite.then(|| {
            let unchanged = last
                .clone()
                .filter(|it| stored(it).is_some_and(|it| (&it.r#type, &it.data) == (&live.r#type, &live.data)));
            unchanged.unwrap_or_else(|| {
                let owner = workload.map(|(_, uid)| uid);
                format!("ballast-copy-{}", Digest::of_json(&(owner, &live.version)))
            })
        });
        if let Some(copy) = copy.clone().filter(|copy| stored(copy).is_none()) {
            copies.insert(copy.clone(), Arc::new(HubSecret { is_copy: true, version: copy, ..HubSecret::clone(live) }));
        }
        let quiet = overwrite && (copy == last || !live.restarts);
        let restart = if quiet { earlier.and_then(|source| source.restart.clone()) } else { copy.clone() };
        let keys = live.data.keys().cloned().collect();
        inputs.sources.insert(name, Source { r#type: live.r#type.clone(), keys, copy, restart });
    }
    let next = newest.revise(&wanted.content, inputs).map(|mut next| {
        next.number = next.number.max(workload.map_or(Revision::FIRST, |(history, _)| history.first_unseen()));
        Arc::new(next)
    });
    Ok((next.unwrap_or(newest), copies))
}

/// The hub Secrets that the selected clusters need, and whether any overwrites with each. A cluster that lacks a
/// label for a Secret's name needs none here: it is refused when it is rendered.
fn needed_secrets<'a>(wanted: &Wanted, clusters: impl Iterator<Item = &'a Labels>) -> BTreeMap<String, bool> {
    let any = Labels::new();
    let clusters: Vec<&Labels> = if wanted.content.secrets_vary() {
        clusters.filter(|it| wanted.clusters.matches(it)).collect()
    } else {
        vec![&any]
    };
    let mut needed = BTreeMap::new();
    for (entry, from) in clusters.into_iter().flat_map(|labels| wanted.content.secrets_for(labels)).flatten() {
        *needed.entry(from).or_default() |= entry.overwrite;
    }
    needed
}
