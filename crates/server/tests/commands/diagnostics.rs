//! What tools read: SLOWLOG, LATENCY, MONITOR and the counts of commands.

use tidewall_testclient::{Talk, show};

use crate::rig::start;

#[test]
fn the_slow_log_keeps_the_latest_commands_cut_short_and_without_passwords() {
    let node = start("--slowlog-log-slower-than 0 --slowlog-max-len 3");
    let mut client = node.client();
    client.check("CLIENT SETNAME me => +OK\n AUTH default secret => +OK");
    client.call(["SET", "a", &"v".repeat(130)]);
    client.call(["MGET"].into_iter().chain(["k"; 40]));
    let log = client.ask("SLOWLOG GET -1");
    let args: Vec<_> = log.items().iter().map(|entry| show(&entry.items()[3])).collect();
    assert!(
        args[0].ends_with("'k', '... (10 more arguments)']") && args[1].ends_with("v... (2 more bytes)']"),
        "{args:?}"
    );
    assert_eq!((args.len(), args[2].as_str()), (3, "['AUTH', '(redacted)', '(redacted)']"));
    assert_eq!(log.items()[0].items()[5].text(), "me");
    client.check(
        "CONFIG SET slowlog-log-slower-than -1 => +OK
         SLOWLOG RESET => +OK
         SLOWLOG LEN => 0
         SLOWLOG GET -2 => -ERR count should...",
    );
}

#[test]
fn a_long_command_is_a_latency_event() {
    let node = start("--latency-monitor-threshold 1");
    let mut client = node.client();
    client.check(
        "SETRANGE a 11000 x => 11001
         LCS a a LEN => 11001
         LATENCY LATEST => [['command', ...
         LATENCY HISTORY command => [[...
         LATENCY HISTORY none => []
         LATENCY DOCTOR => 'Commands that take 1 ms...
         CONFIG SET latency-monitor-threshold 0 => +OK
         LATENCY RESET command => 1
         LATENCY HISTORY command => []",
    );
}

#[test]
fn a_monitor_sees_commands_as_text_until_it_is_reset() {
    let node = start("");
    let mut monitor = node.client();
    let mut client = node.client();
    monitor.check("MONITOR => +OK");
    client.call(["SET", "a", "line\r\n\"é'"]);
    client.pipeline([
        vec!["CONFIG", "GET", "port"],
        vec!["AUTH", "default", "secret"],
        vec!["MULTI"],
        vec!["GET", "a"],
        vec!["EXEC"],
    ]);
    let lines = [(); 5].map(|()| monitor.read().text().split_once("] ").unwrap().1.to_owned());
    let expected = [
        r#""SET" "a" "line\r\n\"\xc3\xa9'""#,
        r#""AUTH" "(redacted)" "(redacted)""#,
        r#""MULTI""#,
        r#""GET" "a""#,
        r#""EXEC""#,
    ];
    assert_eq!(lines, expected);
    monitor.check("RESET => +RESET");
    client.ask("PING");
    monitor.check("ECHO quiet => 'quiet'");
}

#[test]
fn commands_and_errors_are_counted_until_they_are_reset() {
    let node = start("");
    for _ in 0..3 {
        node.client().pipeline([
            vec!["SET", "a", "x"],
            vec!["INCR", "a"],
            vec!["INCR"],
            vec!["CLIENT", "ID"],
            vec!["NOSUCH"],
        ]);
    }
    let mut client = node.client();
    let incr = client.info("commandstats", "cmdstat_incr").unwrap();
    assert!(incr.starts_with("calls=3,usec=") && incr.ends_with("rejected_calls=3,failed_calls=3"), "{incr}");
    assert!(client.info("commandstats", "cmdstat_client|id").unwrap().starts_with("calls=3,"));
    assert_eq!(client.info("errorstats", "errorstat_ERR").as_deref(), Some("count=9"));
    assert_eq!(client.info("default", "cmdstat_incr"), None);
    client.check("CONFIG RESETSTAT => +OK");
    assert_eq!((client.info("all", "cmdstat_incr"), client.figure("total_error_replies")), (None, 0));
}
