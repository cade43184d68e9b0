//! Join tokens.

use std::{fmt, str::FromStr};

use ballast_core::id::ClusterName;
use base64::{Engine as _, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use rustls::pki_types::{CertificateDer, pem::PemObject as _};
use sha2::{Digest as _, Sha256};

const PREFIX: &str = "ballast";
const VERSION: &str = "1";

/// The SHA-256 of a certificate's DER, written in hex.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fingerprint(pub [u8; 32]);

impl Fingerprint {
    pub fn of_der(certificate: &[u8]) -> Self {
        Self(Sha256::digest(certificate).into())
    }

    /// Of the first certificate in `bundle`, if there is one.
    pub fn of_pem(bundle: &str) -> Option<Self> {
        CertificateDer::from_pem_slice(bundle.as_bytes()).ok().map(|der| Self::of_der(&der))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Fingerprint {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

/// What an agent needs to find the hub, trust it, and prove once which cluster it is. `Display` reveals the secret.
#[derive(Clone, PartialEq, Eq)]
pub struct JoinToken {
    /// As `HOST:PORT`.
    pub address: String,
    pub cluster: ClusterName,
    /// Of the CA that signed the controller's certificate.
    pub fingerprint: Fingerprint,
    pub secret: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("this is not a join token; `ballast join CLUSTER --token-only` prints one")]
    NotAToken,
    #[error("this join token was made by another version of Ballast")]
    Version,
    #[error("this join token is cut short or mistyped; copy it again")]
    Damaged,
}

/// Tells a token that was copied badly from one that the hub refuses.
fn checksum(body: &str) -> String {
    BASE64.encode(&Sha256::digest(body)[..3])
}

impl fmt::Display for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: [&[u8]; _] =
            [self.address.as_bytes(), self.cluster.as_str().as_bytes(), &self.fingerprint.0, self.secret.as_bytes()];
        let body = parts.map(|part| BASE64.encode(part)).join(".");
        write!(f, "{PREFIX}{VERSION}.{body}.{}", checksum(&body))
    }
}

impl FromStr for JoinToken {
    type Err = TokenError;

    fn from_str(text: &str) -> Result<Self, TokenError> {
        let versioned = text.trim().strip_prefix(PREFIX).and_then(|rest| rest.split_once('.'));
        match versioned {
            Some((VERSION, rest)) => Self::from_parts(rest).ok_or(TokenError::Damaged),
            Some((other, _)) if other.parse::<u32>().is_ok() => Err(TokenError::Version),
            Some(_) | None => Err(TokenError::NotAToken),
        }
    }
}

impl JoinToken {
    fn from_parts(text: &str) -> Option<Self> {
        let (body, _) = text.rsplit_once('.').filter(|(body, sum)| checksum(body) == *sum)?;
        let parts: Vec<_> = body.split('.').map(|part| BASE64.decode(part).ok()).collect::<Option<_>>()?;
        let [address, cluster, fingerprint, secret] = parts.try_into().ok()?;
        Some(Self {
            address: String::from_utf8(address).ok()?,
            cluster: String::from_utf8(cluster).ok()?.into(),
            fingerprint: Fingerprint(fingerprint.try_into().ok()?),
            secret: String::from_utf8(secret).ok()?,
        })
    }
}

impl fmt::Debug for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinToken")
            .field("address", &self.address)
            .field("cluster", &self.cluster)
            .field("fingerprint", &self.fingerprint)
            .finish_non_exhaustive()
    }
}
