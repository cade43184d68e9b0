//! Agents of a test's own, to kill and to cut off. Each is confined to the test's namespace in one of the lab's
//! clusters, joins the hub as a cluster of its own, and reaches both through proxies.

use std::{ops::Deref, sync::Arc};

use ballast_cli::sandbox::{Daemon, Launch};
use ballast_lab::{ApiProxy, LinkProxy};

use super::{Case, fleet, json, rights::grant};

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

impl Private {
    pub async fn one(namespace: &str) -> Self {
        Self::new(namespace, &["a"], |launch| launch).await
    }

    pub async fn three(namespace: &str) -> Self {
        Self::new(namespace, &super::MEMBERS, |launch| launch).await
    }

    pub async fn new(namespace: &str, clusters: &[&'static str], change: impl Fn(Launch) -> Launch) -> Self {
        let fleet = fleet().await;
        let mut members = Vec::new();
        for member in clusters {
            let (cluster, name) = (fleet.lab().cluster(member), format!("{namespace}-{member}"));
            cluster.create_namespace(namespace).await.unwrap();
            let home = format!("{namespace}-agent");
            grant(cluster, "ballast-agent", &home, json!({"namespaces": [namespace]})).await;
            let api = ApiProxy::start_as_service_account(cluster, &home, "ballast-agent").await.unwrap();
            let link = LinkProxy::start(fleet.address()).await.unwrap();
            let launch = Launch::default()
                .kubeconfig(api.kubeconfig())
                .env(
                    "BALLAST_JOIN_TOKEN",
                    fleet.invite(&name, &[("case", namespace), ("member", member)]).await.unwrap(),
                )
                .flag("--controller", link.address())
                .flag("--namespace", home)
                .flag("--namespaces", namespace);
            let agent = Arc::new(fleet.spawn_agent(cluster, change(launch)).unwrap());
            agent.ready().await.unwrap();
            members.push(Member { name, agent, api, link });
        }
        let agents: Vec<_> = members.iter().map(|member| member.agent.clone()).collect();
        let logs = move || agents.iter().map(|agent| agent.log()).chain([fleet.controller().log()]).collect();
        Self {
            case: Case::new(fleet.hub(), namespace, clusters, json!({"matchLabels": {"case": namespace}}), logs).await,
            members,
        }
    }

    /// The first member.
    pub fn a(&self) -> &Member {
        &self.members[0]
    }
}

impl Deref for Private {
    type Target = Case;

    fn deref(&self) -> &Case {
        &self.case
    }
}
