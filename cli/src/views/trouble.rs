//! Why targets are not Ready, and what would free them.

use std::collections::{BTreeMap, BTreeSet};

use ballast_core::outcome::{FailureReason, WaitReason};
use ballast_proto::wire::{Target, Workload};

use super::joined;
use crate::term::{shell_word, some_of};

const STATES_BY_URGENCY: [&str; 4] = ["Failed", "Unreachable", "Rolling", "Waiting"];

/// Targets that are in one state for one reason.
pub struct Trouble<'a> {
    pub state: &'a str,
    pub reason: &'a str,
    pub clusters: Vec<&'a str>,
    /// Each distinct message, with the first cluster that gave it.
    pub details: Vec<(&'a str, String)>,
    pub advice: Vec<Advice>,
}

pub struct Advice {
    pub text: &'static str,
    /// Empty if no command helps.
    pub command: String,
}

impl Trouble<'_> {
    pub fn title(&self) -> String {
        joined(&[self.state, if self.reason == self.state { "" } else { self.reason }], ": ")
    }

    pub fn some_clusters(&self) -> String {
        some_of(&self.clusters, 6)
    }
}

/// The most urgent first.
pub fn troubles(workload: &Workload) -> Vec<Trouble<'_>> {
    let mut groups = BTreeMap::<_, Vec<&Target>>::new();
    for target in workload.targets.iter().filter(|target| target.state != "Ready") {
        let urgency = STATES_BY_URGENCY.iter().position(|state| *state == target.state);
        let blocks_others = target.state == "Unreachable" && target.has_permit;
        groups.entry((urgency, !blocks_others, &target.reason)).or_default().push(target);
    }
    let describe = |targets: Vec<_>| {
        let (first, mut seen): (&Target, _) = (targets[0], BTreeSet::new());
        let distinct = targets.iter().filter(|it| seen.insert((&it.object, &it.field, &it.message)));
        let details = distinct.map(|it| (it.cluster.as_str(), detail(it))).filter(|(_, text)| !text.is_empty());
        Trouble {
            state: &first.state,
            reason: &first.reason,
            clusters: targets.iter().map(|target| target.cluster.as_str()).collect(),
            details: details.collect(),
            advice: advice(workload, first),
        }
    };
    groups.into_values().map(describe).collect()
}

pub fn detail(target: &Target) -> String {
    joined(&[&target.object, &target.field, &target.message], ": ")
}

pub fn advice(workload: &Workload, target: &Target) -> Vec<Advice> {
    let subject = format!("{} -n {}", shell_word(&workload.name), shell_word(&workload.namespace));
    let run = |text, verb: &str, flags: &str| Advice { text, command: format!("ballast {verb} {subject}{flags}") };
    let tell = |text| Advice { text, command: String::new() };
    let revision = format!(" --revision {}", workload.revision);
    let cluster = format!(" --cluster {}", shell_word(&target.cluster));

    if target.state == "Unreachable" {
        let release = run("It holds a permit. If it is lost for good", "release", &cluster);
        let agent = tell("See that its agent runs and can reach the controller.");
        return [agent].into_iter().chain(target.has_permit.then_some(release)).collect();
    }
    if let Ok(reason) = target.reason.parse() {
        use FailureReason::*;
        return match reason {
            Unrecognized => vec![tell("Upgrade the controller, which is older than this agent.")],
            InvalidSpec | UnsafeChange => vec![tell("Correct the workload and apply it again.")],
            AdmissionDenied | Forbidden | QuotaExceeded | VolumeNotExpandable => {
                vec![tell("Change the workload, or what refuses it in the cluster. A refusal clears itself.")]
            }
            NotOwned => vec![tell("To take the object over, set `adopt: true`.")],
            VolumeResizeFailed | ImagePullFailed | CrashLooping | PodRejected | Unschedulable | ReadyTimeout
            | HookFailed | RollbackFailed | ApiUnavailable => {
                let back = (workload.revision > 1).then(|| run("Or go back", "rollback", ""));
                [run("Apply a fix, or try again", "retry", "")].into_iter().chain(back).collect()
            }
        };
    }
    use WaitReason::*;
    let one = match target.reason.parse() {
        Ok(Approval) => run("To go ahead", "approve", &revision),
        Ok(Soak | Window) => run("To skip the wait", "expedite", &revision),
        Ok(Paused) if workload.paused => run("To go on", "resume", ""),
        Ok(Paused) => {
            let whole = Advice { text: "If the whole cluster is paused", command: format!("ballast resume{cluster}") };
            return vec![run("To go on", "resume", &cluster), whole];
        }
        Ok(DependencyMissing) if target.field == "spec.requires" => tell("Take one of them out of `requires`."),
        Ok(DependencyMissing) => tell("It goes on by itself once that exists."),
        Ok(PeerUnready) => tell("It goes on by itself once that pod is Ready."),
        Ok(DisruptionBudget) => tell("It goes on once the budget allows; `ignoreDisruptionBudgets` overrides it."),
        Ok(Terminating) => tell("If it lasts, look at the object's finalizers and at its node."),
        Ok(Overdue) => {
            tell("It keeps its permit, and forces nothing. Look at that object, its finalizers and its node.")
        }
        Ok(ManualRestart) => tell("Delete the stale pods yourself, one at a time."),
        Ok(Held) => tell("To go on, take the annotation ballast.dev/hold off the StatefulSet in that cluster."),
        Ok(Drifted) => tell("Undo the change in that cluster, or set `drift: Repair`."),
        Ok(Contested) => tell("Stop the other tool from managing the object."),
        Ok(Unobserved) => tell("See that the agent can reach its own API server."),
        Ok(Diverged) => {
            let theirs = tell("If the clusters are right, apply the spec that they run.");
            return vec![theirs, run("If the hub is right, read `ballast plan`, and then", "overrule", &revision)];
        }
        Ok(JournalLost) if target.object.is_empty() => run("To go on with this revision", "retry", &cluster),
        Ok(JournalLost) => tell("Delete that Secret in the member. Its pods run on."),
        Ok(Unsupported) => tell("It goes on by itself after that upgrade."),
        Ok(Preflight | Permit | Stage | Halted | Progressing | Settling | RollingBack) | Err(_) => return Vec::new(),
    };
    vec![one]
}
