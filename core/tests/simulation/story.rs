//! One run: a small fleet, a few edits in a storm of faults, and then calm, convergence and silence.

use std::{cell::RefCell, rc::Rc};

use ballast_core::{
    fleet::{ClusterInput, WorkloadInput},
    id::{Revision, WorkloadKey},
    link::DeletionPolicy,
    outcome::FailureReason,
    spec::{Action, ActionSpec, CLUSTER_LABEL, Spec as _, WorkloadSpec, WorkloadStatus},
};
use serde_json::{Value, json};

use crate::{
    bugs::Bug,
    env::{Actor, Env, MINUTE, SECOND},
    hub::{Hub, Workload},
    kubernetes::{Image, MOST_PODS, Namespace, Owner, Spec, Time},
    promises::{Limits, Referee, Verdict, promise, whole},
    site::{Site, spec_of},
    world::{Member, World},
};

/// Longer than any timeout.
const SILENCE: Time = 10 * MINUTE;
const MENDED: Image = Image::Good(9);
const MOST_STEPS: usize = 30_000;

pub struct Story {
    world: World,
    /// Every workload's spec, but for its manifests.
    frame: WorkloadSpec,
    /// What was last applied to each workload.
    specs: Vec<Spec>,
    edits_left: usize,
    serial: i64,
    pub steps: usize,
}

impl Story {
    pub fn new(seed: u64, bug: Option<Bug>, tracing: bool) -> Self {
        let env = Rc::new(Env::new(seed, bug, tracing));
        let (workloads, clusters) = [(1, 2), (1, 2), (1, 2), (1, 3), (2, 2)][env.below(5)];
        let limit = |odds| env.one_in(odds).then(|| 1 + env.below(2));
        let limits =
            Limits { clusters: limit(2).unwrap_or(1), concurrent: limit(3), unavailable: limit(3), domains: None };
        let limits = if env.one_in(8) {
            Limits { domains: Some(1), concurrent: None, unavailable: None, ..limits }
        } else {
            limits
        };
        let budget = json!({
            "per": limits.domains.map(|_| CLUSTER_LABEL),
            "maxConcurrent": limits.concurrent, "maxUnavailable": limits.unavailable, "maxDomains": limits.domains,
        });
        let canary = || json!({"name": "canary", "clusters": {"matchLabels": {CLUSTER_LABEL: "a"}}, "soak": "10s"});
        let frame = json!({
            "clusters": {}, "manifests": [], "deletionPolicy": if env.one_in(3) { "Orphan" } else { "Delete" },
            "rollout": {
                "maxConcurrentClusters": limits.clusters, "podTimeout": "3m", "settle": "3s",
                "onUpdateFailure": if env.one_in(4) { "Abort" } else { "Rollback" },
                "stages": Value::from_iter(env.one_in(4).then(canary)),
            },
        });
        env.note("", format_args!("{frame}, under the budget {budget}"));

        let names = &["a", "b", "c"][..clusters];
        let mut hub = Hub::default();
        hub.clusters =
            names.iter().map(|it| ((*it).into(), ClusterInput { joined: true, ..Default::default() })).collect();
        hub.keys = (0..workloads).map(|it| WorkloadKey::new(&format!("w{it}"), "db")).collect();
        (hub.budget, hub.workloads) = (Some(budget), (0..workloads).map(|_| None).collect());
        let site = |(key, cluster): (&WorkloadKey, &&str)| {
            let (name, namespace) = (
                format!("{} in {cluster}", key.namespace),
                Namespace { strict: *cluster == "b", ..Default::default() },
            );
            Rc::new(RefCell::new(Site {
                name,
                workload: key.clone(),
                namespace,
                journal: None,
                writes: 0,
                memory: Default::default(),
            }))
        };
        let sites: Vec<_> = hub.keys.iter().flat_map(|key| names.iter().map(move |it| (key, it))).map(site).collect();
        let first = |_| {
            let (delete_when_scaled, delete_when_deleted) = (env.one_in(3), env.one_in(3));
            let mut spec =
                Spec { replicas: 1 + env.below(MOST_PODS), delete_when_scaled, delete_when_deleted, ..Spec::FIRST };
            spec.fixed.parallel = env.one_in(2);
            spec
        };
        Self {
            frame: serde_json::from_value(frame).unwrap(),
            specs: (0..workloads).map(first).collect(),
            edits_left: 1 + env.below(4),
            serial: 0,
            steps: 0,
            world: World {
                leaders: [None, None],
                members: (0..clusters).map(|_| Member::default()).collect(),
                deaf_until: vec![0; sites.len()],
                tasks: sites.iter().map(|_| None).collect(),
                referee: Referee::new(workloads, clusters, limits),
                streams_opened: 0,
                env,
                hub,
                sites,
            },
        }
    }

