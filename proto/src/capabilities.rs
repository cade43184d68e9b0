//! What each end of a stream can read, so that nothing is sent which the other would drop unseen.

use std::{
    collections::{BTreeSet, HashSet},
    sync::LazyLock,
};

use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, FieldDescriptor, Value};

use crate::wire;

const PACKAGE: &str = "ballast.v1alpha1.";
const AGENT: &str = include_str!(concat!(env!("OUT_DIR"), "/agent.txt"));
const HUB: &str = include_str!(concat!(env!("OUT_DIR"), "/hub.txt"));

/// Fields that nothing is decided by. A peer that lacks one may drop it, with all that it holds.
const ADVISORY: &[&str] = &["Assignment.traceparent", "Report.notes"];

/// Read only once a peer lacks something.
static CONTRACT: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(wire::DESCRIPTORS).expect("the build has compiled it"));

/// For this release's Hello.
pub fn agent_capabilities() -> Vec<String> {
    AGENT.lines().map(String::from).collect()
}

/// For this release's Welcome.
pub fn hub_capabilities() -> Vec<String> {
    HUB.lines().map(String::from).collect()
}

/// The other end of a stream. One that lacks nothing costs no memory, and no look at any message.
#[derive(Clone, Debug, Default)]
pub struct Peer {
    lacks: Vec<&'static str>,
}

impl Peer {
    pub fn agent(hello: &wire::Hello) -> Self {
        Self::new(AGENT, &hello.capabilities)
    }

    pub fn hub(welcome: &wire::Welcome) -> Self {
        Self::new(HUB, &welcome.capabilities)
    }

    fn new(ours: &'static str, theirs: &[String]) -> Self {
        let theirs: HashSet<&str> = theirs.iter().map(String::as_str).collect();
        Self { lacks: ours.lines().filter(|name| !theirs.contains(name)).collect() }
    }

    /// Withholds the plan, or else the whole assignment, if this agent could not read all of it.
    pub fn fit_assignment(&self, mut assignment: wire::Assignment) -> wire::Assignment {
        if let Some(plan) = assignment.grant.as_mut().and_then(|grant| grant.plan.as_mut()) {
            let needs = self.needs("Plan", plan);
            if !needs.is_empty() {
                *plan = wire::Plan { basis: plan.basis.clone(), needs, ..Default::default() };
            }
        }
        let needs = self.needs("Assignment", &assignment);
        if needs.is_empty() {
            return assignment;
        }
        let wire::Assignment { workload, attempt, grant, .. } = assignment;
        // A grant with no plan at all means something else: that the hub found the permit in its ledger.
        let grant = grant.map(|it| wire::Grant { permit: it.permit, plan: it.plan.map(|_| wire::Plan::default()) });
        wire::Assignment { workload, attempt, grant, needs, ..Default::default() }
    }

    /// Names what this hub will drop from the report. The rest still goes, since it may hold a permit or a failure.
    pub fn fit_report(&self, report: wire::Report) -> wire::Report {
        wire::Report { needs: self.needs("Report", &report), ..report }
    }

    pub fn fit_preview(&self, answer: wire::Previewed) -> wire::Previewed {
        wire::Previewed { needs: self.needs("Previewed", &answer), ..answer }
    }

    /// The capabilities that a message of this type uses and the peer lacks.
    fn needs(&self, type_name: &str, message: &impl Message) -> Vec<String> {
        if self.lacks.is_empty() {
            return Vec::new();
        }
        let descriptor = CONTRACT.get_message_by_name(&format!("{PACKAGE}{type_name}")).expect("it is of the contract");
        let mut dynamic = DynamicMessage::new(descriptor);
        dynamic.transcode_from(message).expect("the message is of that type");
        let mut needs = BTreeSet::new();
        self.search_message(&dynamic, &mut needs);
        needs.into_iter().map(String::from).collect()
    }

    fn search_message(&self, message: &DynamicMessage, needs: &mut BTreeSet<&'static str>) {
        for (field, value) in message.fields() {
            match self.lacked(field.full_name()) {
                Some(name) if ADVISORY.contains(&name) => {}
                Some(name) => {
                    needs.insert(name);
                }
                None => self.search_value(&field, value, needs),
            }
        }
    }

    fn search_value(&self, field: &FieldDescriptor, value: &Value, needs: &mut BTreeSet<&'static str>) {
        match value {
            Value::Message(inner) => self.search_message(inner, needs),
            Value::List(items) => items.iter().for_each(|item| self.search_value(field, item, needs)),
            Value::EnumNumber(number) => {
                let choice = field.kind().as_enum().and_then(|choices| choices.get_value(*number));
                needs.extend(choice.and_then(|choice| self.lacked(choice.full_name())));
            }
            _ => {}
        }
    }

    fn lacked(&self, full_name: &str) -> Option<&'static str> {
        let name = full_name.strip_prefix(PACKAGE)?;
        self.lacks.iter().copied().find(|lacked| *lacked == name)
    }
}
