//! What an agent stores about one workload, and how that changes. It holds intent, not progress: after a crash the
//! agent inspects again, and plans what is left.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, OnceLock},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    bundle::{Bundle, Manifest},
    findings::{Findings, Purpose},
    id::{Attempt, Digest, ObjectId, PermitId, Uid, WorkloadKey},
    link::{Assignment, DeletionPolicy, Deployed, Goal, Hold, OnCreateFailure, OnUpdateFailure, Policy},
    member::{
        approval::Approval, configuration::Configuration, exposure::Exposure, health::HealthContext, json::Object,
        labels, recreate::Recreation,
    },
    outcome::{Aftermath, Failure, FailureReason, Wait, WaitReason},
    selector::Labels,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    pub workload: WorkloadKey,
    /// The last permit that was taken.
    pub permit: Option<PermitId>,
    /// Every object that the workload may have in the cluster. Nothing else is ever pruned.
    pub inventory: BTreeSet<ObjectId>,
    /// The replicas that each set last had, for one that is deleted and whose manifest leaves them out.
    pub sizes: BTreeMap<String, u32>,
    /// Each set's record of the configuration that its pods have read, for one that is deleted and leaves them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub configuration_seen: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Exposure::is_empty")]
    pub exposure: Exposure,
    pub last_good: Option<Settled>,
    /// Under way, or failed.
    pub change: Option<Change>,
    /// Half-done work on the cluster, by set and by pod. It is finished or undone before any plan is made.
    pub recreations: BTreeMap<String, Recreation>,
    pub drains: BTreeMap<String, Drain>,
    /// Of the revision of `change`, or else of `last_good`.
    #[serde(default)]
    pub revision_id: Option<Digest>,
    /// `last_good` is what was found after a journal was lost in mid-change, and so is nothing to go back to.
    #[serde(default)]
    pub last_good_lost: bool,
    /// The workload was handed back with a pod down, and keeps this hold until that is up.
    #[serde(default)]
    pub left_down: Option<Hold>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settled {
    /// None for what Ballast found running.
    pub attempt: Option<Attempt>,
    pub bundle: Arc<Bundle>,
    /// The digests of the revision. `bundle` may since have gained what a later change found live.
    pub digest: Digest,
    pub content: Digest,
    /// The change that brought it left no field of another's, and no claim too small, so any that shows is drift.
    /// Otherwise it may have been there all along: it is reported, and left to the next revision.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exact: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub attempt: Attempt,
    pub bundle: Arc<Bundle>,
    #[serde(skip)]
    digest: CachedDigest,
    pub policy: Arc<Policy>,
    pub purpose: Purpose,
    #[serde(default)]
    pub approval: Approval,
    /// Format 1 could approve a change whole. The next inspection turns that into an `approval` of what it finds.
    #[serde(default)]
    pub approved: bool,
    pub paused: bool,
    pub traceparent: String,
    /// When it began, or began to roll back, and the pods that were there then.
    pub started: Timestamp,
    pub before: BTreeSet<Uid>,
    /// It follows a change that did not settle.
    pub recovering: bool,
    pub jobs_done: BTreeSet<String>,
    pub state: State,
}

/// Of a change's bundle, which every report names. It is no part of the journal's value.
#[derive(Clone, Debug, Default)]
struct CachedDigest(OnceLock<Digest>);

impl PartialEq for CachedDigest {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum State {
    Forward,
    RollingBack(Failure),
    Failed(Failure, Aftermath),
}

/// A pod whose traffic labels are off.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    pub uid: Uid,
    pub labels: Labels,
}

/// The moment at which a change begins or turns back.
#[derive(Clone, Debug)]
pub struct Start {
    pub now: Timestamp,
    pub pods: BTreeSet<Uid>,
    /// Those of them that are Ready, and since when.
    pub ready: BTreeMap<Uid, Timestamp>,
}

impl Settled {
    pub fn new(attempt: Attempt, bundle: Arc<Bundle>) -> Self {
        Self { attempt: Some(attempt), digest: bundle.digest(), content: bundle.content_digest(), bundle, exact: false }
    }
}

impl Change {
    fn digest(&self) -> Digest {
        *self.digest.0.get_or_init(|| self.bundle.digest())
    }

    pub fn is_rolling_back(&self) -> bool {
        matches!(self.state, State::RollingBack(_))
    }

    /// Why no new work may begin. A rollback goes on through a pause.
    pub fn pause(&self) -> Option<Wait> {
        let paused = self.paused && !self.is_rolling_back();
        paused.then(|| WaitReason::Paused.because("no next pod stops until it is resumed"))
    }

