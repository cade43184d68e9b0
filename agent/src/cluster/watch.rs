//! A watch of a member's objects, which keeps only what the caller makes of each.

use std::time::Duration;

use ballast_client::watch::{self, Object, Options, Watch};
use kube::api::ListParams;
use tokio::time::Instant;

pub use ballast_client::watch::Header;

use super::{Api, backoff, discovery::Resource};

const PAGE: u32 = 50;
/// No change shows during a list, so one that takes longer counts as having lost sight of the cluster.
const LONGEST_GAP: Duration = Duration::from_secs(1);

pub struct Source {
    pub resource: Resource,
    pub namespace: Option<String>,
    pub selector: &'static str,
    pub metadata_only: bool,
    /// Each watch is renewed after this many seconds, which is how a silent connection shows.
    pub period: u32,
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
        let mut watch = self.watch(api);
        let (mut listed, mut began) = (Vec::new(), Instant::now());
        let (mut is_watching, mut is_lost) = (false, false);
        loop {
            let event = tokio::select! {
                biased;
                _ = outgrown(), if is_watching => {
                    watch.start_over();
                    watch.next().await
                }
                event = watch.next() => event,
            };
            match event {
                watch::Event::Listing => {
                    is_watching = false;
                    began = Instant::now();
                    sink(Event::Listing);
                }
                watch::Event::Page { objects, is_last } => {
                    listed.extend(objects.into_iter().filter_map(|object| self.read(&parse, object)));
                    if is_last {
                        is_watching = true;
                        is_lost = false;
                        sink(Event::Listed(std::mem::take(&mut listed)));
                    } else if began.elapsed() > LONGEST_GAP {
                        sink(Event::Lost);
                    }
                }
                watch::Event::Changed(object) => {
                    if let Some((header, item)) = self.read(&parse, object) {
                        sink(Event::Changed(header, item));
                    }
                }
                watch::Event::Deleted(object) => {
                    if let Some((header, item)) = self.read(&parse, object) {
                        sink(Event::Deleted(header, item));
                    }
                }
                watch::Event::Lost(error) => {
                    listed.clear();
                    if !std::mem::replace(&mut is_lost, true) {
                        tracing::warn!(kind = self.resource.kind(), %error, "cannot watch the cluster");
                        sink(Event::Lost);
                    }
                }
            }
        }
    }

    fn watch(&self, api: Api) -> Watch {
        let options = Options {
            selection: ListParams::default().labels(self.selector).limit(PAGE),
            metadata_only: self.metadata_only,
            period: self.period,
            resumes_after_cut: false,
            delays: || backoff(Duration::from_millis(100), Duration::from_secs(5)),
        };
        Watch::new(api.client, self.resource.collection(self.namespace.as_deref()), options)
    }

    /// One object that cannot be read must not hide the others. No pod stops on the cache's word, so that is safe.
    fn read<T>(&self, parse: &impl Parse<T>, object: Object) -> Option<(Header, T)> {
        match parse(&object.header, object.json()) {
            Ok(item) => Some((object.header, item?)),
            Err(error) => {
                let (kind, Header { namespace, name, .. }) = (self.resource.kind(), object.header);
                tracing::warn!(namespace, name, "passing over a {kind} that cannot be read: {error}");
                None
            }
        }
    }
}
