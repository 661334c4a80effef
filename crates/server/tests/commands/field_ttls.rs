//! The TTLs of hashes' fields, as time passes and where they meet other features.

use std::collections::BTreeMap;
use std::time::Duration;

use tidewall_shield::SourceOptions;
use tidewall_testclient::pushes::{exchange, invalidation, received, resp3};
use tidewall_testclient::{MB, Talk};

use crate::rig::{Client, MILLISECOND, Node, Table, start};

const MODES: [&str; 3] = ["timer", "periodic", "lazy"];

/// Sets the fields `0` and on, each to `len` bytes.
fn fill_hash(client: &mut Client, key: &str, fields: usize, len: usize, options: &str) {
    let value = "v".repeat(len);
    for first in (0..fields).step_by(100) {
        let numbers = first..fields.min(first + 100);
        let pairs: String = numbers.clone().map(|field| format!(" {field} {value}")).collect();
        client.check(&format!("HSETEX {key} {options} FIELDS {}{pairs} => 1", numbers.len()));
    }
}

#[test]
fn whichever_command_comes_first_an_expired_field_is_not_seen() {
    let reads = "HGET h old => nil
        HMGET h old kept => [nil, '1']
        HGETALL h => ['kept', '1']
        HLEN h => 1
        HEXISTS h old => 0
        HSCAN h 0 => ['0', ['kept', '1']]
        HRANDFIELD h -3 => ['kept', 'kept', 'kept']
        HTTL h FIELDS 2 old kept => [-2, -1]
        HPERSIST h FIELDS 1 old => [-2]
        HINCRBY h old 5 => 5
        HSETNX h old 1 => 1
        HDEL h old => 0
        SORT names GET *->old GET *->kept BY nosort => [nil, '1', nil, nil]
        EXISTS gone => 0
        TYPE gone => +none
        DBSIZE => 2
        KEYS g* => []
        SCAN 0 MATCH g* COUNT 100 => ['0', []]
        DUMP gone => nil
        DEL gone => 0
        SETNX gone 1 => 1
        RENAME gone other => -ERR no such key";
    for (mode, len) in MODES.into_iter().flat_map(|mode| [(mode, 1), (mode, 70)]) {
        let node = start(&format!("--expire-mode {mode}"));
        let mut client = node.client();
        let value = "1".repeat(len);
        for read in reads.lines() {
            client.check(&format!(
                "FLUSHALL => +OK
                RPUSH names h gone => 2
                HSET h kept 1 => 1
                HSETEX h PX 5 FIELDS 1 old {value} => 1
                HSETEX gone PX 5 FIELDS 2 old {value} kept 1 => 1"
            ));
            node.advance(5 * MILLISECOND);
            client.check("HPTTL h FIELDS 1 old => [0]\n DBSIZE => 3");
            node.advance(MILLISECOND);
            client.check(read);
            node.store().validate();
        }
    }
}

#[test]
fn fields_that_nobody_reads_are_reclaimed_as_the_mode_says() {
    for mode in MODES {
        let node = start(&format!("--expire-mode {mode}"));
        let mut client = node.client();
        client.check("HSET large kept 1 => 1");
        fill_hash(&mut client, "large", 3000, 100, "PX 50");
        for number in 0..100 {
            fill_hash(&mut client, &format!("small{number}"), 3, 1, "PX 50");
        }
        let counts = |client: &mut Client| client.info("keyspace", "db0").unwrap();
        assert_eq!(counts(&mut client), "keys=101,expires=0,avg_ttl=0,subexpiry=101");
        node.advance(160 * MILLISECOND);
        assert!(counts(&mut client).starts_with("keys=1,expires=0"));
        let is_lazy = mode == "lazy";
        assert_eq!(client.figure("expired_subkeys"), if is_lazy { 0 } else { 3300 }, "{mode}");
        assert_eq!(client.figure("used_memory_dataset") > 300_000, is_lazy, "{mode}");
        assert_eq!(client.figure("expired_keys"), 0);
        node.store().validate();
    }
}

