//! The subscriber and the `OTEL_*` variables belong to a whole process, so most tests run this binary again as a daemon.

use std::process::Stdio;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{HeaderMap, Uri};
use prometheus_client::metrics::counter::Counter;
use serde_json::Value;

use tokio::net::TcpListener;

use super::*;

fn options(log_level: &str) -> Options {
    Options { admin_listen: ([127, 0, 0, 1], 0).into(), log_format: LogFormat::Json, log_level: log_level.to_owned() }
}

/// Also the daemon that the other tests run.
#[tokio::test]
async fn a_daemon_serves_health_and_metrics() {
    let mut registry = Registry::default();
    let rollouts = Counter::<u64>::default();
    registry.register("rollouts", "Rollouts begun", rollouts.clone());
    let telemetry = Telemetry::start("ballast-test", &options("error,ballast_telemetry=warn"), registry).await.unwrap();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let get = async |path| client.get(format!("http://{}/{path}", telemetry.admin_address())).send().await.unwrap();

    assert_eq!(get("healthz").await.status(), 200);
    assert_eq!(get("readyz").await.status(), 503);
    telemetry.readiness().set(true);
    assert_eq!(get("readyz").await.status(), 200);
    rollouts.inc();
    assert!(get("metrics").await.text().await.unwrap().contains("rollouts_total 1"));

    for _ in 0..3 {
        tracing::debug_span!("replace-pod").in_scope(|| {
            trace::set_parent(&tracing::Span::current(), &trace::rollout_parent("store/4"));
            trace::fail(&tracing::Span::current(), "CrashLooping", "db-2 keeps exiting");
            tracing::error_span!(target: "library", "foreign-span").in_scope(|| tracing::error!("a pod failed"));
        });
        tokio::task::yield_now().await;
    }
    telemetry.shutdown().await;
}

async fn daemon_log(variables: &[(&str, &str)]) -> Vec<Value> {
    let output = tokio::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "tests::a_daemon_serves_health_and_metrics"])
        .env_clear()
        .envs(variables.iter().copied())
        .stdin(Stdio::null())
        .output()
        .await
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Runs the daemon against a collector that answers with `status`. Returns the log and what was sent, as lossy text.
async fn collect(status: u16, variables: &[(&str, &str)]) -> (Vec<Value>, String) {
    let received = Arc::new(Mutex::new(String::new()));
    let record = received.clone();
    let collector = axum::Router::new().fallback(move |uri: Uri, headers: HeaderMap, body: Bytes| async move {
        *record.lock().unwrap() += &format!("{uri} {headers:?} {}\n", String::from_utf8_lossy(&body));
        axum::http::StatusCode::from_u16(status).unwrap()
    });
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, collector).into_future());
    let log = daemon_log(&[variables, &[("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint)]].concat()).await;
    (log, received.lock().unwrap().clone())
}

fn warnings(log: &[Value]) -> Vec<&str> {
    log.iter().filter(|line| line["level"] == "WARN").filter_map(|line| line["message"].as_str()).collect()
}

#[tokio::test]
async fn only_ballast_spans_are_exported_whatever_the_log_level_and_logs_name_their_trace() {
    let (log, sent) = collect(200, &[("OTEL_EXPORTER_OTLP_HEADERS", "x-team=data")]).await;

    for expected in ["/v1/traces", "x-team", "ballast-test", "replace-pod", "ballast.reason", "db-2 keeps exiting"] {
        assert!(sent.contains(expected), "{expected} is not in {sent}");
    }
    assert!(!sent.contains("foreign-span"));
    assert_eq!(log.len(), 3, "{log:?}");
    assert!(log.iter().all(|line| line["trace_id"] == trace::rollout_parent("store/4")[3..35]), "{log:?}");
}

#[tokio::test]
async fn a_failing_collector_is_warned_of_once() {
    let (log, sent) = collect(400, &[("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")]).await;

    assert_eq!(sent.matches("/v1/traces").count(), 3);
    assert_eq!(warnings(&log).len(), 1, "{log:?}");
}

#[tokio::test]
async fn a_silent_collector_does_not_hold_up_the_exit() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", silent.local_addr().unwrap());
    for protocol in ["grpc", "http/protobuf"] {
        let log =
            daemon_log(&[("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint), ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)]).await;
        // Had it waited for the export to time out, it would have warned.
        assert_eq!(warnings(&log), [""; 0]);
        assert!(log[0]["trace_id"].is_string());
    }
}

#[tokio::test]
async fn a_wrong_setting_costs_the_traces_and_not_the_daemon() {
    let (log, sent) = collect(200, &[("OTEL_EXPORTER_OTLP_PROTOCOL", "thrift")]).await;

    assert_eq!(warnings(&log), [r#"traces are off: the OTLP protocol is "thrift"; use grpc or http/protobuf"#]);
    assert_eq!(sent, "");
}

#[test]
fn export_is_on_only_when_asked_for() {
    let wanted = |set: &[(&str, &str)]| {
        otlp::wanted(|name| set.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())).unwrap()
    };
    let endpoint = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://127.0.0.1:4318/v1/traces");

    assert!(!wanted(&[]));
    assert!(wanted(&[endpoint]));
    assert!(wanted(&[("OTEL_TRACES_EXPORTER", "otlp")]));
    assert!(!wanted(&[endpoint, ("OTEL_TRACES_EXPORTER", "none")]));
    assert!(!wanted(&[endpoint, ("OTEL_SDK_DISABLED", "TRUE")]));
}

#[test]
fn a_misspelt_log_level_is_refused() {
    assert!(logs::layer(LogFormat::Text, "warning", std::io::sink).is_err());
    assert!(logs::layer(LogFormat::Text, "warn,kube=debug", std::io::sink).is_ok());
}

#[test]
fn an_untraced_span_has_no_traceparent() {
    assert_eq!(trace::traceparent(&tracing::Span::none()), "");
}
