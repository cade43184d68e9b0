//! All that a run's tasks share: the clusters, the weather and the referee. A process has one.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock, Mutex, MutexGuard},
    time::Duration,
};

use ballast_simulation::{Act, Cluster, Event, Kind, Move};
use jiff::{SignedDuration, Timestamp};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use crate::{
    api::Watches,
    chance::{self, below, one_in},
    referee::{Referee, Tally},
};

/// The hub's place among the servers. The members follow it.
pub const HUB: usize = 0;
pub const NAMES: [&str; 4] = ["hub", "a", "b", "c"];
/// Each has one workload, named `db`.
pub const NAMESPACES: [&str; 2] = ["w0", "w1"];
/// Where both daemons keep their own objects.
pub const SYSTEM: &str = "ballast-system";
pub const MEMBER_WRITES: &str = "writes to members";

#[derive(Default)]
pub struct World {
    pub servers: Vec<Server>,
    pub referee: Referee,
    /// How often faults strike, from 0 for never to 3.
    pub storm: usize,
    /// When Ballast or a user last wrote anything but a Lease.
    pub last_write: Option<Instant>,
    /// How often each thing of note has happened.
    pub tally: Tally,
}

pub struct Server {
    pub cluster: Cluster,
    /// How far its clock is from the daemons'.
    pub skew: SignedDuration,
    pub watches: Watches,
    /// Until then a quota refuses what the agent stores.
    pub full_until: Option<Instant>,
    changed: Arc<Notify>,
}

impl Server {
    pub fn new(skew: SignedDuration, banned_image: Option<&'static str>) -> Self {
        let mut cluster = Cluster::default();
        cluster.banned_image = banned_image;
        Self { cluster, skew, watches: Watches::default(), full_until: None, changed: Arc::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Actor {
    /// The controller on the hub, and the agent in a member.
    Ballast,
    Kubernetes,
    User,
    /// Whoever or whatever else writes: a fault.
    Outsider,
}

pub fn world() -> MutexGuard<'static, World> {
    static WORLD: LazyLock<Mutex<World>> = LazyLock::new(Mutex::default);
    WORLD.try_lock().expect("a run has one thread, and never waits with the world in hand")
}

/// Whether a fault with these odds, in the mildest storm, strikes now.
pub fn strikes(odds: usize) -> bool {
    below(odds) < world().storm
}

pub fn is_before(time: Option<Instant>) -> bool {
    time.is_some_and(|time| Instant::now() < time)
}

impl World {
    pub fn members(&self) -> std::ops::Range<usize> {
        HUB + 1..self.servers.len()
    }

    pub fn cluster(&self, place: usize) -> &Cluster {
        &self.servers[place].cluster
    }

    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    /// Every write goes through here, and so past the referee and to the watches.
    pub fn write<T>(&mut self, place: usize, actor: Actor, write: impl FnOnce(&mut Cluster) -> T) -> T {
        let server = &mut self.servers[place];
        server.cluster.now = Timestamp::now() + server.skew;
        let result = write(&mut server.cluster);
        for event in server.cluster.take_events() {
            // An agent stores each new leader's epoch with its identity.
            if actor == Actor::Ballast && place != HUB && event.key.name != "ballast-agent-identity" {
                *self.tally.entry(MEMBER_WRITES).or_default() += 1;
            }
            if event.key.kind != Kind::Lease {
                if matches!(actor, Actor::Ballast | Actor::User) {
                    self.last_write = Some(Instant::now());
                }
                server.changed.notify_one();
                note(place, actor, &event);
            }
            self.referee.see(place, &server.cluster, actor, &event, &mut self.tally);
            server.watches.tell(event);
        }
        result
    }
}

fn note(place: usize, actor: Actor, Event { key, before, after, .. }: &Event) {
    let verb = match (before, after) {
        (None, _) => "creates",
        (_, None) => "removes",
        (_, Some(after)) if !after["metadata"]["deletionTimestamp"].is_null() => "deletes",
        (Some(before), Some(after)) if before["status"] != after["status"] => "sets the status of",
        (Some(_), Some(_)) => "edits",
    };
    tracing::info!("{}: {actor:?} {verb} {key}", NAMES[place]);
}

/// Makes a cluster's own moves, each a while after it became possible.
pub async fn run_kubernetes(place: usize) {
    let changed = world().servers[place].changed.clone();
    let mut due = BTreeMap::<Move, Instant>::new();
    loop {
        let moves: Vec<Move> = NAMESPACES.iter().flat_map(|it| world().cluster(place).moves(it)).collect();
        due.retain(|next, _| moves.contains(next));
        for next in moves {
            due.entry(next).or_insert_with_key(|next| Instant::now() + delay(&next.act));
        }
        match due.iter().min_by_key(|(_, at)| **at).map(|(next, at)| (next.clone(), *at)) {
            Some((next, at)) if at <= Instant::now() => {
                due.remove(&next);
                world().write(place, Actor::Kubernetes, |cluster| cluster.make(&next));
            }
            Some((_, at)) => tokio::select! {
                () = sleep_until(at) => {}
                () = changed.notified() => {}
            },
            None => changed.notified().await,
        }
    }
}

fn delay(act: &Act) -> Duration {
    match act {
        Act::StartPod | Act::Crash | Act::RemovePod | Act::Provision | Act::FinishJob => chance::seconds(3),
        _ if one_in(40) => chance::seconds(3),
        _ => chance::millis(10),
    }
}
