//! The writes of a recreate. [`Recreation`] decides which comes next.

use ballast_core::{
    id::ObjectId,
    member::{
        journal::Journal,
        json::Object,
        marks,
        ownership::{self, fill},
        recreate::{Move, Recreation, judge_blocker},
        snag::Snag,
        view::{Running, Set},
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
    pub(super) async fn recreate(&mut self, name: &str) -> Result<(), Snag> {
        let id = ObjectId::stateful_set(name);
        if !self.journal.value.recreations.contains_key(name) {
            let replacement = self.body(&id)?;
            self.before_writing(&id, &replacement).await?;
            let live = self.unchanged(&id).await?;
            if !self.change.is_rolling_back() {
                self.check_grown(&live, &replacement).await?;
            }
            let pods = self.agent.cache.pods(&self.workload.namespace, name);
            let running = Running { set: Set::of(&live).into(), pods };
            if let Some(deadline) = judge_blocker(&running, &Set::of(&replacement), self.change.trial(self.now))? {
                self.wake_at(deadline);
            }
            let recreation = Recreation::begin(&live, &replacement, &running.pods, self.now)?;
            tracing::info!(workload = %self.workload, object = %id, "recreating");
            self.agent.store.edit(self.journal, |it| drop(it.recreations.insert(name.into(), recreation))).await?;
        }
        let created = drive(self.agent, self.journal, name, true).await?.ok_or_else(|| Snag::Moved(id.clone()))?;
        self.remember(&id, &created);
        self.run.unwritten.remove(name);
        // Its pods have deadlines from now on, and no watch need have more to show.
        self.wake_at(self.now);
        Ok(())
    }
}

/// Sees that no set is left absent. One that has not been deleted yet is left alone, unless `may_delete`.
pub async fn finish_recreations(agent: &Agent, journal: &mut Stored<Journal>, may_delete: bool) -> Result<(), Snag> {
    while let Some(name) = journal.value.recreations.keys().next().cloned() {
        match drive(agent, journal, &name, may_delete).await {
            // The old set stands, and the next inspection meets the refusal again.
            Err(Snag::Fail(_)) if !journal.value.recreations.contains_key(&name) => {}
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
) -> Result<Option<Value>, Snag> {
    let namespace = journal.value.workload.namespace.clone();
    let (home, id) = (agent.api.namespace(&namespace), ObjectId::stateful_set(name));
    let forget = |journal: &mut Journal| drop(journal.recreations.remove(name));
    loop {
        let Some(recreation) = journal.value.recreations.get(name).cloned() else { return Ok(None) };
        let live = home.get(&id).await?;
        if live.as_ref().is_some_and(|live| recreation.shows_old_status(live)) {
            return Err(recreation.adopting());
        }
        let set = live.as_ref().map(Set::of);
        match (recreation.next(set.as_ref(), &agent.cache.pods(&namespace, name))?, set) {
            (Move::Delete, Some(set)) if may_delete && !set.held => {
                // Volumes may have taken long to grow, or the agent to restart, since the replacement was last tried.
                let deleted = match home.create(&id, &recreation.replacement, Write::DryRun).await {
                    Err(error) if !error.passes_dry_run(true) => Err(error),
                    _ => {
                        home.delete(&id, (&set.uid, Some(&set.resource_version)), Propagation::Orphan, Write::Real)
                            .await
                    }
                };
                if let Err(snag) = deleted.map_err(Snag::from) {
                    if matches!(snag, Snag::Fail(_)) {
                        agent.store.edit(journal, forget).await?;
                    }
                    return Err(snag);
                }
            }
            (Move::Delete | Move::Abandon, _) => return agent.store.edit(journal, forget).await.map(|()| None),
            (Move::Create(object), _) => match home.apply_new(&id, object, Write::Real).await.map_err(Snag::from) {
                Ok(_) => {}
                // A full quota goes on counting the old set for a moment.
                Err(Snag::Fail(refusal)) if refusal.reason == FailureReason::QuotaExceeded => {
                    return Err(Snag::Transient(refusal));
                }
                Err(Snag::Fail(refusal)) if recreation.refusal.is_none() => {
                    let refused = Recreation { refusal: Some(refusal), ..recreation };
                    agent.store.edit(journal, |it| drop(it.recreations.insert(name.into(), refused))).await?;
                }
                // Not even the old set is accepted. Its pods run on, and there is nothing better to do than to ask again.
                Err(Snag::Fail(refusal)) => return Err(Snag::Transient(refusal)),
                Err(snag) => return Err(snag),
            },
            (Move::Label(pod), set) => {
                home.label(&pod.name, &pod.uid, set.map(|set| set.selector.match_labels)).await?;
                return Err(recreation.adopting());
            }
            (Move::Done, _) => {
                if recreation.carried.entries("").next().is_some() && !live.as_ref().is_some_and(ownership::has_keeper)
                {
                    // A second owner keeps these fields when the next apply leaves them out.
                    let uid = live.as_ref().map(|live| live.at("/metadata/uid"));
                    let mut carried =
                        json!({"apiVersion": id.api_version, "kind": id.kind, "metadata": {"name": name, "uid": uid}});
                    fill(&mut carried, &recreation.carried);
                    home.apply(&id, &carried, marks::KEEPER, Write::Real).await?;
                }
                agent.store.edit(journal, forget).await?;
                return recreation.refusal.map_or(Ok(live), |refusal| Err(refusal.into()));
            }
        }
    }
}
