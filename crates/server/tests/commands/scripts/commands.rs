//! The commands that run and manage scripts.

use tidewall_testclient::scripts::{check, eval};
use tidewall_testclient::{Reply, Talk};

use crate::rig::start;

#[test]
fn a_scripts_database_and_protocol_do_not_outlast_it() {
    let node = start("");
    let client = &mut node.client();
    client.check("SELECT 2 => +OK\nSET a two => +OK");
    check(
        client,
        "0",
        "redis.setresp(3) redis.call('select', 1) redis.call('set', 'a', 1) error('x') => -ERR ...",
    );
    client.check("GET a => 'two'\nHGETALL none => []");
    assert!(client.ask("CLIENT INFO").text().contains(" db=2 "));
}

#[test]
fn flags_decide_whether_a_script_may_write() {
    let node = start("");
    let client = &mut node.client();
    let refused = "ERR Can not execute a script with write flag using *_ro command.";
    assert_eq!(client.call(["EVAL_RO", "#!lua\nreturn 1", "0"]), Reply::Error(refused.into()));
    assert_eq!(client.call(["EVAL_RO", "#!lua flags=no-writes\nreturn 1", "0"]), Reply::Int(1));
    client.check("SET a 1 => +OK\nCONFIG SET maxmemory 1 => +OK");
    check(
        client,
        "0",
        "#!lua⏎return 1 => -OOM ...
        #!lua flags=allow-oom⏎return redis.call('get', 'a') => '1'
        #!lua flags=no-writes⏎return redis.call('publish', 'c', 1) => -ERR Write commands are not allowed ...
        return redis.call('set', 'b', string.rep('x', 100000)) => -OOM ...
        return redis.call('del', 'a') => 1",
    );
}

#[test]
fn a_scripts_write_spoils_a_watch_and_wakes_a_blocked_client() {
    let node = start("");
    let mut watcher = node.client();
    let mut waiter = node.client();
    let mut client = node.client();
    watcher.check("WATCH a => +OK\nMULTI => +OK");
    waiter.send(["BLPOP", "jobs", "0"]);
    let script =
        "redis.call('set', 'a', 1) redis.call('rpush', 'jobs', 'x') return redis.call('llen', 'jobs')";
    assert_eq!(eval(&mut client, script, "0"), Reply::Int(1));
    assert_eq!(waiter.read().items(), [Reply::bulk("jobs"), Reply::bulk("x")]);
    watcher.check("EXEC => nil");
}

#[test]
fn a_returned_error_is_counted() {
    let node = start("");
    let client = &mut node.client();
    check(client, "0", "return redis.error_reply('MINE why') => -MINE why");
    assert_eq!(client.info("errorstats", "errorstat_MINE").as_deref(), Some("count=1"));
}

#[test]
fn a_script_has_only_its_users_rights() {
    let node = start("");
    let client = &mut node.client();
    client.check("ACL SETUSER bob on >secret +@scripting +get ~own:* => +OK\nAUTH bob secret => +OK");
    check(
        client,
        "0",
        "return redis.call('get', 'own:1') => nil
        return redis.call('get', 'other') => -ERR ACL failure in script: ...
        return redis.call('set', 'own:1', 1) => -ERR ACL failure in script: ...
        return {redis.acl_check_cmd('get', 'own:1'), redis.acl_check_cmd('get', 'other')} => [1, nil]",
    );
}

#[test]
fn what_a_run_does_to_its_inputs_does_not_reach_the_next() {
    let node = start("");
    let client = &mut node.client();
    let script = "local seen = {getmetatable(ARGV) and 'metatable' or nil}
        for key, value in pairs(ARGV) do seen[#seen + 1] = key .. '=' .. value end
        loadstring(KEYS[1])()
        return table.concat(seen, ' ')";
    let changes = [
        "",
        "ARGV.extra = 1",
        "ARGV[9] = 1",
        "ARGV[1] = nil",
        "table.remove(ARGV)",
        "table.insert(ARGV, 'c')",
        "setmetatable(ARGV, {})",
        "",
    ];
    for change in changes {
        assert_eq!(client.call(["EVAL", script, "1", change, "a", "b"]), Reply::bulk("1=a 2=b"), "{change}");
    }
    assert_eq!(client.call(["EVAL", script, "1", "ARGV.extra = 1"]), Reply::bulk(""));
    assert_eq!(client.call(["EVAL", script, "1", ""]), Reply::bulk(""));
}
