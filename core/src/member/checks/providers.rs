//! A pod needs something that the cluster lacks. Could the change itself make it?

use serde_json::Value;

use crate::{
    bundle::Bundle,
    findings::{Findings, JobFinding},
    id::ObjectId,
    member::{
        journal::Journal,
        kind::keeps_pods,
        needs,
        typed::{PodOwner, Volume},
    },
};

/// What the platform puts in each namespace, a moment after it is made.
const IN_EVERY_NAMESPACE: [&str; 2] = ["kube-root-ca.crt", "openshift-service-ca.crt"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    /// Nothing suggests so. The change does not begin.
    None,
    /// It may come from what is written before the pods. They are not made until it has.
    BeforePods,
    /// It may come only once the pods exist, so they are made without it.
    WithPods,
}

#[derive(Clone, Copy, Debug)]
pub struct Providers<'a> {
    pub bundle: &'a Bundle,
    pub findings: &'a Findings,
    pub journal: &'a Journal,
}

impl Providers<'_> {
    /// `serves` is whether any pod of the object that needs it is running. None such is stopped on a hope.
    pub fn supply(&self, missing: &ObjectId, serves: bool) -> Supply {
        if !serves && (self.is_mounted_into_being(missing) || self.follows_the_pods(missing)) {
            Supply::WithPods
        } else if self.comes_with_the_namespace(missing) || self.has_early_job() || self.is_asked_for(missing) {
            Supply::BeforePods
        } else {
            Supply::None
        }
    }

    fn manifest(&self, id: &ObjectId) -> Option<Value> {
        Some(self.bundle.manifest(id)?.value())
    }

    fn comes_with_the_namespace(&self, missing: &ObjectId) -> bool {
        self.findings.objects.iter().any(|it| it.object.is("", "Namespace"))
            && missing.kind == "ConfigMap"
            && IN_EVERY_NAMESPACE.contains(&missing.name.as_str())
    }

    /// A Job that has run before, and did not make it then, is not expected to now.
    fn has_early_job(&self) -> bool {
        let is_untried =
            |job: &JobFinding| !self.journal.inventory.contains(&job.id()) || self.journal.change.is_some();
        self.findings.jobs.iter().any(|job| job.early || job.before && is_untried(job))
    }

    /// Of another controller: by a new resource of its kind, or by an object that names what is missing.
    fn is_asked_for(&self, missing: &ObjectId) -> bool {
        self.findings.objects.iter().filter(|it| !keeps_pods(&it.object)).any(|finding| {
            let group = finding.object.group();
            let is_custom = group.contains('.') && !group.ends_with(".k8s.io") && group != "monitoring.coreos.com";
            let names_it = |object: Value| {
                mentions(&object["metadata"]["annotations"], &missing.name)
                    || is_custom && mentions(&object["spec"], &missing.name)
            };
            (is_custom && finding.live.is_none()) || self.manifest(&finding.object).is_some_and(names_it)
        })
    }

    /// A secret store's CSI driver copies what it mounts into a Secret, once a pod has it mounted.
    fn is_mounted_into_being(&self, missing: &ObjectId) -> bool {
        let mounts_driver =
            |owner: Value| PodOwner(&owner).template().spec().volumes().any(Volume::is_from_secret_store);
        missing.kind == "Secret" && self.bundle.manifests.iter().any(|it| mounts_driver(it.value()))
    }

    /// Only in a first install does a Job start without waiting for the pods.
    fn follows_the_pods(&self, missing: &ObjectId) -> bool {
        let mut later = self.findings.jobs.iter().filter(|job| !job.before).filter_map(|job| self.manifest(&job.id()));
        self.journal.last_good.is_none()
            && later.any(|job| needs::uses(&job).get(missing).is_none_or(|it| !it.required))
    }
}

fn mentions(value: &Value, name: &str) -> bool {
    match value {
        Value::String(text) => text == name,
        Value::Array(items) => items.iter().any(|item| mentions(item, name)),
        Value::Object(fields) => fields.values().any(|field| mentions(field, name)),
        Value::Null | Value::Bool(_) | Value::Number(_) => false,
    }
}
