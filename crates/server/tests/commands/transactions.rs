//! MULTI, EXEC and WATCH.

use tidewall_testclient::{Reply, Talk};

use crate::rig::{MILLISECOND, Site, start};

#[test]
fn expiry_counts_as_a_change_only_if_it_comes_after_the_watch() {
    for mode in ["timer", "lazy"] {
        let node = start(&format!("--expire-mode {mode}"));
        let mut client = node.client();
        let mut other = node.client();
        client.check_pipelined("SET a 1 PX 300 => +OK\n WATCH a => +OK");
        node.advance(301 * MILLISECOND);
        other.check("DBSIZE => 0");
        client.check("MULTI => +OK\n EXEC => nil\n SET a 1 PX 1 => +OK");
        node.advance(301 * MILLISECOND);
        other.check("DBSIZE => 0");
        client.check("WATCH a => +OK\n MULTI => +OK\n EXEC => []");
    }
}

#[test]
fn source_keys_are_loaded_first_and_a_failure_is_the_error_of_its_read_alone() {
    let site = Site::start();
    let mut client = site.node.client();
    let commands = [
        "WATCH page:a",
        "MULTI",
        "MGET page:a page:none",
        "GET page:bad",
        "INCR page:a",
        "DEL page:a",
        "GET page:a",
        "INFO shield",
        "EXEC",
    ];
    let replies = client.pipeline(commands.map(|command| command.split(' ')));
    let [read, failed, refused, deleted, unloaded, _] = replies[8].items() else { panic!("{replies:?}") };
    assert_eq!((read.items(), deleted), (&[Reply::bulk("/a"), Reply::Nil][..], &Reply::Int(1)));
    assert_eq!(
        [failed, refused, unloaded].map(Reply::error_code),
        [Some("ORIGINDOWN"), Some("ERR"), Some("ERR")]
    );
    assert_eq!(site.origin.request_count(), 3);
}

#[test]
fn an_invalidation_of_a_watched_source_key_is_a_change() {
    let site = Site::start();
    let mut client = site.node.client();
    client.check("WATCH page:none => +OK\n GET page:none => nil");
    site.node.client().check("DEL page:none => 0");
    client.check("MULTI => +OK\n EXEC => nil");
}

#[test]
fn a_last_reply_that_is_too_large_fails_alone() {
    let node = start("--maxmemory 4mb");
    let mut client = node.client();
    client.call(["SADD", "set", &"x".repeat(100_000)]);
    client.check("MULTI => +OK\n INCR count => +QUEUED\n SRANDMEMBER set -1000 => +QUEUED");
    let replies = client.ask("EXEC");
    assert_eq!((&replies.items()[0], replies.items()[1].error_code()), (&Reply::Int(1), Some("OOM")));
}

#[test]
fn requests_behind_a_transaction_use_the_database_that_it_selected() {
    let node = start("");
    node.client().check_pipelined(
        "MULTI => +OK
        SELECT 1 => +QUEUED
        SET a 1 => +QUEUED
        EXEC => [+OK, +OK]
        GET a => '1'
        SELECT 0 => +OK
        GET a => nil",
    );
}
