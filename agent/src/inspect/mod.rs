//! Holds a revision against the cluster, with reads and dry runs alone.
//!
//! [`inspect`] reads the revision's objects (`live`) and looks at each (`each`), which gives a `Part`. It then checks
//! what the parts come to together: `pods`, `services` and `limits`.

mod adoption;
mod claims;
mod deployments;
mod dropped;
mod dry_run;
mod each;
mod hooks;
mod jobs;
mod limits;
mod live;
mod objects;
mod part;
mod pod_security;
mod pods;
mod prerequisites;
mod services;
mod sets;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use ballast_core::{
    bundle::{Bundle, Manifest},
    findings::{Binding, Dropped, Findings, Purpose},
    id::{Attempt, Digest, ObjectId, Revision, WorkloadKey},
    link::{Assignment, Difference, Goal, Policy},
    member::{
        approval::Approval,
        claims::Claims,
        configuration::Configuration,
        desired::Intent,
        interruption::Interruption,
        journal::{self, Journal},
        json::Object,
        kind::Kind,
        labels,
        view::binding,
    },
    outcome::Wait,
};
use serde_json::Value;
use tokio::sync::OnceCell;

pub use pods::can_start;

use self::{
    live::Reading,
    part::{Part, Whole},
    pods::Doubts,
};
use crate::{
    Agent,
    cluster::{Interest, Namespace},
};

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub journal: &'a Journal,
    pub attempt: &'a Attempt,
    pub aim: Aim<'a>,
    pub policy: &'a Policy,
    pub returns_to: Option<Revision>,
}

impl<'a> Request<'a> {
    pub fn of(assignment: &'a Assignment, journal: &'a Journal) -> Self {
        let Assignment { attempt, goal, policy, returns_to, .. } = assignment;
        Self { journal, attempt, aim: Aim::of(goal), policy, returns_to: *returns_to }
    }
}

#[derive(Clone, Copy)]
pub enum Aim<'a> {
    Run(&'a Arc<Bundle>),
    RollBackTo(&'a Arc<Bundle>),
    Remove,
}

impl<'a> Aim<'a> {
    fn of(goal: &'a Goal) -> Self {
        match goal {
            Goal::Run(bundle) => Self::Run(bundle),
            Goal::Orphan | Goal::Delete => Self::Remove,
        }
    }
}

#[derive(Default)]
pub struct Inspection {
    /// The bundle, with the last restart that the cluster has seen if the hub named none.
    pub bundle: Arc<Bundle>,
    pub findings: Arc<Findings>,
    /// What is live, where no earlier revision could bring it back.
    pub found: Bundle,
    /// What to apply: every set, and whatever else differs.
    pub bodies: HashMap<ObjectId, Manifest>,
    pub versions: HashMap<ObjectId, Version>,
    /// For each object that starts pods.
    pub doubts: HashMap<ObjectId, Doubts>,
    /// Objects that may have fields of other managers' to be rid of.
    pub with_strays: BTreeSet<ObjectId>,
    /// Of each set whose pods restart.
    pub likeness: BTreeMap<String, Digest>,
    /// By set: revisions that Kubernetes may take for stale, though they hold the template that the set is to have.
    pub equivalent_revisions: HashMap<String, BTreeSet<String>>,
    /// What a plan for the findings needs approved.
    pub at_risk: Approval,
    /// What a rollback cannot put back.
    pub left: Vec<String>,
    /// A Deployment that is down, though nothing is to change it.
    pub outage: Option<Wait>,
    /// When the pods of each set last passed their dry run.
    pub proven: HashMap<ObjectId, Instant>,
    /// Who else last wrote to each set that differs.
    pub rivals: HashMap<ObjectId, String>,
    pub differences: Vec<Difference>,
    pub notes: Vec<String>,
    /// Keeps the cache following the bundle's objects, for as long as this may be acted on.
    _interest: Option<Arc<Interest>>,
}

/// A live object, as last read or written.
#[derive(Clone, Debug)]
pub struct Version {
    pub binding: Binding,
    pub resource_version: String,
}

impl Version {
    pub fn of(object: &Value) -> Self {
        Self { binding: binding(object), resource_version: object.resource_version().into() }
    }
}

struct Inspector<'a> {
    agent: &'a Agent,
    request: Request<'a>,
    workload: &'a WorkloadKey,
    namespace: Namespace<'a>,
    namespace_exists: bool,
    /// Whether stray fields and small claims are to be put right, and not only reported.
    exacting: bool,
    intent: Intent<'a>,
    live: &'a HashMap<ObjectId, Value>,
    /// What a rollback could not read, and why.
    unreadable: HashMap<ObjectId, Interruption>,
    claims: OnceCell<Claims>,
}

