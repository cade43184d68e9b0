//! Will the namespace's disruption budgets let the pods go, and its quotas let them come back?

use ballast_core::{
    findings::{Findings, SetFinding},
    id::ObjectId,
    member::{
        disruption::{self, Group},
        interruption::Interruption,
        json::Object,
        kind::Kind,
        labels, needs,
        quota::{Demand, Usage},
        typed::PodOwner,
        view::{Pod, Set},
    },
    plan::removes_early,
};
use futures::future::try_join_all;
use serde_json::Value;

use super::Inspector;
use crate::cluster::Write;

fn is_budget(id: &ObjectId) -> bool {
    id.is("policy", "PodDisruptionBudget")
}

impl Inspector<'_> {
    /// Judges by the budgets that will exist while pods stop. Gives those that must be written only afterwards.
    pub(super) async fn check_budgets(
        &self,
        groups: &[Group],
        findings: &Findings,
    ) -> Result<Vec<ObjectId>, Interruption> {
        let written = || findings.objects.iter().filter(|it| is_budget(&it.object));
        let stops_pods = !self.request.policy.ignore_disruption_budgets && groups.iter().any(Group::stops_pods);
        if !stops_pods {
            return Ok(Vec::new());
        }
        let mut budgets: Vec<Value> = self.namespace.list("policy/v1", "PodDisruptionBudget", "").await?;
        for dropped in findings.dropped.iter().map(|it| &it.object).filter(|id| is_budget(id)) {
            if removes_early(findings, self.request.policy, dropped) {
                budgets.retain(|budget| budget.name() != dropped.name);
            }
        }
        for manifest in self.intent.bundle.manifests.iter().filter(|it| is_budget(it.id())) {
            let mut budget = manifest.value();
            let live = budgets.extract_if(.., |live| live.name() == manifest.id().name).next();
            budget.put("/status", live.map(|mut live| live["status"].take()));
            budgets.push(budget);
        }
        let verdict = disruption::check(&budgets, groups);
        if !self.intent.rollback {
            return Ok(verdict.map(|()| Vec::new())?);
        }
        // A rollback's pods stop under the budgets that let the change begin. The old ones may allow no stop at all.
        Ok(written().filter(|it| it.live.is_some() || verdict.is_err()).map(|it| it.object.clone()).collect())
    }

    /// `owners` are the objects that start pods, as they will be.
    pub(super) async fn check_quotas(
        &self,
        mut demand: Demand,
        owners: &[(ObjectId, Value)],
        findings: &Findings,
    ) -> Result<(), Interruption> {
        let finding = |id: &ObjectId| findings.sets.iter().find(|set| Kind::of(id).is_gated() && set.name == id.name);
        let sets: Vec<_> = owners.iter().filter_map(|(id, next)| Some((finding(id)?, next))).collect();
        if (demand.is_empty() && sets.is_empty()) || !self.namespace_exists || self.intent.rollback {
            return Ok(());
        }
        let quotas: Vec<Value> = self.namespace.list("v1", "ResourceQuota", "").await?;
        if !quotas.is_empty() && !sets.is_empty() {
            let pods: Vec<Usage> = self.namespace.list("v1", "Pod", labels::POD_NAME).await?;
            for part in try_join_all(sets.into_iter().map(|(set, next)| self.demand_of(set, next, &pods))).await? {
                demand.merge(part);
            }
        }
        Ok(demand.check(&quotas)?)
    }

    /// Goes by pods and not by templates, since admission adds to what a pod takes.
    async fn demand_of(&self, finding: &SetFinding, next: &Value, all: &[Usage]) -> Result<Demand, Interruption> {
        let set = Set::of(next);
        let ordinal = |pod: &Usage| Pod::place_of(&pod.name).filter(|(name, _)| *name == set.name).map(|(_, it)| it);
        let staying: Vec<Usage> =
            all.iter().filter(|pod| ordinal(pod).is_some_and(|it| set.ordinals.contains(&it))).cloned().collect();

        let mut new = Usage::of(PodOwner(next).template().0);
        if let Some((pod, live)) = staying.first().zip(self.live.get(&set.id())) {
            new.add_injected(pod, &Usage::of(PodOwner(live).template().0));
        }
        // Under a name that is free, or the reply would not show what admission made of it.
        let unused = all.iter().filter_map(ordinal).map(|it| it.saturating_add(1)).fold(set.ordinals.start, u32::max);
        let sample = needs::sample_pod_at(next, unused);
        match self.namespace.create(&ObjectId::core("Pod", sample.name()), &sample, Write::DryRun).await {
            Ok(admitted) => new = Usage::of(&admitted),
            Err(error) if (400..500).contains(&error.code) && error.code != 429 => new.correct(&error.message),
            Err(error) => return Err(error.into()),
        }

        let (mut demand, added) = (Demand::default(), set.replicas() - staying.len() as u32);
        demand.add_pods(&new, added, if finding.restarts > 0 { staying } else { Vec::new() });
        Ok(demand)
    }
}
