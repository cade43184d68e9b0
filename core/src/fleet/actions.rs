//! FleetActions. Each takes effect once: its verdict is stored in the same ledger as its effect, or else it is named in
//! the revision that it made.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    Effect, Fleet, HubSecrets, Origin, Snapshot,
    explain::{counted, listing},
    workload::{Life, Workload},
};
use crate::{
    id::{ClusterName, Revision, Uid, WorkloadKey},
    outcome::Failure,
    spec::{Action, ActionResult, ActionSpec, ActionStatus},
};

/// An action may arrive just before the workload or the revision that it names.
const PATIENCE: Duration = Duration::from_secs(2);
/// An approval waits this much longer for clusters that are still inspecting, and so have yet to name their risks.
const INSPECTION_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
struct Request {
    uid: Uid,
    workload: WorkloadKey,
    spec: ActionSpec,
    by: String,
    patience_ends: Timestamp,
}

#[derive(Default)]
pub(super) struct Actions {
    /// In the order in which they were made.
    pending: Vec<Request>,
}

impl Actions {
    pub fn next_wake(&self, now: Timestamp) -> Option<Timestamp> {
        let ends = self.pending.iter().flat_map(|it| [it.patience_ends, it.patience_ends + INSPECTION_PATIENCE]);
        ends.filter(|end| *end > now).min()
    }
}

/// What was done, or why nothing was; none if that is not known yet.
type Verdict = Option<Result<String, String>>;

impl Fleet {
    /// Takes in an action that has no status yet. It is harmless to do so twice.
    pub fn act(&mut self, uid: Uid, namespace: &str, spec: Result<ActionSpec, Failure>, by: String, now: Timestamp) {
        if self.ledger_state.verdicts.contains_key(&uid) {
            // Storing the ledger again is the simplest proof that it holds the verdict.
            self.ledger_state.unwritten.verdicts.push(uid);
            self.ledger_state.changed = true;
        } else if self.actions.pending.iter().all(|request| request.uid != uid) {
            match spec {
                Ok(spec) => {
                    let workload = WorkloadKey::new(namespace, &spec.workload);
                    self.actions.pending.push(Request { uid, workload, spec, by, patience_ends: now + PATIENCE });
                }
                Err(failure) => {
                    let (result, message) = (ActionResult::Rejected, failure.to_string());
                    self.effects.push(Effect::ActionDecided(
                        uid,
                        ActionStatus { result, message, revision: None, by, at: now },
                    ));
                }
            }
        }
    }

    /// Forgets the actions that now have a status, or are gone.
    pub fn retain_actions(&mut self, undecided: impl Fn(&Uid) -> bool) {
        self.ledger_state.verdicts.retain(|uid, _| undecided(uid));
        self.actions.pending.retain(|request| undecided(&request.uid));
    }

    /// Decides the first action that can be decided, and says whether anything came of it.
    pub(super) fn take_action(&mut self) -> bool {
        let mut held_up = BTreeSet::new();
        for place in 0..self.actions.pending.len() {
            let request = self.actions.pending[place].clone();
            // A pause must not wait behind anything.
            let immediate = matches!(request.spec.action, Action::Pause | Action::Resume);
            let waits = !immediate && (self.is_warming_up() || held_up.contains(&request.workload));
            let Some(verdict) = (!waits).then(|| self.judge(&request)).flatten() else {
                held_up.insert(request.workload);
                continue;
            };
            let workload = self.ids.get(&request.workload).map(|id| &self.workloads[id]);
            let revision = workload.map(|it| it.made_by(&request.uid).unwrap_or(it.revision()).0);
            let result = if verdict.is_ok() { ActionResult::Applied } else { ActionResult::Rejected };
            let message = verdict.unwrap_or_else(|why| why);
            let status = ActionStatus { result, message, revision, by: request.by, at: self.now };
            self.ledger_state.verdicts.insert(request.uid.clone(), status);
            self.ledger_state.unwritten.verdicts.push(request.uid);
            self.ledger_state.changed = true;
            self.needs_rebuild.extend(self.ids.get(&request.workload));
            self.actions.pending.remove(place);
            return true;
        }
        !self.needs_evaluation.is_empty()
    }

