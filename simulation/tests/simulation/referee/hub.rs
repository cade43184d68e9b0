//! What is stored on the hub: the ledger, revisions, approvals, and the word Ready.

use ballast_core::{
    fleet::{Origin, Snapshot},
    member::json::Object,
};
use ballast_simulation::{Cluster, Event, Kind};
use serde_json::Value;
use tokio::time::Instant;

use super::{Referee, intent::Approval, promise, uid, unpack, workload_in};
use crate::world::Actor;

impl Referee {
    pub(super) fn see_hub(&mut self, hub: &Cluster, actor: Actor, event: &Event) {
        let Some(object) = event.after.as_deref().filter(|_| actor != Actor::Outsider) else { return };
        match (event.key.kind, workload_in(&event.key.namespace)) {
            (Kind::ConfigMap, None) if event.key.name == "ballast-ledger" => self.see_ledger(object),
            (Kind::ControllerRevision, Some(workload)) if event.before.is_none() => self.see_revision(workload, object),
            (Kind::FleetAction, Some(workload)) if object["spec"]["volumes"] == true => {
                let target = hub.get(&event.key.beside(Kind::FleetWorkload, "db"));
                self.see_approval(workload, object, target.map(|it| &**it));
            }
            (Kind::FleetWorkload, Some(workload))
                if event.before.as_ref().is_some_and(|it| it["status"] != object["status"]) =>
            {
                self.see_status(workload, object);
            }
            _ => {}
        }
    }

    fn see_ledger(&mut self, stored: &Value) {
        let ledger: Value = serde_json::from_slice(&unpack(&stored["binaryData"]["ledger.json.gz"])).unwrap();
        for record in ledger.items("/records") {
            let namespace = record[0]["namespace"].as_str().expect("a workload's key");
            for (cluster, permit) in record[1].entries("/permits") {
                let id = serde_json::from_value(permit["id"].clone()).unwrap();
                self.permits.insert((namespace.into(), cluster.clone(), id));
            }
        }
    }

    fn see_revision(&mut self, workload: usize, stored: &Value) {
        let snapshot: Snapshot = serde_json::from_value(stored["data"]["snapshot"].clone()).unwrap();
        let intent = &mut self.intents[workload];
        let design = intent.identify(&snapshot.content.manifests).expect("a revision has what a user wrote");
        let owner = stored["metadata"]["ownerReferences"][0]["uid"].as_str().unwrap();
        intent.revisions.insert((owner.into(), snapshot.number.0), (design, Instant::now()));
        // A hub that was restored uses a number again.
        intent.spread.remove(&(owner.into(), snapshot.number));
        if matches!(snapshot.origin, Origin::Rollback(_)) {
            intent.ask_again(design);
        }
    }

    fn see_approval(&mut self, workload: usize, action: &Value, target: Option<&Value>) {
        let sites = self.sites.iter().filter(|site| site.workload == workload);
        let claims = sites.flat_map(|site| site.expected_claims().map(|(name, uid)| ((site.place, name), uid)));
        let intent = &mut self.intents[workload];
        let known = intent.approvals.iter().position(|approval| approval.action == action.name());
        match (known, action["status"]["result"].as_str()) {
            (None, None) => {
                let target = target.expect("users approve what exists");
                let revision = (uid(target), action["spec"]["revision"].as_u64().unwrap());
                let design = (!target.is_terminating()).then(|| intent.revisions[&revision].0);
                intent.approvals.push(Approval {
                    action: action.name().into(),
                    at: Instant::now(),
                    design,
                    claims: None,
                });
            }
            (Some(known), Some("Applied")) => {
                intent.approvals[known].claims = Some(claims.collect());
                intent.approvals[known].at = Instant::now();
            }
            (Some(known), Some(_)) => drop(intent.approvals.remove(known)),
            (Some(_), None) | (None, Some(_)) => {}
        }
    }

    fn see_status(&self, workload: usize, object: &Value) {
        let (status, ready) = (&object["status"], &object["status"]["conditions"][0]);
        tracing::info!(
            "w{workload} says of revision {}: {} {} {}",
            status["revision"],
            ready["reason"],
            ready["message"],
            status["attention"]
        );
        if object.condition("Ready").is_some() {
            let revision = (uid(object), status["revision"].as_u64().unwrap());
            let (design, made) = self.intents[workload].revisions[&revision];
            for site in self.sites_of(workload) {
                promise!(
                    ReadyMeansObserved,
                    site.has_run(design, made) || site.has_drifted(made),
                    "{site} was called Ready on what it never ran"
                );
            }
        }
    }
}
