//! Span export by OTLP. Unless the environment asks for it, none of this is built and no span is recorded.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use opentelemetry::trace::TracerProvider;
use opentelemetry::{Key, KeyValue};
use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig, Identity};
use opentelemetry_otlp::{OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::span_processor_with_async_runtime::BatchSpanProcessor;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use opentelemetry_sdk::{Resource, runtime};
use tracing::{Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::registry::LookupSpan;

const FLUSH_LIMIT: Duration = Duration::from_secs(2);

pub(crate) struct Traces(SdkTracerProvider);

impl Traces {
    pub(crate) fn from_environment(service_name: &str) -> Result<Option<Self>> {
        if !wanted(variable)? {
            return Ok(None);
        }
        let exporter = WarnOnce { exporter: exporter()?, warned: AtomicBool::new(false) };
        let provider = SdkTracerProvider::builder()
            .with_span_processor(BatchSpanProcessor::builder(exporter, runtime::Tokio).build())
            .with_resource(resource(service_name))
            .build();
        Ok(Some(Self(provider)))
    }

    /// Records Ballast's own spans at every level, and its events from INFO up.
    pub(crate) fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        tracing_opentelemetry::layer()
            .with_tracer(self.0.tracer("ballast"))
            .with_threads(false)
            .with_location(false)
            // Otherwise entering a span would fix its parent, and `set_parent` inside `#[instrument]` would be too late.
            .with_context_activation(false)
            .with_filter(filter_fn(|it| {
                it.target().starts_with("ballast") && (it.is_span() || *it.level() <= Level::INFO)
            }))
    }

    pub(crate) async fn flush(self) {
        // The SDK blocks until a task on this runtime answers. A plain thread, unlike `spawn_blocking`, is not waited
        // for when the runtime ends.
        let (done, flushed) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || done.send(self.0.shutdown()));
        if !matches!(tokio::time::timeout(FLUSH_LIMIT, flushed).await, Ok(Ok(Ok(())))) {
            tracing::info!("the collector did not take the last spans");
        }
    }
}

/// OpenTelemetry reads an empty variable as an unset one.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// An exporter setting; the one for traces wins over the one for all signals.
fn setting(variable: impl Fn(&str) -> Option<String>, name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

pub(crate) fn wanted(variable: impl Fn(&str) -> Option<String>) -> Result<bool> {
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Ok(false);
    }
    match variable("OTEL_TRACES_EXPORTER").map(|value| value.to_lowercase()).as_deref() {
        None => Ok(setting(variable, "ENDPOINT").is_some()),
        Some("none") => Ok(false),
        Some(names) if names.split(',').any(|name| name.trim() == "otlp") => Ok(true),
        Some(other) => bail!("OTEL_TRACES_EXPORTER is {other:?}; use otlp or none"),
    }
}

/// The exporter reads endpoint and headers by itself, but no certificates, and for gRPC it trusts no roots.
fn exporter() -> Result<opentelemetry_otlp::SpanExporter> {
    let read = |name| {
        setting(variable, name)
            .map(|path| std::fs::read(&path).with_context(|| format!("cannot read {path}")))
            .transpose()
    };
    let authority = read("CERTIFICATE")?;
    let identity = read("CLIENT_CERTIFICATE")?.zip(read("CLIENT_KEY")?);
    // The system's roots are loaded only where they are used: a minimal image has none.
    let plaintext = setting(variable, "ENDPOINT").is_none_or(|endpoint| endpoint.starts_with("http://"));

    let builder = opentelemetry_otlp::SpanExporter::builder();
    Ok(match setting(variable, "PROTOCOL").as_deref() {
        Some("grpc") => {
            let mut tls = match authority {
                Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
                None if plaintext => ClientTlsConfig::new(),
                None => ClientTlsConfig::new().with_native_roots(),
            };
            if let Some((certificate, key)) = identity {
                tls = tls.identity(Identity::from_pem(certificate, key));
            }
            builder.with_tonic().with_tls_config(tls).build()?
        }
        Some("http/protobuf") | None => {
            let mut client = match authority {
                Some(pem) => reqwest::Client::builder().tls_certs_only(reqwest::Certificate::from_pem_bundle(&pem)?),
                None if plaintext => reqwest::Client::builder().tls_certs_only([]),
                None => reqwest::Client::builder(),
            };
            if let Some((certificate, key)) = identity {
                client = client.identity(reqwest::Identity::from_pem(&[certificate, key].join(&b'\n'))?);
            }
            // The exporter sets a timeout only on clients of its own making.
            let millis = setting(variable, "TIMEOUT").map(|it| it.parse()).transpose().context("bad OTLP timeout")?;
            let client = client.timeout(millis.map_or(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Duration::from_millis));
            builder.with_http().with_http_client(client.build()?).build()?
        }
        Some(other) => bail!("the OTLP protocol is {other:?}; use grpc or http/protobuf"),
    })
}

fn resource(service_name: &str) -> Resource {
    let named = Resource::builder().build().get(&Key::from_static_str("service.name"));
    let builder = Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    match named {
        Some(name) if !name.as_str().starts_with("unknown_service") => builder.build(),
        _ => builder.with_service_name(service_name.to_owned()).build(),
    }
}

/// Says once that the collector is out of reach, so that a wrong endpoint is noticed and an outage floods no log.
#[derive(Debug)]
struct WarnOnce {
    exporter: opentelemetry_otlp::SpanExporter,
    warned: AtomicBool,
}

impl SpanExporter for WarnOnce {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.exporter.export(batch).await.inspect_err(|error| {
            if self.warned.swap(true, Ordering::Relaxed) {
                tracing::debug!(%error, "cannot export spans");
            } else {
                tracing::warn!(%error, "cannot export spans; further failures are logged at DEBUG");
            }
        })
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
