//! Could a pod start from this template? A set that passes its dry run may still make pods that are refused.

use std::collections::{BTreeSet, HashMap};

use ballast_core::{
    findings::Findings,
    id::ObjectId,
    member::{
        interruption::Interruption,
        json::Object,
        kind::Kind,
        needs::{self, Use},
        providers::{Providers, Supply},
    },
    outcome::{Failure, FailureReason, WaitReason},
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
pub async fn can_start(
    namespace: Namespace<'_>,
    id: &ObjectId,
    owner: &Value,
    doubts: Option<&Doubts>,
) -> Result<(), Interruption> {
    let pod = needs::sample_pod(owner);
    let admitted = async {
        match namespace.create(&ObjectId::core("Pod", pod.name()), &pod, Write::DryRun).await {
            Err(error) if !error.passes_dry_run(true) => Err(blame(id, error.into())),
            _ => Ok(()),
        }
    };
    let mut uses = needs::uses(owner);
    uses.retain(|object, _| !doubts.is_some_and(|doubts| doubts.excused.contains(object)));
    let (admitted, present) =
        futures::join!(admitted, join_all(uses.iter().map(|(object, usage)| require(namespace, object, usage, id))));
    refusals_first([admitted].into_iter().chain(present)).map(drop)
}

async fn require(
    namespace: Namespace<'_>,
    object: &ObjectId,
    usage: &Use,
    owner: &ObjectId,
) -> Result<(), Interruption> {
    if usage.required { satisfies(namespace.get(object).await?.as_ref(), object, usage, owner) } else { Ok(()) }
}

fn satisfies(found: Option<&Value>, object: &ObjectId, usage: &Use, owner: &ObjectId) -> Result<(), Interruption> {
    let missing =
        |what: &str| WaitReason::DependencyMissing.because(format!("the pods of {owner} need {what}")).on(object);
    let Some(found) = found else { return Err(missing("it, and it does not exist").with_backoff()) };
    match usage.keys.iter().find(|key| !needs::has_key(found, key)) {
        Some(key) => Err(missing("this key").at(format!("data.{key}")).with_backoff()),
        None => Ok(()),
    }
}

/// Turns the refusal of a sample pod into one of the template that it was made from.
fn blame(owner: &ObjectId, interruption: Interruption) -> Interruption {
    match interruption {
        // Kubernetes gives a new namespace its default account a moment later.
        Interruption::Fail(failure) if failure.message.contains("serviceaccount \"default\" not found") => {
            WaitReason::DependencyMissing.because("it does not exist yet").on("ServiceAccount/default").with_backoff()
        }
        Interruption::Fail(failure) => {
            let field = ["spec.template", &failure.field].join(".").trim_end_matches('.').to_owned();
            Interruption::Fail(Failure { field, ..failure }.on(owner))
        }
        other => other,
    }
}

/// What is still open about the pods of one object.
#[derive(Default)]
pub struct Doubts {
    /// They could not be judged yet, for want of something that the plan brings.
    pub unproven: bool,
    /// What they need, and may be made without.
    pub excused: BTreeSet<ObjectId>,
}

impl Inspector<'_> {
    /// Judges pods by the cluster as the plan will leave it.
    pub(super) async fn check_pods(
        &self,
        owners: &[(ObjectId, Value)],
        findings: &Findings,
    ) -> Result<HashMap<ObjectId, Doubts>, Interruption> {
        let providers = Providers { bundle: self.intent.bundle, findings, journal: self.request.journal };
        let checks = owners.iter().map(async |(id, owner)| {
            // Each is judged when its turn comes, so that one which cannot start keeps no other from its cure.
            if self.intent.rollback {
                let needed = needs::uses(owner).into_keys();
                let excused = needed.filter(|object| providers.supply(object, false) == Supply::WithPods).collect();
                return Ok((id.clone(), Doubts { unproven: true, excused }));
            }
            let (admitted, missing) = futures::join!(self.admit_pod(id, owner, findings), self.missing(id, owner));
            let mut doubts = Doubts { unproven: !admitted?, ..Doubts::default() };
            for (object, wait) in missing? {
                match providers.supply(&object, self.serves(id)) {
                    Supply::None => return Err(wait),
                    Supply::BeforePods => doubts.unproven = true,
                    Supply::WithPods => drop(doubts.excused.insert(object)),
                }
            }
            Ok((id.clone(), doubts))
        });
        Ok(refusals_first(join_all(checks).await)?.into_iter().collect())
    }

    fn serves(&self, owner: &ObjectId) -> bool {
        Kind::of(owner).serves(self.live.get(owner), || self.pods_of(&owner.name))
    }

    /// Gives whether the answer holds for the cluster as it will be.
    async fn admit_pod(&self, id: &ObjectId, owner: &Value, findings: &Findings) -> Result<bool, Interruption> {
        let (mut pod, mut is_whole) = (needs::sample_pod(owner), true);
        for (field, kind) in ADMITTED_WITH {
            let mut brought = self.intent.bundle.manifests.iter().map(|it| it.id()).filter(|it| it.kind == kind);
            if brought.any(|it| pod.text(field) == Some(&it.name) && !self.live.contains_key(it)) {
                pod.put(field, Value::Null);
                is_whole = false;
            }
        }
        // Some policies, such as OpenShift's, go by the pod's account and its rights. Pod Security does not.
        let gains_rights = findings.objects.iter().any(|it| it.object.group() == "rbac.authorization.k8s.io");
        let may_pass_later = |refusal: &Failure| {
            (!is_whole || gains_rights)
                && refusal.reason == FailureReason::AdmissionDenied
                && !refusal.message.contains("violates PodSecurity")
        };
        match self
            .try_create(&ObjectId::core("Pod", pod.name()), &pod, true)
            .await
            .map_err(|interruption| blame(id, interruption))
        {
            Err(Interruption::Fail(refusal)) if may_pass_later(&refusal) => Ok(false),
            result => result.map(|_| is_whole && self.namespace_exists),
        }
    }

    /// What the pods need, and will lack once the revision's own objects are there. Each comes with its wait.
    async fn missing(&self, id: &ObjectId, owner: &Value) -> Result<Vec<(ObjectId, Interruption)>, Interruption> {
        let (bundle, mut missing) = (self.intent.bundle, Vec::new());
        for (object, mut usage) in needs::uses(owner).into_iter().filter(|(_, it)| it.required) {
            let found = if let Some(manifest) = bundle.manifest(&object) {
                Some(manifest.value())
            } else if let Some(secret) =
                bundle.secrets.iter().find(|it| object.kind == "Secret" && it.name == object.name)
            {
                usage.keys.retain(|key| !secret.data.contains_key(key));
                Some(self.live.get(&object).cloned().unwrap_or_default())
            } else {
                self.namespace.get(&object).await?
            };
            if let Err(wait) = satisfies(found.as_ref(), &object, &usage, id) {
                missing.push((object, wait));
            }
        }
        Ok(missing)
    }
}
