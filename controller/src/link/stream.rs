//! One cluster's stream, from its Hello to its end.
//!
//! The agent is not trusted. It speaks only for the cluster that its certificate names; it has one message with the
//! leader at a time; and when it sends too much it is read more slowly, which holds up nobody else.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use ballast_core::{
    id::{ClusterName, WorkloadKey},
    link::Report,
    outcome::{Cause, Outcome},
};
use ballast_proto::{
    MAX_REPORT_BYTES, MAX_WEIGHT, PROTOCOL, hub_capabilities, weigh,
    wire::{self, FromAgent, from_agent::Message as Up},
};
use prost::Message;
use tonic::{Status, Streaming};

use super::downlink::{Downlink, Encoder};
use crate::{authority::Member, hub::Hub, leader::Term, limiter::Connection, outbox::Outbox, pace::Pace};

const HELLO_DEADLINE: Duration = Duration::from_secs(10);
const REPORTS_PER_SECOND: u32 = 500;
const REPORT_BURST: u32 = 5000;
const MAX_REPORTS_PER_MESSAGE: usize = 1000;
/// Nearly every report weighs less, and is not kept count of.
const LIGHT_REPORT: usize = 8 << 10;
const MAX_NOTES: usize = 20;

pub async fn open(
    hub: &Hub,
    member: Member,
    connection: Arc<Connection>,
    mut incoming: Box<Streaming<FromAgent>>,
) -> Result<Downlink, Status> {
    let (term, asked) = (hub.term()?, member.clone());
    term.ask(move |leader| leader.admit(&asked)).await??;
    let first = tokio::time::timeout(HELLO_DEADLINE, incoming.message()).await;
    let first = first.map_err(|_| Status::deadline_exceeded("no Hello came"))??;
    let Some(Up::Hello(mut hello)) = first.and_then(|first| first.message) else {
        return Err(Status::invalid_argument("a stream must open with Hello"));
    };
    clip(&mut hello.agent_version, 64);
    clip(&mut hello.instance, 64);
    if hello.protocol != PROTOCOL {
        let (theirs, version) = (hello.protocol, &hello.agent_version);
        let why = format!(
            "the agent ({version:?}) speaks protocol {theirs} and the controller {PROTOCOL}; upgrade the older"
        );
        tracing::warn!(cluster = %member.cluster, "{why}");
        return Err(Status::failed_precondition(why));
    }
    let encoder = Encoder::new(&mut hello)?;

    let (cluster, outbox) = (member.cluster.clone(), Arc::new(Outbox::default()));
    // Made first, so that the session ends even if this call is dropped while the leader is opening it.
    let session = Session {
        term: term.clone(),
        cluster: cluster.clone(),
        outbox: outbox.clone(),
        has_sent_unknown: false.into(),
    };
    let given = outbox.clone();
    let epoch = term.ask(move |leader| leader.connect(&member, hello, given)).await??;
    let welcome = wire::Welcome {
        protocol: PROTOCOL,
        controller_version: env!("CARGO_PKG_VERSION").into(),
        epoch,
        cluster: cluster.to_string(),
        ca_bundle: hub.replica.authority().bundle.clone(),
        capabilities: hub_capabilities(),
    };
    let exempt = connection.exempt();
    tokio::spawn(async move {
        let _exemption = exempt;
        let ended = session.outbox.closed.run_until_cancelled(session.listen(&mut incoming)).await;
        if let Some(Err(why)) = ended {
            session.outbox.close(why);
        }
    });
    Ok(Downlink { welcome, outbox, encoder })
}

struct Session {
    term: Term,
    cluster: ClusterName,
    outbox: Arc<Outbox>,
    /// A kind of message, which is logged only once.
    has_sent_unknown: AtomicBool,
}

impl Drop for Session {
    fn drop(&mut self) {
        self.outbox.close(Status::unavailable("the stream has ended"));
        let (term, cluster, outbox) = (self.term.clone(), self.cluster.clone(), self.outbox.clone());
        // A term that is over has no session to end.
        tokio::spawn(async move { term.ask(move |leader| leader.disconnect(&cluster, &outbox)).await.ok() });
    }
}

