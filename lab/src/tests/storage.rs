use k8s_openapi::api::core::v1::PersistentVolumeClaim as Claim;
use kube::api::DeleteParams;

use super::*;

fn has(size: &str) -> impl Fn(&Value) -> bool {
    move |claim| claim["status"]["capacity"]["storage"] == size && claim["status"]["phase"] == "Bound"
}

async fn grow(place: &Place, name: &str) -> Result<Claim> {
    place.until::<Claim>(name, has("1Gi")).await?;
    place.patch(name, json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}})).await
}

#[tokio::test]
async fn a_claim_grows_as_its_class_says() -> Result<()> {
    let place = Place::new("a", "classes").await?;
    for class in ["standard", "fixed", "stuck", "failing"] {
        place.create::<Claim>(claim(class, class)).await?;
    }

    assert_eq!(code(Err::<(), _>(grow(&place, "fixed").await.unwrap_err().downcast()?)), 403);
    for class in ["stuck", "failing", "standard"] {
        grow(&place, class).await?;
    }
    assert_eq!(place.until::<Claim>("standard", has("2Gi")).await?["status"]["conditions"], Value::Null);
    for (class, sign) in [("stuck", "Resizing"), ("failing", "ControllerResizeError")] {
        assert!(has("1Gi")(&place.until::<Claim>(class, |claim| condition(claim, sign)["status"] == "True").await?));
    }
    Ok(())
}

#[tokio::test]
async fn an_offline_claim_grows_when_its_pod_restarts() -> Result<()> {
    let place = Place::new("a", "offline").await?;
    place.install(1, "offline").await?;

    grow(&place, "data-db-0").await?;
    let pending = place.until::<Claim>("data-db-0", |it| condition(it, "FileSystemResizePending")["status"] == "True");
    assert!(has("1Gi")(&pending.await?));
    place.api::<Pod>().delete("db-0", &DeleteParams::default()).await?;
    place.until::<Claim>("data-db-0", has("2Gi")).await.map(drop)
}
