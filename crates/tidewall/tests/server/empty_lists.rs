//! A `json-rows` key that has no rows, behind a gate.

use tidewall_testkit::{Reply, eventually};

use crate::rig::{Talk, builder};

#[test]
fn the_gate_answers_an_empty_list_and_its_audit_finds_only_real_rows() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("shop.db");
    let database = rusqlite::Connection::open(&file).unwrap();
    database
        .execute_batch("CREATE TABLE orders (user INT, id INT); INSERT INTO orders VALUES (1, 5)")
        .unwrap();
    let config = format!(
        "[origins.db]\nurl = 'sqlite://{}'\ntimeout = '25s'\n\
         [sources.orders]\nkey = 'orders:{{user:int}}'\norigin = 'db'\nformat = 'json-rows'\n\
         table = 'orders'\ncolumns = ['id']\nbloom = {{ error-rate = 1e-9 }}",
        file.display()
    );
    let node = builder().config(config).start();
    let mut client = node.client();
    let listed = |id: u8| Reply::bulk(format!("[{{\"id\":{id}}}]"));
    assert_eq!(client.ask("GET orders:1"), listed(5));
    client.check_pipelined(
        "GET orders:2 => '[]'
        MGET orders:3 orders:4 => ['[]', '[]']
        STRLEN orders:5 => 2
        RPUSH users 6 => 1
        SORT users GET orders:* => ['[]']
        MULTI => +OK
        GET orders:7 => +QUEUED
        EXEC => ['[]']",
    );

    database.execute_batch("INSERT INTO orders VALUES (8, 9)").unwrap();
    eventually("an audit finds the row", || client.ask("GET orders:8") == listed(9));
    assert!(format!("{:?}", client.ask("TW.EXPLAIN orders:2")).contains("gated"));
    assert!(!node.stderr().contains("orders:2"), "{}", node.stderr());
}

#[test]
fn a_key_that_its_column_cannot_hold_is_absent_with_a_gate_and_without() {
    let database = tidewall_testkit::Engine::Postgres.start_with_change_log();
    database.sql("CREATE TABLE orders (buyer INT, id INT)");
    for bloom in [true, false] {
        let config = format!(
            "[origins.db]\nurl = '{}'\ntimeout = '25s'\n\
             [sources.orders]\nkey = 'orders:{{buyer}}'\norigin = 'db'\nformat = 'json-rows'\n\
             table = 'orders'\ncolumns = ['id']\nbloom = {bloom}",
            database.url()
        );
        let node = builder().config(config).start();
        assert_eq!(node.client().ask("GET orders:abc"), Reply::Nil);
        assert_eq!(node.client().ask("GET orders:2"), Reply::bulk("[]"));
    }
}