    pub fn tell(&mut self) -> Verdict {
        let (env, workloads) = (self.world.env.clone(), 0..self.specs.len());
        env.storm.set(env.below(4) as u64);
        env.wake_soon(Actor::LeaderStart);
        (0..self.world.members.len()).for_each(|cluster| env.wake_soon(Actor::AgentStart(cluster)));
        workloads.clone().for_each(|workload| self.apply(workload));
        env.wake(Actor::User, env.up_to(60 * SECOND));
        env.wake(Actor::Fault, env.up_to(30 * SECOND));
        self.run_until_silent()?;

        // The user stays to approve what waits for it, and mends what has stopped for a good reason.
        loop {
            let stopped = workloads.clone().find(|it| self.specs[*it].image != MENDED && self.is_stopped(*it));
            if workloads.clone().filter(|workload| self.attend(*workload)).count() == 0 {
                let Some(workload) = stopped else { break };
                self.check_stop(workload)?;
                let spec = &mut self.specs[workload];
                (spec.image, spec.fixed.templates) = (MENDED, 1);
                self.apply(workload);
            }
            self.run_until_silent()?;
        }
        workloads.clone().try_for_each(|workload| self.check_convergence(workload))?;
        promise!(QuietAtRest, env.pending().is_empty(), "something polls: {:?}", env.pending());

        if env.one_in(4) {
            let writes = |world: &World| world.sites.iter().map(|site| site.borrow().writes).sum::<usize>();
            let before = writes(&self.world);
            (0..self.world.members.len()).for_each(|cluster| self.world.kill_agent(cluster));
            (0..2).for_each(|replica| self.world.end_term(replica, "is restarted"));
            self.run_until_silent()?;
            promise!(QuietAtRest, writes(&self.world) == before, "restarting Ballast wrote to a member");
            workloads.clone().try_for_each(|workload| self.check_convergence(workload))?;
        }
        Ok(())
    }

    fn run_until_silent(&mut self) -> Verdict {
        let env = self.world.env.clone();
        env.last_write.set(env.now.get());
        while let Some(actor) = env.next_turn(env.last_write.get() + SILENCE) {
            self.steps += 1;
            promise!(QuietAtRest, self.steps < MOST_STEPS, "it never falls silent");
            match actor {
                Actor::User if self.edits_left == 0 => self.world.calm_down()?,
                Actor::User => {
                    self.edit(env.below(self.specs.len()));
                    env.wake(actor, env.up_to(if env.one_in(3) { 8 } else { 60 } * SECOND));
                }
                Actor::Fault if env.storm.get() == 0 => {}
                Actor::Fault => {
                    env.wake(actor, env.up_to(30 * SECOND / env.storm.get() as Time));
                    self.world.strike()?;
                }
                _ => self.world.step(actor)?,
            }
        }
        Ok(())
    }