    fn judge(&mut self, request: &Request) -> Verdict {
        let Request { spec, uid, by, .. } = request;
        let not_yet = |why: String| (self.now >= request.patience_ends).then_some(Err(why));
        // A workload that is gone may still hold a permit in a cluster that is lost.
        let known = self.ids.get(&request.workload).copied();
        let Some(id) = known.filter(|id| self.workloads[id].life != Life::Gone || spec.action == Action::Release)
        else {
            return not_yet(format!("there is no FleetWorkload {}", request.workload));
        };
        let workload = &self.workloads[&id];
        if spec.workload_uid.as_ref().is_some_and(|meant| meant != workload.record.uid.as_str()) {
            return not_yet(format!("it was meant for another FleetWorkload named {}", request.workload));
        }
        if let Some(revision) = workload.made_by(uid) {
            if spec.action == Action::Overrule {
                self.workload_mut(id).overrule();
            }
            return Some(Ok(format!("made revision {revision}")));
        }
        let newest = workload.revision();
        match spec.revision.map(Revision).filter(|_| spec.action != Action::Rollback) {
            Some(named) if named > newest => {
                return not_yet(format!("there is no revision {named}; the newest is {newest}"));
            }
            Some(named) if named < newest => {
                return Some(Err(format!("revision {named} has been replaced by {newest}")));
            }
            Some(_) | None => {}
        }
        let clusters: Vec<ClusterName> = spec.clusters.iter().map(|name| name.as_str().into()).collect();
        let record = &workload.record;
        let concerns = |it| {
            workload.targets.contains_key(it)
                || record.progress.failures.contains_key(it)
                || record.paused_in.contains(it)
        };
        if let Some(stranger) = clusters.iter().find(|it| !concerns(*it)) {
            return not_yet(format!(
                "{} does not run in a cluster named {stranger:?}",
                request.workload,
                stranger = stranger.as_str()
            ));
        }

        Some(match spec.action {
            Action::Approve => {
                let of_volumes = spec.volumes || spec.stage.is_none() && self.stages_that_wait(id).is_empty();
                if of_volumes
                    && workload.totals.inspecting > 0
                    && self.now < request.patience_ends + INSPECTION_PATIENCE
                {
                    return None;
                }
                self.approve(id, spec, by)
            }
            Action::Pause | Action::Resume => self.workload_mut(id).pause(spec.action == Action::Pause, clusters),
            Action::Retry => self.workload_mut(id).retry(clusters),
            Action::Release => Ok(self.workload_mut(id).release(clusters)),
            Action::Expedite => Ok(self.workload_mut(id).expedite(clusters)),
            Action::Overrule if !workload.has_diverged() => {
                Err("no cluster runs a revision that this hub lacks".into())
            }
            Action::Overrule if workload.life != Life::Live => {
                self.workload_mut(id).overrule();
                Ok("the workload is removed, whatever revision it runs".into())
            }
            Action::Rollback | Action::Restart | Action::Recreate | Action::Overrule => {
                if workload.rendering || workload.storing.is_some() && workload.obstacle.is_none() {
                    return None;
                }
                match workload.successor(spec, uid) {
                    Ok(snapshot) => {
                        self.store(id, Arc::new(snapshot), HubSecrets::new());
                        return None;
                    }
                    Err(why) => Err(why),
                }
            }
        })
    }
}

impl Workload {
    fn made_by(&self, action: &Uid) -> Option<Revision> {
        self.revisions.iter().find(|(_, it)| it.snapshot().action.as_ref() == Some(action)).map(|(number, _)| *number)
    }

    fn pause(&mut self, paused: bool, clusters: Vec<ClusterName>) -> Result<String, String> {
        let record = &mut self.record;
        match (paused, clusters.is_empty()) {
            (true, true) => record.paused = true,
            (true, false) => record.paused_in.extend(clusters),
            (false, true) => (record.paused, record.paused_in) = (false, BTreeSet::new()),
            (false, false) if record.paused => return Err("the whole workload is paused, so resume it whole".into()),
            (false, false) => record.paused_in.retain(|name| !clusters.contains(name)),
        }
        Ok(if paused { "paused; a pod that is being replaced is finished" } else { "resumed" }.into())
    }

