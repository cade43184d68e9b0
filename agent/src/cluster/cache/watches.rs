//! The watches that fill the cache. Those on sets, pods and claims are vital: without one, no target acts.

use std::{future::pending, sync::Arc};

use ballast_core::{
    id::ObjectId,
    lenient,
    member::{
        kind::{Kind, Watched},
        labels,
        view::Pod,
    },
    selector::Labels,
};
use k8s_openapi::api::{apps, core};
use tokio::task::JoinSet;

use super::{
    Cache, State,
    interest::kind_of,
    owned::{Owned, OwnedObjects},
};
use crate::cluster::{
    discovery::Resource,
    watch::{Event, Header, Parse, Source},
};

/// In seconds. With the watch's margin, a dead connection to the API server shows within 30 s.
const VITAL_PERIOD: u32 = 20;
const SUPPORTING_PERIOD: u32 = 300;

impl Cache {
    /// Returns once the vital watches are current.
    pub async fn start(self: &Arc<Self>) {
        for scope in &self.scopes {
            self.watch_sets(scope);
            self.watch_pods(scope);
            self.watch_claims(scope);
        }
        self.blind.subscribe().wait_for(|blind| *blind == 0).await.expect("the cache holds the sender");
    }

    fn watch_sets(self: &Arc<Self>, scope: &Option<String>) {
        let source = Source {
            resource: Resource::built_in::<apps::v1::StatefulSet>(),
            namespace: scope.clone(),
            selector: labels::WORKLOAD,
            metadata_only: false,
            period: VITAL_PERIOD,
        };
        self.watch_vital(source, Owned::parse, pending::<()>, |state, scope, event| {
            state.sets.track(&state.notifiers, scope, event);
        });
    }

    fn watch_pods(self: &Arc<Self>, scope: &Option<String>) {
        let source = Source {
            resource: Resource::built_in::<core::v1::Pod>(),
            namespace: scope.clone(),
            selector: labels::POD_NAME,
            metadata_only: false,
            period: VITAL_PERIOD,
        };
        let cache = self.clone();
        let parse = move |header: &Header, json: &str| {
            let admitted = cache.state().pods.admits(&header.namespace, &header.name);
            admitted.then(|| lenient::from_str(json).map(|pod| Pod { labels: Labels::new(), ..pod })).transpose()
        };
        let (lacking, scope) = (self.lacking.clone(), scope.clone());
        let outgrown = move || {
            let (mut lacking, scope) = (lacking.subscribe(), scope.clone());
            let is_watched = move |namespace: &String| scope.as_ref().is_none_or(|scope| scope == namespace);
            async move { lacking.wait_for(|namespaces| namespaces.iter().any(&is_watched)).await.is_ok() }
        };
        self.watch_vital(source, parse, outgrown, State::track_pods);
    }

    fn watch_claims(self: &Arc<Self>, scope: &Option<String>) {
        let source = Source {
            resource: Resource::built_in::<core::v1::PersistentVolumeClaim>(),
            namespace: scope.clone(),
            // Those that a template makes have no label of Ballast's.
            selector: "",
            metadata_only: true,
            period: SUPPORTING_PERIOD,
        };
        let cache = self.clone();
        let parse = move |header: &Header, _: &str| {
            Ok((header.deletion_timestamp.is_some() || cache.state().set_of_claim(header).is_some()).then_some(()))
        };
        self.watch_vital(source, parse, pending::<()>, State::track_claims);
    }

    fn watch_vital<T: Send + 'static, F: Future<Output: Send> + Send + 'static>(
        self: &Arc<Self>,
        source: Source,
        parse: impl Parse<T> + Send + Sync + 'static,
        outgrown: impl Fn() -> F + Send + Sync + 'static,
        track: fn(&mut State, Option<&str>, Event<T>),
    ) {
        let (cache, scope, mut current) = (self.clone(), source.namespace.clone(), false);
        tokio::spawn(source.run(self.api.clone(), parse, outgrown, move |event| {
            let (was_current, state) = (current, &mut *cache.state());
            let listed = matches!(event, Event::Listed(_));
            current = listed || (current && !matches!(event, Event::Lost));
            track(state, scope.as_deref(), event);
            if listed {
                cache.lacking.send_replace(state.pods.lacking());
            }
            if current != was_current {
                cache.blind.send_modify(|blind| *blind = if current { *blind - 1 } else { *blind + 1 });
                state.notifiers.wake_all();
            }
        }));
    }

    /// Starts to watch the workloads' objects of this kind, if nothing does yet.
    pub fn watch_kind(self: &Arc<Self>, of: &ObjectId, resource: &Resource) {
        let parse = match Kind::of(of).watched() {
            // The vital watches have those.
            Watched::WithPods => return,
            Watched::WithStatus => Owned::parse_with_status,
            Watched::WithoutStatus => Owned::parse,
        };
        if self.state().kinds.contains_key(&kind_of(of)) {
            return;
        }
        let mut watches = JoinSet::new();
        for scope in if resource.namespaced { self.scopes.clone() } else { vec![None] } {
            let source = Source {
                resource: resource.clone(),
                namespace: scope.clone(),
                selector: labels::WORKLOAD,
                metadata_only: true,
                period: SUPPORTING_PERIOD,
            };
            let (cache, mut objects) = (self.clone(), OwnedObjects::default());
            watches.spawn(source.run(self.api.clone(), parse, pending::<()>, move |event| {
                objects.track(&cache.state().notifiers, scope.as_deref(), event);
            }));
        }
        self.state().kinds.insert(kind_of(of), watches);
    }
}
