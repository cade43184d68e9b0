//! One hook's checks, against one pod and nothing else.

use std::{net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use ballast_client::request::DEADLINE;
use ballast_core::{
    link::{Check, Probe},
    member::{
        typed::{Container, PodObject},
        view::{Pod, binding},
    },
    outcome::{Failure, FailureReason, Wait, WaitReason},
};
use http::{Request, header};
use http_body_util::Empty;
use hyper::body::Bytes;
use hyper_util::rt::TokioIo;
use kube::api::AttachParams;
use tokio::{io, net::TcpStream, time};

use crate::cluster::Api;

const PAUSE: Duration = Duration::from_millis(500);
const HTTP_DEADLINE: Duration = Duration::from_secs(10);

pub struct Subject {
    pub api: Api,
    pub namespace: Arc<str>,
    pub pod: Pod,
    /// Those of its set's template. The pod may have others in front of them, such as a mesh's proxy.
    pub containers: Vec<String>,
}

impl Subject {
    /// Tries each check, in order, until it passes or times out. `tell` hears why it has not passed yet.
    pub async fn pass(&self, phase: &str, checks: &[Check], tell: impl Fn(Wait)) -> Result<(), Failure> {
        for (place, check) in checks.iter().enumerate() {
            let (field, mut last) = (format!("{phase}[{place}]"), "it has not answered".to_owned());
            let waits = |why: &str| {
                tell(
                    WaitReason::Progressing
                        .because(format!("it has not passed yet: {why}"))
                        .on(self.pod.id())
                        .at(&field),
                );
            };
            let tries = async {
                waits(&last);
                while let Err(error) = self.probe(&check.probe).await {
                    last = format!("{error:#}");
                    waits(&last);
                    time::sleep(PAUSE).await;
                }
            };
            if time::timeout(check.timeout, tries).await.is_err() {
                let failure =
                    FailureReason::HookFailed.because(format!("it did not pass within {:?}: {last}", check.timeout));
                return Err(failure.on(self.pod.id()).at(field));
            }
        }
        Ok(())
    }

    async fn probe(&self, probe: &Probe) -> Result<()> {
        // A name or an address may have passed to another pod since the last try.
        let live = self.api.namespace(&self.namespace).get(&self.pod.id()).await?;
        let live = live.filter(|live| binding(live).uid == self.pod.uid).context("the pod is gone")?;
        match probe {
            Probe::HttpGet { port, path } => {
                let address = PodObject(&live).address().context("the pod has no address")?.parse()?;
                time::timeout(HTTP_DEADLINE, http_get(address, *port, path)).await.context("no reply")?
            }
            Probe::Exec { container, command } => {
                let running: Vec<&str> = PodObject(&live).spec().containers().filter_map(Container::name).collect();
                let own = self.containers.iter().map(String::as_str).find(|name| running.contains(name));
                let container = container.as_deref().or(own).or(running.first().copied());
                self.exec(container.unwrap_or_default(), command).await
            }
        }
    }

    /// The command's output is thrown away: it may hold secrets, and status is widely readable.
    async fn exec(&self, container: &str, command: &[String]) -> Result<()> {
        let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::namespaced(self.api.client.clone(), &self.namespace);
        let params = AttachParams::default().container(container).stderr(false);
        // The command may take as long as its check allows. A connection that never opens must not use that up.
        let opening = time::timeout(DEADLINE, pods.exec(&self.pod.name, command, &params));
        let mut process = match opening.await.context("the API server did not answer")? {
            Err(kube::Error::Api(status)) => bail!("{}", status.message),
            started => started?,
        };
        let (mut output, status) = process.stdout().zip(process.take_status()).context("the command has no streams")?;
        io::copy(&mut output, &mut io::sink()).await?;
        match status.await {
            Some(status) if status.status.as_deref() == Some("Success") => Ok(()),
            Some(status) => bail!("{}", status.message.unwrap_or_default()),
            None => bail!("the connection closed before the command ended"),
        }
    }
}

/// Passes on 2xx. A redirect is not followed, since it could lead anywhere.
async fn http_get(address: IpAddr, port: u16, path: &str) -> Result<()> {
    let stream = TcpStream::connect((address, port)).await?;
    let host = stream.peer_addr()?.to_string();
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let _connection = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(connection));
    let request = Request::get(path).header(header::HOST, host).body(Empty::<Bytes>::new())?;
    let status = sender.send_request(request).await?.status();
    ensure!(status.is_success(), "GET {path} gave {status}");
    Ok(())
}
