//! Faults that come at any time. Those that come with a request are in `api`.

use std::{collections::BTreeMap, sync::Arc};

use ballast_core::member::json::Object;
use ballast_simulation::{Cluster, Key, Kind, Write, is_up, replicas_of};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    chance::{self, below, one_in, pick},
    daemons::Daemon,
    design::MOST_REPLICAS,
    network::{Direction, Link},
    referee::Site,
    world::{Actor, HUB, NAMES, SYSTEM, world},
};

/// What a run may lose. It is of one kind, since Ballast survives the loss of one side's records by the other's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disaster {
    LostJournal,
    LostLedger,
    RestoredHub,
    /// In a member, with the claims in it.
    LostNamespace,
}

pub struct Faults {
    pub controllers: Vec<Daemon>,
    /// Member by member.
    pub agents: Vec<(Daemon, Arc<Link>)>,
    pub disaster: Option<Disaster>,
    pub backup: Option<BTreeMap<Key, Arc<Value>>>,
    pub restored: bool,
}

impl Faults {
    /// Goes on until it is dropped, unless the weather is fine.
    pub async fn rage(&mut self) {
        let storm = world().storm as u64;
        if storm == 0 {
            return std::future::pending().await;
        }
        loop {
            sleep(chance::seconds(30 / storm)).await;
            match below(10) {
                0..=2 => self.strike_ballast(),
                3 | 4 => self.strike_network(),
                5 => strike_watches(),
                6 => self.strike_records(),
                _ => strike_workload(),
            }
        }
    }

    /// The storm ends, and strangers take their sets away.
    pub fn calm_down(&self) {
        tracing::info!("CALM");
        world().storm = 0;
        for server in &mut world().servers {
            server.full_until = None;
        }
        for (place, (_, link)) in (HUB + 1..).zip(&self.agents) {
            link.mend();
            while let Some(set) = any_of(place, Kind::StatefulSet, "", |_, it| it.annotation("stranger").is_some()) {
                meddle(place, |cluster| remove_leaving_pods(cluster, &set));
            }
        }
    }

    fn any_agent(&self) -> (usize, &Daemon, &Link) {
        let member = below(self.agents.len());
        (HUB + 1 + member, &self.agents[member].0, &self.agents[member].1)
    }

    fn strike_ballast(&self) {
        let (place, agent, _) = self.any_agent();
        match below(6) {
            0 | 1 => agent.kill(),
            2 => self.controllers[below(self.controllers.len())].kill(),
            3 | 4 => {
                tracing::info!("FAULT the Lease is freed, and its holder does not notice yet");
                let lease = Kind::Lease.key(SYSTEM, "ballast-controller");
                meddle(HUB, |hub| hub.edit(&lease, |lease| lease.put("/spec/holderIdentity", "")));
            }
            _ => {
                let lasting = chance::seconds(25);
                tracing::info!("FAULT {} refuses what its agent stores, for {lasting:?}", NAMES[place]);
                world().servers[place].full_until = Some(Instant::now() + lasting);
            }
        }
    }

    fn strike_network(&self) {
        let ((place, _, link), lasting) = (self.any_agent(), chance::seconds(60));
        let (blocked, cuts) =
            (pick(&[&[][..], &[Direction::Up], &[Direction::Down], &[Direction::Up, Direction::Down]]), one_in(2));
        tracing::info!("FAULT the link of {} is blocked {blocked:?} for {lasting:?}; cut: {cuts}", NAMES[place]);
        blocked.iter().for_each(|direction| link.block(*direction, lasting));
        if cuts {
            link.cut();
        }
    }

    fn strike_records(&mut self) {
        let ledger = Kind::ConfigMap.key(SYSTEM, "ballast-ledger");
        match self.disaster {
            None => return,
            Some(Disaster::LostJournal) => {
                let (place, agent, _) = self.any_agent();
                let is_journal = |key: &Key| key.name.starts_with("ballast-journal-");
                let Some(journal) = any_of(place, Kind::Secret, SYSTEM, |key, _| is_journal(key)) else { return };
                tracing::info!("FAULT {} loses a journal", NAMES[place]);
                meddle(place, |cluster| cluster.erase(&journal));
                agent.kill();
            }
            Some(Disaster::LostNamespace) => {
                let (place, ..) = self.any_agent();
                let at_rest =
                    world().referee.sites.iter().find(|it| it.place == place && it.is_at_rest()).map(Site::namespace);
                let Some(namespace) = at_rest else { return };
                tracing::info!("FAULT the namespace {namespace} is deleted in {}", NAMES[place]);
                meddle(place, |cluster| {
                    let objects = cluster.objects().clone().into_keys();
                    objects.filter(|key| key.namespace == namespace).for_each(|key| cluster.erase(&key));
                    cluster.erase(&Kind::Namespace.key("", namespace));
                });
                self.disaster = None;
            }
            Some(Disaster::LostLedger) => {
                tracing::info!("FAULT the ledger is lost");
                meddle(HUB, |hub| hub.erase(&ledger));
                if !one_in(4) {
                    self.controllers.iter().for_each(Daemon::kill);
                }
            }
            Some(Disaster::RestoredHub) => {
                let Some(backup) = self.backup.take() else {
                    tracing::info!("the hub is backed up");
                    self.backup = Some(world().cluster(HUB).objects().clone());
                    return;
                };
                tracing::info!("FAULT the hub is restored from a snapshot, and its ledger deleted as the manual says");
                self.controllers.iter().for_each(Daemon::kill);
                meddle(HUB, |hub| {
                    hub.objects().clone().keys().for_each(|key| hub.erase(key));
                    for (key, object) in backup.into_iter().filter(|(key, _)| *key != ledger) {
                        hub.store(&key, Arc::unwrap_or_clone(object));
                    }
                });
                (self.restored, self.disaster) = (true, None);
            }
        }
        world().count("disasters");
    }
}

