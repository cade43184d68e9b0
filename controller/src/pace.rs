//! A rate limit that allows bursts.

use std::time::Duration;

use tokio::time::Instant;

pub struct Pace {
    interval: Duration,
    slack: Duration,
    /// When all that has been spent will have been earned back.
    repaid: Instant,
}

impl Pace {
    pub fn new(per_second: u32, burst: u32) -> Self {
        let interval = Duration::from_secs(1) / per_second;
        Self { interval, slack: interval * burst, repaid: Instant::now() }
    }

    /// When the next one is allowed, unless that is now.
    pub fn blocked_until(&self) -> Option<Instant> {
        let now = Instant::now();
        (self.repaid > now + self.slack).then(|| self.repaid - self.slack)
    }

    pub fn spend(&mut self, count: u32) {
        self.repaid = self.repaid.max(Instant::now()) + self.interval * count;
    }

    pub fn admit(&mut self) -> bool {
        let allowed = self.blocked_until().is_none();
        self.spend(allowed.into());
        allowed
    }
}
