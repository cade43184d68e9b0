//! The hub, the members and the links between them, and what each actor does with its turn.

use std::{
    cell::RefCell,
    collections::VecDeque,
    rc::Rc,
    task::{Context, Waker},
};

use ballast_core::{fleet::Effect, link::Report};

use crate::{
    agent::{self, Api, Task},
    bugs::Bug,
    env::{Actor, Env, SECOND},
    hub::{Fate, Hub, Leader, Word},
    kubernetes::{Move, Namespace, Phase, Time},
    promises::{Cause, Referee, Verdict},
    site::{Memory, Pause, Site},
};

pub struct World {
    pub env: Rc<Env>,
    pub hub: Hub,
    pub leaders: [Option<Leader>; 2],
    pub members: Vec<Member>,
    /// Workload by workload, and within one cluster by cluster.
    pub sites: Vec<Rc<RefCell<Site>>>,
    /// Each site's watches show nothing until then.
    pub deaf_until: Vec<Time>,
    pub referee: Referee,
    pub tasks: Vec<Option<Task>>,
    pub streams_opened: u64,
}

#[derive(Default)]
pub struct Member {
    /// The highest that its agent has stored.
    epoch: u64,
    stream: Option<Stream>,
    /// Nothing gets through to the hub, or from it, until then.
    pub mute_until: Time,
    pub deaf_until: Time,
}

struct Stream {
    id: u64,
    replica: usize,
    /// None says that every workload has been reported.
    up: VecDeque<Option<Report>>,
    down: VecDeque<Effect>,
}

impl World {
    pub fn sites_of(&self, cluster: usize) -> impl Iterator<Item = usize> + use<> {
        (cluster..self.sites.len()).step_by(self.members.len())
    }

    pub fn step(&mut self, actor: Actor) -> Verdict {
        let env = self.env.clone();
        let held_until = match actor {
            Actor::SetWatch(site) | Actor::PodWatch(site) => self.deaf_until[site],
            Actor::Uplink(cluster) => self.members[cluster].mute_until,
            Actor::Downlink(cluster) => self.members[cluster].deaf_until,
            Actor::Dial(cluster) => self.members[cluster].mute_until.max(self.members[cluster].deaf_until),
            Actor::LeaderWatch(replica) => self.leaders[replica].as_ref().map_or(0, |leader| leader.deaf_until),
            _ => 0,
        };
        if held_until > env.now.get() {
            env.wake(actor, held_until - env.now.get() + env.up_to(SECOND));
            return Ok(());
        }
        match actor {
            Actor::Kubernetes(site) => return self.move_kubernetes(site),
            Actor::Recovery(site) => {
                return self.meddle(site, Cause::Outsider, "its ailing pods recover", |namespace| {
                    let ailing = namespace.pods.iter_mut().flatten().filter(|pod| pod.phase == Phase::Ailing);
                    ailing.for_each(|pod| (pod.phase, pod.since) = (Phase::Ready, env.now.get()));
                });
            }
            Actor::SetWatch(site) => self.notify(site, Site::watch_set),
            Actor::PodWatch(site) if self.sites[site].borrow().memory.cache.set.is_none() => {
                self.sites[site].borrow_mut().watch_pods()
            }
            Actor::PodWatch(site) => self.notify(site, Site::watch_pods),
            Actor::Target(site) => return self.run_target(site),
            Actor::AgentStart(cluster) => self.start_agent(cluster),
            Actor::Dial(cluster) => return self.dial(cluster),
            Actor::Uplink(cluster) => return self.deliver_up(cluster),
            Actor::Downlink(cluster) => self.deliver_down(cluster),
            Actor::LeaderStart => return self.elect(),
            Actor::LeaseLoss(replica) => self.end_term(replica, "finds that it has lost the Lease"),
            Actor::LeaderAlarm(replica) => return self.lead(replica, |_, _| Fate::Lives),
            Actor::LeaderWrite(replica) => return self.lead(replica, |leader, hub| leader.work(&env, hub)),
            Actor::LeaderWatch(replica) => {
                return self.lead(replica, |leader, hub| {
                    leader.watch(&env, hub);
                    Fate::Lives
                });
            }
            Actor::LeaderKeepalive(replica) => return self.miss_agents(replica),
            Actor::User | Actor::Fault => unreachable!("the story takes these turns"),
        }
        Ok(())
    }

