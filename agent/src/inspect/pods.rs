//! Could a pod start from this template? A set that passes its dry run may still make pods that are refused.

use ballast_core::{
    findings::Findings,
    id::ObjectId,
    member::{
        json::Object,
        needs::{self, Use},
        snag::Snag,
    },
    outcome::{Failure, WaitReason},
};
use futures::future::join_all;
use serde_json::Value;

use super::{Inspector, refusals_first};
use crate::cluster::{Namespace, Write};

/// Fields of a pod that name an object which must exist before the pod is admitted.
const ADMITTED_WITH: [(&str, &str); 4] = [
    ("/spec/serviceAccountName", "ServiceAccount"),
    ("/spec/serviceAccount", "ServiceAccount"),
    ("/spec/priorityClassName", "PriorityClass"),
    ("/spec/runtimeClassName", "RuntimeClass"),
];

/// Judges the pods of `owner` by the cluster as it is now.
pub async fn can_start(home: Namespace<'_>, id: &ObjectId, owner: &Value) -> Result<(), Snag> {
    let pod = needs::sample_pod(owner);
    let admitted = async {
        match home.create(&ObjectId::core("Pod", pod.name()), &pod, Write::DryRun).await {
            Err(error) if !error.passes_dry_run(true) => Err(blame(id, error.into())),
            _ => Ok(()),
        }
    };
    let uses = needs::uses(owner);
    let (admitted, present) =
        futures::join!(admitted, join_all(uses.iter().map(|(object, usage)| require(home, object, usage, id))));
    refusals_first([admitted].into_iter().chain(present)).map(drop)
}

async fn require(home: Namespace<'_>, object: &ObjectId, usage: &Use, owner: &ObjectId) -> Result<(), Snag> {
    if usage.required { satisfies(home.get(object).await?.as_ref(), object, usage, owner) } else { Ok(()) }
}

fn satisfies(found: Option<&Value>, object: &ObjectId, usage: &Use, owner: &ObjectId) -> Result<(), Snag> {
    let missing =
        |what: &str| WaitReason::DependencyMissing.because(format!("the pods of {owner} need {what}")).on(object);
    let Some(found) = found else { return Err(missing("it, and it does not exist").with_backoff()) };
    match usage.keys.iter().find(|key| !needs::has_key(found, key)) {
        Some(key) => Err(missing("this key").at(format!("data.{key}")).with_backoff()),
        None => Ok(()),
    }
}

/// Turns the refusal of a sample pod into one of the template that it was made from.
fn blame(owner: &ObjectId, snag: Snag) -> Snag {
    match snag {
        // Kubernetes gives a new namespace its default account a moment later.
        Snag::Fail(failure) if failure.message.contains("serviceaccount \"default\" not found") => {
            WaitReason::DependencyMissing.because("it does not exist yet").on("ServiceAccount/default").with_backoff()
        }
        Snag::Fail(failure) => {
            let field = ["spec.template", &failure.field].join(".").trim_end_matches('.').to_owned();
            Snag::Fail(Failure { field, ..failure }.on(owner))
        }
        other => other,
    }
}

impl Inspector<'_> {
    /// Judges pods by the cluster as the plan will leave it. Gives the owners that must be judged again by then.
    pub(super) async fn check_pods(
        &self,
        owners: &[(ObjectId, Value)],
        findings: &Findings,
    ) -> Result<Vec<ObjectId>, Snag> {
        // A new Job or another controller's new resource may make what is missing, and can only once the plan has begun.
        let is_custom =
            |group: &str| group.contains('.') && !group.ends_with(".k8s.io") && group != "monitoring.coreos.com";
        let is_new = |job: &str| !self.request.journal.inventory.contains(&ObjectId::new("batch/v1", "Job", job));
        let provides =
            findings.jobs.iter().any(|job| job.before && (is_new(&job.name) || self.request.journal.change.is_some()))
                || findings.objects.iter().any(|it| it.live.is_none() && is_custom(it.object.group()));
        let checks = owners.iter().map(async |(id, owner)| {
            let (admitted, present) = futures::join!(self.admit_pod(id, owner), self.check_needs(id, owner));
            let proven = match (admitted?, present) {
                (_, Err(Snag::Wait(..))) if provides => false,
                (proven, present) => present.map(|()| proven)?,
            };
            Ok((!proven).then(|| id.clone()))
        });
        Ok(refusals_first(join_all(checks).await)?.into_iter().flatten().collect())
    }

    async fn admit_pod(&self, id: &ObjectId, owner: &Value) -> Result<bool, Snag> {
        let (mut pod, mut proven) = (needs::sample_pod(owner), self.namespace_exists);
        for (field, kind) in ADMITTED_WITH {
            let mut brought = self.intent.bundle.manifests.iter().map(|it| it.id()).filter(|it| it.kind == kind);
            if brought.any(|it| pod.text(field) == Some(&it.name) && !self.live.contains_key(it)) {
                pod.put(field, Value::Null);
                proven = false;
            }
        }
        self.try_create(&ObjectId::core("Pod", pod.name()), &pod, true).await.map_err(|snag| blame(id, snag))?;
        Ok(proven)
    }

    async fn check_needs(&self, id: &ObjectId, owner: &Value) -> Result<(), Snag> {
        let bundle = self.intent.bundle;
        for (object, mut usage) in needs::uses(owner).into_iter().filter(|(_, it)| it.required) {
            if let Some(manifest) = bundle.manifests.iter().find(|it| *it.id() == object) {
                satisfies(Some(&manifest.value()), &object, &usage, id)?;
            } else if let Some(secret) =
                bundle.secrets.iter().find(|it| object.kind == "Secret" && it.name == object.name)
            {
                usage.keys.retain(|key| !secret.data.contains_key(key));
                satisfies(self.live.get(&object).or(Some(&Value::Null)), &object, &usage, id)?;
            } else {
                require(self.home, &object, &usage, id).await?;
            }
        }
        Ok(())
    }
}
