//! A headless Chromium that can reach only loopback, driven by WebDriver.

use std::io;
use std::thread;

use serde_json::{Value, json};

use super::served::Served;
use crate::harness::{Connection, PATIENCE, Port, Running, Sandbox, try_waiting};

pub const TAB: char = '\u{e004}';
pub const ENTER: char = '\u{e007}';
pub const ESCAPE: char = '\u{e00c}';
pub const END: char = '\u{e010}';
pub const RIGHT: char = '\u{e014}';
pub const DOWN: char = '\u{e015}';

/// The one name that resolves beside loopback's own, as that of a site which has pointed it at this machine.
pub const REBOUND: &str = "rebound.example";

pub struct Browser {
    port: Port,
    session: String,
    _driver: Running,
}

impl Browser {
    /// Its files and processes are the sandbox's, and go with that.
    pub fn start(sandbox: &Sandbox) -> Self {
        let port = Port::reserve();
        let driver =
            Running::start(&mut sandbox.command_of("chromedriver", &[&format!("--port={}", port.number)]));
        driver.wait_for_output("started successfully");
        let names = format!(
            "--host-resolver-rules=MAP {REBOUND} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
        );
        let flags = [
            "--headless",
            // Its sandbox refuses root, and many containers refuse it. It loads only our own pages.
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-extensions",
            "--disable-sync",
            // Even with no window it would draw its own toolbar, for a third of what a start costs.
            "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,\
             PreloadTopChromeWebUI,InitialWebUI,WebUIReloadButton,SpareRendererForSitePerProcess",
            "--no-proxy-server",
            "--window-size=1280,900",
            &names,
        ];
        let patience = PATIENCE.as_millis();
        let wanted = json!({
            "goog:chromeOptions": {"args": flags},
            "goog:loggingPrefs": {"browser": "ALL", "performance": "ALL"},
            "timeouts": {"script": patience, "pageLoad": patience},
        });
        let mut browser = Self { port, session: String::new(), _driver: driver };
        let made = browser.call("POST", "", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session = format!("/{}", made["sessionId"].as_str().unwrap());
        browser
    }

    /// On that page of the dashboard.
    #[track_caller]
    pub fn signed_in(sandbox: &Sandbox, served: &Served, page: &str) -> Self {
        let browser = Self::start(sandbox);
        browser.open(&served.new_url().replace("/#", &format!("{page}#")));
        browser.link_is("live");
        browser
    }

    fn try_call(&self, method: &str, path: &str, body: &Value) -> io::Result<Value> {
        let (mut connection, body) = (
            Connection::open(self.port.number)?,
            body.as_object().map_or(String::new(), |_| body.to_string()),
        );
        let head = format!("{method} /session{}{path} HTTP/1.1\r\nhost: 127.0.0.1", self.session);
        connection.write(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()))?;
        let answer = connection.answer()?;
        let value = serde_json::from_str::<Value>(&answer.body)?["value"].take();
        if answer.status == 200 { Ok(value) } else { Err(io::Error::other(value["message"].to_string())) }
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        match self.try_call(method, path, &body) {
            Ok(value) => value,
            Err(error) => panic!("{method} {path} {body}: {error}"),
        }
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.call("POST", "/url", json!({"url": url}));
    }

    /// `back`, `forward` or `refresh`.
    #[track_caller]
    pub fn go(&self, how: &str) {
        self.call("POST", &format!("/{how}"), json!({}));
    }

    /// Opens a `tab` or a `window` and turns to it. Returns the handle of the one before.
    pub fn another(&self, kind: &str) -> Value {
        let before = self.call("GET", "/window", Value::Null);
        self.turn_to(&self.call("POST", "/window/new", json!({"type": kind}))["handle"]);
        before
    }

    pub fn turn_to(&self, handle: &Value) {
        self.call("POST", "/window", json!({"handle": handle}));
    }

