use std::{
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use ballast_core::{
    bundle::Bundle,
    findings::Findings,
    id::PermitId,
    link::{Assignment, Availability, Goal, Hold, Report},
    outcome::{Outcome, WaitReason},
    selector::Labels,
    spec::WorkloadStatus,
};
use ballast_lab::{Lab, eventually, free_port};
use ballast_proto::{
    ClientIdentity, JoinToken, KeyRequest, PROTOCOL, Trust, agent_capabilities, decode_assignment, dial,
    wire::{self, FromAgent, FromHub, from_agent::Message as Up, from_hub::Message as Down, link_client::LinkClient},
};
use ballast_resources::{FleetWorkload, join};
use clap::Parser;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    config::Kubeconfig,
};
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status, Streaming, transport::Channel};

use super::{NAMESPACE, hub_with_crds};
use crate::{Options, api, metrics::Metrics};

pub struct Site {
    pub lab: Lab,
    pub client: Client,
}

pub struct Replica {
    pub address: String,
    metrics: Metrics,
    stop: oneshot::Sender<()>,
    task: JoinHandle<anyhow::Result<()>>,
}

impl Replica {
    pub async fn leads(&self) {
        eventually("the replica to lead", || async { Ok((self.metrics.leader.get() == 1).then_some(())) })
            .await
            .unwrap();
    }

    pub async fn stop(self) {
        drop(self.stop);
        self.task.await.unwrap().unwrap();
    }
}

impl Site {
    pub async fn start() -> (Self, Replica) {
        let lab = hub_with_crds().await;
        let site = Self { client: lab.cluster("hub").client(), lab };
        let replica = site.replica().await;
        replica.leads().await;
        eventually("the address to be published", || async { Ok(join::hub_info(&site.client, NAMESPACE).await.ok()) })
            .await
            .unwrap();
        (site, replica)
    }

    pub async fn replica(&self) -> Replica {
        self.replica_with(&[]).await
    }

    pub async fn replica_with(&self, flags: &[&str]) -> Replica {
        self.replica_through(self.lab.cluster("hub").kubeconfig(), flags).await
    }

    pub async fn replica_through(&self, kubeconfig: &Path, flags: &[&str]) -> Replica {
        let address = format!("127.0.0.1:{}", free_port());
        let options =
            Options::parse_from(["controller", "--listen", &address, "--advertise", "127.0.0.1:1"].iter().chain(flags));
        let kubeconfig = Kubeconfig::read_from(kubeconfig).unwrap();
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
        let client = ballast_client::for_daemon(config, api::NAME).unwrap();
        let (metrics, (stop, stopped)) = (Metrics::register(&mut Default::default()), oneshot::channel());
        let listener = crate::server::listen(options.listen).unwrap();
        let task = tokio::spawn(crate::run(client, listener, options, metrics.clone(), Default::default(), stopped));
        Replica { address, metrics, stop, task }
    }

    pub async fn invite(&self, cluster: &str, valid_for: Duration) -> JoinToken {
        join::invite(&self.client, NAMESPACE, cluster, &Labels::new(), valid_for).await.unwrap()
    }

    pub async fn member(&self, replica: &Replica, cluster: &str) -> Credentials {
        redeem(replica, &self.invite(cluster, Duration::from_mins(1)).await, &KeyRequest::generate().unwrap())
            .await
            .unwrap()
    }

    pub fn workloads(&self) -> Api<FleetWorkload> {
        Api::namespaced(self.client.clone(), NAMESPACE)
    }

    pub async fn apply(&self, name: &str, image: &str, extra: &Value) {
        let set = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": {"image": image}});
        let mut spec = json!({"clusters": {}, "manifests": [set]});
        spec.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        let workload = Patch::Apply(
            json!({"apiVersion": "ballast.dev/v1alpha1", "kind": "FleetWorkload", "metadata": {"name": name}, "spec": spec}),
        );
        self.workloads().patch(name, &PatchParams::apply("test"), &workload).await.unwrap();
    }

    /// Waits for a status of the workload's present generation that gives this reason.
    pub async fn status(&self, name: &str, reason: &str) -> WorkloadStatus {
        let read = || async {
            let workload = self.workloads().get(name).await?;
            let status = workload.status.filter(|it| Some(it.observed_generation) == workload.metadata.generation);
            Ok(status.filter(|it| it.conditions[0].reason == reason))
        };
        eventually(&format!("{name} to say {reason}"), read).await.unwrap()
    }

