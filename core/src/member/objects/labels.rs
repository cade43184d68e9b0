//! The labels and annotations that Ballast reads and writes in a member.

/// The field manager of everything that a manifest says.
pub const MANAGER: &str = "ballast";
/// The field manager of what must outlive the next apply: marks for other tools, and fields carried over a recreate.
pub const KEEPER: &str = "ballast-keeper";

/// Labels: the workload that owns an object.
pub const WORKLOAD: &str = "ballast.dev/workload";
pub const NAMESPACE: &str = "ballast.dev/namespace";

/// Set by users on a StatefulSet, to stop Ballast there.
pub const HOLD: &str = "ballast.dev/hold";
/// Set to "false" by users on a ConfigMap, or a hub Secret, that pods reload by themselves.
pub const RESTART: &str = "ballast.dev/restart";
/// Set to "early" by users on a Job that the pods wait for.
pub const START: &str = "ballast.dev/start";

/// The manifest's own update strategy, as JSON, to be given back when the set leaves.
pub const STRATEGY: &str = "ballast.dev/update-strategy";
/// The digests of the configuration that a set's pods first had, and should have now.
pub const CONFIG_SEEN: &str = "ballast.dev/config-seen";
/// On a pod template, while those two differ. Changing it makes every pod stale.
pub const CONFIG: &str = "ballast.dev/config";
/// On a Secret: the hub's copy that its values last came from.
pub const VERSION: &str = "ballast.dev/version";
/// The last requests to restart and to recreate that a set has seen.
pub const RESTARTED: &str = "ballast.dev/restarted";
pub const RECREATED: &str = "ballast.dev/recreated";
/// The attempt that a Job ran for.
pub const RUN: &str = "ballast.dev/run";
/// The workload that handed an object back, and may take it again.
pub const RELEASED_BY: &str = "ballast.dev/released-by";
/// What is left to do, by hand, to finish an adoption.
pub const HANDOVER: &str = "ballast.dev/handover";

/// Kubernetes puts these on every pod of a StatefulSet.
pub const POD_NAME: &str = "statefulset.kubernetes.io/pod-name";
pub const POD_INDEX: &str = "apps.kubernetes.io/pod-index";
pub const POD_REVISION: &str = "controller-revision-hash";
