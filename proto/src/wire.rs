//! The generated messages, clients and servers.

use std::fmt;

use tonic::transport::Channel;

pub use self::generated::*;
use crate::MAX_MESSAGE_BYTES;

#[allow(clippy::large_enum_variant, reason = "a message lives only until it is converted")]
mod generated {
    tonic::include_proto!("ballast.v1alpha1");
}

/// The contract as an encoded `FileDescriptorSet`, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

impl link_client::LinkClient<Channel> {
    /// A client that keeps to [`MAX_MESSAGE_BYTES`].
    pub fn limited(channel: Channel) -> Self {
        Self::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES).max_encoding_message_size(MAX_MESSAGE_BYTES)
    }
}

impl From<from_agent::Message> for FromAgent {
    fn from(message: from_agent::Message) -> Self {
        Self { message: Some(message) }
    }
}

impl From<from_hub::Message> for FromHub {
    fn from(message: from_hub::Message) -> Self {
        Self { message: Some(message) }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").field("name", &self.name).field("keys", &self.data.keys()).finish_non_exhaustive()
    }
}

impl fmt::Debug for JoinRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinRequest").field("cluster", &self.cluster).finish_non_exhaustive()
    }
}