    fn expedite(&mut self, clusters: Vec<ClusterName>) -> String {
        let progress = &mut self.record.progress;
        if clusters.is_empty() {
            progress.expedited = true;
            return format!("revision {} skips windows and soak", progress.revision);
        }
        let names = listing(clusters.iter().map(ToString::to_string), clusters.len());
        progress.expedited_in.extend(clusters);
        format!("revision {} goes to {names} out of turn", progress.revision)
    }

    /// Has a cluster's agent inspect again, and ask anew.
    pub(super) fn raise_retry(&mut self, name: &ClusterName) {
        *self.record.progress.retries.entry(name.clone()).or_default() += 1;
        // It may be on an older revision, whose retries its permit counts.
        if let Some(permit) = self.record.permits.get_mut(name) {
            permit.retry = permit.retry.saturating_add(1);
        }
    }

    fn retry(&mut self, chosen: Vec<ClusterName>) -> Result<String, String> {
        let progress = &self.record.progress;
        let reported =
            self.targets.iter().filter(|(_, target)| target.contribution.failed || target.has_lost_journal());
        let reported = reported.map(|(name, _)| name);
        let failed = reported.chain(progress.failures.keys()).filter(|name| chosen.is_empty() || chosen.contains(name));
        let failed: BTreeSet<_> = failed.cloned().collect();
        for name in &failed {
            let progress = &mut self.record.progress;
            progress.failures.remove(name);
            progress.excused.remove(name);
            // The barrier is up again, or another cluster would take the permit while this one is inspecting.
            progress.started = false;
            self.raise_retry(name);
            if let Some(permit) = self.record.permits.get_mut(name) {
                permit.resumed = self.targets.get(name).is_some_and(|target| target.has_lost_journal());
            }
        }
        match failed.len() {
            0 => Err("nothing has failed".into()),
            count => Ok(format!("trying again in {}", counted(count, "cluster"))),
        }
    }

    fn release(&mut self, clusters: Vec<ClusterName>) -> String {
        let (record, mut freed) = (&mut self.record, 0);
        for name in clusters {
            freed += usize::from(record.permits.remove(&name).is_some());
            self.targets.entry(name.clone()).and_modify(|target| (target.plan, target.unstored) = (None, None));
            record.progress.failures.remove(&name);
            record.progress.excused.insert(name.clone());
            record.released.insert(name);
        }
        format!("excused from revision {}, freeing {}", record.progress.revision, counted(freed, "permit"))
    }

    fn successor(&self, spec: &ActionSpec, action: &Uid) -> Result<Snapshot, String> {
        let newest = self.newest().ok_or("the workload has no revision yet")?;
        if self.life != Life::Live {
            return Err("the workload is being deleted".into());
        }
        if !self.is_current() {
            return Err("no revision can be made; the workload's status says why".into());
        }
        if spec.action == Action::Rollback {
            let to = spec.revision.map(Revision).or(self.last_completed());
            let to = to.ok_or("no earlier revision has completed; name the one to go back to")?;
            let old = self.revisions.get(&to).filter(|_| to != newest.number);
            let old = old.ok_or_else(|| format!("{to} is not an earlier revision that is still kept"))?.snapshot();
            // Clusters that joined since then may need Secrets that the old revision never heard of.
            let sources = newest.sources.clone().into_iter().chain(old.sources.clone()).collect();
            return Ok(Snapshot {
                content: old.content.clone(),
                sources,
                ..newest.successor(Origin::Rollback(to), Some(action))
            });
        }
        if spec.action == Action::Overrule {
            return Ok(Snapshot { number: self.unused_revision(), ..newest.successor(Origin::Overrule, Some(action)) });
        }
        let restart = spec.action == Action::Restart;
        let mut next = newest.successor(if restart { Origin::Restart } else { Origin::Recreate }, Some(action));
        if restart { &mut next.restart } else { &mut next.recreate }.set(action, &spec.clusters);
        Ok(next)
    }
}