#[test]
fn expired_fields_go_before_live_keys_and_a_volatile_policy_spares_the_hash() {
    let node = start("--expire-mode lazy --maxmemory 4mb --maxmemory-policy volatile-ttl");
    let mut client = node.client();
    client.check("HSETEX h EX 5 FIELDS 1 kept 1 => 1");
    fill_hash(&mut client, "h", 2500, 1000, "PX 50");
    node.advance(100 * MILLISECOND);
    assert_eq!(client.fill("live", 2500, 1000, "EX 100"), 2500);
    assert_eq!(client.figure("evicted_keys"), 0);
    assert_eq!(client.fill("more", 3000, 1000, "EX 100"), 3000);
    assert!(client.figure("evicted_keys") > 0);
    client.check("HGETALL h => ['kept', '1']");
}

#[test]
fn first_deadlines_need_room_and_a_full_server_still_changes_the_others() {
    let node = start("--maxmemory 2mb");
    let mut client = node.client();
    client.check("HSETEX timed EX 100 FIELDS 2 a 1 b 2 => 1");
    client.pipeline((0..8000).map(|number| ["HSET".into(), format!("h{number}"), "a".into(), "1".into()]));
    let replies = (0..8000).map(|number| client.ask(&format!("HEXPIRE h{number} 100 FIELDS 1 a")));
    assert!(replies.filter(|reply| reply.error_code() == Some("OOM")).count() > 1000);
    assert!(client.figure("used_memory") < 2 * MB + MB / 8);
    client.check(
        "HEXPIRE timed 5 FIELDS 1 a => [1]
        HPERSIST timed FIELDS 1 b => [1]
        HEXPIRE h7999 0 FIELDS 1 a => [2]",
    );
}

#[test]
fn deadlines_go_wherever_the_hash_does() {
    let node = start("");
    let mut client = node.client();
    client.check(
        "HSETEX a PX 50 FIELDS 1 f 1 => 1
        COPY a b => 1
        COPY a c => 1
        COPY a d => 1
        RENAME b renamed => +OK
        MOVE c 1 => 1
        SWAPDB 1 2 => +OK
        EXPIRE d 100 => 1
        HSETEX replaced PX 50 FIELDS 1 f 1 => 1
        SET replaced text => +OK",
    );
    node.store().validate();
    node.advance(70 * MILLISECOND);
    assert_eq!(client.figure("expired_subkeys"), 4);
    client.check("KEYS * => ['replaced']\n SELECT 2 => +OK\n DBSIZE => 0");
}

#[test]
fn random_writes_and_waits_agree_with_a_model() {
    for (seed, mode) in (0..6).zip(MODES.into_iter().cycle()) {
        let node = start(&format!("--threads 1 --expire-mode {mode}"));
        let mut client = node.client();
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut model = BTreeMap::<(u8, u8), u64>::new();
        let mut now = 0;
        for _ in 0..1500 {
            let key = rng.u8(..80);
            let field = rng.u8(..3);
            let value = "v".repeat(if key.is_multiple_of(4) { 70 } else { 1 });
            match rng.u8(..10) {
                0..6 => {
                    let life = rng.u64(1..400);
                    client.check(&format!("HSETEX {key} PX {life} FIELDS 1 {field} {value} => 1"));
                    model.insert((key, field), now + life);
                }
                6 => {
                    client.ask(&format!("HSET {key} {field} {value}"));
                    model.insert((key, field), u64::MAX);
                }
                7 => {
                    client.ask(&format!("UNLINK {key}"));
                    model.retain(|&(other, _), _| other != key);
                }
                8 => {
                    let pause = rng.u64(1..30);
                    node.advance(Duration::from_millis(pause));
                    now += pause;
                    model.retain(|_, deadline| *deadline >= now);
                    let keys = (0..80).filter(|&key| model.range((key, 0)..(key, 3)).count() > 0).count();
                    client.check(&format!("DBSIZE => {keys}"));
                    node.store().validate();
                }
                _ => client.check(&format!("HLEN {key} => {}", model.range((key, 0)..(key, 3)).count())),
            }
        }
    }
}

