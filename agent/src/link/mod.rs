//! The stream to the hub, for as long as the agent lives.
//!
//! Nothing that the agent does depends on the stream being up, except beginning a change. On each new stream it says
//! again all that it knows, and the hub does likewise, so nothing that was lost with the last one matters.

mod batches;
mod identity;
mod preview;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use ballast_core::id::WorkloadKey;
use ballast_proto::{
    Network, PROTOCOL, Peer, Received, agent_capabilities, receive_assignment,
    wire::{self, FromAgent, from_agent::Message as Up, from_hub::Message as Down},
};
use ballast_telemetry::Readiness;
use tokio::{sync::mpsc, task::JoinSet, time::Instant};
use tokio_stream::wrappers::ReceiverStream;

use self::identity::Credentials;
#[cfg(test)]
pub use self::identity::Identity;
use crate::{Agent, Options, cluster::backoff, target::Targets};

const REPORTS_PER_MESSAGE: usize = 100;
const WELCOME_DEADLINE: Duration = Duration::from_secs(20);
const MOST_PREVIEWS: usize = 16;

/// Returns only if the agent cannot join.
pub async fn maintain(
    agent: &Arc<Agent>,
    options: &Options,
    network: Arc<dyn Network>,
    readiness: Readiness,
) -> Result<()> {
    let mut credentials = Credentials::obtain(&agent.store, options, network).await?;
    // Ready means able to work, which includes working without the hub.
    readiness.set(true);
    let instance = format!("{:016x}", rand::random::<u64>());
    let fresh_delays = || backoff(Duration::from_millis(50), Duration::from_secs(5));
    let (mut delays, mut last) = (fresh_delays(), String::new());
    loop {
        let opened = Instant::now();
        let ended = converse(agent, options, &mut credentials, &instance).await;
        let was_up = agent.metrics.connected.set(0) == 1;
        let why = ended.map_or_else(|error| format!("{error:#}"), |()| "the hub closed the stream".into());
        if was_up || why != last {
            tracing::warn!("no link to the hub: {why}");
        }
        // A stream that is cut as soon as it is up is no reason to hurry.
        if was_up && opened.elapsed() > Duration::from_secs(1) {
            delays = fresh_delays();
        }
        last = why;
        tokio::time::sleep(delays.next().unwrap_or_default()).await;
    }
}

async fn converse(agent: &Arc<Agent>, options: &Options, credentials: &mut Credentials, instance: &str) -> Result<()> {
    let mut client = credentials.dial().await?;
    // One message at a time: while the hub is slow, reports wait in their targets, where newer ones replace them.
    let (up, outgoing) = mpsc::channel::<FromAgent>(1);
    let bundles = agent.targets.bundles().iter().map(|(workload, bundle)| (workload, bundle.digest()).into()).collect();
    let hello = wire::Hello {
        protocol: PROTOCOL,
        agent_version: env!("CARGO_PKG_VERSION").into(),
        instance: instance.into(),
        capacity: options.max_concurrent,
        epoch: credentials.epoch(),
        bundles,
        capabilities: agent_capabilities(),
    };
    up.send(Up::Hello(hello).into()).await?;
    let opening = async {
        let mut down = client.sync(ReceiverStream::new(outgoing)).await?.into_inner();
        Ok((down.message().await?.and_then(|first| first.message), down))
    };
    let (first, mut down) =
        tokio::time::timeout(WELCOME_DEADLINE, opening).await.context("the hub did not answer")?.map_err(refusal)?;
    let Some(Down::Welcome(welcome)) = first else { bail!("the hub did not open with a welcome") };
    ensure!(welcome.protocol == PROTOCOL, "the hub speaks protocol {} and this agent {PROTOCOL}", welcome.protocol);
    // Stored before any permit is answered, so that a deposed leader is refused even after a restart.
    credentials.welcome(&agent.store, &welcome).await?;
    agent.metrics.connected.set(1);
    tracing::info!(cluster = welcome.cluster, epoch = welcome.epoch, "connected to the hub");

    let hub = Peer::hub(&welcome);

    let listen = async {
        let mut previews = JoinSet::new();
        while let Some(message) = down.message().await.map_err(refusal)? {
            match message.message {
                Some(Down::Assignment(message)) => {
                    let received = decode(agent, message)?;
                    ensure!(
                        received.delivery.grant().is_none_or(|it| it.permit.epoch <= welcome.epoch),
                        "a permit from a later epoch"
                    );
                    Targets::assign(agent, received);
                }
                Some(Down::Forget(forget)) => agent.targets.forget(&WorkloadKey::try_from(forget)?),
                Some(Down::PreviewRequest(request)) => {
                    let asked = decode(agent, request.assignment.context("a preview of nothing")?)?.delivery;
                    while previews.try_join_next().is_some() {}
                    if previews.len() < MOST_PREVIEWS {
                        previews.spawn(preview::answer(agent.clone(), request.id, asked, hub.clone(), up.clone()));
                    }
                }
                Some(Down::Welcome(_)) => bail!("the hub has sent a second welcome"),
                None => tracing::warn!("passing over a kind of message that this agent does not know; upgrade it"),
            }
        }
        Ok(())
    };
    tokio::select! {
        ended = listen => ended,
        ended = report(agent, &hub, &up) => ended,
        ended = credentials.keep_renewed(&agent.store, client) => ended,
    }
}

fn decode(agent: &Agent, message: wire::Assignment) -> Result<Received> {
    let held = agent.targets.bundle(&message.key()?);
    Ok(receive_assignment(message, held.as_ref())?)
}

async fn report(agent: &Agent, hub: &Peer, up: &mpsc::Sender<FromAgent>) -> Result<()> {
    agent.targets.resend_all();
    let mut synced = false;
    loop {
        let room = up.reserve().await?;
        let mut batches = batches::batches(agent.targets.take_unsent(REPORTS_PER_MESSAGE), hub).into_iter();
        if let Some(first) = batches.next() {
            room.send(Up::Reports(first).into());
            for batch in batches {
                up.send(Up::Reports(batch).into()).await?;
            }
        } else if !std::mem::replace(&mut synced, true) {
            room.send(Up::Synced(wire::Synced {}).into());
        } else {
            drop(room);
            agent.targets.reported.notified().await;
        }
    }
}

fn refusal(status: tonic::Status) -> anyhow::Error {
    anyhow::anyhow!("{} ({:?})", status.message(), status.code())
}
