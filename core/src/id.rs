//! Each kind of thing has its own identifier, so that one cannot be passed for another.

use std::{borrow::Borrow, fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

text_id!(
    /// The name of a FleetCluster.
    ClusterName
);
text_id!(
    /// A Kubernetes UID: unlike a name, it is never used twice.
    Uid
);

/// A FleetWorkload. Its objects live in the same namespace in every member.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorkloadKey {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl WorkloadKey {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for WorkloadKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The number of an immutable revision. The first is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Revision(pub u64);

impl Revision {
    pub const FIRST: Self = Self(1);

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// For a number from the wire, a status or the ledger, which all write 0 where there is no revision.
    pub fn known(self) -> Option<Self> {
        (self >= Self::FIRST).then_some(self)
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One try at one revision. A report counts only for the attempt that it names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Attempt {
    /// Of the FleetWorkload, since one that is made again counts its revisions from 1.
    pub uid: Uid,
    pub revision: Revision,
    /// The number of a [`Retry`], which only the hub takes apart. `ballast retry` raises it.
    pub retry: u32,
}

impl Attempt {
    /// Whether both are tries at the same revision.
    pub fn is_of_revision(&self, other: &Self) -> bool {
        self.uid == other.uid && self.revision == other.revision
    }
}

/// What an attempt is for, and how many tries at that came before it. Each kind has numbers of its own, so that no report
/// about running can be taken for one about leaving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    Run(u32),
    Removal(u32),
    Orphan,
}

impl Retry {
    const FIRST_REMOVAL: u32 = 1 << 30;
    const ORPHAN: u32 = 1 << 31;
}

impl From<Retry> for u32 {
    fn from(retry: Retry) -> Self {
        match retry {
            Retry::Run(count) => count,
            Retry::Removal(count) => Retry::FIRST_REMOVAL + count,
            Retry::Orphan => Retry::ORPHAN,
        }
    }
}

impl From<u32> for Retry {
    fn from(number: u32) -> Self {
        match number {
            0..Self::FIRST_REMOVAL => Self::Run(number),
            Self::FIRST_REMOVAL..Self::ORPHAN => Self::Removal(number - Self::FIRST_REMOVAL),
            Self::ORPHAN.. => Self::Orphan,
        }
    }
}

/// Orders every grant ever made: by the leader's epoch, then by its own count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PermitId {
    pub epoch: u64,
    pub serial: u64,
}

impl fmt::Display for PermitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.epoch, self.serial)
    }
}

/// An object of a workload.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectId {
    pub api_version: String,
    pub kind: String,
    pub name: String,
}

impl ObjectId {
    pub fn new(api_version: &str, kind: &str, name: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), name: name.into() }
    }

    pub fn stateful_set(name: &str) -> Self {
        Self::new("apps/v1", "StatefulSet", name)
    }

    pub fn job(name: &str) -> Self {
        Self::new("batch/v1", "Job", name)
    }

    /// An object of the core API group.
    pub fn core(kind: &str, name: &str) -> Self {
        Self::new("v1", kind, name)
    }

    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.kind == kind && self.group() == group
    }

    pub fn is_stateful_set(&self) -> bool {
        self.is("apps", "StatefulSet")
    }

    /// What makes two manifests the same object: the version of the API does not count.
    pub fn identity(&self) -> (&str, &str, &str) {
        (self.group(), &self.kind, &self.name)
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// The first half of a SHA-256, written in hex.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest(pub [u8; 16]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        let mut half = [0; 16];
        half.copy_from_slice(&Sha256::digest(bytes)[..16]);
        Self(half)
    }

    /// # Panics
    /// If the value has no JSON form, as a map with structured keys has not.
    pub fn of_json(value: &impl Serialize) -> Self {
        Self::of(serde_json::to_vec(value).expect("digested values are plain JSON"))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
