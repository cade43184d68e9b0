//! Anyone may connect, and each connection takes memory. So all that do not carry a cluster's stream share a lobby of
//! fixed size, and when it is full the one that has been there longest is closed.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

pub const MAX_GUESTS: usize = 2048;
/// Nobody is closed sooner, or a whole fleet that dials at once would push its own handshakes out.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Lobby {
    guests: Mutex<Guests>,
    vacated: Notify,
}

#[derive(Default)]
struct Guests {
    arrivals: u64,
    present: BTreeMap<u64, (Instant, CancellationToken)>,
}

pub struct Connection {
    lobby: Arc<Lobby>,
    /// Its place in the lobby, and how many streams excuse it from being there.
    state: Mutex<(u64, usize)>,
    pub evicted: CancellationToken,
}

/// Keeps a connection out of the lobby.
pub struct Excuse(Arc<Connection>);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Lobby {
    /// Waits for room, and makes some once it may.
    pub async fn admit(self: &Arc<Self>) -> Arc<Connection> {
        while let Some(evictable) = self.make_room() {
            tokio::time::timeout_at(evictable, self.vacated.notified()).await.ok();
        }
        let evicted = CancellationToken::new();
        Arc::new(Connection { lobby: self.clone(), state: Mutex::new((self.enter(&evicted), 0)), evicted })
    }

    /// If there is none, gives the time at which there can be.
    fn make_room(&self) -> Option<Instant> {
        let present = &mut lock(&self.guests).present;
        while present.len() >= MAX_GUESTS {
            let oldest = present.first_entry()?;
            let evictable = oldest.get().0 + GRACE;
            if Instant::now() < evictable {
                return Some(evictable);
            }
            oldest.remove().1.cancel();
        }
        None
    }

    fn enter(&self, evicted: &CancellationToken) -> u64 {
        let Guests { arrivals, present } = &mut *lock(&self.guests);
        *arrivals += 1;
        present.insert(*arrivals, (Instant::now(), evicted.clone()));
        *arrivals
    }

    fn leave(&self, place: u64) {
        lock(&self.guests).present.remove(&place);
        self.vacated.notify_one();
    }
}

impl Connection {
    pub fn excuse(self: Arc<Self>) -> Excuse {
        {
            let (place, excuses) = &mut *lock(&self.state);
            *excuses += 1;
            self.lobby.leave(*place);
        }
        Excuse(self)
    }
}

impl Drop for Excuse {
    fn drop(&mut self) {
        let (place, excuses) = &mut *lock(&self.0.state);
        *excuses -= 1;
        if *excuses == 0 {
            *place = self.0.lobby.enter(&self.0.evicted);
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.lobby.leave(lock(&self.state).0);
    }
}