    pub fn health_context(&self, now: Timestamp) -> HealthContext<'_> {
        HealthContext {
            now,
            started: self.started,
            before: &self.before,
            install: self.purpose == Purpose::Install,
            rollback: self.is_rolling_back(),
            recovering: self.recovering,
            pod_timeout: self.policy.pod_timeout,
            settle: self.policy.settle,
        }
    }
}

impl Journal {
    pub fn new(workload: WorkloadKey) -> Self {
        Self {
            workload,
            permit: None,
            inventory: BTreeSet::new(),
            sizes: BTreeMap::new(),
            configuration_seen: BTreeMap::new(),
            exposure: Exposure::default(),
            last_good: None,
            change: None,
            recreations: BTreeMap::new(),
            drains: BTreeMap::new(),
            revision_id: None,
            last_good_lost: false,
            left_down: None,
        }
    }

    /// Nothing has run here under Ballast, or the journal was lost.
    pub fn is_blank(&self) -> bool {
        self.last_good.is_none() && self.change.is_none()
    }

    /// The names of the StatefulSets in its inventory.
    pub fn sets(&self) -> Vec<&str> {
        self.inventory.iter().filter(|id| id.is_stateful_set()).map(|id| id.name.as_str()).collect()
    }

    /// The change that is under way, forwards or back.
    pub fn active(&self) -> Option<&Change> {
        self.change.as_ref().filter(|change| !matches!(change.state, State::Failed(..)))
    }

    /// The change, under way or failed, if it is for this attempt.
    pub fn change_for(&self, attempt: &Attempt) -> Option<&Change> {
        self.change.as_ref().filter(|change| change.attempt == *attempt)
    }

    /// The last good revision, if it is this attempt's.
    pub fn settled(&self, attempt: &Attempt) -> Option<&Settled> {
        self.last_good.as_ref().filter(|good| good.attempt.as_ref() == Some(attempt))
    }

    pub fn is_exact(&self) -> bool {
        self.last_good.as_ref().is_some_and(|good| good.exact)
    }

    /// The count that the change under way is to leave a set with, if its manifest leaves that out. The live count may
    /// be higher for now, so that Kubernetes stops no pod that the set found.
    pub fn size_in_hand(&self, set: &ObjectId) -> Option<u32> {
        let manifest = self.active()?.bundle.manifest(set)?;
        self.sizes.get(&set.name).copied().filter(|_| manifest.value()["spec"]["replicas"].is_null())
    }

    /// Whether the change under way touches more than StatefulSets.
    pub fn changes_other_objects(&self) -> bool {
        let others = |bundle: &Bundle| -> BTreeSet<Digest> {
            bundle.manifests.iter().filter(|it| !it.id().is_stateful_set()).map(|it| it.digest()).collect()
        };
        let both = self.active().zip(self.last_good.as_ref());
        both.is_some_and(|(change, good)| others(&change.bundle) != others(&good.bundle))
    }

    pub fn hold(&self) -> Option<Hold> {
        let Some(change) = &self.change else { return self.left_down };
        match &change.state {
            State::Forward => Some(Hold::Changing),
            State::RollingBack(_) | State::Failed(_, Aftermath::Degraded) => Some(Hold::Degraded),
            State::Failed(_, Aftermath::Untouched | Aftermath::RolledBack | Aftermath::Ignored) => None,
        }
    }

    pub fn deployed(&self) -> Option<Deployed> {
        let (change, good) = (self.change.as_ref(), self.last_good.as_ref());
        let Attempt { uid, revision, .. } = change.map(|it| &it.attempt).or_else(|| good?.attempt.as_ref())?.clone();
        let bundle = match (change, good) {
            (Some(Change { state: State::Failed(_, Aftermath::RolledBack), .. }) | None, Some(good)) => good.digest,
            (change, _) => change?.digest(),
        };
        Some(Deployed { uid, revision, revision_id: self.revision_id, bundle, permit: self.permit })
    }

    /// Whether this very bundle has settled here, and nothing has been left half-changed since.
    pub fn has_settled(&self, bundle: &Bundle) -> bool {
        self.hold().is_none() && self.last_good.as_ref().is_some_and(|good| good.digest == bundle.digest())
    }

