//! Slow scripts, and what other clients meet meanwhile.

use tidewall_testclient::pushes::received;
use tidewall_testclient::scripts::eval;
use tidewall_testkit::{Client, Node, Reply, eventually};

use crate::rig::{Talk, builder, show, start};

const FOR_EVER: &str = "while true do end";

/// Lua that runs for this many milliseconds.
fn spin(millis: u32) -> String {
    format!(
        "local function now() local t = redis.call('TIME') return t[1] * 1000 + t[2] / 1000 end
         local start = now() while now() - start < {millis} do end"
    )
}

/// A busy machine can hold a script up for a short timeout before its first write. It is then rightly stopped.
fn was_stopped_early(reply: &Reply) -> bool {
    matches!(reply, Reply::Error(why) if why.contains("it wrote nothing"))
}

fn has_input(client: &Client) -> bool {
    client.stream().set_nonblocking(true).unwrap();
    let has_input = client.stream().peek(&mut [0]).is_ok();
    client.stream().set_nonblocking(false).unwrap();
    has_input
}

/// Returns once the script has begun and has written.
fn start_writing_script(node: &Node, script: &str) -> Client {
    let mut runner = node.client();
    let mut listener = node.client();
    listener.ask("SUBSCRIBE begun");
    let script = format!("redis.call('INCR', 'runs') redis.call('PUBLISH', 'begun', '') {script}");
    loop {
        runner.send(["EVAL", &script, "0"]);
        eventually("the script writes or ends", || has_input(&listener) || has_input(&runner));
        if has_input(&listener) || !received(&mut listener).is_empty() {
            return runner;
        }
        let reply = runner.read();
        assert!(was_stopped_early(&reply), "{reply:?}");
    }
}

#[test]
fn a_script_that_has_written_runs_past_its_timeout_to_its_end() {
    let node = start("--script-timeout 50ms");
    let client = &mut node.client();
    let transfer =
        format!("redis.call('DECRBY', 'a', 10) {} return redis.call('INCRBY', 'b', 10)", spin(300));
    let reply = (0..100).map(|_| eval(client, &transfer, "0")).find(|reply| !was_stopped_early(reply));
    assert_eq!(reply, Some(Reply::Int(10)));
    client.check("MGET a b => ['-10', '10']");
}

#[test]
fn a_script_among_a_transactions_writes_is_not_stopped() {
    let node = start("--script-timeout 50ms");
    let script = format!("{} return redis.call('INCRBY', 'b', 10)", spin(300));
    let commands = [vec!["MULTI"], vec!["DECRBY", "a", "10"], vec!["EVAL", &script, "0"], vec!["EXEC"]];
    assert_eq!(show(&node.client().pipeline(commands)[3]), "[-10, 10]");
}

#[test]
fn others_get_busy_and_may_shut_down_without_saving_even_with_one_thread() {
    let node = builder().flags(["--threads", "1", "--script-timeout", "100ms", "--save", "1 1"]).start();
    let mut early = node.client();
    early.check("PING => +PONG");
    let _runner = start_writing_script(&node, FOR_EVER);
    early.check("GET runs => -BUSY Redis is busy running a script. ...");
    let mut late = node.client();
    late.check(
        "PING => -BUSY ...
        SCRIPT KILL => -UNKILLABLE ...
        MULTI => +OK
        INCR runs => -BUSY ...
        EXEC => -EXECABORT ...
        SHUTDOWN => -BUSY ...",
    );
    late.send(["SHUTDOWN", "NOSAVE"]);
    assert!(node.wait().success());
    assert!(!node.folder().join("dump.rdb").exists());
}

