//! A hub that stores what it is asked to, and agents that keep the link's rules. An image named `bad…` fails, one named
//! `refused-in-CLUSTER` is refused there, and one named `risky…` puts a claim at risk.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    findings::{Findings, Purpose, SetChange, SetFinding},
    fleet::{ActionInput, ClusterInput, Effect, Fleet, HubSecret, Ledger, Snapshot, WorkloadInput},
    id::{Attempt, ClusterName, PermitId, Revision, Uid, WorkloadKey},
    link::{Assignment, Availability, Deployed, Goal, Hold, OnUpdateFailure, Report},
    outcome::{Aftermath, FailureReason, Outcome, WaitReason},
    plan::risks,
    spec::{ActionSpec, ActionStatus, Spec, WorkloadSpec, WorkloadStatus},
};

pub fn key(name: &str) -> WorkloadKey {
    WorkloadKey::new("data", name)
}

pub fn set(image: &str) -> Value {
    let pod = json!({"spec": {"containers": [{"name": "db", "image": image}]}});
    json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": {"template": pod}})
}

/// One workload in one member.
#[derive(Default)]
pub struct Member {
    pub assignment: Option<Assignment>,
    /// The image and the digest of what has settled.
    pub running: Option<(String, crate::id::Digest)>,
    pub last_good: Option<Revision>,
    pub hold: Option<Hold>,
    pub working: bool,
    pub down: bool,
    /// Its next change fails, whatever the image.
    pub unlucky: bool,
    /// How many claims a risky image puts at risk, besides the first.
    pub further_claims: usize,
    deployed: Option<Deployed>,
    answered: Option<PermitId>,
    failed: Option<(Attempt, Aftermath)>,
}

impl Member {
    pub fn wanted(&self) -> Option<(String, crate::id::Digest)> {
        let Goal::Run(bundle) = &self.assignment.as_ref()?.goal else { return None };
        let set = bundle.manifests[0].value();
        Some((set["spec"]["template"]["spec"]["containers"][0]["image"].as_str()?.into(), bundle.digest()))
    }

    /// Takes the assignment for the newest revision that it has.
    fn record(&mut self, permit: Option<PermitId>) {
        let Assignment { attempt: Attempt { uid, revision, .. }, revision_id, .. } = self.assignment.clone().unwrap();
        let bundle = self.wanted().map(|(_, digest)| digest).unwrap_or_default();
        self.deployed = Some(Deployed { uid, revision, revision_id, bundle, permit });
    }

    pub fn report(&self, cluster: &str) -> Report {
        let assignment = self.assignment.as_ref().unwrap();
        let image = self.wanted().map(|(image, _)| image).unwrap_or_default();
        let mut findings = None;
        let outcome = match &self.failed {
            Some((attempt, left)) if *attempt == assignment.attempt => {
                Outcome::Failed(FailureReason::CrashLooping.because("it crashes"), *left)
            }
            _ if self.working => Outcome::Waiting(WaitReason::Progressing.because("under way")),
            _ if image == format!("refused-in-{cluster}") => {
                Outcome::Failed(FailureReason::AdmissionDenied.because("no"), Aftermath::Untouched)
            }
            _ if self.running == self.wanted() && self.hold.is_none() => Outcome::Done,
            _ => {
                let claims = (0..=self.further_claims).map(|ordinal| format!("data-db-{ordinal}"));
                let abandoned_claims = claims.filter(|_| image.starts_with("risky")).collect();
                let set = SetFinding {
                    name: "db".into(),
                    change: SetChange::Update,
                    abandoned_claims,
                    ..SetFinding::default()
                };
                findings =
                    Some(Arc::new(Findings { purpose: Purpose::Update, sets: vec![set], ..Findings::default() }));
                Outcome::Waiting(WaitReason::Permit.because("ready to start"))
            }
        };
        let availability = match &self.running {
            _ if self.down || self.hold.is_some() => Availability::Unavailable,
            Some(_) => Availability::Available,
            None => Availability::Absent,
        };
        let (workload, attempt) = (assignment.workload.clone(), assignment.attempt.clone());
        let Self { answered, hold, last_good, .. } = *self;
        let deployed = self.deployed.clone().map(Box::new);
        Report {
            workload,
            attempt,
            outcome,
            findings,
            answered,
            hold,
            last_good,
            deployed,
            availability,
            notes: Vec::new(),
        }
    }
}

