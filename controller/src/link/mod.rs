//! The service that agents dial.
//!
//! - `enrol` gives out certificates.
//! - `stream` is the life of one cluster's stream, and `outbox` what waits to go down it.

mod enrol;
mod outbox;
mod stream;

use std::sync::{Arc, Mutex};

use ballast_proto::wire::{self, link_server::Link};
use futures::stream::BoxStream;
pub use outbox::Outbox;
use tonic::{Request, Response, Status, Streaming};

use crate::{authority::Member, hub::Hub, lobby::Connection, pace::Pace};

pub struct LinkService {
    hub: Hub,
    /// For joins whose token the leader does not recognise, each of which costs a read of the hub.
    strangers: Mutex<Pace>,
}

impl LinkService {
    pub fn new(hub: Hub) -> Self {
        Self { hub, strangers: Mutex::new(Pace::new(10, 20)) }
    }

    fn answer<T>(&self, call: &'static str, result: Result<T, Status>) -> Result<Response<T>, Status> {
        if let Err(status) = &result
            && status.code() != tonic::Code::Unavailable
        {
            // Anyone can cause these, so they are counted, and logged only on request.
            self.hub.metrics.refusals.get_or_create(&[("call", call)]).inc();
            tracing::debug!(call, "refused an agent: {}", status.message());
        }
        result.map(Response::new)
    }
}

fn caller<T>(hub: &Hub, request: &Request<T>) -> Result<Member, Status> {
    let member = request.peer_certs().and_then(|chain| hub.authority().member(&chain));
    member.ok_or_else(|| Status::unauthenticated("this call needs a cluster's certificate"))
}

#[tonic::async_trait]
impl Link for LinkService {
    type SyncStream = BoxStream<'static, Result<wire::FromHub, Status>>;

    async fn join(&self, request: Request<wire::JoinRequest>) -> Result<Response<wire::Identity>, Status> {
        self.answer("join", self.admit(request.into_inner()).await)
    }

    async fn renew(&self, request: Request<wire::RenewRequest>) -> Result<Response<wire::Identity>, Status> {
        let member = caller(&self.hub, &request);
        self.answer("renew", async { self.reissue(member?, &request.get_ref().csr).await }.await)
    }

    async fn sync(&self, request: Request<Streaming<wire::FromAgent>>) -> Result<Response<Self::SyncStream>, Status> {
        let member = caller(&self.hub, &request);
        let connection = request.extensions().get::<Arc<Connection>>().expect("the server adds it").clone();
        self.answer(
            "sync",
            async { stream::open(&self.hub, member?, connection, request.into_inner().into()).await }.await,
        )
    }
}
