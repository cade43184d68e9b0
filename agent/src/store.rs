//! What the agent stores: one Secret in its own namespace for each journal, and one for its identity. Journals are
//! Secrets because a rollback with no hub needs the last good Secret values.

mod packing;

use std::{
    collections::HashSet,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use anyhow::Result;
use ballast_core::{
    id::{Digest, ObjectId, WorkloadKey},
    member::{
        desired,
        interruption::{ApiError, Interruption},
        journal::Journal,
        json::Object,
        view::binding,
    },
    outcome::{Failure, FailureReason, WaitReason},
};
use futures::future::try_join_all;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use self::packing::{PART, Packed, RECORD_LABEL, encode, has_known_format, parts_of};
use crate::cluster::{Api, Namespace, Propagation, Write, backoff};

pub struct Store {
    api: Api,
    own_namespace: String,
    /// The Secrets of the journals that could not be read.
    damaged: Mutex<HashSet<String>>,
}

/// A record, and the version of the Secret that it was read from or written to.
pub struct Stored<T> {
    pub value: T,
    version: Option<String>,
    parts: Vec<ObjectId>,
}

impl<T> Stored<T> {
    pub fn unsaved(value: T) -> Self {
        Self { value, version: None, parts: Vec::new() }
    }

    pub fn is_saved(&self) -> bool {
        self.version.is_some()
    }
}

pub trait Record: Serialize + DeserializeOwned + PartialEq {
    const KIND: &str;
    fn secret_name(&self) -> String;
}

impl Record for Journal {
    const KIND: &str = "journal";

    fn secret_name(&self) -> String {
        let name = self.workload.name.replace('.', "-");
        format!("ballast-journal-{name}-{}", Digest::of(self.workload.to_string()))
    }
}

impl Store {
    pub fn new(api: Api, namespace: &str) -> Self {
        Self { api, own_namespace: namespace.into(), damaged: Mutex::default() }
    }

    fn namespace(&self) -> Namespace<'_> {
        self.api.namespace(&self.own_namespace)
    }

    fn damaged(&self) -> MutexGuard<'_, HashSet<String>> {
        self.damaged.lock().expect("no holder panics")
    }

    async fn secrets(&self, kind: &str) -> Result<Vec<Value>> {
        let selector = format!("{RECORD_LABEL}={kind}");
        Ok(until_answered(|| self.namespace().list("v1", "Secret", &selector)).await?)
    }

    /// Reads the record that begins in this Secret. The inner error is a damaged one.
    async fn open<T: Record>(&self, first: Value) -> Result<Result<Stored<T>>, Failure> {
        let (ids, version) = (parts_of(&first), Some(binding(&first).version));
        let parts = until_answered(|| try_join_all(ids.iter().map(|id| self.namespace().get(id)))).await?;
        let packed = Packed { first, parts: parts.into_iter().flatten().collect() };
        Ok(packed.decode().map(|value| Stored { value, version, parts: ids }))
    }

    pub async fn all<T: Record>(&self) -> Result<Vec<Stored<T>>> {
        let secrets = self.secrets(T::KIND).await?;
        try_join_all(secrets.into_iter().map(|secret| self.open(secret))).await?.into_iter().collect()
    }

    /// Those that can be read. The others are remembered as damaged.
    pub async fn journals(&self) -> Result<Vec<Stored<Journal>>> {
        let (mut journals, mut in_use) = (Vec::new(), Vec::new());
        for secret in self.secrets(Journal::KIND).await? {
            let name = secret.name().to_owned();
            in_use.extend(parts_of(&secret));
            match self.open(secret).await? {
                Ok(journal) => journals.push(journal),
                Err(error) => {
                    tracing::error!("{error:#}");
                    self.damaged().insert(name);
                }
            }
        }
        // A crash between the writes of a record leaves parts that nothing names.
        let parts = self.secrets(PART).await?.into_iter().map(|part| ObjectId::core("Secret", part.name()));
        self.discard(parts.filter(|id| !in_use.contains(id))).await;
        Ok(journals)
    }

    pub fn is_damaged(&self, journal: &Journal) -> bool {
        let damaged = self.damaged();
        !damaged.is_empty() && damaged.contains(&journal.secret_name())
    }

    pub fn has_damaged_journals(&self) -> bool {
        !self.damaged().is_empty()
    }

    /// Waits until a damaged journal has been put back or deleted.
    pub async fn recover(&self, stored: &mut Stored<Journal>) -> Result<(), Interruption> {
        let id = ObjectId::core("Secret", &stored.value.secret_name());
        let wait = |error: anyhow::Error| {
            let message = format!("{error:#}; delete it from {}, and the agent goes by what runs", self.own_namespace);
            WaitReason::JournalLost.because(message).on(&id).with_backoff()
        };
        if let Some(secret) = self.namespace().get(&id).await.map_err(|error| wait(error.into()))? {
            *stored = self.open(secret).await?.map_err(wait)?;
        }
        self.damaged().remove(&id.name);
        Ok(())
    }

    pub async fn journal(&self, workload: &WorkloadKey) -> Result<Journal> {
        let blank = Journal::new(workload.clone());
        let secret = self.namespace().get(&ObjectId::core("Secret", &blank.secret_name())).await?;
        match secret {
            Some(secret) => Ok(self.open(secret).await??.value),
            None => Ok(blank),
        }
    }

    /// Replaces the record, by compare-and-swap. It does not return until it knows whether the write landed.
    ///
    /// If someone else has written meanwhile, `stored` becomes what they wrote and the result is [`Interruption::Conflict`].
    pub async fn save<T: Record>(&self, stored: &mut Stored<T>, value: T) -> Result<(), Interruption> {
        let id = ObjectId::core("Secret", &value.secret_name());
        let Packed { first: mut secret, parts } = encode(&value).map_err(|error| unusable(&id, &error))?;
        for part in &parts {
            let id = ObjectId::core("Secret", part.name());
            // A conflict is with a try whose reply was lost.
            let create =
                async || self.create(&id, part).await.map(drop).or_else(|it| it.is_conflict().then_some(()).ok_or(it));
            until_answered(create).await?;
        }
        let replaced = stored.parts.clone();
        let result = self.swap(stored, value, &mut secret).await;
        // After any other error, the record may be either.
        if matches!(result, Ok(()) | Err(Interruption::Conflict(_))) {
            self.discard(replaced.into_iter().chain(parts_of(&secret)).filter(|id| !stored.parts.contains(id))).await;
        }
        result
    }

    async fn swap<T: Record>(&self, stored: &mut Stored<T>, value: T, secret: &mut Value) -> Result<(), Interruption> {
        let id = ObjectId::core("Secret", secret.name());
        loop {
            secret.put("/metadata/resourceVersion", stored.version.clone());
            let written = until_answered(|| async {
                let reply = match stored.version {
                    Some(_) => self.namespace().patch(&id, secret, Write::Real).await,
                    None => self.create(&id, secret).await,
                };
                match reply {
                    Err(error) if error.is_conflict() || error.is_not_found() => {
                        Ok((false, self.namespace().get(&id).await?))
                    }
                    reply => Ok((true, Some(reply?))),
                }
            });
            let (landed, Some(live)) = written.await? else {
                stored.version = None;
                continue;
            };
            let (version, is_known) = (Some(binding(&live).version), has_known_format(&live));
            if landed {
                *stored = Stored { value, version, parts: parts_of(&live) };
                return Ok(());
            }
            match self.open::<T>(live).await? {
                // It was damaged after it was read, so what is in memory is the better copy.
                Err(_) if stored.is_saved() && is_known => stored.version = version,
                Err(error) => return Err(unusable(&id, &error).into()),
                Ok(found) => {
                    let (ours, untouched) = (found.value == value, found.value == stored.value);
                    *stored = found;
                    if !untouched || ours {
                        // Ours landed and its reply was lost; or theirs did.
                        return if ours { Ok(()) } else { Err(Interruption::Conflict(id)) };
                    }
                }
            }
        }
    }

    /// A part that this fails to delete goes when the agent next starts.
    async fn discard(&self, parts: impl IntoIterator<Item = ObjectId>) {
        for id in parts {
            if let Err(error) = self.delete(&id).await {
                tracing::info!(%error, "cannot delete a part of an old record");
            }
        }
    }

    /// Gives what it deleted.
    async fn delete(&self, id: &ObjectId) -> Result<Option<Value>, ApiError> {
        let secret = self.namespace().get(id).await?;
        if let Some(secret) = &secret {
            self.namespace().delete(id, (&binding(secret).uid, None), Propagation::Background, Write::Real).await?;
        }
        Ok(secret)
    }

    /// Saves an edit of the record, unless it changes nothing.
    pub async fn edit<T: Record + Clone>(
        &self,
        stored: &mut Stored<T>,
        edit: impl FnOnce(&mut T),
    ) -> Result<(), Interruption> {
        let mut value = stored.value.clone();
        edit(&mut value);
        if value == stored.value {
            return Ok(());
        }
        self.save(stored, value).await.map_err(|interruption| match interruption {
            // A quota or a policy on the agent's own Secrets says nothing of the revision.
            Interruption::Fail(refusal) => Interruption::Transient(refusal),
            other => other,
        })
    }

    async fn create(&self, id: &ObjectId, secret: &Value) -> Result<Value, ApiError> {
        match self.namespace().create(id, secret, Write::Real).await {
            Err(error) if error.is_not_found() => {
                let namespace = ObjectId::core("Namespace", &self.own_namespace);
                self.namespace().create(&namespace, &desired::namespace(&self.own_namespace), Write::Real).await?;
                self.namespace().create(id, secret, Write::Real).await
            }
            reply => reply,
        }
    }

    pub async fn remove<T: Record>(&self, stored: &mut Stored<T>, blank: T) -> Result<(), ApiError> {
        let id = ObjectId::core("Secret", &stored.value.secret_name());
        if let Some(secret) = self.delete(&id).await? {
            self.discard(parts_of(&secret)).await;
        }
        self.damaged().remove(&id.name);
        *stored = Stored::unsaved(blank);
        Ok(())
    }
}

async fn until_answered<T, F>(request: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, ApiError>>,
{
    let mut delays = backoff(Duration::from_millis(50), Duration::from_secs(5));
    loop {
        match request().await.map_err(Interruption::from) {
            Ok(value) => return Ok(value),
            Err(Interruption::Fail(failure)) => return Err(failure),
            Err(interruption) => tracing::warn!(?interruption, "cannot reach the agent's store; trying again"),
        }
        tokio::time::sleep(delays.next().unwrap_or_default()).await;
    }
}

fn unusable(id: &ObjectId, error: &anyhow::Error) -> Failure {
    FailureReason::InvalidSpec.because(format!("{error:#}")).on(id)
}

#[cfg(test)]
mod tests;