pub struct World {
    pub fleet: Fleet,
    pub now: Timestamp,
    pub clusters: BTreeMap<String, (ClusterInput, bool)>,
    pub workloads: BTreeMap<String, WorkloadInput>,
    pub budgets: BTreeMap<String, Value>,
    /// By workload and cluster.
    pub members: BTreeMap<(String, String), Member>,
    pub ledger: Option<Ledger>,
    pub ledger_writes: usize,
    pub render_jobs: usize,
    /// While set, no ledger is stored.
    pub hub_is_slow: bool,
    pub revisions: Vec<(WorkloadKey, Uid, Snapshot)>,
    pub verdicts: Vec<ActionStatus>,
    /// Every change that an agent has begun, as workload, cluster and image.
    pub begun: Vec<[String; 3]>,
    /// Is called before an agent that holds no permit begins.
    pub check: fn(&World, &str, &str),
    actions: u32,
}

impl World {
    /// Each cluster is given as `name label=value…`.
    pub fn new(clusters: &[&str]) -> Self {
        let now = "2027-01-04T12:00:00Z".parse().unwrap();
        let mut world = Self {
            fleet: Fleet::new(None, now),
            now,
            clusters: BTreeMap::new(),
            workloads: BTreeMap::new(),
            budgets: BTreeMap::new(),
            members: BTreeMap::new(),
            ledger: None,
            ledger_writes: 0,
            render_jobs: 0,
            hub_is_slow: false,
            revisions: Vec::new(),
            verdicts: Vec::new(),
            begun: Vec::new(),
            check: |_, _, _| {},
            actions: 0,
        };
        clusters.iter().for_each(|cluster| world.join(cluster));
        world
    }

    pub fn join(&mut self, cluster: &str) {
        let mut words = cluster.split(' ');
        let name = words.next().unwrap();
        let labels = words.filter_map(|it| it.split_once('=')).map(|(key, value)| (key.into(), value.into())).collect();
        let input = ClusterInput { labels, paused: false, joined: true };
        self.fleet.set_cluster(&name.into(), input.clone());
        let online = self.clusters.get(name).is_some_and(|(_, online)| *online);
        self.clusters.insert(name.into(), (input, online));
        if online { self.settle() } else { self.online(name) }
    }

    pub fn leave(&mut self, cluster: &str) {
        self.clusters.remove(cluster);
        self.members.retain(|(_, it), _| it != cluster);
        self.fleet.remove_cluster(&cluster.into());
        self.settle();
    }

    pub fn online(&mut self, cluster: &str) {
        let name = ClusterName::from(cluster);
        self.clusters.get_mut(cluster).unwrap().1 = true;
        self.fleet.connect(&name, 10, "test".into());
        for (_, member) in self.members.iter().filter(|((_, it), member)| it == cluster && member.assignment.is_some())
        {
            self.fleet.report(&name, member.report(cluster));
        }
        self.fleet.synced(&name);
        self.settle();
    }

    pub fn offline(&mut self, cluster: &str) {
        self.clusters.get_mut(cluster).unwrap().1 = false;
        self.fleet.disconnect(&cluster.into());
        self.settle();
    }

    pub fn apply(&mut self, name: &str, image: &str, extra: &Value) {
        let mut spec = json!({"clusters": {}, "manifests": [set(image)]});
        spec.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        let input = WorkloadInput {
            key: key(name),
            uid: self.workloads.get(name).map_or(name.into(), |it| it.uid.clone()),
            generation: self.workloads.get(name).map_or(1, |it| it.generation + 1),
            labels: BTreeMap::new(),
            deleted: None,
            spec: WorkloadSpec::read(&key(name), &spec),
            status: WorkloadStatus::default(),
        };
        self.workloads.insert(name.into(), input.clone());
        self.fleet.set_workload(input);
        self.settle();
    }

    pub fn delete(&mut self, name: &str) {
        self.workloads.get_mut(name).unwrap().deleted = Some(self.now);
        self.fleet.set_workload(self.workloads[name].clone());
        self.settle();
    }

    pub fn budget(&mut self, name: &str, spec: Value) {
        self.budgets.insert(name.into(), spec);
        self.fleet.set_budgets(self.budgets.iter().map(|(name, spec)| (name.clone(), Ok(spec.clone()))));
        self.settle();
    }

