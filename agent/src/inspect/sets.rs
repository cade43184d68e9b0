//! Inspecting a StatefulSet: can it be updated, must it be recreated, and what becomes of its pods and claims?

use std::collections::{BTreeMap, HashMap};

use ballast_core::{
    bundle::{Bundle, Manifest},
    findings::{Growth, SetChange},
    id::ObjectId,
    member::{
        assess::{Evidence, Service, assess, live_replicas},
        diff::{REQUESTED_SIZE, differences, immutable_fields, requested_size},
        disruption::{self, Group},
        json::Object,
        marks, needs, ownership,
        quota::Demand,
        repeats, roll,
        snag::Snag,
        view::{Pods, Set, shared_labels},
    },
    outcome::FailureReason,
};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{Inspector, Part, adoption::Takeover};
use crate::cluster::{Namespace, Propagation, Write};

/// Each replica costs requests and memory here, and no StatefulSet that works comes near it.
const MOST_REPLICAS: u32 = 10_000;

/// The pods that earlier sets have left to the bundle's new ones. These would scale away any that the cache has missed.
pub(super) async fn orphans(
    home: Namespace<'_>,
    bundle: &Bundle,
    live: &HashMap<ObjectId, Value>,
) -> Result<HashMap<String, Pods>, Snag> {
    let new = bundle.manifests.iter().filter(|it| it.id().is_stateful_set() && !live.contains_key(it.id()));
    let new: Vec<Set> = new.map(|manifest| Set::of(&manifest.value())).collect();
    if new.is_empty() {
        return Ok(HashMap::new());
    }
    let mut pods = match home.pods(&shared_labels(&new)).await {
        // The selector is malformed, which the set's dry run says better.
        Err(error) if error.code == 400 => HashMap::new(),
        pods => pods?,
    };
    Ok(new.iter().filter_map(|set| pods.remove_entry(&set.name)).collect())
}

