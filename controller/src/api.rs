//! Calls to the hub's API server, each with a deadline.

use std::time::Duration;

use anyhow::{Context, Result};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder, Retryable};
use kube::core::Status;

pub const NAME: &str = "ballast-controller";
/// Long enough to outlast an admission webhook that hangs for its default 10 s, and is then ignored.
const DEADLINE: Duration = Duration::from_secs(20);

pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    Ok(tokio::time::timeout(DEADLINE, request).await.context("the hub's API server did not answer")??)
}

pub fn is(error: &anyhow::Error, kind: fn(&Status) -> bool) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if kind(status))
}

/// Makes a call for which one kind of refusal is an answer, not an error.
pub async fn call_unless<T>(
    kind: fn(&Status) -> bool,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<Option<T>> {
    match call(request).await {
        Err(error) if is(&error, kind) => Ok(None),
        answer => answer.map(Some),
    }
}

/// The API server's own words, without the dump of its reply that kube adds.
pub fn describe(error: &anyhow::Error) -> String {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => status.message.clone(),
        _ => format!("{error:#}"),
    }
}

/// Without end.
pub fn delays() -> ExponentialBackoff {
    let (least, most) = (Duration::from_millis(100), Duration::from_secs(3));
    ExponentialBuilder::new().with_min_delay(least).with_max_delay(most).with_jitter().without_max_times().build()
}

/// Tries until it works. Whoever calls it bounds that, by dropping it when the term ends.
pub async fn persist<T, F: Future<Output = Result<T>>>(doing: &str, attempt: impl FnMut() -> F) -> T {
    let warn = |error: &anyhow::Error, _| tracing::warn!("cannot {doing} yet: {}", describe(error));
    attempt.retry(delays()).notify(warn).await.expect("the delays never run out")
}
