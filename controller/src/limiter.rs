//! Anyone may connect, and each connection takes memory. So all that do not carry a cluster's stream share a fixed
//! number of places, and when those are taken the oldest is closed.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

pub const MAX_COUNTED: usize = 2048;
/// The largest message of a call that anyone may make.
pub const MAX_OPEN_CALL_BYTES: usize = 16 << 10;
/// Nobody is closed sooner, or a whole fleet that dials at once would push its own handshakes out.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct ConnectionLimiter {
    counted: Mutex<Counted>,
    vacated: Notify,
}

#[derive(Default)]
struct Counted {
    arrivals: u64,
    present: BTreeMap<u64, (Instant, CancellationToken)>,
}

pub struct Connection {
    limiter: Arc<ConnectionLimiter>,
    /// Its place among those that are counted, and how many streams exempt it.
    state: Mutex<(u64, usize)>,
    pub evicted: CancellationToken,
}

/// While it lives, its connection is not counted.
pub struct ExemptionGuard(Arc<Connection>);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl ConnectionLimiter {
    /// Waits for room, and makes some once it may.
    pub async fn admit(self: &Arc<Self>) -> Arc<Connection> {
        while let Some(evictable) = self.make_room() {
            tokio::time::timeout_at(evictable, self.vacated.notified()).await.ok();
        }
        let evicted = CancellationToken::new();
        Arc::new(Connection { limiter: self.clone(), state: Mutex::new((self.enter(&evicted), 0)), evicted })
    }

    /// If there is none, gives the time at which there can be.
    fn make_room(&self) -> Option<Instant> {
        let present = &mut lock(&self.counted).present;
        while present.len() >= MAX_COUNTED {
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
        let Counted { arrivals, present } = &mut *lock(&self.counted);
        *arrivals += 1;
        present.insert(*arrivals, (Instant::now(), evicted.clone()));
        *arrivals
    }

    fn leave(&self, place: u64) {
        lock(&self.counted).present.remove(&place);
        self.vacated.notify_one();
    }
}

impl Connection {
    pub fn exempt(self: Arc<Self>) -> ExemptionGuard {
        {
            let (place, exemptions) = &mut *lock(&self.state);
            *exemptions += 1;
            self.limiter.leave(*place);
        }
        ExemptionGuard(self)
    }
}

impl Drop for ExemptionGuard {
    fn drop(&mut self) {
        let (place, exemptions) = &mut *lock(&self.0.state);
        *exemptions -= 1;
        if *exemptions == 0 {
            *place = self.0.limiter.enter(&self.0.evicted);
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.limiter.leave(lock(&self.state).0);
    }
}
