use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use futures::{FutureExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use serde_json::{Value, json};

use super::*;

/// What follows the text of a reply.
#[derive(Clone, Copy)]
enum Then {
    End,
    Silence,
    Cut,
}

type Reply = (u16, String, Then);

fn object(name: &str, version: &str) -> Value {
    json!({"metadata": {"name": name, "resourceVersion": version}})
}

fn page(names: &[&str], next: &str) -> Reply {
    let items: Vec<_> = names.iter().map(|name| object(name, "1")).collect();
    (200, json!({"metadata": {"resourceVersion": "5", "continue": next}, "items": items}).to_string(), Then::End)
}

fn lines(events: &[(&str, Value)], then: Then) -> Reply {
    (200, events.iter().map(|(kind, object)| format!("{}\n", json!({"type": kind, "object": object}))).collect(), then)
}

/// A watch on a server that gives these replies in turn, and the queries that it has had.
fn watch(replies: impl Into<VecDeque<Reply>>, resumes_after_cut: bool) -> (Watch, Arc<Mutex<Vec<String>>>) {
    let (mut replies, queries) = (replies.into(), Arc::new(Mutex::new(Vec::new())));
    let seen = queries.clone();
    let server = tower::service_fn(move |request: http::Request<_>| {
        seen.lock().unwrap().push(request.uri().query().unwrap().to_owned());
        let (code, text, then) = replies.pop_front().unwrap_or((200, String::new(), Then::Silence));
        let rest = match then {
            Then::End => stream::empty().boxed(),
            Then::Silence => stream::pending().boxed(),
            Then::Cut => stream::iter([Err(io::Error::from(io::ErrorKind::UnexpectedEof))]).boxed(),
        };
        let body = StreamBody::new(stream::iter([Ok(Frame::data(Bytes::from(text)))]).chain(rest));
        std::future::ready(http::Response::builder().status(code).header("retry-after", "7").body(body))
    });
    let options = Options {
        selection: ListParams::default().limit(2),
        metadata_only: false,
        period: 20,
        resumes_after_cut,
        delays: || ExponentialBuilder::new().without_max_times().build(),
    };
    (Watch::new(Client::new(server, "default"), Request::new("/api/v1/secrets"), options), queries)
}

async fn expect(watch: &mut Watch, events: &[&str]) {
    for expected in events {
        let event = match watch.next().await {
            Event::Listing => "listing".to_owned(),
            Event::Page { objects, is_last } => {
                let names: String = objects.iter().map(|it| it.header.name.as_str()).collect();
                format!("{} {names}", if is_last { "last" } else { "page" })
            }
            Event::Changed(object) => format!("changed {}", object.header.name),
            Event::Deleted(object) => format!("deleted {}", object.header.name),
            Event::Lost(error) => format!("lost: {error}"),
        };
        assert!(event.starts_with(expected), "{event}, not {expected}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_comes_in_pages_and_each_watch_goes_on_from_the_last_version() {
    let first = lines(&[("MODIFIED", object("a", "6")), ("BOOKMARK", object("", "8"))], Then::End);
    let second = lines(&[("DELETED", object("b", "9"))], Then::Silence);
    let (mut watch, queries) = watch([page(&["a", "b"], "more"), page(&["c"], ""), first, second], false);
    expect(&mut watch, &["listing", "page ab"]).await;
    assert!(watch.next().now_or_never().is_none(), "a call that is dropped must lose nothing");
    expect(&mut watch, &["last c", "changed a", "deleted b"]).await;
    let queries = queries.lock().unwrap();
    for (query, end) in queries.iter().zip(["limit=2", "continue=more", "resourceVersion=5", "resourceVersion=8"]) {
        assert!(query.ends_with(end), "{queries:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_connection_is_lost_once_the_server_should_have_ended_it() {
    let (mut watch, _) = watch([page(&[], "")], true);
    let began = Instant::now();
    expect(&mut watch, &["listing", "last", "lost: the watch has gone silent"]).await;
    assert_eq!(began.elapsed(), Duration::from_secs(25));
    expect(&mut watch, &["listing", "lost: the API server did not answer"]).await;
}

#[tokio::test(start_paused = true)]
async fn of_all_errors_only_an_expired_watch_is_not_reported() {
    let error = |code: u16| lines(&[("ERROR", json!({"code": code, "message": "no"}))], Then::End);
    let expired_list = (410, "too old".into(), Then::End);
    let (mut watch, _) = watch([page(&[], ""), error(410), page(&[], ""), error(500), expired_list], false);
    expect(&mut watch, &["listing", "last", "listing", "last", "lost: no", "listing", "lost: too old"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_cut_connection_is_resumed_only_if_the_caller_asks() {
    for (resumes, next) in [(true, "changed a"), (false, "lost")] {
        let cut = (200, r#"{"type": "ADD"#.into(), Then::Cut);
        let (mut watch, _) = watch([page(&[], ""), cut, lines(&[("ADDED", object("a", "6"))], Then::End)], resumes);
        expect(&mut watch, &["listing", "last", next]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_server_is_left_alone_for_as_long_as_it_asks() {
    let (mut watch, _) = watch([(429, "busy".into(), Then::End)], false);
    let began = Instant::now();
    expect(&mut watch, &["listing", "lost: busy", "listing"]).await;
    assert_eq!(began.elapsed(), Duration::from_secs(7));
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_reply_is_not_quoted() {
    let (mut watch, _) = watch([(200, r#"{"metadata": "hunter2"}"#.into(), Then::End)], false);
    expect(&mut watch, &["listing"]).await;
    assert!(matches!(watch.next().await, Event::Lost(error) if error.to_string() == "unreadable reply (Data)"));
}