impl Inspector<'_> {
    pub(super) fn pods_of(&self, set: &str) -> Pods {
        let mut pods = self.agent.cache.pods(&self.workload.namespace, set);
        pods.extend(self.orphans.get(set).cloned().unwrap_or_default());
        pods
    }

    pub(super) fn services(&self) -> Vec<Service> {
        let selector = |service: &Value| service.labels("/spec/selector");
        let service = |it: &Manifest| Service {
            id: it.id().clone(),
            live: self.live.get(it.id()).map(selector),
            next: selector(&it.value()),
        };
        self.intent.bundle.manifests.iter().filter(|it| it.id().is("", "Service")).map(|it| service(it)).collect()
    }

    pub(super) async fn set(&self, manifest: &Manifest, services: &[Service]) -> Result<Part, Snag> {
        let (id, live) = (manifest.id(), self.live.get(manifest.id()));
        let pods = self.pods_of(&id.name);
        let mut object = self.desired(manifest, live);
        if object.at("/spec/replicas").is_null() {
            let remembered = self.request.journal.sizes.get(&id.name).copied();
            object.put("/spec/replicas", remembered.unwrap_or(1).max(live_replicas(None, &object, &pods)));
        }
        if Set::of(&object).replicas() > MOST_REPLICAS {
            let message = format!("a set may have at most {MOST_REPLICAS} replicas");
            return Err(FailureReason::InvalidSpec.because(message).on(id).at("spec.replicas").into());
        }

        let Takeover { adopt, partial } = live.map_or(Ok(Takeover::default()), |it| self.takeover(id, &object, it))?;
        let (mut change, next) = match live {
            None => {
                (SetChange::Create, self.try_apply_new(id, &object, false).await?.unwrap_or_else(|| object.clone()))
            }
            Some(live) => match self.try_partial_update(id, live, partial, adopt).await? {
                Some((partial, next)) => {
                    object = partial;
                    (SetChange::Update, next)
                }
                None => self.try_update(id, live, &object, adopt).await?,
            },
        };
        let differences = live.map(|live| differences(id, live, &next)).unwrap_or_default();
        if change == SetChange::Update && !adopt && differences.iter().all(|it| it.field == "spec.replicas") {
            change = SetChange::None;
        }

        // An update in place can change no claim template, so with the same replicas it leaves the claims as they are.
        let same_claims = change == SetChange::Update
            && !adopt
            && live.is_some_and(|live| Set::of(live).ordinals == Set::of(&next).ordinals);
        let claims = if same_claims { BTreeMap::new() } else { self.claims(&next, live).await? };
        let shard_label = self.request.policy.shards.as_ref().map(|shards| shards.label.as_str());
        let evidence = Evidence {
            live,
            next: &next,
            change,
            adopt,
            pods: &pods,
            claims: (!same_claims).then_some(&claims),
            services,
            shard_label,
        };
        let assessment = assess(evidence)?;
        let finding = assessment.finding;
        try_join_all(finding.growth.iter().map(|growth| self.try_growth(growth, &claims[&growth.claim]))).await?;
        if finding.differs() && !same_claims {
            self.try_new_claims(&next, &claims).await?;
        }

        object.put("/spec/replicas", finding.live_replicas);
        let mut part = Part {
            body: Some(Manifest::new(&object)?),
            rival: live.filter(|_| finding.differs()).and_then(ownership::last_other_manager).map(String::from),
            differences,
            notes: assessment.notes.into_iter().chain(live.and_then(|live| ownership::handover(live, adopt))).collect(),
            group: Some(Group {
                object: id.clone(),
                labels: next.labels("/spec/template/metadata/labels"),
                live_replicas: live.map_or(0, |_| finding.live_replicas),
                replicas: finding.replicas,
                restarts: assessment.evicts,
            }),
            demand: assessment.demand,
            starts_pods: assessment.starts_pods.then_some(next),
            ..Part::default()
        };
        part.findings.sets.push(finding);
        Ok(part)
    }

    /// Gives `partial` back, with what the set would then be, if it can be applied. A new set would lack what it omits.
    async fn try_partial_update(
        &self,
        id: &ObjectId,
        live: &Value,
        partial: Option<Value>,
        adopt: bool,
    ) -> Result<Option<(Value, Value)>, Snag> {
        let Some(partial) = partial else { return Ok(None) };
        let (change, mut next) = self.try_update(id, live, &partial, adopt).await?;
        repeats::restore(&mut next, live);
        Ok((change == SetChange::Update).then_some((partial, next)))
    }

    /// Finds out how the live set can become `object`, and what it would then be.
    async fn try_update(
        &self,
        id: &ObjectId,
        live: &Value,
        object: &Value,
        adopt: bool,
    ) -> Result<(SetChange, Value), Snag> {
        let set = Set::of(live);
        if let Some(wait) = set.hold().or_else(|| (!set.observed).then(|| roll::unobserved(set.id()))) {
            return Err(wait.with_backoff());
        }
        let mut update = object.clone();
        if adopt {
            update.put("/spec/updateStrategy", live.at("/spec/updateStrategy").clone());
        }
        let requested = live.annotation(marks::RECREATED) != object.annotation(marks::RECREATED) && !adopt;
        let refusal = match self.try_apply(id, &update, live, adopt).await {
            Ok(applied) if !adopt && !requested => return Ok((SetChange::Update, applied)),
            Ok(_) => None,
            Err(error) if error.code == 422 && error.is_invalid() => Some(error),
            Err(error) => return Err(error.into()),
        };

        // What a create would store shows which fields differ once defaults are filled in; and, for an adoption, what
        // is left when the earlier installer's fields are gone.
        let mut probe = object.clone();
        probe.put("/metadata/name", Value::Null);
        probe.put("/metadata/generateName", "dry-run-");
        let mut next = self.try_create(id, &probe, true).await?.unwrap_or(probe);
        next.put("/metadata/generateName", Value::Null);
        next.put("/metadata/name", id.name.as_str());
        ownership::fill(&mut next, &ownership::foreign_metadata(live));

        let fields = match refusal.map(|error| (error, immutable_fields(live, &next))) {
            // A recreate is never the answer to an update that fails for any other reason.
            Some((error, fields)) if fields.is_empty() => return Err(error.into()),
            Some((_, fields)) => fields,
            None if requested => Vec::new(),
            None => return Ok((SetChange::Update, next)),
        };
        self.try_create(id, object, true).await?;
        self.home.delete(id, (&set.uid, None), Propagation::Orphan, Write::DryRun).await?;
        Ok((SetChange::Recreate(fields), next))
    }

    async fn claims(&self, next: &Value, live: Option<&Value>) -> Result<BTreeMap<String, Value>, Snag> {
        let set = Set::of(next);
        let end = live.map_or(0, |live| Set::of(live).ordinals.end).max(set.ordinals.end);
        let names = if self.namespace_exists { set.claims(set.ordinals.start..end) } else { Vec::new() };
        Ok(self.home.claims(names).await?)
    }

    async fn try_growth(&self, growth: &Growth, claim: &Value) -> Result<(), Snag> {
        let mut patch = json!({});
        patch.put(REQUESTED_SIZE, growth.size.as_str());
        if requested_size(claim) < requested_size(&patch) {
            self.home.patch(&ObjectId::core("PersistentVolumeClaim", &growth.claim), &patch, Write::DryRun).await?;
        }
        Ok(())
    }

    /// Older API servers accept any claim template, and only the claims made from it are refused.
    async fn try_new_claims(&self, next: &Value, existing: &BTreeMap<String, Value>) -> Result<(), Snag> {
        let set = Set::of(next);
        for template in next.items("/spec/volumeClaimTemplates") {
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

    pub(super) async fn check_budgets(&self, groups: &[Group]) -> Result<(), Snag> {
        if self.request.policy.ignore_disruption_budgets || !groups.iter().any(Group::stops_pods) {
            return Ok(());
        }
        let is_budget = |id: &ObjectId| id.is("policy", "PodDisruptionBudget");
        let mut budgets: Vec<Value> = self.home.list("policy/v1", "PodDisruptionBudget", "").await?;
        if self.intent.rollback {
            // Those that the failed revision added go before any pod does.
            let added = self.request.journal.inventory.iter().filter(|id| is_budget(id) && !self.live.contains_key(id));
            added.for_each(|id| budgets.retain(|budget| budget.name() != id.name));
        }
        for manifest in self.intent.bundle.manifests.iter().filter(|it| is_budget(it.id())) {
            if self.intent.rollback && self.live.contains_key(manifest.id()) {
                continue;
            }
            let mut budget = manifest.value();
            let live = budgets.extract_if(.., |live| live.name() == manifest.id().name).next();
            budget.put("/status", live.map(|mut live| live["status"].take()));
            budgets.push(budget);
        }
        Ok(disruption::check(&budgets, groups)?)
    }

    pub(super) async fn check_quotas(&self, demand: &Demand) -> Result<(), Snag> {
        if demand.is_empty() || !self.namespace_exists || self.intent.rollback {
            return Ok(());
        }
        Ok(demand.check(&self.home.list("v1", "ResourceQuota", "").await?)?)
    }
}
