//! When to look again at something that did not get done.

use std::time::{Duration, Instant};

use backon::ExponentialBackoff;
use ballast_core::member::{
    health::after,
    interruption::{Interruption, Recheck},
};
use jiff::Timestamp;

use crate::cluster::backoff;

#[derive(Default)]
pub struct Pacing(Option<(Instant, ExponentialBackoff)>);

impl Pacing {
    pub fn is_fresh(&self) -> bool {
        self.0.is_none()
    }

    pub fn reset(&mut self) {
        self.0 = None;
    }

    pub fn after(&mut self, interruption: &Interruption) -> Option<Timestamp> {
        match interruption {
            Interruption::Wait(_, Recheck::OnChange) => None,
            Interruption::Wait(_, Recheck::At(time)) => Some(*time),
            Interruption::Wait(_, Recheck::Backoff)
            | Interruption::Fail(_)
            | Interruption::Transient(_)
            | Interruption::Conflict(_) => {
                let fresh = || (Instant::now(), backoff(Duration::from_millis(25), Duration::from_secs(2)));
                let (began, delays) = self.0.get_or_insert_with(fresh);
                // An inspection is many requests, and what has stood for long is unlikely to go in the next second.
                Some(after(Timestamp::now(), delays.next()?.max(began.elapsed() / 10).min(Duration::from_mins(1))))
            }
        }
    }
}

pub async fn sleep_until(time: Option<Timestamp>) {
    match time {
        Some(time) => tokio::time::sleep(Timestamp::now().duration_until(time).try_into().unwrap_or_default()).await,
        None => std::future::pending().await,
    }
}
