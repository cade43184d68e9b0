//! The operator API: the live state of every target, and forecasts of a change. It changes nothing.
//!
//! - `access` asks the hub who is calling, and what they may see.
//! - `fleet` and `forecast` make the two answers.

mod access;
mod fleet;
mod forecast;

use std::{collections::HashSet, sync::Arc, time::Duration};

use ballast_core::{fleet::HubSecret, id::WorkloadKey};
use ballast_proto::wire::{
    self, Fleet, Forecast, PlanRequest, WatchRequest,
    operator_api_server::{OperatorApi, OperatorApiServer, SERVICE_NAME},
    watch_request::Subject,
};
use ballast_resources::{FleetBudget, FleetCluster, FleetWorkload};
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout_at},
};
use tonic::{Request, Response, Status, service::Routes};
use tower::ServiceExt;

use self::access::{Caller, Checks, Right};
use crate::{hub::Hub, limiter::MAX_OPEN_CALL_BYTES, secrets::hub_secret};

/// How long a right that was taken away may still be used.
const WATCH_LIFETIME: Duration = Duration::from_mins(2);
const LEAST_PAUSE: Duration = Duration::from_millis(200);
const MOST_PAUSE: Duration = Duration::from_secs(5);
/// A watcher pauses this many times as long as its last view took, so that it cannot keep the leader from its work.
const PAUSE_FACTOR: u32 = 20;

