//! Functions through a node, and scripts that name source keys without declaring them.

use fastrand::Rng;
use tidewall_testclient::scripts::{check, eval};
use tidewall_testkit::{Client, Cluster, Redis, Reply};

use crate::fleet::{Fleet, standalone};
use crate::rig::{Talk, show};

const REFUSED: &str = "-ERR 'page:1' is a key of source 'page'...";

/// Its function `read` gives `version`, and the value of its key.
fn load(client: &mut Client, library: &str, version: u32) {
    let code = format!(
        "#!lua name={library}\nredis.register_function{{function_name = 'read', flags = {{'no-writes'}}, \
         callback = function(keys) return {{{version}, redis.call('get', keys[1])}} end}}"
    );
    assert_eq!(client.call(["FUNCTION", "LOAD", "REPLACE", &code]), Reply::bulk(library));
}

#[test]
fn a_function_runs_where_its_keys_are_and_always_as_the_shared_redis_has_it() {
    let (redis, fleet) = standalone(2);
    let [mut a, mut b] = fleet.clients();
    b.check("SET k v => +OK\nFCALL read 1 page:1 => -ERR Function not found");
    for version in 1..4 {
        load(&mut a, "mine", version);
        b.check_pipelined(&format!(
            "FCALL read 1 k => [{version}, 'v']
            FCALL_RO READ 1 page:{version} => [{version}, '/{version}']
            GET k => 'v'"
        ));
    }
    redis.run("FUNCTION DELETE mine");
    load(&mut redis.client(), "moved", 4);
    b.check(
        "HELLO 3 => {...}
        MULTI => +OK
        FCALL read 1 page:9 => +QUEUED
        FCALL read 1 k => +QUEUED
        EXEC => [[4, '/9'], [4, 'v']]
        FCALL read 2 k page:1 => -ERR FCALL cannot take both...
        FUNCTION STATS => {'running_script': nil, 'engines': {'LUA': {'libraries_count': 1, 'functions_count': 1}}}
        SAVE => +OK",
    );
    assert!(std::fs::read(fleet.nodes[1].folder().join("dump.rdb")).unwrap().starts_with(b"REDIS0009"));
    a.check("FUNCTION FLUSH => +OK");
    b.check("FCALL read 1 page:1 => -ERR Function not found");
}

#[test]
fn without_the_shared_redis_a_node_runs_the_functions_that_it_has() {
    let (redis, fleet) = standalone(2);
    let [mut a, mut b] = fleet.clients();
    load(&mut a, "mine", 1);
    a.check("FCALL read 1 page:1 => [1, '/1']");
    redis.kill();
    a.check("FCALL read 1 page:2 => [1, '/2']\nFCALL read 1 k => -BACKENDDOWN...");
    b.check("FCALL read 1 page:2 => -BACKENDDOWN...");
}

#[test]
fn on_a_cluster_every_primary_has_each_library() {
    let cluster = Cluster::start();
    let fleet = Fleet::over(&cluster.url(), 1);
    let [mut client] = fleet.clients();
    load(&mut client, "mine", 1);
    let Reply::Bulk(payload) = client.ask("FUNCTION DUMP") else { panic!("no payload") };
    client.check("FUNCTION DELETE mine => +OK\nFCALL read 1 c => -ERR Function not found");
    assert_eq!(client.call([&b"FUNCTION"[..], b"RESTORE", &payload]), Reply::ok());
    client.check(
        "MSET a 1 b 2 c 3 => +OK
        FCALL read 1 a => [1, '1']
        FCALL read 1 b => [1, '2']
        FCALL read 1 c => [1, '3']
        FCALL read 1 page:1 => [1, '/1']
        FCALL read 2 a b => -CROSSSLOT...",
    );
    check(&mut client, "1 a 1", &format!("return redis.call('get', 'page:' .. ARGV[1]) => {REFUSED}"));
}

