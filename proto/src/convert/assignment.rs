//! Assignments, and how they leave out what an agent already holds.
//!
//! Both ends keep, for each workload, the bundle of the last assignment to run that went over the stream. A preview
//! may refer to that bundle, and does not replace it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use ballast_core::{
    bundle::{Bundle, KeepLive, Manifest, Secret, SecretMetadata, SecretValue},
    id::Digest,
    link::{Assignment, Delivery, Goal, Grant, Withheld},
};

use super::{DecodeError, all, digest, required, try_required, unnamed};
use crate::wire::{self, Unit, assignment::Goal as WireGoal};

/// Leaves out the text of each manifest that is in `held`, and the whole bundle if it equals `held`.
pub fn encode_assignment(assignment: &Assignment, held: Option<&Bundle>) -> wire::Assignment {
    let goal = match &assignment.goal {
        Goal::Run(bundle) if held == Some(bundle) => WireGoal::RunSame(bundle.digest().0.into()),
        Goal::Run(bundle) => WireGoal::Run(encode_bundle(bundle, held)),
        Goal::Orphan => WireGoal::Orphan(Unit {}),
        Goal::Delete => WireGoal::Delete(Unit {}),
    };
    wire::Assignment {
        workload: Some((&assignment.workload).into()),
        attempt: Some((&assignment.attempt).into()),
        returns_to: assignment.returns_to.map(|revision| revision.0),
        revision_id: assignment.revision_id.map(|id| id.0.into()),
        goal: Some(goal),
        policy: Some((&*assignment.policy).into()),
        paused: assignment.paused,
        approved: assignment.approved,
        grant: assignment.grant.as_ref().map(Into::into),
        traceparent: assignment.traceparent.clone(),
        needs: Vec::new(),
    }
}

/// An assignment, from a hub that may be newer.
#[derive(Debug)]
pub struct Received {
    pub delivery: Delivery,
    /// What the hub takes the agent to hold from now on, even if the rest could not be read.
    pub bundle: Option<Arc<Bundle>>,
}

/// As [`decode_assignment`], but what this release does not know is no error.
pub fn receive_assignment(mut message: wire::Assignment, held: Option<&Arc<Bundle>>) -> Result<Received, DecodeError> {
    let grant = message.grant.as_ref().map(without_steps).transpose()?;
    let (workload, attempt) = (message.key()?, required(message.attempt.clone(), "attempt")?);
    let withheld = |needs| Delivery::Withheld(Arc::new(Withheld { workload, attempt, grant, needs }));
    if !message.needs.is_empty() {
        return Ok(Received { delivery: withheld(message.needs), bundle: None });
    }
    let goal = decode_goal(message.goal.take(), held);
    let bundle = if let Ok(Goal::Run(bundle)) = &goal { Some(bundle.clone()) } else { None };
    let delivery = match goal.and_then(|goal| decode_with_goal(message, goal)) {
        Err(DecodeError::Unknown(kind)) => withheld(vec![unnamed(kind)]),
        assignment => Delivery::Whole(assignment?.into()),
    };
    Ok(Received { delivery, bundle })
}

fn without_steps(grant: &wire::Grant) -> Result<Grant, DecodeError> {
    Ok(Grant { permit: required(grant.permit, "permit")?, plan: grant.plan.as_ref().map(|_| Arc::default()) })
}

/// Fills in from `held` what the hub left out, sharing its memory.
pub fn decode_assignment(mut message: wire::Assignment, held: Option<&Arc<Bundle>>) -> Result<Assignment, DecodeError> {
    let goal = decode_goal(message.goal.take(), held)?;
    decode_with_goal(message, goal)
}

fn decode_goal(goal: Option<WireGoal>, held: Option<&Arc<Bundle>>) -> Result<Goal, DecodeError> {
    Ok(match goal.ok_or(DecodeError::Unknown("goal"))? {
        WireGoal::Run(bundle) => Goal::Run(Arc::new(decode_bundle(bundle, held)?)),
        WireGoal::RunSame(bytes) => {
            let wanted = digest(&bytes)?;
            Goal::Run(held.filter(|held| held.digest() == wanted).ok_or(DecodeError::NotHeld(wanted))?.clone())
        }
        WireGoal::Orphan(_) => Goal::Orphan,
        WireGoal::Delete(_) => Goal::Delete,
    })
}

