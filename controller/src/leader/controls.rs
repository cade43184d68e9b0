//! FleetActions and FleetBudgets.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use ballast_core::{
    fleet::ActionInput,
    fleet::conditions,
    id::{Uid, WorkloadKey},
    outcome::Failure,
    spec::{ActionSpec, ActionStatus, BudgetStatus},
};
use ballast_resources::{FleetAction, FleetBudget, key_of, uid_of};
use jiff::Timestamp;
use kube::{Api, ResourceExt};
use serde_json::Value;

use super::{Job, Leader, status::replace_status};
use crate::watch::Change;

/// How many decided actions a workload keeps.
const HISTORY: usize = 20;
/// How long an action of a workload that does not exist is kept, for whoever made it to read the verdict.
const STRAY_LIFETIME: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(super) struct Controls {
    budgets: BTreeMap<String, Result<Value, Failure>>,
    budgets_changed: bool,
    /// Actions with no status yet, by their own namespace and name.
    undecided: HashMap<WorkloadKey, Undecided>,
    actions_changed: bool,
    /// The names of each workload's decided actions, with when that was.
    history: HashMap<WorkloadKey, Vec<(Timestamp, String)>>,
}

struct Undecided {
    uid: Uid,
    /// Creation times are in whole seconds. Within one, etcd's own count gives the order.
    order: (Option<Timestamp>, u64),
    workload: Option<WorkloadKey>,
    /// Until the fleet is told.
    request: Option<(Result<ActionSpec, Failure>, String)>,
}

impl Leader {
    pub(super) fn budget_changed(&mut self, change: Change<FleetBudget>) {
        let controls = &mut self.controls;
        let budget = match change {
            Change::Applied(budget) => budget,
            Change::Deleted(_, name) => return controls.budgets_changed |= controls.budgets.remove(&name).is_some(),
        };
        let (name, spec) = (budget.name_any(), budget.raw_spec());
        controls.budgets_changed |= controls.budgets.insert(name.clone(), spec.clone()) != Some(spec);

        // A sound budget needs no status, and so costs no write.
        let (old, generation) = (budget.status.clone().unwrap_or_default(), budget.metadata.generation.unwrap_or(0));
        let stalled = budget.spec().err().map(|problem| {
            let why = format!("{}: {}", problem.field, problem.message);
            conditions(
                &[("Stalled", true)],
                (problem.reason.as_str(), &why),
                generation,
                &old.conditions,
                Timestamp::now(),
            )
        });
        let status = BudgetStatus { conditions: stalled.unwrap_or_default() };
        if status != old {
            let write = replace_status(
                Api::<FleetBudget>::all(self.replica.client()),
                name.clone(),
                uid_of(&budget.metadata),
                status,
            );
            self.write(write, move |_, result| {
                if let Err(error) = result {
                    tracing::warn!(budget = name, "cannot write the status: {}", crate::api::describe(&error));
                }
            });
        }
    }

    pub(super) fn action_changed(&mut self, change: Change<FleetAction>) {
        self.controls.actions_changed = true;
        let action = match change {
            Change::Applied(action) => action,
            Change::Deleted(namespace, name) => {
                return drop(self.controls.undecided.remove(&WorkloadKey::new(&namespace, &name)));
            }
        };
        let (place, uid, spec) = (key_of(&action.metadata), uid_of(&action.metadata), action.spec());
        let workload = spec.as_ref().ok().map(|spec| WorkloadKey::new(&place.namespace, &spec.workload));
        if let Some(status) = &action.status {
            self.controls.undecided.remove(&place);
            // One with a name of its own may come from Git. Were it deleted, it would be made again, and done again.
            if let Some(workload) = workload.filter(|_| action.metadata.generate_name.is_some()) {
                self.remember(workload, (status.at, action.name_any()));
            }
        } else if self.controls.undecided.get(&place).is_none_or(|known| known.uid != uid) {
            let claimed = spec.as_ref().ok().map(|spec| spec.requested_by.clone()).filter(|by| !by.is_empty());
            let by = claimed
                .or_else(|| Some(format!("someone, through {}", action.managed_fields().first()?.manager.as_ref()?)))
                .unwrap_or_default();
            let version = action.resource_version().and_then(|version| version.parse().ok()).unwrap_or(0);
            let order = (action.creation_timestamp().map(|time| time.0), version);
            self.controls.undecided.insert(place, Undecided { uid, order, workload, request: Some((spec, by)) });
        }
    }

