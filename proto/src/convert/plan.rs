use ballast_core::{
    findings::Binding,
    id::ObjectId,
    plan::{Lane, Phase, Plan, Step},
};

use super::{DecodeError, all, basis, required, try_all, unnamed};
use crate::wire::{
    self, Unit,
    step::{self, Kind},
};

impl From<&Plan> for wire::Plan {
    fn from(plan: &Plan) -> Self {
        Self { basis: plan.basis.0.into(), phases: all(&plan.phases), needs: plan.needs.clone() }
    }
}

impl TryFrom<wire::Plan> for Plan {
    type Error = DecodeError;

    fn try_from(plan: wire::Plan) -> Result<Self, DecodeError> {
        let (phases, needs) = match try_all(plan.phases) {
            Err(DecodeError::Unknown(kind)) => (Vec::new(), vec![unnamed(kind)]),
            phases => (phases?, plan.needs),
        };
        Ok(Self { basis: basis(&plan.basis)?, phases, needs })
    }
}

impl From<&Phase> for wire::Phase {
    fn from(phase: &Phase) -> Self {
        Self { lanes: all(&phase.lanes), width: phase.width as u64 }
    }
}

impl TryFrom<wire::Phase> for Phase {
    type Error = DecodeError;

    fn try_from(phase: wire::Phase) -> Result<Self, DecodeError> {
        let width = phase.width.try_into().map_err(|_| DecodeError::Malformed("width"))?;
        Ok(Self { lanes: try_all(phase.lanes)?, width })
    }
}

impl From<&Lane> for wire::Lane {
    fn from(lane: &Lane) -> Self {
        Self { shard: lane.shard.clone(), steps: all(&lane.steps) }
    }
}

impl TryFrom<wire::Lane> for Lane {
    type Error = DecodeError;

    fn try_from(lane: wire::Lane) -> Result<Self, DecodeError> {
        Ok(Self { shard: lane.shard, steps: try_all(lane.steps)? })
    }
}

impl From<&Step> for wire::Step {
    fn from(step: &Step) -> Self {
        let on = |object: &ObjectId, live: Option<&Binding>| step::OnObject {
            object: Some(object.into()),
            live: live.map(Into::into),
        };
        let named = |name: &String| step::Named { name: name.clone() };
        let kind = match step {
            Step::Adopt { object, live } => Kind::Adopt(on(object, Some(live))),
            Step::Apply { object, live } => Kind::Apply(on(object, live.as_ref())),
            Step::LabelPods { set, labels } => {
                Kind::LabelPods(step::LabelPods { set: set.clone(), labels: labels.clone() })
            }
            Step::GrowVolumes { set, claims } => {
                Kind::GrowVolumes(step::GrowVolumes { set: set.clone(), claims: all(claims) })
            }
            Step::Recreate { set, live } => {
                Kind::Recreate(step::Recreate { set: set.clone(), live: Some(live.into()) })
            }
            Step::Scale { set, replicas, keep_claims } => {
                Kind::Scale(step::Scale { set: set.clone(), replicas: *replicas, keep_claims: *keep_claims })
            }
            Step::ReplacePods { set } => Kind::ReplacePods(named(set)),
            Step::StartJob { name } => Kind::StartJob(named(name)),
            Step::RunJob { name } => Kind::RunJob(named(name)),
            Step::AwaitDeployment { name } => Kind::AwaitDeployment(named(name)),
            Step::Settle => Kind::Settle(Unit {}),
            Step::Release { object, live } => Kind::Release(on(object, Some(live))),
            Step::Delete { object, live } => Kind::Delete(on(object, Some(live))),
        };
        Self { kind: Some(kind) }
    }
}

impl TryFrom<wire::Step> for Step {
    type Error = DecodeError;

    fn try_from(step: wire::Step) -> Result<Self, DecodeError> {
        let object = |object| required::<wire::ObjectId, ObjectId>(object, "object");
        let live = |live| required::<wire::Binding, Binding>(live, "binding");
        Ok(match step.kind.ok_or(DecodeError::Unknown("step"))? {
            Kind::Adopt(it) => Self::Adopt { object: object(it.object)?, live: live(it.live)? },
            Kind::Apply(it) => Self::Apply { object: object(it.object)?, live: it.live.map(Into::into) },
            Kind::LabelPods(it) => Self::LabelPods { set: it.set, labels: it.labels },
            Kind::GrowVolumes(it) => Self::GrowVolumes { set: it.set, claims: all(it.claims) },
            Kind::Recreate(it) => Self::Recreate { set: it.set, live: live(it.live)? },
            Kind::Scale(it) => Self::Scale { set: it.set, replicas: it.replicas, keep_claims: it.keep_claims },
            Kind::ReplacePods(it) => Self::ReplacePods { set: it.name },
            Kind::StartJob(it) => Self::StartJob { name: it.name },
            Kind::RunJob(it) => Self::RunJob { name: it.name },
            Kind::AwaitDeployment(it) => Self::AwaitDeployment { name: it.name },
            Kind::Settle(_) => Self::Settle,
            Kind::Release(it) => Self::Release { object: object(it.object)?, live: live(it.live)? },
            Kind::Delete(it) => Self::Delete { object: object(it.object)?, live: live(it.live)? },
        })
    }
}
