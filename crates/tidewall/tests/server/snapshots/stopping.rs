//! What SHUTDOWN and SIGTERM save.

use rustix::process::{Pid, Signal, kill_process};
use tidewall_testkit::{Node, Reply, eventually};

use super::saving::limit_files;
use super::snapshot_in;
use crate::rig::{Talk, builder, start, words};

fn start_with_a_rule() -> Node {
    builder().flags(["--save", "3600 1"]).start()
}

fn shut_down(node: &Node, command: &str) {
    let mut client = node.client();
    client.send(words(command));
    assert!(client.is_closed());
    assert_eq!(node.wait().code(), Some(0));
}

#[test]
fn it_saves_if_there_are_rules_unless_told_otherwise() {
    for (has_rule, command, saves) in [
        (true, "SHUTDOWN", true),
        (true, "SHUTDOWN NOSAVE", false),
        (true, "SIGTERM", true),
        (false, "SHUTDOWN", false),
        (false, "SHUTDOWN SAVE NOW", true),
        (false, "SIGTERM", false),
    ] {
        let node = if has_rule { start_with_a_rule() } else { start("") };
        node.client().check("SET kept 1 => +OK");
        match command {
            "SIGTERM" => assert_eq!(node.stop().code(), Some(0)),
            _ => shut_down(&node, command),
        }
        node.start_again();
        assert_eq!(node.client().ask("EXISTS kept"), Reply::Int(saves.into()), "{command}, rule: {has_rule}");
    }
}

#[test]
fn no_acknowledged_write_is_lost() {
    let node = start_with_a_rule();
    let mut client = node.client();
    let mut acknowledged = 0;
    client.fill("ballast", 10_000, 200, "");
    // The client that asks does not stay for the outcome.
    node.client().send(["SHUTDOWN"]);
    eventually("the server stops", || {
        (0..1000).any(|_| client.try_call(["INCR", "count"]).map(|count| acknowledged = count.int()).is_err())
    });
    assert_eq!(node.wait().code(), Some(0));
    node.start_again();
    assert!(node.client().ask("INCRBY count 0").int() >= acknowledged);
}

#[test]
fn a_failed_save_refuses_to_stop_unless_forced() {
    let node = start_with_a_rule();
    let client = &mut node.client();
    client.fill("key", 30, 10_000, "");
    limit_files(&node, Some(100_000));
    kill_process(Pid::from_raw(node.pid() as i32).unwrap(), Signal::TERM).unwrap();
    eventually("SIGTERM is refused", || node.stderr().contains("not stopping"));
    client.check("SHUTDOWN => -ERR Errors trying to SHUTDOWN. Check logs.\nDBSIZE => 30");
    shut_down(&node, "SHUTDOWN FORCE");
    assert!(!snapshot_in(node.folder()).exists());
}

const DEFAULT_RULES: &str = "CONFIG GET save => ['save', '3600 1 300 100 60 10000']";

#[test]
fn a_redis_conf_has_the_default_rules_unless_it_says_otherwise() {
    for (line, kept) in [("", 1), ("save \"\"", 0), ("save \"\"\nshutdown-on-sigterm save", 1)] {
        let node = builder().config_named("redis.conf", format!("daemonize no\n{line}")).start();
        node.client().check("SET kept 1 => +OK");
        assert_eq!(node.stop().code(), Some(0));
        node.start_again();
        assert_eq!(node.client().ask("EXISTS kept").int(), kept, "{line}");
        if line.is_empty() {
            node.client().check(DEFAULT_RULES);
        }
    }
}

#[test]
fn after_an_import_deleted_keys_stay_deleted() {
    let node = builder().config("").start();
    node.client().check("CONFIG GET save => ['save', '']\nMSET a 1 b 2 => +OK\nSAVE => +OK");
    node.kill();
    node.start_again();
    node.client().check(&format!("{DEFAULT_RULES}\nTW.RELOAD => +OK\n{DEFAULT_RULES}\nDEL a => 1"));
    assert_eq!(node.stop().code(), Some(0));
    node.start_again();
    node.client().check("KEYS * => ['b']\nFLUSHALL => +OK");
    node.kill();
    node.start_again();
    node.client().check("DBSIZE => 0");
    for (text, expected) in [("[server]\nsave = ''", "CONFIG GET save => ['save', '']"), ("", DEFAULT_RULES)]
    {
        std::fs::write(node.folder().join("tidewall.toml"), text).unwrap();
        node.client().check(&format!("TW.RELOAD => +OK\n{expected}"));
    }
}
