//! List, then watch, for both daemons. Unlike kube's watcher, this says when it has lost sight of the server, and leaves
//! each object as text: the caller keeps only what it needs, and one that it cannot read hides no others.

#[cfg(test)]
mod tests;

use std::{io, time::Duration};

use backon::ExponentialBackoff;
use futures::{AsyncBufReadExt, StreamExt, stream::BoxStream};
use kube::{
    Client,
    api::{ListParams, WatchParams},
    core::{Request, Status},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep_until, timeout};

use crate::request::{self, Error, Page};

/// How late the server may be in ending a watch before the connection is taken for dead.
const MARGIN: Duration = Duration::from_secs(5);

pub struct Options {
    /// The selectors, and the size of a page.
    pub selection: ListParams,
    pub metadata_only: bool,
    /// The server ends each watch after this many seconds, which is how a silent connection shows.
    pub period: u32,
    /// Whether a watch whose connection is cut goes on from where it was, rather than counting as lost.
    pub resumes_after_cut: bool,
    /// Between tries. They start afresh once a watch works.
    pub delays: fn() -> ExponentialBackoff,
}

#[derive(Debug)]
pub enum Event {
    /// A list is about to begin. Any that was under way is void.
    Listing,
    /// The pages of one list have everything that there is, as of one moment.
    Page {
        objects: Vec<Object>,
        is_last: bool,
    },
    Changed(Object),
    Deleted(Object),
    /// Changes go unseen until the last page of the next list.
    Lost(Error),
}

#[derive(Debug)]
pub struct Object {
    pub header: Header,
    json: Box<RawValue>,
}

/// All that is read of an object here.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Header {
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
    pub deletion_timestamp: Option<String>,
}

impl Object {
    fn read(json: Box<RawValue>) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Outline {
            #[serde(default)]
            metadata: Header,
        }
        let Outline { metadata } = request::parse(json.get().as_bytes())?;
        Ok(Self { header: metadata, json })
    }

    pub fn json(&self) -> &str {
        self.json.get()
    }
}

pub struct Watch {
    client: Client,
    collection: Request,
    options: Options,
    state: State,
    delays: ExponentialBackoff,
    retry_at: Option<Instant>,
}

enum State {
    Unlisted,
    Listing {
        params: ListParams,
        metadata_only: bool,
    },
    /// With no `lines` between two requests.
    Watching {
        version: String,
        lines: Option<BoxStream<'static, io::Result<String>>>,
    },
}

impl Watch {
    pub fn new(client: Client, collection: Request, options: Options) -> Self {
        Self { client, collection, delays: (options.delays)(), options, state: State::Unlisted, retry_at: None }
    }

    /// The next event is [`Event::Listing`].
    pub fn start_over(&mut self) {
        self.state = State::Unlisted;
    }

    /// Has the list that was just announced bring only metadata, in pages of at least this size.
    pub fn list_only_metadata(&mut self, page: u32) {
        if let State::Listing { params, metadata_only } = &mut self.state {
            params.limit = params.limit.max(Some(page));
            *metadata_only = true;
        }
    }

    /// Nothing is missed if it is dropped before it returns, but its deadlines start again.
    pub async fn next(&mut self) -> Event {
        loop {
            if let Some(time) = self.retry_at {
                sleep_until(time).await;
                self.retry_at = None;
            }
            let error = match self.advance().await {
                Ok(Some(event)) => return event,
                Ok(None) => continue,
                Err(error) => error,
            };
            // A version that is too old to watch from is routine, and the list that follows leaves no gap to report.
            let has_expired = matches!(self.state, State::Watching { .. })
                && matches!(&error, Error::Refused { status, .. } if status.code == 410);
            self.retry_at = Some(Instant::now() + self.delays.next().max(error.retry_after()).unwrap_or_default());
            self.start_over();
            if !has_expired {
                return Event::Lost(error);
            }
        }
    }

    /// Makes one request, or reads one line.
    async fn advance(&mut self) -> Result<Option<Event>, Error> {
        let Self { client, collection, options, state, .. } = self;
        match state {
            State::Unlisted => {
                *state = State::Listing { params: options.selection.clone(), metadata_only: options.metadata_only };
                Ok(Some(Event::Listing))
            }
            State::Listing { params, metadata_only } => {
                let list = if *metadata_only { collection.list_metadata(params) } else { collection.list(params) };
                let reply = request::fetch(client, list.map_err(kube::Error::BuildRequest)?).await?;
                let Page { metadata, items } = request::parse(&reply)?;
                let objects = items.into_iter().flatten().map(Object::read).collect::<Result<_, _>>()?;
                let is_last = metadata.r#continue.is_empty();
                if is_last {
                    *state = State::Watching { version: metadata.resource_version, lines: None };
                } else {
                    params.continue_token = Some(metadata.r#continue);
                }
                Ok(Some(Event::Page { objects, is_last }))
            }
            State::Watching { version, lines: lines @ None } => {
                let ListParams { label_selector, field_selector, .. } = options.selection.clone();
                let params =
                    WatchParams { label_selector, field_selector, ..WatchParams::default().timeout(options.period) };
                let watch = if options.metadata_only {
                    collection.watch_metadata(&params, version)
                } else {
                    collection.watch(&params, version)
                };
                let body = client.request_stream(watch.map_err(kube::Error::BuildRequest)?);
                *lines = Some(request::within_deadline(body).await?.lines().boxed());
                Ok(None)
            }
            State::Watching { version, lines: Some(lines) } => {
                let silence = Duration::from_secs(options.period.into()) + MARGIN;
                let event = match timeout(silence, lines.next()).await {
                    Err(_) => return Err(Error::Unanswered("the watch has gone silent".into())),
                    Ok(Some(Ok(line))) => read_line(&line, version, options)?,
                    Ok(Some(Err(error))) if !(options.resumes_after_cut && is_cut(&error)) => {
                        return Err(Error::Unanswered(error.to_string()));
                    }
                    Ok(Some(Err(_)) | None) => {
                        *state = State::Watching { version: std::mem::take(version), lines: None };
                        None
                    }
                };
                // Not after a list, which says nothing of the watch that follows it.
                self.delays = (options.delays)();
                Ok(event)
            }
        }
    }
}

fn is_cut(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::TimedOut)
}

/// Moves `version` on. A bookmark does only that.
fn read_line(line: &str, version: &mut String, options: &Options) -> Result<Option<Event>, Error> {
    #[derive(Deserialize)]
    struct Line {
        r#type: String,
        object: Box<RawValue>,
    }

    let Line { r#type, object } = match serde_json::from_str(line) {
        Err(error) if error.is_eof() && options.resumes_after_cut => return Ok(None),
        line => line.map_err(Error::unreadable)?,
    };
    let event = match r#type.as_str() {
        "ADDED" | "MODIFIED" => |object| Some(Event::Changed(object)),
        "DELETED" => |object| Some(Event::Deleted(object)),
        "BOOKMARK" => |_| None,
        _ => {
            let status: Status = request::parse(object.get().as_bytes())?;
            return Err(kube::Error::Api(status.boxed()).into());
        }
    };
    let object = Object::read(object)?;
    version.clone_from(&object.header.resource_version);
    Ok(event(object))
}
