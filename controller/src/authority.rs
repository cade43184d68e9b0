//! The certificate authority, and the TLS settings that follow from it.
//!
//! The CA is a `kubernetes.io/tls` Secret, which is watched. `tls.crt` signs, and any further CAs in `ca.crt` are
//! trusted too. So a CA is replaced in three edits: trust the new one, sign with it, stop trusting the old one. After
//! each, agents reconnect, learn the new bundle and renew their certificates. A supplied CA may also be renewed in one
//! edit, which `renewals` looks after.

mod renewals;
mod signer;

use std::{convert::Infallible, future::ready, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use ballast_core::id::{ClusterName, Digest};
use ballast_proto::{SERVER_NAME, new_key, provider};
use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, Client,
    api::PostParams,
    core::{ObjectMeta, Status},
};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SerialNumber,
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer},
};
use tokio::sync::watch::{Receiver, channel};
use x509_parser::{prelude::ASN1Time, x509::AttributeTypeAndValue};

use self::signer::{Signer, certificates, text};
use crate::{
    api,
    clients::Clients,
    options::Options,
    watch::{Follower, Update},
};

const OWN_SECRET: &str = "ballast-ca";
const CA_LIFETIME: Duration = Duration::from_hours(24 * 365 * 20);
const RETRY: Duration = Duration::from_secs(10);
/// Allows for clocks that differ.
const BACKDATE: Duration = Duration::from_mins(5);

/// What a client certificate says of its bearer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub cluster: ClusterName,
    /// The digest of the key that joined, which the FleetCluster's status must name. Renewals keep it, and a later join
    /// replaces it. A FleetCluster that is made again has no status, unless it is restored from a backup.
    pub joined_with: String,
}

impl Member {
    /// The certificate must have been verified.
    fn of(certificate: &[u8]) -> Option<Self> {
        fn text<'a>(mut values: impl Iterator<Item = &'a AttributeTypeAndValue<'a>>) -> Option<&'a str> {
            values.next()?.as_str().ok()
        }
        let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let subject = certificate.subject();
        Some(Self {
            cluster: text(subject.iter_common_name())?.into(),
            joined_with: text(subject.iter_organizational_unit())?.into(),
        })
    }
}

pub fn key_digest(key: &impl PublicKeyData) -> String {
    Digest::of(key.der_bytes()).to_string()
}

pub struct Authority {
    signer: Signer,
    /// Every trusted CA in PEM, the signing one first.
    pub bundle: String,
    /// Those, and the CAs that the signing one has renewed. Agents' certificates from any of them count.
    accepted: String,
    /// When the first of the renewed ones expires.
    next_expiry: Option<Timestamp>,
    pub tls: Arc<ServerConfig>,
    members: Clients,
}

fn params(subject: &[(DnType, &str)], lifetime: Duration) -> Result<CertificateParams> {
    let at = |time: Timestamp| ASN1Time::from_timestamp(time.as_second()).map(|time| time.to_datetime());
    let (mut params, now) = (CertificateParams::default(), Timestamp::now());
    params.not_before = at(now - BACKDATE.min(lifetime / 4))?;
    params.not_after = at(now + lifetime)?;
    params.serial_number = Some(SerialNumber::from_slice(&rand::random::<[u8; 16]>()));
    params.distinguished_name = DistinguishedName::new();
    subject.iter().for_each(|(kind, value)| params.distinguished_name.push(kind.clone(), *value));
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

fn ca_params(name: &str) -> Result<CertificateParams> {
    let mut params = params(&[(DnType::CommonName, name)], CA_LIFETIME)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(params)
}

/// A new CA, as the Secret that holds it.
pub fn generate(name: &str) -> Result<Secret> {
    let key = new_key()?;
    let params = ca_params(&format!("Ballast CA {:.8}", key_digest(&key)))?;
    let data = [("tls.crt", params.self_signed(&key)?.pem()), ("tls.key", key.serialize_pem())];
    Ok(Secret {
        metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() },
        type_: Some("kubernetes.io/tls".into()),
        data: Some(data.map(|(key, pem)| (key.into(), ByteString(pem.into()))).into()),
        ..Secret::default()
    })
}

/// The server's certificate, and what leads from it to each of the CAs.
fn server_chain(key: &KeyPair, signer: &Signer, predecessors: &[Signer]) -> Result<Vec<CertificateDer<'static>>> {
    // The server's key never leaves this process, so its certificate may last as long.
    let mut server = params(&[(DnType::CommonName, SERVER_NAME)], CA_LIFETIME)?;
    server.subject_alt_names = vec![rcgen::SanType::DnsName(SERVER_NAME.try_into()?)];
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    if predecessors.is_empty() {
        return Ok(vec![server.signed_by(key, &signer.issuer)?.der().clone(), signer.der.clone()]);
    }
    // A certificate has one issuer, but an issuer may have a certificate from each CA. Its key is not kept.
    let (bridge_key, mut bridge) = (new_key()?, ca_params("Ballast renewal")?);
    bridge.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let mut chain = vec![server.signed_by(key, &Issuer::from_params(&bridge, &bridge_key))?.der().clone()];
    for ca in [signer].into_iter().chain(predecessors) {
        chain.extend([bridge.signed_by(&bridge_key, &ca.issuer)?.der().clone(), ca.der.clone()]);
    }
    Ok(chain)
}

