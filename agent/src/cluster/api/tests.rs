use std::sync::Mutex;

use kube::client::Body;

use super::*;

/// The method and address of each request but discovery's, and its body.
type Sent = Arc<Mutex<Vec<(String, Value)>>>;

/// A server that has pods, and accepts everything.
fn recording() -> (Api, Sent) {
    let sent = Sent::default();
    let record = sent.clone();
    let server = tower::service_fn(move |request: http::Request<Body>| {
        let record = record.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = serde_json::from_slice(&body.collect_bytes().await?).unwrap_or_default();
            if head.uri != "/api/v1" {
                record.lock().unwrap().push((format!("{} {}", head.method, head.uri), body));
            }
            let pods = json!({"name": "pods", "kind": "Pod", "namespaced": true});
            let reply = json!({"groupVersion": "v1", "resources": [pods]});
            Ok::<_, kube::Error>(http::Response::new(Body::from(reply.to_string().into_bytes())))
        }
    });
    (Api::new(kube::Client::new(server, "default")), sent)
}

#[tokio::test]
async fn no_name_is_read_as_more_of_a_path() {
    let (api, sent) = recording();
    for name in ["", ".", "..", "../secrets/key", "a%2Fb"] {
        let id = ObjectId::core("Pod", name);
        assert_eq!(api.namespace("data").get(&id).await, Ok(None));
        assert!(api.namespace("data").patch(&id, &json!({}), Write::Real).await.unwrap_err().is_invalid());
        assert!(api.namespace(name).get(&ObjectId::core("Pod", "db-0")).await.unwrap_err().is_invalid());
    }
    for version in ["..", "../v1", "apps/..", "apps/v1/secrets", "v1?watch=true", "/v1"] {
        assert!(api.resource(&ObjectId::new(version, "Pod", "db-0")).await.unwrap_err().is_not_found());
    }
    api.namespace("data").get(&ObjectId::core("Pod", "a?b#c")).await.unwrap();
    assert_eq!(*sent.lock().unwrap(), [("GET /api/v1/namespaces/data/pods/a%3Fb%23c".into(), Value::Null)]);
}

#[tokio::test]
async fn a_stop_names_what_it_expects_and_says_twice_that_it_is_a_dry_run() {
    let (api, sent) = recording();
    let (namespace, pod) = (api.namespace("data"), Pod { name: "db-0".into(), uid: "u".into(), ..Pod::default() });
    namespace.delete(&pod.id(), (&pod.uid, Some("7")), Propagation::Orphan, Write::DryRun).await.unwrap();
    namespace.evict(&pod, Write::DryRun).await.unwrap();

    let [(delete, options), (evict, eviction)] = &sent.lock().unwrap()[..] else { panic!("not two requests") };
    assert!(delete.ends_with("/pods/db-0?&uid=u&propagationPolicy=Orphan&resourceVersion=7&dryRun=All"), "{delete}");
    let preconditions = json!({"uid": "u", "resourceVersion": "7"});
    assert_eq!(*options, json!({"dryRun": ["All"], "propagationPolicy": "Orphan", "preconditions": preconditions}));
    assert!(evict.ends_with("/db-0/eviction?&dryRun=All&fieldManager=ballast&fieldValidation=Strict"), "{evict}");
    assert_eq!(eviction["deleteOptions"], json!({"dryRun": ["All"], "preconditions": {"uid": "u"}}));
}
