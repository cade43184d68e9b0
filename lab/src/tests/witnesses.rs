use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::PersistentVolumeClaim as Claim;
use kube::api::{DeleteParams, EvictParams};

use super::*;
use crate::simulator::READY;
use crate::{ADMIN, Observer};

async fn restart(place: &Place, name: &str) -> Result<()> {
    let old = place.until::<Pod>(name, is_ready).await?;
    place.api::<Pod>().evict(name, &EvictParams::default()).await?;
    place.until::<Pod>(name, |new| is_ready(new) && new["metadata"]["uid"] != old["metadata"]["uid"]).await.map(drop)
}

#[tokio::test]
async fn the_observer_tells_one_after_another_from_at_once() -> Result<()> {
    let (a, b) = (Place::new("a", "observed").await?, Place::new("b", "observed").await?);
    tokio::try_join!(a.install(2, "standard"), b.install(2, "standard"))?;
    let observer = Observer::start(lab().await.clusters(), "observed").await?;

    restart(&a, "db-1").await?;
    restart(&b, "db-1").await?;
    restart(&a, "db-0").await?;
    let timeline = observer.timeline().await?;
    assert_eq!(timeline.stops(), ["a/db-1", "b/db-1", "a/db-0"]);
    assert_eq!((timeline.most_pods_down(), timeline.most_clusters_down()), (1, 1), "{timeline}");

    for (place, name) in [(&a, "db-0"), (&a, "db-1"), (&b, "db-0")] {
        place.annotate(name, READY, Some("false")).await?;
        place.until::<Pod>(name, |pod| !is_ready(pod)).await?;
    }
    let timeline = observer.timeline().await?;
    assert_eq!((timeline.most_pods_down(), timeline.most_pods_down_per_cluster()), (3, 2), "{timeline}");
    assert_eq!(timeline.most_clusters_down(), 2);
    Ok(())
}

#[tokio::test]
async fn the_observer_sees_a_set_recreated_around_its_pods_and_a_claim_deleted() -> Result<()> {
    let place = Place::new("a", "orphans").await?;
    place.install(2, "standard").await?;
    let observer = Observer::start([place.cluster], "orphans").await?;

    place.api::<StatefulSet>().delete("db", &DeleteParams::orphan()).await?;
    place.until::<StatefulSet>("db", Value::is_null).await?;
    assert_eq!(observer.timeline().await?.absences("a", "db"), [Duration::MAX]);
    place.install(2, "standard").await?;
    place.api::<Claim>().delete("data-db-1", &DeleteParams::default()).await?;

    let timeline = observer.timeline().await?;
    assert!(matches!(timeline.absences("a", "db")[..], [absence] if absence < Duration::MAX));
    assert_eq!(timeline.most_pods_down(), 0);
    assert_eq!(timeline.deleted_claims(), ["a/data-db-1"]);
    Ok(())
}

#[tokio::test]
async fn the_audit_log_has_the_users_writes_and_knows_every_form_of_dry_run() -> Result<()> {
    let (since, place) = (SystemTime::now(), Place::new("b", "audited").await?);
    place.install(1, "standard").await?;
    let (pods, dry) = (place.api::<Pod>(), DeleteParams::default().dry_run());
    pods.delete("db-0", &dry).await?;
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "db-0"}, "deleteOptions": dry});
    pods.create_subresource::<_, Value>("eviction", "db-0", &PostParams::default(), &eviction).await?;
    pods.patch("db-0", &PatchParams::default().dry_run(), &Patch::Merge(json!({}))).await?;
    assert_eq!(code(pods.delete("absent", &DeleteParams::default()).await), 404);

    let mut writes = place.cluster.writes_since(since)?;
    writes.retain(|write| write.namespace == "audited");
    let seen: Vec<_> =
        writes.iter().map(|it| (&*it.verb, &*it.subresource, &*it.name, it.dry_run, it.took_effect())).collect();
    let expected = [
        ("create", "", "db", false, true),
        ("delete", "", "db-0", true, false),
        ("create", "eviction", "db-0", true, false),
        ("patch", "", "db-0", true, false),
        ("delete", "", "absent", false, false),
    ];
    assert_eq!(seen, expected);
    assert!(writes.iter().all(|write| write.user == ADMIN));
    assert!(place.cluster.requests()?.iter().any(|it| it.verb == "get" && it.namespace == "audited"));
    Ok(())
}
