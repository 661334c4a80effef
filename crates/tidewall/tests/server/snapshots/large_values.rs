//! Values that are saved in pieces, while commands change them.

use tidewall_testkit::{Client, Reply, eventually};

use super::saving::limit_files;
use super::{contents, read_snapshot, start_from, start_redis_from};
use crate::rig::{Talk, builder, start};

const MEMBERS: usize = 12_000;

fn member(number: usize) -> String {
    format!("{number:0>100}")
}

/// Runs each of the commands for each number, which stands for `#`, and whose member stands for `@`.
fn for_each(numbers: impl Iterator<Item = usize>, commands: &str) -> Vec<Vec<String>> {
    let word =
        |word: &str, number: usize| word.replace('#', &number.to_string()).replace('@', &member(number));
    let command = |command: &str, number| command.split_whitespace().map(|each| word(each, number)).collect();
    numbers.flat_map(|number| commands.split(';').map(move |each| command(each, number))).collect()
}

fn run(client: &mut Client, commands: Vec<Vec<String>>) {
    for batch in commands.chunks(2000) {
        assert_eq!(client.pipeline(batch).iter().find_map(Reply::error_code), None);
    }
}

/// It runs ahead of the walk, since it is in one pipeline with BGSAVE.
fn save_during(client: &mut Client, commands: &str) {
    let writes = for_each((1..MEMBERS).step_by(997), commands);
    run(client, [vec![vec!["BGSAVE".into()]], writes].concat());
    eventually("the save ends", || client.figure("rdb_bgsave_in_progress") == 0);
}

#[test]
fn redis_loads_them_as_they_were_at_the_instant() {
    let node = start("--threads 2");
    let client = &mut node.client();
    run(
        client,
        for_each(0..MEMBERS, "HSET h @ #; SADD s @; ZADD z # @; RPUSH l @; APPEND t @; APPEND bits @"),
    );
    let before = contents(client);
    save_during(
        client,
        "HSET h @ new; HDEL h 0@; HINCRBY h # 1; SREM s @; SPOP s; ZINCRBY z 9 @; ZPOPMIN z; LSET l # new; LPOP l;
         RPUSH l new; SETRANGE t #00 new; APPEND t more; SETBIT bits #000 1; BITFIELD bits SET u8 8 7 SET u8 #400 7",
    );
    let redis = start_redis_from(node.folder());
    assert!(contents(&mut redis.client()) == before);
}

#[test]
fn streams_and_filters_come_back_as_they_were_at_the_instant() {
    let node = start("");
    let client = &mut node.client();
    client.check("BF.RESERVE f 0.001 1000000 => +OK\nXGROUP CREATE x g 0 MKSTREAM => +OK");
    run(client, for_each(1..MEMBERS, "XADD x #-0 field @"));
    run(client, for_each(0..3, "XREADGROUP GROUP g c# COUNT 3000 STREAMS x >; BF.ADD f @"));
    let of_stream = |client: &mut Client| ["XRANGE x - +", "XPENDING x g"].map(|command| client.ask(command));
    let before = of_stream(client);
    let filter = client.ask("DUMP f");
    save_during(
        client,
        "XACK x g #-0; XDEL x #-0; XADD x * field new; XCLAIM x g other 0 4000-0; BF.ADD f #",
    );
    assert!(of_stream(&mut start_redis_from(node.folder()).client()) == before);
    let loaded = start_from(&read_snapshot(node.folder()), "");
    assert!(of_stream(&mut loaded.client()) == before && loaded.client().ask("DUMP f") == filter);
}

#[test]
fn a_full_disk_fails_the_save_and_not_the_writes() {
    let node = start("");
    let client = &mut node.client();
    client.check("SETRANGE t 8000000 x => 8000001");
    limit_files(&node, Some(2 << 20));
    save_during(client, "SETRANGE t #00 new");
    assert!(client.ask("INFO persistence").text().contains("rdb_last_bgsave_status:err"));
    limit_files(&node, None);
    client.check("SAVE => +OK");
    start_from(&read_snapshot(node.folder()), "").client().check("GETRANGE t 100 102 => 'new'");
}

#[test]
fn copies_of_a_sources_long_hash_are_saved_whole() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("shop.db");
    let table = "CREATE TABLE notes (id INTEGER PRIMARY KEY, title TEXT, body TEXT);
                 INSERT INTO notes VALUES (1, 'long', hex(randomblob(800000)))";
    rusqlite::Connection::open(&file).unwrap().execute_batch(table).unwrap();
    let config = format!(
        "[origins.shop]\nurl = 'sqlite://{}'\ntimeout = '25s'\n\
         [sources.note]\nkey = 'note:{{id}}'\norigin = 'shop'\ntable = 'notes'\ncolumns = '*'\nformat = 'hash'\n",
        file.display()
    );
    let node = builder().config(config).start();
    let client = &mut node.client();
    let body = client.ask("HGET note:1 body");
    assert_eq!(body.text().len(), 1_600_000);
    client.check(
        "COPY note:1 plain => 1
        COPY note:1 timed => 1
        HEXPIRE timed 9000 FIELDS 1 title => [1]
        SAVE => +OK",
    );
    let loaded = start_from(&read_snapshot(node.folder()), "");
    let client = &mut loaded.client();
    for key in ["plain", "timed"] {
        assert!(client.call(["HGET", key, "body"]) == body, "{key}");
        assert_eq!(client.call(["HGET", key, "title"]), Reply::bulk("long"));
    }
    assert!(client.ask("HTTL timed FIELDS 1 title").items()[0].int() > 0);
}