    fn edit(&mut self, workload: usize) {
        let env = self.world.env.clone();
        if env.one_in(2) && self.attend(workload) {
            return;
        }
        self.edits_left -= 1;
        match self.world.hub.workloads[workload].as_ref().map(|it| it.input.deleting) {
            Some(true) => return,
            Some(false) if env.one_in(8) => return self.delete(workload),
            Some(false) if env.one_in(16) => return self.act(workload, ActionSpec::new("db", Action::Pause)),
            Some(false) | None => {}
        }
        let (spec, before) = (self.specs[workload], self.specs[workload]);
        let mut spec = Spec { image: if env.one_in(2) { Image::Good(1) } else { spec.image }, ..spec };
        while spec == before || env.one_in(3) {
            match env.below(16) {
                0..=2 => spec.image = Image::Good(1 + env.below(3) as u8),
                3..=5 => spec.image = [Image::Crashing, Image::Crashing, Image::NeverReady][env.below(3)],
                6 => spec.image = [Image::Invalid, Image::Privileged][env.below(2)],
                7..=9 => spec.replicas = 1 + env.below(MOST_PODS),
                10 => spec.fixed.service = if spec.fixed.service == "db" { "peers" } else { "db" },
                11 => spec.fixed.parallel ^= true,
                12 => spec.fixed.size += 1,
                13 | 14 => spec.fixed.templates = 3 - spec.fixed.templates,
                _ => spec.delete_when_scaled ^= true,
            }
        }
        self.specs[workload] = spec;
        self.apply(workload);
    }

    fn apply(&mut self, place: usize) {
        let (World { env, hub, referee, .. }, spec) = (&mut self.world, self.specs[place]);
        self.serial += 1;
        let (old, generation) = (hub.workloads[place].take(), self.serial);
        let uid = old.as_ref().map_or_else(|| format!("w{place}.{generation}").into(), |it| it.input.uid.clone());
        env.note_write("USER", format_args!("applies {uid}, generation {generation}: {spec:?}"));
        let written = WorkloadSpec { manifests: vec![spec.manifest()], ..self.frame.clone() };
        let input = WorkloadInput {
            key: hub.keys[place].clone(),
            uid,
            generation,
            labels: Default::default(),
            deleting: false,
            spec: written.validate().map(|()| written),
            status: WorkloadStatus::default(),
        };
        hub.workloads[place] = Some(Workload { input, spec, finalizer: old.is_some_and(|it| it.finalizer) });
        referee.deeds[place].edits.insert(generation, (spec, env.now.get()));
        self.announce();
    }

    fn delete(&mut self, place: usize) {
        let World { env, hub, referee, .. } = &mut self.world;
        env.note_write("USER", format_args!("deletes w{place}"));
        referee.deeds[place].asked_for_removal |= self.frame.deletion_policy == DeletionPolicy::Delete;
        hub.workloads[place].take_if(|it| !it.finalizer);
        hub.workloads[place].iter_mut().for_each(|it| it.input.deleting = true);
        self.announce();
    }

    fn act(&mut self, place: usize, action: ActionSpec) {
        self.serial += 1;
        self.world.env.note_write("USER", format_args!("asks to {:?} w{place}", action.action));
        self.world.hub.actions.push((format!("action {}", self.serial).into(), place, action));
        self.announce();
    }

    fn announce(&self) {
        (0..2).for_each(|replica| self.world.env.wake_soon(Actor::LeaderWatch(replica)));
    }

    fn status(&self, place: usize) -> Option<WorkloadStatus> {
        self.world.newest_leader()?.status(&self.world.hub.keys[place])
    }

    /// Does what the status asks of a user, if anything.
    fn attend(&mut self, place: usize) -> bool {
        let World { hub, .. } = &self.world;
        let Some((status, workload)) = self.status(place).zip(hub.workloads[place].as_ref()) else { return false };
        let revision = hub.revision(&workload.input.uid, Revision(status.revision));
        let asks = status.attention.iter().any(|it| it.reason == "Approval");
        let blocked = status.attention.iter().any(|it| it.field == "spec.maxUnavailable");
        let advice = format!("ballast expedite db -n w{place} --cluster ");
        let advised =
            status.attention.iter().filter_map(|it| it.message.split_once(&advice)?.1.split(['`', ' ']).next());
        let to_expedite = advised.map(String::from).find(|it| !status.expedited_in.contains(it));
        if status.paused {
            self.act(place, ActionSpec::new("db", Action::Resume));
        } else if let Some(spec) = revision.filter(|_| asks).and_then(|it| spec_of(&it.content.manifests)) {
            let approved = &mut self.world.referee.deeds[place].approved;
            *approved = Some(approved.unwrap_or(MOST_PODS).min(spec.replicas));
            let approval = ActionSpec::new("db", Action::Approve);
            self.act(place, ActionSpec { revision: Some(status.revision), volumes: true, ..approval });
        } else if let Some(cluster) = to_expedite.filter(|_| self.world.env.storm.get() == 0) {
            let expedite = ActionSpec { clusters: vec![cluster], ..ActionSpec::new("db", Action::Expedite) };
            self.act(place, ActionSpec { revision: Some(status.revision), ..expedite });
        } else if blocked && self.world.env.storm.get() == 0 && self.world.referee.sees_outage() {
            // The budget is right to wait for what an outsider has broken, and that may have to wait for its stage.
            self.world.env.note_write("USER", format_args!("lifts maxUnavailable"));
            self.world.hub.budget.iter_mut().for_each(|budget| budget["maxUnavailable"] = Value::Null);
            self.world.referee.limits.unavailable = None;
            self.announce();
        } else {
            return false;
        }
        true
    }

