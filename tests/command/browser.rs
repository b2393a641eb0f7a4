//! The report's page in headless Chromium, driven over its DevTools pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use super::common::site::{Site, signal};

struct Browser {
    process: Child,
    answers: BufReader<ChildStdout>,
    session: Value,
    events: Vec<Value>,
}

impl Browser {
    fn start(site: &Site) -> Browser {
        // SAFETY: it takes nothing and cannot fail.
        let sandbox = if unsafe { libc::geteuid() } == 0 { "--no-sandbox" } else { "" };
        let line = format!(
            "exec timeout 120 chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
             --disable-component-update --disable-sync --host-resolver-rules='MAP * ~NOTFOUND' {sandbox} \
             --user-data-dir=profile --remote-debugging-pipe 3<&0 4>&1 >/dev/null 2>&1"
        );
        let mut process =
            site.program("sh").args(["-c", &line]).stdin(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Browser { process, answers, session: Value::Null, events: Vec::new() };
        let target =
            browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        browser.session = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))["sessionId"].take();
        for domain in ["Page", "Network", "Log", "Runtime"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    fn call(&mut self, method: &str, parameters: Value) -> Value {
        let mut request = json!({"id": 1, "method": method, "params": parameters});
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        write!(self.process.stdin.as_ref().unwrap(), "{request}\0").unwrap();
        loop {
            let mut message = self.next();
            if message["id"] == 1 {
                assert!(message["error"].is_null(), "{message}");
                return message["result"].take();
            }
        }
    }

    fn next(&mut self) -> Value {
        let mut bytes = Vec::new();
        self.answers.read_until(0, &mut bytes).unwrap();
        let message: Value =
            serde_json::from_slice(bytes.strip_suffix(&[0]).expect("Chromium ended")).unwrap();
        self.events.push(message.clone());
        message
    }

    /// What the page requested beyond itself, and what it wrote to the console.
    fn open(&mut self, site: &Site, page: &str) -> (usize, usize) {
        let url = format!("file://{}", site.path(page).display());
        self.events.clear();
        self.call("Page.navigate", json!({"url": url}));
        while self.events.iter().all(|event| event["method"] != "Page.loadEventFired") {
            self.next();
        }
        self.value_of("0");
        let named =
            |name: &'static str| self.events.iter().filter(move |event| event["method"] == name);
        let requests = named("Network.requestWillBeSent")
            .filter_map(|event| event["params"]["request"]["url"].as_str());
        let console = ["Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown"]
            .into_iter()
            .flat_map(named);
        (
            requests.filter(|request| *request != url && !request.starts_with("data:")).count(),
            console.count(),
        )
    }

    fn value_of(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}))["result"]["value"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        signal(-self.process.id().cast_signed(), libc::SIGKILL);
        self.process.wait().unwrap();
    }
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_draws_every_plot_with_no_request_and_no_error() {
    let site = super::report::trained();
    let mut browser = Browser::start(&site);
    site.write("faulty.html", "<!doctype html><img src=missing.png>");
    assert_eq!(browser.open(&site, "faulty.html"), (1, 1), "the checks must be able to fail");

    for (width, scheme, ink) in
        [(1280, "light", "rgb(28, 32, 38)"), (360, "dark", "rgb(230, 232, 235)")]
    {
        browser.call(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false}),
        );
        browser.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
        assert_eq!(browser.open(&site, "results/job/report.html"), (0, 0));
        let drawn = "[...document.querySelectorAll('svg')].filter(svg => svg.getBoundingClientRect().width > 250 &&
            [...svg.querySelectorAll('circle, polyline')].some(mark => mark.getBBox().height > 0 && !mark.outerHTML.includes('currentColor'))).length";
        assert_eq!(browser.value_of(drawn), 6);
        assert_eq!(
            browser.value_of("getComputedStyle(document.querySelector('svg text')).fill"),
            ink
        );
        assert_eq!(browser.value_of("document.documentElement.scrollWidth <= innerWidth"), true);
        assert_eq!(
            browser.value_of(
                "scrollTo(0, 900), document.querySelector('.banner').getBoundingClientRect().top"
            ),
            0
        );
    }
}
