//! Holds a revision against the model, with dry runs on a copy of it.

use std::{collections::BTreeMap, sync::Arc};

use ballast_core::{
    bundle::Bundle,
    findings::{Dropped, Findings, Purpose, SetChange},
    id::Attempt,
    member::{
        assess::{Assessment, Evidence, assess},
        diff::immutable_fields,
        interruption::Interruption,
        journal::Journal,
        recreate,
        view::Pods,
    },
    outcome::{FailureReason, WaitReason},
};

use super::api::{Api, db, error};
use crate::{
    kubernetes::{Namespace, Owner, Set, Spec},
    site::{binding, bundle_of, claim_name, set_json, set_view, spec_of},
};

#[derive(Clone, Copy)]
pub enum Aim<'a> {
    Run(&'a Arc<Bundle>),
    RollBackTo(&'a Arc<Bundle>),
    Remove,
}

#[derive(Default)]
pub struct Inspection {
    pub bundle: Arc<Bundle>,
    pub findings: Arc<Findings>,
    pub found: Bundle,
    /// What to apply, and the set as it was last read or written.
    pub body: Option<Spec>,
    pub known: Option<Set>,
}

pub async fn inspect(
    api: &Api,
    journal: &Journal,
    attempt: &Attempt,
    aim: Aim<'_>,
) -> Result<Inspection, Interruption> {
    let namespace = api.read().await?;
    let live = namespace.set;
    let (Aim::Run(bundle) | Aim::RollBackTo(bundle)) = aim else {
        let known = live.filter(|set| set.owner == Owner::Ballast);
        let dropped = known.iter().map(dropped).collect();
        let findings = Findings { purpose: Purpose::Removal, dropped, ..Findings::default() }.into();
        return Ok(Inspection { findings, known, ..Inspection::default() });
    };
    if live.is_some_and(|set| set.deleting.is_some()) {
        return Err(WaitReason::Terminating.because("it is being deleted").on(db()).with_backoff());
    }
    let mut pods = api.cached_pods();
    if live.is_none() {
        pods.extend(api.site().fresh_pods());
    }
    let same_revision = |good: &Attempt| good.is_of_revision(attempt);
    let purpose = match (aim, &journal.last_good) {
        (Aim::RollBackTo(_), _) => Purpose::Rollback,
        (_, None) if live.is_none() && pods.is_empty() => Purpose::Install,
        (_, Some(good)) if good.attempt.as_ref().is_some_and(same_revision) && journal.has_settled(bundle) => {
            Purpose::Repair
        }
        _ => Purpose::Update,
    };
    let spec = spec_of(&bundle.manifests).unwrap();
    let Assessment { finding: set, blocker, .. } = inspect_set(api, &namespace, spec, &pods, purpose)?;
    if journal.active().is_none_or(|change| change.attempt != *attempt) {
        let adds_volume = set.pods_lack_volumes && matches!(set.change, SetChange::Recreate(_));
        let blocker = match live.filter(|_| adds_volume && journal.active().is_some()) {
            Some(live) => {
                let running = ballast_core::member::view::SetWithPods {
                    set: set_view(&live).into(),
                    pods: api.site().fresh_pods(),
                };
                recreate::foreseen_blocker(&running, &ballast_core::member::view::Set::of(&spec.manifest()))
            }
            None => blocker,
        };
        recreate::may_begin(blocker, journal)?;
    }
    Ok(Inspection {
        bundle: bundle.clone(),
        found: live.filter(|_| journal.inventory.is_empty()).map(|live| bundle_of(&live.spec)).unwrap_or_default(),
        body: Some(Spec { replicas: set.live_replicas as usize, ..spec }),
        findings: Findings { purpose, sets: vec![set], ..Findings::default() }.into(),
        known: live,
    })
}

fn dropped(set: &Set) -> Dropped {
    let view = set_view(set);
    let claims = view.claims(view.ordinals.clone());
    Dropped { object: db(), live: binding(set), keep: false, claims, deletes_claims: set.spec.delete_when_deleted }
}

fn inspect_set(
    api: &Api,
    namespace: &Namespace,
    spec: Spec,
    pods: &Pods,
    purpose: Purpose,
) -> Result<Assessment, Interruption> {
    let adopt = namespace.set.is_some_and(|set| set.owner == Owner::Released);
    let try_create = || Namespace::default().create(spec, Owner::Ballast, 0).map_err(|refusal| error(Some(refusal)));
    let change = match namespace.set {
        None => try_create().map(|()| SetChange::Create)?,
        Some(set) if set.owner == Owner::Stranger => {
            return Err(FailureReason::NotOwned.because("Ballast did not make it").on(db()).into());
        }
        Some(set) if set.observed.is_none_or(|(generation, _)| generation < set.generation) => {
            return Err(WaitReason::Progressing.because("Kubernetes has not seen it yet").on(db()).with_backoff());
        }
        Some(set) => match { *namespace }.update(spec, Owner::Ballast) {
            Ok(()) if !adopt && spec == (Spec { replicas: spec.replicas, ..set.spec }) => SetChange::None,
            Ok(()) => SetChange::Update,
            Err(_) => {
                try_create().map(|()| SetChange::Recreate(immutable_fields(&set_json(&set), &spec.manifest())))?
            }
        },
    };

    let (live, next) = (namespace.set.as_ref().map(set_json), spec.manifest());
    let ordinals = 0..namespace.set.map_or(0, |set| set.spec.replicas).max(spec.replicas);
    let places = ordinals.flat_map(|ordinal| (0..spec.fixed.templates).map(move |template| (ordinal, template)));
    let claims: BTreeMap<_, _> = places
        .filter_map(|(ordinal, template)| Some((claim_name(ordinal, template), api.site().claim(ordinal, template)?)))
        .collect();
    let assessment = assess(&Evidence {
        live: live.as_ref(),
        next: &next,
        change,
        adopt,
        pods,
        claims: Some(&claims),
        catch_up: true,
        cannot_grow: &[],
        rollback: purpose == Purpose::Rollback,
        services: &[],
        shard_label: None,
    })?;
    if assessment.starts_pods {
        api.dry_run_pod(spec.image)?;
    }
    Ok(assessment)
}
