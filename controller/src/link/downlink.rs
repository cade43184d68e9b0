//! What goes down one cluster's stream: each letter of its outbox, fitted to what the agent holds and can read.

use std::{collections::HashMap, mem, sync::Arc};

use ballast_core::{
    bundle::Bundle,
    id::{Digest, WorkloadKey},
    link::{Assignment, Goal},
};
use ballast_proto::{
    DecodeError, Peer, encode_assignment, held_after_hello,
    wire::{self, from_hub::Message as Down},
};
use bytes::Bytes;
use futures::{StreamExt, stream};
use tonic::body::Body;

use super::frames::{self, pieces};
use crate::outbox::{Letter, Outbox};

const MAX_HELD_BUNDLES: usize = 10_000;

#[derive(Clone)]
pub struct Downlink {
    pub welcome: wire::Welcome,
    pub outbox: Arc<Outbox>,
    pub encoder: Encoder,
}

impl Downlink {
    pub fn into_body(self) -> Body {
        let welcome = pieces(&Down::Welcome(self.welcome).into(), &[]);
        let letters = stream::unfold((self.outbox, self.encoder), |(outbox, mut encoder)| async move {
            let message = outbox.next().await.map(|letter| encoder.frame(letter));
            Some((message, (outbox, encoder)))
        });
        frames::body(stream::iter([Ok(welcome)]).chain(letters))
    }
}

#[derive(Clone)]
pub struct Encoder {
    agent: Peer,
    /// The bundles that the agent has, whose manifests need not be sent again: by its Hello, and from this stream.
    named: HashMap<WorkloadKey, Digest>,
    sent: HashMap<WorkloadKey, Arc<Bundle>>,
}

impl Encoder {
    /// Takes the lists out of the Hello, since the leader has no use for them.
    pub fn new(hello: &mut wire::Hello) -> Result<Self, DecodeError> {
        let agent = Peer::agent(hello);
        hello.capabilities = Vec::new();
        let named = mem::take(&mut hello.bundles).into_iter().take(MAX_HELD_BUNDLES).map(TryInto::try_into);
        let mut named: HashMap<WorkloadKey, Digest> = named.collect::<Result<_, _>>()?;
        named.retain(|workload, _| workload.name.len().max(workload.namespace.len()) <= 63);
        Ok(Self { agent, named, sent: HashMap::new() })
    }

    fn frame(&mut self, letter: Letter) -> Vec<Bytes> {
        let (message, goal) = match letter {
            Letter::Assign(assignment) => (Down::Assignment(self.assign(&assignment)), Some(assignment.goal)),
            Letter::Preview(id, assignment) => {
                let asked = self.agent.fit_assignment(encode_assignment(&assignment, None));
                (Down::PreviewRequest(wire::PreviewRequest { id, assignment: Some(asked) }), Some(assignment.goal))
            }
            Letter::Forget(workload) => {
                self.named.remove(&workload);
                self.sent.remove(&workload);
                (Down::Forget((&workload).into()), None)
            }
        };
        let manifests = if let Some(Goal::Run(bundle)) = &goal { &bundle.manifests[..] } else { &[] };
        pieces(&message.into(), manifests)
    }

    fn assign(&mut self, assignment: &Assignment) -> wire::Assignment {
        let workload = &assignment.workload;
        let bundle = if let Goal::Run(bundle) = &assignment.goal { Some(bundle) } else { None };
        let held = self.sent.get(workload).cloned().or_else(|| held_after_hello(bundle?, *self.named.get(workload)?));
        let message = self.agent.fit_assignment(encode_assignment(assignment, held.as_deref()));
        // One that is withheld leaves the agent with the bundle that it had.
        if message.needs.is_empty() {
            self.named.remove(workload);
            match bundle {
                Some(bundle) => self.sent.insert(workload.clone(), bundle.clone()),
                None => self.sent.remove(workload),
            };
        }
        message
    }
}