    /// Changes a member behind its agent's back.
    pub fn meddle(&mut self, site: usize, cause: Cause, what: &str, change: impl FnOnce(&mut Namespace)) -> Verdict {
        let before = self.sites[site].borrow().namespace;
        self.env.note(&self.sites[site].borrow().name, format_args!("{what}"));
        change(&mut self.sites[site].borrow_mut().namespace);
        self.changed(site, &before, cause)
    }

    fn move_kubernetes(&mut self, site: usize) -> Verdict {
        let before = self.sites[site].borrow().namespace;
        let moves = before.moves();
        let Some(&next) = moves.get(self.env.below(moves.len().max(1))) else { return Ok(()) };
        self.env.note(&self.sites[site].borrow().name, format_args!("  Kubernetes: {next:?}"));
        self.sites[site].borrow_mut().namespace.make(next, self.env.now.get());
        self.changed(site, &before, Cause::Kubernetes)
    }

    fn changed(&mut self, place: usize, before: &Namespace, cause: Cause) -> Verdict {
        let (env, site) = (&self.env, self.sites[place].borrow());
        if site.namespace != *before {
            let moves = site.namespace.moves();
            let slow = moves.iter().all(|it| matches!(it, Move::Start(_) | Move::RemovePod(_) | Move::Resize(..)));
            if !moves.is_empty() {
                env.wake(Actor::Kubernetes(place), env.up_to(if slow || env.strikes(30) { 3 * SECOND } else { 10 }));
            }
            if site.namespace.set != before.set {
                env.wake(Actor::SetWatch(place), env.up_to(80));
            }
            if site.namespace.pods != before.pods {
                env.wake(Actor::PodWatch(place), env.up_to(80));
            }
        }
        self.referee.look(env.now.get(), &self.hub, place, &site, before, cause)
    }

    pub fn notify(&mut self, site: usize, tell: impl FnOnce(&mut Site)) {
        if self.tasks[site].is_some() {
            let mut state = self.sites[site].borrow_mut();
            tell(&mut state);
            state.memory.rung = true;
            self.env.wake_soon(Actor::Target(site));
        }
    }

