//! Reading the workload's volume claims, and trying what the change would do to them.

use std::{collections::HashSet, ops::Range};

use ballast_core::{
    findings::{Findings, Growth, SetChange},
    id::ObjectId,
    member::{
        approval::Approval,
        assess::grows_with_its_template,
        claims::{self, Claims},
        growth::needs_request,
        interruption::Interruption,
        json::Object,
        kind::{Kind, keeps_pods},
        needs,
        typed::{Claim, StatefulSet},
        view::{Pod, Set, binding},
    },
    outcome::FailureReason,
    plan::risks,
};
use futures::future::{join_all, try_join_all};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::Inspector;
use crate::cluster::Write;

/// Up to this many claims are read by name. Past it, one list of the namespace costs less, however many replicas.
const MOST_READ_BY_NAME: usize = 16;

impl Inspector<'_> {
    /// Those that the sets' templates have made, or would. They are read once, and only if some set asks.
    pub(super) async fn claims(&self) -> Result<&Claims, Interruption> {
        self.claims.get_or_try_init(|| self.read_claims()).await
    }

    async fn read_claims(&self) -> Result<Claims, Interruption> {
        let stems = if self.namespace_exists { self.claim_stems() } else { Vec::new() };
        if stems.iter().map(|(_, ordinals)| ordinals.len()).sum::<usize>() <= MOST_READ_BY_NAME {
            let names =
                stems.iter().flat_map(|(stem, ordinals)| ordinals.clone().map(move |it| format!("{stem}-{it}")));
            return Ok(self.namespace.claims(names.collect()).await?);
        }
        let stems: HashSet<&str> = stems.iter().map(|(stem, _)| stem.as_str()).collect();
        let mut claims = Claims::new();
        for mut claim in self.all_claims().await?.flatten() {
            if Pod::place_of(claim.name()).is_some_and(|(stem, _)| stems.contains(stem)) {
                claim.put("/metadata/managedFields", Value::Null);
                claims.insert(claim.name().into(), claim);
            }
        }
        Ok(claims)
    }

    /// The names of the claims that would be deleted along with this set. None may be missed.
    pub(super) async fn claims_owned_by(&self, set: &Value) -> Result<Vec<String>, Interruption> {
        let unreadable = |_| FailureReason::ApiUnavailable.because("unreadable reply").on("PersistentVolumeClaim");
        let mut names = Vec::new();
        for claim in self.all_claims().await? {
            let claim = claim.map_err(unreadable).map_err(Interruption::Transient)?;
            if claim.is_owned_by(set.uid()) {
                names.push(claim.name().into());
            }
        }
        Ok(names)
    }

    /// A namespace may have thousands, so each stays text until its turn.
    async fn all_claims(&self) -> Result<impl Iterator<Item = serde_json::Result<Value>>, Interruption> {
        let all: Vec<Box<RawValue>> = self.namespace.list("v1", "PersistentVolumeClaim", "").await?;
        Ok(all.into_iter().map(|text| Value::deserialize(&*text)))
    }

    /// Each claim template, with every ordinal that its set has or may come to have.
    fn claim_stems(&self) -> Vec<(String, Range<u32>)> {
        let mut stems = Vec::new();
        for manifest in Kind::StatefulSet.among(self.intent.bundle) {
            let set = Set::of(&manifest.value());
            let ends = [
                self.live.get(manifest.id()).map(|live| Set::of(live).ordinals.end),
                self.request.journal.sizes.get(&set.name).map(|size| set.ordinals.start.saturating_add(*size)),
                self.pods_of(&set.name).keys().next_back().map(|highest| highest.saturating_add(1)),
            ];
            let ordinals = set.ordinals.start..ends.into_iter().flatten().fold(set.ordinals.end, u32::max);
            stems.extend(set.claim_templates.iter().map(|it| (claims::stem(it, &set.name), ordinals.clone())));
        }
        stems
    }

    /// Gives the claims that were only to catch up with their template, and cannot. Any other is a refusal.
    pub(super) async fn try_growth(
        &self,
        live: &Value,
        next: &Value,
        growth: &[Growth],
    ) -> Result<Vec<String>, Interruption> {
        let claims = self.claims().await?;
        let tries = growth.iter().map(async |growth| {
            if !growth.size.parse().is_ok_and(|size| needs_request(Claim(&claims[&growth.claim]), size)) {
                return Ok(None);
            }
            let mut patch = json!({});
            patch.put(Claim::REQUESTED_SIZE, growth.size.as_str());
            let id = ObjectId::core("PersistentVolumeClaim", &growth.claim);
            match self.namespace.patch(&id, &patch, Write::DryRun).await.map_err(Interruption::from) {
                Err(Interruption::Fail(_)) if !grows_with_its_template(live, next, &growth.claim) => Ok(Some(id.name)),
                result => result.map(|_| None),
            }
        });
        Ok(try_join_all(tries).await?.into_iter().flatten().collect())
    }

    /// Older API servers accept any claim template, and only the claims made from it are refused.
    pub(super) async fn try_new_claims(&self, next: &Value) -> Result<(), Interruption> {
        let (set, existing) = (Set::of(next), self.claims().await?);
        for template in StatefulSet(next).claim_templates() {
            let mut names = set.ordinals.clone().map(|ordinal| set.claim(template.name(), ordinal));
            let (name, replaces) = match names.find(|name| !existing.contains_key(name)) {
                Some(missing) => (missing, false),
                None => (set.claim(template.name(), set.ordinals.start), true),
            };
            let id = ObjectId::core("PersistentVolumeClaim", &name);
            self.try_create(&id, &needs::sample_claim(template, &name), replaces).await?;
        }
        Ok(())
    }

    pub(super) async fn at_risk(&self, findings: &Findings) -> Result<Approval, Interruption> {
        let risks = risks(findings, self.request.policy);
        let claims = self.namespace.claims(risks.iter().flat_map(|risk| risk.claims.clone()).collect()).await?;
        Ok(Approval { risks, claims: claims.into_iter().map(|(name, claim)| (name, binding(&claim).uid)).collect() })
    }

    /// The claims that a dropped set or Deployment names itself, if a new one takes its place and uses others.
    pub(super) async fn claims_of_replaced(&self, findings: &Findings) -> Result<Vec<String>, Interruption> {
        let adds_pods = findings.sets.iter().any(|set| set.change == SetChange::Create)
            || findings.objects.iter().any(|it| it.live.is_none() && keeps_pods(&it.object));
        let dropped = findings.dropped.iter().filter(|it| adds_pods && keeps_pods(&it.object));
        let mut names = Vec::new();
        for live in join_all(dropped.map(|it| self.namespace.get(&it.object))).await {
            names.extend(live?.iter().flat_map(claims::plain).map(String::from));
        }
        if !names.is_empty() {
            for owner in self.intent.bundle.manifests.iter().map(|manifest| manifest.value()) {
                names.retain(|name| !claims::plain(&owner).any(|used| used == name));
            }
        }
        Ok(names)
    }
}
