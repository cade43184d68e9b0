//! The member's API server: requests in `api`, and in `cache` what the watches of `watch` have shown.

mod api;
mod cache;
mod discovery;
mod pod_versions;
mod throttle;
mod transport;
mod watch;

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

pub use api::{Api, Namespace, Propagation, Write, label_selector};
pub use cache::{Cache, Interest, Needed, Notifier};
pub use pod_versions::PodVersions;

/// Endless, jittered delays that double up to `longest`.
pub fn backoff(shortest: Duration, longest: Duration) -> ExponentialBackoff {
    ExponentialBuilder::new().with_min_delay(shortest).with_max_delay(longest).with_jitter().without_max_times().build()
}
