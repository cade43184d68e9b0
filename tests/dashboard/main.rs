//! `ballast ui` in headless Chromium, during a rollout on real API servers. Nodes and storage are simulated.

mod browser;
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../support/mod.rs"]
mod support;

use std::process::Stdio;

use ballast_cli::sandbox::Sandbox;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use self::{
    browser::Browser,
    support::{Objects, Workload, objects::object},
};

/// Markup and a terminal escape, and how a page must show them.
const ODD: &str = "<img src=x onerror=alert(1)>\u{1b}[31m";
const ODD_AS_TEXT: &str = r"<img src=x onerror=alert(1)>\u{1b}[31m";
const TAB: (&str, u32) = ("Tab", 9);

fn tile(cluster: &str, state: &str) -> String {
    format!(r#"document.querySelector('.tile[href$="={cluster}"][data-state="{state}"]')"#)
}

#[tokio::test]
async fn the_dashboard_follows_a_rollout_by_keyboard_and_shows_odd_text_as_text() {
    let (canary, eu, us) = ([("region", "eu"), ("ring", "canary")], [("region", "eu")], [("region", "us")]);
    let fleet = Sandbox::start(&[("eu-1", &canary), ("eu-2", &eu), ("us-1", &us), ("us-2", &us)]).await.unwrap();
    let hub = Objects::new(fleet.hub(), "data");
    hub.apply(&object("Namespace", "data", json!({}))).await;
    hub.apply(&object("FleetBudget", "by-region", json!({"spec": {"per": "region", "maxConcurrent": 1}}))).await;
    let apply = async |workload: &Workload| drop(hub.apply(&workload.resource(&json!({}))).await);
    let approve = async |revision: u64, by: &str| {
        let spec = json!({"workload": "db", "action": "Approve", "revision": revision, "stage": "production", "requestedBy": by});
        hub.apply(&object("FleetAction", &format!("approve-{revision}"), json!({"spec": spec}))).await;
    };

    let arguments = ["ui", "--trace-url", "http://127.0.0.1/trace/{trace}"];
    let mut ui = fleet.ballast().unwrap().args(arguments).stdout(Stdio::piped()).spawn().unwrap();
    let url = BufReader::new(ui.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let mut browser = Browser::start(&fleet.lab().dir().join("chromium")).await;
    browser.open(&url).await;
    browser.shows("There is no workload").await;

    // The page is not loaded again: each change is pushed to it.
    let stages = json!([
        {"name": "canary", "clusters": {"matchLabels": {"ring": "canary"}}},
        {"name": "production", "clusters": {}, "approval": true},
    ]);
    let db = Workload::db().replicas(1).spec("/rollout/stages", stages);
    apply(&db).await;
    browser.shows("Approval").await;
    browser.photograph("fleet").await;

    for (key, code) in [TAB, TAB, ("Enter", 13)] {
        browser.press(key, code).await;
    }
    browser.shows("ballast approve db -n data --revision 1").await;
    browser.until(&tile("eu-1", "Ready")).await;
    browser.until(&tile("eu-2", "Waiting")).await;
    browser.until(r"/\/trace\/[0-9a-f]{32}$/.test(document.querySelector('a[rel=noreferrer]').href)").await;
    browser.evaluate(&format!("{}.focus()", tile("eu-2", "Waiting"))).await;
    browser.press("ArrowRight", 39).await;
    approve(1, ODD).await;
    browser.shows(ODD_AS_TEXT).await;
    browser.shows("4 of 4 ready").await;
    assert_eq!(browser.evaluate("document.querySelectorAll('main img').length").await, 0);
    // The focus has outlived every update.
    browser.press("Enter", 13).await;
    browser
        .until("location.search.endsWith('=us-1') && document.querySelector('.timeline [data-state=Rolling]')")
        .await;

    // The canary passes. Then one cluster takes its time to settle, and the others queue behind it.
    let db = db.image("2");
    apply(&db).await;
    browser.shows("--revision 2").await;
    apply(&db.clone().spec("/rollout/settle", "10m")).await;
    approve(2, "release-pipeline").await;
    browser.until("document.querySelector('.tile[data-state=Rolling]')?.innerText.includes('Settling')").await;
    browser.evaluate("document.querySelector('.tile[data-state=Rolling]').click()").await;
    browser.shows("holds a permit").await;
    browser.until("document.body.dataset.link").await;
    browser.photograph("rollout").await;

    // A refusal names the object, and quotes the API server.
    apply(&db.with(object("ConfigMap", ODD, json!({})))).await;
    browser.shows(&format!("ConfigMap/{ODD_AS_TEXT}")).await;
    browser.photograph("refusal").await;
    assert_eq!(browser.evaluate("document.querySelectorAll('main img').length").await, 0);
    browser.open(&format!("{url}?namespace=data&name=%3Cimg%20src=x%20onerror=alert(1)%3E%1B[31m")).await;
    browser.shows(&format!("data/{ODD_AS_TEXT}")).await;
    assert!(browser.complaints.is_empty(), "{:#?}", browser.complaints);

    ui.kill().await.unwrap();
    browser.shows("Disconnected").await;
}
