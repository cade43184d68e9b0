//! What every part of a run shares: the clock, the dice, the agenda and the trace.

use std::{
    cell::{Cell, RefCell},
    fmt,
};

use jiff::Timestamp;

use crate::{bugs::Bug, kubernetes::Time};

pub const SECOND: Time = 1000;
pub const MINUTE: Time = 60 * SECOND;
const BEGINNING: Time = 1_800_000_000 * SECOND;

/// Something that takes steps. Numbers are those of a site, a cluster or a replica of the controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Actor {
    Kubernetes(usize),
    SetWatch(usize),
    PodWatch(usize),
    Target(usize),
    Recovery(usize),
    AgentStart(usize),
    Dial(usize),
    Uplink(usize),
    Downlink(usize),
    LeaderStart,
    LeaderWatch(usize),
    LeaderWrite(usize),
    LeaderAlarm(usize),
    LeaderKeepalive(usize),
    LeaseLoss(usize),
    User,
    Fault,
}

#[derive(Default)]
pub struct Env {
    pub bug: Option<Bug>,
    pub now: Cell<Time>,
    /// How many times likelier than their least faults are. None happen at 0.
    pub storm: Cell<u64>,
    /// Of the last write by Ballast, anywhere.
    pub last_write: Cell<Time>,
    tracing: bool,
    dice: Cell<u64>,
    agenda: RefCell<Vec<(Time, Actor)>>,
}

impl Env {
    pub fn new(seed: u64, bug: Option<Bug>, tracing: bool) -> Self {
        Self { bug, tracing, dice: seed.into(), ..Self::default() }
    }

    pub fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    /// SplitMix64, so that a seed means the same run on every machine and with every version of every crate.
    pub fn below(&self, limit: usize) -> usize {
        let mut bits = self.dice.get().wrapping_add(0x9e37_79b9_7f4a_7c15);
        self.dice.set(bits);
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((bits ^ (bits >> 31)) % limit as u64) as usize
    }

    pub fn one_in(&self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    /// Whether a fault strikes that has these odds in the mildest storm.
    pub fn strikes(&self, odds: usize) -> bool {
        (self.below(odds) as u64) < self.storm.get()
    }

    pub fn up_to(&self, longest: Time) -> Time {
        self.below(longest as usize) as Time + 1
    }

    /// How far a process's clock is from the true one.
    pub fn skew(&self) -> Time {
        if self.strikes(6) { self.up_to(40 * SECOND) - 20 * SECOND } else { 0 }
    }

    pub fn clock(&self, skew: Time) -> Timestamp {
        timestamp(self.now.get() + skew)
    }

    /// An actor has one turn pending at most: the earliest.
    pub fn wake(&self, actor: Actor, delay: Time) {
        let (mut agenda, at) = (self.agenda.borrow_mut(), self.now.get() + delay.max(1));
        match agenda.iter_mut().find(|(_, it)| *it == actor) {
            Some((due, _)) => *due = at.min(*due),
            None => agenda.push((at, actor)),
        }
    }

    pub fn wake_soon(&self, actor: Actor) {
        self.wake(actor, self.up_to(if self.one_in(8) { 300 } else { 20 }));
    }

    /// At a time on the actor's own clock.
    pub fn wake_at(&self, actor: Actor, time: Timestamp, skew: Time) {
        self.wake(actor, time.as_millisecond() + 1 - BEGINNING - skew - self.now.get());
    }

    pub fn cancel(&self, actor: Actor) {
        self.agenda.borrow_mut().retain(|(_, it)| *it != actor);
    }

    /// Moves the clock to the next turn, unless that is after `end`.
    pub fn next_turn(&self, end: Time) -> Option<Actor> {
        let mut agenda = self.agenda.borrow_mut();
        let place = (0..agenda.len()).min_by_key(|it| agenda[*it].0).filter(|it| agenda[*it].0 <= end)?;
        let (at, actor) = agenda.swap_remove(place);
        self.now.set(at);
        Some(actor)
    }

    pub fn pending(&self) -> Vec<Actor> {
        self.agenda.borrow().iter().map(|(_, actor)| *actor).collect()
    }

    pub fn note(&self, who: impl fmt::Display, what: fmt::Arguments) {
        if self.tracing {
            println!("{:9.3}  {who:10} {what}", self.now.get() as f64 / 1000.0);
        }
    }

    pub fn note_write(&self, who: impl fmt::Display, what: fmt::Arguments) {
        self.last_write.set(self.now.get());
        self.note(who, what);
    }
}

pub fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_millisecond(BEGINNING + time).unwrap()
}
