//! How much JSON a cluster's overrides make, found without making any.

use std::collections::HashMap;

use serde_json::Value;

use super::Content;

pub(super) struct Costs {
    /// Of each object that is patched or added, before any override.
    sizes: Vec<usize>,
    /// For each override: the objects that it writes, and the bytes that it adds to each.
    writes: Vec<Vec<(usize, usize)>>,
}

impl Costs {
    pub fn of(content: &Content) -> Self {
        let manifests =
            content.manifests.iter().map(|it| ((it.id().kind.as_str(), it.id().name.as_str()), it.json().len()));
        let listed: HashMap<_, _> = manifests.collect();
        let largest = listed.values().copied().max().unwrap_or(0);
        let (mut sizes, mut places, mut writes) = (Vec::new(), HashMap::new(), Vec::new());
        for it in &content.overrides {
            let added = it.add.iter().map(|object| (object, 0));
            // A patch's name may be filled in, and so match any manifest.
            let patched = it.patches.iter().map(|patch| (patch, largest));
            let mut own = Vec::new();
            for (object, otherwise) in added.chain(patched) {
                let name = name_of(object);
                let place = *places.entry(name).or_insert(sizes.len());
                if place == sizes.len() {
                    sizes.push(listed.get(&name).copied().unwrap_or(otherwise));
                }
                own.push((place, object.to_string().len()));
            }
            writes.push(own);
        }
        Self { sizes, writes }
    }

    /// Each patch makes its object anew.
    pub fn bytes(&self, overrides: impl IntoIterator<Item = usize>) -> usize {
        let mut grown = HashMap::new();
        let writes = overrides.into_iter().flat_map(|place| &self.writes[place]);
        let made = writes.map(|&(object, added)| {
            let size = grown.entry(object).or_insert(self.sizes[object]);
            *size += added;
            *size
        });
        made.sum()
    }
}

fn name_of(object: &Value) -> (&str, &str) {
    (object["kind"].as_str().unwrap_or_default(), object["metadata"]["name"].as_str().unwrap_or_default())
}
