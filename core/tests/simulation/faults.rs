//! Faults that come at any time. Those that come with a write or a message are beside that write or message.

use crate::{
    env::{Actor, SECOND},
    kubernetes::{MOST_PODS, Namespace, Owner, Phase, Spec},
    promises::{Cause, Verdict},
    world::World,
};

impl World {
    pub fn strike(&mut self) -> Verdict {
        let env = self.env.clone();
        let (site, ordinal, replica) = (env.below(self.sites.len()), env.below(MOST_PODS), env.below(2));
        let (cluster, now, lasting) = (site % self.members.len(), env.now.get(), env.up_to(25 * SECOND));
        let name = self.hub.clusters[cluster].0.clone();
        match env.below(20) {
            0 | 1 => self.kill_agent(cluster),
            2 => self.end_term(replica, "FAULT dies"),
            3 | 4 => {
                env.note("hub", format_args!("FAULT the Lease changes hands, and its holder does not notice"));
                self.leaders.iter_mut().flatten().for_each(|it| it.deaf_until = now + lasting * replica as i64);
                env.wake_soon(Actor::LeaderStart);
            }
            5 => self.leaders.iter_mut().flatten().for_each(|leader| leader.deaf_until = now + lasting),
            6 | 7 => {
                env.note(name, format_args!("FAULT its stream is cut, and it is away for {} ms", 3 * lasting));
                self.members[cluster].mute_until = now + 3 * lasting;
                self.cut(cluster);
            }
            8 => {
                env.note(name, format_args!("FAULT its stream is cut"));
                self.cut(cluster);
            }
            9 => {
                env.note(name, format_args!("FAULT nothing that it says gets through for {lasting} ms"));
                self.members[cluster].mute_until = now + lasting;
            }
            10 => {
                env.note(name, format_args!("FAULT nothing gets through to it for {lasting} ms"));
                self.members[cluster].deaf_until = now + lasting;
            }
            11..=13 => {
                env.note(&self.sites[site].borrow().name, format_args!("FAULT its watches stall for {lasting} ms"));
                self.deaf_until[site] = now + lasting;
            }
            14 => self.notify(site, |site| site.memory.moved = true),
            15..=17 => {
                env.wake(Actor::Recovery(site), 2 * lasting);
                if env.one_in(2) {
                    env.note(&self.sites[site].borrow().name, format_args!("FAULT its watches stall for {lasting} ms"));
                    self.deaf_until[site] = now + lasting;
                }
                return self.meddle(site, Cause::Outsider, &format!("FAULT db-{ordinal} turns unready"), |namespace| {
                    let ready = namespace.pods[ordinal].iter_mut().filter(|pod| pod.phase == Phase::Ready);
                    ready.for_each(|pod| (pod.phase, pod.since) = (Phase::Ailing, now));
                });
            }
            18 => {
                return self.meddle(site, Cause::Outsider, &format!("FAULT db-{ordinal} is deleted"), |namespace| {
                    namespace.pods[ordinal].iter_mut().for_each(|pod| pod.terminating = true);
                });
            }
            _ if env.one_in(2) => return self.swap_set(site),
            _ => return self.meddle(site, Cause::Outsider, "FAULT its set is deleted, leaving the pods", remove_set),
        }
        Ok(())
    }

    /// Someone makes a set of their own under the same name.
    pub fn swap_set(&mut self, site: usize) -> Verdict {
        let now = self.env.now.get();
        let Some(old) = self.sites[site].borrow().namespace.set else { return Ok(()) };
        self.referee.deeds[site / self.members.len()].sabotaged = true;
        self.meddle(site, Cause::Outsider, "FAULT its set is replaced by a stranger's", |namespace| {
            remove_set(namespace);
            let spec = Spec { delete_when_scaled: false, delete_when_deleted: false, ..old.spec };
            namespace.create(spec, Owner::Stranger, now).unwrap();
        })
    }

    pub fn calm_down(&mut self) -> Verdict {
        self.env.storm.set(0);
        self.env.cancel(Actor::Fault);
        self.env.note("", format_args!("CALM"));
        for site in 0..self.sites.len() {
            if self.sites[site].borrow().namespace.set.is_some_and(|set| set.owner == Owner::Stranger) {
                self.meddle(site, Cause::Outsider, "the stranger deletes its set, leaving the pods", remove_set)?;
            }
        }
        Ok(())
    }
}

fn remove_set(namespace: &mut Namespace) {
    namespace.set = None;
    namespace.pods.iter_mut().flatten().for_each(|pod| pod.owner = None);
}
