//! Inspecting a StatefulSet: can it be updated, must it be recreated, and what becomes of its pods and claims?

use std::collections::{BTreeSet, HashMap};

use ballast_core::{
    bundle::{Bundle, Manifest},
    findings::{SetChange, SetFinding},
    id::ObjectId,
    member::{
        assess::{Assessment, Evidence, assess, live_replicas},
        claims,
        diff::{differences, holds_template, immutable_fields},
        disruption::Group,
        interruption::{ApiError, Interruption},
        json::Object,
        kind::Kind,
        labels, ownership, probation, recreate, repeats, roll,
        services::Component,
        strays,
        typed::{PodOwner, Service, StatefulSet},
        view::{Pods, Set, SetWithPods, own_strategy, shared_labels},
    },
    outcome::{FailureReason, Wait},
    selector::Labels,
    spec::update_strategy,
};
use serde_json::Value;

use super::{Inspector, Part, adoption::Takeover};
use crate::cluster::{Namespace, Propagation, Write};

/// Each replica costs requests and memory here, and no StatefulSet that works comes near it.
const MOST_REPLICAS: u32 = 10_000;

/// The pods that earlier sets have left to the bundle's new ones. These would scale away any that the cache has missed.
pub(super) async fn orphans(
    namespace: Namespace<'_>,
    bundle: &Bundle,
    live: &HashMap<ObjectId, Value>,
) -> Result<HashMap<String, Pods>, Interruption> {
    let new = Kind::StatefulSet.among(bundle).filter(|it| !live.contains_key(it.id()));
    let new: Vec<Set> = new.map(|manifest| Set::of(&manifest.value())).collect();
    if new.is_empty() {
        return Ok(HashMap::new());
    }
    let mut pods = match namespace.pods(&shared_labels(&new)).await {
        // The selector is malformed, which the set's dry run says better.
        Err(error) if error.code == 400 => HashMap::new(),
        pods => pods?,
    };
    Ok(new.iter().filter_map(|set| pods.remove_entry(&set.name)).collect())
}

