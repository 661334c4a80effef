//! Functions through a node.

use tidewall_testclient::scripts::check;
use tidewall_testkit::{Client, Cluster, Reply};

use crate::fleet::{Fleet, standalone};
use crate::guard::REFUSED;
use crate::rig::Talk;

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