    fn remember(&mut self, workload: WorkloadKey, action: (Timestamp, String)) {
        if !self.workloads.contains_key(&workload) && !self.controls.history.contains_key(&workload) {
            let workload = workload.clone();
            self.tasks.spawn(async move {
                tokio::time::sleep(STRAY_LIFETIME).await;
                Box::new(move |leader: &mut Self| {
                    if !leader.workloads.contains_key(&workload) {
                        leader.delete_actions(&workload);
                    }
                }) as Job
            });
        }
        let history = self.controls.history.entry(workload.clone()).or_default();
        if let Err(place) = history.binary_search(&action) {
            history.insert(place, action);
        }
        if history.len() > HISTORY {
            let (_, oldest) = history.remove(0);
            self.delete::<FleetAction>(&workload.namespace, oldest);
        }
    }

    /// Deletes the decided actions of a workload that is gone.
    pub(super) fn delete_actions(&mut self, workload: &WorkloadKey) {
        for (_, name) in self.controls.history.remove(workload).unwrap_or_default() {
            self.delete::<FleetAction>(&workload.namespace, name);
        }
    }

    /// Tells the fleet of all that has changed at once: budgets are costly to set, and actions have an order.
    pub(super) fn hand_over_controls(&mut self) {
        let controls = &mut self.controls;
        if std::mem::take(&mut controls.budgets_changed) {
            self.fleet.set_budgets(controls.budgets.clone());
        }
        if !std::mem::take(&mut controls.actions_changed) {
            return;
        }
        let mut undecided: Vec<_> = controls.undecided.iter_mut().collect();
        undecided.sort_by_key(|(_, action)| action.order);
        let uids: HashSet<_> = undecided.iter().map(|(_, action)| &action.uid).collect();
        self.fleet.retain_actions(|uid| uids.contains(uid));
        for (place, action) in undecided {
            let Some((spec, by)) = action.request.take() else { continue };
            let (uid, namespace, now) = (action.uid.clone(), place.namespace.to_string(), Timestamp::now());
            self.fleet.act(ActionInput { uid, namespace, spec, by, made: action.order.0.unwrap_or(now) }, now);
            if let Some(tracked) = action.workload.as_ref().and_then(|key| self.workloads.get_mut(key)) {
                tracked.publication.urgent = true;
            }
        }
    }

    pub(super) fn record_verdict(&mut self, uid: &Uid, status: ActionStatus) {
        let Some((place, action)) = self.controls.undecided.iter().find(|(_, action)| action.uid == *uid) else {
            return;
        };
        if let Some(tracked) = action.workload.as_ref().and_then(|key| self.workloads.get_mut(key)) {
            tracked.publication.urgent = false;
        }
        tracing::info!(action = %place, by = status.by, result = ?status.result, "{}", status.message);
        self.write_verdict(place.clone(), uid.clone(), status);
    }

    fn write_verdict(&mut self, place: WorkloadKey, uid: Uid, status: ActionStatus) {
        if self.controls.undecided.get(&place).is_none_or(|action| action.uid != uid) {
            return;
        }
        let api = Api::<FleetAction>::namespaced(self.replica.client(), &place.namespace);
        self.write(replace_status(api, place.name.to_string(), uid.clone(), status.clone()), move |leader, result| {
            if let Err(error) = result {
                tracing::warn!(action = %place, "cannot write the status yet: {}", crate::api::describe(&error));
                leader.later(move |leader| leader.write_verdict(place, uid, status));
            }
        });
    }
}
