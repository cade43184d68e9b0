//! Log lines, as text for people or as JSON that names the trace it belongs to.

use std::fmt;
use std::io::IsTerminal;

use anyhow::{Result, anyhow};
use opentelemetry::trace::{SpanContext, TraceContextExt};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::format::{Format, Json, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, MakeWriter};
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, Layer, Registry};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// The filter belongs to this layer alone, so that a quiet log leaves traces whole.
pub(crate) fn layer<W>(format: LogFormat, level: &str, writer: W) -> Result<Box<dyn Layer<Registry> + Send + Sync>>
where
    W: for<'w> MakeWriter<'w> + Send + Sync + 'static,
{
    let filter = filter(level).map_err(|error| anyhow!("cannot use --log-level {level:?}: {error}"))?;
    let lines = tracing_subscriber::fmt::layer().with_writer(writer);
    Ok(match format {
        LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).with_filter(filter).boxed(),
        LogFormat::Json => lines
            .json()
            .flatten_event(true)
            .with_current_span(false)
            .map_event_format(Traced)
            .with_filter(filter)
            .boxed(),
    })
}

fn filter(directives: &str) -> Result<EnvFilter> {
    // A bare word that is no level would be read as a target, and "warning" would silence the whole log.
    for word in directives.split(',').filter(|directive| !directive.contains('=')) {
        word.parse::<LevelFilter>()?;
    }
    Ok(EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).parse(directives)?)
}

/// JSON lines with `trace_id` and `span_id` added.
struct Traced(Format<Json>);

impl<S, N> FormatEvent<S, N> for Traced
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let Some(span) = exported_span_around(event) else {
            return self.0.format_event(context, writer, event);
        };
        let mut line = String::new();
        self.0.format_event(context, Writer::new(&mut line), event)?;
        let open = line.trim_end().strip_suffix('}').ok_or(fmt::Error)?;
        writeln!(writer, r#"{open},"trace_id":"{}","span_id":"{}"}}"#, span.trace_id(), span.span_id())
    }
}

/// Asks the registry itself, since the formatter's own view leaves out the spans below the log level.
fn exported_span_around(event: &Event<'_>) -> Option<SpanContext> {
    tracing::dispatcher::get_default(|dispatch| {
        let innermost = event.parent().cloned().or_else(|| dispatch.current_span().id().cloned())?;
        let mut spans = dispatch.downcast_ref::<Registry>()?.span(&innermost)?.scope();
        spans.find_map(|span| {
            let context = tracing_opentelemetry::get_otel_context(&span.id(), dispatch)?;
            Some(context.span().span_context().clone()).filter(SpanContext::is_valid)
        })
    })
}
