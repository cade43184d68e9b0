//! How other tasks reach the leader.

use tokio::sync::{mpsc, oneshot};

use super::{Job, Leader};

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
pub struct Term(pub(super) mpsc::Sender<Job>);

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
