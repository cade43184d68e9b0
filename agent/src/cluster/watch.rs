//! List, then watch. Unlike kube's watcher this keeps only what a caller makes of each object, and says when it has
//! lost sight of the cluster instead of reconnecting in silence.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use ballast_core::{id::ObjectId, member::interruption::ApiError};
use futures::{AsyncBufReadExt, TryStreamExt};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    api::{Api, Page},
    backoff,
    transport::Call,
};

const PAGE: &str = "50";
/// How late the server may be in ending a watch before the connection is taken for dead.
const MARGIN: Duration = Duration::from_secs(5);

/// No change shows during a list, so one that takes longer counts as having lost sight of the cluster.
const LONGEST_GAP: Duration = Duration::from_secs(1);

pub struct Source {
    /// Only its API version and kind count.
    pub kind: ObjectId,
    pub namespace: Option<String>,
    pub selector: &'static str,
    pub metadata_only: bool,
    /// Each watch is renewed this often, which is how a silent connection shows.
    pub period: Duration,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Header {
    pub namespace: String,
    pub name: String,
    resource_version: String,
    pub deletion_timestamp: Option<String>,
}

pub enum Event<T> {
    /// A list begins.
    Listing,
    /// Everything that there is. It replaces all that came before.
    Listed(Vec<(Header, T)>),
    Changed(Header, T),
    Deleted(Header, T),
    Lost,
}

/// What a caller makes of an object's JSON. None passes it over.
pub trait Parse<T>: Fn(&Header, &str) -> serde_json::Result<Option<T>> {}
impl<T, F: Fn(&Header, &str) -> serde_json::Result<Option<T>>> Parse<T> for F {}

impl Source {
    /// Runs for ever. It lists again whenever a future from `outgrown` ends.
    pub async fn run<T, F: Future>(
        self,
        api: Api,
        parse: impl Parse<T>,
        outgrown: impl Fn() -> F,
        mut sink: impl FnMut(Event<T>),
    ) {
        let fresh_delays = || backoff(Duration::from_millis(100), Duration::from_secs(5));
        let (mut delays, mut lost) = (fresh_delays(), false);
        'list: loop {
            let mut version = self.list(&api, &parse, &mut sink).await;
            if version.is_ok() {
                lost = false;
            }
            let error = loop {
                let from = match version {
                    Ok(from) => from,
                    Err(error) => break error,
                };
                version = tokio::select! {
                    ended = self.watch(&api, from, &parse, &mut sink) => ended.inspect(|_| delays = fresh_delays()),
                    _ = outgrown() => continue 'list,
                };
            };
            // An expired version is routine, and the list that follows it leaves no gap worth reporting.
            if error.code != 410 && !std::mem::replace(&mut lost, true) {
                tracing::warn!(%error, "cannot watch the cluster");
                sink(Event::Lost);
            }
            tokio::time::sleep(delays.next().unwrap_or_default()).await;
        }
    }

    async fn call(&self, api: &Api, shape: &'static str) -> Result<Call<'static>, ApiError> {
        let path = api.kind(&self.kind).await?.collection(self.namespace.as_deref());
        let call = Call::get(path, self.kind.kind.clone());
        Ok(if self.metadata_only { Call { accept: shape, ..call } } else { call })
    }

    /// One object that cannot be read must not hide the others. No pod stops on the cache's word, so that is safe.
    fn read<T>(&self, parse: &impl Parse<T>, header: &Header, object: &RawValue) -> Option<T> {
        parse(header, object.get()).unwrap_or_else(|error| {
            let (kind, Header { namespace, name, .. }) = (&self.kind.kind, header);
            tracing::warn!(namespace, name, "passing over a {kind} that cannot be read: {error}");
            None
        })
    }

    async fn list<T>(
        &self,
        api: &Api,
        parse: &impl Parse<T>,
        sink: &mut impl FnMut(Event<T>),
    ) -> Result<String, ApiError> {
        sink(Event::Listing);
        let (mut items, mut next, began) = (Vec::new(), String::new(), Instant::now());
        loop {
            if began.elapsed() > LONGEST_GAP {
                sink(Event::Lost);
            }
            let call = self.call(api, "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1").await?;
            let call =
                Call { query: &[("labelSelector", self.selector), ("limit", PAGE), ("continue", &next)], ..call };
            let page: Page<Box<RawValue>> = call.send(api).await?;
            for item in page.items.unwrap_or_default() {
                let header = header(&call, &item)?;
                items.extend(self.read(parse, &header, &item).map(|item| (header, item)));
            }
            next = page.metadata.r#continue;
            if next.is_empty() {
                sink(Event::Listed(items));
                return Ok(page.metadata.resource_version);
            }
        }
    }

    /// Returns the version to go on from, once the server ends the watch.
    async fn watch<T>(
        &self,
        api: &Api,
        mut version: String,
        parse: &impl Parse<T>,
        sink: &mut impl FnMut(Event<T>),
    ) -> Result<String, ApiError> {
        #[derive(Deserialize)]
        struct Line<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }

        let (from, seconds) = (version.clone(), self.period.as_secs().to_string());
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("labelSelector", self.selector),
            ("resourceVersion", &from),
            ("timeoutSeconds", &seconds),
        ];
        let call = self.call(api, "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1").await?;
        let call = Call { query: &query, ..call };
        let events = async {
            let body = call.within_deadline(async { api.client.request_stream(call.request()?).await }).await?;
            let mut lines = pin!(body.lines());
            while let Some(text) = lines.try_next().await.map_err(|error| call.unanswered(error.to_string()))? {
                let line: Line = serde_json::from_str(&text).map_err(|error| unreadable(&call, &error))?;
                let header = header(&call, line.object)?;
                version.clone_from(&header.resource_version);
                let event = match line.r#type {
                    "ADDED" | "MODIFIED" => Event::Changed,
                    "DELETED" => Event::Deleted,
                    "BOOKMARK" => continue,
                    _ => {
                        let status: kube::core::Status = serde_json::from_str(line.object.get()).unwrap_or_default();
                        return Err(ApiError { code: status.code, ..call.unanswered(status.message) });
                    }
                };
                if let Some(item) = self.read(parse, &header, line.object) {
                    sink(event(header, item));
                }
            }
            Ok(())
        };
        let ended = tokio::time::timeout(self.period + MARGIN, events).await;
        ended.map_err(|_| call.unanswered("the watch has gone silent".into()))??;
        Ok(version)
    }
}

fn header(call: &Call, object: &RawValue) -> Result<Header, ApiError> {
    #[derive(Deserialize)]
    struct Object {
        #[serde(default)]
        metadata: Header,
    }
    serde_json::from_str(object.get()).map(|it: Object| it.metadata).map_err(|error| unreadable(call, &error))
}

fn unreadable(call: &Call, error: &serde_json::Error) -> ApiError {
    call.unanswered(format!("unreadable object: {error}"))
}
