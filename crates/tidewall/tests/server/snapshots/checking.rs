//! `tidewall check` foretells what `serve` makes of a snapshot.

use std::path::Path;
use std::process::Command;

use tidewall_testkit::Redis;

use super::{fill_with_every_type, keys, read_snapshot, snapshot_in};
use crate::rig::{MB, Talk, start};

/// Gives whether it passed, and all that it printed. It may take 100 MB.
fn check(folder: &Path, config: &str, flags: &str) -> (bool, String) {
    std::fs::write(folder.join("checked"), config).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -d 100000 && exec "$0" check checked "$@""#, env!("CARGO_BIN_EXE_tidewall")]);
    let output = shell.args(flags.split_whitespace()).current_dir(folder).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_verdict((passed, output): (bool, String), should_pass: bool, expected: &str) {
    assert!(passed == should_pass && output.contains(expected), "{output}");
}

#[test]
fn a_sound_snapshot_is_counted_and_each_obstacle_is_named() {
    let node = start("");
    let folder = node.folder();
    let mut client = node.client();
    fill_with_every_type(&mut client);
    client.check("BF.RESERVE filter 0.01 2000000 => +OK");
    client.fill("page", 4, 1, "");
    let count = keys(&mut client).len() + 1;
    client.check("SELECT 9 => +OK\n SET far 1 => +OK\n SAVE => +OK");
    assert_verdict(check(folder, "", ""), true, &format!("dump.rdb: ok: {count} keys"));
    assert_verdict(check(folder, "databases 9", ""), false, "it uses database 9");
    assert_verdict(check(folder, "databases 9", "--databases 10"), true, "ok");
    assert_verdict(check(folder, "maxmemory 2mb", ""), false, "does not fit in memory");
    assert!(!check(folder, "dbfilename other.rdb", "").1.contains("snapshot"));

    let site = "[origins.site]\nurl = 'sqlite:site.db'\n\
        [sources.page]\nkey = 'page:{id}'\norigin = 'site'\nquery = 'SELECT {id}'\nformat = 'value'\n";
    rusqlite::Connection::open(folder.join("site.db")).unwrap().execute_batch("CREATE TABLE t (a)").unwrap();
    assert_verdict(check(folder, site, ""), false, "source 'page' would hide 4 keys, such as 'page:");
    assert_verdict(check(folder, &format!("{site}take-over = true"), ""), true, "will be dropped");

    let mut file = read_snapshot(folder);
    file.truncate(file.len() - 20);
    std::fs::write(snapshot_in(folder), &file).unwrap();
    assert_verdict(check(folder, "", ""), false, "dump.rdb: cannot be loaded: it is cut short");
    assert_eq!(read_snapshot(folder), file);
}

#[test]
fn what_cannot_be_held_is_named_with_its_keys() {
    let redis = Redis::start_recent(&[]);
    for command in ["ARSET first 0 v", "ARSET second 0 v", "SET k v", "SAVE"] {
        redis.run(command);
    }
    assert_verdict(check(redis.folder(), "", ""), false, "in 2 keys, such as '");
    assert_verdict(
        check(redis.folder(), "rdb-skip-unsupported yes", ""),
        true,
        "an array; that will be left out",
    );
}

#[test]
fn a_value_larger_than_its_memory_is_passed_over() {
    const LEN: usize = 128 * MB;
    let folder = tempfile::tempdir().unwrap();
    let mut file = [b"REDIS0009\x00\x01k\x80".as_slice(), &(LEN as u32).to_be_bytes()].concat();
    file.resize(file.len() + LEN, 0);
    // A checksum of zero stands for none.
    file.extend(b"\xff\0\0\0\0\0\0\0\0");
    std::fs::write(snapshot_in(folder.path()), file).unwrap();
    assert_verdict(check(folder.path(), "", ""), true, "ok: 1 keys, which take about 128.00 MiB");
}
