//! After the storm, every workload must become Ready or be gone, with no more help than its status asks for.

use std::time::Duration;

use ballast_core::{
    member::json::Object,
    outcome::FailureReason,
    spec::{Attention, TargetState},
};
use ballast_simulation::Kind;
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    chance::one_in,
    daemons::Daemon,
    design::{Design, SETS},
    faults::Faults,
    referee::promise,
    story::POD_TIMEOUT,
    user::User,
    world::{Actor, MEMBER_WRITES, NAMES, NAMESPACES, world},
};

/// Longer than `settle`, a soak or a dead link's keep-alive.
const LULL: Duration = Duration::from_secs(30);
/// Longer than any deadline.
const SILENCE: Duration = POD_TIMEOUT.saturating_add(Duration::from_secs(90));
const MOST_STEPS: usize = 25;

/// Waits until nothing has been written for this long.
async fn until_silent(silence: Duration) {
    let began = Instant::now();
    loop {
        let end = world().last_write.unwrap_or(began).max(began) + silence;
        if Instant::now() >= end {
            return;
        }
        promise!(QuietAtRest, began.elapsed() < Duration::from_mins(40), "it never falls silent");
        sleep_until(end).await;
    }
}

pub async fn converge(users: &mut [User]) {
    for _ in 0..MOST_STEPS {
        until_silent(LULL).await;
        if users.iter().all(is_done) {
            return;
        }
        if users.iter_mut().any(User::attend) {
            continue;
        }
        until_silent(SILENCE).await;
        if users.iter().all(is_done) || users.iter_mut().any(User::attend) {
            continue;
        }
        // A workload may be waiting, as it should, for room that another's failure takes.
        let mut stopped = users.iter_mut().filter(|user| !is_done(user));
        if !stopped.any(mend) {
            break;
        }
    }
    let stuck: Vec<_> = users
        .iter()
        .filter(|user| !is_done(user))
        .map(|it| (it.workload, shortfall(it), it.status().map(|it| it.attention)))
        .collect();
    promise!(AnyProcessMayDie, stuck.is_empty(), "it is stuck: {stuck:?}");
}

fn is_done(user: &User) -> bool {
    (user.object().is_none() || user.sees("Ready")) && shortfall(user).is_none()
}

/// Why the members are not as the user has asked.
fn shortfall(user: &User) -> Option<String> {
    let exists = user.object().is_some();
    let world = world();
    let wanted = world.referee.intents[user.workload].wanted();
    world.referee.sites_of(user.workload).find_map(|site| {
        let (cluster, namespace) = (world.cluster(site.place), site.namespace());
        let why = if exists {
            let token = cluster.get(&Kind::Secret.key(namespace, "token")).map(|it| &it["data"]["token"]);
            let has_token =
                |pod: &Value| Some(&pod["status"]["read"]["token"]) == token || site.unrecorded.contains(pod.uid());
            let mut pods = cluster.list(Kind::Pod, namespace).filter(|(key, _)| wanted.has_pod(&key.name));
            let amiss = pods.find(|(_, pod)| !has_token(pod) || pod.label("traffic").is_none());
            let amiss = amiss.map(|(key, _)| format!("{key} has an old token, or no traffic"));
            wanted.shortfall(cluster, namespace, &site.unrecorded).or(amiss)
        } else if site.journal_lost {
            // With neither side knowing of it, it runs on as it is.
            None
        } else {
            let mut sets = cluster.list(Kind::StatefulSet, namespace);
            let is_kept = site.has_journal() || sets.any(|(_, set)| set.label("ballast.dev/workload").is_some());
            is_kept.then(|| "the workload is gone, and its agent has not let go".into())
        };
        why.map(|why| format!("{site}: {why}"))
    })
}

