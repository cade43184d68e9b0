//! Who is next.
//!
//! Targets that need the same gates stand in one line, and a line waits at one gate that is closed. When something
//! happens, only the gates that it may have opened are woken, and each is served only while it stays open. So the
//! work follows what changed, not how many wait. Lines take turns, so a large rollout cannot shut out a small one.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::Gate;
use crate::{fleet::WorkloadId, id::ClusterName};

/// Lower goes first: lines that undo a bad revision or try a failed one again, and then the line that was served longest ago.
type Turn = (bool, u64);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LineKey {
    pub workload: WorkloadId,
    pub urgent: bool,
    pub gates: Vec<Gate>,
}

/// A target's place in the queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub line: Arc<LineKey>,
    pub rank: u32,
}

struct Line {
    turn: Turn,
    members: BTreeSet<(u32, ClusterName)>,
    waits_at: Vec<Gate>,
}

#[derive(Default)]
pub struct Queue {
    lines: HashMap<Arc<LineKey>, Line>,
    waiting: HashMap<Gate, BTreeMap<Turn, Arc<LineKey>>>,
    /// Gates that may have opened, by the turn of the first line at each.
    woken: BTreeSet<(Turn, Gate)>,
    turns: u64,
}

impl Queue {
    pub fn join(&mut self, key: LineKey, rank: u32, cluster: &ClusterName) -> Ticket {
        let known = self.lines.get_key_value(&key).map(|(known, _)| known.clone());
        let key = known.unwrap_or_else(|| {
            let key = Arc::new(key);
            self.lines.insert(key.clone(), Line { turn: (false, 0), members: BTreeSet::new(), waits_at: Vec::new() });
            self.send_to_back(&key);
            key
        });
        self.line(&key).members.insert((rank, cluster.clone()));
        Ticket { line: key, rank }
    }

    pub fn leave(&mut self, ticket: &Ticket, cluster: &ClusterName) {
        let line = self.line(&ticket.line);
        line.members.remove(&(ticket.rank, cluster.clone()));
        if line.members.is_empty() {
            self.park(&ticket.line, Vec::new());
            self.lines.remove(&ticket.line);
        }
    }

    pub fn send_to_back(&mut self, key: &Arc<LineKey>) {
        self.park(key, Vec::new());
        self.turns += 1;
        self.line(key).turn = (!key.urgent, self.turns);
        self.park(key, vec![Gate::Open]);
        self.wake(Gate::Open);
    }

    /// The line is looked at again when any of these gates is woken and found open.
    pub fn park(&mut self, key: &Arc<LineKey>, gates: Vec<Gate>) {
        let line = self.line(key);
        let (turn, left) = (line.turn, std::mem::replace(&mut line.waits_at, gates.clone()));
        for gate in left {
            let emptied =
                self.waiting.get_mut(&gate).is_some_and(|lines| lines.remove(&turn).is_some() && lines.is_empty());
            if emptied {
                self.waiting.remove(&gate);
            }
        }
        for gate in gates {
            self.waiting.entry(gate).or_default().insert(turn, key.clone());
        }
    }

    pub fn wake(&mut self, gate: Gate) {
        if let Some((turn, _)) = self.waiting.get(&gate).and_then(BTreeMap::first_key_value) {
            self.woken.insert((*turn, gate));
        }
    }

    /// The woken gate whose first line has the best turn, and that line. Wake the gate again to get the next.
    pub fn next(&mut self) -> Option<(Gate, Arc<LineKey>)> {
        loop {
            let (turn, gate) = self.woken.pop_first()?;
            match self.waiting.get(&gate).and_then(BTreeMap::first_key_value) {
                Some((first, line)) if *first <= turn => return Some((gate, line.clone())),
                Some(_) => self.wake(gate),
                None => {}
            }
        }
    }

    pub fn waiting_at(&self, gate: &Gate) -> impl Iterator<Item = &Arc<LineKey>> {
        self.waiting.get(gate).into_iter().flat_map(BTreeMap::values)
    }

    pub fn head(&mut self, key: &LineKey) -> ClusterName {
        self.line(key).members.first().expect("an empty line is dropped").1.clone()
    }

    fn line(&mut self, key: &LineKey) -> &mut Line {
        self.lines.get_mut(key).expect("a line lasts as long as it has members")
    }
}
