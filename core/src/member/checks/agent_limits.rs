//! What an agent will put in its cluster, whatever the hub asks.

use crate::{
    id::ObjectId,
    outcome::{Failure, FailureReason},
};

#[derive(Clone, Debug, Default)]
pub struct AgentLimits {
    pub own_namespace: String,
    /// The only namespaces allowed; or empty for all.
    pub namespaces: Vec<String>,
    pub allow_rbac: bool,
    pub allow_cluster_scoped: bool,
    /// Pods may go beyond the `baseline` Pod Security level, where their namespace lets them.
    pub allow_privileged: bool,
}

impl AgentLimits {
    pub fn admit_namespace(&self, namespace: &str) -> Result<(), Failure> {
        let message = if namespace == "kube-system" || namespace == self.own_namespace {
            "the agent puts no workload in kube-system or in its own namespace"
        } else if !self.namespaces.is_empty() && !self.namespaces.iter().any(|allowed| allowed == namespace) {
            "the agent's --namespaces does not list it"
        } else {
            return Ok(());
        };
        Err(FailureReason::Forbidden.because(message).on(ObjectId::core("Namespace", namespace)))
    }

    pub fn admit(&self, object: &ObjectId, namespaced: bool) -> Result<(), Failure> {
        let message = if object.group() == "rbac.authorization.k8s.io" && !self.allow_rbac {
            "roles and bindings need an agent with --allow-rbac"
        } else if !namespaced && !self.allow_cluster_scoped {
            "cluster-scoped objects need an agent with --allow-cluster-scoped"
        } else if object.is("", "Namespace") {
            "a workload cannot bring a Namespace; the agent makes the one that it needs"
        } else if object.is("", "Secret") {
            "a Secret belongs in `secrets`, not among the manifests"
        } else {
            return Ok(());
        };
        Err(FailureReason::Forbidden.because(message).on(object))
    }
}

/// Kinds whose loss could take data with it. They are handed back, never deleted.
pub fn holds_data(object: &ObjectId) -> bool {
    const HARMLESS_GROUPS: &[&str] =
        &["apps", "autoscaling", "batch", "networking.k8s.io", "policy", "rbac.authorization.k8s.io"];
    match object.group() {
        "" => !["ConfigMap", "Service", "ServiceAccount"].contains(&object.kind.as_str()),
        // These run StatefulSets of their own.
        "monitoring.coreos.com" => {
            ["Alertmanager", "Prometheus", "PrometheusAgent", "ThanosRuler"].contains(&object.kind.as_str())
        }
        group => !HARMLESS_GROUPS.contains(&group),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prometheus_holds_data_and_what_configures_it_does_not() {
        let holds = |kind| holds_data(&ObjectId::new("monitoring.coreos.com/v1", kind, "db"));
        assert!(holds("Prometheus") && !holds("ServiceMonitor"));
    }
}