    fn is_stopped(&self, place: usize) -> bool {
        self.status(place).is_some_and(|status| status.holds("Stalled", status.observed_generation))
            || self.waits_for_a_lost_pod(place)
    }

    /// Ballast waits for a pod that is down where a volume is to be added, or that was broken before it came.
    fn waits_for_a_lost_pod(&self, place: usize) -> bool {
        let says = |reason| self.status(place).is_some_and(|it| it.attention.iter().any(|it| it.reason == reason));
        let is_so = |site: &Site| {
            let pods = || site.namespace.pods.iter().flatten();
            let aim = site.journal.as_ref().and_then(|journal| match journal.active()? {
                change if change.is_rolling_back() => spec_of(&journal.last_good.as_ref()?.bundle.manifests),
                change => spec_of(&change.bundle.manifests),
            });
            let aim = aim.unwrap_or(self.specs[place]);
            let adds_volume = pods().any(|pod| pod.volumes < aim.fixed.templates);
            let inherited = site.journal.as_ref().and_then(|it| it.active()).is_some_and(|change| !change.recovering);
            let broken = pods().any(|pod| !matches!(pod.image, Image::Good(_)));
            whole(&site.namespace).is_none() && (adds_volume || inherited && broken)
        };
        ["PeerUnready", "RollingBack", "UnsafeChange", "Overdue"].into_iter().any(says)
            && self.sites(place).iter().any(|site| is_so(&site.borrow()))
    }

    fn sites(&self, place: usize) -> &[Rc<RefCell<Site>>] {
        self.world.sites.chunks(self.world.members.len()).nth(place).unwrap()
    }

    fn check_stop(&self, place: usize) -> Verdict {
        if self.waits_for_a_lost_pod(place) {
            return Ok(());
        }
        let status = self.status(place).unwrap();
        let sound = matches!(self.specs[place].image, Image::Good(_)) && !self.world.referee.deeds[place].sabotaged;
        promise!(WaitingIsNotFailing, !sound, "w{place} has stopped on a sound revision: {:?}", status.attention);
        let typed = status.conditions[0].reason.parse::<FailureReason>().is_ok();
        let placed = status.attention.first().is_some_and(|it| !it.cluster.is_empty() && !it.object.is_empty());
        promise!(FailureStops, typed && placed, "w{place} has stopped and does not say why: {status:?}");
        Ok(())
    }

    fn check_convergence(&self, place: usize) -> Verdict {
        let (wanted, status) = (self.world.hub.workloads[place].as_ref().map(|it| it.spec), self.status(place));
        let ready = status.as_ref().is_some_and(|status| status.holds("Ready", status.observed_generation));
        promise!(AnyProcessMayDie, ready || wanted.is_none(), "w{place} is stuck: {:?}", status.map(|it| it.attention));
        for site in self.sites(place) {
            let Site { name, namespace, journal, .. } = &*site.borrow();
            if wanted.is_some() {
                promise!(
                    ReadyMeansObserved,
                    whole(namespace) == wanted,
                    "{name} is called Ready, and is {namespace:?}"
                );
            } else {
                let kept = journal.is_some() || namespace.set.is_some_and(|set| set.owner == Owner::Ballast);
                promise!(AnyProcessMayDie, !kept, "{name}: the workload is gone, and its agent has not let go");
            }
        }
        Ok(())
    }
}
