//! What waits to be sent to one agent. A newer assignment replaces an older one, so the leader never waits for a slow
//! agent, and holds no more for it than for any other.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::{Mutex, MutexGuard, PoisonError},
};

use ballast_core::{
    id::WorkloadKey,
    link::{Assignment, Preview},
};
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;
use tonic::Status;

const MAX_PREVIEWS: usize = 16;

pub enum Letter {
    Assign(Box<Assignment>),
    Forget(WorkloadKey),
    Preview(u64, Box<Assignment>),
}

#[derive(Default)]
pub struct Outbox {
    contents: Mutex<Contents>,
    filled: Notify,
    pub closed: CancellationToken,
}

#[derive(Default)]
struct Contents {
    assignments: BTreeMap<WorkloadKey, Letter>,
    previews: VecDeque<(u64, Box<Assignment>)>,
    awaited: HashMap<u64, oneshot::Sender<Preview>>,
    last_preview: u64,
    farewell: Option<Status>,
}

impl Outbox {
    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn assign(&self, assignment: Box<Assignment>) {
        self.contents().assignments.insert(assignment.workload.clone(), Letter::Assign(assignment));
        self.filled.notify_one();
    }

    pub fn forget(&self, workload: WorkloadKey) {
        self.contents().assignments.insert(workload.clone(), Letter::Forget(workload));
        self.filled.notify_one();
    }

    /// Drops `reply` if too many are waiting for this agent already.
    pub fn preview(&self, assignment: Assignment, reply: oneshot::Sender<Preview>) {
        let Contents { previews, awaited, last_preview, .. } = &mut *self.contents();
        awaited.retain(|_, reply| !reply.is_closed());
        previews.retain(|(id, _)| awaited.contains_key(id));
        if awaited.len() < MAX_PREVIEWS {
            *last_preview += 1;
            awaited.insert(*last_preview, reply);
            previews.push_back((*last_preview, Box::new(assignment)));
            self.filled.notify_one();
        }
    }

    pub fn previewed(&self, id: u64, preview: Preview) {
        // Whoever asked may have stopped waiting.
        self.contents().awaited.remove(&id).map(|reply| reply.send(preview));
    }

    /// Ends the stream in both directions. The first reason given is the one that the agent hears.
    pub fn close(&self, why: Status) {
        let mut contents = self.contents();
        *contents = Contents { farewell: contents.farewell.take().or(Some(why)), ..Contents::default() };
        self.closed.cancel();
        self.filled.notify_one();
    }

    pub async fn next(&self) -> Result<Letter, Status> {
        loop {
            if let Some(next) = self.take() {
                return next;
            }
            self.filled.notified().await;
        }
    }

    fn take(&self) -> Option<Result<Letter, Status>> {
        let mut contents = self.contents();
        let farewell = contents.farewell.clone().map(Err);
        farewell
            .or_else(|| contents.assignments.pop_first().map(|(_, letter)| Ok(letter)))
            .or_else(|| contents.previews.pop_front().map(|(id, assignment)| Ok(Letter::Preview(id, assignment))))
    }
}
