//! Inspecting a Job: is it due, and could it start?

use ballast_core::{
    bundle::{Bundle, Manifest},
    id::Digest,
    member::{disruption::Group, interruption::Interruption, jobs, json::Object, kind::Kind, labels, typed::PodOwner},
    outcome::WaitReason,
};

use super::{Inspector, Part};

impl Inspector<'_> {
    /// A Job of the change under way is a step in hand. A newer revision would delete it, or run another beside it.
    pub(super) async fn check_no_job_runs(&self) -> Result<(), Interruption> {
        let Some(change) = self.request.journal.active() else { return Ok(()) };
        for id in Kind::Job.among(&change.bundle).map(Manifest::id) {
            if self.namespace.get(id).await?.is_some_and(|job| jobs::is_running(&job)) {
                let wait = WaitReason::Progressing.because("the last revision's Job is being finished");
                return Err(wait.on(id).with_backoff());
            }
        }
        Ok(())
    }

    pub(super) async fn job(&self, manifest: &Manifest, last_good: Option<&Bundle>) -> Result<Part, Interruption> {
        let (id, journal, attempt) = (manifest.id(), self.request.journal, self.request.attempt);
        let done = journal
            .change
            .as_ref()
            .is_some_and(|change| change.attempt.is_of_revision(attempt) && change.jobs_done.contains(&id.name));
        let mut part = Part::default();
        let Some(finding) = jobs::due(manifest, self.intent.bundle, last_good).filter(|_| !done) else {
            return Ok(part);
        };
        let live = self.live.get(id);
        if let Some(live) = live {
            // Only to refuse one that is another's.
            self.must_adopt(id, live)?;
        }
        let mut object = self.desired(manifest, None);
        object.annotate(labels::RUN, Digest::of_json(attempt).to_string());
        self.try_apply_new(id, &object, live.is_some()).await?;
        if finding.early || (finding.before && !jobs::is_deleted_after(&object, true)) {
            let labels = PodOwner(&object).template().labels();
            part.group = Some(Group { object: id.clone(), labels, live_replicas: 0, replicas: 0, restarts: false });
        }
        part.findings.jobs.push(finding);
        Ok(Part { body: Some(Manifest::new(&object)?), starts_pods: Some(object), ..part })
    }
}
