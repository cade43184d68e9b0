//! One request and its reply, with a deadline, a span, and an error that the decisions can read.

use std::time::Duration;

use ballast_core::member::{
    interruption::{ApiCause, ApiError},
    malformed,
};
use http::{HeaderMap, Method, Request, header};
use hyper::body::Bytes;
use kube::core::Status;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tracing::{Instrument, Span, field::Empty};

use super::Api;

/// Longer than an admission webhook's default of 10 s, and short enough to notice a dead connection.
pub const DEADLINE: Duration = Duration::from_secs(20);

pub const JSON: &str = "application/json";

pub struct Call<'a> {
    pub method: Method,
    pub path: String,
    pub query: &'a [(&'a str, &'a str)],
    pub accept: &'a str,
    pub body: Option<(&'a str, &'a Value)>,
    /// What errors name, as `Kind/name`.
    pub object: String,
}

impl Call<'_> {
    pub fn get(path: String, object: String) -> Self {
        Self { method: Method::GET, path, query: &[], accept: JSON, body: None, object }
    }

    pub fn request(&self) -> Result<Request<Vec<u8>>, kube::Error> {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(self.query).finish();
        let request = Request::builder().method(&self.method).uri(format!("{}?{query}", self.path));
        let request = request.header(header::ACCEPT, self.accept);
        match self.body {
            Some((kind, body)) => request.header(header::CONTENT_TYPE, kind).body(body.to_string().into_bytes()),
            None => request.body(Vec::new()),
        }
        .map_err(kube::Error::HttpError)
    }

    pub async fn send<T: DeserializeOwned>(&self, api: &Api) -> Result<T, ApiError> {
        // Parsed here, since kube logs the text of a reply that it cannot parse, and that may be a Secret.
        serde_json::from_slice(&self.fetch(api).await?).map_err(|error| self.unreadable(&error))
    }

    pub async fn fetch(&self, api: &Api) -> Result<Bytes, ApiError> {
        api.throttle.admit(&self.method, &self.path)?;
        let span = if Span::current().is_none() {
            Span::none()
        } else {
            let dry_run = self.query.iter().any(|(key, _)| *key == "dryRun");
            tracing::debug_span!("api", method = %self.method, path = self.path, dry_run, code = Empty)
        };
        let mut headers = HeaderMap::new();
        let reply = async {
            let (head, body) = api.client.send(self.request()?.map(Into::into)).await?.into_parts();
            let body = body.collect_bytes().await?;
            if head.status.as_u16() < 400 {
                return Ok(body);
            }
            headers = head.headers;
            // A proxy answers in plain text, and so does a server that sheds load.
            let plain = |_| Status::failure(String::from_utf8_lossy(&body).trim(), "");
            Err(kube::Error::Api(
                serde_json::from_slice(&body).unwrap_or_else(plain).with_code(head.status.as_u16()).boxed(),
            ))
        };
        self.within_deadline(reply.instrument(span.clone())).await.inspect_err(|error| {
            span.record("code", error.code);
            api.throttle.note(&self.method, &self.path, &headers, error);
        })
    }

    /// The error's own words may quote a Secret.
    pub fn unreadable(&self, error: &serde_json::Error) -> ApiError {
        self.unanswered(format!("unreadable reply ({:?})", error.classify()))
    }

    pub async fn within_deadline<T>(&self, reply: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
        match tokio::time::timeout(DEADLINE, reply).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(kube::Error::Api(status))) => Err(self.refused(*status)),
            Ok(Err(error)) => Err(self.unanswered(format!("{:#}", anyhow::Error::from(error)))),
            Err(_) => Err(self.unanswered(format!("the API server did not answer within {DEADLINE:?}"))),
        }
    }

    pub fn unanswered(&self, message: String) -> ApiError {
        ApiError { object: self.object.clone(), message, ..ApiError::default() }
    }

    fn refused(&self, status: Status) -> ApiError {
        // Webhooks and validation may quote what they refuse.
        let values = self.body.filter(|(_, body)| body["kind"] == "Secret").and_then(|(_, it)| it["data"].as_object());
        let hide =
            |text: String| values.into_iter().flatten().filter_map(|(_, it)| it.as_str()).fold(text, without_value);
        let causes = status.details.into_iter().flat_map(|details| details.causes);
        let malformed = self.body.and_then(|(_, body)| malformed::cause(&status.message, body));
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
