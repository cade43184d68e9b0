//! The bytes between agents and controllers. TLS, HTTP/2 and gRPC above them are the real ones.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    task::{Context, Poll},
    time::Duration,
};

use ballast_proto::{Connecting, Network, Socket};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf, duplex, split},
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tokio_stream::{StreamExt, wrappers::UnboundedReceiverStream};
use tokio_util::sync::CancellationToken;
use tonic::transport::server::{Connected, TcpConnectInfo};

use crate::{chance, daemons::Process};

const BUFFER: usize = 16 << 10;

/// Sends a member's connections to each controller that is alive in turn, leader or not.
#[derive(Default)]
pub struct Balancer(Mutex<Vec<(Process, mpsc::UnboundedSender<Accepted>)>>);

impl Balancer {
    pub fn listen(&self, process: &Process) -> impl ballast_controller::Listener + use<> {
        let (sender, accepted) = mpsc::unbounded_channel();
        self.0.lock().unwrap().push((process.clone(), sender));
        UnboundedReceiverStream::new(accepted).map(Ok).chain(tokio_stream::pending())
    }

    fn connect(&self, turn: usize) -> io::Result<(Process, DuplexStream)> {
        let mut controllers = self.0.lock().unwrap();
        controllers.retain(|(process, _)| !process.dead.is_cancelled());
        if controllers.is_empty() {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let ((process, listener), (near, far)) = (controllers[turn % controllers.len()].clone(), duplex(BUFFER));
        listener.send(Accepted(far)).map_err(|_| io::ErrorKind::ConnectionRefused)?;
        Ok((process, near))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Direction {
    Up,
    Down,
}

/// One member's way to the hub.
pub struct Link {
    balancer: Arc<Balancer>,
    /// In each direction, nothing gets through until then.
    blocked_until: Mutex<[Instant; 2]>,
    cut: Mutex<CancellationToken>,
    dials: AtomicUsize,
}

impl Link {
    pub fn new(balancer: Arc<Balancer>) -> Arc<Self> {
        Arc::new(Self {
            balancer,
            blocked_until: Mutex::new([Instant::now(); 2]),
            cut: Mutex::default(),
            dials: chance::below(2).into(),
        })
    }

    pub fn network(self: &Arc<Self>, agent: &Process) -> Arc<dyn Network> {
        Arc::new(Dialler { link: self.clone(), agent: agent.clone() })
    }

    pub fn block(&self, direction: Direction, lasting: Duration) {
        self.blocked_until.lock().unwrap()[direction as usize] = Instant::now() + lasting;
    }

    pub fn mend(&self) {
        let mut blocked_until = self.blocked_until.lock().unwrap();
        if blocked_until.iter().any(|until| *until > Instant::now()) {
            *blocked_until = [Instant::now(); 2];
            self.cut();
        }
    }

    /// Breaks its connections. What was on its way is lost.
    pub fn cut(&self) {
        std::mem::take(&mut *self.cut.lock().unwrap()).cancel();
    }

    async fn carry(&self, way: Direction, mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
        let mut bytes = Vec::with_capacity(BUFFER);
        while from.read_buf(&mut bytes).await.is_ok_and(|count| count > 0) {
            let blocked_until = self.blocked_until.lock().unwrap()[way as usize];
            sleep_until(blocked_until.max(Instant::now()) + chance::millis(20)).await;
            if to.write_all(&bytes).await.is_err() {
                return;
            }
            bytes.clear();
        }
    }
}

struct Dialler {
    link: Arc<Link>,
    agent: Process,
}

impl Network for Dialler {
    fn connect(&self, _: &str) -> Connecting {
        let (link, agent) = (self.link.clone(), self.agent.clone());
        Box::pin(async move {
            let (controller, to_controller) = link.balancer.connect(link.dials.fetch_add(1, Ordering::Relaxed))?;
            let ((socket, to_agent), cut) = (duplex(BUFFER), link.cut.lock().unwrap().clone());
            tokio::spawn(async move {
                let ((from_agent, to_agent), (from_hub, to_hub)) = (split(to_agent), split(to_controller));
                tokio::select! {
                    biased;
                    () = cut.cancelled() => {}
                    () = agent.dead.cancelled() => {}
                    () = controller.dead.cancelled() => {}
                    () = link.carry(Direction::Up, from_agent, to_hub) => {}
                    () = link.carry(Direction::Down, from_hub, to_agent) => {}
                }
            });
            Ok(Box::new(socket) as Box<dyn Socket>)
        })
    }
}

/// The controller's end, which passes for TCP.
struct Accepted(DuplexStream);

impl Connected for Accepted {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        TcpConnectInfo { local_addr: None, remote_addr: None }
    }
}

impl AsyncRead for Accepted {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Accepted {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
