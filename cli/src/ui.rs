//! `ballast ui`: a read-only dashboard. Pages are rendered here, and pushed again whenever the fleet changes.
//!
//! It shows what the user's own credentials may see, so nobody else must reach it: it listens on loopback, under a
//! path that cannot be guessed, and answers no request that names another host or comes from another origin.

mod page;
#[cfg(test)]
mod tests;

use std::{
    convert::Infallible,
    future::ready,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::{Query, Request, State},
    middleware::{self, Next},
    response::{
        Html, IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
    routing::get,
};
use ballast_core::id::Digest;
use ballast_proto::wire::{Fleet, WatchRequest, watch_request::Subject};
use futures::{StreamExt, stream::BoxStream};
use http::{HeaderValue, StatusCode, header};
use serde::Deserialize;
use tokio::net::TcpListener;

pub(crate) use self::page::Harmless;

use crate::{
    hub::Hub,
    term::{note, say},
};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const ASSETS: [(&str, &str, &str); 3] = [
    ("style.css", "text/css", include_str!("ui/style.css")),
    ("live.js", "text/javascript", include_str!("ui/live.js")),
    ("icon.svg", "image/svg+xml", include_str!("ui/icon.svg")),
];

#[derive(Default, clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1; by default any free one
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,

    /// Where your tracing backend shows a trace, such as http://localhost:16686/trace/{trace}
    #[arg(long, env = "BALLAST_TRACE_URL", value_name = "URL")]
    trace_url: Option<String>,
}

impl Args {
    pub async fn run(self, hub: Hub) -> Result<()> {
        let (url, serving) = self.bind(hub).await?;
        say(url)?;
        note("Anyone on this machine who has that address sees what you may see. Ctrl-C stops it.");
        serving.await
    }

    /// The dashboard's address, and the future that serves it.
    pub async fn bind(self, hub: Hub) -> Result<(String, impl Future<Output = Result<()>>)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {}", self.port))?;
        let site = Site {
            address: listener.local_addr()?,
            root: format!("/{}/", Digest(rand::random())),
            namespace: hub.options.namespace.clone().unwrap_or_default(),
            trace_url: self.trace_url,
            source: Box::new(move |request| hub.fleet(request).boxed()),
        };
        let url = format!("http://{}{}", site.address, site.root);
        Ok((url, async { Ok(axum::serve(listener, router(site)).await?) }))
    }
}

struct Site {
    address: SocketAddr,
    root: String,
    /// Empty for all.
    namespace: String,
    trace_url: Option<String>,
    source: Box<dyn Fn(WatchRequest) -> BoxStream<'static, Result<Fleet>> + Send + Sync>,
}

/// Which page: the fleet, a workload, or a workload with one of its targets open.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Place {
    namespace: String,
    name: String,
    cluster: String,
}

fn router(site: Site) -> Router {
    let (root, site) = (site.root.clone(), Arc::new(site));
    let pages = Router::new().route(&root, get(whole_page)).route(&format!("{root}events"), get(events));
    let routes = ASSETS.into_iter().fold(pages, |routes, (name, kind, text)| {
        routes.route(&format!("{root}{name}"), get(move || ready(([(header::CONTENT_TYPE, kind)], text))))
    });
    routes.layer(middleware::from_fn_with_state(site.clone(), guard)).with_state(site)
}

async fn guard(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let names_us = |value: &HeaderValue, scheme| {
        ["127.0.0.1", "localhost"].iter().any(|host| *value == format!("{scheme}{host}:{}", site.address.port()))
    };
    let ours = request.headers().get(header::HOST).is_some_and(|host| names_us(host, ""))
        && request.headers().get(header::ORIGIN).is_none_or(|origin| names_us(origin, "http://"));
    let response = if ours { next.run(request).await } else { StatusCode::FORBIDDEN.into_response() };
    let headers = [
        ("content-security-policy", POLICY),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "no-referrer"),
        ("x-content-type-options", "nosniff"),
        ("cache-control", "no-store"),
    ];
    (headers, response).into_response()
}

/// The page's content, now and after each change.
fn contents(site: Arc<Site>, place: Place) -> BoxStream<'static, String> {
    let request = if place.name.is_empty() {
        WatchRequest { namespace: site.namespace.clone(), subject: Subject::Everything.into(), ..Default::default() }
    } else {
        let (namespace, name, timeline_of) = (place.namespace.clone(), place.name.clone(), place.cluster.clone());
        WatchRequest { namespace, name, timeline_of, ..Default::default() }
    };
    (site.source)(request).map(move |update| page::content(update, &place, site.trace_url.as_deref())).boxed()
}

async fn whole_page(State(site): State<Arc<Site>>, Query(place): Query<Place>) -> Html<String> {
    let title = crate::views::joined(&[&place.cluster, &place.name, "Ballast"], " · ");
    Html(page::frame(&title, &contents(site, place).next().await.unwrap_or_default()))
}

async fn events(State(site): State<Arc<Site>>, Query(place): Query<Place>) -> impl IntoResponse {
    let events = contents(site, place).map(|html| Ok::<_, Infallible>(Event::default().data(html)));
    Sse::new(events).keep_alive(KeepAlive::default())
}