    /// Records the intent to run `bundle`. `found` holds what it would overwrite and no revision could bring back.
    pub fn begin(
        &mut self,
        assignment: &Assignment,
        bundle: Arc<Bundle>,
        findings: &Findings,
        found: &Bundle,
        start: Start,
    ) {
        let recovering =
            self.hold().is_some() || self.last_good_lost || (self.change.is_some() && self.last_good.is_none());
        let running = Configuration::running(found, self.last_good.as_ref().map(|good| &*good.bundle));
        self.exposure.widen(&running, &Configuration::of(&bundle, &HashMap::new()), start.ready);
        if self.is_blank() && findings.sets.iter().any(|set| set.live.is_some()) {
            // With the new revision's content digest, no Job takes an adoption for an upgrade.
            let content = if findings.jobs.is_empty() { bundle.content_digest() } else { Digest::default() };
            self.last_good = Some(Settled {
                attempt: None,
                bundle: found.clone().into(),
                digest: Digest::default(),
                content,
                exact: false,
            });
        } else {
            self.remember(found, recovering);
        }
        self.permit = assignment.grant.as_ref().map(|grant| grant.permit);
        self.revision_id = assignment.revision_id;
        self.left_down = None;
        self.inventory.extend(objects(&bundle));
        self.note_sizes(findings);
        // A retry does not run again the Jobs that passed.
        let retried = self.change.take().filter(|change| change.attempt.is_of_revision(&assignment.attempt));
        let mut jobs_done = retried.map(|change| change.jobs_done).unwrap_or_default();
        // One that is not due now must not become so when the change is planned again.
        let is_due = |id: &ObjectId| findings.jobs.iter().any(|job| job.name == id.name);
        jobs_done.extend(objects(&bundle).filter(|id| id.is("batch", "Job") && !is_due(id)).map(|id| id.name));
        self.change = Some(Change {
            attempt: assignment.attempt.clone(),
            bundle,
            digest: CachedDigest::default(),
            policy: assignment.policy.clone(),
            purpose: findings.purpose,
            approval: Approval::default(),
            approved: false,
            paused: assignment.paused,
            traceparent: assignment.traceparent.clone(),
            started: start.now,
            before: start.pods,
            recovering,
            jobs_done,
            state: State::Forward,
        });
    }

    pub fn note_sizes(&mut self, findings: &Findings) {
        self.sizes.extend(findings.sets.iter().map(|set| (set.name.clone(), set.replicas)));
    }

