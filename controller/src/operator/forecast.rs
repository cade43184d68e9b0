//! Turns clusters' previews into a forecast. It reads the steps of the very planner that a rollout uses.

use std::collections::HashMap;

use ballast_core::{
    findings::{Findings, SetChange},
    fleet::ClusterPreview,
    link::{Policy, Preview},
    plan::{Risk, Step, plan, risks},
    spec::WorkloadSpec,
};
use ballast_proto::wire::{Effect, effect, forecast::Group};
use prost::Message as _;

/// In the order of the stages, and then of the clusters' names.
pub(super) fn groups(spec: &WorkloadSpec, mut previews: Vec<ClusterPreview>) -> Vec<Group> {
    let (policy, stages) = (spec.policy(), &spec.rollout.stages);
    let place = |name: &str| stages.iter().position(|stage| stage.name == name).unwrap_or(stages.len());
    previews.sort_by_cached_key(|it| (place(&it.stage), it.cluster.clone()));
    let (mut groups, mut known) = (Vec::<Group>::new(), HashMap::new());
    for ClusterPreview { cluster, stage, preview } in previews {
        let effect = effect(preview, &policy);
        let at = *known.entry((place(&stage), effect.encode_to_vec())).or_insert(groups.len());
        if at == groups.len() {
            groups.push(Group {
                stage_needs_approval: stages.get(place(&stage)).is_some_and(|stage| stage.approval),
                stage: if stages.is_empty() { String::new() } else { stage },
                clusters: Vec::new(),
                effect: Some(effect),
            });
        }
        groups[at].clusters.push(cluster.to_string());
    }
    groups
}

fn effect(preview: Option<Preview>, policy: &Policy) -> Effect {
    let stopped = |verdict: &str, cause| Effect { verdict: verdict.into(), cause, ..Effect::default() };
    match preview {
        None => stopped("Unanswered", None),
        Some(Preview::Waiting(wait)) => stopped("Waiting", Some((&wait).into())),
        Some(Preview::Refused(failure)) => stopped("Refused", Some((&failure).into())),
        Some(Preview::Passed { findings, differences, notes }) => {
            let effect = consequences(&findings, policy);
            let verdict = match () {
                () if !effect.risks.is_empty() => "NeedsApproval",
                () if effect == Effect::default() => "NoChange",
                () => "Change",
            };
            Effect {
                verdict: verdict.into(),
                differences: differences.iter().map(Into::into).collect(),
                notes,
                ..effect
            }
        }
    }
}

fn consequences(findings: &Findings, policy: &Policy) -> Effect {
    let plan = plan(findings, policy);
    let sets: HashMap<_, _> = findings.sets.iter().map(|set| (&set.name, set)).collect();
    let restarts = findings.sets.iter().fold(0, |sum: u32, set| sum.saturating_add(set.restarts));
    let risks = risks(findings, policy).iter().map(Risk::to_string).collect();
    let mut it = Effect { restarts, risks, ..Effect::default() };
    for step in plan.steps() {
        match step {
            Step::Adopt { object, .. } => it.adopts.push(object.to_string()),
            Step::Apply { object, live: None } => it.creates.push(object.to_string()),
            Step::Apply { object, live: Some(_) } => it.updates.push(object.to_string()),
            Step::GrowVolumes { claims, .. } => {
                it.grows
                    .extend(claims.iter().map(|it| effect::Growth { claim: it.claim.clone(), size: it.size.clone() }));
            }
            Step::Recreate { set, .. } => {
                let fields = match sets.get(set).map(|it| &it.change) {
                    Some(SetChange::Recreate(fields)) => fields.clone(),
                    _ => Vec::new(),
                };
                it.recreates.push(effect::Recreate { set: set.clone(), fields });
            }
            Step::Scale { set, replicas, .. } => {
                let existing = sets.get(set).filter(|it| it.live.is_some());
                it.scales.extend(existing.map(|it| effect::Scale {
                    set: set.clone(),
                    from: it.live_replicas,
                    to: *replicas,
                }));
            }
            Step::RunJob { name } => it.runs.push(format!("Job/{name}")),
            Step::Release { object, .. } => it.releases.push(object.to_string()),
            Step::Delete { object, .. } => it.deletes.push(object.to_string()),
            Step::LabelPods { .. }
            | Step::StartJob { .. }
            | Step::ReplacePods { .. }
            | Step::AwaitDeployment { .. }
            | Step::Settle => {}
        }
    }
    it
}

#[cfg(test)]
mod tests {
    use ballast_core::{
        findings::{Binding, Purpose, SetFinding},
        spec::Stage,
    };

    use super::*;

    /// Of a cluster in which `restarts` pods would restart. Each cluster's set has its own UID.
    fn preview(cluster: &str, stage: &str, restarts: Option<u32>) -> ClusterPreview {
        let preview = restarts.map(|restarts| {
            let live = Some(Binding { uid: cluster.into(), version: "1".into() });
            let sets = vec![SetFinding { name: "db".into(), live, restarts, ..SetFinding::default() }];
            let findings = Findings { purpose: Purpose::Update, sets, ..Findings::default() }.into();
            Preview::Passed { findings, differences: Vec::new(), notes: Vec::new() }
        });
        ClusterPreview { cluster: cluster.into(), stage: stage.into(), preview }
    }

    #[test]
    fn like_clusters_are_grouped_within_stages_in_their_order() {
        let mut spec = WorkloadSpec::default();
        spec.rollout.stages = ["test", "prod"].map(|name| Stage { name: name.into(), ..Stage::default() }).into();
        let previews = [
            ("d", "prod", Some(3)),
            ("a", "prod", Some(3)),
            ("b", "prod", Some(0)),
            ("c", "prod", None),
            ("z", "test", Some(3)),
        ];
        let groups = groups(&spec, previews.map(|(cluster, stage, restarts)| preview(cluster, stage, restarts)).into());
        let describe = |it: Group| format!("{} {} {}", it.stage, it.clusters.concat(), it.effect.unwrap().verdict);
        let described: Vec<_> = groups.into_iter().map(describe).collect();
        assert_eq!(described, ["test z Change", "prod ad Change", "prod b NoChange", "prod c Unanswered"]);
    }
}
