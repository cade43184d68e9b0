//! A TCP proxy that can be cut, stalled or made to lose one direction.

use std::net::SocketAddr;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::listener::Listener;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the side that dialled to the target.
    Up,
    Down,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Open,
    Cut,
    Blackhole,
    Hold(Direction),
}

#[derive(Clone, Copy)]
struct Link {
    target: SocketAddr,
    mode: Mode,
    /// Counted, so that a cut is not missed when `restore` follows at once.
    cuts: u64,
}

/// Closes its connections when dropped.
pub struct LinkProxy {
    link: watch::Sender<Link>,
    listener: Listener,
}

impl LinkProxy {
    /// Runs on the caller's runtime.
    pub async fn start(target: SocketAddr) -> Result<Self> {
        let (link, state) = watch::channel(Link { target, mode: Mode::Open, cuts: 0 });
        let listener = Listener::start(&Handle::current(), move |stream| relay(stream, state.clone()))?;
        Ok(Self { link, listener })
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    /// Closes every connection, and each new one as it comes.
    pub fn cut(&self) {
        self.link.send_modify(|link| (link.mode, link.cuts) = (Mode::Cut, link.cuts + 1));
    }

    /// Keeps connections open and forwards nothing, not even a close. What was sent arrives after `restore`.
    pub fn blackhole(&self) {
        self.link.send_modify(|link| link.mode = Mode::Blackhole);
    }

    /// Throws away what goes one way. A connection that has lost bytes is closed when the hold ends.
    pub fn hold(&self, direction: Direction) {
        self.link.send_modify(|link| link.mode = Mode::Hold(direction));
    }

    pub fn restore(&self) {
        self.link.send_modify(|link| link.mode = Mode::Open);
    }

    /// Sends new connections elsewhere, as a Service does after a failover.
    pub fn retarget(&self, target: SocketAddr) {
        self.link.send_modify(|link| link.target = target);
    }
}

async fn relay(mut client: TcpStream, mut link: watch::Receiver<Link>) -> Result<()> {
    let cuts = link.borrow().cuts;
    let mut state = link.clone();
    let relaying = async {
        let target = state.wait_for(|link| link.mode != Mode::Blackhole).await?.target;
        let mut server = TcpStream::connect(target).await?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::try_join!(
            pump(from_client, to_server, Direction::Up, state.clone()),
            pump(from_server, to_client, Direction::Down, state.clone()),
        )?;
        Ok(())
    };
    tokio::select! {
        biased;
        _ = link.wait_for(|link| link.mode == Mode::Cut || link.cuts != cuts) => Ok(()),
        ended = relaying => ended,
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    direction: Direction,
    mut link: watch::Receiver<Link>,
) -> Result<()> {
    let mut buffer = vec![0; 16 * 1024];
    loop {
        let read = from.read(&mut buffer).await;
        let mode = link.wait_for(|link| link.mode != Mode::Blackhole).await?.mode;
        if mode == Mode::Hold(direction) {
            let discard = async {
                while from.read(&mut buffer).await.is_ok_and(|length| length > 0) {}
                std::future::pending::<()>().await
            };
            tokio::select! {
                () = discard => {}
                _ = link.wait_for(|link| matches!(link.mode, Mode::Open | Mode::Cut)) => {}
            }
            anyhow::bail!("bytes were lost");
        }
        match read? {
            0 => return Ok(to.shutdown().await?),
            length => to.write_all(&buffer[..length]).await?,
        }
    }
}
