//! Ballast's own life: installed, upgraded and removed by Helm.

use std::{collections::BTreeSet, fs, time::Duration};

use anyhow::{Context, Result};
use ballast_lab::eventually;
use serde_json::{Value, json};

use crate::{
    fleet::{EDGE, Fleet, HUB, SYSTEM, http_client},
    support::{Object, Objects},
    web::{self, drained, web},
};

async fn daemons(fleet: &Fleet, cluster: &str) -> Vec<Value> {
    let mut pods = Objects::new(fleet.lab.cluster(cluster), SYSTEM).list("Pod").await;
    pods.retain(|pod| !pod.is_terminating());
    pods
}

pub async fn the_daemons_run_as_restricted_pods_and_lack_no_right(fleet: &Fleet) -> Result<()> {
    fleet.place("plain", &[HUB, EDGE]).await?.roll_out(&web("1")).await?;

    let on_hub = ["ballast-agent", "ballast-controller", "ballast-controller"];
    for (cluster, accounts) in [(HUB, &on_hub[..]), (EDGE, &on_hub[..1])] {
        let pods = daemons(fleet, cluster).await;
        assert_eq!(pods.iter().filter_map(|pod| pod.text("/spec/serviceAccountName")).collect::<Vec<_>>(), accounts);
        assert!(pods.iter().all(|pod| pod.condition("Ready").is_some()));

        let writes = fleet.lab.cluster(cluster).writes()?;
        for account in accounts {
            let own = || writes.iter().filter(|it| it.user == format!("system:serviceaccount:{SYSTEM}:{account}"));
            assert!(own().any(|write| write.took_effect()), "{account} wrote nothing in {cluster}");
            assert_eq!(own().find(|write| write.code == 403), None);
        }
        let logs = format!("kubectl logs -n {SYSTEM} -l app.kubernetes.io/part-of=ballast --tail=-1");
        let logs = fleet.sh(cluster, &logs).await?;
        assert!(!logs.contains("is forbidden"), "{logs}");
    }
    // Only the operator API knows an agent's version.
    let clusters = fleet.sh(HUB, "ballast clusters").await?;
    assert_eq!(clusters.matches(env!("CARGO_PKG_VERSION")).count(), 2, "{clusters}");
    Ok(())
}

pub async fn the_dashboard_and_alerts_name_only_metrics_that_the_daemons_have(fleet: &Fleet) -> Result<()> {
    // A metric with labels shows only once it has a value, so there must be a failure and a refused agent.
    let place = fleet.place("metrics", &[HUB]).await?;
    place.roll_out(&web("1")).await?;
    let lagging = web("lagging").spec("/hooks", json!([{"afterStart": web::get(web::CAUGHT_UP, "1s")}]));
    place.apply(&lagging).await?;
    place.failure(&lagging).await?;
    let stale = fleet.sh(HUB, "ballast join spare --token-only").await?;
    fleet.sh(HUB, "kubectl delete fleetcluster spare").await?;
    let agent = format!("{} --namespace default --join-token {stale}", env!("CARGO_BIN_EXE_ballast-agent"));
    fleet.sh(EDGE, &agent).await.expect_err("an agent joined as a deleted cluster");

    let mut served = String::new();
    for pod in daemons(fleet, HUB).await {
        let url = format!("http://{}:9090/metrics", pod.text("/status/podIP").context("the pod has no address")?);
        served += &http_client(Duration::from_secs(10))?.get(url).send().await?.text().await?;
    }
    let (served, mut checked) = (metric_names(&served), 0);
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/monitoring"))? {
        let path = file?.path();
        for name in metric_names(&fs::read_to_string(&path)?) {
            assert!(served.contains(&name), "{} names {name}, but there are only {served:?}", path.display());
            checked += 1;
        }
    }
    assert!(checked > 0);
    Ok(())
}

