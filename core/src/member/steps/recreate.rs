//! Recreating a set around its running pods. The next move depends only on the journal and on what is live, so the
//! agent may die between any two.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    findings::Binding,
    id::ObjectId,
    member::{
        desired::strip_server_fields,
        health::{self, HealthContext},
        interruption::Interruption,
        journal::Journal,
        json::Object,
        ownership::{fill, foreign_metadata},
        typed::{PodOwner, StatefulSet},
        view::{Pod, Pods, Set, SetWithPods, binding},
    },
    outcome::{Failure, FailureReason, Wait, WaitReason},
};

/// The garbage collector orphans only the pods that it has seen the set adopt, and deletes the rest. It gives no sign
/// of having seen that, so a set must be this old before it is deleted again.
const MINIMUM_AGE: SignedDuration = SignedDuration::from_secs(4);

/// Is in the journal from before the delete until the pods are adopted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recreation {
    pub old: Binding,
    /// Put back if the replacement is refused after all.
    pub previous: Value,
    pub replacement: Value,
    /// Other managers' labels and annotations.
    pub carried: Value,
    /// The change has failed, so the old set is not deleted if it is still there.
    pub called_off: bool,
    /// Why the replacement was refused.
    pub refusal: Option<Failure>,
    /// The old set's revision of its pod template.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub old_revision: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Move {
    /// Delete the old set, with orphan propagation.
    Delete,
    Create(Value),
    /// The pod may have come back from the old template after its peers were labelled for the new selector.
    Label(Arc<Pod>),
    /// The old set is still there and has changed, so nothing is deleted.
    Abandon,
    Done,
}

impl Recreation {
    pub fn begin(live: &Value, replacement: &Value, pods: &Pods, now: Timestamp) -> Result<Self, Interruption> {
        let set = Set::of(live);
        let wait = |message| WaitReason::Progressing.because(message).on(set.id());
        if !set.observed || pods.values().any(|pod| pod.owner.as_ref() != Some(&set.uid)) {
            return Err(wait("it has not adopted all of its pods yet").with_backoff());
        }
        if let Some(wait) =
            volume_blocker(&SetWithPods { set: set.clone().into(), pods: pods.clone() }, &Set::of(replacement))
        {
            return Err(wait.until_change());
        }
        if now < set.created + MINIMUM_AGE {
            return Err(wait("it is too new to be recreated safely").until(set.created + MINIMUM_AGE));
        }
        let mut previous = live.clone();
        strip_server_fields(&mut previous);
        let carried = foreign_metadata(live);
        Ok(Self {
            old: binding(live),
            previous,
            replacement: replacement.clone(),
            carried,
            called_off: false,
            refusal: None,
            old_revision: set.update_revision,
        })
    }

    pub fn id(&self) -> ObjectId {
        ObjectId::stateful_set(self.previous.name())
    }

    pub fn adopting(&self) -> Interruption {
        WaitReason::Progressing.because("the new set is adopting its pods").on(self.id()).with_backoff()
    }

    /// Kubernetes writes a status by name, so the old set's last one can land on the new set.
    pub fn shows_old_status(&self, live: &Value) -> bool {
        binding(live).uid != self.old.uid
            && StatefulSet(live).update_revision() == Some(&self.old_revision)
            && PodOwner(live).template() != PodOwner(&self.previous).template()
    }

    fn selector_changed(&self) -> bool {
        PodOwner(&self.previous).written_selector() != PodOwner(&self.replacement).written_selector()
    }

    pub fn next(&self, live: Option<&Set>, pods: &Pods) -> Result<Move, Interruption> {
        let Some(set) = live else {
            let mut object = if self.refusal.is_some() { self.previous.clone() } else { self.replacement.clone() };
            fill(&mut object, &self.carried);
            return Ok(Move::Create(object));
        };
        if set.terminating {
            return Err(WaitReason::Terminating
                .because("the old set is still being deleted")
                .on(set.id())
                .until_change());
        }
        if set.uid == self.old.uid {
            return Ok(if set.binding() == self.old && !self.called_off { Move::Delete } else { Move::Abandon });
        }
        if !set.observed {
            return Err(self.adopting());
        }
        match pods.values().find(|pod| !pod.terminating && pod.owner.as_ref() != Some(&set.uid)) {
            None => Ok(Move::Done),
            Some(pod) if pod.owner.is_none() && self.selector_changed() => Ok(Move::Label(pod.clone())),
            Some(_) => Err(self.adopting()),
        }
    }
}

/// Pods gain a volume from the lowest up, and none that serves may stop while one above it is down. Kubernetes would
/// not bring that one back before, either.
fn volume_blocker(running: &SetWithPods, next: &Set) -> Option<Wait> {
    down_above(running, |pod| pod.is_up() && next.lacks_volume(pod))
}

/// The same, before the change begins. A lower pod that the last change has not reached may be down for a moment only.
pub fn foreseen_blocker(running: &SetWithPods, next: &Set) -> Option<Wait> {
    down_above(running, |pod| (pod.is_up() || running.set.is_stale(pod)) && next.lacks_volume(pod))
}

/// The wait for a pod that is down, above the lowest one that is `in_the_way`.
fn down_above(running: &SetWithPods, in_the_way: impl Fn(&Pod) -> bool) -> Option<Wait> {
    let mut above = running.slots().skip_while(|(_, pod)| !pod.is_some_and(|pod| in_the_way(pod))).skip(1);
    let (ordinal, _) = above.find(|(_, pod)| !pod.is_some_and(|pod| pod.is_up()))?;
    let wait = WaitReason::PeerUnready.because("a volume is added only with every pod Ready");
    Some(wait.on(format_args!("Pod/{}-{ordinal}", running.set.name)))
}

/// With such a pod, a change must not displace the one under way, which may yet roll it back.
pub fn may_begin(blocker: Option<Wait>, journal: &Journal) -> Result<(), Interruption> {
    match blocker {
        None => Ok(()),
        Some(wait) if journal.active().is_none() && journal.hold().is_some() => {
            let message = format!("{}; mend the pods with one revision, and add it with the next", wait.message);
            Err(FailureReason::UnsafeChange.because(message).on(wait.object).into())
        }
        Some(wait) => Err(wait.with_backoff()),
    }
}

/// Such a pod may be one that the last change broke after this one began. Only a rollback brings that back.
pub fn judge_blocker(running: &SetWithPods, next: &Set, context: HealthContext) -> Result<Option<Timestamp>, Failure> {
    if context.recovering && volume_blocker(running, next).is_some() {
        health::judge(running, context)
    } else {
        Ok(None)
    }
}
