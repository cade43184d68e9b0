//! Client certificates. Agents have Ballast's, and operators the hub's, so the handshake cannot judge them: it proves
//! only that a caller has its certificate's key. Each service then asks its own CA.

use std::sync::Arc;

use anyhow::Result;
use ballast_proto::provider;
use rustls::{
    DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    pki_types::{CertificateDer, UnixTime, pem::PemObject as _},
    server::{
        WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};

/// Those whose certificates some CAs have signed.
pub struct Clients(Arc<dyn ClientCertVerifier>);

impl Clients {
    /// `bundle` is in PEM.
    pub fn signed_by(bundle: &str) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(bundle.as_bytes()) {
            roots.add(certificate?)?;
        }
        Ok(Self(WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?))
    }

    /// The client's own certificate, if its chain is valid now and leads to one of the CAs.
    pub fn vouch_for<'a>(&self, chain: &'a [CertificateDer<'_>]) -> Option<&'a [u8]> {
        let (own, intermediates) = chain.split_first()?;
        self.0.verify_client_cert(own, intermediates, UnixTime::now()).ok().map(|_| own.as_ref())
    }

    pub fn handshake(&self) -> Arc<dyn ClientCertVerifier> {
        Arc::new(KeyHolders(self.0.clone()))
    }
}

/// Checks the handshake's signature as the inner verifier does, and takes any issuer.
#[derive(Debug)]
struct KeyHolders(Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for KeyHolders {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _own: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
