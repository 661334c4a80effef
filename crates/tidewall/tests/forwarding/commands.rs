//! Which commands go where.

use tidewall_testkit::{Redis, Reply, eventually};

use crate::fleet::{Fleet, scan_all, sorted, standalone};
use crate::rig::{MB, Talk, resident};

#[test]
fn other_keys_are_the_shared_redis_s_and_replies_keep_their_order() {
    let (redis, fleet) = standalone(2);
    let [mut a, mut b] = fleet.clients();
    a.check_pipelined(
        "INCR n => 1
        GET page:1 => '/1'
        INCR n => 2
        PING => +PONG
        NOSUCH => -ERR unknown command...
        SELECT 2 => +OK
        INCR n => 1
        DEL page:1 => 0
        SELECT 0 => +OK
        DEL page:1 => 1
        GET n => '2'
        QUIT => +OK",
    );
    assert!(a.is_closed());
    b.check("GET n => '2'");
    redis.client().check("GET n => '2'\nEXISTS page:1 => 0\nSELECT 2 => +OK\nGET n => '1'");
}

#[test]
fn a_client_that_has_stopped_sending_or_turned_replies_off_is_served() {
    let (_redis, fleet) = standalone(1);
    let [mut client] = fleet.clients();
    client.send_raw("CLIENT REPLY OFF\r\nINCR n\r\nDEL page:1\r\nCLIENT REPLY ON\r\nCLIENT REPLY SKIP\r\nINCR n\r\nINCR n\r\n");
    client.stream().shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!([client.read(), client.read()], [Reply::ok(), Reply::Int(3)]);
    assert!(client.is_closed());
}

#[test]
fn the_writes_of_a_client_that_does_not_wait_for_replies_are_not_lost() {
    let (redis, fleet) = standalone(1);
    (0..20).for_each(|_| fleet.nodes[0].client().send_raw("PING\r\nINCR n\r\nINCR n\r\n"));
    eventually("all have run", || redis.run("GET n") == Reply::bulk("40"));
}

#[test]
fn lists_of_both_kinds_of_key_are_split_and_other_mixtures_refused() {
    let (_redis, fleet) = standalone(1);
    fleet.nodes[0].client().check(
        "MSET a 1 page:2 mine b 2 => +OK
        MGET page:1 a none page:2 b => ['/1', '1', nil, 'mine', '2']
        EXISTS a page:1 page:9 a => 3
        TOUCH b page:2 => 2
        DEL a page:2 none => 2
        MGET a page:2 => [nil, '/2']
        MSET a 1 page:2 => -ERR wrong number...
        MSETNX a 1 page:3 x => -ERR MSETNX cannot take both...
        RENAME b page:3 => -ERR RENAME cannot be used on a key of source...
        SELECT 1 => +OK
        SET page:3 x => +OK
        MOVE page:3 0 => -ERR MOVE cannot be used on a key of source...
        SWAPDB 0 1 => -ERR a database that has sources...
        SWAPDB 1 2 => +OK
        EXISTS page:3 => 0",
    );
}

#[test]
fn tidewall_s_own_keys_are_hidden_and_refused() {
    let (redis, fleet) = standalone(1);
    let [mut client] = fleet.clients();
    redis.client().fill("tw:test", 30, 1, "");
    client.check(
        "RANDOMKEY => nil
        DBSIZE => 0
        SET a 1 => +OK
        RANDOMKEY => 'a'
        GET page:1 => '/1'
        DBSIZE => 2
        GET tw:test:1 => -ERR 'tw:test:1' is reserved...
        DEL a tw:test:1 => -ERR 'tw:test:1' is reserved...
        SORT a GET tw:* => -ERR 'tw:*' is reserved...
        SORT none BY page:*->rank => -ERR 'page:*->rank' names keys of source 'page'...
        SORT none GET page:*:views => []
        PUBLISH tw:forward:1 F => -ERR 'tw:forward:1' is reserved...
        PUBSUB CHANNELS => []
        TW.EXPLAIN a => ['source', nil, 'state', 'fresh', 'expires_in_ms', nil]",
    );
    assert_eq!(sorted(&client.ask("KEYS *")), ["a", "page:1"]);
    assert_eq!(scan_all(&mut client), ["a", "page:1"]);
    client.check("SELECT 3 => +OK\nSET b 1 => +OK");
    assert_eq!(client.info("keyspace", "db3").unwrap(), "keys=1,expires=0,avg_ttl=0,subexpiry=0");
}