    /// `objects` are those that the change will apply.
    pub fn note_configuration<'a>(&mut self, objects: impl IntoIterator<Item = &'a Manifest>) {
        for set in objects.into_iter().filter(|object| object.id().is_stateful_set()) {
            if let Some(seen) = set.value().annotation(labels::CONFIG_SEEN) {
                self.configuration_seen.insert(set.id().name.clone(), seen.into());
            }
        }
    }

    /// Records what was approved for the change that has just begun.
    pub fn approve(&mut self, approval: Approval) {
        if let Some(change) = &mut self.change {
            change.approval = approval;
            change.approved = false;
        }
    }

    /// Gives up the change in hand, since the workload has been handed back, but not its hold.
    pub fn leave_down(&mut self, hold: Hold) {
        self.change = None;
        self.revision_id = None;
        self.left_down = Some(hold);
    }

    /// Adds to the last good revision what a rollback must put back, though no revision ever had it.
    fn remember(&mut self, found: &Bundle, recovering: bool) {
        let Some(good) = &mut self.last_good else { return };
        let mut bundle = Bundle::clone(&good.bundle);
        // What is about to be adopted ran before this change, so it is not the change's to remove.
        let listed: BTreeSet<ObjectId> = objects(&bundle).collect();
        let adopted =
            found.manifests.iter().filter(|it| !self.inventory.contains(it.id()) && !listed.contains(it.id()));
        bundle.manifests.extend(adopted.cloned());
        for live in found.secrets.iter().filter(|secret| secret.overwrite) {
            let known = bundle.secrets.extract_if(.., |it| it.name == live.name).next().filter(|it| it.overwrite);
            // After a change that did not settle, the live values are that change's.
            bundle.secrets.push(known.filter(|_| recovering).unwrap_or_else(|| live.clone()));
        }
        if bundle != *good.bundle {
            good.bundle = bundle.into();
        }
    }

    /// Takes what the hub may change in mid-course, so that it holds through a restart with no hub.
    pub fn update_from(&mut self, assignment: &Assignment) {
        let Some(change) = self.change.as_mut().filter(|change| !matches!(change.state, State::Failed(..))) else {
            return;
        };
        // A workload that is being deleted rolls no further, though its removal may have to wait.
        change.paused = assignment.paused || (assignment.goal == Goal::Delete && change.purpose != Purpose::Removal);
        let mut policy = assignment.policy.clone();
        // A `Delete` that came with another revision says nothing of the sets that this one drops.
        if !change.attempt.is_of_revision(&assignment.attempt)
            && change.policy.deletion_policy == DeletionPolicy::Orphan
        {
            Arc::make_mut(&mut policy).deletion_policy = DeletionPolicy::Orphan;
        }
        change.policy = policy;
    }

    /// Stops the change in hand after its present pod, until an assignment lets it go on.
    pub fn pause(&mut self) {
        if let Some(change) = self.change.as_mut().filter(|change| !matches!(change.state, State::Failed(..))) {
            change.paused = true;
        }
    }

    pub fn fail(&mut self, failure: Failure, start: Start) {
        self.recreations.values_mut().for_each(|recreation| recreation.called_off = true);
        let Some(change) = &mut self.change else { return };
        change.state = match &change.state {
            State::RollingBack(cause) => {
                let message = format!("{}: {}; it was rolling back from {cause}", failure.reason, failure.message);
                State::Failed(
                    Failure { reason: FailureReason::RollbackFailed, message, ..failure },
                    Aftermath::Degraded,
                )
            }
            State::Failed(..) => return,
            State::Forward if change.purpose == Purpose::Removal => State::Failed(failure, Aftermath::Degraded),
            State::Forward if self.last_good_lost => State::Failed(failure, Aftermath::Degraded),
            State::Forward if self.last_good.is_none() => match change.policy.on_create_failure {
                OnCreateFailure::Abort => State::Failed(failure, Aftermath::Degraded),
                OnCreateFailure::Ignore => State::Failed(failure, Aftermath::Ignored),
            },
            State::Forward => match change.policy.on_update_failure {
                OnUpdateFailure::Abort => State::Failed(failure, Aftermath::Degraded),
                OnUpdateFailure::Rollback => {
                    change.started = start.now;
                    change.before = start.pods;
                    change.recovering = true;
                    State::RollingBack(failure)
                }
            },
        };
    }

    /// Adds to the failure what its rollback could not put back.
    pub fn note_left(&mut self, left: &[String]) {
        if let Some(State::RollingBack(failure)) = self.change.as_mut().map(|change| &mut change.state) {
            for what in left {
                failure.message += &format!("; not put back: {what}");
            }
        }
    }

    /// Records that the plan, forwards or back, has run to its end.
    pub fn finish(&mut self) {
        let Some(mut change) = self.change.take() else { return };
        self.exposure = Exposure::default();
        match change.state {
            State::Forward if change.purpose == Purpose::Removal => {
                *self = Self { permit: self.permit, ..Self::new(self.workload.clone()) }
            }
            State::Forward => {
                self.settle(change.attempt, change.bundle);
                if let Some(good) = &mut self.last_good {
                    good.exact |= change.purpose != Purpose::Repair;
                }
            }
            State::RollingBack(failure) | State::Failed(failure, _) => {
                change.bundle = Arc::default();
                change.digest = CachedDigest::default();
                change.before.clear();
                self.change = Some(Change { state: State::Failed(failure, Aftermath::RolledBack), ..change });
            }
        }
    }

    pub fn settle(&mut self, attempt: Attempt, bundle: Arc<Bundle>) {
        self.inventory = objects(&bundle).collect();
        self.sizes.retain(|name, _| self.inventory.contains(&ObjectId::stateful_set(name)));
        self.configuration_seen.retain(|name, _| self.inventory.contains(&ObjectId::stateful_set(name)));
        self.last_good = Some(Settled { exact: self.is_exact(), ..Settled::new(attempt, bundle) });
        self.last_good_lost = false;
        self.change = None;
    }

    /// Records that what the hub asks for runs already.
    pub fn confirm(&mut self, assignment: &Assignment, bundle: Arc<Bundle>) {
        self.settle(assignment.attempt.clone(), bundle);
        self.revision_id = assignment.revision_id;
    }
}

pub fn objects(bundle: &Bundle) -> impl Iterator<Item = ObjectId> {
    let secrets = bundle.secrets.iter().map(|secret| ObjectId::core("Secret", &secret.name));
    bundle.manifests.iter().map(|manifest| manifest.id().clone()).chain(secrets)
}

pub fn set_names(bundle: &Bundle) -> impl Iterator<Item = &str> {
    bundle.manifests.iter().map(|manifest| manifest.id()).filter(|id| id.is_stateful_set()).map(|id| id.name.as_str())
}
