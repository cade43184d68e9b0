//! The first pod of a new build must stay Ready for `settle` before another pod stops. Sets that are alike share that
//! proof, so that 200 shards do not wait 200 times.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use serde_json::Value;

use crate::{
    bundle::Bundle,
    id::Digest,
    member::{
        health::after,
        interruption::Interruption,
        json::Object,
        needs,
        roll::Rules,
        typed::PodOwner,
        view::{Pod, SetWithPods},
    },
    outcome::WaitReason,
};

#[derive(Debug, Default)]
pub struct Probation {
    /// Of each set whose pods the change restarts.
    likeness: BTreeMap<String, Digest>,
    passed: BTreeSet<Digest>,
    pending: BTreeMap<Digest, Interruption>,
}

impl Probation {
    /// No set speaks for another.
    pub const UNSHARED: &Self = &Self { likeness: BTreeMap::new(), passed: BTreeSet::new(), pending: BTreeMap::new() };

    pub fn new(likeness: BTreeMap<String, Digest>) -> Self {
        Self { likeness, ..Self::default() }
    }

    /// Takes note of the new pods of these sets, in whichever shard they are.
    pub fn observe(&mut self, sets: &[SetWithPods], rules: Rules) {
        self.pending.clear();
        for running in sets {
            let Some(likeness) = self.likeness.get(&running.set.name).filter(|it| !self.passed.contains(it)) else {
                continue;
            };
            match proof(current_pods(running).filter(|pod| !rules.before.contains(&pod.uid)), rules) {
                Some(Ok(())) => drop(self.passed.insert(*likeness)),
                Some(Err(wait)) => drop(self.pending.insert(*likeness, wait)),
                None => {}
            }
        }
    }

    /// Passes unless a build that runs in the shard, or is about to, has pods and none of them has proved it.
    pub fn check(&self, shard: &[SetWithPods], rules: Rules) -> Result<(), Interruption> {
        // What a rollback brings back has settled before.
        if rules.rollback || rules.settle.is_zero() {
            return Ok(());
        }
        for running in shard {
            let likeness = self.likeness.get(&running.set.name);
            if likeness.is_some_and(|it| self.passed.contains(it)) {
                continue;
            }
            let elsewhere = || self.pending.get(likeness?).cloned().map(Err);
            proof(current_pods(running), rules).or_else(elsewhere).transpose()?;
        }
        Ok(())
    }
}

fn current_pods(running: &SetWithPods) -> impl Iterator<Item = &Pod> {
    running.members().map(|pod| &**pod).filter(|pod| running.set.observed && !running.set.is_stale(pod))
}

/// None if there is no pod to give one.
fn proof<'a>(pods: impl Iterator<Item = &'a Pod>, rules: Rules) -> Option<Result<(), Interruption>> {
    let first = pods.min_by_key(|pod| (!pod.is_up(), pod.since))?;
    // Kubernetes cuts its timestamps down to the second.
    let proved = after(first.since + SignedDuration::from_secs(1), rules.settle);
    if first.is_up() && rules.now >= proved {
        return Some(Ok(()));
    }
    let message = format!("the first new pod must stay Ready for {:?} before another stops", rules.settle);
    let wait = WaitReason::Settling.because(message).on(first.id());
    Some(Err(if first.is_up() { wait.until(proved) } else { wait.until_change() }))
}

/// The same for sets whose pods and ConfigMaps differ only in plain numbers and in the words of the sets' own names, as
/// shards do. Images, resources and amounts with a unit count to the letter.
pub fn likeness(set: &Value, bundle: &Bundle) -> Digest {
    let name: Vec<&str> = words(set.name()).collect();
    let maps = needs::uses(set).into_keys().filter(|id| id.kind == "ConfigMap");
    let contents = maps.filter_map(|id| Some(bundle.manifest(&id)?.value()["data"].take()));
    let mut pod = Value::from_iter([PodOwner(set).template().spec().0.clone()].into_iter().chain(contents));
    blur(&mut pod, &name);
    Digest::of_json(&pod)
}

/// Each without the digits that it ends in.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_alphanumeric());
    words.map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit())).filter(|word| !word.is_empty())
}

fn blur(value: &mut Value, name: &[&str]) {
    match value {
        Value::String(text) => *text = words(text).filter(|word| !name.contains(word)).collect(),
        Value::Array(items) => items.iter_mut().for_each(|item| blur(item, name)),
        Value::Object(fields) => {
            for (_, field) in fields.iter_mut().filter(|(key, _)| !["image", "resources"].contains(&key.as_str())) {
                blur(field, name);
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
