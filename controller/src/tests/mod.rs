//! The controller against a real API server, with scripted agents that speak the real protocol over mutual TLS.

mod formats;
mod harness;
mod leadership;
mod limits;
mod rollouts;
mod schemas;
mod skew;
mod trust;

use ballast_lab::{ClusterSpec, Lab, eventually};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, ResourceExt, api::PostParams};

const NAMESPACE: &str = "ballast-system";

async fn hub_with_crds() -> Lab {
    let lab = Lab::start_with(vec![ClusterSpec::new("hub").bare()]).await.unwrap();
    let api = Api::<CustomResourceDefinition>::all(lab.cluster("hub").client());
    for crd in ballast_resources::crds() {
        api.create(&PostParams::default(), &crd).await.unwrap();
        let established = || async {
            let conditions = api.get(&crd.name_any()).await?.status.and_then(|it| it.conditions).unwrap_or_default();
            Ok(conditions.iter().any(|it| it.type_ == "Established" && it.status == "True").then_some(()))
        };
        eventually("the CRD to be served", established).await.unwrap();
    }
    lab.cluster("hub").create_namespace(NAMESPACE).await.unwrap();
    lab
}
