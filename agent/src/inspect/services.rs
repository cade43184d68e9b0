//! Holding the Services and NetworkPolicies in front of the workload's pods against what will become of those pods.

use ballast_core::{
    findings::Findings,
    id::ObjectId,
    member::{
        interruption::Interruption,
        isolation,
        json::Object,
        services::{Backend, Component, Route, Timing},
    },
    selector::Labels,
};
use futures::future::try_join_all;
use serde_json::Value;

use super::Inspector;
use crate::cluster::label_selector;

impl Inspector<'_> {
    /// Gives the Services that must be written only after the pods.
    pub(super) async fn check_services(
        &self,
        components: &[Component],
        findings: &Findings,
    ) -> Result<Vec<ObjectId>, Interruption> {
        if self.intent.rollback || !self.namespace_exists {
            return Ok(Vec::new());
        }
        self.check_network_policies(components).await?;
        // Any Service may select these pods, whoever made it.
        let mut all: Vec<Value> = Vec::new();
        if components.iter().any(Component::loses_something) {
            all = self.namespace.list("v1", "Service", "").await?;
        }
        let id = |service: &Value| ObjectId::core("Service", service.name());
        all.retain(|it| !self.live.contains_key(&id(it)) && !self.request.journal.inventory.contains(&id(it)));

        let manifests = self.intent.bundle.manifests.iter().filter(|it| it.id().is("", "Service"));
        let own: Vec<_> = manifests.filter_map(|it| Some((self.live.get(it.id())?, it.value()))).collect();
        let is_written = |live: &Value| findings.objects.iter().any(|it| it.object == id(live));
        let own = own.iter().map(|(live, next)| Route { live, next: if is_written(live) { next } else { live } });
        let routes = own.chain(all.iter().map(|live| Route { live, next: live }));

        let checks = routes.filter(|route| route.is_affected(components)).map(async |route| {
            let [before, after] = route.selectors();
            let mut pods = self.selected_by(&before).await?;
            if after != before {
                pods.extend(self.selected_by(&after).await?.into_iter().filter(|pod| !pod.has(&before)));
            }
            Ok::<_, Interruption>((route.check(components, &pods)? == Timing::AfterPods).then(|| id(route.live)))
        });
        Ok(try_join_all(checks).await?.into_iter().flatten().collect())
    }

    async fn check_network_policies(&self, components: &[Component]) -> Result<(), Interruption> {
        let bundle = self.intent.bundle;
        for manifest in bundle.manifests.iter().filter(|it| it.id().is("networking.k8s.io", "NetworkPolicy")) {
            let (id, Some(live)) = (manifest.id(), self.live.get(manifest.id())) else { continue };
            let left_out = isolation::left_out(live, &manifest.value(), components);
            if left_out.is_empty() {
                continue;
            }
            let mut others: Vec<Value> = self.namespace.list(&id.api_version, &id.kind, "").await?;
            for other in &mut others {
                if let Some(next) = bundle.manifest(&ObjectId::new(&id.api_version, &id.kind, other.name())) {
                    *other = next.value();
                }
            }
            isolation::check(live, &left_out, &others)?;
        }
        Ok(())
    }

    async fn selected_by(&self, selector: &Labels) -> Result<Vec<Backend>, Interruption> {
        if selector.is_empty() {
            return Ok(Vec::new());
        }
        let pods: Vec<Backend> = self.namespace.list("v1", "Pod", &label_selector(selector, None)).await?;
        Ok(pods.into_iter().filter(|pod| !pod.has_ended).collect())
    }
}