impl Session {
    async fn listen(&self, incoming: &mut Streaming<FromAgent>) -> Result<(), Status> {
        let (mut pace, mut load) = (Pace::new(REPORTS_PER_SECOND, REPORT_BURST), Load::default());
        while let Some(message) = incoming.message().await? {
            let (reports, synced) = self.take_in(message, &mut pace, &mut load)?;
            let (cluster, outbox) = (self.cluster.clone(), self.outbox.clone());
            self.term.ask(move |leader| leader.hear(&cluster, &outbox, reports, synced)).await?;
            if let Some(next) = pace.blocked_until() {
                tokio::time::sleep_until(next).await;
            }
        }
        Ok(())
    }

    /// Gives what is for the leader: reports, and whether the agent has now reported all.
    fn take_in(&self, message: FromAgent, pace: &mut Pace, load: &mut Load) -> Result<(Vec<Report>, bool), Status> {
        let weight = weigh(&message.encode_to_vec());
        let (reports, synced) = match message.message {
            Some(Up::Reports(wire::Reports { reports })) => (read(reports, load)?, false),
            Some(Up::Synced(_)) => (Vec::new(), true),
            Some(Up::Previewed(previewed)) => {
                let (id, preview) = previewed.try_into()?;
                self.outbox.previewed(id, preview);
                (Vec::new(), false)
            }
            Some(Up::Hello(_)) => return Err(Status::invalid_argument("a stream has only one Hello")),
            None => {
                if !self.has_sent_unknown.swap(true, Ordering::Relaxed) {
                    tracing::warn!(cluster = %self.cluster, "passing over an unknown kind of message; upgrade the controller");
                }
                (Vec::new(), false)
            }
        };
        pace.spend((reports.len().max(1) + weight / LIGHT_REPORT).try_into().unwrap_or(u32::MAX));
        Ok((reports, synced))
    }
}

/// The weight of the latest reports, which the leader keeps.
#[derive(Default)]
struct Load {
    heavy: HashMap<WorkloadKey, usize>,
    total: usize,
}

impl Load {
    fn replace(&mut self, workload: &WorkloadKey, weight: usize) -> Result<(), Status> {
        self.total -= self.heavy.remove(workload).unwrap_or(0);
        if weight > LIGHT_REPORT {
            self.heavy.insert(workload.clone(), weight);
            self.total += weight;
        }
        if self.total > MAX_WEIGHT {
            return Err(Status::resource_exhausted("this cluster's reports take too much memory"));
        }
        Ok(())
    }
}

fn read(reports: Vec<wire::Report>, load: &mut Load) -> Result<Vec<Report>, Status> {
    if reports.len() > MAX_REPORTS_PER_MESSAGE || reports.iter().any(|it| it.encoded_len() > MAX_REPORT_BYTES) {
        let limits = format!("at most {MAX_REPORTS_PER_MESSAGE} reports of {MAX_REPORT_BYTES} bytes fit in a message");
        return Err(Status::resource_exhausted(limits));
    }
    let read = |report: wire::Report| {
        let weight = weigh(&report.encode_to_vec());
        let mut report = Report::try_from(report)?;
        load.replace(&report.workload, weight)?;
        match &mut report.outcome {
            Outcome::Done => {}
            Outcome::Waiting(wait) => clip_cause(wait),
            Outcome::Failed(failure, _) => clip_cause(failure),
        }
        if let Some(findings) = report.findings.as_mut().and_then(Arc::get_mut) {
            findings.sets.shrink_to_fit();
        }
        report.notes.truncate(MAX_NOTES);
        report.notes.shrink_to_fit();
        report.notes.iter_mut().for_each(|note| clip(note, 1024));
        Ok(report)
    };
    reports.into_iter().map(read).collect()
}

fn clip_cause<Reason>(cause: &mut Cause<Reason>) {
    clip(&mut cause.object, 320);
    clip(&mut cause.field, 320);
    clip(&mut cause.message, 2048);
}

fn clip(text: &mut String, bytes: usize) {
    text.truncate(text.floor_char_boundary(bytes));
    text.shrink_to_fit();
}