impl Authority {
    fn new(secret: &Secret, signer: Signer, predecessors: &[Signer]) -> Result<Self> {
        let others = text(secret, "ca.crt");
        if !others.trim().is_empty() && certificates(&others).next().is_none() {
            tracing::error!("ca.crt has no certificate in PEM, so only the CA in tls.crt is trusted");
        }
        let others: String = certificates(&others).filter(|block| *block != signer.pem).collect();
        let bundle = signer.pem.clone() + &others;
        let accepted = predecessors.iter().fold(bundle.clone(), |accepted, ca| accepted + &ca.pem);
        let server_key = new_key()?;
        let chain = server_chain(&server_key, &signer, predecessors)?;

        // Joining and the operator API need no client certificate. Each service checks for itself.
        let members = Clients::signed_by(&accepted)?;
        let mut tls = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(members.handshake())
            .with_single_cert(chain, PrivateKeyDer::Pkcs8(server_key.serialize_der().into()))?;
        tls.alpn_protocols = vec![b"h2".into()];
        // A resumed session would skip the check of a certificate that has since expired.
        tls.send_tls13_tickets = 0;
        let next_expiry = predecessors.iter().map(|ca| ca.expires).min();
        Ok(Self { signer, bundle, accepted, next_expiry, tls: Arc::new(tls), members })
    }

    /// The cluster that a client's chain names, if a trusted CA has signed it.
    pub fn member(&self, chain: &[CertificateDer<'_>]) -> Option<Member> {
        Member::of(self.members.vouch_for(chain)?)
    }

    /// A client certificate in PEM.
    pub fn sign(&self, member: &Member, key: &impl PublicKeyData, lifetime: Duration) -> Result<String> {
        let subject =
            [(DnType::CommonName, member.cluster.as_str()), (DnType::OrganizationalUnitName, &member.joined_with)];
        let mut params = params(&subject, lifetime)?;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        Ok(params.signed_by(key, &self.signer.issuer)?.pem())
    }
}

/// Where the CA is.
struct Source {
    secrets: Api<Secret>,
    name: String,
    is_supplied: bool,
}

impl Source {
    async fn get_or_make(&self) -> Result<Secret> {
        let Self { secrets, name, is_supplied } = self;
        if let Some(secret) = api::call(secrets.get_opt(name)).await? {
            return Ok(secret);
        }
        ensure!(!is_supplied, "there is no such Secret (--ca-secret)");
        let (params, made) = (PostParams::default(), generate(name)?);
        match api::call_unless(Status::is_already_exists, secrets.create(&params, &made)).await? {
            Some(secret) => Ok(secret),
            None => api::call(secrets.get(name)).await,
        }
    }

    async fn authority(&self, secret: &Secret) -> Result<Authority> {
        let signer = Signer::read(secret)?;
        let predecessors =
            if self.is_supplied { renewals::predecessors(&self.secrets, secret, &signer).await? } else { Vec::new() };
        Authority::new(secret, signer, &predecessors)
    }

    /// From the Secret as it is now, since a replica that lags must not delete the copy of a newer CA.
    async fn reload(&self) -> Result<Authority> {
        self.authority(&api::call(self.secrets.get(&self.name)).await?).await
    }

    /// Says when to read the Secret again.
    fn changes(&self) -> impl Stream<Item = ()> + use<> {
        let mut followers = vec![Follower::named(self.secrets.clone(), &self.name)];
        if self.is_supplied {
            followers.push(Follower::new(self.secrets.clone(), renewals::copies()));
        }
        let updates = followers.into_iter().map(|it| stream::unfold(it, async |mut it| Some((it.next().await, it))));
        let changed = |update| ready(matches!(update, Update::Changes(changes) if !changes.is_empty()).then_some(()));
        stream::select_all(updates.map(Box::pin)).filter_map(changed)
    }
}

/// Waits until there is a CA. The future that it returns keeps that up to date.
pub async fn maintain(
    client: &Client,
    options: &Options,
) -> (Receiver<Arc<Authority>>, impl Future<Output = Infallible> + use<>) {
    let source = Source {
        secrets: Api::namespaced(client.clone(), &options.namespace),
        name: options.ca_secret.clone().unwrap_or(OWN_SECRET.into()),
        is_supplied: options.ca_secret.is_some(),
    };
    let place = format!("the Secret {}/{}", options.namespace, source.name);
    let load = || async { source.authority(&source.get_or_make().await?).await };
    let (sender, receiver) = channel(Arc::new(api::persist(&format!("load the CA from {place}"), load).await));

    let reload = async move {
        let (mut changes, mut failed) = (source.changes(), false);
        loop {
            let expiry = sender.borrow().next_expiry.map(|time| Timestamp::now().duration_until(time));
            let expiry = expiry.map_or(Duration::MAX, |left| left.try_into().unwrap_or_default());
            tokio::time::timeout(if failed { RETRY } else { expiry }, changes.next()).await.ok();
            let reloaded = source.reload().await;
            failed = reloaded.is_err();
            match reloaded {
                Ok(authority) if authority.accepted == sender.borrow().accepted => {}
                Ok(authority) => {
                    tracing::info!("the CA has changed");
                    sender.send_replace(Arc::new(authority));
                }
                Err(error) => tracing::error!("keeping the last CA, since {place} is unusable: {error:#}"),
            }
        }
    };
    (receiver, reload)
}
