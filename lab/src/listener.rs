//! A loopback listener whose connections end with it.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

pub(crate) struct Listener {
    pub address: SocketAddr,
    _accepting: JoinSet<()>,
}

impl Listener {
    pub(crate) fn start<F>(runtime: &Handle, serve: impl Fn(TcpStream) -> F + Send + 'static) -> Result<Self>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let _on_runtime = runtime.enter();
        let socket = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.set_nonblocking(true)?;
        let socket = TcpListener::from_std(socket)?;
        let address = socket.local_addr()?;

        let mut accepting = JoinSet::new();
        accepting.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    accepted = socket.accept() => match accepted.and_then(|(it, _)| it.set_nodelay(true).map(|()| it)) {
                        Ok(stream) => drop(connections.spawn(serve(stream))),
                        Err(error) => tracing::warn!(%address, %error, "cannot accept a connection"),
                    },
                    Some(ended) = connections.join_next() => tracing::debug!(%address, ?ended, "a connection ended"),
                }
            }
        });
        Ok(Self { address, _accepting: accepting })
    }
}
