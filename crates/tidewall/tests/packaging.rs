//! What the packages hold.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tidewall_testkit::{Node, Reply, eventually, free_port};

const TIDEWALL: &str = env!("CARGO_BIN_EXE_tidewall");

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Lines that start with `#` and no space are examples to uncomment.
fn uncommented(text: &str) -> String {
    let lines =
        text.lines().map(|line| line.strip_prefix('#').filter(|l| !l.starts_with(' ')).unwrap_or(line));
    lines.collect::<Vec<_>>().join("\n")
}

#[track_caller]
fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn serve(config: &str) -> tidewall_testkit::NodeBuilder {
    Node::builder(TIDEWALL).config(config).flags(["--http", &format!("127.0.0.1:{}", free_port())])
}

#[test]
fn the_example_configuration_serves_as_it_is() {
    let node = serve(&fs::read_to_string(in_repository("packaging/tidewall.toml")).unwrap()).start();
    assert_eq!(node.client().call(["SET", "a", "1"]), Reply::ok());
}

#[test]
fn the_example_configuration_serves_once_it_and_the_environment_are_uncommented() {
    let read = |path| uncommented(&fs::read_to_string(in_repository(path)).unwrap());
    let nowhere = format!("@127.0.0.1:{}/", free_port());
    let mut node = serve(&read("packaging/tidewall.toml").replace("@127.0.0.1/", &nowhere));
    for (name, _) in read("packaging/environment").lines().filter_map(|line| line.split_once('=')) {
        node = node.env(name, "hunter2");
    }
    let node = node.without_waiting_until_ready().start();
    let mut client = node.client();
    assert_eq!(client.call(["AUTH", "hunter2"]), Reply::ok());
    assert_eq!(client.call(["GET", "users:1"]).error_code(), Some("ORIGINDOWN"));
}

#[test]
fn the_containers_configuration_wants_a_password() {
    let check = || {
        let mut command = Command::new(TIDEWALL);
        command.arg("check").arg(in_repository("packaging/container.toml")).env_remove("TIDEWALL_PASSWORD");
        command
    };
    assert!(stdout_of(check().env("TIDEWALL_PASSWORD", "hunter2")).contains("ready to serve"));
    assert!(
        String::from_utf8_lossy(&check().output().unwrap().stderr).contains("TIDEWALL_PASSWORD is not set")
    );
}

#[test]
fn the_units_reload_needs_only_the_shell() {
    let unit = fs::read_to_string(in_repository("packaging/tidewall.service")).unwrap();
    let script =
        unit.lines().find_map(|line| line.strip_prefix("ExecReload=/bin/sh -c '")?.strip_suffix('\''));
    let node = serve("").start();
    fs::write(node.folder().join("tidewall.toml"), "[server]\ntimeout = 77").unwrap();
    let environment = [("PATH", node.folder().display().to_string()), ("MAINPID", node.pid().to_string())];
    stdout_of(Command::new("/bin/sh").args(["-c", script.unwrap()]).envs(environment));
    eventually("the file is read again", || {
        node.client().call(["CONFIG", "GET", "timeout"]).items()[1].text() == "77"
    });
}

#[test]
fn completions_know_commands_and_settings() {
    for shell in ["bash", "fish", "zsh"] {
        let script = stdout_of(Command::new(TIDEWALL).args(["completions", shell]));
        assert!(["drill", "up-to", "maxmemory-policy"].iter().all(|word| script.contains(word)), "{shell}");
    }
}