    #[track_caller]
    pub fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.call("POST", "/goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    /// The value of an expression, in which `$` finds an element and `$$` all of them.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        let finders = "const $ = (css) => document.querySelector(css), $$ = (css) => [...document.querySelectorAll(css)]";
        self.call(
            "POST",
            "/execute/sync",
            json!({"script": format!("{finders}; return ({expression})"), "args": []}),
        )
    }

    #[track_caller]
    pub fn until(&self, condition: &str) {
        assert!(
            try_waiting(|| (self.eval(condition) == true).then_some(())).is_some(),
            "never true: {condition}"
        );
    }

    /// Waits for a visible element with that text.
    #[track_caller]
    pub fn shows(&self, css: &str, text: &str) {
        self.until(&format!(
            "$$({css:?}).some((one) => one.checkVisibility() && one.textContent.includes({}))",
            json!(text)
        ));
    }

    #[track_caller]
    pub fn counts(&self, css: &str, count: usize) {
        self.until(&format!("$$({css:?}).length === {count}"));
    }

    #[track_caller]
    pub fn link_is(&self, state: &str) {
        self.until(&format!("document.documentElement.dataset.link === {state:?}"));
    }

    #[track_caller]
    pub fn focus_is(&self, css: &str) {
        self.until(&format!("document.activeElement.matches({css:?})"));
    }

    /// With the mouse, once the element is there.
    #[track_caller]
    pub fn click(&self, css: &str) {
        self.until(&format!("$({css:?}) !== null"));
        let found = self.call("POST", "/element", json!({"using": "css selector", "value": css}));
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.call("POST", &format!("/element/{id}/click"), json!({}));
    }

    pub fn press(&self, key: char) {
        let strokes = ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        self.call(
            "POST",
            "/actions",
            json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]}),
        );
    }

    #[track_caller]
    pub fn tab_to(&self, css: &str) {
        self.shows(css, "");
        let reached = (0..60).any(|_| {
            self.press(TAB);
            self.eval(&format!("document.activeElement.matches({css:?})")) == true
        });
        assert!(reached, "Tab does not reach {css}");
    }

    fn log(&self, kind: &str) -> Vec<Value> {
        serde_json::from_value(self.call("POST", "/se/log", json!({"type": kind}))).unwrap()
    }

    /// What the console has said since the last call.
    pub fn complaints(&self) -> Vec<String> {
        self.log("browser").iter().map(|entry| entry["message"].as_str().unwrap().to_owned()).collect()
    }

    /// The console has said nothing, and no page has asked for anything from another origin.
    #[track_caller]
    pub fn assert_clean(&self, served: &Served) {
        assert_eq!(self.complaints(), [""; 0]);
        let messages = self.log("performance");
        let messages = messages
            .iter()
            .map(|entry| serde_json::from_str::<Value>(entry["message"].as_str().unwrap()).unwrap());
        let sent = messages.filter(|entry| entry["message"]["method"] == "Network.requestWillBeSent");
        // The browser's own start page is none of ours.
        let ours = sent
            .filter(|entry| entry["message"]["params"]["documentURL"].as_str().unwrap().starts_with("http"));
        let urls: Vec<_> = ours
            .map(|entry| entry["message"]["params"]["request"]["url"].as_str().unwrap().to_owned())
            .collect();
        let origin = served.origin() + "/";
        assert!(!urls.is_empty() && urls.iter().all(|url| url.starts_with(&origin)), "{urls:#?}");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if thread::panicking() {
            let script =
                json!({"script": "return location.href + '\\n' + document.body.innerText", "args": []});
            let page = self.try_call("POST", "/execute/sync", &script).unwrap_or_default();
            let console = self.try_call("POST", "/se/log", &json!({"type": "browser"})).unwrap_or_default();
            eprintln!("--- page\n{:.4000}\n--- console\n{console}", page.as_str().unwrap_or_default());
        }
        let _ = self.try_call("DELETE", "", &Value::Null);
    }
}
