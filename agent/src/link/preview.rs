//! Answering `ballast plan`.

use std::sync::Arc;

use ballast_core::{
    link::{Assignment, Preview},
    member::interruption::Interruption,
    outcome::WaitReason,
};
use ballast_proto::wire::{self, FromAgent, from_agent::Message};
use tokio::sync::mpsc;

use crate::{
    Agent,
    inspect::{Request, inspect},
};

pub async fn answer(agent: Arc<Agent>, id: u64, assignment: Assignment, up: mpsc::Sender<FromAgent>) {
    let preview = match preview(&agent, &assignment).await {
        Ok(preview) => preview,
        Err(Interruption::Fail(refusal)) => Preview::Refused(refusal),
        Err(interruption) => Preview::Waiting(interruption.as_wait()),
    };
    if up.send(Message::Previewed(wire::Previewed { id, preview: Some((&preview).into()) }).into()).await.is_err() {
        tracing::debug!("the stream ended before a preview was ready");
    }
}

async fn preview(agent: &Agent, assignment: &Assignment) -> Result<Preview, Interruption> {
    let unobserved = |error| WaitReason::Unobserved.because(format!("{error:#}")).with_backoff();
    let journal = agent.store.journal(&assignment.workload).await.map_err(unobserved)?;
    let inspection = inspect(agent, Request::of(assignment, &journal)).await?;
    Ok(Preview::Passed { findings: inspection.findings, differences: inspection.differences, notes: inspection.notes })
}