    fn run_target(&mut self, site: usize) -> Verdict {
        let cluster = site % self.members.len();
        let Some(task) = &mut self.tasks[site] else { return Ok(()) };
        let (before, pause) = (self.sites[site].borrow().namespace, self.sites[site].borrow().memory.pause);
        assert!(task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        if pause == Pause::Writing {
            self.changed(site, &before, Cause::Agent)?;
        }
        self.send_report(site);
        let Memory { pause, rung, skew, .. } = self.sites[site].borrow().memory;
        match pause {
            Pause::Killed => self.kill_agent(cluster),
            Pause::Asleep(alarm) if !rung => {
                alarm.into_iter().for_each(|at| self.env.wake_at(Actor::Target(site), at, skew))
            }
            Pause::Asleep(_) | Pause::Reading | Pause::Writing => self.env.wake_soon(Actor::Target(site)),
        }
        // The worst moment for a set to be swapped is between a read and the write that relies on it.
        if pause == Pause::Writing && self.env.strikes(300) { self.swap_set(site) } else { Ok(()) }
    }

    pub fn kill_agent(&mut self, cluster: usize) {
        self.env.note(&self.hub.clusters[cluster].0, format_args!("FAULT the agent dies"));
        for site in self.sites_of(cluster) {
            (self.tasks[site], self.sites[site].borrow_mut().memory) = Default::default();
        }
        self.cut(cluster);
        self.env.wake(Actor::AgentStart(cluster), self.env.up_to(if self.env.one_in(4) { 60 } else { 3 } * SECOND));
    }

    fn start_agent(&mut self, cluster: usize) {
        let skew = self.env.skew();
        self.env.note(&self.hub.clusters[cluster].0, format_args!("the agent starts, its clock off by {skew} ms"));
        for site in self.sites_of(cluster) {
            let state = self.sites[site].clone();
            state.borrow_mut().memory.skew = skew;
            state.borrow_mut().watch_set();
            state.borrow_mut().watch_pods();
            self.tasks[site] = Some(agent::spawn(Api { env: self.env.clone(), site: state }));
            self.env.wake_soon(Actor::Target(site));
        }
        self.env.wake_soon(Actor::Dial(cluster));
    }

    /// What was on its way is lost, and the leader may take long to notice.
    pub fn cut(&mut self, cluster: usize) {
        if let Some(stream) = self.members[cluster].stream.take() {
            let silent = self.env.strikes(8);
            self.env
                .wake(Actor::LeaderKeepalive(stream.replica), self.env.up_to(if silent { 30 * SECOND } else { 50 }));
        }
        self.env.wake(Actor::Dial(cluster), self.env.up_to(2 * SECOND));
    }

    fn miss_agents(&mut self, replica: usize) -> Verdict {
        let streams: Vec<_> = self.members.iter().map(|member| member.stream.as_ref().map(|it| it.id)).collect();
        let frees = self.env.has(Bug::FreePermitOnTimeout);
        self.lead(replica, |leader, hub| {
            for ((session, stream), (name, input)) in leader.sessions.iter_mut().zip(streams).zip(&hub.clusters) {
                if session.take_if(|id| Some(*id) != stream).is_some() {
                    leader.fleet.disconnect(name);
                    if frees {
                        leader.fleet.remove_cluster(name);
                        leader.fleet.set_cluster(name, input.clone());
                    }
                }
            }
            Fate::Lives
        })
    }

    fn dial(&mut self, cluster: usize) -> Verdict {
        if self.tasks[cluster].is_none() || self.members[cluster].stream.is_some() {
            return Ok(());
        }
        let first = self.env.below(2);
        let Some((replica, leader)) = self
            .leaders
            .iter_mut()
            .enumerate()
            .filter_map(|(it, leader)| Some((it, leader.as_mut()?)))
            .min_by_key(|(it, _)| *it != first)
        else {
            return Ok(());
        };
        let (member, name) = (&mut self.members[cluster], &self.hub.clusters[cluster].0);
        let epoch = if self.env.has(Bug::NoEpochCheck) { 0 } else { member.epoch };
        leader.fleet.observe_epoch(epoch);
        if epoch > leader.epoch {
            self.env.wake(Actor::Dial(cluster), self.env.up_to(2 * SECOND));
            return self.lead(replica, |_, _| Fate::Lives);
        }
        self.env.note(name, format_args!("connects to {}", leader.name));
        self.referee.follows(cluster, leader.epoch)?;
        self.streams_opened += 1;
        leader.fleet.connect(name, 2, String::new());
        (leader.sessions[cluster], member.epoch) = (Some(self.streams_opened), leader.epoch);
        let reports = self.sites_of(cluster).filter_map(|site| self.sites[site].borrow().memory.report.clone());
        let up = reports.map(Some).chain([None]).collect();
        self.members[cluster].stream = Some(Stream { id: self.streams_opened, replica, up, down: VecDeque::new() });
        self.env.wake_soon(Actor::Uplink(cluster));
        self.lead(replica, |_, _| Fate::Lives)
    }

    fn send_report(&mut self, site: usize) {
        let (memory, cluster) = (&mut self.sites[site].borrow_mut().memory, site % self.members.len());
        if std::mem::take(&mut memory.unsent)
            && let (Some(stream), Some(report)) = (&mut self.members[cluster].stream, &memory.report)
        {
            // A report that has not gone yet may be replaced, and so never be seen.
            let superseded =
                stream.up.back().is_some_and(|it| it.as_ref().is_some_and(|it| it.workload == report.workload));
            stream.up.truncate(stream.up.len() - usize::from(superseded && self.env.one_in(2)));
            stream.up.push_back(Some(report.clone()));
            self.env.wake_soon(Actor::Uplink(cluster));
        }
    }

    fn deliver_up(&mut self, cluster: usize) -> Verdict {
        let Some(stream) = &mut self.members[cluster].stream else { return Ok(()) };
        let Some(message) = next(&self.env, &mut stream.up, Actor::Uplink(cluster)) else { return Ok(()) };
        let replica = stream.replica;
        self.lead(replica, |leader, hub| {
            match message {
                Some(report) => leader.fleet.report(&hub.clusters[cluster].0, report),
                None => leader.fleet.synced(&hub.clusters[cluster].0),
            }
            Fate::Lives
        })
    }

    fn deliver_down(&mut self, cluster: usize) {
        let Some(stream) = &mut self.members[cluster].stream else { return };
        let (key, assignment) = match next(&self.env, &mut stream.down, Actor::Downlink(cluster)) {
            Some(Effect::Assign(_, assignment)) => (assignment.workload.clone(), Some(assignment.into())),
            Some(Effect::Forget(_, key)) => (key, None),
            Some(_) | None => return,
        };
        self.notify(self.hub.place(&key) * self.members.len() + cluster, |site| site.memory.assignment = assignment);
    }

    /// Whoever leads now goes on for a while, unaware.
    fn elect(&mut self) -> Verdict {
        let epoch = |replica: &usize| self.leaders[*replica].as_ref().map(|leader| leader.epoch);
        let replica = (0..2).min_by_key(epoch).unwrap();
        self.end_term(replica, "makes way");
        self.env.cancel(Actor::LeaseLoss(replica));
        self.env.cancel(Actor::LeaderStart);
        self.leaders[replica] = Some(Leader::take_over(&self.env, &mut self.hub, replica));
        if self.leaders[1 - replica].is_some() {
            self.env.wake(Actor::LeaseLoss(1 - replica), self.env.up_to(60 * SECOND));
        }
        (0..self.members.len()).for_each(|cluster| self.env.wake(Actor::Dial(cluster), self.env.up_to(2 * SECOND)));
        self.lead(replica, |_, _| Fate::Lives)
    }

    pub fn end_term(&mut self, replica: usize, why: &str) {
        let Some(leader) = self.leaders[replica].take() else { return };
        self.env.note(&leader.name, format_args!("{why}"));
        self.env.cancel(Actor::LeaderAlarm(replica));
        for cluster in 0..self.members.len() {
            if self.members[cluster].stream.as_ref().is_some_and(|stream| stream.replica == replica) {
                self.cut(cluster);
            }
        }
        if self.leaders[1 - replica].as_ref().is_none_or(|other| other.epoch < leader.epoch) {
            self.env.wake(Actor::LeaderStart, self.env.up_to(15 * SECOND));
        }
    }

    pub fn newest_leader(&self) -> Option<&Leader> {
        self.leaders.iter().flatten().max_by_key(|leader| leader.epoch)
    }

    /// One round of the leader's loop: a job, a decision, and the messages that follow.
    fn lead(&mut self, replica: usize, job: impl FnOnce(&mut Leader, &mut Hub) -> Fate) -> Verdict {
        let Some(leader) = &mut self.leaders[replica] else { return Ok(()) };
        let fate = job(leader, &mut self.hub);
        if fate != Fate::Lives {
            self.end_term(replica, if fate == Fate::Killed { "FAULT dies" } else { "is fenced off by the ledger" });
            return Ok(());
        }
        for word in leader.decide(&self.env, &self.hub) {
            match word {
                Word::Ready { workload, generation } => {
                    self.env.note(&leader.name, format_args!("calls generation {generation} of w{workload} Ready"));
                    self.referee.called_ready(workload, generation)?;
                }
                Word::ToAgent(name, message) => {
                    let cluster = self.hub.clusters.iter().position(|(it, _)| *it == name).unwrap();
                    let stream = self.members[cluster].stream.as_mut();
                    if let Some(stream) = stream.filter(|stream| Some(stream.id) == leader.sessions[cluster]) {
                        stream.down.push_back(message);
                        self.env.wake_soon(Actor::Downlink(cluster));
                    }
                }
            }
        }
        Ok(())
    }
}

/// A stream keeps its order, but a message may come twice.
fn next<T: Clone>(env: &Env, queue: &mut VecDeque<T>, actor: Actor) -> Option<T> {
    let message = if env.strikes(40) { queue.front().cloned() } else { queue.pop_front() };
    if !queue.is_empty() {
        env.wake_soon(actor);
    }
    message
}
