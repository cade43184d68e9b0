use axum::body::{Body, to_bytes};
use ballast_proto::wire::Workload;
use tower::ServiceExt;

use super::*;
use crate::views::tests::{HOSTILE, large, stalled};

const HOST: (&str, &str) = ("host", "127.0.0.1:8000");

async fn ask(workload: Workload, method: &str, path: &str, headers: &[(&str, &str)]) -> (u16, String) {
    let fleet = Fleet { workloads: vec![workload], ..Fleet::default() };
    let site = Site {
        address: (Ipv4Addr::LOCALHOST, 8000).into(),
        root: "/secret/".into(),
        namespace: String::new(),
        trace_url: Some("http://localhost/trace/{trace}".into()),
        source: Box::new(move |_| futures::stream::iter([Ok(fleet.clone())]).boxed()),
    };
    let request = headers.iter().fold(Request::builder(), |request, (name, value)| request.header(*name, *value));
    let response = router(site).oneshot(request.method(method).uri(path).body(Body::empty()).unwrap()).await.unwrap();
    assert_eq!(response.headers()["content-security-policy"], POLICY);
    let status = response.status().as_u16();
    (status, String::from_utf8(to_bytes(response.into_body(), usize::MAX).await.unwrap().into()).unwrap())
}

#[tokio::test]
async fn only_reads_from_its_own_origin_under_its_own_path_are_answered() {
    for (method, path, headers, expected) in [
        ("GET", "/secret/", &[HOST][..], 200),
        ("GET", "/secret/events", &[("host", "localhost:8000"), ("origin", "http://localhost:8000")], 200),
        ("GET", "/", &[HOST], 404),
        ("POST", "/secret/", &[HOST], 405),
        ("GET", "/secret/", &[("host", "rebound.example:8000")], 403),
        ("GET", "/secret/events", &[HOST, ("origin", "http://localhost:8001")], 403),
    ] {
        let (status, body) = ask(stalled(""), method, path, headers).await;
        assert_eq!((status, body.contains("CrashLooping")), (expected, expected == 200), "{path} {headers:?}");
    }
}

#[tokio::test]
async fn hostile_text_stays_text_on_every_page() {
    let mut workload = Workload { name: HOSTILE.into(), message: HOSTILE.into(), ..stalled(HOSTILE) };
    workload.targets[1].cluster = format!("\"{HOSTILE}");
    for path in ["/secret/", "/secret/?name=db&cluster=eu-1", "/secret/events?name=db&cluster=%3Cimg%20src=x%3E"] {
        let (_, body) = ask(workload.clone(), "GET", path, &[HOST]).await;
        assert!(body.contains("&#60;img src=x") && body.contains(r"\u{1b}[2J"), "{body}");
        assert!(!body.contains("<img src=x") && !body.contains(['\x1b', '\u{202e}']), "{body}");
    }
}

#[tokio::test]
async fn a_large_workload_shows_every_cluster_and_links_to_its_trace() {
    let (_, body) = ask(Workload { trace_id: "abc".into(), ..large() }, "GET", "/secret/?name=db", &[HOST]).await;
    assert_eq!(body.matches(r#"class="tile""#).count(), 3000);
    assert!(body.contains(r#"href="http://localhost/trace/abc""#));
}
