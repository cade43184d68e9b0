//! A real three-member etcd on real volumes, written to without pause while Ballast changes it.

use std::{collections::BTreeSet, fs, os::unix::fs::symlink, time::Duration};

use anyhow::{Context, Result, ensure};
use ballast_lab::{Package, eventually, node::Image};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    fleet::{EDGE, Fleet, Place, http_client},
    support::{Object, Workload, objects::object, workload::IMAGE},
};

const OLD: (&str, Package) = (
    "3.3.15",
    Package {
        file: "etcd-3.3.15-h375a9b1_0.tar.bz2",
        sha256: "00006e75b2ffe98054189c030de2ab9ea1e1bb2a36d2774495bcea17fee0c2f8",
        programs: &["etcd", "etcdctl"],
    },
);
const NEW: (&str, Package) = (
    "3.4.9",
    Package {
        file: "etcd-3.4.9-h375a9b1_0.tar.bz2",
        sha256: "0576ff96f908e40e249de1af4dba4d3f34f6ff005c83669a9534fb94c1550c0e",
        programs: &["etcd", "etcdctl"],
    },
);
/// A write is tried again, on a new connection, until its deadline. That is etcdctl's default one.
const DEADLINE: Duration = Duration::from_secs(5);
const ATTEMPT: Duration = Duration::from_secs(2);

pub async fn fetch() -> Result<()> {
    tokio::try_join!(OLD.1.fetch(), NEW.1.fetch()).map(drop)
}

async fn load_images(fleet: &Fleet) -> Result<()> {
    for (tag, package) in [(OLD.0, Some(OLD.1)), (NEW.0, Some(NEW.1)), ("broken", None)] {
        let root = fleet.lab.dir().join(format!("etcd-{tag}"));
        Image::add_busybox(&root)?;
        match package {
            Some(package) => {
                let folder = package.fetch().await?;
                for program in package.programs {
                    fs::copy(folder.join(program), root.join("bin").join(program))?;
                }
            }
            // BusyBox exits at once under a name that it does not know.
            None => symlink("busybox", root.join("bin/etcd"))?,
        }
        fleet.load(&format!("etcd:{tag}"), &root, json!({"Env": ["PATH=/bin"]}), &[EDGE]).await?;
    }
    Ok(())
}

fn etcd(tag: &str) -> Result<Workload> {
    let workload = Workload { name: "etcd".into(), spec: serde_saphyr::from_str(include_str!("etcd.yaml"))? };
    Ok((0..3).map(member_service).fold(workload, Workload::with).sets(IMAGE, format!("etcd:{tag}")))
}

fn member_service(member: u8) -> Value {
    let name = format!("etcd-{member}");
    let spec = json!({
        "type": "NodePort",
        "clusterIP": format!("10.96.0.10{member}"),
        "publishNotReadyAddresses": true,
        "selector": {"statefulset.kubernetes.io/pod-name": name},
        "ports": [{"name": "client", "port": 2379}, {"name": "peer", "port": 2380}],
    });
    object("Service", &name, json!({"spec": spec}))
}

/// Speaks to etcd's JSON gateway.
struct Client {
    http: reqwest::Client,
    service: String,
    members: Vec<String>,
}

#[derive(Default)]
struct Written {
    keys: BTreeSet<String>,
    retries: usize,
    slowest: Duration,
}

impl Client {
    async fn new(place: &Place<'_>) -> Result<Self> {
        let members = join_all(["etcd-0", "etcd-1", "etcd-2"].map(|name| place.url(name))).await;
        Ok(Self { http: http_client(ATTEMPT)?, service: place.url("etcd").await, members })
    }

    async fn call(&self, server: &str, method: &str, request: Value) -> Result<Value> {
        let reply = self.http.post(format!("{server}/v3beta/{method}")).body(request.to_string()).send().await?;
        Ok(serde_json::from_str(&reply.error_for_status()?.text().await?)?)
    }

    async fn put(&self, key: &str) -> Result<Value> {
        self.call(&self.service, "kv/put", json!({"key": key, "value": key})).await
    }