    /// What controllers have written, but for the Lease.
    pub fn writes_since(&self, since: SystemTime) -> Vec<String> {
        let writes = self.lab.cluster("hub").writes_since(since).unwrap().into_iter();
        writes.filter(|it| it.user_agent == api::NAME && it.resource != "leases").map(|it| it.resource).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Credentials {
    pub key: String,
    pub identity: wire::Identity,
}

pub async fn redeem(replica: &Replica, token: &JoinToken, key: &KeyRequest) -> Result<Credentials, Status> {
    let channel = dial(&replica.address, Trust::Fingerprint(token.fingerprint), None).await.unwrap();
    let request =
        wire::JoinRequest { cluster: token.cluster.to_string(), secret: token.secret.clone(), csr: key.csr.clone() };
    Ok(Credentials { key: key.key.clone(), identity: LinkClient::limited(channel).join(request).await?.into_inner() })
}

pub fn hello(instance: &str) -> wire::Hello {
    wire::Hello {
        protocol: PROTOCOL,
        instance: instance.into(),
        capacity: 10,
        capabilities: agent_capabilities(),
        ..Default::default()
    }
}

impl Credentials {
    pub async fn dial(&self, replica: &Replica) -> Result<LinkClient<Channel>, Status> {
        let identity = ClientIdentity { certificate: &self.identity.certificate, key: &self.key };
        let channel = dial(&replica.address, Trust::Bundle(&self.identity.ca_bundle), Some(identity)).await;
        channel.map(LinkClient::limited).map_err(|error| Status::unavailable(error.to_string()))
    }

    /// Connects, says what it knows, and syncs.
    pub async fn connect(&self, replica: &Replica, known: &[Report]) -> Agent {
        self.connect_with(replica, hello("one"), known).await
    }

    pub async fn connect_with(&self, replica: &Replica, hello: wire::Hello, known: &[Report]) -> Agent {
        let open = || async {
            match async { Agent::open(self.dial(replica).await?, hello.clone()).await }.await {
                Err(status) if status.code() == Code::Unavailable => Ok(None),
                opened => Ok(Some(opened?)),
            }
        };
        let agent = eventually("the stream to open", open).await.unwrap();
        agent.send(Up::Reports(wire::Reports { reports: known.iter().map(Into::into).collect() }));
        agent.send(Up::Synced(wire::Synced {}));
        agent
    }
}

/// Knows one workload at a time.
#[derive(Debug)]
pub struct Agent {
    pub welcome: wire::Welcome,
    up: mpsc::UnboundedSender<FromAgent>,
    down: Streaming<FromHub>,
    pub held: Option<Arc<Bundle>>,
    answered: Option<PermitId>,
}

impl Agent {
    pub async fn open(mut client: LinkClient<Channel>, hello: wire::Hello) -> Result<Self, Status> {
        let (up, outgoing) = mpsc::unbounded_channel();
        up.send(Up::Hello(hello).into()).unwrap();
        let mut down = client.sync(UnboundedReceiverStream::new(outgoing)).await?.into_inner();
        let Some(Down::Welcome(welcome)) = down.message().await?.unwrap().message else { panic!("no welcome") };
        Ok(Self { welcome, up, down, held: None, answered: None })
    }

    pub fn send(&self, message: Up) {
        self.up.send(message.into()).unwrap();
    }

    /// A kind of message from a later release, which reads as none.
    pub fn send_unknown(&self) {
        self.up.send(FromAgent { message: None }).unwrap();
    }

    /// The next assignment, as it was sent.
    pub async fn next(&mut self) -> Result<wire::Assignment, Status> {
        loop {
            let message =
                tokio::time::timeout(Duration::from_secs(30), self.down.message()).await.expect("the hub is silent");
            if let Some(Down::Assignment(message)) = message?.expect("the hub says why it hangs up").message {
                return Ok(message);
            }
        }
    }

    /// Skips assignments until one is as wanted, or the stream ends.
    pub async fn until(&mut self, wanted: impl Fn(&Assignment) -> bool) -> Result<Assignment, Status> {
        loop {
            let assignment = decode_assignment(self.next().await?, self.held.as_ref())?;
            if let Goal::Run(bundle) = &assignment.goal {
                self.held = Some(bundle.clone());
            }
            if wanted(&assignment) {
                return Ok(assignment);
            }
        }
    }

    pub fn report(&self, assignment: &Assignment, outcome: Outcome, hold: Option<Hold>) -> Report {
        let asks = matches!(&outcome, Outcome::Waiting(wait) if wait.reason == WaitReason::Permit);
        let report = Report {
            workload: assignment.workload.clone(),
            attempt: assignment.attempt.clone(),
            outcome,
            findings: asks.then(|| Arc::new(Findings::default())),
            answered: self.answered,
            hold,
            last_good: None,
            deployed: None,
            availability: Availability::Available,
            notes: Vec::new(),
        };
        self.send(Up::Reports(wire::Reports { reports: vec![(&report).into()] }));
        report
    }

    /// Passes the preflight of a revision.
    pub async fn ask(&mut self, revision: u64) -> Report {
        let assignment = self.until(|it| it.attempt.revision.0 == revision).await.unwrap();
        self.report(&assignment, Outcome::Waiting(WaitReason::Permit.because("ready to start")), None)
    }

    /// Waits for a permit, and takes it.
    pub async fn begin(&mut self) -> (Assignment, Report) {
        let assignment = self.until(|it| it.grant.as_ref().is_some_and(|grant| grant.plan.is_some())).await.unwrap();
        self.answered = assignment.grant.as_ref().map(|grant| grant.permit);
        let report =
            self.report(&assignment, Outcome::Waiting(WaitReason::Progressing.because("begun")), Some(Hold::Changing));
        (assignment, report)
    }

    pub async fn roll(&mut self) -> Report {
        let (assignment, _) = self.begin().await;
        self.report(&assignment, Outcome::Done, None)
    }
}
