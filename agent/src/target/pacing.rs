//! When to look again at something that did not get done.

use std::time::{Duration, Instant};

use backon::ExponentialBackoff;
use ballast_core::member::{
    health::after,
    snag::{Recheck, Snag},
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

    pub fn after(&mut self, snag: &Snag) -> Option<Timestamp> {
        match snag {
            Snag::Wait(_, Recheck::OnChange) => None,
            Snag::Wait(_, Recheck::At(time)) => Some(*time),
            Snag::Wait(_, Recheck::Backoff) | Snag::Fail(_) | Snag::Transient(_) | Snag::Moved(_) => {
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
