//! A fleet that an earlier release left in mid-rollout: `a` has revision 2, `b` is halfway to it, and `c` waits.
//! `upgrade/README.md` describes the fixture.

use std::io::{Read, Write};

use ballast_core::id::Digest;
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{read::GzDecoder, write::GzEncoder};

use crate::harness::*;

const CASE: &str = "upgrade";
const FIXTURE: &str = include_str!("upgrade/d814048.json");

/// A namespace, and the kinds that matter in it. Each kind comes after those whose UIDs it needs.
struct Place {
    name: String,
    objects: Objects,
    kinds: &'static [&'static str],
}

fn places(hub: &OwnHub, case: &Private) -> Vec<Place> {
    let kinds = &["FleetCluster", "FleetWorkload", "Secret", "ControllerRevision"];
    let mut places = vec![Place { name: "hub".into(), objects: case.hub.clone(), kinds }];
    for name in MEMBERS {
        let kinds =
            &["PersistentVolumeClaim", "ConfigMap", "Secret", "Service", "ControllerRevision", "Pod", "StatefulSet"];
        places.push(Place { name: name.into(), objects: case.member(name), kinds });
        let objects = Objects::new(case.cluster(name), &format!("{CASE}-agent"));
        places.push(Place { name: format!("{name}/agent"), objects, kinds: &["Secret"] });
    }
    places.push(Place { name: "hub/ballast-system".into(), objects: hub.system(), kinds: &["Secret", "ConfigMap"] });
    places
}

/// Puts stored objects back. An API server gives each a new UID, which must replace the old wherever that is named.
#[derive(Default)]
struct Restorer {
    renamed: Vec<(String, String)>,
}

impl Restorer {
    fn rename(&self, text: String) -> String {
        self.renamed.iter().fold(text, |text, (old, new)| text.replace(old, new))
    }

    fn rename_packed(&self, packed: &str) -> String {
        let mut text = String::new();
        GzDecoder::new(&BASE64_STANDARD.decode(packed).unwrap()[..]).read_to_string(&mut text).unwrap();
        let mut packer = GzEncoder::new(Vec::new(), Default::default());
        packer.write_all(self.rename(text).as_bytes()).unwrap();
        BASE64_STANDARD.encode(packer.finish().unwrap())
    }

    async fn restore(&mut self, place: &Place, kind: &str, stored: &Value) {
        let mut object: Value = serde_json::from_str(&self.rename(stored.to_string())).unwrap();
        for field in ["/data/record.json.gz", "/binaryData/ledger.json.gz"] {
            if let Some(packed) = stored.text(field) {
                object.put(field, self.rename_packed(packed));
            }
        }
        object.put("/metadata/resourceVersion", Value::Null);
        if MEMBERS.contains(&place.name.as_str()) {
            // The set comes last, and adopts its pods and revisions.
            object.put("/metadata/ownerReferences", Value::Null);
        }
        let name = object.name();
        if place.objects.find(kind, name).await.is_some() {
            place.objects.delete(kind, name).await;
        }
        let created = place.objects.create_as("restore", &object).await;
        place.objects.set(kind, name, "/metadata/managedFields", object.at("/metadata/managedFields").clone()).await;
        if kind.starts_with("Fleet") {
            place.objects.set_status(kind, name, object["status"].clone()).await;
        }
        let [old, new] = [stored, &created].map(|it| it.text("/metadata/uid").unwrap());
        let in_revision_name = |uid| format!(".{:.6}.", Digest::of(uid));
        self.renamed.extend([(old.into(), new.into()), (in_revision_name(old), in_revision_name(new))]);
    }
}

