//! What looking at one object comes to, and how those add up.

use std::collections::BTreeSet;

use ballast_core::{
    bundle::Manifest,
    findings::{Findings, ObjectFinding},
    id::{Digest, ObjectId},
    link::Difference,
    member::{
        disruption::Group, interruption::Interruption, quota::Demand, services::Component, strays, view::binding,
    },
    outcome::Wait,
};
use serde_json::Value;

use super::Inspection;

/// Most fields are one object's share of the field of that name in [`Inspection`].
#[derive(Default)]
pub struct Part {
    pub findings: Findings,
    pub body: Option<Manifest>,
    pub rival: Option<String>,
    pub differences: Vec<Difference>,
    pub notes: Vec<String>,
    pub has_strays: bool,
    pub likeness: Option<Digest>,
    pub equivalent_revisions: BTreeSet<String>,
    pub left: Option<String>,
    pub outage: Option<Wait>,
    pub group: Option<Group>,
    pub component: Option<Component>,
    pub demand: Demand,
    /// The object as it will be, if the change starts pods from it.
    pub starts_pods: Option<Value>,
}

impl Part {
    /// Of an object, other than a set or a Job, that the plan is to write.
    pub fn written(object: ObjectId, live: Option<&Value>, adopt: bool) -> Self {
        let mut part = Self::default();
        part.findings.objects.push(ObjectFinding { object, live: live.map(binding), adopt, late: false });
        part
    }

    pub fn is_written(&self) -> bool {
        !self.findings.objects.is_empty()
    }

    /// Keeps the object, if it is to be written.
    pub fn with_body(mut self, object: &Value) -> Result<Self, Interruption> {
        if self.is_written() {
            self.body = Some(Manifest::new(object)?);
        }
        Ok(self)
    }

    /// Takes other managers' additions out of what a dry run `applied`; or, unless that is due `now`, notes them.
    pub fn remove_strays(&mut self, id: &ObjectId, live: &Value, applied: &mut Value, now: bool) {
        self.has_strays = now && strays::without(id, live).is_some();
        match strays::without(id, applied) {
            Some(clean) if now => *applied = clean,
            Some(clean) => self.notes.push(strays::note(id, applied, &clean)),
            None => {}
        }
    }
}

/// The parts so far, with what the checks of the whole workload need.
#[derive(Default)]
pub struct Whole {
    pub inspection: Inspection,
    pub findings: Findings,
    pub groups: Vec<Group>,
    pub components: Vec<Component>,
    pub demand: Demand,
    pub starting: Vec<(ObjectId, Value)>,
}

impl Whole {
    pub fn add(&mut self, id: ObjectId, part: Part) {
        let Self { inspection, findings, .. } = self;
        findings.objects.extend(part.findings.objects);
        findings.sets.extend(part.findings.sets);
        findings.jobs.extend(part.findings.jobs);
        findings.abandoned_claims.extend(part.findings.abandoned_claims);
        findings.lost_claims.extend(part.findings.lost_claims);

        inspection.bodies.extend(part.body.map(|body| (id.clone(), body)));
        inspection.rivals.extend(part.rival.map(|rival| (id.clone(), rival)));
        inspection.likeness.extend(part.likeness.map(|likeness| (id.name.clone(), likeness)));
        inspection.differences.extend(part.differences);
        inspection.notes.extend(part.notes);
        inspection.left.extend(part.left);
        inspection.outage = inspection.outage.take().or(part.outage);
        if part.has_strays {
            inspection.with_strays.insert(id.clone());
        }
        if !part.equivalent_revisions.is_empty() {
            inspection.equivalent_revisions.insert(id.name.clone(), part.equivalent_revisions);
        }

        self.groups.extend(part.group);
        self.components.extend(part.component);
        self.demand.merge(part.demand);
        self.starting.extend(part.starts_pods.map(|owner| (id, owner)));
    }
}
