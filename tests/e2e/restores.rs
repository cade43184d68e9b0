//! A hub that has gone back to a backup, and members that have not.

use kube::{
    Api,
    api::{Patch, PatchParams},
};

use crate::harness::*;

/// What a backup of the hub holds of the workload `db`.
struct Backup {
    ledger: Value,
    workload: Value,
    revisions: Vec<(String, Value)>,
}

impl Backup {
    async fn take(hub: &OwnHub, case: &Case) -> Self {
        Self {
            ledger: hub.system().get("ConfigMap", "ballast-ledger").await,
            workload: case.hub.get("FleetWorkload", "db").await,
            revisions: case.hub.uids("ControllerRevision").await,
        }
    }

    /// As a snapshot of etcd would: every object has the UID that it had.
    async fn restore(&self, hub: &OwnHub, case: &Case) {
        hub.fleet.controller().process().kill().unwrap();
        for field in ["/data", "/binaryData"] {
            hub.system().set("ConfigMap", "ballast-ledger", field, self.ledger.at(field).clone()).await;
        }
        keep_revisions(case, &self.revisions).await;
        case.hub.apply(&object("FleetWorkload", "db", json!({"spec": self.workload["spec"]}))).await;
        let workloads = Api::<ballast_resources::FleetWorkload>::namespaced(hub.fleet.hub().client(), &case.namespace);
        let status = Patch::Merge(json!({"status": self.workload["status"]}));
        workloads.patch_status("db", &PatchParams::default(), &status).await.unwrap();
        hub.fleet.controller().restart().unwrap();
    }
}

async fn keep_revisions(case: &Case, kept: &[(String, Value)]) {
    for revision in case.hub.uids("ControllerRevision").await.iter().filter(|it| !kept.contains(it)) {
        case.hub.delete("ControllerRevision", &revision.0).await;
    }
}

fn first() -> Workload {
    Workload::db().replicas(1).spec("/deletionPolicy", "Delete")
}

fn later() -> Workload {
    first().with(stateful_set("cache")).replicas(1).image("3")
}

#[tokio::test]
async fn a_restored_hub_changes_nothing_until_it_matches_the_members_or_overrules_them() {
    let hub = OwnHub::start("restored", 1, |launch| launch).await;
    let case = hub.with_members("restored", &["a", "b"], |launch| launch).await;
    case.roll_out(&first()).await;
    let backup = Backup::take(&hub, &case).await;
    case.roll_out(&first().image("2")).await;
    case.roll_out(&later()).await;
    let witness = case.witness().await;
    let is_held = async || {
        let unchanged = async || {
            witness.timeline().await.assert_undisturbed();
            case.status("db").await?.attention.into_iter().find(|it| it.reason == "Diverged")
        };
        case.until("the hub to doubt itself", unchanged).await;
        witness.assert_untouched().await;
    };

    // The members are right, so their spec is applied again.
    backup.restore(&hub, &case).await;
    is_held().await;
    assert_contains(&case.ballast(&["status", "db"]).await, "ballast overrule db");
    case.roll_out(&later()).await;

    // Every object is made again, with no ledger and no revisions.
    hub.fleet.controller().process().kill().unwrap();
    hub.system().delete("ConfigMap", "ballast-ledger").await;
    case.hub.set("FleetWorkload", "db", "/metadata/finalizers", Value::Null).await;
    case.hub.delete("FleetWorkload", "db").await;
    keep_revisions(&case, &[]).await;
    case.apply(&first()).await;
    hub.fleet.controller().restart().unwrap();
    is_held().await;
    let backup = Backup::take(&hub, &case).await;
    case.roll_out(&later()).await;

    // The hub makes a revision 2 of its own before it hears of theirs.
    case.members.iter().for_each(|member| member.link.cut());
    backup.restore(&hub, &case).await;
    case.apply(&first().image("other")).await;
    case.until("revision 2", async || (case.hub.list("ControllerRevision").await.len() == 2).then_some(())).await;
    case.members.iter().for_each(|member| member.link.restore());
    is_held().await;
    case.ballast(&["overrule", "db"]).await;
    case.ready("db").await;
    assert_eq!([case.tags("a").await, case.tags("b").await], [["other"]; 2]);
}

#[tokio::test]
async fn a_controller_that_outlives_the_restore_does_not_take_the_old_spec_for_an_edit() {
    let case = Case::one("restored-live").await;
    case.roll_out(&first()).await;
    let backup = case.hub.uids("ControllerRevision").await;
    case.roll_out(&first().image("2")).await;
    let witness = case.witness().await;
    keep_revisions(&case, &backup).await;
    case.apply(&first()).await;
    witness.assert_untouched().await;
    case.reports("Diverged").await;
}

#[tokio::test]
async fn an_action_that_comes_back_from_a_backup_is_not_done_to_a_new_workload() {
    let case = Case::one("restored-action").await;
    let db = Workload::db().replicas(1);
    case.roll_out(&db).await;
    case.ballast(&["restart", "db", "--wait"]).await;
    let restart = case.hub.list("FleetAction").await.remove(0);
    case.hub.delete("FleetWorkload", "db").await;
    case.gone(&case.hub, "FleetWorkload", "db").await;
    case.roll_out(&db).await;

    let witness = case.witness().await;
    case.hub.apply(&object("FleetAction", "restored", json!({"spec": restart["spec"]}))).await;
    let verdict = async || case.hub.get("FleetAction", "restored").await.text("/status/result").map(String::from);
    assert_eq!(case.until("the verdict", verdict).await, "Rejected");
    witness.assert_untouched().await;
}

#[tokio::test]
async fn a_backup_that_is_up_to_date_needs_nothing_and_runs_no_hook() {
    let hub = OwnHub::start("restored-current", 1, |launch| launch).await;
    let case = hub.with_members("restored-current", &["a"], |launch| launch).await;
    let hook = annotated_job("migrate", "1", json!({"helm.sh/hook": "pre-upgrade"}));
    let db = first().using_secret("db").with(hook).spec("/secrets", json!([{"name": "db", "overwrite": true}]));
    case.hub.apply(&secret("db", json!({"password": "x"}))).await;
    case.roll_out(&db).await;

    let witness = case.witness().await;
    hub.fleet.controller().process().kill().unwrap();
    hub.system().delete("ConfigMap", "ballast-ledger").await;
    case.hub.set("FleetWorkload", "db", "/metadata/finalizers", Value::Null).await;
    case.hub.delete("FleetWorkload", "db").await;
    keep_revisions(&case, &[]).await;
    case.apply(&db).await;
    hub.fleet.controller().restart().unwrap();
    case.ready("db").await;
    assert!(witness.timeline().await.events.is_empty());
}
