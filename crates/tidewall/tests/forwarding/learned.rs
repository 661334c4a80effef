//! Commands that only the shared Redis has.

use fastrand::Rng;
use tidewall_testkit::{Cluster, Redis};

use crate::fleet::Fleet;
use crate::rig::{Talk, show, words};

/// Under other names, Redis's own commands stand in for a module's with keys that move, or with none.
fn start() -> (Redis, Fleet) {
    let renames = [
        ("ZUNIONSTORE", "MY.UNION"),
        ("GEORADIUS", "MY.NEAR"),
        ("RANDOMKEY", "MY.ANY"),
        ("BLPOP", "MY.WAIT"),
        ("OBJECT", "MY.OBJECT"),
        ("FLUSHDB", "MY.FLUSH"),
        ("MIGRATE", "MY.MIGRATE"),
        ("REPLICAOF", "MY.FOLLOW"),
        ("EVAL_RO", "MY.EVAL"),
        ("RESET", "MY.RESET"),
    ];
    let flags: Vec<_> = renames.iter().flat_map(|&(from, to)| ["--rename-command", from, to]).collect();
    let redis = Redis::start_recent(&flags);
    let fleet = Fleet::over(&redis.url(), 1);
    (redis, fleet)
}

#[test]
fn data_commands_are_forwarded_in_order_and_others_stay_unknown() {
    let (redis, fleet) = start();
    let [mut client] = fleet.clients();
    client.check_pipelined(
        "ZADD z 1 a => 1
        VADD v VALUES 2 1 0 east => 1
        GET page:1 => '/1'
        vcard v => 1
        VCARD => -ERR wrong number of arguments for 'vcard' command
        MULTI => +OK
        ARSET a 0 x => +QUEUED
        MY.UNION u 1 z => +QUEUED
        DEL page:1 => +QUEUED
        EXEC => [1, 1, 1]
        MY.OBJECT ENCODING u => 'listpack'
        MY.WAIT none 0.01 => nil
        MY.OBJECT HELP => -ERR unknown command...
        MY.OBJECT|ENCODING u u => -ERR unknown command...
        MY.FLUSH => -ERR unknown command...
        MY.MIGRATE => -ERR unknown command...
        MY.FOLLOW NO ONE => -ERR unknown command...
        MY.EVAL return 0 => -ERR unknown command...
        MY.RESET => -ERR unknown command...
        HOTKEYS GET => -ERR unknown command...
        TRIMSLOTS RANGES 1 0 0 => -ERR unknown command...
        MULTI => +OK
        NOSUCH => -ERR unknown command...
        EXEC => -EXECABORT...",
    );
    assert!(client.info("commandstats", "cmdstat_vadd").unwrap().starts_with("calls=1,"));
    redis.kill();
    client.check("VCARD v => -BACKENDDOWN...\nVDIM v => -BACKENDDOWN...");
}

#[test]
fn source_keys_and_tidewall_s_own_stay_guarded() {
    let (_redis, fleet) = start();
    fleet.nodes[0].client().check(
        "VADD page:1 VALUES 1 1 a => -ERR VADD cannot be used on a key of source...
        ARLEN page:1 => -ERR ARLEN runs only in the shared Redis...
        VCARD tw:v => -ERR 'tw:v' is reserved...
        MY.OBJECT FREQ tw:v => -ERR 'tw:v' is reserved...
        MY.UNION u 2 z tw:z => -ERR 'tw:z' is reserved...
        MY.UNION u 2 z page:1 => -ERR ZUNIONSTORE cannot be used on a key of source...
        MY.UNION u 9223372036854775807 z => -ERR syntax error
        MY.NEAR g 1 1 1 km STORE tw:g => -ERR 'tw:g' is reserved...
        MY.NEAR g 1 1 1 km STORE page:1 => -ERR GEORADIUS cannot be used on a key of source...
        MY.NEAR g 1 1 1 km STORE found => 0",
    );
}

#[test]
fn rules_hold_by_key_category_and_name() {
    let (_redis, fleet) = start();
    let [mut client] = fleet.clients();
    client.check(
        "ACL SETUSER app on nopass ~a:* %R~r:* +@all -vrem -@geo => +OK
        ACL SETUSER reader on nopass %R~* +@read +json.get +auth => +OK
        ACL SETUSER most on nopass ~* &* +@all -vadd => +OK
        ACL SETUSER most -bf.ad => -ERR ...
        AUTH app x => +OK
        VADD a:v VALUES 1 1 e => 1
        VADD r:v VALUES 1 1 e => -NOPERM No permissions to access a key
        VCARD r:v => 0
        VCARD b:v => -NOPERM No permissions to access a key
        VREM a:v e => -NOPERM User app has no permissions to run the 'vrem' command
        MY.UNION a:u 2 a:z r:z => 0
        MY.UNION r:u 1 a:z => -NOPERM...
        MY.UNION a:u 2 a:z b:z => -NOPERM...
        MY.NEAR a:g 1 1 1 km => -NOPERM...
        MY.ANY => -NOPERM...
        AUTH reader x => +OK
        VCARD a:v => 1
        MY.ANY => '...'
        VREM a:v e => -NOPERM...
        AUTH most x => +OK
        VADD a:v VALUES 1 1 f => -NOPERM...
        EVAL return(1) 0 => -NOPERM User most may not run scripts in the shared Redis...
        VREM a:v e => 1",
    );
}

#[test]
fn on_a_cluster_they_go_to_their_keys_slot() {
    let cluster = Cluster::start_recent();
    let fleet = Fleet::over(&cluster.url(), 1);
    let [mut client] = fleet.clients();
    for key in ["a", "b", "c"] {
        client.check_pipelined(&format!(
            "VADD {key} VALUES 1 1 e => 1\nMULTI => +OK\nVCARD {key} => +QUEUED\nEXEC => [1]"
        ));
        cluster.owner_of(cluster.slot_of(key)).client().check(&format!("VCARD {key} => 1"));
    }
    assert!(
        cluster
            .primaries()
            .iter()
            .all(|primary| primary.client().info("errorstats", "errorstat_MOVED").is_none())
    );
}

#[test]
fn they_answer_as_redis_itself_does() {
    let (_redis, fleet) = start();
    let direct = Redis::start_recent(&[]);
    let mut clients = [fleet.nodes[0].client(), direct.client()];
    let lines = [
        "ARSET k 3 x y",
        "ARGET k 4",
        "ARDEL k 3",
        "ARLEN k",
        "ARGETRANGE k 0 5",
        "SET k v",
        "DEL k",
        "VADD k VALUES 2 1 0 e",
        "VISMEMBER k e",
        "VREM k e",
        "VDIM k",
        "ARGET k",
        "ARGET k x",
        "NOSUCH k",
        "MULTI",
        "EXEC",
    ];
    for seed in 0..4 {
        let rng = &mut Rng::with_seed(seed);
        let script: Vec<_> = (0..300).map(|_| lines[rng.usize(..lines.len())]).collect();
        let [ours, theirs] = clients.each_mut().map(|client| {
            client.pipeline([
                vec!["DISCARD"],
                vec!["HELLO", ["2", "3"][seed as usize % 2]],
                vec!["DEL", "k"],
            ]);
            client.pipeline(script.iter().map(|line| words(line)))
        });
        for ((line, ours), theirs) in script.iter().zip(&ours).zip(&theirs) {
            assert_eq!(show(ours), show(theirs), "seed {seed}: {line}");
        }
    }
}