fn metric_names(text: &str) -> BTreeSet<String> {
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    let words = lines.flat_map(|line| line.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    words.filter(|word| word.starts_with("ballast_")).map(String::from).collect()
}

pub async fn upgrading_ballast_in_mid_rollout_restarts_no_extra_pod_and_passes_no_limit(fleet: &Fleet) -> Result<()> {
    let three = |version| drained(version, "3m").replicas(3);
    let place = fleet.place("upgrade", &[HUB, EDGE]).await?;
    place.roll_out(&three("1")).await?;
    let before = [daemons(fleet, HUB).await, daemons(fleet, EDGE).await].concat();

    // The last pod will not drain, so the rollout cannot end before the upgrade has.
    place.exec("web-0", web::STICK).await?;
    place.apply(&three("2")).await?;
    eventually("a pod to stop", || async { Ok(place.stops().await?.pop()) }).await?;
    let upgrade = |cluster, chart| fleet.helm(cluster, chart, "--set podAnnotations.release=next");
    tokio::try_join!(
        upgrade(HUB, "ballast-controller"),
        upgrade(HUB, "ballast-agent"),
        upgrade(EDGE, "ballast-agent")
    )?;
    eventually("every daemon to be replaced", || async {
        let now = [daemons(fleet, HUB).await, daemons(fleet, EDGE).await].concat();
        Ok(now.iter().all(|pod| before.iter().all(|old| old.name() != pod.name())).then_some(()))
    })
    .await?;
    place.exec("web-0", web::UNSTICK).await?;
    place.until(&three("2"), "Ready").await?;

    let timeline = place.observer.timeline().await?;
    let stops = timeline.stops();
    let order = if stops[0].starts_with(HUB) { [HUB, EDGE] } else { [EDGE, HUB] };
    assert_eq!(stops, order.map(|cluster| [2, 1, 0].map(|pod| format!("{cluster}/web-{pod}"))).concat());
    assert_eq!(timeline.most_pods_down(), 1, "{timeline}");
    Ok(())
}

pub async fn uninstalling_leaves_workloads_running_and_a_new_install_resumes(fleet: &Fleet) -> Result<()> {
    let place = fleet.place("uninstall", &[HUB, EDGE]).await?;
    place.roll_out(&web("1")).await?;

    let uninstall = |release| format!("helm uninstall {release} --namespace {SYSTEM} --wait");
    let eject = async |cluster| {
        fleet.sh(cluster, &uninstall("ballast-agent")).await?;
        let agent = format!("pod --namespace {SYSTEM} -l app.kubernetes.io/name=ballast-agent");
        fleet.sh(cluster, &format!("kubectl wait --for=delete {agent} && ballast eject --all")).await?;
        let set = place.objects(cluster).get("StatefulSet", "web").await;
        assert_eq!(set.text("/spec/updateStrategy/type"), Some("RollingUpdate"));
        anyhow::Ok(())
    };
    fleet.sh(HUB, &uninstall("ballast-controller")).await?;
    eject(EDGE).await?;
    assert!(!place.objects(HUB).get("FleetWorkload", "web").await.is_terminating());
    assert_eq!(place.stops().await?, [""; 0]);

    // The CA has stayed, so the hub's agent needs no new token.
    fleet.sh(HUB, &format!("kubectl delete fleetcluster {EDGE}")).await?;
    fleet.install_controller().await?;
    place.roll_out(&web("2")).await?;

    // For good, as the manual has it.
    eject(HUB).await?;
    fleet.sh(HUB, "kubectl delete fleetclusters --all").await?;
    fleet.sh(HUB, "kubectl delete fleetworkloads --all --all-namespaces --timeout=1m").await?;
    fleet.sh(HUB, &uninstall("ballast-controller")).await?;
    fleet.sh(HUB, "ballast crds | kubectl delete --timeout=1m -f -").await?;
    assert_eq!(place.stops().await?, ["hub/web-1", "hub/web-0"]);
    Ok(())
}
