//! Inspecting an object that another tool made: whether it must be taken over, and what an apply will then do.

use ballast_core::{
    findings::Purpose,
    id::ObjectId,
    member::{
        agent_limits::holds_data,
        interruption::{ApiError, Interruption},
        json::Object,
        kind::Kind,
        labels, ownership, repeats, strays,
    },
};
use serde_json::Value;

use super::Inspector;
use crate::cluster::Write;

#[derive(Default)]
pub struct Takeover {
    pub adopt: bool,
    /// What to apply in place of the whole object, if that would restart pods only to fold a list.
    pub partial: Option<Value>,
}

impl Inspector<'_> {
    pub(super) fn must_adopt(&self, id: &ObjectId, live: &Value) -> Result<bool, Interruption> {
        Ok(ownership::must_adopt(id, live, self.workload, self.request.policy.adopt)?)
    }

    pub(super) fn takeover(&self, id: &ObjectId, object: &Value, live: &Value) -> Result<Takeover, Interruption> {
        let adopt = self.must_adopt(id, live)? || (ownership::has_embedding_program(live) && self.is_new_revision());
        let held = match (adopt, ownership::owner(live)) {
            (true, None) => repeats::fields_to_hold(live),
            // Adopting an object again gives its repeated items back to Ballast's applies.
            (true, Some(_)) => None,
            (false, _) => repeats::held_fields(live).cloned(),
        };
        let partial = held.as_ref().and_then(|held| repeats::leaving_in_place(object, live, held));
        Ok(Takeover { adopt: adopt || (held.is_some() && partial.is_none()), partial })
    }

    pub(super) fn is_new_revision(&self) -> bool {
        self.purpose() == Purpose::Update
    }

    /// Dry-runs an apply over `live`, which is taken over first if `adopt`.
    pub(super) async fn try_apply(
        &self,
        id: &ObjectId,
        object: &Value,
        live: &Value,
        adopt: bool,
    ) -> Result<Value, ApiError> {
        match self.namespace.apply(id, object, labels::MANAGER, Write::DryRun).await {
            Err(error) if adopt && error.code == 422 => {
                self.namespace.patch(id, &ownership::trial_of_adoption(object, live), Write::DryRun).await
            }
            // An edit by hand makes such mixtures too, such as two ports of one name.
            Err(error) if error.code == 422 && self.exacting && strays::without(id, live).is_some() => {
                let patch = ownership::trial_of_adoption(object, &strays::taken_over(id, live));
                self.namespace.patch(id, &patch, Write::DryRun).await
            }
            reply => reply,
        }
    }

    /// Keeps an object marked against `helm uninstall` for as long as a set is. Gives a note while data lacks the mark.
    pub(super) fn guard_handover(&self, id: &ObjectId, object: &mut Value, live: &Value) -> Option<String> {
        let sets = Kind::StatefulSet.among(self.intent.bundle);
        let missing = ownership::missing_handover(live, sets.filter_map(|set| self.live.get(set.id())));
        let added = missing.filter(|_| self.is_new_revision());
        object.annotate(labels::HANDOVER, added.or(live.annotation(labels::HANDOVER)));
        let note = format!("{id}: `helm uninstall` would delete it; the next revision marks it {}", labels::HANDOVER);
        (missing.is_some() && added.is_none() && holds_data(id)).then_some(note)
    }
}