    pub fn secret(&mut self, name: &str, value: &str) {
        self.secret_with_keys(name, &["password"], value);
    }

    pub fn secret_with_keys(&mut self, name: &str, keys: &[&str], value: &str) {
        let data = keys.iter().map(|key| ((*key).into(), crate::bundle::SecretValue(value.into()))).collect();
        self.actions += 1;
        let secret = HubSecret {
            version: self.actions.to_string(),
            is_copy: false,
            restarts: true,
            r#type: "Opaque".into(),
            data,
            metadata: Default::default(),
        };
        self.fleet.set_secret("data", name, Some(Arc::new(secret)));
        self.settle();
    }

    pub fn act(&mut self, spec: &Value) {
        self.actions += 1;
        self.act_as(&format!("action-{}", self.actions), spec, self.now);
    }

    pub fn act_as(&mut self, uid: &str, spec: &Value, made: Timestamp) {
        let (uid, spec) = (uid.into(), ActionSpec::parse(spec));
        self.fleet.act(ActionInput { uid, namespace: "data".into(), spec, by: "ann".into(), made }, self.now);
        self.settle();
    }

    /// A new leader takes over from what is stored, and the agents that can reach it connect in reverse order.
    pub fn fail_over(&mut self) {
        for (name, input) in &mut self.workloads {
            input.status = self.fleet.status(&key(name), &WorkloadStatus::default()).unwrap();
        }
        self.take_over();
    }

    /// As `fail_over`, but the statuses stay as they are stored.
    pub fn take_over(&mut self) {
        self.now += Duration::from_secs(1);
        self.fleet = Fleet::new(self.ledger.clone(), self.now);
        self.ledger = Some(self.fleet.take_ledger());
        self.clusters
            .iter()
            .for_each(|(name, (input, _))| self.fleet.set_cluster(&name.as_str().into(), input.clone()));
        self.fleet.set_budgets(self.budgets.iter().map(|(name, spec)| (name.clone(), Ok(spec.clone()))));
        self.workloads.values().for_each(|input| self.fleet.set_workload(input.clone()));
        self.revisions.iter().for_each(|(key, uid, snapshot)| self.fleet.add_revision(key, uid, snapshot.clone()));
        let online: Vec<_> =
            self.clusters.iter().filter(|(_, (_, online))| *online).map(|(name, _)| name.clone()).collect();
        self.settle();
        online.iter().rev().for_each(|cluster| self.online(cluster));
    }

    pub fn wait(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        while let Some(wake) = self.fleet.next_wake().filter(|wake| *wake <= end) {
            self.now = wake.max(self.now);
            self.settle();
        }
        self.now = end;
    }

    pub fn member(&mut self, workload: &str, cluster: &str) -> &mut Member {
        self.members.entry((workload.into(), cluster.into())).or_default()
    }

    pub fn tell(&mut self, workload: &str, cluster: &str) {
        let member = self.member(workload, cluster);
        if let Some(report) =
            member.assignment.is_some().then(|| member.report(cluster)).filter(|_| self.clusters[cluster].1)
        {
            self.fleet.report(&cluster.into(), report);
        }
    }

    /// The change under way ends, well or badly.
    pub fn finish(&mut self, workload: &str, cluster: &str) {
        let member = self.member(workload, cluster);
        assert!(std::mem::take(&mut member.working), "{workload} is not being changed in {cluster}");
        let (assignment, wanted) = (member.assignment.clone().unwrap(), member.wanted());
        if std::mem::take(&mut member.unlucky) || wanted.as_ref().is_some_and(|(image, _)| image.starts_with("bad")) {
            let back = assignment.policy.on_update_failure == OnUpdateFailure::Rollback && member.running.is_some();
            member.failed = Some((assignment.attempt, if back { Aftermath::RolledBack } else { Aftermath::Degraded }));
            member.hold = (!back).then_some(Hold::Degraded);
        } else {
            (member.running, member.last_good) = (wanted, Some(assignment.attempt.revision));
            (member.hold, member.down) = (None, false);
        }
        self.tell(workload, cluster);
        self.settle();
    }

    pub fn working(&self) -> Vec<(String, String)> {
        self.members.iter().filter(|(_, member)| member.working).map(|(place, _)| place.clone()).collect()
    }

