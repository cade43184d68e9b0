//! Watches, which lag, and can stall or be cut.

use std::{sync::Arc, time::Duration};

use ballast_core::member::json::Object;
use ballast_simulation::{Event, Refusal};
use futures::{StreamExt, stream};
use http::Response;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde_json::Value;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout_at},
};

use super::{Body, encoding, request::Request};
use crate::{chance, daemons::Process, world::world};

#[derive(Default)]
pub struct Watches {
    open: Vec<Watch>,
    history: Vec<Event>,
    /// No watch can begin before this version.
    compacted: u64,
    /// Nothing shows until then.
    pub stalled_until: Option<Instant>,
}

struct Watch {
    request: Request,
    /// Each with the time at which it arrives.
    lines: mpsc::UnboundedSender<(Instant, Vec<u8>)>,
}

impl Watches {
    pub fn tell(&mut self, event: Event) {
        self.open.retain(|watch| !watch.lines.is_closed());
        self.open.iter().for_each(|watch| watch.tell(&event));
        self.history.push(event);
    }

    /// As when the server restarts: every watch ends, and must list again.
    pub fn cut(&mut self) {
        self.compacted = self.history.last().map_or(self.compacted, |event| event.version);
        self.history.clear();
        self.open.clear();
    }
}

impl Watch {
    fn tell(&self, Event { version, key, before, after }: &Event) {
        let covered = |object: &Option<Arc<Value>>| object.clone().filter(|it| self.request.covers(key, it));
        match (covered(before), covered(after)) {
            (None, None) => {}
            (None, Some(added)) => self.send_object("ADDED", &added),
            (Some(_), Some(modified)) => self.send_object("MODIFIED", &modified),
            (Some(mut gone), None) => {
                Arc::make_mut(&mut gone).put("/metadata/resourceVersion", version.to_string());
                self.send_object("DELETED", &gone);
            }
        }
    }

    fn send_object(&self, kind: &str, object: &Value) {
        if self.request.wants_metadata() {
            self.send(kind, &encoding::metadata(object))
        } else {
            self.send(kind, object)
        }
    }

    fn send(&self, kind: &str, object: &Value) {
        let mut line = format!(r#"{{"type":"{kind}","object":"#).into_bytes();
        serde_json::to_writer(&mut line, object).unwrap();
        line.extend(b"}\n");
        self.lines.send((Instant::now() + chance::millis(60), line)).ok();
    }
}

pub fn serve(place: usize, request: Request, process: Process) -> Response<Body> {
    let number = |name| request.parameter(name).and_then(|it| it.parse().ok()).expect("a watch names it");
    let (from, ends) = (number("resourceVersion"), Instant::now() + Duration::from_secs(number("timeoutSeconds")));
    let (sender, receiver) = mpsc::unbounded_channel();
    let watch = Watch { request, lines: sender };
    let watches = &mut world().servers[place].watches;
    if from < watches.compacted {
        watch.send("ERROR", &Refusal::new(410, "Expired", "too old resource version").status());
    } else {
        let missed = &watches.history[watches.history.partition_point(|event| event.version <= from)..];
        missed.iter().for_each(|event| watch.tell(event));
        watches.open.push(watch);
    }

    let lines = stream::unfold((receiver, process), move |(mut receiver, process)| async move {
        let next = timeout_at(ends, receiver.recv()).await.ok().flatten();
        let stalled_until = world().servers[place].watches.stalled_until;
        if let Some(arrival) = stalled_until.max(next.as_ref().map(|(arrival, _)| *arrival)) {
            sleep_until(arrival).await;
        }
        process.end_task_if_dead();
        Some((Ok(Frame::data(next?.1.into())), (receiver, process)))
    });
    Response::new(BodyExt::boxed_unsync(StreamBody::new(lines.fuse())))
}
