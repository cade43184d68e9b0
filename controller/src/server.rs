//! The one TLS listener, and the gRPC services behind it.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use ballast_proto::{CONNECT_TIMEOUT, KEEPALIVE_INTERVAL, KEEPALIVE_TIMEOUT, Socket};
use futures::{Stream, StreamExt};
use hyper::{Request, body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio_rustls::TlsAcceptor;
use tonic::{
    service::Routes,
    transport::server::{Connected, TcpConnectInfo, TcpIncoming},
};
use tower::ServiceExt;

use crate::{
    hub::Hub,
    limiter::{Connection, ConnectionLimiter},
    link, operator,
};

/// A whole fleet dials at once when its leader changes.
const BACKLOG: u32 = 4096;
const MAX_STREAMS_PER_CONNECTION: u32 = 16;
/// What a stream may send that nobody has read yet. Were it larger, h2 would cut off an agent whose many small reports
/// are waiting, as a flood of frames.
const WINDOW_BYTES: u32 = 64 << 10;

/// Connections as they come in, without end. They are TCP's, except in the simulation.
pub trait Listener: Stream<Item = io::Result<Self::Socket>> + Unpin + Send + 'static {
    type Socket: Socket + Connected<ConnectInfo = TcpConnectInfo> + 'static;
}

impl<L, S> Listener for L
where
    L: Stream<Item = io::Result<S>> + Unpin + Send + 'static,
    S: Socket + Connected<ConnectInfo = TcpConnectInfo> + 'static,
{
    type Socket = S;
}

pub fn listen(address: SocketAddr) -> Result<TcpIncoming> {
    let listener = ballast_telemetry::listen(address, BACKLOG);
    let listener = listener.with_context(|| format!("cannot listen on {address} (--listen)"))?;
    Ok(TcpIncoming::from(listener).with_nodelay(Some(true)))
}

/// Every service is added here. A client certificate is optional and may be anyone's, so each must check who is calling.
fn routes(hub: &Hub) -> Routes {
    operator::mount(link::mount(Routes::default(), hub), hub).prepare()
}

/// Each connection uses the CA as it is then, and has a task of its own so that a slow one holds up no other.
pub async fn serve(mut listener: impl Listener, hub: Hub) -> Infallible {
    let (routes, limiter) = (routes(&hub), Arc::new(ConnectionLimiter::default()));
    loop {
        let socket = match listener.next().await.expect("a listener has no end") {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let connection = limiter.admit().await;
        let (tls, routes) = (TlsAcceptor::from(hub.replica.authority().tls.clone()), routes.clone());
        tokio::spawn(async move {
            let peer = socket.connect_info().remote_addr().map(tracing::field::display);
            let ended = connection.evicted.run_until_cancelled(converse(socket, tls, routes, &connection)).await;
            if let Some(Err(error)) = ended {
                tracing::debug!(peer, "a connection has failed: {error:#}");
            }
        });
    }
}

async fn converse(
    socket: impl Socket + Connected<ConnectInfo = TcpConnectInfo> + 'static,
    tls: TlsAcceptor,
    routes: Routes,
    connection: &Arc<Connection>,
) -> Result<()> {
    // Boxed, since hyper's state has room for several of it.
    let stream = Box::new(Box::pin(tokio::time::timeout(CONNECT_TIMEOUT, tls.accept(socket))).await??);
    let (peer, connection) = (stream.connect_info(), connection.clone());
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        request.extensions_mut().insert(connection.clone());
        routes.clone().oneshot(request)
    });
    let served = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(KEEPALIVE_INTERVAL)
        .keep_alive_timeout(KEEPALIVE_TIMEOUT)
        .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
        .initial_stream_window_size(WINDOW_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    Ok(served.await?)
}
