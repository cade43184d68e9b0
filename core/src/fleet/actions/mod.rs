//! FleetActions. Each takes effect once: its verdict is stored in the same ledger as its effect, or else it is named in
//! the revision that it made.

mod approvals;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    Effect, HubSecrets, Origin, Snapshot, Stores, WorkloadId,
    ledger::LedgerState,
    scheduler::{Life, Scheduler, Workload},
};
use crate::{
    id::{ClusterName, Revision, Uid, WorkloadKey},
    outcome::Failure,
    spec::{Action, ActionResult, ActionSpec, ActionStatus},
    words::{counted, listing},
};

/// An action may arrive just before the workload or the revision that it names.
const PATIENCE: Duration = Duration::from_secs(2);
/// An approval waits this much longer for clusters that are still inspecting, and so have yet to name their risks.
const INSPECTION_PATIENCE: Duration = Duration::from_secs(10);

/// A FleetAction that has no status yet.
pub struct ActionInput {
    pub uid: Uid,
    pub namespace: String,
    pub spec: Result<ActionSpec, Failure>,
    pub by: String,
    /// By the hub's API server's clock.
    pub made: Timestamp,
}

struct Request {
    uid: Uid,
    workload: WorkloadKey,
    spec: ActionSpec,
    by: String,
    made: Timestamp,
    patience_ends: Timestamp,
}

#[derive(Default)]
pub struct Actions {
    /// In the order in which they were made.
    pending: Vec<Request>,
}

impl Actions {
    pub fn next_wake(&self, now: Timestamp) -> Option<Timestamp> {
        let ends = self.pending.iter().flat_map(|it| [it.patience_ends, it.patience_ends + INSPECTION_PATIENCE]);
        ends.filter(|end| *end > now).min()
    }

    /// Gives the verdict at once on an action that cannot be read.
    pub fn add(&mut self, ledger: &mut LedgerState, action: ActionInput, now: Timestamp) -> Option<Effect> {
        let ActionInput { uid, namespace, spec, by, made } = action;
        if let Some(verdict) = ledger.verdict(&uid).cloned() {
            // Storing the ledger again is the simplest proof that it holds the verdict.
            ledger.record_verdict(uid, verdict);
            return None;
        }
        if self.pending.iter().any(|request| request.uid == uid) {
            return None;
        }
        match spec {
            Ok(spec) => {
                let workload = WorkloadKey::new(&namespace, &spec.workload);
                self.pending.push(Request { uid, workload, spec, by, made, patience_ends: now + PATIENCE });
                None
            }
            Err(failure) => {
                let (result, message) = (ActionResult::Rejected, failure.to_string());
                Some(Effect::ActionDecided(uid, ActionStatus { result, message, revision: None, by, at: now }))
            }
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&Uid) -> bool) {
        self.pending.retain(|request| keep(&request.uid));
    }

    /// Decides the first action that can be decided, and says whether there was one.
    pub fn decide_next(&mut self, scheduler: &mut Scheduler, stores: &mut Stores) -> bool {
        let mut held_up = BTreeSet::new();
        for (place, request) in self.pending.iter().enumerate() {
            // A pause must not wait behind anything.
            let immediate = matches!(request.spec.action, Action::Pause | Action::Resume);
            let waits = !immediate && (scheduler.is_warming_up() || held_up.contains(&request.workload));
            let verdict = if waits { None } else { judge(scheduler, stores, request) };
            if let Some(verdict) = verdict {
                conclude(scheduler, stores, self.pending.remove(place), verdict);
                return true;
            }
            held_up.insert(&request.workload);
        }
        false
    }
}

/// What was done, or why nothing was.
type Verdict = Result<String, String>;

fn conclude(scheduler: &mut Scheduler, stores: &mut Stores, request: Request, verdict: Verdict) {
    let survey = scheduler.survey(stores);
    let workload = survey.find(&request.workload);
    let revision = workload.map(|it| it.history.made_by(&request.uid).unwrap_or(it.revision()).0);
    let (result, message) = match verdict {
        Ok(message) => (ActionResult::Applied, message),
        Err(why) => (ActionResult::Rejected, why),
    };
    let status = ActionStatus { result, message, revision, by: request.by, at: survey.now() };
    if let Some(Workload { id, .. }) = workload {
        scheduler.rebuild_soon(id);
    }
    stores.ledger.record_verdict(request.uid, status);
}

