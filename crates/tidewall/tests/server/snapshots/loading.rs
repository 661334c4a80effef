//! What a start makes of the file that it finds.

use std::process::Command;

use tidewall_testkit::{Redis, eventually};

use super::{
    assert_same_contents, fill_with_every_type, read_snapshot, snapshot_in, start_from, start_redis_from,
    with_checksum,
};
use crate::rig::{Site, Talk, builder, start};

/// A filter `seen` in database 2 that holds `a` and `b`, the source keys `page:1` and `page:2`, and `plain`.
const GOLDEN: &[u8] = include_bytes!("extras-v1.rdb");

/// Checks that the file stops the start and is left alone, and gives the complaint.
#[track_caller]
fn refusal(file: &[u8], flags: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(snapshot_in(folder.path()), file).unwrap();
    // The limit ends a server that wrongly starts.
    let mut serve = Command::new("timeout");
    serve.args(["60", env!("CARGO_BIN_EXE_tidewall"), "serve", "--port", "0", "--unixsocket", "socket"]);
    let output =
        serve.args(["--save", "1 0"]).args(flags.split_whitespace()).current_dir(&folder).output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.code() == Some(1) && complaint.contains("dump.rdb"), "{complaint}");
    assert!(read_snapshot(folder.path()) == file);
    complaint
}

/// A file of strings, each with its database, name and deadline.
fn file_of(keys: &[(u8, &str, Option<u64>)]) -> Vec<u8> {
    let mut file = b"REDIS0009".to_vec();
    for &(db, name, deadline) in keys {
        file.extend([0xfe, db]);
        file.extend(
            deadline.into_iter().flat_map(|deadline| [&[0xfc][..], &deadline.to_le_bytes()].concat()),
        );
        file.extend([&[0, name.len() as u8], name.as_bytes(), b"\x05saved"].concat());
    }
    file.push(0xff);
    with_checksum(&file)
}

#[test]
fn a_snapshot_comes_from_redis_and_goes_back() {
    let redis = Redis::start();
    let theirs = &mut redis.client();
    fill_with_every_type(theirs);
    theirs.check("COPY scores scores DB 15 => 1\nSAVE => +OK");
    let node = start_from(&read_snapshot(redis.folder()), "");
    let ours = &mut node.client();
    assert_same_contents(ours, theirs);
    ours.check("SELECT 1 => +OK\nBF.ADD ignored a => 1\nSAVE => +OK");
    let again = start_redis_from(node.folder());
    let back = &mut again.client();
    assert_same_contents(back, theirs);
    back.check("SELECT 15 => +OK\nZCARD scores => 4");
}

#[test]
fn a_damaged_file_is_refused_with_its_cause() {
    let file = file_of(&[(0, "first", None), (0, "second", None)]);
    let mut altered = file.clone();
    altered[file.len() - 10] ^= 1;
    assert!(refusal(&altered, "").contains("checksum"));
    let complaint = refusal(&file[..file.len() - 12], "--rdb-skip-unsupported yes");
    assert!(complaint.contains("cut short") && complaint.contains("'second'"), "{complaint}");
    assert!(refusal(b"", "").contains("cut short"));
    assert!(refusal(&file_of(&[(0, "twin", None), (0, "twin", None)]), "").contains("twice"));
}

#[test]
fn a_database_out_of_range_is_refused() {
    let file = file_of(&[(20, "far", None)]);
    let complaint = refusal(&file, "");
    assert!(complaint.contains("'far'") && complaint.contains("'databases'"), "{complaint}");
    start_from(&file, "--databases 21").client().check("SELECT 20 => +OK\nGET far => 'saved'");
}

#[test]
fn what_is_unsupported_is_named_and_left_out_only_on_request() {
    let redis = Redis::start_recent(&[]);
    redis.client().check("ARSET events 0 a => 1\nSET kept 1 => +OK\nSAVE => +OK");
    let file = read_snapshot(redis.folder());
    let complaint = refusal(&file, "");
    assert!(["'events'", "an array", "rdb-skip-unsupported"].iter().all(|part| complaint.contains(part)));
    let node = start_from(&file, "--rdb-skip-unsupported yes");
    node.client().check("KEYS * => ['kept']");
    assert!(node.stderr().contains("'events'"));
    assert_eq!(node.stop().code(), Some(0));
    assert!(read_snapshot(node.folder()) != file);
    assert!(std::fs::read(node.folder().join("dump.rdb.kept-1")).unwrap() == file);
}

#[test]
fn a_full_cache_fits_again_but_nothing_is_evicted_for_a_load() {
    let node = start("--maxmemory 4mb --maxmemory-policy allkeys-lru");
    let client = &mut node.client();
    client.fill("key", 8000, 700, "");
    client.check("SAVE => +OK");
    let saved = client.ask("DBSIZE").int() as usize;
    assert!(client.figure("evicted_keys") > 0);
    node.kill();
    node.start_again();
    assert!(node.client().figure("rdb_last_load_keys_loaded") >= saved);
    let complaint = refusal(&read_snapshot(node.folder()), "--maxmemory 2mb --maxmemory-policy allkeys-lru");
    assert!(complaint.contains("'maxmemory'") && complaint.contains("'key:"), "{complaint}");
}

