//! What the real daemons send to an OTLP collector, and what they must never say anywhere.

use std::sync::{Arc, Mutex};

use ballast_cli::sandbox::{Launch, loopback};
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    trace::v1::{Span, status::StatusCode},
};
use tonic::{Request, Response, Status};

use crate::harness::*;

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Span>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let scopes = request.into_inner().resource_spans.into_iter().flat_map(|resource| resource.scope_spans);
        self.0.lock().unwrap().extend(scopes.flat_map(|scope| scope.spans));
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

impl Collector {
    fn spans(&self) -> Vec<Span> {
        self.0.lock().unwrap().clone()
    }

    /// Each span as the names of its ancestors and itself, such as `permit > plan`.
    fn paths(&self, trace: &[u8]) -> Vec<String> {
        let spans: Vec<_> = self.spans().into_iter().filter(|span| span.trace_id == trace).collect();
        let path = |span| {
            let lineage = std::iter::successors(Some(span), |child: &&Span| {
                spans.iter().find(|it| it.span_id == child.parent_span_id)
            });
            lineage.map(|span| span.name.clone()).reduce(|below, name| format!("{name} > {below}")).unwrap()
        };
        spans.iter().map(path).collect()
    }
}

fn has_failed(span: &Span) -> bool {
    span.status.as_ref().is_some_and(|status| status.code() == StatusCode::Error)
}

#[tokio::test]
async fn a_rollout_is_one_trace_in_which_only_failures_fail_and_no_secret_shows() {
    const PLANTED: &str = "planted-a7f3c1";
    const PLANTED_IN_BASE64: &str = "cGxhbnRlZC1hN2YzYz";
    let (collector, address) = (Collector::default(), loopback());
    tokio::spawn(
        tonic::transport::Server::builder().add_service(TraceServiceServer::new(collector.clone())).serve(address),
    );
    let traced = |launch: Launch| {
        let launch = launch
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{address}"))
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
        launch.env("OTEL_BSP_SCHEDULE_DELAY", 100).flag("--log-level", "trace")
    };
    let hub = OwnHub::start("traces", 1, traced).await;
    let case = hub.with_members("traces", &["a", "b"], traced).await;
    let trace_of = async |revision: usize| {
        let renders = || collector.spans().into_iter().filter(|span| span.name == "render");
        case.until("a render span", async || renders().nth(revision - 1)).await
    };
    let shows = async |trace: &[u8], path: &str, times: usize| {
        case.until(path, async || {
            (collector.paths(trace).iter().filter(|it| it.ends_with(path)).count() >= times).then_some(())
        })
        .await;
    };
    case.hub.apply(&secret("login", json!({"password": format!("{PLANTED}-first")}))).await;
    let db = Workload::db().replicas(1).spec("/secrets", json!([{"name": "login", "overwrite": true}]));
    case.roll_out(&db).await;

    // An update that waits for a Secret, and whose controller restarts between the two clusters.
    let mut update = db.clone().image("2").using_secret("issued").resource(&json!({"matchLabels": {"case": "traces"}}));
    update.annotate("ballast.dev/traceparent", "00-11111111111111111111111111111111-2222222222222222-01");
    case.hub.apply(&update).await;
    case.reports("DependencyMissing").await;
    let render = trace_of(2).await;
    assert_eq!(render.links[0].trace_id, [0x11; 16]);
    for (done, member) in (1..).zip(["a", "b"]) {
        case.member(member).apply(&secret("issued", json!({"password": "x"}))).await;
        shows(&render.trace_id, "permit > execute > replace pods > pod", done).await;
        hub.fleet.controller().restart().unwrap();
    }
    for path in ["permit > plan", "preflight > api", "permit > execute > apply > api", "permit > execute > settle"] {
        shows(&render.trace_id, path, 2).await;
    }
    case.ready("db").await;
    assert!(!collector.spans().iter().any(has_failed), "a wait is not a failure");

    let failing = db.image("unpullable");
    let file = fleet().await.lab().dir().join("traces.json");
    std::fs::write(&file, failing.resource(&json!({"matchLabels": {"case": "traces"}})).to_string()).unwrap();
    case.hub.apply(&secret("login", json!({"password": format!("{PLANTED}-second")}))).await;
    let plan = case.try_ballast(&["plan", "-f", file.to_str().unwrap(), "-o", "json"]).await;
    case.apply(&failing).await;
    case.reports("ImagePullFailed").await;
    let failed = case
        .until("a failed span", async || {
            collector.spans().into_iter().find(|it| it.name == "execute" && has_failed(it))
        })
        .await;
    assert_contains(
        &format!("{:?}", failed.attributes.iter().find(|it| it.key == "ballast.reason")),
        "ImagePullFailed",
    );
    shows(&failed.trace_id, "rollback > replace pods > pod", 1).await;

    let mut said =
        vec![format!("{:?}", collector.spans()), String::from_utf8([plan.stdout, plan.stderr].concat()).unwrap()];
    said.extend(case.members.iter().map(|member| member.agent.log()).chain([hub.fleet.controller().log()]));
    for arguments in [&["status", "db", "-o", "json"][..], &["history", "db"]] {
        said.push(case.ballast(arguments).await);
    }
    for (objects, kinds) in [
        (&case.hub, &["FleetWorkload", "ControllerRevision", "Event"][..]),
        (&hub.system(), &["ConfigMap"]),
        (&case.member("a"), &["StatefulSet", "Pod", "Event"]),
    ] {
        for kind in kinds {
            said.push(Value::from(objects.list(kind).await).to_string());
        }
    }
    assert!(Value::from(case.member("a").list("Secret").await).to_string().contains(PLANTED_IN_BASE64));
    for line in said.iter().flat_map(|text| text.lines()) {
        assert!(!line.contains(PLANTED) && !line.contains(PLANTED_IN_BASE64), "{line}");
    }
}
