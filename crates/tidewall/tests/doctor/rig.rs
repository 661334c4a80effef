use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use tidewall_testkit::{Client, Node, NodeBuilder, Reply, eventually};

const TIDEWALL: &str = env!("CARGO_BIN_EXE_tidewall");
pub const MB: usize = 1 << 20;

pub fn server() -> NodeBuilder {
    Node::builder(TIDEWALL).flags(["--threads", "2"])
}

/// `tidewall doctor`, with no login from the environment of whoever runs the tests.
pub fn doctor() -> Command {
    let mut command = Command::new(TIDEWALL);
    command
        .arg("doctor")
        .env_remove("TIDEWALL_USER")
        .env_remove("TIDEWALL_PASSWORD")
        .env_remove("REDISCLI_AUTH");
    command
}

pub fn doctor_at(port: u16) -> Command {
    let mut command = doctor();
    command.args(["--port", &port.to_string()]);
    command
}

#[track_caller]
pub fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn findings(node: &Node) -> Vec<Value> {
    let report: Value = serde_json::from_str(node.client().call(["TW.DOCTOR"]).text()).unwrap();
    report["findings"].as_array().unwrap().clone()
}

/// Keeps `traffic` up until there is a finding of this kind whose JSON holds all of `words`.
#[track_caller]
pub fn until_found(node: &Node, kind: &str, words: &[&str], mut traffic: impl FnMut()) -> Value {
    let started = Instant::now();
    loop {
        traffic();
        let findings = findings(node);
        let fits = |at: &&Value| at["kind"] == kind && words.iter().all(|word| at.to_string().contains(word));
        if let Some(finding) = findings.iter().find(fits) {
            eventually("it is logged", || node.stderr().contains(kind));
            return finding.clone();
        }
        assert!(started.elapsed() < Duration::from_secs(40), "no {kind} with {words:?} in {findings:#?}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// Keeps `traffic` up for longer than the rule under test takes to notice.
#[track_caller]
pub fn assert_healthy(node: &Node, seconds: u64, mut traffic: impl FnMut()) {
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(seconds) {
        traffic();
        thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(findings(node), Vec::<Value>::new());
}

/// Sets `count` keys, where `#` in the pattern is each one's number.
pub fn fill(client: &mut Client, pattern: &str, count: usize, len: usize, options: &[&str]) {
    let value = "v".repeat(len);
    let keys = Vec::from_iter((0..count).map(|at| pattern.replace('#', &at.to_string())));
    for keys in keys.chunks((MB / len).clamp(1, 1000)) {
        let replies = client.pipeline(keys.iter().map(|key| [&["SET", key, &value], options].concat()));
        assert!(replies.iter().all(|reply| *reply == Reply::ok()));
    }
}

pub fn get_each(client: &mut Client, keys: impl Iterator<Item: AsRef<[u8]>>) {
    client.pipeline(keys.map(|key| [b"GET".to_vec(), key.as_ref().to_vec()]));
}
