//! Functions that name source keys without declaring them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use tidewall_testkit::{Client, Cluster, Redis, Reply, eventually};

use crate::fleet::{Fleet, standalone, without_sources};
use crate::guard::REFUSED;
use crate::rig::{Talk, show};

/// `follow` reads the key that its own key names.
fn library(version: u32) -> String {
    format!(
        "#!lua name=mine
local calls, call, level = 0, nil, redis.LOG_NOTICE
redis.register_function{{
    function_name = 'follow', description = 'Follows', flags = {{'no-writes'}},
    callback = function(keys)
        call = call or redis.call
        local value = call('get', call('get', keys[1]))
        return value
    end,
}}
redis.register_function('Count', function(keys, args) calls = calls + 1 return {{calls, level, keys, args}} end)
redis.register_function('bump', function(keys)
    return redis.call('incr', keys[1])
end)
redis.register_function('version', function() return {version} end)"
    )
}

fn load(client: &mut Client, version: u32) {
    assert_eq!(client.call(["FUNCTION", "LOAD", "REPLACE", &library(version)]), Reply::bulk("mine"));
}

/// Redis lists functions in no fixed order.
fn sorted_words(reply: &Reply) -> Vec<String> {
    let mut words: Vec<_> =
        show(reply).split([',', '[', ']', '{', '}']).map(|word| word.trim().into()).collect();
    words.sort();
    words
}

#[test]
fn a_function_is_refused_the_source_keys_that_it_did_not_declare() {
    for redis in [Redis::start(), Redis::start_recent(&[])] {
        let fleet = Fleet::over(&redis.url(), 1);
        let [mut client] = fleet.clients();
        load(&mut client, 1);
        client.check("MSET pointer page:1 k pointer => +OK");
        redis.client().check("FCALL follow 1 pointer => nil\nFCALL count 0 a => [1, 2, [], ['a']]");
        client.check(&format!(
            "FCALL follow 1 pointer => {REFUSED}script: follow, on @user_function:7.
            FCALL_RO FOLLOW 1 k => 'page:1'
            FCALL count 1 k page:1 => [2, 2, ['k'], ['page:1']]
            MULTI => +OK
            FCALL follow 1 pointer => +QUEUED
            EXEC => [{REFUSED}"
        ));
        redis.client().check("FCALL follow 1 pointer => nil");
    }
}

#[test]
fn clients_see_libraries_as_they_loaded_them() {
    let (_redis, fleet) = standalone(1);
    let plain = Redis::start();
    let replies = |mut client: Client| {
        client.check("SET k text => +OK");
        load(&mut client, 1);
        let mut replies = Vec::new();
        for code in [
            &library(2),
            "#!lua name=other\nredis.register_function('bump', function() end)",
            "#!lua name=other\n\nredis.register_function('a-b', function() end)",
            "#!lua name=other\n\nredis.register_function{function_name = 'f', callback = function() end, x = 1}",
            "#!lua name=other\n\nredis.register_function{function_name = 'f'}",
            "#!lua name=other\n\nreturn +",
            "#!lua name=other\n",
            "#!lua name=other",
            "return 1",
        ] {
            replies.push(client.call(["FUNCTION", "LOAD", code]));
        }
        let commands = "FUNCTION LIST;FUNCTION LIST WITHCODE;FUNCTION LIST LIBRARYNAME x*;FUNCTION LIST X;FUNCTION STATS;\
                        FCALL bump 1 k;FCALL_RO bump 1 k;FCALL bump 2 k;FCALL none 0;FCALL count 0 a";
        for protocol in ["2", "3"] {
            client.call(["HELLO", protocol]);
            replies.extend(commands.split(';').map(|command| client.ask(command)));
        }
        let Reply::Bulk(payload) = client.ask("FUNCTION DUMP") else { panic!("no payload") };
        replies.push(client.call([&b"FUNCTION"[..], b"RESTORE", &payload]));
        replies.push(client.call([&b"FUNCTION"[..], b"RESTORE", &payload[1..]]));
        (replies, payload)
    };
    let (ours, our_payload) = replies(fleet.nodes[0].client());
    let (theirs, their_payload) = replies(plain.client());
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert_eq!(sorted_words(ours), sorted_words(theirs));
    }

    let [mut client] = fleet.clients();
    client.check("SET pointer page:1 => +OK");
    for (mut client, payload) in [(plain.client(), our_payload), (client, their_payload)] {
        assert_eq!(client.call([&b"FUNCTION"[..], b"RESTORE", &payload, b"FLUSH"]), Reply::ok());
        assert_eq!(client.ask("FUNCTION LIST WITHCODE").items()[0].items()[7], Reply::bulk(library(1)));
    }
    fleet.nodes[0].client().check(&format!("FCALL follow 1 pointer => {REFUSED}"));
}

