//! Daemons of a test's own, to kill and to cut off. Each agent is confined to the test's namespace in one of the lab's
//! clusters, joins a hub as a cluster of its own, and reaches both through proxies.

use std::{ops::Deref, sync::Arc};

use ballast_cli::sandbox::{Daemon, Launch, NAMESPACE, Sandbox};
use ballast_lab::{ApiProxy, ClusterSpec, LinkProxy};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{read::GzDecoder, write::GzEncoder};

use super::{
    Case, MEMBERS, Object, Objects, Value,
    fleet::{cluster, fleet, lab},
    json,
    rights::grant,
};

pub struct Private {
    case: Case,
    pub members: Vec<Member>,
}

pub struct Member {
    /// Of its FleetCluster.
    pub name: String,
    pub agent: Arc<Daemon>,
    pub api: ApiProxy,
    pub link: LinkProxy,
}

/// A hub with controllers of its own, each behind a proxy.
pub struct OwnHub {
    pub fleet: Arc<Sandbox>,
    pub apis: Vec<ApiProxy>,
}

impl OwnHub {
    /// The first controller leads.
    pub async fn start(name: &str, controllers: usize, change: impl Fn(Launch) -> Launch) -> Self {
        fleet().await;
        let hub = lab().add_cluster(ClusterSpec::new(name).bare()).await.unwrap();
        let mut fleet = Sandbox::prepare_on(lab().clone(), hub).await.unwrap();
        grant(fleet.hub(), "ballast-controller", NAMESPACE, json!({})).await;
        let mut apis = Vec::new();
        for _ in 0..controllers {
            let api = ApiProxy::start_as_service_account(fleet.hub(), NAMESPACE, "ballast-controller").await.unwrap();
            let launch = change(Launch::default().kubeconfig(api.kubeconfig()));
            fleet.start_controller(launch).unwrap().ready().await.unwrap();
            apis.push(api);
            ballast_lab::eventually("a leader", || async { Ok(leads(fleet.controller()).await.then_some(())) })
                .await
                .unwrap();
        }
        Self { fleet: fleet.into(), apis }
    }

    /// The controller's own objects.
    pub fn system(&self) -> Objects {
        Objects::new(self.fleet.hub(), NAMESPACE)
    }

    pub async fn with_members(&self, namespace: &str, clusters: &[&str], change: impl Fn(Launch) -> Launch) -> Private {
        Private::on(self.fleet.clone(), namespace, clusters, change).await
    }
}

pub async fn leads(controller: &Daemon) -> bool {
    controller.admin("/metrics").await.is_ok_and(|metrics| metrics.contains("\nballast_leader 1"))
}

impl Private {
    pub async fn one(namespace: &str) -> Self {
        Self::new(namespace, &["a"], |launch| launch).await
    }

    pub async fn three(namespace: &str) -> Self {
        Self::new(namespace, &MEMBERS, |launch| launch).await
    }

    pub async fn new(namespace: &str, clusters: &[&str], change: impl Fn(Launch) -> Launch) -> Self {
        Self::on(fleet().await.clone(), namespace, clusters, change).await
    }

    async fn on(hub: Arc<Sandbox>, namespace: &str, clusters: &[&str], change: impl Fn(Launch) -> Launch) -> Self {
        let start = async |member: &&str| {
            let (cluster, name, home) =
                (cluster(member).await, format!("{namespace}-{member}"), format!("{namespace}-agent"));
            cluster.create_namespace(namespace).await.unwrap();
            grant(cluster, "ballast-agent", &home, json!({"namespaces": [namespace]})).await;
            let api = ApiProxy::start_as_service_account(cluster, &home, "ballast-agent").await.unwrap();
            let link = LinkProxy::start(hub.address()).await.unwrap();
            let launch = Launch::default()
                .kubeconfig(api.kubeconfig())
                .env("BALLAST_JOIN_TOKEN", hub.invite(&name, &[("case", namespace)]).await.unwrap())
                .flag("--controller", link.address())
                .flag("--namespace", home)
                .flag("--namespaces", namespace);
            let agent = Arc::new(hub.spawn_agent(cluster, change(launch)).unwrap());
            agent.ready().await.unwrap();
            Member { name, agent, api, link }
        };
        let members = futures::future::join_all(clusters.iter().map(start)).await;
        let mut case = Case::new(hub, namespace, clusters, json!({"matchLabels": {"case": namespace}})).await;
        case.agents = members.iter().map(|member| member.agent.clone()).collect();
        Self { case, members }
    }

    /// The first member.
    pub fn a(&self) -> &Member {
        &self.members[0]
    }

    /// The member in this one of the lab's clusters.
    pub fn member_in(&self, cluster: &str) -> &Member {
        self.members.iter().find(|member| member.name == format!("{}-{cluster}", self.namespace)).unwrap()
    }

    /// Rewrites the one journal that the agent in this cluster has.
    pub async fn edit_journal(&self, cluster: &str, edit: impl FnOnce(&mut Value)) {
        const FIELD: &str = "/data/record.json.gz";
        let home = Objects::new(self.cluster(cluster), &format!("{}-agent", self.namespace));
        let secret = home.list("Secret").await.into_iter().find(|it| it.name().contains("journal")).unwrap();
        let packed = BASE64_STANDARD.decode(secret.text(FIELD).unwrap()).unwrap();
        let mut journal = serde_json::from_reader(GzDecoder::new(&packed[..])).unwrap();
        edit(&mut journal);
        let mut packer = GzEncoder::new(Vec::new(), Default::default());
        serde_json::to_writer(&mut packer, &journal).unwrap();
        home.set("Secret", secret.name(), FIELD, BASE64_STANDARD.encode(packer.finish().unwrap())).await;
    }

    pub async fn label(&self, cluster: &str, key: &str, value: impl Into<Value>) {
        self.hub.set("FleetCluster", &self.member_in(cluster).name, &format!("/metadata/labels/{key}"), value).await;
    }
}

impl Deref for Private {
    type Target = Case;

    fn deref(&self) -> &Case {
        &self.case
    }
}