impl Inspector<'_> {
    pub(super) fn pods_of(&self, set: &str) -> Pods {
        let mut pods = self.agent.cache.pods(&self.workload.namespace, set);
        pods.extend(self.intent.orphans.get(set).cloned().unwrap_or_default());
        pods
    }

    pub(super) fn service_selectors(&self) -> Vec<Labels> {
        let services = self.intent.bundle.manifests.iter().filter(|it| it.id().is("", "Service"));
        services.map(|service| Service(&service.value()).selector()).collect()
    }

    pub(super) async fn set(&self, manifest: &Manifest, services: &[Labels]) -> Result<Part, Interruption> {
        let (id, live) = (manifest.id(), self.live.get(manifest.id()));
        let pods = self.pods_of(&id.name);
        let mut object = self.desired_set(manifest, &pods)?;
        let Takeover { adopt, partial } = live.map_or(Ok(Takeover::default()), |it| self.takeover(id, &object, it))?;
        let (mut change, mut next) = match live {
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

        let mut part = Part { has_strays: adopt, ..Part::default() };
        if let Err(refusal) = update_strategy::check(StatefulSet(&manifest.value()).update_strategy()) {
            // A set that runs with it already runs on.
            if !self.intent.rollback && live.is_none_or(|live| own_strategy(live) != own_strategy(&object) || adopt) {
                return Err(refusal.on(id).into());
            }
            part.notes.push(format!("{id}: {}: {}", refusal.field, refusal.message));
        }
        if let Some(live) = live {
            if change == SetChange::Update && !adopt {
                // Pods that restart in any case are not restarted onto an addition.
                let running = SetWithPods { set: Set::of(live).into(), pods: pods.clone() };
                part.remove_strays(id, live, &mut next, self.exacting || running.has_stale_pods());
            }
            part.differences = differences(id, live, &next);
            if change == SetChange::Update && !adopt && part.differences.iter().all(|it| it.field == "spec.replicas") {
                change = SetChange::None;
            }
            part.equivalent_revisions = self.equivalent_revisions(live, &next, &pods).await?;
        }

        let good = self.request.journal.last_good.as_ref().filter(|_| live.is_none());
        let gone = good.and_then(|good| Some(good.bundle.manifest(id)?.value()));
        let evidence = Evidence {
            live,
            gone: gone.as_ref(),
            next: &next,
            change,
            adopt,
            pods: &pods,
            claims: None,
            catch_up: self.exacting,
            cannot_grow: &[],
            rollback: self.intent.rollback,
            services,
            shard_label: self.request.policy.shards.as_ref().map(|shards| shards.label.as_str()),
        };
        let Assessment { finding, evicts, starts_pods, blocker, demand, notes } = self.assess(evidence).await?;
        let blocker = match live {
            Some(live) if self.may_have_missed_a_stop(&finding) => {
                recreate::foreseen_blocker(&self.namespace.running(Set::of(live)).await?, &Set::of(&next))
            }
            Some(_) | None => blocker,
        };
        self.check_way_is_clear(&finding, blocker, &pods)?;
        if finding.replicas > live.map_or(0, |live| Set::of(live).replicas()) {
            part.findings.lost_claims = claims::lost(self.request.journal, live, &next, self.claims().await?);
        }

        object.put("/spec/replicas", finding.live_replicas);
        part.body = Some(Manifest::new(&object)?);
        part.rival = live.filter(|_| finding.differs()).and_then(ownership::last_other_manager).map(String::from);
        part.notes.extend(notes.into_iter().chain(live.and_then(|live| ownership::handover(live, adopt))));
        part.group = Some(Group {
            object: id.clone(),
            labels: PodOwner(&next).template().labels(),
            live_replicas: live.map_or(0, |_| finding.live_replicas),
            replicas: finding.replicas,
            restarts: evicts,
        });
        part.component = Some(Component::new(id, live, &next, finding.gained_labels.clone()));
        let is_on_probation = finding.restarts > 0 && !self.request.policy.settle.is_zero();
        part.likeness = is_on_probation.then(|| probation::likeness(&next, self.intent.bundle));
        part.demand = demand;
        part.starts_pods = starts_pods.then_some(next);
        part.findings.sets.push(finding);
        Ok(part)
    }

    /// The set to apply, with the count of replicas that it is to end with.
    fn desired_set(&self, manifest: &Manifest, pods: &Pods) -> Result<Value, Interruption> {
        let (id, live, journal) = (manifest.id(), self.live.get(manifest.id()), self.request.journal);
        let mut object = self.desired(manifest, live);
        if !PodOwner(&object).names_replicas() {
            let remembered = journal.size_in_hand(id);
            let found = || journal.sizes.get(&id.name).copied().unwrap_or(1).max(live_replicas(None, &object, pods));
            object.put("/spec/replicas", remembered.unwrap_or_else(found));
        } else if let Some(size) = journal.size_in_hand(id)
            && !PodOwner(&manifest.value()).names_replicas()
            && !live.is_some_and(strays::is_scaled_by_another)
        {
            object.put("/spec/replicas", size.min(Set::of(&object).replicas()));
        }
        if Set::of(&object).replicas() > MOST_REPLICAS {
            let message = format!("a set may have at most {MOST_REPLICAS} replicas");
            return Err(FailureReason::InvalidSpec.because(message).on(id).at("spec.replicas").into());
        }
        Ok(object)
    }

    /// Assesses the set together with its claims, and tries what it would do to those.
    async fn assess(&self, evidence: Evidence<'_>) -> Result<Assessment, Interruption> {
        let Evidence { live, next, .. } = evidence;
        // An update in place can change no claim template, so with the same replicas it leaves right claims right.
        let same_claims = evidence.change == SetChange::Update
            && !evidence.adopt
            && self.request.journal.is_exact()
            && live.is_some_and(|live| Set::of(live).ordinals == Set::of(next).ordinals);
        if same_claims {
            return Ok(assess(&evidence)?);
        }
        let evidence = Evidence { claims: Some(self.claims().await?), ..evidence };
        let mut assessment = assess(&evidence)?;
        let cannot_grow = &self.try_growth(live.unwrap_or(next), next, &assessment.finding.growth).await?;
        if !cannot_grow.is_empty() {
            assessment = assess(&Evidence { cannot_grow, ..evidence })?;
        }
        if assessment.finding.differs() && !self.intent.rollback {
            self.try_new_claims(next).await?;
        }
        Ok(assessment)
    }

    /// The change in hand may have stopped a pod that no watch shows yet, and one that adds a volume must know.
    fn may_have_missed_a_stop(&self, finding: &SetFinding) -> bool {
        let adds_volume = finding.pods_lack_volumes && matches!(finding.change, SetChange::Recreate(_));
        adds_volume && self.request.journal.active().is_some() && !self.has_begun()
    }

    /// A change does not begin only to wait under its permit.
    fn check_way_is_clear(&self, finding: &SetFinding, blocker: Option<Wait>, pods: &Pods) -> Result<(), Interruption> {
        if self.has_begun() {
            return Ok(());
        }
        if finding.restarts > 0 {
            let is_being_deleted =
                |claim: &str| self.agent.cache.is_claim_being_deleted(&self.workload.namespace, claim);
            let spared = pods.values().try_for_each(|pod| roll::spares_claims(pod, is_being_deleted));
            spared.map_err(|interruption| interruption.as_wait().with_backoff())?;
        }
        recreate::may_begin(blocker, self.request.journal)
    }

    /// Gives `partial` back, with what the set would then be, if it can be applied. A new set would lack what it omits.
    async fn try_partial_update(
        &self,
        id: &ObjectId,
        live: &Value,
        partial: Option<Value>,
        adopt: bool,
    ) -> Result<Option<(Value, Value)>, Interruption> {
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
    ) -> Result<(SetChange, Value), Interruption> {
        let set = Set::of(live);
        // A foreign status is cleared only once the set is Ballast's.
        let observed = set.observed || (adopt && set.foreign_status);
        if let Some(wait) = set.user_stop().or_else(|| (!observed).then(|| roll::unobserved(set.id()))) {
            return Err(wait.with_backoff());
        }
        let mut update = object.clone();
        if adopt {
            update.put("/spec/updateStrategy", StatefulSet(live).update_strategy().clone());
        }
        let requested = live.annotation(labels::RECREATED) != object.annotation(labels::RECREATED) && !adopt;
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
        self.namespace.delete(id, (&set.uid, None), Propagation::Orphan, Write::DryRun).await?;
        Ok((SetChange::Recreate(fields), next))
    }

    /// The revisions that its pods run, other than the set's own, and that hold the very template of `next`.
    async fn equivalent_revisions(
        &self,
        live: &Value,
        next: &Value,
        pods: &Pods,
    ) -> Result<BTreeSet<String>, Interruption> {
        let own = Set::of(live).update_revision;
        let others: BTreeSet<&String> = pods.values().map(|pod| &pod.revision).filter(|it| **it != own).collect();
        let mut same = BTreeSet::new();
        for name in others.into_iter().filter(|name| !name.is_empty()) {
            match self.namespace.get(&ObjectId::new("apps/v1", "ControllerRevision", name)).await {
                Ok(Some(revision)) if holds_template(&revision, next) => drop(same.insert(name.clone())),
                // This only saves restarts, and must never be what stops a rollback.
                Ok(_) | Err(ApiError { code: 403, .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(same)
    }
}
