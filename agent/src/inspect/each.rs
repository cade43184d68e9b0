//! Looking at each of the revision's objects, in the way of its [`Kind`].

use ballast_core::{
    id::ObjectId,
    member::{interruption::Interruption, jobs, kind::Kind},
};
use futures::future::join_all;

use super::{Inspector, Part, Request, refusals_first};

impl Inspector<'_> {
    /// In the order listed, and so is the interruption that is reported if there are several.
    pub(super) async fn parts(&self, adopting: bool) -> Result<Vec<(ObjectId, Part)>, Interruption> {
        let bundle = self.intent.bundle;
        let last_good = self.request.journal.last_good.as_ref();
        let Request { attempt, returns_to, .. } = self.request;
        let is_occasion = last_good.is_none_or(|good| jobs::are_due(bundle, attempt, returns_to, good));
        let runs_jobs = is_occasion && !self.intent.rollback && !adopting;
        let services = self.service_selectors();
        let manifests = bundle.manifests.iter().map(async |manifest| {
            let id = manifest.id();
            let part = match Kind::of(id) {
                Kind::StatefulSet => self.set(manifest, &services).await?,
                Kind::Deployment => self.or_leave(id, self.deployment(manifest)).await?,
                Kind::Job if runs_jobs => self.job(manifest, last_good.map(|good| &*good.bundle)).await?,
                Kind::Job => Part::default(),
                Kind::Plain => self.or_leave(id, self.plain(manifest)).await?,
            };
            Ok((id.clone(), part))
        });
        let secrets = bundle.secrets.iter().map(async |secret| {
            let id = ObjectId::core("Secret", &secret.name);
            let part = self.or_leave(&id, self.secret(secret)).await?;
            Ok((id, part))
        });
        let (namespace, secrets, manifests) =
            futures::join!(self.new_namespace(), join_all(secrets), join_all(manifests));
        refusals_first(namespace.transpose().into_iter().chain(secrets).chain(manifests))
    }

    /// A rollback's job is to bring the pods back. It leaves any other object that it cannot put back, and names it.
    async fn or_leave(
        &self,
        id: &ObjectId,
        look: impl Future<Output = Result<Part, Interruption>>,
    ) -> Result<Part, Interruption> {
        let result = match self.unreadable.get(id) {
            Some(interruption) => Err(interruption.clone()),
            None => look.await,
        };
        match result.as_ref().err().filter(|_| self.intent.rollback).and_then(Interruption::as_left) {
            Some(left) => Ok(Part { left: Some(left), ..Part::default() }),
            None => result,
        }
    }
}
