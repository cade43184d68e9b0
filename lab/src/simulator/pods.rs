//! The life of one pod: it gets a node, starts, behaves as its image says, and ends when it is deleted.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::watch::{Receiver, error::RecvError};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::behaviour::{Behaviour, Quirk, State};
use super::needs::{self, Inventory, Kind};
use super::status::Reporter;
use super::{HANG_TERMINATING, NODES, READY, READY_AFTER_MS, claims, now, persist};

const STOPPING_TAKES: Duration = Duration::from_millis(50);
/// How long a pod waits for its claims before it is called unschedulable.
const CLAIM_PATIENCE: Duration = Duration::from_secs(2);

pub(super) async fn tend(client: Client, mut latest: Receiver<Arc<Pod>>, inventory: Receiver<Inventory>) {
    let pod = latest.borrow().clone();
    let namespace = pod.namespace().unwrap_or_default();
    let mut life = Life {
        api: Api::namespaced(client.clone(), &namespace),
        name: pod.name_any(),
        uid: pod.uid(),
        latest: latest.clone(),
        reporter: Reporter::new(),
        reported: None,
        client,
        namespace,
        inventory,
    };
    tokio::select! {
        biased;
        _ = latest.wait_for(|pod| pod.metadata.deletion_timestamp.is_some()) => {}
        // It returns only when the simulator has let go of the pod.
        _ = life.run() => return,
    }
    life.terminate().await;
}

struct Life {
    client: Client,
    api: Api<Pod>,
    namespace: String,
    name: String,
    uid: Option<String>,
    latest: Receiver<Arc<Pod>>,
    inventory: Receiver<Inventory>,
    reporter: Reporter,
    reported: Option<State>,
}

impl Life {
    async fn run(&mut self) -> Result<(), RecvError> {
        let spec = self.spec();
        if spec.node_name.is_none() {
            self.schedule(&spec).await?;
        }
        for claim in needs::claims(&spec) {
            claims::mount(&self.client, &self.namespace, claim).await;
        }
        loop {
            let missing = needs::missing_configuration(&spec, &self.namespace, &self.inventory.borrow_and_update());
            let Some(missing) = missing else { return self.behave().await };
            self.report(State::Unconfigured(missing)).await;
            self.inventory.changed().await?;
        }
    }

    async fn schedule(&mut self, spec: &PodSpec) -> Result<(), RecvError> {
        let fits = |spec: &PodSpec| Behaviour::of(spec).quirk != Some(Quirk::Unschedulable);
        if !fits(spec) {
            self.report_unschedulable("3 Insufficient memory").await;
            self.latest.wait_for(|pod| pod.spec.as_ref().is_some_and(fits)).await?;
        }
        let (mut inventory, namespace) = (self.inventory.clone(), &self.namespace);
        let bound = |it: &Inventory| needs::claims(spec).all(|claim| needs::has(it, Kind::Claim, namespace, claim));
        if timeout(CLAIM_PATIENCE, inventory.wait_for(bound)).await.is_err() {
            self.report_unschedulable("pod has unbound immediate PersistentVolumeClaims").await;
            inventory.wait_for(bound).await?;
        }
        // By name, so that a replacement returns to its node and neighbouring ordinals are spread.
        let node = NODES[self.name.bytes().map(usize::from).sum::<usize>() % NODES.len()];
        let binding =
            json!({"metadata": {"name": self.name, "uid": self.uid}, "target": {"kind": "Node", "name": node}});
        let params = PostParams::default();
        persist(|| self.api.create_subresource::<_, IgnoredAny>("binding", &self.name, &params, &binding)).await;
        Ok(())
    }

    async fn behave(&mut self) -> Result<(), RecvError> {
        let (mut behaviour, mut started) = (Behaviour::of(&self.spec()), Instant::now());
        loop {
            let pod = self.latest.borrow_and_update().clone();
            // An image can be changed in place, which restarts the container.
            if let Some(new) = pod.spec.as_ref().map(Behaviour::of).filter(|new| *new != behaviour) {
                (behaviour, started) = (new, Instant::now());
            }
            let ready_after =
                annotation(&pod, READY_AFTER_MS).and_then(|ms| ms.parse().ok()).map(Duration::from_millis);
            let (state, until) = behaviour.at(started.elapsed(), ready_after);
            let held_back = state == State::Ready && annotation(&pod, READY) == Some("false");
            self.report(if held_back { State::Unready } else { state }).await;
            match until {
                Some(age) => timeout_at(started + age, self.latest.changed()).await.unwrap_or(Ok(()))?,
                None => self.latest.changed().await?,
            }
        }
    }

    async fn terminate(&mut self) {
        // Also from `Unready`, since the deletion may have cut short the write that said so.
        if self.reported.take().is_some_and(|state| matches!(state, State::Ready | State::Unready)) {
            self.report(State::Unready).await;
        }
        sleep(STOPPING_TAKES).await;
        if self.latest.wait_for(|pod| annotation(pod, HANG_TERMINATING) != Some("true")).await.is_ok() {
            let same_pod = Preconditions { uid: self.uid.clone(), resource_version: None };
            let at_once = DeleteParams::default().grace_period(0).preconditions(same_pod);
            persist(|| self.api.delete(&self.name, &at_once)).await;
        }
    }

    fn spec(&self) -> PodSpec {
        self.latest.borrow().spec.clone().unwrap_or_default()
    }

    async fn report(&mut self, state: State) {
        let has_ended = matches!(self.reported, Some(State::Succeeded | State::Failed | State::Rejected(_)));
        if has_ended || self.reported.as_ref() == Some(&state) {
            return;
        }
        let spec = self.spec();
        let culprit = Behaviour::of(&spec).culprit.filter(|_| !matches!(state, State::Unconfigured(_)));
        let status = self.reporter.status(&spec, &state, culprit.as_deref());
        self.reported = Some(state);
        self.write_status(status).await;
    }

    async fn report_unschedulable(&self, why: &str) {
        self.write_status(json!({"conditions": [{
            "type": "PodScheduled",
            "status": "False",
            "reason": "Unschedulable",
            "message": format!("0/3 nodes are available: {why}."),
            "lastTransitionTime": now(),
        }]}))
        .await;
    }

    async fn write_status(&self, status: Value) {
        // The UID keeps a late write off the next pod of this name.
        let patch = Patch::Strategic(json!({"metadata": {"uid": self.uid}, "status": status}));
        let params = PatchParams::default();
        persist(|| self.api.patch_status(&self.name, &params, &patch)).await;
    }
}

fn annotation<'a>(pod: &'a Pod, name: &str) -> Option<&'a str> {
    pod.annotations().get(name).map(String::as_str)
}
