//! Inspecting a Deployment. Kubernetes replaces its pods, so Ballast asks only whether they can start, and are up.

use ballast_core::{
    bundle::Manifest,
    member::{claims, disruption::Group, interruption::Interruption, kind::Kind, services::Component, typed::PodOwner},
    selector::Labels,
};

use super::{Inspector, Part};

impl Inspector<'_> {
    pub(super) async fn deployment(&self, manifest: &Manifest) -> Result<Part, Interruption> {
        let (id, live) = (manifest.id(), self.live.get(manifest.id()));
        let (mut part, object) = self.try_object(manifest).await?;
        part.group = Some(Group {
            object: id.clone(),
            labels: PodOwner(&object).template().labels(),
            live_replicas: live.map_or(0, |live| PodOwner(live).replicas().unwrap_or(1)),
            replicas: PodOwner(&object).replicas().unwrap_or(1),
            restarts: false,
        });
        if let Some(live) = live.filter(|_| !part.is_written()) {
            let rollout = Kind::Deployment.rollout(live);
            part.component = Some(Component::new(id, Some(live), live, Labels::new()));
            part.outage = rollout.outage;
            // One that has not finished rolling is waited for again after a crash, or the failure would be missed.
            if self.request.journal.change.is_some() && !rollout.is_done {
                part.findings = Part::written(id.clone(), Some(live), false).findings;
            }
        } else {
            part.findings.abandoned_claims = live.map(|live| claims::abandoned(live, &object)).unwrap_or_default();
            part.component = Some(Component::new(id, live, &object, Labels::new()));
            part.starts_pods = Some(object.clone());
        }
        part.with_body(&object)
    }
}