#[test]
fn a_script_in_the_shared_redis_is_refused_the_source_keys_that_it_did_not_declare() {
    for redis in [Redis::start(), Redis::start_recent(&[])] {
        let fleet = Fleet::over(&redis.url(), 1);
        let [mut client] = fleet.clients();
        check(
            &mut client,
            "1 k 1",
            &format!(
                "return redis.call('get', 'page:1') => {REFUSED}
                return redis.call('mget', KEYS[1], 'page:' .. ARGV[1]) => {REFUSED}
                #!lua⏎redis.setresp(3) return redis.call('set', ('page:%d'):format(1), 'stray') => {REFUSED}
                return {{redis.pcall('del', 'page:1')}} => [{REFUSED}
                redis.call('select', 1) return redis.call('set', 'page:1', 'plain') => +OK
                redis.call('rpush', KEYS[1], 'page:1') return redis.call('lrange', KEYS[1], 0, -1) => ['page:1']
                return {{redis.call('publish', 'page:1', 'x'), redis.call('incr', 'page:1:views')}} => [0, 1]
                #!lua flags=no-writes⏎return redis.call('del', 'page:1:views') => -ERR Write commands are not allowed ...
                -- page:⏎⏎error('mine') => -ERR user_script:3: mine ..."
            ),
        );
        check(&mut client, "0 page:1", &format!("return redis.call('exists', ARGV[1]) => {REFUSED}"));
        client.check(&format!(
            "EVAL_RO return(redis.call('get','page:1')) 0 => {REFUSED}
            FCALL any 1 k page:1 => {REFUSED}
            MULTI => +OK
            EVAL return(redis.call('get','page:1')) 0 => +QUEUED
            EXEC => [{REFUSED}"
        ));
        redis.client().check("EXISTS page:1 => 0");
    }
}

#[test]
fn a_cached_script_is_guarded_through_every_node_or_else_is_asked_for() {
    let (redis, mut fleet) = standalone(1);
    let [mut first] = fleet.clients();
    let loaded = first.ask("SCRIPT LOAD return(redis.call('get','page:'..ARGV[1]))").text().to_owned();
    let script = "return(redis.call('get',ARGV[1]))";
    let direct = redis.run(&format!("SCRIPT LOAD {script}")).text().to_owned();
    for mut client in [fleet.grow(), first] {
        client.check(&format!(
            "EVALSHA {loaded} 0 1 => {REFUSED}
            EVALSHA_RO {loaded} 0 1:views => nil
            EVALSHA {direct} 0 k => nil
            EVALSHA {direct} 0 page:1 => -NOSCRIPT...
            EVAL {script} 0 k => nil
            EVALSHA {direct} 0 page:1 => {REFUSED}"
        ));
    }
}

#[test]
fn the_guard_matches_keys_as_the_node_does() {
    let redis = Redis::start();
    let source = |name: &str, key: &str| {
        format!("[sources.{name}]\nkey = '{key}'\norigin = 'site'\npath = '/{{a}}'\n")
    };
    let sources =
        [("int", "n:{a:int}"), ("two", "t:{a}-{b:int}%"), ("id", "u:{a:uuid}-x"), ("rest", "r:{a:rest}")];
    let settings: String = sources.iter().map(|(name, key)| source(name, key)).collect();
    let leased = "[sources.leased]\nkey = 'r:0:{a}'\nlease = '1s'";
    let fleet = Fleet::with(&redis.url(), 1, &format!("lease = '1s'\n{settings}{leased}"));
    let [mut client] = fleet.clients();
    let starts = ["n:", "t:", "t:a-", "u:", "u:01234567-89ab-cdef-0123-456789abcdef", "r:", "r:0:", "page:"];
    let pieces = ["0", "7", "-", "-x", "%", ":", "a"];
    let rng = &mut Rng::with_seed(1);
    let mut refusals = 0;
    for _ in 0..1000 {
        let tail: String = (0..rng.usize(..4)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        let key = format!("{}{tail}", starts[rng.usize(..starts.len())]);
        let is_local = show(&client.call(["RENAME", "none", &key])).contains("key of source");
        let reply = eval(&mut client, "return redis.call('exists', ARGV[1])", &format!("0 {key}"));
        assert_eq!(show(&reply).contains("is a key of source"), is_local, "{key}: {reply:?}");
        refusals += usize::from(is_local);
    }
    assert!((100..900).contains(&refusals), "{refusals}");
}
