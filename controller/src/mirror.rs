//! A standby's copy of the hub's objects. With it a new leader reads only their metadata before it starts.

use std::{collections::BTreeMap, convert::Infallible};

use ballast_resources::{
    FleetAction, FleetBudget, FleetCluster, FleetWorkload,
    revisions::{Decoded, OWNER_LABEL},
};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, api::ListParams};

use crate::{
    secrets::distributed_secrets,
    watch::{Change, Follower, Place, Update, Watched, place},
};

const CLUSTERS_PER_PAGE: u32 = 2000;

pub struct Mirror {
    pub clusters: Copies<FleetCluster>,
    pub budgets: Copies<FleetBudget>,
    pub secrets: Copies<Secret>,
    pub workloads: Copies<FleetWorkload>,
    pub revisions: Copies<Decoded>,
    pub actions: Copies<FleetAction>,
}

pub struct Copies<K> {
    pub objects: BTreeMap<Place, K>,
    /// Brings what happens to them next.
    pub follower: Follower<K>,
}

impl Mirror {
    pub fn new(client: &Client) -> Self {
        let all = ListParams::default;
        Self {
            clusters: Copies::new(client, all().limit(CLUSTERS_PER_PAGE)),
            budgets: Copies::new(client, all()),
            secrets: Copies::new(client, distributed_secrets()),
            workloads: Copies::new(client, all()),
            revisions: Copies::new(client, all().labels(OWNER_LABEL)),
            actions: Copies::new(client, all()),
        }
    }

    /// May be dropped at any time.
    pub async fn keep_up(&mut self) -> Infallible {
        let Self { clusters, budgets, secrets, workloads, revisions, actions } = self;
        tokio::join!(
            clusters.keep_up(),
            budgets.keep_up(),
            secrets.keep_up(),
            workloads.keep_up(),
            revisions.keep_up(),
            actions.keep_up(),
        )
        .0
    }

    /// A watch may lag without showing it. After this, the copies have all that was written before it was called.
    pub async fn verify(&mut self) {
        let Self { clusters, budgets, secrets, workloads, revisions, actions } = self;
        tokio::join!(
            clusters.verify(),
            budgets.verify(),
            secrets.verify(),
            workloads.verify(),
            revisions.verify(),
            actions.verify(),
        );
    }
}

impl<K: Watched> Copies<K> {
    fn new(client: &Client, selection: ListParams) -> Self {
        Self { objects: BTreeMap::new(), follower: Follower::new(Api::all(client.clone()), selection) }
    }

    async fn keep_up(&mut self) -> Infallible {
        loop {
            self.update().await;
        }
    }

    async fn verify(&mut self) {
        self.follower.start_over();
        while !self.update().await {}
    }

    /// Says whether the server answered.
    async fn update(&mut self) -> bool {
        let Update::Changes(changes) = self.follower.next().await else { return false };
        for change in changes {
            match change {
                Change::Applied(object) => self.objects.insert(place(object.meta()), object),
                Change::Deleted(namespace, name) => self.objects.remove(&(namespace, name)),
            };
        }
        true
    }
}