#[test]
fn expired_keys_are_not_loaded() {
    let node = start_from(&file_of(&[(0, "old", Some(1)), (0, "new", Some(9_000_000_000_000))]), "");
    let client = &mut node.client();
    client.check("KEYS * => ['new']");
    assert_eq!(client.figure("rdb_last_load_keys_expired"), 1);
}

#[test]
fn bloom_filters_survive_a_restart() {
    let node = start("");
    let client = &mut node.client();
    client.check("BF.RESERVE large 0.001 700000 => +OK\nBF.ADD large a => 1\nEXPIREAT large 9000000000 => 1");
    client.pipeline((0..500).map(|at| ["BF.ADD".into(), "grown".into(), at.to_string()]));
    let before = client.ask("BF.INFO grown");
    client.check("SAVE => +OK");
    node.kill();
    node.start_again();
    let client = &mut node.client();
    client.check(
        "BF.MEXISTS large a b => [1, 0]\nEXPIRETIME large => 9000000000\nBF.MEXISTS grown 0 499 => [1, 1]",
    );
    assert_eq!(client.ask("BF.INFO grown"), before);
}

#[test]
fn source_keys_are_warmed_again_before_the_shield_is_ready() {
    let site = Site::start("", "");
    site.node
        .client()
        .check("GET page:1 => '/1'\nSET page:2 unsaved => +OK\nGET page:none => nil\nSAVE => +OK");
    assert!(!read_snapshot(site.node.folder()).windows(7).any(|bytes| bytes == b"unsaved"));
    site.node.kill();
    site.node.start_again();
    site.node.client().check("DBSIZE => 2\nMGET page:1 page:2 => ['/1', '/2']");
    assert_eq!(site.origin.request_count(), 4);
}

#[test]
fn keys_are_routed_by_the_sources_that_there_are_now() {
    let site = Site::start("", "");
    let held = site.hold.write();
    let node = builder().without_waiting_until_ready().config(format!(
        "[origins.site]\nurl = '{}'\ntimeout = '25s'\n\
         [sources.page]\nkey = 'page:{{id}}'\norigin = 'site'\npath = '/{{id}}'\ntake-over = true\n\
         [sources.report]\nkey = 'report:{{id}}'\nlease = '1s'",
        site.origin.url()
    ));
    let file = file_of(&[(0, "page:held", None), (1, "page:held", None), (0, "report:1", None)]);
    std::fs::write(snapshot_in(node.folder()), &file).unwrap();
    let node = node.start();
    let client = &mut node.client();
    eventually("the warm-up has begun", || site.origin.running() == 1);
    assert_eq!(client.figure("shield_ready"), 0);
    drop(held);
    node.wait_until_ready();
    client.check("EXISTS page:held => 1\nGET page:held => '/held'\nGET report:1 => 'saved'\nSAVE => +OK");
    assert!(std::fs::read(node.folder().join("dump.rdb.kept-1")).unwrap() == file);
    let without_sources = start_from(&read_snapshot(node.folder()), "");
    without_sources.client().check("KEYS * => ['report:1']\nSELECT 1 => +OK\nGET page:held => 'saved'");
}

#[test]
fn version_1_of_its_own_fields_still_loads() {
    let site = Site::start("", "");
    site.node.kill();
    std::fs::write(snapshot_in(site.node.folder()), GOLDEN).unwrap();
    site.node.start_again();
    site.node.client().check(
        "EXISTS page:1 page:2 plain => 3
        SELECT 2 => +OK
        BF.MEXISTS seen a b c => [1, 1, 0]
        EXPIRETIME seen => 9000000000",
    );
    start_redis_from(site.node.folder()).client().check("KEYS * => ['plain']");
}

#[test]
fn debug_reload_goes_through_the_file() {
    let node = start("");
    let redis = Redis::start();
    let ours = &mut node.client();
    let theirs = &mut redis.client();
    fill_with_every_type(ours);
    fill_with_every_type(theirs);
    ours.check(
        "BGSAVE => +Background saving started
        DEBUG RELOAD => +OK
        SET unsaved 1 => +OK
        DEBUG RELOAD NOSAVE => +OK",
    );
    assert_same_contents(ours, theirs);
}

#[test]
fn clients_keys_that_a_source_would_hide_stop_the_start() {
    let site = Site::start("", "");
    let config = site.node.folder().join("tidewall.toml");
    let keys = [(0, "page:a", None), (0, "page:b", None), (0, "page:expired", Some(1)), (1, "page:c", None)];
    let complaint = refusal(&file_of(&keys), &format!("--port 0 {}", config.display()));
    for part in ["2 keys", "'page:a', 'page:b';", "take-over"] {
        assert!(complaint.contains(part), "{complaint}");
    }
    assert_eq!(site.origin.request_count(), 0);
}
