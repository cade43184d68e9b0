//! One run: a small fleet, a few edits in a storm of faults, and then calm, convergence and silence.

use std::{sync::Arc, time::Duration};

use ballast_core::spec::CLUSTER_LABEL;
use ballast_resources::join;
use ballast_simulation::{Kind, Write};
use jiff::SignedDuration;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    api,
    chance::{self, below, one_in, pick},
    daemons::{Daemon, Process},
    design::BANNED,
    ending,
    faults::{Disaster, Faults},
    network::{Balancer, Link},
    referee::{Referee, Rules},
    user::User,
    world::{Actor, HUB, NAMES, NAMESPACES, SYSTEM, Server, run_kubernetes, world},
};

pub const POD_TIMEOUT: Duration = Duration::from_secs(120);

pub async fn tell() {
    let (workloads, members) = pick(&[(1, 2), (1, 2), (1, 2), (1, 3), (2, 2)]);
    let rules = random_rules();
    make_clusters(members);
    world().referee = Referee::new(rules, workloads, HUB + 1..HUB + 1 + members);
    apply_budget(rules);
    let mut faults = start_ballast().await;
    let mut users: Vec<User> = (0..workloads).map(|workload| User::new(workload, frame(workload, rules))).collect();
    users.iter_mut().for_each(User::apply);
    if !one_in(5) {
        ending::converge(&mut users).await;
    }

    world().storm = below(4);
    tracing::info!("STORM of strength {}, with {:?}", world().storm, faults.disaster);
    let edits = async {
        for _ in 0..=below(5) {
            sleep(chance::seconds(if one_in(3) { 8 } else { 60 })).await;
            let user = &mut users[below(workloads)];
            if user.attend() {
                // Kubernetes' timestamps cannot tell the order of two acts within a second.
                sleep(Duration::from_secs(1) + chance::seconds(20)).await;
            }
            user.edit();
        }
        sleep(chance::seconds(60)).await;
    };
    tokio::select! {
        () = edits => {}
        () = faults.rage() => {}
    }

    faults.calm_down();
    if faults.restored {
        ending::recover_from_restore(&mut users).await;
    }
    ending::converge(&mut users).await;
    ending::rest(&users, &faults).await;
}

fn random_rules() -> Rules {
    let limit = |odds| one_in(odds).then(|| 1 + below(2));
    let rules = Rules {
        clusters: limit(2).unwrap_or(1),
        sharded: one_in(2),
        hooks: one_in(4),
        rolls_back: !one_in(4),
        ..Rules::default()
    };
    if one_in(8) {
        Rules { domains: Some(1), ..rules }
    } else {
        Rules { concurrent: limit(3), unavailable: limit(3), ..rules }
    }
}

fn make_clusters(members: usize) {
    let mut world = world();
    for place in HUB..=members {
        // Kubernetes' timestamps are held against the agent's clock. `settle` leaves room for this much.
        let skew = SignedDuration::from_millis(rand::random_range(-3000..3000));
        world.servers.push(Server::new(skew, (place == 2).then_some(BANNED)));
        // In a member, the agent makes a workload's namespace.
        for name in ["default", SYSTEM].into_iter().chain(NAMESPACES.into_iter().filter(|_| place == HUB)) {
            let key = Kind::Namespace.key("", name);
            world.write(place, Actor::User, |cluster| cluster.create(&key, json!({}), Write::default())).unwrap();
        }
        tokio::spawn(run_kubernetes(place));
    }
}

async fn start_ballast() -> Faults {
    let balancer = Arc::new(Balancer::default());
    let controllers = (0..=below(2)).map(|replica| Daemon::controller(replica, balancer.clone())).collect();
    while world().cluster(HUB).get(&Kind::ConfigMap.key(SYSTEM, join::INFO)).is_none() {
        sleep(Duration::from_millis(100)).await;
    }
    let (hub, members, mut agents) =
        (api::client(HUB, &Process::default(), Actor::User), world().members(), Vec::new());
    for place in members {
        let token = join::invite(&hub, SYSTEM, NAMES[place], &Default::default(), Duration::from_hours(1)).await;
        let link = Link::new(balancer.clone());
        agents.push((Daemon::agent(place, link.clone(), token.unwrap().to_string()), link));
    }
    // A cluster that has yet to join is not selected, so Ready would not speak for it.
    while world().cluster(HUB).list(Kind::FleetCluster, "").any(|(_, cluster)| cluster["status"].is_null()) {
        sleep(Duration::from_millis(100)).await;
    }
    sleep(Duration::from_secs(1)).await;
    let disaster = one_in(2)
        .then(|| pick(&[Disaster::LostJournal, Disaster::LostLedger, Disaster::RestoredHub, Disaster::LostNamespace]));
    let backup = one_in(4).then(|| world().cluster(HUB).objects().clone());
    Faults { controllers, agents, disaster, backup, restored: false }
}

fn frame(workload: usize, rules: Rules) -> Value {
    let may_delete = !one_in(3);
    world().referee.intents[workload].may_delete = may_delete;
    let mut frame = json!({
        "clusters": {},
        "secrets": [{"name": "password"}, {"name": "token", "overwrite": true}],
        "deletionPolicy": if may_delete { "Delete" } else { "Orphan" },
        "rollout": {
            "maxConcurrentClusters": rules.clusters,
            "podTimeout": format!("{}s", POD_TIMEOUT.as_secs()),
            "settle": "10s",
            "onUpdateFailure": if rules.rolls_back { "Rollback" } else { "Abort" },
        },
    });
    if one_in(4) {
        let canary = json!({"name": "canary", "clusters": {"matchLabels": {CLUSTER_LABEL: "a"}}, "soak": "10s"});
        frame["rollout"]["stages"] = json!([canary]);
    }
    if rules.sharded {
        frame["rollout"]["shards"] = json!({"label": "shard", "maxConcurrentPercent": 100});
    }
    if rules.hooks {
        let run = |command| json!([{"exec": {"command": [command]}}]);
        frame["hooks"] = json!([{"trafficLabel": "traffic", "beforeStop": run("drain"), "afterStart": run("check")}]);
    }
    tracing::info!("w{workload} has {frame}, under {rules:?}");
    frame
}

fn apply_budget(rules: Rules) {
    let mut spec = json!({"per": rules.domains.map(|_| CLUSTER_LABEL), "maxDomains": rules.domains});
    (spec["maxConcurrent"], spec["maxUnavailable"]) = (rules.concurrent.into(), rules.unavailable.into());
    spec.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    let key = Kind::FleetBudget.key("", "databases");
    world().write(HUB, Actor::User, |hub| hub.create(&key, json!({"spec": spec}), Write::by("user"))).unwrap();
}
