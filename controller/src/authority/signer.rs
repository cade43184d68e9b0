//! A CA with its key, as a `kubernetes.io/tls` Secret has them.

use anyhow::{Context, Result, ensure};
use ballast_proto::provider;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use rcgen::{Issuer, PublicKeyData, SignatureAlgorithm, SigningKey};
use rustls::{
    SignatureScheme,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

const ALGORITHMS: [(SignatureScheme, &SignatureAlgorithm); 4] = [
    (SignatureScheme::ECDSA_NISTP256_SHA256, &rcgen::PKCS_ECDSA_P256_SHA256),
    (SignatureScheme::ECDSA_NISTP384_SHA384, &rcgen::PKCS_ECDSA_P384_SHA384),
    (SignatureScheme::ED25519, &rcgen::PKCS_ED25519),
    (SignatureScheme::RSA_PKCS1_SHA256, &rcgen::PKCS_RSA_SHA256),
];

pub struct Signer {
    pub issuer: Issuer<'static, Key>,
    pub pem: String,
    pub der: CertificateDer<'static>,
    pub subject: Vec<u8>,
    pub expires: Timestamp,
}

/// rcgen reads only PKCS#8, and cert-manager writes PKCS#1 or SEC1. rustls reads all three.
pub struct Key {
    signer: Box<dyn rustls::sign::Signer>,
    algorithm: &'static SignatureAlgorithm,
    public: Vec<u8>,
}

impl PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        &self.public
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.algorithm
    }
}

impl SigningKey for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.signer.sign(message).map_err(|_| rcgen::Error::RemoteKeyError)
    }
}

impl Signer {
    pub fn read(secret: &Secret) -> Result<Self> {
        let pem = certificates(&text(secret, "tls.crt")).next().context("tls.crt has no certificate")?;
        let der = CertificateDer::from_pem_slice(pem.as_bytes())?;
        let (_, ca) = x509_parser::parse_x509_certificate(&der)?;
        ensure!(ca.is_ca(), "tls.crt is not a CA");

        let unusable = "tls.key is not an RSA, P-256, P-384 or Ed25519 key in PEM";
        let key = PrivateKeyDer::from_pem_slice(text(secret, "tls.key").as_bytes()).ok().context(unusable)?;
        let key = provider().key_provider.load_private_key(key).context(unusable)?;
        ensure!(key.public_key().as_deref() == Some(ca.public_key().raw), "tls.key is not the key of tls.crt");
        let usable =
            ALGORITHMS.iter().find_map(|(scheme, algorithm)| Some((key.choose_scheme(&[*scheme])?, algorithm)));
        let (signer, algorithm) = usable.context(unusable)?;
        let key = Key { signer, algorithm, public: ca.public_key().subject_public_key.data.to_vec() };

        let subject = ca.subject().as_raw().to_vec();
        let expires = Timestamp::from_second(ca.validity().not_after.timestamp()).unwrap_or(Timestamp::MAX);
        Ok(Self { issuer: Issuer::from_ca_cert_der(&der, key)?, pem, der, subject, expires })
    }
}

pub fn text(secret: &Secret, key: &str) -> String {
    let bytes = secret.data.as_ref().and_then(|data| data.get(key));
    bytes.map(|bytes| String::from_utf8_lossy(&bytes.0).into()).unwrap_or_default()
}

/// The certificates of a PEM file, each as its own text.
pub fn certificates(text: &str) -> impl Iterator<Item = String> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    let blocks = text.split_inclusive(END).filter(|block| block.ends_with(END));
    blocks.filter_map(|block| Some(format!("{}\n", &block[block.find(BEGIN)?..]).replace('\r', "")))
}
