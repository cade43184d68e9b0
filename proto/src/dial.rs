//! Connecting to the controller.

use std::{io, pin::Pin, sync::Arc};

use hyper_util::rt::TokioIo;
use rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        WantsClientCert,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{
        CertificateDer, PrivateKeyDer, ServerName, UnixTime,
        pem::{self, PemObject as _},
    },
    server::ParsedCertificate,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

use crate::{CONNECT_TIMEOUT, Fingerprint, KEEPALIVE_INTERVAL, KEEPALIVE_TIMEOUT, SERVER_NAME};

/// What carries the link's bytes, beneath TLS. It is [`Tcp`], except in the simulation.
pub trait Network: Send + Sync {
    fn connect(&self, address: &str) -> Connecting;
}

pub type Connecting = Pin<Box<dyn Future<Output = io::Result<Box<dyn Socket>>> + Send>>;

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

pub struct Tcp;

impl Network for Tcp {
    fn connect(&self, address: &str) -> Connecting {
        let address = address.to_owned();
        Box::pin(async move {
            let tcp = TcpStream::connect(address).await?;
            tcp.set_nodelay(true)?;
            Ok(Box::new(tcp) as Box<dyn Socket>)
        })
    }
}

/// Whose signature the controller's certificate must bear.
#[derive(Clone, Copy, Debug)]
pub enum Trust<'a> {
    /// Any CA of this PEM bundle.
    Bundle(&'a str),
    /// The CA in the server's own chain that has this fingerprint.
    Fingerprint(Fingerprint),
}

/// A client certificate with its chain, and its key, in PEM.
#[derive(Clone, Copy)]
pub struct ClientIdentity<'a> {
    pub certificate: &'a str,
    pub key: &'a str,
}

/// A fresh private key, and a request to sign its public half, in PEM.
pub struct KeyRequest {
    pub key: String,
    pub csr: String,
}

/// P-256, since ring takes many times as long over rcgen's default of P-384, and a fleet shakes hands all at once.
pub fn new_key() -> Result<rcgen::KeyPair, rcgen::Error> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

impl KeyRequest {
    pub fn generate() -> Result<Self, rcgen::Error> {
        let key = new_key()?;
        let csr = rcgen::CertificateParams::default().serialize_request(&key)?.pem()?;
        Ok(Self { key: key.serialize_pem(), csr })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("cannot read the {0}")]
    Pem(&'static str, #[source] pem::Error),
    #[error("cannot set up TLS")]
    Tls(#[from] rustls::Error),
    #[error("cannot connect to the controller at {address}: {cause}")]
    Connect { address: String, cause: String },
}

/// Connects to `HOST:PORT` over TLS 1.3. A server that refuses the client's certificate may do so only at the first
/// call.
pub async fn dial(address: &str, trust: Trust<'_>, identity: Option<ClientIdentity<'_>>) -> Result<Channel, DialError> {
    dial_over(Arc::new(Tcp), address, trust, identity).await
}

/// As [`dial`], over any network.
pub async fn dial_over(
    network: Arc<dyn Network>,
    address: &str,
    trust: Trust<'_>,
    identity: Option<ClientIdentity<'_>>,
) -> Result<Channel, DialError> {
    let builder = trusting(trust)?;
    let config = match identity {
        Some(ClientIdentity { certificate, key }) => {
            let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|it| DialError::Pem("client key", it))?;
            builder.with_client_auth_cert(certificates(certificate, "client certificate")?, key)?
        }
        None => builder.with_no_client_auth(),
    };
    connect(network, address, config).await
}

/// As [`dial`], with the client certificate of another TLS configuration, such as a kubeconfig's.
pub async fn dial_as(address: &str, trust: Trust<'_>, other: &ClientConfig) -> Result<Channel, DialError> {
    let config = trusting(trust)?.with_client_cert_resolver(other.client_auth_cert_resolver.clone());
    connect(Arc::new(Tcp), address, config).await
}

async fn connect(network: Arc<dyn Network>, address: &str, mut config: ClientConfig) -> Result<Channel, DialError> {
    config.alpn_protocols = vec![b"h2".into()];
    let tls = TlsConnector::from(Arc::new(config));
    let peer = address.to_owned();
    let connector = tower::service_fn(move |_| {
        let (tls, peer, socket) = (tls.clone(), peer.clone(), network.connect(&peer));
        async move {
            let socket = socket.await?;
            // An ingress that passes TLS through routes by the host in the handshake.
            let host = peer.rsplit_once(':').map_or(&*peer, |(host, _)| host).trim_matches(['[', ']']);
            let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
            tls.connect(name, socket).await.map(TokioIo::new)
        }
    });
    // With the scheme `https`, tonic would add a TLS layer of its own.
    Endpoint::from_static("http://ballast-controller")
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
        .keep_alive_timeout(KEEPALIVE_TIMEOUT)
        .keep_alive_while_idle(true)
        .connect_with_connector(connector)
        .await
        .map_err(|error| DialError::Connect { address: address.into(), cause: root_cause(&error) })
}

/// tonic's own layers say only "transport error".
fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// The cryptography that both ends of the link use.
#[allow(deprecated, reason = "kube is built on ring, which lacks only post-quantum key exchange")]
pub fn provider() -> Arc<crypto::CryptoProvider> {
    Arc::new(crypto::ring::default_provider())
}

fn trusting(trust: Trust<'_>) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, DialError> {
    let provider = provider();
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&[&rustls::version::TLS13])?;
    let mut verifier = Controller { roots: RootCertStore::empty(), pinned: None, algorithms };
    match trust {
        Trust::Bundle(bundle) => {
            certificates(bundle, "CA bundle")?.into_iter().try_for_each(|ca| verifier.roots.add(ca))?
        }
        Trust::Fingerprint(ca) => verifier.pinned = Some(ca),
    }
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)))
}

fn certificates(text: &str, what: &'static str) -> Result<Vec<CertificateDer<'static>>, DialError> {
    match CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(DialError::Pem(what, pem::Error::NoItemsFound)),
        found => found.map_err(|error| DialError::Pem(what, error)),
    }
}

/// The usual verification, under [`SERVER_NAME`] whichever host was dialled.
#[derive(Debug)]
struct Controller {
    roots: RootCertStore,
    /// A root to take from the server's chain. Anyone can send it; only its holder can have signed with it.
    pinned: Option<Fingerprint>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Controller {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let mut roots = self.roots.clone();
        if let Some(pinned) = self.pinned {
            let unknown = || rustls::Error::General("its CA is not the one that the join token names".into());
            roots.add(chain.iter().find(|it| Fingerprint::of_der(it) == pinned).ok_or_else(unknown)?.clone())?;
        }
        let server = ParsedCertificate::try_from(server)?;
        verify_server_cert_signed_by_trust_anchor(&server, &roots, chain, now, self.algorithms.all)?;
        verify_server_name(&server, &SERVER_NAME.try_into().expect("it is a DNS name"))?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
