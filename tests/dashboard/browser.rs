//! Headless Chromium, driven by its DevTools protocol over a pipe. It can reach nothing but loopback.

use std::{
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdout, Command},
};

const PATIENCE: Duration = Duration::from_secs(120);

pub struct Browser {
    process: Child,
    answers: BufReader<ChildStdout>,
    session: Option<Value>,
    calls: u64,
    /// What pages threw, and what the browser refused them.
    pub complaints: Vec<Value>,
}

impl Browser {
    pub async fn start(profile: &Path) -> Self {
        let mut command = Command::new("sh");
        // Chromium takes its pipe on descriptors 3 and 4, and its sandbox does not run as root.
        command.args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"]);
        command.args(["--headless", "--no-sandbox", "--remote-debugging-pipe", "--disable-gpu", "--hide-scrollbars"]);
        command.args(["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]);
        command.arg("--disable-background-networking").arg(format!("--user-data-dir={}", profile.display()));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self { process, answers, session: None, calls: 0, complaints: Vec::new() };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"})).await;
        let attached =
            browser.call("Target.attachToTarget", json!({"targetId": tab["targetId"], "flatten": true})).await;
        browser.session = Some(attached["sessionId"].clone());
        browser.call("Log.enable", json!({})).await;
        browser.call("Runtime.enable", json!({})).await;
        let screen = json!({"width": 1200, "height": 756, "deviceScaleFactor": 1, "mobile": false});
        browser.call("Emulation.setDeviceMetricsOverride", screen).await;
        browser
    }

    async fn try_call(&mut self, method: &str, params: Value) -> Value {
        const GONE: &str = "Chromium has ended; is `chromium` on the PATH?";
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": params});
        self.session.iter().for_each(|session| request["sessionId"] = session.clone());
        self.process.stdin.as_mut().unwrap().write_all(format!("{request}\0").as_bytes()).await.expect(GONE);
        loop {
            let mut bytes = Vec::new();
            tokio::time::timeout(PATIENCE, self.answers.read_until(0, &mut bytes)).await.expect(method).unwrap();
            let message: Value = serde_json::from_slice(bytes.strip_suffix(&[0]).expect(GONE)).unwrap();
            if message["id"] == self.calls {
                return message;
            }
            if message["method"] == "Runtime.exceptionThrown" || message["method"] == "Log.entryAdded" {
                self.complaints.push(message);
            }
        }
    }

    async fn call(&mut self, method: &str, params: Value) -> Value {
        let mut answer = self.try_call(method, params).await;
        assert!(answer["error"].is_null(), "{method}: {answer}");
        answer["result"].take()
    }

    pub async fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url})).await;
        self.until("document.body.dataset.link").await;
    }

    /// Null while one page gives way to the next.
    pub async fn evaluate(&mut self, script: &str) -> Value {
        let mut answer = self.try_call("Runtime.evaluate", json!({"expression": script, "returnByValue": true})).await;
        answer["result"]["result"]["value"].take()
    }

    pub async fn until(&mut self, condition: &str) {
        let began = Instant::now();
        while self.evaluate(&format!("!!({condition})")).await != true {
            let text = self.evaluate("document.body.innerText").await;
            assert!(began.elapsed() < PATIENCE, "gave up waiting for {condition}\n{text}");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub async fn shows(&mut self, text: &str) {
        self.until(&format!("document.body.innerText.includes({})", json!(text))).await;
    }

    pub async fn press(&mut self, key: &str, code: u32) {
        for kind in ["keyDown", "keyUp"] {
            self.call("Input.dispatchKeyEvent", json!({"type": kind, "key": key, "windowsVirtualKeyCode": code})).await;
        }
    }

    /// Saves the page in the light and in the dark, under `target/tmp`, and checks that the two differ.
    pub async fn photograph(&mut self, name: &str) {
        let mut backgrounds = Vec::new();
        for scheme in ["light", "dark"] {
            let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
            self.call("Emulation.setEmulatedMedia", features).await;
            let mut picture = self.call("Page.captureScreenshot", json!({})).await;
            let picture: ByteString = serde_json::from_value(picture["data"].take()).unwrap();
            std::fs::write(format!("{}/dashboard-{name}-{scheme}.png", env!("CARGO_TARGET_TMPDIR")), picture.0)
                .unwrap();
            backgrounds.push(self.evaluate("getComputedStyle(document.body).backgroundColor").await);
        }
        assert_ne!(backgrounds[0], backgrounds[1]);
    }
}
