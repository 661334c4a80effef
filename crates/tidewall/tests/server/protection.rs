//! Limits and breakers against real origins: which of their errors mean what.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use tidewall_testclient::{Client, Reply};
use tidewall_testkit::{Database, MariaDb, Node, Postgres, Response, Session, eventually};

use crate::rig::{Site, builder};

/// Each with the tables `good` and `bad`, of 200 rows.
fn databases() -> impl Iterator<Item = Database> {
    let starts: [fn() -> Database; 2] =
        [|| Database::MariaDb(MariaDb::start()), || Database::Postgres(Postgres::start())];
    starts.into_iter().map(|start| {
        let database = start();
        let rows: Vec<_> = (1..=200).map(|id| format!("({id}, 'n{id}')")).collect();
        for table in ["good", "bad"] {
            database.sql(&format!(
                "CREATE TABLE {table} (id INT PRIMARY KEY, name TEXT); INSERT INTO {table} VALUES {}",
                rows.join(",")
            ));
        }
        database
    })
}

fn dialect<T>(database: &Database, mysql: T, postgres: T) -> T {
    if matches!(database, Database::MariaDb(_)) { mysql } else { postgres }
}

fn url_as_reader(database: &Database) -> String {
    let url = database.url();
    format!("{}://reader:pw@{}", url.split_once("://").unwrap().0, url.split_once('@').unwrap().1)
}

fn table_source(table: &str) -> String {
    format!(
        "[sources.{table}]\nkey = '{table}:{{id}}'\norigin = 'db'\ntable = '{table}'\ncolumns = ['name']\nformat = 'value'\n"
    )
}

fn serve(url: &str, timeout: &str, sources: &str) -> Node {
    builder().config(format!("[origins.db]\nurl = '{url}'\ntimeout = '{timeout}'\n{sources}")).start()
}

fn read_all(client: &mut Client, source: &str, ids: RangeInclusive<usize>) -> Vec<Reply> {
    client.pipeline(ids.map(|id| ["GET".to_owned(), format!("{source}:{id}")]))
}

fn names(ids: RangeInclusive<usize>) -> Vec<Reply> {
    ids.map(|id| Reply::bulk(format!("n{id}"))).collect()
}

fn breakers(client: &mut Client, source: &str) -> [String; 3] {
    ["breaker", "source_breaker", "origin_breaker"]
        .map(|field| client.source_field(source, field).text().into())
}

fn origin_figure(client: &mut Client, name: &str) -> u64 {
    let line = client.info("shield", "origin_db").unwrap();
    line.split(',').find_map(|field| field.strip_prefix(name)?.strip_prefix('=')).unwrap().parse().unwrap()
}

#[test]
fn a_dropped_column_opens_its_sources_breaker_and_a_stopped_server_the_origins() {
    for database in databases() {
        let node = serve(&database.url(), "25s", &(table_source("good") + &table_source("bad")));
        let client = &mut node.client();
        database.sql("ALTER TABLE bad DROP COLUMN name");
        for id in 1..=30 {
            assert_eq!(read_all(client, "bad", id..=id)[0].error_code(), Some("ORIGINDOWN"));
        }
        assert_eq!(read_all(client, "good", 1..=5), names(1..=5));
        assert_eq!(breakers(client, "bad"), ["open", "open", "closed"]);
        assert_eq!(breakers(client, "good"), ["closed"; 3]);

        database.stop();
        for id in 101..=130 {
            assert_eq!(read_all(client, "good", id..=id)[0].error_code(), Some("ORIGINDOWN"));
        }
        assert_eq!(breakers(client, "good"), ["open", "closed", "open"]);
    }
}

