//! An HTTPS proxy in front of a real API server, where a test decides the fate of each request.

use std::future::pending;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::StreamExt;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::Incoming;
use hyper::{Method, Response, header};
use kube::Client;
use serde_json::json;
use tokio::sync::watch;

use crate::audit;
use crate::cluster::Cluster;
use crate::listener::Listener;
use crate::tls::{Body, json_response};

#[derive(Clone, Debug)]
pub struct Request {
    /// Compares with a string: `request.method == "DELETE"`.
    pub method: Method,
    pub path: String,
    pub query: String,
    pub body: Bytes,
}

impl Request {
    pub fn is_dry_run(&self) -> bool {
        audit::is_dry_run(&self.query, &serde_json::from_slice(&self.body).unwrap_or_default())
    }

    pub fn is_watch(&self) -> bool {
        self.query.split('&').any(|pair| matches!(pair, "watch=true" | "watch=1"))
    }

    /// Asks for a change, and not as a dry run.
    pub fn is_real_write(&self) -> bool {
        !self.method.is_safe() && !self.is_dry_run() && !audit::is_question(&self.path)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Pass,
    /// Not forwarded, and answered with a `Status` of this code and reason, such as `Reply(409, "Conflict")`.
    Reply(u16, &'static str),
    /// Forwarded and carried out; then the connection is closed with no reply.
    LoseReply,
    /// Neither forwarded nor answered.
    Hang,
    /// Forwarded and carried out, as the last thing to pass: the proxy turns into a blackhole before the reply, and
    /// [`ApiProxy::stopped`] resolves. Killing the client then is a crash right after this request.
    PassThenStop,
}

type Rule = Box<dyn Fn(&Request) -> Fault + Send>;

#[derive(Default)]
struct Gate {
    closed: bool,
    stopped_after: Option<Request>,
    restores: u64,
}

struct Shared {
    upstream: Client,
    rule: Mutex<Rule>,
    gate: watch::Sender<Gate>,
    real_writes: AtomicUsize,
}

/// Passes everything until told otherwise. Credentials and User-Agent reach the API server as the client sent them.
pub struct ApiProxy {
    shared: Arc<Shared>,
    kubeconfig: PathBuf,
    client: Client,
    _listener: Listener,
}

impl ApiProxy {
    /// With the administrator's kubeconfig.
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        Self::with_token(cluster, &cluster.admin_token, "default")
    }

    /// With the kubeconfig of a ServiceAccount, which is made if need be.
    pub async fn start_as_service_account(cluster: &Cluster, namespace: &str, name: &str) -> Result<Self> {
        Self::with_token(cluster, &cluster.service_account_token(namespace, name).await?, namespace)
    }

    fn with_token(cluster: &Cluster, token: &str, namespace: &str) -> Result<Self> {
        let _on_lab = cluster.site.runtime.enter();
        let shared = Arc::new(Shared {
            upstream: cluster.client_at(cluster.address(), None),
            rule: Mutex::new(Box::new(|_| Fault::Pass)),
            gate: watch::Sender::default(),
            real_writes: AtomicUsize::new(0),
        });
        let (site, serving) = (cluster.site.clone(), shared.clone());
        let listener = Listener::start(&cluster.site.runtime, move |stream| {
            let (site, shared) = (site.clone(), serving.clone());
            let mut gate = shared.gate.subscribe();
            let restores = gate.borrow().restores;
            async move {
                tokio::select! {
                    biased;
                    _ = gate.wait_for(|gate| gate.restores != restores) => Ok(()),
                    ended = site.identity.serve(stream, |request| shared.clone().answer(request)) => ended,
                }
            }
        })?;
        Ok(Self {
            kubeconfig: cluster.write_kubeconfig(listener.address, token, namespace)?,
            client: cluster.client_at(listener.address, Some(token)),
            shared,
            _listener: listener,
        })
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A client that goes through the proxy.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// Replaces the rule. It is asked about one request at a time.
    pub fn set_rule(&self, rule: impl Fn(&Request) -> Fault + Send + 'static) {
        *self.shared.rule.lock().unwrap() = Box::new(rule);
    }

    /// Sets a rule that gives the `nth` real write from now, counting from 1, [`Fault::PassThenStop`].
    pub fn stop_after_write(&self, nth: usize) {
        let seen = AtomicUsize::new(0);
        self.set_rule(move |request| {
            let is_last = request.is_real_write() && seen.fetch_add(1, Ordering::Relaxed) + 1 == nth;
            if is_last { Fault::PassThenStop } else { Fault::Pass }
        });
    }

    /// Resolves once a request with [`Fault::PassThenStop`] has been carried out, and until `restore`.
    pub async fn stopped(&self) -> Request {
        let mut gate = self.shared.gate.subscribe();
        let stopped = gate.wait_for(|gate| gate.stopped_after.is_some()).await.ok();
        stopped.and_then(|gate| gate.stopped_after.clone()).expect("the proxy holds the sender")
    }

    /// How many real writes have been forwarded since the start.
    pub fn real_writes(&self) -> usize {
        self.shared.real_writes.load(Ordering::Relaxed)
    }

    /// Keeps connections open and passes nothing, the events of running watches included.
    pub fn blackhole(&self) {
        self.shared.gate.send_modify(|gate| gate.closed = true);
    }

    /// Drops the rule, and ends a blackhole by closing every connection. What was held back is never delivered.
    pub fn restore(&self) {
        self.set_rule(|_| Fault::Pass);
        self.shared.gate.send_if_modified(|gate| {
            let was_closed = gate.closed;
            *gate = Gate { restores: gate.restores + u64::from(was_closed), ..Gate::default() };
            was_closed
        });
    }
}

impl Shared {
    async fn answer(self: Arc<Self>, incoming: hyper::Request<Incoming>) -> Result<Response<Body>> {
        let (mut head, body) = incoming.into_parts();
        let request = Request {
            method: head.method.clone(),
            path: head.uri.path().to_owned(),
            query: head.uri.query().unwrap_or_default().to_owned(),
            body: body.collect().await?.to_bytes(),
        };
        let fault = self.judge(&request);
        match fault {
            Fault::Hang => return pending().await,
            Fault::Reply(code, reason) => {
                let message = format!("the lab's proxy answered {reason}");
                let status = json!({
                    "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message,
                });
                return json_response(code, &status);
            }
            Fault::Pass | Fault::LoseReply | Fault::PassThenStop => {}
        }

        head.headers.remove(header::HOST);
        let outgoing = hyper::Request::from_parts(head, request.body.clone().into());
        self.real_writes.fetch_add(request.is_real_write().into(), Ordering::Relaxed);
        // In a task of its own, so that a write is carried through even if its client dies meanwhile.
        let shared = self.clone();
        let forwarding = tokio::spawn(async move {
            let response = shared.upstream.send(outgoing).await;
            if fault == Fault::PassThenStop {
                shared.gate.send_modify(|gate| gate.stopped_after = Some(request));
            }
            response
        });
        let response = forwarding.await??;
        if fault == Fault::LoseReply {
            bail!("the reply was lost on purpose");
        }
        let response = self.clone().through_gate(response).await;
        Ok(response.map(|body| {
            StreamBody::new(BodyStream::new(body).then(move |frame| self.clone().through_gate(frame))).boxed_unsync()
        }))
    }

    /// The rule's lock is held until the gate is shut, so nothing slips in behind the last request.
    fn judge(&self, request: &Request) -> Fault {
        let rule = self.rule.lock().unwrap();
        let closed = self.gate.borrow().closed;
        let fault = if closed { Fault::Hang } else { rule(request) };
        if fault == Fault::PassThenStop {
            self.gate.send_modify(|gate| gate.closed = true);
        }
        fault
    }

    async fn through_gate<T>(self: Arc<Self>, item: T) -> T {
        let closed = self.gate.borrow().closed;
        if closed { pending().await } else { item }
    }
}
