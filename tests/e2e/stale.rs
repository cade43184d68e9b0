//! Messages that arrive late, from a scripted agent to the real controller and from a scripted hub to a real agent.

use std::sync::{Arc, Mutex};

use ballast_cli::sandbox::{NAMESPACE, loopback};
use ballast_core::{
    bundle::{Bundle, Manifest},
    id::{Attempt, PermitId, Revision, WorkloadKey},
    link::{Assignment, Goal, Grant, Policy, Report},
    outcome::Outcome,
    plan::plan,
};
use ballast_proto::{
    PROTOCOL, SERVER_NAME, encode_assignment,
    wire::{self, FromAgent, FromHub, from_agent, from_hub, link_server},
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{
    Request, Response, Status, Streaming,
    transport::{Identity, Server, ServerTlsConfig},
};

use crate::{harness::*, support::puppet::Puppet};

#[tokio::test]
async fn an_old_report_of_success_is_ignored() {
    let case = Private::one("old-report").await;
    let token = fleet().await.invite("old-report-0", &[("case", "old-report")]).await.unwrap();
    let mut puppet = Puppet::join(&token).await.unwrap().connect(&mut Default::default()).await.unwrap();
    let db = Workload::db().replicas(1);
    case.apply(&db).await;
    let success = puppet.obey_until(|report| report.outcome == Outcome::Done).await.unwrap();
    puppet.send(std::slice::from_ref(&success)).unwrap();
    puppet.memory.reports.insert(success.workload.clone(), success.clone());
    case.ready("db").await;

    // The puppet goes first, and is still at work when its success with the last revision is heard again.
    case.a().link.cut();
    case.reports("Unreachable").await;
    let witness = case.witness().await;
    case.apply(&db.image("2")).await;
    puppet
        .obey_until(|report| report.outcome == Outcome::Done && report.attempt.revision == Revision(2))
        .await
        .unwrap();
    puppet.send(&[success]).unwrap();
    case.a().link.restore();
    case.reports("Permit").await;
    witness.assert_untouched().await;
    assert_eq!(case.status("db").await.unwrap().clusters.ready, 0);
}

type Down = mpsc::UnboundedSender<Result<FromHub, Status>>;

/// Hands each stream to the test.
struct ScriptedHub(mpsc::UnboundedSender<(Streaming<FromAgent>, Down)>);

#[tonic::async_trait]
impl link_server::Link for ScriptedHub {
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

#[tokio::test]
async fn an_old_plan_or_a_deposed_leader_is_refused() {
    let case = Private::one("old-plan").await;
    case.roll_out(&Workload::db()).await;
    let witness = case.witness().await;

    let authority = Objects::new(fleet().await.hub(), NAMESPACE).get("Secret", "ballast-ca").await;
    let [ca, ca_key] = ["tls.crt", "tls.key"].map(|key| secret_value(&authority, key));
    let issuer = rcgen::Issuer::from_ca_cert_pem(&ca, rcgen::KeyPair::from_pem(&ca_key).unwrap()).unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let certificate = rcgen::CertificateParams::new([SERVER_NAME.into()]).unwrap().signed_by(&key, &issuer).unwrap();
    let tls = ServerTlsConfig::new().identity(Identity::from_pem(certificate.pem() + &ca, key.serialize_pem()));
    let (address, (sender, mut streams)) = (loopback(), mpsc::unbounded_channel());
    tokio::spawn(
        Server::builder()
            .tls_config(tls)
            .unwrap()
            .add_service(link_server::LinkServer::new(ScriptedHub(sender)))
            .serve(address),
    );
    case.a().link.retarget(address);
    case.a().link.cut();
    case.a().link.restore();

    const EPOCH: u64 = 1 << 40;
    let latest = Arc::new(Mutex::new(None::<Report>));
    let mut accept = async |epoch| {
        let (mut up, down): (Streaming<FromAgent>, Down) = streams.recv().await.unwrap();
        let welcome = wire::Welcome { protocol: PROTOCOL, epoch, ca_bundle: ca.clone(), ..wire::Welcome::default() };
        down.send(Ok(from_hub::Message::Welcome(welcome).into())).unwrap();
        let latest = latest.clone();
        tokio::spawn(async move {
            while let Ok(Some(message)) = up.message().await {
                if let Some(from_agent::Message::Reports(mut batch)) = message.message {
                    *latest.lock().unwrap() = batch.reports.pop().map(|report| report.try_into().unwrap());
                }
            }
        });
        move |assignment: &Assignment| {
            drop(down.send(Ok(from_hub::Message::Assignment(encode_assignment(assignment, None)).into())))
        }
    };
    let assignment = |revision, replicas| {
        let manifests =
            Workload::db().replicas(replicas).manifests().iter().map(|it| Manifest::new(it).unwrap().into()).collect();
        Assignment {
            workload: WorkloadKey::new("old-plan", "db"),
            attempt: Attempt { revision: Revision(revision), ..Attempt::default() },
            goal: Goal::Run(Bundle { manifests, ..Bundle::default() }.into()),
            policy: Arc::default(),
            paused: false,
            approved: false,
            revision_id: None,
            returns_to: None,
            grant: None,
            traceparent: String::new(),
        }
    };
    let reported = async |revision| {
        case.until("a report", async || {
            latest.lock().unwrap().clone().filter(|it| it.attempt.revision == Revision(revision))
        })
        .await
    };

    // A scale-down is planned, and undone under a later permit. Then its plan arrives.
    let send = accept(EPOCH).await;
    send(&assignment(2, 1));
    let scale_down = Arc::new(plan(&reported(2).await.findings.unwrap(), &Policy::default()));
    let granted = |epoch, serial| Assignment {
        grant: Some(Grant { permit: PermitId { epoch, serial }, plan: Some(scale_down.clone()) }),
        ..assignment(2, 1)
    };
    send(&Assignment {
        grant: Some(Grant { permit: PermitId { epoch: EPOCH, serial: 2 }, plan: None }),
        ..assignment(3, 3)
    });
    reported(3).await;
    send(&granted(EPOCH, 1));
    assert_eq!(reported(2).await.hold, None);
    witness.assert_untouched().await;

    // The agent restarts, so it has forgotten that permit; and the last leader but one finds it.
    case.a().agent.restart().unwrap();
    accept(EPOCH - 1).await(&granted(EPOCH - 1, 9));
    witness.assert_untouched().await;
    assert_contains(&case.a().agent.log(), "has been seen");

    // A hub of another protocol is not obeyed either.
    let (_up, down) = streams.recv().await.unwrap();
    let welcome = wire::Welcome { protocol: PROTOCOL + 1, epoch: EPOCH, ca_bundle: ca, ..wire::Welcome::default() };
    let grant = encode_assignment(&granted(EPOCH, 9), None);
    for message in [from_hub::Message::Welcome(welcome), from_hub::Message::Assignment(grant)] {
        down.send(Ok(message.into())).unwrap();
    }
    witness.assert_untouched().await;
    assert_contains(&case.a().agent.log(), &format!("the hub speaks protocol {} and this agent", PROTOCOL + 1));
}

#[tokio::test]
async fn a_plan_to_delete_spares_a_set_that_has_been_replaced_since() {
    let case = Private::one("replaced").await;
    let member = case.member("a");
    case.roll_out(&Workload::db().sets(WHEN_DELETED, "Delete").spec("/deletionPolicy", "Delete")).await;
    case.hub.delete("FleetWorkload", "db").await;
    case.reports("Approval").await;

    case.a().agent.process().freeze().unwrap();
    case.ballast(&["approve", "db"]).await;
    member.delete("StatefulSet", "db").await;
    let uid = member.create_as("someone", &stateful_set("db")).await["metadata"]["uid"].take();
    case.a().agent.process().thaw().unwrap();
    case.gone(&case.hub, "FleetWorkload", "db").await;
    let set = member.get("StatefulSet", "db").await;
    assert!(set["metadata"]["uid"] == uid && !set.is_terminating());
}
