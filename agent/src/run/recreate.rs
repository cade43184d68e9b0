//! The writes of a recreate. [`Recreation`] decides which comes next.

use ballast_core::{
    id::ObjectId,
    member::{
        interruption::Interruption,
        journal::Journal,
        json::Object,
        labels,
        ownership::{self, fill},
        recreate::{Move, Recreation, judge_blocker},
        view::{Set, SetWithPods, binding},
    },
    outcome::FailureReason,
};
use serde_json::{Value, json};

use super::Executor;
use crate::{
    Agent,
    cluster::{Propagation, Write},
    store::Stored,
};

impl Executor<'_> {
    pub(super) async fn recreate(&mut self, name: &str) -> Result<(), Interruption> {
        let id = ObjectId::stateful_set(name);
        if !self.journal.value.recreations.contains_key(name) {
            let replacement = self.body(&id)?;
            self.check_set_may_be_written(&id, &replacement).await?;
            let live = self.unchanged(&id).await?;
            if !self.change.is_rolling_back() {
                self.check_grown(&live, &replacement).await?;
            }
            let pods = self.agent.cache.pods(&self.workload.namespace, name);
            let running = SetWithPods { set: Set::of(&live).into(), pods };
            if let Some(deadline) =
                judge_blocker(&running, &Set::of(&replacement), self.change.health_context(self.now))?
            {
                self.wake_at(deadline);
            }
            let recreation = Recreation::begin(&live, &replacement, &running.pods, self.now)?;
            tracing::info!(workload = %self.workload, object = %id, "recreating");
            self.agent.store.edit(self.journal, |it| drop(it.recreations.insert(name.into(), recreation))).await?;
        }
        let created =
            drive(self.agent, self.journal, name, true).await?.ok_or_else(|| Interruption::Conflict(id.clone()))?;
        self.remember(&id, &created);
        self.run.unwritten.remove(name);
        // Its pods have deadlines from now on, and no watch need have more to show.
        self.wake_at(self.now);
        Ok(())
    }
}

/// Sees that no set is left absent. One that has not been deleted yet is left alone, unless `may_delete`.
pub async fn finish_recreations(
    agent: &Agent,
    journal: &mut Stored<Journal>,
    may_delete: bool,
) -> Result<(), Interruption> {
    while let Some(name) = journal.value.recreations.keys().next().cloned() {
        match drive(agent, journal, &name, may_delete).await {
            // The old set stands, and the next inspection meets the refusal again.
            Err(Interruption::Fail(_)) if !journal.value.recreations.contains_key(&name) => {}
            result => drop(result?),
        }
    }
    Ok(())
}

/// Gives the new set, or None if the old one is still there.
async fn drive(
    agent: &Agent,
    journal: &mut Stored<Journal>,
    name: &str,
    may_delete: bool,
) -> Result<Option<Value>, Interruption> {
    let workload = journal.value.workload.clone();
    let (namespace, id) = (agent.api.namespace(&workload.namespace), ObjectId::stateful_set(name));
    let forget = |journal: &mut Journal| drop(journal.recreations.remove(name));
    loop {
        let Some(recreation) = journal.value.recreations.get(name).cloned() else { return Ok(None) };
        let live = namespace.get(&id).await?;
        if live.as_ref().is_some_and(|live| recreation.shows_old_status(live)) {
            return Err(recreation.adopting());
        }
        // Someone else has taken the name meanwhile, which the next inspection reports.
        let successor = live.as_ref().filter(|live| binding(live).uid != recreation.old.uid);
        if successor.is_some_and(|set| ownership::owner(set).as_ref() != Some(&workload)) {
            return agent.store.edit(journal, forget).await.map(|()| None);
        }
        let set = live.as_ref().map(Set::of);
        match (recreation.next(set.as_ref(), &agent.cache.pods(&workload.namespace, name))?, set) {
            (Move::Delete, Some(set)) if may_delete && !set.held => {
                // Volumes may have taken long to grow, or the agent to restart, since the replacement was last tried.
                let deleted = match namespace.create(&id, &recreation.replacement, Write::DryRun).await {
                    Err(error) if !error.passes_dry_run(true) => Err(error),
                    _ => {
                        namespace
                            .delete(&id, (&set.uid, Some(&set.resource_version)), Propagation::Orphan, Write::Real)
                            .await
                    }
                };
                if let Err(interruption) = deleted.map_err(Interruption::from) {
                    if matches!(interruption, Interruption::Fail(_)) {
                        agent.store.edit(journal, forget).await?;
                    }
                    return Err(interruption);
                }
            }
            (Move::Delete | Move::Abandon, _) => return agent.store.edit(journal, forget).await.map(|()| None),
            (Move::Create(object), _) => {
                match namespace.apply_new(&id, object, Write::Real).await.map_err(Interruption::from) {
                    Ok(_) => {}
                    // A full quota goes on counting the old set for a moment.
                    Err(Interruption::Fail(refusal)) if refusal.reason == FailureReason::QuotaExceeded => {
                        return Err(Interruption::Transient(refusal));
                    }
                    Err(Interruption::Fail(refusal)) if recreation.refusal.is_none() => {
                        let refused = Recreation { refusal: Some(refusal), ..recreation };
                        agent.store.edit(journal, |it| drop(it.recreations.insert(name.into(), refused))).await?;
                    }
                    // Not even the old set is accepted. Its pods run on, and there is nothing better to do than to ask again.
                    Err(Interruption::Fail(refusal)) => return Err(Interruption::Transient(refusal)),
                    Err(interruption) => return Err(interruption),
                }
            }
            (Move::Label(pod), set) => {
                namespace.label(&pod.name, &pod.uid, set.map(|set| set.selector.match_labels)).await?;
                return Err(recreation.adopting());
            }
            (Move::Done, _) => {
                if recreation.carried.entries("").next().is_some() && !live.as_ref().is_some_and(ownership::has_keeper)
                {
                    // A second owner keeps these fields when the next apply leaves them out.
                    let uid = live.as_ref().map(Object::uid);
                    let mut carried =
                        json!({"apiVersion": id.api_version, "kind": id.kind, "metadata": {"name": name, "uid": uid}});
                    fill(&mut carried, &recreation.carried);
                    namespace.apply(&id, &carried, labels::KEEPER, Write::Real).await?;
                }
                agent.store.edit(journal, forget).await?;
                return recreation.refusal.map_or(Ok(live), |refusal| Err(refusal.into()));
            }
        }
    }
}
