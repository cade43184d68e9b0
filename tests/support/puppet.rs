//! A simulated agent. It speaks the real protocol over mutual TLS, has no cluster, and finishes each plan at once.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result};
use ballast_core::{
    bundle::Bundle,
    findings::{Findings, SetChange, SetFinding},
    id::{Attempt, PermitId, WorkloadKey},
    link::{Assignment, Availability, Goal, Preview, Report},
    member::{journal, permit},
    outcome::{Outcome, WaitReason},
};
use ballast_proto::{
    ClientIdentity, JoinToken, KeyRequest, PROTOCOL, Trust, agent_capabilities, decode_assignment, dial,
    wire::{self, FromAgent, FromHub, from_agent::Message as Up, from_hub::Message as Down, link_client::LinkClient},
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

/// A cluster's identity.
pub struct Puppet {
    pub address: String,
    key: String,
    identity: wire::Identity,
}

pub struct Session {
    up: mpsc::UnboundedSender<FromAgent>,
    down: tonic::Streaming<FromHub>,
    pub memory: Memory,
}

/// What outlasts a stream.
#[derive(Default)]
pub struct Memory {
    bundles: HashMap<WorkloadKey, Arc<Bundle>>,
    pub reports: HashMap<WorkloadKey, Report>,
}

impl Puppet {
    pub async fn join(token: &JoinToken) -> Result<Self> {
        let KeyRequest { key, csr } = KeyRequest::generate()?;
        let mut client = LinkClient::limited(dial(&token.address, Trust::Fingerprint(token.fingerprint), None).await?);
        let request = wire::JoinRequest { cluster: token.cluster.to_string(), secret: token.secret.clone(), csr };
        Ok(Self { address: token.address.clone(), key, identity: client.join(request).await?.into_inner() })
    }

    /// Opens a stream, and reports what an earlier one had reached.
    pub async fn connect(&self, memory: &mut Memory) -> Result<Session> {
        let identity = ClientIdentity { certificate: &self.identity.certificate, key: &self.key };
        let mut client =
            LinkClient::limited(dial(&self.address, Trust::Bundle(&self.identity.ca_bundle), Some(identity)).await?);
        let (up, outgoing) = mpsc::unbounded_channel();
        up.send(
            Up::Hello(wire::Hello {
                protocol: PROTOCOL,
                instance: "puppet".into(),
                capacity: 10,
                capabilities: agent_capabilities(),
                bundles: memory.bundles.iter().map(|(workload, bundle)| (workload, bundle.digest()).into()).collect(),
                ..Default::default()
            })
            .into(),
        )?;
        let down = client.sync(UnboundedReceiverStream::new(outgoing)).await?.into_inner();
        let session = Session { up, down, memory: std::mem::take(memory) };
        // A stream that has ended already shows when it is read.
        session.send(session.memory.reports.values()).ok();
        session.up.send(Up::Synced(wire::Synced {}).into()).ok();
        Ok(session)
    }
}

impl Session {
    pub fn send<'a>(&self, reports: impl IntoIterator<Item = &'a Report>) -> Result<()> {
        Ok(self
            .up
            .send(Up::Reports(wire::Reports { reports: reports.into_iter().map(Into::into).collect() }).into())?)
    }

    /// Answers the hub, up to the first report that `stop` accepts. That one is returned, and not sent.
    pub async fn obey_until(&mut self, stop: impl Fn(&Report) -> bool) -> Result<Report> {
        loop {
            match self.down.message().await?.context("the hub closed the stream")?.message {
                Some(Down::Assignment(message)) => {
                    let held = self.memory.bundles.get(&message.key()?).cloned();
                    let assignment = decode_assignment(message, held.as_ref())?;
                    if let Goal::Run(bundle) = &assignment.goal {
                        self.memory.bundles.insert(assignment.workload.clone(), bundle.clone());
                    }
                    let last = self.memory.reports.get(&assignment.workload);
                    let report = answer(&assignment, last);
                    if stop(&report) {
                        return Ok(report);
                    }
                    if last != Some(&report) {
                        self.send([&report])?;
                        self.memory.reports.insert(report.workload.clone(), report);
                    }
                }
                Some(Down::PreviewRequest(request)) => {
                    let assignment = decode_assignment(request.assignment.context("a preview of nothing")?, None)?;
                    let findings = answer(&assignment, None).findings.unwrap_or_default();
                    let preview = Preview::Passed { findings, differences: Vec::new(), notes: Vec::new() };
                    self.up.send(
                        Up::Previewed(wire::Previewed {
                            id: request.id,
                            preview: Some((&preview).into()),
                            needs: Vec::new(),
                        })
                        .into(),
                    )?;
                }
                _ => {}
            }
        }
    }
}

/// Asks for a permit for each new attempt, and is done as soon as it has one.
pub fn answer(assignment: &Assignment, last: Option<&Report>) -> Report {
    let answered: Option<PermitId> = last.and_then(|last| last.answered);
    let offered = permit::unanswered(assignment, answered);
    let finished =
        |attempt: &Attempt| last.is_some_and(|last| last.attempt == *attempt && last.outcome == Outcome::Done);
    let planned = offered.is_some() && assignment.grant.as_ref().is_some_and(|grant| grant.plan.is_some());
    let findings = match &assignment.goal {
        Goal::Run(bundle) => {
            let set = |name: &str| SetFinding { name: name.into(), change: SetChange::Create, ..SetFinding::default() };
            let findings = || Findings { sets: journal::set_names(bundle).map(set).collect(), ..Findings::default() };
            (!planned && !finished(&assignment.attempt)).then(|| Arc::new(findings()))
        }
        Goal::Orphan | Goal::Delete => None,
    };
    let last_good =
        if findings.is_none() { Some(assignment.attempt.revision) } else { last.and_then(|last| last.last_good) };
    Report {
        workload: assignment.workload.clone(),
        attempt: assignment.attempt.clone(),
        outcome: findings
            .as_ref()
            .map_or(Outcome::Done, |_| Outcome::Waiting(WaitReason::Permit.because("preflight has passed"))),
        findings,
        answered: answered.max(offered),
        hold: None,
        last_good,
        deployed: None,
        availability: if last_good.is_some() { Availability::Available } else { Availability::Absent },
        notes: Vec::new(),
    }
}
