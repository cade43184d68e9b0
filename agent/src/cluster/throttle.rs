//! Honouring `Retry-After`. A request that comes too soon gets the last answer again, and is not delayed: by the time
//! it was sent, what allowed it might no longer hold.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use ballast_core::member::interruption::ApiError;
use http::Method;

/// By method and path, so that one workload's requests hold up no other's.
#[derive(Default)]
pub struct Throttle(Mutex<HashMap<(Method, String), (Instant, ApiError)>>);

impl Throttle {
    pub fn admit(&self, method: &Method, path: &str) -> Result<(), ApiError> {
        let mut refused = self.0.lock().expect("no holder panics");
        refused.retain(|_, (until, _)| Instant::now() < *until);
        refused.get(&(method.clone(), path.into())).map_or(Ok(()), |(_, error)| Err(error.clone()))
    }

    /// A disruption budget's delay is a guess, and a watch shows sooner when there is room.
    pub fn note(&self, method: &Method, path: &str, retry_after: Option<Duration>, error: &ApiError) {
        if let Some(delay) = retry_after.filter(|_| error.is_overloaded()) {
            let until = Instant::now() + delay;
            self.0.lock().expect("no holder panics").insert((method.clone(), path.into()), (until, error.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    };

    use ballast_core::{member::interruption::Interruption, outcome::WaitReason};
    use serde_json::{Value, json};

    use super::*;
    use crate::cluster::{Api, transport::Subject};

    /// A server that answers everything with 429, and counts the requests.
    fn refusing(body: String) -> (Api, Arc<AtomicUsize>) {
        let requests = Arc::new(AtomicUsize::new(0));
        let count = requests.clone();
        let server = tower::service_fn(move |_| {
            count.fetch_add(1, Ordering::Relaxed);
            let reply = http::Response::builder().status(429).header(http::header::RETRY_AFTER, "1");
            std::future::ready(reply.body(kube::client::Body::from(body.clone().into_bytes())))
        });
        (Api::new(kube::Client::new(server, "default")), requests)
    }

    async fn ask(api: &Api, path: &str) -> Interruption {
        let request = kube::core::Request::new(path).list(&Default::default());
        api.send::<Value>(request, &Subject::new("Pod/db-0")).await.unwrap_err().into()
    }

    #[tokio::test]
    async fn a_request_is_not_sent_again_before_the_server_says() {
        let (api, requests) = refusing("Too many requests, please try again later.".into());
        for (path, sent) in [("/a", 1), ("/a", 1), ("/b", 2)] {
            assert!(matches!(ask(&api, path).await, Interruption::Transient(_)));
            assert_eq!(requests.load(Ordering::Relaxed), sent);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        ask(&api, "/a").await;
        assert_eq!(requests.load(Ordering::Relaxed), 3);
    }

    #[tokio::test]
    async fn a_budget_or_a_webhook_that_guards_the_pod_is_a_wait() {
        let budget = json!({"code": 429, "details": {"causes": [{"reason": "DisruptionBudget"}]}});
        let webhook = json!({"code": 429, "message": "admission webhook \"guard\" denied the request: not now"});
        for status in [budget, webhook] {
            let (api, requests) = refusing(status.to_string());
            for _ in 0..2 {
                assert_eq!(ask(&api, "/a").await.as_wait().reason, WaitReason::DisruptionBudget);
            }
            assert_eq!(requests.load(Ordering::Relaxed), 2);
        }
    }
}
