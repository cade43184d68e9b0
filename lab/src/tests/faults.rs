use std::process::Command;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{WatchEvent, WatchParams};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::{ApiProxy, Direction, Fault, LinkProxy, Webhook};

async fn stays_pending(future: impl Future) -> bool {
    tokio::time::timeout(Duration::from_millis(300), future).await.is_err()
}

async fn create(maps: &Api<ConfigMap>, name: &str, dry_run: bool) -> kube::Result<ConfigMap> {
    let map = serde_json::from_value(json!({"metadata": {"name": name}})).unwrap();
    maps.create(&PostParams { dry_run, ..Default::default() }, &map).await
}

#[tokio::test]
async fn the_api_proxy_refuses_loses_and_holds_what_its_rule_says() -> Result<()> {
    let place = Place::new("a", "proxied").await?;
    let proxy = ApiProxy::start(place.cluster).await?;
    let (maps, direct) = (Api::namespaced(proxy.client(), "proxied"), place.api::<ConfigMap>());

    proxy.set_rule(|request| if request.is_dry_run() { Fault::Pass } else { Fault::Reply(409, "Conflict") });
    create(&maps, "refused", true).await?;
    assert_eq!(code(create(&maps, "refused", false).await), 409);
    proxy.set_rule(|_| Fault::Hang);
    assert!(stays_pending(create(&maps, "hung", false)).await);
    proxy.set_rule(|_| Fault::LoseReply);
    assert!(matches!(create(&maps, "lost", false).await, Err(error) if !matches!(error, kube::Error::Api(_))));

    for (name, exists) in [("refused", false), ("hung", false), ("lost", true)] {
        assert_eq!(direct.get_opt(name).await?.is_some(), exists, "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn nothing_passes_the_api_proxy_after_the_chosen_write() -> Result<()> {
    let place = Place::new("a", "stopped").await?;
    let proxy = ApiProxy::start(place.cluster).await?;
    let maps = Api::<ConfigMap>::namespaced(proxy.client(), "stopped");
    let mut watch = maps.watch(&WatchParams::default().fields("metadata.name!=kube-root-ca.crt"), "0").await?.boxed();

    proxy.stop_after_write(2);
    create(&maps, "first", false).await?;
    let event = watch.try_next().await?;
    assert!(matches!(event, Some(WatchEvent::Added(_))), "{event:?}");
    create(&maps, "dry", true).await?;
    tokio::select! {
        reply = create(&maps, "second", false) => panic!("the last write was answered: {reply:?}"),
        last = proxy.stopped() => assert!(String::from_utf8_lossy(&last.body).contains("second")),
    }
    assert!(stays_pending(create(&maps, "third", false)).await);
    assert!(stays_pending(watch.next()).await);

    proxy.restore();
    let after = Api::<ConfigMap>::namespaced(proxy.client(), "stopped");
    eventually("the proxy to pass again", || async { Ok(after.get("second").await.ok()) }).await?;
    assert!(place.api::<ConfigMap>().get_opt("third").await?.is_none());
    assert_eq!(proxy.real_writes(), 2);
    Ok(())
}

#[tokio::test]
async fn kubectl_keeps_its_service_account_and_user_agent_through_the_proxy() -> Result<()> {
    let lab = lab().await;
    let cluster = lab.add_cluster(ClusterSpec::new("hub").bare()).await?;
    let proxy = ApiProxy::start_as_service_account(&cluster, "limited", "agent").await?;
    let direct = cluster.kubeconfig_for_service_account("limited", "agent").await?;

    for kubeconfig in [proxy.kubeconfig(), &direct] {
        let mut command = Command::new(lab.kubectl());
        command.env_clear().env("KUBECONFIG", kubeconfig).env("HOME", lab.dir()).args(["create", "configmap", "x"]);
        let kubectl = lab.spawn("kubectl", command)?;
        assert!(!kubectl.wait().await?.success());
        assert!(kubectl.log().contains("forbidden"), "{}", kubectl.log());
    }
    let writes = cluster.writes()?;
    let seen: Vec<_> = writes.iter().map(|it| (&*it.user, it.user_agent.starts_with("kubectl"), it.code)).collect();
    assert_eq!(seen, [("system:serviceaccount:limited:agent", true, 403); 2]);
    Ok(())
}

#[tokio::test]
async fn webhooks_annotate_and_deny_in_their_namespace_only() -> Result<()> {
    let (place, elsewhere) = (Place::new("b", "hooked").await?, Place::new("b", "unhooked").await?);
    let _injector = Webhook::annotate(place.cluster, "hooked", "mesh.example/injected", "yes").await?;
    let policy = Webhook::deny(place.cluster, "hooked", "statefulsets", "not on Fridays").await?;

    let refusal = place.create::<StatefulSet>(set(0, "standard")).await.unwrap_err();
    assert!(refusal.to_string().contains("not on Fridays"), "{refusal}");
    assert_eq!(elsewhere.create::<StatefulSet>(set(0, "standard")).await?.metadata.annotations, None);
    policy.remove().await?;
    let created = place.create::<StatefulSet>(set(0, "standard")).await?;
    assert_eq!(created.metadata.annotations.unwrap()["mesh.example/injected"], "yes");
    Ok(())
}

#[tokio::test]
async fn a_link_can_be_stalled_held_and_cut() -> Result<()> {
    let target = TcpListener::bind("127.0.0.1:0").await?;
    let link = LinkProxy::start(target.local_addr()?).await?;
    let connect = async || anyhow::Ok((TcpStream::connect(link.address()).await?, target.accept().await?.0));
    let (mut client, mut server) = connect().await?;

    link.blackhole();
    client.write_u8(1).await?;
    assert!(stays_pending(server.read_u8()).await);
    link.restore();
    assert_eq!(server.read_u8().await?, 1);

    link.hold(Direction::Up);
    client.write_u8(2).await?;
    server.write_u8(3).await?;
    assert_eq!(client.read_u8().await?, 3);
    assert!(stays_pending(server.read_u8()).await);
    link.restore();
    assert!(server.read_u8().await.is_err());

    let (mut client, _server) = connect().await?;
    link.cut();
    assert!(client.read_u8().await.is_err());
    assert!(TcpStream::connect(link.address()).await?.read_u8().await.is_err());
    Ok(())
}
