//! Sending one request: in its turn, with a span, and with an error that the decisions can read.

use std::fmt::Display;

use ballast_client::request::{self, Error};
use ballast_core::member::{
    interruption::{ApiCause, ApiError},
    malformed,
};
use http::{HeaderValue, Method, Request, header::ACCEPT};
use hyper::body::Bytes;
use kube::core::Status;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tracing::{Instrument, Span, field::Empty};

use super::Api;

/// A request as kube builds it, unless it refuses to.
pub type Built = Result<Request<Vec<u8>>, kube::core::request::Error>;

/// What a request is about, for its errors to name.
pub struct Subject<'a> {
    /// As `Kind/name`.
    object: String,
    body: Option<&'a Value>,
}

impl Api {
    pub(super) async fn send<T: DeserializeOwned>(&self, request: Built, subject: &Subject<'_>) -> Result<T, ApiError> {
        request::parse(&self.fetch(request, subject).await?).map_err(|error| subject.error(error))
    }

    pub(super) async fn fetch(&self, request: Built, subject: &Subject<'_>) -> Result<Bytes, ApiError> {
        let mut request = request.map_err(|error| subject.invalid(error))?;
        request.headers_mut().entry(ACCEPT).or_insert(HeaderValue::from_static("application/json"));
        let (method, uri) = (request.method().clone(), request.uri().clone());
        // A stop must not wait in line behind inspections, while what allowed it grows old.
        let stops = method == Method::DELETE || uri.path().ends_with("/eviction");
        let _turn = if stops { None } else { Some(self.requests.acquire().await) };
        let dry_run = uri.query().is_some_and(|query| query.contains("dryRun=All"));
        self.exchange(&method, uri.path(), dry_run, subject, request::fetch(&self.client, request)).await
    }

    /// Awaits `reply`, unless the server has asked not to be sent this again yet.
    pub(super) async fn exchange<T>(
        &self,
        method: &Method,
        path: &str,
        dry_run: bool,
        subject: &Subject<'_>,
        reply: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, ApiError> {
        self.throttle.admit(method, path)?;
        let span = if Span::current().is_none() {
            Span::none()
        } else {
            tracing::debug_span!("api", %method, path, dry_run, code = Empty)
        };
        reply.instrument(span.clone()).await.map_err(|error| {
            let retry_after = error.retry_after();
            let error = subject.error(error);
            span.record("code", error.code);
            self.throttle.note(method, path, retry_after, &error);
            error
        })
    }
}

impl<'a> Subject<'a> {
    pub fn new(object: impl Display) -> Self {
        Self { object: object.to_string(), body: None }
    }

    pub fn with_body(object: impl Display, body: &'a Value) -> Self {
        Self { body: Some(body), ..Self::new(object) }
    }

    /// For a request that is not sent, since the server could only refuse it.
    pub fn invalid(&self, why: impl Display) -> ApiError {
        self.refused(Status::failure(&why.to_string(), "BadRequest").with_code(400))
    }

    pub fn error(&self, error: Error) -> ApiError {
        match error {
            Error::Refused { status, .. } => self.refused(*status),
            Error::Unanswered(message) => ApiError { object: self.object.clone(), message, ..ApiError::default() },
        }
    }

    fn refused(&self, status: Status) -> ApiError {
        // Webhooks and validation may quote what they refuse.
        let values = self.body.filter(|body| body["kind"] == "Secret").and_then(|secret| secret["data"].as_object());
        let hide =
            |text: String| values.into_iter().flatten().filter_map(|(_, it)| it.as_str()).fold(text, without_value);
        let causes = status.details.into_iter().flat_map(|details| details.causes);
        let malformed = self.body.and_then(|body| malformed::cause(&status.message, body));
        ApiError {
            object: self.object.clone(),
            code: status.code,
            reason: status.reason,
            message: hide(status.message),
            causes: causes
                .map(|it| ApiCause { reason: it.reason, field: it.field, message: hide(it.message) })
                .chain(malformed)
                .collect(),
        }
    }
}

fn without_value(text: String, encoded: &str) -> String {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let plain = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let forms = [Some(encoded), plain.as_deref()].into_iter().flatten().filter(|form| !form.is_empty());
    forms.fold(text, |text, form| text.replace(form, "(hidden)"))
}
