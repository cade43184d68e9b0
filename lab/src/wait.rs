//! Waiting for something that cannot be watched.

use std::time::Duration;

use anyhow::{Result, bail};

/// Generous, since it only decides how long a failure takes, and a busy machine must not cause one.
const PATIENCE: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(25);

/// Asks until there is an answer. Gives up after two minutes, naming `what` it waited for, or at the first error.
pub async fn eventually<T, F>(what: &str, mut ask: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<Option<T>>>,
{
    let asking = async {
        loop {
            if let Some(answer) = ask().await? {
                return Ok(answer);
            }
            tokio::time::sleep(PAUSE).await;
        }
    };
    match tokio::time::timeout(PATIENCE, asking).await {
        Ok(answer) => answer,
        Err(_) => bail!("waited {PATIENCE:?} for {what}"),
    }
}
