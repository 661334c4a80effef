//! Every command answers for a coded value as it does for the same value stored plain.

use std::sync::Arc;
use std::time::Duration;

use tidewall_shield::SourceOptions;
use tidewall_store::{Compactor, Pace};
use tidewall_testclient::{Reply, Talk, words};

use crate::rig::{Client, HOUR, Node, Table};

const ROWS: u32 = 1500;
const NOTE: &str = "Leave it with the neighbour if nobody is in, and ring twice, since the bell is quiet. ";

/// `row:{id}` are strings and `user:{id}` hashes. All are in memory.
fn loaded_node() -> (Node, [Arc<Table>; 2]) {
    let tables = [Table::of_strings(), Table::of_hashes()];
    for id in 0..ROWS {
        let note = NOTE.repeat(3);
        tables[0].set(id, &format!(r#"{{"id":{id},"note":"{note}"}}"#));
        tables[1].set_hash(id, &[("id", &id.to_string()), ("note", &note), ("empty", "")]);
    }
    let mut options = SourceOptions::default();
    options.jitter = 0.0;
    options.stale_if_error = HOUR;
    options.warm = true;
    let node = Node::start("", |shield| {
        tables[1].declare(tables[0].declare(shield, "row", options.clone()), "user", options)
    });
    (node, tables)
}

fn compacted_node() -> (Node, [Arc<Table>; 2]) {
    let (node, tables) = loaded_node();
    let mut client = node.client();
    let [seconds, micros] =
        [0, 1].map(|part| client.ask("TIME").items()[part].text().parse::<u64>().unwrap());
    let mut compactor = Compactor::default();
    while compactor.run(node.store(), || seconds * 1000 + micros / 1000) != Pace::Idle {}
    for key in ["row:1", "user:1"] {
        assert!(matches!(client.call(["MEMORY", "USAGE", key]), Reply::Int(..150)), "{key} is not coded");
    }
    assert!(client.figure("mem_dictionaries") > 0);
    (node, tables)
}

#[track_caller]
fn assert_same(clients: &mut [Client; 2], commands: &str) {
    for command in commands.lines().map(str::trim) {
        let [plain, coded] = clients.each_mut().map(|client| client.call(words(command)));
        assert_eq!(plain, coded, "{command}");
    }
}

#[test]
fn commands_cannot_tell() {
    let nodes = [loaded_node().0, compacted_node().0];
    let mut clients = nodes.each_ref().map(Node::client);
    assert_same(
        &mut clients,
        "GET row:1
        MGET row:1 missing row:2
        GETRANGE row:1 3 -5
        STRLEN row:1
        GETEX row:3 EX 100
        GETEX row:4 PERSIST
        MGET row:3 row:4
        GETDEL row:5
        SET row:6 new GET
        GETSET row:7 new
        SET row:8 new IFEQ other
        DELIFEQ row:8 other
        DIGEST row:8
        DUMP row:9
        DUMP user:9
        COPY row:10 copy
        GET copy
        COPY user:10 copied-hash
        HGETALL copied-hash
        RENAME row:11 renamed
        GET renamed
        OBJECT ENCODING row:1
        OBJECT ENCODING user:1
        TYPE row:1
        TYPE user:1
        BITCOUNT row:1
        BITPOS row:1 1 20
        GETBIT row:1 9
        BITFIELD_RO row:1 GET u32 64
        BITOP XOR mixed row:1 row:1000
        GET mixed
        LCS row:1 row:1000 LEN
        PFCOUNT row:1
        HGETALL user:1
        HGET user:1 note
        HMGET user:1 id empty missing
        HLEN user:1
        HSTRLEN user:1 note
        HSCAN user:1 0
        HTTL user:1 FIELDS 2 id missing
        HGETEX user:1 FIELDS 1 note
        GET user:1
        HGET row:1 id
        RPUSH ids 30 20 100
        SORT ids BY user:*->id GET row:* GET user:*->note
        SORT ids BY row:* ALPHA
        EVAL return{redis.call('GET',KEYS[1]),redis.call('HGET',KEYS[2],'note')} 2 row:12 user:12
        MULTI
        GET row:13
        HGETALL user:13
        EXEC",
    );
    for client in &mut clients {
        let row = client.ask("GET row:14");
        assert!(row.text().contains(NOTE));
        assert_eq!(client.call(["DELIFEQ", "row:14", row.text()]), Reply::Int(1));
    }
}

#[test]
fn a_stale_copy_is_served_whole() {
    let (node, tables) = compacted_node();
    let mut client = node.client();
    let reads = ["GET row:1", "HGETALL user:1"];
    let fresh = reads.map(|read| client.ask(read));
    tables.iter().for_each(|table| table.drop_table());
    node.advance(Duration::from_secs(301));
    // The first waits for its load to fail, and the second finds the failure remembered.
    for _ in 0..2 {
        assert_eq!(reads.map(|read| client.ask(read)), fresh);
    }
}