/// Carries an action out, if it is for the workload as that stands. None if the verdict is not known yet.
fn judge(scheduler: &mut Scheduler, stores: &mut Stores, request: &Request) -> Option<Verdict> {
    let (Request { spec, uid, .. }, survey) = (request, scheduler.survey(stores));
    let not_yet = |why: String| (survey.now() >= request.patience_ends).then_some(Err(why));
    // A workload that is gone may still hold a permit in a cluster that is lost.
    let known = survey.find(&request.workload).filter(|it| it.life != Life::Gone || spec.action == Action::Release);
    let Some(workload) = known else {
        return not_yet(format!("there is no FleetWorkload {}", request.workload));
    };
    let id = workload.id;
    if spec.workload_uid.as_ref().is_some_and(|meant| meant != workload.record.uid.as_str()) {
        return not_yet(format!("it was meant for another FleetWorkload named {}", request.workload));
    }
    if let Some(revision) = workload.history.made_by(uid) {
        if spec.action == Action::Overrule {
            overrule(scheduler, stores, id);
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
        workload.targets.contains_key(it) || record.progress.failures.contains_key(it) || record.paused_in.contains(it)
    };
    if let Some(stranger) = clusters.iter().find(|it| !concerns(*it)) {
        return not_yet(format!(
            "{} does not run in a cluster named {stranger:?}",
            request.workload,
            stranger = stranger.as_str()
        ));
    }

    carry_out(scheduler, stores, id, request, &clusters)
}

fn carry_out(
    scheduler: &mut Scheduler,
    stores: &mut Stores,
    id: WorkloadId,
    request: &Request,
    clusters: &[ClusterName],
) -> Option<Verdict> {
    let (Request { spec, uid, by, .. }, survey) = (request, scheduler.survey(stores));
    let workload = survey.workload(id);
    let revision = workload.revision();
    Some(match spec.action {
        // A removal has the number of the last revision, and other risks than those that were shown.
        Action::Approve if workload.deleted.is_some_and(|deleted| request.made < deleted) => {
            Err("it was given before the workload was deleted, and does not cover that".into())
        }
        Action::Approve => {
            let of_volumes = spec.volumes || spec.stage.is_none() && approvals::stages_that_wait(survey, id).is_empty();
            let is_patient = survey.now() < request.patience_ends + INSPECTION_PATIENCE;
            if of_volumes && workload.totals.inspecting > 0 && is_patient {
                return None;
            }
            approvals::approve(scheduler, stores, id, spec, by)
        }
        Action::Pause => {
            stores.ledger.pause(id, clusters);
            Ok("paused; a pod that is being replaced is finished".into())
        }
        Action::Resume if workload.record.paused && !clusters.is_empty() => {
            Err("the whole workload is paused, so resume it whole".into())
        }
        Action::Resume => {
            stores.ledger.resume(id, clusters);
            Ok("resumed".into())
        }
        Action::Retry => retry(scheduler, stores, id, clusters),
        Action::Release => {
            let mut freed = 0;
            for cluster in clusters {
                freed += usize::from(scheduler.release(stores, id, cluster));
            }
            Ok(format!("excused from revision {revision}, freeing {}", counted(freed, "permit")))
        }
        Action::Expedite => {
            stores.ledger.expedite(id, clusters);
            Ok(match clusters.len() {
                0 => format!("revision {revision} skips windows and soak"),
                count => format!("revision {revision} goes to {} out of turn", listing(clusters, count)),
            })
        }
        Action::Overrule if workload.diverged().next().is_none() => {
            Err("no cluster runs a revision that this hub lacks".into())
        }
        Action::Overrule if workload.life != Life::Live => {
            overrule(scheduler, stores, id);
            Ok("the workload is removed, whatever revision it runs".into())
        }
        Action::Rollback | Action::Restart | Action::Recreate | Action::Overrule => {
            if workload.history.is_catching_up() {
                return None;
            }
            match successor(workload, spec, uid) {
                Ok(snapshot) => {
                    let owner = &stores.ledger.record(id).uid;
                    scheduler.emit([stores.revisions.edit(id).store(owner, Arc::new(snapshot), HubSecrets::new())]);
                    return None;
                }
                Err(why) => Err(why),
            }
        }
    })
}

fn retry(scheduler: &Scheduler, stores: &mut Stores, id: WorkloadId, chosen: &[ClusterName]) -> Verdict {
    let workload = scheduler.survey(stores).workload(id);
    let reported =
        workload.targets.iter().filter(|(_, target)| target.contribution.failed || target.has_lost_journal());
    let failed = reported.map(|(name, _)| name).chain(workload.record.progress.failures.keys());
    let has_lost_journal = |name| workload.targets.get(name).is_some_and(|target| target.has_lost_journal());
    let failed: BTreeSet<_> = failed
        .filter(|name| chosen.is_empty() || chosen.contains(name))
        .map(|name| (name.clone(), has_lost_journal(name)))
        .collect();
    for (name, has_lost_journal) in &failed {
        stores.ledger.retry(id, name, *has_lost_journal);
    }
    match failed.len() {
        0 => Err("nothing has failed".into()),
        count => Ok(format!("trying again in {}", counted(count, "cluster"))),
    }
}

/// Lets the hub replace what the diverged members run. One that is heard of later, with more, diverges anew.
fn overrule(scheduler: &Scheduler, stores: &mut Stores, id: WorkloadId) {
    let diverged = scheduler.survey(stores).workload(id).diverged();
    for (uid, revision) in diverged.map(|it| (it.uid.clone(), it.revision)).collect::<Vec<_>>() {
        stores.ledger.accept(id, uid, revision);
    }
}

fn successor(workload: Workload, spec: &ActionSpec, action: &Uid) -> Result<Snapshot, String> {
    let newest = workload.history.newest().ok_or("the workload has no revision yet")?;
    if workload.life != Life::Live {
        return Err("the workload is being deleted".into());
    }
    if !workload.history.is_current() {
        return Err("no revision can be made; the workload's status says why".into());
    }
    if spec.action == Action::Rollback {
        let to = spec.revision.map(Revision).or(workload.last_completed());
        let to = to.ok_or("no earlier revision has completed; name the one to go back to")?;
        let old = workload.history.get(to).filter(|_| to != newest.number);
        let old = old.ok_or_else(|| format!("{to} is not an earlier revision that is still kept"))?;
        // Clusters that joined since then may need Secrets that the old revision never heard of.
        let sources = newest.sources.clone().into_iter().chain(old.sources.clone()).collect();
        return Ok(Snapshot {
            content: old.content.clone(),
            sources,
            ..newest.successor(Origin::Rollback(to), Some(action))
        });
    }
    if spec.action == Action::Overrule {
        return Ok(Snapshot { number: workload.unused_revision(), ..newest.successor(Origin::Overrule, Some(action)) });
    }
    let restart = spec.action == Action::Restart;
    let mut next = newest.successor(if restart { Origin::Restart } else { Origin::Recreate }, Some(action));
    if restart { &mut next.restart } else { &mut next.recreate }.set(action, &spec.clusters);
    Ok(next)
}