pub async fn inspect(agent: &Agent, request: Request<'_>) -> Result<Inspection, Interruption> {
    let workload = &request.journal.workload;
    agent.limits.admit_namespace(&workload.namespace)?;
    let namespace = agent.api.namespace(&workload.namespace);
    let (mut bundle, rollback) = match request.aim {
        Aim::Run(bundle) => (bundle.clone(), false),
        Aim::RollBackTo(bundle) => (bundle.clone(), true),
        Aim::Remove => (Arc::default(), false),
    };

    let interest = agent.cache.interest(&workload.namespace, journal::objects(&bundle));
    // Before its turn, so that workloads which are adopted together share one list.
    let labelled = agent.cache.sets_of(workload);
    let sets: Vec<&str> = journal::set_names(&bundle).chain(labelled.iter().map(|id| id.name.as_str())).collect();
    agent.cache.track_sets(&workload.namespace, sets).await?;
    let _turn = agent.inspections.acquire().await;

    let Reading { live, unreadable } = live::read_all(agent, namespace, &bundle, rollback).await?;
    let live_sets = || Kind::StatefulSet.among(&bundle).filter_map(|set| live.get(set.id()));
    let has_live_set = live_sets().next().is_some();
    let namespace_exists = has_live_set || live::namespace_exists(agent, workload).await?;
    let adopting = request.journal.is_blank() && has_live_set;
    // A hub that has lost its history names no restart. That must not undo the last one, which would be another.
    let restarted = live_sets().find_map(|set| set.annotation(labels::RESTARTED));
    if let (None, Some(restarted), false) = (&bundle.restart, restarted, rollback) {
        Arc::make_mut(&mut bundle).restart = Some(restarted.into());
    }
    let found = live::found(&bundle, &live, request.journal)?;
    let last_good = request.journal.last_good.as_ref().map(|good| &*good.bundle);
    let (configuration, running) = (&Configuration::of(&bundle, &live), &Configuration::running(&found, last_good));
    let orphans = &if namespace_exists { sets::orphans(namespace, &bundle, &live).await? } else { HashMap::new() };
    let journal = request.journal;
    let intent = Intent { workload, bundle: &bundle, configuration, running, rollback, journal, orphans };
    let is_new = || request.journal.last_good.as_ref().is_none_or(|good| good.digest != bundle.digest());
    let inspector = Inspector {
        agent,
        request,
        workload,
        namespace,
        namespace_exists,
        exacting: request.journal.is_exact() || is_new(),
        intent,
        live: &live,
        unreadable,
        claims: OnceCell::new(),
    };
    let inspection = inspector.inspect(adopting).await?;
    Ok(Inspection { bundle: bundle.clone(), found, _interest: Some(interest), ..inspection })
}

impl Inspector<'_> {
    /// Looks at each object, and then at what they come to together.
    async fn inspect(&self, adopting: bool) -> Result<Inspection, Interruption> {
        self.check_pod_security().await?;
        let is_starting = matches!(self.request.aim, Aim::Run(_)) && !self.has_begun();
        if is_starting {
            self.check_no_job_runs().await?;
        }
        let mut whole = Whole::default();
        whole.findings.purpose = self.purpose();
        let (parts, dropped) = futures::join!(self.parts(adopting), self.dropped());
        for (id, part) in parts? {
            whole.add(id, part);
        }
        // An adoption that restarts pods is an upgrade too, though only for hooks.
        if adopting && whole.findings.sets.iter().any(|set| set.restarts > 0) {
            for manifest in Kind::Job.among(self.intent.bundle) {
                whole.add(manifest.id().clone(), self.job(manifest, Some(self.intent.bundle)).await?);
            }
        }
        let Whole { mut inspection, mut findings, groups, components, demand, starting } = whole;
        findings.dropped = dropped?;

        let (doubts, services, budgets, quotas, replaced) = futures::join!(
            self.check_pods(&starting, &findings),
            self.check_services(&components, &findings),
            self.check_budgets(&groups, &findings),
            self.check_quotas(demand, &starting, &findings),
            self.claims_of_replaced(&findings),
        );
        let late = refusals_first([services, budgets, quotas.map(|()| Vec::new())])?.concat();
        for finding in &mut findings.objects {
            finding.late = late.contains(&finding.object);
        }
        findings.abandoned_claims.extend(replaced?);
        inspection.at_risk = self.at_risk(&findings).await?;
        let uids = &inspection.at_risk.claims;
        findings.claims_at_risk = (!uids.is_empty()).then(|| Digest::of_json(uids));
        inspection.doubts = doubts?;
        let proven = inspection.doubts.iter().filter(|(_, doubts)| !doubts.unproven);
        inspection.proven = proven.map(|(id, _)| (id.clone(), Instant::now())).collect();
        if is_starting && findings.first_change().is_some() {
            hooks::may_run_hooks(&self.agent.api, &self.workload.namespace, &self.request.policy.hooks).await?;
            self.check_prerequisites().await?;
        }

        inspection.versions = self.live.iter().map(|(id, object)| (id.clone(), Version::of(object))).collect();
        let unread = |dropped: &Dropped| Version { binding: dropped.live.clone(), resource_version: String::new() };
        inspection.versions.extend(findings.dropped.iter().map(|dropped| (dropped.object.clone(), unread(dropped))));
        Ok(Inspection { findings: findings.into(), ..inspection })
    }

    /// Whether this is the change under way, being planned again.
    fn has_begun(&self) -> bool {
        self.request.journal.active().is_some_and(|change| change.attempt == *self.request.attempt)
    }

    fn purpose(&self) -> Purpose {
        let Request { journal, attempt, aim, .. } = self.request;
        let runs = |name| self.live.contains_key(&ObjectId::stateful_set(name)) || !self.pods_of(name).is_empty();
        let same_revision = |good: &Attempt| good.is_of_revision(attempt);
        match (aim, &journal.last_good) {
            (Aim::Remove, _) => Purpose::Removal,
            (Aim::RollBackTo(_), _) => Purpose::Rollback,
            (_, None) if !journal::set_names(self.intent.bundle).any(runs) => Purpose::Install,
            (_, Some(good))
                if journal.has_settled(self.intent.bundle) && good.attempt.as_ref().is_some_and(same_revision) =>
            {
                Purpose::Repair
            }
            (Aim::Run(_), None | Some(_)) => Purpose::Update,
        }
    }
}

/// Nobody should wait for a change that will be refused.
fn refusals_first<T>(results: impl IntoIterator<Item = Result<T, Interruption>>) -> Result<Vec<T>, Interruption> {
    let mut results: Vec<_> = results.into_iter().collect();
    results.sort_by_key(|result| !matches!(result, Err(Interruption::Fail(_))));
    results.into_iter().collect()
}
