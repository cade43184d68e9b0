//! Who the agent is: joining with a token, and keeping the certificate fresh. The key never leaves the cluster.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use ballast_core::id::Digest;
use ballast_proto::{
    ClientIdentity, JoinToken, KeyRequest, Network, Trust, dial_over,
    wire::{self, link_client::LinkClient},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tonic::{Code, transport::Channel};

use super::refusal;
use crate::{
    Options,
    cluster::backoff,
    store::{Record, Store, Stored},
};

const CALL_DEADLINE: Duration = Duration::from_secs(20);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Identity {
    joined: Option<Joined>,
    /// The key of a join that is under way. A token is spent on one key, so the key must outlive a crash.
    joining: Option<(String, String)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Joined {
    /// Of the token, so that it is not used again at every start.
    token: Digest,
    address: String,
    key: String,
    certificate: String,
    ca_bundle: String,
    /// The bundle that came with the certificate. If it is no longer the hub's, the CA is being replaced.
    issued_under: Digest,
    /// The newest leader's.
    epoch: u64,
}

impl Record for Identity {
    const KIND: &str = "identity";

    fn secret_name(&self) -> String {
        "ballast-agent-identity".into()
    }
}

pub struct Credentials {
    stored: Stored<Identity>,
    joined: Joined,
    address: String,
    network: Arc<dyn Network>,
}

impl Credentials {
    /// The stored identity, unless there is a token that has not been used yet.
    pub async fn obtain(store: &Store, options: &Options, network: Arc<dyn Network>) -> Result<Self> {
        let mut stored = store.all().await?.pop().unwrap_or_else(|| Stored::unsaved(Identity::default()));
        let known = stored.value.joined.clone();
        let token = options.join_token.as_deref().map(str::trim).filter(|token| !token.is_empty());
        let joined = match (token, known) {
            (Some(token), Some(known)) if known.token == Digest::of(token) => known,
            (Some(token), known) => match (join(store, &mut stored, token, options, &network).await, known) {
                (Ok(joined), _) => joined,
                (Err(error), None) => return Err(error),
                (Err(error), Some(known)) => {
                    tracing::warn!("keeping the stored identity: {error:#}");
                    known
                }
            },
            (None, known) => known
                .context("this agent has not joined a hub; set BALLAST_JOIN_TOKEN to a token from `ballast join`")?,
        };
        let address = options.controller.clone().unwrap_or_else(|| joined.address.clone());
        let mut credentials = Self { stored, joined: joined.clone(), address, network };
        credentials.save(store, joined).await?;
        Ok(credentials)
    }

    pub fn epoch(&self) -> u64 {
        self.joined.epoch
    }

    pub async fn dial(&self) -> Result<LinkClient<Channel>> {
        let identity = ClientIdentity { certificate: &self.joined.certificate, key: &self.joined.key };
        let trust = Trust::Bundle(&self.joined.ca_bundle);
        Ok(LinkClient::limited(dial_over(self.network.clone(), &self.address, trust, Some(identity)).await?))
    }

    pub async fn welcome(&mut self, store: &Store, welcome: &wire::Welcome) -> Result<()> {
        ensure!(
            welcome.epoch >= self.epoch(),
            "this controller leads epoch {}, and {} has been seen",
            welcome.epoch,
            self.epoch()
        );
        self.save(store, Joined { epoch: welcome.epoch, ca_bundle: welcome.ca_bundle.clone(), ..self.joined.clone() })
            .await
    }

    /// Returns only with an error.
    pub async fn keep_renewed(&mut self, store: &Store, mut client: LinkClient<Channel>) -> Result<()> {
        let mut delays = backoff(Duration::from_secs(1), Duration::from_mins(5));
        loop {
            if self.joined.issued_under == Digest::of(&self.joined.ca_bundle) {
                let left = Timestamp::now().duration_until(renewal_time(&self.joined.certificate)?);
                tokio::time::sleep(left.try_into().unwrap_or_default()).await;
            }
            let KeyRequest { key, csr } = KeyRequest::generate()?;
            match tokio::time::timeout(CALL_DEADLINE, client.renew(wire::RenewRequest { csr })).await? {
                Ok(reply) => {
                    let wire::Identity { certificate, ca_bundle } = reply.into_inner();
                    let issued_under = Digest::of(&ca_bundle);
                    self.save(store, Joined { key, certificate, ca_bundle, issued_under, ..self.joined.clone() })
                        .await?;
                    tracing::info!("renewed the certificate");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                Err(status) => {
                    tracing::warn!("cannot renew the certificate: {}", refusal(status));
                    tokio::time::sleep(delays.next().unwrap_or_default()).await;
                }
            }
        }
    }

    async fn save(&mut self, store: &Store, joined: Joined) -> Result<()> {
        let identity = Identity { joined: Some(joined), joining: None };
        let saved = edit(store, &mut self.stored, identity).await;
        // If another agent has written, its epoch must be honoured too.
        self.joined = self.stored.value.joined.clone().unwrap_or_else(|| self.joined.clone());
        saved
    }
}

async fn edit(store: &Store, stored: &mut Stored<Identity>, identity: Identity) -> Result<()> {
    let saved = store.edit(stored, |old| *old = identity).await;
    saved.map_err(|interruption| anyhow!("cannot store the agent's identity: {}", interruption.as_wait().message))
}

async fn join(
    store: &Store,
    stored: &mut Stored<Identity>,
    text: &str,
    options: &Options,
    network: &Arc<dyn Network>,
) -> Result<Joined> {
    let token: JoinToken = text.parse().context("BALLAST_JOIN_TOKEN is not a token from `ballast join`")?;
    let (key, csr) = match stored.value.joining.clone() {
        Some(request) => request,
        None => KeyRequest::generate().map(|request| (request.key, request.csr))?,
    };
    edit(store, stored, Identity { joining: Some((key.clone(), csr.clone())), ..stored.value.clone() }).await?;

    let request = wire::JoinRequest { cluster: token.cluster.to_string(), secret: token.secret.clone(), csr };
    let address = options.controller.as_ref().unwrap_or(&token.address);
    let mut delays = backoff(Duration::from_millis(100), Duration::from_secs(10));
    let wire::Identity { certificate, ca_bundle } = loop {
        let call = async {
            let channel = dial_over(network.clone(), address, Trust::Fingerprint(token.fingerprint), None).await?;
            anyhow::Ok(tokio::time::timeout(CALL_DEADLINE, LinkClient::limited(channel).join(request.clone())).await?)
        };
        let error = match call.await {
            Ok(Ok(reply)) => break reply.into_inner(),
            Ok(Err(status)) if is_final(status.code()) => {
                return Err(refusal(status).context("the hub refused the join token"));
            }
            Ok(Err(status)) => refusal(status),
            Err(error) => error,
        };
        tracing::warn!("cannot join the hub at {address} yet: {error:#}");
        tokio::time::sleep(delays.next().unwrap_or_default()).await;
    };
    tracing::info!(cluster = %token.cluster, "joined the hub");
    let issued_under = Digest::of(&ca_bundle);
    Ok(Joined { token: Digest::of(text), address: token.address, key, certificate, ca_bundle, issued_under, epoch: 0 })
}

fn is_final(code: Code) -> bool {
    matches!(
        code,
        Code::Unauthenticated
            | Code::PermissionDenied
            | Code::InvalidArgument
            | Code::FailedPrecondition
            | Code::NotFound
    )
}

/// Halfway through the certificate's life, which leaves the other half for a hub that is away.
fn renewal_time(certificate: &str) -> Result<Timestamp> {
    let (_, pem) = x509_parser::pem::parse_x509_pem(certificate.as_bytes())?;
    let validity = pem.parse_x509()?.validity().clone();
    Ok(Timestamp::from_second(validity.not_before.timestamp().midpoint(validity.not_after.timestamp()))?)
}
