//! Holds a revision against the cluster, with reads and dry runs alone.

mod adoption;
mod claims;
mod dropped;
mod hooks;
mod limits;
mod objects;
mod part;
mod pod_security;
mod pods;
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
    link::{Assignment, Difference, Goal, Policy, Prerequisite},
    member::{
        approval::Approval,
        claims::Claims,
        configuration::Configuration,
        desired::{self, Intent},
        interruption::Interruption,
        jobs,
        journal::{self, Journal},
        json::Object,
        labels, secrets,
        typed::PodOwner,
        view::{Pods, binding},
    },
    outcome::{FailureReason, Wait, WaitReason},
};
use futures::future::join_all;
use serde_json::Value;
use tokio::sync::OnceCell;

pub use pods::can_start;

use self::{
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
    orphans: HashMap<String, Pods>,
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

    let (mut live, mut unreadable) = (HashMap::new(), HashMap::new());
    let manifests = bundle.manifests.len();
    let reads = journal::objects(&bundle)
        .enumerate()
        .map(async |(at, id)| (read(agent, namespace, &id, at < manifests).await, id));
    for (reply, id) in join_all(reads).await {
        match reply {
            Ok(object) => live.extend(object.map(|object| (id, object))),
            Err(interruption) if rollback && !id.is_stateful_set() => drop(unreadable.insert(id, interruption)),
            Err(interruption) => return Err(interruption),
        }
    }
    let namespace_exists = live.keys().any(ObjectId::is_stateful_set) || namespace_exists(agent, workload).await?;
    let live_sets = || journal::set_names(&bundle).filter_map(|name| live.get(&ObjectId::stateful_set(name)));
    let adopting = request.journal.is_blank() && live_sets().next().is_some();
    // A hub that has lost its history names no restart. That must not undo the last one, which would be another.
    let restarted = live_sets().find_map(|set| set.annotation(labels::RESTARTED));
    if let (None, Some(restarted), false) = (&bundle.restart, restarted, rollback) {
        Arc::make_mut(&mut bundle).restart = Some(restarted.into());
    }
    let found = found(&bundle, &live, request.journal)?;
    let last_good = request.journal.last_good.as_ref().map(|good| &*good.bundle);
    let (configuration, running) = (&Configuration::of(&bundle, &live), &Configuration::running(&found, last_good));
    let intent = Intent { workload, bundle: &bundle, configuration, running, rollback };
    let orphans = if namespace_exists { sets::orphans(namespace, &bundle, &live).await? } else { HashMap::new() };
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
        orphans,
        claims: OnceCell::new(),
    };
    let inspection = inspector.inspect(adopting).await?;
    Ok(Inspection { bundle: bundle.clone(), found, _interest: Some(interest), ..inspection })
}

async fn namespace_exists(agent: &Agent, workload: &WorkloadKey) -> Result<bool, Interruption> {
    // An agent that is confined to namespaces has no right to look at them, or to make one.
    if !agent.limits.namespaces.is_empty() {
        return Ok(true);
    }
    let id = ObjectId::core("Namespace", &workload.namespace);
    match agent.api.namespace("").get(&id).await? {
        Some(namespace) if namespace.is_terminating() => Err(terminating(&id)),
        namespace => Ok(namespace.is_some()),
    }
}

fn terminating(id: &ObjectId) -> Interruption {
    WaitReason::Terminating.because("it is being deleted").on(id).with_backoff()
}

/// The object, if it exists. `is_manifest` tells it from one of the workload's Secrets.
async fn read(
    agent: &Agent,
    namespace: Namespace<'_>,
    id: &ObjectId,
    is_manifest: bool,
) -> Result<Option<Value>, Interruption> {
    let resource = agent.api.resource(id).await.map_err(|error| match id.group() {
        _ if !error.is_not_found() => error.into(),
        // A custom kind may be installed later. A built-in one is misspelt.
        group if group.contains('.') => WaitReason::DependencyMissing.because(error.message).on(id).with_backoff(),
        _ => FailureReason::InvalidSpec.because(error.message).on(id).at("kind").into(),
    })?;
    if is_manifest {
        agent.limits.admit(id, resource.namespaced)?;
    }
    let live = namespace.get(id).await?;
    agent.cache.watch_kind(id, &resource);
    match live {
        Some(live) if live.is_terminating() && !id.is("batch", "Job") => Err(terminating(id)),
        live => Ok(live),
    }
}

