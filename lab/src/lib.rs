//! Real Kubernetes control planes on loopback, with simulated nodes and storage.
//!
//! etcd, the API servers and the controller managers are the real programs. No container runs and no disk exists:
//! [`simulator`] writes the status that a scheduler, a kubelet and a storage driver would. A program run by root
//! may have a real [`node`] instead.
//!
//! - [`Lab`] owns it all. `install` fetches the programs, `control_plane` starts them, and `watchdog` sees that none
//!   outlives the lab. A [`Cluster`] is one control plane, a [`Process`] any program run beside them.
//! - [`ApiProxy`], [`LinkProxy`] and [`Webhook`] cause trouble.
//! - [`Cluster::writes`] and [`Observer`] tell what really happened, as the API servers saw it.
//!
//! | Variable | Effect |
//! |---|---|
//! | `BALLAST_LAB_KUBERNETES` | `1.34` (the default) or `1.30` |
//! | `BALLAST_LAB_HELM` | `4` (the default) or `3` |
//! | `BALLAST_LAB_CACHE` | Where the programs are kept, in place of `~/.cache/ballast/lab` |
//! | `BALLAST_LAB_BIN` | A folder with `etcd`, `helm` and the programs of Kubernetes; nothing is fetched |
//! | `BALLAST_LAB_KEEP` | If set, the lab's folder stays afterwards, for its logs |

mod audit;
mod cluster;
mod control_plane;
mod install;
mod lab;
mod listener;
pub mod node;
mod observer;
mod ports;
mod process;
mod proxy;
pub mod simulator;
mod tls;
mod wait;
mod watchdog;
mod webhook;

pub use audit::Write;
pub use cluster::{ADMIN, Cluster, ClusterSpec};
pub use install::{Package, helm};
pub use lab::Lab;
pub use observer::{Change, Event, Observer, Timeline};
pub use ports::free_port;
pub use process::Process;
pub use proxy::{ApiProxy, Direction, Fault, LinkProxy, Request};
pub use wait::eventually;
pub use webhook::Webhook;

#[cfg(test)]
mod tests;
