//! Functions give the replies that they give on a real Redis.

use fastrand::Rng;
use tidewall_testkit::{Client, Reply};

use crate::oracle::Oracle;
use crate::rig::{Talk, builder, show, words};

/// Redis lists libraries and their functions in no set order.
fn listing(client: &mut Client, options: &str) -> Vec<String> {
    let describe = |library: &Reply| {
        let mut functions: Vec<_> = library.field("functions").unwrap().items().iter().map(show).collect();
        functions.sort();
        format!(
            "{:?} {functions:?}",
            ["library_name", "engine", "library_code"].map(|name| library.field(name))
        )
    };
    let mut libraries: Vec<_> =
        client.ask(&format!("FUNCTION LIST {options}")).items().iter().map(describe).collect();
    libraries.sort();
    libraries
}

/// Loads each line as a library on both servers, and calls its function `f`. In a line, `⏎` ends a line of code.
#[track_caller]
fn assert_agreement(libraries: impl Iterator<Item = String> + Clone) {
    let mut oracle = Oracle::start_recent();
    let mut differences = Vec::new();
    for protocol in ["2", "3"] {
        for code in libraries.clone().map(|line| line.trim().replace('⏎', "\n")) {
            let [ours, theirs] = oracle.clients.each_mut().map(|client| {
                client.pipeline([["HELLO", protocol], ["FUNCTION", "FLUSH"], ["FLUSHALL", "SYNC"]]);
                let loaded = client.call(["FUNCTION", "LOAD", &code]);
                let calls =
                    ["FCALL f 2 a b 7 text", "FCALL F 0", "FCALL_RO f 1 a"].map(|call| client.ask(call));
                (loaded, calls, listing(client, "WITHCODE"), client.ask("FUNCTION LIST LIBRARYNAME none"))
            });
            if ours != theirs {
                differences.push(format!("{code}\n  gave  {ours:?}\n  Redis {theirs:?}"));
            }
        }
        assert!(differences.is_empty(), "RESP{protocol}:\n{}", differences.join("\n"));
    }
}

#[test]
fn first_lines_are_read_as_in_redis() {
    let lines = [
        "#!lua name=a",
        "#!LUA NAME=A_1",
        "#!lua  name=\"a\"\r",
        "#!lua name='a",
        "#!lua",
        "#! name=a",
        "#!js name=a",
        "#!lua name=",
        "#!lua name=a-b",
        "#!js name=a-b",
        "#!lua name=a name=b",
        "#!lua name=a flags=no-writes",
        " #!lua name=a",
        "",
    ];
    let libraries = lines.map(|line| format!("{line}⏎redis.register_function('f', function() return 1 end)"));
    assert_agreement(libraries.into_iter().chain(["#!lua name=a".into()]));
}

#[test]
fn a_library_registers_and_fails_as_in_redis() {
    let codes = r"
        return 1
        return math.pi
        return getmetatable('')
        return _G
        return redis.call('ping')
        redis.setresp(3)
        fresh = 1
        redis.more = 1
        redis.log(1)
        redis.log(redis.LOG_DEBUG, 'loading') local n = redis.REDIS_VERSION_NUM redis.register_function('f', function() return n > 0 end)
        redis.register_function()
        redis.register_function('f')
        redis.register_function('f', f, 3)
        redis.register_function({}, f)
        redis.register_function('f', 'text')
        redis.register_function('', f)
        redis.register_function('a b', f)
        redis.register_function(7, f)
        redis.register_function('f', f) redis.register_function('f', f)
        redis.register_function('g' .. 1, f) redis.register_function(('F'):lower(), f)
        redis.register_function{}
        redis.register_function{function_name = 'f'}
        redis.register_function{function_name = f}
        redis.register_function{callback = 1}
        redis.register_function{description = {}}
        redis.register_function{[f] = 1}
        redis.register_function{other = 1}
        redis.register_function{flags = 'no-writes'}
        redis.register_function{flags = {'other'}}
        redis.register_function{flags = {f}}
        redis.register_function{FUNCTION_NAME = 'f', Callback = f, description = 1/3, flags = {'no-cluster', 'NO-WRITES'}}
        redis.register_function{function_name = 'f', callback = f, flags = {'allow-cross-slot-keys', 'allow-stale', 'allow-oom'}}
        local early = redis redis.register_function('f', function() early.register_function('g', f) end)
        local early = redis redis.register_function('f', function() early.math = math end)
        local function count(...) return arg.n end local n = count(1, 2) redis.register_function('f', function() return n end)";
    assert_agreement(
        codes.trim().lines().map(|code| format!("#!lua name=a⏎local function f() return 1 end {code}")),
    );
}

