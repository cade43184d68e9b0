//! Chooses the leader. Safety does not rest on it, nor on any clock: the ledger fences a leader that has been replaced.

use std::{net::SocketAddr, pin::pin, time::Duration};

use anyhow::{Result, anyhow};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client,
    api::PostParams,
    core::{ObjectMeta, Status},
};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::{
    api,
    options::Options,
    watch::{Change, Follower, Update},
};

/// A standby takes a lease that it has seen unchanged for this long, by its own clock.
const DURATION: Duration = Duration::from_secs(15);
/// A leader stops when it has not renewed for this long, which is before any standby starts.
const GIVE_UP: Duration = Duration::from_secs(12);
const RENEW: Duration = Duration::from_secs(4);
const FAREWELL: Duration = Duration::from_secs(1);

pub struct Elector {
    leases: Api<Lease>,
    identity: String,
    held: Option<(Lease, Instant)>,
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Elector {
    pub fn new(client: &Client, options: &Options, listening: SocketAddr) -> Self {
        // Only one process at a time can listen at an address of a host. So one that finds its own name in the lease
        // knows that the holder is dead, and need not wait.
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname");
        let host = host.unwrap_or_else(|_| format!("{:016x}", rand::random::<u64>()));
        Self {
            leases: Api::namespaced(client.clone(), &options.namespace),
            identity: format!("{}_{listening}", host.trim()),
            held: None,
        }
    }

    pub async fn acquire(&mut self) {
        // As a stream, a read outlasts the turn of the loop in which it began, and so can reach its deadline.
        let follower = Follower::named(self.leases.clone(), api::NAME);
        let mut updates = pin!(stream::unfold(follower, async |mut it| Some((it.next().await, it))));
        let (mut seen, mut free_at): (Option<Lease>, Option<Instant>) = (None, None);
        while self.held.is_none() {
            tokio::select! {
                biased;
                Some(update) = updates.next() => {
                    let Update::Changes(mut changes) = update else { continue };
                    let now = Instant::now();
                    free_at = Some(match changes.pop() {
                        Some(Change::Applied(lease)) => {
                            let taken = holder(&lease).is_some_and(|holder| holder != self.identity);
                            seen = Some(lease);
                            if taken { now + DURATION } else { now }
                        }
                        // The holder will find it gone, and make it again.
                        Some(Change::Deleted(..)) => {
                            seen = None;
                            now + DURATION
                        }
                        None => free_at.unwrap_or(now),
                    });
                }
                () = sleep_until(free_at.unwrap_or_else(Instant::now)), if free_at.is_some() => {
                    free_at = Some(Instant::now() + Duration::from_secs(1));
                    if let Err(error) = self.claim(seen.clone(), true).await
                        && !api::is(&error, |status| status.code == 409)
                    {
                        tracing::warn!("cannot take the lease: {}", api::describe(&error));
                    }
                }
            }
        }
    }

    /// Writes this replica's name over the version of the lease that it has seen.
    async fn claim(&mut self, seen: Option<Lease>, afresh: bool) -> Result<()> {
        let (asked, now) = (Instant::now(), Some(MicroTime(Timestamp::now())));
        let metadata = ObjectMeta { name: Some(api::NAME.into()), ..ObjectMeta::default() };
        let mut lease = seen.unwrap_or(Lease { metadata, spec: None });
        let old = lease.spec.take().unwrap_or_default();
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(DURATION.as_secs().try_into()?),
            acquire_time: if afresh { now.clone() } else { old.acquire_time },
            renew_time: now,
            lease_transitions: Some(old.lease_transitions.unwrap_or(0).saturating_add(afresh.into())),
            ..LeaseSpec::default()
        });
        let stored = match lease.metadata.resource_version {
            Some(_) => api::call(self.leases.replace(api::NAME, &PostParams::default(), &lease)).await?,
            None => api::call(self.leases.create(&PostParams::default(), &lease)).await?,
        };
        self.held = Some((stored, asked));
        Ok(())
    }

    /// Renews the lease, and returns why once it no longer can.
    pub async fn keep(&mut self) -> anyhow::Error {
        while let Some((lease, renewed)) = self.held.clone() {
            sleep_until(renewed + RENEW).await;
            if timeout_at(renewed + GIVE_UP, self.renew(lease)).await.is_err() {
                return anyhow!("the lease could not be renewed for {GIVE_UP:?}");
            }
        }
        anyhow!("another replica has the lease")
    }

    async fn renew(&mut self, lease: Lease) {
        let (mut seen, mut delays) = (Some(lease), api::delays());
        while let Err(error) = self.claim(seen.clone(), false).await {
            tracing::warn!("cannot renew the lease: {}", api::describe(&error));
            // A write whose reply was lost leaves a newer version, which is ours all the same.
            match api::call(self.leases.get_opt(api::NAME)).await {
                Ok(Some(lease)) if holder(&lease) != Some(&self.identity) => return self.held = None,
                Ok(lease) => seen = lease,
                Err(error) => tracing::warn!("cannot read the lease: {}", api::describe(&error)),
            }
            sleep(delays.next().unwrap_or_default()).await;
        }
    }

    /// Lets a standby take over at once. If that fails, it takes over when the lease runs out.
    pub async fn resign(&mut self) {
        if self.held.take().is_none() {
            return;
        }
        let release = async {
            let lease = api::call(self.leases.get_opt(api::NAME)).await?;
            if let Some(mut lease) = lease.filter(|lease| holder(lease) == Some(&self.identity)) {
                lease.spec.get_or_insert_default().holder_identity = None;
                api::call_unless(Status::is_conflict, self.leases.replace(api::NAME, &PostParams::default(), &lease))
                    .await?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = timeout(FAREWELL, release).await.unwrap_or_else(|late| Err(late.into())) {
            tracing::warn!("cannot give up the lease: {}", api::describe(&error));
        }
    }
}
