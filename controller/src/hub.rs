//! The handle to the running controller, for the services that it offers.

use std::{convert::Infallible, time::Duration};

use ballast_core::{
    fleet::{ClusterPreview, FleetView, HubSecrets, Obstacle, Proposal},
    id::WorkloadKey,
    link::Preview,
    outcome::Failure,
};
use ballast_resources::FleetWorkload;
use futures::future::join_all;
use tokio::sync::{oneshot, watch};

use crate::{
    leader::{self, NotLeading, Term, rollout_trace},
    mirror::Mirror,
    replica::Replica,
};

const PREVIEW_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Hub {
    pub replica: Replica,
    term: watch::Sender<Option<Term>>,
}

impl Hub {
    pub fn new(replica: Replica) -> Self {
        Self { replica, term: watch::Sender::new(None) }
    }

    /// Serves one term of office, during which [`Hub::term`] leads to it.
    pub async fn lead(&self, mirror: Mirror) -> anyhow::Result<Infallible> {
        leader::lead(&self.replica, &self.term, mirror).await
    }

    pub fn term(&self) -> Result<Term, NotLeading> {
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
