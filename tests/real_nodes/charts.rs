//! Ballast's own life: installed, upgraded and removed by Helm.

use anyhow::Result;
use ballast_lab::eventually;
use serde_json::Value;

use crate::{
    fleet::{EDGE, Fleet, HUB, SYSTEM},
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

    let uninstall = |release| format!("helm uninstall {release} --namespace {SYSTEM} --cascade foreground --wait");
    fleet.sh(HUB, &uninstall("ballast-controller")).await?;
    fleet.sh(EDGE, &uninstall("ballast-agent")).await?;
    fleet.sh(EDGE, "ballast eject").await?;
    let set = place.objects(EDGE).get("StatefulSet", "web").await;
    assert_eq!(set.text("/spec/updateStrategy/type"), Some("RollingUpdate"));
    assert!(!place.objects(HUB).get("FleetWorkload", "web").await.is_terminating());
    assert_eq!(place.stops().await?, [""; 0]);

    // The CA has stayed, so the hub's agent needs no new token.
    fleet.sh(HUB, &format!("kubectl delete fleetcluster {EDGE}")).await?;
    fleet.install_controller().await?;
    place.roll_out(&web("2")).await?;
    assert_eq!(place.stops().await?, ["hub/web-1", "hub/web-0"]);
    Ok(())
}