#[test]
fn a_library_that_was_loaded_directly_gets_its_guard_when_it_is_called() {
    let (redis, fleet) = standalone(2);
    let [mut a, mut b] = fleet.clients();
    a.check("SET pointer page:1 => +OK");
    load(&mut redis.client(), 1);
    a.check_pipelined(&format!("FCALL follow 1 pointer => {REFUSED}\nFCALL version 0 => 1\nPING => +PONG"));
    load(&mut redis.client(), 2);
    a.check(&format!("FCALL version 0 => 2\nFCALL follow 1 pointer => {REFUSED}"));

    load(&mut redis.client(), 3);
    a.check_pipelined(
        "FCALL version 0 => -ERR function 'version' did not run...call it again
        GET pointer => 'page:1'",
    );
    a.check("FCALL version 0 => 3");

    // The transaction that guards the library must not end the client's watch.
    load(&mut redis.client(), 4);
    a.check("WATCH k => +OK\nMULTI => +OK\nFCALL version 0 => +QUEUED");
    b.check("SET k 1 => +OK");
    assert_eq!(show(&a.ask("EXEC")), "nil");

    // Code that was taken from Redis with its guard gets no second one.
    let guarded = redis.run("FUNCTION LIST WITHCODE").items()[0].items()[7].clone();
    assert_eq!(b.call(["FUNCTION", "LOAD", "REPLACE", guarded.text()]), Reply::bulk("mine"));
    assert_eq!(redis.run("FUNCTION LIST WITHCODE").items()[0].items()[7], guarded);

    redis.run("FUNCTION FLUSH");
    a.check_pipelined("FCALL version 0 => -ERR Function not found\nGET k => '1'");
    load(&mut redis.client(), 5);
    redis.run("CONFIG SET maxmemory 1");
    a.check(
        "FCALL follow 1 pointer => -ERR function 'follow' did not run: its library lacks the guard...OOM command not allowed when used memory > 'maxmemory'.",
    );
}

#[test]
fn guarding_a_library_never_undoes_a_direct_change() {
    let (redis, fleet) = standalone(1);
    let [mut client] = fleet.clients();
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..100_000).take_while(|_| !is_done.load(Relaxed)) {
                client.ask("FCALL version 0");
            }
        });
        let mut direct = redis.client();
        for version in (0..60).step_by(2) {
            load(&mut direct, version);
            // Some of these land between the node's reading and its writing.
            thread::sleep(Duration::from_micros(u64::from(version) * 50));
            load(&mut direct, version + 1);
            eventually("the last change stands, and is guarded", || {
                direct.call(["FCALL", "__tidewall1_version", "0", "^$", "0 0"])
                    == Reply::Int((version + 1).into())
            });
        }
        is_done.store(true, Relaxed);
    });
}

#[test]
fn functions_are_guarded_by_the_patterns_of_the_moment_on_every_primary() {
    let cluster = Cluster::start();
    let fleet = Fleet::over(&cluster.url(), 1);
    let [mut client] = fleet.clients();
    fleet.reload(without_sources);
    load(&mut client, 1);
    client.check("MSET a page:1 b page:1 c page:1 d item:1 => +OK");
    fleet.reload(str::to_owned);
    client
        .check_pipelined(&["a", "b", "c"].map(|key| format!("FCALL follow 1 {key} => {REFUSED}")).join("\n"));
    client.check("FCALL count 1 d => [1, 2, ['d'], []]");
    fleet.reload(|config| config.replace("page:", "item:"));
    client.check("FCALL follow 1 d => -ERR 'item:1' is a key...\nFCALL count 1 d => [2, 2, ['d'], []]");
    fleet.reload(without_sources);
    client.check("FCALL count 1 d => [3, 2, ['d'], []]");
}