#[test]
fn a_function_runs_as_in_redis() {
    let bodies = r"
        return {keys, args, #keys}
        kept[#kept + 1] = args return kept
        return {redis.pcall('set', keys[1] or 'c', 1), redis.call('mget', 'a', 'c')}
        redis.setresp(3) return {redis.call('hgetall', 'none'), true}
        return {cjson.encode({1/3}), math.floor(2.5), string.len('abc'), tostring(2^53), bit.band(3, 5), type(os.clock())}
        return loadstring('return redis.call([[ping]])')()
        kept.next = kept.next or coroutine.wrap(function() while true do coroutine.yield(redis.call('ping')) end end) return kept.next()
        return KEYS
        fresh = 1
        getmetatable(_G).__index = {}
        redis.register_function('g', function() end)
        ⏎⏎error('mine')
        redis.call('nosuch')
        return {redis.pcall('fcall', 'f', 0), redis.pcall('function', 'list'), redis.pcall('function', 'flush')}";
    let library = |(body, flags): (&str, &str)| {
        format!(
            "#!lua name=a⏎local kept = {{}} redis.register_function{{function_name = 'f', flags = {{{flags}}}, \
             callback = function(keys, args) {body} end}}"
        )
    };
    assert_agreement(bodies.trim().lines().flat_map(|body| [(body, ""), (body, "'no-writes'")]).map(library));
}

fn random_command(rng: &mut Rng, version: usize) -> Vec<String> {
    let mut pick = |options: &[&'static str]| options[rng.usize(..options.len())];
    let library = pick(&["one", "two", "Two"]);
    let function = pick(&["f", "g", "G", "h"]);
    let code = format!(
        "#!lua name={library}\nlocal calls = 0 redis.register_function{{function_name = '{function}', flags = {{{}}}, \
         callback = function(keys) calls = calls + 1 return {{{version}, calls, redis.pcall('incr', keys[1])}} end}}",
        pick(&["", "'no-writes'"]),
    );
    let line = pick(&[
        "FUNCTION LOAD code",
        "FUNCTION LOAD REPLACE code",
        "FUNCTION LOAD replace REPLACE code",
        "FUNCTION LOAD WHAT code",
        "FUNCTION DELETE library",
        "FUNCTION STATS",
        "FUNCTION KILL",
        "FUNCTION FLUSH mode",
        "FUNCTION FLUSH SYNC SYNC",
        "FUNCTION LIST WITHCODE WITHCODE",
        "FUNCTION LIST LIBRARYNAME a LIBRARYNAME b",
        "FUNCTION RESTORE bad policy",
        "FUNCTION RESTORE a b c",
        "FCALL function 1 a",
        "FCALL function 1 a",
        "FCALL function 1 a",
        "FCALL_RO function 1 a",
        "FCALL function count a",
        "COMMAND GETKEYS FCALL function 1 a b",
        "FLUSHALL",
    ]);
    let expand = |word| match word {
        "code" => code.as_str(),
        "library" => library,
        "function" => function,
        "mode" => pick(&["ASYNC", "WHAT", "WHAT"]),
        "policy" => pick(&["FLUSH", "WHAT"]),
        "count" => pick(&["0", "2", "-1", "x", "9223372036854775807"]),
        word => word,
    };
    words(line).into_iter().map(expand).map(String::from).collect()
}

/// Now and then each server restores what the other dumped a while before.
#[test]
fn the_commands_agree_with_redis() {
    let mut oracle = Oracle::start_recent();
    for seed in 0..4 {
        let rng = &mut Rng::with_seed(seed);
        let mut payloads = oracle.clients.each_mut().map(|client| {
            client.pipeline([["HELLO", ["2", "3"][seed as usize % 2]], ["FUNCTION", "FLUSH"]]);
            client.ask("FUNCTION DUMP")
        });
        for step in 0..300 {
            let command = random_command(rng, step);
            let [ours, theirs] = oracle.clients.each_mut().map(|client| client.call(&command));
            assert_eq!(ours, theirs, "seed {seed}, step {step}: {command:?}");
            if step % 10 == 0 {
                let policy = ["APPEND", "replace", "FLUSH"][rng.usize(..3)];
                let [ours, theirs] = [0, 1].map(|index| {
                    let client = &mut oracle.clients[index];
                    let Reply::Bulk(payload) = &payloads[1 - index] else { panic!("no payload") };
                    let dumped = client.ask("FUNCTION DUMP");
                    let reply = client.call([&b"FUNCTION"[..], b"RESTORE", payload, policy.as_bytes()]);
                    // Of several clashes, either may be named.
                    let outcome = show(&reply).split(' ').take(2).collect::<String>();
                    (dumped, (outcome, listing(client, "WITHCODE"), listing(client, "LIBRARYNAME T*")))
                });
                assert_eq!(ours.1, theirs.1, "seed {seed}, step {step}: {policy}");
                payloads = [ours.0, theirs.0];
            }
        }
    }
}

#[test]
fn a_library_has_one_state_whichever_thread_calls_it() {
    let node = builder().flags(["--threads", "4"]).start();
    let library = "#!lua name=a\nlocal seen = {} \
        redis.register_function('note', function(_, args) seen[#seen + 1] = args return #seen end)";
    node.client().call(["FUNCTION", "LOAD", library]);
    let mut counts: Vec<_> = std::thread::scope(|scope| {
        let calls =
            |mut client: Client| (0..200).map(|_| client.ask("FCALL note 0 x").int()).collect::<Vec<_>>();
        let threads = [(); 6].map(|()| node.client()).map(|client| scope.spawn(move || calls(client)));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    counts.sort_unstable();
    assert!(counts.into_iter().eq(1..=1200));
}
