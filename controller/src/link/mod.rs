//! The service that agents dial.
//!
//! - `enrol` gives out certificates.
//! - `stream` is the life of one cluster's stream, `downlink` what goes down it, and `frames` how that is sent.

mod downlink;
mod enrol;
mod frames;
mod stream;

use std::sync::{Arc, Mutex};

use ballast_proto::{
    MAX_MESSAGE_BYTES,
    wire::{
        self,
        link_server::{Link, LinkServer, SERVICE_NAME},
    },
};
use tonic::{Request, Response, Status, Streaming, body::Body, service::Routes};
use tower::ServiceExt;

use self::downlink::Downlink;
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
    let open_calls = LinkServer::from_arc(link.clone()).max_decoding_message_size(MAX_OPEN_CALL_BYTES);
    let streams = LinkServer::from_arc(link).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let streams = ServiceExt::<http::Request<Body>>::map_response(streams, with_downlink);
    let streams = streams.map_request(|request: http::Request<_>| request.map(Body::new));
    routes.add_service(open_calls).into_axum_router().route_service(&format!("/{SERVICE_NAME}/Sync"), streams).into()
}

/// Puts a stream's messages in place of the empty body that tonic made. `frames` says why.
fn with_downlink(mut response: http::Response<Body>) -> http::Response<Body> {
    if let Some(downlink) = response.extensions_mut().remove::<Downlink>() {
        *response.body_mut() = downlink.into_body();
    }
    response
}

#[tonic::async_trait]
impl Link for LinkService {
    type SyncStream = futures::stream::Empty<Result<wire::FromHub, Status>>;

    async fn join(&self, request: Request<wire::JoinRequest>) -> Result<Response<wire::Identity>, Status> {
        self.counted("join", self.admit(request.into_inner()).await).map(Response::new)
    }

    async fn renew(&self, request: Request<wire::RenewRequest>) -> Result<Response<wire::Identity>, Status> {
        let reissued = async { self.reissue(self.caller(&request)?, &request.get_ref().csr).await };
        self.counted("renew", reissued.await).map(Response::new)
    }

    async fn sync(&self, request: Request<Streaming<wire::FromAgent>>) -> Result<Response<Self::SyncStream>, Status> {
        let opened = async {
            let member = self.caller(&request)?;
            let connection = request.extensions().get::<Arc<Connection>>().expect("the server adds it").clone();
            stream::open(&self.hub, member, connection, request.into_inner().into()).await
        };
        let mut response = Response::new(futures::stream::empty());
        response.extensions_mut().insert(self.counted("sync", opened.await)?);
        Ok(response)
    }
}

impl LinkService {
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