/// Removes the cause for which the workload has stopped, if there is a good one.
fn mend(user: &mut User) -> bool {
    let wanted = world().referee.intents[user.workload].wanted().clone();
    let attention = user.status().map(|status| status.attention).unwrap_or_default();
    if attention.iter().any(|says| remove_old_budgets(user, says)) {
        return true;
    }
    if user.object().is_some_and(|object| object.is_terminating()) || !has_cause(user, &wanted, &attention) {
        return false;
    }
    if user.sees("Stalled") {
        let failed = &attention[0];
        let is_explained = failed.reason.parse::<FailureReason>().is_ok() && !failed.object.is_empty();
        promise!(FailureStops, is_explained, "w{} has stopped and does not say why: {failed:?}", user.workload);
    }
    let image = if user.design.image == "db:8" { "db:9" } else { "db:8" };
    user.design = Design { logs: false, by_name: false, ..wanted.mended(image) };
    user.apply();
    world().count("mends");
    true
}

/// A disruption budget is in the way of one with another name, if it was handed back, or is to be with a dropped set,
/// or if only a lost journal knew it.
fn remove_old_budgets(user: &User, says: &Attention) -> bool {
    let world = &mut *world();
    let site = world.referee.sites_of(user.workload).find(|site| NAMES[site.place] == says.cluster);
    let Some(site) = site.filter(|_| says.object.starts_with("PodDisruptionBudget/")) else { return false };
    let (cluster, intent) = (world.cluster(site.place), &world.referee.intents[user.workload]);
    let leaves_a_set = !intent.may_delete && site.has_in_inventory(SETS[1]) && intent.wanted().sets == 1;
    let is_wanted = |name: &str| intent.wanted().budget.is_some_and(|budget| name.ends_with(budget));
    let is_old = |name: &str| !is_wanted(name) && (leaves_a_set || !site.has_in_inventory(name));
    let budgets = cluster.list(Kind::PodDisruptionBudget, site.namespace()).map(|(key, _)| key.clone());
    let old: Vec<_> = budgets.filter(|key| is_old(&key.name)).collect();
    world.write(site.place, Actor::User, |cluster| old.iter().for_each(|key| cluster.erase(key)));
    !old.is_empty()
}

fn has_cause(user: &User, wanted: &Design, attention: &[Attention]) -> bool {
    let exists = user.object().is_some();
    let world = world();
    let mut sites = world.referee.sites_of(user.workload);
    if !exists {
        // One that is deleted with a pod down counts until that pod is Ready.
        return sites.any(|site| site.has_journal() && site.has_pod_down(world.cluster(site.place)));
    }
    !wanted.is_sound()
        || sites.any(|site| {
            let (cluster, name) = (world.cluster(site.place), NAMES[site.place]);
            let Some(says) = attention.iter().find(|it| it.cluster == name) else { return false };
            let mut pods = cluster.list(Kind::Pod, NAMESPACES[user.workload]).map(|(_, pod)| pod);
            match says.reason.as_str() {
                // The referee has judged that failure when it happened.
                _ if site.has_failed() && says.state == TargetState::Failed => true,
                "UnsafeChange" if says.field == "spec.ports" => {
                    wanted.by_name && pods.any(|pod| pod["spec"]["containers"][0]["ports"][0]["name"] != wanted.port)
                }
                "UnsafeChange" | "PeerUnready" | "RollingBack" | "Overdue" => {
                    site.is_wedged(cluster) || (wanted.logs && site.has_pod_down(cluster))
                }
                _ => false,
            }
        })
}

/// The members are right, so the user applies what they were last given, and overrules those that were in mid-rollout.
pub async fn recover_from_restore(users: &mut [User]) {
    until_silent(LULL).await;
    for user in users {
        if user.object().is_some_and(|object| object.is_terminating()) {
            continue;
        }
        user.design = world().referee.intents[user.workload].wanted().clone();
        user.apply();
    }
}

pub async fn rest(users: &[User], faults: &Faults) {
    let last_write = world().last_write;
    sleep(2 * LULL).await;
    promise!(QuietAtRest, world().last_write == last_write, "a fleet at rest was written to");
    if one_in(4) {
        let before = world().tally.get(MEMBER_WRITES).copied();
        faults.controllers.iter().chain(faults.agents.iter().map(|(agent, _)| agent)).for_each(Daemon::kill);
        until_silent(LULL).await;
        let is_untouched = world().tally.get(MEMBER_WRITES).copied() == before;
        promise!(QuietAtRest, is_untouched, "restarting Ballast wrote to a member");
        promise!(AnyProcessMayDie, users.iter().all(is_done), "restarting Ballast left a workload not Ready");
    }
}
