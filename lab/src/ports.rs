//! Loopback ports for programs that must be told theirs in advance.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;
use std::sync::Mutex;

/// Below the ephemeral range, so that no outgoing connection takes a port between its choice and its use.
const PORTS: Range<u16> = 20_000..32_000;

/// Holding the UDP port of the same number tells every other lab that a TCP port is spoken for, needs no lock file,
/// and ends with the process.
static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());

/// A free TCP port on 127.0.0.1. No lab hands it out again while this process lives, so a program may restart on it.
pub fn free_port() -> u16 {
    let first = rand::random_range(PORTS);
    let (port, claim) = (first..PORTS.end)
        .chain(PORTS.start..first)
        .find_map(|port| {
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok().map(|_| (port, claim))
        })
        .expect("no loopback port could be bound; is the limit on open files reached?");
    CLAIMS.lock().unwrap().push(claim);
    port
}
