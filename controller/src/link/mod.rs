//! The service that agents dial.
//!
//! - `enrol` gives out certificates.
//! - `stream` is the life of one cluster's stream, and `frames` how a message goes down it.

mod enrol;
mod frames;
mod stream;

use std::sync::{Arc, Mutex};

use ballast_proto::{
    Codec, MAX_MESSAGE_BYTES,
    wire::{self, link_server::SERVICE_NAME},
};
use tonic::{Request, Response, Status, Streaming, body::Body, codec::Codec as _, server::Grpc, service::Routes};
use tower::service_fn;

use crate::{
    authority::Member,
    hub::Hub,
    limiter::{Connection, MAX_OPEN_CALL_BYTES},
    pace::Pace,
};

struct LinkService {
    hub: Hub,
    /// For joins whose token the leader does not recognise, each of which costs a read of the hub.
    strangers: Mutex<Pace>,
}

pub fn mount(routes: Routes, hub: &Hub) -> Routes {
    let link = Arc::new(LinkService { hub: hub.clone(), strangers: Mutex::new(Pace::new(10, 20)) });
    let service = service_fn(move |request: http::Request<_>| {
        let link = link.clone();
        async move { Ok(link.call(request.map(Body::new)).await) }
    });
    routes.into_axum_router().route_service(&format!("/{SERVICE_NAME}/{{method}}"), service).into()
}

impl LinkService {
    /// In place of the generated server, since the calls differ in what they may read and in how they answer.
    async fn call(&self, request: http::Request<Body>) -> http::Response<Body> {
        match request.uri().path().rsplit('/').next() {
            Some("Join") => small().unary(service_fn(|request| self.join(request)), request).await,
            Some("Renew") => small().unary(service_fn(|request| self.renew(request)), request).await,
            Some("Sync") => self.counted("sync", self.sync(request).await).unwrap_or_else(Status::into_http),
            _ => Status::unimplemented("the link has no such call").into_http(),
        }
    }

    async fn join(&self, request: Request<wire::JoinRequest>) -> Result<Response<wire::Identity>, Status> {
        self.counted("join", self.admit(request.into_inner()).await).map(Response::new)
    }

    async fn renew(&self, request: Request<wire::RenewRequest>) -> Result<Response<wire::Identity>, Status> {
        let reissued = async { self.reissue(self.caller(&request)?, &request.get_ref().csr).await };
        self.counted("renew", reissued.await).map(Response::new)
    }

    async fn sync(&self, request: http::Request<Body>) -> Result<http::Response<Body>, Status> {
        let request = Request::from_http(request);
        let member = self.caller(&request)?;
        let connection = request.extensions().get::<Arc<Connection>>().expect("the server adds it").clone();
        let decoder = Codec::<wire::FromHub, wire::FromAgent>::default().decoder();
        let incoming = Streaming::new_request(decoder, request.into_inner(), None, Some(MAX_MESSAGE_BYTES));
        stream::open(&self.hub, member, connection, incoming.into()).await.map(frames::response)
    }

    fn caller<T>(&self, request: &Request<T>) -> Result<Member, Status> {
        let member = request.peer_certs().and_then(|chain| self.hub.replica.authority().member(&chain));
        member.ok_or_else(|| Status::unauthenticated("this call needs a cluster's certificate"))
    }

    fn counted<T>(&self, call: &'static str, result: Result<T, Status>) -> Result<T, Status> {
        if let Err(status) = &result
            && status.code() != tonic::Code::Unavailable
        {
            // Anyone can cause these, so they are counted, and logged only on request.
            self.hub.replica.metrics.refusals.get_or_create(&[("call", call)]).inc();
            tracing::debug!(call, "refused an agent: {}", status.message());
        }
        result
    }
}

fn small<In: prost::Message + Default + 'static>() -> Grpc<Codec<wire::Identity, In>> {
    Grpc::new(Codec::default()).max_decoding_message_size(MAX_OPEN_CALL_BYTES)
}