fn decode_with_goal(message: wire::Assignment, goal: Goal) -> Result<Assignment, DecodeError> {
    Ok(Assignment {
        workload: required(message.workload, "workload")?,
        attempt: required(message.attempt, "attempt")?,
        returns_to: message.returns_to.map(ballast_core::id::Revision),
        revision_id: message.revision_id.as_deref().map(digest).transpose()?,
        goal,
        policy: Arc::new(try_required(message.policy, "policy")?),
        paused: message.paused,
        approved: message.approved,
        grant: message.grant.map(Grant::try_from).transpose()?,
        traceparent: message.traceparent,
    })
}

/// What the hub may take an agent to hold of `bundle`, when its Hello named `digest`. A digest says nothing of Secret
/// values, so those are taken to be missing, and are sent again.
pub fn held_after_hello(bundle: &Arc<Bundle>, digest: Digest) -> Option<Arc<Bundle>> {
    (bundle.digest() == digest).then(|| {
        if bundle.secrets.is_empty() {
            bundle.clone()
        } else {
            Arc::new(Bundle { manifests: bundle.manifests.clone(), ..Bundle::default() })
        }
    })
}

impl wire::Assignment {
    /// The workload, by which the receiver looks up the bundle that it holds.
    pub fn key(&self) -> Result<ballast_core::id::WorkloadKey, DecodeError> {
        required(self.workload.clone(), "workload")
    }
}

fn encode_bundle(bundle: &Bundle, held: Option<&Bundle>) -> wire::Bundle {
    let held: HashSet<_> = held.iter().flat_map(|held| &held.manifests).map(|manifest| manifest.digest()).collect();
    let manifests = bundle.manifests.iter().map(|manifest| wire::Manifest {
        digest: manifest.digest().0.into(),
        json: (!held.contains(&manifest.digest())).then(|| manifest.json().into()),
    });
    wire::Bundle {
        manifests: manifests.collect(),
        secrets: all(bundle.secrets.iter().map(Arc::as_ref)),
        keep_live: all(bundle.keep_live.iter().cloned()),
        restart: bundle.restart.clone(),
        recreate: bundle.recreate.clone(),
    }
}

fn decode_bundle(bundle: wire::Bundle, held: Option<&Arc<Bundle>>) -> Result<Bundle, DecodeError> {
    let held: HashMap<_, _> = held.iter().flat_map(|held| &held.manifests).map(|it| (it.digest(), it)).collect();
    let manifests = bundle.manifests.into_iter().map(|manifest| {
        let wanted = digest(&manifest.digest)?;
        if let Some(&known) = held.get(&wanted) {
            return Ok(known.clone());
        }
        let parsed = Manifest::parse(manifest.json.ok_or(DecodeError::NotHeld(wanted))?);
        parsed.ok().filter(|it| it.digest() == wanted).map(Arc::new).ok_or(DecodeError::Malformed("manifest"))
    });
    Ok(Bundle {
        manifests: manifests.collect::<Result<_, _>>()?,
        secrets: bundle.secrets.into_iter().map(|secret| Arc::new(secret.into())).collect(),
        keep_live: all(bundle.keep_live),
        restart: bundle.restart,
        recreate: bundle.recreate,
    })
}

impl From<&Grant> for wire::Grant {
    fn from(grant: &Grant) -> Self {
        Self { permit: Some(grant.permit.into()), plan: grant.plan.as_deref().map(Into::into) }
    }
}

impl TryFrom<wire::Grant> for Grant {
    type Error = DecodeError;

    fn try_from(grant: wire::Grant) -> Result<Self, DecodeError> {
        let plan = grant.plan.map(TryInto::try_into).transpose()?.map(Arc::new);
        Ok(Self { permit: required(grant.permit, "permit")?, plan })
    }
}

impl From<&Secret> for wire::Secret {
    fn from(secret: &Secret) -> Self {
        let Secret { name, r#type, overwrite, version, restart, data, metadata } = secret.clone();
        Self {
            name,
            r#type,
            overwrite,
            version,
            restart,
            data: data.into_iter().map(|(key, value)| (key, value.0)).collect(),
            labels: metadata.labels,
            annotations: metadata.annotations,
        }
    }
}

impl From<wire::Secret> for Secret {
    fn from(
        wire::Secret { name, r#type, overwrite, version, restart, data, labels, annotations }: wire::Secret,
    ) -> Self {
        let data = data.into_iter().map(|(key, value)| (key, SecretValue(value))).collect();
        Self { name, r#type, overwrite, version, restart, data, metadata: SecretMetadata { labels, annotations } }
    }
}

impl From<KeepLive> for wire::KeepLive {
    fn from(KeepLive { kind, name, path }: KeepLive) -> Self {
        Self { kind, name, path }
    }
}

impl From<wire::KeepLive> for KeepLive {
    fn from(wire::KeepLive { kind, name, path }: wire::KeepLive) -> Self {
        Self { kind, name, path }
    }
}