#[test]
fn each_change_is_announced() {
    for mode in MODES {
        let node = start(&format!("--expire-mode {mode} --notify-keyspace-events Khg"));
        let mut client = node.client();
        let mut listener = node.client();
        listener.ask("SUBSCRIBE __keyspace@0__:h");
        let mut events_of = |commands: &str, pause: u32| {
            exchange(&mut client, commands);
            node.advance(pause * MILLISECOND);
            client.ask("EXISTS h");
            let heard = received(&mut listener);
            heard.iter().map(|message| message.rsplit('\'').nth(1).unwrap()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(events_of("HSETEX h EX 9 FIELDS 4 a 1 b 2 c 3 d 4", 0), "hset hexpire");
        assert_eq!(
            events_of("HPERSIST h FIELDS 1 a; HPERSIST h FIELDS 1 a; HEXPIRE h 9 XX FIELDS 1 a", 0),
            "hpersist"
        );
        assert_eq!(events_of("HEXPIRE h 0 FIELDS 1 a; HGETDEL h FIELDS 1 b", 0), "hdel hdel");
        assert_eq!(events_of("HGETEX h PX 5 FIELDS 1 c", 200), "hexpire hexpired");
        assert_eq!(events_of("HPEXPIRE h 5 FIELDS 1 d", 200), "hexpire hexpired del");
        assert_eq!(events_of("HSETEX h PXAT 1 FIELDS 1 a 1", 0), "hset hdel del");
    }
}

#[test]
fn a_fields_end_fails_a_watch_and_invalidates_a_near_cache() {
    for mode in MODES {
        let node = start(&format!("--expire-mode {mode}"));
        let mut client = node.client();
        let mut reader = resp3(node.client());
        client.check("HSET h kept 1 => 1\n HSETEX h PX 50 FIELDS 1 f 1 => 1\n WATCH h => +OK");
        reader.check("CLIENT TRACKING ON NOLOOP => +OK\n HGET h f => '1'");
        node.advance(250 * MILLISECOND);
        assert_eq!(received(&mut reader), [invalidation("h")], "{mode}");
        client.check("MULTI => +OK\n PING => +QUEUED\n EXEC => nil");

        client.check("HSETEX h PX 1 FIELDS 1 f 1 => 1");
        node.advance(2 * MILLISECOND);
        client.check("WATCH h => +OK");
        node.advance(250 * MILLISECOND);
        client.check("MULTI => +OK\n PING => +QUEUED\n EXEC => [+PONG]");
    }
}

#[test]
fn a_sources_fields_have_no_ttls_and_cannot_be_given_any() {
    let users = Table::of_hashes();
    users.set_hash(1, &[("name", "ann")]);
    let node = Node::start("", |shield| users.declare(shield, "user", SourceOptions::default()));
    let mut client = node.client();
    for step in [
        "HTTL user:1 FIELDS 2 name other => [-1, -2]",
        "HGETEX user:1 FIELDS 1 name => ['ann']",
        "HGETEX user:1 EX 5 FIELDS 1 name => -ERR HGETEX cannot be used...",
        "HEXPIRE user:1 5 FIELDS 1 name => -ERR HEXPIRE cannot be used...",
        "HPERSIST user:1 FIELDS 1 name => -ERR HPERSIST cannot be used...",
        "HSETEX user:1 FIELDS 1 name x => -ERR HSETEX cannot be used...",
        "HGETDEL user:1 FIELDS 1 name => -ERR HGETDEL cannot be used...",
    ] {
        client.check(&format!("FLUSHALL => +OK\n {step}\n HGET user:1 name => 'ann'\n {step}"));
    }
}

#[test]
fn giving_values_takes_the_right_to_read() {
    start("").client().check(
        "ACL SETUSER writer on nopass %W~* +@hash => +OK
        AUTH writer x => +OK
        HSETEX h EX 5 FIELDS 1 f 1 => 1
        HEXPIRE h 9 FIELDS 1 f => [1]
        HTTL h FIELDS 1 f => -NOPERM...
        HGETEX h FIELDS 1 f => -NOPERM...
        HGETDEL h FIELDS 1 f => -NOPERM...",
    );
}

#[test]
fn a_reply_that_does_not_fit_changes_no_ttl() {
    let node = start("--maxmemory 8mb");
    let mut client = node.client();
    fill_hash(&mut client, "h", 1, 100_000, "");
    client.check(&format!(
        "HGETEX h EX 5 FIELDS 1000{} => -OOM...\n HTTL h FIELDS 1 0 => [-1]",
        " 0".repeat(1000)
    ));
    assert_eq!(client.ask(&format!("HGETEX h EX 5 FIELDS 20{}", " 0".repeat(20))).items().len(), 20);
    client.check("HTTL h FIELDS 1 0 => [5]");
}
