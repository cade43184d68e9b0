use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::{Claim, PodObject, PodSpec};
use crate::{member::json::Object, selector::Selector};

/// Whatever makes pods from a template.
#[derive(Clone, Copy, Debug)]
pub struct PodOwner<'a>(pub &'a Value);

impl<'a> PodOwner<'a> {
    pub fn template(self) -> PodObject<'a> {
        PodObject(self.0.at("/spec/template"))
    }

    /// Also of a CronJob's pods, and of a pod itself.
    pub fn pod_spec(self) -> PodSpec<'a> {
        let places = ["/spec/template/spec", "/spec/jobTemplate/spec/template/spec"];
        PodSpec(places.iter().find_map(|place| self.0.pointer(place)).unwrap_or(&self.0["spec"]))
    }

    pub fn selector(self) -> Selector {
        Selector::deserialize(self.written_selector()).unwrap_or_default()
    }

    pub fn written_selector(self) -> &'a Value {
        self.0.at("/spec/selector")
    }

    pub fn replicas(self) -> Option<u32> {
        self.0.count("/spec/replicas")
    }

    /// A manifest that does not leaves the count to others. One that does may still have no number there.
    pub fn names_replicas(self) -> bool {
        !self.0.at("/spec/replicas").is_null()
    }

    pub fn available_replicas(self) -> u32 {
        self.0.count("/status/availableReplicas").unwrap_or(0)
    }

    pub fn observed_generation(self) -> Option<u64> {
        self.0.at("/status/observedGeneration").as_u64()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct StatefulSet<'a>(pub &'a Value);

impl<'a> StatefulSet<'a> {
    pub const WHEN_SCALED: &'static str = "/spec/persistentVolumeClaimRetentionPolicy/whenScaled";

    pub fn first_ordinal(self) -> u32 {
        self.0.count("/spec/ordinals/start").unwrap_or(0)
    }

    pub fn service_name(self) -> Option<&'a str> {
        self.0.text("/spec/serviceName")
    }

    pub fn pod_management_policy(self) -> &'a str {
        self.0.text("/spec/podManagementPolicy").unwrap_or("OrderedReady")
    }

    pub fn min_ready_seconds(self) -> u32 {
        self.0.count("/spec/minReadySeconds").unwrap_or(0)
    }

    pub fn revision_history_limit(self) -> u32 {
        self.0.count("/spec/revisionHistoryLimit").unwrap_or(10)
    }

    pub fn update_strategy(self) -> &'a Value {
        self.0.at("/spec/updateStrategy")
    }

    pub fn is_on_delete(self) -> bool {
        self.update_strategy()["type"] == "OnDelete"
    }

    pub fn claim_templates(self) -> impl Iterator<Item = Claim<'a>> {
        self.0.items("/spec/volumeClaimTemplates").iter().map(Claim)
    }

    /// Whether the claims of a pod that is scaled away go with it.
    pub fn deletes_claims_when_scaled(self) -> bool {
        self.0.text(Self::WHEN_SCALED) == Some("Delete")
    }

    pub fn deletes_claims_when_deleted(self) -> bool {
        self.0.text("/spec/persistentVolumeClaimRetentionPolicy/whenDeleted") == Some("Delete")
    }

    pub fn update_revision(self) -> Option<&'a str> {
        self.0.text("/status/updateRevision")
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Deployment<'a>(pub &'a Value);

impl Deployment<'_> {
    /// Of every template, old and new.
    pub fn pods(self) -> u32 {
        self.0.count("/status/replicas").unwrap_or(0)
    }

    pub fn updated_pods(self) -> u32 {
        self.0.count("/status/updatedReplicas").unwrap_or(0)
    }

    /// Whether Kubernetes says that it has too few pods, or that its rollout is stuck.
    pub fn is_failing(self) -> bool {
        let mut untrue = self.0.items("/status/conditions").iter().filter(|it| it["status"] == "False");
        untrue.any(|it| it["type"] == "Available" || it["type"] == "Progressing")
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Job<'a>(pub &'a Value);

impl<'a> Job<'a> {
    pub const TTL: &'static str = "/spec/ttlSecondsAfterFinished";

    pub fn ttl_seconds(self) -> Option<u32> {
        self.0.count(Self::TTL)
    }

    pub fn active_deadline(self) -> Option<Duration> {
        self.0.at("/spec/activeDeadlineSeconds").as_u64().map(Duration::from_secs)
    }

    pub fn is_suspended(self) -> bool {
        *self.0.at("/spec/suspend") == true
    }

    pub fn active_pods(self) -> u32 {
        self.0.count("/status/active").unwrap_or(0)
    }

    pub fn is_complete(self) -> bool {
        self.0.condition("Complete").is_some()
    }

    /// Why it has failed, if it has.
    pub fn failure(self) -> Option<&'a str> {
        Some(self.0.condition("Failed")?.text("/message").unwrap_or("the Job failed"))
    }
}
