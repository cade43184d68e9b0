//! Trace context as W3C `traceparent` strings, which travel in messages and stored state.
//!
//! Everything here is harmless when export is off, and an empty or malformed `traceparent` is ignored.

use std::collections::HashMap;

use opentelemetry::Context;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Status, TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use sha2::{Digest, Sha256};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

const HEADER: &str = "traceparent";

/// The span's `traceparent`, or an empty string if it is not traced.
pub fn traceparent(span: &Span) -> String {
    let mut carrier = HashMap::new();
    TraceContextPropagator::new().inject_context(&span.context(), &mut carrier);
    carrier.remove(HEADER).unwrap_or_default()
}

/// Makes the span a child of a remote one. Call it first: once the span has a child, has logged or has given out its
/// `traceparent`, its trace is fixed, and it is linked to the remote span instead.
pub fn set_parent(span: &Span, traceparent: &str) {
    if parse(traceparent).is_some_and(|parent| span.set_parent(parent).is_err()) {
        link(span, traceparent);
    }
}

/// Relates the span to one in another trace.
pub fn link(span: &Span, traceparent: &str) {
    if let Some(other) = parse(traceparent) {
        span.add_link(other.span().span_context().clone());
    }
}

/// Marks the span as failed, for a typed reason. A wait is not a failure.
pub fn fail(span: &Span, reason: &str, message: &str) {
    span.set_attribute("ballast.reason", reason.to_owned());
    span.set_status(Status::error(message.to_owned()));
}

/// A sampled `traceparent` that depends on the seed alone, so that a rollout stays one trace through restarts and
/// failovers with nothing stored. The span that it names is never exported.
pub fn rollout_parent(seed: &str) -> String {
    let digest = Sha256::digest(seed);
    format!("00-{}-{}-01", hex::encode(&digest[..16]), hex::encode(&digest[16..24]))
}

fn parse(traceparent: &str) -> Option<Context> {
    let carrier = HashMap::from([(HEADER.to_owned(), traceparent.to_owned())]);
    let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier);
    context.span().span_context().is_valid().then_some(context.clone())
}