    /// The clusters in which something is being changed, as one word.
    pub fn busy(&self) -> String {
        self.working().into_iter().map(|(_, cluster)| cluster).collect()
    }

    pub fn finish_all(&mut self) {
        while let Some((workload, cluster)) = self.working().first() {
            self.finish(workload, cluster);
        }
    }

    pub fn status(&self, workload: &str) -> WorkloadStatus {
        self.fleet.status(&key(workload), &WorkloadStatus::default()).unwrap()
    }

    pub fn reason(&self, workload: &str) -> String {
        self.status(workload).conditions[0].reason.clone()
    }

    pub fn settle(&mut self) {
        for _ in 0..10_000 {
            let effects = self.fleet.decide(self.now);
            let writes = self.fleet.ledger_is_due() && !self.hub_is_slow;
            if effects.is_empty() && !writes {
                return;
            }
            if writes {
                let stored = serde_json::to_string(&self.fleet.take_ledger()).unwrap();
                (self.ledger, self.ledger_writes) = (serde_json::from_str(&stored).unwrap(), self.ledger_writes + 1);
                self.fleet.ledger_stored();
            }
            effects.into_iter().for_each(|effect| self.carry_out(effect));
        }
        panic!("the hub and the agents never fall silent");
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Assign(cluster, assignment) => self.receive(cluster.as_str(), *assignment),
            Effect::Forget(cluster, workload) => {
                self.members
                    .entry((workload.name.to_string(), cluster.to_string()))
                    .and_modify(|it| it.assignment = None);
            }
            Effect::StoreRevision { workload, uid, snapshot, copies, .. } => {
                copies.into_iter().for_each(|(name, copy)| self.fleet.set_secret("data", &name, Some(copy)));
                self.revisions.push((workload.clone(), uid.clone(), Snapshot::clone(&snapshot)));
                self.fleet.add_revision(&workload, &uid, Snapshot::clone(&snapshot));
            }
            Effect::Render { workload, uid, job } => {
                self.render_jobs += 1;
                self.fleet.rendered(&workload, &uid, job.run());
            }
            Effect::Prune { workload, revisions, .. } => {
                self.revisions.retain(|(key, _, it)| *key != workload || !revisions.contains(&it.number))
            }
            Effect::Left { workload, .. } => {
                self.workloads.remove(&*workload.name);
                self.fleet.remove_workload(&workload);
            }
            Effect::ActionDecided(_, status) => self.verdicts.push(status),
            Effect::Status { workload, .. } => drop(self.fleet.status(&workload, &WorkloadStatus::default())),
            Effect::Granted { .. } => {}
        }
    }

    fn receive(&mut self, cluster: &str, assignment: Assignment) {
        let (workload, grant) = (assignment.workload.name.to_string(), assignment.grant.clone());
        let member = self.member(&workload, cluster);
        // A new attempt stops the work at once, and the permit is kept.
        member.working &= member.assignment.as_ref().is_some_and(|old| old.attempt == assignment.attempt);
        if assignment.goal == Goal::Orphan {
            *member = Member { answered: member.answered, ..Member::default() };
        }
        member.assignment = Some(assignment.clone());
        let (findings, holds) = (member.report(cluster).findings, member.hold.is_some());
        if let Some(grant) = grant.filter(|grant| member.answered < Some(grant.permit)) {
            member.answered = Some(grant.permit);
            if let Some(findings) = findings.filter(|_| grant.plan.is_some()) {
                let image = member.wanted().map(|(image, _)| image).unwrap_or_default();
                let stored = self.ledger.as_ref().and_then(|ledger| ledger.permit(&assignment.workload, cluster));
                assert!(stored >= Some(grant.permit), "a grant was sent before it was stored");
                assert!(!assignment.paused && (risks(&findings, &assignment.policy).is_empty() || assignment.approved));
                if !holds {
                    (self.check)(self, &workload, cluster);
                }
                self.begun.push([workload.clone(), cluster.into(), image]);
                let member = self.member(&workload, cluster);
                (member.working, member.hold) = (true, member.hold.or(Some(Hold::Changing)));
                member.record(Some(grant.permit));
            }
        }
        let member = self.member(&workload, cluster);
        if member.hold.is_none() && member.running.is_some() && member.running == member.wanted() {
            member.record(member.deployed.as_ref().and_then(|it| it.permit));
        }
        self.tell(&workload, cluster);
    }
}
