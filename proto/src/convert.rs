//! Conversions between core's types and the wire's. This file has the identifiers and what the others share.

use ballast_core::{
    findings::{Basis, Binding, Growth},
    id::{Attempt, Digest, ObjectId, PermitId, Revision, WorkloadKey},
};

use crate::wire;

/// Converts an enum whose variants have the same names on both sides. An unknown number is refused.
macro_rules! same_variants {
    ($name:ident: $($variant:ident),*) => {
        impl Enum for $name {
            fn encode(self) -> i32 {
                match self {
                    $(Self::$variant => wire::$name::$variant.into(),)*
                }
            }

            fn decode(number: i32) -> Result<Self, DecodeError> {
                match wire::$name::try_from(number) {
                    $(Ok(wire::$name::$variant) => Ok(Self::$variant),)*
                    Ok(wire::$name::Unspecified) | Err(_) => Err(DecodeError::Unknown(stringify!($name))),
                }
            }
        }
    };
}

pub(crate) mod assignment;
mod findings;
mod plan;
mod policy;
mod report;
mod status;

/// A message that is valid protobuf and still makes no sense. It quotes no value, which might be secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the message lacks its {0}")]
    Missing(&'static str),
    #[error("the message has a {0} that this version of Ballast does not know")]
    Unknown(&'static str),
    #[error("the message has a malformed {0}")]
    Malformed(&'static str),
    #[error("the message refers to content {0}, which the receiver does not hold")]
    NotHeld(Digest),
}

/// Stands in `needs` for what a peer sent without asking, and so without naming it.
fn unnamed(kind: &str) -> String {
    format!("an unknown {kind}")
}

impl From<DecodeError> for tonic::Status {
    fn from(error: DecodeError) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

trait Enum: Sized {
    fn encode(self) -> i32;
    fn decode(number: i32) -> Result<Self, DecodeError>;
}

fn required<W, T: From<W>>(field: Option<W>, name: &'static str) -> Result<T, DecodeError> {
    field.map(T::from).ok_or(DecodeError::Missing(name))
}

fn try_required<W, T: TryFrom<W, Error = DecodeError>>(field: Option<W>, name: &'static str) -> Result<T, DecodeError> {
    field.ok_or(DecodeError::Missing(name))?.try_into()
}

fn all<A, B: From<A>>(items: impl IntoIterator<Item = A>) -> Vec<B> {
    items.into_iter().map(B::from).collect()
}

fn try_all<W, T: TryFrom<W, Error = DecodeError>>(items: Vec<W>) -> Result<Vec<T>, DecodeError> {
    items.into_iter().map(T::try_from).collect()
}

fn digest(bytes: &[u8]) -> Result<Digest, DecodeError> {
    bytes.try_into().map(Digest).map_err(|_| DecodeError::Malformed("digest"))
}

fn basis(bytes: &[u8]) -> Result<Basis, DecodeError> {
    bytes.try_into().map(Basis).map_err(|_| DecodeError::Malformed("basis"))
}

impl From<&WorkloadKey> for wire::WorkloadKey {
    fn from(key: &WorkloadKey) -> Self {
        Self { namespace: key.namespace.to_string(), name: key.name.to_string() }
    }
}

impl From<wire::WorkloadKey> for WorkloadKey {
    fn from(key: wire::WorkloadKey) -> Self {
        Self::new(&key.namespace, &key.name)
    }
}

impl From<&WorkloadKey> for wire::Forget {
    fn from(key: &WorkloadKey) -> Self {
        Self { workload: Some(key.into()) }
    }
}

impl TryFrom<wire::Forget> for WorkloadKey {
    type Error = DecodeError;

    fn try_from(forget: wire::Forget) -> Result<Self, DecodeError> {
        required(forget.workload, "workload")
    }
}

impl From<(&WorkloadKey, Digest)> for wire::HeldBundle {
    fn from((key, digest): (&WorkloadKey, Digest)) -> Self {
        Self { workload: Some(key.into()), digest: digest.0.into() }
    }
}

impl TryFrom<wire::HeldBundle> for (WorkloadKey, Digest) {
    type Error = DecodeError;

    fn try_from(held: wire::HeldBundle) -> Result<Self, DecodeError> {
        Ok((required(held.workload, "workload")?, digest(&held.digest)?))
    }
}

impl From<&Attempt> for wire::Attempt {
    fn from(attempt: &Attempt) -> Self {
        Self { uid: attempt.uid.to_string(), revision: attempt.revision.0, retry: attempt.retry }
    }
}

impl From<wire::Attempt> for Attempt {
    fn from(attempt: wire::Attempt) -> Self {
        Self { uid: attempt.uid.into(), revision: Revision(attempt.revision), retry: attempt.retry }
    }
}

impl From<PermitId> for wire::PermitId {
    fn from(PermitId { epoch, serial }: PermitId) -> Self {
        Self { epoch, serial }
    }
}

impl From<wire::PermitId> for PermitId {
    fn from(wire::PermitId { epoch, serial }: wire::PermitId) -> Self {
        Self { epoch, serial }
    }
}

impl From<&ObjectId> for wire::ObjectId {
    fn from(object: &ObjectId) -> Self {
        let ObjectId { api_version, kind, name } = object.clone();
        Self { api_version, kind, name }
    }
}

impl From<wire::ObjectId> for ObjectId {
    fn from(wire::ObjectId { api_version, kind, name }: wire::ObjectId) -> Self {
        Self { api_version, kind, name }
    }
}

impl From<&Binding> for wire::Binding {
    fn from(binding: &Binding) -> Self {
        Self { uid: binding.uid.to_string(), version: binding.version.clone() }
    }
}

impl From<wire::Binding> for Binding {
    fn from(binding: wire::Binding) -> Self {
        Self { uid: binding.uid.into(), version: binding.version }
    }
}

impl From<&Growth> for wire::Growth {
    fn from(growth: &Growth) -> Self {
        Self { claim: growth.claim.clone(), uid: growth.uid.to_string(), size: growth.size.clone() }
    }
}

impl From<wire::Growth> for Growth {
    fn from(growth: wire::Growth) -> Self {
        Self { claim: growth.claim, uid: growth.uid.into(), size: growth.size }
    }
}