#[test]
fn a_flush_empties_the_shared_redis_and_invalidates_every_node() {
    let (_redis, fleet) = standalone(2);
    let [mut a, mut b] = fleet.clients();
    b.check("SET k 1 => +OK\nGET page:1 => '/1'");
    fleet.origin.respond(|_| tidewall_testkit::Response::ok("new"));
    a.check("FLUSHDB WHAT => -ERR syntax error\nGET k => '1'\nFLUSHALL => +OK\nGET k => nil");
    eventually("the other node loads again", || b.ask("GET page:1") == Reply::bulk("new"));
}

#[test]
fn commands_that_a_lone_node_lacks_are_forwarded_unless_they_administer() {
    let (_redis, fleet) = standalone(1);
    let [mut client] = fleet.clients();
    client.check(
        "XADD s 1-1 f v => '1-1'
        XGROUP CREATE s streams 0 => +OK
        XREADGROUP GROUP streams me STREAMS s > => [['s', [['1-1', ['f', 'v']]]]]
        XREAD BLOCK 1 STREAMS s $ => nil
        XREAD STREAMS tw:s 0 => -ERR 'tw:s' is reserved...
        XADD page:1 * f v => -ERR XADD cannot be used on a key of source...
        XLEN page:1 => 0
        GEOADD g 13 38 p => 1
        GEORADIUS g 13 38 1 km STORE tw:g => -ERR 'tw:g' is reserved...
        WAIT 0 0 => 0
        REPLICAOF NO ONE => +OK
        REPLICAOF 127.0.0.1 1 => -ERR replication is not offered...
        CLUSTER NODES => -ERR This instance has cluster support disabled
        MIGRATE 127.0.0.1 1 k 0 1 => -ERR MIGRATE is not offered...
        DEBUG SLEEP 0 => -ERR DEBUG SLEEP is not offered...
        SYNC => -ERR a node of a fleet holds no client's keys...",
    );
    let library = "#!lua name=mine\nredis.register_function('seven', function() return 7 end)";
    assert_eq!(client.call(["FUNCTION", "LOAD", library]), Reply::bulk("mine"));
    client.check("FCALL seven 0 => 7\nFUNCTION FLUSH => +OK\nFCALL seven 0 => -ERR Function not found");
}