#[test]
fn a_locked_table_leaves_permits_to_the_other_source() {
    for database in databases() {
        let locked = "[sources.bad]\nkey = 'bad:{id:int}'\norigin = 'db'\nquery = 'SELECT name FROM bad WHERE id = {id}'";
        let node = serve(&database.url(), "25s", &(table_source("good") + locked));
        let client = &mut node.client();
        let mut holder = Session::connect(&database.url()).unwrap();
        for statement in dialect(&database, &["LOCK TABLES bad WRITE"][..], &["BEGIN", "LOCK TABLE bad"]) {
            holder.try_sql(statement).unwrap();
        }
        let mut waiting = node.client();
        waiting.send(["MGET".to_owned()].into_iter().chain((1..=40).map(|id| format!("bad:{id}"))));
        eventually("the locked source has its share", || origin_figure(client, "running") == 12);
        assert_eq!(read_all(client, "good", 1..=5), names(1..=5));
        drop(holder);
        assert_eq!(waiting.read().items().len(), 40);
    }
}

#[test]
fn a_users_connection_limit_lowers_the_limit_and_fails_no_read() {
    for database in databases() {
        database.sql(dialect(
            &database,
            "CREATE USER reader IDENTIFIED BY 'pw' WITH MAX_USER_CONNECTIONS 3; GRANT SELECT ON good TO reader",
            "CREATE ROLE reader LOGIN PASSWORD 'pw' CONNECTION LIMIT 3; GRANT SELECT ON good TO reader",
        ));
        let wait = dialect(&database, "SLEEP(0.02) = 0", "pg_sleep(0.02) IS NOT NULL");
        let source = format!(
            "[sources.good]\nkey = 'good:{{id:int}}'\norigin = 'db'\nformat = 'value'\n\
             query = 'SELECT name FROM good WHERE id = {{id}} AND {wait}'"
        );
        let node = serve(&url_as_reader(&database), "25s", &source);
        let client = &mut node.client();
        assert_eq!(read_all(client, "good", 1..=60), names(1..=60));
        assert_eq!(origin_figure(client, "failures"), 0);
        assert!(client.source_field("good", "limit").int() < 16);
    }
}

#[test]
fn a_batch_that_the_servers_statement_limit_ends_is_loaded_in_smaller_ones() {
    let database = databases().nth(1).unwrap();
    database.sql(
        "CREATE ROLE reader LOGIN PASSWORD 'pw'; GRANT SELECT ON good TO reader;
         ALTER ROLE reader SET statement_timeout = '1500ms'",
    );
    let slow = table_source("good") + "where = 'pg_sleep(0.01 + 0 * id) IS NOT NULL'";
    let node = serve(&url_as_reader(&database), "25s", &slow);
    let client = &mut node.client();
    let reply = client.call(["MGET".to_owned()].into_iter().chain((1..=200).map(|id| format!("good:{id}"))));
    assert_eq!(reply.items(), names(1..=200));
    assert_eq!(origin_figure(client, "failures"), 0);
    assert!(origin_figure(client, "queries") > 8);
}

#[test]
fn a_row_that_breaks_its_batch_fails_alone_and_each_query_for_it_is_counted() {
    for database in databases() {
        let condition = dialect(&database, "exp(9999 * (id = 5)) > 0", "1 / (id - 5) IS NOT NULL");
        let node = serve(&database.url(), "25s", &format!("{}where = '{condition}'", table_source("good")));
        let client = &mut node.client();
        let replies = read_all(client, "good", 1..=16);
        assert_eq!(replies[4].error_code(), Some("ORIGINDOWN"));
        assert_eq!([&replies[..4], &replies[5..]], [names(1..=4), names(6..=16)]);
        assert_eq!(["queries", "failures"].map(|name| origin_figure(client, name)), [9, 0]);
    }
}

#[test]
fn no_request_is_sent_before_retry_after_has_passed() {
    let site = Site::start("", "");
    let client = &mut site.node.client();
    site.origin.respond(|_| Response::new(503, &[("Retry-After", "2")], ""));
    let asked = Instant::now();
    assert_eq!(client.call(["GET", "page:1"]).error_code(), Some("ORIGINDOWN"));
    site.origin.respond(|_| Response::ok("back"));
    assert_eq!(client.call(["GET", "page:2"]), Reply::bulk("back"));
    assert!(asked.elapsed() >= Duration::from_secs(2));
    assert_eq!(site.origin.request_count(), 2);
}
