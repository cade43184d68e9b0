//! The handle to the running controller, for the services that it offers.

use std::{sync::Arc, time::Duration};

use ballast_core::{
    fleet::{ClusterPreview, FleetView, HubSecrets, Obstacle, Proposal},
    id::WorkloadKey,
    link::Preview,
    outcome::Failure,
};
use ballast_resources::FleetWorkload;
use futures::future::join_all;
use kube::Client;
use tokio::sync::{mpsc, oneshot, watch};

use crate::{
    Options,
    authority::Authority,
    leader::{Job, Leader, rollout_trace},
    metrics::Metrics,
};

const PREVIEW_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
#[error("this replica of the controller is not the leader")]
pub struct NotLeading;

impl From<NotLeading> for tonic::Status {
    fn from(error: NotLeading) -> Self {
        Self::unavailable(error.to_string())
    }
}

/// The way in to one term's leader. It leads nowhere once that term is over.
#[derive(Clone)]
pub struct Term(pub mpsc::Sender<Job>);

impl Term {
    pub async fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Leader) -> T + Send + 'static,
    ) -> Result<T, NotLeading> {
        let (reply, answer) = oneshot::channel();
        // A caller that has gone needs no answer.
        self.0.send(Box::new(|leader| drop(reply.send(question(leader))))).await.map_err(|_| NotLeading)?;
        answer.await.map_err(|_| NotLeading)
    }
}

#[derive(Clone)]
pub struct Hub {
    client: Client,
    pub(crate) options: Arc<Options>,
    pub(crate) authorities: watch::Receiver<Arc<Authority>>,
    pub(crate) metrics: Metrics,
    pub(crate) term: watch::Sender<Option<Term>>,
    pub(crate) changed: watch::Sender<()>,
}

impl Hub {
    pub(crate) fn new(
        client: Client,
        options: Options,
        authorities: watch::Receiver<Arc<Authority>>,
        metrics: Metrics,
    ) -> Self {
        let (term, changed) = (watch::Sender::new(None), watch::Sender::new(()));
        Self { client, options: Arc::new(options), authorities, metrics, term, changed }
    }

    /// Acts as the controller.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Fires whenever a view may differ, which may be very often, and when the term ends.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub(crate) fn authority(&self) -> Arc<Authority> {
        self.authorities.borrow().clone()
    }

    pub(crate) fn term(&self) -> Result<Term, NotLeading> {
        self.term.borrow().clone().ok_or(NotLeading)
    }

    pub async fn view(
        &self,
        visible: impl Fn(&WorkloadKey) -> bool + Send + 'static,
        with_targets: bool,
    ) -> Result<FleetView, NotLeading> {
        let mut view = self.term()?.ask(move |leader| leader.settled().view(visible, with_targets)).await?;
        for workload in &mut view.workloads {
            workload.traceparent = rollout_trace(&workload.uid, workload.status.revision);
        }
        Ok(view)
    }

    /// Asks each cluster that a workload selects what it would do, in the order of its stages. Nothing is written.
    pub async fn preview(
        &self,
        workload: &FleetWorkload,
        secrets: HubSecrets,
    ) -> Result<Result<Vec<ClusterPreview>, Failure>, NotLeading> {
        let (key, spec) = (workload.key(), workload.checked_spec());
        let term = self.term()?;
        let proposer = match term.ask(move |leader| leader.settled().propose(&key, &spec?, secrets)).await? {
            Ok(proposer) => proposer,
            Err(failure) => return Ok(Err(failure)),
        };
        let proposals = tokio::task::spawn_blocking(|| proposer.render()).await.map_err(|_| NotLeading)?;
        let asked = term.ask(move |leader| {
            let ask = |Proposal { cluster, stage, assignment }| {
                let (reply, answer) = oneshot::channel();
                match (assignment, leader.outbox(&cluster)) {
                    (Ok(assignment), Some(outbox)) => outbox.preview(assignment, reply),
                    (Ok(_), None) => {}
                    (Err(Obstacle::Refused(failure)), _) => drop(reply.send(Preview::Refused(failure))),
                    (Err(Obstacle::Waiting(wait)), _) => drop(reply.send(Preview::Waiting(wait))),
                }
                async move {
                    let preview = tokio::time::timeout(PREVIEW_DEADLINE, answer).await.ok().and_then(Result::ok);
                    ClusterPreview { cluster, stage, preview }
                }
            };
            proposals.into_iter().map(ask).collect::<Vec<_>>()
        });
        Ok(Ok(join_all(asked.await?).await))
    }
}