/// Adds the operator API, health and reflection. The last two tell nothing of the fleet, and are open to all.
pub(crate) fn mount(routes: Routes, hub: &Hub) -> Routes {
    let reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(wire::DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        .build_v1()
        .expect("the descriptors are made by the build")
        .max_decoding_message_size(MAX_OPEN_CALL_BYTES);
    let health = tonic_health::server::health_reporter().1.max_decoding_message_size(MAX_OPEN_CALL_BYTES);
    let (hub, checks) = (hub.clone(), Arc::new(Checks::new()));
    // The caller is identified before its message is read, so that a stranger's takes no memory.
    let guarded = tower::service_fn(move |request: http::Request<_>| {
        let (hub, checks, (mut head, body)) = (hub.clone(), checks.clone(), request.into_parts());
        async move {
            match checks.identify(hub.replica.client(), &head).await {
                Ok(caller) => head.extensions.insert(caller),
                Err(refusal) => return Ok(refusal.into_http()),
            };
            OperatorApiServer::new(Service { hub }).oneshot(http::Request::from_parts(head, body)).await
        }
    });
    let router = routes.add_service(reflection).add_service(health).into_axum_router();
    router.route_service(&format!("/{SERVICE_NAME}/{{method}}"), guarded).into()
}

fn caller<T>(request: &mut Request<T>) -> Caller {
    request.extensions_mut().remove().expect("the service is reached only with a caller")
}

struct Service {
    hub: Hub,
}

#[tonic::async_trait]
impl OperatorApi for Service {
    type WatchStream = BoxStream<'static, Result<Fleet, Status>>;

    async fn watch(&self, mut request: Request<WatchRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let (mut caller, request) = (caller(&mut request), request.into_inner());
        let (namespace, name) = (request.namespace.as_str(), request.name.as_str());
        match (request.subject(), namespace, name) {
            (Subject::Clusters, _, _) => caller.must(Right::to::<FleetCluster>("list", "", "")).await?,
            (_, "", "") => {}
            (_, "", _) => return Err(Status::invalid_argument("a workload's name needs its namespace")),
            (_, _, "") => caller.must(Right::to::<FleetWorkload>("list", namespace, "")).await?,
            (_, _, _) => caller.must(Right::to::<FleetWorkload>("get", namespace, name)).await?,
        }
        let (hub, now) = (self.hub.clone(), Instant::now());
        let watcher = Watcher {
            changes: hub.replica.changes(),
            hub,
            caller,
            request,
            sent: None,
            resume: now,
            end: now + WATCH_LIFETIME,
        };
        let updates =
            futures::stream::try_unfold(watcher, async |mut it| Ok(it.next().await?.map(|fleet| (fleet, it))));
        Ok(Response::new(updates.boxed()))
    }

    async fn plan(&self, mut request: Request<PlanRequest>) -> Result<Response<Forecast>, Status> {
        let mut caller = caller(&mut request);
        let workload: FleetWorkload = serde_json::from_str(&request.get_ref().workload)
            .map_err(|error| Status::invalid_argument(format!("this is not a FleetWorkload: {error}")))?;
        let WorkloadKey { namespace, name } = workload.key();
        if namespace.is_empty() || name.is_empty() {
            return Err(Status::invalid_argument("the workload needs a name and a namespace"));
        }
        caller.must(Right::to::<FleetWorkload>("update", &namespace, &name)).await?;
        let invalid = |failure: ballast_core::outcome::Failure| Status::invalid_argument(failure.to_string());
        let spec = workload.checked_spec().map_err(invalid)?;
        let secrets = request.get_ref().secrets.iter().map(|json| proposed_secret(json)).collect::<Result<_, _>>()?;
        let groups = forecast::groups(&spec, self.hub.preview(&workload, secrets).await?.map_err(invalid)?);
        Ok(Response::new(Forecast { namespace: namespace.to_string(), name: name.to_string(), groups }))
    }
}

/// A Secret as the hub would store it, with its name. The parser's error is dropped, since it may quote a value.
fn proposed_secret(json: &str) -> Result<(String, Arc<HubSecret>), Status> {
    let mut secret: Secret =
        serde_json::from_str(json).map_err(|_| Status::invalid_argument("a Secret is not valid"))?;
    let written = secret.string_data.take().into_iter().flatten().map(|(key, text)| (key, ByteString(text.into())));
    secret.data.get_or_insert_default().extend(written);
    secret.metadata.resource_version = Some("proposed".into());
    Ok((secret.name_any(), Arc::new(hub_secret(&secret))))
}

/// One stream. A slow reader gets fewer views, and never a queue of them.
struct Watcher {
    hub: Hub,
    changes: watch::Receiver<()>,
    caller: Caller,
    request: WatchRequest,
    sent: Option<Fleet>,
    resume: Instant,
    end: Instant,
}

impl Watcher {
    async fn next(&mut self) -> Result<Option<Fleet>, Status> {
        loop {
            if self.sent.is_some() {
                sleep_until(self.resume).await;
                if Instant::now() >= self.end
                    || !matches!(timeout_at(self.end, self.changes.changed()).await, Ok(Ok(())))
                {
                    return Ok(None);
                }
            }
            let fleet = Some(self.look().await?);
            if fleet != self.sent {
                self.sent.clone_from(&fleet);
                return Ok(fleet);
            }
        }
    }

    async fn look(&mut self) -> Result<Fleet, Status> {
        let (subject, name) = (self.request.subject(), self.request.name.clone());
        let namespaces = self.namespaces().await?;
        let visible = move |key: &WorkloadKey| {
            namespaces.as_ref().is_none_or(|it| it.contains(&key.namespace)) && (name.is_empty() || *key.name == name)
        };
        let began = Instant::now();
        let view = self.hub.view(visible, !self.request.name.is_empty()).await?;
        let workloads = view.workloads.into_iter().map(|it| fleet::workload(it, &self.request)).collect();
        self.resume = Instant::now() + (began.elapsed() * PAUSE_FACTOR).clamp(LEAST_PAUSE, MOST_PAUSE);

        let mut answer = Fleet { workloads, ..Fleet::default() };
        if subject != Subject::Unspecified && self.caller.may(Right::to::<FleetCluster>("list", "", "")).await? {
            answer.clusters = view.clusters.into_iter().map(fleet::cluster).collect();
        }
        if subject == Subject::Everything && self.caller.may(Right::to::<FleetBudget>("list", "", "")).await? {
            answer.budgets = view.budgets.into_iter().map(fleet::budget).collect();
        }
        Ok(answer)
    }

    /// Those whose workloads are shown. None for all.
    async fn namespaces(&mut self) -> Result<Option<HashSet<Arc<str>>>, Status> {
        if self.request.subject() == Subject::Clusters {
            return Ok(Some(HashSet::new()));
        }
        if !self.request.namespace.is_empty() {
            return Ok(Some([self.request.namespace.as_str().into()].into()));
        }
        if self.caller.may(Right::to::<FleetWorkload>("list", "", "")).await? {
            return Ok(None);
        }
        let mut allowed = HashSet::new();
        for namespace in self.hub.term()?.ask(|leader| leader.settled().namespaces()).await? {
            if self.caller.may(Right::to::<FleetWorkload>("list", &namespace, "")).await? {
                allowed.insert(namespace);
            }
        }
        Ok(Some(allowed))
    }
}
