//! The author of one workload, who edits it and does what its status asks. No limit is ever lifted.

use ballast_core::{
    member::json::Object,
    spec::{Action, ActionSpec, WorkloadStatus},
};
use ballast_simulation::{Cluster, Key, Kind, Write};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::{
    chance::below,
    design::Design,
    world::{Actor, HUB, NAMESPACES, World, world},
};

pub struct User {
    pub workload: usize,
    /// The workload's spec, but for its manifests.
    frame: Value,
    /// What is in its author's repository.
    pub design: Design,
    /// The value of the Secret that is overwritten, and how many keys the other has gained.
    token: u32,
    keys: u32,
    actions: u32,
}

fn write<T>(write: impl FnOnce(&mut Cluster) -> T) -> T {
    world().write(HUB, Actor::User, write)
}

impl User {
    pub fn new(workload: usize, frame: Value) -> Self {
        Self { workload, frame, design: Design::random(), token: 0, keys: 0, actions: 0 }
    }

    fn key(&self, kind: Kind, name: &str) -> Key {
        kind.key(NAMESPACES[self.workload], name)
    }

    /// The FleetWorkload.
    pub fn object(&self) -> Option<Value> {
        world().cluster(HUB).get(&self.key(Kind::FleetWorkload, "db")).map(|object| Value::clone(object))
    }

    pub fn status(&self) -> Option<WorkloadStatus> {
        serde_json::from_value(self.object()?["status"].take()).ok()
    }

    /// Whether this condition is True of the spec as it is now.
    pub fn sees(&self, condition: &str) -> bool {
        let generation = self.object().and_then(|object| object["metadata"]["generation"].as_i64());
        self.status().zip(generation).is_some_and(|(status, generation)| status.holds(condition, generation))
    }

    fn is_applied(&self) -> bool {
        self.object().is_some_and(|live| {
            live["spec"]["manifests"] == Value::from(self.design.manifests()) || live.is_terminating()
        })
    }

    pub fn apply(&mut self) {
        tracing::info!("USER applies to w{}: {:?}", self.workload, self.design);
        self.apply_secrets();
        let mut workload = json!({"spec": self.frame});
        workload["spec"]["manifests"] = self.design.manifests().into();
        // To apply the same spec again asks for nothing, and does not end a rollback.
        if self.object().is_none_or(|live| live["spec"] != workload["spec"]) {
            let World { referee, servers, .. } = &mut *world();
            referee.see_edit(self.workload, &self.design, servers);
        }
        write(|hub| hub.apply(&self.key(Kind::FleetWorkload, "db"), &workload, Write::by("user"))).unwrap();
    }

    fn apply_secrets(&self) {
        // As a chart does, it makes up another password each time.
        let mut password = json!({"root": BASE64_STANDARD.encode(rand::random::<[u8; 6]>())});
        (0..self.keys).for_each(|key| password[format!("user-{key}")] = "c2VjcmV0".into());
        let token = json!({"token": BASE64_STANDARD.encode(format!("token-{}", self.token))});
        for (name, data) in [("password", password), ("token", token)] {
            let secret = json!({"metadata": {"labels": {"ballast.dev/distribute": "true"}}, "data": data});
            write(|hub| hub.apply(&self.key(Kind::Secret, name), &secret, Write::by("user"))).unwrap();
        }
    }

    pub fn edit(&mut self) {
        match (self.object(), below(24)) {
            (Some(object), _) if object.is_terminating() => {}
            (Some(_), 0 | 1) => self.delete(),
            (Some(_), 2) => self.act(ActionSpec::new("db", Action::Pause)),
            (Some(_), 3 | 4) => self.act(ActionSpec::new("db", Action::Rollback)),
            (Some(_), 5) => {
                tracing::info!("USER adds a key to a Secret of w{}", self.workload);
                self.keys += 1;
                self.apply_secrets();
            }
            (Some(_), 6) if *world().referee.intents[self.workload].wanted() == self.design => {
                tracing::info!("USER rotates the token of w{}", self.workload);
                self.token += 1;
                self.apply_secrets();
            }
            _ => {
                self.design = self.design.edited();
                self.apply();
            }
        }
    }

    fn delete(&self) {
        tracing::info!("USER deletes w{}", self.workload);
        let world = &mut *world();
        let intent = &mut world.referee.intents[self.workload];
        intent.removal_asked = intent.may_delete;
        let key = self.key(Kind::FleetWorkload, "db");
        world.write(HUB, Actor::User, |hub| hub.delete(&key, &Value::Null, Write::by("user"))).unwrap();
    }

    pub fn act(&mut self, spec: ActionSpec) {
        tracing::info!("USER asks w{} to {:?} {:?}", self.workload, spec.action, spec.clusters);
        let workload_uid = self.object().and_then(|object| object.text("/metadata/uid").map(String::from));
        self.actions += 1;
        let (key, spec) =
            (self.key(Kind::FleetAction, &format!("action-{}", self.actions)), ActionSpec { workload_uid, ..spec });
        write(|hub| hub.create(&key, json!({"spec": spec}), Write::by("user"))).unwrap();
        world().count("actions");
    }

    /// Takes one step that the status asks for, if there is any.
    pub fn attend(&mut self) -> bool {
        let Some(status) = self.status() else { return false };
        let says = |reason: &str| status.attention.iter().any(|it| it.reason == reason);
        let action = |action| ActionSpec { revision: Some(status.revision), ..ActionSpec::new("db", action) };
        let advice = format!("ballast expedite db -n {} --cluster ", NAMESPACES[self.workload]);
        let advised =
            status.attention.iter().filter_map(|it| it.message.split_once(&advice)?.1.split(['`', ' ']).next());
        let to_expedite = advised.map(String::from).find(|cluster| !status.expedited_in.contains(cluster));
        let next = if status.paused {
            ActionSpec::new("db", Action::Resume)
        } else if says("Diverged") && world().storm == 0 && self.is_applied() {
            ActionSpec::new("db", Action::Overrule)
        } else if says("Approval") {
            ActionSpec { volumes: true, ..action(Action::Approve) }
        } else if let Some(cluster) = to_expedite {
            ActionSpec { clusters: vec![cluster], ..action(Action::Expedite) }
        } else if says("JournalLost") && world().referee.intents[self.workload].wanted().is_sound() {
            action(Action::Retry)
        } else {
            return false;
        };
        self.act(next);
        true
    }
}
