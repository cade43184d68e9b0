//! Answering `ballast plan`.

use std::sync::Arc;

use ballast_core::{
    link::{Delivery, Preview, agent_lacks},
    member::interruption::Interruption,
    outcome::WaitReason,
};
use ballast_proto::{
    Peer,
    wire::{self, FromAgent, from_agent::Message},
};
use tokio::sync::mpsc;

use crate::{
    Agent,
    inspect::{Request, inspect},
};

pub async fn answer(agent: Arc<Agent>, id: u64, asked: Delivery, hub: Peer, up: mpsc::Sender<FromAgent>) {
    let preview = match preview(&agent, &asked).await {
        Ok(preview) => preview,
        Err(Interruption::Fail(refusal)) => Preview::Refused(refusal),
        Err(interruption) => Preview::Waiting(interruption.as_wait()),
    };
    let answer = hub.fit_preview(wire::Previewed { id, preview: Some((&preview).into()), needs: Vec::new() });
    if up.send(Message::Previewed(answer).into()).await.is_err() {
        tracing::debug!("the stream ended before a preview was ready");
    }
}

async fn preview(agent: &Agent, asked: &Delivery) -> Result<Preview, Interruption> {
    let assignment = match asked {
        Delivery::Whole(assignment) => assignment,
        Delivery::Withheld(withheld) => return Ok(Preview::Waiting(agent_lacks(&withheld.needs))),
    };
    let unobserved = |error| WaitReason::Unobserved.because(format!("{error:#}")).with_backoff();
    let journal = agent.store.journal(&assignment.workload).await.map_err(unobserved)?;
    let inspection = inspect(agent, Request::of(assignment, &journal)).await?;
    Ok(Preview::Passed { findings: inspection.findings, differences: inspection.differences, notes: inspection.notes })
}
