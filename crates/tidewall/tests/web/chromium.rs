//! Headless Chromium, driven through its DevTools pipe. All tests share one, which exits with this process.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};

pub const WIDE: (u32, u32) = (1024, 768);
pub const NARROW: (u32, u32) = (320, 568);

/// Chromium reads commands from descriptor 3 and answers on 4. `$0` is its profile.
const LAUNCH: &str =
    r#"timeout 1800 chromium "$@" --user-data-dir="$0" 3<&0 4>&1 </dev/null >/dev/null 2>&1; rm -r "$0""#;
const HELPERS: &str = include_str!("helpers.js");

static BROWSER: LazyLock<Mutex<Browser>> = LazyLock::new(|| Mutex::new(Browser::start()));

struct Browser {
    process: Child,
    output: BufReader<ChildStdout>,
    last_id: u64,
    /// All that it has sent unasked.
    events: Vec<Value>,
}

impl Browser {
    fn start() -> Self {
        let mut process = Command::new("sh")
            .args(["-c", LAUNCH])
            .arg(tempfile::tempdir().unwrap().keep())
            .args([
                "--headless",
                "--remote-debugging-pipe",
                "--disable-gpu",
                "--disable-quic",
                "--no-first-run",
            ])
            .args(["--disable-background-networking", "--disable-component-update", "--disable-sync"])
            .args(["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"])
            .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        Self { process, output, last_id: 0, events: Vec::new() }
    }

    fn send(&mut self, mut command: Value) -> u64 {
        self.last_id += 1;
        command["id"] = self.last_id.into();
        write!(self.process.stdin.as_ref().unwrap(), "{command}\0").unwrap();
        self.last_id
    }

    fn call(&mut self, command: Value) -> Value {
        let id = self.send(command);
        loop {
            let mut text = Vec::new();
            self.output.read_until(0, &mut text).unwrap();
            assert_eq!(text.pop(), Some(0), "chromium has gone; scripts/install-packages installs it");
            let message: Value = serde_json::from_slice(&text).unwrap();
            if message["id"] == id {
                return message;
            }
            self.answer(&message);
            self.events.push(message);
        }
    }

    /// For a window that cancels password prompts, each of whose requests has to be let through.
    fn answer(&mut self, event: &Value) {
        let mut params = json!({ "requestId": event["params"]["requestId"] });
        let method = match event["method"].as_str() {
            Some("Fetch.requestPaused") => "Fetch.continueRequest",
            Some("Fetch.authRequired") => {
                params["authChallengeResponse"] = json!({ "response": "CancelAuth" });
                "Fetch.continueWithAuth"
            }
            _ => return,
        };
        self.send(json!({ "sessionId": event["sessionId"], "method": method, "params": params }));
    }
}

/// A window, closed when dropped.
pub struct Window {
    target: Value,
    session: Value,
}

impl Window {
    /// Waits until the page's script has refreshed it once.
    pub fn open(url: &str) -> Self {
        let call = |method: &str, params| BROWSER.lock().call(json!({ "method": method, "params": params }));
        let created = call("Target.createTarget", json!({ "url": "about:blank", "newWindow": true }));
        let target = created["result"]["targetId"].clone();
        let attached = call("Target.attachToTarget", json!({ "targetId": target, "flatten": true }));
        let window = Self { target, session: attached["result"]["sessionId"].clone() };
        for domain in ["Page", "Runtime", "Log"] {
            window.call(&format!("{domain}.enable"), json!({}));
        }
        window.call("Emulation.setFocusEmulationEnabled", json!({ "enabled": true }));
        window.call("Page.addScriptToEvaluateOnNewDocument", json!({ "source": HELPERS }));
        window.resize(WIDE);
        window.call("Page.navigate", json!({ "url": url }));
        window.until("document.querySelector('#link')?.textContent === 'Live'", || ());
        window
    }

    fn call(&self, method: &str, params: Value) -> Value {
        let reply =
            BROWSER.lock().call(json!({ "sessionId": self.session, "method": method, "params": params }));
        assert!(reply["error"].is_null(), "{method}: {reply}");
        reply["result"].clone()
    }

    pub fn resize(&self, (width, height): (u32, u32)) {
        let metrics = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// The value of a JavaScript expression, which may use the functions of helpers.js.
    #[track_caller]
    pub fn value(&self, expression: &str) -> Value {
        let result =
            self.call("Runtime.evaluate", json!({ "expression": expression, "returnByValue": true }));
        assert!(result["exceptionDetails"].is_null(), "{expression}: {result}");
        result["result"]["value"].clone()
    }

    /// The text of the first element that the selector matches.
    #[track_caller]
    pub fn text(&self, selector: &str) -> String {
        self.value(&format!("textOf({})", json!(selector))).as_str().unwrap().into()
    }

    pub fn html(&self) -> String {
        self.value("document.documentElement.outerHTML").as_str().unwrap().into()
    }

    pub fn click(&self, selector: &str) {
        self.value(&format!("document.querySelector({}).click()", json!(selector)));
    }

    pub fn type_into(&self, selector: &str, text: &str) {
        self.value(&format!(
            "{{ const box = document.querySelector({}); box.focus(); box.select(); }}",
            json!(selector)
        ));
        self.call("Input.insertText", json!({ "text": text }));
    }

    /// Keeps `traffic` up until the expression is true.
    #[track_caller]
    pub fn until(&self, expression: &str, mut traffic: impl FnMut()) {
        let started = Instant::now();
        loop {
            traffic();
            if self.value(expression) == true {
                return;
            }
            let is_late = started.elapsed() > Duration::from_secs(60);
            assert!(!is_late, "waited in vain until {expression}, on:\n{}", self.text("body"));
            thread::sleep(Duration::from_millis(200));
        }
    }

    /// Keeps `traffic` up until one finding shows all of `words` without scrolling, in a wide and a narrow window.
    #[track_caller]
    pub fn until_first_screen_has(&self, words: &[&str], mut traffic: impl FnMut()) {
        for size in [WIDE, NARROW] {
            self.resize(size);
            self.until(&format!("isInView('.finding:not(.ended)', {})", json!(words)), &mut traffic);
        }
        self.resize(WIDE);
    }

    /// The charts are drawn again after a resize.
    #[track_caller]
    pub fn until_charts_fit(&self) {
        let charts_fit = "+document.querySelector('svg').getAttribute('width') === document.querySelector('.chart').clientWidth";
        self.until(charts_fit, || ());
    }

    /// Errors and messages on the page's console.
    pub fn console(&self) -> Vec<Value> {
        self.events(&["Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded"])
    }

    pub fn cancel_password_prompts(&self) {
        self.call("Fetch.enable", json!({ "handleAuthRequests": true }));
    }

    pub fn password_prompts(&self) -> usize {
        self.events(&["Fetch.authRequired"]).len()
    }

    fn events(&self, methods: &[&str]) -> Vec<Value> {
        // Events are read only on the way to a reply.
        self.value("0");
        let is_wanted = |event: &&Value| {
            event["sessionId"] == self.session && methods.iter().any(|&method| event["method"] == method)
        };
        BROWSER.lock().events.iter().filter(is_wanted).cloned().collect()
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        BROWSER.lock().call(json!({ "method": "Target.closeTarget", "params": { "targetId": self.target } }));
    }
}
