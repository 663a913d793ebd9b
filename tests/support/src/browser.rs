//! A headless Chromium, driven through WebDriver. It can reach loopback only.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, fleet::http, server::free_port, wait_until};

pub struct Browser {
    session: String,
    _driver: Process,
    _home: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let (port, home) = (free_port(), TempDir::new().unwrap());
        let mut command = Command::new("chromedriver");
        let driver =
            Process::start(command.arg(format!("--port={port}")).env("HOME", home.path()).env("TMPDIR", home.path()));
        let url = format!("http://127.0.0.1:{port}");
        wait_until("the driver listens", || http("GET", &format!("{url}/status"), "", None).0 == 200);
        let args = [
            "--headless",
            // Chromium's own sandbox does not start as root.
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1280,900",
        ];
        let wanted = json!({"goog:chromeOptions": {"args": args}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let made = send("POST", &format!("{url}/session"), Some(json!({"capabilities": {"alwaysMatch": wanted}})));
        Self {
            session: format!("{url}/session/{}", made.unwrap()["sessionId"].as_str().unwrap()),
            _driver: driver,
            _home: home,
        }
    }

    fn post(&self, path: &str, body: Value) -> Result<Value, String> {
        send("POST", &format!("{}/{path}", self.session), Some(body))
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.post("url", json!({"url": url})).unwrap();
    }

    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.post("execute/sync", json!({"script": format!("return {expression}"), "args": []})).unwrap()
    }

    /// The text of each element that matches, with white space collapsed. None while the page is changing.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])].map((it) => it.textContent)";
        let texts = self.post("execute/sync", json!({"script": script, "args": [selector]})).unwrap_or_default();
        let collapse = |text: &Value| text.as_str().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
        texts.as_array().into_iter().flatten().map(collapse).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, selector: &str, texts: &[&str]) {
        let mut last = None;
        wait_until(&format!("{selector} shows {texts:?}"), || {
            let now = self.texts(selector);
            if last.replace(now.clone()).as_ref() != Some(&now) {
                eprintln!("{selector} shows {now:?}");
            }
            now == texts && self.texts("[aria-busy]").is_empty()
        });
    }

    /// A live page may replace the element between finding and using it, so this tries until it has done both.
    #[track_caller]
    fn with_element(&self, selector: &str, action: &str, body: Value) {
        wait_until(&format!("{selector} takes a {action}"), || {
            let found = self.post("element", json!({"using": "css selector", "value": selector})).unwrap_or_default();
            let id = found.as_object().and_then(|found| found.values().next()?.as_str());
            id.is_some_and(|id| self.post(&format!("element/{id}/{action}"), body.clone()).is_ok())
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.with_element(selector, "click", json!({}));
    }

    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.with_element(selector, "value", json!({"text": text}));
    }

    /// Types where the focus is.
    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Value>()});
        self.post("actions", json!({"actions": [keyboard]})).unwrap();
    }

    /// Says yes to the page's question.
    #[track_caller]
    pub fn confirm(&self) {
        wait_until("the page asks", || self.post("alert/accept", json!({})).is_ok());
    }

    #[track_caller]
    pub fn sign_in(&self, token: &str) {
        self.fill("[name=token]", token);
        self.click("#sign-in button");
    }

    pub fn cookies(&self) -> Value {
        send("GET", &format!("{}/cookie", self.session), None).unwrap()
    }

    /// Errors of scripts, and what the content security policy stopped, since the last call.
    pub fn errors(&self) -> Vec<String> {
        let log = self.post("se/log", json!({"type": "browser"})).unwrap();
        let errors = log.as_array().unwrap().iter().filter(|entry| entry["source"] != "network");
        errors.map(|entry| entry["message"].to_string()).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = send("DELETE", &self.session, None);
    }
}

fn send(method: &str, url: &str, body: Option<Value>) -> Result<Value, String> {
    match http(method, url, "", body.as_ref()) {
        (200, text) => Ok(serde_json::from_str::<Value>(&text).unwrap()["value"].take()),
        (_, text) => Err(text),
    }
}
