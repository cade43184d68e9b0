//! What the workload has in the cluster and no longer lists.

use std::collections::{BTreeSet, HashSet};

use ballast_core::{
    findings::Dropped,
    id::ObjectId,
    member::{
        agent_limits::holds_data,
        interruption::Interruption,
        journal,
        kind::Kind,
        needs, ownership,
        typed::StatefulSet,
        view::{Set, binding},
    },
};
use futures::future::try_join_all;

use super::Inspector;

impl Inspector<'_> {
    pub(super) async fn dropped(&self) -> Result<Vec<Dropped>, Interruption> {
        let listed: Vec<ObjectId> = journal::objects(self.intent.bundle).collect();
        let listed: HashSet<_> = listed.iter().map(ObjectId::identity).collect();
        let had: BTreeSet<ObjectId> =
            self.request.journal.inventory.iter().cloned().chain(self.agent.cache.sets_of(self.workload)).collect();
        let gone: Vec<_> = had.into_iter().filter(|id| !listed.contains(&id.identity())).collect();
        if gone.is_empty() {
            return Ok(Vec::new());
        }
        let manifests = self.intent.bundle.manifests.iter();
        let needed: HashSet<_> = manifests.flat_map(|manifest| needs::references(&manifest.value())).collect();
        let dropped = gone.into_iter().map(|id| self.drop_one(needed.contains(&id), id));
        Ok(try_join_all(dropped).await?.into_iter().flatten().collect())
    }

    async fn drop_one(&self, needed: bool, object: ObjectId) -> Result<Option<Dropped>, Interruption> {
        let live = self.namespace.get(&object).await?;
        let Some(live) = live.filter(|live| ownership::owner(live).as_ref() == Some(self.workload)) else {
            return Ok(None);
        };
        let set = Kind::of(&object).gated_set(&live);
        if let Some(wait) = set.as_ref().and_then(Set::user_stop) {
            return Err(wait.with_backoff());
        }
        let kept = ownership::is_kept_by_manifest(&live);
        let deletes_claims = StatefulSet(&live).deletes_claims_when_deleted();
        let mut claims: BTreeSet<String> = set.iter().flat_map(|set| set.claims(set.ordinals.clone())).collect();
        if deletes_claims {
            // Those of an earlier scale-down go too.
            claims.extend(self.claims_owned_by(&live).await?);
        }
        Ok(Some(Dropped {
            keep: holds_data(&object) || needed || kept,
            claims: claims.into_iter().collect(),
            deletes_claims,
            live: binding(&live),
            object,
        }))
    }
}
