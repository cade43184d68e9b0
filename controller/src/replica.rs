//! What a replica of the controller has, whether it leads or not.

use std::sync::Arc;

use kube::Client;
use tokio::sync::watch;

use crate::{authority::Authority, metrics::Metrics, options::Options};

#[derive(Clone)]
pub struct Replica {
    client: Client,
    pub options: Arc<Options>,
    pub authorities: watch::Receiver<Arc<Authority>>,
    pub metrics: Metrics,
    changed: watch::Sender<()>,
}

impl Replica {
    pub fn new(
        client: Client,
        options: Options,
        authorities: watch::Receiver<Arc<Authority>>,
        metrics: Metrics,
    ) -> Self {
        Self { client, options: Arc::new(options), authorities, metrics, changed: watch::Sender::new(()) }
    }

    /// Acts as the controller.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub fn authority(&self) -> Arc<Authority> {
        self.authorities.borrow().clone()
    }

    /// Fires whenever a view may differ, which may be very often, and when the term ends.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    pub fn announce_change(&self) {
        self.changed.send_replace(());
    }
}