#[tokio::test]
async fn a_rollout_that_an_earlier_release_began_goes_on_with_no_extra_restart_and_can_be_rolled_back() {
    let hub = OwnHub::start(CASE, 1, |launch| launch).await;
    let case = hub.with_members(CASE, &MEMBERS, |launch| launch).await;
    kill_daemons(&hub, &case);
    let fixture: Vec<(String, Value)> = serde_json::from_str(FIXTURE).unwrap();
    let mut restorer = Restorer::default();
    for place in places(&hub, &case) {
        for kind in place.kinds {
            for (_, stored) in fixture.iter().filter(|(name, it)| *name == place.name && it["kind"] == *kind) {
                restorer.restore(&place, kind, stored).await;
            }
        }
    }
    // A leader that was killed would be waited for.
    hub.system().delete("Lease", "ballast-controller").await;
    for (member, tags) in MEMBERS.into_iter().zip([["slow", "slow"], ["1", "slow"], ["1", "1"]]) {
        case.tags_become(member, &tags).await;
    }

    let (witness, revisions) = (case.witness().await, case.hub.uids("ControllerRevision").await);
    hub.fleet.controller().restart().unwrap();
    for member in &case.members {
        // With no token, it has only the stored identity to go by.
        member.agent.restart_with(|launch| launch.env("BALLAST_JOIN_TOKEN", "")).unwrap();
    }
    assert_eq!(case.ready("db").await.completed_revision, Some(2));
    witness.after_calm().await.assert_stops(&["b/db-0", "c/db-1", "c/db-0"]).assert_safe();
    assert_eq!(case.hub.uids("ControllerRevision").await, revisions);
    assert_contains(&case.ballast(&["history", "db", "--revision", "1"]).await, "db:1");

    let witness = case.witness().await;
    case.ballast(&["rollback", "db", "--wait"]).await;
    for member in MEMBERS {
        assert_eq!(case.tags(member).await, ["1", "1"]);
        assert_eq!(case.member(member).get("ConfigMap", "db").await["data"]["setting"], "1");
    }
    assert_eq!(witness.timeline().await.assert_safe().stops().len(), 6);
}

fn kill_daemons(hub: &OwnHub, case: &Private) {
    hub.fleet.controller().process().kill().unwrap();
    for member in &case.members {
        member.agent.process().kill().unwrap();
    }
}

/// Makes a fixture of the programs beside the test's executable, for the next release to be tried against.
#[tokio::test]
#[ignore = "it writes a new fixture to the file that FIXTURE names"]
async fn capture() {
    let hub = OwnHub::start(CASE, 1, |launch| launch.flag("--certificate-lifetime", "87600h")).await;
    let case = hub.with_members(CASE, &MEMBERS, |launch| launch).await;
    let stage =
        |name| json!({"name": name, "clusters": {"matchLabels": {"ballast.dev/cluster": format!("{CASE}-{name}")}}});
    let db = Workload::db()
        .replicas(2)
        .using_secret("db")
        .spec("/secrets", json!([{"name": "db", "overwrite": true}]))
        .spec("/rollout/stages", json!(MEMBERS.map(stage)));
    case.hub.apply(&secret("db", json!({"password": "only for a test"}))).await;
    case.roll_out(&db.clone().using_config(config_map("db", "1"))).await;

    // The agent of `b` is stopped once it has replaced one pod.
    case.member_in("b").link.cut();
    case.apply(&db.using_config(config_map("db", "2")).image("slow")).await;
    case.tags_become("a", &["slow", "slow"]).await;
    case.member_in("b").link.restore();
    case.tags_become("b", &["1", "slow!"]).await;
    case.member_in("b").agent.process().freeze().unwrap();
    case.tags_become("b", &["1", "slow"]).await;
    calm().await;
    kill_daemons(&hub, &case);

    let mut fixture = Vec::new();
    for place in places(&hub, &case) {
        for kind in place.kinds {
            for stored in place.objects.list(kind).await.iter().filter(|it| it.name() != "kube-root-ca.crt") {
                fixture.push(json!([place.name, object(kind, stored.name(), stored.clone())]).to_string());
            }
        }
    }
    std::fs::write(std::env::var("FIXTURE").unwrap(), format!("[\n{}\n]\n", fixture.join(",\n"))).unwrap();
}