/// The live Secrets and ConfigMaps, and the other live objects that the journal does not know.
fn found(bundle: &Bundle, live: &HashMap<ObjectId, Value>, journal: &Journal) -> Result<Bundle, Interruption> {
    let wanted = |id: &ObjectId| (!journal.inventory.contains(id) && !id.is("batch", "Job")) || id.is("", "ConfigMap");
    let manifests = bundle.manifests.iter().filter(|it| wanted(it.id())).filter_map(|manifest| {
        let mut object = desired::snapshot(live.get(manifest.id())?);
        if !PodOwner(&manifest.value()).names_replicas() {
            object.put("/spec/replicas", Value::Null);
        }
        Some(Manifest::new(&object).map(Arc::new))
    });
    let secrets = bundle.secrets.iter().filter_map(|secret| {
        Some(secrets::snapshot(secret, live.get(&ObjectId::core("Secret", &secret.name))?).into())
    });
    Ok(Bundle { manifests: manifests.collect::<Result<_, _>>()?, secrets: secrets.collect(), ..bundle.clone() })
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
            for manifest in self.intent.bundle.manifests.iter().filter(|it| it.id().is("batch", "Job")) {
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
        findings.objects.iter_mut().for_each(|it| it.late = late.contains(&it.object));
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

    /// In the order listed, and so is the interruption that is reported if there are several.
    async fn parts(&self, adopting: bool) -> Result<Vec<(ObjectId, Part)>, Interruption> {
        let bundle = self.intent.bundle;
        let last_good = self.request.journal.last_good.as_ref();
        let Request { attempt, returns_to, .. } = self.request;
        let is_occasion = last_good.is_none_or(|good| jobs::are_due(bundle, attempt, returns_to, good));
        let runs_jobs = is_occasion && !self.intent.rollback && !adopting;
        let services = self.service_selectors();
        let manifests = bundle.manifests.iter().map(async |manifest| {
            let id = manifest.id();
            let part = if id.is_stateful_set() {
                self.set(manifest, &services).await?
            } else if !id.is("batch", "Job") {
                self.or_leave(id, self.object(manifest)).await?
            } else if runs_jobs {
                self.job(manifest, last_good.map(|good| &*good.bundle)).await?
            } else {
                Part::default()
            };
            Ok((id.clone(), part))
        });
        let secrets = bundle.secrets.iter().map(async |secret| {
            let id = ObjectId::core("Secret", &secret.name);
            let part = self.or_leave(&id, self.secret(secret)).await?;
            Ok((id, part))
        });
        let (namespace, secrets, manifests) =
            futures::join!(self.new_namespace(), join_all(secrets), join_all(manifests));
        refusals_first(namespace.transpose().into_iter().chain(secrets).chain(manifests))
    }

    /// A rollback's job is to bring the pods back. It leaves any other object that it cannot put back, and names it.
    async fn or_leave(
        &self,
        id: &ObjectId,
        look: impl Future<Output = Result<Part, Interruption>>,
    ) -> Result<Part, Interruption> {
        let result = match self.unreadable.get(id) {
            Some(interruption) => Err(interruption.clone()),
            None => look.await,
        };
        match result.as_ref().err().filter(|_| self.intent.rollback).and_then(Interruption::as_left) {
            Some(left) => Ok(Part { left: Some(left), ..Part::default() }),
            None => result,
        }
    }

    async fn check_prerequisites(&self) -> Result<(), Interruption> {
        for prerequisite in &self.request.policy.requires {
            let missing = |message: &str| WaitReason::DependencyMissing.because(message);
            match prerequisite {
                Prerequisite::Workload(name) => {
                    if !self.agent.targets.is_ready(&WorkloadKey::new(&self.workload.namespace, name)) {
                        return Err(missing("it is not Ready in this cluster")
                            .on(format_args!("FleetWorkload/{name}"))
                            .with_backoff());
                    }
                }
                Prerequisite::Object { object, condition } => match (self.namespace.get(object).await?, condition) {
                    (None, _) => return Err(missing("it does not exist").on(object).with_backoff()),
                    (Some(live), Some(condition)) if live.condition(condition).is_none() => {
                        return Err(missing(&format!("its condition {condition} is not True"))
                            .on(object)
                            .with_backoff());
                    }
                    (Some(_), None | Some(_)) => {}
                },
            }
        }
        Ok(())
    }
}

/// Nobody should wait for a change that will be refused.
fn refusals_first<T>(results: impl IntoIterator<Item = Result<T, Interruption>>) -> Result<Vec<T>, Interruption> {
    let mut results: Vec<_> = results.into_iter().collect();
    results.sort_by_key(|result| !matches!(result, Err(Interruption::Fail(_))));
    results.into_iter().collect()
}