#[test]
fn rules_and_statistics_apply_at_the_node() {
    let (_redis, fleet) = standalone(1);
    let [mut client, mut monitor] = fleet.clients();
    monitor.check("MONITOR => +OK");
    client.check("LPUSH a:list 1 => 1\nINCR a:list => -WRONGTYPE...");
    assert!(monitor.read().text().contains(r#""LPUSH" "a:list""#));
    assert!(client.info("commandstats", "cmdstat_incr").unwrap().ends_with("failed_calls=1"));
    client.check(
        "ACL SETUSER app on nopass ~a:* +@all -xgroup -@geo => +OK
        AUTH app x => +OK
        XADD a:s 1-1 f v => '1-1'
        XADD b:s 1-1 f v => -NOPERM...
        XGROUP CREATE a:s g 0 => -NOPERM...
        GEOADD a:g 1 1 p => -NOPERM...
        GET b => -NOPERM...
        EVAL return(redis.call('get','b')) 0 => -NOPERM User app may not run scripts in the shared Redis...",
    );
}

#[test]
fn a_script_runs_where_its_keys_are_and_a_loaded_one_through_any_node() {
    let (_redis, mut fleet) = standalone(2);
    let [mut a, mut b] = fleet.clients();
    let sha = a.ask("SCRIPT LOAD return(redis.call('get',KEYS[1]))").text().to_owned();
    let mut late = fleet.grow();
    a.check("SET k 1 => +OK");
    for client in [&mut a, &mut b, &mut late] {
        client.check_pipelined(&format!(
            "SCRIPT EXISTS {sha} 0 => [1, 0]\nEVALSHA {sha} 1 k => '1'\nEVALSHA {sha} 1 page:1 => '/1'"
        ));
    }
    a.check(
        "EVAL return(1) 2 k page:1 => -ERR EVAL cannot take both...
        EVAL return(redis.call('get','k')) 1 page:1 => -ERR a script whose keys are all a source's...
        EVAL return(redis.call('del',KEYS[1])) 1 page:1 => 1
        SCRIPT FLUSH => +OK",
    );
    b.check(&format!("EVALSHA {sha} 1 k => -NOSCRIPT..."));
    eventually("the other node forgets it", || {
        b.ask(&format!("EVALSHA {sha} 1 page:1")).error_code() == Some("NOSCRIPT")
    });
}

#[test]
fn a_script_loads_into_a_full_redis_and_its_kept_text_expires_and_is_bounded() {
    let (redis, fleet) = standalone(2);
    let [mut a, mut b] = fleet.clients();
    redis.run("CONFIG SET maxmemory 1");
    let sha = a.ask("SCRIPT LOAD return(7)").text().to_owned();
    b.check(&format!("EVALSHA {sha} 1 k => 7"));
    eventually("the other node has it", || b.ask(&format!("EVALSHA {sha} 1 page:1")) == Reply::Int(7));

    redis.run("CONFIG SET maxmemory 0");
    a.pipeline((0..1010).map(|number| ["SCRIPT".into(), "LOAD".into(), format!("return {number}")]));
    assert!((1..=86_400).contains(&redis.run("TTL tw:scripts:1").int()));
    assert_eq!(redis.run("HLEN tw:scripts:1").int(), 10);
}

#[test]
fn a_database_that_the_shared_redis_lacks_is_not_written_elsewhere() {
    let redis = Redis::start_with(&["--databases", "2"]);
    let fleet = Fleet::over(&redis.url(), 1);
    fleet.nodes[0].client().check(
        "SELECT 5 => +OK
        SET k 1 => -BACKENDDOWN...DB index is out of range
        SELECT 0 => +OK
        MULTI => +OK
        SELECT 5 => +QUEUED
        SET k 1 => +QUEUED
        EXEC => -BACKENDDOWN...DB index is out of range",
    );
    redis.client().check("EXISTS k => 0");
}

#[test]
fn long_replies_stay_within_the_memory_limit() {
    let redis = Redis::start();
    let fleet = Fleet::with(&redis.url(), 1, "lease = '1s'\n[server]\nmaxmemory = '16mb'");
    let [mut client] = fleet.clients();
    redis
        .client()
        .check(&format!("SETRANGE long {MB} x => 1048577\nSETRANGE huge {} x => 67108865", 64 * MB));
    let idle = resident(&fleet.nodes[0], "VmRSS");
    client.send_raw("GET long\r\n".repeat(100) + "GET huge\r\nSTRLEN long\r\n");
    std::thread::sleep(std::time::Duration::from_millis(300));
    (0..100).for_each(|_| assert_eq!(client.read().text().len(), MB + 1));
    assert_eq!(client.read().error_code(), Some("OOM"));
    assert_eq!(client.read().int(), MB as i64 + 1);
    assert!(resident(&fleet.nodes[0], "VmHWM") < idle + 32 * MB);
}

#[test]
fn a_source_key_s_new_ttl_reaches_the_other_nodes() {
    let (_redis, fleet) = standalone(2);
    let [mut a, mut b] = fleet.clients();
    a.check("GET page:1 => '/1'");
    b.check("GET page:1 => '/1'");
    a.check("EXPIRE page:1 50 => 1");
    eventually("the other node has the new TTL", || {
        b.check("GET page:1 => '/1'");
        matches!(b.call(["TTL", "page:1"]), Reply::Int(1..=50))
    });
}
