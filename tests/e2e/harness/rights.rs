//! The daemons run with the rights that their Helm charts give them, and no more.

use std::path::PathBuf;

use ballast_lab::Cluster;

use super::{Object, Objects, Value, fleet::lab};

/// Installs a chart's roles and bindings, and gives a kubeconfig for its ServiceAccount.
pub async fn grant(cluster: &Cluster, chart: &str, namespace: &str, values: Value) -> PathBuf {
    let kubeconfig = cluster.kubeconfig_for_service_account(namespace, chart).await.unwrap();
    let mut helm = tokio::process::Command::new(lab().helm().await.unwrap());
    helm.args([
        "template",
        chart,
        &format!("{}/deploy/charts/{chart}", env!("CARGO_MANIFEST_DIR")),
        "--namespace",
        namespace,
    ]);
    helm.args(["--show-only", "templates/rbac.yaml"]);
    helm.args(values.entries("").map(|(key, value)| format!("--set-json={key}={value}")));
    let rendered = helm.output().await.unwrap();
    assert!(rendered.status.success(), "{}", String::from_utf8_lossy(&rendered.stderr));
    for object in serde_saphyr::from_multiple::<Value>(&String::from_utf8(rendered.stdout).unwrap()).unwrap() {
        Objects::new(cluster, object.text("/metadata/namespace").unwrap_or(namespace)).apply(&object).await;
    }
    kubeconfig
}
