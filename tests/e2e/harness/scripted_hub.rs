//! A hub that says what a test tells it to, in place of the controller that a real agent has joined.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use ballast_cli::sandbox::{NAMESPACE, loopback};
use ballast_core::{
    bundle::{Bundle, Manifest},
    id::{Attempt, Revision, WorkloadKey},
    link::{Assignment, Goal, Policy, Report},
};
use ballast_proto::{
    PROTOCOL, SERVER_NAME, encode_assignment, hub_capabilities,
    wire::{self, FromAgent, FromHub, from_agent, from_hub, link_server},
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{
    Request, Response, Status, Streaming,
    transport::{Identity, Server, ServerTlsConfig},
};

use super::{Case, Objects, Private, Workload, fleet, secret_value};

type Down = mpsc::UnboundedSender<Result<FromHub, Status>>;

pub struct ScriptedHub {
    ca: String,
    streams: mpsc::UnboundedReceiver<(Streaming<FromAgent>, Down)>,
}

pub struct ScriptedStream {
    down: Down,
    /// The latest of each workload, by its name.
    reports: Arc<Mutex<HashMap<String, Report>>>,
}

impl ScriptedHub {
    pub async fn take_over(case: &Private) -> Self {
        let authority = Objects::new(fleet().await.hub(), NAMESPACE).get("Secret", "ballast-ca").await;
        let [ca, ca_key] = ["tls.crt", "tls.key"].map(|key| secret_value(&authority, key));
        let issuer = rcgen::Issuer::from_ca_cert_pem(&ca, rcgen::KeyPair::from_pem(&ca_key).unwrap()).unwrap();
        let key = rcgen::KeyPair::generate().unwrap();
        let certificate =
            rcgen::CertificateParams::new([SERVER_NAME.into()]).unwrap().signed_by(&key, &issuer).unwrap();
        let tls = ServerTlsConfig::new().identity(Identity::from_pem(certificate.pem() + &ca, key.serialize_pem()));
        let (address, (sender, streams)) = (loopback(), mpsc::unbounded_channel());
        tokio::spawn(
            Server::builder()
                .tls_config(tls)
                .unwrap()
                .add_service(link_server::LinkServer::new(Service(sender)))
                .serve(address),
        );
        case.a().link.retarget(address);
        case.a().link.cut();
        case.a().link.restore();
        Self { ca, streams }
    }

    pub fn welcome(&self, epoch: u64) -> wire::Welcome {
        let (ca_bundle, capabilities) = (self.ca.clone(), hub_capabilities());
        wire::Welcome { protocol: PROTOCOL, epoch, ca_bundle, capabilities, ..wire::Welcome::default() }
    }

    pub async fn accept(&mut self, welcome: wire::Welcome) -> ScriptedStream {
        let (mut up, down) = self.streams.recv().await.unwrap();
        let stream = ScriptedStream { down, reports: Arc::default() };
        stream.send(from_hub::Message::Welcome(welcome).into());
        let latest = stream.reports.clone();
        tokio::spawn(async move {
            while let Ok(Some(message)) = up.message().await {
                if let Some(from_agent::Message::Reports(batch)) = message.message {
                    let reports = batch.reports.into_iter().map(|report| Report::try_from(report).unwrap());
                    latest.lock().unwrap().extend(reports.map(|report| (report.workload.name.to_string(), report)));
                }
            }
        });
        stream
    }
}

impl ScriptedStream {
    /// The agent may have hung up.
    pub fn send(&self, message: FromHub) {
        self.down.send(Ok(message)).ok();
    }

    pub fn assign(&self, assignment: &Assignment) {
        self.send(from_hub::Message::Assignment(encode_assignment(assignment, None)).into());
    }

    /// Waits until the latest report of this assignment's attempt is as wanted.
    pub async fn reported(&self, case: &Case, of: &Assignment, wanted: impl Fn(&Report) -> bool) -> Report {
        let latest = || self.reports.lock().unwrap().get(&*of.workload.name).cloned();
        case.until("a report", async || latest().filter(|it| it.attempt == of.attempt && wanted(it))).await
    }
}

/// To run the workload's manifests, with no `settle`.
pub fn assignment(case: &Case, mut workload: Workload, revision: u64) -> Assignment {
    let manifests = workload.manifests().iter().map(|it| Manifest::new(it).unwrap().into()).collect();
    Assignment {
        policy: Policy { settle: Default::default(), ..Policy::default() }.into(),
        ..Assignment::new(
            WorkloadKey::new(&case.namespace, &workload.name),
            Attempt { revision: Revision(revision), ..Attempt::default() },
            Goal::Run(Bundle { manifests, ..Bundle::default() }.into()),
        )
    }
}

/// Hands each stream to the test.
struct Service(mpsc::UnboundedSender<(Streaming<FromAgent>, Down)>);

#[tonic::async_trait]
impl link_server::Link for Service {
    type SyncStream = UnboundedReceiverStream<Result<FromHub, Status>>;

    async fn join(&self, _: Request<wire::JoinRequest>) -> Result<Response<wire::Identity>, Status> {
        Err(Status::unavailable("not in the script"))
    }

    async fn renew(&self, _: Request<wire::RenewRequest>) -> Result<Response<wire::Identity>, Status> {
        Err(Status::unavailable("not in the script"))
    }

    async fn sync(&self, request: Request<Streaming<FromAgent>>) -> Result<Response<Self::SyncStream>, Status> {
        let (down, stream) = mpsc::unbounded_channel();
        self.0.send((request.into_inner(), down)).map_err(|_| Status::unavailable("the script has ended"))?;
        Ok(Response::new(stream.into()))
    }
}
