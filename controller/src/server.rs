//! The one TLS listener, and the gRPC services behind it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use ballast_proto::{
    CONNECT_TIMEOUT, KEEPALIVE_INTERVAL, KEEPALIVE_TIMEOUT, MAX_MESSAGE_BYTES, wire::link_server::LinkServer,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, mpsc},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{service::Routes, transport::Server};

use crate::{hub::Hub, link::LinkService, operator};

const MAX_HANDSHAKES: usize = 4096;
const MAX_STREAMS_PER_CONNECTION: u32 = 16;
/// For the one call of the link that anyone may make.
const MAX_JOIN_BYTES: usize = 16 << 10;

/// Every service is added here. A client certificate is optional and may be anyone's, so each must check who is calling.
fn routes(hub: &Hub) -> Routes {
    let link = LinkServer::new(LinkService::new(hub.clone())).max_encoding_message_size(MAX_MESSAGE_BYTES);
    let routes = operator::mount(Routes::new(link.clone().max_decoding_message_size(MAX_MESSAGE_BYTES)), hub);
    let small = link.max_decoding_message_size(MAX_JOIN_BYTES);
    let router = routes.into_axum_router().route_service("/ballast.v1alpha1.Link/Join", small.clone());
    router.route_service("/ballast.v1alpha1.Link/Renew", small).into()
}

pub async fn serve(listener: TcpListener, hub: Hub) -> Result<()> {
    let (accepted, connections) = mpsc::channel(64);
    let server = Server::builder()
        .http2_keepalive_interval(Some(KEEPALIVE_INTERVAL))
        .http2_keepalive_timeout(Some(KEEPALIVE_TIMEOUT))
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .add_routes(routes(&hub))
        .serve_with_incoming(ReceiverStream::new(connections));
    tokio::select! {
        ended = server => ended.context("the gRPC server failed"),
        ended = accept(listener, hub, accepted) => ended,
    }
}

/// Each handshake uses the CA as it is then, and has a task of its own so that a slow one holds up no other.
async fn accept(
    listener: TcpListener,
    hub: Hub,
    accepted: mpsc::Sender<Result<TlsStream<TcpStream>, Infallible>>,
) -> Result<()> {
    let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    loop {
        let turn = handshakes.clone().acquire_owned().await?;
        let (tcp, peer) = match listener.accept().await {
            Ok(connection) => connection,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let (tls, accepted) = (TlsAcceptor::from(hub.authority().tls.clone()), accepted.clone());
        let handshake = async move {
            tcp.set_nodelay(true)?;
            let stream = tokio::time::timeout(CONNECT_TIMEOUT, tls.accept(tcp)).await??;
            accepted.send(Ok(stream)).await.ok().context("the server has stopped")
        };
        tokio::spawn(async move {
            if let Err(error) = handshake.await {
                tracing::debug!(%peer, "no TLS handshake: {error:#}");
            }
            drop(turn);
        });
    }
}
