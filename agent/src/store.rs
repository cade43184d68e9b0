//! What the agent stores: one Secret in its own namespace for each journal, and one for its identity. Journals are
//! Secrets because a rollback with no hub needs the last good Secret values.

use std::{
    collections::HashSet,
    io::{Read, Write as _},
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use ballast_core::{
    id::{Digest, ObjectId, WorkloadKey},
    member::{
        desired,
        journal::Journal,
        json::Object,
        snag::{ApiError, Snag},
        view::binding,
    },
    outcome::{Failure, FailureReason, WaitReason},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::cluster::{Api, Namespace, Propagation, Write, backoff};

const FORMAT: &str = "1";
const FORMAT_LABEL: &str = "ballast.dev/format";
const RECORD_LABEL: &str = "ballast.dev/record";
const KEY: &str = "record.json.gz";

pub struct Store {
    api: Api,
    namespace: String,
    /// The Secrets of the journals that could not be read.
    damaged: Mutex<HashSet<String>>,
}

/// A record, and the version of the Secret that it was read from or written to.
pub struct Stored<T> {
    pub value: T,
    version: Option<String>,
}

impl<T> Stored<T> {
    pub fn unsaved(value: T) -> Self {
        Self { value, version: None }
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
        Self { api, namespace: namespace.into(), damaged: Mutex::default() }
    }

    fn home(&self) -> Namespace<'_> {
        self.api.namespace(&self.namespace)
    }

    fn damaged(&self) -> MutexGuard<'_, HashSet<String>> {
        self.damaged.lock().expect("no holder panics")
    }

    async fn secrets<T: Record>(&self) -> Result<Vec<Value>> {
        let selector = format!("{RECORD_LABEL}={}", T::KIND);
        Ok(until_answered(|| self.home().list("v1", "Secret", &selector)).await?)
    }

    pub async fn all<T: Record>(&self) -> Result<Vec<Stored<T>>> {
        self.secrets::<T>().await?.iter().map(decode).collect()
    }

    /// Those that can be read. The others are remembered as damaged.
    pub async fn journals(&self) -> Result<Vec<Stored<Journal>>> {
        let mut journals = Vec::new();
        for secret in self.secrets::<Journal>().await? {
            match decode(&secret) {
                Ok(journal) => journals.push(journal),
                Err(error) => {
                    tracing::error!("{error:#}");
                    self.damaged().insert(secret.name().into());
                }
            }
        }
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
    pub async fn recover(&self, stored: &mut Stored<Journal>) -> Result<(), Snag> {
        let id = ObjectId::core("Secret", &stored.value.secret_name());
        let wait = |error: anyhow::Error| {
            let message = format!("{error:#}; delete it from {}, and the agent goes by what runs", self.namespace);
            WaitReason::JournalLost.because(message).on(&id).with_backoff()
        };
        if let Some(secret) = self.home().get(&id).await.map_err(|error| wait(error.into()))? {
            *stored = decode(&secret).map_err(wait)?;
        }
        self.damaged().remove(&id.name);
        Ok(())
    }

    pub async fn journal(&self, workload: &WorkloadKey) -> Result<Journal> {
        let blank = Journal::new(workload.clone());
        let secret = self.home().get(&ObjectId::core("Secret", &blank.secret_name())).await?;
        secret.map_or(Ok(blank), |secret| Ok(decode(&secret)?.value))
    }

    /// Replaces the record, by compare-and-swap. It does not return until it knows whether the write landed.
    ///
    /// If someone else has written meanwhile, `stored` becomes what they wrote and the result is [`Snag::Moved`].
    pub async fn save<T: Record>(&self, stored: &mut Stored<T>, value: T) -> Result<(), Snag> {
        let id = ObjectId::core("Secret", &value.secret_name());
        let mut secret = encode(&value).map_err(|error| unusable(&id, &error))?;
        loop {
            secret.put("/metadata/resourceVersion", stored.version.clone());
            let written = until_answered(|| async {
                let reply = match stored.version {
                    Some(_) => self.home().patch(&id, &secret, Write::Real).await,
                    None => self.create(&id, &secret).await,
                };
                match reply {
                    Err(error) if error.is_conflict() || error.is_not_found() => {
                        Ok((false, self.home().get(&id).await?))
                    }
                    reply => Ok((true, Some(reply?))),
                }
            });
            match written.await? {
                (_, None) => stored.version = None,
                (true, Some(secret)) => {
                    *stored = Stored { value, version: Some(binding(&secret).version) };
                    return Ok(());
                }
                // It was damaged after it was read, so what is in memory is the better copy.
                (false, Some(secret))
                    if stored.is_saved()
                        && secret.label(FORMAT_LABEL) == Some(FORMAT)
                        && decode::<T>(&secret).is_err() =>
                {
                    stored.version = Some(binding(&secret).version);
                }
                (false, Some(secret)) => {
                    let found: Stored<T> = decode(&secret).map_err(|error| unusable(&id, &error))?;
                    let (ours, untouched) = (found.value == value, found.value == stored.value);
                    *stored = found;
                    if !untouched || ours {
                        // Ours landed and its reply was lost; or theirs did.
                        return if ours { Ok(()) } else { Err(Snag::Moved(id)) };
                    }
                }
            }
        }
    }

    /// Saves an edit of the record, unless it changes nothing.
    pub async fn edit<T: Record + Clone>(&self, stored: &mut Stored<T>, edit: impl FnOnce(&mut T)) -> Result<(), Snag> {
        let mut value = stored.value.clone();
        edit(&mut value);
        if value == stored.value { Ok(()) } else { self.save(stored, value).await }
    }

    async fn create(&self, id: &ObjectId, secret: &Value) -> Result<Value, ApiError> {
        match self.home().create(id, secret, Write::Real).await {
            Err(error) if error.is_not_found() => {
                let namespace = ObjectId::core("Namespace", &self.namespace);
                self.home().create(&namespace, &desired::namespace(&self.namespace), Write::Real).await?;
                self.home().create(id, secret, Write::Real).await
            }
            reply => reply,
        }
    }

    pub async fn remove<T: Record>(&self, stored: &mut Stored<T>, blank: T) -> Result<(), ApiError> {
        let id = ObjectId::core("Secret", &stored.value.secret_name());
        if let Some(secret) = self.home().get(&id).await? {
            self.home().delete(&id, (&binding(&secret).uid, None), Propagation::Background, Write::Real).await?;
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
        match request().await.map_err(Snag::from) {
            Ok(value) => return Ok(value),
            Err(Snag::Fail(failure)) => return Err(failure),
            Err(snag) => tracing::warn!(?snag, "cannot reach the agent's store; trying again"),
        }
        tokio::time::sleep(delays.next().unwrap_or_default()).await;
    }
}

fn unusable(id: &ObjectId, error: &anyhow::Error) -> Failure {
    FailureReason::InvalidSpec.because(format!("{error:#}")).on(id)
}

fn encode<T: Record>(value: &T) -> Result<Value> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::fast());
    packer.write_all(&serde_json::to_vec(value)?)?;
    Ok(json!({
        "apiVersion": "v1", "kind": "Secret",
        "metadata": {"name": value.secret_name(), "labels": {RECORD_LABEL: T::KIND, FORMAT_LABEL: FORMAT}},
        "data": {KEY: BASE64_STANDARD.encode(packer.finish()?)},
    }))
}

fn unpack(secret: &Value) -> Result<Vec<u8>> {
    let format = secret.label(FORMAT_LABEL).unwrap_or("none");
    ensure!(format == FORMAT, "it has format {format}, and this agent reads format {FORMAT}");
    let packed = BASE64_STANDARD.decode(secret["data"][KEY].as_str().unwrap_or_default())?;
    let mut json = Vec::new();
    GzDecoder::new(&packed[..]).read_to_end(&mut json)?;
    Ok(json)
}

fn decode<T: Record>(secret: &Value) -> Result<Stored<T>> {
    // serde's own message may quote a value.
    let damaged = |error: serde_json::Error| anyhow::anyhow!("it is damaged at column {}", error.column());
    let read = || serde_json::from_slice(&unpack(secret)?).map_err(damaged);
    let value = read().with_context(|| format!("cannot read the {} in Secret/{}", T::KIND, secret.name()))?;
    Ok(Stored { value, version: Some(binding(secret).version) })
}

#[cfg(test)]
mod tests;
