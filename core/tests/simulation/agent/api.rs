//! The agent's requests, and all that can go wrong with them.

use std::{
    cell::{RefCell, RefMut},
    fmt::Arguments,
    future::poll_fn,
    rc::Rc,
    task::Poll,
};

use ballast_core::{
    id::ObjectId,
    member::{
        interruption::{ApiError, Interruption},
        journal::Journal,
        view::{Pods, SetWithPods},
    },
};
use jiff::Timestamp;

use crate::{
    bugs::Bug,
    env::Env,
    kubernetes::{Image, Namespace, Refusal, Set},
    site::{Pause, Site},
};

#[derive(Clone)]
pub struct Api {
    pub env: Rc<Env>,
    pub site: Rc<RefCell<Site>>,
}

pub fn db() -> ObjectId {
    ObjectId::stateful_set("db")
}

pub fn moved() -> Interruption {
    Interruption::Conflict(db())
}

pub fn error(refusal: Option<Refusal>) -> ApiError {
    let (code, reason) = match refusal {
        None => (0, "no reply"),
        Some(Refusal::Forbidden) => (403, "Forbidden"),
        Some(Refusal::NotFound) => (404, "NotFound"),
        Some(Refusal::Conflict) => (409, "Conflict"),
        Some(Refusal::Invalid) => (422, "Invalid"),
    };
    ApiError { object: db().to_string(), code, reason: reason.into(), message: reason.into(), causes: Vec::new() }
}

impl Api {
    pub fn site(&self) -> RefMut<'_, Site> {
        self.site.borrow_mut()
    }

    pub fn now(&self) -> Timestamp {
        self.env.clock(self.site().memory.skew)
    }

    pub fn cached(&self) -> Option<SetWithPods> {
        self.site().memory.cache.running()
    }

    pub fn cached_pods(&self) -> Pods {
        self.site().memory.cache.pods.clone()
    }

    pub async fn pause(&self, why: Pause) {
        self.site().memory.pause = why;
        let mut paused = false;
        poll_fn(|_| if std::mem::replace(&mut paused, true) { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    pub async fn read(&self) -> Result<Namespace, ApiError> {
        self.pause(Pause::Reading).await;
        if self.env.strikes(150) { Err(error(None)) } else { Ok(self.site().namespace) }
    }

    pub fn dry_run_pod(&self, image: Image) -> Result<(), ApiError> {
        let admitted = self.site().namespace.admits_pod(image) || self.env.has(Bug::NoPodDryRun);
        if admitted { Ok(()) } else { Err(error(Some(Refusal::Forbidden))) }
    }

    /// Gives the set as the write left it.
    pub async fn write(
        &self,
        what: Arguments<'_>,
        write: impl FnOnce(&mut Namespace) -> Result<(), Refusal>,
    ) -> Result<Option<Set>, ApiError> {
        self.pause(Pause::Writing).await;
        if self.env.strikes(60) {
            self.env.note(&self.site().name, format_args!("FAULT request lost: {what}"));
            return Err(error(None));
        }
        let result = write(&mut self.site().namespace);
        self.wrote(format_args!("{what}: {result:?}")).await;
        if self.env.strikes(40) {
            self.env.note(&self.site().name, format_args!("FAULT reply lost"));
            return Err(error(None));
        }
        result.map(|()| self.site().namespace.set).map_err(|refusal| error(Some(refusal)))
    }

    /// A write that is void for any other set than the one that is `known`.
    pub async fn write_set(
        &self,
        known: Set,
        what: Arguments<'_>,
        write: impl FnOnce(&mut Namespace) -> Result<(), Refusal>,
    ) -> Result<Option<Set>, ApiError> {
        self.write(what, |namespace| match namespace.set {
            Some(live) if !is_same(&live, &known) && !self.env.has(Bug::NoUidPrecondition) => Err(Refusal::Conflict),
            Some(_) | None => write(namespace),
        })
        .await
    }

    /// The real store does not return until it knows that the write has landed, so this one cannot fail.
    pub async fn store(&self, journal: Option<&Journal>) {
        self.pause(Pause::Writing).await;
        let mut stored = journal.cloned();
        if self.env.has(Bug::RecreateUnjournalled) {
            stored.iter_mut().for_each(|journal| journal.recreations.clear());
        }
        self.site().journal = stored;
        let change = journal.and_then(|it| it.change.as_ref()).map(|it| (it.attempt.revision.0, it.purpose, &it.state));
        match journal {
            Some(it) => self.wrote(format_args!("journal: {change:?}, {} recreating", it.recreations.len())).await,
            None => self.wrote(format_args!("journal removed")).await,
        }
    }

    async fn wrote(&self, what: Arguments<'_>) {
        self.site().writes += 1;
        self.env.note_write(&self.site().name, what);
        if self.env.strikes(60) {
            self.pause(Pause::Killed).await;
        }
    }
}

pub fn is_same(one: &Set, other: &Set) -> bool {
    (one.uid, one.generation) == (other.uid, other.generation)
}
