//! One request and its reply, with a deadline. Nothing here logs or quotes a reply, which may be a Secret.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, header::RETRY_AFTER};
use kube::{Client, core::Status};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::value::RawValue;

/// Longer than an admission webhook's default of 10 s, and short enough to notice a dead connection.
pub const DEADLINE: Duration = Duration::from_secs(20);
/// So that one mistaken answer cannot hold its caller up for long.
const LONGEST_RETRY_AFTER: Duration = Duration::from_mins(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", status.message)]
    Refused { status: Box<Status>, retry_after: Option<Duration> },
    /// A write may have landed all the same.
    #[error("{0}")]
    Unanswered(String),
}

impl Error {
    /// The parser's own words may quote a Secret, so they are left out.
    pub fn unreadable(error: serde_json::Error) -> Self {
        Self::Unanswered(format!("unreadable reply ({:?})", error.classify()))
    }

    /// How long the server has asked to be left alone, if it has answered "too many requests".
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Refused { status, retry_after } => retry_after.filter(|_| status.code == 429),
            Self::Unanswered(_) => None,
        }
    }

    fn refused(status: Box<Status>, seconds: Option<u64>) -> Self {
        let retry_after = seconds.map(|seconds| Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER));
        Self::Refused { status, retry_after }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            // kube keeps no headers. A server that sheds load asks for a second at least.
            kube::Error::Api(status) if status.code == 429 => Self::refused(status, Some(1)),
            kube::Error::Api(status) => Self::refused(status, None),
            error => Self::Unanswered(format!("{:#}", anyhow::Error::from(error))),
        }
    }
}

pub async fn within_deadline<T, E: Into<Error>>(reply: impl Future<Output = Result<T, E>>) -> Result<T, Error> {
    match tokio::time::timeout(DEADLINE, reply).await {
        Ok(reply) => reply.map_err(Into::into),
        Err(_) => Err(Error::Unanswered(format!("the API server did not answer within {DEADLINE:?}"))),
    }
}

/// Gives the body of the reply. `Client::request` would log one that it cannot parse, and drop `Retry-After`.
pub async fn fetch(client: &Client, request: Request<Vec<u8>>) -> Result<Bytes, Error> {
    within_deadline(async {
        let (head, body) = client.send(request.map(Into::into)).await?.into_parts();
        let body = body.collect_bytes().await?;
        if head.status.as_u16() < 400 {
            return Ok(body);
        }
        // A proxy answers in plain text, and so does a server that sheds load.
        let plain = |_| Status::failure(String::from_utf8_lossy(&body).trim(), "");
        let status = serde_json::from_slice(&body).unwrap_or_else(plain).with_code(head.status.as_u16());
        let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Err(Error::refused(status.boxed(), seconds))
    })
    .await
}

pub fn parse<T: DeserializeOwned>(reply: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(reply).map_err(Error::unreadable)
}

/// One page of a list. Its items are left as text, to be read one at a time.
#[derive(Deserialize)]
pub struct Page {
    pub metadata: PageMetadata,
    pub items: Option<Vec<Box<RawValue>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PageMetadata {
    pub resource_version: String,
    /// Empty on the last page.
    pub r#continue: String,
}
