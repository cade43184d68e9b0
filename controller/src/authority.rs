//! The certificate authority, and the TLS settings that follow from it.
//!
//! The CA is a `kubernetes.io/tls` Secret, which is watched. `tls.crt` signs, and any further CAs in `ca.crt` are
//! trusted too. So a CA is replaced in three edits: trust the new one, sign with it, stop trusting the old one. After
//! each, agents reconnect, learn the new bundle and renew their certificates.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use ballast_core::id::{ClusterName, Digest};
use ballast_proto::{SERVER_NAME, new_key, provider};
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
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::sync::watch::{Receiver, channel};
use x509_parser::{prelude::ASN1Time, x509::AttributeTypeAndValue};

use crate::{
    Options, api,
    clients::Clients,
    watch::{Change, Follower, Update},
};

const OWN_SECRET: &str = "ballast-ca";
const CA_LIFETIME: Duration = Duration::from_hours(24 * 365 * 20);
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
    issuer: Issuer<'static, KeyPair>,
    /// Every trusted CA in PEM, the signing one first.
    pub bundle: String,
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

/// A new CA, as the Secret that holds it.
pub fn generate(name: &str) -> Result<Secret> {
    let key = new_key()?;
    let mut params = params(&[(DnType::CommonName, &format!("Ballast CA {:.8}", key_digest(&key)))], CA_LIFETIME)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let data = [("tls.crt", params.self_signed(&key)?.pem()), ("tls.key", key.serialize_pem())];
    Ok(Secret {
        metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() },
        type_: Some("kubernetes.io/tls".into()),
        data: Some(data.map(|(key, pem)| (key.into(), ByteString(pem.into()))).into()),
        ..Secret::default()
    })
}

/// The certificates of a PEM file, each as its own text.
fn blocks(text: &str) -> impl Iterator<Item = String> {
    const END: &str = "-----END CERTIFICATE-----";
    let blocks = text.split_inclusive(END).filter(|block| block.ends_with(END));
    blocks.filter_map(|block| Some(format!("{}\n", &block[block.find("-----BEGIN")?..]).replace('\r', "")))
}

impl Authority {
    fn read(secret: &Secret) -> Result<Self> {
        let text = |key: &str| secret.data.as_ref()?.get(key).map(|bytes| String::from_utf8_lossy(&bytes.0));
        let signer = text("tls.crt").and_then(|text| blocks(&text).next()).context("tls.crt has no certificate")?;
        let key = KeyPair::from_pem(&text("tls.key").unwrap_or_default()).context("tls.key is not a PKCS#8 key")?;
        let ca = CertificateDer::from_pem_slice(signer.as_bytes())?;
        let (_, parsed) = x509_parser::parse_x509_certificate(&ca)?;
        ensure!(parsed.is_ca(), "tls.crt is not a CA");
        ensure!(parsed.public_key().subject_public_key.data == key.der_bytes(), "tls.key is not the key of tls.crt");
        let issuer = Issuer::from_ca_cert_der(&ca, key)?;

        let others = text("ca.crt").unwrap_or_default();
        if !others.trim().is_empty() && blocks(&others).next().is_none() {
            tracing::error!("ca.crt has no certificate in PEM, so only the CA in tls.crt is trusted");
        }
        let others: String = blocks(&others).filter(|block| *block != signer).collect();
        let bundle = signer + &others;

        // The server's key never leaves this process, so its certificate may last as long.
        let server_key = new_key()?;
        let mut server = params(&[(DnType::CommonName, SERVER_NAME)], CA_LIFETIME)?;
        server.subject_alt_names = vec![rcgen::SanType::DnsName(SERVER_NAME.try_into()?)];
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let chain = vec![server.signed_by(&server_key, &issuer)?.der().clone(), ca];

        // Joining and the operator API need no client certificate. Each service checks for itself.
        let members = Clients::signed_by(&bundle)?;
        let mut tls = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(members.handshake())
            .with_single_cert(chain, PrivateKeyDer::Pkcs8(server_key.serialize_der().into()))?;
        tls.alpn_protocols = vec![b"h2".into()];
        // A resumed session would skip the check of a certificate that has since expired.
        tls.send_tls13_tickets = 0;
        Ok(Self { issuer, bundle, tls: Arc::new(tls), members })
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
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }
}

/// Waits until there is a CA. The future that it returns keeps that up to date.
pub async fn maintain(
    client: &Client,
    options: &Options,
) -> (Receiver<Arc<Authority>>, impl Future<Output = Infallible> + use<>) {
    let secrets = Api::<Secret>::namespaced(client.clone(), &options.namespace);
    let name = options.ca_secret.clone().unwrap_or(OWN_SECRET.into());
    let load = || async {
        let secret = match api::call(secrets.get_opt(&name)).await? {
            None if options.ca_secret.is_none() => {
                let (params, made) = (PostParams::default(), generate(&name)?);
                match api::call_unless(Status::is_already_exists, secrets.create(&params, &made)).await? {
                    Some(secret) => secret,
                    None => api::call(secrets.get(&name)).await?,
                }
            }
            found => found.with_context(|| format!("there is no Secret {}/{name} (--ca-secret)", options.namespace))?,
        };
        Authority::read(&secret).with_context(|| format!("the Secret {name}"))
    };
    let (sender, receiver) = channel(Arc::new(api::persist("load the CA", load).await));

    let reload = async move {
        let mut updates = Follower::named(secrets, &name);
        loop {
            let Update::Changes(mut changes) = updates.next().await else { continue };
            let Some(Change::Applied(secret)) = changes.pop() else { continue };
            match Authority::read(&secret) {
                Ok(authority) if authority.bundle == sender.borrow().bundle => {}
                Ok(authority) => {
                    tracing::info!("the CA has changed");
                    sender.send_replace(Arc::new(authority));
                }
                Err(error) => tracing::error!("keeping the last CA, since the Secret {name} is unusable: {error:#}"),
            }
        }
    };
    (receiver, reload)
}