    /// Ends only at a write that fails.
    async fn keep_writing(&self, written: &mut Written) -> Result<()> {
        loop {
            let (key, began) = (BASE64_STANDARD.encode(written.keys.len().to_string()), Instant::now());
            let tries = async {
                while self.put(&key).await.is_err() {
                    written.retries += 1;
                    sleep(Duration::from_millis(25)).await;
                }
            };
            timeout(DEADLINE, tries).await.with_context(|| format!("write {} failed", written.keys.len()))?;
            written.keys.insert(key);
            written.slowest = written.slowest.max(began.elapsed());
            sleep(Duration::from_millis(25)).await;
        }
    }

    /// The version of each member that answers.
    async fn versions(&self) -> Vec<String> {
        let replies = join_all(self.members.iter().map(|member| self.call(member, "maintenance/status", json!({}))));
        replies.await.iter().flatten().filter_map(|status| status.text("/version").map(String::from)).collect()
    }

    /// Ends only if too few members answer. Unlike readiness, this does not depend on what Kubernetes has noticed.
    async fn keep_counting_members(&self) -> Result<()> {
        loop {
            ensure!(self.versions().await.len() >= 2, "etcd lost its quorum");
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// From that member's own disk, once it has caught up.
    async fn keys(&self, member: &str) -> Result<BTreeSet<String>> {
        let everything = json!({"key": "AA==", "range_end": "AA==", "keys_only": true});
        let reply = self.call(member, "kv/range", everything).await?;
        Ok(reply["kvs"].as_array().into_iter().flatten().filter_map(|it| it.text("/key").map(String::from)).collect())
    }

    async fn until_all_run(&self, version: &str) -> Result<()> {
        let ask = || async { Ok((self.versions().await == [version; 3]).then_some(())) };
        eventually(&format!("three members of version {version}"), ask).await
    }
}

pub async fn etcd_loses_no_write_through_an_upgrade_a_recreate_and_a_rollback(fleet: &Fleet) -> Result<()> {
    tokio::try_join!(load_images(fleet), fleet.helm(EDGE, "ballast-agent", "--set allow.exec=true"))?;
    let place = fleet.place("etcd", &[EDGE]).await?;
    place.roll_out(&etcd(OLD.0)?).await?;
    let (client, objects) = (Client::new(&place).await?, place.objects(EDGE));
    client.until_all_run(OLD.0).await?;
    let claims = objects.uids("PersistentVolumeClaim").await;

    let changes = async {
        place.roll_out(&etcd(NEW.0)?).await?;
        client.until_all_run(NEW.0).await?;

        let relabelled = etcd(NEW.0)?.sets("/spec/volumeClaimTemplates/0/metadata/labels", json!({"tier": "1"}));
        let (set, pods) = (objects.uids("StatefulSet").await, objects.uids("Pod").await);
        place.roll_out(&relabelled).await?;
        assert_ne!(objects.uids("StatefulSet").await, set);
        assert_eq!(objects.uids("Pod").await, pods);

        let broken = relabelled.sets(IMAGE, "etcd:broken");
        place.apply(&broken).await?;
        assert_eq!(place.failure(&broken).await?["reason"], "CrashLooping");
        client.until_all_run(NEW.0).await?;
        place.until_pod("etcd-2", "to be Ready again", |pod| pod.condition("Ready").is_some()).await
    };
    let mut written = Written::default();
    tokio::select! {
        ended = changes => ended?,
        failed = client.keep_writing(&mut written) => failed?,
        lost = client.keep_counting_members() => lost?,
    }

    ensure!(written.keys.len() > 100, "only {} writes were made", written.keys.len());
    for member in &client.members {
        assert_eq!(written.keys.difference(&client.keys(member).await?).count(), 0, "{member} lost writes");
    }
    let timeline = place.observer.timeline().await?;
    assert_eq!(timeline.stops(), [2, 1, 0, 2, 2].map(|member| format!("edge/etcd-{member}")));
    assert_eq!(timeline.most_pods_down(), 1, "{timeline}");
    assert_eq!(objects.uids("PersistentVolumeClaim").await, claims);
    let Written { keys, retries, slowest } = written;
    println!("  etcd: {} writes, none failed or lost, {retries} retries, slowest {slowest:.0?}", keys.len());
    Ok(())
}
