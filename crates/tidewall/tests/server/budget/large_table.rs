//! Reading a table that is larger than the process may grow never brings it down.

use tempfile::TempDir;
use tidewall_testkit::{Client, NodeBuilder, Reply};

use crate::rig::{MB, Talk, builder, resident};

const ROWS: usize = 6000;
const ROW_LEN: usize = 100_000;

fn site(row_len: usize) -> (NodeBuilder, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("items.db");
    let table = format!(
        "CREATE TABLE items (id INTEGER PRIMARY KEY);
         WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < {ROWS})
         INSERT INTO items SELECT id FROM ids"
    );
    rusqlite::Connection::open(&file).unwrap().execute_batch(&table).unwrap();
    // A row of up to 16 KiB would be stored compactly unless it is noise, which is slower to make.
    let value = if row_len > 16 << 10 {
        format!("hex(zeroblob({row_len} / 2))")
    } else {
        format!("randomblob({row_len})")
    };
    let config = format!(
        "[origins.db]\nurl = 'sqlite://{}'\ntimeout = '25s'\n\
         [sources.item]\nkey = 'item:{{id:int}}'\norigin = 'db'\nformat = 'value'\n\
         query = 'SELECT {value} FROM items WHERE id = {{id}}'",
        file.display()
    );
    (builder().config(config), folder)
}

fn keys() -> impl Iterator<Item = String> {
    (1..=ROWS).map(|id| format!("item:{id}"))
}

fn transaction_of_every_row(last: &str) -> Vec<Vec<String>> {
    let reads = keys().map(|key| format!("GET {key}"));
    let lines = ["MULTI".to_owned()].into_iter().chain(reads).chain([last.into(), "EXEC".into()]);
    lines.map(|line| line.split(' ').map(str::to_owned).collect()).collect()
}

#[track_caller]
fn assert_transaction_is_refused_whole(client: &mut Client) {
    let replies = client.pipeline(transaction_of_every_row("SET written 1"));
    assert_eq!(replies.last().unwrap().error_code(), Some("EXECABORT"));
    client.check("EXISTS written => 0");
}

#[test]
fn every_row_is_read_within_a_limited_address_space() {
    let (builder, _folder) = site(ROW_LEN);
    let node = builder.ulimit("-v 600000").start();
    let mut client = node.client();
    for chunk in keys().collect::<Vec<_>>().chunks(100) {
        let lengths = client.pipeline(chunk.iter().map(|key| ["STRLEN", key]));
        assert_eq!(lengths, vec![Reply::Int(ROW_LEN as i64); 100]);
    }
    assert!(client.figure("evicted_keys") > 0);
}

#[test]
fn one_request_for_every_row_is_refused_without_maxmemory() {
    let (builder, _folder) = site(ROW_LEN);
    let node = builder.ulimit("-d 400000").start();
    let mut client = node.client();
    assert_eq!(client.call(["MGET".to_owned()].into_iter().chain(keys())).error_code(), Some("OOM"));
    assert_transaction_is_refused_whole(&mut client);
    client.check(&format!("STRLEN item:{ROWS} => {ROW_LEN}"));
}

#[test]
fn a_transaction_of_every_row_keeps_to_maxmemory() {
    let (builder, _folder) = site(ROW_LEN);
    let node = builder.flags(["--maxmemory", "64mb"]).start();
    let idle = resident(&node, "VmRSS");
    let mut client = node.client();
    assert_transaction_is_refused_whole(&mut client);
    let peak = resident(&node, "VmHWM") - idle;
    assert!(peak <= 64 * MB * 115 / 100 + 16 * MB, "{} MB", peak / MB);
    client.check(&format!("STRLEN item:{ROWS} => {ROW_LEN}"));
}

#[test]
fn one_request_for_all_that_is_cached_is_refused_without_maxmemory() {
    // Rows this short are copied into a reply.
    let (builder, _folder) = site(7000);
    let node = builder.ulimit("-d 400000").start();
    let mut client = node.client();
    client.pipeline(keys().map(|key| ["STRLEN".to_owned(), key]));
    assert_transaction_is_refused_whole(&mut client);
    let thrice = keys().chain(keys()).chain(keys());
    assert_eq!(client.call(["MGET".to_owned()].into_iter().chain(thrice)).error_code(), Some("OOM"));
    client.check("STRLEN item:1 => 7000");
}

#[test]
fn a_transaction_that_only_reads_too_much_fails_each_source_read() {
    let (builder, _folder) = site(7000);
    let node = builder.flags(["--maxmemory", "16mb"]).start();
    let replies = node.client().pipeline(transaction_of_every_row("EXISTS other"));
    let (last, reads) = replies.last().unwrap().items().split_last().unwrap();
    assert_eq!(reads.len(), ROWS);
    assert!(reads.iter().all(|read| read.error_code() == Some("OOM")));
    assert_eq!(*last, Reply::Int(0));
}

#[test]
fn a_script_that_reads_too_much_writes_nothing() {
    let (builder, _folder) = site(7000);
    let node = builder.flags(["--maxmemory", "16mb"]).start();
    let mut client = node.client();
    let body = "local job = redis.call('RPOP', 'jobs')
                redis.call('SET', job, redis.call('STRLEN', KEYS[1]))";
    let eval = |script: &str, count: usize| {
        ["EVAL".to_owned(), script.to_owned(), count.to_string()].into_iter().chain(keys().take(count))
    };
    client.check("LPUSH jobs first => 1");
    for shebang in ["", "#!lua\n", "#!lua flags=allow-oom\n"] {
        assert_eq!(client.call(eval(&format!("{shebang}{body}"), ROWS)).error_code(), Some("OOM"));
        client.check("LLEN jobs => 1");
    }
    assert_eq!(client.call(eval(body, 10)).error_code(), None);
    client.check("LLEN jobs => 0\n EXISTS first => 1");
}