#[test]
fn script_kill_stops_a_script_that_has_not_written() {
    let node = builder().flags(["--threads", "1", "--script-timeout", "60s"]).start();
    let mut runner = node.client();
    let mut killer = node.client();
    killer.check("SCRIPT KILL => -NOTBUSY ...");
    runner.send(["EVAL", "while true do pcall(function() while true do end end) end", "0"]);
    eventually("the script is killed", || killer.ask("SCRIPT KILL") == Reply::ok());
    assert!(show(&runner.read()).starts_with("-ERR Script killed by user with SCRIPT KILL..."));
    killer.check("SCRIPT KILL => -NOTBUSY ...\nEVAL return(1) 0 => 1");
}

#[test]
fn a_ttl_counts_from_after_the_wait() {
    let node = start("--script-timeout 60s");
    let mut others: Vec<_> = (0..4).map(|_| node.client()).collect();
    let mut runner = start_writing_script(&node, &format!("{} return now()", spin(1000)));
    runner.send(["SET", "own", "me", "PX", "60000"]);
    for (number, other) in others.iter_mut().enumerate() {
        other.send(["SET", &format!("lock:{number}"), "me", "NX", "PX", "60000"]);
    }
    let ended = runner.read().int();
    runner.read();
    for (number, other) in others.iter_mut().enumerate() {
        assert_eq!(other.read(), Reply::ok());
        assert!(other.ask(&format!("PEXPIRETIME lock:{number}")).int() >= ended + 59_990);
    }
    let script = format!("{} return now()", spin(200));
    let replies = runner.pipeline([vec!["EVAL", &script, "0"], vec!["PSETEX", "own", "60000", "me"]]);
    assert!(runner.ask("PEXPIRETIME own").int() >= replies[0].int() + 59_990);
}

#[test]
fn a_blocked_client_is_served_after_the_slow_script_that_filled_its_list() {
    let node = start("--script-timeout 50ms");
    let mut waiter = node.client();
    let mut other = node.client();
    waiter.send(["BLPOP", "jobs", "0"]);
    eventually("it is blocked", || other.figure("blocked_clients") == 1);
    let script = format!("redis.call('RPUSH', 'jobs', 'a') {} redis.call('LPUSH', 'jobs', 'b')", spin(400));
    let mut runner = start_writing_script(&node, &script);
    other.ask("PING");
    runner.read();
    assert_eq!(show(&waiter.read()), "['jobs', 'b']");
}

#[test]
fn past_the_threshold_a_function_is_shown_and_is_killed_only_as_a_function() {
    let node =
        builder().flags(["--threads", "1", "--script-timeout", "60s", "--lua-time-limit", "10"]).start();
    let mut runner = node.client();
    let mut other = node.client();
    let library = format!("#!lua name=slow\nredis.register_function('Spin', function() {FOR_EVER} end)");
    runner.call(["FUNCTION", "LOAD", &library]);
    runner.send(["FCALL", "spin", "1", "key"]);
    eventually("it is busy", || other.ask("PING").error_code() == Some("BUSY"));
    other.check(
        "PING => -BUSY ... FUNCTION KILL or SHUTDOWN NOSAVE.
        FUNCTION STATS => ['running_script', ['name', 'Spin', 'command', ['FCALL', 'spin', '1', 'key'], 'duration_ms', ...
        FUNCTION FLUSH => -BUSY ...
        SCRIPT KILL => -BUSY ... FUNCTION KILL or SHUTDOWN NOSAVE.
        FUNCTION KILL => +OK",
    );
    assert!(show(&runner.read()).starts_with("-ERR Script killed by user"));

    runner.send(["EVAL", FOR_EVER, "0"]);
    eventually("it is busy", || other.ask("PING").error_code() == Some("BUSY"));
    other.check(
        "FUNCTION STATS => -BUSY ... SCRIPT KILL or SHUTDOWN NOSAVE.
        FUNCTION KILL => -BUSY ... SCRIPT KILL or SHUTDOWN NOSAVE.
        SCRIPT KILL => +OK",
    );
    assert!(show(&runner.read()).starts_with("-ERR Script killed by user"));
    other.check("FUNCTION STATS => ['running_script', nil, ...\nFUNCTION KILL => -NOTBUSY ...");
}