fn meddle<T>(place: usize, write: impl FnOnce(&mut Cluster) -> T) -> T {
    world().write(place, Actor::Outsider, write)
}

fn any_of(place: usize, kind: Kind, namespace: &str, fits: impl Fn(&Key, &Value) -> bool) -> Option<Key> {
    let world = world();
    let objects = world.cluster(place).list(kind, namespace).filter(|(key, object)| fits(key, object));
    let keys: Vec<Key> = objects.map(|(key, _)| key.clone()).collect();
    (!keys.is_empty()).then(|| pick(&keys))
}

fn strike_watches() {
    let place = below(world().servers.len());
    if one_in(3) {
        tracing::info!("FAULT the watches of {} are cut", NAMES[place]);
        world().servers[place].watches.cut();
    } else {
        stall_watches(place);
    }
}

fn stall_watches(place: usize) {
    let lasting = chance::seconds(25);
    tracing::info!("FAULT the watches of {} stall for {lasting:?}", NAMES[place]);
    world().servers[place].watches.stalled_until = Some(Instant::now() + lasting);
}

fn strike_workload() {
    let place = HUB + 1 + below(world().members().len());
    let Some(set) = any_of(place, Kind::StatefulSet, "", |_, set| !set.is_terminating()) else { return };
    let pod = any_of(place, Kind::Pod, &set.namespace, |_, pod| is_up(pod));
    let by_hand = Write::by("kubectl");
    match (below(12), pod) {
        (0..=4, Some(pod)) => {
            if one_in(2) {
                stall_watches(place);
            }
            tokio::spawn(ail(place, pod));
        }
        (5 | 6, Some(pod)) => drop(meddle(place, |cluster| cluster.delete(&pod, &Value::Null, by_hand))),
        (7, _) => drop(meddle(place, |cluster| cluster.delete(&set, &json!({"propagationPolicy": "Orphan"}), by_hand))),
        (8, _) => replace_set(place, &set),
        (9, _) => meddle(place, |cluster| {
            tracing::info!("FAULT someone scales {set} up by hand");
            let replicas = (replicas_of(&cluster.objects()[&set]) + 1).min(MOST_REPLICAS + 1);
            cluster.merge_patch(&set, &json!({"spec": {"replicas": replicas}}), by_hand).unwrap();
        }),
        (10, _) => meddle(place, |cluster| {
            tracing::info!("FAULT someone gives {set} a variable by hand");
            let add = json!({"op": "add", "path": "/spec/template/spec/containers/0/env", "value": [{"name": "DEBUG", "value": "1"}]});
            cluster.json_patch(&set, json!([add]), by_hand).unwrap();
        }),
        _ => {}
    }
}

/// A pod is unready for a while, though nothing is wrong with its revision.
async fn ail(place: usize, key: Key) {
    let pod = |cluster: &Cluster| cluster.get(&key).map(|it| (it["metadata"]["uid"].clone(), it["status"].clone()));
    tracing::info!("FAULT {key} turns unready in {}", NAMES[place]);
    let ailing = meddle(place, |cluster| {
        cluster.get(&key).filter(|pod| is_up(pod))?;
        cluster.set_ready(&key, false);
        pod(cluster)
    });
    sleep(chance::seconds(40)).await;
    meddle(place, |cluster| {
        if pod(cluster) == ailing {
            cluster.set_ready(&key, true);
        }
    });
}

/// Someone makes a set of their own under the same name, and around the same pods.
pub fn replace_set(place: usize, key: &Key) {
    meddle(place, |cluster| {
        let Some(old) = cluster.get(key).filter(|set| !set.is_terminating()).cloned() else { return };
        tracing::info!("FAULT a stranger replaces {key} in {}", NAMES[place]);
        remove_leaving_pods(cluster, key);
        let mut set = json!({"metadata": {"annotations": {"stranger": ""}}, "spec": old["spec"]});
        set.put("/spec/persistentVolumeClaimRetentionPolicy", Value::Null);
        cluster.create(key, set, Write::by("stranger")).unwrap();
    });
}

fn remove_leaving_pods(cluster: &mut Cluster, set: &Key) {
    let is_owned = |object: &Value| object["metadata"]["ownerReferences"][0]["name"] == set.name;
    let owned = cluster.objects().iter().filter(|(key, object)| key.namespace == set.namespace && is_owned(object));
    for key in owned.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
        cluster.edit(&key, |object| object.put("/metadata/ownerReferences", Value::Null));
    }
    cluster.erase(set);
}
