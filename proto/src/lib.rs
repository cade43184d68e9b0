//! The wire contract between Ballast's controller, its agents and its operators.
//!
//! - [`wire`]: the types generated from the `.proto` files. `From` turns core's types into them, and `TryFrom` back.
//! - [`encode_assignment`] and [`decode_assignment`]: assignments, without the manifests that an agent already has.
//! - [`Peer`]: what the other end can read. The head of `link.proto` says how to add a step, a field or a reason.
//! - [`JoinToken`]: what an agent needs to reach the hub for the first time.
//! - [`weigh`]: what a message takes in memory, which is limited before it is decoded.
//! - [`dial`]: the one way to connect to the controller.

mod capabilities;
mod codec;
mod convert;
mod dial;
#[cfg(test)]
mod tests;
mod token;
pub mod wire;

use std::time::Duration;

pub use capabilities::{Peer, agent_capabilities, hub_capabilities};
pub use codec::{MAX_WEIGHT, weigh};
pub use convert::{
    DecodeError,
    assignment::{Received, decode_assignment, encode_assignment, held_after_hello, receive_assignment},
};
pub use dial::{
    ClientIdentity, Connecting, DialError, KeyRequest, Network, Socket, Tcp, Trust, dial, dial_as, dial_over, new_key,
    provider,
};
pub use token::{Fingerprint, JoinToken, TokenError};

/// Peers whose versions differ say so, and do nothing. Additions need no new version: `link.proto` has the rules.
pub const PROTOCOL: u32 = 2;

/// The largest message, in either direction.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// The largest report that the hub takes.
pub const MAX_REPORT_BYTES: usize = 1 << 20;

/// How long a link may be silent before it is pinged.
pub const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// How long a ping may go unanswered. With the interval, it bounds how long a dead link goes unnoticed.
pub const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(10);

/// For the TCP and TLS handshakes together.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The name in the controller's certificate. It is checked in place of the host that was dialled, so that
/// port-forwards and proxies work. No other certificate of the CA may be valid for a server.
pub const SERVER_NAME: &str = "ballast-controller";
