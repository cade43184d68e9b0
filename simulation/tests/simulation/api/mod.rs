//! The model's clusters over HTTP, as a daemon's `kube::Client` sees them. Requests and replies can be late or lost.

mod encoding;
mod exec;
mod request;
mod watch;

use std::io;

use ballast_core::member::json::Object;
use ballast_simulation::{Cluster, Kind, Refusal, Reply, Write};
use bytes::Bytes;
use http::{Method, Response};
use http_body_util::combinators::UnsyncBoxBody;
use serde_json::{Value, json};
use tokio::time::sleep;

use self::request::Request;
pub use self::watch::Watches;
use crate::{
    chance::{self, one_in},
    daemons::Process,
    faults,
    world::{Actor, HUB, SYSTEM, is_before, strikes, world},
};

type Body = UnsyncBoxBody<Bytes, io::Error>;

pub fn client(place: usize, process: &Process, actor: Actor) -> kube::Client {
    let process = process.clone();
    kube::Client::new(tower::service_fn(move |request| serve(place, process.clone(), actor, request)), "default")
}

async fn serve(
    place: usize,
    process: Process,
    actor: Actor,
    request: http::Request<kube::client::Body>,
) -> io::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().await.map_err(io::Error::other)?;
    travel(&process).await;
    world().count("requests");
    if strikes(400) {
        return lose(&process).await;
    }
    let Some(request) = Request::read(&head, &body) else {
        return Ok(encoding::json(200, &discovery(head.uri.path())));
    };
    if request.subresource == "exec" {
        return exec::serve(place, &request, head).await;
    }
    if request.has("watch") {
        return Ok(watch::serve(place, request, process));
    }
    let is_write = request.method != Method::GET && !request.has("dryRun");
    if is_write && request.key.kind == Kind::StatefulSet && strikes(200) {
        // The worst moment for it is between a read and the write that relies on that.
        faults::replace_set(place, &request.key);
    }
    let response = answer(place, actor, request);
    if is_write && strikes(if place == HUB { 600 } else { 100 }) {
        process.kill();
    }
    travel(&process).await;
    if strikes(if is_write { 100 } else { 400 }) { lose(&process).await } else { Ok(response) }
}

async fn travel(process: &Process) {
    sleep(chance::millis(if strikes(200) { 300 } else { 4 })).await;
    process.end_task_if_dead();
}

/// The connection breaks, or falls silent until the caller gives up.
async fn lose(process: &Process) -> io::Result<Response<Body>> {
    tracing::info!("FAULT {} loses a request or its reply", process.name);
    if one_in(8) {
        std::future::pending::<()>().await;
    }
    Err(io::ErrorKind::ConnectionReset.into())
}

fn answer(place: usize, actor: Actor, request: Request) -> Response<Body> {
    let mut world = world();
    if request.method == Method::GET && request.key.name.is_empty() {
        return encoding::list(world.cluster(place), &request);
    }
    let is_stored_by_agent = request.key.namespace == SYSTEM && matches!(request.method, Method::POST | Method::PATCH);
    let metadata_only = request.wants_metadata();
    let reply = if is_stored_by_agent && is_before(world.servers[place].full_until) {
        world.count("journal writes refused");
        Err(Refusal::new(403, "Forbidden", "exceeded quota: secrets"))
    } else {
        world.write(place, actor, |cluster| carry_out(cluster, request))
    };
    match reply {
        Ok(object) if metadata_only => encoding::json(200, &encoding::metadata(&object)),
        Ok(object) => encoding::json(200, &object),
        Err(refusal) => encoding::json(refusal.code, &refusal.status()),
    }
}

fn carry_out(cluster: &mut Cluster, mut request: Request) -> Reply {
    let body = std::mem::take(&mut request.body);
    let manager = request.parameter("fieldManager").unwrap_or("ballast-controller");
    let write = Write { manager, dry_run: request.has("dryRun"), status: request.subresource == "status" };
    let key = &request.key;
    match (request.method.as_str(), request.content_type.as_str()) {
        ("GET", _) => cluster.read(key),
        ("POST", _) if key.kind == Kind::SelfSubjectAccessReview => Ok(json!({"status": {"allowed": true}}).into()),
        ("POST", _) if request.subresource == "eviction" => cluster.evict(key, &body["deleteOptions"], write),
        ("POST", _) => {
            let name = match body.text("/metadata/generateName") {
                Some(prefix) => format!("{prefix}{}", cluster.version()),
                None => body.name().into(),
            };
            cluster.create(&key.beside(key.kind, &name), body, write)
        }
        ("PUT", _) => cluster.replace(key, body, write),
        ("PATCH", "application/apply-patch+yaml") => cluster.apply(key, &body, write),
        ("PATCH", "application/merge-patch+json") => cluster.merge_patch(key, &body, write),
        ("PATCH", "application/json-patch+json") => cluster.json_patch(key, body, write),
        ("DELETE", _) => cluster.delete(key, &body, write),
        unknown => panic!("the model has no {unknown:?}"),
    }
}

fn discovery(path: &str) -> Value {
    let version = path.trim_start_matches("/apis/").trim_start_matches("/api/");
    let resources = Kind::ALL.iter().filter(|kind| kind.api_version() == version).map(|kind| {
        let (name, namespaced) = (kind.plural(), kind.is_namespaced());
        json!({"name": name, "singularName": "", "kind": kind.name(), "namespaced": namespaced, "verbs": []})
    });
    json!({"groupVersion": version, "resources": Value::from_iter(resources)})
}
