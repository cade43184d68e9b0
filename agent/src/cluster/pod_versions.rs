//! Which version of each pod there is. As metadata in protobuf, that costs the API server far less than the pods do.

use std::collections::HashMap;

use ballast_core::{
    member::view::{Pod, Pods},
    selector::Labels,
};
use prost::Message;

/// Errors come as JSON.
pub const ACCEPT: &str =
    "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const MAGIC: &[u8] = b"k8s\0";

/// By the name of the set.
#[derive(Default)]
pub struct PodVersions(HashMap<String, Vec<(u32, Metadata)>>);

impl PodVersions {
    /// Gives the token of the next page, which is empty after the last; or None if this is no page.
    pub fn add_page(&mut self, reply: &[u8]) -> Option<String> {
        let page = Envelope::decode(reply.strip_prefix(MAGIC)?).ok()?.page?;
        for pod in page.items.into_iter().filter_map(|item| item.metadata) {
            if let Some((set, ordinal)) = Pod::place_of(&pod.name) {
                self.0.entry(set.into()).or_default().push((ordinal, pod));
            }
        }
        Some(page.metadata?.next)
    }

    /// The set's pods, with their labels, if `cached` has the very versions that were counted and no other pod.
    pub fn confirm(&self, set: &str, cached: &Pods) -> Option<Pods> {
        let counted = self.0.get(set).map_or(&[][..], Vec::as_slice);
        let confirmed = counted.iter().map(|(ordinal, live)| {
            let pod = cached
                .get(ordinal)
                .filter(|pod| pod.uid.as_str() == live.uid && pod.resource_version == live.version)?;
            Some((*ordinal, Pod { labels: live.labels.clone(), ..Pod::clone(pod) }.into()))
        });
        (counted.len() == cached.len()).then(|| confirmed.collect())?
    }
}

// The few fields that are read of `runtime.Unknown`, and of `PartialObjectMetadataList` and its parts.

#[derive(Message)]
struct Envelope {
    #[prost(message, tag = "2")]
    page: Option<Page>,
}

#[derive(Message)]
struct Page {
    #[prost(message, tag = "1")]
    metadata: Option<PageMetadata>,
    #[prost(message, repeated, tag = "2")]
    items: Vec<Item>,
}

#[derive(Message)]
struct PageMetadata {
    #[prost(string, tag = "3")]
    next: String,
}

#[derive(Message)]
struct Item {
    #[prost(message, tag = "1")]
    metadata: Option<Metadata>,
}

#[derive(Message)]
struct Metadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "5")]
    uid: String,
    #[prost(string, tag = "6")]
    version: String,
    #[prost(btree_map = "string, string", tag = "11")]
    labels: Labels,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_is_confirmed_only_if_it_has_the_same_pods_at_the_same_versions() {
        let live =
            |name: &str| Metadata { name: name.into(), uid: name.into(), version: "7".into(), ..Metadata::default() };
        let items = ["db-0", "db-1", "other-0"].map(|name| Item { metadata: Some(live(name)) }).into();
        let reply = Envelope { page: Some(Page { metadata: Some(PageMetadata::default()), items }) };
        let mut pod_versions = PodVersions::default();
        assert_eq!(pod_versions.add_page(&[MAGIC, &reply.encode_to_vec()].concat()).as_deref(), Some(""));

        let confirms = |pods: &[(&str, &str)]| {
            let pod = |(uid, version): &(&str, &str)| Pod {
                uid: (*uid).into(),
                resource_version: (*version).into(),
                ..Pod::default()
            };
            pod_versions.confirm("db", &(0..).zip(pods.iter().map(|it| pod(it).into())).collect()).is_some()
        };
        assert!(confirms(&[("db-0", "7"), ("db-1", "7")]));
        assert!(!confirms(&[("db-0", "7"), ("db-1", "6")]));
        assert!(!confirms(&[("db-0", "7"), ("earlier", "7")]));
        assert!(!confirms(&[("db-0", "7")]));
        assert!(!confirms(&[("db-0", "7"), ("db-1", "7"), ("db-2", "7")]));
    }
}
