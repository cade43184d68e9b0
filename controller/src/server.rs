//! The one TLS listener, and the gRPC services behind it.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use ballast_proto::{CONNECT_TIMEOUT, KEEPALIVE_INTERVAL, KEEPALIVE_TIMEOUT};
use hyper::{Request, body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tonic::{service::Routes, transport::server::Connected};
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
/// For the calls that anyone may make.
pub const MAX_OPEN_CALL_BYTES: usize = 16 << 10;

pub fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    ballast_telemetry::listen(address, BACKLOG)
}

/// Every service is added here. A client certificate is optional and may be anyone's, so each must check who is calling.
fn routes(hub: &Hub) -> Routes {
    operator::mount(link::mount(Routes::default(), hub), hub).prepare()
}

/// Each connection uses the CA as it is then, and has a task of its own so that a slow one holds up no other.
pub async fn serve(listener: TcpListener, hub: Hub) -> Infallible {
    let (routes, limiter) = (routes(&hub), Arc::new(ConnectionLimiter::default()));
    loop {
        let (tcp, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let connection = limiter.admit().await;
        let (tls, routes) = (TlsAcceptor::from(hub.authority().tls.clone()), routes.clone());
        tokio::spawn(async move {
            let ended = connection.evicted.run_until_cancelled(converse(tcp, tls, routes, &connection)).await;
            if let Some(Err(error)) = ended {
                tracing::debug!(%peer, "a connection has failed: {error:#}");
            }
        });
    }
}

async fn converse(tcp: TcpStream, tls: TlsAcceptor, routes: Routes, connection: &Arc<Connection>) -> Result<()> {
    tcp.set_nodelay(true)?;
    // Boxed, since hyper's state has room for several of it.
    let stream = Box::new(Box::pin(tokio::time::timeout(CONNECT_TIMEOUT, tls.accept(tcp))).await??);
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
